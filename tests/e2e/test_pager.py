"""Images are read on demand, and no fault of the store or the pager reaches a command as data or as an exit code.

The store is the S3 double of harness/stores.py.
"""

import contextlib
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys

import grpc
import pytest

from harness import host
from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.daemon import Daemon, dsecd
from harness.endings import ENDED_BY_PLATFORM
from harness.settings import KIB, MIB, SEED, eventually, scaled
from harness.stores import S3Double

# Each is too large for read-ahead from its neighbour to bring in all of it.
FILES = {name: random.Random(f"{SEED} {name}").randbytes(3 * MIB) for name in "abc"}
PACKS = "packs/"


@pytest.fixture(scope="module")
def imported(scratch_root):
    directory = scratch_root / "importer"
    directory.mkdir()
    with (
        contextlib.closing(S3Double()) as store,
        contextlib.closing(Daemon(directory, ["--store", store.url])) as importer,
    ):
        members = [*busybox_members(), *(member(name, content) for name, content in FILES.items())]
        importer.start().client.import_image("data", archive(*members))
    shutil.rmtree(directory)
    return store.objects


@pytest.fixture
def store(imported, s3_double):
    s3_double.objects.update(imported)
    return s3_double


@pytest.fixture
def new_node(store, new_daemon):
    """A daemon that has never seen the image."""
    return lambda *flags: new_daemon("--store", store.url, "--spares", "0", *flags, images=False)


def traffic(node):
    return node.client.node().images


def create(node):
    """From now on, its commands need the store only for the files that they are given."""
    sandbox = node.client.create("data")
    sandbox.out(["sha256sum", "/bin/busybox", "/etc/passwd", "/etc/group"])
    return sandbox


def checksum(name):
    return f"{hashlib.sha256(FILES[name]).hexdigest()}  /{name}\n".encode()


def assert_reads(sandbox, names):
    for name in names:
        assert sandbox.run(["sha256sum", f"/{name}"]).ok() == checksum(name)


def waiting_readers(node):
    readers = (process for process in node.workload() if process.name == "sha256sum")
    return [process for process in readers if host.status(process.pid).get("State", [""])[0] == "D"]


def start_stalled_read(node, sandbox, name):
    before = len(waiting_readers(node))
    reading = sandbox.start(["sha256sum", f"/{name}"])
    assert reading.id
    eventually(lambda: len(waiting_readers(node)) > before, "the read to wait")
    return reading


def store_is_failing(node):
    """By the second clock of base/stall_clock.h."""
    return int.from_bytes((node.state / "images/stalls").read_bytes()[8:16], sys.byteorder) & 1


def assert_platform_fault(sandbox, outcome, words):
    assert (outcome.ending, outcome.sandbox_cause) == (ENDED_BY_PLATFORM, pb.SANDBOX_CAUSE_PLATFORM_FAULT)
    assert outcome.stdout == outcome.stderr == b""
    ending = sandbox.wait()
    assert (ending.cause, ending.blame) == (pb.SANDBOX_CAUSE_PLATFORM_FAULT, pb.BLAME_PLATFORM)
    assert words in ending.detail


def stop_when_cached(node, sandbox):
    """Also unmounts the image, so that the next reads come to the pager."""
    eventually(lambda: (now := traffic(node)).cache_written_bytes >= now.touched_bytes, "the cache to be written")
    sandbox.kill()
    node.await_empty()
    node.stop()


def cache_files(node, pattern="*"):
    return sorted((node.state / "images/cache").glob(pattern))


def test_only_what_is_read_is_fetched(store, new_node):
    node = new_node()
    sandbox = create(node)
    sandbox.out(["ls", "-lR", "/a", "/b", "/c", "/bin"])
    before = traffic(node).touched_bytes
    assert before < 2 * MIB
    assert_reads(sandbox, "b")
    counted = traffic(node)
    assert 2 * MIB < counted.touched_bytes - before < 5 * MIB
    # Distinct ranges, since a loaded machine can make a fetch seem to hang, and then it is sent twice.
    asked = {(r.key, kib) for r in store.seen(PACKS, "GET") for kib in range(r.span.start // KIB, r.span.stop // KIB)}
    assert counted.touched_bytes <= counted.fetched_bytes
    assert len(asked) * KIB <= 1.5 * counted.touched_bytes < store.size(PACKS)


def test_the_cache_outlasts_a_restart_and_damage_to_it_is_mended(store, new_node, rng):
    node = new_node("--cache-size", "32M")
    sandbox = create(node)
    assert_reads(sandbox, "abc")
    stop_when_cached(node, sandbox)
    with store.fail(PACKS) as outage:
        sandbox = create(node.start())
        assert_reads(sandbox, "abc")
        assert not outage.caught
    sandbox.kill()
    node.await_empty()
    node.stop()

    data, indexes = cache_files(node, "*.data"), cache_files(node, "*.index")
    data[0].write_bytes(rng.randbytes(data[0].stat().st_size))
    data[1].write_bytes(data[1].read_bytes()[:100_000])
    indexes[2].write_bytes(indexes[2].read_bytes()[:40] + rng.randbytes(99))
    data[3].write_bytes(bytes(data[3].stat().st_size))
    assert_reads(create(node.start()), "abc")
    assert traffic(node).fetched_bytes > 0


def test_a_small_cache_stays_in_bounds(new_node):
    node = new_node("--cache-size", "4M")
    sandbox = create(node)
    assert_reads(sandbox, "abc")
    stop_when_cached(node, sandbox)
    assert 2 * MIB < sum(path.stat().st_size for path in cache_files(node)) <= 4 * MIB


def test_what_one_node_read_is_prefetched_on_the_next(store, new_node):
    first = new_node()
    sandbox = create(first)
    assert_reads(sandbox, "b")
    read_first = traffic(first).touched_bytes
    sandbox.kill()
    store.await_objects("prefetch/")

    second = new_node()
    sandbox = second.client.create("data")
    eventually(
        lambda: min((now := traffic(second)).fetched_bytes, now.cache_written_bytes) >= read_first,
        "the list to be fetched",
    )
    assert traffic(second).touched_bytes < 2 * MIB
    with store.fail(PACKS):
        assert_reads(sandbox, "b")


@pytest.mark.parametrize("how", ["corrupt", "short", "missing"])
def test_a_damaged_pack_is_a_platform_fault_and_never_data(store, new_node, how):
    node = new_node("--store-patience", "3600")
    sandbox = create(node)
    whole = {key: store.damage(key, how) for key in store.keys(PACKS)}
    outcome = sandbox.run(["sh", "-c", "cat /a /b /c | sha256sum"])
    assert_platform_fault(sandbox, outcome, "damaged")
    store.objects.update(whole)
    eventually(lambda: not store_is_failing(node), "the reads of the ended sandbox to be given up")
    assert_reads(create(node), "abc")


def test_an_outage_stalls_only_those_who_need_the_store_and_heals(store, new_node):
    node = new_node()
    sandbox = create(node)
    assert_reads(sandbox, "a")
    stop_when_cached(node, sandbox)
    stalled, neighbour = create(node.start()), create(node)
    with store.fail(PACKS):
        reading = start_stalled_read(node, stalled, "c")
        eventually(lambda: store_is_failing(node), "a fetch to fail")
        assert_reads(neighbour, "a")
    assert reading.finish().ok() == checksum("c")
    eventually(lambda: not store_is_failing(node), "the clock to stop")


def test_a_fetch_that_hangs_is_sent_again(store, new_node):
    node = new_node()
    sandbox = create(node)
    with store.hold(PACKS, times=1) as hang:
        assert_reads(sandbox, "abc")
        assert hang.caught


def test_an_outage_beyond_the_patience_ends_the_reader_and_not_its_neighbour(store, new_node):
    node = new_node()
    victim, neighbour = create(node), create(node)
    neighbour.detach(["sleep", "600"])
    # Only for the outage, since on a loaded machine a sound store can be as slow.
    usual = node.flags
    node.flags = [*usual, "--store-patience", "1"]
    node.restart()
    with store.fail(PACKS):
        assert_platform_fault(victim, victim.run(["sha256sum", "/b"]), "store")
        eventually(lambda: not store_is_failing(node), "the victim's reads to be given up")
    node.flags = usual
    node.restart()
    assert neighbour.inspect().state == pb.SANDBOX_STATE_RUNNING
    assert_reads(neighbour, "b")


def test_the_read_of_a_killed_process_fails_nobody_who_waits_for_the_same_page(store, new_node):
    node = new_node()
    issuer, waiter = create(node), create(node)
    with store.fail(PACKS) as outage:
        start_stalled_read(node, issuer, "b")
        outage.wait()
        reading = start_stalled_read(node, waiter, "b")
        issuer.kill()
        issuer.wait()
        # The pager looks for lost readers more often than it tries one range four times.
        before = len(outage.caught)

        def tried_often():
            spans = [request.span for request in outage.caught[before:]]
            return any(spans.count(span) >= 4 for span in spans)

        store.wait_for(tried_often, "further tries")
    assert reading.finish().ok() == checksum("b")


def kill_at_once(node, names):
    """None of them gets to see another die."""
    helpers = [helper for helper in node.helpers() if helper.name in names]
    assert len(helpers) == len(set(names) - {"dsecd"})
    if "dsecd" in names:
        node.process.send_signal(signal.SIGSTOP)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for helper in helpers:
            with contextlib.suppress(ProcessLookupError):
                helper.kill(number)
    if "dsecd" in names:
        node.kill()
    eventually(lambda: not {h.pid for h in helpers} & {h.pid for h in node.helpers()}, "the helpers to die")


@pytest.mark.parametrize(
    "victims",
    ["dsec-pager", "dsec-keeper", "dsecd", "dsec-pager dsec-keeper", "dsec-pager dsecd", "dsec-keeper dsecd"],
)
def test_a_read_outlasts_the_death_of_any_two(store, new_node, victims):
    node = new_node()
    sandbox = create(node)
    with store.hold(PACKS) as hold:
        exec_id = start_stalled_read(node, sandbox, "b").id
        hold.wait()
        kill_at_once(node, victims.split())
    if not node.process:
        eventually(lambda: all(p.name != "sha256sum" for p in node.workload()), "the read to end without a daemon")
        node.start()
    assert sandbox.attach(exec_id).finish().ok() == checksum("b")
    assert_reads(sandbox, "c")
    eventually(lambda: sorted(each.name for each in node.helpers()) == ["dsec-keeper", "dsec-pager"], "both helpers")


def test_the_death_of_all_three_is_a_platform_fault(store, new_node):
    node = new_node()
    sandbox = create(node)
    with store.hold(PACKS) as hold:
        exec_id = start_stalled_read(node, sandbox, "b").id
        hold.wait()
        kill_at_once(node, ["dsecd", "dsec-pager", "dsec-keeper"])
    node.start()
    ending = sandbox.wait()
    assert (ending.cause, ending.blame) == (pb.SANDBOX_CAUSE_PLATFORM_FAULT, pb.BLAME_PLATFORM)
    assert sandbox.attach(exec_id).finish().ending == ENDED_BY_PLATFORM
    assert_reads(create(node), "b")


def connection_of(node):
    (keeper,) = node.helpers("dsec-keeper")
    descriptors = [f"/proc/{keeper.pid}/fd/{name}" for name in os.listdir(f"/proc/{keeper.pid}/fd")]
    (mount,) = (path for path in descriptors if os.readlink(path) == "/")
    return os.minor(os.stat(mount).st_dev)


def abort_connection(connection, scratch):
    abort = f"mount -t fusectl none {scratch} && echo 1 >{scratch}/{connection}/abort"
    subprocess.run(["unshare", "--mount", "sh", "-c", abort], check=True)


def test_an_aborted_connection_ends_the_daemon_and_is_a_platform_fault(new_node, scratch):
    node = new_node()
    sandbox = create(node)
    abort_connection(connection_of(node), scratch)
    assert node.process.wait(scaled(60)) == 1 and "aborted" in node.log()
    node.start()
    assert sandbox.wait().cause == pb.SANDBOX_CAUSE_PLATFORM_FAULT
    assert_reads(create(node), "b")


def test_a_read_that_an_abort_fails_gives_no_result(store, new_node, scratch):
    node = new_node()
    sandbox = create(node)
    with store.hold(PACKS) as hold:
        reading = start_stalled_read(node, sandbox, "b")
        hold.wait()
        connection = connection_of(node)
        helpers = node.helpers()
        for helper in helpers:  # so that neither tells the daemon
            helper.kill(signal.SIGSTOP)
        abort_connection(connection, scratch)
        with pytest.raises(grpc.RpcError):
            reading.finish()
    assert node.process.wait(scaled(60)) == 1
    for helper in helpers:  # or the next daemon would wait for their answer
        helper.kill(signal.SIGCONT)
    node.start()
    assert sandbox.attach(reading.id).finish().ending == ENDED_BY_PLATFORM


@pytest.mark.parametrize("layer", ["in use", "unused"])
def test_a_purge_ends_reads_that_nobody_answers(store, new_node, layer):
    node = new_node()
    sandbox = create(node)
    namespace = os.readlink(f"/proc/{node.pid}/ns/mnt")
    assert all(os.readlink(f"/proc/{helper.pid}/ns/mnt") != namespace for helper in node.helpers())
    assert not any(host.mounts(helper.pid, f"{node.state}/images/mnt/") for helper in node.helpers())
    with store.hold(PACKS) as hold:
        start_stalled_read(node, sandbox, "b")
        hold.wait()
        node.helpers("dsec-pager")[0].kill(signal.SIGSTOP)
        if layer == "unused":
            sandbox.kill()
            node.await_empty()
        node.process.kill()  # its exit waits for the unmount of an unused layer
        eventually(lambda: dsecd("--state-dir", node.state, "--purge").returncode == 0, "a purge to get the lock")
    node.kill()
    node.await_purged()
