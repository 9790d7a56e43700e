"""Trees as Sandbox.upload takes them and Sandbox.download gives them: lists of (FileEntry, data)."""

import os

from harness.api import pb


def _entry(kind, path, content=b"", target=b"", **fields):
    entry = pb.FileEntry(type=kind, path=os.fsencode(path), target=os.fsencode(target), size=len(content), **fields)
    return entry, content


def file(path, content=b"", mode=0o644, **fields):
    return _entry(pb.FILE_TYPE_REGULAR, path, content, mode=mode, **fields)


def directory(path="", mode=0o755, **fields):
    return _entry(pb.FILE_TYPE_DIRECTORY, path, mode=mode, **fields)


def symlink(path, target, **fields):
    return _entry(pb.FILE_TYPE_SYMLINK, path, target=target, mode=0o777, **fields)


def hardlink(path, target):
    return _entry(pb.FILE_TYPE_HARDLINK, path, target=target)


def fifo(path, mode=0o644, **fields):
    return _entry(pb.FILE_TYPE_FIFO, path, mode=mode, **fields)


def summary(tree, *fields):
    """By path, in a form that depends neither on order nor on which of a file's names came first."""
    names = {entry.path: {entry.path} for entry, _ in tree if entry.type != pb.FILE_TYPE_HARDLINK}
    for entry, _ in tree:
        if entry.type == pb.FILE_TYPE_HARDLINK:
            names[entry.target].add(entry.path)
    return {
        name: (entry.type, entry.mode, entry.target, content, names[entry.path], *(getattr(entry, f) for f in fields))
        for entry, content in tree
        for name in names.get(entry.path, ())
    }


def random_tree(rng, entries):
    """Names hold any byte but NUL and '/'; sizes straddle pages and message boundaries."""

    def attributes():
        ids = [0, 1000, 65534, 197609, (1 << 30) - 1]
        return {"uid": rng.choice(ids), "gid": rng.choice(ids), "mtime_unix_ns": rng.randrange(1, 2 * 10**18)}

    def name(index):
        return b"%d" % index + rng.randbytes(rng.choice([0, 3, 12, 200])).translate(None, b"\0/")

    tree, parents, files = [directory(**attributes())], [b""], []
    for index in range(entries):
        path = rng.choice(parents) + name(index) + b"."
        kind = rng.choice(["file"] * 4 + ["directory", "directory", "symlink", "hardlink", "fifo"])
        if kind == "directory" and len(path) < 2000:
            parents.append(path + b"/")
            tree.append(directory(path, rng.choice([0o755, 0o700, 0o555, 0o1777, 0o2775, 0]), **attributes()))
        elif kind == "symlink":
            tree.append(symlink(path, rng.choice([b"/etc", b"../..", b"nowhere", name(index)]), **attributes()))
        elif kind == "hardlink" and files:
            tree.append(hardlink(path, rng.choice(files)))
        elif kind == "fifo":
            tree.append(fifo(path, **attributes()))
        else:
            files.append(path)
            size = rng.choice([0, 1, 4096, 65535, 65537, rng.randrange(600_000)])
            tree.append(file(path, rng.randbytes(size), rng.randrange(0o10000), **attributes()))
    return tree
