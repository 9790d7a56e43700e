"""What the verbs for virtual machines send and print, against test doubles. test_cli_vms.py has real machines."""

import base64
import json
import struct
import subprocess
import threading

import pytest

from harness.api import pb
from harness.daemon import DSEC
from harness.scripted import CUT
from harness.settings import MIB, scaled
from harness.terminal import Terminal

LEFT, RIGHT = pb.MOUSE_BUTTON_LEFT, pb.MOUSE_BUTTON_RIGHT
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 800, 600) + bytes(range(256))
PICTURE = [pb.ScreenshotResponse(png=PNG[:10]), pb.ScreenshotResponse(png=PNG[10:])]
ATTACHED = pb.ConsoleResponse()


def move(x, y):
    return {"move": {"x": x, "y": y}}


@pytest.mark.parametrize(
    ("line", "events"),
    [
        (r"type s a\n", [{"text": r"a\n"}]),
        ("type --enter s -- -l", [{"text": "-l\n"}]),
        ("key s ctrl+a - enter", [{"keys": "ctrl+a"}, {"keys": "-"}, {"keys": "enter"}]),
        ("key --down s shift", [{"key_down": "shift"}]),
        ("key --up s shift", [{"key_up": "shift"}]),
        ("mouse s move 0 7", [move(0, 7)]),
        ("mouse s click", [{"click": LEFT}]),
        ("mouse s click 1 2 --button right", [move(1, 2), {"click": RIGHT}]),
        ("mouse s double-click 1 2", [move(1, 2), {"click": LEFT}, {"click": LEFT}]),
        ("mouse s down --button middle", [{"button_down": pb.MOUSE_BUTTON_MIDDLE}]),
        ("mouse s up 3 4", [move(3, 4), {"button_up": LEFT}]),
        ("mouse s scroll -3", [{"scroll": -3}]),
        ("mouse s scroll 5 6 2", [move(5, 6), {"scroll": 2}]),
        (
            "mouse s drag 80 0 0 16 --hold ctrl",
            [{"key_down": "ctrl"}, move(80, 0), {"button_down": LEFT}]
            + [move(80 - 10 * i, 2 * i) for i in range(1, 9)]
            + [{"button_up": LEFT}, {"key_up": "ctrl"}],
        ),
    ],
)
def test_input_goes_in_one_request(pair, line, events):
    done = pair.dsec(f"--json {line}", [pb.InputResponse()])
    assert (done.returncode, done.stdout) == (0, "{}\n")
    assert pair.requests == [pb.InputRequest(id="s", events=events)]


def test_disks_and_firmware_are_sent_and_shown(pair):
    spec = pb.SandboxSpec(image="i", disk_bytes=3 << 30, data_disk_bytes=MIB, firmware=pb.FIRMWARE_UEFI)
    sandbox = pb.Sandbox(id="s", spec=spec, state=pb.SANDBOX_STATE_PAUSED)
    done = pair.dsec("create --json --disk 3G --data-disk 1M --firmware UEFI i", [pb.CreateResponse(sandbox=sandbox)])
    assert pair.requests[0].spec == spec
    expected = {"state": "paused", "disk_bytes": 3 << 30, "data_disk_bytes": MIB, "firmware": "uefi"}
    assert expected.items() <= json.loads(done.stdout)[0].items()
    rows = [line.split(None, 1) for line in pair.dsec("inspect s", [sandbox]).stdout.splitlines()]
    assert ["firmware", "uefi"] in rows and ["state", "paused"] in rows


def test_a_guest_that_powered_off_has_no_exit_code(pair):
    ending = pb.Ending(cause=pb.SANDBOX_CAUSE_EXITED, blame=pb.BLAME_WORKLOAD)
    assert pair.dsec("wait s", [pb.Sandbox(state=pb.SANDBOX_STATE_ENDED, ending=ending)]).stdout == "exited\n"


def test_machines_are_paused_side_by_side(pair):
    together = threading.Barrier(3)
    done = pair.dsec("pause a b c", *[[lambda _: together.wait(scaled(30)), pb.PauseResponse()]] * 3)
    assert (done.returncode, done.stdout.split()) == (0, ["a", "b", "c"])


def test_by_label_one_that_has_ended_is_no_error_but_a_silent_node_is(pair):
    states = {"running": pb.SANDBOX_STATE_RUNNING, "paused": pb.SANDBOX_STATE_PAUSED}
    listed = pb.ListResponse(sandboxes=[{"id": name, "state": state} for name, state in states.items()])
    assert pair.dsec("resume --json -l a=b", [listed], [pb.ResumeResponse()]).stdout == '["paused"]\n'
    done = pair.dsec("resume -l a=b", [listed], ["ESHUTDOWN"])
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert pair.dsec("resume paused", ["ESHUTDOWN"]).returncode == 1
    done = pair.dsec("pause -l a=b", [pb.ListResponse(unreachable_nodes=["n1"])])
    assert done.returncode == 1 and "node n1 does not answer" in done.stderr


def test_a_screenshot_goes_whole_or_not_at_all(pair, scratch):
    path = scratch / "screen.png"
    done = pair.dsec(f"screenshot --json s {path}", [CUT], PICTURE)
    assert json.loads(done.stdout) == {"width": 800, "height": 600, "path": str(path)}
    assert pair.dsec(f"screenshot s {path}", [PICTURE[0], CUT]).returncode == 1
    assert path.read_bytes() == PNG
    assert base64.b64decode(json.loads(pair.dsec("screenshot --json s -", PICTURE).stdout)["png_base64"]) == PNG
    done = pair.dsec("screenshot s /dev/full", PICTURE)
    assert done.returncode == 1 and "No space left" in done.stderr


@pytest.mark.parametrize(("file", "status"), [([], 2), (["/dev/tty"], 1)])
def test_a_screenshot_never_goes_to_a_terminal(pair, file, status):
    pair.expect(PICTURE)
    with Terminal() as terminal:
        assert subprocess.run([DSEC, "screenshot", "s", *file], env=pair.env, **terminal.options).returncode == status
        terminal.expect(b"dsec: " + (b"/dev/tty" if file else b"stdout") + b" is a terminal")


def read_until_detached(typed):
    def read(requests):
        while not (request := next(requests)).detach:
            typed.extend(request.data)

    return read


def test_the_console_passes_a_pipe_on_unchanged_and_then_detaches(pair):
    typed = bytearray()
    script = [ATTACHED, pb.ConsoleResponse(data=b"login: "), read_until_detached(typed)]
    done = pair.dsec("console --history --linger 50ms s", script, stdin="root\x1d\n")
    assert (done.returncode, done.stdout, done.stderr, typed) == (0, "login: ", "", b"root\x1d\n")
    assert pair.requests[0].start == pb.ConsoleStart(sandbox_id="s", history=True)


@pytest.mark.parametrize("guest_reads", [True, False])
def test_on_a_terminal_every_key_but_the_escape_is_the_guests(pair, guest_reads):
    typed, has_left = bytearray(), threading.Event()
    stall = [] if guest_reads else [lambda _: has_left.wait(scaled(60))]
    pair.expect([ATTACHED, pb.ConsoleResponse(data=b"login: "), read_until_detached(typed), *stall])
    with Terminal() as terminal, subprocess.Popen([DSEC, "console", "s"], env=pair.env, **terminal.options) as console:
        terminal.expect(b"Ctrl-]")
        terminal.expect(b"login: ")
        terminal.type(b"a\x03\r\x1dunsent")
        status = console.wait(scaled(30))
        has_left.set()
        terminal.type(b"echoed")
        terminal.expect(b"echoed")
    assert (status, typed) == (0, b"a\x03\r")


@pytest.mark.parametrize("size", [9 * MIB + 4, 1 << 40])
def test_the_holes_of_a_disk_are_not_sent(pair, scratch, size):
    parts = {MIB: b"head", MIB + 8192: b"near", 9 * MIB: b"tail"}
    with open(scratch / "disk", "wb") as disk:
        disk.truncate(size)
        for offset, data in parts.items():
            disk.seek(offset)
            disk.write(data)
    sent = []

    def read(requests):
        while not (request := next(requests)).finish:
            sent.append(request)

    assert pair.dsec(f"image import {scratch}/disk d", [read, pb.ImportResponse(image={})]).returncode == 0
    offset, found = 0, {}
    for request in sent:
        offset += request.zeros
        found |= {offset + request.data.index(data): data for data in parts.values() if data in request.data}
        offset += len(request.data)
    assert (offset, found) == (size, parts)
    assert sum(len(request.data) for request in sent) < MIB
