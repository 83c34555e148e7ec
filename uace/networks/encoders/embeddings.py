"""Image and text embeddings, through the cache. The encoder is loaded only on a cache miss."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from uace.contract.report import CacheUse, EncoderUsed
from uace.errors import UaceError, quote_some
from uace.networks.cache import Cache, CachedRows, digest
from uace.networks.encoders.shipped_texts import shipped_for
from uace.networks.encoders.sources import Source
from uace.networks.images.image_pass import LoadedReader, Reader
from uace.networks.precision import precision_for
from uace.running.passes import Pass, RemainingItems
from uace.settings import Settings
from uace.stats.columns import Floats

if TYPE_CHECKING:
    from uace.networks.encoders.encoder import Encoder

# The cost of embedding one text, relative to one image.
_IMAGES_A_TEXT = 1 / 4
# In place of the part that texts came from. A decoy need not be readable, since it stands for a meaningless word.
DECOYS = "decoys"
# The encoder that this process used last, under its identity and device.
_warm: dict[str, "Encoder"] = {}


class EncoderChanged(UaceError):
    """Loading the encoder downloaded newer files than those whose digests were used to read the cache."""


class Embeddings:
    def __init__(self, name: str, cache: Cache, settings: Settings, progress: Callable[[str, int, int], None]) -> None:
        self._name, self._cache, self._settings, self._progress = name, cache, settings, progress
        self._source = Source.of(name, settings)
        self._precision = precision_for(name, settings)
        self.device: str | None = None
        """The device on which the encoder ran, or None if it was not needed."""
        self._files = self._source.digests()
        if not self._files:
            self._encoder  # noqa: B018
        assert self._files
        self.used = EncoderUsed(name=name, weights_sha256=self._files.weights, precision=self._precision)
        self.reader = Reader("image_embeddings", self._identity(), self._image_network)

    def _identity(self) -> object:
        return [self._files and asdict(self._files), self._source.is_openai_clip, self._precision]

    def _key(self) -> str:
        return repr((self._identity(), self._settings.device, self._settings.batch_size))

    @cached_property
    def _encoder(self) -> "Encoder":
        self._progress("encoder", 0, 0)
        if self._key() not in _warm:
            from uace.networks.encoders.encoder import Encoder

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
        """Return the concepts' text embeddings, (concepts, dimensions), and the cache's hits and misses.

        Each is the mean of the unit embeddings of the concept's prompts, scaled to unit length.
        """
        if not concepts:
            return np.empty((0, 0)), CacheUse(hits=0, misses=0)
        texts = [prompt.replace("{}", concept) for prompt in prompts for concept in concepts]
        cached = self._cache.lookup("text_embeddings", self._identity(), [_text_key(text, part) for text in texts])
        self._fill_with_shipped(cached, texts, part)
        if missing := np.flatnonzero(~cached.known).tolist():
            new = [(concepts[row % len(concepts)], texts[row]) for row in missing]
            (shared or Pass()).before_loading(
                lambda: RemainingItems([], new, {"part": part}, len(texts)), _IMAGES_A_TEXT
            )
            self._embed(cached, new, part)
        total = cached.arrays["embeddings"].reshape(len(prompts), len(concepts), -1).sum(axis=0, dtype=np.float64)
        use = CacheUse(hits=int(cached.hit.sum()), misses=int((~cached.hit).sum()))
        return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12), use

    def _fill_with_shipped(self, cached: CachedRows, texts: Sequence[str], part: str) -> None:
        assert self._files
        shipped = shipped_for(self._files)
        if known := [text for text in texts if text in shipped]:
            embeddings = np.array([shipped[text] for text in known])
            cached.fill([_text_key(text, part) for text in known], {"embeddings": embeddings}, is_hit=True)

    def embed_shard(self, prompted: Sequence[tuple[str, str]], part: str) -> None:
        keys = [_text_key(text, part) for _, text in prompted]
        self._embed(self._cache.lookup("text_embeddings", self._identity(), keys, [True] * len(keys)), prompted, part)

    def _embed(self, cached: CachedRows, prompted: Sequence[tuple[str, str]], part: str) -> None:
        """Embed the rows that `cached` is missing. `prompted` has the concept and the text for each of them."""
        encoder = self._encoder
        missing = np.flatnonzero(~cached.known).tolist()
        total = len(cached.known)
        if part != DECOYS:
            _check_texts(encoder, prompted, part)
        self._progress("concepts", total - len(missing), total)
        for places, embeddings in encoder.embed_texts([text for _, text in prompted]):
            cached.add([missing[place] for place in places], {"embeddings": embeddings.numpy()})
            self._progress("concepts", int(cached.known.sum()), total)
        cached.save()


def _text_key(text: str, part: str) -> bytes:
    """Return a text's key in the cache. Decoys have their own, or a concept of the same words would skip its check."""
    return digest(f"\0{text}".encode() if part == DECOYS else text.encode())


def _check_texts(encoder: "Encoder", prompted: Sequence[tuple[str, str]], part: str) -> None:
    """Refuse the (concept, text) pairs that the encoder cannot tokenise or would truncate."""
    if unread := [concept for concept, text in prompted if not (encoder.can_read(concept) and encoder.can_read(text))]:
        detail = (
            f"With the prompt, the encoder has no tokens for some or all of {quote_some(list(dict.fromkeys(unread)))}. "
            "Write them in plain words of its language, give `examples` of them, or choose another encoder."
        )
        raise UaceError("concept_unreadable", detail, part)
    if overlong := [concept for concept, text in prompted if encoder.is_too_long(text)]:
        limit = f"the encoder's limit of {encoder.most_tokens} tokens"
        detail = f"With the prompt, {quote_some(list(dict.fromkeys(overlong)))} would exceed {limit}. Use fewer words."
        raise UaceError("concept_too_long", detail, part)
