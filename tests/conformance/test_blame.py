"""Telling a shortage on the node from one that the sandbox made for itself."""

import os
from pathlib import Path

import pytest

from harness import host
from harness.api import pb
from harness.archives import archive, busybox_members
from harness.endings import OUT_OF_MEMORY, TIMED_OUT, exited
from harness.limits import loop_disk
from harness.settings import MIB, scaled_ms

HOG = "python3 -c \"b = b'x' * (512 << 20)\""
USE_UP_TERMINALS = """
import os, signal
try:
    while True:
        os.close(os.openpty()[{closed}])
except OSError:
    print("all", flush=True)
signal.pause()
"""


def limit_all_sandboxes(daemon, size):
    """A limit on the cgroup above them stands in for the end of the node's memory."""
    roots = [Path(path) for path in host.cgroups_named(daemon.node_id) if path.endswith(daemon.node_id)]
    names = "memory.max", "memory.limit_in_bytes"
    (limit,) = (root / name for root in roots for name in names if (root / name).exists())
    limit.write_text(str(size))


def assert_ended_by_the_platform(sandbox, outcome, words):
    assert outcome.ending == (pb.EXEC_CAUSE_SANDBOX_ENDED, pb.BLAME_PLATFORM, 125)
    ending = sandbox.wait()
    assert (ending.cause, ending.blame) == (
        pb.SANDBOX_CAUSE_PLATFORM_FAULT,
        pb.BLAME_PLATFORM,
    ) and words in ending.detail


@pytest.mark.in_guest
def test_a_kill_for_the_nodes_memory_blames_the_platform_whatever_came_before(new_daemon, backend, own_kernel):
    daemon = new_daemon()
    sandbox = daemon.client.create(backend=backend, memory_bytes=128 * MIB)
    assert sandbox.run(HOG).ending == OUT_OF_MEMORY
    if own_kernel:
        # The node can kill only the whole machine. A new one has room for less than its workload may use.
        sandbox.kill()
        daemon.await_empty()
        sandbox = daemon.client.create(backend=backend, memory_bytes=1024 * MIB)
        limit_all_sandboxes(daemon, 256 * MIB)
        assert_ended_by_the_platform(sandbox, sandbox.run(HOG), "node ran out of memory")
        return
    limit_all_sandboxes(daemon, 64 * MIB)
    for text, cause, code in ((HOG, pb.EXEC_CAUSE_OUT_OF_MEMORY, 137), (f"{HOG}; true", pb.EXEC_CAUSE_EXITED, 0)):
        outcome = sandbox.run(text)
        assert outcome.ending == (cause, pb.BLAME_PLATFORM, code) and "node ran out of memory" in outcome.detail
    limit_all_sandboxes(daemon, 1024 * MIB)
    assert sandbox.run(HOG).ending == OUT_OF_MEMORY


@pytest.mark.in_guest
@pytest.mark.alone
def test_waiting_for_the_sandboxes_own_processes_is_not_a_stall(create):
    sandbox = create("busybox")
    spin = "while :; do :; done"
    sandbox.detach(["sh", "-c", f"{spin} & " * 6 * len(os.sched_getaffinity(0)) + "wait"])
    assert sandbox.run(["sh", "-c", spin], timeout_ms=scaled_ms(0.7)).ending == TIMED_OUT


@pytest.mark.parametrize("closed", [0, 1], ids=["holding slaves", "holding masters"])
def test_using_up_the_sandboxes_terminals_is_the_workloads_doing(sandbox, closed):
    sandbox.start(["python3", "-c", USE_UP_TERMINALS.format(closed=closed)]).until(b"all\n")
    for outcome in (sandbox.run(["true"], terminal=pb.TerminalSize()), sandbox.shell(":", terminal=pb.TerminalSize())):
        assert outcome.ending == (pb.EXEC_CAUSE_NOT_STARTED, pb.BLAME_WORKLOAD, 126) and "terminals" in outcome.detail


@pytest.fixture
def disk(scratch):
    with loop_disk(scratch, 256 * MIB) as point:
        yield point


def test_a_victim_of_a_full_disk_is_not_blamed_for_cleaning_up(disk, new_daemon, backend, own_kernel):
    client = new_daemon(images=False, state=disk / "state").client
    client.import_image("busybox", archive(*busybox_members()))
    sandbox = client.create("busybox", backend=backend)
    assert sandbox.run(["false"]).ending == exited(1)
    room = os.statvfs(disk)
    with open(disk / "ballast", "wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, room.f_bavail * room.f_frsize - 5 * MIB)
    text = "dd if=/dev/zero of=/temporary bs=1M count=20 || { rm /temporary; exit 1; }"
    if own_kernel:
        # A guest's writes reach the node when it flushes its cache, and it is never shown the failure.
        assert_ended_by_the_platform(sandbox, sandbox.run(["sh", "-c", f"{text}; sleep 600"]), "disk")
        return
    outcome = sandbox.run(["sh", "-c", text])
    assert outcome.ending == (pb.EXEC_CAUSE_EXITED, pb.BLAME_PLATFORM, 1) and "disk" in outcome.detail
