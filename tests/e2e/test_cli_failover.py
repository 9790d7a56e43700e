"""What dsec sends again, and what it does not. Two test doubles of a front-end break each call at an exact point;
test_cli_cluster.py does the same less exactly with real daemons."""

import json
import socket

import pytest

from harness.api import pb
from harness.scripted import CUT

STARTED = pb.ExecResponse(started=pb.ExecStarted(exec_id=7))


def made(index, name):
    return pb.CreateResponse(index=index, sandbox=pb.Sandbox(id=name))


def refused(index, name="EIO"):
    return pb.CreateResponse(index=index, error=pb.Error(name=name, message=f"refusal {index}"))


def output(offset, data):
    return pb.ExecResponse(output=pb.ExecOutput(stream=pb.OUTPUT_STREAM_STDOUT, offset=offset, data=data))


def exited(code, size):
    result = pb.ExecResult(cause=pb.EXEC_CAUSE_EXITED, blame=pb.BLAME_WORKLOAD, exit_code=code, stdout_bytes=size)
    return pb.ExecResponse(result=result)


@pytest.mark.parametrize(
    "line",
    ["create i", "exec s true", "extend s 1h", "signal s 1", "image rm i", "project rm p", "token create"]
    + ["fork s", "snapshot s i", "type s a", "key s a", "mouse s click", "console s"],
)
def test_what_may_have_had_an_effect_is_not_sent_again(pair, line):
    done = pair.dsec(line, [CUT])
    assert done.returncode in (1, 125) and "scripted cut" in done.stderr


@pytest.mark.parametrize(
    ("line", "answers"),
    [
        ("inspect s", [pb.Sandbox(id="s")]),
        ("ls -l a=b", [pb.ListResponse()]),
        ("kill s", [pb.KillResponse(ids=["s"])]),
        ("attach s 7", [STARTED, exited(0, 0)]),
        ("pause s", [pb.PauseResponse()]),
        ("resume s", [pb.ResumeResponse()]),
        ("project audit", [pb.AuditResponse()]),
    ],
)
def test_what_is_idempotent_is_sent_again_as_it_was(pair, line, answers):
    assert pair.dsec(line, [CUT], answers).returncode == 0
    assert pair.requests[0] == pair.requests[1]


def test_repeats_are_bounded_and_only_for_a_lost_connection(pair):
    assert pair.dsec("nodes", [CUT], [CUT], [CUT]).returncode == 1
    assert pair.dsec("nodes", ["EHOSTDOWN"]).returncode == 1


def test_daemons_that_are_not_serving_are_asked_once_and_sent_nothing(pair):
    done = pair.dsec("ls", health=pb.HealthCheckResponse.NOT_SERVING)
    assert (done.returncode, done.stderr.count("is not serving")) == (1, 2)
    assert pair.checks == 2


def test_a_call_that_cannot_be_repeated_passes_over_dead_and_silent_addresses(pair):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hosts = [*(f"127.0.0.1:{ours.getsockname()[1]}" for ours in (silent, closed)), pair.env["DSEC_HOST"]]
        for _ in range(6):
            assert pair.dsec("create i", [made(0, "a")], DSEC_HOST=",".join(hosts)).stdout == "a\n"


def test_a_repeated_create_reports_each_index_once_and_no_failure_that_it_mended(pair):
    first = [made(0, "a"), refused(1), refused(3), CUT]
    done = pair.dsec("create --key k --count 4 i", first, [made(2, "c"), made(0, "a"), made(1, "b"), refused(3)])
    assert (done.returncode, done.stdout.split()) == (1, ["a", "b", "c"])
    assert "refusal 3" in done.stderr and "refusal 1" not in done.stderr and "only 3 of 4" in done.stderr
    assert pair.requests[0] == pair.requests[1]


def test_a_second_sandbox_from_a_lost_key_is_killed_or_else_named(pair):
    scripts = [made(0, "a"), CUT], [made(0, "stray"), made(1, "b")]
    done = pair.dsec("create --key k --count 2 i", *scripts, [pb.KillResponse(ids=["stray"])])
    assert (done.returncode, done.stdout.split(), pair.requests[2].ids) == (0, ["a", "b"], ["stray"])
    done = pair.dsec("create --key k --count 2 i", *scripts, [pb.KillResponse(unreachable_nodes=["n"])])
    assert (done.returncode, done.stdout.split()) == (1, ["a", "b"]) and "stray" in done.stderr


def test_a_command_whose_node_is_cut_off_is_attached_again_through_the_other_address(pair):
    def attach(host):
        return ["EHOSTUNREACH"] if host == pair.calls[0][0] else [STARTED, output(4, b"two"), exited(3, 7)]

    done = pair.dsec("exec s true", [STARTED, output(0, b"one "), "EHOSTUNREACH"], attach)
    assert (done.returncode, done.stdout) == (3, "one two")
    assert {(r.attach.exec_id, r.attach.stdout_offset) for r in pair.requests[1:]} == {(7, 4)}


@pytest.mark.parametrize("loss", [CUT, "EHOSTUNREACH"])
@pytest.mark.parametrize("line", ["exec -i --json s cat", "attach -i --json s 7"])
def test_stdin_that_may_have_been_lost_gives_no_result(pair, line, loss):
    done = pair.dsec(line, [STARTED, next, loss], stdin="input")
    assert (done.returncode, done.stdout) == (125, "") and "only part of its stdin" in done.stderr


def test_a_kill_follows_its_pages_and_names_what_it_missed(pair):
    pages = [pb.KillResponse(ids=["a"], unreachable_nodes=["n1"], next_page_token="more")], [CUT]
    done = pair.dsec("kill -l a=b", *pages, [pb.KillResponse(ids=["b"], unreachable_nodes=["n1", "n2"])])
    assert (done.returncode, done.stdout.split()) == (1, ["a", "b"])
    assert (done.stderr.count("n1"), done.stderr.count("n2")) == (1, 1)
    assert [(r.page_token, dict(r.labels)) for r in pair.requests[1:]] == [("more", {"a": "b"})] * 2


def test_a_list_is_partial_if_any_of_its_pages_is(pair):
    first = pb.ListResponse(sandboxes=[pb.Sandbox(id="a")], unreachable_nodes=["n\x1b"], next_page_token="more")
    done = pair.dsec("ls --json", [first], [pb.ListResponse(sandboxes=[pb.Sandbox(id="b")])])
    assert (done.returncode, [found["id"] for found in json.loads(done.stdout)]) == (1, ["a", "b"])
    assert "node n\\x1b does not answer" in done.stderr


@pytest.mark.parametrize(("verb", "status"), [("create", 1), ("run", 125)])
def test_the_flags_of_a_cluster_are_passed_on(pair, verb, status):
    line = f"--project p {verb} --constraint !gpu --constraint a!=b --queue 2s i"
    done = pair.dsec(line, [refused(0, "EAGAIN")], DSEC_PROJECT="overridden")
    assert done.returncode == status and "refusal 0" in done.stderr
    assert (pair.requests[0].spec.constraints, pair.requests[0].queue_ms) == (["!gpu", "a!=b"], 2000)
    assert pair.metadata["dsec-project"] == "p"


def test_the_text_of_nodes_cannot_steer_a_terminal(pair):
    nasty = "a\x1b[2J\nforged\x9b"
    node = pb.Node(id="n", hostname=nasty, labels=[nasty], admission=pb.ADMISSION_CORDONED, admission_detail=nasty)
    done = pair.dsec("nodes", [pb.ListNodesResponse(nodes=[node])])
    assert "alive,cordoned" in done.stdout
    for shown in (done.stdout, done.stderr):
        assert "[2J" in shown and shown.replace("\n", "").isprintable() and "\nforged" not in shown
