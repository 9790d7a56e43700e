"""A fault of the platform gives a call the right result all the same, or is blamed on the platform."""

import concurrent.futures
import contextlib
import hashlib
import os
import random
import re
import signal
import time

import grpc
import pytest

from harness import calls, host
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.endings import DISK_FULL, OUT_OF_MEMORY, OUTPUT_LIMIT, PROCESS_LIMIT, TIMED_OUT, exited, signaled
from harness.runners import AWAIT_RELEASE, WAYS, Runner, proven_daemon
from harness.settings import KIB, MIB, SEED, eventually, in_full, scaled, scaled_ms

VICTIMS = [
    (way, part)
    for way in WAYS
    for part in ("steward", "warden", "init", "zygote")
    if (way, part) != ("executed", "zygote")
]
HELD = f"print('before', flush=True); open('log', 'a').write('once')\n{AWAIT_RELEASE}print('after', input())"


@pytest.fixture(scope="module")
def node(scratch_root, stock_images):
    with proven_daemon(scratch_root, stock_images, "--max-workers", "1") as daemon:
        yield daemon


def start_held(runner):
    """A call that waits for SIGUSR1, and its process."""
    eventually(lambda: not runner.held(), "earlier calls' processes to go")
    running = calls.Batch(runner.client, [runner.task(HELD, stdin="input", fetch=["log"])])
    (process,) = eventually(runner.held, "the call to start")
    return running, process


def await_next_process(runner):
    lasting = {process.pid for process in runner.parts().values()}
    everyone = runner.daemon.worker_processes
    (waiting,) = eventually(lambda: [each for each in everyone() if each.pid not in lasting], "the next process")
    return waiting


@pytest.mark.parametrize(("way", "victim"), VICTIMS)
def test_a_worker_that_dies_while_idle_costs_nothing(node, way, victim):
    runner = Runner(node, way)
    steward = runner.warm()
    runner.parts()[victim].kill()
    assert runner.call("print(input())", stdin="right").text() == "right"
    assert runner.steward() != steward


@pytest.mark.parametrize("way", WAYS)
def test_the_death_of_the_process_that_waits_for_the_next_call_is_not_that_calls_result(node, way):
    runner = Runner(node, way)
    runner.warm()
    waiting = await_next_process(runner)
    waiting.kill()
    eventually(lambda: waiting.pid not in {process.pid for process in node.worker_processes()}, "it to die")
    assert runner.call("print(input())", stdin="right").text() == "right"


@pytest.mark.parametrize(
    ("way", "victim"), [pytest.param(*case, marks=[pytest.mark.in_guest] * ("steward" in case)) for case in VICTIMS]
)
def test_a_call_whose_worker_dies_starts_afresh(node, way, victim):
    runner = Runner(node, way)
    running, first = start_held(runner)
    runner.parts()[victim].kill()
    (second,) = eventually(lambda: [held for held in runner.held() if held.pid != first.pid], "a second attempt")
    second.kill(signal.SIGUSR1)
    outcome = running.finish()[0].one()
    assert (outcome.text(), outcome.files, outcome.attempts) == ("before\nafter input", {"log": b"once"}, 2)
    eventually(lambda: not runner.held(), "the first attempt's process to go")


@pytest.mark.parametrize(("way", "victim"), [("forked", "init"), *in_full(("forked", "zygote"), ("executed", "init"))])
def test_a_call_whose_workers_keep_dying_blames_the_platform(node, way, victim):
    runner = Runner(node, way)
    running, _ = start_held(runner)
    spoiled = set()

    def spoil():
        for process in runner.held():
            if process.pid not in spoiled:
                spoiled.add(process.pid)
                runner.parts()[victim].kill()
        return finishing.done()

    with concurrent.futures.ThreadPoolExecutor() as threads:
        finishing = threads.submit(running.finish)
        eventually(spoil, "the node to give up", 60)
    outcome = finishing.result()[0].one()
    assert (outcome.blame, outcome.exit_code, outcome.attempts) == (pb.BLAME_PLATFORM, 125, len(spoiled))
    assert runner.call("print('next')").text() == "next"


def test_a_call_that_ended_in_time_is_no_timeout_however_late_its_forker_says_so(node):
    runner = Runner(node, "forked")
    runner.warm()
    zygote = runner.parts()["zygote"]
    await_next_process(runner)
    zygote.kill(signal.SIGSTOP)
    try:
        running = calls.Batch(runner.client, [runner.task("print('in time')", timeout_ms=1000)])
        time.sleep(1.5)
    finally:
        zygote.kill(signal.SIGCONT)
    assert running.finish()[0].one().text() == "in time"


def test_a_call_ends_when_its_caller_goes_away(node):
    runner = Runner(node, "forked")
    running, _ = start_held(runner)
    running.cancel()
    eventually(lambda: not runner.held(), "the call's process to go")
    assert runner.call("print('next')").text() == "next"


@pytest.mark.parametrize("number", [signal.SIGKILL, *in_full(signal.SIGTERM)])
def test_the_daemons_end_gives_no_result_and_takes_the_workers_along(node, number):
    runner = Runner(node, "forked")
    running, _ = start_held(runner)
    node.stop(number)
    try:
        node.await_no_workers()
    finally:
        node.start()
    with pytest.raises((grpc.RpcError, calls.TaskFailed)):
        running.finish()[0].one()
    assert runner.call("print('next')").text() == "next"


DATA = random.Random(SEED).randbytes(3 * MIB)
CHECKSUM = f"{hashlib.sha256(DATA).hexdigest()}  /data"
PACKS = "packs/"


def shell(script, **fields):
    return calls.task(script, image="data", language="bash", **fields)


@pytest.fixture
def new_reader(s3_double, new_daemon):
    """Makes a daemon whose warm worker needs the store, a test double, only to read /data."""
    bash = member("bin/bash", b'#!/bin/sh\nexec sh "$@"\n', mode=0o755)
    flags = ["--store", s3_double.url, "--spares", "0", "--max-workers", "1"]
    importer = new_daemon(*flags, images=False)
    importer.client.import_image("data", archive(*busybox_members(), bash, member("data", DATA)))

    def make(*more):
        daemon = new_daemon(*flags, *more, images=False)
        calls.batch(daemon.client, [shell("sha256sum /bin/busybox /etc/passwd /etc/group")])[0].one().ok()
        return daemon.client

    return make


def test_an_outage_of_the_store_does_not_use_up_a_calls_time(s3_double, new_reader):
    client = new_reader()
    with s3_double.fail(PACKS) as outage:
        running = calls.Batch(client, [shell("sha256sum /data", timeout_ms=scaled_ms(0.5))])
        outage.wait()
        time.sleep(scaled(1))
    assert running.finish()[0].one().text() == CHECKSUM


@pytest.mark.full
@pytest.mark.parametrize("fault", ["outage", "damage"])
def test_a_store_that_stays_broken_is_never_a_result(s3_double, new_reader, fault):
    client = new_reader("--store-patience", "2")
    whole = {key: s3_double.damage(key, "corrupt") for key in s3_double.keys(PACKS) if fault == "damage"}
    with s3_double.fail(PACKS) if fault == "outage" else contextlib.nullcontext():
        (answer,) = calls.batch(client, [shell("cat /data | sha256sum", timeout_ms=scaled_ms(0.5))])
    assert answer.error.name == "EIO" if answer.error else answer.one().blame == pb.BLAME_PLATFORM
    s3_double.objects.update(whole)
    assert calls.batch(client, [shell("sha256sum /data")])[0].one().text() == CHECKSUM


# Every call first shows that its root is clean, and soils it.
OPENING = """
assert not os.path.exists("/tmp/soiled") and len([name for name in os.listdir("/proc") if name.isdigit()]) == 2
write("/tmp/soiled", token := input())
print(token, flush=True)
"""
CAMPAIGN = [
    *[("", {}, exited(0))] * 4,
    ("assert False", {}, exited(1)),
    ("os.abort()", {}, signaled(6)),
    ("os.fork() or time.sleep(600); os.kill(-1, 9); os.kill(0, 9)", {}, signaled(9)),
    ("os.system('setsid sleep 600 & rm -r /etc')", {}, exited(0)),
    ("checked(libc.shmget(7, 4096, 0o3600))", {}, exited(0)),
    (
        "import socket; s = socket.create_server(('127.0.0.1', 8000)); socket.create_connection(s.getsockname())",
        {},
        exited(0),
    ),
    ("for _ in range(8): os.fork()\ntime.sleep(600)", {"max_processes": 12}, PROCESS_LIMIT),
    ("kept = [b'x' * (1 << 20) for _ in range(400)]", {"memory_bytes": 24 * MIB}, OUT_OF_MEMORY),
    ("while True: print('x' * 999)", {"output_bytes": 64 * KIB}, OUTPUT_LIMIT),
    ("write('file', 'x' * (2 << 20))", {"scratch_bytes": MIB}, DISK_FULL),
    ("os.kill(0, signal.SIGSTOP)", {"timeout_ms": scaled_ms(2)}, TIMED_OUT),
]


@pytest.mark.parametrize("count", [40, *in_full(1000)])
@pytest.mark.patience(900)
def test_a_campaign_of_hostile_and_ordinary_calls_gets_every_verdict_right(scratch_root, stock_images, rng, count):
    with proven_daemon(scratch_root, stock_images, "--call-slots", "3", "--max-workers", "6") as daemon:
        runners = [Runner(daemon, way) for way in WAYS]
        tasks, verdicts = [], []
        for number in range(count):
            code, limits, ending = rng.choice(CAMPAIGN)
            tasks.append(rng.choice(runners).task(OPENING + code, stdin=str(number), fetch=["/tmp/soiled"], **limits))
            verdicts.append((ending, b"%d" % number, {"/tmp/soiled": b"%d" % number}, 1))
        outcomes = [answer.one() for answer in calls.batch(daemon.client, tasks, seconds=800)]
        for outcome, verdict in zip(outcomes, verdicts, strict=True):
            assert (outcome.ending, outcome.stdout.partition(b"\n")[0], outcome.files, outcome.attempts) == verdict


@pytest.mark.parametrize("way", WAYS)
def test_calls_leave_no_descriptors_or_mounts_behind(node, way):
    runner = Runner(node, way)

    def holdings():
        """Taken during a call, when the worker is in the middle of nothing else."""
        running, process = start_held(runner)
        pids = {"dsecd": node.pid} | {name: part.pid for name, part in runner.parts().items()}
        counts = {f"descriptors of {name}": len(os.listdir(f"/proc/{pid}/fd")) for name, pid in pids.items()}
        counts |= {f"mounts of {name}": len(host.mounts(pid, "")) for name, pid in pids.items()}
        process.kill(signal.SIGUSR1)
        running.finish()[0].one().ok()
        return counts

    runner.warm()
    before = holdings()
    tasks = [runner.task(OPENING + code, stdin="x", fetch=["/tmp"], **limits) for code, limits, _ in CAMPAIGN[:-1]]
    # Those that cost a worker come first, so that the last worker has seen all the others.
    tasks.sort(key=lambda task: not re.search(b"shmget|socket", task.SerializeToString()))
    assert all(answer.one().attempts == 1 for answer in calls.batch(node.client, tasks))

    def growth():
        return {name: (before[name], count) for name, count in holdings().items() if count > before[name]}

    eventually(lambda: not growth(), lambda: f"these to fall back: {growth()}")
