"""A bad request gets an error that names its cause, and costs the daemon nothing."""

import contextlib
import socket

import grpc
import pytest

from harness.api import METHOD_PATHS, pb
from harness.client import refused, spec
from harness.settings import KIB, MIB, scaled
from harness.streams import Exec, Stream

BAD = ("EINVAL", "E2BIG")


@pytest.fixture
def sandbox(daemon, client):
    """Must still work after the test, with no descriptor of the daemon leaked."""
    made = client.create("busybox")
    with daemon.leaking_nothing():
        yield made
    assert made.out(["echo", "alive"]) == "alive"
    assert client.ids() == [made.id]


BAD_SPECS = [
    ({"image": ""}, "EINVAL", "image"),
    ({"image": "absent"}, "ENOENT", "absent"),
    ({"image": "../../etc"}, ("EINVAL", "ENOENT"), "image"),
    ({"layers": ["absent"]}, "ENOENT", "absent"),
    ({"layers": ["busybox"] * 33}, BAD, "layers"),
    ({"backend": "abacus"}, ("ENOTSUP", "EOPNOTSUPP"), "abacus"),
    ({"memory_bytes": 8 * MIB - 1}, "EINVAL", "memory"),
    ({"memory_bytes": 2**64 - 1}, "EINVAL", "memory"),
    ({"millicpus": 9}, "EINVAL", "cpu"),
    ({"max_processes": 2**32 - 1}, "EINVAL", "processes"),
    ({"ttl_ms": 30 * 86_400_000 + 1}, "EINVAL", "30 days"),
    ({"idle_ms": 2**64 - 1}, "EINVAL", "idle"),
    ({"labels": {"": "v"}}, "EINVAL", "label"),
    ({"labels": {"a=b": "v"}}, "EINVAL", "label"),
    ({"labels": {"k" * 129: "v"}}, BAD, "label"),
    ({"labels": {"k": "v" * 1025}}, BAD, "label"),
    ({"labels": {str(n): "" for n in range(65)}}, BAD, "label"),
    ({"env": ["NO_VALUE"]}, "EINVAL", "NAME=VALUE"),
    ({"env": ["=nameless"]}, "EINVAL", "NAME=VALUE"),
    ({"env": [b"A=\0"]}, "EINVAL", "NUL"),
    ({"argv": [b"a\0b"]}, "EINVAL", "NUL"),
    ({"argv": ["x" * 128 * KIB]}, "E2BIG", "too long"),
    ({"cwd": "relative"}, "EINVAL", "absolute"),
    ({"cwd": "/nul\0inside"}, "EINVAL", "NUL"),
    ({"image": "busybox\0other"}, "EINVAL", "NUL"),
    ({"key": "k" * 257}, BAD, "key"),
]

BAD_STARTS = [
    ({}, "argv"),
    ({"argv": [b"true"], "shell": pb.ShellCommand(text=b"true")}, "argv"),
    ({"argv": [b"a\0b"]}, "NUL"),
    ({"argv": [b"true"], "env": [b"NO_VALUE"]}, "NAME=VALUE"),
    ({"argv": [b"true"], "user": "root\0x"}, "NUL"),
    ({"argv": [b"true"], "output_limit": 64 * MIB + 1}, "limit"),
    ({"argv": [b"true"], "timeout_ms": 2**64 - 1}, "timeout"),
    ({"argv": [b"true"], "terminal": pb.TerminalSize(rows=70_000)}, "terminal"),
    ({"shell": pb.ShellCommand(text=b"a\0b")}, "NUL"),
    ({"shell": pb.ShellCommand(name="n" * 65, text=b"true")}, "name"),
    ({"shell": pb.ShellCommand(text=b"cat"), "open_stdin": True}, "terminal"),
]


def short(value):
    return repr(value)[:40].replace("\n", " ")


@pytest.mark.parametrize(("fields", "name", "word"), BAD_SPECS, ids=short)
def test_a_bad_create_is_refused(client, sandbox, fields, name, word):
    with refused(name, word):
        client.create(**{"image": "busybox", **fields})


@pytest.mark.parametrize(("fields", "word"), BAD_STARTS, ids=short)
def test_a_bad_exec_is_refused(client, sandbox, fields, word):
    with refused(BAD, word):
        Exec(client, start=pb.ExecStart(sandbox_id=sandbox.id, **fields)).finish()


def test_every_call_refuses_an_unknown_sandbox(client, sandbox):
    for unknown_id in ("absent", sandbox.id[:-1], sandbox.id + "0", "../" + sandbox.id, "%s%n"):
        unknown = client.sandbox(unknown_id)
        for call, *arguments in (
            (unknown.inspect,),
            (unknown.wait,),
            (unknown.execs,),
            (unknown.run, ["true"]),
            (unknown.shell, "true"),
            (unknown.attach(1).finish,),
            (unknown.signal, 15, 1),
            (unknown.read, "/f"),
            (unknown.write, "/f", b""),
            (unknown.connect, 80),
        ):
            with refused("ESRCH", unknown_id):
                call(*arguments)
        with refused("ESRCH", unknown_id):
            client.sandboxes.Extend(id=unknown_id, ttl_ms=1000)
        with refused("ESRCH", unknown_id):
            client.execs.CloseShell(sandbox_id=unknown_id, name="default")


def test_numbers_that_make_no_sense_are_refused(client, sandbox):
    with refused("EINVAL", "30 days"):
        client.sandboxes.Extend(id=sandbox.id, ttl_ms=2**64 - 1)
    with refused("ESRCH", "99"):
        sandbox.attach(99).finish()
    with refused("EINVAL"):
        list(client.sandboxes.Create())


def test_streams_must_begin_with_their_start_and_only_once(client, sandbox):
    with refused("EINVAL", "start"):
        Exec(client, input=b"early").finish()
    with refused("EINVAL", "start"):
        Stream(client.ports.Connect, pb.ConnectRequest, data=b"early").receive()
    with refused("EINVAL", "start"):
        Stream(client.files.Upload, pb.UploadRequest, data=b"early").call.result()
    with refused("EINVAL"):
        client.files.Upload(iter([])).result()
    with refused("EINVAL", "start"):
        Stream(client.images.Import, pb.ImportRequest, data=b"early").receive()
    with refused("EINVAL"):
        list(client.images.Import(iter([])))
    twice = sandbox.start(["sleep", "600"])
    twice.send(start=pb.ExecStart(sandbox_id=sandbox.id, argv=[b"true"]))
    with refused("EINVAL"):
        twice.finish()


def test_an_oversized_message_names_the_limit_and_is_no_result(client, sandbox):
    cat = sandbox.start(["cat"], open_stdin=True)
    cat.send(input=bytes(4 * MIB + 1))
    for call in (cat.finish, lambda: list(client.sandboxes.Create(spec=spec("x" * 5 * MIB)))):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        assert caught.value.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INVALID_ARGUMENT)
        assert str(4 * MIB) in caught.value.details() or "4 MiB" in caught.value.details()


def test_a_message_just_under_the_limit_is_fine(sandbox):
    counting = sandbox.start(["wc", "-c"], open_stdin=True)
    counting.send(input=bytes(4 * MIB - 16))
    counting.send(close_stdin=True)
    assert int(counting.finish().ok()) == 4 * MIB - 16


def test_malformed_messages_and_unknown_methods_are_refused(client, sandbox):
    inspect = client.channel.unary_unary("/dsec.v1.Sandboxes/Inspect")
    for packed in (b"\x0a\x7fshort", b"\xff" * 20, b"\x0a\x02\xff\xfe"):
        with refused("EINVAL"):
            inspect(packed)
    with pytest.raises(grpc.RpcError) as caught:
        client.channel.unary_unary("/dsec.v1.Sandboxes/Levitate")(b"")
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED


UNKNOWN_FIELD = b"\xf8\x06\x01"  # number 111, with the value 1


def test_every_request_refuses_a_field_that_it_does_not_know(client, sandbox):
    for path in METHOD_PATHS:
        with refused("ENOTSUP", "field 111"):
            list(client.channel.stream_stream(path)(iter([UNKNOWN_FIELD]), timeout=scaled(20)))
    check = client.channel.unary_unary("/grpc.health.v1.Health/Check", None, pb.HealthCheckResponse.FromString)
    assert check(UNKNOWN_FIELD).status == pb.HealthCheckResponse.SERVING


def test_an_unknown_field_is_refused_at_any_depth_and_in_later_requests(client, sandbox):
    size = pb.TerminalSize.FromString(UNKNOWN_FIELD)
    with refused("ENOTSUP", "field 111", "TerminalSize"):
        sandbox.run(["true"], terminal=size)
    running = sandbox.start(["sleep", "600"], terminal=pb.TerminalSize())
    running.send(resize=size)
    with refused("ENOTSUP", "field 111"):
        running.finish()
    with refused("ENOTSUP", "field 111", "SandboxSpec"):
        list(client.sandboxes.Create(spec=pb.SandboxSpec.FromString(spec().SerializeToString() + UNKNOWN_FIELD)))


def test_random_bytes_harm_neither_a_method_nor_the_socket(daemon, client, sandbox, rng):
    for path in METHOD_PATHS:
        # A random reference could name an image on Docker Hub.
        first_field = 2 if path.endswith("/Pull") else 1
        for _ in range(20):
            body = rng.randbytes(rng.randrange(12))
            packed = bytes([rng.randrange(first_field, 6) << 3 | 2, len(body)]) + body
            try:
                list(client.channel.stream_stream(path)(iter([packed]), timeout=scaled(20)))
            except grpc.RpcError as error:
                assert "dsec-error" in dict(error.trailing_metadata()), (path, packed, error)
    for greeting in (b"", b"GET / HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"):
        with socket.socket(socket.AF_UNIX) as raw, contextlib.suppress(ConnectionError):
            raw.connect(str(daemon.socket))
            raw.sendall(greeting + rng.randbytes(10_000))
