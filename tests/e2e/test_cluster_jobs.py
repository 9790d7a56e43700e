"""Jobs across a cluster, and through the faults of its nodes and of etcd."""

import secrets
import time

import pytest

import dsec as sdk
from harness.api import pb
from harness.client import refused
from harness.settings import eventually, scaled, scaled_ms

LONG = 600_000


@pytest.fixture(scope="module")
def shared_cluster(new_module_cluster):
    return new_module_cluster(2, 1, etcd=True)


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.mend().reset()


@pytest.fixture
def name():
    return f"job-{secrets.token_hex(4)}"


def one_on_each(cluster, name):
    return [node.client.create("busybox", job=name, constraints=node.only) for node in cluster.workers]


def test_one_call_reaches_every_node_and_a_takeover_fences_at_every_door(cluster, name):
    front = cluster.fronts[0].client
    old = front.jobs.Open(name=name, lease_ms=LONG).job
    members = one_on_each(cluster, name)
    for node in cluster.nodes:
        assert [node.client.as_trainer(old).sandbox(each.id).out(["echo", "a"]) for each in members] == ["a", "a"]
    paused = front.as_trainer(old).jobs.Pause(name=name)
    assert (paused.sandboxes, paused.paused, list(paused.unreachable_nodes)) == (2, 2, [])
    assert front.jobs.Resume(name=name).paused == 0

    new = cluster.workers[0].client.jobs.Open(name=name).job
    for node in cluster.nodes:
        for member in members:
            with refused("EOWNERDEAD"):
                node.client.as_trainer(old).sandbox(member.id).run(["true"])
            assert node.client.as_trainer(new).sandbox(member.id).out(["echo", "b"]) == "b"
    assert front.as_trainer(new).jobs.Kill(name=name).job.state == pb.JOB_STATE_ENDED
    assert front.ids() == []


def test_a_node_that_was_away_learns_of_a_takeover_a_pause_and_an_end(cluster, name):
    front, away = cluster.fronts[0].client, cluster.workers[1]
    old = front.jobs.Open(name=name, lease_ms=LONG).job
    _, member = one_on_each(cluster, name)
    away.kill()
    assert list(front.jobs.Open(name=name).unreachable_nodes) == [away.node_id]
    assert list(front.jobs.Pause(name=name).unreachable_nodes) == [away.node_id]
    cluster.mend()
    with refused("EOWNERDEAD"):
        away.client.as_trainer(old).sandbox(member.id).run(["true"])
    member.await_pause_cause("job")

    away.kill()
    front.jobs.Kill(name=name)
    front.jobs.Open(name=name, lease_ms=LONG)
    cluster.mend()
    assert member.wait().cause == pb.SANDBOX_CAUSE_KILLED
    assert [each.out(["echo", "new"]) for each in one_on_each(cluster, name)] == ["new", "new"]


def test_a_worker_on_one_node_keeps_the_job_running_on_all(cluster, name):
    front = cluster.fronts[0].client
    worker = front.create(
        "busybox", job=name, job_worker=True, argv=["sleep", "600"], constraints=cluster.nodes[0].only
    )
    members = one_on_each(cluster, name)
    job = front.jobs.Open(name=name, lease_ms=scaled_ms(1), grace_ms=scaled_ms(1)).job
    time.sleep(job.lease_ms * 2.5 / 1000)
    assert [each.pause_cause() for each in members] == [None, None]
    worker.kill()
    assert [each.wait().cause for each in members] == [pb.SANDBOX_CAUSE_LEASE_LOST] * 2


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_an_outage_of_etcd_ends_no_job_and_stops_no_command(cluster, name, fault):
    front = cluster.fronts[0].client
    members = one_on_each(cluster, name)
    job = front.jobs.Open(name=name, lease_ms=scaled_ms(1.5), grace_ms=200).job
    trainer = front.as_trainer(job)
    getattr(cluster.etcd, fault)()
    time.sleep(scaled(2.2))
    assert [trainer.sandbox(each.id).out(["echo", "on"]) for each in members] == ["on", "on"]
    assert trainer.create("busybox", job=name).out(["echo", "new"]) == "new"
    cluster.etcd.thaw() if cluster.etcd.process else cluster.etcd.start()
    time.sleep(0.3)
    assert front.jobs.Renew(name=name, epoch=job.epoch).state == pb.JOB_STATE_ACTIVE
    eventually(lambda: not front.ids(), "the job to end once nobody renews it")


def test_without_etcd_a_job_has_no_lease(new_cluster, name):
    cluster = new_cluster(2)
    members = one_on_each(cluster, name)
    with refused("ENOTSUP", "etcd"):
        cluster.client.jobs.Open(name=name)
    assert cluster.client.jobs.Pause(name=name).paused == 2
    assert cluster.client.jobs.Kill(name=name).sandboxes == 2
    assert [each.wait().cause for each in members] == [pb.SANDBOX_CAUSE_KILLED] * 2


def test_python_raises_for_a_node_that_a_call_on_a_job_missed(cluster, name):
    front, away = cluster.fronts[0], cluster.workers[1]
    front.client.jobs.Open(name=name, lease_ms=LONG)
    one_on_each(cluster, name)
    away.kill()
    with sdk.Client(front.host) as python:
        for act in python.inspect_job, python.pause_job, python.resume_job:
            with pytest.raises(sdk.Unavailable, match=away.node_id):
                act(name)
            assert list(act(name, partial=True).unreachable_nodes) == [away.node_id]
    cluster.mend()
    assert front.client.jobs.Kill(name=name).job.state == pb.JOB_STATE_ENDED
