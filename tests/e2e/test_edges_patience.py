"""The long waits of docs/limits.md, in real time: each ends when it should, and no sooner."""

import contextlib
import functools
import http.client
import json
import select
import time

import pytest

from harness.api import pb
from harness.client import refused
from harness.metrics import get, with_http
from harness.settings import eventually, scaled
from harness.streams import Stream
from harness.wires import assert_reset
from harness.world import WEB

pytestmark = [pytest.mark.full, pytest.mark.patience(300)]
ONE = "one.example.org"


def assert_took(seconds, began):
    assert seconds - 1 < time.monotonic() - began < seconds + scaled(10)


def await_end(connection, seconds, began):
    """Of a connection on which nothing more is to come."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    poller.poll(1000 * (seconds + scaled(10)))
    assert_took(seconds, began)


def test_an_idle_connection_to_the_http_port(new_daemon):
    daemon = with_http(new_daemon(start=False, images=False)).start()
    with contextlib.closing(http.client.HTTPConnection(daemon.http, timeout=scaled(20))) as client:
        client.request("GET", "/v1/ping")
        assert client.getresponse().read() == b'"pong"'
        await_end(client.sock, 60, time.monotonic())
        assert client.sock.recv(1) == b""


def test_an_opening_and_a_next_request_under_rules_by_name(inside):
    box, began = inside(allow=[ONE]), time.monotonic()
    unannounced = box.connect(WEB, 443)
    await_end(unannounced, 3, began)
    assert_reset(unannounced)

    assert box.resolve(ONE) == WEB
    began = time.monotonic()
    silent, idle = box.connect(WEB, 443), http.client.HTTPConnection(ONE)
    idle.sock = box.connect(WEB, 80)
    idle.request("GET", "/")
    assert idle.getresponse().read() == f"{ONE} /".encode()
    await_end(silent, 60, began)
    assert_reset(silent)
    await_end(idle.sock, 120, began)
    with contextlib.suppress(ConnectionResetError):
        assert idle.sock.recv(1) == b""


def test_a_create_by_e2b_that_finds_no_room(new_cluster):
    cluster = new_cluster(1)
    front = with_http(cluster.prepare(front_only=True)).start()
    cluster.settle().client.nodes.Drain(node=cluster.workers[0].node_id)
    began = time.monotonic()
    response = get(front, "/sandboxes", method="POST")
    assert response.status == 503, response.body
    assert_took(50, began)


def test_a_credential_helper_that_does_not_answer(daemon, scratch):
    helper = scratch / "docker-credential-silent"
    helper.write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    helper.chmod(0o755)
    (scratch / "config.json").write_text(json.dumps({"credHelpers": {"127.0.0.1:1": "silent"}}))
    env, began = daemon.env | {"DOCKER_CONFIG": str(scratch), "PATH": str(scratch)}, time.monotonic()
    done = daemon.dsec("image", "pull", "127.0.0.1:1/a", env=env, check=False, text=True, timeout=scaled(200))
    assert done.returncode == 1 and f"120 s for {helper.name}" in done.stderr, done.stderr
    assert_took(120, began)


@pytest.mark.patience(1200)
def test_an_import_whose_client_falls_silent(new_daemon):
    daemon, began = new_daemon(images=False), time.monotonic()
    method = functools.partial(daemon.client.images.Import, seconds=1000)
    stream = Stream(method, pb.ImportRequest, start=pb.ImportStart(name="silent"))
    with refused("ETIMEDOUT", "stopped sending"):
        list(stream.call)
    assert_took(15 * 60, began)
    eventually(lambda: not daemon.staged_files(), "the import's files to go")
    assert not daemon.client.list_images()
