"""Layers on the oldest kernel that is supported, where each is read from the pager through loop devices."""

import pytest

from harness import host, oci
from harness.api import pb
from harness.archives import archive, hard_link, member, opaque, whiteout
from harness.layer_stacks import acl, capabilities
from harness.settings import KIB, eventually
from harness.snapshots import sandbox_tree


def test_layers_merge_with_their_attributes(daemon, client, rng):
    content = rng.randbytes(300 * KIB)
    xattrs = {"user.a": b"b", "security.capability": capabilities(1), "system.posix_acl_access": acl(0o640, 70000, 5)}
    lower = archive(
        *(member(path, b"x") for path in ("a/gone", "a/kept", "o/s/old")),
        member("tmp", mode=0o1777),
        member("f", content, mode=0o640, uid=197609, gid=197121, mtime_ns=10**18 + 1, xattrs=xattrs),
    )
    upper = archive(whiteout("a/gone"), member("o/s/new", b"x"), opaque("o"), hard_link("g", "f"))
    client.import_image("merged", oci.image_archive(lower, upper))
    client.import_image("kit", archive(member("tool", b"x")), path="/tmp")
    tree = sandbox_tree(daemon, "merged", layers=["kit"])
    assert {path for path in tree if tree[path]["type"] != "d"} == {"a/kept", "o/s/new", "f", "g", "tmp/tool"}
    assert tree["tmp"]["mode"] == 0o1777
    file = tree["f"]
    assert (file["owner"], file["mtime"], file["names"]) == ((197609, 197121), 10**18 + 1, {"f", "g"})
    assert file["content"] == oci.digest(content)[7:] and file["xattrs"].keys() == xattrs.keys()
    # The overlayfs of Linux 6.1 shows an ACL's ids without the layer's id map.
    rules = file["xattrs"]["system.posix_acl_access"]
    assert [(rights, user % 2**30) for tag, rights, user in rules if tag == 2] == [(6, 70000)]


def test_a_deep_image_starts_and_gives_back_its_loop_devices(new_daemon):
    daemon = new_daemon("--keep-mounted", "0", images=False)
    layers = [archive(member(f"{n}", b"%d" % n * 5000), whiteout(f"{n - 2}")) for n in range(14)]
    daemon.client.import_image("deep", oci.image_archive(*layers))
    assert sandbox_tree(daemon, "deep").keys() - {"etc"} == {"12", "13"}
    eventually(lambda: not daemon.client.node().images.mounted_layers, "the layers to be unmounted")
    eventually(lambda: not host.loop_devices(f"{daemon.state}/images/paged"), "the loop devices to go")


@pytest.fixture
def cold(s3_double, new_daemon):
    """cold(content, *flags) gives a daemon whose image "cold" has the file /f. A test obstructs the store before it
    makes a sandbox, since udev reads from each new loop device."""

    def make(content, *flags):
        daemon = new_daemon("--store", s3_double.url, *flags, images=False)
        daemon.client.import_image("cold", archive(member("f", content)))
        return daemon

    return make


def start_download(sandbox):
    return sandbox.client.files.Download(sandbox_id=sandbox.id, path=b"/f")


def test_a_read_survives_the_death_of_the_pager(s3_double, cold, rng):
    content = rng.randbytes(300 * KIB)
    daemon = cold(content)
    with s3_double.hold("packs/", "GET") as obstacle:
        download = start_download(daemon.client.create("cold"))
        obstacle.wait()
        (pager,) = daemon.helpers("dsec-pager")
        pager.kill()
        eventually(lambda: pager.pid not in [each.pid for each in daemon.helpers()], "the pager to die")
    assert b"".join(answer.data for answer in download) == content


def test_a_sandbox_that_waits_too_long_for_the_store_ends_and_leaves_nothing(s3_double, cold, rng):
    daemon = cold(rng.randbytes(300 * KIB), "--store-patience", "2")
    with s3_double.fail("packs/", "GET"):
        sandbox = daemon.client.create("cold")
        download = start_download(sandbox)
        assert sandbox.wait().cause == pb.SANDBOX_CAUSE_PLATFORM_FAULT
        daemon.await_empty()
    download.cancel()
