"""The images that tests start from. `python3 -m harness.stock DIRECTORY` makes a store for DSEC_IMAGES."""

import contextlib
import sys
import tempfile
from pathlib import Path

from harness import archives, host
from harness.daemon import DSECD, Daemon, copy_images
from harness.settings import BASE_TAR


def make_store(directory, ready_made=None):
    """Returns an image store under `directory` that holds "base" and "busybox"."""
    assert DSECD.exists(), f"{DSECD} is missing: build it, or set DSEC_BUILD"
    with contextlib.closing(Daemon(directory, images=ready_made)) as importer:
        importer.start()
        if not ready_made:
            assert BASE_TAR.exists(), f"{BASE_TAR} is missing: use tests/run, or set DSEC_BASE_TAR"
            importer.client.import_image("base", BASE_TAR)
        importer.client.import_image("busybox", archives.archive(*archives.busybox_members()))
    return importer.state / "images"


if __name__ == "__main__":
    host.isolate()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        copy_images(make_store(Path(work)), sys.argv[1])
