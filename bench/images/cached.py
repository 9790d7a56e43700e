"""Reading files that a node has cached, against the same files and programs in a plain directory under crun."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path

import inputs
import link
import plain
import report
import services
import tasks
from processes import REPOSITORY, expect, folder, need_room, run

import node

STATUS = "git -C /workspace status --porcelain"
# Takes a script and returns its output.
Side = Callable[[str], str]


def in_directory(root: Path, script: str) -> str:
    with folder("bundle") as work:
        plain.make_bundle(work / "bundle", root, ["bash", "-c", script])
        return run(REPOSITORY / "bench/confine", *plain.crun_command(work / "bundle"))


def timed(side: Side, command: str) -> tuple[float, str]:
    """The clock is read inside, so that neither side's way of starting a command counts."""
    script = f'set -e; start=$EPOCHREALTIME; {command}; echo; echo "$start $EPOCHREALTIME"'
    output, _, clock = side(script).removesuffix("\n").rpartition("\n")
    start, end = map(float, clock.split())
    return end - start, output


def git_status(side: Side) -> float:
    elapsed, output = timed(side, STATUS)
    expect(output == " M Makefile\n?? notes.txt\n", f"git status printed:\n{output[:2000]}")
    return elapsed


def compile_samples(side: Side) -> float:
    elapsed, output = timed(side, shlex.join(tasks.command("cpp")))
    tasks.check("cpp", output)
    return elapsed


def compare(what: str, work: Callable[[Side], float], directory: Side, sandbox: Side, rounds: int) -> float:
    """The sides take turns, and turns at going first."""
    samples: dict[Side, list[float]] = {directory: [], sandbox: []}
    for number in range(rounds):
        for side in (sandbox, directory) if number % 2 else (directory, sandbox):
            samples[side].append(work(side) * 1000)
    directory_ms = report.row(f"{what}, plain directory", samples[directory], "ms", 0)
    return report.row(f"{what}, dsec", samples[sandbox], "ms", 0) / directory_ms


def new_sandbox(host: node.Node) -> Side:
    sandbox = host.dsec("create", "--layer=linux", "cpp").strip()
    return functools.partial(host.dsec, "exec", sandbox, "bash", "-c")


def main() -> None:
    image, workspace = inputs.image("cpp"), inputs.linux_workspace()
    need_room(10)
    print("Cached reads, in the cpp image with Linux's sources as a layer")
    with services.store() as store, link.shaped(store.port) as wire, folder("root") as root:
        with services.registry() as registry, node.fresh(store.url(store.port)) as importer:
            registry.push("cpp", image)
            importer.dsec("image", "pull", "--name", "cpp", registry.reference("cpp"))
            importer.import_root(workspace.path, "linux")
        plain.unpack_together([*image, workspace], root)
        directory = functools.partial(in_directory, root)
        print(f"  The repository has {int(directory('git -C /workspace ls-files | wc -l')):,} files.")
        with node.fresh(store.url(wire.ports[store.port])) as host:
            # After any copy the index's stat data are wrong, so the first git status reads every file and repairs them.
            first = new_sandbox(host)
            report.row("first git status, dsec, nothing cached", [git_status(first) * 1000], "ms", 0)
            compile_samples(first)
            compile_samples(directory)
            sandbox = new_sandbox(host)
            host.await_rest()
            wire.await_quiet()
            run("sync", "--file-system", ".")
            fetched = host.status()["images"]["fetched_bytes"]

            report.aside("times the plain directory", compare("first git status", git_status, directory, sandbox, 1))
            run("sync", "--file-system", ".")
            rounds = report.rounds(15)
            ratio = compare("git status", git_status, directory, sandbox, 3 * rounds)
            report.at_most("git status, times the plain directory", ratio, 1.1)
            ratio = compare("compile", compile_samples, directory, sandbox, rounds)
            report.at_most("compile, times the plain directory", ratio, 1.1)
            expect(host.status()["images"]["fetched_bytes"] == fetched, "some of these reads were not cached")
