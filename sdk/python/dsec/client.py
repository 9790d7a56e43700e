"""The client for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING

from dsec.calls import CallResult, Task, run_tasks
from dsec.errors import DsecError, Unavailable, error_of
from dsec.images import ClientImages
from dsec.jobs import AsyncJob, act_on_job
from dsec.link import Link
from dsec.operating import ClientOperating
from dsec.options import SandboxOptions, listed, sandbox_spec, thousandths
from dsec.sandbox import AsyncSandbox, all_or_none, kill_ids, require_reached
from dsec.v1 import calls_pb2, jobs_pb2, moves_pb2, sandboxes_pb2

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient(ClientImages, ClientOperating):
    """Settings that are None come from DSEC_HOST, DSEC_TOKEN, DSEC_TLS_CA, DSEC_PROJECT and DSEC_JOB. `timeout` bounds
    the calls that should be quick, and `retry_for` the repeats of those that are safe. Use it on one event loop."""

    def __init__(
        self,
        host: str | None = None,
        *,
        token: str | None = None,
        tls_ca: str | None = None,
        project: str | None = None,
        job: str | None = None,
        timeout: float = 120,
        retry_for: float = 30,
    ) -> None:
        self._link = Link(host, token, tls_ca, project, job, timeout, retry_for)
        self._jobs: list[AsyncJob] = []

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Its sandboxes go on."""
        while self._jobs:
            await self._jobs.pop().close()
        await self._link.close()

    async def _creations(
        self, image: str, count: int, key: str, queue: float | None, options: SandboxOptions
    ) -> AsyncIterator[sandboxes_pb2.CreateResponse]:
        """Each index comes once. Failures come last, since a repeat may mend them."""
        spec = sandbox_spec(image, options)
        spec.job = spec.job or self._link.job_claim.partition(":")[0]
        request = sandboxes_pb2.CreateRequest(spec=spec, count=count, key=key, queue_ms=thousandths(queue))
        patience, reported = self._link.patience(), dict[int, str]()
        while count != 0:
            failures = []
            try:
                async for answer in self._link.stream("Sandboxes/Create", sandboxes_pb2.CreateResponse, request):
                    if answer.HasField("error"):
                        failures.append(answer)
                    elif answer.index not in reported:
                        reported[answer.index] = answer.sandbox.id
                        patience.note_progress()
                        yield answer
                    elif reported[answer.index] != answer.sandbox.id:
                        await kill_ids(self._link, [answer.sandbox.id])
            except Unavailable as failure:
                await patience.wait_or_raise(failure, is_safe=bool(key))
                continue
            for answer in failures:
                if answer.index not in reported:
                    yield answer
            return

    async def create(
        self, image: str, *, key: str = "", queue: float | None = None, **options: Unpack[SandboxOptions]
    ) -> AsyncSandbox:
        """With a `key` it is repeated after a broken connection. `queue` is how long to wait for room."""
        return (await self.create_many(image, 1, key=key, queue=queue, **options))[0]

    async def create_many(
        self, image: str, count: int, *, key: str = "", queue: float | None = None, **options: Unpack[SandboxOptions]
    ) -> list[AsyncSandbox]:
        """Gives them all, or raises and leaves none. With a `key` they stay, and a repeat makes only the rest."""
        return await all_or_none(self._link, self._creations(image, count, key, queue, options), keep=bool(key))

    async def create_each(
        self, image: str, count: int, *, key: str = "", queue: float | None = None, **options: Unpack[SandboxOptions]
    ) -> AsyncIterator[AsyncSandbox | DsecError]:
        """Gives each as soon as it is ready, and then the reason for each that could not be made."""
        async for answer in self._creations(image, count, key, queue, options):
            yield error_of(answer.error) if answer.HasField("error") else self.sandbox(answer.sandbox.id)

    def sandbox(self, sandbox_id: str) -> AsyncSandbox:
        """A handle of one that exists. Nothing is asked of the daemon."""
        return AsyncSandbox(self._link, sandbox_id)

    async def sandboxes(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        job: str = "",
        include_ended: bool = False,
        with_usage: bool = False,
        partial: bool = False,
    ) -> list[sandboxes_pb2.Sandbox]:
        """A node that does not answer is an error, unless `partial` is set."""
        request = sandboxes_pb2.ListRequest(labels=labels, job=job, include_ended=include_ended, with_usage=with_usage)
        pages = await self._link.pages("Sandboxes/List", sandboxes_pb2.ListResponse, request)
        require_reached([] if partial else [node for page in pages for node in page.unreachable_nodes])
        return [sandbox for page in pages for sandbox in page.sandboxes]

    async def kill(self, ids: Sequence[str]) -> list[str]:
        """Gives those that were known."""
        return await kill_ids(self._link, listed(ids)) if ids else []

    async def kill_labelled(self, labels: Mapping[str, str]) -> list[str]:
        pages = await self._link.pages(
            "Sandboxes/Kill", sandboxes_pb2.KillResponse, sandboxes_pb2.KillRequest(labels=labels)
        )
        require_reached([node for page in pages for node in page.unreachable_nodes])
        return [sandbox_id for page in pages for sandbox_id in page.ids]

    async def call(self, task: Task, *, queue: float | None = None) -> CallResult:
        (outcome,) = await run_tasks(self._link, [task], queue)
        if isinstance(outcome, DsecError):
            raise outcome
        return outcome

    async def call_many(self, tasks: Sequence[Task], *, queue: float | None = None) -> list[CallResult | DsecError]:
        """In the order of `tasks`. One that has no verdict has the reason in its place."""
        return await run_tasks(self._link, tasks, queue)

    async def languages(self) -> list[calls_pb2.Language]:
        request = calls_pb2.LanguagesRequest()
        return list(
            (await self._link.ask("Calls/Languages", calls_pb2.LanguagesResponse, request, is_safe=True)).languages
        )

    async def open_job(self, name: str, *, lease: float | None = None, grace: float | None = None) -> AsyncJob:
        """Takes the job over. This client's sandboxes then belong to it, and its calls fail once another does so."""
        while self._jobs:
            await self._jobs.pop().close()
        request = jobs_pb2.OpenJobRequest(name=name, lease_ms=thousandths(lease), grace_ms=thousandths(grace))
        answer = await self._link.ask("Jobs/Open", jobs_pb2.JobResponse, request, is_safe=False)
        self._jobs.append(AsyncJob(self._link, answer.job))
        return self._jobs[-1]

    async def jobs(self, *, include_ended: bool = False) -> list[jobs_pb2.Job]:
        request = jobs_pb2.ListJobsRequest(include_ended=include_ended)
        return list((await self._link.ask("Jobs/List", jobs_pb2.ListJobsResponse, request, is_safe=True)).jobs)

    async def inspect_job(self, name: str, *, partial: bool = False) -> jobs_pb2.JobResponse:
        return await act_on_job(self._link, "Inspect", name, partial)

    async def pause_job(self, name: str, *, partial: bool = False) -> jobs_pb2.JobResponse:
        return await act_on_job(self._link, "Pause", name, partial)

    async def resume_job(self, name: str, *, partial: bool = False) -> jobs_pb2.JobResponse:
        return await act_on_job(self._link, "Resume", name, partial)

    async def kill_job(self, name: str, *, partial: bool = False) -> jobs_pb2.JobResponse:
        return await act_on_job(self._link, "Kill", name, partial)

    async def restore(self, stored_id: str, *, queue: float | None = None) -> AsyncSandbox:
        """It comes back under a new id."""
        request = moves_pb2.RestoreRequest(id=stored_id, queue_ms=thousandths(queue))
        answer = await self._link.ask("Moves/Restore", moves_pb2.StoredSandbox, request, is_safe=True, is_long=True)
        return self.sandbox(answer.restored_as)

    async def stored(
        self, *, labels: Mapping[str, str] | None = None, job: str = "", include_restored: bool = False
    ) -> list[moves_pb2.StoredSandbox]:
        request = moves_pb2.ListStoredRequest(labels=labels, job=job, include_restored=include_restored)
        pages = await self._link.pages("Moves/List", moves_pb2.ListStoredResponse, request)
        return [sandbox for page in pages for sandbox in page.sandboxes]

    async def inspect_stored(self, stored_id: str) -> moves_pb2.StoredSandbox:
        request = moves_pb2.InspectStoredRequest(id=stored_id)
        return await self._link.ask("Moves/Inspect", moves_pb2.StoredSandbox, request, is_safe=True)

    async def remove_stored(self, stored_id: str) -> None:
        request = moves_pb2.RemoveStoredRequest(id=stored_id)
        await self._link.ask("Moves/Remove", moves_pb2.RemoveStoredResponse, request, is_safe=False)
