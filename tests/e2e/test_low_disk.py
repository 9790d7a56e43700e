"""A node stops taking sandboxes while those that it has can still write."""

import itertools
import os

import pytest

from harness.api import pb
from harness.archives import archive, busybox_members
from harness.client import CreateFailed, refused
from harness.faults import attempt
from harness.limits import EXT4, loop_disk
from harness.settings import KIB, MIB, eventually


@pytest.fixture
def disk(scratch):
    with loop_disk(scratch, 128 * MIB, [*EXT4, "-N", "4096"]) as point:
        yield point


def await_admission(daemon, state):
    eventually(lambda: daemon.node().admission == state, daemon.node)


def test_a_disk_that_sandboxes_fill_refuses_a_create_before_any_write_fails(disk, new_daemon):
    daemon = new_daemon(images=False, state=disk / "state")
    client, made = daemon.client, []
    client.import_image("busybox", archive(*busybox_members()))
    with refused("EAGAIN", "disk is nearly full", "--disk-reserve"):
        for _ in range(200):
            made.append(client.create("busybox"))
            made[-1].out(["dd", "if=/dev/zero", "of=/data", "bs=1M", "count=3", "conv=fsync"])
    assert len(made) > 20 and daemon.node().admission == pb.ADMISSION_PRESSED
    with refused("EAGAIN", "disk is nearly full"):
        next(client.machines.Fork(id=made[0].id))
    made[0].write("/more", bytes(512 * KIB))
    assert made[0].out(["echo", "kept"], key="once") == "kept"
    client.sandboxes.Kill(ids=[sandbox.id for sandbox in made[1:]])
    await_admission(daemon, pb.ADMISSION_OPEN)
    assert client.create("busybox").out(["echo", "room"]) == "room"
    assert "No space" not in daemon.log() and "the disk has room again" in daemon.log()


def test_so_does_one_that_runs_out_of_inodes(disk, new_daemon):
    daemon = new_daemon(images=False, state=disk / "state")
    daemon.client.import_image("busybox", archive(*busybox_members()))
    for number in itertools.takewhile(lambda _: os.statvfs(disk).f_favail > 300, itertools.count()):
        (disk / str(number)).touch()
    await_admission(daemon, pb.ADMISSION_PRESSED)
    with refused("EAGAIN", "inodes are free"):
        daemon.client.create("busybox")


def test_in_a_cluster_creates_go_to_the_node_that_has_room(new_cluster):
    cluster = new_cluster(1)
    full, (roomy, _) = cluster.add("--disk-reserve", "1024T"), cluster.nodes
    made, failures = attempt(full.client, 8)
    assert not failures and [each[:8] for each in made.values()] == [roomy.node_id] * 8
    assert "disk is nearly full" in roomy.view()[full.node_id].admission_detail
    with pytest.raises(CreateFailed, match="EAGAIN"):
        for answer in full.client.sandboxes.Create(spec={"image": "busybox", "constraints": full.only}, queue_ms=200):
            raise CreateFailed(answer.error)
