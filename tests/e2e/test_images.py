"""Importing, listing and removing images."""

import re
import subprocess

import grpc
import pytest

from harness.api import pb
from harness.archives import archive, busybox_members, member
from harness.client import refused
from harness.streams import Stream


def marked(text):
    return archive(*busybox_members(), member("mark", text.encode()))


@pytest.mark.parametrize("compressor", ["cat", "gzip", "bzip2", "xz", "zstd"])
def test_an_archive_may_be_compressed(client, compressor):
    packed = subprocess.check_output([compressor], input=archive(member("mark", compressor.encode())))
    image = client.import_image(f"host:5000/packed/{compressor}:v1.0_a-b@c", packed, cwd="/w")
    assert re.fullmatch("sha256:[0-9a-f]{64}", image.digest) and image.size_bytes and image.config.cwd == "/w"
    assert client.images.Inspect(name=image.name) == image and client.list_images()[image.name].digest == image.digest
    assert list(client.list_images()) == sorted(client.list_images())
    assert client.create(image.name).read("/mark") == compressor.encode()


def test_replacing_or_removing_an_image_spares_its_sandboxes(client):
    first = client.import_image("changing", marked("first"))
    old = client.create("changing")
    assert client.import_image("changing", marked("second")).digest != first.digest
    new = client.create("changing")
    client.images.Remove(name="changing")
    assert (old.out(["cat", "/mark"]), new.out(["cat", "/mark"])) == ("first", "second")
    assert "changing" not in client.list_images()
    for call in (lambda: client.create("changing"), lambda: client.images.Remove(name="changing")):
        with refused("ENOENT", "changing"):
            call()


@pytest.mark.parametrize("name", ["", "-flag", "../up", "/absolute", "a b", "é", "x" * 256])
def test_bad_names_are_refused(client, name):
    with refused("EINVAL", "name"):
        client.import_image(name, archive(member("f", b"")))


@pytest.mark.parametrize("damage", ["empty", "not a tar", "cut short"])
def test_a_damaged_archive_leaves_the_old_image(client, damage):
    before = client.import_image("steady", archive(member("f", b"")))
    content = {"empty": b"", "not a tar": b"words\n" * 1000, "cut short": marked("x")[:500_000]}[damage]
    with refused("EINVAL"):
        client.import_image("steady", content)
    assert client.images.Inspect(name="steady") == before


@pytest.mark.parametrize("leave", ["cancel", "half_close", "crash"])
def test_an_unfinished_import_publishes_nothing(new_daemon, leave):
    daemon = new_daemon(images=False)
    upload = Stream(daemon.client.images.Import, pb.ImportRequest, start=pb.ImportStart(name="unfinished"))
    upload.send(data=marked("whole, but for `finish`"))
    daemon.client.import_image("other", archive(member("f", b"")))
    daemon.kill() if leave == "crash" else getattr(upload, leave)()
    with pytest.raises(grpc.RpcError) as caught:
        list(upload.call)
    assert caught.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    daemon.start() if leave == "crash" else daemon.restart(15)
    assert list(daemon.client.list_images()) == ["other"]


def test_links_in_an_image_cannot_lead_the_platform_out_of_it(client, scratch):
    (scratch / "hosts").write_text("the machine's")
    for name, links in {"etc": ["etc"], "mounts": ["proc", "sys", "dev"], "cwd": ["w"]}.items():
        client.import_image(f"links-{name}", archive(*(member(link, link=str(scratch)) for link in links)))
        (answer,) = client.sandboxes.Create(spec=pb.SandboxSpec(image=f"links-{name}", cwd="/w/x"))
        assert answer.sandbox.id or answer.error.message
    assert {path.name: path.read_text() for path in scratch.iterdir()} == {"hosts": "the machine's"}
