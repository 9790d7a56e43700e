"""Create in a cluster: spreading, keys through any front-end, and the queue of a full cluster."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness.api import pb
from harness.archives import archive, busybox_members
from harness.client import refused, spec
from harness.faults import attempt
from harness.settings import eventually

ROOM = 20
BROKEN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@pytest.fixture(scope="module")
def shared(new_module_cluster):
    return new_module_cluster(3, 1, flags=["--max-sandboxes", ROOM], etcd=True)


@pytest.fixture
def cluster(shared):
    yield shared
    shared.reset()


def ids_of(sandboxes):
    return [sandbox.id for sandbox in sandboxes]


def test_a_burst_fills_every_worker_and_each_sandbox_is_as_it_was_asked(cluster):
    made = cluster.fronts[0].client.create_many(3 * ROOM, "busybox", labels={"a": "b"})
    assert Counter(cluster.node_of(sandbox) for sandbox in made) == dict.fromkeys(cluster.workers, ROOM)
    assert all(sandbox.created == sandbox.inspect() for sandbox in made)
    assert made[0].out(["echo", "hi"]) == "hi"


def test_rival_repeats_of_a_key_through_every_node_give_the_same_sandboxes(cluster):
    def ask(node, key):
        return ids_of(node.client.create_many(4, "busybox", key=key))

    with ThreadPoolExecutor(32) as pool:
        asked = [[pool.submit(ask, node, f"rival-{n}") for node in cluster.nodes] for n in range(8)]
    answers = [{tuple(future.result()) for future in futures} for futures in asked]
    assert all(len(distinct) == 1 for distinct in answers)
    assert sorted(cluster.client.ids()) == sorted(one for (ids,) in answers for one in ids)
    for node in cluster.nodes:
        with refused("EEXIST", "key"):
            node.client.create_many(5, "busybox", key="rival-0")
    with refused("EEXIST", "key"):
        cluster.client.create_many(4, "base", key="rival-0")


def test_a_key_belongs_to_its_project_and_gives_an_ended_sandbox_as_it_is(cluster):
    first = cluster.client.create("busybox", key="mine")
    other = cluster.client.make_project("/other").create("busybox", key="mine")
    assert other.id != first.id and other.created.project == "/other"
    first.kill()
    again = cluster.fronts[0].client.create("busybox", key="mine")
    assert again.id == first.id and again.created.ending.cause == pb.SANDBOX_CAUSE_KILLED


def test_what_no_node_can_run_fails_at_once(cluster):
    client = cluster.fronts[0].client
    with refused("ENOENT", "nothing"):
        client.create("nothing", key="missing")
    with refused("ENODEV", "zone=moon"):
        client.create("busybox", constraints=["zone=moon"], key="moon")
    with refused("ENODEV", "abacus"):
        client.create("busybox", backend="abacus")
    with refused("E2BIG", "100000"):
        list(client.sandboxes.Create(spec=spec("busybox"), count=100_001))
    assert not client.ids(include_ended=False)


def test_a_full_cluster_says_when_to_retry_and_still_answers_a_repeat(cluster):
    client = cluster.fronts[0].client
    made = client.create_many(3 * ROOM, "busybox", key="all")
    for limit in {"queue_ms": 50}, {"seconds": 1}:
        (answer,) = client.sandboxes.Create(spec=spec("busybox"), **limit)
        assert answer.error.name == "EAGAIN" and answer.error.retry_after_ms >= 1000
    assert ids_of(cluster.client.create_many(3 * ROOM, "busybox", key="all")) == ids_of(made)


def test_a_late_small_project_is_not_kept_behind_a_large_one(cluster):
    front, node = cluster.fronts[0].client, cluster.workers[0]
    large, small = front.make_project("/large"), front.make_project("/small")
    wanted = spec("busybox", constraints=node.only)
    flood = large.sandboxes.Create(spec=wanted, count=1000)
    running = [next(flood).sandbox.id for _ in range(ROOM)]
    few = small.sandboxes.Create(spec=wanted, count=4)
    # A create on the same connection that does not wait shows that the one before it is in the queue.
    small.create("busybox", constraints=cluster.workers[1].only)
    front.sandboxes.Kill(ids=running)
    assert [answer.HasField("sandbox") for answer in few] == [True] * 4
    flood.cancel()
    eventually(lambda: all(s.state == pb.SANDBOX_STATE_RUNNING for s in front.list()), "the queue to drain", 60)
    assert len(large.ids()) <= ROOM - 4


def test_a_project_keeps_to_its_nodes_through_every_front_end(cluster):
    cluster.client.make_project("/narrow", nodes=1)
    made = [one for node in cluster.nodes for one in node.client.within("/narrow").create_many(4, "busybox")]
    assert len({cluster.node_of(sandbox) for sandbox in made}) == 1


def test_keys_outlast_a_restart_and_the_arrival_of_new_homes(new_cluster):
    cluster = new_cluster(1, 0)
    first = cluster.workers[0]
    keys = [f"key-{n}" for n in range(12)]
    made = [first.client.create("busybox", key=key).id for key in keys]
    first.restart()
    assert [first.client.create("busybox", key=key).id for key in keys] == made
    # Some keys now have neither home on the first node, which must hand them on.
    cluster.grow(3)
    eventually(lambda: "keys are with their homes among 4 nodes" in first.log(), first.log, 60)
    assert [cluster.workers[-1].client.create("busybox", key=key).id for key in keys] == made
    assert sorted(cluster.client.ids()) == sorted(made)


def test_a_front_end_stops_cleanly_with_calls_of_every_kind_open(cluster):
    front = cluster.fronts[0]
    made = front.client.create_many(3 * ROOM, "busybox")
    queued = front.client.sandboxes.Create(spec=spec("busybox"), count=5, key="queued")
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(front.client.sandboxes.Wait, id=sandbox.id) for sandbox in made[:4]]
        made[-1].out(["sleep", "0.2"])
        front.restart()
        assert all(wait.exception().code() in BROKEN for wait in waits)
    assert queued.code() in BROKEN
    assert sorted(cluster.settle().client.ids()) == sorted(ids_of(made))


@pytest.mark.full
def test_a_node_returns_while_its_store_hangs(s3_double, new_cluster):
    cluster = new_cluster(2, 0, flags=["--store", s3_double.url, "--store-patience", 600])
    with s3_double.hold():
        cluster.workers[1].restart()
        cluster.settle()
        assert cluster.client.list() == []


def test_a_create_that_outlasts_its_nodes_memory_does_not_blame_the_caller(s3_double, new_cluster):
    cluster = new_cluster(1, 1, flags=["--store", s3_double.url, "--keep-ended", "1s"])
    (worker,), (front,) = cluster.workers, cluster.fronts
    front.client.import_image("busybox", archive(*busybox_members()))
    with ThreadPoolExecutor() as pool:
        with s3_double.hold():
            create = pool.submit(attempt, front.client, 1, "slow")
            eventually(worker.client.ids, "the create to reach its node")
            time.sleep(1.5)
            worker.kill()
        worker.start()
        assert create.result() in (({}, {"EIO"}), ({}, {"EHOSTUNREACH"}))


def test_a_daemon_that_first_ran_alone_joins_as_the_guide_says(etcd, new_cluster):
    cluster = new_cluster(1, etcd=etcd, listen=True)
    first, late = cluster.nodes[0], cluster.prepare()
    flags, late.flags = late.flags, []
    assert late.start().token != first.token
    late.stop()
    (late.state / "admin.token").unlink()
    late.flags = flags
    late.start()
    sandbox = cluster.settle().client.make_project("joined").create("busybox", constraints=late.only)
    assert cluster.node_of(sandbox) is late and sandbox.out(["echo", "here"]) == "here"
    assert late.connect(first.token).nodes.List().nodes
