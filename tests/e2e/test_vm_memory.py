"""What QEMU's microVMs share of their memory and give back, and what their monitors can reach."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from harness import host
from harness.api import pb
from harness.changes import fork
from harness.settings import KIB, MIB, eventually
from harness.vms import directory_of, monitor_of, private_memory, prove_guest

PAGE = 4 * KIB
HOARD = 32 * MIB
# Reading /dev/urandom is slow under emulation.
FILL = "cd /dev/shm; yes $(cat /proc/sys/kernel/random/uuid) | head -c 1048576 > 0; cat > 1" + " 0" * (HOARD // MIB)
SUM = "md5sum /dev/shm/1"

pytestmark = pytest.mark.usefixtures("microvms")


def microvm(daemon):
    return daemon.client.create("busybox", backend="microvm")


def sh(sandbox, script):
    return sandbox.out(["sh", "-ec", script])


def shared_memory(monitor):
    """The memfd that lies beneath its guest's memory."""
    return next(fd for fd in Path(f"/proc/{monitor.pid}/fd").iterdir() if "dsec-memory" in host.link(fd))


def allocated(path):
    return path.stat().st_blocks * 512


def digest(path):
    """Of the pages that are not zeros, and of where they are."""
    total = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        size, end = path.stat().st_size, 0
        while end < size:
            start = file.seek(end, os.SEEK_DATA)
            end = file.seek(start, os.SEEK_HOLE)
            for offset in range(start, end, PAGE):
                if (page := os.pread(file.fileno(), PAGE, offset)) != bytes(PAGE):
                    total.update(b"%d %s" % (offset, page))
    return total.digest()


def mapped_shared_memory(monitor):
    return int(host.status(monitor.pid)["RssShmem"][0]) * KIB


def test_what_a_clone_frees_returns_to_the_host_and_leaves_the_template_as_it_was(daemon):
    sandbox = microvm(daemon)
    monitor = monitor_of(daemon, sandbox)
    template = shared_memory(monitor)
    content, size, before = digest(template), allocated(template), private_memory(monitor)

    sh(sandbox, FILL)
    full = private_memory(monitor)
    assert full > before + HOARD * 3 // 4
    sh(sandbox, "rm /dev/shm/?")
    eventually(lambda: private_memory(monitor) < full - HOARD // 2, "the guest to report its free pages")
    eventually(lambda: allocated(template) < size + HOARD // 4, "the template's touched holes to be swept")

    assert digest(template) == content
    later = microvm(daemon)
    assert shared_memory(monitor_of(daemon, later)).samefile(template)
    assert sh(later, "ls /dev/shm; echo well") == "well"


def test_a_copy_that_frees_shared_pages_changes_nothing_in_another(daemon):
    original = microvm(daemon)
    expected = sh(original, f"{FILL}; {SUM}")
    freeing, keeping = fork(original, 2)
    original.kill()
    monitor = monitor_of(daemon, freeing)
    assert shared_memory(monitor).samefile(shared_memory(monitor_of(daemon, keeping)))

    assert sh(freeing, SUM) == expected
    mapped = mapped_shared_memory(monitor)
    assert mapped > HOARD
    sh(freeing, "rm /dev/shm/?")
    eventually(lambda: mapped_shared_memory(monitor) < mapped - HOARD // 2, "QEMU to discard the freed pages")
    assert sh(keeping, SUM) == expected


@pytest.mark.full
def test_a_resumed_machine_holds_its_memory_once_and_still_gives_it_back(daemon):
    sandbox = microvm(daemon)
    expected = sh(sandbox, f"{FILL}; {SUM}")
    daemon.client.machines.Pause(id=sandbox.id)
    # Nothing of the layers is saved, and nothing of the memory that was never touched.
    assert sum(allocated(file) for file in directory_of(daemon, sandbox).rglob("*")) < HOARD + 192 * MIB
    assert sh(sandbox, SUM) == expected
    monitor = monitor_of(daemon, sandbox)
    assert mapped_shared_memory(monitor) == 0
    full = private_memory(monitor)
    sh(sandbox, "rm /dev/shm/?")
    eventually(lambda: private_memory(monitor) < full - HOARD // 2, "the guest to report its free pages")


def test_a_monitor_is_unprivileged_and_sees_only_its_own_files(daemon):
    sandbox = microvm(daemon)
    process = Path(f"/proc/{monitor_of(daemon, sandbox).pid}")
    status = host.status(process.name)
    assert len({*status["Uid"], *status["Gid"]}) == 1 and status["Uid"][0] != "0" and not status["Groups"]
    assert {int(status[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    # The cell's filter, and QEMU's own.
    assert int(status["Seccomp_filters"][0]) == int(host.status(daemon.pid)["Seccomp_filters"][0]) + 2
    for name in ("mnt", "pid", "net", "ipc", "uts"):
        assert host.link(process / "ns" / name) != host.link(f"/proc/{daemon.pid}/ns/{name}")

    assert (process / "root" / host.link(process / "exe").lstrip("/")).exists()
    for path in (daemon.state, "/etc/passwd", "/bin/sh", "/sys/kernel", "/run", "/dev/kvm"):
        assert not os.path.lexists(f"{process}/root{path}"), path
    # Sockets and the like have no path, and a link's mode shows how its file is open.
    files = {fd: target for fd in (process / "fd").iterdir() if (target := host.link(fd)).startswith("/")}
    writable = {target for fd, target in files.items() if fd.lstat().st_mode & 0o200 and not fd.is_char_device()}
    assert writable == {str(directory_of(daemon, sandbox) / "disk"), "/memfd:dsec-memory (deleted)"}
    assert not any(fd.is_dir() for fd in files)
    with pytest.raises(PermissionError), open(next(fd for fd in files if "dsec-memory" in files[fd]), "r+b", 0) as file:
        file.write(b"x")


@pytest.mark.full
def test_a_flood_on_the_console_is_bounded(daemon):
    sandbox = prove_guest(daemon, microvm(daemon))
    sh(sandbox, "mknod /tmp/serial c 4 64; yes flood | head -c 400000 > /tmp/serial; echo last > /tmp/serial")
    daemon.client.machines.Pause(id=sandbox.id)
    (history,) = directory_of(daemon, sandbox).rglob("console")
    assert history.stat().st_size == 64 * KIB and history.read_bytes().endswith(b"last\r\n")


@pytest.mark.full
def test_a_full_disk_on_the_host_ends_the_machine_and_is_no_error_in_the_guest(new_daemon):
    daemon = new_daemon(start=False)
    folder = daemon.state / "microvms"
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16M,mode=700", "small", folder], check=True)
    try:
        sandbox = microvm(daemon.start())
        outcome = sandbox.run(["sh", "-c", "head -c 20000000 /dev/zero > /file; sync"])
        assert (outcome.blame, outcome.stderr) == (pb.BLAME_PLATFORM, b"")
        assert "No space left" in str(sandbox.wait())
        eventually(lambda: not any(folder.iterdir()), "the machine's files to go")
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
