"""An imported image's tree is the one that `umoci unpack` gives."""

import io
import os
import subprocess
import tarfile

import pytest

from harness import oci
from harness.archives import archive, busybox_members, hard_link, member, opaque, special, whiteout
from harness.layer_stacks import RandomStack, acl, capabilities
from harness.settings import BASE_TAR, GIB, KIB, in_full
from harness.snapshots import differences, sandbox_tree, umoci_tree


def unpacked(scratch, image, stated_times=None):
    return umoci_tree(oci.write(oci.layout(image), scratch / "layout"), scratch / "bundle", stated_times or {})


def imported(daemon, image):
    daemon.client.import_image("tree", oci.pack(oci.layout(image)))
    return sandbox_tree(daemon, "tree")


def assert_same(found, expected):
    listed = differences(found, expected)
    assert not listed, "\n".join(ascii(difference)[:600] for difference in listed[:20])


def stacks(quick, full):
    """Each shape is a number of layers, and of entries in an average one."""
    slow = in_full(*((*shape, seed) for shape in full for seed in range(1, 11)))
    return pytest.mark.parametrize(("depth", "entries", "seed"), [*((*shape, 0) for shape in quick), *slow])


@stacks([(3, 60), (20, 10), (127, 2)], [(1, 150), (2, 80), (5, 40), (12, 15), (20, 10), (30, 8), (127, 3)])
def test_a_random_stack(daemon, scratch, rng, depth, entries, seed):
    stack = RandomStack(rng, depth, entries)
    image, mounted = oci.Image(*stack.layers), daemon.client.node().images.mounted_layers
    assert_same(imported(daemon, image), unpacked(scratch, image, stack.directory_times))
    assert daemon.client.node().images.mounted_layers - mounted <= depth // 8 + 19


@stacks([(20, 5)], [(4, 40), (12, 15), (20, 10), (40, 5)])
def test_an_image_does_not_depend_on_what_the_store_had(new_daemon, rng, depth, entries, seed):
    layers = RandomStack(rng, depth, entries).layers
    fresh, stocked = new_daemon(images=False), new_daemon(images=False)
    for count in sorted(rng.sample(range(1, depth), 2)):
        stocked.client.import_image(f"lower-{count}", oci.image_archive(*layers[:count]))
    first, second = (each.client.import_image("whole", oci.image_archive(*layers)) for each in (fresh, stocked))
    assert first.digest == second.digest
    expected = sandbox_tree(fresh, "whole")
    del expected["etc"]  # the platform's
    assert_same(sandbox_tree(stocked, "whole"), expected)


def package_layer(name):
    """The files of an installed package, as GNU tar packs them. With no directories, /bin and /lib stay symlinks."""
    paths = subprocess.check_output(["dpkg-query", "--listfiles", name], text=True).splitlines()
    files = [path[1:] for path in paths if os.path.lexists(path) and not os.path.isdir(path)]
    return subprocess.check_output(["tar", "--create", "--format=pax", "--xattrs", "--directory=/", *files])


def debian(largest_file):
    """The base tarball without the files that are larger. The rest is copied byte for byte."""
    with tarfile.open(BASE_TAR) as base, open(BASE_TAR, "rb") as raw:
        entries = base.getmembers()
        dropped = {entry.name for entry in entries if entry.size > largest_file}
        ends = [entry.offset for entry in entries[1:]] + [BASE_TAR.stat().st_size]
        return b"".join(
            os.pread(raw.fileno(), end - entry.offset, entry.offset)
            for entry, end in zip(entries, ends, strict=True)
            if (entry.linkname if entry.islnk() else entry.name) not in dropped
        ) + bytes(1024)


def stated_times(layers):
    entries = (entry for layer in layers for entry in tarfile.open(fileobj=io.BytesIO(layer)))  # noqa: SIM115
    return {os.path.normpath(entry.name): int(entry.mtime) * 10**9 for entry in entries if entry.isdir()}


@pytest.mark.parametrize("largest_file", [2 * KIB, *in_full(GIB)])
def test_a_debian_stack(daemon, scratch, largest_file):
    cleanup = archive(
        whiteout("usr/share/doc"),
        member("var/lib/apt/lists", mode=0o700, mtime_ns=10**18),
        opaque("var/lib/apt"),
        hard_link("usr/local/bin/search", "bin/egrep"),
        whiteout("bin/fgrep"),
        member("bin/sh", link="bash"),
    )
    layers = [debian(largest_file), package_layer("busybox-static"), cleanup, package_layer("e2fsprogs")]
    times = {path: time for path, time in stated_times(layers).items() if not path.startswith("usr/share/doc")}
    image = oci.Image(*layers, compression="plain")
    expected = unpacked(scratch, image, times)
    assert len(expected) > 2000 and expected["usr/bin/egrep"]["links"] == 2 and "usr/bin/fgrep" not in expected
    assert_same(imported(daemon, image), expected)


def test_the_comparison_notices_each_attribute(daemon, scratch):
    def entries(changed):
        def either(usual, other):
            return other if changed else usual

        return [
            member(either("gone", "new"), b""),
            special("type", either(tarfile.CHRTYPE, tarfile.BLKTYPE), 1, 3),
            special("device", tarfile.CHRTYPE, 1, either(3, 259)),
            member("mode", b"", mode=either(0o755, 0o4755)),
            member("owner", b"", gid=either(0, 65536)),
            member("mtime", b"", mtime_ns=either(10**18, 10**18 + 1)),
            member("folder", mtime_ns=either(10**18, 10**18 + 1)),
            member("content", either(b"a", b"b")),
            member("size", either(b"a", b"a\0")),
            member("target", link=either("a", "b")),
            member("xattr", b"", xattrs={"user.a": either(b"\0a", b"\0b")}),
            member("capability", b"", xattrs={"security.capability": capabilities(either(1, 2))}),
            member("acl", b"", xattrs={"system.posix_acl_access": acl(0o644, either(1, 2), 0)}),
            member("first", b""),
            either(hard_link("second", "first"), member("second", b"")),
        ]

    expected = unpacked(scratch, oci.Image(archive(*entries(False))))
    assert_same(imported(daemon, oci.Image(archive(*entries(False)))), expected)
    found = differences(imported(daemon, oci.Image(archive(*entries(True)))), expected)
    assert {(path, attribute) for path, attribute, _ in found} == {
        *((name, name) for name in ("type", "device", "mode", "owner", "mtime", "content", "size", "target")),
        *((name, "xattrs") for name in ("xattr", "capability", "acl")),
        *((name, attribute) for name in ("first", "second") for attribute in ("names", "links")),
        *((name, "presence") for name in ("gone", "new")),
        ("folder", "mtime"),
        ("size", "content"),
    }


def test_a_mark_makes_its_directory_only_in_the_lowest_layer(daemon):
    """There it may be meant for an image that is stacked beneath. umoci would make none of them."""
    lowest, upper = archive(whiteout("a/f"), opaque("b")), archive(whiteout("c/f"), opaque("d"))
    assert imported(daemon, oci.Image(lowest, upper)).keys() - {"etc"} == {"a", "b"}


def test_the_images_variables_and_directory_apply(client):
    config = {"Env": ["A=i", "B=i", "C=i"], "WorkingDir": "/w/new"}
    client.import_image("oci-config", oci.image_archive(archive(*busybox_members()), **config))
    sandbox = client.create("oci-config", env=["B=s", "C=s"])
    assert sandbox.out(["sh", "-c", "echo $A$B$C $PWD"], env=["C=e"]) == "ise /w/new"


def test_the_images_path_and_startup_files_apply(client):
    path = "PATH=/opt/t:/usr/local/bin:/usr/bin:/bin"
    client.import_image("with-bashrc", oci.image_archive(archive(member("root/.bashrc", b"export E=on\n")), Env=[path]))
    sandbox, text = client.create("base", layers=["with-bashrc"]), "echo $E:${PATH%%:*}"
    assert sandbox.out(text) == ":/opt/t"
    assert sandbox.out(text, env=["BASH_ENV=/root/.bashrc"]) == "on:/opt/t"
    assert sandbox.out(["bash", "-lc", text]).startswith("on:")


def test_whiteouts_delete_only_what_is_beneath(daemon):
    lower = archive(*(member(path, b"") for path in ("a/gone", "a/kept", "o/s/old")))
    upper = archive(whiteout("a/gone"), member("o/s/new", b""), opaque("o"))
    tree = imported(daemon, oci.Image(lower, upper))
    assert {path for path, described in tree.items() if described["type"] != "d"} == {"a/kept", "o/s/new"}


def test_ids_above_65535_are_kept_and_root_can_change_their_files(client):
    layer = archive(member("t/f", b"", uid=197609, gid=197121))
    client.import_image("oci-ids", oci.image_archive(archive(*busybox_members()), layer))
    text = "stat -c %u:%g /t/f; echo x >> /t/f; rm -r /t; test ! -e /t"
    assert client.create("oci-ids").out(["sh", "-ec", text]) == "197609:197121"
