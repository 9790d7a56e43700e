"""The simulated network between a node and both its store and the registry: bench/relay.c."""

import contextlib
import os
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from processes import expect, wait_until
from report import MB

ROUND_TRIP_US = 5000
BYTES_PER_SECOND = 125 * MB
PROBE_CONNECTIONS = 3
PROBE_BLOCKS = 40
BLOCK = bytes(MB)


class Link:
    def __init__(self, relay: subprocess.Popen[str], server_ports: list[int]) -> None:
        assert relay.stdin and relay.stdout
        self._requests, self._answers = relay.stdin, relay.stdout
        self.ports = {port: int(self._answers.readline()) for port in server_ports}

    def received_bytes(self) -> int:
        """All that the servers have sent, headers too."""
        self._requests.write("?")
        self._requests.flush()
        return int(self._answers.readline().split()[1])

    def await_quiet(self) -> None:
        def quiet() -> bool:
            before = self.received_bytes()
            time.sleep(0.3)
            return self.received_bytes() == before

        wait_until(quiet, "the link to fall quiet")


def _answer_probe(connection: socket.socket) -> None:
    with connection:
        while (request := connection.recv(1)) == b".":
            connection.sendall(request)
        for _ in range(PROBE_BLOCKS if request else 0):
            connection.sendall(BLOCK)


def _serve_probes(listener: socket.socket) -> None:
    for _ in range(1 + PROBE_CONNECTIONS):
        threading.Thread(target=_answer_probe, args=(listener.accept()[0],), daemon=True).start()


def _round_trip_s(connection: socket.socket) -> float:
    start = time.monotonic()
    connection.sendall(b".")
    expect(connection.recv(1) == b".", "the relay lost a byte")
    return time.monotonic() - start


def _download(port: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"!")
        block = bytearray(MB)
        return sum(iter(lambda: connection.recv_into(block), 0))


def _measure(link: Link, port: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        round_trip_s = statistics.median(_round_trip_s(connection) for _ in range(50))
    before, start = link.received_bytes(), time.monotonic()
    with ThreadPoolExecutor(PROBE_CONNECTIONS) as pool:
        received = sum(pool.map(_download, [port] * PROBE_CONNECTIONS))
    rate = received / (time.monotonic() - start)
    sent = PROBE_CONNECTIONS * PROBE_BLOCKS * len(BLOCK)
    expect(received == sent == link.received_bytes() - before, "the relay lost or miscounted bytes")
    print(f"Link: {round_trip_s * 1000:.2f} ms a round trip, {rate / MB:.1f} MB/s over {PROBE_CONNECTIONS} connections")


@contextlib.contextmanager
def shaped(*server_ports: int) -> Iterator[Link]:
    """Measures the link, and prints the result."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        ports = [*server_ports, probe.getsockname()[1]]
        command = ["dsec-relay", *map(str, [ROUND_TRIP_US, BYTES_PER_SECOND, *ports])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
            # A real link does not wait for the node's processors.
            os.setpriority(os.PRIO_PROCESS, relay.pid, -20)
            link = Link(relay, ports)
            threading.Thread(target=_serve_probes, args=(probe,), daemon=True).start()
            _measure(link, link.ports[ports[-1]])
            yield link
