"""Long polling with `Prefer: wait=N` (RFC 7240): answer when the job ends. A waiting request takes no thread."""

import asyncio
import re
import time
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from uace.contract.jobs import ACTIVE, Job
from uace_service.routes.access import BackendOf, Owner
from uace_service.store import listing

MOST_SECONDS = 60
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,12})"?\s*(?:[,;]|$)', re.IGNORECASE)


class Waiter:
    def __init__(self, request: Request, response: Response, backend: BackendOf, owner: Owner) -> None:
        self._request = request
        self._response = response
        self._db = backend.db
        self._owner = owner

    async def get(self, job_id: str, kind: str | None) -> Job:
        return await run_in_threadpool(listing.get, self._db, self._owner, job_id, kind)

    async def settle(self, job: Job) -> Job:
        """Wait until the job ends or the time in `Prefer: wait` runs out, and return the job as it then is."""
        self._response.headers["Vary"] = "Prefer"
        if asked := _WAIT.search(",".join(self._request.headers.getlist("prefer"))):
            seconds = min(int(asked[1]), MOST_SECONDS)
            started = time.monotonic()
            self._response.headers["Preference-Applied"] = f"wait={seconds}"
            while job.status in ACTIVE and (waited := time.monotonic() - started) < seconds:
                await asyncio.sleep(min(0.1 + waited / 20, 1, seconds - waited))
                if await self._request.is_disconnected() or self._request.app.state.is_stopping():
                    break
                job = await self.get(job.id, job.kind)
        if job.status in ACTIVE:
            self._response.headers["Retry-After"] = "1"
        return job.under(self._request.scope["root_path"])


async def _waiter(
    request: Request,
    response: Response,
    backend: BackendOf,
    owner: Owner,
    prefer: Annotated[
        str | None,
        Header(description=f"With `wait=N`, wait for the job to end, for N seconds ({MOST_SECONDS} at most)."),
    ] = None,
) -> Waiter:
    return Waiter(request, response, backend, owner)


Waiting = Annotated[Waiter, Depends(_waiter)]
