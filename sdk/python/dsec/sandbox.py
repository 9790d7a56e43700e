"""One sandbox: its commands, its life, its network and its copies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dsec import streams
from dsec.errors import DsecError, Unavailable, error_of
from dsec.files import SandboxFiles
from dsec.link import Link
from dsec.options import Command, ExecOptions, assignments, exec_start, listed, rules, thousandths, words
from dsec.process import AsyncProcess
from dsec.results import Result
from dsec.v1 import (
    changes_pb2,
    exec_pb2,
    grading_pb2,
    images_pb2,
    journals_pb2,
    machines_pb2,
    moves_pb2,
    networks_pb2,
    sandboxes_pb2,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


async def kill_ids(link: Link, ids: Sequence[str]) -> list[str]:
    answer = await link.ask(
        "Sandboxes/Kill", sandboxes_pb2.KillResponse, sandboxes_pb2.KillRequest(ids=ids), is_safe=True
    )
    require_reached(answer.unreachable_nodes)
    return list(answer.ids)


def require_reached(unreachable_nodes: Sequence[str]) -> None:
    if unreachable_nodes:
        raise Unavailable("EHOSTUNREACH", f"these nodes do not answer: {', '.join(unreachable_nodes)}")


async def all_or_none(
    link: Link, answers: AsyncIterator[sandboxes_pb2.CreateResponse], keep: bool
) -> list[AsyncSandbox]:
    """After a failure, those that were made are killed, unless `keep` is set."""
    made: dict[int, AsyncSandbox] = {}
    try:
        failure = None
        async for answer in answers:
            if answer.HasField("error"):
                failure = failure or error_of(answer.error)
            else:
                made[answer.index] = AsyncSandbox(link, answer.sandbox.id)
        if failure:
            raise failure
    except BaseException:
        if made and not keep:
            with contextlib.suppress(DsecError):
                await kill_ids(link, [sandbox.id for sandbox in made.values()])
        raise
    return [made[index] for index in sorted(made)]


class AsyncSandbox(SandboxFiles):
    """Leaving its block kills it."""

    def __init__(self, link: Link, sandbox_id: str) -> None:
        self._link, self.id = link, sandbox_id

    def __repr__(self) -> str:
        return f"<sandbox {self.id}>"

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    async def _run(self, start: exec_pb2.ExecStart, stdin: bytes | str | None) -> Result:
        start.collect, start.open_stdin = True, stdin is not None
        data = stdin.encode() if isinstance(stdin, str) else stdin
        async with AsyncProcess(self._link, exec_pb2.ExecRequest(start=start), data) as process:
            return await process.wait()

    async def exec(
        self, command: Command, *, stdin: bytes | str | None = None, **options: Unpack[ExecOptions]
    ) -> Result:
        """Raises PlatformFault or Interrupted if its ending is not the workload's own doing."""
        return await self._run(exec_start(self.id, options, argv=words(command)), stdin)

    def _in_shell(self, text: str, name: str, options: ExecOptions, **more: Any) -> exec_pb2.ExecStart:
        return exec_start(self.id, options, shell=exec_pb2.ShellCommand(name=name, text=os.fsencode(text)), **more)

    async def shell(self, text: str, *, name: str = "", **options: Unpack[ExecOptions]) -> Result:
        """As `exec`, in a shell that keeps its state from one call to the next."""
        return await self._run(self._in_shell(text, name, options), None)

    async def start(
        self, command: Command, *, open_stdin: bool = False, **options: Unpack[ExecOptions]
    ) -> AsyncProcess:
        start = exec_start(self.id, options, argv=words(command), open_stdin=open_stdin)
        return await self._start(start)

    async def start_in_shell(
        self, text: str, *, name: str = "", open_stdin: bool = False, **options: Unpack[ExecOptions]
    ) -> AsyncProcess:
        """It can take stdin only if the shell has a terminal."""
        return await self._start(self._in_shell(text, name, options, open_stdin=open_stdin))

    async def _start(self, start: exec_pb2.ExecStart) -> AsyncProcess:
        if start.key and start.open_stdin:
            raise ValueError("a command with a key takes its whole input at once: use exec(stdin=...)")
        return await AsyncProcess(self._link, exec_pb2.ExecRequest(start=start)).started()

    async def attach(self, exec_id: int, *, stdout_offset: int = 0, stderr_offset: int = 0) -> AsyncProcess:
        attach = exec_pb2.ExecAttach(
            sandbox_id=self.id, exec_id=exec_id, stdout_offset=stdout_offset, stderr_offset=stderr_offset
        )
        return await AsyncProcess(self._link, exec_pb2.ExecRequest(attach=attach)).started()

    async def execs(self) -> list[exec_pb2.ExecInfo]:
        request = exec_pb2.ListExecsRequest(sandbox_id=self.id)
        return list((await self._link.ask("Execs/List", exec_pb2.ListExecsResponse, request, is_safe=True)).execs)

    async def signal_shell(self, number: int, *, name: str = "default") -> None:
        request = exec_pb2.SignalRequest(sandbox_id=self.id, shell=name, signal=number)
        await self._link.ask("Execs/Signal", exec_pb2.SignalResponse, request, is_safe=False)

    async def close_shell(self, name: str = "default") -> None:
        request = exec_pb2.CloseShellRequest(sandbox_id=self.id, name=name)
        await self._link.ask("Execs/CloseShell", exec_pb2.CloseShellResponse, request, is_safe=False)

    async def inspect(self) -> sandboxes_pb2.Sandbox:
        request = sandboxes_pb2.InspectRequest(id=self.id, with_usage=True)
        return await self._link.ask("Sandboxes/Inspect", sandboxes_pb2.Sandbox, request, is_safe=True)

    async def wait(self) -> sandboxes_pb2.Sandbox:
        request = sandboxes_pb2.WaitRequest(id=self.id)
        return await self._link.ask("Sandboxes/Wait", sandboxes_pb2.Sandbox, request, is_safe=True, is_long=True)

    async def extend(self, ttl: float) -> None:
        """The lifetime is counted from now."""
        request = sandboxes_pb2.ExtendRequest(id=self.id, ttl_ms=thousandths(ttl))
        await self._link.ask("Sandboxes/Extend", sandboxes_pb2.Sandbox, request, is_safe=True)

    async def kill(self) -> None:
        await kill_ids(self._link, [self.id])

    async def pause(self) -> None:
        request = machines_pb2.PauseRequest(id=self.id)
        await self._link.ask("Machines/Pause", machines_pb2.PauseResponse, request, is_safe=True, is_long=True)

    async def resume(self) -> None:
        request = machines_pb2.ResumeRequest(id=self.id)
        await self._link.ask("Machines/Resume", machines_pb2.ResumeResponse, request, is_safe=True, is_long=True)

    async def fork(
        self, count: int = 1, *, labels: Mapping[str, str] | None = None, ttl: float | None = None
    ) -> list[AsyncSandbox]:
        """Gives all the copies, or raises and leaves none."""
        if count == 0:
            return []
        request = machines_pb2.ForkRequest(id=self.id, count=count, labels=labels, ttl_ms=thousandths(ttl))
        answers = self._link.stream("Machines/Fork", sandboxes_pb2.CreateResponse, request)
        return await all_or_none(self._link, answers, keep=False)

    async def store(self, *, keep: float | None = None) -> moves_pb2.StoredSandbox:
        """Stops it to the store, from where the client's `restore` brings it back."""
        request = moves_pb2.StoreRequest(id=self.id, keep_ms=thousandths(keep))
        return await self._link.ask("Moves/Store", moves_pb2.StoredSandbox, request, is_safe=True, is_long=True)

    async def commit(
        self, name: str, *, exclude: Sequence[str] = (), keep_leftovers: bool = False
    ) -> changes_pb2.Committed:
        request = changes_pb2.CommitRequest(
            id=self.id, name=name, excluded=listed(exclude), keep_leftovers=keep_leftovers
        )
        answer = await self._link.ask(
            "Changes/Commit", changes_pb2.CommitResponse, request, is_safe=False, is_long=True
        )
        return answer.committed

    async def diff(self, *, exclude: Sequence[str] = (), without_leftovers: bool = False) -> list[changes_pb2.Change]:
        request = changes_pb2.DiffRequest(id=self.id, excluded=listed(exclude), without_leftovers=without_leftovers)
        answers = await self._link.gather("Changes/Diff", changes_pb2.DiffResponse, request, is_safe=True, is_long=True)
        return [change for answer in answers for change in answer.changes]

    async def export(self, *, exclude: Sequence[str] = (), without_leftovers: bool = False) -> AsyncIterator[bytes]:
        """Its changes, as the pieces of a tar archive that is an OCI layer."""
        request = changes_pb2.DiffRequest(
            id=self.id, excluded=listed(exclude), without_leftovers=without_leftovers, as_layer=True
        )
        async for answer in self._link.stream("Changes/Diff", changes_pb2.DiffResponse, request):
            yield answer.data

    async def grade(
        self,
        command: Command,
        *,
        layers: Sequence[str] = (),
        restore: Sequence[str] = (),
        keep: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        user: str = "",
        timeout: float | None = None,
    ) -> Result:
        """Runs a verifier on a clean copy of its files, as docs/grading.md describes."""
        request = grading_pb2.GradeRequest(
            id=self.id,
            argv=words(command),
            layers=listed(layers),
            restore=listed(restore),
            keep=listed(keep),
            env=assignments(env),
            cwd=cwd,
            user=user,
            timeout_ms=thousandths(timeout),
        )
        answer = await self._link.ask("Grading/Grade", grading_pb2.GradeResponse, request, is_safe=True, is_long=True)
        return Result(answer.result, answer.stdout, answer.stderr).of_workload()

    def journal(self) -> AsyncIterator[journals_pb2.ReadJournalResponse]:
        request = journals_pb2.ReadJournalRequest(sandbox_id=self.id)
        return self._link.stream("Journals/Read", journals_pb2.ReadJournalResponse, request)

    async def set_rules(self, *, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
        """No change to its network is repeated: the first try could still arrive later, and undo a newer one."""
        request = networks_pb2.SetRulesRequest(id=self.id, rules=rules(allow, deny))
        await self._link.ask("Networks/SetRules", networks_pb2.SetRulesResponse, request, is_safe=False)

    async def publish(
        self, port: int, *, udp: bool = False, node_port: int = 0, node_address: str = ""
    ) -> networks_pb2.PublishedPort:
        wanted = networks_pb2.PublishedPort(port=port, udp=udp, node_port=node_port, node_address=node_address)
        request = networks_pb2.PublishRequest(id=self.id, port=wanted)
        return await self._link.ask("Networks/Publish", networks_pb2.PublishedPort, request, is_safe=False)

    async def unpublish(self, port: int, *, udp: bool = False) -> None:
        request = networks_pb2.UnpublishRequest(id=self.id, port=port, udp=udp)
        await self._link.ask("Networks/Unpublish", networks_pb2.UnpublishResponse, request, is_safe=False)

    async def connect(self, port: int) -> streams.AsyncPortStream:
        """To a TCP port on its loopback. It needs no network."""
        return await streams.open_port(self._link, self.id, port)

    async def console(self, *, history: bool = False) -> streams.AsyncPortStream:
        return await streams.open_console(self._link, self.id, history)

    async def snapshot(self, name: str) -> images_pb2.Image:
        request = machines_pb2.SnapshotRequest(id=self.id, name=name)
        answer = await self._link.ask(
            "Machines/Snapshot", images_pb2.ImportResponse, request, is_safe=False, is_long=True
        )
        return answer.image

    async def screenshot(self) -> bytes:
        """A PNG file."""
        request = machines_pb2.ScreenshotRequest(id=self.id)
        answers = await self._link.gather(
            "Machines/Screenshot", machines_pb2.ScreenshotResponse, request, is_safe=True, is_long=False
        )
        return b"".join(answer.png for answer in answers)

    async def send_input(self, *events: machines_pb2.InputEvent) -> None:
        request = machines_pb2.InputRequest(id=self.id, events=events)
        await self._link.ask("Machines/Input", machines_pb2.InputResponse, request, is_safe=False)
