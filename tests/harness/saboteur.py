"""Faults at each step of an operation in turn. doubles/saboteur.c says what a step is."""

import contextlib
import mmap
import signal
import struct
import subprocess

import grpc

from harness.client import CreateFailed, failure_of
from harness.daemon import ASAN_OPTIONS
from harness.settings import MIB, REPOSITORY

MODES = {"fail": 1, "kill": 2}
FAULTS_OF_NODE = ("EIO", "ENOSPC", "ENOMEM", "EAGAIN")


def build(directory):
    source = REPOSITORY / "tests/doubles/saboteur.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", directory / "saboteur.so", source], check=True)
    return directory / "saboteur.so"


class Saboteur:
    """Starts the daemon. With a stride, it strikes only one step in so many."""

    def __init__(self, library, daemon, mode, stride=1, phase=0):
        self.daemon, self.mode = daemon, mode
        path = daemon.log_path.with_name("orders")
        with open(path, "w+b") as file:
            file.truncate(MIB)
            self._orders = mmap.mmap(file.fileno(), 0)
        struct.pack_into("II", self._orders, 4, stride, phase)
        options = f"{ASAN_OPTIONS}:verify_asan_link_order=0"
        daemon.variables |= {"LD_PRELOAD": library, "SABOTEUR_ORDERS": path, "ASAN_OPTIONS": options}
        daemon.start()

    @property
    def strikes(self):
        return struct.unpack_from("I", self._orders, 12)[0]

    def attempt(self, operation):
        """Whether a step was struck, and the operation's result if it was acknowledged. The daemon runs afterwards."""
        before, result, failure = self.strikes, None, None
        struct.pack_into("I", self._orders, 0, MODES[self.mode])
        try:
            result = [operation()]
        except (grpc.RpcError, CreateFailed) as error:
            failure = failure_of(error)
        struct.pack_into("I", self._orders, 0, 0)
        with contextlib.suppress(grpc.RpcError):
            self.daemon.client.health.Check()  # lets a strike that has just begun finish
        has_struck = self.strikes > before
        print(self._orders[16:128].split(b"\0")[0].decode() if has_struck else "no strike", failure)
        if has_struck and self.mode == "kill":
            assert self.daemon.await_exit() == -signal.SIGKILL
            self.daemon.start()
        elif failure:
            assert has_struck and failure[0] in FAULTS_OF_NODE, f"the node's fault was blamed on the caller: {failure}"
        return has_struck, result
