"""A node that runs short of memory. Each daemon has a small budget, which the kernel enforces."""

import os
import signal
import time

import pytest

from harness import archives, host
from harness.api import pb
from harness.client import refused
from harness.endings import ENDED_BY_PLATFORM, exited
from harness.settings import MIB, eventually, scaled_ms
from harness.usage import await_usage, filler, usage

pytestmark = pytest.mark.patience(400)
WAIT = "sys.stdin.readline()"


def hold(sandbox, mebibytes):
    return sandbox.start(filler(mebibytes, WAIT), open_stdin=True).until(b"full\n")


def let_go(running):
    running.send(input=b"\n")
    return running.finish()


@pytest.mark.alone
@pytest.mark.parametrize("control", ["on", "off"])
def test_sixteen_tasks_that_each_want_an_eighth_all_finish_only_under_control(new_daemon, control):
    daemon = new_daemon("--memory-budget", "2G", "--memory-control", control)
    sandboxes = daemon.client.create_many(16, memory_bytes=1280 * MIB)
    running = [sandbox.start(filler(250, "time.sleep(1)")) for sandbox in sandboxes]
    outcomes = [each.finish() for each in running]
    counts = daemon.node().usage
    if control == "off":
        assert any(each.ending == (pb.EXEC_CAUSE_OUT_OF_MEMORY, pb.BLAME_PLATFORM, 137) for each in outcomes)
        assert counts.freezes == 0
        return
    assert [each.ending for each in outcomes] == [exited(0)] * 16
    assert counts.freezes >= 8 and counts.evictions == 0 and any(each.paused_ns > 10**9 for each in outcomes)
    assert daemon.log().count("is frozen at") == counts.freezes


@pytest.mark.in_guest
@pytest.mark.parametrize("restart", [False, True])
def test_a_task_waits_for_another_and_its_timeout_stands_still(new_daemon, restart):
    daemon = new_daemon("--memory-budget", "640M")
    first, second = daemon.client.create_many(2, max_pause_ms=200)
    holder = hold(first, 380)
    time.sleep(1)
    # A process in the background, of which no request tells the node.
    code = filler(300)[2].replace("held =", "time.sleep(3); held =")
    waiter = second.detach(["python3", "-c", code], timeout_ms=scaled_ms(5))
    await_usage(second, lambda found: found.held)
    with refused("EAGAIN", "waiting for memory"):
        daemon.client.create()
    assert daemon.node().admission == pb.ADMISSION_PRESSED and second.inspect().state == pb.SANDBOX_STATE_RUNNING
    if restart:
        daemon.restart(signal.SIGKILL)
        holder = first.attach(holder.id)
    await_usage(second, lambda found: found.held_ms > (100 if restart else 3000))
    assert let_go(holder).ending == exited(0)
    result = second.await_result(waiter)
    assert (result.cause, result.exit_code) == (pb.EXEC_CAUSE_EXITED, 0) and result.paused_ns > 0
    eventually(lambda: daemon.node().admission == pb.ADMISSION_OPEN, "the node to open again")


@pytest.mark.in_guest
def test_one_that_can_never_fit_is_evicted_and_the_others_go_on(new_daemon):
    daemon = new_daemon("--memory-budget", "512M")
    neighbour, hog = daemon.client.create_many(2)
    assert neighbour.shell("kept=yes").ok() == b""
    outcome = hog.run(filler(1000))
    ending = hog.wait()
    assert (outcome.ending, outcome.sandbox_cause) == (ENDED_BY_PLATFORM, pb.SANDBOX_CAUSE_EVICTED)
    assert (ending.cause, ending.blame) == (pb.SANDBOX_CAUSE_EVICTED, pb.BLAME_PLATFORM) and "MiB" in ending.detail
    assert neighbour.shell("echo $kept").ok() == b"yes\n" and daemon.node().usage.evictions == 1


def test_the_latency_class_is_never_frozen_and_is_evicted_last(new_daemon):
    daemon = new_daemon("--memory-budget", "1G")
    urgent, other = daemon.client.create(qos=pb.QOS_LATENCY), daemon.client.create()
    hold(other, 300)
    gently = "import time; held = [time.sleep(0.004) or b'x' * 2**20 for _ in range(800)]"
    outcome = urgent.run(["python3", "-c", gently])
    assert outcome.ending == exited(0) and outcome.paused_ns == 0 and usage(urgent).held_ms == 0
    assert other.wait().cause == pb.SANDBOX_CAUSE_EVICTED


def test_a_machine_is_paused_to_disk_and_comes_back_by_itself(microvms, new_daemon):
    daemon = new_daemon("--memory-budget", "1G")
    machine = daemon.client.create(backend="microvm", memory_bytes=512 * MIB, max_pause_ms=200)
    container = daemon.client.create()
    in_machine = hold(machine, 300)
    in_container = hold(container, 750)
    machine.await_pause_cause("pressure")
    assert let_go(in_container).ending == exited(0) and let_go(in_machine).ending == exited(0)
    counts = daemon.node().usage
    assert (counts.machine_pauses, counts.evictions, counts.held) == (1, 0, 0)


def test_admission_goes_by_use_and_counts_those_just_admitted(new_daemon):
    daemon = new_daemon("--memory-budget", "512M", "--max-memory-use", "50")
    client = daemon.client
    with refused("EAGAIN", "no room for 300 more"):
        client.create_many(300, "busybox", memory_bytes=64 << 30)
    sandbox = client.create(memory_bytes=64 << 30)
    holder = hold(sandbox, 200)
    await_usage(sandbox, lambda found: found.memory_bytes > 200 * MIB)
    fresh = client.create_many(30, "busybox")
    with refused("EAGAIN", "no room for 35 more"):
        client.create_many(35, "busybox")
    client.sandboxes.Kill(ids=[each.id for each in fresh])
    second = hold(sandbox, 70)
    eventually(lambda: daemon.node().admission == pb.ADMISSION_PRESSED, "the node to close")
    with refused("EAGAIN", "--max-memory-use"):
        client.create()
    assert let_go(holder).ok() == let_go(second).ok()
    eventually(lambda: daemon.node().admission == pb.ADMISSION_OPEN, "the node to open again")
    assert client.create().out("echo ok") == "ok" and daemon.node().usage.refusals == 336


def test_a_cluster_places_around_a_node_that_is_pressed(new_cluster):
    cluster = new_cluster(2, flags=["--memory-budget", "512M", "--max-memory-use", "30"])
    full, other = cluster.workers
    hold(cluster.client.create(constraints=full.only), 200)
    eventually(lambda: other.view()[full.node_id].admission == pb.ADMISSION_PRESSED, "the news")
    assert {cluster.node_of(each) for each in full.client.create_many(8, "busybox")} == {other}


@pytest.mark.in_guest
def test_an_idle_sandbox_s_cache_is_taken_before_the_budget_is_reached(new_daemon):
    """It is not cache that makes the node short, since some machines drop cache by themselves."""
    daemon = new_daemon("--memory-budget", "256M")
    sandbox, holder = daemon.client.create(), daemon.client.create()
    sandbox.out("head -c 24M /dev/zero > /file; sync /file")
    running = hold(holder, 205)
    eventually(lambda: "from idle sandboxes" in daemon.log(), "the node to take some", 40)
    await_usage(sandbox, lambda found: found.cache_bytes < 22 * MIB, 40)
    assert daemon.node().usage.reclaimed_bytes > 0
    assert let_go(running).ending == exited(0) and sandbox.out("wc -c < /file") == str(24 * MIB)


def test_usage_shows_when_the_kernel_has_taken_an_idle_sandbox_s_cache(new_daemon):
    daemon = new_daemon()
    sandbox = daemon.client.create()
    sandbox.out("head -c 200M /dev/zero > /file; sync /file")
    await_usage(sandbox, lambda found: found.cache_bytes > 40 * MIB)
    time.sleep(7)  # until the node no longer watches it
    (path,) = daemon.state.glob("sandboxes/*/upper/file")

    def is_dropped(found):
        """The kernel passes over pages that are busy, so it is asked again."""
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return found.cache_bytes < 20 * MIB

    with path.open() as file:
        await_usage(sandbox, is_dropped)


def test_a_layer_that_others_keep_hot_and_locked_leaves_its_first_reader_its_whole_limit(new_daemon, rng):
    client = new_daemon().client
    client.import_image("data", archives.archive(archives.member("data", rng.randbytes(96 * MIB))))
    first, other = client.create(layers=["data"], memory_bytes=128 * MIB), client.create(layers=["data"])
    first.out("cat /data > /dev/null")
    await_usage(first, lambda found: found.cache_bytes > 90 * MIB)
    code = """
import ctypes, mmap, os
data = mmap.mmap(os.open("/data", 0), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
(start,) = (int(line.split("-")[0], 16) for line in open("/proc/self/maps") if line.endswith(" /data\\n"))
for at in range(0, len(data), 4 << 20):
    if os.fork() == 0:
        lock = lambda size: ctypes.CDLL(None).mlock(ctypes.c_void_p(start + at), size)
        assert lock(4 << 20) < 0 and lock(64 << 10) == 0
        os.write(1, b"locked\\n")
        os.read(os.pipe()[0], 1)
while True:
    sum(data[at] for at in range(0, len(data), 4096))
"""
    other.start(["python3", "-c", code]).until(b"locked\n" * 24)
    assert first.run(filler(110)).ending == exited(0)


@pytest.mark.parametrize("setting", ["0", "1"])
def test_containers_offer_their_pages_only_where_ksm_runs(new_daemon, scratch, setting):
    """A file stands in for the machine's setting, which is left alone."""
    if "ksm_merge_any" not in host.read("/proc/self/ksm_stat"):
        pytest.skip("this kernel does not say whether a process offers its pages")
    (scratch / "run").write_text(setting)
    daemon = new_daemon(start=False)
    script = f'mount --bind {scratch}/run /sys/kernel/mm/ksm/run && exec "$@"'
    daemon.launcher = ["unshare", "--mount", "sh", "-c", script, "sh"]
    shown = daemon.start().client.create().out("cat /proc/self/ksm_stat")
    assert ("ksm_merge_any: yes" in shown) == (setting == "1")
