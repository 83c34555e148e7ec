"""Preprocessing images in forked processes. Threads share the GIL, so they cannot keep a GPU busy."""

import multiprocessing
import shutil
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

import torch
from joblib import cpu_count
from torch.utils.data import DataLoader, Dataset, default_collate

from uace.errors import UaceError

_Source = TypeVar("_Source")
_Note = TypeVar("_Note")
# A record about one image, and its input for each network that needs it: a tensor, or tensors by name.
_Ready = tuple[_Note, Mapping[int, Any]]
_Chunk = tuple[list[Any], dict[int, tuple[list[int], Any]]]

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

    def __init__(self, prepare: Callable[[Any], _Ready[Any]]) -> None:
        self._prepare = prepare

    def __getitem__(self, sources: Any) -> _Chunk | Exception:
        try:
            notes, inputs = zip(*map(self._prepare, sources), strict=True)
        except (UaceError, MemoryError) as error:
            return error  # If it were raised here, the DataLoader would turn it into a RuntimeError.
        stacks = {}
        for network in set().union(*inputs):
            places = [place for place, wanted in enumerate(inputs) if network in wanted]
            stacks[network] = places, default_collate([inputs[place][network] for place in places])
        return list(notes), stacks


def in_order(
    sources: Iterable[_Source], prepare: Callable[[_Source], _Ready[_Note]], processes: int
) -> Generator[_Ready[_Note], None, None]:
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


def _unstacked(notes: list[_Note], stacks: Mapping[int, tuple[list[int], Any]]) -> Iterable[_Ready[_Note]]:
    inputs: list[dict[int, Any]] = [{} for _ in notes]
    for network, (places, stack) in stacks.items():
        for row, place in enumerate(places):
            is_named = isinstance(stack, Mapping)
            inputs[place][network] = {name: values[row] for name, values in stack.items()} if is_named else stack[row]
    return zip(notes, inputs, strict=True)
