"""The concurrency limit on requests that compute: reports, gates and comparisons. Other requests are not limited.

The limit is low, so that memory is bounded and status polls still get their share of the interpreter. Owners take
turns, and a waiting request holds no thread. A streamed response takes a slot for each piece and frees it before the
piece is sent, so a slow client keeps nobody waiting.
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
from uace_service.settings import ServiceSettings
from uace_service.store.stored_job import StoredJob

_T = TypeVar("_T")
_WATCH_SECONDS = 0.2


class ReadLimiter:
    """The limits that all requests of one API process share."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._max_open = settings.max_open_reads
        self._open = Counter[str]()
        self._slots = asyncio.Semaphore(settings.parallel_reads)
        # Each owner may use or wait for at most `parallel_reads - 1` slots, so that one is always left for others.
        per_owner = max(1, settings.parallel_reads - 1)
        self._owner_slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(per_owner))

    @contextmanager
    def open_request(self, owner: str) -> Iterator[None]:
        """Count a request for as long as it is open. Raise if the owner has too many."""
        if self._open[owner] >= self._max_open:
            detail = (
                f"You already have {self._max_open} requests for results in progress, which is the limit "
                "(UACE_MAX_OPEN_READS). Wait for one to finish."
            )
            raise UaceError("too_many_reads", detail)
        self._open[owner] += 1
        try:
            yield
        finally:
            self._open[owner] -= 1

    @asynccontextmanager
    async def slot(self, owner: str) -> AsyncIterator[None]:
        async with self._owner_slots[owner], self._slots:
            yield


class LimitedRead:
    """Runs one request's work within the limit. If the client disconnects, the work stops at its next database read."""

    def __init__(self, request: Request, backend: BackendOf, owner: Owner) -> None:
        self._request = request
        self._db = backend.db
        self._owner = owner
        self._is_abandoned = False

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
        """Do the work in a thread, once a slot is free. The request's body must have been read."""
        watcher = asyncio.create_task(self._watch())
        try:
            async with self._request.app.state.read_limiter.slot(self._owner):
                self._stop_if_abandoned()
                return await run_in_threadpool(work)
        finally:
            watcher.cancel()

    async def answer(self, work: Callable[[], BaseModel]) -> Response:
        """Like `run`, but serialise the result in the thread too. FastAPI would do that on the event loop."""
        return Response(await self.run(lambda: work().model_dump_json()), media_type="application/json")

    async def stream(self, pieces: Iterable[_T]) -> AsyncIterator[_T]:
        rest = iter(pieces)
        with suppress(ClientDisconnect):
            while (piece := await self.run(lambda: next(rest, None))) is not None:
                yield piece


async def _reading(request: Request, backend: BackendOf, owner: Owner) -> AsyncIterator[LimitedRead]:
    with request.app.state.read_limiter.open_request(owner):
        yield LimitedRead(request, backend, owner)


Reading = Annotated[LimitedRead, Depends(_reading)]
