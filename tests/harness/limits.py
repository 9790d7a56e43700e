"""What the tests of limits share: disks of their own, and the programs that fill things."""

import contextlib
import subprocess

from harness.api import pb

EXT4 = ("mke2fs", "-q", "-t", "ext4", "-m", "0")
DISK_FULL = pb.SANDBOX_CAUSE_DISK_FULL, pb.BLAME_WORKLOAD
# Prints the errno that stopped it, and how far it got. Each holds what it took until it is killed.
UNTIL_REFUSED = """
import ctypes, os, select, signal, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
    return result
kept, code = [], 0
try:
    for n in range(int(sys.argv[2])): kept.append(eval(sys.argv[1]))
except OSError as error: code = error.errno
print(code, len(kept), flush=True)
signal.pause()
"""


def take(sandbox, expression, most):
    """Evaluates a Python expression of `n` inside until it fails. Returns the errno or 0, and how often it worked."""
    taker = sandbox.start(["python3", "-c", UNTIL_REFUSED, expression, str(most)]).until(b"\n")
    return tuple(map(int, taker.stdout.split()))


def limit_incidents(sandbox):
    return {subject: count for (kind, subject), count in sandbox.incidents().items() if kind == "limit_reached"}


@contextlib.contextmanager
def loop_disk(directory, size, make=EXT4, options="defaults"):
    """Yields where a new filesystem is mounted. Its daemons must have ended before the block does."""
    disk, point = directory / "disk", directory / "mounted"
    point.mkdir()
    with open(disk, "wb") as file:
        file.truncate(size)
    subprocess.run([*make, disk], check=True, capture_output=True)
    subprocess.run(["mount", "-o", f"loop,{options}", disk, point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", point], check=True)
        disk.unlink()
