"""However a microVM ends, it is with the right cause, and nothing else is harmed."""

import contextlib
import hashlib
import os
import signal
import time

import pytest

from harness import host
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import refused
from harness.endings import ENDED_BY_PLATFORM
from harness.limits import loop_disk
from harness.settings import MIB, eventually, in_full
from harness.vms import directory_of, monitor_of, prove_guest

BROKEN = pb.SANDBOX_CAUSE_BROKEN_BY_WORKLOAD, pb.BLAME_WORKLOAD
EXITED = pb.SANDBOX_CAUSE_EXITED, pb.BLAME_WORKLOAD
PLATFORM_FAULT = pb.SANDBOX_CAUSE_PLATFORM_FAULT, pb.BLAME_PLATFORM

# Each is shell text, the ending that it brings, and words of the detail.
DEEDS = {
    "panic": ("echo c > /proc/sysrq-trigger", BROKEN, "panicked: sysrq"),
    "poweroff": ("poweroff -f", EXITED, "powered off"),
    "kernel poweroff": ("echo o > /proc/sysrq-trigger", EXITED, "powered off"),
    "reboot": ("reboot -f", BROKEN, "reboot"),
    "reset": ("echo b > /proc/sysrq-trigger", BROKEN, "reboot"),
    "kill the agent": ("echo i > /proc/sysrq-trigger", BROKEN, "agent was killed"),
}

# Takes the agent's own descriptor of a port, which can be opened only once, and writes to it.
BABBLE = """
import ctypes, glob, os, select, sys
names = glob.glob("/sys/class/virtio-ports/*/name")
(port,) = (path.split("/")[-2] for path in names if sys.argv[1] in open(path).read())
(number,) = (int(fd) for fd in os.listdir("/proc/1/fd") if os.readlink(f"/proc/1/fd/{fd}").endswith(port))
fd = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), number, 0)
for _ in range(16):
    select.select([], [fd], [], 0.1)
    try:
        os.write(fd, b"\\xc0\\xff\\xff\\xff" * 1024)
    except BlockingIOError:
        pass
"""

# The block device refuses nothing once it is told that it is writable.
OVERWRITE_LAYERS = """
for device in /sys/block/pmem* /sys/block/vd*; do
    [ -e $device ] && [ $(cat $device/size) -lt 1000000 ] && [ $(cat $device/size) -gt 0 ] || continue
    mknod /dev/target b $(tr : ' ' < $device/dev)
    blockdev --setrw /dev/target
    echo overwriting
    dd if=/dev/zero of=/dev/target bs=1M count=$(($(cat $device/size) / 2048)) conv=fsync 2>/dev/null
    rm /dev/target
done
"""

pytestmark = pytest.mark.usefixtures("microvms")


def guest(daemon, image="busybox"):
    return prove_guest(daemon, daemon.client.create(image, backend="microvm"))


def assert_ended(sandbox, expected, words):
    ending = sandbox.wait()
    assert (ending.cause, ending.blame) == expected and words in ending.detail, ending


def assert_cut_short(outcome, expected):
    assert (outcome.cause, outcome.sandbox_cause, outcome.blame) == (pb.EXEC_CAUSE_SANDBOX_ENDED, *expected)


@pytest.mark.parametrize(
    "deed", ["panic", "poweroff", "kill the agent", *in_full("kernel poweroff", "reboot", "reset")]
)
def test_a_guest_that_ends_itself(daemon, deed):
    text, expected, words = DEEDS[deed]
    sandbox = guest(daemon)
    assert_cut_short(sandbox.run(["sh", "-c", f"{text}; sleep 600"]), expected)
    assert_ended(sandbox, expected, words)


def test_a_killed_monitor_is_a_platform_fault_and_its_neighbour_goes_on(daemon):
    victim, neighbour = daemon.client.create_many(2, "busybox", backend="microvm")
    running = victim.start(["sh", "-c", "echo up; sleep 600"]).until(b"up")
    monitor_of(daemon, victim).kill()
    assert running.finish().ending == ENDED_BY_PLATFORM
    assert_ended(victim, PLATFORM_FAULT, "monitor died")
    assert neighbour.out(["echo", "fine"]) == "fine"


@pytest.mark.full
def test_garbage_on_the_agents_port_breaks_the_sandbox(daemon):
    sandbox, neighbour = guest(daemon, "base"), guest(daemon)
    assert_cut_short(sandbox.run(["python3", "-c", f"{BABBLE}\nselect.select([], [], [])", "dsec.agent"]), BROKEN)
    assert_ended(sandbox, BROKEN, "sent something")
    assert neighbour.out(["echo", "fine"]) == "fine"


@pytest.mark.full
def test_garbage_on_the_control_port_is_dropped(daemon):
    sandbox = guest(daemon, "base")
    sandbox.out(["python3", "-c", BABBLE, "dsec.control"])
    daemon.client.machines.Pause(id=sandbox.id)
    assert sandbox.out(["echo", "fine"]) == "fine"


@pytest.mark.parametrize("bus", ["pmem", *in_full("block")])
def test_a_guest_cannot_change_its_layers(new_daemon, rng, bus):
    daemon = new_daemon("--vm-layers", bus)
    content = rng.randbytes(MIB)
    daemon.client.import_image("data", archive(*busybox_members(), member("data", content)))
    vandal, neighbour = guest(daemon, "data"), daemon.client.create("data", backend="microvm")
    checksum = f"{hashlib.md5(content).hexdigest()}  /data"
    assert vandal.out(["md5sum", "/data"]) == checksum
    outcome = vandal.run(["sh", "-c", OVERWRITE_LAYERS])
    assert b"overwriting" in outcome.stdout and outcome.blame == pb.BLAME_WORKLOAD, outcome.describe()
    for reader in (neighbour, daemon.client.create("data")):
        assert reader.out(["md5sum", "/data"]) == checksum


def stands_still(monitor):
    """Whether none of its threads wants a processor, for a tenth of a second."""
    for _ in range(10):
        if any(host.status(thread).get("State", "S")[0] != "S" for thread in os.listdir(f"/proc/{monitor.pid}/task")):
            return False
        time.sleep(0.01)
    return True


@pytest.mark.parametrize("deed", ["panic", *in_full("poweroff", "kill the agent", "kill the monitor")])
def test_machines_outlive_the_daemon_and_one_that_ended_meanwhile_has_its_cause(new_daemon, deed):
    daemon = new_daemon()
    text, expected, words = DEEDS.get(deed, ("true", PLATFORM_FAULT, ""))
    victim, survivor = guest(daemon), daemon.client.create("busybox", backend="microvm")
    waiting = survivor.detach(["sh", "-c", "mkfifo /go; cat /go"])
    monitor = monitor_of(daemon, victim)
    # It spins until it ends, which is how the test can tell without a daemon.
    victim.detach(["sh", "-c", f"(sleep 1; {text}) & while :; do :; done"])
    daemon.kill()
    if deed == "kill the monitor":
        monitor.kill()
    else:
        eventually(lambda: stands_still(monitor), "the guest to end")
    daemon.start()
    assert_ended(victim, expected, words)
    survivor.out(["sh", "-c", "echo kept > /go"])
    assert survivor.attach(waiting).finish().ok() == b"kept\n"
    daemon.reset()


@pytest.mark.full
def test_a_daemon_that_dies_in_a_start_leaves_nothing_to_the_next(new_daemon):
    daemon = new_daemon()
    creating = daemon.start_dsec("create", "--backend", "microvm", "busybox")
    eventually(daemon.warders, "a monitor to start")
    daemon.restart()
    creating.kill()
    creating.wait()
    daemon.reset()


@pytest.mark.full
def test_machines_leave_no_descriptors(daemon):
    guest(daemon).kill()
    daemon.await_empty()
    with daemon.leaking_nothing():
        sandbox = guest(daemon)
        daemon.client.machines.Pause(id=sandbox.id)
        list(daemon.client.machines.Fork(id=sandbox.id))
        sandbox.run(["sh", "-c", DEEDS["panic"][0]])
        daemon.reset()


@pytest.mark.full
def test_a_frozen_monitor_is_a_platform_fault(daemon):
    sandbox = guest(daemon)
    monitor_of(daemon, sandbox).kill(signal.SIGSTOP)
    assert sandbox.run(["true"], timeout_ms=1000).ending == ENDED_BY_PLATFORM
    assert_ended(sandbox, PLATFORM_FAULT, "")


@pytest.mark.full
@pytest.mark.parametrize("bus", ["pmem", "block"])
def test_a_guest_that_waits_for_a_failed_store_is_a_platform_fault(s3_double, new_daemon, rng, bus):
    importer = new_daemon("--store", s3_double.url, images=False)
    importer.client.import_image("data", archive(*busybox_members(), member("data", rng.randbytes(16 * MIB))))
    importer.stop()
    daemon = new_daemon("--store", s3_double.url, "--vm-layers", bus)
    victim, neighbour = daemon.client.create_many(2, "data", backend="microvm")
    for sandbox in (victim, neighbour):
        sandbox.out(["md5sum", "/bin/busybox", "/etc/passwd", "/etc/group"])
    daemon.flags += ["--store-patience", "1"]
    daemon.restart()
    with s3_double.fail("packs/"):
        assert victim.run(["md5sum", "/data"]).ending == ENDED_BY_PLATFORM
        assert_ended(victim, PLATFORM_FAULT, "store")
        assert neighbour.out(["echo", "fine"]) == "fine"


@pytest.fixture
def own_disk(scratch):
    with loop_disk(scratch, 1024 * MIB) as point:
        yield point


@contextlib.contextmanager
def filled(disk):
    with open(disk / "ballast", "wb") as ballast, contextlib.suppress(OSError):
        os.posix_fallocate(ballast.fileno(), 0, 1024 * MIB)
    yield
    (disk / "ballast").unlink()


@pytest.mark.full
def test_a_full_disk_on_the_node_loses_nothing_until_the_guest_writes(own_disk, new_daemon):
    daemon = new_daemon(images=False, state=own_disk / "state")
    client = daemon.client
    client.import_image("busybox", archive(*busybox_members()))
    small = {"backend": "microvm", "memory_bytes": 64 * MIB, "disk_bytes": 64 * MIB}
    sandbox = client.create("busybox", **small)
    # The node's disk gets room for all but the last of the guest's, which may write to its metadata at any time.
    with open(directory_of(daemon, sandbox) / "disk", "r+b") as disk:
        os.posix_fallocate(disk.fileno(), 0, 48 * MIB)
    sandbox.out(["sh", "-c", "echo kept > /dev/shm/note"])
    with filled(own_disk):
        with refused("ENOSPC"):
            client.machines.Pause(id=sandbox.id)
        assert sandbox.out(["cat", "/dev/shm/note"]) == "kept"
    client.machines.Pause(id=sandbox.id)
    with filled(own_disk):
        with refused("ENOSPC"):
            client.machines.Resume(id=sandbox.id)
        with refused("ENOSPC"):
            client.create("busybox", **small)
    assert sandbox.out(["cat", "/dev/shm/note"]) == "kept"
    with filled(own_disk):
        write = "dd if=/dev/zero of=/fill bs=1M; sync; sleep 600"
        assert sandbox.run(["sh", "-c", write]).ending == ENDED_BY_PLATFORM
        assert_ended(sandbox, PLATFORM_FAULT, "No space left")
