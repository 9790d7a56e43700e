"""Finding sandboxes again: list, inspect, wait, and kill by label."""

from harness.api import pb
from harness.client import refused
from harness.settings import eventually


def test_list_is_oldest_first_and_all_labels_must_match(client):
    labels = [{"job": "a", "step": "1"}, {"job": "a", "step": ""}, {"job": "b", "step": "1"}, {}]
    ids = [client.create("busybox", labels=each).id for each in labels]
    assert client.ids() == ids
    assert client.ids(labels={"job": "a"}) == ids[:2]
    assert client.ids(labels={"job": "a", "step": "1"}) == ids[:1]
    assert client.ids(labels={"step": ""}) == ids[1:2]
    assert client.ids(labels={"job": "c"}) == []


def test_pages_miss_nothing_while_sandboxes_end(client):
    ids = [client.create("busybox").id for _ in range(7)]
    page = client.sandboxes.List(page_size=3)
    assert [sandbox.id for sandbox in page.sandboxes] == ids[:3]
    client.sandboxes.Kill(ids=ids[1:3])
    rest = client.sandboxes.List(page_token=page.next_page_token)
    assert [sandbox.id for sandbox in rest.sandboxes] == ids[3:]
    assert client.ids(page_size=1) == ids[:1] + ids[3:]
    with refused("EINVAL", "token"):
        client.sandboxes.List(page_token="nonsense")


def test_kill_by_label_names_those_that_had_not_ended(client):
    first, second = client.create_many(2, "busybox", labels={"job": "doomed"})
    spared = client.create("busybox", labels={"job": "spared"})
    first.kill()
    assert list(client.sandboxes.Kill(labels={"job": "doomed"}).ids) == [second.id]
    assert list(client.sandboxes.Kill(labels={"job": "doomed"}).ids) == []
    assert set(client.sandboxes.Kill(ids=[first.id, second.id, first.id]).ids) == {first.id, second.id}
    assert client.ids() == [spared.id]
    assert set(client.ids(labels={"job": "doomed"}, include_ended=True)) == {first.id, second.id}


def test_an_unknown_id_spares_no_other(client):
    first, second = client.create_many(2, "busybox")
    answer = client.sandboxes.Kill(ids=["unknown", first.id, "", second.id])
    assert (answer.ids, answer.unknown_ids) == ([first.id, second.id], ["unknown", ""])
    assert client.ids() == []
    assert client.sandboxes.Kill(ids=["unknown"]) == pb.KillResponse(unknown_ids=["unknown"])


def test_a_kill_that_is_unclear_kills_nothing(client):
    sandbox = client.create("busybox", labels={"a": "1"})
    for fields in ({}, {"ids": [sandbox.id], "labels": {"a": "1"}}):
        with refused("EINVAL"):
            client.sandboxes.Kill(**fields)
    assert sandbox.inspect().state == pb.SANDBOX_STATE_RUNNING


def test_an_ended_sandbox_and_its_key_are_kept_for_a_stated_time(new_daemon):
    client = new_daemon("--keep-ended", 2).client
    sandbox = client.create("busybox", key="k")
    sandbox.kill()
    assert sandbox.inspect().ending.cause == pb.SANDBOX_CAUSE_KILLED
    eventually(lambda: not client.ids(include_ended=True), "the sandbox to be forgotten")
    with refused("ESRCH", sandbox.id):
        sandbox.inspect()
    assert client.create("base", key="k").id != sandbox.id


def test_order_extensions_and_endings_survive_a_restart(new_daemon):
    daemon = new_daemon()
    made = [daemon.client.create("busybox") for _ in range(5)]
    daemon.client.sandboxes.Extend(id=made[0].id, ttl_ms=7_200_000)
    made[2].kill()
    daemon.client.create("busybox", argv=["sh", "-c", "echo bye; exit 3"]).wait()
    before = daemon.client.list(include_ended=True)
    daemon.restart()
    assert daemon.client.list(include_ended=True) == before
    newest = daemon.client.create("busybox")
    assert daemon.client.ids()[-1] == newest.id
