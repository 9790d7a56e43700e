"""Setting up 100 sandboxes with a workspace and a toolkit: as layers, and by unpacking their tar.gz in each."""

import os
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import inputs
import link
import report
import services
from processes import expect, folder, need_room, run
from report import MB

import node

SANDBOXES = 100
# Only so many hold their files at once, or the baseline would need over 20 GB of disk.
WAVE = 20
PARALLEL = 2 * len(os.sched_getaffinity(0))
READY = "test -x /usr/bin/node && grep -x 'module std' /workspace/src/go.mod"
UNPACK = "tar -xzf /archives/workspace.tar.gz -C / && tar -xzf /archives/toolkit.tar.gz -C /"
READ_ALL = "node -p 6*7 && find /workspace -type f -print0 | sort -z | xargs -0 cat | sha256sum"


@dataclass
class Result:
    ready_s: float
    teardown_s: float
    waves_s: list[float]
    read_all_s: float
    contents: str


def set_up(host: node.Node, layers: list[str], script: str) -> Result:
    """One call creates them all. A sandbox is ready when it has run the script."""

    def make_ready(sandbox: str) -> None:
        expect(host.dsec("exec", sandbox, "sh", "-c", script) == "module std\n", "a sandbox lacks its workspace")

    host.await_rest()
    run("sync", "--file-system", ".")
    start = time.monotonic()
    sandboxes = host.dsec("create", f"--count={SANDBOXES}", *(f"--layer={name}" for name in layers), "base").split()
    result = Result(time.monotonic() - start, 0, [], 0, "")
    expect(len(sandboxes) == SANDBOXES, f"only {len(sandboxes)} sandboxes were made")
    with ThreadPoolExecutor(PARALLEL) as pool:
        for first in range(0, SANDBOXES, WAVE):
            wave = sandboxes[first : first + WAVE]
            start = time.monotonic()
            list(pool.map(make_ready, wave))
            result.waves_s.append(time.monotonic() - start)
            if wave[-1] == sandboxes[-1]:
                start = time.monotonic()
                result.contents = host.dsec("exec", wave[-1], "bash", "-o", "pipefail", "-c", READ_ALL)
                result.read_all_s = time.monotonic() - start
            start = time.monotonic()
            host.dsec("kill", *wave)
            host.await_teardown()
            result.teardown_s += time.monotonic() - start
    result.ready_s += sum(result.waves_s)
    return result


def import_all(host: node.Node, workspace: inputs.Layer, toolkit: inputs.Layer) -> None:
    host.import_root(inputs.base().path, "base")
    with folder("archives") as work:
        with tarfile.open(work / "archives.tar", "w") as archives:
            for name, layer in ("workspace", workspace), ("toolkit", toolkit):
                host.import_root(layer.path, name)
                archives.add(layer.path, f"archives/{name}.tar.gz")
        host.import_root(work / "archives.tar", "archives")


def print_case(label: str, results: list[Result]) -> tuple[float, float]:
    ready_s = report.row(label, [result.ready_s for result in results], "s")
    total_s = report.row("  with teardown", [result.ready_s + result.teardown_s for result in results], "s")
    report.row("  then one sandbox runs Node.js and reads the whole workspace", [r.read_all_s for r in results], "s")
    return ready_s, total_s


def main() -> None:
    workspace, toolkit = inputs.go_workspace(), inputs.node_toolkit()
    need_room(10)
    print(f"{SANDBOXES} sandboxes with Go's sources ({workspace.tar_bytes / MB:.0f} MB)", end=" ")
    print(f"and Node.js ({toolkit.tar_bytes / MB:.0f} MB), {PARALLEL} commands at a time")
    unseen, seen = [], []
    with services.store() as store, link.shaped(store.port) as wire:
        with node.fresh(store.url(store.port)) as importer:
            import_all(importer, workspace, toolkit)
        for _ in range(report.rounds(3)):
            store.remove_prefetch_lists()
            with node.fresh(store.url(wire.ports[store.port])) as host:
                host.dsec("run", "base", "sh", "-c", "grep -q root /etc/passwd")
                unseen.append(set_up(host, ["workspace", "toolkit"], READY))
                seen.append(set_up(host, ["workspace", "toolkit"], READY))
        with node.fresh(store.url(wire.ports[store.port])) as host:
            # The archives are in the node's memory before the clock starts.
            holder = host.dsec("create", "--layer=archives", "base").strip()
            host.dsec(
                "exec", holder, "sh", "-c", "tar -tzf /archives/workspace.tar.gz; tar -tzf /archives/toolkit.tar.gz"
            )
            unpacked = set_up(host, ["archives"], f"{UNPACK} && {READY}")
    expect(all(result.contents == unpacked.contents for result in unseen + seen), "the two sides' files differ")

    print_case("tar -xzf in each", [unpacked])
    # Deleting one wave's files can slow the next wave down, which is the benchmark's doing.
    unpacked_s = unpacked.ready_s - sum(wave_s - min(unpacked.waves_s) for wave_s in unpacked.waves_s)
    unpacked_total_s = unpacked_s + unpacked.teardown_s
    report.row(f"  had each wave of {WAVE} been as quick as the best; this counts", [unpacked_s], "s")
    for case, results in ("has seen the layers", seen), ("has not", unseen):
        ready_s, total_s = print_case(f"--layer, on a node that {case}", results)
        report.at_least(f"times faster, on a node that {case}", unpacked_s / ready_s, 50)
        report.aside("the same with teardown", unpacked_total_s / total_s)
