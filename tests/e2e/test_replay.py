"""`dsec log`, and `dsec replay` of a journal or of what that printed."""

import base64
import json
import signal

import pytest

from harness.api import pb
from harness.settings import MIB
from harness.trees import directory, file


def logged(dsec, sandbox):
    return [json.loads(line) for line in dsec("log", sandbox.id).stdout.splitlines()]


def replayed(dsec, *arguments, **options):
    done = dsec("replay", "--json", *arguments, check=False, **options)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["difference"])
    return report


def as_lines(records, end="\n"):
    return "".join(json.dumps(record) + end for record in records).encode()


def roll_out(sandbox, rng):
    """Every kind of entry, some of them overlapping."""
    data = rng.randbytes(300_000)
    sandbox.upload("/w", [directory(), file("data", data), file(b"caf\xe9", b"\0")])
    sandbox.shell("cd /w; count=1").ok()
    sandbox.run("cat >> /w/data; cksum /w/*; echo $GIVEN; (exit 3)", stdin=data, key="k")
    reader = sandbox.detach("cksum > /w/read", open_stdin=True)
    feeding = sandbox.attach(reader)
    feeding.send(input=data)
    feeding.send(close_stdin=True)
    feeding.finish().ok()
    waiting = sandbox.start_shell("echo ready; sleep 60").until(b"ready\n")
    sandbox.out("sleep 0.3")
    sandbox.signal(signal.SIGINT, shell="default")
    waiting.finish()
    sandbox.run(["sleep", "60"], timeout_ms=1000)
    sandbox.detach(["sleep", "600"])
    sandbox.shell("cat read; cat data; seq $((count + 2)) >&2").ok()
    sandbox.client.execs.CloseShell(sandbox_id=sandbox.id)
    return data


def test_a_rollout_gives_the_same_again_from_its_journal_and_from_a_file(client, dsec, rng, scratch):
    sandbox = client.create(env=["GIVEN=at the start"], labels={"mine": "yes"})
    data = roll_out(sandbox, rng)
    sandbox.kill()
    header, *entries = records = logged(dsec, sandbox)
    assert (header["entries"], header["sandbox"]["cause"]) == (len(entries), "killed")
    assert {entry["kind"] for entry in entries} == {"upload", "shell", "exec", "input", "signal", "close_shell"}
    assert base64.b64decode(entries[0]["files"][1]["content"]["base64"]) == data
    assert entries[2]["result"]["exit_code"] == 3 and entries[2]["key"] == "k"

    (scratch / "saved.jsonl").write_bytes(b"\xef\xbb\xbf" + as_lines(records, "\r\n") + b"\r\n")
    for source in ([sandbox.id], ["-f", scratch / "saved.jsonl"]):
        report = replayed(dsec, *source)
        assert (report["difference"], report["matched"], report["unchecked"]) == (None, len(entries) - 2, 2)
    assert client.ids() == []


@pytest.mark.parametrize(
    ("command", "part", "offset", "lines"),
    [
        ("echo same; echo at $(cat /planted)", "stdout", 8, ["recorded: at old", "replayed: at new"]),
        ("cat /planted >&2", "stderr", 0, ["recorded: old", "replayed: new"]),
        ("grep -q old /planted", "ending", 0, ["recorded: exited, status 0", "replayed: exited, status 1"]),
    ],
)
def test_it_stops_at_the_first_difference(client, dsec, sandbox, command, part, offset, lines):
    for text in ("test -e /planted || echo old > /planted", command, "touch /later"):
        sandbox.run(text)
    other = client.create()
    other.write("/planted", b"new\n")
    report = replayed(dsec, "--into", other.id, sandbox.id)
    difference = report["difference"]
    assert (report["matched"], difference["number"], difference["in"], difference["offset"]) == (1, 2, part, offset)
    assert other.run("test -e /later").exit_code == 1
    shown = dsec("replay", "--into", other.id, sandbox.id, check=False, text=True).stdout.splitlines()
    assert shown[0].startswith(f"entry 2 differs in its {part}") and [line.strip() for line in shown[2:]] == lines
    assert bool(replayed(dsec, "--ignore-output", "--into", other.id, sandbox.id)["difference"]) == (part == "ending")


def test_it_brings_a_sandbox_to_a_step_and_leaves_it(client, dsec, sandbox):
    for number in "123":
        sandbox.out(f"echo -n {number} >> /steps")
    sandbox.write("/large", bytes(17 * MIB))
    refusal = dsec("replay", sandbox.id, check=False)
    assert refusal.returncode == 125 and b"input of entry 4" in refusal.stderr and client.ids() == [sandbox.id]
    kept = client.sandbox(replayed(dsec, "--keep", "--until", "2", sandbox.id)["sandbox"])
    assert kept.read("/steps") == b"12"


def test_a_cancelled_command_is_cut_off_again_and_a_refusal_comes_again(client, dsec, sandbox):
    running = sandbox.start("echo ready; sleep 60; touch /reached").until(b"ready\n")
    running.cancel()
    assert sandbox.await_result(running.id).cause == pb.EXEC_CAUSE_CANCELLED
    with pytest.raises(Exception, match="usr"):
        sandbox.write("/usr", b"data")
    sandbox.out("ls /reached; grep -l 'slee[p]' /proc/*/comm; true")
    outcome = replayed(dsec, sandbox.id)
    assert (outcome["gaps"], outcome["difference"]) == (0, None)
    # An upload that was refused before all of it had come cannot be sent again.
    assert (outcome["matched"], outcome["unchecked"]) in ((2, 1), (1, 2))


def test_a_damaged_file_is_refused_by_line_or_replayed_without_a_crash(client, dsec, sandbox, rng):
    sandbox.write("/f", b"\xff")
    sandbox.run(["cat", "/f"])
    records = logged(dsec, sandbox)
    for content, words in [
        (b"", "empty"),
        (as_lines(records)[:-9], "line 3"),
        (as_lines(records[1:]), "line 1"),
        (as_lines(records[:2]), "lacks entry 2"),
        (as_lines([records[0] | {"format": 2}]), '"format"'),
        (as_lines([*records[:2], records[2] | {"argv": [{"base64": "a"}]}]), '"argv"'),
    ]:
        refusal = dsec("replay", "-f", "-", input=content, check=False)
        assert refusal.returncode == 125 and words.encode() in refusal.stderr
    for _ in range(25):
        damaged = json.loads(json.dumps(records))
        part = rng.choice(
            [damaged[0], damaged[0]["sandbox"], *damaged[1:], damaged[1]["files"][0], damaged[2]["result"]]
        )
        part[rng.choice(list(part))] = rng.choice([None, -1, 0, 2**63 - 1, "", "\0", [], [1], {}, {"base64": "===="}])
        assert dsec("replay", "-f", "-", input=as_lines(damaged), check=False).returncode in (0, 1, 125)
    assert client.ids() == [sandbox.id]
