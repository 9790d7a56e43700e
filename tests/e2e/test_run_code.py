"""POST /run_code, as SandboxFusion answers it and verl uses it. tests/unit/gateway has the details of HTTP and JSON."""

import base64
import contextlib
import http.client
import json
import re
import resource
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.api import pb
from harness.daemon import Daemon, dsecd
from harness.registry import make_certificate
from harness.settings import MIB, REPOSITORY, eventually, scaled

FLAGS = ("--http", "127.0.0.1:0", "--run-code-image", "base")
# The base image has no compiler, so these are shell scripts.
LANGUAGES = """version = 1
[built]
source = build.sh
compile = sh build.sh
artifacts = main
run = sh main
probe = touch main
"""
SLEEPER = {"code": "exec sleep 7781", "language": "bash", "run_timeout": 600}


class Port:
    """A daemon's HTTP port."""

    def __init__(self, daemon, tls=None):
        self.daemon, self.tls = daemon, tls
        self.number = int(re.findall(r"serving HTTP on 127\.0\.0\.1:(\d+)", daemon.log())[-1])
        self.target = f"/run_code?token={daemon.token}"

    def connect(self, seconds=120):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.number, timeout=scaled(seconds), context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.number, timeout=scaled(seconds))

    def send(self, body, target=None, method="POST", headers=(), seconds=120):
        """A dictionary holds the fields of a request in Python. Returns the connection, for `receive`."""
        if isinstance(body, dict):
            body = json.dumps({"language": "python", "compile_timeout": scaled(60), **body})
        connection = self.connect(seconds)
        connection.request(method, target or self.target, body, dict(headers))
        return connection

    def post(self, *arguments, **options):
        return receive(self.send(*arguments, **options))

    def run(self, code, target=None, **fields):
        status, reply = self.post({"code": code, "run_timeout": scaled(60), **fields}, target)
        assert status == 200, reply
        return reply

    def output(self, code, **fields):
        reply = self.run(code, **fields)
        assert reply["status"] == "Success", reply
        return reply["run_result"]["stdout"]

    def sleepers(self):
        return [process for process in self.daemon.processes() if process.command == "sleep 7781"]

    def start_sleeper(self):
        connection = self.send(SLEEPER)
        eventually(self.sleepers, "the call to start", 60)
        return connection


def receive(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        assert response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(response.read().decode())


def verl_result(port, code, stdin=None, expected="", language="python", compile_s=60, run_s=60):
    """What verl makes of one test case: it tries three times, but only after a 504."""
    request = {"code": code, "stdin": stdin, "language": language, "compile_timeout": compile_s, "run_timeout": run_s}
    request |= {"memory_limit_MB": 1024, "files": {}, "fetch_files": []}
    for _ in range(3):
        status, reply = port.post(request, seconds=compile_s + run_s + 10)
        if status != 504:
            break
    if status != 200 or reply["status"] == "SandboxError":
        return -1
    compiled, ran = reply["compile_result"], reply["run_result"]
    if reply["status"] == "Success":
        return ran["stdout"].rstrip("\n") == expected.rstrip("\n")
    if compiled and compiled["return_code"] != 0:
        return -4
    assert ran["return_code"] != 0
    return {"TimeLimitExceeded": -3, "Finished": -2}[ran["status"]]


@pytest.fixture(scope="module")
def port(scratch_root, stock_images):
    directory = Path(tempfile.mkdtemp(dir=scratch_root))
    directory.chmod(0o755)
    (directory / "languages.ini").write_text(LANGUAGES)
    flags = (*FLAGS, "--languages", directory / "languages.ini")
    with contextlib.closing(Daemon(directory, flags, stock_images)) as daemon:
        yield Port(daemon.start())


def test_a_reply_has_every_field(port):
    reply = port.run("print(int(input()) * 2)", stdin="21")
    assert reply["run_result"].pop("execution_time") > 0
    assert reply == {
        "status": "Success",
        "message": "",
        "compile_result": None,
        "run_result": {"status": "Finished", "return_code": 0, "stdout": "42\n", "stderr": ""},
        "executor_pod_name": port.daemon.node_id,
        "files": {},
    }
    assert port.post(None, "/v1/ping", "GET") == (200, "pong")


@pytest.mark.parametrize(
    ("result", "case"),
    [
        (True, {"code": "print(input()[::-1])", "stdin": "abc", "expected": "cba"}),
        (False, {"code": "print(1)", "expected": "2"}),
        (-2, {"code": "input()"}),
        (-2, {"code": "def f(:"}),
        (-3, {"code": "import time; time.sleep(600)", "run_s": 0.2}),
        (True, {"code": "echo echo 7 > main", "language": "built", "expected": "7"}),
        (-4, {"code": "exit 1", "language": "built"}),
        (-4, {"code": "sleep 600", "language": "built", "compile_s": 0.2}),
        (-1, {"code": "", "language": "lean"}),
    ],
)
def test_verl_gets_each_of_its_results(port, result, case):
    assert verl_result(port, **case) is result


def test_concurrent_calls_each_get_their_own_answer(port):
    with ThreadPoolExecutor(64) as pool:
        results = pool.map(lambda n: verl_result(port, "print(-int(input()))", str(n), f"-{n}"), range(1, 129))
        assert all(result is True for result in results)


def test_a_failure_keeps_its_output_and_its_code(port):
    ran = port.run("import sys; print('out'); print('err', file=sys.stderr); sys.exit(3)")["run_result"]
    assert (ran["return_code"], ran["stdout"], ran["stderr"]) == (3, "out\n", "err\n")
    assert port.run("import os; os.kill(os.getpid(), 11)")["run_result"]["return_code"] == -11
    reply = port.run("echo no >&2; exit 2", language="built")
    assert (reply["compile_result"]["stderr"], reply["run_result"]) == ("no\n", None)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("b = b'x' * (1 << 30)", "out of memory"),
        ("while True: print('x' * 99999)", "output limit"),
        ("with open('f', 'wb') as f:\n while True: f.write(bytes(1 << 20))", "disk full"),
        pytest.param(
            "import _thread, time\nwhile True: _thread.start_new_thread(time.sleep, (99,))",
            "process limit",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_limit_is_a_failure_that_names_its_cause(port, code, cause):
    reply = port.run(code, memory_limit_MB=128)
    assert (reply["status"], reply["run_result"]["status"]) == ("Failed", "Finished")
    assert reply["run_result"]["return_code"] == -9 and reply["message"].startswith(cause)


def test_bytes_that_are_not_text_come_back_as_valid_json(port, rng):
    assert port.output(r"printf 'a\377\000b'", language="bash") == "a\ufffd\0b"
    noise = bytes(rng.choices(b"a\n\0\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5", k=100_000))
    files = {"noise": base64.b64encode(noise).decode()}
    assert port.output("cat noise", language="bash", files=files) == noise.decode(errors="replace")
    assert port.output("cat", language="bash", stdin="a\0\udc80\U0001f600") == "a\0\ufffd\U0001f600"


def test_long_output_is_whole(port):
    assert port.output("import sys; sys.stdout.write(sys.stdin.read())", stdin="x" * 2_000_000) == "x" * 2_000_000


@pytest.mark.full
def test_a_body_may_be_64_mib(port):
    size = 64 * MIB - 200
    assert port.output("wc -c", language="bash", stdin="x" * size) == f"{size}\n"


@pytest.mark.full
def test_a_burst_of_large_requests_waits_for_room(port):
    target = f"/run_code?token={port.daemon.client.make_project('burst').tokens.Create().secret}"
    body = json.dumps({"code": "wc -c", "language": "bash", "compile_timeout": 600, "stdin": "x" * 8 * MIB})

    def call(_):
        for _ in range(3):
            start = time.monotonic()
            status, reply = port.post(body, target)
            if status != 504:
                break
            assert time.monotonic() - start > 7, reply  # only a slow machine may shed it, after its whole wait
        return status, reply.get("status")

    with ThreadPoolExecutor(34) as pool:  # a few more than the project's share holds
        assert list(pool.map(call, range(34))) == [(200, "Success")] * 34


def test_files_go_in_and_come_back_under_the_names_that_were_asked_for(port):
    fields = {"files": {"a/in": "AP8=", "none": None}, "fetch_files": ["./a/in", "/tmp/out", "absent"]}
    reply = port.run("cat a/in a/in > /tmp/out; exit 1", language="bash", **fields)
    assert reply["files"] == {"./a/in": "AP8=", "/tmp/out": "AP8A/w=="}


def test_fetched_names_that_are_not_text_stay_apart(port):
    reply = port.run(r"mkdir d; cd d; touch $'\350' $'\351' %E8 5%", language="bash", fetch_files=["d"])
    assert set(reply["files"]) == {"d/%E8", "d/%E9", "d/%25E8", "d/5%"}


@pytest.mark.parametrize(
    ("query", "language", "words"),
    [
        ("", "cobol", "cobol"),
        ("", "rust", "rustc"),
        ("&image=busybox", "python", "python3"),
        ("&image=no", "bash", "no"),
    ],
)
def test_what_cannot_run_is_a_sandbox_error_that_says_why(port, query, language, words):
    reply = port.run("", port.target + query, language=language)
    assert (reply["status"], reply["run_result"]) == ("SandboxError", None)
    assert re.search(rf"\b{words}\b", reply["message"]), reply


def test_a_bad_request_is_refused_with_its_cause(port):
    for body, expected, words in [
        ("{", 400, "not valid JSON"),
        ({}, 422, '"code"'),
        ({"code": "", "run_timeout": "soon"}, 422, '"run_timeout"'),
        ({"code": "", "files": {"../x": ""}}, 422, "../x"),
        ({"code": "", "fetch_files": list(map(str, range(257)))}, 413, "fetch"),
        (bytes(64 * MIB + 1), 413, "64 MiB"),
    ]:
        status, reply = port.post(body)
        assert status == expected and words in reply["detail"], reply


def test_a_slow_client_holds_up_nobody(port):
    body = json.dumps({"code": "print(1)", "language": "python", "compile_timeout": 60}).encode()
    slow = port.connect()
    slow.putrequest("POST", port.target)
    slow.putheader("Content-Length", len(body))
    slow.endheaders(body[:9])
    assert port.output("print(2)") == "2\n"
    slow.send(body[9:])
    assert receive(slow)[1]["run_result"]["stdout"] == "1\n"


def test_a_call_needs_a_token_and_acts_in_its_project_and_no_token_is_repeated(port):
    inside = port.daemon.client.make_project("team", memory_bytes=256 * MIB)
    token, reader = inside.tokens.Create().secret, inside.tokens.Create(rights=[pb.RIGHT_READ]).secret
    small, large = ({"code": "", "run_timeout": 60, "memory_limit_MB": size} for size in (128, 512))
    replies = [
        port.post(small, "/run_code", headers={"Authorization": f"Bearer {token}"}),
        port.post(large, f"/run_code?token={token}"),
        port.post(small, "/run_code"),
        port.post(small, f"/run_code?token={token}x"),
        port.post(small, f"/run_code?token={reader}"),
        port.post(small, f"/run_code&token={token}"),
        port.post(None, f"/run_code?token={token}", "GET"),
        port.post("{", f"/run_code?token={token}"),
    ]
    assert [status for status, _ in replies] == [200, 200, 401, 401, 403, 404, 405, 400]
    assert [reply["status"] for _, reply in replies[:2]] == ["Success", "SandboxError"]
    assert "/team" in replies[1][1]["message"]
    said = str(replies)
    for rest in "HTTP/9.9\r\n\r\n", "HTTP/1.1\r\nContent-Length: x\r\n\r\n", "HTTP/1.1\r\nno colon\r\n\r\n":
        with socket.create_connection(("127.0.0.1", port.number), scaled(60)) as raw:
            raw.sendall(f"POST /run_code?token={token} {rest}".encode())
            said += raw.makefile().read()
    assert not any(secret in said + port.daemon.log() for secret in (token, reader, port.daemon.token))


def test_a_client_that_hangs_up_ends_its_call(port):
    port.start_sleeper().close()
    eventually(lambda: not port.sleepers(), "the call to end")


def test_a_fault_of_the_platform_is_504(port):
    connection = port.start_sleeper()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(receive, connection)

        def spoil():
            for steward in port.daemon.stewards() if port.sleepers() else []:
                with contextlib.suppress(ProcessLookupError):
                    steward.kill()
            return reply.done()

        eventually(spoil, "the daemon to give up", 120)
    assert reply.result()[0] == 504
    assert verl_result(port, "print(1)", expected="1") is True


def test_a_stopping_daemon_answers_504_and_tls_covers_the_port(new_daemon, scratch):
    certificate, key = make_certificate(scratch)
    daemon = new_daemon(*FLAGS, "--tls-cert", certificate, "--tls-key", key)
    tls = ssl.create_default_context(cafile=certificate)
    tls.check_hostname = False
    port = Port(daemon, tls)
    connection = port.start_sleeper()
    daemon.stop()
    assert receive(connection) == (504, {"detail": "the daemon is shutting down"})


def test_a_port_that_is_taken_stops_the_daemon(port, scratch):
    done = dsecd("--state-dir", scratch / "state", "--spares", "0", "--http", f"127.0.0.1:{port.number}")
    dsecd("--state-dir", scratch / "state", "--purge")
    assert done.returncode == 1 and f"--http: listen on 127.0.0.1:{port.number}" in done.stderr


def test_a_front_only_node_passes_calls_on(new_cluster):
    cluster = new_cluster(workers=1)
    port = Port(cluster.add("--http", "127.0.0.1:0", front_only=True))
    assert "--run-code-image" in port.run("")["message"]
    reply = port.run("print(len(input()))", f"{port.target}&image=base", stdin="x" * 5 * MIB)
    assert (reply["run_result"]["stdout"], reply["executor_pod_name"]) == (f"{5 * MIB}\n", cluster.workers[0].node_id)


@pytest.mark.full
def test_a_node_that_dies_gives_504(new_cluster):
    cluster = new_cluster(workers=1)
    port, (worker,) = Port(cluster.add(*FLAGS, front_only=True)), cluster.workers
    connection = port.send({**SLEEPER, "compile_timeout": 5})
    eventually(lambda: any(process.command == "sleep 7781" for process in worker.processes()), "the call to start", 60)
    worker.stop(signal.SIGKILL)
    assert receive(connection)[0] == 504


@pytest.mark.full
def test_a_token_that_is_new_to_a_node_is_looked_up(etcd, new_cluster):
    cluster = new_cluster(workers=1, etcd=etcd)
    port = Port(cluster.add(*FLAGS, front_only=True))
    for _ in range(20):
        assert port.output("print(1)", target=f"/run_code?token={cluster.client.tokens.Create().secret}") == "1\n"


@pytest.mark.full
def test_thousands_that_cannot_start_in_time_all_get_504(new_daemon):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    port = Port(new_daemon(*FLAGS, "--max-workers", 1))
    with contextlib.closing(port.start_sleeper()):
        waiting = [port.send({"code": "", "compile_timeout": 0, "run_timeout": 600}) for _ in range(3000)]
        assert {receive(connection)[0] for connection in waiting} == {504}
    assert port.output("print(1)") == "1\n"
    assert "answered 504" in port.daemon.log() and port.daemon.token not in port.daemon.log()


@pytest.mark.full
@pytest.mark.patience(600)
def test_a_crowd_with_tight_limits_gets_no_wrong_verdict(new_daemon):
    port = Port(new_daemon(*FLAGS))
    url = f"http://127.0.0.1:{port.number}/run_code"
    command = [sys.executable, "-B", REPOSITORY / "bench/run_code.py", "--calls=2000", "--in-flight=64", url]
    done = subprocess.run(command, capture_output=True, text=True, env={"DSEC_TOKEN": port.daemon.token})
    assert done.returncode == 0, done.stdout + done.stderr
