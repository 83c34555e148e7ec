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
from uace_workers.cache import Cache, Shelf, digest
from uace_workers.encoders.sources import Source
from uace_workers.images.image_pass import LoadedReader, Reader
from uace_workers.sharing.passes import Pass, Rest

if TYPE_CHECKING:
    from uace_workers.encoders.encoder import Encoder

# What a text costs, as a share of an image.
_IMAGES_A_TEXT = 1 / 4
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
        self, concepts: Sequence[str], prompts: Sequence[str], part: str = "concepts", shared: Pass | None = None
    ) -> tuple[Floats, CacheUse]:
        """Return the concepts' unit vectors, (K, E), and how much of them came from the cache.

        Each is the direction of the mean of its prompts' unit embeddings.
        """
        if not concepts:
            return np.empty((0, 0)), CacheUse(hits=0, misses=0)
        texts = [prompt.replace("{}", concept) for prompt in prompts for concept in concepts]
        shelf = self._cache.shelf("text_embeddings", self._identity(), [digest(text.encode()) for text in texts])
        if missing := np.flatnonzero(~shelf.known).tolist():
            new = [(concepts[row % len(concepts)], texts[row]) for row in missing]
            (shared or Pass()).before_loading(lambda: Rest([], new, {"part": part}, len(texts)), _IMAGES_A_TEXT)
            self._embed(shelf, new, part)
        total = shelf.arrays["embeddings"].reshape(len(prompts), len(concepts), -1).sum(axis=0, dtype=np.float64)
        use = CacheUse(hits=int(shelf.hit.sum()), misses=int((~shelf.hit).sum()))
        return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12), use

    def embed_shard(self, prompted: Sequence[tuple[str, str]], part: str) -> None:
        keys = [digest(text.encode()) for _, text in prompted]
        self._embed(self._cache.shelf("text_embeddings", self._identity(), keys, [True] * len(keys)), prompted, part)

    def _embed(self, shelf: Shelf, prompted: Sequence[tuple[str, str]], part: str) -> None:
        """Fill the shelf. `prompted` has the concept and the text of each row that it lacks."""
        encoder, missing, total = self._encoder, np.flatnonzero(~shelf.known).tolist(), len(shelf.known)
        _check_texts(encoder, prompted, part)
        self._progress("concepts", total - len(missing), total)
        for places, embeddings in encoder.embed_texts([text for _, text in prompted]):
            shelf.add([missing[place] for place in places], {"embeddings": embeddings.numpy()})
            self._progress("concepts", int(shelf.known.sum()), total)
        shelf.save()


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
