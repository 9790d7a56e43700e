"""Where projects and tokens are kept: SQLite, etcd, each node's copy, and the moves between them."""

import contextlib
import os
import signal
import socket
import subprocess
import threading

import grpc
import pytest

from harness import host
from harness.api import pb
from harness.archives import archive, member
from harness.certificates import self_signed
from harness.client import Client, failure_of, refused
from harness.daemon import clean_environment, dsecd
from harness.settings import MIB, eventually


def paths(client):
    return [project.path for project in client.projects.List().projects]


def actions(client):
    return [entry.action for entry in client.projects.Audit().entries]


def verdict(call):
    """The name of its failure, or "OK"."""
    try:
        call()
    except grpc.RpcError as error:
        return failure_of(error)[0]
    return "OK"


def await_verdict(client, name, seconds=20):
    """Nodes.List reads no record, so a change that it obeys has come by the watch."""
    eventually(lambda: verdict(client.nodes.List) == name, f"the token to get {name}", seconds)


def assert_lacks_secret(stored, made):
    random_part = made.secret.rpartition("_")[2]
    assert made.token.id.encode() in stored
    assert random_part.encode() not in stored and bytes.fromhex(random_part) not in stored


def databases(daemon):
    return b"".join(path.read_bytes() for path in daemon.state.glob("*.db*"))


def test_a_cluster_agrees_and_works_on_through_an_outage_of_etcd(new_cluster):
    cluster = new_cluster(1, 1, etcd=True, listen=True)
    worker, front = cluster.nodes
    inside = worker.client.make_project("team")
    kept, doomed = inside.tokens.Create(), inside.tokens.Create()
    holder, loser = front.connect(kept.secret), front.connect(doomed.secret)
    assert paths(loser) == ["/team"]
    inside.tokens.Revoke(id=doomed.token.id)
    await_verdict(loser, "ENOKEY")
    for stored in (cluster.etcd.dump(), databases(front)):
        assert_lacks_secret(stored, kept)

    sandbox = holder.create("busybox")
    with refused("ENOTEMPTY", sandbox.id):
        front.client.projects.Remove(path="team")

    cluster.etcd.stop()
    front.restart()
    cluster.settle()
    holder, loser = front.connect(kept.secret), front.connect(doomed.secret)
    assert holder.sandbox(sandbox.id).out(["echo", "on"]) == "on"
    assert paths(holder) == ["/team"]
    assert verdict(loser.nodes.List) == "ENOKEY"
    with refused("EHOSTDOWN", "etcd"):
        front.client.make_project("other")
    holder.import_image("mine", archive(member("f", b"x")))

    cluster.etcd.start()
    holder.sandbox(sandbox.id).kill()
    worker.await_empty()
    with refused("ENOTEMPTY", "images"):
        front.client.projects.Remove(path="team")
    eventually(lambda: "image.import" in actions(front.client), "the entry from the outage to reach etcd")
    holder.images.Remove(name="mine")
    worker.client.projects.Remove(path="team")
    await_verdict(holder, "ENOKEY")

    front.client.make_project("other")
    worker.stop()
    with refused("EHOSTUNREACH", worker.node_id):
        front.client.projects.Remove(path="other")


def test_records_move_to_etcd_and_back(etcd, new_daemon, scratch):
    key, address = scratch / "key", f"127.0.0.1:{host.free_port()}"
    key.write_text(os.urandom(32).hex())
    key.chmod(0o600)
    alone = ["--listen", address]
    without_etcd = [*alone, "--gossip", "127.0.0.1:0", "--cluster-key", str(key)]
    daemon = new_daemon(*alone, images=False)
    with daemon.leaking_nothing():
        made = daemon.client.make_project("team", sandboxes=3).tokens.Create()
    assert_lacks_secret(databases(daemon), made)

    def run_with(flags, move=None):
        daemon.stop()
        if move:
            done = dsecd("--state-dir", daemon.state, "--etcd", etcd.url, "--move-records", move)
            assert done.returncode == 0, done.stderr
        daemon.flags = flags
        daemon.log_path.write_text("")
        daemon.start()
        with Client(address, made.secret) as holder:
            return verdict(holder.nodes.List), "--move-records" in daemon.log()

    assert run_with(without_etcd) == ("ENOKEY", True)
    assert paths(daemon.client) == ["/"]
    for call in (lambda: daemon.client.make_project("other"), daemon.client.tokens.Create):
        with refused("ENOTSUP", "--etcd"):
            call()
    assert run_with([*without_etcd, "--etcd", etcd.url], "to-etcd") == ("OK", False)
    daemon.client.make_project("other")
    assert run_with(alone, "to-sqlite") == ("OK", False)
    assert paths(daemon.client) == ["/", "/other", "/team"]
    assert daemon.client.projects.List(path="team").projects[0].quota.sandboxes.value == 3
    assert actions(daemon.client) == ["project.create", "token.create", "project.create"]


@pytest.fixture
def certificates(scratch):
    """Two that are self-signed, each as (certificate, key)."""
    return [self_signed(scratch, stem, subject=f"/O={stem}") for stem in ("own", "other")]


def test_etcd_and_the_daemon_check_each_others_certificates(certificates, scratch):
    (certificate, key), (other, other_key) = certificates
    url, peer = f"https://127.0.0.1:{host.free_port()}", f"http://127.0.0.1:{host.free_port()}"
    command = ["etcd", f"--data-dir={scratch}/etcd", "--heartbeat-interval=20", "--election-timeout=200"]
    command += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"]
    command += [f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}", "--client-cert-auth"]
    command += [f"--cert-file={certificate}", f"--key-file={key}", f"--trusted-ca-file={certificate}"]
    env = {name: value for name, value in clean_environment().items() if not name.startswith("ETCD")}

    def move(*flags):
        return dsecd("--state-dir", scratch / "state", "--move-records", "to-sqlite", "--etcd", url, *flags)

    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=env) as server:
        try:
            right = ["--etcd-ca", certificate, "--etcd-cert", certificate, "--etcd-key", key]
            eventually(lambda: move(*right).returncode == 0, lambda: f"etcd to serve: {move(*right).stderr}", 60)
            for wrong in (right[:2], [*right[:3], other, "--etcd-key", other_key], ["--etcd-ca", other, *right[2:]]):
                done = move(*wrong)
                assert done.returncode == 1 and f"etcd does not answer at {url}" in done.stderr
            assert "certificate" in done.stderr
        finally:
            server.kill()


@pytest.fixture
def small_disk(scratch):
    point = scratch / "mounted"
    point.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", point], check=True)
    yield point
    subprocess.run(["umount", point], check=True)


def test_on_a_full_disk_tokens_work_and_a_change_is_refused(small_disk, new_daemon):
    address = f"127.0.0.1:{host.free_port()}"
    daemon = new_daemon("--listen", address, "--spares", "0", images=False, state=small_disk / "state")
    made = daemon.client.make_project("team").tokens.Create()
    daemon.restart(signal.SIGTERM)  # leaves the database without a log that might have room
    daemon.kill()
    with open(small_disk / "ballast", "wb", buffering=0) as ballast, contextlib.suppress(OSError):
        while ballast.write(bytes(MIB)):
            pass
    daemon.start()
    with Client(address, made.secret) as holder:
        assert paths(holder) == ["/team"]
    with refused("ENOSPC", "space"):
        daemon.client.make_project("other")
    (small_disk / "ballast").unlink()
    daemon.client.make_project("other")
    assert actions(daemon.client) == ["project.create", "token.create", "project.create"]


class Forwarder:
    """Stands for a firewall on the way to etcd, which can forget the connections that it carries."""

    def __init__(self, url):
        self._target = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._forgotten, self.is_watched = [self._listener], 0, False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=(*pair, len(self._sockets)), daemon=True).start()

    def _carry(self, source, sink, number):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and number > self._forgotten:
                sink.sendall(data)
                self.is_watched |= b'"created":true' in data

    def forget(self):
        self._forgotten = len(self._sockets)

    def close(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


@pytest.mark.full
def test_a_revocation_gets_past_a_connection_that_died_in_silence(new_cluster):
    cluster = new_cluster(1, etcd=True, listen=True)
    with contextlib.closing(Forwarder(cluster.etcd.url)) as forwarder:
        front = cluster.add("--etcd", forwarder.url, front_only=True)
        made = cluster.client.tokens.Create(rights=[pb.RIGHT_READ])
        holder = front.connect(made.secret)
        holder.nodes.List()
        eventually(lambda: forwarder.is_watched, "the watch to stand")
        forwarder.forget()
        cluster.client.tokens.Revoke(id=made.token.id)
        await_verdict(holder, "ENOKEY", 60)


@pytest.mark.full
def test_a_frozen_etcd_holds_up_neither_a_start_nor_a_stop(new_cluster):
    cluster = new_cluster(1, etcd=True, listen=True)
    (node,) = cluster.nodes
    made = node.client.make_project("team").tokens.Create()
    cluster.etcd.freeze()
    node.restart(signal.SIGTERM)
    assert paths(node.connect(made.secret)) == ["/team"]
    with refused("EHOSTDOWN", "etcd"):
        node.client.make_project("other")
    cluster.etcd.thaw()
    node.client.make_project("other")
