"""Preprocessing images in forked processes. Threads share the GIL, so they cannot keep a GPU busy."""

import multiprocessing
import shutil
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import torch
from joblib import cpu_count
from torch.utils.data import DataLoader, Dataset, default_collate

from uace.errors import UaceError
from uace.networks.images.kept_inputs import Decoded

_Source = TypeVar("_Source")
# Each image without its inputs and, by the reader's kind, the places of the images that have an input and their stack.
_Chunk = tuple[list[Decoded], dict[str, tuple[list[int], Any]]]

_PICTURES_A_CHUNK = 16
_MOST_PROCESSES = 32
# Three chunks of pictures for two networks at 384 pixels, as floats.
_SHARED_BYTES_A_PROCESS = 200_000_000
_PICTURES_A_PROCESS = 64


def worth_starting(pictures: int) -> int:
    """Return how many decoder processes are worth starting and fit in shared memory, or 0 to use threads."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    room = shutil.disk_usage("/dev/shm").free // _SHARED_BYTES_A_PROCESS
    processes = min(cpu_count() - 1, _MOST_PROCESSES, room, pictures // _PICTURES_A_PROCESS)
    return processes if processes >= 3 else 0


class _Chunks(Dataset[_Chunk | Exception]):
    """Prepares a chunk of images and stacks each network's inputs, since each tensor sent costs a file descriptor."""

    def __init__(self, prepare: Callable[[Any], Decoded]) -> None:
        self._prepare = prepare

    def __getitem__(self, sources: Any) -> _Chunk | Exception:
        try:
            decoded = list(map(self._prepare, sources))
        except (UaceError, MemoryError) as error:
            return error  # If it were raised here, the DataLoader would turn it into a RuntimeError.
        stacks = {}
        for kind in {kind for image in decoded for kind in image.inputs}:
            places = [place for place, image in enumerate(decoded) if kind in image.inputs]
            stacks[kind] = places, default_collate([decoded[place].inputs[kind] for place in places])
        return [replace(image, inputs={}) for image in decoded], stacks


def in_order(
    sources: Iterable[_Source], prepare: Callable[[_Source], Decoded], processes: int
) -> Generator[Decoded, None, None]:
    """Yield `prepare(source)` for each source in order. `prepare` must read no file that this process has open."""
    remaining, threads = iter(sources), torch.get_num_threads()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        loader = DataLoader(
            _Chunks(prepare),
            batch_size=None,
            sampler=iter(lambda: list(islice(remaining, _PICTURES_A_CHUNK)), []),
            num_workers=processes,
            collate_fn=lambda chunk: chunk,
            multiprocessing_context="fork",
        )
        chunks = iter(loader)
    torch.set_num_threads(1)  # More threads would compete for the cores that the decoders are using.
    try:
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield from _unstacked(*chunk)
    finally:
        torch.set_num_threads(threads)
        del chunks  # Deleting the iterator shuts down its processes.


def _unstacked(images: list[Decoded], stacks: Mapping[str, tuple[list[int], Any]]) -> list[Decoded]:
    inputs: list[dict[str, Any]] = [{} for _ in images]
    for kind, (places, stack) in stacks.items():
        for row, place in enumerate(places):
            is_named = isinstance(stack, Mapping)
            inputs[place][kind] = {name: values[row] for name, values in stack.items()} if is_named else stack[row]
    return [replace(image, inputs=own) for image, own in zip(images, inputs, strict=True)]
