"""Local files as a stream of entries and data, and back. All of it blocks."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO

from dsec.errors import PlatformError
from dsec.link import CHUNK_BYTES
from dsec.v1 import files_pb2

Piece = files_pb2.FileEntry | bytes
_TYPES = {
    stat.S_IFREG: files_pb2.FILE_TYPE_REGULAR,
    stat.S_IFDIR: files_pb2.FILE_TYPE_DIRECTORY,
    stat.S_IFLNK: files_pb2.FILE_TYPE_SYMLINK,
    stat.S_IFIFO: files_pb2.FILE_TYPE_FIFO,
}


def read_tree(root: bytes) -> Iterator[Piece]:
    """Only the root is followed if it is a symlink."""
    pending, first_names = [b""], dict[tuple[int, int], bytes]()
    while pending:
        name = pending.pop()
        path = os.path.join(root, name) if name else root
        status = os.stat(path, follow_symlinks=not name)
        kind = _TYPES.get(stat.S_IFMT(status.st_mode), files_pb2.FILE_TYPE_SPECIAL)
        entry = files_pb2.FileEntry(
            path=name,
            type=kind,
            mode=stat.S_IMODE(status.st_mode),
            uid=status.st_uid,
            gid=status.st_gid,
            mtime_unix_ns=status.st_mtime_ns,
            target=os.readlink(path) if kind == files_pb2.FILE_TYPE_SYMLINK else b"",
        )
        if kind == files_pb2.FILE_TYPE_REGULAR and status.st_nlink > 1:
            first = first_names.setdefault((status.st_dev, status.st_ino), name)
            if first != name:
                entry.type, entry.target = files_pb2.FILE_TYPE_HARDLINK, first
        yield entry
        if entry.type == files_pb2.FILE_TYPE_DIRECTORY:
            pending += [os.path.join(name, child) for child in sorted(os.listdir(path), reverse=True)]
        elif entry.type == files_pb2.FILE_TYPE_REGULAR:
            with open(path, "rb") as file:
                while data := file.read(CHUNK_BYTES):
                    yield data


class TreeWriter:
    """What comes from a sandbox is not trusted. An entry goes only into a directory that this writer has made sure
    of, so no link leads it outside the root, and it gets no owner or set-id bit. A file appears once it is whole."""

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._directories: dict[bytes, files_pb2.FileEntry] = {}
        self._files: set[bytes] = set()
        self._draft: tuple[BinaryIO, files_pb2.FileEntry] | None = None

    def _path_of(self, name: bytes) -> bytes:
        return os.path.join(self._root, name) if name else self._root

    def _draft_path(self, entry: files_pb2.FileEntry) -> bytes:
        return os.path.join(os.path.dirname(self._path_of(entry.path)), b".dsec-" + secrets.token_hex(8).encode())

    def _is_in_place(self, entry: files_pb2.FileEntry) -> bool:
        if not self._directories and not self._files:
            # A download follows its source, so the root is no link. One would lead the entries after it elsewhere.
            return not entry.path and entry.type not in (files_pb2.FILE_TYPE_SYMLINK, files_pb2.FILE_TYPE_HARDLINK)
        parent, _, name = entry.path.rpartition(b"/")
        return (
            parent in self._directories
            and not entry.path.startswith(b"/")
            and name not in (b"", b".", b"..")
            and entry.path not in self._directories
            and entry.path not in self._files
            and (entry.type != files_pb2.FILE_TYPE_HARDLINK or entry.target in self._files)
        )

    def take(self, piece: Piece) -> None:
        if isinstance(piece, bytes):
            if not self._draft:
                raise PlatformError("EPROTO", "the download has data outside any file")
            self._draft[0].write(piece)
            return
        self._end_file()
        if not self._is_in_place(piece):
            raise PlatformError("EPROTO", f"the download has an entry out of place: {piece.path!r}")
        path = self._path_of(piece.path)
        if not piece.path:
            os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        if piece.type == files_pb2.FILE_TYPE_DIRECTORY:
            if piece.path and os.path.islink(path):
                os.unlink(path)
            os.makedirs(path, 0o700, exist_ok=True)
            self._directories[piece.path] = piece
        elif piece.type == files_pb2.FILE_TYPE_REGULAR:
            self._draft = open(self._draft_path(piece), "xb"), piece  # noqa: SIM115
        elif piece.type != files_pb2.FILE_TYPE_SPECIAL:
            self._make_node(piece, path)

    def _make_node(self, entry: files_pb2.FileEntry, path: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        if entry.type == files_pb2.FILE_TYPE_SYMLINK:
            os.symlink(entry.target, path)
        elif entry.type == files_pb2.FILE_TYPE_HARDLINK:
            os.link(self._path_of(entry.target), path)
        else:
            os.mkfifo(path, entry.mode & 0o777)

    def _end_file(self) -> None:
        if not self._draft:
            return
        file, entry = self._draft
        file.close()
        _set_attributes(os.fsencode(file.name), entry)
        os.replace(file.name, self._path_of(entry.path))
        self._files.add(entry.path)
        self._draft = None

    def finish(self) -> None:
        self._end_file()
        for name, entry in reversed(self._directories.items()):
            _set_attributes(self._path_of(name), entry)

    def abandon(self) -> None:
        if self._draft:
            self._draft[0].close()
            os.unlink(self._draft[0].name)


def _set_attributes(path: bytes, entry: files_pb2.FileEntry) -> None:
    os.chmod(path, entry.mode & 0o777)
    os.utime(path, ns=(entry.mtime_unix_ns, entry.mtime_unix_ns))
