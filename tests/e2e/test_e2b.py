"""E2B's protocol: through its own SDK from npm, and by hand for what no SDK sends."""

import base64
import contextlib
import json
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.api import pb
from harness.daemon import Daemon
from harness.e2b import Gateway
from harness.settings import REPOSITORY, eventually

SCENARIOS = ["lifecycle", "commands", "terminals", "files", "watches", "pauses", "ports", "networks", "templates"]
CASES = [(version, name) for version in ("current", "before-v2") for name in SCENARIOS] + [("current", "forks")]


@pytest.fixture(scope="module")
def shared_gateway(scratch_root, stock_images):
    with contextlib.closing(Gateway(Daemon(Path(tempfile.mkdtemp(dir=scratch_root)), images=stock_images))) as made:
        yield made


@pytest.fixture
def gateway(shared_gateway):
    yield shared_gateway
    shared_gateway.daemon.reset()


@pytest.mark.parametrize(("version", "name"), CASES)
def test_the_sdk_works_unchanged(gateway, scratch, version, name):
    gateway.run_script(version, REPOSITORY / "tests/e2b/scenarios.mjs", scratch, name)


def test_the_example_runs(gateway, scratch):
    assert gateway.run_script("current", REPOSITORY / "examples/e2b/hello.mjs", scratch) == "42\n"


def frame(message):
    data = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(data)) + data


def start(gateway, sandbox, body):
    """The messages of the reply, the last of which ends the stream."""
    status, data = gateway.request(
        "POST",
        "/process.Process/Start",
        body,
        Content_Type="application/connect+json",
        X_Access_Token=sandbox["envdAccessToken"],
    )
    assert status == 200, data
    messages = []
    while data:
        size = struct.unpack(">I", data[1:5])[0]
        messages.append(json.loads(data[5 : 5 + size]))
        data = data[5 + size :]
    return messages


def test_rights_quotas_and_revocation_are_those_of_grpc(gateway):
    client = gateway.daemon.client
    client.make_project("/small", sandboxes=1)
    token = client.tokens.Create(project="/small")
    reader = client.tokens.Create(project="/small", rights=[pb.RIGHT_READ]).secret
    hexadecimal = "e2b_" + token.secret.removeprefix("dsec_").replace("_", "")
    theirs, ours = gateway.create(), gateway.create(hexadecimal)
    assert client.sandbox(ours["sandboxID"]).inspect().project == "/small"
    assert gateway.request("POST", "/sandboxes", {"templateID": "base"}, token.secret)[0] == 429
    assert gateway.request("GET", f"/sandboxes/{theirs['sandboxID']}", key=token.secret)[0] == 404
    assert gateway.request("DELETE", f"/sandboxes/{ours['sandboxID']}", key=reader)[0] == 403
    crossed = {"X_Access_Token": ours["envdAccessToken"], "E2b_Sandbox_Id": theirs["sandboxID"]}
    assert gateway.request("GET", "/files?path=/etc/passwd", **crossed)[0] == 401

    def read():
        return gateway.request("GET", "/files?path=/etc/passwd", X_Access_Token=ours["envdAccessToken"])[0]

    assert read() == 200
    client.tokens.Revoke(id=token.token.id)
    eventually(lambda: read() == 401, "the access token to end with its key")


def test_a_fault_of_the_platform_is_an_error_and_never_an_exit_code(gateway):
    sandbox = gateway.create()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(start, gateway, sandbox, frame({"process": {"cmd": "sleep", "args": ["600"]}}))
        gateway.daemon.client.sandbox(sandbox["sandboxID"]).await_processes("sleep", 1)
        gateway.daemon.agents()[0].kill()
        messages = running.result()
    assert "error" in messages[-1] and not any("end" in message.get("event", {}) for message in messages)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "word"),
    [
        ("POST", "/sandboxes", b"{", 400, "JSON"),
        ("POST", "/sandboxes", b"[]", 400, "object"),
        ("POST", "/sandboxes", {"templateID": 7}, 400, "templateID"),
        ("POST", "/sandboxes", {"templateID": "base", "timeout": -1}, 400, "timeout"),
        ("POST", "/sandboxes", {"templateID": "base", "envVars": {"A": 1}}, 400, "envVars"),
        ("POST", "/sandboxes", b'{"x": "' + b"y" * (2 << 20) + b'"}', 413, ""),
        ("GET", "/v2/sandboxes?limit=many", None, 400, "limit"),
        ("GET", "/sandboxes/none", None, 404, "none"),
        ("POST", "/volumes", {}, 501, "/volumes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_in_the_protocols_form(gateway, method, path, body, status, word):
    got, reply = gateway.request(method, path, body)
    assert got == status == json.loads(reply)["code"] and word in json.loads(reply)["message"]


def test_a_bad_frame_ends_its_stream_with_an_error(gateway, rng):
    sandbox, good = gateway.create(), frame({"process": {"cmd": "echo", "args": ["fine"]}})
    bad = [b"", good[:3], good[:-1], b"\0\xff\xff\xff\xff", frame([]), frame({"process": {"cmd": 1}})]
    for body in bad + [rng.randbytes(rng.randrange(1, 64)) for _ in range(50)]:
        assert start(gateway, sandbox, body)[-1]["error"]["message"], body
    assert base64.b64decode(start(gateway, sandbox, good)[1]["event"]["data"]["stdout"]) == b"fine\n"


def test_an_upload_that_is_broken_off_changes_nothing_and_holds_nothing(gateway):
    sandbox = gateway.create()
    inside = gateway.daemon.client.sandbox(sandbox["sandboxID"])
    inside.write("/kept", b"old")
    head = f"POST /files?path=/kept HTTP/1.1\r\nHost: x\r\nX-Access-Token: {sandbox['envdAccessToken']}\r\n"
    head += "Content-Type: application/octet-stream\r\nContent-Length: 9000000\r\n\r\n"
    with gateway.daemon.leaking_nothing():
        for size in (1, 1000, 70001, 1 << 20):
            with gateway.connect() as connection:
                connection.sendall(head.encode() + bytes(size))
    assert inside.read("/kept") == b"old"
