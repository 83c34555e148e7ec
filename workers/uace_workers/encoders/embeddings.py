"""Embeddings from the cache, with the encoder loaded only for those that it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from uace.contract.report import CacheUse, EncoderUsed
from uace.errors import UaceError, quote_some
from uace.stats.columns import Floats
from uace_service.settings import Settings
from uace_workers.cache import Cache, digest
from uace_workers.encoders.sources import Source
from uace_workers.images.image_pass import LoadedReader, Reader

if TYPE_CHECKING:
    from uace_workers.encoders.encoder import Encoder

# The encoder that this process used last, under its identity and device.
_warm: dict[str, "Encoder"] = {}


class EncoderChanged(UaceError):
    """Loading fetched newer files than those by which the cache was read."""


class Embeddings:
    def __init__(self, name: str, cache: Cache, settings: Settings, progress: Callable[[str, int, int], None]) -> None:
        self._name, self._cache, self._settings, self._progress = name, cache, settings, progress
        self._source = Source.of(name, settings)
        self.device: str | None = None
        """The device on which the encoder ran, or None if it was not needed."""
        self._files = self._source.digests()
        if not self._files:
            self._encoder  # noqa: B018
        assert self._files
        self.used = EncoderUsed(name=name, weights_sha256=self._files.weights, precision=settings.encoder_precision)
        self.reader = Reader("image_embeddings", self._identity(), self._image_network)

    def _identity(self) -> object:
        return [self._files and asdict(self._files), self._source.is_openai_clip, self._settings.encoder_precision]

    def _key(self) -> str:
        return repr((self._identity(), self._settings.device, self._settings.batch_size))

    @cached_property
    def _encoder(self) -> "Encoder":
        self._progress("encoder", 0, 0)
        if self._key() not in _warm:
            from uace_workers.encoders.encoder import Encoder

            _warm.clear()
            encoder = Encoder(self._name, self._settings, self._progress)
            expected, self._files = self._files, self._source.digests()
            if not self._files or (expected and expected != self._files):
                raise EncoderChanged("encoder_unavailable", "The encoder's files keep changing. Submit again later.")
            _warm[self._key()] = encoder
        self.device = str(_warm[self._key()].device)
        return _warm[self._key()]

    def _image_network(self) -> LoadedReader:
        encoder = self._encoder
        return LoadedReader(
            encoder.prepare, lambda batch: {"embeddings": encoder.embed_images(batch)}, str(encoder.device)
        )

    def of_concepts(
        self, concepts: Sequence[str], prompts: Sequence[str], part: str = "concepts"
    ) -> tuple[Floats, CacheUse]:
        """Return the concepts' unit vectors, (K, E), and how much of them came from the cache.

        Each is the direction of the mean of its prompts' unit embeddings.
        """
        if not concepts:
            return np.empty((0, 0)), CacheUse(hits=0, misses=0)
        texts = [prompt.replace("{}", concept) for prompt in prompts for concept in concepts]
        shelf = self._cache.shelf("text_embeddings", self._identity(), [digest(text.encode()) for text in texts])
        if missing := np.flatnonzero(~shelf.known).tolist():
            encoder, new = self._encoder, [texts[row] for row in missing]
            _check_texts(encoder, [(concepts[row % len(concepts)], texts[row]) for row in missing], part)
            self._progress("concepts", len(texts) - len(missing), len(texts))
            for places, embeddings in encoder.embed_texts(new):
                shelf.add([missing[place] for place in places], {"embeddings": embeddings.numpy()})
                self._progress("concepts", int(shelf.known.sum()), len(texts))
            shelf.save()
        total = shelf.arrays["embeddings"].reshape(len(prompts), len(concepts), -1).sum(axis=0, dtype=np.float64)
        use = CacheUse(hits=len(texts) - len(missing), misses=len(missing))
        return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12), use


def _check_texts(encoder: "Encoder", prompted: Sequence[tuple[str, str]], part: str) -> None:
    """Refuse the (concept, text) pairs of which the encoder would read only a part."""
    if unread := [concept for concept, text in prompted if not (encoder.can_read(concept) and encoder.can_read(text))]:
        detail = (
            f"With the prompt, the encoder has no tokens for some or all of {quote_some(list(dict.fromkeys(unread)))}. "
            "Write them in plain words of its language, give `examples` of them, or choose another encoder."
        )
        raise UaceError("concept_unreadable", detail, part)
    if overlong := [concept for concept, text in prompted if encoder.is_too_long(text)]:
        limit = f"the encoder's limit of {encoder.most_tokens} tokens"
        detail = f"With the prompt, {quote_some(list(dict.fromkeys(overlong)))} would pass {limit}. Use fewer words."
        raise UaceError("concept_too_long", detail, part)
