"""The proof that comes before any test: tests run destructive commands, which must not reach this machine."""

import os

NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")


def prove(daemon):
    sandbox = daemon.client.create("busybox")
    for name in NAMESPACES:
        assert sandbox.out(["readlink", f"/proc/self/ns/{name}"]) != os.readlink(f"/proc/self/ns/{name}")
    assert sandbox.out(["cat", "/proc/self/uid_map"]).split()[1] != "0"
    assert sandbox.run(["test", "-e", daemon.state]).exit_code == 1
    sandbox.kill()
