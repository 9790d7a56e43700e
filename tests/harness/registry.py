"""Debian's docker-registry on loopback, and the test doubles that stand around it.

`Registry` is the real program. `TokenService` and `Front` are doubles: the first signs its tokens, and the second
passes requests on to it, counts them, and injects faults.
"""

import base64
import contextlib
import http.client
import http.server
import json
import os
import re
import select
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from harness import oci
from harness.certificates import self_signed
from harness.settings import eventually, scaled

USER, PASSWORD, IDENTITY_TOKEN = "reader", "pass: wörd&=%", "refresh+/=&token"
SERVICE = "test-registry"
# libcurl takes any name under .localhost for loopback without a lookup, while dsec treats it as a remote host.
REMOTE_NAME = "registry.localhost"


def basic(user=USER, password=PASSWORD):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def make_certificate(directory):
    """Self-signed, for REMOTE_NAME. Returns the paths of the certificate and its key."""
    return self_signed(directory, "registry", f"DNS:{REMOTE_NAME}", rsa=True)


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict | None = None
    cut_at: int | None = None  # the connection closes after this much of the body


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            if self.server.tls:
                with self.server.tls.wrap_socket(self.request, server_side=True) as self.request:
                    self.setup()
                    super().handle()
                    self.finish()
            elif self.rfile.peek(1)[:1].isalpha():  # not a TLS handshake, whose line might never end
                super().handle()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": len(reply.body), **(reply.headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body[: reply.cut_at])
        self.close_connection = reply.cut_at is not None

    do_HEAD = do_POST = do_GET

    def do_CONNECT(self):
        self.server.requests.append(Request(self.command, self.path, self.headers, b""))
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.server.upstream.port)) as upstream:
            self.send_response_only(200)
            self.end_headers()
            other = {self.connection: upstream, upstream: self.connection}
            while (ready := select.select(list(other), [], [], scaled(60))[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.tls = [], None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(*certificate)
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class TokenService(_Server):
    """A double. Anyone may pull what is under public/; the rest takes USER and PASSWORD, or IDENTITY_TOKEN."""

    def __init__(self, directory):
        self.certificate, self._key = make_certificate(directory)
        super().__init__()

    def sign(self, repositories, actions=("pull",)):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        chain = ["".join(self.certificate.read_text().splitlines()[1:-1])]
        access = [{"type": "repository", "name": name, "actions": actions} for name in repositories]
        claims = {"iss": SERVICE, "aud": SERVICE, "exp": int(time.time()) + 3600, "access": access}
        text = encode(oci.encode({"typ": "JWT", "alg": "RS256", "x5c": chain})) + b"." + encode(oci.encode(claims))
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self._key], input=text)
        return (text + b"." + encode(signature)).decode()

    def answer(self, request):
        is_oauth = request.method == "POST"
        fields = urllib.parse.parse_qs(request.body.decode() if is_oauth else request.target.partition("?")[2])
        login = request.headers["Authorization"]
        if is_oauth and (fields["grant_type"], fields["refresh_token"]) != (["refresh_token"], [IDENTITY_TOKEN]):
            return Reply(400, oci.encode({"error": "invalid_grant"}))
        if fields["service"] != [SERVICE] or login not in (None, f"Basic {basic()}"):
            return Reply(401, oci.encode({"details": "incorrect username or password"}))
        wanted = [scope.split(":")[1] for scope in fields["scope"]]
        token = self.sign([name for name in wanted if is_oauth or login or name.startswith("public/")])
        return Reply(200, oci.encode({"access_token" if is_oauth else "token": token}))


class Registry:
    """docker-registry, with its files in `directory`. `auth` is None, "basic" or "token". Several may share a
    `storage`, and so their images. `host` is 127.0.0.1:PORT."""

    def __init__(self, directory, auth=None, storage=None):
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self.auth, self.storage = auth, storage or directory / "storage"
        self.tokens = TokenService(directory) if auth == "token" else None
        config = {
            "version": "0.1",
            "log": {"accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": "127.0.0.1:0", "secret": "test"},
            "validation": {"disabled": True},
        }
        if auth == "basic":
            subprocess.run(["htpasswd", "-Bbc", directory / "users", USER, PASSWORD], check=True, capture_output=True)
            config["auth"] = {"htpasswd": {"realm": SERVICE, "path": str(directory / "users")}}
        if auth == "token":
            names = {"realm": f"{self.tokens.url}/token", "service": SERVICE, "issuer": SERVICE}
            config["auth"] = {"token": {**names, "rootcertbundle": str(self.tokens.certificate)}}
        (directory / "config.yml").write_text(json.dumps(config))
        log, path = directory / "log", {"PATH": os.environ["PATH"]}  # other variables would override the config
        with open(log, "wb") as output:
            command = ["docker-registry", "serve", directory / "config.yml"]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=path)

        def announcement():
            assert self.process.poll() is None, log.read_text()
            return re.search(r'listening on 127\.0\.0\.1:(\d+)"', log.read_text())

        try:
            eventually(announcement, "docker-registry to listen", 60)
        except BaseException:
            self.close()
            raise
        self.port = int(announcement()[1])
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"

    def close(self):
        self.process.kill()
        self.process.wait()
        if self.tokens:
            self.tokens.close()

    def push(self, name, image):
        """Pushes an oci.Image or oci.Index as REPOSITORY[:TAG], and returns its reference."""
        blobs = {oci.digest(blob): blob for blob in image.blobs}
        return self._push(name, image.descriptor, lambda digest: contextlib.nullcontext(blobs[digest]))

    def _push(self, name, root, open_blob):
        repository, _, tag = name.partition(":")
        login = {}
        if self.auth:
            token = self.tokens and self.tokens.sign([repository], ("pull", "push"))
            login["Authorization"] = f"Bearer {token}" if token else f"Basic {basic()}"

        def call(method, target, body=None, headers=None):
            reply = _forward(self.port, Request(method, target, {**login, **(headers or {})}, body))
            assert reply.status < 300 or method == "HEAD", f"{method} {target}: {reply.status} {reply.body}"
            return reply

        def push_blob(blob):
            if call("HEAD", f"/v2/{repository}/blobs/{blob['digest']}").status != 200:
                place = call("POST", f"/v2/{repository}/blobs/uploads/").headers["Location"].removeprefix(self.url)
                with open_blob(blob["digest"]) as content:
                    call("PUT", f"{place}&digest={blob['digest']}", content, {"Content-Length": blob["size"]})

        def push_manifest(entry, reference):
            with open_blob(entry["digest"]) as content:
                text = content if isinstance(content, bytes) else content.read()
            document = json.loads(text)
            for child in document.get("manifests", []):
                push_manifest(child, child["digest"])
            for blob in [document["config"], *document["layers"]] if "config" in document else []:
                push_blob(blob)
            call("PUT", f"/v2/{repository}/manifests/{reference}", text, {"Content-Type": entry["mediaType"]})

        push_manifest(root, tag or "latest")
        return f"{self.host}/{name}"


def _forward(port, request):
    fields = request.headers.items()
    sent = {name: ", ".join(str(value) for other, value in fields if other == name) for name, _ in fields}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, scaled(300), blocksize=1 << 20)) as link:
        link.request(request.method, request.target, request.body or None, sent)
        response = link.getresponse()
        headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        return Reply(response.status, response.read(), headers)


class Front(_Server):
    """A double that passes each request to `upstream`, unless a fault takes it. It is an HTTP proxy too, for which
    every host is `upstream`. With a `certificate`, from make_certificate, it speaks HTTPS. It holds whole bodies."""

    def __init__(self, upstream, certificate=None):
        self.upstream, self._faults, self._lock = upstream, [], threading.Lock()
        super().__init__(certificate)

    def inject(self, part, fault, times=1):
        """The next `times` requests with `part` in their target (all, for None) get `fault(request, forward)`."""
        with self._lock:
            self._faults.append([part, fault, float("inf") if times is None else times])

    def heal(self):
        with self._lock:
            self._faults.clear()

    def seen(self, part=""):
        return [request for request in self.requests if part in request.target]

    def forward(self, request):
        path = re.sub(r"^http://[^/]*", "", request.target)
        return _forward(self.upstream.port, Request(request.method, path, request.headers, request.body))

    def answer(self, request):
        with self._lock:
            match = next((it for it in self._faults if it[0] in request.target and it[2] > 0), None)
            if match:
                match[2] -= 1
        return match[1](request, self.forward) if match else self.forward(request)


def refuse(status, message="", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return lambda *_: Reply(status, oci.encode({"errors": [{"code": "INJECTED", "message": message}]}), headers)


def redirect(base):
    return lambda request, _: Reply(307, headers={"Location": base + request.target})


def cut(size):
    def fault(request, forward):
        reply = forward(request)
        reply.cut_at = size
        return reply

    return fault


def corrupt(request, forward):
    reply = forward(request)
    reply.body = reply.body[:-1] + bytes([reply.body[-1] ^ 1])
    return reply


def hold(event):
    """Answers once the threading.Event is set."""

    def fault(request, forward):
        event.wait(scaled(120))
        return forward(request)

    return fault
