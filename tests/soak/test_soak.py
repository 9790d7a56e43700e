"""Three daemons under constant load, with processes killed, a disk filled and the store failing, all at random.
DSEC_SOAK_SECONDS shortens it, and the least that must be made in proportion."""

import concurrent.futures
import contextlib
import os
import random
import time

import pytest

from harness import host
from harness.limits import loop_disk
from harness.metrics import Metrics, with_http
from harness.settings import GIB, MIB, SEED, eventually
from harness.soak_load import Load

SECONDS = float(os.environ.get("DSEC_SOAK_SECONDS", "1800"))
GOALS = {"container": 150_000 * SECONDS / 1800, "microvm": 200 * SECONDS / 1800}
# What is kept on purpose must go soon, or it would hide a leak.
FLAGS = ["--keep-ended", "20s", "--keep-journals", "20s", "--keep-mounted", "5s", "--keep-workers", "5s"]
FLAGS += ["--store-patience", "4s", "--spares", "32"]
VICTIMS = ["dsec-agent", "dsec-pager", "dsec-keeper", "dsec-launcher", "dsec-steward", "qemu"]
POOLED_CGROUPS = 64


@pytest.fixture
def disk(scratch):
    with loop_disk(scratch, 6 * GIB) as point:
        yield point


@pytest.fixture
def cluster(microvms, stock_images, s3_double, disk, new_cluster):
    store = stock_images / "store"
    s3_double.objects |= {
        str(path.relative_to(store)): path.read_bytes() for path in store.glob("[a-z]*/**/*") if path.is_file()
    }
    made = new_cluster(0, flags=FLAGS)
    for number in range(3):
        node = with_http(made.prepare(store=s3_double.url))
        if number == 0:
            node.state.symlink_to(disk)
        node.start()
    return made.settle()


class Faults:
    """The first node has the small disk. The last node's daemon is never killed, so that its leaks would add up."""

    def __init__(self, cluster, disk, store, load):
        self.nodes, self.disk, self.store, self.load = cluster.nodes, disk, store, load
        self.rng = random.Random(SEED)

    def kill_daemon(self):
        node = self.rng.choice(self.nodes[:-1])
        node.kill()
        time.sleep(self.rng.uniform(0, 2))
        node.start()

    def kill_helper(self):
        name = self.rng.choice(VICTIMS)
        found = [each for each in self.rng.choice(self.nodes).processes() if each.name.startswith(name)]
        # A command bears its agent's name until its exec, and a kill of that would be the command's own result.
        found = [each for each in found if name != "dsec-agent" or "/work-" not in each.cgroups]
        with contextlib.suppress(ProcessLookupError, IndexError):
            self.rng.choice(found).kill()

    def fill_disk(self):
        with open(self.disk / "ballast", "wb") as ballast:
            for _ in range(self.rng.randrange(10, 40)):
                with contextlib.suppress(OSError):
                    os.posix_fallocate(ballast.fileno(), 0, 8 * GIB)
                time.sleep(0.1)
        (self.disk / "ballast").unlink()

    def fail_store(self):
        with self.rng.choice([self.store.fail, self.store.hold])():
            time.sleep(self.rng.uniform(1, 7))

    def strike(self):
        (fault,) = self.rng.choices([self.kill_daemon, self.kill_helper, self.fill_disk, self.fail_store], [2, 6, 1, 1])
        self.load.count(fault.__name__)
        fault()
        self.store.requests.clear()
        time.sleep(self.rng.uniform(1, 4))


def levels_at_rest(cluster):
    """For each node, once it has let go of all that it keeps for a while."""
    for node in cluster.mend().nodes:
        node.client.nodes.Drain(node=node.node_id, undo=True)
        eventually(lambda node=node: not node.client.ids(include_ended=True), "ended sandboxes to be forgotten", 180)
        node.await_empty()
        node.await_no_workers()
        node.await_spares()
        eventually(lambda node=node: node.node().images.mounted_layers == 0, "layers to be unmounted", 60)
    return [levels_of(node) for node in cluster.nodes]


def levels_of(node):
    cgroups = host.cgroups_named(f"dsec-{node.node_id}")
    statistics = "".join(host.read(f"{path}/cgroup.stat") for path in cgroups if path.endswith(node.node_id)).split()
    return {
        "memory": node.memory(),
        "descriptors": node.descriptors(),
        "mounts": len(host.mounts(node.pid, "")),
        "processes": len(node.processes()),
        "slots": len(
            {os.path.basename(path) for path in cgroups if os.path.basename(path).startswith(("work-", "call-", "vm-"))}
        ),
        "dying cgroups": int(statistics[statistics.index("nr_dying_descendants") + 1]),
    }


def memory_cgroups():
    """Of the whole machine, with those that are dying. Cgroup v2 has them in each node's own count."""
    return sum(int(line.split()[2]) for line in host.read("/proc/cgroups").splitlines() if line.startswith("memory"))


def run(load, is_over, step):
    load.is_over.clear()
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        workers = [pool.submit(load.repeat, work) for work in load.works()]
        try:
            while not is_over() and not any(worker.done() for worker in workers):
                step()
        finally:
            load.is_over.set()
        for worker in workers:
            worker.result()


@pytest.mark.patience(2 * SECONDS + 900)
def test_no_result_is_wrong_and_nothing_leaks(cluster, disk, s3_double):
    load = Load(cluster)
    run(load, lambda: load.counts["container"] > 1500 and load.counts["microvm"] >= 3, lambda: time.sleep(0.2))
    before, cgroups_before, started = levels_at_rest(cluster), memory_cgroups(), time.monotonic()
    load.counts.clear()

    def is_over():
        return time.monotonic() - started > SECONDS and all(load.counts[name] >= goal for name, goal in GOALS.items())

    run(load, is_over, Faults(cluster, disk, s3_double, load).strike)
    print(
        f"\n{time.monotonic() - started:.0f} s:",
        *(f"{n:8} {name}" for name, n in sorted(load.counts.items())),
        sep="\n",
    )
    print(*load.wrongs[:30], sep="\n")
    after = levels_at_rest(cluster)
    print(*before, *after, f"memory cgroups: {cgroups_before}, then {memory_cgroups()}", sep="\n")
    assert not load.wrongs
    assert Metrics(cluster.nodes[-1])("dsec_uptime_seconds") > SECONDS
    slack = {
        "memory": 32 * MIB,
        "descriptors": 4,
        "mounts": 0,
        "processes": 1,
        "slots": POOLED_CGROUPS,
        "dying cgroups": 1000,
    }
    for then, now in zip(before, after, strict=True):
        assert {name: (then[name], now[name]) for name in slack if now[name] > then[name] + slack[name]} == {}
    assert memory_cgroups() <= cgroups_before + 3 * slack["dying cgroups"]
