"""What an import takes: OCI layouts and archives and `docker save` files, whole, damaged or hostile."""

import gzip
import json
import subprocess

import grpc
import pytest

from harness import oci
from harness.api import pb
from harness.archives import archive, busybox_members, hard_link, member, sparse, whiteout
from harness.client import last_answer, refused
from harness.settings import GIB, MIB, eventually, in_full
from harness.streams import Stream

FORMATS = {"oci": oci.layout, "docker": oci.docker_save, "old docker": oci.old_docker_save}
CONFIG = {"Env": ["A=1 2", "B=é"], "WorkingDir": "/d", "User": "7:8"}


@pytest.fixture
def mark(rng):
    """Goes into a test's layers. One that the store has already would not be read at all."""
    return rng.randbytes(16).hex().encode()


def sample(mark, **keywords):
    """Its second layer occurs twice, and deletes something new the second time."""
    first = archive(member("d/kept", mark), member("d/gone", b""))
    repeated = archive(whiteout("d/gone"), member("d/added", mark))
    return oci.Image(first, repeated, archive(member("d/gone", mark)), repeated, **CONFIG, **keywords)


def files(client, name):
    tree = client.create(name, user="0").download("/d")
    return {entry.path.decode(): content for entry, content in tree if entry.type == pb.FILE_TYPE_REGULAR}


def assert_is_sample(client, name, mark):
    assert files(client, name) == {"kept": mark, "added": mark}
    assert client.images.Inspect(name=name).config == pb.ImageConfig(env=CONFIG["Env"], cwd="/d", user="7:8")


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    ("form", "compression"),
    [
        ("oci", "plain"),
        ("oci", "gzip"),
        ("oci", "zstd"),
        ("docker", "plain"),
        ("docker", "gzip"),
        ("old docker", "plain"),
    ],
)
def test_each_format_is_read_whatever_the_order_of_its_files(client, mark, form, compression, order):
    content = FORMATS[form](sample(mark, compression=compression))
    client.import_image("sample", oci.pack(dict(order(content.items()))))
    assert_is_sample(client, "sample", mark)


def test_an_image_has_one_digest_in_every_format(client, mark):
    digests = {client.import_image("sample", oci.pack(form(sample(mark)))).digest for form in FORMATS.values()}
    assert len(digests) == 1


@pytest.mark.parametrize("form", FORMATS)
def test_the_cli_takes_a_directory_or_a_compressed_archive(client, dsec, scratch, mark, form):
    dsec("image", "import", oci.write(FORMATS[form](sample(mark)), scratch), "sample")
    assert_is_sample(client, "sample", mark)
    dsec("image", "import", "-", "sample", input=gzip.compress(oci.pack(FORMATS[form](sample(mark + b"2")))))
    assert_is_sample(client, "sample", mark + b"2")


@pytest.mark.parametrize(
    ("transport", "suffix", "flags"),
    [
        ("oci", ":v1", []),
        ("oci", ":v1", ["--dest-compress-format=zstd"]),
        ("oci-archive", "", []),
        ("docker-archive", ":example/sample:v1", []),
    ],
)
def test_what_skopeo_writes_is_read(client, dsec, scratch, mark, transport, suffix, flags):
    source = oci.write(oci.layout(sample(mark, compression="plain")), scratch / "source")
    ends = [f"oci:{source}:latest", f"{transport}:{scratch}/copy{suffix}"]
    subprocess.run(["skopeo", "--insecure-policy", "copy", "--quiet", *flags, *ends], check=True)
    dsec("image", "import", scratch / "copy", "sample")
    assert_is_sample(client, "sample", mark)


def saying(text, **keywords):
    return oci.Image(archive(member("d/says", text.encode())), **keywords)


@pytest.mark.parametrize("form", FORMATS)
def test_a_tag_or_the_name_picks_one_of_several_images(client, dsec, form):
    packed = oci.pack(FORMATS[form]({f"app:{tag}": saying(tag) for tag in ("one", "two")}))
    dsec("image", "import", "--tag", "app:two", "-", "picked", input=packed)
    client.import_image("app:one", packed)
    assert (files(client, "picked"), files(client, "app:one")) == ({"says": b"two"}, {"says": b"one"})
    for fields in ({}, {"tag": "app:three"}):
        with refused(("EINVAL", "ENOENT"), "app:one", "app:two"):
            client.import_image("neither", packed, **fields)


def test_an_index_gives_the_nodes_platform_or_the_one_asked_for(client, dsec):
    platforms = ["unknown/unknown", "linux/arm/v6", "linux/arm/v7", oci.NATIVE, "linux/s390x"]
    packed = oci.pack(oci.layout(oci.Index(*(saying(platform, platform=platform) for platform in platforms))))
    client.import_image("native", packed)
    dsec("image", "import", "--platform", "linux/arm/v7", "-", "foreign", input=packed)
    assert (files(client, "native")["says"], files(client, "foreign")["says"]) == (oci.NATIVE.encode(), b"linux/arm/v7")
    with refused("ENOENT", "linux/riscv64"):
        client.import_image("absent", packed, platform="linux/riscv64")


def test_an_imports_own_config_lies_over_the_images(client):
    config = {"Env": ["A=i", "B=i"], "WorkingDir": "/tmp", "User": "nobody", "Entrypoint": ["env"], "Cmd": ["id"]}
    image = client.import_image(
        "over", oci.image_archive(archive(*busybox_members()), **config), env=["B=o", "C=o"], cwd="/etc"
    )
    assert (image.config.entrypoint, image.config.cmd) == (["env"], ["id"])
    assert client.create("over").out(["sh", "-c", "echo $A$B$C $PWD $(id -un)"]) == "ioo /etc nobody"


def test_an_image_may_have_no_layers_and_a_layer_no_entries(client):
    for layers in ([], [archive()], [bytes(1024)]):
        client.import_image("hollow", oci.image_archive(*layers, Env=["A=1"]))
        assert client.create("busybox", layers=["hollow"]).out(["sh", "-c", "echo $A"]) == "1"


def test_a_root_filesystem_may_hold_files_named_like_an_images(client):
    for name, content in (("manifest.json", b'{"name": "web"}'), ("index.json", b"[]")):
        client.import_image("root", archive(member(name, content)))
        assert client.create("root").read(f"/{name}") == content


@pytest.fixture
def refuse(daemon, client):
    """refuse(archive, errno name, *words): the import must fail so, and leave no image and none of its files."""

    def attempt(content, name, *words):
        with refused(name, *words):
            client.import_image("refused", content)
        with refused("ENOENT", "refused"):
            client.images.Inspect(name="refused")
        eventually(lambda: not daemon.staged_files(), "the import's files to go")

    return attempt


ESCAPES = {
    "dot dot": lambda out: [[member(f"{'../' * 20}{out}/culprit", b"x")]],
    "dot dot inside": lambda out: [[member(f"a/{'../' * 20}{out}/culprit", b"x")]],
    "dot dot in a whiteout": lambda out: [[], [member(f"{'../' * 20}{out}/.wh.culprit", b"")]],
    "absolute symlink": lambda out: [[member("l", link=out), member("l/culprit", b"x")]],
    "absolute symlink to its own": lambda out: [[member("a"), member("l", link="/a"), member("l/culprit", b"x")]],
    "climbing symlink": lambda out: [[member("l", link="../" * 20 + out), member("l/culprit", b"x")]],
    "two symlinks": lambda out: [[member("a/l", link=".."), member("m", link="a/l/.."), member("m/culprit", b"x")]],
    "symlink loop": lambda out: [[member("l", link="l"), member("l/culprit", b"x")]],
    "lower climbing symlink": lambda out: [[member("l", link="../" * 20 + out)], [member("l/culprit", b"x")]],
    "lower dangling symlink": lambda out: [[member("l", link=out)], [member("l/culprit", b"x")]],
    "whiteout through a symlink": lambda out: [[member("l", link="../" * 20 + out)], [whiteout("l/culprit")]],
    "climbing hard link": lambda out: [[hard_link("culprit", f"{'../' * 20}{out}/culprit")]],
    "absolute hard link": lambda out: [[hard_link("culprit", f"{out}/culprit")]],
    "hard link through a symlink": lambda out: [[member("l", link=out), hard_link("culprit", "l/culprit")]],
    "hard link to a directory": lambda out: [[member("a"), hard_link("culprit", "a")]],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_entry_that_leads_out_is_refused_by_name(refuse, scratch, escape):
    (scratch / "culprit").write_text("the machine's")
    layers = [archive(*members) for members in ESCAPES[escape](str(scratch))]
    refuse(oci.image_archive(*layers), "EINVAL", "culprit")
    if len(layers) == 1:
        refuse(layers[0], "EINVAL", "culprit")
    assert [(path.read_text(), path.stat().st_nlink) for path in scratch.iterdir()] == [("the machine's", 1)]


def short(content):
    return oci.digest(content)[7:19]


@pytest.mark.parametrize("form", ["oci", "docker"])
@pytest.mark.parametrize("damage", ["changed", "cut", "missing"])
@pytest.mark.parametrize("part", ["layer", "config"])
def test_a_damaged_blob_is_refused_by_name(refuse, mark, form, damage, part):
    image = sample(mark, compression="plain")
    content, blob = FORMATS[form](image), {"layer": image.layer_blobs[2], "config": image.config_blob}[part]
    del content[oci.blob_path(blob)]
    if damage != "missing":
        changed = blob.replace(mark, mark[::-1]).replace(b"A=1", b"A=2")
        content[oci.blob_path(blob)] = changed if damage == "changed" else blob[:-1]
    refuse(oci.pack(content), "EINVAL", short(blob))


def test_a_changed_manifest_is_refused_by_name(refuse, mark):
    image = sample(mark)
    content = {**oci.layout(image), oci.blob_path(image.manifest): image.manifest.replace(b": ", b":\t")}
    refuse(oci.pack(content), "EINVAL", short(image.manifest))


@pytest.mark.parametrize("form", FORMATS)
def test_a_layer_that_is_not_the_one_in_the_config_is_refused(client, refuse, mark, form):
    """Were it kept under the id that it claims, it would take the place of the true one in every later image."""
    true = archive(member("d/says", mark))
    forged = saying("something else")
    forged.diff_ids = [oci.digest(true)]
    refuse(oci.pack(FORMATS[form](forged)), "EINVAL", short(true))
    client.import_image("true", oci.image_archive(true))
    assert files(client, "true") == {"says": mark}


@pytest.mark.parametrize("compression", ["plain", "gzip", "zstd"])
def test_a_layer_that_was_cut_before_it_was_hashed_is_refused(refuse, rng, compression):
    image = oci.Image(archive(member("f", rng.randbytes(100_000))), compression=compression)
    image.layer_blobs = [image.layer_blobs[0][:50_000]]
    refuse(oci.pack(oci.layout(image)), "EINVAL", "layer")


def test_an_archive_cannot_name_the_machines_files_as_its_own(refuse, scratch, mark):
    layer = archive(member("f", mark))
    (scratch / "layer.tar").write_bytes(layer)
    whole = oci.old_docker_save(oci.Image(layer))
    (entry,) = json.loads(whole["manifest.json"])
    (path,) = entry["Layers"]
    for outside in (f"{scratch}/layer.tar", f"{'../' * 20}{scratch}/layer.tar"):
        refuse(oci.pack({**whole, path: outside}), "EINVAL", "layer.tar")
        refuse(
            oci.pack({**whole, "manifest.json": oci.encode([{**entry, "Layers": [outside]}])}), "EINVAL", "layer.tar"
        )


def test_an_image_has_at_most_128_layers(refuse):
    refuse(oci.image_archive(*(archive(member(f"{n}", b"")) for n in range(129))), "E2BIG", "128")


def bomb(name):
    """A whole archive of one file: 3 GiB of zeros, in some 100 KiB."""
    info, _ = member(name, b"")
    info.size = 3 * GIB
    head, zeros, tail = (oci.compress(part, "zstd") for part in (info.tobuf(), bytes(64 * MIB), bytes(1024)))
    return head + zeros * 48 + tail


def test_a_layer_that_is_a_bomb_is_refused(refuse):
    image = oci.Image(b"never reached", compression="zstd")
    image.layer_blobs = [bomb("culprit")]
    refuse(oci.pack(oci.layout(image)), "E2BIG", "culprit")


@pytest.mark.full
@pytest.mark.parametrize("name", ["culprit", "blobs/sha256/" + "c" * 64])
def test_an_archive_that_is_a_bomb_is_refused(refuse, name):
    refuse(bomb(name), "E2BIG", name)


def test_a_file_of_endless_holes_is_refused(refuse):
    refuse(oci.image_archive(archive(sparse("culprit", 1024 * GIB, {0: b"x" * 512}))), "E2BIG", "culprit")


@pytest.mark.parametrize("form", FORMATS)
def test_an_import_whose_client_goes_away_leaves_no_image(daemon, client, mark, form):
    upload = Stream(client.images.Import, pb.ImportRequest, start=pb.ImportStart(name="abandoned"))
    upload.send(data=oci.pack(FORMATS[form](sample(mark))) + bytes(MIB))
    eventually(daemon.staged_files, "the import to start")
    upload.cancel()
    eventually(lambda: not daemon.staged_files(), "the import to end")
    assert "abandoned" not in client.list_images()


@pytest.mark.parametrize("folder", ["names/", *in_full("packs/", "layers/")])
def test_an_import_whose_daemon_is_killed_leaves_no_image_and_can_be_repeated(s3_double, new_daemon, mark, folder):
    daemon = new_daemon("--store", s3_double.url, images=False)
    client, packed = daemon.client, oci.pack(oci.layout(sample(mark)))
    with s3_double.fail(folder, "PUT") as obstacle:
        call = client.start_import("sample", packed)
        obstacle.wait()
        daemon.kill()
        with pytest.raises(grpc.RpcError):
            last_answer(call)
        daemon.start()
        assert not client.list_images() and not daemon.staged_files()
    client.import_image("sample", packed)
    assert client.verify("sample").problem_count == 0
    assert_is_sample(client, "sample", mark)
