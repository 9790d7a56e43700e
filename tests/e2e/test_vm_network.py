"""Both kinds of virtual machine on the node's network, in the made-up world."""

import hashlib
import socket
import subprocess

import pytest

from harness import disks
from harness.api import pb
from harness.changes import fork
from harness.guests import Guests, probe, serve_echo
from harness.settings import MIB, in_full, scaled
from harness.vms import monitor_of
from harness.world import LINK_LOCAL, OTHER, PRIVATE, WEB

pytestmark = pytest.mark.patience(600)
BOTH = ["microvm", "fullvm"]
PAGE, ECHO = "http one.example.org 80 /page", f"tcp {OTHER} 7"
FETCHED = "one.example.org /page"
RULES = ["one.example.org", f"{OTHER}:7"]


@pytest.fixture
def guests(request, world):
    return Guests(request, request.param)


def echoes(daemon, port, data=b"hello"):
    """From the daemon's own machine, to a published port."""
    with daemon.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as connection:
        connection.settimeout(scaled(30))
        connection.connect(("127.0.0.1", port.node_port))
        connection.sendall(data)
        return connection.recv(len(data)) == data


def hold_connection(sandbox):
    """A command that passes lines through the world's echo, and says when that is over."""
    text = f"exec 3<>/dev/tcp/{OTHER}/7; while read l && echo $l >&3 && read l <&3; do echo $l; done; echo over"
    held = sandbox.start(f"trap '' PIPE; {text}", open_stdin=True)
    held.send(input=b"first\n")
    return held.until(b"first")


@pytest.mark.parametrize("guests", BOTH, indirect=True)
def test_a_guest_reaches_nothing_until_rules_say_what(guests, world):
    sandbox = guests.create()
    # More than the kernel would answer at its usual rate.
    many = [f"udp {OTHER} 7"] * 20
    assert probe(sandbox, PAGE, ECHO, *many) == ["unknown"] + ["refused"] * 21
    assert not world.seen and not sandbox.inspect().address

    sandbox.set_rules(RULES)
    forged = [f"forged {OTHER} 7 5 {source}" for source in (WEB, "198.19.0.77", sandbox.inspect().address)]
    expected = {
        **dict.fromkeys(forged, "sent"),
        PAGE: FETCHED,
        ECHO: "ok",
        f"udp {OTHER} 7": "ok",
        "http two.example.org 80 /page": "unknown",
        f"tcp {OTHER} 22": "refused",
        f"udp {PRIVATE} 7": "refused",
        f"tcp {LINK_LOCAL} 80": "refused",
        f"tcp {guests.daemon.ip} 80": "refused",
    }
    assert dict(zip(expected, probe(sandbox, *expected), strict=True)) == expected
    assert [seen.detail for seen in world.saw("udp")] == [b"x"]
    recorded = {("connection_refused", f"tcp {OTHER}:22"), ("lookup_refused", "two.example.org")}
    assert recorded <= sandbox.incidents().keys()


@pytest.mark.parametrize("guests", ["microvm", *in_full("fullvm")], indirect=True)
def test_the_network_lasts_through_a_pause_and_a_copy_gets_its_own(guests):
    original = guests.create(allow=RULES, publish=[pb.PublishedPort(port=7)])
    serve_echo(original)
    before, held = original.inspect(), hold_connection(original)
    original.client.machines.Pause(id=original.id)
    (copy,) = fork(original)
    original.client.machines.Resume(id=original.id)
    held.send(input=b"second\n")
    held.until(b"second")
    assert original.inspect().address == before.address and echoes(guests.daemon, before.ports[0])

    assert copy.inspect().address not in ("", before.address)
    assert probe(copy, PAGE, ECHO, f"tcp {before.address} 7") == [FETCHED, "ok", "refused"]
    assert echoes(guests.daemon, copy.publish(7))
    original.set_rules()
    held.send(input=b"third\n")
    assert b"third" not in held.until(b"over").stdout


@pytest.mark.full
@pytest.mark.parametrize("guests", BOTH, indirect=True)
def test_rules_that_come_during_a_pause_or_after_a_fork_are_in_force(guests):
    original = guests.create()
    (copy,) = fork(original)
    original.client.machines.Pause(id=original.id)
    for sandbox in (original, copy):
        sandbox.set_rules(RULES)
        assert probe(sandbox, PAGE, ECHO, f"tcp {OTHER} 22") == [FETCHED, "ok", "refused"]


@pytest.mark.full
@pytest.mark.parametrize("guests", BOTH, indirect=True)
def test_a_group_reaches_its_members_and_each_itself(guests):
    server, client = (guests.create(group="team", names=[name]) for name in ("server", "client"))
    serve_echo(server)
    targets = ["tcp server 7", "tcp server 8", "udp server 7"]
    for sandbox in (client, server):
        assert probe(sandbox, *targets) == ["ok", "refused", "refused"]
    stranger = guests.create(allow=["internet"])
    assert probe(stranger, "tcp server 7", f"tcp {server.inspect().address} 7") == ["unknown", "refused"]


@pytest.mark.full
@pytest.mark.parametrize("guests", BOTH, indirect=True)
def test_large_transfers_and_fragments_arrive_whole(guests, world, rng):
    world.pages["one.example.org/large"] = content = rng.randbytes(16 * MIB)
    sandbox = guests.create(allow=[WEB])
    request = r"printf 'GET /large HTTP/1.0\r\nHost: one.example.org\r\n\r\n' >&3"
    fetch = f"exec 3<>/dev/tcp/{WEB}/80; {request}; tail -c {len(content)} <&3 | tee /var/tmp/large | sha256sum"
    assert sandbox.out(fetch).split()[0] == hashlib.sha256(content).hexdigest()
    echo = f"exec 3<>/dev/tcp/{WEB}/7; cat /var/tmp/large >&3 & head -c {len(content)} <&3 | sha256sum"
    assert sandbox.out(echo).split()[0] == hashlib.sha256(content).hexdigest()
    assert probe(sandbox, f"udp {WEB} 7 4000", f"udp {WEB} 9") == ["ok", "refused"]


@pytest.mark.full
@pytest.mark.parametrize("guests", ["fullvm"], indirect=True)
def test_a_snapshot_gets_the_rules_of_its_own_create(guests):
    original = guests.create(allow=RULES)
    disks.snapshot(original, "was-online")
    assert probe(guests.create("was-online"), ECHO) == ["refused"]
    restored = guests.create("was-online", allow=["one.example.org"])
    assert probe(restored, PAGE, ECHO) == [FETCHED, "refused"]


@pytest.mark.full
@pytest.mark.usefixtures("microvms")
def test_the_network_outlives_the_daemon_and_the_next_can_plug_one_in(new_online_daemon):
    daemon = new_online_daemon()
    online, offline = (daemon.client.create(backend="microvm", allow=allow) for allow in (RULES, []))
    daemon.kill()
    daemon.start()
    offline.set_rules(RULES)
    for sandbox in (online, offline):
        assert probe(sandbox, PAGE, ECHO, f"tcp {OTHER} 22") == [FETCHED, "ok", "refused"]


@pytest.mark.full
@pytest.mark.usefixtures("microvms")
def test_forged_arp_takes_no_room_in_the_nodes_table_of_neighbours(online):
    sandbox = online.client.create("busybox", backend="microvm", allow=RULES)
    ask = "ip address add $a dev eth0; arping -qfw 1 -I eth0 -s $a 169.254.2.2 || echo unanswered"
    assert sandbox.out(["sh", "-c", f"for a in 10.7.0.1 {WEB}; do {ask}; done"]).split() == ["unanswered"] * 2
    inside = ["nsenter", f"--net=/proc/{monitor_of(online, sandbox).pid}/ns/net"]
    listing = subprocess.check_output([*inside, "ip", "neighbour", "show", "dev", "tap0"], text=True)
    assert [line.split()[-1] for line in listing.splitlines()] == ["PERMANENT"]
