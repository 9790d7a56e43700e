"""A call with a key happens once, however often and whenever it is repeated."""

import signal

import pytest

from harness import journals
from harness.api import pb
from harness.client import refused
from harness.endings import ENDED_BY_CALLER, TIMED_OUT, exited
from harness.journals import Upload
from harness.sandbox import awaiting
from harness.settings import MIB, eventually
from harness.trees import directory, file

UNREPEATABLE = "echo x >> /count; head -c 16 /dev/urandom; echo $RANDOM >&2; (exit 3)"
GATED = f"echo x >> /count; echo before; {awaiting('/go')}; echo after"


def runs(sandbox):
    return sandbox.read("/count").count(b"x")


def await_file(sandbox, path):
    eventually(lambda: sandbox.run(["test", "-e", path]).exit_code == 0, path)


@pytest.mark.in_microvm
def test_a_repeat_gives_the_recorded_result_even_after_the_end(sandbox, run_text):
    first = run_text(UNREPEATABLE, key="k")
    assert (first.ending, len(first.stdout)) == (exited(3), 16)
    assert run_text(UNREPEATABLE, key="k", collect=True) == first
    assert runs(sandbox) == 1
    assert run_text(UNREPEATABLE, key="another").stdout != first.stdout
    sandbox.kill()
    assert run_text(UNREPEATABLE, key="k") == first
    assert run_text(UNREPEATABLE, key="new").ending == ENDED_BY_CALLER


@pytest.mark.in_microvm
def test_a_command_outlives_its_client_and_is_joined(sandbox):
    first = sandbox.start(GATED, key="k").until(b"before\n")
    first.cancel()
    repeats = [sandbox.start(GATED, key="k").until(b"before\n"), sandbox.start(GATED, key="k", collect=True)]
    assert sandbox.detach(GATED, key="k") == first.id
    with refused("EEXIST", '"k"'):
        sandbox.run("true", key="k")
    sandbox.touch("/go")
    one, other = (repeat.finish() for repeat in repeats)
    assert one == other and one.ok() == b"before\nafter\n"
    assert runs(sandbox) == 1


def test_calls_that_come_together_share_one_run(sandbox):
    outcomes = [call.finish() for call in [sandbox.start(UNREPEATABLE, key="k") for _ in range(30)]]
    assert all(outcome == outcomes[0] for outcome in outcomes)
    assert runs(sandbox) == 1


def test_a_key_belongs_to_one_request_in_one_sandbox(create):
    sandbox = create()
    sandbox.run(["cat"], stdin=b"a", key="k").ok()
    differences = [
        {"stdin": b"b"},
        {"stdin": None},
        {"env": ["A=b"]},
        {"cwd": "/usr"},
        {"user": "1"},
        {"timeout_ms": 9},
    ]
    for difference in differences:
        with refused("EEXIST", "another request"):
            sandbox.run(["cat"], **{"stdin": b"a", "key": "k", **difference})
    with refused("EEXIST", "another request"):
        sandbox.write("/f", b"a", key="k")
    with refused("EINVAL", "256 bytes"):
        sandbox.run(["true"], key="k" * 257)
    assert create().out(["echo", "own"], key="k") == "own"


@pytest.mark.in_microvm
def test_stdin_is_part_of_the_request(sandbox, rng):
    data = rng.randbytes(4 * MIB)
    for _ in range(2):
        assert sandbox.run("echo x >> /count; cat", stdin=data, key="k").ok() == data
    with refused("E2BIG", "4 MiB"):
        sandbox.run("echo x >> /count", stdin=data + b"!", key="large")
    partial = sandbox.start("echo x >> /count; cat", open_stdin=True, key="cut")
    partial.send(input=b"half")
    partial.half_close()
    with refused("EINVAL", "close_stdin"):
        partial.finish()
    assert runs(sandbox) == 1
    assert sandbox.run("echo x >> /count; cat", stdin=b"whole", key="cut").ok() == b"whole"


def test_a_shell_on_a_terminal_takes_stdin(sandbox):
    typed = sandbox.start_shell("read a; echo got $a", key="k", open_stdin=True, terminal=pb.TerminalSize())
    typed.send(input=b"word\n")
    typed.send(close_stdin=True)
    assert b"got word" in typed.finish().ok()


def test_a_repeat_gets_what_the_output_limit_keeps(sandbox):
    whole = sandbox.run(["seq", "100000"], key="k", output_limit=1000).ok()
    again = sandbox.run(["seq", "100000"], key="k", output_limit=1000)
    assert (again.stdout, again.truncated, again.stdout_bytes) == (whole[-1000:], True, len(whole))


def test_every_ending_is_recorded_but_a_refusal_is_not(sandbox):
    for command, fields, ending in [
        (["sleep", "60"], {"timeout_ms": 50}, TIMED_OUT[::2]),
        (["/missing"], {}, (pb.EXEC_CAUSE_NOT_STARTED, 127)),
    ]:
        first = sandbox.run(command, key=command[0], **fields)
        assert first.ending[::2] == ending and sandbox.run(command, key=command[0], **fields) == first
    busy = sandbox.start_shell(GATED).until(b"before")
    with refused("EBUSY"):
        sandbox.shell("echo late", key="k")
    sandbox.touch("/go")
    busy.finish()
    assert sandbox.shell("echo late", key="k").ok() == b"late\n"


def test_a_kill_is_the_result_of_a_running_command(sandbox):
    sandbox.start(GATED, key="k").until(b"before\n").cancel()
    sandbox.kill()
    again = sandbox.run(GATED, key="k")
    assert (again.ending, again.stdout) == (ENDED_BY_CALLER, b"before\n")


@pytest.mark.in_microvm
def test_an_upload_is_made_once(sandbox):
    sandbox.write("/f", b"first", key="k")
    sandbox.out("echo -n ' and more' >> /f")
    sandbox.write("/f", b"first", key="k")
    for path, content, mode in [("/f", b"other", 0o644), ("/g", b"first", 0o644), ("/f", b"first", 0o755)]:
        with refused("EEXIST", "another request"):
            sandbox.write(path, content, mode, key="k")
    assert sandbox.read("/f") == b"first and more"
    sandbox.kill()
    sandbox.write("/f", b"first", key="k")
    with refused("ESHUTDOWN"):
        sandbox.write("/f", b"first", key="new")


def test_an_upload_that_the_sandbox_refused_stays_refused(sandbox):
    sandbox.out("mkdir /d")
    for step in ("rmdir /d", "test ! -e /d"):
        with refused("EISDIR"):
            sandbox.write("/d", b"data", key="k")
        sandbox.out(step)


@pytest.mark.in_microvm
def test_a_tree_that_was_cut_off_is_finished_in_the_same_place(sandbox):
    tree = [directory(mode=0o751), file("a", b"1"), file("b", b"2"), file("c", b"3")]
    cut = Upload(sandbox, "/new", name=b"source", key="k").send(*tree[:3])
    await_file(sandbox, "/new/a")
    cut.call.cancel()
    sandbox.upload("/new", tree, name=b"source", key="k")
    assert sandbox.out("stat -c %a /new; ls -A /new").split() == ["751", "a", "b", "c"]


def test_a_repeat_waits_for_an_upload_that_is_under_way(sandbox):
    tree = [directory(), file("a", b"1"), file("b", b"2")]
    first = Upload(sandbox, "/new", key="k").send(*tree)
    await_file(sandbox, "/new/a")
    second = Upload(sandbox, "/new", key="k").send(*tree).finish()
    sandbox.out("echo changed > /new/a")
    first.finish().result()
    second.result()
    assert sandbox.read("/new/a") == b"changed\n"


@pytest.mark.full
def test_a_repeat_replaces_an_upload_that_has_fallen_silent(sandbox):
    tree = [directory(), file("a", b"1"), file("b", b"2")]
    silent = Upload(sandbox, "/new", key="k").send(*tree)
    await_file(sandbox, "/new/a")
    sandbox.upload("/new", tree, key="k")
    with refused("EAGAIN", "silent"):
        silent.call.result()
    assert sandbox.read("/new/b") == b"2"


@pytest.mark.in_microvm
def test_a_command_is_joined_across_a_pause(client, sandbox):
    sandbox.start(GATED, key="k").until(b"before\n").cancel()
    done = sandbox.run(UNREPEATABLE, key="done")
    client.machines.Pause(id=sandbox.id)
    assert sandbox.run(UNREPEATABLE, key="done") == done
    assert len(journals.entries(sandbox)) == 2
    assert sandbox.inspect().state == pb.SANDBOX_STATE_PAUSED
    again = sandbox.start(GATED, key="k").until(b"before\n")
    sandbox.touch("/go")
    assert again.finish().ok() == b"before\nafter\n" and runs(sandbox) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.full)])
@pytest.mark.in_microvm
def test_keys_outlast_the_daemon(new_daemon, backend, number):
    daemon = new_daemon()
    sandbox = daemon.client.create(backend=backend)
    done = sandbox.run(UNREPEATABLE, key="done")
    sandbox.write("/f", b"first", key="written")
    sandbox.out("echo -n ' and more' >> /f")
    sandbox.start_shell(GATED, key="running").until(b"before\n")
    Upload(sandbox, "/tree", key="cut").send(directory(), file("a", b"1"), file("b", b""))
    await_file(sandbox, "/tree/a")

    daemon.restart(number)

    assert sandbox.run(UNREPEATABLE, key="done") == done
    sandbox.write("/f", b"first", key="written")
    sandbox.upload("/tree", [directory(), file("a", b"1"), file("b", b"2")], key="cut")
    again = sandbox.start_shell(GATED, key="running").until(b"before\n")
    sandbox.touch("/go")
    assert again.finish().ok() == b"before\nafter\n"
    assert (runs(sandbox), sandbox.read("/f"), sandbox.read("/tree/b")) == (2, b"first and more", b"2")
