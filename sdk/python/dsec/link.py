"""The way to a cluster: its addresses, their connections, and which failures allow another try."""

from __future__ import annotations

import asyncio
import contextlib
import os
import random
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc

from dsec.errors import DsecError, Unavailable, error_named

T = TypeVar("T")

DEFAULT_HOST = "unix:/var/lib/dsec/dsecd.sock"
MESSAGE_BYTES_MAX = 4 << 20
CHUNK_BYTES = 256 << 10
# A request leaves only for an address that has answered this lately, so it is not lost on a dead one.
FRESH_S = 0.25
CHECK_PATIENCE_S, CONNECT_PATIENCE_S = 1, 10
CHANNEL_OPTIONS = [
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
]
TCP_OPTIONS = [
    ("grpc.keepalive_time_ms", 20000),
    ("grpc.keepalive_timeout_ms", 20000),
    ("grpc.http2.max_pings_without_data", 0),
]


class _Connection:
    """It is replaced once it breaks, since gRPC would refuse calls on it until its backoff was over."""

    def __init__(self, host: str, credentials: Any) -> None:
        self.host, self.is_tcp = host, not host.startswith("unix:")
        options = CHANNEL_OPTIONS + (TCP_OPTIONS if self.is_tcp else [])
        if self.is_tcp and credentials:
            self.channel = grpc.aio.secure_channel(host, credentials, options)
        else:
            self.channel = grpc.aio.insecure_channel(host, options)
        self.heard_at, self.calls, self.is_broken = -FRESH_S, 0, False

    async def check(self, patience_s: float) -> bool:
        try:
            await self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=patience_s)
        except grpc.RpcError:
            return False
        self.heard_at = time.monotonic()
        return True


class Call(Generic[T]):
    """One attempt. Leaving its block cancels it if it is not over."""

    def __init__(self, connection: _Connection, call: Any, answer_type: type[T]) -> None:
        self._connection, self._call, self._answer_type = connection, call, answer_type
        self._writing = asyncio.Lock()
        self._is_open = True
        connection.calls += 1

    def __enter__(self) -> Call[T]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, cancel: bool = True) -> None:
        if cancel:
            self._call.cancel()
        self._connection.calls -= self._is_open
        self._is_open = False

    async def read(self) -> T | None:
        """None once the call has ended well."""
        try:
            data = await self._call.read()
        except grpc.RpcError as failure:
            raise self._error_of(failure) from None
        self._connection.heard_at = time.monotonic()
        if data is grpc.aio.EOF:
            return None
        answer: T = self._answer_type.FromString(data)  # type: ignore[attr-defined]
        return answer

    async def __aiter__(self) -> AsyncIterator[T]:
        while (answer := await self.read()) is not None:
            yield answer

    async def write(self, request: Any) -> bool:
        """False if the call is over; reading then says why."""
        data = encode(request)
        async with self._writing:
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.InternalError):
                await self._call.write(data)
                return True
        return False

    def _error_of(self, failure: Any) -> DsecError:
        for key, value in failure.trailing_metadata() or ():
            if key == "dsec-error":
                self._connection.is_broken |= value == "ENOTCONN"
                return error_named(value, failure.details())
        if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            self._connection.heard_at = -FRESH_S
            return Unavailable("ETIMEDOUT", f"{self._connection.host} did not answer in time")
        self._connection.is_broken = True
        return Unavailable("ENOTCONN", f"no connection to {self._connection.host}: {failure.details()}")


def encode(request: Any) -> bytes:
    data: bytes = request.SerializeToString()
    if len(data) > MESSAGE_BYTES_MAX:
        raise error_named("E2BIG", f"the request has {len(data)} bytes, and the limit is 4 MiB")
    return data


class Patience:
    """For one operation. It runs out `seconds` after a break, unless there has been progress since."""

    def __init__(self, seconds: float, names: tuple[str, ...] = ("ENOTCONN", "EHOSTUNREACH")) -> None:
        self._seconds, self._names = seconds, names
        self._broke_at: float | None = None

    def note_progress(self) -> None:
        self._broke_at = None

    async def wait_or_raise(self, failure: DsecError, *, is_safe: bool = True) -> None:
        now = time.monotonic()
        if self._broke_at is None:
            self._broke_at = now
        waited = now - self._broke_at
        if not is_safe or failure.name not in self._names or waited >= self._seconds:
            raise failure
        await asyncio.sleep(min(waited / 4 + 0.01, 1) * random.uniform(0.5, 1))


class Link:
    def __init__(
        self,
        host: str | None,
        token: str | None,
        tls_ca: str | None,
        project: str | None,
        job: str | None,
        timeout: float,
        retry_for: float,
    ) -> None:
        def setting(value: str | None, variable: str) -> str:
            return (os.environ.get(variable, "") if value is None else value).strip()

        self.hosts = [name.strip() for name in (setting(host, "DSEC_HOST") or DEFAULT_HOST).split(",")]
        for name in self.hosts:
            if not name.startswith("unix:") and not name.rpartition(":")[2].isdigit():
                raise ValueError(f"{name!r} is neither unix:PATH nor HOST:PORT")
        random.shuffle(self.hosts)
        roots = setting(tls_ca, "DSEC_TLS_CA")
        self._credentials = roots and grpc.ssl_channel_credentials(
            None if roots == "system" else Path(roots).read_bytes()
        )
        self._token, self._project = setting(token, "DSEC_TOKEN"), setting(project, "DSEC_PROJECT")
        self.job_claim, self.timeout, self.retry_for = setting(job, "DSEC_JOB"), timeout, retry_for
        self._connections: dict[str, _Connection] = {}
        self._retired: list[_Connection] = []
        self._choosing = asyncio.Lock()

    async def close(self) -> None:
        connections, self._connections, self._retired = [*self._connections.values(), *self._retired], {}, []
        for connection in connections:
            await connection.channel.close()

    def patience(self) -> Patience:
        return Patience(self.retry_for)

    async def _connection_to(self, host: str) -> _Connection:
        connection = self._connections.get(host)
        if connection and not connection.is_broken:
            return connection
        self._retired += [connection] if connection else []
        fresh = self._connections[host] = _Connection(host, self._credentials)
        unused = [old for old in self._retired if old.calls == 0]
        self._retired = [old for old in self._retired if old.calls > 0]
        for old in unused:
            await old.channel.close()
        return fresh

    async def _choose(self) -> _Connection:
        if len(self.hosts) == 1:
            return await self._connection_to(self.hosts[0])
        async with self._choosing:
            for patience_s in (CHECK_PATIENCE_S, CONNECT_PATIENCE_S):
                for _ in self.hosts:
                    connection = await self._connection_to(self.hosts[0])
                    if time.monotonic() < connection.heard_at + FRESH_S or await connection.check(patience_s):
                        return connection
                    connection.is_broken = True
                    self.hosts = [*self.hosts[1:], self.hosts[0]]
        raise Unavailable("ENOTCONN", f"none of these answers: {', '.join(self.hosts)}")

    def _metadata(self, connection: _Connection) -> tuple[tuple[str, str], ...]:
        pairs = (
            ("authorization", connection.is_tcp and self._token and f"Bearer {self._token}"),
            ("dsec-project", self._project),
            ("dsec-job", ":" in self.job_claim and self.job_claim),
        )
        return tuple((key, value) for key, value in pairs if isinstance(value, str) and value)

    async def open(self, method: str, answer: type[T], request: Any = None, timeout: float | None = None) -> Call[T]:
        """With a request, nothing more can be written. `method` is as in "Sandboxes/List"."""
        arguments = () if request is None else (encode(request),)
        connection = await self._choose()
        kind = connection.channel.unary_stream if arguments else connection.channel.stream_stream
        call = kind(f"/dsec.v1.{method}")(*arguments, timeout=timeout, metadata=self._metadata(connection))
        return Call(connection, call, answer)

    async def stream(self, method: str, answer: type[T], request: Any) -> AsyncIterator[T]:
        with await self.open(method, answer, request) as call:
            while (item := await call.read()) is not None:
                yield item

    async def gather(self, method: str, answer: type[T], request: Any, *, is_safe: bool, is_long: bool) -> list[T]:
        """A node that does not answer is reported at once. Only the loss of the connection is waited out."""
        patience = Patience(self.retry_for, ("ENOTCONN",))
        while True:
            try:
                with await self.open(method, answer, request, None if is_long else self.timeout) as call:
                    return [item async for item in call]
            except Unavailable as failure:
                await patience.wait_or_raise(failure, is_safe=is_safe)

    async def ask(self, method: str, answer: type[T], request: Any, *, is_safe: bool, is_long: bool = False) -> T:
        """Gives the last answer. `is_safe` says that a repeat does no harm; `is_long`, that there is no deadline."""
        return (await self.gather(method, answer, request, is_safe=is_safe, is_long=is_long))[-1]

    async def pages(self, method: str, answer: type[T], request: Any) -> list[T]:
        pages = []
        while True:
            page: Any = await self.ask(method, answer, request, is_safe=True)
            pages.append(page)
            request.page_token = page.next_page_token
            if not request.page_token:
                return pages
