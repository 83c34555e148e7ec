"""The interface of an encoder format: an image tower and a text tower with a shared embedding space."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

from PIL import Image
from torch import Tensor, nn

# A network's arguments by name, for one input or for a batch.
Inputs = dict[str, Tensor]


class UnfitError(Exception):
    """An encoder's files would give meaningless numbers. The message completes "it …", and includes no path."""


def fallback_bytes(tokenizer: Any) -> set[int]:
    """Return the tokens with which a tokenizer from transformers spells out, byte by byte, a character it lacks."""
    return {number for piece, number in tokenizer.get_vocab().items() if re.fullmatch(r"<0x[0-9A-F]{2}>", piece)}


class Towers(Protocol):
    model: nn.Module
    most_tokens: int
    """How many of a text's own tokens are read. The tokenizer cuts the rest, silently."""
    special_tokens: set[int]
    """The tokens that stand for no text: unknown, start, end and padding."""
    byte_tokens: set[int]
    """The tokens that spell out, byte by byte, a character that the vocabulary lacks."""

    def tokens(self, text: str) -> list[int]:
        """Return all of the text's own tokens, with none cut off and no start, end or padding added."""

    def prepare_image(self, image: Image.Image) -> Inputs: ...

    def prepare_texts(self, texts: Sequence[str]) -> Inputs:
        """Tokenise the texts as one batch, padded as the text tower needs."""

    def encode_images(self, batch: Inputs) -> Tensor:
        """Return the images' embeddings, (images, dimensions), which need not be unit vectors."""

    def encode_texts(self, batch: Inputs) -> Tensor:
        """Return the texts' embeddings, (texts, dimensions), which need not be unit vectors."""
