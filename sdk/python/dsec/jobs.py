"""A job whose lease this process holds."""

from __future__ import annotations

import asyncio
import contextlib

from dsec.errors import CallerError, DsecError
from dsec.link import Link
from dsec.v1 import jobs_pb2

RENEWALS_PER_LEASE = 4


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

    async def kill(self) -> jobs_pb2.JobResponse:
        request = jobs_pb2.JobRequest(name=self.name)
        answer = await self._link.ask("Jobs/Kill", jobs_pb2.JobResponse, request, is_safe=True, is_long=True)
        await self.close()
        return answer
