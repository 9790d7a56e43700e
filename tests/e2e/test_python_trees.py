"""The Python package's writer of downloads, given entries that no sound agent sends. It needs no daemon."""

import os

import pytest

from dsec import PlatformError
from dsec.trees import TreeWriter
from dsec.v1 import files_pb2


@pytest.mark.parametrize(("kind", "target"), [("SYMLINK", "outside"), ("HARDLINK", "outside/file")])
def test_a_download_whose_root_is_a_link_is_refused(scratch, kind, target):
    (scratch / "outside").mkdir()
    (scratch / "outside/file").touch()
    writer = TreeWriter(os.fsencode(scratch / "destination"))
    with pytest.raises(PlatformError, match="out of place"):
        writer.take(files_pb2.FileEntry(type=f"FILE_TYPE_{kind}", target=os.fsencode(scratch / target)))
    assert not os.path.lexists(scratch / "destination")
