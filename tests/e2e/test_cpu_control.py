"""The two classes, projects' shares and overload. These compare CPU times with each other, never with a clock."""

import json
import os
import shlex
import signal
import subprocess
import time

import pytest

from harness.api import pb
from harness.client import refused
from harness.endings import TIMED_OUT
from harness.settings import MIB, eventually, scaled
from harness.usage import SPINNER, await_usage, filler, starved, usage

CPUS = len(os.sched_getaffinity(0))


def spin(client, count, **fields):
    sandboxes = client.create_many(count, "busybox", **fields)
    for sandbox in sandboxes:
        sandbox.detach(SPINNER)
    return sandboxes


def used_by_each(*groups):
    def read():
        return [sum(usage(sandbox).cpu_ns for sandbox in group) for group in groups]

    before = read()
    time.sleep(4)
    return [now - then for now, then in zip(read(), before, strict=True)]


@pytest.mark.alone
@pytest.mark.in_guest
def test_best_effort_gives_way_and_its_timeout_blames_the_platform_under_400_percent(new_daemon):
    client = new_daemon().client
    victim = client.create("busybox")
    assert victim.run(SPINNER, timeout_ms=1000).ending == TIMED_OUT
    crowd = spin(client, 4 * CPUS)
    for outcome in (
        starved(lambda: victim.run(SPINNER, timeout_ms=2000)),
        starved(lambda: victim.shell(shlex.join(SPINNER), timeout_ms=2000)),
    ):
        assert outcome.ending == (pb.EXEC_CAUSE_TIMEOUT, pb.BLAME_PLATFORM, 124) and outcome.stalled_ns > 10**9
    (urgent,) = spin(client, 1, qos=pb.QOS_LATENCY)
    time.sleep(1)
    own, others = used_by_each([urgent], crowd)
    assert own > 2.5 * others / len(crowd)
    assert urgent.run(SPINNER, timeout_ms=1000).ending == TIMED_OUT


@pytest.mark.alone
@pytest.mark.in_guest
@pytest.mark.parametrize("control", ["on", pytest.param("off", marks=pytest.mark.full)])
def test_projects_get_equal_shares_however_many_sandboxes_they_have(new_daemon, control):
    daemon = new_daemon("--cpu-control", control)
    for path in ("/few", "/many", "/many/a", "/many/b"):
        daemon.client.make_project(path)
    few = spin(daemon.client.within("/few"), CPUS)
    many = [each for path in ("/many/a", "/many/b") for each in spin(daemon.client.within(path), 3 * CPUS)]
    if control == "on":
        eventually(lambda: daemon.node().usage.weight_changes >= len(few), "weights")
    time.sleep(3)
    of_few, of_many = used_by_each(few, many)
    # By their numbers it would be a sixth. The kernel balances processors only roughly, so it is not always one.
    assert (of_few > of_many / 3) == (control == "on")


@pytest.mark.alone
@pytest.mark.in_guest
def test_cores_follow_the_latency_class_s_demand(new_daemon):
    daemon = new_daemon()
    if CPUS < 2 or daemon.node().usage.core_scheduling:
        pytest.skip("no cores are set apart with one processor, or with core scheduling")
    other, urgent = daemon.client.create(), daemon.client.create(qos=pb.QOS_LATENCY)
    spinner = urgent.detach(SPINNER)
    eventually(lambda: daemon.node().usage.cores_apart == 1, "a core to be set apart")
    assert int(other.out("nproc")) < CPUS == int(urgent.out("nproc"))
    daemon.restart()
    eventually(lambda: daemon.node().usage.cores_apart == 1, "the next daemon to find the demand")
    urgent.signal(signal.SIGKILL, spinner)
    eventually(lambda: int(other.out("nproc")) == CPUS, "the core to be given back")
    assert "set apart for the latency class" in daemon.log()


def test_a_machine_has_its_class_across_a_pause(microvms, daemon, client):
    machine = client.create(backend="microvm", qos=pb.QOS_LATENCY)
    machine.pause()
    machine.out("true")
    (monitor,) = daemon.monitors()
    assert "/work/microvm-" in monitor.cgroups and "best-effort" not in monitor.cgroups
    await_usage(machine, lambda found: found.memory_bytes > MIB)


def test_usage_is_the_sandbox_s_own_and_shows_in_top(client, dsec):
    with refused("EINVAL", "qos"):
        client.create(qos=7)
    earlier = client.create(qos=pb.QOS_LATENCY)
    earlier.run(SPINNER, timeout_ms=500)
    await_usage(earlier, lambda found: found.cpu_ns > 10**7)
    earlier.kill()
    assert usage(earlier).cpu_ns > 10**7 and not earlier.inspect().HasField("usage")
    eventually(lambda: client.node().tearing_down == 0, "its cgroup to be free for the next")
    quiet = client.sandbox(dsec("create", "--qos", "latency", "base", text=True).stdout.strip())
    large, busy = client.create_many(2)
    large.detach(filler(64, "time.sleep(600)"))
    busy.detach(SPINNER)
    await_usage(large, lambda found: 64 * MIB < found.memory_bytes < 96 * MIB and found.millicpus == 0)
    await_usage(busy, lambda found: found.millicpus > 20)
    assert usage(quiet).cpu_ns < 10**7

    shown = json.loads(dsec("top", "--json").stdout)
    assert [each["id"] for each in shown["sandboxes"]] == [busy.id, large.id, quiet.id]
    assert shown["sandboxes"][2]["qos"] == "latency" and shown["nodes"][0]["usage"]["memory_bytes"] > 64 * MIB
    assert dsec("top", "--sort", "memory", "-n", "1", text=True).stdout.splitlines()[-1].startswith(large.id)
    assert b"neither latency nor best-effort" in dsec("create", "--qos", "fast", "base", check=False).stderr


def test_bench_runs_every_phase_and_leaves_nothing(client, daemon, dsec):
    flags = ["--count", "7", "--burst", "4", "--duration", "1s", "--load", "0.5"]
    report = json.loads(dsec("bench", "--json", *flags, "base", "busybox").stdout)
    assert [report[phase]["count"] for phase in ("create", "first", "heavy")] == [7, 7, 7] and report["took_turns"] > 0
    assert all(report[phase]["failed"] == report[phase]["faults"] == 0 for phase in ("first", "step", "heavy"))
    assert 0 < report["step"]["p50_ms"] <= report["step"]["p99_ms"] and client.ids() == []
    failing = dsec("bench", *flags, "--heavy", "none", "busybox", "missing", check=False, text=True)
    assert failing.returncode == 1 and "missing" in failing.stderr and "P99 MS" in failing.stdout
    with daemon.start_dsec("bench", "--count", "3", "busybox", stdout=subprocess.PIPE) as running:
        eventually(lambda: len(client.ids()) == 3, "its sandboxes")
        running.send_signal(signal.SIGINT)
        assert running.wait(scaled(20)) == -signal.SIGINT and client.ids() == []
