"""pull_and_run.py MANIFEST_URL DIRECTORY COMMAND...: the baseline of `cold`. Run it under bench/confine.

Like Docker and containerd, it downloads three layers at a time, checks each one's digest, unpacks them in order while
later ones download, and runs the command on an overlay of them. Unlike them it does not hash the unpacked stream, keep
the downloads or write a database. It prints JSON, with times that leave out its own start.
"""

import hashlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plain
from processes import expect, run
from services import MANIFEST_TYPE, request

DOWNLOADS = 3


def download(repository_url: str, digest: str, directory: Path) -> Path:
    path, found, block = directory / digest, hashlib.sha256(), memoryview(bytearray(1 << 20))
    with request("GET", f"{repository_url}/blobs/{digest}") as response, path.open("wb") as file:
        while size := response.readinto(block):
            found.update(block[:size])
            file.write(block[:size])
    expect(digest == f"sha256:{found.hexdigest()}", f"{digest} arrived damaged")
    return path


def pull(manifest_url: str, directory: Path) -> list[Path]:
    with request("GET", manifest_url, headers={"Accept": MANIFEST_TYPE}) as response:
        manifest = json.load(response)
    repository_url = manifest_url.rpartition("/manifests/")[0]
    layers: list[Path] = []
    with ThreadPoolExecutor(DOWNLOADS) as pool:
        digests = [part["digest"] for part in (manifest["config"], *manifest["layers"])]
        _config, *tarballs = (pool.submit(download, repository_url, digest, directory) for digest in digests)
        for tarball in tarballs:
            layers.append(directory / str(len(layers)))
            plain.unpack_for_overlay(tarball.result(), layers[-1])
            tarball.result().unlink()
    return layers


def main(manifest_url: str, directory: Path, command: list[str]) -> None:
    root, upper, work, bundle = (directory / name for name in ("root", "upper", "work", "bundle"))
    for path in root, upper, work:
        path.mkdir()
    plain.make_bundle(bundle, root, command)
    start = time.monotonic()
    lower = ":".join(map(str, reversed(pull(manifest_url, directory))))
    pulled = time.monotonic()
    # Volatile, as dsec's is: otherwise a task's fsync or the unmount would wait for the whole image to reach the disk.
    run("mount", "-t", "overlay", "-o", f"lowerdir={lower},upperdir={upper},workdir={work},volatile", "overlay", root)
    output = run(*plain.crun_command(bundle))
    ended = time.monotonic()
    run("umount", root)
    run("rm", "-rf", upper, work)
    json.dump({"pull_s": pulled - start, "total_s": ended - start, "output": output}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
