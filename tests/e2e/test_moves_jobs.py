"""Stored sandboxes, their jobs, and pauses."""

import secrets

import pytest

from harness.client import refused
from harness.moves import grade, restore, store, stored_ids
from harness.settings import eventually, scaled_ms
from harness.workers import from_inside

LONG = 600_000


@pytest.fixture
def name():
    return f"job-{secrets.token_hex(4)}"


@pytest.mark.parametrize("has_lease", [False, True])
def test_they_go_with_their_job_and_spare_others(client, dsec, name, has_lease):
    if has_lease:
        client.jobs.Open(name=name, lease_ms=LONG, grace_ms=LONG)
    member, other = (client.create("busybox", job=job) for job in (name, f"{name}x"))
    for sandbox in (member, other):
        store(sandbox)
    assert stored_ids(client, job=name) == [member.id]
    assert dsec("stored", "ls", "-q", "--job", f"{name}:1").stdout.split() == [member.id.encode()]
    client.jobs.Kill(name=name)
    eventually(lambda: not stored_ids(client, job=name), "it to be removed")
    assert restore(other).inspect().spec.job == f"{name}x"


def test_a_dead_trainer_leaves_none_and_a_later_job_of_the_name_keeps_its_own(new_daemon, name):
    daemon = new_daemon()
    lost = daemon.client.create("busybox", job=name)
    store(lost)
    daemon.client.jobs.Open(name=name, lease_ms=scaled_ms(1), grace_ms=1000)
    eventually(lambda: not stored_ids(daemon.client), "the lease to be lost")
    daemon.client.jobs.Open(name=name, lease_ms=LONG, grace_ms=LONG)
    later = daemon.client.create("busybox", job=name)
    store(later)
    client = daemon.restart().client
    client.jobs.Pause(name=name)
    client.jobs.Resume(name=name)
    assert restore(later, client).out(["echo", "here"]) == "here"


def test_one_that_was_paused_is_paused_again(client, name):
    client.jobs.Open(name=name, lease_ms=LONG, grace_ms=LONG)
    asked, followed, overtaken = client.create_many(3, "busybox", job=name)
    client.machines.Pause(id=asked.id)
    client.jobs.Pause(name=name)
    for sandbox in (asked, followed, overtaken):
        store(sandbox)
    followed = restore(followed)
    followed.await_pause_cause("job")
    client.jobs.Resume(name=name)
    restore(asked).await_pause_cause("asked")
    for sandbox in (followed, restore(overtaken)):
        sandbox.await_pause_cause(None)


def test_a_worker_follows_and_grades_only_its_jobs_sandboxes_and_can_be_moved_itself(client, name):
    old_worker, fellow = client.create_many(2, "busybox", job=name, job_worker=True)
    member, stranger = (client.create("busybox", job=job) for job in (name, f"{name}x"))
    for sandbox in (old_worker, fellow, member, stranger):
        store(sandbox)
    worker = restore(old_worker)
    assert grade(worker, "env | grep DSEC_").stdout == b""
    with from_inside(worker) as own:
        assert stored_ids(own) == [member.id]
        for hidden in (fellow, stranger):
            with refused("ESRCH"):
                restore(hidden, own)
        assert grade(restore(member, own), "exit 3").result.exit_code == 3
    for job in (name, f"{name}x"):
        client.jobs.Kill(name=job)
