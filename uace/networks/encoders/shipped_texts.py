"""The default encoder's embeddings of the audit's vocabulary and of the decoys, which come with the package.

After a change to either list or to the default encoder, `make embeddings` writes the file again.
"""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from json import dumps
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uace.networks.encoders.sources import Digests

PATH = Path(__file__).with_suffix(".npz")
Embedded = Mapping[str, NDArray[np.float32]]


def shipped_for(encoder: Digests) -> Embedded:
    """Return the unit embeddings by text, or none if they were made with other files than this encoder's."""
    made_with, embedded = _read()
    return embedded if made_with == _describe(encoder) else {}


def write(encoder: Digests, embedded: Embedded) -> None:
    np.savez_compressed(PATH, encoder=_describe(encoder), texts=list(embedded), embeddings=list(embedded.values()))


def _describe(encoder: Digests) -> str:
    return dumps(asdict(encoder))


@cache
def _read() -> tuple[str, Embedded]:
    with np.load(PATH) as arrays:
        return str(arrays["encoder"]), dict(zip(arrays["texts"].tolist(), arrays["embeddings"], strict=True))
