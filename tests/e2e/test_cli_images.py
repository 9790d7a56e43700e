"""The verbs for images, and the limits of the service behind them, against real daemons."""

import gzip
import json
import signal
from subprocess import PIPE

import pytest

from harness import archives, oci
from harness.api import pb
from harness.cli import as_json, lines
from harness.client import failure_of, last_answer
from harness.settings import MIB, eventually
from harness.streams import Stream
from harness.terminal import Terminal


def one_file(content):
    return archives.archive(archives.member("f", content))


@pytest.fixture
def name(dsec):
    """For an image of the shared daemon, which is removed afterwards."""
    yield "cli/image"
    dsec("image", "rm", "cli/image")


def test_images_come_from_a_tarball_stdin_or_a_directory(new_daemon, scratch):
    dsec = new_daemon(images=False).dsec
    packed = gzip.compress(archives.archive(*archives.busybox_members()))
    (scratch / "root.tgz").write_bytes(packed)
    (scratch / "toolkit").mkdir()
    (scratch / "toolkit/tool").write_text("sharp")
    (digest,) = lines(dsec, "image", "import", scratch / "root.tgz", "file")
    assert dsec("image", "import", "-", "piped/in:1", input=packed).stdout.decode() == f"{digest}\n"
    assert as_json(dsec, "image", "import", "--path", "/opt/kit", scratch / "toolkit", "toolkit")["name"] == "toolkit"
    dsec("image", "import", "-e", "A=1", "-w", "/tmp", "-u", "nobody", scratch / "root.tgz", "file")
    done = dsec("run", "--layer", "toolkit", "file", "sh", "-c", "echo $A $PWD `id -un` `cat /opt/kit/tool`")
    assert done.stdout == b"1 /tmp nobody sharp\n"
    dsec("create", "file")
    for total in ("touched_bytes", "mounted_layers"):
        eventually(lambda total=total: as_json(dsec, "nodes")[0]["images"][total] > 0, total)
    assert [line.split()[0] for line in lines(dsec, "image", "ls")] == ["NAME", "file", "piped/in:1", "toolkit"]
    done = dsec("image", "rm", "file", "absent", "toolkit", check=False)
    assert (done.returncode, done.stdout) == (1, b"file\ntoolkit\n") and b"absent" in done.stderr
    assert [image["digest"] for image in as_json(dsec, "image", "ls")] == [digest]


def test_run_and_create_go_through_the_entrypoint(dsec, name):
    words = ["--entrypoint", "echo", "--entrypoint", "before", "--cmd", "echo", "--cmd", "-n", "--cmd=usual"]
    dsec("image", "import", *words, "-", name, input=archives.archive(*archives.busybox_members()))
    assert lines(dsec, "run", name) == ["before echo -n usual"]
    assert lines(dsec, "run", name, "given") == ["before given"]
    assert lines(dsec, "run", "--no-entrypoint", name) == ["usual"]
    for flags, output in ((["--start"], "before echo -n usual\n"), (["--start", "--no-entrypoint"], "usual")):
        assert as_json(dsec, "wait", *lines(dsec, "create", *flags, name))["main_output"] == output
    assert lines(dsec, "exec", *lines(dsec, "create", name), "echo", "alone") == ["alone"]
    done = dsec("run", "busybox", check=False)
    assert done.returncode == 125 and b"command" in done.stderr


def test_a_layout_is_picked_from_and_may_be_made_of_symlinks(dsec, name, scratch):
    foreign = oci.Image(one_file(b"1"), one_file(b"2"), platform="linux/s390x", Cmd=["wanted"])
    files = oci.layout({"a": oci.Image(one_file(b"3")), "b": oci.Index(oci.Image(one_file(b"4")), foreign)})
    oci.write(files, scratch / "cache")
    layout = oci.write({path: f"{scratch}/cache/{path}" for path in files} | {"stray": str(scratch)}, scratch / "links")
    flags = ["--tag", "b", "--platform", "linux/s390x"]
    imported = as_json(dsec, "image", "import", *flags, layout, name)
    assert (imported["cmd"], len(imported["layers"])) == (["wanted"], 2)
    assert as_json(dsec, "image", "inspect", name) == imported
    rows = [line.split()[:2] for line in lines(dsec, "image", "inspect", name)]
    assert rows[-3:] == [["cmd", "wanted"], *(["layer", layer["digest"][:19]] for layer in imported["layers"])]
    (scratch / "cache" / oci.blob_path(foreign.config_blob)).unlink()
    done = dsec("image", "import", *flags, layout, name, check=False, text=True)
    assert done.returncode == 1 and oci.digest(foreign.config_blob)[7:] in done.stderr


def test_an_upload_shows_a_bar_only_on_a_terminal(daemon, name, scratch):
    (scratch / "root.tar").write_bytes(one_file(bytes(MIB)))
    done = daemon.dsec("image", "import", scratch / "root.tar", name)
    assert done.stderr == b""
    with Terminal() as terminal:
        options = {"env": {**daemon.env, "TERM": "xterm"}, **terminal.options}
        with daemon.start_dsec("image", "import", scratch / "root.tar", name, **options) as process:
            terminal.expect(b"\rupload [##..................]  12% 128KiB of 1.006MiB")
            terminal.expect(b"\r\x1b[K" + done.stdout.strip())
    assert process.returncode == 0


def test_verify_names_damage_whose_remedy_works_and_gc_counts_the_rest(scratch, new_daemon, rng):
    def packs():
        return {path: path.stat().st_size for path in scratch.glob("packs/**/*") if path.is_file()}

    dsec = new_daemon("--store", f"dir:{scratch}", images=False).dsec
    archive = one_file(rng.randbytes(MIB))
    dsec("image", "import", "-", "x", input=archive)
    assert lines(dsec, "image", "verify", "x")[0].startswith("x: whole")
    largest = max(packs(), key=packs().get)
    largest.write_bytes(largest.read_bytes()[::-1])
    done = dsec("image", "verify", "--json", "absent", "x", check=False, text=True)
    (report,) = json.loads(done.stdout)
    assert report["name"] == "x" and report["problem_count"] >= len(report["problems"]) > 0
    assert done.returncode == 1 and "absent" in done.stderr and "import or pull it again" in done.stderr
    dsec("image", "import", "-", "x", input=archive)
    assert as_json(dsec, "image", "verify", "x")[0]["problem_count"] == 0
    dsec("image", "rm", "x")
    assert as_json(dsec, "image", "gc", "--dry-run")["freed_bytes"] >= MIB
    assert sum(packs().values()) >= MIB


def test_a_failed_or_abandoned_import_leaves_nothing(new_daemon):
    daemon = new_daemon(images=False)
    whole = archives.archive(*archives.busybox_members())
    for data, words in ((b"", b"empty"), (whole[:MIB], b"truncated"), (b"text" * 8 * MIB, b"not a tar")):
        done = daemon.dsec("image", "import", "-", "bad", input=data, check=False)
        assert done.returncode == 1 and words in done.stderr
    arguments = ["image", "import", "-", "abandoned"]
    with daemon.leaking_nothing(), daemon.start_dsec(*arguments, stdin=PIPE, bufsize=0) as process:
        # More than the buffers on the way hold, so the daemon has read a whole archive.
        process.stdin.write(whole + bytes(8 * MIB))
        process.kill()
    daemon.restart(signal.SIGTERM)
    assert lines(daemon.dsec, "image", "ls", "-q") == []


def all_but_one_wait(calls):
    """Of calls that are one too many for a limit, returns those that were let in."""
    (extra,) = eventually(lambda: [call for call in calls if call.done()], "one call to be refused", 60)
    code, message = failure_of(extra.exception())
    assert code == "EAGAIN" and message.endswith(f" {len(calls) - 1}")
    return [call for call in calls if call is not extra]


def test_stalled_imports_are_bounded_and_hold_up_neither_others_nor_a_shutdown(new_daemon):
    daemon = new_daemon(images=False)
    start = pb.ImportStart(name="stalled")
    calls = [Stream(daemon.client.images.Import, pb.ImportRequest, start=start).call for _ in range(33)]
    all_but_one_wait(calls)[0].cancel()
    arguments = ["image", "import", "-", "prompt"]
    eventually(lambda: daemon.dsec(*arguments, input=one_file(b""), check=False).returncode == 0, "a place", 60)
    daemon.stop()
    assert lines(daemon.start().dsec, "image", "ls", "-q") == ["prompt"]


def test_calls_that_wait_for_the_store_are_bounded(s3_double, new_daemon):
    client = new_daemon("--store", s3_double.url, images=False).client
    with s3_double.hold():
        (collection,) = all_but_one_wait([client.images.Collect(dry_run=True) for _ in range(2)])
        checks = all_but_one_wait([client.images.Verify(name=f"absent{number}") for number in range(65)])
    assert last_answer(collection).HasField("report")
    assert {failure_of(check.exception())[0] for check in checks} == {"ENOENT"}
