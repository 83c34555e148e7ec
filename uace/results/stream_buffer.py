"""Writing a zip file in pieces, so that it can be sent or saved without ever being whole in memory."""

import io
from typing import Any


class StreamBuffer(io.RawIOBase):
    """A stream that cannot seek, so that `zipfile` never goes back to what has been sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, content: Any) -> int:
        self._pieces.append(bytes(content))
        return len(self._pieces[-1])

    def take(self) -> bytes:
        pieces = self._pieces
        self._pieces = []
        return b"".join(pieces)
