"""A daemon that serves HTTP in a network namespace with only loopback, where E2B's SDK can reach nothing else."""

import http.client
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from harness.daemon import clean_environment
from harness.network import Namespace
from harness.settings import scaled

PORT = 8080
URL = f"http://127.0.0.1:{PORT}"
SDKS = Path(os.environ.get("DSEC_E2B_SDKS", "/var/cache/dsec-tests/e2b"))


class Gateway:
    def __init__(self, daemon):
        self.daemon, self.namespace = daemon, Namespace()
        self.namespace.ip("link set dev lo up")
        assert [link["ifname"] for link in json.loads(self.namespace.run("ip", "-j", "link"))] == ["lo"]
        daemon.flags += ["--http", f"127.0.0.1:{PORT}", "--resolvers", "127.0.0.1:5"]
        daemon.namespace, daemon.launcher = self.namespace, self.namespace.launcher
        daemon.start()

    def close(self):
        try:
            self.daemon.close()
        finally:
            self.namespace.close()

    def connect(self, seconds=60):
        connection = self.namespace.socket(socket.AF_INET, socket.SOCK_STREAM)
        connection.settimeout(scaled(seconds))
        connection.connect(("127.0.0.1", PORT))
        return connection

    def request(self, method, path, body=None, key=None, seconds=60, **headers):
        """Gives the status and the body. Underscores in a header's name are dashes."""
        client = http.client.HTTPConnection("127.0.0.1", PORT)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {"X-API-Key": self.daemon.token if key is None else key, "Content-Type": "application/json"} | headers
        with self.connect(seconds) as client.sock:
            client.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            reply = client.getresponse()
            return reply.status, reply.read()

    def create(self, key=None, **fields):
        """The description of a new sandbox, which has no network."""
        request = {"templateID": "base", "allow_internet_access": False} | fields
        status, body = self.request("POST", "/sandboxes", request, key)
        assert status == 201, body
        return json.loads(body)

    def run_script(self, version, script, directory, *arguments):
        if not (SDKS / version / "node_modules/e2b").exists():
            pytest.skip(f"E2B's SDK is not in {SDKS}; tests/run installs it")
        (directory / "node_modules").symlink_to(SDKS / version / "node_modules")
        env = {name: value for name, value in clean_environment().items() if "proxy" not in name and "E2B" not in name}
        env |= {"E2B_API_URL": URL, "E2B_SANDBOX_URL": URL, "E2B_API_KEY": f"e2b_{self.daemon.token}"}
        command = [*self.namespace.launcher, SDKS / "node", shutil.copy(script, directory), *arguments]
        done = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True, timeout=scaled(120))
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout
