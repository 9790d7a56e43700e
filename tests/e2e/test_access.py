"""Who may call: the socket's permissions, the token on TCP, and TLS."""

import contextlib
import grp
import os
import socket
import stat
import subprocess
import sys

import grpc
import pytest

from harness import host, http2
from harness.api import METHOD_PATHS, pb
from harness.certificates import self_signed
from harness.client import Client, refused
from harness.daemon import dsecd
from harness.settings import GIB, KIB, MIB

NOBODY = 65534


def can_connect(path, user, group):
    program = "import socket, sys; sys.exit(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))"
    return (
        subprocess.run([sys.executable, "-c", program, path], user=user, group=group, extra_groups=[]).returncode == 0
    )


@pytest.fixture
def address():
    return f"127.0.0.1:{host.free_port()}"


def test_by_default_only_root_can_call_and_no_port_is_open(daemon):
    assert (daemon.socket.stat().st_uid, stat.S_IMODE(daemon.socket.stat().st_mode)) == (0, 0o660)
    assert not can_connect(daemon.socket, NOBODY, NOBODY)
    sockets = (line.split() for name in ("tcp", "tcp6") for line in host.read(f"/proc/net/{name}").splitlines())
    assert [fields[1] for fields in sockets if fields[3] == "0A"] == []


def test_the_socket_can_be_given_to_a_user_and_a_group(new_daemon):
    daemon = new_daemon("--socket-owner", "nobody:users", images=False)
    assert can_connect(daemon.socket, NOBODY, 4242)
    assert can_connect(daemon.socket, 4242, grp.getgrnam("users").gr_gid)
    assert not can_connect(daemon.socket, 4242, 4242)


def test_a_strict_umask_reaches_neither_the_socket_nor_sandboxes(new_daemon):
    daemon = new_daemon("--socket-owner", "nobody", start=False, images=False).start(umask=0o077)
    assert can_connect(daemon.socket, NOBODY, NOBODY)
    sandbox = new_daemon(start=False).start(umask=0o077).client.create(cwd="/w/x")
    assert sandbox.out("umask; stat -c %a / /w /etc/hosts /dev", user="nobody").split() == [
        "0022",
        "755",
        "755",
        "644",
        "755",
    ]


def test_the_token_is_private_and_lasts(new_daemon, address):
    daemon = new_daemon("--listen", address)
    token = daemon.token
    assert len(token) >= 32 and stat.S_IMODE((daemon.state / "admin.token").stat().st_mode) == 0o600
    daemon.restart()
    with Client(address, token) as remote:
        assert remote.create("busybox").out(["echo", "remote"]) == "remote"
    assert token not in daemon.log() and token != new_daemon("--listen", f"127.0.0.1:{host.free_port()}").token


def test_every_method_on_tcp_needs_the_whole_token(new_daemon, address):
    daemon = new_daemon("--listen", address, images=False)
    for token in (None, "", "wrong", daemon.token[:-1], daemon.token + "0", daemon.token.upper()):
        with Client(address, token) as remote:
            for path in METHOD_PATHS:
                with refused("ENOKEY", "token"):
                    list(remote.channel.stream_stream(path)(iter([b""]), metadata=remote.metadata))
    with Client(address) as remote, pytest.raises(grpc.RpcError) as caught:
        remote.node()
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_tcp_connection_has_a_limit_on_calls(new_daemon):
    port = host.free_port()
    new_daemon("--listen", f"127.0.0.1:{port}", images=False)
    with contextlib.closing(http2.Connection(port)) as connection:
        assert connection.settings.get(http2.MAX_CONCURRENT_STREAMS) == 32768


@pytest.mark.full
def test_unfinished_requests_without_a_token_take_bounded_memory(new_daemon):
    port = host.free_port()
    daemon = new_daemon("--listen", f"127.0.0.1:{port}", images=False)
    with contextlib.closing(http2.Connection(port)) as connection, contextlib.suppress(ConnectionError):
        for _ in range(768):
            connection.leave_unfinished("/dsec.v1.Sandboxes/Create", 4 * MIB)
    assert int(host.status(daemon.pid)["VmHWM"][0]) * KIB < 2 * GIB
    with Client(f"127.0.0.1:{port}", daemon.token) as remote:
        assert remote.node().id == daemon.node_id


@pytest.mark.full
def test_one_tcp_connection_holds_three_calls_for_each_of_ten_thousand_sandboxes(new_daemon, address):
    daemon = new_daemon("--listen", address)
    with Client(address, daemon.token) as remote:
        sandbox = remote.create("busybox")
        wait = remote.channel.unary_unary("/dsec.v1.Sandboxes/Wait", None, pb.Sandbox.FromString)
        request = pb.WaitRequest(id=sandbox.id).SerializeToString()
        waits = [wait.future(request, metadata=remote.metadata) for _ in range(30_000)]
        sandbox.kill()
        assert {each.result().ending.cause for each in waits} == {pb.SANDBOX_CAUSE_KILLED}


def test_tls_serves_those_who_trust_it_and_still_needs_the_token(new_daemon, address, scratch):
    certificate, key = self_signed(scratch, rsa=True)
    daemon = new_daemon("--listen", address, "--tls-cert", certificate, "--tls-key", key)
    with Client(address, daemon.token, certificate.read_bytes()) as remote:
        assert remote.create("busybox").out(["echo", "private"]) == "private"
    with Client(address, None, certificate.read_bytes()) as remote, refused("ENOKEY"):
        remote.node()
    for roots in (None, self_signed(scratch, "other", rsa=True)[0].read_bytes()):
        with Client(address, daemon.token, roots) as remote, pytest.raises(grpc.RpcError) as caught:
            remote.node()
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_tls_that_cannot_work_stops_the_daemon_rather_than_serve_in_the_clear(new_daemon, address, scratch):
    state = new_daemon(start=False, images=False).state
    certificate, key = self_signed(scratch, rsa=True)
    for flags, named in (
        (["--tls-cert", certificate], "--tls-key"),
        (["--tls-key", key], "--tls-cert"),
        (["--tls-cert", scratch / "missing.crt", "--tls-key", key], "missing.crt"),
        (["--tls-cert", certificate, "--tls-key", self_signed(scratch, "other", rsa=True)[1]], "key"),
        (["--tls-cert", os.devnull, "--tls-key", key], os.devnull),
    ):
        done = dsecd("--state-dir", state, "--listen", address, *flags)
        assert done.returncode > 0 and named in done.stderr


def test_a_port_in_use_is_refused_even_if_another_daemon_holds_it(new_daemon, address):
    new_daemon("--listen", address, images=False)
    state = new_daemon(start=False, images=False).state
    with socket.create_server(("127.0.0.1", 0)) as other:
        for taken in (address, f"127.0.0.1:{other.getsockname()[1]}"):
            done = dsecd("--state-dir", state, "--listen", taken)
            assert done.returncode > 0 and taken in done.stderr
