"""dsec exec, run, attach and signal: streams, statuses, signals and terminals."""

import contextlib
import json
import os
import signal
import subprocess
import termios
from subprocess import PIPE

import pytest

from harness.settings import MIB, eventually
from harness.terminal import Terminal


@pytest.fixture
def start(daemon):
    """Starts dsec with its stdout on a pipe, and makes sure that it ends."""
    with contextlib.ExitStack() as cleanup:

        def begin(*arguments, **options):
            process = cleanup.enter_context(daemon.start_dsec(*arguments, **{"stdout": PIPE, **options}))
            cleanup.callback(process.kill)
            return process

        yield begin


@pytest.fixture
def terminal():
    with Terminal() as made:
        yield made


def test_streams_stay_apart_and_exact_unless_merged(dsec, sandbox):
    script = r"printf '\n\na\377\000b\r\n'; printf e >&2; printf z; exit 3"
    done = dsec("exec", sandbox.id, "bash", "-c", script, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"\n\na\xff\0b\r\nz", b"e")
    merged = dsec("exec", "--merge", sandbox.id, "bash", "-c", script, check=False)
    assert (merged.stdout, merged.stderr) == (b"\n\na\xff\0b\r\nez", b"")


def test_flags_stop_at_the_command(dsec, daemon, sandbox):
    assert dsec("exec", sandbox.id, "--", "echo", "--json", "-h", "--", "", b"\xff").stdout == b"--json -h --  \xff\n"
    flags = ["-eA=a=b", "--env", "B", "--workdir=/usr", "-u", "nobody"]
    done = dsec("exec", *flags, sandbox.id, "sh", "-c", "echo $A $B $PWD `id -un`", env={**daemon.env, "B": "mine"})
    assert done.stdout == b"a=b mine /usr nobody\n"


@pytest.mark.parametrize(
    ("flags", "command", "status", "cause", "words"),
    [
        ([], ["sh", "-c", "kill -9 $$"], 137, "signaled", ""),
        ([], ["sh", "-c", "exit 125"], 125, "exited", ""),
        ([], ["no-such-program"], 127, "not_started", "no-such-program"),
        ([], ["/etc/passwd"], 126, "not_started", "not started"),
        (["--timeout", "500ms"], ["sleep", "600"], 124, "timeout", "timeout"),
        (["--memory", "64M"], ["python3", "-c", "b=b'x'*(512<<20)"], 137, "out_of_memory", "out of memory"),
        (["--ttl", "2s"], ["sleep", "600"], 125, "sandbox_ended", "expired"),
    ],
)
@pytest.mark.alone
def test_each_ending_has_its_status_cause_and_words(dsec, client, flags, command, status, cause, words):
    plain = dsec("run", *flags, "base", *command, check=False, text=True)
    assert (plain.returncode, plain.stdout) == (status, "")
    assert words in plain.stderr if words else plain.stderr == ""
    as_json = dsec("--json", "run", *flags, "base", *command, check=False)
    result = json.loads(as_json.stdout)
    assert (as_json.returncode, result["exit_code"], result["cause"]) == (status, status, cause)
    assert not client.ids()


def test_what_is_unknown_is_125_and_named(dsec, sandbox):
    for arguments in (["exec", "absent"], ["run", "absent"], ["shell", "absent"]):
        done = dsec(*arguments, "true", check=False)
        assert (done.returncode, done.stdout) == (125, b"")
        assert b"absent" in done.stderr
    done = dsec("exec", "-u", "absent", sandbox.id, "true", check=False)
    assert done.returncode in (125, 126) and b"absent" in done.stderr


def test_a_platform_fault_is_125_and_never_the_commands_status(daemon, dsec, start, sandbox):
    streamed = start("exec", sandbox.id, "sleep", "600", stderr=PIPE)
    collected = start("exec", "--json", sandbox.id, "sleep", "600")
    sandbox.await_processes("sleep 600", 2)
    (agent,) = daemon.agents()
    os.kill(agent.pid, signal.SIGKILL)
    assert (streamed.wait(), collected.wait()) == (125, 125)
    assert b"platform" in streamed.stderr.read()
    result = json.load(collected.stdout)
    assert (result["blame"], result["exit_code"], result["sandbox_cause"]) == ("platform", 125, "platform_fault")
    assert dsec("wait", sandbox.id, check=False).returncode == 125


def test_json_decodes_any_bytes_as_python_does(dsec, sandbox, rng):
    data = bytes(rng.choices(b'a"\\\0\x1b\x80\x9f\xa0\xbf\xc2\xe0\xed\xf0\xf4\xff', k=200_000))
    result = json.loads(dsec("exec", "-i", "--json", sandbox.id, "sh", "-c", "cat; echo e >&2", input=data).stdout)
    assert (result["stdout"], result["stderr"]) == (data.decode(errors="replace"), "e\n")
    assert (result["stdout_bytes"], result["truncated"], result["blame"]) == (len(data), False, "workload")
    assert result["wall_ns"] > 0


def test_cut_output_is_flagged_but_a_live_reader_gets_it_all(dsec, sandbox):
    arguments = ["--output-limit", "1K", sandbox.id, "head", "-c", "20M", "/dev/zero"]
    done = dsec("exec", "--json", *arguments)
    result = json.loads(done.stdout)
    assert (result["truncated"], len(result["stdout"]), result["stdout_bytes"]) == (True, 1024, 20 * MIB)
    assert b"truncated" in done.stderr
    assert len(dsec("exec", *arguments).stdout) == 20 * MIB


def test_much_input_goes_through_while_output_comes_back(dsec, sandbox, rng):
    data = rng.randbytes(16 * MIB)
    assert dsec("exec", "-i", sandbox.id, "cat", input=data).stdout == data
    assert dsec("exec", "-i", sandbox.id, "head", "-c1", input=data).stdout == data[:1]


def test_stdin_is_neither_read_nor_waited_for(dsec, sandbox):
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as ours, open(writer, "wb", buffering=0) as held_open:
        held_open.write(b"unread")
        assert dsec("exec", sandbox.id, "sh", "-c", "cat; echo hi", stdin=ours).stdout == b"hi\n"
        assert ours.read(100) == b"unread"
        assert dsec("exec", "-i", sandbox.id, "echo", "hi", stdin=ours).stdout == b"hi\n"


def test_output_that_cannot_be_written_is_no_result(dsec, sandbox):
    with open("/dev/full", "wb") as full:
        for flags in ([], ["--json"]):
            done = dsec("exec", *flags, sandbox.id, "echo", stdout=full, check=False)
            assert done.returncode == 125 and b"stdout" in done.stderr
    assert dsec("exec", sandbox.id, "echo", preexec_fn=lambda: os.close(1), check=False).returncode == 125


def test_a_nonblocking_stdout_loses_nothing(start, sandbox):
    process = start("exec", sandbox.id, "head", "-c", "8M", "/dev/zero", preexec_fn=lambda: os.set_blocking(1, False))
    assert (len(process.stdout.read()), process.wait()) == (8 * MIB, 0)


def test_a_reader_that_leaves_ends_it_like_a_pipe(start, sandbox):
    process = start("exec", sandbox.id, "yes", stderr=PIPE)
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (-signal.SIGPIPE, b"")
    sandbox.await_processes("yes", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_are_passed_on(start, sandbox, number):
    script = f"trap 'exit 7' {int(number)}; echo ready; while :; do sleep 0.02; done"
    process = start("exec", sandbox.id, "bash", "-c", script)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    assert process.wait() == 7


def test_a_signal_works_while_nobody_reads_the_output(start, sandbox):
    process = start("exec", sandbox.id, "yes")
    with open(f"/proc/{process.pid}/wchan") as wchan:
        eventually(lambda: wchan.seek(0) or "pipe_write" in wchan.read(), "dsec to block")
    process.terminate()
    assert process.wait() == -signal.SIGTERM


def test_the_command_dies_with_dsec_unless_it_is_to_outlive_it(start, sandbox):
    processes = [start("exec", "--outlive", sandbox.id, "sleep", "773"), start("exec", sandbox.id, "sleep", "774")]
    sandbox.await_processes("sleep 77", 2)
    for process in processes:
        process.kill()
        process.wait()
    sandbox.await_processes("sleep 774", 0)
    assert sandbox.processes("sleep 77") == ["sleep 773"]


def test_a_detached_command_is_listed_signalled_and_replayed(dsec, start, sandbox):
    number = dsec("exec", "-d", sandbox.id, "sh", "-c", "echo first; echo second; exec sleep 600").stdout.strip()
    follower = start("attach", sandbox.id, number)
    assert follower.stdout.read(13) == b"first\nsecond\n"
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == -signal.SIGINT
    (listed,) = json.loads(dsec("execs", "--json", sandbox.id).stdout)
    assert (listed["exec_id"], listed["running"]) == (int(number), True)
    dsec("signal", sandbox.id, number, "sigkill")
    done = dsec("attach", "--stdout-offset", "6", sandbox.id, number, check=False)
    assert (done.returncode, done.stdout) == (137, b"second\n")
    assert dsec("execs", sandbox.id).stdout.splitlines()[1].split()[2:4] == [b"signaled", b"137"]
    assert dsec("exec", "-d", sandbox.id, "no-such-program", check=False).returncode == 127


def test_attach_can_feed_a_detached_command(dsec, sandbox):
    number = json.loads(dsec("exec", "-di", "--json", sandbox.id, "cat").stdout)["exec_id"]
    assert dsec("attach", "-i", sandbox.id, str(number), input=b"later").stdout == b"later"


def test_a_terminal_is_raw_follows_resizes_and_is_restored(start, sandbox, terminal):
    usual = termios.tcgetattr(terminal.slave)
    script = "trap 'stty size' WINCH; trap 'exit 5' INT; stty size; while :; do read -t 0.1; done"
    process = start("exec", "-it", sandbox.id, "bash", "-c", script, **terminal.options)
    terminal.expect(b"31 101\r\n")
    assert not termios.tcgetattr(terminal.slave)[3] & (termios.ICANON | termios.ISIG)
    terminal.resize(40, 120)
    terminal.expect(b"40 120\r\n")
    terminal.type(b"\x03")
    assert process.wait() == 5
    assert termios.tcgetattr(terminal.slave) == usual


def test_a_shell_at_a_terminal_prompts_and_survives_ctrl_c(start, sandbox, terminal):
    process = start("shell", sandbox.id, **terminal.options)
    terminal.expect(b"dsec$ ")
    terminal.type(b"x=6; echo 'open\n")
    terminal.expect(b"> ")
    terminal.type(b"\x03")
    terminal.expect(b"dsec$ ")
    terminal.type(b"x=$((x + 7)); echo is$x; sleep 600\n")
    terminal.expect(b"is7")
    sandbox.await_processes("sleep 600", 1)
    terminal.type(b"\x03")
    terminal.expect(b"dsec$ ")
    terminal.type(b"exit $x\n")
    assert process.wait() == 7


def test_a_shell_with_a_terminal_gives_its_commands_the_keyboard(start, sandbox, terminal):
    process = start("shell", "-t", sandbox.id, **terminal.options)
    terminal.expect(b"dsec$ ")
    terminal.type(b"stty size; read x\n")
    terminal.expect(b"31 101")
    terminal.type(b"9\r")
    terminal.expect(b"dsec$ ")
    terminal.type(b"exit $x\n")
    assert process.wait() == 9


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGKILL])
def test_run_leaves_no_sandbox_however_it_ends(start, client, number):
    process = start("run", "base", "sh", "-c", "while sleep 0.05; do echo; done", stderr=subprocess.DEVNULL)
    assert process.stdout.readline() == b"\n"
    if number == signal.SIGPIPE:
        process.stdout.close()
    else:
        process.send_signal(number)
    assert process.wait() in (-number, 128 + number)
    if number == signal.SIGKILL:
        eventually(lambda: not client.ids(), "the idle timeout", 30)
    assert not client.ids()


def test_a_daemon_restart_in_mid_command_costs_nothing(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create()
    script = "echo before; until [ -e /go ]; do sleep 0.05; done; echo after; exit 4"
    with daemon.start_dsec("exec", sandbox.id, "sh", "-c", script, stdout=PIPE) as process:
        assert process.stdout.readline() == b"before\n"
        daemon.restart()
        sandbox.out("touch /go")
        assert (process.stdout.read(), process.wait()) == (b"after\n", 4)
