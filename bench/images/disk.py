"""How much is written to the local disk."""

import os
from pathlib import Path

from processes import expect, run

SECTOR_BYTES = 512
SECTORS_WRITTEN = 6  # in Documentation/block/stat.rst


def device_written_bytes() -> int:
    """By anybody, to the device under the scratch directory, once all that is pending has been written."""
    run("sync", "--file-system", ".")
    device = os.stat(".").st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    expect(counters.exists(), f"{Path.cwd()} must be on a filesystem with one block device, such as ext4 or XFS")
    return int(counters.read_text().split()[SECTORS_WRITTEN]) * SECTOR_BYTES


def used_bytes(path: Path) -> int:
    return int(run("du", "--summarize", "--one-file-system", "--block-size=1", path).split()[0])
