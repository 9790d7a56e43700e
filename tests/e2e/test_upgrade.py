"""Replacing the binaries of a cluster, node by node, under load. The old ones are DSEC_OLD_BUILD's; without that
they are copies of the new, which tests the procedure but no difference between versions."""

import concurrent.futures
import itertools
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from harness import calls, host
from harness.faults import Witness
from harness.settings import BUILD, eventually, in_full, scaled

OLD_BUILD = Path(os.environ.get("DSEC_OLD_BUILD", BUILD))
HELPERS = ["agent", "cell", "keeper", "launcher", "netd", "pager", "router", "steward"]


def install(build, folder):
    """As dpkg does: each file is renamed over the old one."""
    folder.mkdir(exist_ok=True)
    for name in ("dsecd", *(f"dsec-{helper}" for helper in HELPERS)):
        shutil.copy(build / "bin" / name, folder / "new")
        os.replace(folder / "new", folder / name)


class Load:
    """Rollouts by the old `dsec`, which must ride out every restart by itself. Each step appends a line, so one that is
    lost or repeated shows."""

    def __init__(self, cluster):
        self.env = cluster.nodes[0].env | {"DSEC_HOST": ",".join(node.host for node in cluster.nodes)}
        self.is_over, self.steps = threading.Event(), []

    def dsec(self, *arguments):
        done = subprocess.run(
            [OLD_BUILD / "bin/dsec", *arguments], capture_output=True, text=True, env=self.env, timeout=scaled(120)
        )
        assert done.returncode == 0, f"{arguments}: {done.stderr}"
        return done.stdout

    def rollouts(self, worker):
        for number in itertools.takewhile(lambda _: not self.is_over.is_set(), itertools.count()):
            sandbox = self.dsec("create", "--key", f"{worker}-{number}", "busybox").strip()
            for step in range(1, 6):
                lines = self.dsec(
                    "exec", "--key", str(step), sandbox, "sh", "-c", "echo x >>/log; sleep 0.05; wc -l </log"
                )
                assert lines == f"{step}\n"
                self.steps.append(sandbox)
            self.dsec("kill", sandbox)

    def await_progress(self, workers):
        goal = len(self.steps) + 20
        eventually(
            lambda: any(each.done() and each.result() for each in workers) or len(self.steps) > goal, "steps", 60
        )


@pytest.mark.parametrize("number", [signal.SIGTERM, *in_full(signal.SIGKILL)])
def test_a_rolling_upgrade_loses_no_sandbox_and_no_command(new_cluster, number):
    cluster = new_cluster(0)
    for _ in range(2):
        node = cluster.prepare()
        install(OLD_BUILD, folder := node.log_path.with_name("programs"))
        node.program = folder / "dsecd"
        node.start()
    client, load = cluster.settle().client, Load(cluster)
    witnesses = [Witness(client, node) for node in cluster.nodes]
    shell, paused = client.create(), client.create("busybox")
    shell.shell("kept=42; cd /usr").ok()
    paused.pause()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        workers = [pool.submit(load.rollouts, worker) for worker in range(3)]
        try:
            for node, other in (cluster.nodes, reversed(cluster.nodes)):
                load.await_progress(workers)
                node.stop(number)
                install(BUILD, node.program.parent)
                node.start()
                cluster.settle()
                for caller, callee in ((node, other), (other, node)):
                    assert caller.client.create("busybox", constraints=callee.only).out(["echo", "mixed"]) == "mixed"
                    assert calls.call(caller.client, "print(6 * 7)", constraints=callee.only).text() == "42"
            load.await_progress(workers)
        finally:
            load.is_over.set()
        for worker in workers:
            worker.result()

    for witness in witnesses:
        assert any(host.link(f"/proc/{agent.pid}/exe").endswith("(deleted)") for agent in witness.node.agents())
        witness.assert_whole(client)
    assert client.sandbox(shell.id).shell("echo $kept $PWD").ok() == b"42 /usr\n"
    assert paused.pause_cause() == "asked" and paused.out(["echo", "awake"]) == "awake"
