"""Metrics, alert rules, the log, and where a create spent its time."""

import json
import re
import subprocess

import pytest

from harness import calls
from harness.api import pb
from harness.archives import archive, busybox_members
from harness.client import refused
from harness.metrics import Metrics, get, with_http
from harness.settings import REPOSITORY, eventually

PHASES = ["admission", "images", "queue", "instance", "agent", "record"]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def watched(new_daemon):
    return with_http(
        new_daemon("--log-format", "json", "--log-level", "debug", "--max-sandboxes", "4", start=False)
    ).start()


def test_metrics_count_what_happened_and_whose_doing_it_was(watched):
    client, before = watched.client, Metrics(watched)
    assert before("dsec_sandbox_endings_total", cause="platform_fault", blame="platform") == 0
    victim = client.create("busybox")
    cut_off = victim.start(["sh", "-c", "echo up; sleep 600"]).until(b"up")
    watched.agents()[0].kill()
    assert cut_off.finish().blame == pb.BLAME_PLATFORM == victim.wait().blame
    first, second, _ = client.create_many(3, "busybox")
    assert [first.run([name]).exit_code for name in ("true", "false", "absent")] == [0, 1, 127]
    calls.call_each(client, "print(1)", ["", ""])
    second.kill()
    with refused("ENOENT"):
        client.create("no-such-image")
    with refused("EAGAIN"):
        client.create_many(3, "busybox")

    m = Metrics(watched)
    promtool("check", "metrics", input=m.text)
    assert [m("dsec_creates_total", outcome=each) for each in ("ready", "fault", "rejected")] == [4, 0, 1]
    assert (m("dsec_creates_refused_total"), m("dsec_sandboxes"), m("dsec_admission", state="open")) == (3, 2, 1)
    assert m("dsec_sandbox_endings_total", cause="killed", blame="caller") == 1
    assert m("dsec_sandbox_endings_total", cause="platform_fault", blame="platform") == 1
    assert (m("dsec_exec_results_total"), m("dsec_exec_results_total", cause="exited")) == (4, 2)
    assert m("dsec_exec_results_total", blame="platform") == 1
    assert m("dsec_call_results_total", cause="exited", blame="workload") == 2
    assert m("dsec_create_duration_seconds_count") == m("dsec_create_duration_seconds_bucket", le="120") == 4
    assert m("dsec_create_duration_seconds_sum") == pytest.approx(m("dsec_create_phase_seconds_total"))
    assert m("dsec_info", node=watched.node_id) == 1


def test_metrics_need_a_token_that_may_read(watched):
    team = watched.client.make_project("team")
    reader, creator = (team.tokens.Create(rights=[right]).secret for right in (pb.RIGHT_READ, pb.RIGHT_CREATE))
    statuses = [get(watched, "/metrics", token).status for token in ("", "wrong", creator, reader)]
    assert statuses == [401, 401, 403, 200]


def test_the_alert_rules_fire_and_use_only_documented_metrics_that_exist(new_cluster):
    rules = REPOSITORY / "deploy/prometheus/alerts.yml"
    promtool("check", "rules", rules)
    promtool("test", "rules", REPOSITORY / "tests/data/alerts-test.yml")
    cluster = new_cluster(0)
    worker = with_http(cluster.prepare()).start()
    front = with_http(cluster.prepare(front_only=True)).start()
    cluster.settle()
    of_worker, of_front = Metrics(worker), Metrics(front)
    promtool("check", "metrics", input=of_front.text)
    assert of_front("dsec_cluster_nodes", state="alive") == 2
    assert set(re.findall(r"dsec_\w+", rules.read_text())) <= {name for name, _, _ in of_worker.samples}
    documented = set(re.findall(r"`((?:dsec|process)_\w+)", (REPOSITORY / "docs/monitoring.md").read_text()))
    assert documented == set(re.findall(r"^# TYPE (\w+)", of_worker.text, re.M))


def test_a_slow_store_shows_in_the_phase_of_images_and_in_the_cache(s3_double, new_daemon):
    importer = new_daemon("--store", s3_double.url, images=False)
    importer.client.import_image("busybox", archive(*busybox_members()))
    daemon = with_http(new_daemon("--store", s3_double.url, images=False, start=False)).start()
    with s3_double.fail(times=4):
        sandbox = daemon.client.create("busybox")
    times = sandbox.start_times()
    assert max(PHASES, key=lambda phase: getattr(times, f"{phase}_us")) == "images"
    assert Metrics(daemon)("dsec_create_phase_seconds_total", phase="images") == times.images_us / 1e6
    with s3_double.fail("packs/", times=2):
        sandbox.out(["sha1sum", "/bin/busybox"])
    m = Metrics(daemon)
    assert m("dsec_image_chunk_reads_total", cache="miss") > 0 < m("dsec_image_chunk_reads_total", cache="hit")
    assert 0 < m("dsec_store_failing_seconds_total") <= m("dsec_store_wait_seconds_total")


def test_a_creates_times_are_shown_and_outlast_a_restart(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create("busybox")
    times = json.loads(daemon.dsec("inspect", "--json", sandbox.id).stdout)["start_times"]
    assert list(times) == [f"{phase}_us" for phase in PHASES] and times["instance_us"] > 0 < times["record_us"]
    assert b"started in" in daemon.dsec("inspect", sandbox.id).stdout
    daemon.restart()
    assert sandbox.start_times().instance_us == times["instance_us"]


def test_each_line_of_the_log_is_json_whatever_a_caller_says(watched):
    sandbox = watched.client.create("busybox", job="run-1")
    sandbox.kill()
    with refused("ENOEXEC"):
        watched.client.create("busybox", argv=[b'"}\n{"level":"error\xff'])
    (pager,) = watched.helpers("dsec-pager")
    pager.kill()
    eventually(lambda: '"program":"dsec-keeper"' in watched.log(), watched.log)
    lines = {line["message"]: line for line in map(json.loads, watched.log().splitlines())}
    started, ended = lines["sandbox started"], lines["sandbox ended"]
    assert (started["sandbox"], started["job"], started["level"]) == (sandbox.id, "run-1", "debug")
    assert started["instance_us"] == sandbox.start_times().instance_us
    assert (ended["cause"], ended["blame"], lines["create failed"]["error"]) == ("killed", "caller", "ENOEXEC")


def test_by_default_only_the_platforms_endings_are_logged(new_daemon):
    daemon = new_daemon()
    lost = daemon.client.create("busybox")
    daemon.agents()[0].kill()
    lost.wait()
    killed = daemon.client.create("busybox")
    killed.kill()
    assert f"sandbox ended sandbox={lost.id} project=/ cause=platform_fault blame=platform" in daemon.log()
    assert killed.id not in daemon.log()
