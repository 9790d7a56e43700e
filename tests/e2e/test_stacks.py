"""What the node does with a stack of images: its entrypoint, its depth, and a store that keeps it waiting.

The store is a test double, whose requests are held or failed at will."""

import signal
import socket
import subprocess

import grpc
import pytest

from harness import host
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import refused, spec
from harness.endings import ENDED_BY_CALLER, ENDED_BY_PLATFORM, exited
from harness.oci import image_archive
from harness.settings import KIB, eventually, scaled, scaled_ms

TIMED_OUT_BY_PLATFORM = pb.EXEC_CAUSE_TIMEOUT, pb.BLAME_PLATFORM, 124
VFORK_FOR_EVER = '#include <unistd.h>\nint main(void) { return vfork() || (write(1, "up", 2) && pause()); }'


def import_command(client, name, **config):
    client.import_image(name, archive(member(name, b"")), **config)


def test_the_entrypoint_comes_before_a_main_command(new_daemon):
    client = new_daemon().client
    import_command(client, "both", entrypoint=["echo", "enter"], cmd=["echo", "cmd"])

    def main_output(**fields):
        return client.create("busybox", layers=["both"], **fields).wait().main_output

    assert main_output(argv=["own"]) == main_output(argv=["own"], start_image_command=True) == b"enter own\n"
    assert main_output(start_image_command=True) == b"enter echo cmd\n"
    assert main_output(start_image_command=True, ignore_entrypoint=True) == b"cmd\n"
    assert main_output(argv=["echo", "own"], ignore_entrypoint=True) == b"own\n"
    assert client.create("busybox", layers=["both"]).execs() == {}
    with refused("ENOEXEC", "nothing to run"):
        client.create("busybox", start_image_command=True)


def test_an_exec_can_go_through_the_entrypoint_even_after_a_restart(new_daemon):
    daemon = new_daemon()
    client = daemon.client
    import_command(client, "both", entrypoint=["echo", "enter"], cmd=["echo", "cmd"])
    whole, bare = (client.create("busybox", layers=["both"], ignore_entrypoint=ignore) for ignore in (False, True))
    empty = client.create("busybox")
    for _ in range(2):
        assert whole.out(["echo", "own"]) == "own"
        assert whole.out(["own"], through_entrypoint=True) == "enter own"
        assert whole.out([], through_entrypoint=True) == "enter echo cmd"
        assert bare.out([], through_entrypoint=True) == "cmd"
        # This writes the record anew, from what was adopted.
        client.sandboxes.Extend(id=whole.id, ttl_ms=3_600_000)
        daemon.restart()
    assert whole.out([], through_entrypoint=True) == "enter echo cmd"
    with refused("ENOEXEC", "nothing to run"):
        empty.run([], through_entrypoint=True)
    with refused("EINVAL", "shell", "entrypoint"):
        whole.shell("true", through_entrypoint=True)
    whole.kill()
    assert whole.run([], through_entrypoint=True).ending == ENDED_BY_CALLER


def test_an_image_command_that_ended_with_no_daemon_is_a_result(new_daemon):
    daemon = new_daemon()
    import_command(
        daemon.client, "waits", cmd=["sh", "-c", "trap 'exit 3' TERM; echo up; while sleep 0.05; do :; done"]
    )
    sandbox = daemon.client.create("busybox", layers=["waits"], start_image_command=True)
    sandbox.attach(1).until(b"up\n")
    daemon.kill()
    (agent,) = daemon.agents()
    (main,) = (process for process in daemon.workload() if host.status(process.pid).get("PPid") == [str(agent.pid)])
    main.kill(signal.SIGTERM)
    eventually(lambda: not daemon.workload(), "the main command to end")
    daemon.start()
    ending = sandbox.wait()
    assert (ending.cause, ending.main_result.exit_code) == (pb.SANDBOX_CAUSE_EXITED, 3)


def test_a_stack_too_long_for_fsconfig_is_mounted_all_the_same(new_daemon):
    daemon = new_daemon()
    names = [f"deep{i}" for i in range(24)]
    for i, name in enumerate(names):
        layers = [archive(member(f"all/{n}", b""), member("top", b"%d" % n)) for n in range(4 * i, 4 * i + 4)]
        daemon.client.import_image(name, image_archive(*layers))
    sandbox = daemon.client.create("busybox", layers=names)
    _, _, _, options, *_ = sandbox.out(["grep", "^overlay / ", "/proc/mounts"]).split()
    (lower,) = (option.removeprefix("lowerdir=") for option in options.split(",") if option.startswith("lowerdir="))
    assert len(lower) > 256 and "/" not in lower and "nodev" in options.split(",")
    assert sandbox.out(["sh", "-c", "mv /all /moved; echo ' layers' >> /top; ls /moved | wc -l; cat /top"]) == (
        "96\n95 layers"
    )
    assert not host.mounts(daemon.pid, "/sandboxes/")
    sandbox.kill()
    daemon.await_empty()


@pytest.fixture
def on_double(s3_double, new_daemon, rng):
    """Starts a daemon on the double. It has read all of "busybox", and nothing of the layer "cold"."""

    def start(*flags):
        daemon = new_daemon("--store", s3_double.url, *flags, images=False)
        daemon.client.import_image("busybox", archive(*busybox_members()))
        daemon.client.import_image("cold", archive(member("cold", rng.randbytes(64 * KIB), mode=0o755)))
        reader = daemon.client.create("busybox")
        reader.out(["sh", "-c", "cat /bin/busybox /etc/passwd /etc/group > /dev/null"])
        reader.kill()
        return daemon

    return start


def cold_sandbox(daemon, **fields):
    return daemon.client.create("busybox", layers=["cold"], **fields)


def test_a_create_that_waits_for_the_store_is_in_nobodys_way(s3_double, on_double):
    daemon = on_double("--store-patience", 3600)
    client = daemon.client

    def start_creates(count, **fields):
        call = client.sandboxes.Create(spec=spec("busybox", layers=["cold"]), count=count, **fields)
        eventually(lambda: len(client.list()) == count, "the creates to arrive")
        assert {sandbox.state for sandbox in client.list()} == {pb.SANDBOX_STATE_QUEUED}
        return call

    with s3_double.hold("names/cold") as held:
        # More than there can be start workers, or threads that wait for images.
        killed = start_creates(200)
        held.wait()
        assert client.create("busybox").out(["echo", "free"]) == "free"
        client.sandboxes.Kill(ids=client.ids())
        assert [answer.error.name for answer in killed] == ["ESHUTDOWN"] * 200

        start_creates(2).cancel()
        daemon.await_empty()

        cut_short = start_creates(2, key="kept")
        daemon.stop()
        with pytest.raises(grpc.RpcError) as caught:
            list(cut_short)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_creates_that_waited_together_all_start(s3_double, on_double):
    client = on_double().client
    with s3_double.hold("names/cold") as held:
        first = client.sandboxes.Create(spec=spec("busybox", layers=["cold"]), count=2)
        held.wait()
        late = client.sandboxes.Create(spec=spec("busybox", layers=["cold"]))
        eventually(lambda: len(client.list()) == 3, "the later create to arrive")
    assert [answer.sandbox.state for answer in (*first, *late)] == [pb.SANDBOX_STATE_RUNNING] * 3


def test_stacks_beyond_the_limit_on_threads_wait_their_turn(s3_double, new_daemon):
    client = new_daemon("--store", s3_double.url, "--store-patience", 3600, images=False).client
    with s3_double.hold("names/missing") as held:
        calls = [client.sandboxes.Create(spec=spec(f"missing{i}")) for i in range(70)]
        eventually(lambda: len(client.list()) == 70, "the creates to arrive")
        s3_double.wait_for(lambda: len({request.key for request in held.caught}) == 64, "64 look-ups")
    assert [answer.error.name for call in calls for answer in call] == ["ENOENT"] * 70


def test_pulls_that_hang_hold_up_no_image_that_the_store_has(new_daemon):
    client = new_daemon().client
    with socket.create_server(("127.0.0.1", 0), backlog=128) as silent:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        calls = [client.sandboxes.Create(spec=spec(f"{host}/image{i}")) for i in range(70)]
        eventually(lambda: len(client.list()) == 70, "the creates to arrive")
        assert client.create("busybox").run(["true"]).ok() == b""
        assert len(client.list()) == 71
        for call in calls:
            call.cancel()


def test_a_failing_store_is_blamed_only_for_what_it_may_have_caused(s3_double, on_double):
    daemon = on_double("--store-patience", 3600)
    sandbox, writer = cold_sandbox(daemon), cold_sandbox(daemon)
    writing = "while :; do dd if=/dev/zero of=/out bs=64k count=64 oflag=direct 2> /dev/null || exit; done"
    wrote = writer.run(["sh", "-c", writing], timeout_ms=500)
    assert wrote.cause == pb.EXEC_CAUSE_TIMEOUT and "image store" not in wrote.detail, wrote.describe()

    stalls = "cat /cold > /dev/null 2>&1 &"
    with s3_double.fail("packs/", "GET") as outage:
        gives_up, succeeds, depends, unaffected = (
            place.start(["sh", "-c", f"{reading} echo up; read -r; exit {code}"], open_stdin=True).until(b"up\n")
            for place, reading, code in [(sandbox, stalls, 3), (sandbox, stalls, 0), (sandbox, "", 3), (writer, "", 3)]
        )
        outage.wait()
        timeout = {"timeout_ms": scaled_ms(2.5)}
        for running in [
            sandbox.start(["cat", "/cold"], **timeout),
            sandbox.start(["/cold"], **timeout),
            sandbox.start_shell("cat /cold", **timeout),
        ]:
            outcome = running.finish()
            assert outcome.ending == TIMED_OUT_BY_PLATFORM and "image store" in outcome.detail, outcome.describe()
            assert outcome.stalled_ns > 10**9
        for running in (gives_up, succeeds, depends, unaffected):
            running.send(close_stdin=True)
        for outcome in (gives_up.finish(), depends.finish()):
            assert outcome.ending == (pb.EXEC_CAUSE_EXITED, pb.BLAME_PLATFORM, 3) and "image store" in outcome.detail
        assert (succeeds.finish().ending, unaffected.finish().ending) == (exited(0), exited(3))


def test_a_program_that_never_arrived_does_not_hold_up_the_agent_when_repeated(s3_double, on_double):
    sandbox = cold_sandbox(on_double("--store-patience", 3600))
    with s3_double.hold("packs/", "GET"):
        assert [sandbox.run(["/cold"], timeout_ms=100).cause for _ in range(2)] == [pb.EXEC_CAUSE_TIMEOUT] * 2


def test_a_sandbox_that_is_killed_while_it_waits_is_torn_down(s3_double, on_double):
    daemon = on_double("--store-patience", 3600)
    with s3_double.hold("packs/", "GET") as held:
        sandboxes = [cold_sandbox(daemon) for _ in range(2)]
        readers = [sandbox.start(["cat", "/cold"]) for sandbox in sandboxes]
        held.wait()
        eventually(lambda: sum(is_blocked(process) for process in daemon.workload()) == 2, "both to wait")
        for sandbox, reader in zip(sandboxes, readers, strict=True):
            sandbox.kill()
            assert reader.finish().ending == ENDED_BY_CALLER
        daemon.await_empty()


def is_blocked(process):
    return host.status(process.pid).get("State", [])[:1] == ["D"]


def test_an_overdue_read_ends_the_sandboxes_that_wait_and_no_others(s3_double, on_double, scratch):
    subprocess.run(["cc", "-static", "-o", scratch / "vfork", "-xc", "-"], input=VFORK_FOR_EVER, text=True, check=True)
    daemon = on_double("--store-patience", int(scaled(2)))
    reader, copier, bystander = (cold_sandbox(daemon) for _ in range(3))
    bystander.write("/vfork", (scratch / "vfork").read_bytes(), mode=0o755)
    bystander.start(["/vfork"]).until(b"up")
    with s3_double.hold("packs/", "GET"):
        reading = reader.start(["cat", "/cold"])
        copying = daemon.client.files.Download(sandbox_id=copier.id, path=b"/cold")
        with refused("EIO", "image store"):
            cold_sandbox(daemon, argv=["/cold"])
        assert reading.finish().ending == ENDED_BY_PLATFORM
        with refused("ESHUTDOWN", "platform_fault"):
            list(copying)
        for sandbox in (reader, copier):
            ending = sandbox.wait()
            assert ending.cause == pb.SANDBOX_CAUSE_PLATFORM_FAULT and "image store" in ending.detail
    assert len(bystander.read("/cold")) == 64 * KIB
