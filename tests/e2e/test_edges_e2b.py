"""The limits of E2B's protocol in docs/limits.md, each at its edge and one step past it."""

import base64
import contextlib
import glob
import hashlib
import json
import time
import urllib.parse

import pytest

from harness import host
from harness.daemon import Daemon
from harness.e2b import Gateway
from harness.settings import MIB, eventually

pytestmark = pytest.mark.patience(900)


@pytest.fixture
def gateway(scratch, stock_images):
    """A new one for each test, since most of these limits are counts that a daemon keeps."""
    with contextlib.closing(Gateway(Daemon(scratch, images=stock_images))) as made:
        yield made


def create(gateway):
    """A sandbox as E2B describes it, and a handle on it."""
    described = gateway.create(templateID="busybox", timeout=3600)
    return described, gateway.daemon.client.sandbox(described["sandboxID"])


def filesystem(gateway, sandbox, method, **fields):
    path, token = f"/filesystem.Filesystem/{method}", sandbox["envdAccessToken"]
    return gateway.request("POST", path, fields, seconds=300, X_Access_Token=token)


def taken(reply, status=200):
    assert reply[0] == status, reply[1][:500]
    return json.loads(reply[1] or "null")


def assert_refused(reply, status, words):
    assert words in taken(reply, status)["message"]


def test_a_body_a_timeout_and_the_number_of_forks(gateway):
    body = json.dumps({"templateID": "busybox", "allow_internet_access": False}).encode()
    path = f"/sandboxes/{taken(gateway.request('POST', '/sandboxes', body.ljust(2 * MIB)), 201)['sandboxID']}"
    assert_refused(gateway.request("POST", "/sandboxes", body.ljust(2 * MIB + 1)), 413, "2 MiB")
    gateway.create(templateID="busybox", timeout=30 * 86_400)
    assert_refused(gateway.request("POST", f"{path}/timeout", {"timeout": 30 * 86_400 + 1}), 400, "timeout")
    assert_refused(gateway.request("POST", f"{path}/fork", {"count": 101}), 400, "count")
    taken(gateway.request("POST", "/sandboxes/none/fork", {"count": 100}), 404)


@pytest.mark.full
def test_a_page_of_a_list(gateway):
    gateway.daemon.client.create_many(101, "busybox")
    assert [len(taken(gateway.request("GET", f"/v2/sandboxes?limit={n}"))) for n in (100, 101)] == [100, 100]


@pytest.mark.full
def test_files_in_one_upload(gateway):
    sandbox, inside = create(gateway)

    def upload(count):
        part = '--cut\r\nContent-Disposition: form-data; name="file"; filename="/d/{}"\r\n\r\nx\r\n'
        body = "".join(map(part.format, range(count))) + "--cut--\r\n"
        headers = {"Content_Type": "multipart/form-data; boundary=cut", "X_Access_Token": sandbox["envdAccessToken"]}
        return gateway.request("POST", "/files", body.encode(), seconds=400, **headers)

    assert len(taken(upload(10_000))) == 10_000
    assert_refused(upload(10_001), 413, "10000 files")
    assert inside.read("/d/9999") == b"x" and inside.run(["test", "-e", "/d/10000"]).exit_code == 1


@pytest.mark.full
def test_entries_in_one_listing(gateway):
    sandbox, inside = create(gateway)
    for first in range(0, 100_000, 10_000):
        inside.out(["sh", "-c", f"mkdir -p /d && cd /d && seq {first} {first + 9999} | xargs touch"])
    assert len(taken(filesystem(gateway, sandbox, "ListDir", path="/d"))["entries"]) == 100_000
    inside.touch("/d/more")
    assert_refused(filesystem(gateway, sandbox, "ListDir", path="/d"), 400, "100000 entries")


def watch(gateway, sandbox):
    return filesystem(gateway, sandbox, "CreateWatcher", path="/tmp")


def test_watchers_of_one_sandbox(gateway):
    (sandbox, _), (other, _) = create(gateway), create(gateway)
    watchers = [taken(watch(gateway, sandbox)) for _ in range(32)]
    assert_refused(watch(gateway, sandbox), 429, "32 for one sandbox")
    taken(watch(gateway, other))
    taken(filesystem(gateway, sandbox, "RemoveWatcher", **watchers[0]))
    eventually(lambda: watch(gateway, sandbox)[0] == 200, "room for another watcher")


@pytest.mark.full
def test_watchers_of_one_daemon(gateway):
    *sandboxes, last = (create(gateway)[0] for _ in range(33))
    for sandbox in sandboxes * 32:
        taken(watch(gateway, sandbox))
    assert_refused(watch(gateway, last), 429, "1024 watchers")


def test_events_that_wait_for_a_poll(gateway):
    """Each counts as 512 bytes and its name. The one that passes the limit is the last to be told."""
    sandbox, inside = create(gateway)
    watcher, fitting = taken(watch(gateway, sandbox)), MIB // (512 + len("1000"))

    def poll():
        return filesystem(gateway, sandbox, "GetWatcherEvents", **watcher)

    def is_watching():
        descriptors = (path for each in gateway.daemon.processes() for path in glob.glob(f"/proc/{each.pid}/fd/*"))
        return any("inotify" in host.link(path) for path in descriptors)

    assert taken(poll()) == {"events": []} and is_watching()
    inside.out(["sh", "-c", f"cd /tmp && mkdir $(seq 1000 {1000 + fitting + 1})"])
    eventually(lambda: not is_watching(), "the watch to end")
    assert len(taken(poll())["events"]) == fitting + 1
    assert_refused(poll(), 400, "faster than the watcher was polled")


@pytest.mark.full
def test_access_tokens_that_can_sign(gateway):
    (signer, _), (other, _) = create(gateway), create(gateway)
    digest = hashlib.sha256(f"/etc/passwd:read::{signer['envdAccessToken']}".encode()).digest()
    query = urllib.parse.urlencode({"path": "/etc/passwd", "signature": b"v1_" + base64.b64encode(digest)[:-1]})

    def give_out_a_token():
        taken(gateway.request("POST", f"/sandboxes/{other['sandboxID']}/connect", {}))

    for _ in range(1024 - 2):
        give_out_a_token()
    assert gateway.request("GET", f"/files?{query}")[0] == 200
    give_out_a_token()
    assert_refused(gateway.request("GET", f"/files?{query}"), 401, "lately")


def request_build(gateway):
    return gateway.request("POST", "/v3/templates", {"name": "built"})


def build_status(gateway, build_id, offset=0):
    return gateway.request("GET", f"/templates/built/builds/{build_id}/status?logsOffset={offset}")


@pytest.mark.full
def test_records_of_builds_give_way_only_after_a_minute(gateway):
    began = time.monotonic()
    first, *_ = (taken(request_build(gateway), 202)["buildID"] for _ in range(512))
    assert_refused(request_build(gateway), 503, "512 builds")
    eventually(lambda: request_build(gateway)[0] == 202, "the oldest record to give way", 90)
    assert time.monotonic() - began > 59
    assert_refused(build_status(gateway, first), 404, "no such build")


@pytest.mark.full
def test_lines_of_a_builds_log(gateway):
    def log_of(command):
        build_id, lines = taken(request_build(gateway), 202)["buildID"], []
        plan = {"fromTemplate": "base", "steps": [{"type": "RUN", "args": [command]}]}
        taken(gateway.request("POST", f"/v2/templates/built/builds/{build_id}", plan), 202)
        eventually(lambda: taken(build_status(gateway, build_id))["status"] != "building", "the build to end", 120)
        while entries := (page := taken(build_status(gateway, build_id, len(lines))))["logEntries"]:
            lines += [entry["message"] for entry in entries]
        assert page["status"] == "ready", page
        return lines

    room = 4000 - len(log_of("true"))
    assert log_of(f"seq {room}")[3999:] == [str(room)]
    assert log_of(f"seq {room + 1}")[3999:] == [str(room), "the rest of the log is left out"]
