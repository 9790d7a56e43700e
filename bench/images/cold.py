"""From a node that has never seen an image to the end of a task in it, and the bytes that this takes."""

import contextlib
import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path

import disk
import inputs
import link
import report
import services
import tasks
from processes import REPOSITORY, expect, folder, need_room, run, wait_until
from report import MB

import node

Samples = dict[str, list[float]]


def pull_first(samples: Samples, wire: link.Link, manifest_url: str, image: str, directory: Path) -> None:
    program = Path(__file__).with_name("pull_and_run.py")
    written, received = disk.device_written_bytes(), wire.received_bytes()
    command = [str(program), manifest_url, str(directory), *tasks.command(image)]
    result = json.loads(run(REPOSITORY / "bench/confine", sys.executable, *command))
    tasks.check(image, result["output"])
    samples["time"].append(result["total_s"])
    samples["pull"].append(result["pull_s"])
    samples["received"].append((wire.received_bytes() - received) / MB)
    samples["written"].append((disk.device_written_bytes() - written) / MB)
    samples["kept"].append(disk.used_bytes(directory) / MB)


def time_task(host: node.Node, image: str) -> float:
    start = time.monotonic()
    output = host.dsec("run", image, *tasks.command(image))
    elapsed = time.monotonic() - start
    tasks.check(image, output)
    return elapsed


def on_demand(samples: Samples, wire: link.Link, host: node.Node, image: str) -> None:
    """The bytes include whatever is still fetched and written after the task has ended."""
    used, written, received = disk.used_bytes(host.state), disk.device_written_bytes(), wire.received_bytes()
    samples["time"].append(time_task(host, image))
    host.await_rest()
    wire.await_quiet()
    traffic = host.status()["images"]
    received = wire.received_bytes() - received
    expect(
        0 < traffic["touched_bytes"] <= traffic["fetched_bytes"] <= received,
        f"the node counted {traffic}, but the link carried {received} bytes",
    )
    samples["touched"].append(traffic["touched_bytes"] / MB)
    samples["fetched"].append(traffic["fetched_bytes"] / MB)
    samples["received"].append(received / MB)
    samples["written"].append((disk.device_written_bytes() - written) / MB)
    samples["kept"].append((disk.used_bytes(host.state) - used) / MB)


def print_times(pulled: Samples, unlisted: Samples, listed: Samples, cached: list[float]) -> None:
    pulled_s = report.row("pull and unpack, then crun", pulled["time"], "s")
    report.row("  of which pulling and unpacking", pulled["pull"], "s")
    unlisted_s = report.row("dsec, no prefetch list", unlisted["time"], "s")
    listed_s = report.row("dsec, with a prefetch list", listed["time"], "s")
    cached_s = report.row("dsec, fully cached", cached, "s")
    report.at_least("times faster than pulling first, no list", pulled_s / unlisted_s, 5)
    report.aside("the same with a list", pulled_s / listed_s)
    report.aside("the same fully cached, which no cold start can beat", pulled_s / cached_s)
    report.at_most("times fully cached, with a list", listed_s / cached_s, 1.5)


def print_bytes(pulled: Samples, unlisted: Samples, listed: Samples) -> None:
    report.row("full pull: received", pulled["received"], "MB", 1)
    pull_written = report.row("  written to the device", pulled["written"], "MB", 1)
    pull_kept = report.row("  kept on disk", pulled["kept"], "MB", 1)
    # Other programs' writes must not count in dsec's favour.
    pull_written = min(pull_written, pull_kept)
    for case, samples in ("no list", unlisted), ("with a list", listed):
        touched = report.row(f"dsec, {case}: chunks touched", samples["touched"], "MB", 1)
        report.row("  chunks fetched", samples["fetched"], "MB", 1)
        received = report.row("  received, with metadata and headers", samples["received"], "MB", 1)
        written = report.row("  written to the device", samples["written"], "MB", 1)
        kept = report.row("  kept on disk", samples["kept"], "MB", 1)
        report.at_most(f"received over touched, {case}", received / touched, 1.5)
        report.at_least(f"percent fewer bytes written, {case}", 100 * (1 - written / pull_written), 85)
        report.aside("percent fewer kept", 100 * (1 - kept / pull_kept))


def measure(image: str, store: services.Store, registry: services.Registry, wire: link.Link) -> None:
    layers = inputs.image(image)
    tar_mb, gzip_mb = sum(layer.tar_bytes for layer in layers) / MB, sum(layer.gzip_bytes for layer in layers) / MB
    print(f"\n{image}: {len(layers)} layers, {tar_mb:,.0f} MB unpacked, {gzip_mb:,.0f} MB in gzip")
    registry.push(image, layers)
    with node.fresh(store.url(store.port)) as importer:
        start = time.monotonic()
        importer.dsec("image", "pull", "--name", image, registry.reference(image))
        report.row("importing it, once for all nodes and not over the link", [time.monotonic() - start], "s")

    pulled: Samples = defaultdict(list)
    unlisted: Samples = defaultdict(list)
    listed: Samples = defaultdict(list)
    cached = []
    # Unpacked trees stay to the end: ext4 without a journal is slow to make files where many were just deleted.
    with contextlib.ExitStack() as trees:
        for _ in range(report.rounds(3)):
            need_room(6)
            manifest_url = registry.manifest_url(wire.ports[registry.port], image)
            pull_first(pulled, wire, manifest_url, image, trees.enter_context(folder("pulled")))
            store.remove_prefetch_lists()
            with node.fresh(store.url(wire.ports[store.port])) as host:
                on_demand(unlisted, wire, host, image)
                wait_until(store.prefetch_lists, "a prefetch list to be published")
            with node.fresh(store.url(wire.ports[store.port])) as host:
                on_demand(listed, wire, host, image)
                cached.append(time_task(host, image))
        print_times(pulled, unlisted, listed, cached)
        print_bytes(pulled, unlisted, listed)


def main() -> None:
    images = os.environ.get("DSEC_BENCH_IMAGES", " ".join(inputs.IMAGES)).replace(",", " ").split()
    expect(images and set(images) <= set(inputs.IMAGES), f"DSEC_BENCH_IMAGES may name: {' '.join(inputs.IMAGES)}")
    print("A cold node, to the end of a task")
    with services.store() as store, services.registry() as registry, link.shaped(store.port, registry.port) as wire:
        for image in images:
            measure(image, store, registry, wire)
