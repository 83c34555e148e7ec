"""Limits on a connection: an idle timeout, which slow progress never reaches, and the size of a request's headers."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_CHECKS_PER_TIMEOUT = 4
_MOST_HEADER_BYTES = 1_000_000


def protocol(stall_seconds: float) -> type[asyncio.Protocol]:
    """Return uvicorn's HTTP protocol with the idle timeout. By itself, uvicorn times out only between two requests."""
    interval = stall_seconds / _CHECKS_PER_TIMEOUT

    class WithIdleTimeout(HttpToolsProtocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._idle_checks = 0
            self._unsent = 0
            self._header_bytes = 0
            self._is_in_headers = False
            self._next_check = self.loop.call_later(interval, self._check)

        def connection_lost(self, exc: Exception | None) -> None:
            self._next_check.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._idle_checks = 0
            super().data_received(data)
            # uvicorn would collect a URL and headers of any size.
            self._header_bytes = self._header_bytes + len(data) if self._is_in_headers else 0
            if self._header_bytes > _MOST_HEADER_BYTES:
                self.send_400_response(f"The URL and headers are over {_MOST_HEADER_BYTES:,} bytes.")

        def on_message_begin(self) -> None:
            self._is_in_headers = True
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._is_in_headers = False
            super().on_headers_complete()

        def resume_writing(self) -> None:
            self._idle_checks = 0
            super().resume_writing()

        def _awaits_a_request(self) -> bool:
            if self.cycle is None or self.cycle.response_complete:
                return True
            return self.cycle.more_body and not (self.flow.read_paused or self.cycle.waiting_for_100_continue)

        def _check(self) -> None:
            unsent = self.transport.get_write_buffer_size()
            is_idle = unsent == self._unsent and (unsent > 0 or self._awaits_a_request())
            self._idle_checks = self._idle_checks + 1 if is_idle else 0
            self._unsent = unsent
            if self._idle_checks > _CHECKS_PER_TIMEOUT:
                self.transport.abort()
            else:
                self._next_check = self.loop.call_later(interval, self._check)

    return WithIdleTimeout
