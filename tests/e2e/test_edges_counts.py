"""The counts of docs/limits.md that fill a daemon: each is reached, and one more is refused."""

import collections
import contextlib
import signal

import pytest

from harness.api import bind_services
from harness.archives import archive, busybox_members, member
from harness.browser import Browser
from harness.client import failure_of, refused
from harness.metrics import with_http
from harness.settings import MIB, eventually, scaled

pytestmark = [pytest.mark.full, pytest.mark.patience(1800)]
DAY_MS = 86_400_000


def test_projects(new_daemon):
    """The root is one of them."""
    projects = new_daemon(images=False).client.projects
    for number in range(10_000 - 1):
        projects.Create(path=f"p{number}")
    with refused("EDQUOT", "10000 projects"):
        projects.Create(path="p0/more")
    assert len(projects.List().projects) == 250
    projects.Remove(path="p1")
    projects.Create(path="p0/more")


def test_tokens(new_daemon):
    client = new_daemon(images=False).client
    ids = [client.tokens.Create().token.id for _ in range(20_000)]
    team = client.make_project("team")
    with refused("EDQUOT", "20000 tokens"):
        team.tokens.Create()
    assert len(client.tokens.List().tokens) == len(client.projects.Audit().entries) == 1000
    client.tokens.Revoke(id=ids[0])
    team.tokens.Create()


def test_leases(new_daemon):
    client = new_daemon(images=False).client
    for number in range(4096):
        client.jobs.Open(name=f"j{number}", lease_ms=DAY_MS)
    team = client.make_project("team")
    with refused("ENOSPC", "4096 jobs"):
        team.jobs.Open(name="more")
    client.jobs.Open(name="j1")
    client.jobs.Kill(name="j0")
    assert len(client.jobs.List(include_ended=True).jobs) == 4096
    team.jobs.Open(name="more")
    assert len(client.jobs.List(include_ended=True).jobs) == 4095


@pytest.mark.parametrize(
    "service, project, most",
    [("projects", "/", 2048), ("jobs", "/", 2048), ("sandboxes", "/unknown", 4096)],
    ids=["about projects", "about jobs", "for a project to be looked up"],
)
def test_calls_that_wait_for_etcd(etcd, new_daemon, service, project, most):
    """They are sent while the daemon is stopped, so that all have come before it gives up on etcd for the first."""
    daemon = new_daemon("--etcd", etcd.url, images=False)
    method, metadata = bind_services(daemon.client.channel)[service]["List"], daemon.client.within(project).metadata
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        etcd.freeze()
        calls = [method.call.future(method.request_type(), scaled(120), metadata) for _ in range(most + 1)]
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: any(call.done() for call in calls), "one call to be refused")
    etcd.thaw()
    failures = [failure_of(error) for call in calls if (error := call.exception())]
    assert [str(most) in message for name, message in failures if name == "EAGAIN"] == [True]
    assert {name for name, _ in failures} <= {"EAGAIN", "EHOSTDOWN", "ENOENT"}


def build(client, text):
    return client.builds.Build(name="built", dockerfile=text.encode(), memory_bytes=256 * MIB, seconds=600)


def test_builds_at_once(new_daemon):
    daemon, running = new_daemon(), []
    for _ in range(64):
        running.append(build(daemon.client, "FROM busybox\nRUN expr 6 \\* 7; sleep 600"))
        assert any(b"42" in answer.output for answer in running[-1])
    with refused("EAGAIN", "64 builds"):
        list(build(daemon.client, "FROM busybox"))
    for call in running:
        call.cancel()
    daemon.await_empty()
    assert list(build(daemon.client, "FROM busybox"))[-1].image.name == "built"


def test_matches_of_a_wildcard(new_daemon):
    """A second source that is missing ends the build before it copies what the first has matched."""
    client, names = new_daemon().client, [*(f"d/a{number}" for number in range(65_536)), "d/b"]
    client.import_image("many", archive(*busybox_members(), *(member(name, b"") for name in names)))
    with refused("ENOENT", "/missing"):
        list(build(client, "FROM busybox\nCOPY --from=many /d/a* /missing /out/"))
    with refused("E2BIG", "65536 files"):
        list(build(client, "FROM busybox\nCOPY --from=many /d/* /missing /out/"))


@pytest.fixture
def browser(tmp_path):
    with contextlib.closing(Browser(tmp_path)) as made:
        yield made


def test_projects_whose_leases_the_dashboard_shows(new_daemon, browser):
    """The token's own project is one of them."""
    daemon = with_http(new_daemon(start=False)).start()
    for number in range(20):
        team = daemon.client.make_project(f"p{number}")
        team.jobs.Open(name=f"j{number}", lease_ms=DAY_MS)
        team.create("busybox", job=f"j{number}")
    browser.open(daemon)
    browser.await_text("#jobs .pager", "1–10 of 20")
    rows = browser.rows("#jobs")
    browser.click("#jobs button", "Next")
    browser.await_text("#jobs .pager", "11–20 of 20")
    assert collections.Counter(row[2] for row in rows + browser.rows("#jobs")) == {"active": 19, "–": 1}


# One node keeps too few sandboxes, so this double of the list gives the page `window.total` of them.
LIST_DOUBLE = """
const real = window.fetch;
window.fetch = async (url, options) => {
  if (!url.startsWith("api/sandboxes?")) return real(url, options);
  const first = Number(new URLSearchParams(url.split("?")[1]).get("page")), end = Math.min(first + 1000, window.total);
  const row = (_, n) => [`s${first + n}`, "running", "/", "", "base", "container", "", "", 0, 0, 0];
  const rows = Array.from({ length: end - first }, row);
  return new Response(JSON.stringify({ rows, next: end < window.total ? String(end) : "", unreachable_nodes: 0 }));
};
"""


def test_sandboxes_that_the_dashboard_lists(new_daemon, browser):
    browser.open(with_http(new_daemon(start=False, images=False)).start())
    browser.script(f"window.total = 100000; {LIST_DOUBLE}")
    browser.await_text("#sandboxes .pager", "of 100,000")
    assert browser.texts("#partial") == [""]
    browser.script("window.total = 100001")
    browser.await_text("#partial", "Only the first 100,000 are listed")
    assert "of 100,000" in browser.texts("#sandboxes .pager")[0]
