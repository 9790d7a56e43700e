"""Small root filesystems and layers, made in memory."""

import functools
import io
import os
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = Path("/bin/busybox")


def member(name, content=None, link=None, mode=None, uid=0, gid=0, mtime_ns=0, xattrs=None):
    """A file if it has content, a symlink if it has a link, and otherwise a directory."""
    info = tarfile.TarInfo(name)
    info.uid, info.gid = uid, gid
    info.mode = mode if mode is not None else 0o755 if content is None else 0o644
    info.pax_headers = {f"SCHILY.xattr.{key}": os.fsdecode(value) for key, value in (xattrs or {}).items()}
    if mtime_ns:
        info.pax_headers["mtime"] = f"{mtime_ns // 10**9}.{mtime_ns % 10**9:09}"
    if content is not None:
        info.size = len(content)
    elif link is not None:
        info.type, info.linkname = tarfile.SYMTYPE, link
    else:
        info.type = tarfile.DIRTYPE
    return info, content


def hard_link(name, target, **attributes):
    info, _ = member(name, link=target, **attributes)
    info.type = tarfile.LNKTYPE
    return info, None


def special(name, kind, major=0, minor=0, **attributes):
    """`kind` is tarfile's CHRTYPE, BLKTYPE or FIFOTYPE."""
    info, _ = member(name, **attributes)
    info.type, info.devmajor, info.devminor = kind, major, minor
    return info, None


def sparse(name, size, pieces, **attributes):
    """In GNU tar's format 1.0. `pieces` maps offsets to data, in order and in multiples of 512 bytes."""
    numbers = [len(pieces) + 1, *(n for offset, data in pieces.items() for n in (offset, len(data))), size, 0]
    table = "".join(f"{number}\n" for number in numbers).encode()
    info, content = member("sparse", table + bytes(-len(table) % 512) + b"".join(pieces.values()), **attributes)
    facts = {"major": "1", "minor": "0", "name": name, "realsize": str(size)}
    info.pax_headers |= {f"GNU.sparse.{key}": value for key, value in facts.items()}
    return info, content


def whiteout(path):
    directory, name = os.path.split(path)
    return member(os.path.join(directory, f".wh.{name}"), b"")


def opaque(directory):
    return member(os.path.join(directory, ".wh..wh..opq"), b"")


def archive(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for info, content in members:
            tar.addfile(info, None if content is None else io.BytesIO(content))
    return packed.getvalue()


@functools.cache
def busybox_members():
    """A root with a static busybox, so with sh but no bash, and the users root and nobody."""
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    return (
        *(member(name) for name in (".", "bin", "etc", "root")),
        member("tmp", mode=0o1777),
        member("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"),
        member("etc/group", b"root:x:0:\nnogroup:x:65534:\n"),
        member("bin/busybox", BUSYBOX.read_bytes(), mode=0o755),
        *(member(f"bin/{name}", link="busybox") for name in applets if name != "busybox"),
    )
