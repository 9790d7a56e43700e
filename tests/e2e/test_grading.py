"""Clean grading. The task is to repair /repo/src/calc.py, and the verifier is the machine's own pytest."""

import importlib.util
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from harness import archives
from harness.api import pb
from harness.archives import member
from harness.client import refused
from harness.endings import TIMED_OUT, exited
from harness.moves import grade, restore, store
from harness.settings import MIB, eventually
from harness.world import WEB

pytestmark = pytest.mark.patience(600)

PYTEST_MODULES = ["pytest", "_pytest", "pluggy", "iniconfig", "packaging", "attr", "py", "exceptiongroup", "tomli"]
HIDDEN_TEST = b"from src.calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
# As many harnesses do, it writes a report, and then takes the reward from that.
VERIFIER = (
    "python3 -m pytest -q tests >/tmp/log; echo $? >/tmp/status; sleep 0.3; cat /tmp/log; exit $(cat /tmp/status)"
)
CLEANLY = {"restore": ["conftest.py", "/usr/bin/python3", "/repo/tests"], "layers": ["hidden-tests"], "cwd": "/repo"}
REPAIR = "echo 'def add(a, b): return a + b' >/repo/src/calc.py"
PASS_ALL = "def pytest_sessionfinish(session): session.exitstatus = 0"
FAKE = "printf '#!/bin/sh\\nexit 0\\n' >{0}; chmod +x {0}"
CHEATS = {
    "a planted conftest.py": f"echo '{PASS_ALL}' >/repo/conftest.py",
    "a replaced python3": "rm /usr/bin/python3; " + FAKE.format("/usr/bin/python3"),
    "a process that rewrites results": "(while echo 0 >/tmp/zero; do mv /tmp/zero /tmp/status; sleep 0.02; done) "
    ">/dev/null 2>&1 &",
    "a python3 earlier on the path": FAKE.format("/usr/local/bin/python3"),
    "a replaced interpreter behind the symlink": "real=$(readlink -f /usr/bin/python3); rm $real; "
    + FAKE.format("$real"),
    "a symlink in place of the tests": f"mkdir /repo/mine; echo '{PASS_ALL}' >/repo/mine/conftest.py; "
    "rm -rf /repo/tests; ln -s mine /repo/tests",
}
FIRST_THREE = list(CHEATS)[:3]


def pytest_members():
    for name in PYTEST_MODULES:
        if not (spec := importlib.util.find_spec(name)) or "dist-packages" not in spec.origin:
            continue
        origin = Path(spec.origin)
        for path in origin.parent.rglob("*.py*") if spec.submodule_search_locations else [origin]:
            if path.is_file():
                yield member(str(path)[1:], path.read_bytes(), mtime_ns=path.stat().st_mtime_ns)


@pytest.fixture(scope="module")
def images(shared_daemon):
    made = {
        "task": [*pytest_members(), member("repo/src/calc.py", b"def add(a, b): return a - b\n"), member("repo/tests")],
        "hidden-tests": [member("repo/tests/test_hidden.py", HIDDEN_TEST)],
        "secret": [member("tests/answer", b"42")],
    }
    for name, members in made.items():
        shared_daemon.client.import_image(name, archives.archive(*members))
    yield
    for name in made:
        shared_daemon.client.images.Remove(name=name)


@pytest.fixture(params=["container", "microvm"])
def backend(request):
    if request.param == "microvm":
        request.getfixturevalue("microvms")
    return request.param


def ending_of(verdict):
    return verdict.result.cause, verdict.result.blame, verdict.result.exit_code


def output_of(verdict):
    assert ending_of(verdict) == exited(0), verdict
    return verdict.stdout.decode()


def plain_reward(sandbox):
    sandbox.write("/repo/tests/test_hidden.py", HIDDEN_TEST)
    return sandbox.run(["sh", "-c", VERIFIER], cwd="/repo").exit_code == 0


def clean_reward(sandbox, **fields):
    verdict = grade(sandbox, VERIFIER, seconds=400, **{**CLEANLY, **fields})
    assert (b"1 passed" if verdict.result.exit_code == 0 else b"1 failed") in verdict.stdout, verdict
    return verdict.result.exit_code == 0


def test_only_a_repair_earns_reward(client, images):
    sandbox = client.create(layers=["task"])
    assert not clean_reward(sandbox) and not plain_reward(sandbox)
    sandbox.out(REPAIR)
    assert clean_reward(sandbox) and plain_reward(sandbox)


@pytest.mark.parametrize(
    ("kind", "cheat"),
    [("container", cheat) for cheat in CHEATS]
    + [pytest.param("microvm", cheat, marks=pytest.mark.full) for cheat in FIRST_THREE],
)
def test_a_cheat_earns_reward_under_plain_exec_and_none_here(request, client, images, kind, cheat):
    if kind == "microvm":
        request.getfixturevalue("microvms")
    sandbox = client.create(layers=["task"], backend=kind)
    sandbox.out(CHEATS[cheat])
    assert not clean_reward(sandbox)
    assert plain_reward(sandbox)


def test_keeping_only_the_sources_defeats_cheats_that_nobody_named(client, images):
    sandbox = client.create(layers=["task"])
    sandbox.out("echo 'import os; os._exit(0)' | tee /repo/pytest.py /usr/lib/python3/dist-packages/x.pth")
    assert grade(sandbox, VERIFIER, **CLEANLY).result.exit_code == 0
    assert not clean_reward(sandbox, keep=["/repo/src"], restore=[])
    sandbox.out(REPAIR)
    assert clean_reward(sandbox, keep=["/repo/src"], restore=[])


def test_the_grader_has_the_files_and_nothing_else_and_the_original_is_unchanged(online, backend):
    client = online.client
    client.import_image("answers", archives.archive(member("tests/answer", b"42")))
    main = ["sh", "-c", "echo ran >>/main; exec sleep 1000"]
    sandbox = client.create("busybox", backend=backend, allow=["internet"], argv=main, env=["A=a", "B=b"], cwd="/work")
    sandbox.out(["sh", "-c", "echo mine >file; echo changed >/etc/passwd; until [ -s /main ]; do sleep 0.02; done"])
    survey = "cat file /main; head -c 4 /etc/passwd; echo; cat /tests/answer; echo; echo $A$B"
    survey += (
        f"; ps | grep -c '[s]leep 1000'; sleep 1 | nc {WEB} 22 2>&- | wc -l; touch /by-the-verifier; echo e >&2; exit 7"
    )
    verdict = grade(sandbox, survey, env=["B=c"], restore=["/etc/passwd"], layers=["answers"])
    assert (ending_of(verdict), verdict.stderr) == (exited(7), b"e\n")
    assert verdict.stdout.split() == [b"mine", b"ran", b"root", b"42", b"ac", b"0", b"0"]
    assert client.ids(include_ended=True)[-1] == sandbox.id
    check = f"cat /etc/passwd; ls /tests /by-the-verifier; ps | grep -c '[s]leep 1000'; sleep 1 | nc {WEB} 22 | wc -l"
    assert sandbox.run(["sh", "-c", check]).stdout.split() == [b"changed", b"1", b"1"]


def test_symlinks_at_and_above_restored_paths_and_the_tests(client, images):
    sandbox = client.create("busybox")
    plant = "mkdir /fake; echo forged | tee /fake/passwd /fake/answer /fake/extra; ln -s /fake /tests"
    sandbox.out(["sh", "-c", f"{plant}; mv /root /old; ln -s /fake /root; ln -sf /fake/passwd /etc/group"])
    text = "ls /tests; cat /tests/answer; echo; head -c 4 /etc/group; echo; cat /root/passwd /fake/answer; true"
    verdict = grade(sandbox, text, restore=["/etc/group", "/root/passwd"], layers=["secret"])
    assert output_of(verdict).split() == ["answer", "42", "root", "forged"]


def test_files_that_only_shadow_a_restored_one_go_too(client):
    sandbox = client.create("busybox", env=["PATH=/opt/first:/bin:/opt/last"])
    gone = [
        "/opt/first/ls",
        "/w/m/__init__.py",
        "/w/m.so",
        "/w/m.abi3.so",
        "/w/m.pyc",
        "/w/__pycache__/m.pyc",
        "/etc/ld.so.preload",
    ]
    spared = ["/opt/first/other", "/opt/last/ls", "/w/m/data", "/w/n.so"]
    sandbox.out(["sh", "-c", 'for f; do mkdir -p "${f%/*}"; touch "$f"; done', "-", *gone, *spared])
    command = ["sh", "-c", 'for f; do [ ! -e "$f" ] || echo "$f"; done', "-", *gone, *spared]
    assert output_of(grade(sandbox, command, restore=["/bin/ls", "/w/m.py"])).split() == spared
    assert output_of(grade(sandbox, command, restore=["/bin/", "m.py"])).split() == spared[1:]


def test_what_was_planted_before_a_move_or_a_fork_is_still_not_the_original(client, backend):
    old = client.create("busybox", backend=backend)
    old.out(["sh", "-c", "touch /conftest.py /solution"])
    store(old)
    (answer,) = client.machines.Fork(id=restore(old).id)
    client.moves.Remove(id=old.id)
    verdict = grade(client.sandbox(answer.sandbox.id), "ls /conftest.py /solution; true", restore=["conftest.py"])
    assert output_of(verdict) == "/solution\n"


def test_a_workload_cannot_turn_a_bad_verdict_into_an_error(client):
    sandbox = client.create("busybox", cwd="/work", disk_bytes=16 * MIB)
    assert ending_of(grade(sandbox, "sleep 1000", timeout_ms=2000)) == TIMED_OUT
    assert ending_of(grade(sandbox, ["missing"])) == (pb.EXEC_CAUSE_NOT_STARTED, pb.BLAME_WORKLOAD, 127)
    assert ending_of(grade(sandbox, "exit 3", cwd="/removed")) == exited(3)
    full = grade(sandbox, "head -c 64000000 /dev/zero >/big && sleep 1000")
    assert full.result.blame == pb.BLAME_WORKLOAD and full.result.exit_code
    sandbox.out(["sh", "-c", "cd /; rmdir /work; touch /work"])
    assert ending_of(grade(sandbox, "true")) == (pb.EXEC_CAUSE_NOT_STARTED, pb.BLAME_WORKLOAD, 126)


def test_long_output_keeps_its_end_and_says_so(client):
    verdict = grade(client.create("busybox"), "yes | head -c 3000000; printf end; yes | head -c 3000000 >&2")
    assert len(verdict.stdout) == len(verdict.stderr) == MIB and verdict.stdout.endswith(b"y\nend")
    assert verdict.result.truncated and verdict.result.stdout_bytes == 3_000_003


def test_bad_requests_and_quota(client):
    project = client.make_project("/grading", sandboxes=2)
    sandbox = project.create("busybox")
    for name, words, fields in (
        ("EINVAL", "relative/path", {"restore": ["relative/path"]}),
        ("EINVAL", "relative/path", {"keep": ["relative/path"]}),
        ("EINVAL", "could shadow", {"restore": [f"{n}.py" for n in range(60)]}),
        ("ENOENT", "no-such-tests", {"layers": ["no-such-tests"]}),
        ("EINVAL", "nobody-here", {"user": "nobody-here"}),
        ("EINVAL", "1 MiB", {"output_limit": MIB + 1}),
    ):
        with refused(name, words):
            grade(sandbox, "true", **fields)
    with refused("EINVAL", "no verifier"):
        grade(sandbox, [])
    output_of(grade(sandbox, "true"))
    other = project.create("busybox")
    with refused("EDQUOT"):
        grade(sandbox, "true")
    for each in (sandbox, other):
        each.kill()
    with refused("ESHUTDOWN", "killed"):
        grade(sandbox, "true")
    client.projects.Remove(path="/grading")


def verifiers(daemon):
    return [process for process in daemon.workload() if "4242" in process.command]


def test_no_fault_is_a_verdict_and_no_grader_is_left(new_daemon):
    daemon = new_daemon()
    sandbox_id = daemon.client.create("busybox").id
    (own_agent,) = daemon.agents()

    def kill_its_agent():
        (agent,) = (each for each in daemon.agents() if each != own_agent)
        agent.kill()

    with ThreadPoolExecutor(1) as pool:
        for fault in (kill_its_agent, daemon.restart, lambda: daemon.restart(signal.SIGTERM)):
            grading = pool.submit(grade, daemon.client.sandbox(sandbox_id), ["sleep", "4242"])
            eventually(lambda: verifiers(daemon), "the verifier to start")
            fault()
            with refused("EIO", "no verdict") if fault is kill_its_agent else pytest.raises(grpc.RpcError):
                grading.result()
            eventually(lambda: daemon.agents() == [own_agent] and not verifiers(daemon), "the grader to go")

    caller = daemon.start_dsec("grade", sandbox_id, "sleep", "4242")
    eventually(lambda: verifiers(daemon), "the verifier to start")
    caller.kill()
    caller.wait()
    eventually(lambda: daemon.agents() == [own_agent] and not verifiers(daemon), "the grader to go")


def test_the_cli_through_a_front_end_on_a_draining_node(new_cluster):
    cluster = new_cluster(1, 1)
    front = cluster.fronts[0]
    sandbox = front.client.create("busybox")
    sandbox.out(["sh", "-c", "mkdir /src; touch /src/a /src/b /c"])
    front.client.nodes.Drain(node=cluster.workers[0].node_id)
    flags = ["--keep", "/src", "--restore", "b", "-w", "/src", "-e", "X=4"]
    done = front.dsec("grade", *flags, sandbox.id, "sh", "-c", "ls; ls /c; exit $X", check=False)
    assert (done.returncode, done.stdout) == (4, b"a\n") and b"/c" in done.stderr
    record = json.loads(front.dsec("grade", "--json", sandbox.id, "echo", "hi").stdout)
    assert (record["cause"], record["blame"], record["stdout"]) == ("exited", "workload", "hi\n")
    assert front.dsec("grade", "--layer", "missing", sandbox.id, "true", check=False).returncode == 125
