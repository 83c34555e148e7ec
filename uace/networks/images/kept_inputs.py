"""Keeping the networks' inputs for large images, so that the later passes of a job need not decode them again."""

import pickle
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Step = Callable[[Image.Image], Any]
# A smaller picture is decoded again about as quickly as its inputs are read back.
_LEAST_PIXELS = 500_000
# Enough for 3,000 images at 224 pixels. The images after that are decoded again when they are needed.
_MOST_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Decoded:
    """What a job needs of one picture."""

    size: tuple[int, int]
    """The width and height of the upright picture."""
    turned_by: int
    """The EXIF orientation by which decoding turned it."""
    record: Mapping[str, NDArray[Any]]
    """Its pixel digest, its sketch and what decoding assumed. Empty if the pass that decoded it needed none."""
    inputs: Mapping[str, Any]
    """Its input for each network, by the reader's kind."""


class KeptInputs:
    """The inputs of one job's large images. They lie in a temporary file with no name, so memory stays flat."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._ahead: dict[str, Step] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def expect(self, kind: str, step: Step | None = None) -> None:
        """Keep the inputs of this kind of reader. With `step`, make them even in passes that do not run that reader."""
        self._kinds.add(kind)
        if step:
            self._ahead[kind] = step

    def steps_ahead(self, picture: Image.Image) -> Mapping[str, Step]:
        """Return the steps to run on this picture for the sake of later passes."""
        return self._ahead if self._takes(picture.size) else {}

    def put(self, name: str, decoded: Decoded) -> None:
        inputs = {kind: np.asarray(given) for kind, given in decoded.inputs.items() if kind in self._kinds}
        if not inputs or not self._takes(decoded.size):
            return
        if earlier := self.get(name, ()):
            if inputs.keys() <= earlier.inputs.keys():
                return
            inputs = {**earlier.inputs, **inputs}
            decoded = replace(decoded, record=decoded.record or earlier.record)
        content = pickle.dumps(replace(decoded, inputs=inputs))
        with self._lock, suppress(OSError):  # On a full disk, the image is decoded again instead.
            start = self._file.seek(0, 2)
            if start < _MOST_BYTES and self._file.write(content) == len(content):
                self._places[name] = (start, len(content))

    def get(self, name: str, kinds: Collection[str]) -> Decoded | None:
        """Return what was kept of an image, if it has the inputs of all of these kinds."""
        if name not in self._places:
            return None
        start, length = self._places[name]
        with self._lock:
            self._file.seek(start)
            decoded: Decoded = pickle.loads(self._file.read(length))
        return decoded if decoded.inputs.keys() >= set(kinds) else None

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def _takes(self, size: tuple[int, int]) -> bool:
        return bool(self._kinds) and size[0] * size[1] >= _LEAST_PIXELS
