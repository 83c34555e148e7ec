"""The lane for reads that compute: reports, gates and comparisons. Nothing else waits in it.

It is narrow, so that memory is bounded and polls keep their share of the interpreter. Owners take turns, and one that
waits holds no thread. A stream takes a turn for each piece, so a slow reader keeps nobody waiting.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Annotated, TypeVar

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from uace.errors import UaceError
from uace_service.routes.access import BackendOf, Owner
from uace_service.settings import Settings
from uace_service.store.stored_job import StoredJob

_T = TypeVar("_T")
_WATCH_SECONDS = 0.2


class Lane:
    def __init__(self, settings: Settings) -> None:
        self._most, self._open = settings.max_open_reads, Counter[str]()
        self._places = asyncio.Semaphore(settings.parallel_reads)
        # An owner cannot fill the lane, nor stand in its queue more often than it has places.
        self._own = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(max(1, settings.parallel_reads - 1)))

    @contextmanager
    def entered(self, owner: str) -> Iterator[None]:
        if self._open[owner] >= self._most:
            detail = f"You have {self._most} reads of results under way (UACE_MAX_OPEN_READS). Wait for one to end."
            raise UaceError("too_many_reads", detail)
        self._open[owner] += 1
        try:
            yield
        finally:
            self._open[owner] -= 1

    @asynccontextmanager
    async def turn(self, owner: str) -> AsyncIterator[None]:
        async with self._own[owner], self._places:
            yield


class Reading:
    """One request's use of the lane. Its work ends at the next read of the database after the client has gone."""

    def __init__(self, request: Request, backend: BackendOf, owner: Owner) -> None:
        self._request, self._db, self._owner, self._is_abandoned = request, backend.db, owner, False

    def job(self, job_id: str) -> StoredJob:
        """Open a job. Call this inside `run`."""
        return StoredJob(self._db, self._owner, job_id, self._stop_if_abandoned)

    def _stop_if_abandoned(self) -> None:
        if self._is_abandoned:
            raise ClientDisconnect

    async def _watch(self) -> None:
        while not await self._request.is_disconnected():
            await asyncio.sleep(_WATCH_SECONDS)
        self._is_abandoned = True

    async def run(self, work: Callable[[], _T]) -> _T:
        """Do the work in a thread, in this owner's turn. The request's body must have been read."""
        watcher = asyncio.create_task(self._watch())
        try:
            async with self._request.app.state.lane.turn(self._owner):
                self._stop_if_abandoned()
                return await run_in_threadpool(work)
        finally:
            watcher.cancel()

    async def answer(self, work: Callable[[], BaseModel]) -> Response:
        """Write the JSON in the lane too. FastAPI would do it on the event loop."""
        return Response(await self.run(lambda: work().model_dump_json()), media_type="application/json")

    async def stream(self, pieces: Iterable[_T]) -> AsyncIterator[_T]:
        rest = iter(pieces)
        with suppress(ClientDisconnect):
            while (piece := await self.run(lambda: next(rest, None))) is not None:
                yield piece


async def _reading(request: Request, backend: BackendOf, owner: Owner) -> AsyncIterator[Reading]:
    with request.app.state.lane.entered(owner):
        yield Reading(request, backend, owner)


InLane = Annotated[Reading, Depends(_reading)]
