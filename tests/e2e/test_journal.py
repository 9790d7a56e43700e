"""What a journal holds, for whom, and for how long."""

import signal

import pytest

from harness import journals
from harness.api import pb
from harness.client import failure_of, refused
from harness.settings import KIB, MIB, eventually
from harness.trees import directory, file


def is_gone(client, sandbox):
    try:
        journals.read(client, sandbox.id)
    except Exception as error:
        assert failure_of(error)[0] in ("EIDRM", "ESRCH")
        return True
    return False


def test_it_holds_each_call_that_changes_something_in_order(client, sandbox):
    sandbox.run(["cat"], stdin=b"in").ok()
    sandbox.upload("/tree", [directory(), file("a", b"1"), file("b", b"22")])
    sandbox.read("/tree/a")
    # One process, since a signal that comes while a shell is starting the next may be lost.
    program = "import signal as s; s.signal(2, s.SIG_DFL); print('ready', flush=True); s.pause()"
    waiting = sandbox.start_shell(f'python3 -c "{program}"', name="s").until(b"ready\n")
    sandbox.signal(signal.SIGINT, shell="s")
    waiting.finish()
    client.execs.CloseShell(sandbox_id=sandbox.id, name="s")
    sandbox.kill()
    header, entries = journals.read(client, sandbox.id)
    assert (header.entry_count, header.ending.cause) == (5, pb.SANDBOX_CAUSE_KILLED)
    assert [entry.kind for entry in entries] == ["exec", "upload", "exec", "signal", "close_shell"]
    assert [entry.call.number for entry in entries] == [1, 2, 3, 4, 5]
    assert [entry.outcome.ended_after for entry in entries] == [1, 2, 4, 4, 5]
    cat, upload, shell, *_ = entries
    assert (cat.input, cat.stdout, upload.input, len(upload.files)) == (b"in", b"in", b"122", 3)
    assert shell.outcome.result.exit_code == 130


def test_without_a_key_it_keeps_the_end_of_the_output_and_says_when_input_is_cut(sandbox):
    whole = sandbox.run(["seq", "100000"]).ok()
    sandbox.write("/large", bytes(17 * MIB))
    printed, written = journals.entries(sandbox)
    assert (printed.stdout, printed.outcome.result.stdout_bytes) == (whole[-64 * KIB :], len(whole))
    assert written.outcome.input_cut and not printed.outcome.input_cut


def test_a_full_journal_drops_its_oldest_entries_and_their_keys_stay_spent(new_daemon):
    daemon = new_daemon("--journal-size", "1M")
    sandbox = daemon.client.create()
    command = "echo x >> /count; head -c 200000 /dev/urandom"
    results = [sandbox.run(command, key=str(number)) for number in range(12)]
    header, entries = journals.read(daemon.client, sandbox.id)
    assert header.entry_count == 12 and 3 <= len(entries) <= 5 and entries[-1].call.number == 12
    assert sandbox.run(command, key="11") == results[11]
    with refused("EIDRM", "dropped"):
        sandbox.run(command, key="0")
    assert sandbox.read("/count") == b"x\n" * 12
    assert b"lacks entry 1" in daemon.dsec("replay", sandbox.id, check=False).stderr


def test_a_full_node_drops_the_journals_of_ended_sandboxes_first(new_daemon):
    daemon = new_daemon("--journal-space", "2M")
    ended, running = daemon.client.create_many(2)
    command = ["head", "-c", "400000", "/dev/urandom"]
    first = running.run(command, key="first")
    for number in range(3):
        ended.run(command, key=str(number))
    ended.kill()
    for number in range(2):
        running.run(command, key=str(number))
    assert running.run(command, key="first") == first
    with refused("EIDRM", "room"):
        ended.run(command, key="0")


def test_it_outlasts_its_sandbox_s_record_and_a_restart_and_then_expires(new_daemon):
    daemon = new_daemon("--keep-ended", "0")
    daemon.client.make_project("/other")
    sandbox = daemon.client.create()
    sandbox.out("echo kept")
    sandbox.kill()
    daemon.restart(signal.SIGTERM)
    assert daemon.client.ids(include_ended=True) == []
    assert [entry.stdout for entry in journals.entries(sandbox)] == [b"kept\n"]
    with refused("ESRCH"):
        journals.read(daemon.client.within("/other"), sandbox.id)
    daemon.flags += ["--keep-journals", "0"]
    daemon.restart()
    eventually(lambda: is_gone(daemon.client, sandbox), "the journal to expire")


def test_a_crash_leaves_a_mark_where_calls_may_be_missing(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create()
    for ending in (signal.SIGTERM, signal.SIGKILL):
        sandbox.out("true", key=ending.name)
        daemon.restart(ending)
    assert [entry.kind for entry in journals.entries(sandbox)] == ["exec", "exec", "gap"]


def test_a_node_without_journals_refuses_keys(new_daemon):
    sandbox = new_daemon("--journal-space", "0").client.create()
    assert sandbox.out("echo fine") == "fine"
    for attempt in (lambda: sandbox.run("true", key="k"), lambda: journals.entries(sandbox)):
        with refused("ENOTSUP", "no journals"):
            attempt()


@pytest.mark.parametrize("is_lost", [True, False])
def test_a_lost_lease_takes_its_journals_and_a_kill_does_not(new_daemon, is_lost):
    client = new_daemon().client
    first = client.create("busybox", job="run")
    first.out(["true"], key="k")
    client.jobs.Open(name="run", **({"lease_ms": 200, "grace_ms": 200} if is_lost else {}))
    if not is_lost:
        client.jobs.Kill(name="run")
    first.wait()
    client.jobs.Open(name="run", lease_ms=60000)
    second = client.create("busybox", job="run")
    second.out(["true"], key="k")
    eventually(lambda: is_gone(client, first) == is_lost, "the first job's journal to follow")
    assert len(journals.entries(second)) == 1
