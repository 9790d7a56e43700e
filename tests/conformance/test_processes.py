"""What becomes of the processes that a command starts: background, timeouts, signals, and vanished clients."""

import signal

import pytest

from harness.api import pb
from harness.client import Client, refused
from harness.endings import TIMED_OUT, exited
from harness.sandbox import awaiting
from harness.settings import eventually, scaled_ms

HEARTBEAT = "(while :; do echo tick; echo tock >&2; echo x >> /tmp/beat; sleep 0.05; done) & echo up"
# Four ways to slip out of a process group or ignore a polite signal.
ESCAPERS = "setsid sleep 771 & (trap '' TERM; sleep 772) & (setsid nohup sleep 773 >/dev/null 2>&1 &); sleep 774"


def assert_beating(sandbox):
    def beats():
        return len(sandbox.read("/tmp/beat"))

    sandbox.out(awaiting("/tmp/beat"))
    before = beats()
    eventually(lambda: beats() >= before + 8, "the background loop to go on")


def test_a_background_service_neither_stalls_the_call_nor_dies(sandbox, run_text):
    assert b"up\n" in run_text(HEARTBEAT).ok()
    assert_beating(sandbox)


def test_held_output_is_flagged_and_drained_for_ever(sandbox):
    outcome = sandbox.run(f"({awaiting('/go')}; head -c 20M /dev/zero && touch /done) & echo up")
    assert (outcome.ok(), outcome.output_held) == (b"up\n", True)
    for _ in range(65):
        sandbox.run(["true"])
    sandbox.touch("/go")
    sandbox.out(awaiting("/done"))


def test_a_background_process_that_lets_go_of_the_output_is_not_flagged(sandbox):
    assert not sandbox.run("exec >/dev/null 2>&1; sleep 600 &").output_held
    sandbox.await_processes("sleep 600", 1)


@pytest.mark.in_guest
@pytest.mark.alone
def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(sandbox, run_text):
    run_text(HEARTBEAT).ok()
    outcome = run_text(f"echo before; {ESCAPERS}", timeout_ms=scaled_ms(0.7))
    assert outcome.ending == TIMED_OUT and b"before\n" in outcome.stdout
    assert outcome.wall_ns >= scaled_ms(0.7) * 1e6
    assert sandbox.processes("sleep 77") == []
    assert_beating(sandbox)


@pytest.mark.in_microvm
@pytest.mark.alone
def test_a_timeout_ends_a_stopped_command(sandbox):
    assert sandbox.run("kill -STOP $$", timeout_ms=scaled_ms(0.3)).ending == TIMED_OUT


def test_a_timeout_that_was_not_reached_spares_what_was_left_running(sandbox):
    sandbox.run("sleep 771 >/dev/null 2>&1 &", timeout_ms=scaled_ms(1)).ok()
    sandbox.out(["sleep", str(scaled_ms(1.2) / 1000)])
    assert sandbox.processes("sleep 77") == ["sleep 771"]


@pytest.mark.parametrize("leave", ["cancel", "disconnect"])
def test_a_command_dies_with_its_client(daemon, sandbox, leave):
    with Client(daemon.host) as other:
        running = other.sandbox(sandbox.id).start(ESCAPERS)
        exec_id = running.id
        sandbox.await_processes("sleep 77", 4)
        running.cancel() if leave == "cancel" else other.close()
        result = sandbox.await_result(exec_id)
    assert (result.cause, result.blame) == (pb.EXEC_CAUSE_CANCELLED, pb.BLAME_CALLER) and result.exit_code != 0
    assert sandbox.processes("sleep 77") == []


def test_a_command_can_outlive_its_client(daemon, sandbox):
    with Client(daemon.host) as other:
        exec_id = other.sandbox(sandbox.id).start(f"{awaiting('/go')}; echo done", outlive_client=True).id
    watcher = sandbox.attach(exec_id)
    assert watcher.id == exec_id
    watcher.cancel()
    sandbox.touch("/go")
    assert sandbox.attach(exec_id).finish().ok() == b"done\n"


def test_an_attached_client_can_take_the_command_with_it(sandbox):
    exec_id = sandbox.detach(["sleep", "600"])
    watcher = sandbox.attach(exec_id, kill_on_disconnect=True)
    assert watcher.id == exec_id
    watcher.cancel()
    assert sandbox.await_result(exec_id).cause == pb.EXEC_CAUSE_CANCELLED


def test_a_command_that_was_taken_over_outlives_its_first_stream(sandbox):
    exec_id = sandbox.detach(["sleep", "600"])
    first = sandbox.attach(exec_id, kill_on_disconnect=True)
    assert first.id == exec_id
    second = sandbox.attach(exec_id, kill_on_disconnect=True)
    assert second.id == exec_id
    first.cancel()
    sandbox.out(["true"])
    sandbox.signal(signal.SIGTERM, exec_id)
    outcome = second.finish()
    assert (outcome.cause, outcome.signal) == (pb.EXEC_CAUSE_SIGNALED, signal.SIGTERM)


@pytest.mark.in_microvm
def test_sigkill_ends_every_child_and_a_waiter_sees_it(sandbox):
    exec_id = sandbox.detach(f"{ESCAPERS} & wait")
    waiter = sandbox.attach(exec_id)
    sandbox.await_processes("sleep 77", 4)
    sandbox.signal(signal.SIGKILL, exec_id)
    outcome = waiter.finish()
    assert (outcome.cause, outcome.signal, outcome.exit_code) == (pb.EXEC_CAUSE_SIGNALED, 9, 137)
    assert sandbox.processes("sleep 77") == []


def test_sigkill_reaches_what_a_finished_command_left(sandbox):
    doomed = sandbox.run("setsid sleep 771 >/dev/null 2>&1 &").started.exec_id
    sandbox.run("sleep 772 >/dev/null 2>&1 &").ok()
    sandbox.await_processes("sleep 77", 2)
    sandbox.signal(signal.SIGKILL, doomed)
    sandbox.await_processes("sleep 771", 0)
    assert sandbox.processes("sleep 77") == ["sleep 772"]
    assert sandbox.execs()[doomed].result.cause == pb.EXEC_CAUSE_EXITED


def test_sigkill_of_a_finished_command_spares_later_ones(sandbox):
    finished = sandbox.run(["true"]).started.exec_id
    later = sandbox.start(["cat"], open_stdin=True)
    assert later.id != finished
    sandbox.signal(signal.SIGKILL, finished)
    later.send(close_stdin=True)
    assert later.finish().ending == exited(0)


def test_other_signals_go_to_the_process_group_alone(sandbox):
    running = sandbox.start("setsid sleep 771 >/dev/null 2>&1 & sleep 772 & sleep 773; true")
    sandbox.await_processes("sleep 77", 3)
    sandbox.signal(signal.SIGTERM, running.id)
    assert running.finish().signal == signal.SIGTERM
    sandbox.await_processes("sleep 77", 1)
    assert sandbox.processes("sleep 77") == ["sleep 771"]


def test_a_signal_on_the_stream_can_be_caught(sandbox):
    running = sandbox.start("trap 'echo caught; exit 5' USR1; echo ready; while :; do sleep 0.02; done")
    running.until(b"ready\n").send(signal=signal.SIGUSR1)
    outcome = running.finish()
    assert (outcome.stdout, outcome.ending) == (b"ready\ncaught\n", exited(5))


def test_a_stopped_command_is_not_over(sandbox):
    running = sandbox.start("kill -STOP $$; echo resumed")
    eventually(lambda: running.id and sandbox.out(f"ps -o state= {running.started.pid}") == "T", "the command to stop")
    sandbox.signal(signal.SIGCONT, running.id)
    assert running.finish().ok() == b"resumed\n"


def test_unknown_targets_of_a_signal_are_refused(sandbox):
    with refused("ESRCH", "999"):
        sandbox.signal(signal.SIGTERM, 999)
    with refused("ESRCH", "absent"):
        sandbox.signal(signal.SIGINT, shell="absent")
    with refused("EINVAL", "signal"):
        sandbox.signal(1000, sandbox.detach(["sleep", "600"]))


@pytest.mark.parametrize("argv", [[], ["sleep", "2h"]])
def test_orphans_are_reaped(create, argv):
    sandbox = create(argv=argv)
    sandbox.run("for i in $(seq 50); do (sleep 0.1 &); done").ok()
    sandbox.await_processes("sleep 0.1", 0)
    zombies = "cat /proc/[0-9]*/status 2>/dev/null | grep -c '^State:.Z'"
    eventually(lambda: sandbox.run(zombies).stdout == b"0\n", "orphans to be reaped", 2)


@pytest.mark.in_microvm
def test_killing_every_process_leaves_the_sandbox_usable(sandbox):
    sandbox.shell("x=1").ok()
    victim = sandbox.detach(["sleep", "600"])
    sandbox.run("kill -9 -1").ok()
    assert sandbox.await_result(victim).signal == signal.SIGKILL
    assert sandbox.out(["echo", "alive"]) == "alive"
    again = sandbox.shell("echo ${x-unset}")
    assert (again.ok(), again.shell_started) == (b"unset\n", True)
