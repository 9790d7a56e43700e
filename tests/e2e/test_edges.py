"""The limits of docs/limits.md that one request can reach: the edge is taken, and one step past it is refused."""

import json

import grpc
import pytest

from harness import calls, changes, moves
from harness.api import pb
from harness.archives import archive, member
from harness.client import CreateFailed, failure_of, refused, spec
from harness.metrics import get, with_http
from harness.settings import GIB, KIB, MIB

DAY_MS, TIB = 86_400_000, 1024 * GIB


def numbered(pattern, count):
    return [pattern.format(number) for number in range(count)]


def create(**fields):
    """Of an image that is missing, so that a spec which passes is ENOENT and takes no room."""
    return lambda s: s.client.create("absent", **fields)


def field(name):
    return lambda n: create(**{name: n})


def run(**fields):
    return lambda s: s.run(["true"], **fields)


def call(**fields):
    return lambda s: calls.call(s.client, image="absent", **fields)


def add_image(*members, name="edge", **config):
    return lambda s: s.client.images.Remove(name=s.client.import_image(name, archive(*members), **config).name)


def open_job(name="edge", **fields):
    return lambda s: s.client.jobs.Kill(name=s.client.jobs.Open(name=name, **fields).job.name)


def add_project(path):
    return lambda s: s.client.projects.Remove(path=s.client.projects.Create(path=path).path)


def add_token(**fields):
    return lambda s: s.client.tokens.Revoke(id=s.client.tokens.Create(**fields).token.id)


def with_attributes(count, size=1):
    return member("f", b"", xattrs=dict.fromkeys(numbered("user.{}", count), b"v" * size))


# The name, the last value that is taken, the first that is not, and a request with such a value.
EDGES = [
    ("key", 256, 257, lambda n: create(key="e" * n)),
    ("layers", 32, 33, lambda n: create(layers=numbered("absent-{}", n))),
    ("labels", 64, 65, lambda n: create(labels=dict.fromkeys(numbered("{}", n), ""))),
    ("label's key", 128, 129, lambda n: create(labels={"k" * n: ""})),
    ("label's value", 1024, 1025, lambda n: create(labels={"k": "v" * n})),
    ("least memory", 8 * MIB, 8 * MIB - 1, field("memory_bytes")),
    ("most memory", 64 * TIB, 64 * TIB + 1, field("memory_bytes")),
    ("least cpu", 10, 9, field("millicpus")),
    ("most cpu", 4_096_000, 4_096_001, field("millicpus")),
    ("least disk", 16 * MIB, 16 * MIB - 1, field("disk_bytes")),
    ("most disk", TIB, TIB + 1, field("disk_bytes")),
    ("least inodes", 1024, 1023, field("max_inodes")),
    ("most inodes", 1 << 26, (1 << 26) + 1, field("max_inodes")),
    ("least open files", 256, 255, field("max_open_files")),
    ("most open files", 1 << 20, (1 << 20) + 1, field("max_open_files")),
    ("terminals", 1024, 1025, field("max_terminals")),
    ("least stored output", MIB, MIB - 1, field("max_stored_output_bytes")),
    ("most stored output", 4 * GIB, 4 * GIB + 1, field("max_stored_output_bytes")),
    ("processes", 4 << 20, (4 << 20) + 1, field("max_processes")),
    ("lifetime", 30 * DAY_MS, 30 * DAY_MS + 1, field("ttl_ms")),
    ("idle time", 30 * DAY_MS, 30 * DAY_MS + 1, field("idle_ms")),
    ("pause", 7 * DAY_MS, 7 * DAY_MS + 1, field("max_pause_ms")),
    ("argument", 128 * KIB - 1, 128 * KIB, lambda n: create(argv=["a" * n])),
    ("spec", 255 * KIB, 256 * KIB, lambda n: create(argv=["a" * (n // 4)] * 4)),
    ("variables", 4096, 4097, lambda n: create(env=numbered("V{}=", n))),
    ("directory", 4095, 4096, lambda n: create(cwd="/" * n)),
    ("user", 511, 512, lambda n: create(user="u" * n)),
    ("constraints", 16, 17, lambda n: create(constraints=numbered("!k{}", n))),
    ("rules", 256, 257, lambda n: create(allow=numbered("h{}.example.org", n))),
    ("group", 63, 64, lambda n: create(group="g" * n)),
    ("names", 8, 9, lambda n: create(group="g", names=numbered("n{}", n))),
    ("published ports", 64, 65, lambda n: create(publish=[pb.PublishedPort(port=1 + each) for each in range(n)])),
    ("protected paths", 64, 65, lambda n: create(protected_paths=numbered("/p{}", n))),
    ("job's name", 128, 129, lambda n: create(job="j" * n)),
    ("image's name", 255, 256, lambda n: add_image(member("f", b""), name="n" * n)),
    (
        "wait for room",
        3_600_000,
        3_600_001,
        lambda n: lambda s: list(s.client.sandboxes.Create(spec=spec("absent"), queue_ms=n)),
    ),
    ("ids in a kill", 100_000, 100_001, lambda n: lambda s: s.client.sandboxes.Kill(ids=numbered("{}", n))),
    ("timeout", 30 * DAY_MS, 30 * DAY_MS + 1, lambda n: run(timeout_ms=n)),
    ("output", 64 * MIB, 64 * MIB + 1, lambda n: run(output_limit=n)),
    ("rows", 65535, 65536, lambda n: run(terminal=pb.TerminalSize(rows=n, columns=1))),
    ("command's key", 256, 257, lambda n: run(key="k" * n)),
    ("keyed stdin", 4 * MIB, 4 * MIB + 1, lambda n: run(key=str(n), stdin=bytes(n))),
    ("shell's name", 64, 65, lambda n: lambda s: s.shell("true", "n" * n)),
    ("signal", 64, 65, lambda n: lambda s: s.signal(n, exec_id=999)),
    ("port", 65535, 65536, lambda n: lambda s: s.connect(n)),
    ("excluded paths", 256, 257, lambda n: lambda s: changes.diff(s, excluded=numbered("/x{}", n))),
    ("kept paths", 256, 257, lambda n: lambda s: moves.grade(s, ["true"], keep=numbered("/x{}", n))),
    ("verifier's output", MIB, MIB + 1, lambda n: lambda s: moves.grade(s, ["true"], output_limit=n)),
    (
        "time in the store",
        30 * DAY_MS,
        30 * DAY_MS + 1,
        lambda n: lambda s: s.client.moves.Remove(id=s.client.moves.Store(id=s.id, keep_ms=n) and s.id),
    ),
    ("call's timeout", 3_600_000, 3_600_001, lambda n: call(timeout_ms=n)),
    ("call's output", 64 * MIB, 64 * MIB + 1, lambda n: call(output_bytes=n)),
    ("call's inputs", 10_000, 10_001, lambda n: call(inputs=[""] * n)),
    ("call's files", 1024, 1025, lambda n: call(files=dict.fromkeys(numbered("f{}", n), ""))),
    ("call's fetches", 256, 257, lambda n: call(fetch=numbered("f{}", n))),
    ("name in an image", 255, 256, lambda n: add_image(member("n" * n, b""))),
    ("depth in an image", 256, 257, lambda n: add_image(member("/".join("d" * n), b""))),
    ("owner in an image", (1 << 30) - 1, 1 << 30, lambda n: add_image(member("f", b"", uid=n))),
    ("attributes", 1024, 1025, lambda n: add_image(with_attributes(n))),
    ("attribute", 65535, 65536, lambda n: add_image(with_attributes(1, n))),
    (
        "image's config",
        255 * KIB,
        256 * KIB,
        lambda n: add_image(member("f", b""), env=[f"{v}={'v' * (n // 4)}" for v in "ABCD"]),
    ),
    ("shortest lease", 200, 199, lambda n: open_job(lease_ms=n)),
    ("longest lease", DAY_MS, DAY_MS + 1, lambda n: open_job(lease_ms=n)),
    ("shortest grace", 200, 199, lambda n: open_job(grace_ms=n)),
    ("longest grace", 7 * DAY_MS, 7 * DAY_MS + 1, lambda n: open_job(grace_ms=n)),
    ("project's name", 63, 64, lambda n: add_project("p" * n)),
    ("token's note", 256, 257, lambda n: add_token(note="n" * n)),
    ("token's lifetime", 36_600 * DAY_MS, 36_600 * DAY_MS + 1, lambda n: add_token(ttl_ms=n)),
]
BEYOND = ("EINVAL", "E2BIG")


@pytest.mark.parametrize("edge, past, request_with", [each[1:] for each in EDGES], ids=[each[0] for each in EDGES])
def test_an_edge(sandbox, edge, past, request_with):
    with refused(BEYOND):
        request_with(past)(sandbox)
    try:
        request_with(edge)(sandbox)
    except (grpc.RpcError, CreateFailed) as error:
        assert failure_of(error)[0] in ("ENOENT", "ESRCH", "ECONNREFUSED"), failure_of(error)


def test_open_calls_in_one_sandbox(client):
    """The journal follows the command by one of them."""
    sandbox = client.create("busybox")
    command = sandbox.detach(["sh", "-c", "echo up; sleep 600"])
    for _ in range(1023):
        sandbox.attach(command).until(b"up")
    with refused("EAGAIN", "1024 calls"):
        sandbox.run(["true"])


def test_finished_commands_that_are_kept(client):
    sandbox = client.create("busybox")
    ids = [sandbox.run(["true"]).started.exec_id for _ in range(65)]
    assert list(sandbox.execs()) == ids[1:]


def test_a_projects_path(client):
    path = ""
    for name in ["p" * 63] * 15 + ["p" * 61, "q"]:
        path = client.projects.Create(path=f"{path}/{name}").path
    assert len(path) == 1024
    with refused("EINVAL", "1024"):
        client.projects.Create(path=f"{path}q")
    while path:
        client.projects.Remove(path=path)
        path = path.rpartition("/")[0]


def test_a_dashboards_page_of_a_journal(new_daemon):
    daemon = with_http(new_daemon(start=False)).start()
    sandbox = daemon.client.create("busybox")
    for count in range(1, 52):
        sandbox.run(["head", "-c", str(4046 + count), "/dev/zero"])
        page = json.loads(get(daemon, f"/dashboard/api/sandboxes/{sandbox.id}/journal").body) if count >= 50 else None
        assert not page or (len(page["entries"]), page["has_more"]) == (50, count == 51)
    (last,) = json.loads(get(daemon, f"/dashboard/api/sandboxes/{sandbox.id}/journal?after=50").body)["entries"]
    assert (page["entries"][-1]["more_output_bytes"], last["more_output_bytes"]) == (0, 1)


@pytest.mark.parametrize(
    "edge, text_with",
    [
        (MIB, lambda n: "FROM busybox\n".ljust(n, "\n")),
        (1024, lambda n: "FROM busybox\n" + "USER a\n" * (n - 1)),
        (1024, lambda n: "FROM busybox\nEXPOSE" + " 1" * n),
        (64, lambda n: "FROM busybox\n" * n),
    ],
    ids=["bytes", "instructions", "words", "stages"],
)
def test_a_dockerfile(new_daemon, scratch, edge, text_with):
    dsec = new_daemon().dsec
    for size in (edge, edge + 1):
        (scratch / "Dockerfile").write_text(text_with(size))
        done = dsec("image", "build", scratch, "edge", check=False, text=True)
        assert (done.returncode == 0) == (size == edge), done.stderr[-500:]
    assert ("1 MiB" if edge == MIB else str(edge)) in done.stderr.splitlines()[-1]
