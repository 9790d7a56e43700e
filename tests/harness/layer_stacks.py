"""Seeded random stacks of OCI layers.

A model of the tree so far keeps each entry valid and aims it at what is there. It is no judge of the result: umoci is.
"""

import os
import struct
import tarfile
from dataclasses import dataclass

from harness.archives import archive, hard_link, member, opaque, sparse, special, whiteout
from harness.settings import KIB, MIB

# Few, so that entries collide. Some sort before "." and "..", which a directory of EROFS must allow for.
NAMES = ["a", "b", "c", "lib", "lost+found", "lost+found.2", "!", "-a b", ".wh", "é", "\udcff\n\udc80", "n" * 255]
IDS = [0, 0, 0, 1000, 65534, 65536, 197609, (1 << 30) - 1]
SIZES = [0, 0, 1, 60, 60, 900, 4095, 4096, 4097, 20_000, 70_000]
PATH_MAX = 1500
ANYONE = 0xFFFFFFFF


def acl(mode, user, group):
    """In the kernel's form, with one named user and one named group, and agreeing with `mode`."""
    owner, mask, others = (mode >> shift & 7 for shift in (6, 3, 0))
    rows = [(1, owner, ANYONE), (2, 6, user), (4, 4, ANYONE), (8, 5, group), (16, mask, ANYONE), (32, others, ANYONE)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *row) for row in rows)


def capabilities(permitted):
    return struct.pack("<5I", 0x02000001, permitted, 0, 0, 0)


@dataclass
class Node:
    is_directory: bool
    layer: int = 0
    link: str | None = None
    stated_time: int | None = None


class RandomStack:
    """`layers` holds tar archives. Paths in the model are tuples of names, with no symlink on the way."""

    def __init__(self, rng, depth, entries):
        self.rng, self.layers, self.tree = rng, [], {(): Node(True)}
        common = {self._file: 8, self._directory: 6, self._symlink: 4, self._hard_link: 3, self._special: 1}
        common |= {self._sparse_file: 0.5, self._whiteout: 3, self._opaque: 0.7}
        plan = [
            rng.choices(list(common), common.values(), k=rng.randint(entries // 4, 2 * entries)) for _ in range(depth)
        ]
        rare = [(self._large_file, plan), (self._big_directory, plan), (self._opaque_root, plan[: depth // 2 + 1])]
        for step, layers in rare[: rng.choice([2, 3])]:
            steps = rng.choice(layers)
            steps.insert(rng.randint(0, len(steps)), step)
        for steps in plan:
            self._members, self._written = [], set()
            for step in steps:
                step()
            self.layers.append(archive(*self._members))

    @property
    def directory_times(self):
        """What the last layer to state each directory said."""
        return {"/".join(path): node.stated_time for path, node in self.tree.items() if node.stated_time is not None}

    def _follow(self, at, names, hops=0, may_be_missing=True):
        """The directory that `names` lead to; None if they lead to none, or by a way that an import refuses."""
        for name in names:
            node = self.tree.get((*at, name))
            if name == "..":
                at = at[:-1] if at and at in self.tree else None
            elif name in ("", "."):
                continue
            elif node is None or node.is_directory:
                at = (*at, name) if node or may_be_missing else None
            elif node.link is None or hops == 4:
                return None
            elif not node.link.startswith("/"):
                at = self._follow(at, node.link.split("/"), hops + 1, may_be_missing)
            else:
                lower = node.layer < len(self.layers)
                at = self._follow((), node.link.split("/"), hops + 1, False) if lower else None
            if at is None:
                return None
        return at

    def _pick(self, wanted):
        found = [path for path, node in self.tree.items() if wanted(node)]
        return self.rng.choice(found) if found else ()

    def _parent(self):
        """As the archive spells it, and where that leads."""
        rng = self.rng
        while True:
            spelled = self._pick((lambda node: node.link) if rng.random() < 0.3 else (lambda node: node.is_directory))
            spelled = () if rng.random() < 0.1 else spelled
            spelled += tuple(rng.choices(NAMES, k=rng.choice([0, 0, 0, 0, 1, 2])))
            real = self._follow((), spelled)
            if real is not None and len(real) < 12 and max(len("/".join(each)) for each in (real, spelled)) < PATH_MAX:
                return spelled, real

    def _spare(self, top):
        """Large parts of the tree are seldom destroyed, or little would be left to compare."""
        return sum(path[: len(top)] == top for path in self.tree) > 8 and self.rng.random() < 0.9

    def _place(self, destroying=True):
        spelled, real = self._parent()
        present = [path[-1] for path in self.tree if path and path[:-1] == real]
        name = self.rng.choice(present if present and self.rng.random() < 0.25 else NAMES)
        if destroying and self._spare((*real, name)):
            return self._place()
        return self.rng.choice(["", "", "./", "/"]) + "/".join((*spelled, name)), (*real, name)

    def _remove(self, top, spared=()):
        for path in [path for path in self.tree if path and path[: len(top)] == top and path not in spared]:
            del self.tree[path]

    def _add(self, path, node, entry):
        if not (node.is_directory and path in self.tree and self.tree[path].is_directory):
            self._remove(path)
        for length in range(1, len(path) + 1):
            self.tree.setdefault(path[:length], Node(True))
            self._written.add(path[:length])
        self.tree[path], node.layer = node, len(self.layers)
        self._members.append(entry)

    def _attributes(self, kind=None):
        rng, xattrs = self.rng, {}
        mode = rng.choice([0o755, 0o644, 0o1777, rng.randrange(0o10000)])
        if kind and rng.random() < 0.25:
            for name in rng.sample(["user.a", "user.b.c", "user.é", "user." + "x" * 250, "security.mark"], 2):
                xattrs[name] = rng.randbytes(rng.choice([1, 3, 40, 700]))
        if kind and rng.random() < 0.1:
            xattrs["system.posix_acl_access"] = acl(mode, rng.choice(IDS), rng.choice(IDS))
        if kind == "directory" and rng.random() < 0.1:
            xattrs["system.posix_acl_default"] = acl(rng.randrange(0o1000), rng.choice(IDS), rng.choice(IDS))
        if kind == "file" and rng.random() < 0.1:
            xattrs["security.capability"] = capabilities(rng.getrandbits(32))
        time = rng.choice([0, rng.randrange(10**9) * 10**9, rng.randrange(10**18), 5 * 10**18 + rng.randrange(10**18)])
        return {"mode": mode, "uid": rng.choice(IDS), "gid": rng.choice(IDS), "mtime_ns": time, "xattrs": xattrs}

    def _file(self, content=None):
        if content is None:
            size = self.rng.choice(SIZES)
            content = self.rng.choice([self.rng.randbytes(size), self.rng.randbytes(size), b"=" * size, bytes(size)])
        name, path = self._place()
        self._add(path, Node(False), member(name, content, **self._attributes("file")))

    def _large_file(self):
        noise = self.rng.randbytes(self.rng.randrange(MIB, 2 * MIB))
        self._file(noise + bytes(self.rng.randrange(2 * MIB)) + noise[self.rng.randrange(MIB) :])

    def _sparse_file(self):
        offsets = sorted(self.rng.sample(range(0, 2 * MIB, 8 * KIB + 512), self.rng.randint(1, 3)))
        pieces = {offset: self.rng.randbytes(self.rng.choice([512, 8 * KIB])) for offset in offsets}
        size = offsets[-1] + len(pieces[offsets[-1]]) + self.rng.choice([0, 1, MIB])
        name, path = self._place()
        self._add(path, Node(False), sparse(name, size, pieces, **self._attributes("file")))

    def _directory(self):
        (name, path), attributes = self._place(destroying=False), self._attributes("directory")
        self._add(path, Node(True, stated_time=attributes["mtime_ns"]), member(name, **attributes))
        return path

    def _big_directory(self):
        """The model forgets its files, so that they do not crowd out the rest."""
        directory = "/".join(self._directory())
        for index in self.rng.sample(range(1000), 400):
            name = f"{directory}/{index}{'.' * self.rng.choice([0, 9, 200])}"
            self._members.append(member(name, b"%d" % index, **self._attributes()))

    def _symlink(self):
        name, path = self._place()
        directory = "/" + "/".join(self._pick(lambda node: node.is_directory))
        relative = os.path.relpath(directory, "/" + "/".join(path[:-1]))
        odd = self.rng.choice(["../" * 13, "/no/where", self.rng.choice(NAMES), "a//b/", "x/" * 2000])
        link = self.rng.choice([directory, relative, relative, odd])
        self._add(path, Node(False, link=link), member(name, link=link, **self._attributes()))

    def _hard_link(self):
        (name, path), target = self._place(), self._pick(lambda node: not node.is_directory)
        if target and target[: len(path)] != path:
            self._add(path, self.tree[target], hard_link(name, "/".join(target), **self._attributes()))

    def _special(self):
        name, path = self._place()
        kind = self.rng.choice([tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE])
        numbers = self.rng.choice([(1, 3), (0, 1), (259, 256), (4095, (1 << 20) - 1)])
        self._add(path, Node(False), special(name, kind, *numbers, **self._attributes()))

    def _may_mark(self, directory):
        """In the lowest layer a mark makes its directory, on purpose and unlike under umoci."""
        return self.layers or directory in self.tree

    def _whiteout(self):
        name, path = self._place()
        if self.rng.random() < 0.5 and (path_there := self._pick(lambda node: not node.is_directory)):
            name, path = "/".join(path_there), path_there
        if self._may_mark(path[:-1]):
            self._remove(path, self._written)
            self._members.append(whiteout(name))

    def _opaque(self):
        spelled, real = self._parent()
        if real and self._may_mark(real) and not self._spare(real):
            self._remove(real, self._written | {real})
            self._members.append(opaque("/".join(spelled)))

    def _opaque_root(self):
        self._remove((), self._written)
        self._members.append(opaque(""))
