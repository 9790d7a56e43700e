"""A job whose lease this process holds."""

from __future__ import annotations

import asyncio
import contextlib

from dsec.errors import CallerError, DsecError, error_named
from dsec.link import Link
from dsec.sandbox import require_reached
from dsec.v1 import jobs_pb2

RENEWALS_PER_LEASE = 4


async def act_on_job(link: Link, verb: str, name: str, partial: bool) -> jobs_pb2.JobResponse:
    """`partial` accepts an answer that leaves out the nodes that could not be reached."""
    request = jobs_pb2.JobRequest(name=name)
    answer = await link.ask(f"Jobs/{verb}", jobs_pb2.JobResponse, request, is_safe=True, is_long=True)
    if answer.HasField("failure"):
        reason = f"{answer.failed} of the job's {answer.sandboxes} sandboxes failed: {answer.failure.message}"
        raise error_named(answer.failure.name, reason)
    require_reached([] if partial else answer.unreachable_nodes)
    return answer


class AsyncJob:
    """Its lease is renewed until `close`, or the end of its block. Neither ends its sandboxes: they pause when the
    lease lapses, and wait for the next trainer. `kill` ends them."""

    def __init__(self, link: Link, job: jobs_pb2.Job) -> None:
        self._link, self.name, self.epoch = link, job.name, job.epoch
        self._claim, self._earlier_claim = f"{job.name}:{job.epoch}", link.job_claim
        link.job_claim = self._claim
        self._renewing = asyncio.create_task(self._renew(job.lease_ms / 1000 / RENEWALS_PER_LEASE))

    async def __aenter__(self) -> AsyncJob:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _renew(self, interval: float) -> None:
        request = jobs_pb2.RenewJobRequest(name=self.name, epoch=self.epoch)
        while True:
            await asyncio.sleep(interval)
            try:
                with await self._link.open("Jobs/Renew", jobs_pb2.Job, request, max(interval, 1)) as call:
                    await call.read()
            except CallerError:
                # The client's next call is refused for the same reason, and so tells the program.
                return
            except DsecError:
                continue

    async def close(self) -> None:
        self._renewing.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._renewing
        if self._link.job_claim == self._claim:
            self._link.job_claim = self._earlier_claim

    async def kill(self, *, partial: bool = False) -> jobs_pb2.JobResponse:
        answer = await act_on_job(self._link, "Kill", self.name, partial)
        await self.close()
        return answer
