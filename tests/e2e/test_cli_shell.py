"""dsec shell, with TEXT and with commands on a pipe."""

import json
from subprocess import PIPE


def test_state_lasts_between_calls_and_names_keep_it_apart(dsec, sandbox):
    dsec("shell", sandbox.id, "cd /usr; x=1")
    dsec("shell", "--name", "other", "-e", "x=2", sandbox.id, "cd /etc")
    assert dsec("shell", sandbox.id, "echo $x $PWD").stdout == b"1 /usr\n"
    assert dsec("shell", sandbox.id, "echo $x $PWD", "--name=other").stdout == b"2 /etc\n"
    dsec("shell", "--close", sandbox.id)
    result = json.loads(dsec("shell", "--json", sandbox.id, "echo $x").stdout)
    assert (result["stdout"], result["shell_started"]) == ("\n", True)


def test_a_timeout_keeps_the_output_and_the_shell(dsec, sandbox):
    dsec("shell", sandbox.id, "cd /usr")
    done = dsec("shell", "--timeout", "1s", sandbox.id, "echo before; sleep 600", check=False)
    assert (done.returncode, done.stdout) == (124, b"before\n")
    assert dsec("shell", sandbox.id, "pwd").stdout == b"/usr\n"


def test_an_ended_shell_is_said(dsec, sandbox):
    done = dsec("shell", sandbox.id, "exit 3", check=False)
    assert done.returncode == 3 and b"session ended" in done.stderr


def test_interrupt_stops_the_running_command(daemon, dsec, sandbox):
    with daemon.start_dsec("shell", sandbox.id, "x=kept; sleep 600") as process:
        sandbox.await_processes("sleep 600", 1)
        assert dsec("shell", sandbox.id, "true", check=False).returncode == 125
        dsec("shell", "--interrupt", sandbox.id)
        assert process.wait() == 130
    assert dsec("shell", sandbox.id, "echo $x").stdout == b"kept\n"


def test_a_terminal_only_if_asked(dsec, sandbox):
    assert dsec("shell", sandbox.id, "[ -t 1 ]", check=False).returncode == 1
    assert dsec("shell", "-t", "--name", "t", sandbox.id, "[ -t 1 ]").returncode == 0


def test_a_script_on_stdin_runs_command_by_command(dsec, sandbox):
    script = "cat; for i in 1 2\ndo\n echo $i\ndone\n\nwc -c <<END\n" + "x" * 300_000 + "\nEND\n(exit 4)\n# over"
    done = dsec("shell", sandbox.id, input=script, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (4, "1\n2\n300001\n", "")
    lines = dsec("shell", "--json", sandbox.id, input=script, text=True, check=False).stdout.splitlines()
    assert [json.loads(line)["stdout"] for line in lines] == ["1\n2\n", "300001\n", ""]


def test_a_script_stops_at_exit_and_its_mistakes_are_named(dsec, sandbox):
    done = dsec("shell", sandbox.id, input=b"exit 5\necho too far\n", check=False)
    assert (done.returncode, done.stdout) == (5, b"")
    done = dsec("shell", sandbox.id, input=b'echo "open', check=False)
    assert done.returncode == 2 and b"unexpected EOF" in done.stderr
    for script, words in ((b"echo a\0b\n", b"NUL"), (b"x" * 5_000_000, b"too long")):
        done = dsec("shell", sandbox.id, input=script, check=False)
        assert done.returncode == 125 and words in done.stderr


def test_each_line_is_answered_before_the_next_is_written(daemon, sandbox):
    with daemon.start_dsec("shell", sandbox.id, stdin=PIPE, stdout=PIPE, bufsize=0) as process:
        for expected in (b"1\n", b"2\n"):
            process.stdin.write(b"echo $((++n))\n")
            assert process.stdout.readline() == expected
    assert process.returncode == 0
