"""Small copies of the evidence images, for the HTML report."""

import io
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import numpy as np
from joblib import cpu_count
from PIL import Image

from uace.contract.report import Concept
from uace.methods.base import Estimate
from uace_service.formats.archive import Member, open_archive
from uace_workers.cache import Cache
from uace_workers.images.decoding import decode, read_bytes
from uace_workers.work import Work

SIDE = 96
MOST = 2000
_MOST_BYTES = 6000


def evidence_images(concepts: Sequence[Concept], estimates: Iterable[Estimate], classes: Sequence[int]) -> list[str]:
    """Those of the concepts that lead in some class come first."""
    strength = np.zeros(len(concepts))
    for estimate in estimates:
        size = np.abs(estimate.score[classes])
        strength = np.maximum(strength, (size / np.maximum(size.max(axis=1, keepdims=True), 1e-300)).max(axis=0))
    ordered = (concepts[at].evidence for at in np.argsort(-strength, kind="stable"))
    return list(dict.fromkeys(name for e in ordered for name in (*e.most, *e.least, *e.ambiguous)))[:MOST]


def jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    small, packed = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(packed, "JPEG", quality=quality, optimize=True, comment=b"")
    return packed.getvalue()


def make_thumbnails(dataset: BinaryIO, pixels: Mapping[str, bytes], work: Work) -> dict[str, bytes]:
    """`pixels` has the digest of each picture that is wanted, by name."""

    def make(member: Member) -> bytes:
        image = decode(read_bytes(member), work.settings)
        attempts = (jpeg(image, SIDE, quality) for quality in (80, 50, 10))
        return next((content for content in attempts if len(content) <= _MOST_BYTES), b"")

    names = list(pixels)
    shelf = Cache(work.owner, work.settings).shelf("thumbnails", SIDE, list(pixels.values()))
    if missing := np.flatnonzero(~shelf.known).tolist():
        with open_archive(dataset, work.settings) as archive, ThreadPoolExecutor(min(8, cpu_count())) as pool:
            by_name = {member.name: member for member in archive.images}
            made = list(pool.map(make, [by_name[names[row]] for row in missing]))
        shelf.add(missing, {"jpeg": np.array(made, f"S{_MOST_BYTES}")})
        shelf.save()
    return {name: bytes(content) for name, content in zip(names, shelf.arrays.get("jpeg", ()), strict=True) if content}
