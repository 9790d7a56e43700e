"""Thousands of containers on one node: taking turns, being made, and doing nothing."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import report
from processes import Word, expect, folder, run

from node import Node, fresh

LIVE, IDLE, CROWDED, MORE = 3200, 8000, 3000, 1000
# The kernel frees namespaces and cgroups after their end, which would slow the other side.
SETTLE_S = 8


@contextlib.contextmanager
def node_with_image(*flags: Word) -> Iterator[Node]:
    with folder("store") as store, fresh(f"dir:{store}", *flags) as node:
        node.import_root(Path(os.environ["DSEC_BASE_TAR"]), "bench")
        yield node


def create(node: Node, count: int, *flags: str) -> list[str]:
    made = node.dsec("create", f"--count={count}", *flags, "bench").split()
    expect(len(made) == count, "some sandboxes were not made")
    return made


def take_turns(node: Node, count: int) -> Any:
    figures = json.loads(node.dsec("bench", "--json", f"--count={count}", "--duration=40s", "--heavy=none", "bench"))
    step = figures["step"]
    expect(figures["took_turns"] == count and step["failed"] == 0, f"not all took their turns: {figures}")
    print(f"  {count:>5} live: {step['per_second']:.0f} steps a second on {step['cores']:.2f} cores,", end=" ")
    print(f"p50 {step['p50_ms']:.1f} ms, p99 {step['p99_ms']:.1f} ms")
    node.await_rest()
    return step


def turns() -> None:
    print("dsec bench at a load of one core, for 40 s; each container has a shell")
    with node_with_image() as node:
        few, many = take_turns(node, 32), take_turns(node, LIVE)
    report.at_most(f"p99 with {LIVE} live, over that with 32", many["p99_ms"] / few["p99_ms"], 5)


def timed_creates(node: Node) -> tuple[float, float]:
    """The rate until all are ready, and until the spares are made again too."""
    start = time.monotonic()
    create(node, MORE)
    ready = time.monotonic()
    node.await_rest()
    return MORE / (ready - start), MORE / (time.monotonic() - start)


def bare_rate(root: Path, live: int) -> float:
    with folder("bare") as home:
        return float(run("env", f"--chdir={home}", "dsec-bare", str(live), str(MORE), root))


def daemon_share(node: Node, seconds: int = 20) -> float:
    """In percent of a core."""
    tasks = Path("/proc") / (node.state / "dsecd.pid").read_text().strip() / "task"

    def used_ns() -> int:
        return sum(int(path.read_text().split()[0]) for path in tasks.glob("*/schedstat"))

    time.sleep(5)
    before = used_ns()
    time.sleep(seconds)
    return (used_ns() - before) / seconds / 1e7


def empty_and_crowded() -> tuple[float, ...]:
    """Both rates of timed_creates with none live, and then both with many."""
    with node_with_image() as node:
        empty = timed_creates(node)
        create(node, CROWDED - MORE)
        node.await_rest()
        return *empty, *timed_creates(node)


def compare_creates() -> None:
    rounds = []
    with folder("root") as root:
        run("tar", "-xf", os.environ["DSEC_BASE_TAR"], "-C", root)
        run("sync", "--file-system", root)
        for _ in range(report.rounds(3)):
            rates = [bare_rate(root, 0)]
            time.sleep(SETTLE_S)
            rates.append(bare_rate(root, CROWDED))
            time.sleep(SETTLE_S)
            rounds.append([*rates, *empty_and_crowded()])
            time.sleep(SETTLE_S)
    labels = (
        "the bare kernel sequence, with none live",
        f"the same with {CROWDED} live",
        "dsec, with none live",
        "  until the spares are made again",
        f"dsec, with {CROWDED} live",
        "  until the spares are made again",
    )
    _, bare, empty, _, crowded, refilled = (
        report.row(label, [rates[column] for rates in rounds], "a second", 0) for column, label in enumerate(labels)
    )
    report.at_least("times the bare sequence", crowded / bare, 1.5)
    report.aside("the same, with the spares counted", refilled / bare)
    report.at_least("of an empty node's rate", crowded / empty, 0.5)


def hold_idle() -> None:
    with node_with_image() as node:
        for _ in range(4):
            create(node, LIVE // 4)
        node.await_rest()
        report.at_most(f"percent of a core for the daemon, with {LIVE} idle", daemon_share(node), 1)
        start = time.monotonic()
        made = [each for _ in range(4) for each in create(node, (IDLE - LIVE) // 4)]
        report.row(f"dsec, from {LIVE} to {IDLE} live", [len(made) / (time.monotonic() - start)], "a second", 0)
        node.await_rest()
        report.aside(f"percent of a core for the daemon, with {IDLE} idle", daemon_share(node, 10))
        for each in node.dsec("ls", "--quiet").split()[::100]:
            expect(node.dsec("exec", each, "echo", "here") == "here\n", "an idle container does not answer")
        report.at_least("idle containers, of which every hundredth was asked", node.status()["sandboxes"], IDLE)


def creates() -> None:
    print(f"{MORE} containers asked for at once; then many that do nothing")
    compare_creates()
    hold_idle()
