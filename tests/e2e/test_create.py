"""Creating sandboxes: defaults, batches, keys, admission, and kills that race with them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import pb
from harness.client import Client, refused, spec
from harness.settings import GIB, MIB, eventually, scaled_ms


def test_defaults_are_filled_in_and_the_lifetime_is_finite(client):
    made = client.create("busybox")
    assert made.created == made.inspect()
    assert made.created.spec == spec(
        "busybox", backend="container", memory_bytes=2 * GIB, max_processes=1024, ttl_ms=3_600_000
    )
    assert made.created.state == pb.SANDBOX_STATE_RUNNING and not made.created.HasField("ending")
    assert abs(made.created.created_unix_ms - time.time() * 1000) < scaled_ms(30)
    assert abs(made.created.expires_unix_ms - made.created.created_unix_ms - 3_600_000) < scaled_ms(30)


def test_the_largest_spec_comes_back_as_it_was_given(client):
    fields = {
        "backend": "container",
        "layers": ["busybox"] * 32,
        "labels": {f"{n:0128}": "é" * 512 for n in range(64)},
        "env": [b"RAW=\xff"],
        "memory_bytes": 1024 * GIB,
        "millicpus": 64_000,
        "max_processes": 30_000,
        "ttl_ms": 30 * 86_400_000,
        "idle_ms": 86_400_000,
        "cwd": "/a b",
        "user": "nobody",
    }
    sandbox = client.create("busybox", key="k" * 256, **fields)
    found = sandbox.inspect().spec
    assert found == spec("busybox", **fields)
    assert sandbox.out(["pwd"]) == "/a b"


@pytest.mark.parametrize("count", [200, pytest.param(2000, marks=pytest.mark.full)])
def test_every_sandbox_of_a_burst_answers(client, count):
    made = client.create_many(count, "busybox")
    assert len({sandbox.id for sandbox in made}) == count
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda sandbox: sandbox.out(["sh", "-c", f"echo {sandbox.id} >> /id; cat /id"]), made)
        assert list(answers) == [sandbox.id for sandbox in made]


def test_a_batch_is_abandoned_when_its_caller_goes(client):
    batch = client.sandboxes.Create(spec=spec("busybox", labels={"batch": "left"}), count=1000)
    first = client.sandbox(next(batch).sandbox.id)
    batch.cancel()
    settled = (pb.SANDBOX_STATE_RUNNING,)
    eventually(lambda: all(sandbox.state in settled for sandbox in client.list()), "the queue to drain", 60)
    assert len(client.ids()) < 1000
    assert first.out(["echo", "kept"]) == "kept"


def test_a_lost_reply_makes_no_duplicate(daemon, client):
    with Client(daemon.host) as vanishing:
        call = vanishing.sandboxes.Create(spec=spec("busybox"), count=40, key="lost")
        eventually(client.ids, "the request to arrive")
        call.cancel()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: [s.id for s in client.create_many(40, "busybox", key="lost")], range(2))
    assert first == second and sorted(first) == sorted(client.ids())
    assert len({sandbox.id for sandbox in client.list(include_ended=True)} & set(first)) == 40
    for count, image, fields in ((40, "base", {}), (39, "busybox", {}), (40, "busybox", {"env": ["A=1"]})):
        with refused("EEXIST", "key"):
            client.create_many(count, image, key="lost", **fields)


def test_racing_first_uses_of_a_key_make_one_sandbox(client):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: client.create("busybox", key="race").id, range(8)))
    assert list(ids) == client.ids()


def test_the_order_of_labels_does_not_make_another_request(client):
    """A map has no order on the wire, and clients differ in the one that they choose."""
    labels = [pb.CreateRequest(spec=pb.SandboxSpec(labels={name: "1"})).SerializeToString() for name in "abc"]
    specs = [
        spec("busybox").SerializeToString() + b"".join(part[2:] for part in order) for order in (labels, labels[::-1])
    ]
    create = client.channel.unary_stream("/dsec.v1.Sandboxes/Create", None, pb.CreateResponse.FromString)
    key = pb.CreateRequest(key="order").SerializeToString()
    first, second = (next(create(bytes([0x0A, len(packed)]) + packed + key)).sandbox for packed in specs)
    assert first.id and first.id == second.id and len(first.spec.labels) == 3


def test_a_repeat_returns_an_ended_sandbox_as_it_is(client):
    first = client.create("busybox", key="ended")
    first.kill()
    again = client.create("busybox", key="ended")
    assert (again.id, again.created.ending.cause) == (first.id, pb.SANDBOX_CAUSE_KILLED)


def test_a_key_survives_a_restart(new_daemon):
    daemon = new_daemon()
    before = [sandbox.id for sandbox in daemon.client.create_many(3, "busybox", key="k")]
    daemon.client.sandbox(before[1]).kill()
    daemon.restart()
    assert [sandbox.id for sandbox in daemon.client.create_many(3, "busybox", key="k")] == before
    with refused("EEXIST"):
        daemon.client.create_many(3, "base", key="k")


def test_a_full_node_refuses_and_a_repeat_makes_what_failed(new_daemon):
    client = new_daemon("--max-sandboxes", 3).client
    occupants = client.create_many(3, "busybox")
    with refused("EAGAIN", "3"):
        client.create("busybox")
    occupants.pop().kill()
    with refused("EAGAIN"):
        client.create_many(3, "busybox", key="k")
    made_at_first = set(client.ids()) - {sandbox.id for sandbox in occupants}
    client.sandboxes.Kill(ids=[sandbox.id for sandbox in occupants])
    repeated = {sandbox.id for sandbox in client.create_many(3, "busybox", key="k")}
    assert made_at_first <= repeated == set(client.ids())
    assert client.node().max_sandboxes == 3


def test_the_queue_is_bounded(new_daemon):
    daemon = new_daemon("--max-sandboxes", 20)
    with refused(("EAGAIN", "EINVAL", "E2BIG")):
        next(daemon.client.sandboxes.Create(spec=spec("busybox"), count=2**32 - 1))
    daemon.reset()

    def attempt(_):
        return next(daemon.client.sandboxes.Create(spec=spec("busybox"))).sandbox.id

    with ThreadPoolExecutor(16) as pool:
        attempts = [pool.submit(attempt, n) for n in range(60)]
    assert sum(not attempt.exception() and bool(attempt.result()) for attempt in attempts) == 20


def test_a_batch_of_large_specs_is_bounded(client):
    large = spec("busybox", env=[f"V{n}={'x' * 120_000}" for n in range(2)])
    with refused("E2BIG", "64 MiB"):
        next(client.sandboxes.Create(spec=large, count=64 * MIB // large.ByteSize() + 1))
    assert client.ids() == []


def test_a_batch_shares_its_spec(new_daemon):
    daemon = new_daemon()
    before = daemon.memory()
    # Short variables take far more room in memory than on the wire: some 200 KiB for each copy of these.
    batch = daemon.client.sandboxes.Create(spec=spec("busybox", env=["A="] * 4096), count=2000)
    assert next(batch).sandbox.id
    grown = daemon.memory() - before
    batch.cancel()
    assert grown < 200 * MIB


def test_kill_works_on_queued_starting_and_running_sandboxes(daemon, client):
    labels = {"batch": "killed early"}
    batch = client.sandboxes.Create(spec=spec("busybox", labels=labels), count=1000)
    answers = [next(batch)]
    states = {sandbox.state for sandbox in client.list(labels=labels)}
    killed = client.sandboxes.Kill(labels=labels).ids
    assert states >= {pb.SANDBOX_STATE_QUEUED, pb.SANDBOX_STATE_RUNNING}
    assert len(killed) == 1000 and daemon.workload() == []
    assert sorted(answer.index for answer in [*answers, *batch]) == list(range(1000))
    ended = client.list(labels=labels, include_ended=True)
    assert [(sandbox.ending.cause, sandbox.ending.blame) for sandbox in ended] == [
        (pb.SANDBOX_CAUSE_KILLED, pb.BLAME_CALLER)
    ] * 1000


def test_kills_that_race_with_creates_execs_and_each_other_never_look_like_results(client):
    done = threading.Event()

    def killer():
        while not done.is_set():
            client.sandboxes.Kill(labels={"race": "1"})

    with ThreadPoolExecutor(2) as pool:
        killers = [pool.submit(killer) for _ in range(2)]
        try:
            for _ in range(100):
                (answer,) = client.sandboxes.Create(spec=spec("busybox", labels={"race": "1"}))
                if answer.HasField("sandbox"):
                    outcome = client.sandbox(answer.sandbox.id).run(["sleep", "600"])
                    assert (outcome.cause, outcome.blame) == (pb.EXEC_CAUSE_SANDBOX_ENDED, pb.BLAME_CALLER)
                else:
                    assert answer.error.name in ("ESHUTDOWN", "ECANCELED")
        finally:
            done.set()
    for finished in killers:
        finished.result()


def test_a_page_of_large_sandboxes_fits_in_a_message(client):
    made = client.create_many(25, "busybox", env=[f"V{n}={'x' * 100_000}" for n in range(2)])
    assert sorted(client.ids()) == sorted(sandbox.id for sandbox in made)
