"""Small root filesystems, made in memory."""

import functools
import io
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = Path("/bin/busybox")


def member(name, content=None, link=None, mode=None, uid=0, gid=0):
    """A file if it has content, a symlink if it has a link, and otherwise a directory."""
    info = tarfile.TarInfo(name)
    info.uid, info.gid = uid, gid
    info.mode = mode if mode is not None else 0o755 if content is None else 0o644
    if content is not None:
        info.size = len(content)
    elif link is not None:
        info.type, info.linkname = tarfile.SYMTYPE, link
    else:
        info.type = tarfile.DIRTYPE
    return info, content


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
