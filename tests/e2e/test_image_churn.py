"""Imports, removals, creates and collections race on several nodes, over images that share their chunks."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness.archives import archive, member
from harness.client import CreateFailed
from harness.settings import KIB

NAMES = ["a", "b", "c"]


@pytest.mark.full
@pytest.mark.patience(400)
def test_no_image_and_no_sandbox_ever_loses_a_byte(new_daemon, scratch, rng):
    store = scratch / "store"
    nodes = [new_daemon("--store", f"dir:{store}", "--keep-mounted", keep, images=False) for keep in (0, 0, 1)]
    contents = [rng.randbytes(200 * KIB) for _ in range(40)]
    end = time.monotonic() + 60

    def change(client, rng):
        name = rng.choice(NAMES)
        files = [member(f"f{n}", contents[n]) for n in rng.sample(range(len(contents)), 2)]
        listing = " ".join(info.name for info, _ in files).encode()
        client.import_image(name, archive(*files, member("list", listing)))
        time.sleep(rng.random())
        try:
            client.images.Remove(name=rng.choice(NAMES))
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND
        return 1

    def use(client, rng):
        try:
            sandbox = client.create(rng.choice(NAMES))
        except CreateFailed as failure:
            assert failure.error.name == "ENOENT", failure
            time.sleep(0.05)
            return 0
        time.sleep(rng.choice([0, 0, 8]))  # the longer outlasts a whole collection
        for name in sandbox.read("/list").decode().split():
            assert sandbox.read(f"/{name}") == contents[int(name[1:])]
        sandbox.kill()
        return 1

    def collect(client, _):
        return client.collect().packs

    def repeat(step, node, seed):
        rng, done = random.Random(seed), 0
        while time.monotonic() < end:
            done += step(node.client, rng)
        return done

    with ThreadPoolExecutor(12) as pool:
        jobs = {
            step: [pool.submit(repeat, step, node, rng.random()) for node in nodes] for step in (change, use, collect)
        }
    counts = {step.__name__: sum(job.result() for job in some) for step, some in jobs.items()}
    print(counts)
    assert all(counts.values())

    for name in nodes[0].client.list_images():
        assert nodes[0].client.verify(name).problem_count == 0
        nodes[0].client.images.Remove(name=name)
    for node in nodes:
        node.await_empty()
        node.client.collect()
    left = {path.relative_to(store).parts[0] for path in store.glob("[a-z]*/**/*") if path.is_file()}
    assert left <= {"format", "pins"}
