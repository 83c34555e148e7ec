"""Dropping connections whose client has stopped sending or reading. A slow one that moves may take any time."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LOOKS = 4


def protocol(stall_seconds: float) -> type[asyncio.Protocol]:
    """Return uvicorn's protocol, which by itself times out only the pause between two requests, with a watch on all."""

    class Watched(HttpToolsProtocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._idle_looks = self._unsent = 0
            self._next_look = self.loop.call_later(stall_seconds / _LOOKS, self._look)

        def connection_lost(self, exc: Exception | None) -> None:
            self._next_look.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._idle_looks = 0
            super().data_received(data)

        def resume_writing(self) -> None:
            self._idle_looks = 0
            super().resume_writing()

        def _awaits_a_request(self) -> bool:
            if self.cycle is None or self.cycle.response_complete:
                return True
            return self.cycle.more_body and not (self.flow.read_paused or self.cycle.waiting_for_100_continue)

        def _look(self) -> None:
            unsent = self.transport.get_write_buffer_size()
            is_idle = unsent == self._unsent and (unsent > 0 or self._awaits_a_request())
            self._idle_looks, self._unsent = self._idle_looks + 1 if is_idle else 0, unsent
            if self._idle_looks > _LOOKS:
                self.transport.abort()
            else:
                self._next_look = self.loop.call_later(stall_seconds / _LOOKS, self._look)

    return Watched
