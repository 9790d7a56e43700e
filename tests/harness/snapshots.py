"""Every attribute of every file in a tree: of an image as a sandbox has it, and as `umoci unpack` gives it."""

import contextlib
import hashlib
import os
import stat
import struct
import subprocess
import time

from harness.settings import eventually

ID_SHIFT = 1 << 30
PLATFORM_FILES = {"proc", "sys", "dev", "etc/hosts", "etc/hostname", "etc/resolv.conf", "etc/mtab"}
ACL_USER, ACL_GROUP = 2, 8


def _unshifted(name, value, shift):
    """Seen from outside a sandbox, ACLs hold shifted ids, and capabilities the id of its root."""
    if name.startswith("system.posix_acl_"):
        rows = struct.iter_unpack("<HHI", value[4:])
        return [(tag, rights, who - shift if tag in (ACL_USER, ACL_GROUP) else None) for tag, rights, who in rows]
    if name == "security.capability":
        root = struct.unpack_from("<I", value, 20)[0] if len(value) > 20 else 0
        return value[:3], value[4:20], root - shift
    return value


def _describe(path, facts, shift):
    names = os.listxattr(path, follow_symlinks=False)
    described = {
        "type": stat.filemode(facts.st_mode)[0],
        "mode": stat.S_IMODE(facts.st_mode),
        "owner": (facts.st_uid - shift, facts.st_gid - shift),
        "mtime": facts.st_mtime_ns,
        "xattrs": {name: _unshifted(name, os.getxattr(path, name, follow_symlinks=False), shift) for name in names},
    }
    if not stat.S_ISDIR(facts.st_mode):
        described |= {"size": facts.st_size, "links": facts.st_nlink, "device": facts.st_rdev}
    if stat.S_ISLNK(facts.st_mode):
        described["target"] = os.readlink(path)
    if stat.S_ISREG(facts.st_mode):
        with open(path, "rb") as file:
            described["content"] = hashlib.file_digest(file, "sha256").hexdigest()
    return described


def snapshot(root, shift=0):
    """By path, without the root itself and what the platform adds."""
    tree, names_by_inode, folders = {}, {}, [""]
    while folders:
        folder = folders.pop()
        for path in {folder + name for name in os.listdir(f"{root}/{folder}")} - PLATFORM_FILES:
            facts = os.lstat(f"{root}/{path}")
            tree[path] = _describe(f"{root}/{path}", facts, shift)
            if stat.S_ISDIR(facts.st_mode):
                folders.append(f"{path}/")
            else:
                tree[path]["names"] = names_by_inode.setdefault((facts.st_dev, facts.st_ino), set())
                tree[path]["names"].add(path)
    return tree


@contextlib.contextmanager
def sandbox_root(daemon, image, **fields):
    """The root of a new sandbox, as a path on this machine."""
    others = {agent.pid for agent in daemon.agents()}
    sandbox = daemon.client.create(image, **fields)
    (pid,) = eventually(lambda: {agent.pid for agent in daemon.agents()} - others, "the sandbox's agent")
    yield f"/proc/{pid}/root"
    sandbox.kill()


def sandbox_tree(daemon, image, **fields):
    with sandbox_root(daemon, image, **fields) as root:
        return snapshot(root, ID_SHIFT)


def umoci_tree(layout, bundle, stated_times):
    """umoci leaves the clock's time on a directory that it makes or changes on the way to something else. Such a one
    gets its time from `stated_times`, or None if no layer states it."""
    margin = 10**9
    began = time.time_ns() - margin
    subprocess.run(["umoci", "unpack", "--image", f"{layout}:latest", bundle], check=True, umask=0o022)
    tree = snapshot(bundle / "rootfs")
    for path, described in tree.items():
        if described["type"] == "d" and began <= described["mtime"] <= time.time_ns() + margin:
            described["mtime"] = stated_times.get(path)
    return tree


def differences(found, expected):
    """Triples of a path, an attribute, and words for people. The platform's files need an /etc, which it may add."""
    listed = [(path, "presence", "missing") for path in expected.keys() - found.keys()]
    listed += [(path, "presence", "not expected") for path in found.keys() - expected.keys() - {"etc"}]
    for path in found.keys() & expected.keys():
        for attribute, wanted in expected[path].items():
            if wanted is not None and (value := found[path].get(attribute)) != wanted:
                listed.append((path, attribute, f"{value!r}, not {wanted!r}"))
    return sorted(listed)
