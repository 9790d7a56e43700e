"""The verbs for virtual machines, on real ones. test_cli_usage.py has their wrong arguments."""

import re
import subprocess

import pytest

from harness import screen
from harness.api import pb
from harness.cli import as_json, lines
from harness.client import refused
from harness.disks import GREETING, PASSWORD, TINY, Console, send_input, snapshot, tiny_disk
from harness.settings import MIB, REPOSITORY, eventually, scaled
from harness.streams import Stream


def complaint(dsec, *arguments):
    done = dsec(*arguments, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_a_container_refuses_each_verb_and_flag(dsec, client):
    container = client.create("busybox").id
    for line in ("snapshot n", "screenshot", "type a", "key a", "mouse click", "console"):
        verb, *rest = line.split()
        assert "container" in complaint(dsec, verb, container, *rest), verb
    for flag in ("--data-disk=1G", "--firmware=uefi"):
        assert "container" in complaint(dsec, "create", flag, "busybox"), flag
    assert client.ids() == [container]


def test_every_key_in_the_manual_has_its_name(client):
    table = (REPOSITORY / "docs/api.md").read_text().partition("| Keys | Names |")[2].partition("\n\n")[0]
    names = re.findall(r"`(\w+)`", table)
    assert len(names) > 100
    container = client.create("busybox")
    # Names are read before the backend is asked.
    with refused("ENOTSUP"):
        send_input(container, *({"keys": name} for name in names))
    with refused("EINVAL", "event 2", "wobble"):
        send_input(container, "a", {"keys": "wobble"})


def test_a_microvm_is_paused_forked_and_resumed(microvms, dsec, client):
    (first,) = lines(dsec, "create", "--backend=microvm", "--disk=64M", "--label=vms=cli", "busybox")
    assert as_json(dsec, "inspect", first)["disk_bytes"] == 64 * MIB
    dsec("shell", first, "kept=in-memory")
    container = client.create("busybox", labels={"vms": "cli"})
    done = dsec("pause", "--label=vms=cli", text=True, check=False)
    assert (done.returncode, set(done.stdout.split())) == (0, {first, container.id})
    container.kill()
    (row,) = lines(dsec, "ls")[1:]
    assert {first, "paused", "microvm"} < set(row.split())

    (copy,) = as_json(dsec, "fork", first, "--label=branch=1", "--ttl=10m")
    assert (copy["state"], copy["labels"], copy["ttl_ms"]) == ("running", {"vms": "cli", "branch": "1"}, 600_000)
    assert lines(dsec, "shell", copy["id"], "echo $kept") == ["in-memory"]
    assert lines(dsec, "resume", "--label=vms=cli") == [first]
    assert lines(dsec, "shell", first, "echo $kept") == ["in-memory"]

    assert as_json(dsec, "pause", copy["id"]) == [copy["id"]]
    assert set(lines(dsec, "kill", "--label=vms=cli")) == {first, copy["id"]}
    assert lines(dsec, "wait", copy["id"]) == ["killed"]


def await_screen(dsec, machine, text):
    eventually(lambda: text in screen.text_in(dsec("screenshot", machine).stdout), f"{text!r} on the screen", 60)


def test_a_full_vm_is_imported_typed_at_and_stored(fullvms, scratch):
    dsec, disk = fullvms.dsec, scratch / "disk.raw"
    with open(disk, "wb") as file:
        file.write(tiny_disk(512))
        file.seek(3 * MIB + 1)
        file.write(b"between two holes")
        file.truncate(8 * MIB)
    assert disk.stat().st_blocks * 512 < MIB
    whole = dsec("image", "import", "-", "cli-tiny", input=disk.read_bytes()).stdout
    assert dsec("image", "import", disk, "cli-tiny").stdout == whole

    (machine,) = lines(dsec, "create", "--backend=fullvm", "--memory=128M", "--firmware=bios", "cli-tiny")
    await_screen(dsec, machine, GREETING.strip())
    assert "U+00E9" in complaint(dsec, "type", machine, "café")
    assert "screen" in complaint(dsec, "mouse", machine, "click", "9999", "0")
    dsec("type", machine, r'A "b" \ ~')
    dsec("key", machine, "shift+c", "plus")
    dsec("mouse", machine, "drag", "0", "0", "100", "100")
    await_screen(dsec, machine, GREETING + r'A "b" \ ~C+')

    image = as_json(dsec, "snapshot", machine, "cli-typed")
    entry = as_json(dsec, "project", "audit")[-1]
    assert (image["name"], entry["action"], entry["subject"]) == ("cli-typed", "image.snapshot", "cli-typed")
    dsec("kill", machine)
    (again,) = lines(dsec, "create", "--backend=fullvm", "cli-typed")
    await_screen(dsec, again, "~C+")


def test_holes_are_bounded_and_go_only_with_data(client):
    for name, fields in (("E2BIG", {"zeros": (2 << 40) + 1, "data": b""}), ("EINVAL", {"zeros": 1, "finish": True})):
        stream = Stream(client.images.Import, pb.ImportRequest, start=pb.ImportStart(name="holes"))
        stream.send(**fields)
        with refused(name):
            list(stream.call)


def read_until(process, text):
    seen = b""
    while text not in seen:
        part = process.stdout.read(4096)
        assert part, seen
        seen += part


def test_the_console_and_a_port_work_through_pipes_until_a_pause(machine, fullvms, rng):
    machine.start("exec busybox nc -ll -p 7 -e cat")
    eventually(lambda: "10.0.2.15" in machine.out("busybox ip -4 addr"), "an address by DHCP", 60)
    eventually(lambda: ":7 " in machine.out("busybox netstat -tln"), "the guest to listen")
    content = rng.randbytes(300_000)
    assert fullvms.dsec("port", machine.id, "7", input=content).stdout == content

    # This one leaves at once, and what it typed must still arrive.
    fullvms.dsec("console", "--linger=1ms", machine.id, input=b"root\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with (
        fullvms.start_dsec("console", "--history", machine.id, **pipes) as console,
        fullvms.start_dsec("port", machine.id, "7", **pipes) as port,
    ):
        read_until(console, b"Password:")
        console.stdin.write(f"{PASSWORD}\n".encode())
        read_until(console, b"root@debian")
        assert "another client" in complaint(fullvms.dsec, "console", machine.id)
        port.stdin.write(b"echo")
        read_until(port, b"echo")
        fullvms.dsec("pause", machine.id)
        for each in (console, port):
            assert each.wait(scaled(30)) == 1 and b"paused" in each.stderr.read()


@pytest.mark.full
def test_a_front_end_takes_each_call_to_the_machines_node(new_cluster):
    cluster = new_cluster(1, 1)
    client = cluster.fronts[0].client
    client.import_image("tiny", tiny_disk())
    machine = client.create("tiny", **TINY)
    screen.await_text(machine, GREETING.strip())
    send_input(machine, "far")
    screen.await_text(machine, "far")
    assert snapshot(machine, "far").name == "far"
    console = Console(machine)
    assert client.machines.Pause(id=machine.id).sandbox.state == pb.SANDBOX_STATE_PAUSED
    with refused("ECONNRESET", "paused"):
        list(console.call)
    (answer,) = client.machines.Fork(id=machine.id)
    machine.kill()
    copy = client.sandbox(answer.sandbox.id)
    screen.await_text(copy, "far")

    console = Console(copy)
    cluster.workers[0].restart()
    with refused("EHOSTUNREACH"):
        list(console.call)
    cluster.settle()
    console = Console(copy)
    copy.kill()
    with refused("ESHUTDOWN", "killed"):
        list(console.call)


@pytest.mark.full
def test_a_copy_is_the_originals_and_a_snapshot_the_callers_and_both_can_be_given_up(new_daemon):
    private = new_daemon(images=False)
    root, inner = private.client, private.client.make_project("/a")
    root.import_image("tiny", tiny_disk())
    machine = root.sandbox(inner.create("tiny", **TINY).id)
    (answer,) = root.machines.Fork(id=machine.id)
    assert answer.sandbox.project == "/a"
    root.sandboxes.Kill(ids=[answer.sandbox.id])
    assert (snapshot(machine, "s").project, snapshot(inner.sandbox(machine.id), "s").project) == ("/", "/a")

    for give_up in (lambda call: call.cancel(), lambda _: private.restart()):
        call = private.client.machines.Snapshot(id=machine.id, name="given-up")
        assert next(call).HasField("progress")
        give_up(call)
    machine = private.client.sandbox(machine.id)
    send_input(machine, "still here")
    screen.await_text(machine, "still here")
