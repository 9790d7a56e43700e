"""What sandboxes use, and workloads that use it."""

from harness.settings import eventually

SPINNER = ["sh", "-c", "while :; do :; done"]


def filler(mebibytes, then=""):
    """Touches so much, a mebibyte at a time, says "full", and runs `then`."""
    code = f"import sys, time\nheld = [b'x' * (1 << 20) for _ in range({mebibytes})]\nprint('full', flush=True)\n{then}"
    return ["python3", "-c", code]


def starved(spin):
    """The first outcome of `spin()` that had under 40% of a processor. However crowded the node, the kernel
    sometimes leaves a process one to itself for a second or two."""
    return eventually(lambda: (got := spin()).cpu_ns < 0.4 * got.wall_ns and got, "a run that was starved")


def usage(sandbox):
    return sandbox.client.sandboxes.Inspect(id=sandbox.id, with_usage=True).usage


def await_usage(sandbox, holds, seconds=20):
    return eventually(
        lambda: holds(found := usage(sandbox)) and found, lambda: f"other usage: {usage(sandbox)}", seconds
    )
