"""The main command's result outlasts its sandbox."""

import json

import pytest

from harness.api import pb
from harness.client import refused
from harness.endings import ENDED_BY_CALLER, OUT_OF_MEMORY, exited, signaled
from harness.settings import MIB


@pytest.mark.parametrize(
    ("text", "expected"),
    [("exit 143", exited(143)), ("kill -TERM $$", signaled(15)), ("exec tail /dev/zero", OUT_OF_MEMORY)],
)
def test_the_result_is_typed_for_inspect_and_for_a_late_reader(client, text, expected):
    sandbox = client.create(argv=["bash", "-c", f"echo last; {text}"], memory_bytes=32 * MIB)
    ending = sandbox.wait()
    late = sandbox.attach(1).finish()
    assert (late.ending, late.stdout, late.truncated) == (expected, b"last\n", False)
    assert late.result == ending.main_result and late.wall_ns > 0


def test_a_late_reader_is_told_what_it_missed_even_after_a_restart(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create("busybox", argv=["sh", "-c", "seq 2000; exit 3"])
    whole = b"".join(b"%d\n" % n for n in range(1, 2001))
    sandbox.wait()
    daemon.restart()
    kept_from = len(whole) - 2048
    for offset in (0, kept_from - 1, kept_from, kept_from + 1, len(whole)):
        late = sandbox.attach(1, stdout_offset=offset).finish()
        assert (late.ending, late.stdout_bytes) == (exited(3), len(whole))
        assert (late.stdout, late.truncated) == (whole[max(offset, kept_from) :], offset < kept_from)
    for offsets in ({"stdout_offset": len(whole) + 1}, {"stderr_offset": 1}):
        with refused("EINVAL", "offset"):
            sandbox.attach(1, **offsets).finish()
    assert sandbox.attach(2).finish().cause == pb.EXEC_CAUSE_SANDBOX_ENDED


def test_a_reader_that_is_behind_when_the_sandbox_ends_gets_the_result(client):
    sandbox = client.create("busybox", argv=["sh", "-c", "yes & echo $! > /pid; wait; exit 3"])
    behind = sandbox.attach(1).until(b"y\n")
    sandbox.detach(["sh", "-c", "sleep 0.5; kill $(cat /pid)"])
    size = sandbox.wait().main_result.stdout_bytes
    outcome = behind.finish()
    assert (outcome.ending, outcome.stdout_bytes) == (exited(3), size)
    assert outcome.truncated == (len(outcome.stdout) < size)


def test_a_main_command_that_was_cut_off_has_no_result(client):
    sandbox = client.create("busybox", argv=["sleep", "600"])
    sandbox.kill()
    assert not sandbox.wait().HasField("main_result")
    assert sandbox.attach(1).finish().ending == ENDED_BY_CALLER


def test_the_command_line_shows_the_result(client, dsec):
    sandbox = client.create("busybox", argv=["sh", "-c", "echo last; kill -TERM $$"])
    sandbox.wait()
    result = json.loads(dsec("inspect", "--json", sandbox.id).stdout)["main_result"]
    assert (result["cause"], result["signal"], result["exit_code"]) == ("signaled", 15, 143)
    assert b"signaled (15)" in dsec("inspect", sandbox.id).stdout
    done = dsec("attach", sandbox.id, "1", check=False)
    assert (done.returncode, done.stdout) == (143, b"last\n")
