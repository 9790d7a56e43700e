"""What a full VM makes of its image: disks, snapshots, and things that pose as either. The guest is one boot sector."""

import json
import struct
import subprocess

import pytest

from harness import disks, screen, vms
from harness.api import pb
from harness.archives import archive, member, sparse
from harness.client import refused
from harness.disks import GREETING, TINY, send_input, snapshot, tiny_disk
from harness.settings import MIB

DEPTH_MAX = 16


def type_and_see(machine, keys, shown):
    screen.await_text(machine, GREETING.strip())
    send_input(machine, keys)
    screen.await_text(machine, GREETING + shown)


def import_files(daemon, name, files):
    members = (content if isinstance(content, tuple) else member(path, content) for path, content in files.items())
    daemon.client.import_image(name, archive(*members))


def tiny_qcow2(scratch, *options):
    (scratch / "raw").write_bytes(tiny_disk())
    return disks.to_qcow2(scratch / "raw", scratch / "qcow2", *options).read_bytes()


def with_backing_file(qcow2):
    name = b"/nonexistent/base.raw"
    return qcow2[:8] + struct.pack(">QI", 1024, len(name)) + qcow2[20:1024] + name + qcow2[1024 + len(name) :]


@pytest.fixture
def tiny(fullvms):
    fullvms.client.import_image("tiny", tiny_disk())
    return fullvms.client.create("tiny", **TINY)


def test_a_container_disk_boots_whatever_its_file_is_called(fullvms, scratch):
    import_files(fullvms, "kubevirt", {"disk/fedora.img": tiny_qcow2(scratch, "-c")})
    type_and_see(fullvms.client.create("kubevirt", **TINY), "Hello!", "Hello!")


def test_a_cloud_images_tar_archive_boots(fullvms):
    import_files(fullvms, "cloud", {"disk.raw": sparse("disk.raw", 16 * MIB, {0: tiny_disk(512)})})
    screen.await_text(fullvms.client.create("cloud", **TINY), GREETING.strip())


def test_an_image_of_very_many_names_is_not_searched_for_a_disk(fullvms):
    notes = (member(f"{n}", b"", xattrs={"user.note": b"%d" % n + b"." * 60000}) for n in range(300))
    fullvms.client.import_image("crowded", archive(member("disk/disk.raw", tiny_disk()), *notes))
    with refused("EINVAL", "16 MiB"):
        fullvms.client.create("crowded", **TINY)


def test_what_cannot_be_booted_is_refused_with_the_reason(fullvms, scratch):
    qcow2 = tiny_qcow2(scratch)
    # Only QEMU looks at an extension of the header that names the backing file's format.
    with_bad_extension = qcow2[:112] + struct.pack(">II", 0xE2792ACA, 64) + qcow2[120:]
    for reason, files in (
        ("no disk", {"etc/hostname": b"a root"}),
        ("more than one file", {"disk/a.img": tiny_disk(), "disk/b.img": tiny_disk()}),
        ("empty", {"disk/disk.raw": b""}),
        ("qcow2", {"disk/disk.qcow2": tiny_disk()}),
        ("backing file", {"disk/disk.qcow2": with_backing_file(qcow2)}),
        ("backing file", {"disk/any": with_backing_file(qcow2)}),
        ("cannot be run", {"disk/disk.qcow2": with_bad_extension}),
    ):
        import_files(fullvms, "unfit", files)
        with refused("EINVAL", reason):
            fullvms.client.create("unfit", **TINY)
    fullvms.client.import_image("large", tiny_disk(32 * MIB))
    with refused("EINVAL", "cannot shrink"):
        fullvms.client.create("large", disk_bytes=16 * MIB, **TINY)
    with refused("EINVAL", "128 MiB"):
        fullvms.client.create("large", backend="fullvm", memory_bytes=64 * MIB)


def test_a_snapshot_keeps_its_shape(fullvms):
    fullvms.client.import_image("tiny", tiny_disk())
    machine = fullvms.client.create("tiny", backend="fullvm", memory_bytes=160 * MIB)
    type_and_see(machine, "one", "one")
    snapshot(machine, "typed")
    machine.kill()
    fullvms.client.images.Remove(name="tiny")
    for reason, fields in (
        ("160 MiB", {"memory_bytes": 128 * MIB}),
        ("CPUs", {"millicpus": 2000}),
        ("firmware", {"firmware": pb.FIRMWARE_UEFI}),
        ("size", {"disk_bytes": 64 * MIB}),
    ):
        with refused("EINVAL", "snapshot", reason):
            fullvms.client.create("typed", backend="fullvm", **fields)
    copy = fullvms.client.create("typed", backend="fullvm")
    type_and_see(copy, " two", "one two")
    assert " 160M " in vms.monitor_of(fullvms, copy).command


def test_a_forged_snapshot_is_refused_and_never_booted(fullvms, tiny):
    type_and_see(tiny, "x", "x")
    fullvms.client.machines.Pause(id=tiny.id)
    directory = vms.directory_of(fullvms, tiny)
    subprocess.run(["qemu-img", "check", "-q", directory / "overlay.qcow2"], check=True)
    state, overlay = (directory / "saved/state").read_bytes(), (directory / "overlay.qcow2").read_bytes()
    is_kvm = json.loads((directory / "machine.json").read_text())["shape"]["kvm"]
    shape = {"firmware": "bios", "accelerator": "kvm" if is_kvm else "none", "memory_bytes": 128 * MIB, "cpus": 1}

    def described(**changes):
        fields = {"version": 1, "depth": 1, "mac": [2, 0, 0, 0, 0, 1], **shape, **changes}
        return json.dumps(fields).encode()

    parts = {
        "description.json": described(),
        "state": state[: 4 * 4096],
        "memory": sparse("snapshot/memory", 128 * MIB, {}),
        "memory.map": bytes(16),
        "overlay-1.qcow2": overlay,
    }
    for reason, changes in (
        ("JSON", {"description.json": b"{"}),
        ("too long", {"description.json": b" " * 5000}),
        ("later version", {"description.json": described(version=2)}),
        ("overlay-2", {"description.json": described(depth=2)}),
        ("variables", {"description.json": described(firmware="uefi")}),
        ("backing file", {"overlay-1.qcow2": with_backing_file(overlay)}),
        ("map", {"memory.map": bytes(3)}),
        ("state is damaged", {}),
        ("memory is cut short", {"state": state, "memory": bytes(MIB), "memory.map": b"\1"}),
        ("cannot be run", {"state": state[:4096] + bytes(4096) + state[8192:]}),
    ):
        files = {f"snapshot/{name}": content for name, content in (parts | changes).items()}
        import_files(fullvms, "forged", {"disk/disk.raw": tiny_disk(), **files})
        with refused("EINVAL", reason):
            fullvms.client.create("forged", **TINY)


@pytest.mark.full
def test_snapshots_of_snapshots_go_to_the_stated_depth(fullvms, tiny):
    machine, typed = tiny, ""
    for letter in "abcdefghijklmnopqrstuvwxyz"[:DEPTH_MAX]:
        type_and_see(machine, letter, typed := typed + letter)
        snapshot(machine, "deep")
        machine.kill()
        machine = fullvms.client.create("deep", **TINY)
    with refused("E2BIG", f"{DEPTH_MAX} deep"):
        snapshot(machine, "deeper")
    type_and_see(machine, ".", typed + ".")


@pytest.mark.full
def test_a_create_gives_up_on_a_store_that_does_not_deliver(s3_double, new_daemon):
    new_daemon("--store", s3_double.url, images=False).client.import_image("tiny", tiny_disk())
    daemon = new_daemon("--store", s3_double.url, "--store-patience", 1, images=False)
    with s3_double.hold("packs/"), refused("EIO", "store"):
        daemon.client.create("tiny", **TINY)
    type_and_see(daemon.client.create("tiny", **TINY), "back", "back")
