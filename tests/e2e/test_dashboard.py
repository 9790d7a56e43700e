"""The dashboard, in Chromium."""

import contextlib
import json
import re
import signal

import pytest

from harness.api import pb
from harness.browser import Browser
from harness.metrics import get, with_http
from harness.settings import eventually, in_full

MARKUP = '<img src=x onerror="window.pwned=1"><script>window.pwned=1</script>&amp;\''


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("browser"))) as made:
        yield made


@pytest.fixture
def browser(chromium):
    chromium.complaints()
    yield chromium
    chromium.driver.get("about:blank")


@pytest.fixture
def served(new_daemon):
    return with_http(new_daemon(start=False)).start()


def test_no_data_comes_without_a_token_or_from_another_project(served):
    team, others = served.client.make_project("team"), served.client.make_project("others")
    own, foreign, token = team.create("busybox"), others.create("busybox"), team.tokens.Create().secret
    paths = ["nodes", "jobs", "sandboxes", f"sandboxes/{own.id}", f"sandboxes/{own.id}/journal"]
    for given, status in (("", 401), ("wrong", 401), (token, 200)):
        assert [get(served, f"/dashboard/api/{path}", given).status for path in paths] == [status] * len(paths)
    assert [row[0] for row in json.loads(get(served, "/dashboard/api/sandboxes", token).body)["rows"]] == [own.id]
    hidden = [f"sandboxes/{foreign.id}", f"sandboxes/{foreign.id}/journal", "jobs?project=/others", "jobs?project=/"]
    assert [get(served, f"/dashboard/api/{path}", token).status for path in hidden] == [404, 404, 403, 403]
    odd = ["sandboxes?page=x", "sandboxes/%ff", f"sandboxes/{own.id}/journal?after=-1", "jobs?project=%00%0a", "none"]
    assert all(get(served, f"/dashboard/api/{path}").status in (400, 404) for path in odd)
    assert get(served, "/dashboard/", method="POST").status == 405
    assert "default-src 'none'" in get(served, "/dashboard/", "").headers["Content-Security-Policy"]


def test_signing_in_and_out_and_a_daemon_that_goes_away(served, browser):
    browser.open(served, "wrong")
    browser.await_text("#trouble", "token")
    browser.sign_in(served.token)
    browser.await_text("#nodes", served.node_id)
    served.stop(signal.SIGKILL)
    browser.await_text("#trouble", "does not answer")
    sandbox = served.start().client.create("busybox")
    browser.await_text("#sandboxes", sandbox.id)
    eventually(lambda: browser.texts("#trouble") == [""], "the warning to go")
    browser.click("button", "Sign out")
    eventually(lambda: sandbox.id not in browser.driver.page_source, "the page to be emptied")
    assert browser.script("return sessionStorage.length") == 0


def test_a_cluster_shows_its_nodes_jobs_and_live_charts(etcd, new_cluster, browser):
    cluster = new_cluster(2, etcd=etcd)
    front = with_http(cluster.prepare(front_only=True)).start()
    team = cluster.settle().nodes[-1].client.make_project("team")
    team.jobs.Open(name="run-7", lease_ms=600_000)
    lost = team.create("busybox", job="run-7")
    cluster.node_of(lost).agents()[0].kill()
    lost.wait()
    browser.open(front)
    browser.await_text("#nodes", "front-end")
    assert {row[0] for row in browser.rows("#nodes")} == {node.node_id for node in cluster.nodes}
    browser.await_text("#jobs", "active")
    assert [row[:3] + row[4:8] for row in browser.rows("#jobs")] == [["run-7", "/team", "active", "0", "0", "1", "1"]]
    team.create(job="run-7").out("python3 -c 'import json'")
    live = r"Create rate.*ready [\d.]+/s.*median [\d.]+ m?s.*page cache [\d.]+ [KM]iB.*of chunk reads [\d.]+%"
    eventually(lambda: re.search(live, browser.texts("#charts")[0]), lambda: browser.texts("#charts"))
    assert browser.texts("#totals strong") == ["3 of 3", "1", "2", "1", "1"]
    loaded = browser.script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(f"http://{front.http}/dashboard/") for url in loaded) and browser.complaints() == []
    cluster.nodes[0].kill()
    browser.await_text("#nodes tbody tr:first-child", "silent")
    browser.await_text("#partial", "1 of the nodes did not answer")


def test_a_sandbox_shows_its_cause_incidents_and_journal_as_text(served, browser):
    sandbox = served.client.create("busybox", labels={"note": MARKUP})
    sandbox.run(["mount", "-t", "absent", "none", "/tmp"])
    sandbox.run(["printf", "%s\\377\\033[2J\u202e", MARKUP])
    sandbox.out(["seq", "100000"])
    sandbox.write("/<b>", b"x")
    for number in range(50):
        sandbox.out(["echo", f"step {number}"])
    sandbox.kill()
    browser.open(served)
    browser.click("#sandboxes a", sandbox.id)
    browser.await_text("#detail", "1–50 of 54")
    browser.screenshot("sandbox")
    assert {"killed (caller)", f"note={MARKUP}"} <= set(browser.texts("dd"))
    assert {"admission", "images"} <= {row[0] for row in browser.rows("#detail")}
    assert ["syscall_refused", "mount", "1"] in [row[:3] for row in browser.rows("#detail")]
    _, hostile, long, *_ = browser.texts(".entry .output")
    assert hostile == f"{MARKUP}\ufffd\\u001b[2J\\u202e" and len(long) == 4096 and long.endswith("\n100000\n")
    assert "upload of 1 entries to /<b>" in browser.texts(".command")
    assert browser.script("return [window.pwned, document.querySelector('main img, main script, main b')]") == [
        None,
        None,
    ]
    browser.click("#detail button", "Next")
    browser.await_text("#detail", "51–54 of 54")
    assert browser.texts(".command")[-1] == "$ echo step 49" and browser.complaints() == []
    browser.script("location.hash = arguments[0]", f"sandbox={MARKUP.replace('&', '')}")
    browser.await_text("#detail", "Not found")
    assert browser.script("return window.pwned") is None


@pytest.mark.patience(600)
@pytest.mark.parametrize("count", [1100, *in_full(6000)])
def test_however_many_sandboxes_there_are_one_page_is_drawn(served, browser, count):
    for _ in range(count // 100):
        served.client.sandboxes.Kill(ids=[each.id for each in served.client.create_many(100, "busybox")])
    last = served.client.create("busybox", job="needle")
    browser.open(served)
    browser.await_text("#sandboxes .pager", f"1–25 of {count + 1:,}")
    assert browser.rows("#sandboxes")[0][0] == last.id and len(browser.texts("body *")) < 1000
    browser.click("#sandboxes button", "Next")
    browser.await_text("#sandboxes .pager", "26–50")
    browser.find("#filter").send_keys("needle")
    eventually(lambda: [row[0] for row in browser.rows("#sandboxes")] == [last.id], "the filter to apply")
    assert last.inspect().state == pb.SANDBOX_STATE_RUNNING and browser.complaints() == []
