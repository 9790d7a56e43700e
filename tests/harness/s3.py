"""A real S3 server, SeaweedFS, on loopback. It checks signatures, and reports to nobody."""

import contextlib
import hashlib
import hmac
import http.client
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest

from harness import host
from harness.settings import eventually, scaled

WEED = os.environ.get("DSEC_WEED") or shutil.which("weed") or "/var/cache/dsec-tests/seaweedfs/bin/weed"
ACCESS_KEY, SECRET_KEY, REGION = "dsec-test-access", "dsec/test+secret", "us-east-1"
SERVICES = ("master", "volume", "filer", "s3")


def _free_ports(count):
    """All different, since each is held until the last is chosen."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class S3Server:
    """A context manager. Give a daemon `--store` with `url()`, and add `env` to its environment.

    With `tls`, the paths of a certificate and its key, it also serves at `tls_endpoint`.
    """

    def __init__(self, directory, bucket="dsec", tls=None):
        if not os.access(WEED, os.X_OK):
            pytest.skip("SeaweedFS is not installed: put `weed` on PATH, or install micromamba for tests/run")
        self.directory, self.bucket = Path(directory), bucket
        self.env = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_REGION": REGION}
        flags = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        flags += ["s3.port.https"] if tls else []
        self._tls_flags = {"s3.cert.file": tls[0], "s3.key.file": tls[1]} if tls else {}
        self._ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.tls_endpoint = tls and f"https://127.0.0.1:{self._ports['s3.port.https']}"
        self.process = None

    def url(self, prefix="store", endpoint=None):
        """`endpoint` is for a proxy in front of the server, which must pass the Host header on as it is."""
        return f"s3://{self.bucket}/{prefix}?endpoint={endpoint or self.endpoint}"

    def log(self):
        return host.read(self.directory / "log")

    def start(self):
        """Returns once the bucket takes writes. Starting again keeps the port and the objects."""
        (self.directory / "data").mkdir(parents=True, exist_ok=True)
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.directory / "identities.json").write_text(json.dumps({"identities": [identity]}))
        flags = {
            **self._ports,
            **self._tls_flags,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": "data",
            "master.telemetry": "false",
            "master.peers": "none",
            "volume.max": 64,
            "volume.minFreeSpace": "64MiB",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "identities.json",
            "s3.port.iceberg": 0,
        }
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                [WEED, "-logtostderr", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())],
                cwd=self.directory,
                env={"HOME": ".", "TMPDIR": "."},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._ready, lambda: f"SeaweedFS to serve:\n{self.log()[-4000:]}", 90)
        except BaseException:
            self.stop()
            raise
        return self

    def _ready(self):
        assert self.process.poll() is None, f"SeaweedFS exited:\n{self.log()[-4000:]}"
        for port in self._ports.values():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) != 0:
                    return False
        # Two writes, since some releases stall for 15 s after the first.
        made = self.request("PUT", "")[0] in (200, 409)
        return made and all(self.request("PUT", "/.ready", b"yes")[0] == 200 for _ in range(2))

    def request(self, method, path, body=b""):
        """Signs and sends a request for a path beneath the bucket. Returns the status and the body."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        target = urllib.parse.quote(f"/{self.bucket}{path}")
        payload = hashlib.sha256(body).hexdigest()
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": payload, "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
        lines = [method, target, "", *(f"{name}:{value}" for name, value in headers.items()), "", names, payload]
        summary = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(lines).encode()).hexdigest()])
        signature = f"AWS4{SECRET_KEY}".encode()
        for text in [*scope.split("/"), summary]:
            signature = hmac.digest(signature, text.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=scaled(60))) as connection:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def stop(self):
        """Kills it: a graceful stop takes ten seconds."""
        process, self.process = self.process, None
        if process:
            process.kill()
            process.wait()
            # Newer releases leave these, and no flag moves them.
            for service in SERVICES:
                port = self._ports[f"{service}.port.grpc"]
                Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
