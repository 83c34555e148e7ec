"""One pass over the probe images: each is decoded once, for every network, while the last batch runs."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from service.formats.archive import Member
from service.settings import Settings
from uace.contract.report import SkippedImage
from uace.errors import UaceError
from workers.inputs.images import Unreadable, decode


@dataclass(frozen=True)
class Reader:
    """A network's way in and out: how it prepares a picture, and the named arrays that a batch gives."""

    prepare: Callable[[Image.Image], Tensor]
    run: Callable[[Tensor], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Outputs:
    names: list[str]
    arrays: dict[str, NDArray[np.float32]]
    """One row for each of `names`."""
    unreadable: list[SkippedImage]
    duplicates: list[SkippedImage]


_Prepared = tuple[bytes, list[Tensor]]


def choose_device(settings: Settings) -> torch.device:
    if settings.device == "cpu" or (settings.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda" if settings.device == "auto" else settings.device)
    if (device.index or 0) >= torch.cuda.device_count():
        detail = f"UACE_DEVICE is {settings.device}, but the worker has no such GPU. Ask the operator."
        raise UaceError("device_unavailable", detail)
    # cuDNN would otherwise round convolutions to ten bits, and results would depend on the worker.
    torch.backends.cudnn.allow_tf32 = False
    return device


def read_images(
    members: Sequence[Member],
    readers: Sequence[Reader],
    settings: Settings,
    on_progress: Callable[[int, int], None],
) -> Outputs:
    def prepare(member: Member) -> _Prepared:
        image = decode(member, settings)
        digest = hashlib.sha256(b"%d " % image.width + image.tobytes()).digest()
        return digest, [reader.prepare(image) for reader in readers]

    first_with: dict[bytes, str] = {}
    unreadable: list[SkippedImage] = []
    duplicates: list[SkippedImage] = []
    batch: list[list[Tensor]] = []
    pieces: dict[str, list[Tensor]] = defaultdict(list)

    for done, (member, prepared) in enumerate(_ahead(members, prepare, 2 * settings.batch_size), 1):
        try:
            digest, tensors = prepared.result()
        except Unreadable as reason:
            unreadable.append(SkippedImage(name=member.name, reason=str(reason)))
            _check_share(unreadable, len(members), settings)
        else:
            if (first := first_with.setdefault(digest, member.name)) == member.name:
                batch.append(tensors)
            else:
                duplicates.append(SkippedImage(name=member.name, reason=f"it is a duplicate of {first}"))
        if batch and (len(batch) == settings.batch_size or done == len(members)):
            for reader, inputs in zip(readers, zip(*batch, strict=True), strict=True):
                for name, output in reader.run(torch.stack(inputs)).items():
                    pieces[name].append(output)
            batch.clear()
            on_progress(done, len(members))
    arrays = {name: torch.cat(outputs).numpy() for name, outputs in pieces.items()}
    return Outputs(list(first_with.values()), arrays, unreadable, duplicates)


def _ahead(
    members: Sequence[Member], prepare: Callable[[Member], _Prepared], window: int
) -> Iterator[tuple[Member, Future[_Prepared]]]:
    """In order, with at most `window` images decoded and waiting."""
    pending: deque[tuple[Member, Future[_Prepared]]] = deque()
    with ThreadPoolExecutor(min(8, max(1, (os.cpu_count() or 1) // 2))) as pool:
        for member in members:
            pending.append((member, pool.submit(prepare, member)))
            if len(pending) > window:
                yield pending.popleft()
        yield from pending


def _check_share(unreadable: list[SkippedImage], total: int, settings: Settings) -> None:
    if len(unreadable) > settings.max_unreadable_share * total:
        examples = "; ".join(f"{image.name!r}: {image.reason}" for image in unreadable[:3])
        raise UaceError(
            "too_many_unreadable",
            f"At least {len(unreadable):,} of {total:,} images are unreadable, which is over "
            f"{settings.max_unreadable_share:.0%} (UACE_MAX_UNREADABLE_SHARE). Repair or remove them. {examples}.",
            "dataset",
        )
