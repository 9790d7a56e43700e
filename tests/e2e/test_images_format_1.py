"""Images that version 1 of the format keeps on the node's own disk. tests/data/README.md describes the sample."""

import subprocess

import pytest

from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import refused
from harness.settings import REPOSITORY, eventually

NAMES = ["old-kit", "old-twin", "old/root:1"]
ROOT_DIGEST = "sha256:7f4fb06e51dfc33c991b06d7a2de8cf59bc15b458059082f32c9f4713af30166"
ROOT_LAYER = "29b4b29f832dd56b5297cd531d4f2eab1ead34e0eb96835ea9a5c488340de8d0"


@pytest.fixture
def upgraded(new_daemon):
    daemon = new_daemon("--keep-mounted", "0", "--pull-on-create", "off", images=False, start=False)
    daemon.state.mkdir(mode=0o700)
    subprocess.run(["tar", "-xf", REPOSITORY / "tests/data/images-format-1.tar.gz", "-C", daemon.state], check=True)
    return daemon.start()


def test_they_are_listed_among_the_new_and_keep_their_digest_and_config(upgraded):
    client = upgraded.client
    for name in ("new", "old-middle", "young"):
        client.import_image(name, archive(member("f", b"")))
    assert list(client.list_images()) == sorted([*NAMES, "new", "old-middle", "young"])
    image = client.images.Inspect(name="old/root:1")
    assert (image.digest, image.config) == (ROOT_DIGEST, pb.ImageConfig(env=["A=1"], cwd="/tmp", user="7:8"))
    assert [layer.digest for layer in image.layers] == [f"sha256:{ROOT_LAYER}"]


def test_they_stack_with_each_other_and_with_the_new(upgraded):
    client = upgraded.client
    client.import_image("shell", archive(*busybox_members()))
    client.import_image("above", archive(member("tmp/f", b"")))
    client.import_image("hider", archive(member("lib/f", b"")))
    client.collect()
    sandbox = client.create("shell", layers=["old/root:1", "old-kit", "old-twin", "above"])
    text = "echo $A $PWD $(id -u) $(cat /both /tool) $(stat -c '%a %u' /owned /tmp)"
    assert sandbox.out(["sh", "-c", text]) == "1 /tmp 7 kit sharp 640 197609 1777 0"
    upgraded.restart()
    assert sandbox.read("/lib/words") == b"some words\n" * 1000
    with refused("EINVAL", "lib", "hider"):
        client.create("old-twin", layers=["hider"])


def test_verify_finds_damage_in_them(upgraded):
    report = upgraded.client.verify("old-twin")
    assert (report.checked_bytes, report.problem_count) == (16384, 0)
    layer = upgraded.state / "images/layers" / ROOT_LAYER
    layer.write_bytes(layer.read_bytes().replace(b"some words", b"same words", 1))
    (problem,) = upgraded.client.verify("old-twin").problems
    assert "layer 1" in problem and "corrupt" in problem


def test_they_are_replaced_and_removed_for_good(upgraded):
    client = upgraded.client
    running = client.create("old/root:1")
    client.import_image("old/root:1", archive(member("both", b"new\n")))
    assert list(client.list_images()) == NAMES
    assert [client.create(name).read("/both") for name in ("old/root:1", "old-twin")] == [b"new\n", b"root\n"]
    for name in NAMES:
        client.images.Remove(name=name)
    assert running.read("/both") == b"root\n" and not client.list_images()
    upgraded.reset()
    eventually(lambda: not list(upgraded.state.glob("images/layers/*")), "their layers to go")
    upgraded.restart()
    for name in NAMES:
        with refused("ENOENT", name):
            client.create(name)
