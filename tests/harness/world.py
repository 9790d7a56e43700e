"""A made-up outside world, wholly in network namespaces of its own, with no way to any other network.

    node (a daemon's namespace) ---- internet (test doubles, at the addresses below)

Each of SERVERS has HTTP on 80 and 8080, HTTPS on 443, a TCP and UDP echo on 7, and a server that speaks first on 22.
"""

import contextlib
import socket
import struct

from harness import mocks
from harness.certificates import self_signed
from harness.mocks import Seen
from harness.network import Namespace

WEB, OTHER, MIRROR, PRIVATE = "203.0.113.10", "203.0.113.20", "203.0.113.30", "10.99.0.10"
LINK_LOCAL = "169.254.77.10"
SERVERS = (WEB, OTHER, MIRROR, PRIVATE, LINK_LOCAL)
RESOLVER, PROXY, PROXY_PORT = "203.0.113.53", "10.99.0.31", 3128
# Nothing has it, and the internet says so at once.
UNUSED = "203.0.113.99"
NAMES = {
    "one.example.org": [WEB],
    "two.example.org": [WEB],
    "a.sub.example.org": [WEB],
    "other.example.net": [OTHER],
    "private.example.org": [PRIVATE],
    "index.example.com": [MIRROR],
    "files.example.com": [MIRROR],
    "proxy.example.com": [PROXY],
}
# The shared daemon's. A test gives them content through `World.pages`.
SERVICES = """
[pypi]
host = pypi.internal
upstream = https://reader:secret@index.example.com/python/
host = files.pypi.internal
upstream = https://files.example.com
ca-file = ca.pem
env = PIP_INDEX_URL=http://pypi.internal/simple/
env = PIP_TRUSTED_HOST=pypi.internal files.pypi.internal

[npm]
upstream = https://index.example.com/npm
proxy = http://relay:hidden@proxy.example.com:3128
ca-file = ca.pem
env = npm_config_registry=http://npm.internal/
env = npm_config_audit=false

[apt]
host = files.example.com
proxy = http://proxy.example.com:3128

[git]
upstream = http://index.example.com/git/
methods = GET, HEAD, POST

[hasty]
upstream = http://index.example.com/
timeout = 1

[untrusted]
upstream = https://index.example.com/

[down]
upstream = http://index.example.com:81/
"""


def _make_certificate(directory):
    names = ",".join([*(f"DNS:{name}" for name in NAMES), *(f"IP:{address}" for address in SERVERS)])
    return self_signed(directory, "ca", names)


class World:
    """A test may change these, and `reset` puts them back:

    seen      what has reached any server, as mocks.Seen
    names     what the resolver answers. `resolver` may be "answering", "failing" or "silent"; `ttl` is in seconds.
    broken_names  those for which alone the resolver fails
    pages     "HOST/PATH" to bytes, or to a function of a mocks.Request
    """

    mirrors = ("index.example.com", "files.example.com")

    def __init__(self, directory):
        self.seen, self._nodes = [], []
        self._listeners, self.internet = mocks.Listeners(self.seen), Namespace()
        self.reset()
        addresses = (f"address add {address}/32 dev lo" for address in (*SERVERS, RESOLVER, PROXY))
        self.internet.ip("link set dev lo up", *addresses)
        self.internet.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        certificate, key = _make_certificate(directory)
        self.ca_pem, self._tls = certificate.read_bytes(), mocks.tls_context(certificate, key, self.seen)
        self.services_file = directory / "services.ini"
        self.services_file.write_text(SERVICES)
        for address in SERVERS:
            for port, serve in {
                80: self.http,
                8080: self.http,
                443: self._https,
                7: mocks.echo,
                22: mocks.greet,
            }.items():
                self.listen(address, port, serve)
            self.listen(address, 7, self.udp_echo, socket.SOCK_DGRAM)
        self.listen(RESOLVER, 53, self._resolve, socket.SOCK_DGRAM)
        self.listen(RESOLVER, 53, self._resolve_over_tcp)
        self.listen(PROXY, PROXY_PORT, lambda peer: mocks.ProxyRequest(peer, peer.getpeername(), self))

    def reset(self):
        self._listeners.hang_up()
        self.names, self.resolver, self.ttl, self.pages = dict(NAMES), "answering", 60, {}
        self.broken_names = set()
        self.seen.clear()

    def saw(self, kind, name=None):
        return [seen for seen in self.seen if seen.kind == kind and name in (None, seen.name)]

    def listen(self, address, port, serve, kind=socket.SOCK_STREAM, namespace=None):
        """One more server, for as long as the world lasts. `serve` is like `http` or `udp_echo`."""
        bound = (namespace or self.internet).socket(socket.AF_INET, kind)
        bound.bind((address, port))
        if kind == socket.SOCK_STREAM:
            bound.listen(1024)
        self._listeners.add(bound, serve)

    def connect(self, name, port):
        """From the internet, to one of its names or to an address, such as a node's."""
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(self.internet.socket(socket.AF_INET, socket.SOCK_STREAM))
            address = self.names.get(name, [name])[0]
            connection.connect((socket.inet_ntoa(socket.inet_aton(address)), port))
            undo.pop_all()
        return connection

    def http(self, connection):
        mocks.Request(connection, connection.getpeername(), self)

    def _https(self, connection):
        # On a copy, since wrapping takes the descriptor from the object that `reset` hangs up.
        with connection.dup() as copy, self._tls.wrap_socket(copy, server_side=True) as secured:
            self.http(secured)

    def udp_echo(self, data, own, peer):
        self.seen.append(Seen("udp", *own, detail=data, source=peer[0]))
        return data

    def _resolve(self, query, own, peer):
        name = mocks.question_of(query)[0]
        self.seen.append(Seen("dns", *own, name, source=peer[0]))
        if name in self.broken_names:
            return mocks.dns_answer(query, [], mocks.SERVFAIL)
        if self.resolver != "answering":
            return mocks.dns_answer(query, [], mocks.SERVFAIL) if self.resolver == "failing" else None
        return mocks.dns_answer(query, self.names.get(name, []), 0 if name in self.names else mocks.NXDOMAIN, self.ttl)

    def _resolve_over_tcp(self, connection):
        while size := int.from_bytes(connection.recv(2, socket.MSG_WAITALL), "big"):
            query = connection.recv(size, socket.MSG_WAITALL)
            if answer := self._resolve(query, connection.getsockname(), connection.getpeername()):
                connection.sendall(struct.pack("!H", len(answer)) + answer)

    def attach(self, daemon):
        """Before its start: gives it a machine of its own, as `daemon.namespace`, with the public address `daemon.ip`.
        The internet has no route to that machine's sandboxes."""
        node, number = Namespace(), len(self._nodes)
        self._nodes.append(node)
        gateway, ip = (f"198.51.100.{4 * number + last}" for last in (1, 2))
        self.internet.ip(
            f"link add name node{number} type veth peer name eth0 netns {node.path}",
            f"address add {gateway}/30 dev node{number}",
            f"link set dev node{number} up",
        )
        node.ip(
            "link set dev lo up",
            f"address add {ip}/30 dev eth0",
            "link set dev eth0 up",
            f"route add default via {gateway}",
        )
        daemon.namespace, daemon.ip, daemon.launcher = node, ip, node.launcher
        for flag, value in {"--resolvers": RESOLVER, "--services": self.services_file}.items():
            daemon.flags += [] if flag in daemon.flags else [flag, str(value)]
        return daemon

    def close(self):
        self._listeners.close()
        for namespace in (*self._nodes, self.internet):
            namespace.close()
