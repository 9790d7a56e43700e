"""Named stateful shells."""

import shlex
import signal

import pytest

from harness.api import pb
from harness.archives import archive, whiteout
from harness.client import refused
from harness.endings import TIMED_OUT, exited, signaled
from harness.oci import image_archive
from harness.sandbox import awaiting
from harness.settings import scaled_ms

# Python handles a signal that comes just before a sleep only when that sleep is over, so each is short.
AWAIT_A_SIGNAL = "[time.sleep(0.02) for _ in range(30_000)]"

# What keeps a shell busy: a child, a loop of builtins, a loop of children, a pipeline, a function, and `wait`.
BUSY = [
    "sleep 771",
    "while :; do :; done",
    "while :; do sleep 771; done",
    "sleep 771 | cat",
    "f() { sleep 771; echo late; }; f",
    "x=$(sleep 771)",
]


def assert_state_kept(sandbox):
    after = sandbox.shell("echo $PWD $kept")
    assert (after.ok(), after.stderr, after.shell_started) == (b"/usr yes\n", b"", False)


@pytest.mark.in_microvm
def test_state_carries_from_one_command_to_the_next(sandbox):
    first = sandbox.shell("cd /usr; plain=1; export shared=2; declare -A map=([k]=3); f() { echo 4; }; umask 077")
    assert (first.ok(), first.shell_started, first.shell_ended) == (b"", True, False)
    second = sandbox.shell("echo $PWD $plain $(printenv shared) ${map[k]} $(f) $(umask) $$")
    assert second.ok() == b"/usr 1 2 3 4 0077 %d\n" % first.started.pid
    assert (second.shell_started, second.started.pid) == (False, first.started.pid)


def test_status_is_that_of_the_last_command_and_is_seen_by_the_next(sandbox):
    assert sandbox.shell("true; (exit 42)").ending == exited(42)
    assert sandbox.shell("echo $?").ok() == b"42\n"
    missing = sandbox.shell("no-such-program")
    assert missing.ending == exited(127) and b"command not found" in missing.stderr


def test_text_that_does_nothing_succeeds(sandbox):
    for text in ("", "\n\n", "# only a comment", "  ", "true # trailing", "true &"):
        outcome = sandbox.shell(text)
        assert (outcome.ok(), outcome.stderr) == (b"", b"")


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_heredoc_needs_no_final_newline(sandbox, ending):
    assert sandbox.shell(f"cat > h.txt <<'END'\n  $HOME `x`\n\ttab!!\nEND{ending}").ok() == b""
    assert sandbox.shell("cat h.txt").ok() == b"  $HOME `x`\n\ttab!!\n"


def test_long_text_is_not_limited_like_an_argument(sandbox):
    assert sandbox.shell(f"cat <<END | wc -c\n{'x' * 300_000}\nEND").ok() == b"300001\n"


def test_incomplete_text_fails_at_once_with_the_shells_message(sandbox):
    sandbox.shell("cd /usr; kept=yes").ok()
    for text in (
        'echo "open',
        "echo 'open",
        "echo $(open",
        "echo `open",
        "if true; then",
        "f() {",
        "true |",
        "fi",
        ")",
    ):
        outcome = sandbox.shell(text)
        assert outcome.ending == exited(2), text
        assert b"unexpected" in outcome.stderr, text
        assert_state_kept(sandbox)
    assert sandbox.shell("cat <<END\nnever closed").ok() == b"never closed\n"
    sandbox.shell("true \\")
    assert_state_kept(sandbox)


@pytest.mark.parametrize("failure", ["false", "echo $unset_variable", "false | true"])
def test_strict_mode_never_wedges(sandbox, failure):
    assert sandbox.shell("set -euo pipefail").ending == exited(0)
    assert sandbox.shell("echo strict").ok() == b"strict\n"
    failed = sandbox.shell(failure)
    assert failed.cause == pb.EXEC_CAUSE_EXITED and failed.exit_code in ((1, 127) if "$" in failure else (1,))
    after = sandbox.shell("echo alive")
    assert (after.ok(), after.shell_started) == (b"alive\n", failed.shell_ended)


@pytest.mark.parametrize(
    ("text", "code"), [("exit 7", 7), ("exit", 0), ("exec sh -c 'exit 3'", 3), ("kill -9 $$", 137)]
)
def test_a_shell_that_ends_says_so_and_is_replaced(sandbox, text, code):
    ended = sandbox.shell(f"kept=yes; echo last; {text}")
    assert (ended.stdout, ended.exit_code, ended.shell_ended) == (b"last\n", code, True)
    again = sandbox.shell("echo ${kept-no}")
    assert (again.ok(), again.shell_started) == (b"no\n", True)


@pytest.mark.parametrize(
    "meddling",
    [
        "PS1='> '; PS2=; PROMPT_COMMAND='true'; IFS=x; PATH=/nowhere; TMOUT=",
        "printf() { :; }; read() { :; }; eval() { :; }; source() { :; }",
        "shopt -s expand_aliases; alias printf=false read=false eval=false",
        "exec 3>/dev/null 4</dev/null 5>&- 6>&- 7>&- 8>&- 9>&-",
        "exec </etc/passwd",
        "set -o noclobber -o noglob -o allexport -o posix",
        "trap : EXIT ERR; set -- a b",
        "break; continue",
        "return 2>/dev/null",
    ],
)
def test_what_a_command_does_to_its_shell_does_not_break_the_next(sandbox, meddling):
    assert sandbox.shell(f"cd /usr; kept=yes; {meddling}").cause == pb.EXEC_CAUSE_EXITED
    assert_state_kept(sandbox)
    assert sandbox.shell("(exit 3)").ending == exited(3)


def test_tracing_leaves_stdout_alone(sandbox):
    sandbox.shell("set -x").ok()
    traced = sandbox.shell("echo traced")
    assert traced.ok() == b"traced\n" and b"echo traced" in traced.stderr


def test_a_redirection_of_the_shells_output_lasts_for_one_command(sandbox):
    assert sandbox.shell("exec >/tmp/log 2>&1; echo logged").ok() == b""
    after = sandbox.shell("echo shown; (exit 4)")
    assert (after.stdout, after.ending) == (b"shown\n", exited(4))
    assert sandbox.read("/tmp/log") == b"logged\n"


def test_children_of_a_shell_inherit_three_descriptors(sandbox):
    assert sandbox.shell("sh -c 'ls /proc/$$/fd; true'").ok().split() == [b"0", b"1", b"2"]


@pytest.mark.parametrize("busy", BUSY)
@pytest.mark.alone
def test_a_timeout_keeps_the_output_and_the_shell(sandbox, busy):
    sandbox.shell("cd /usr; kept=yes").ok()
    outcome = sandbox.shell(f"echo before; {busy}; echo after", timeout_ms=scaled_ms(0.4))
    assert (outcome.ending, outcome.stdout, outcome.shell_ended) == (TIMED_OUT, b"before\n", False)
    assert sandbox.processes("sleep 77") == []
    assert_state_kept(sandbox)


@pytest.mark.alone
def test_a_timeout_ends_even_a_shell_that_ignores_signals(sandbox):
    outcome = sandbox.shell("trap '' {1..64}; while :; do :; done", timeout_ms=scaled_ms(0.4))
    assert outcome.ending == TIMED_OUT
    after = sandbox.shell("echo alive")
    assert (after.ok(), after.shell_started) == (b"alive\n", outcome.shell_ended)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("busy", BUSY[:3])
def test_a_signal_ends_the_command_but_not_the_shell_or_earlier_jobs(sandbox, busy, number):
    sandbox.shell("cd /usr; kept=yes; sleep 600 >/dev/null 2>&1 &").ok()
    sandbox.await_processes("sleep 600", 1)
    running = sandbox.start_shell(f"echo before; {busy}; echo after").until(b"before\n")
    sandbox.await_processes("sleep 771", busy.count("sleep"))
    sandbox.signal(number, shell="default")
    outcome = running.finish()
    assert (outcome.exit_code, outcome.stdout, outcome.shell_ended) == (128 + number, b"before\n", False)
    assert sandbox.processes("sleep") == ["sleep 600"]
    assert_state_kept(sandbox)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_command_that_the_caller_interrupts_is_the_callers_doing(sandbox, number):
    running = sandbox.start_shell("sleep 771")
    sandbox.await_processes("sleep 771", 1)
    sandbox.signal(number, running.id)
    outcome = running.finish()
    assert (outcome.ending, outcome.signal, outcome.shell_ended) == (signaled(number, pb.BLAME_CALLER), number, False)
    assert sandbox.shell("(exit $?)").ending == exited(128 + number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("before", ["", "(sleep 600; :) &"])
def test_a_program_that_replaced_the_shell_gets_signals_and_gives_the_result(sandbox, before, number):
    program = (
        "import signal, sys, time\n"
        f"signal.signal({number}, lambda *_: (time.sleep(0.1), sys.exit(5)))\n"
        f"print('ready', flush=True); {AWAIT_A_SIGNAL}"
    )
    running = sandbox.start_shell(f"{before} exec python3 -c {shlex.quote(program)}", timeout_ms=scaled_ms(5))
    sandbox.signal(number, running.until(b"ready\n").id)
    outcome = running.finish()
    assert (outcome.ending, outcome.shell_ended) == (exited(5), True)


@pytest.mark.alone
def test_a_timeout_ends_a_program_that_replaced_the_shell(sandbox):
    outcome = sandbox.shell("trap '' {1..64}; sleep 771 & exec sleep 772", timeout_ms=scaled_ms(0.4))
    assert (outcome.ending, outcome.shell_ended) == (TIMED_OUT, True)
    assert sandbox.processes("sleep 77") == []


@pytest.mark.parametrize("then", ["nothing", "idle", "busy", "exit"])
def test_sigkill_ends_what_a_finished_command_left_and_no_more(sandbox, then):
    sandbox.shell(f"cd /usr; kept=yes; ({awaiting('/go')}; sleep 601; :) &").ok()
    doomed = sandbox.shell(f"sleep 775 & (setsid sleep 776 &); ({awaiting('/go')}; sleep 777; :) &").started.exec_id
    later = {"idle": "sleep 602 &", "busy": "sleep 602", "exit": "sleep 602 & exit"}.get(then)
    if later:
        assert sandbox.start_shell(later).id
    sandbox.touch("/go")
    spared = ["sleep 601", "sleep 602"] if later else ["sleep 601"]
    sandbox.await_processes("sleep 60", len(spared))
    sandbox.await_processes("sleep 77", 3)
    sandbox.signal(signal.SIGKILL, doomed)
    sandbox.await_processes("sleep 77", 0)
    assert sandbox.processes("sleep 60") == spared
    if then in ("nothing", "idle"):
        assert_state_kept(sandbox)


def test_a_program_may_catch_the_interrupt(sandbox):
    program = (
        f"import time\ntry: print('ready', flush=True); {AWAIT_A_SIGNAL}\nexcept KeyboardInterrupt: print('caught')"
    )
    running = sandbox.start_shell(f"python3 -c {shlex.quote(program)}").until(b"ready\n")
    sandbox.signal(signal.SIGINT, running.id)
    assert running.finish().stdout == b"ready\ncaught\n"


def test_interrupting_an_idle_shell_does_nothing(sandbox):
    sandbox.shell("cd /usr; kept=yes").ok()
    for number in (signal.SIGINT, signal.SIGKILL):
        sandbox.signal(number, shell="default")
        assert_state_kept(sandbox)


def test_a_vanished_client_cancels_its_command_but_not_the_shell(sandbox):
    running = sandbox.start_shell("cd /usr; kept=yes; echo ready; sleep 771").until(b"ready\n")
    running.cancel()
    assert sandbox.await_result(running.id).cause == pb.EXEC_CAUSE_CANCELLED
    assert sandbox.processes("sleep 77") == []
    assert_state_kept(sandbox)


def test_jobs_can_be_waited_for_by_a_later_command(sandbox):
    sandbox.shell(f"({awaiting('/go')}; exit 9) & job=$!").ok()
    assert sandbox.shell("touch /go; wait $job").ending == exited(9)


def test_shells_are_separate_and_a_busy_one_refuses(sandbox):
    busy = sandbox.start_shell(f"who=one; echo ready; {awaiting('/go')}; echo $who", "one").until(b"ready\n")
    with refused("EBUSY", "one"):
        sandbox.shell("touch /ran", "one")
    assert sandbox.shell("echo ${who-two}; touch /go", "two").ok() == b"two\n"
    assert busy.finish().ok() == b"ready\none\n"
    assert sandbox.run(["test", "-e", "/ran"]).exit_code == 1


def test_the_first_command_fixes_the_shells_settings(sandbox):
    settings = {"env": ["A=1"], "cwd": "/usr", "user": "nobody", "merge_output": True}
    for fields in (settings, settings, {}):
        assert sandbox.shell("echo $A $PWD $(id -un) >&2", **fields).ok() == b"1 /usr nobody\n"
    with refused("EINVAL"):
        sandbox.shell("true", **{**settings, "user": "root"})


def test_a_shell_that_cannot_start_leaves_its_name_free(sandbox):
    assert sandbox.shell("true", user="stranger").cause == pb.EXEC_CAUSE_NOT_STARTED
    assert sandbox.shell("echo ok").ok() == b"ok\n"


def test_closing_a_shell_ends_all_that_it_started(client, sandbox):
    sandbox.shell("sleep 600 >/dev/null 2>&1 &", "other").ok()
    sandbox.shell("kept=yes; setsid sleep 771 >/dev/null 2>&1 &", "doomed").ok()
    running = sandbox.start_shell("sleep 772", "doomed")
    sandbox.await_processes("sleep", 3)
    client.execs.CloseShell(sandbox_id=sandbox.id, name="doomed")
    outcome = running.finish()
    assert outcome.shell_ended and outcome.exit_code != 0
    sandbox.await_processes("sleep 77", 0)
    assert sandbox.processes("sleep") == ["sleep 600"]
    with refused("ESRCH", "doomed"):
        client.execs.CloseShell(sandbox_id=sandbox.id, name="doomed")
    assert sandbox.shell("echo ${kept-no}", "doomed").ok() == b"no\n"


def test_at_most_32_shells_exist(client, create):
    sandbox = create("busybox")
    for n in range(32):
        sandbox.shell("true", f"shell {n}").ok()
    with refused("EAGAIN", "32"):
        sandbox.shell("true", "one more")
    client.execs.CloseShell(sandbox_id=sandbox.id, name="shell 0")
    assert sandbox.shell("echo room", "one more").ok() == b"room\n"


@pytest.mark.parametrize("shell", ["busybox", "dash"])
@pytest.mark.alone
def test_without_bash_the_shell_is_sh(client, create, shell):
    client.import_image("without-bash", image_archive(archive(whiteout("usr/bin/bash"))))
    sandbox = create("busybox") if shell == "busybox" else create(layers=["without-bash"])
    assert sandbox.shell("mkdir -p /usr; cd /usr; kept=yes; echo ${BASH_VERSION-sh}").ok() == b"sh\n"
    assert sandbox.shell("cat; (exit 3)").ending == exited(3)
    assert sandbox.shell('echo "open').ending == exited(2)
    assert_state_kept(sandbox)
    timed_out = sandbox.shell("echo before; sleep 771", timeout_ms=scaled_ms(0.4))
    assert (timed_out.ending, timed_out.stdout) == (TIMED_OUT, b"before\n")
    assert_state_kept(sandbox)


@pytest.mark.parametrize(("image", "locale"), [("base", "C"), ("base", "C.UTF-8"), ("busybox", "C")])
def test_random_quoted_text_comes_back_unchanged(create, rng, image, locale):
    sandbox = create(image, env=[f"LC_ALL={locale}"])
    pieces = [
        *(bytes([byte]) for byte in b"'\"\\`$!#&|;<>(){}[]*?~% \t\n\r\x01\x03\x04\x7f\x81\xc3\xff"),
        "é☃".encode(),
    ]
    pieces += [b"$(exit 1)", b"${x", b"\\\n", b"EOF", b"\nexit\n", b"'\\''", b"word", b"!!"]
    for _ in range(60):
        text = b"".join(rng.choices(pieces, k=rng.choice([1, 5, 40, 3000])))
        quoted = b"'" + text.replace(b"'", b"'\\''") + b"'"
        assert sandbox.shell(b"printf %s " + quoted).ok() == text
