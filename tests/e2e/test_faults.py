"""When part of the platform dies, callers are told so, and nothing is left half made."""

import contextlib
import shutil
import signal
import time

import grpc
import pytest

from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import refused, spec
from harness.endings import ENDED_BY_PLATFORM
from harness.limits import EXT4, loop_disk
from harness.settings import MIB, eventually, scaled_ms


@pytest.fixture
def daemon(new_daemon):
    return new_daemon()


def launchers(daemon):
    agents = {agent.pid for agent in daemon.agents()}
    return [process for process in daemon.processes() if process.name == "dsec-launcher" and process.pid not in agents]


def assert_platform_fault(sandbox):
    ending = sandbox.wait()
    assert (ending.cause, ending.blame) == (pb.SANDBOX_CAUSE_PLATFORM_FAULT, pb.BLAME_PLATFORM) and ending.detail
    assert sandbox.run(["true"]).ending == ENDED_BY_PLATFORM


@pytest.mark.parametrize("argv", [[], ["sleep", "600"]])
def test_a_killed_agent_is_a_platform_fault(daemon, client, argv):
    victim = client.create(argv=argv)
    (agent,) = daemon.agents()
    neighbour = client.create()
    running = [victim.start("echo up; sleep 600").until(b"up"), victim.start_shell("echo up; sleep 600").until(b"up")]
    agent.kill()
    for outcome in (command.finish() for command in running):
        assert (outcome.ending, outcome.sandbox_cause) == (ENDED_BY_PLATFORM, pb.SANDBOX_CAUSE_PLATFORM_FAULT)
    assert_platform_fault(victim)
    assert neighbour.out(["echo", "fine"]) == "fine"
    daemon.reset()


def test_an_agent_killed_while_the_daemon_is_down_is_a_platform_fault(daemon, client):
    victim = client.create("busybox", argv=["sleep", "600"])
    (agent,) = daemon.agents()
    daemon.kill()
    agent.kill()
    eventually(lambda: not daemon.agents(), "the agent to die")
    daemon.start()
    assert_platform_fault(victim)
    daemon.await_empty()


def test_a_stuck_agent_harms_no_other_sandbox_and_can_be_killed_after_a_restart(daemon, client):
    stuck = client.create("busybox")
    (agent,) = daemon.agents()
    agent.kill(signal.SIGSTOP)
    neighbour = client.create("busybox")
    daemon.restart()
    waiting = stuck.start(["true"])
    assert neighbour.out(["echo", "fine"]) == "fine"
    stuck.kill()
    assert waiting.finish().cause == pb.EXEC_CAUSE_SANDBOX_ENDED
    daemon.reset()


def test_a_frozen_agent_ends_its_sandbox_once_an_exec_is_overdue(daemon, client):
    frozen = client.create("busybox")
    (agent,) = daemon.agents()
    # This one is overdue for as long, because nobody reads its output. Its agent answers, so it is left alone.
    healthy = client.create("busybox")
    unread = healthy.start(["yes"], timeout_ms=1000)
    assert unread.id
    without_timeout = frozen.start(["sleep", "600"])
    assert without_timeout.id
    agent.kill(signal.SIGSTOP)
    for outcome in (frozen.run(["true"], timeout_ms=1500), without_timeout.finish()):
        assert (outcome.ending, outcome.sandbox_cause) == (ENDED_BY_PLATFORM, pb.SANDBOX_CAUSE_PLATFORM_FAULT)
        assert "stopped answering" in outcome.detail
    assert_platform_fault(frozen)
    assert unread.finish().cause == pb.EXEC_CAUSE_TIMEOUT
    assert healthy.out(["echo", "fine"]) == "fine"
    daemon.reset()


@pytest.mark.full
def test_a_frozen_agent_holds_up_no_call_for_ever(daemon, client):
    frozen = client.create("busybox")
    (agent,) = daemon.agents()
    agent.kill(signal.SIGSTOP)
    with refused("ESHUTDOWN", "stopped answering"):
        frozen.read("/etc/passwd")
    assert_platform_fault(frozen)
    daemon.reset()


@pytest.mark.full
def test_a_silent_agent_gets_longer_while_others_answer_late(daemon, client):
    """Stopped agents stand in for an overloaded machine, and lifetimes for a clock."""
    late = client.create("busybox")
    (late_agent,) = daemon.agents()
    later = client.create("busybox")
    agents = daemon.agents()
    for agent in agents:
        agent.kill(signal.SIGSTOP)
    waiting = [sandbox.start(["true"], timeout_ms=1000) for sandbox in (late, later)]
    client.create("busybox", ttl_ms=9000).wait()
    late_agent.kill(signal.SIGCONT)
    client.create("busybox", ttl_ms=14_000).wait()
    for agent in agents:
        agent.kill(signal.SIGCONT)
    assert [command.finish().exit_code for command in waiting] == [0, 0]


def test_a_lifetime_that_passed_without_the_daemon_yields_only_to_an_earlier_exit(daemon, client):
    ttl_ms = scaled_ms(1.5)
    frozen = client.create("busybox", argv=["sleep", "770"], ttl_ms=ttl_ms)
    (agent,) = daemon.agents()
    in_time, late = (client.create("busybox", argv=["sleep", mark], ttl_ms=ttl_ms) for mark in ("771", "772"))
    daemon.kill()
    agent.kill(signal.SIGSTOP)
    sleepers = {process.command: process for process in daemon.workload()}
    sleepers["sleep 771"].kill(signal.SIGTERM)
    eventually(lambda: time.time() * 1000 > late.created.expires_unix_ms + 200, "the lifetimes to pass")
    sleepers["sleep 772"].kill(signal.SIGTERM)
    eventually(lambda: len(daemon.workload()) == 1, "both commands to end")
    daemon.start()
    assert in_time.wait().cause == pb.SANDBOX_CAUSE_EXITED
    assert late.wait().cause == frozen.wait().cause == pb.SANDBOX_CAUSE_EXPIRED
    daemon.await_empty()


def test_a_fault_of_the_node_never_has_the_name_of_a_callers_mistake(new_daemon):
    daemon = new_daemon()
    with refused("ENOENT", "absent"):
        daemon.client.create("absent")
    with refused("ENOEXEC", "absent"):
        daemon.client.create("busybox", argv=["absent"])
    daemon.await_empty()
    (daemon.state / "sandboxes").rmdir()
    with refused("EIO", "No such file"):
        daemon.client.create("busybox")
    shutil.rmtree(daemon.state / "images")
    with refused("EIO", "No such file"):
        daemon.client.import_image("new", archive(member("f", b"")))


def test_a_killed_launcher_is_replaced(daemon, client):
    for _ in range(3):
        survivor = client.create("busybox")
        killed = launchers(daemon)
        assert killed
        for launcher in killed:
            launcher.kill()
        eventually(lambda killed=killed: not any(each in killed for each in launchers(daemon)), "the launcher to die")
        assert survivor.out(["echo", "fine"]) == client.create("busybox").out(["echo", "fine"]) == "fine"


def test_a_launcher_killed_during_a_burst_leaves_each_create_answered(daemon, client):
    batch = client.sandboxes.Create(spec=spec("busybox"), count=150)
    answers = [next(batch)]
    for launcher in launchers(daemon):
        with contextlib.suppress(ProcessLookupError):
            launcher.kill()
    answers += batch
    assert sorted(answer.index for answer in answers) == list(range(150))
    for answer in answers:
        if answer.HasField("error"):
            assert answer.error.message
        else:
            outcome = client.sandbox(answer.sandbox.id).run(["true"])
            assert outcome.exit_code == 0 or outcome.ending == ENDED_BY_PLATFORM
    daemon.reset()


def test_a_crash_during_a_burst_leaves_only_whole_sandboxes(daemon, client, rng):
    for round_number in range(4):
        batch = client.sandboxes.Create(spec=spec("busybox"), count=60, key=f"burst {round_number}")
        promised = {answer.index: answer.sandbox.id for answer in (next(batch) for _ in range(rng.randint(1, 20)))}
        daemon.restart()
        eventually(lambda: len(daemon.agents()) == len(client.ids()), "half-made sandboxes to go")
        assert set(promised.values()) <= set(client.ids())
        whole = client.create_many(60, "busybox", key=f"burst {round_number}")
        assert {index: whole[index].id for index in promised} == promised
        assert sorted(client.ids()) == sorted(sandbox.id for sandbox in whole)
        assert {sandbox.out(["echo", "whole"]) for sandbox in whole} == {"whole"}
        daemon.reset()


def test_a_crash_during_teardown_is_finished_by_the_next_daemon(daemon, client):
    made = client.create_many(60, "busybox")
    client.sandboxes.Kill(ids=[sandbox.id for sandbox in made])
    daemon.restart()
    daemon.await_empty()
    assert {sandbox.inspect().ending.cause for sandbox in made} == {pb.SANDBOX_CAUSE_KILLED}


def test_sigterm_ends_open_calls_as_unavailable(daemon, client):
    sandbox = client.create("busybox")
    batch = client.sandboxes.Create(spec=spec("busybox"), count=1000)
    stalled = sandbox.start(["yes"])
    assert stalled.id and next(batch)
    daemon.stop()
    with pytest.raises(grpc.RpcError) as caught:
        stalled.finish()
    assert caught.value.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@pytest.fixture
def small_disk(scratch):
    with loop_disk(scratch, 32 * MIB, [*EXT4, "-b", "4096"]) as point:
        yield point


@pytest.fixture
def cramped(small_disk, new_daemon):
    """A daemon on a 32 MiB disk. Asking for the disk first means that it is unmounted last."""
    daemon = new_daemon("--disk-reserve", "0", images=False, state=small_disk / "state")
    daemon.client.import_image("busybox", archive(*busybox_members()))
    return daemon


def fill(disk):
    with open(disk / "ballast", "wb", buffering=0) as ballast:
        for size in (MIB, 4096):
            with contextlib.suppress(OSError):
                while ballast.write(bytes(size)):
                    pass


def test_a_full_disk_is_named_and_leaks_nothing(small_disk, cramped, rng):
    client = cramped.client
    sandbox = client.create("busybox")
    with cramped.leaking_nothing():
        with refused("ENOSPC", "disk is full"):
            client.import_image("large", archive(member("f", rng.randbytes(40 * MIB))))
        fill(small_disk)
        with refused("ENOSPC", "space"):
            client.create("busybox")
        with refused("ENOSPC", "space"):
            sandbox.write("/f", bytes(MIB))
    assert client.ids() == [sandbox.id]
    assert sandbox.out(["echo", "alive"]) == "alive"
    (small_disk / "ballast").unlink()
    assert client.create("busybox").out(["echo", "room"]) == "room"
    cramped.reset()


def test_on_a_full_disk_the_daemon_restarts_and_a_kill_frees_the_space(small_disk, cramped):
    filler = cramped.client.create("busybox")
    assert b"No space" in filler.run(["dd", "if=/dev/zero", "of=/fill", "bs=4k"]).stderr
    fill(small_disk)
    cramped.restart()
    filler.kill()
    cramped.await_empty()
    assert cramped.client.create("busybox").out(["echo", "room"]) == "room"
