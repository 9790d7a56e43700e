"""The store's size for 20 workspaces that repeat the same dependencies, against their distinct files, compressed."""

import hashlib
import random
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

import inputs
import plain
import report
from processes import REPOSITORY, bash, expect, folder, need_room
from report import MB

import node

WORKSPACES = 20
SHARE_OF_PACKAGES = 0.25
OWN_SOURCES_BYTES = range(200_000, 3 * MB)
SITE_PACKAGES = "workspace/.venv/lib/python3/site-packages"
HASH_ALL = "find /workspace -type f -print0 | xargs -0 sha256sum --zero"


def walk(path: Path, chance: random.Random) -> Iterator[Path]:
    """In a new order each time. Byte code is left out: it holds the time of its installation."""
    yield path
    if path.is_dir() and not path.is_symlink():
        children = sorted(child for child in path.iterdir() if child.name != "__pycache__")
        chance.shuffle(children)
        for child in children:
            yield from walk(child, chance)


def write_workspace(tarball: Path, trees: list[tuple[Path, str]], chance: random.Random) -> dict[str, Path]:
    """Puts each tree in the folder that comes with it. Returns the regular files, by their names inside."""
    files = {}
    mtime = 1_700_000_000 + chance.randrange(10**7)
    with tarfile.open(tarball, "w", format=tarfile.GNU_FORMAT) as archive:
        for tree, inside in trees:
            for path in walk(tree, chance):
                name = f"{inside}/{path.relative_to(tree.parent)}"
                entry = archive.gettarinfo(path, name)
                entry.mtime = mtime = mtime + (chance.random() < 0.01)
                if entry.isreg():
                    with path.open("rb") as content:
                        archive.addfile(entry, content)
                else:
                    archive.addfile(entry)
                if entry.isreg() or entry.islnk():
                    files[f"/{name}"] = path
    return files


def tree_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def store_level() -> str:
    found = re.search(r"enum \{ LEVEL = (\d+) \}", (REPOSITORY / "src/layer/chunk.c").read_text())
    assert found, "src/layer/chunk.c no longer says its level"
    return found[1]


def compressed_bytes(files: list[Path], work: Path) -> tuple[int, int]:
    """Each file alone, and all as one stream."""
    listing = work / "distinct"
    listing.write_text("".join(f"{file}\n" for file in files))
    alone = 'xargs -d "\\n" zstd -q -c --no-check "-$2" <"$1" | wc -c'
    together = 'xargs -d "\\n" cat <"$1" | zstd -q -c --no-check "-$2" | wc -c'
    return int(bash(alone, listing, store_level())), int(bash(together, listing, store_level()))


def main() -> None:
    python, go = inputs.image("python"), inputs.go_workspace()
    need_room(8)
    print(f"{WORKSPACES} workspaces, each with its own sources and {SHARE_OF_PACKAGES:.0%} of the Python packages")
    chance = random.Random(1)
    with folder("dedup") as work, node.fresh(f"dir:{work}/store") as host:
        plain.unpack_together([*python[1:], go], work / "root")
        packages = sorted(
            path for path in (work / "root/usr/lib/python3/dist-packages").iterdir() if path.name != "__pycache__"
        )
        sources = [
            path for path in sorted((work / "root/workspace/src").iterdir()) if tree_bytes(path) in OWN_SOURCES_BYTES
        ]
        expect(len(sources) >= WORKSPACES, "Go's tree has too few folders of a project's size")
        hashes: dict[Path, str] = {}
        total_bytes = 0
        for number, source in enumerate(chance.sample(sources, WORKSPACES)):
            chosen = chance.sample(packages, round(len(packages) * SHARE_OF_PACKAGES))
            trees = [(source, "workspace"), *((package, SITE_PACKAGES) for package in chosen)]
            files = write_workspace(work / "workspace.tar", trees, chance)
            host.import_root(work / "workspace.tar", f"workspace-{number}")
            total_bytes += sum(path.stat().st_size for path in files.values())
            hashes |= {
                path: hashlib.sha256(path.read_bytes()).hexdigest() for path in set(files.values()) - set(hashes)
            }
        stored_bytes = tree_bytes(work / "store")
        chunk_bytes = tree_bytes(work / "store/packs")

        # The last workspace leans most on the others' chunks.
        host.import_root(inputs.base().path, "base")
        found = host.dsec("run", f"--layer=workspace-{WORKSPACES - 1}", "base", "sh", "-c", HASH_ALL).split("\0")[:-1]
        expect(
            set(found) == {f"{hashes[path]}  {name}" for name, path in files.items()}, "a workspace reads back wrong"
        )

        distinct = sorted({digest: path for path, digest in sorted(hashes.items())}.values())
        alone_bytes, together_bytes = compressed_bytes(distinct, work)
        report.row("all their files", [total_bytes / MB], "MB", 1)
        report.row(
            f"the {len(distinct):,} distinct ones", [sum(path.stat().st_size for path in distinct) / MB], "MB", 1
        )
        report.row(f"  with zstd -{store_level()}, each alone", [alone_bytes / MB], "MB", 1)
        report.row("  as one stream, sorted by path", [together_bytes / MB], "MB", 1)
        report.row("everything in the store", [stored_bytes / MB], "MB", 1)
        report.row("  of which packs", [chunk_bytes / MB], "MB", 1)
        report.at_most("times the distinct files, each compressed alone", stored_bytes / alone_bytes, 1.3)
        report.at_most("times the distinct files as one stream", stored_bytes / together_bytes, 1.3)
