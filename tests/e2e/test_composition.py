"""Images that are named and versioned apart, and stacked when a sandbox is created."""

import pytest

from harness import oci
from harness.archives import archive, busybox_members, member, opaque, whiteout
from harness.client import refused
from harness.settings import KIB, MIB, eventually, in_full
from harness.snapshots import sandbox_tree


def layer(**files):
    return archive(*(member(name, text.encode()) for name, text in files.items()))


def test_the_last_layer_named_is_on_top(client, dsec):
    for name in ("x", "y"):
        client.import_image(name, oci.image_archive(layer(both=name), layer(**{name: name}), Env=[f"V={name}"]))
    text = "echo $V $(cat /both /x /y)"
    assert dsec("run", "--layer", "x", "--layer", "y", "busybox", "sh", "-c", text).stdout == b"y yxy\n"
    assert dsec("run", "--layer", "y", "--layer", "x", "busybox", "sh", "-c", text).stdout == b"x xxy\n"


def test_a_directory_is_imported_to_a_path_inside(daemon, dsec, scratch):
    (scratch / "bin").mkdir()
    (scratch / "bin/tool").write_text("sharp")
    (scratch / "same").hardlink_to(scratch / "bin/tool")
    scratch.chmod(0o750)
    dsec("image", "import", "--path", "/tmp/kit/v1", scratch, "kit")
    tree = sandbox_tree(daemon, "busybox", layers=["kit"])
    assert {path: described["mode"] for path, described in tree.items() if path.startswith("tmp")} == {
        "tmp": 0o1777,
        "tmp/kit": 0o755,
        "tmp/kit/v1": 0o750,
        **{f"tmp/kit/v1/{path.relative_to(scratch)}": path.stat().st_mode & 0o777 for path in scratch.rglob("*")},
    }
    assert tree["tmp/kit/v1/same"]["names"] == {"tmp/kit/v1/same", "tmp/kit/v1/bin/tool"}


def test_a_path_must_be_absolute_and_is_for_root_filesystems_only(client):
    for path, word in (("relative", "absolute"), ("/a/../../b", "..")):
        with refused("EINVAL", "path", word):
            client.import_image("misplaced", layer(f=""), path=path)
    with refused("EINVAL", "path"):
        client.import_image("misplaced", oci.image_archive(layer(f="")), path="/opt")


@pytest.mark.parametrize(
    ("shared", "own"), [(1, (0, 0)), (3, (0, 17)), (10, (9, 17)), *in_full((3, (17, 0)), (10, (17, 0)))]
)
def test_a_shared_layer_counts_once_at_its_lowest_place(client, shared, own):
    """Otherwise the toolkit's copy of the base would undo what the workspace did to it. Deep images are collapsed."""
    base = [layer(**{f"changed{n}": "base", f"deleted{n}": "base"}) for n in range(shared)]
    changes = [each for n in range(shared) for each in (member(f"changed{n}", b"work"), whiteout(f"deleted{n}"))]
    for name, top, count in zip(("work", "kit"), (archive(*changes), layer(tool="kit")), own, strict=True):
        client.import_image(name, oci.image_archive(*base, top, *(layer(**{f"{name}{n}": ""}) for n in range(count))))
    sandbox = client.create("work", layers=["kit"])
    assert sandbox.read("/tool") == b"kit"
    for n in range(shared):
        assert sandbox.read(f"/changed{n}") == b"work"
        with refused("ENOENT"):
            sandbox.read(f"/deleted{n}")


def test_a_layers_deletions_reach_the_images_beneath(daemon, client):
    client.import_image("under", archive(*(member(path, b"") for path in ("a/gone", "a/kept", "o/old"))))
    client.import_image("over", oci.image_archive(archive(whiteout("a/gone"), opaque("o"), member("o/new", b""))))
    assert sandbox_tree(daemon, "under", layers=["over"]).keys() - {"etc"} == {"a", "a/kept", "o", "o/new"}


@pytest.mark.parametrize("wrap", [bytes, oci.image_archive], ids=["tarball", "oci"])
def test_a_directory_that_is_only_implied_keeps_the_attributes_beneath(daemon, client, wrap):
    beneath = archive(
        member("tmp", mode=0o1777, mtime_ns=10**18 + 1),
        member("root", mode=0o700),
        member("etc", mode=0o751, uid=3, gid=4, mtime_ns=5, xattrs={"user.note": b"kept"}),
        member("home/user", mode=0o2750, uid=1000, gid=1000),
        member("stated", mode=0o700),
    )
    implied = ["tmp", "root", "etc", "home/user"]
    client.import_image("beneath", beneath)
    client.import_image("between", wrap(archive(member("tmp/between", b""))))
    client.import_image("above", wrap(archive(*(member(f"{d}/f", b"") for d in implied), member("stated", mode=0o711))))
    alone, stacked = sandbox_tree(daemon, "beneath"), sandbox_tree(daemon, "beneath", layers=["between", "above"])
    assert [stacked[path] for path in implied] == [alone[path] for path in implied]
    assert [stacked[path]["mode"] for path in (*implied, "stated")] == [0o1777, 0o700, 0o751, 0o2750, 0o711]
    assert all(f"{path}/f" in stacked for path in implied)
    assert sandbox_tree(daemon, "above")["tmp"]["mode"] == 0o755


@pytest.mark.parametrize(
    ("members", "path", "hidden"),
    [
        ([member("lib"), member("lib/f", b"")], "", "lib"),
        ([member("lib/f", b"")], "", "lib"),
        ([member("f", b"")], "/lib/kit", "lib"),
        ([member("var/run/f", b"")], "", "var/run"),
    ],
    ids=["stated", "implied", "by path", "deeper"],
)
def test_a_directory_that_would_hide_a_symlink_is_refused_by_name(client, members, path, hidden):
    client.import_image("hider", archive(*members), path=path)
    with refused("EINVAL", hidden, "hider"):
        client.create("base", layers=["hider"])


def test_a_symlink_may_be_replaced_on_purpose(client):
    client.import_image("linked", archive(member("usr/lib/f", b""), member("lib", link="usr/lib")))
    client.import_image("relinked", archive(member("other/f", b"other"), member("lib", link="other")))
    assert client.create("linked", layers=["relinked"]).read("/lib/f") == b"other"
    own = oci.image_archive(archive(member("lib", link="usr/lib")), archive(member("lib"), member("lib/f", b"own")))
    client.import_image("own", own)
    assert client.create("own").read("/lib/f") == b"own"


DATA = ("packs/", "layers/", "indexes/")
# Smaller files share a chunk with their neighbours, so they are stored once only where the neighbours are equal too.
LARGE = 128 * KIB + 1


def test_a_new_version_of_a_toolkit_adds_only_its_own_bytes(s3_double, new_daemon, rng):
    client = new_daemon("--store", s3_double.url, images=False).client
    steady = [member(f"lib/{n}", rng.randbytes(LARGE)) for n in range(8)]
    client.import_image("work", archive(member("data", rng.randbytes(MIB))))
    client.import_image("kit:1", archive(*steady, member("tool", b"one")), path="/opt/kit")
    before, size = dict(s3_double.objects), s3_double.size(*DATA)
    new = rng.randbytes(200 * KIB)
    client.import_image("kit:2", archive(*steady, member("tool", new)), path="/opt/kit")
    assert len(new) < s3_double.size(*DATA) - size < 1.2 * len(new)
    assert all(s3_double.objects[key] == before[key] for key in before if key.startswith(("names/", *DATA)))
    assert [client.create("work", layers=[kit]).read("/opt/kit/tool") for kit in ("kit:1", "kit:2")] == [b"one", new]


def test_equal_files_are_stored_once_whichever_layer_or_node_brings_them(s3_double, new_daemon, rng):
    clients = [new_daemon("--store", s3_double.url, images=False).client for _ in range(2)]
    large = [rng.randbytes(size) for size in (LARGE, 2 * LARGE, rng.randrange(LARGE, MIB), 2 * MIB)]
    package = [rng.randbytes(rng.randrange(8 * KIB)) for _ in range(100)]
    for number, client in enumerate([clients[0], clients[0], clients[1]]):
        members = [member(f"{number}/{rng.random()}", content, mtime_ns=number) for content in large]
        small = [member(f"{number}/package/{n}", content, uid=number) for n, content in enumerate(package)]
        layers = archive(*members[:number]), archive(*members[number:], *small)
        client.import_image(f"work{number}", oci.image_archive(*layers))
    distinct = sum(map(len, large + package))
    assert distinct < s3_double.size(*DATA) < 1.05 * distinct
    assert {content for _, content in clients[0].create("work2").download("/2")} == {b"", *large, *package}


def test_a_layer_is_mounted_once_and_only_while_it_is_used(new_daemon):
    daemon = new_daemon("--keep-mounted", "0", images=False)
    client, base = daemon.client, archive(*busybox_members())

    def await_mounted(count):
        eventually(lambda: client.node().images.mounted_layers == count, lambda: f"{count} layers: {client.node()}")

    for name in ("x", "y"):
        client.import_image(name, oci.image_archive(base, layer(mark=name)))
    await_mounted(0)
    first, second = client.create_many(2, "x")
    await_mounted(2)
    other = client.create("y")
    await_mounted(3)
    first.kill()
    other.kill()
    await_mounted(2)
    assert second.out(["cat", "/mark"]) == "x"
    second.kill()
    await_mounted(0)
    assert client.create("y").out(["cat", "/mark"]) == "y"


@pytest.mark.parametrize("removing", [False, *in_full(True)])
def test_another_node_soon_follows_a_name(scratch, new_daemon, removing):
    writer, reader = (new_daemon("--store", f"dir:{scratch}/store", images=False).client for _ in range(2))

    def seen():
        (answer,) = reader.sandboxes.Create(spec={"image": "moving"})
        if answer.HasField("error"):
            return answer.error.name
        sandbox = reader.sandbox(answer.sandbox.id)
        text = sandbox.read("/mark").decode()
        sandbox.kill()
        return text

    assert seen() == "ENOENT"
    for text in ("first", "second"):
        writer.import_image("moving", layer(mark=text))
        eventually(lambda text=text: seen() == text, f"the {text} version")
    if removing:
        writer.images.Remove(name="moving")
        eventually(lambda: seen() == "ENOENT", "the name to go")
