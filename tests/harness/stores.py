"""A test double of an S3 server, in this process, for tests that must stop or break a store at a chosen request.

It knows path-style PUT, GET with a range, HEAD, DELETE and ListObjectsV2, and checks no signature. That the driver
works with a real server is shown elsewhere.
"""

import contextlib
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from harness.settings import scaled

BUCKET, PREFIX = "bucket", "prefix/"
PAGE = 1000


@dataclass
class Request:
    """`method` is LIST for a listing, whose `key` is the folder. `span` is the range of bytes asked for, or None."""

    method: str
    key: str
    span: range | None

    def matches(self, prefix, method):
        return self.key.startswith(prefix) and method in (None, self.method)


class Rule:
    """Catches requests until it is released, or its `with` block ends. `caught` lists them."""

    def __init__(self, double, prefix, method, skip, times, status):
        self._double, self._match, self._skip, self._times = double, (prefix, method), skip, times
        self.status, self.caught, self.released = status, [], False

    def catches(self, request):
        if self.released or len(self.caught) == self._times or not request.matches(*self._match):
            return False
        self._skip -= 1
        if self._skip < 0:
            self.caught.append(request)
        return self._skip < 0

    def wait(self, count=1):
        """Until it has caught so many."""
        self._double.wait_for(lambda: len(self.caught) >= count, f"{count} of {self._match} to be caught")
        return self.caught

    def release(self):
        with self._double.changed:
            self.released = True
            self._double.changed.notify_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()


class S3Double:
    """Keys are the store's own, such as "packs/ID". Tests may change `objects`; `requests` lists all that arrived."""

    def __init__(self):
        self.objects, self.requests, self.rules = {}, [], []
        self.changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.double = self
        self.url = f"s3://{BUCKET}/{PREFIX[:-1]}?endpoint=http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        for rule in self.rules:
            rule.release()
        self._server.shutdown()
        self._server.server_close()

    def _add(self, *rule):
        with self.changed:
            self.rules.append(Rule(self, *rule))
            return self.rules[-1]

    def hold(self, prefix="", method=None, skip=0, times=None):
        """After the first `skip`, up to `times` such requests wait. They take effect once the rule is released."""
        return self._add(prefix, method, skip, times, None)

    def fail(self, prefix="", method=None, skip=0, times=None, status=503):
        """Likewise, but they are answered with `status` and have no effect. Status 0 drops the connection."""
        return self._add(prefix, method, skip, times, status)

    def seen(self, prefix="", method=None):
        with self.changed:
            return [request for request in self.requests if request.matches(prefix, method)]

    def count(self, prefix="", method=None):
        return len(self.seen(prefix, method))

    def wait_for(self, probe, what):
        with self.changed:
            assert self.changed.wait_for(probe, scaled(60)), f"gave up waiting for {what}"

    def await_objects(self, prefix, count=1):
        self.wait_for(lambda: len(self.keys(prefix)) >= count, f"{count} objects under {prefix}")
        return self.keys(prefix)

    def keys(self, *prefixes):
        with self.changed:
            return sorted(key for key in self.objects if key.startswith(prefixes or ""))

    def size(self, *prefixes):
        with self.changed:
            return sum(len(self.objects[key]) for key in self.keys(*prefixes))

    def damage(self, key, how):
        """`how` is "corrupt" (a byte in every 1000), "short" (by half) or "missing". Returns what was there."""
        with self.changed:
            whole = self.objects.pop(key)
            if how == "corrupt":
                changed = bytearray(whole)
                at = min(len(whole) // 2, 500)
                changed[at::1000] = bytes(byte ^ 0x55 for byte in changed[at::1000])
                self.objects[key] = bytes(changed)
            elif how != "missing":
                self.objects[key] = {"short": whole[: len(whole) // 2]}[how]
            return whole


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


def _xml(tag, **children):
    return f"<{tag}>{''.join(f'<{name}>{escape(str(text))}</{name}>' for name, text in children.items())}</{tag}>"


def _error(status, code):
    return status, {}, _xml("Error", Code=code, Message="said by the test double").encode()


def _listing(objects, query):
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    after = query.get("continuation-token") or query.get("start-after", "")
    found = {}
    for key, content in objects.items():
        if (PREFIX + key).startswith(prefix):
            head, folder, _ = (PREFIX + key)[len(prefix) :].partition(delimiter or "\0")
            name = prefix + head + folder
            found[name] = (
                _xml("CommonPrefixes", Prefix=name) if folder else _xml("Contents", Key=name, Size=len(content))
            )
    names = sorted(name for name in found if name > after)
    page = names[: min(PAGE, int(query.get("max-keys", PAGE)))]
    more = len(page) < len(names)
    body = f"<Name>{BUCKET}</Name><Prefix>{escape(prefix)}</Prefix><KeyCount>{len(page)}</KeyCount>"
    body += f"<IsTruncated>{str(more).lower()}</IsTruncated>"
    body += f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>" if more and page else ""
    body += "".join(found[name] for name in page)
    return 200, {}, f'<?xml version="1.0" encoding="UTF-8"?><ListBucketResult>{body}</ListBucketResult>'.encode()


def _perform(objects, request, body):
    if request.method == "PUT":
        objects[request.key] = body
        return 200, {}, b""
    if request.method == "DELETE":
        objects.pop(request.key, None)
        return 204, {}, b""
    if (content := objects.get(request.key)) is None:
        return _error(404, "NoSuchKey")
    if request.span is None:
        return 200, {}, content
    if not (part := content[request.span.start : request.span.stop]):
        return _error(416, "InvalidRange")
    last = request.span.start + len(part) - 1
    return 206, {"Content-Range": f"bytes {request.span.start}-{last}/{len(content)}"}, part


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def _decide(self, body):
        double, url = self.server.double, urlsplit(self.path)
        bucket, _, key = unquote(url.path)[1:].partition("/")
        query = dict(parse_qsl(url.query))
        if bucket != BUCKET:
            return _error(404, "NoSuchBucket")
        if key and not key.startswith(PREFIX):
            return _error(403, "AccessDenied")
        ends = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        span = ends and range(int(ends[1]), int(ends[2]) + 1)
        request = Request(self.command if key else "LIST", (key or query.get("prefix", "")).removeprefix(PREFIX), span)
        with double.changed:
            double.requests.append(request)
            rule = next((rule for rule in double.rules if rule.catches(request)), None)
            double.changed.notify_all()
            if rule and rule.status is not None:
                return _error(rule.status, {403: "AccessDenied", 404: "NoSuchKey"}.get(rule.status, "InternalError"))
            double.changed.wait_for(lambda: not rule or rule.released)
            answer = _perform(double.objects, request, body) if key else _listing(double.objects, query)
            double.changed.notify_all()
            return answer

    def _serve(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        status, headers, content = self._decide(body) if len(body) == size else (0, {}, b"")
        if not status:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_DELETE = _serve
