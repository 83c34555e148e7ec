"""CLIP embeddings from the cache, with the encoder loaded only for those that it lacks."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from service.numerics.columns import Floats
from service.settings import Settings
from uace.contract.report import CacheUse, EncoderUsed
from uace.errors import UaceError, quote_some
from workers.activations.cache import Cache, digest
from workers.activations.image_pass import Network, Reader
from workers.encoders.sources import Source

if TYPE_CHECKING:
    from workers.encoders.encoder import Encoder

# The encoder that this process used last, under its identity and device.
_warm: dict[str, "Encoder"] = {}


class EncoderChanged(UaceError):
    """Loading fetched newer files than those by which the cache was read."""


class Embeddings:
    def __init__(self, name: str, cache: Cache, settings: Settings, progress: Callable[[str, int, int], None]) -> None:
        self._name, self._cache, self._settings, self._progress = name, cache, settings, progress
        self._source = Source.of(name, settings)
        self.device: str | None = None
        """Where the encoder ran, if it did."""
        self._files = self._source.digests()
        if not self._files:
            self._encoder  # noqa: B018
        weights = next(iter(self._files.values()))
        self.used = EncoderUsed(name=name, weights_sha256=weights, precision=settings.encoder_precision)
        self.reader = Reader("image_embeddings", self._identity(), self._image_network)

    def _identity(self) -> object:
        return [self._files, self._source.pretrained, self._settings.encoder_precision]

    def _key(self) -> str:
        return repr((self._identity(), self._settings.device, self._settings.batch_size))

    @cached_property
    def _encoder(self) -> "Encoder":
        self._progress("encoder", 0, 0)
        if self._key() not in _warm:
            from workers.encoders.encoder import Encoder

            _warm.clear()
            encoder, expected = Encoder(self._name, self._settings), self._files
            self._files = self._source.digests()
            if not self._files:
                detail = f"The encoder {self._name!r} needs its weights in open_clip_model.safetensors."
                raise UaceError("encoder_unavailable", detail)
            if expected and expected != self._files:
                raise EncoderChanged("encoder_unavailable", "The encoder's files keep changing. Submit again later.")
            _warm[self._key()] = encoder
        self.device = str(_warm[self._key()].device)
        return _warm[self._key()]

    def _image_network(self) -> Network:
        encoder = self._encoder
        return Network(encoder.prepare, lambda batch: {"embeddings": encoder.embed_images(batch)}, str(encoder.device))

    def of_concepts(self, concepts: Sequence[str], prompts: Sequence[str]) -> tuple[Floats, CacheUse]:
        """Unit vectors, (K, E): each the direction of the mean of its prompts' unit embeddings."""
        texts = [prompt.replace("{}", concept) for prompt in prompts for concept in concepts]
        shelf = self._cache.shelf("text_embeddings", self._identity(), [digest(text.encode()) for text in texts])
        if missing := np.flatnonzero(~shelf.known).tolist():
            encoder, new = self._encoder, [texts[row] for row in missing]
            overlong = [concepts[missing[at] % len(concepts)] for at in np.flatnonzero(encoder.overlong(new))]
            if overlong:
                limit = f"the encoder's limit of {encoder.most_tokens} tokens"
                detail = f"With the prompt, {quote_some(overlong)} would pass {limit}. Use fewer words."
                raise UaceError("concept_too_long", detail, "concepts")
            self._progress("concepts", len(texts) - len(missing), len(texts))
            for places, embeddings in encoder.embed_texts(new):
                shelf.add([missing[place] for place in places], {"embeddings": embeddings.numpy()})
                self._progress("concepts", int(shelf.known.sum()), len(texts))
            shelf.save()
        total = shelf.arrays["embeddings"].reshape(len(prompts), len(concepts), -1).sum(axis=0, dtype=np.float64)
        use = CacheUse(hits=len(texts) - len(missing), misses=len(missing))
        return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12), use
