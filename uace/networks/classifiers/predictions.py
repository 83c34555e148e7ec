"""A classifier's features and logits, through the cache. The checkpoint is loaded only on a cache miss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, Protocol

import numpy as np
from pydantic import BaseModel

from uace.contract.model import ModelOptions, ModelUsed, Preprocessing
from uace.contract.report import ExpectedCheck, Notice
from uace.inputs.unknown_preprocessing import preprocessing_unknown
from uace.limits import Limits
from uace.networks.cache import Cache, digest
from uace.networks.classifiers.head_keys import HeadKeys
from uace.networks.images.image_pass import LoadedReader, Reader
from uace.networks.images.kept_inputs import KeptInputs
from uace.settings import Settings

if TYPE_CHECKING:
    import torch

    from uace.networks.classifiers.classifier import Classifier


class ModelSource(Protocol):
    @property
    def cache_key(self) -> str | None:
        """The model's identity in the cache, or None if its outputs must not be cached."""

    def load(self, options: ModelOptions, device: "torch.device", limits: Limits) -> "Classifier":
        """Load the classifier, run it once and return it."""


@dataclass(frozen=True)
class Checkpoint:
    """A model that was sent as a file."""

    file: BinaryIO
    cache_key: str

    def load(self, options: ModelOptions, device: "torch.device", limits: Limits) -> "Classifier":
        from uace.networks.classifiers.checkpoints import load_classifier

        classifier = load_classifier(self.file, options, device, limits)
        classifier.try_out()
        return classifier


class ModelCard(BaseModel):
    """The facts that loading a checkpoint reveals, which are cached so that it need not be loaded again."""

    used: ModelUsed
    warnings: list[Notice]
    class_names: list[str] | None
    imagenet_names: list[str] | None
    """ImageNet's class names if the model has 1,000 logits, or else None."""
    head_keys: HeadKeys
    architecture_preprocessing: Preprocessing | None
    has_published_head: bool
    expected: ExpectedCheck | None
    """How closely the model reproduced the outputs that `uace.export` recorded in its file."""

    @property
    def exif_rotation(self) -> bool:
        """Whether the model gets upright images, and not their stored pixels."""
        return self.used.preprocess is None or self.used.preprocess.exif_rotation

    @property
    def is_preprocessing_known(self) -> bool:
        """Whether the preprocessing is known. It always is for a module in memory, which runs the user's transform."""
        return self.used.preprocess is None or self.used.preprocess_source is not None


class Predictions:
    """A job's classifier: its description, its last layer's weights and a cached reader of its outputs.

    The model is loaded only when needed. Unknown preprocessing raises an error, unless `will_find_preprocessing`.
    """

    def __init__(
        self,
        source: ModelSource,
        options: ModelOptions,
        cache: Cache,
        settings: Settings,
        progress: Callable[[str, int, int], None],
        *,
        will_find_preprocessing: bool = False,
    ) -> None:
        self._source, self._options, self._settings, self._progress = source, options, settings, progress
        self._found: Preprocessing | None = None
        self.device: str | None = None
        """The device on which the classifier ran, or None if it was never loaded."""
        described = options.model_dump(mode="json", exclude={"class_names", "layer"})
        identity = None if source.cache_key is None else [source.cache_key, described]
        # The warnings depend on whether the classes are named.
        card_identity = (
            None if identity is None else [identity, bool(options.class_names), list(ModelCard.model_fields)]
        )
        cached = cache.lookup("classifiers", card_identity, [digest(b"")])
        if not cached.known.all():
            card = np.array([self._describe().model_dump_json().encode()])
            head = self.classifier.network.head_weight
            cached.add([0], {"card": card, "head_weight": head.numpy()[None]})
            cached.save()
        self.card = ModelCard.model_validate_json(bytes(cached.arrays["card"][0]))
        self.head_weight = cached.arrays["head_weight"][0].astype(np.float64)
        self.reader = Reader("classifier_outputs", identity, self._network)
        self.kept = KeptInputs()
        """The inputs of large images, for the edits. They are kept only once the preprocessing is settled."""
        if not (self.card.is_preprocessing_known or will_find_preprocessing):
            raise preprocessing_unknown(self.card.architecture_preprocessing)

    def use_found_preprocessing(self, found: Preprocessing) -> None:
        """Switch to the preprocessing that was found from `expected`. This changes `reader` and its cache keys."""
        if found != self.card.used.preprocess:
            self._found = found
            vars(self).pop("classifier", None)
            self.reader = Reader(self.reader.kind, [self.reader.identity, found.model_dump(mode="json")], self._network)
        used = self.card.used.model_copy(update={"preprocess": found, "preprocess_source": "expected"})
        self.card = self.card.model_copy(update={"used": used})

    def known_names(self) -> tuple[list[str] | None, list[Notice]]:
        """Return the class names that the checkpoint gives or implies, if any, and all warnings about the model."""
        card = self.card
        if card.class_names or self._options.class_names or not card.imagenet_names:
            return card.class_names, list(card.warnings)
        if card.has_published_head:
            detail = "The model has the published head, so its classes got ImageNet's names."
            return card.imagenet_names, [*card.warnings, Notice(code="class_names_assumed", detail=detail)]
        detail = (
            "The model has 1,000 classes, so they got ImageNet's names in ImageNet's order. That is a guess. "
            "Set `model.class_names`."
        )
        return card.imagenet_names, [*card.warnings, Notice(code="class_order_assumed", detail=detail)]

    @cached_property
    def classifier(self) -> "Classifier":
        return self._as_loaded.with_preprocessing(self._found) if self._found else self._as_loaded

    @cached_property
    def _as_loaded(self) -> "Classifier":
        self._progress("model", 0, 0)
        from uace.networks.devices import choose_device

        classifier = self._source.load(self._options, choose_device(self._settings), self._settings)
        self.device = str(classifier.network.device)
        return classifier

    def _describe(self) -> ModelCard:
        classifier, imagenet = self.classifier, None
        if len(classifier.network.head_weight) == 1000:
            from timm.data import ImageNetInfo

            imagenet = [label.partition(",")[0] for label in ImageNetInfo().label_descriptions()]
        return ModelCard(
            used=classifier.used,
            warnings=classifier.warnings,
            class_names=classifier.class_names,
            imagenet_names=imagenet,
            head_keys=classifier.head_keys(),
            architecture_preprocessing=classifier.architecture_preprocessing,
            has_published_head=classifier.has_published_head,
            expected=classifier.expected,
        )

    def _loaded(self, run: Callable[["torch.Tensor"], Mapping[str, "torch.Tensor"]]) -> LoadedReader:
        classifier = self.classifier
        is_checkpoint = self._source.cache_key is not None
        return LoadedReader(
            classifier.begin, lambda batch: run(classifier.finish(batch)), str(self.device), may_fork=is_checkpoint
        )

    def _network(self) -> LoadedReader:
        network = self.classifier.network
        return self._loaded(lambda batch: dict(zip(("features", "logits"), network(batch), strict=True)))

    def layer_reader(self, layer: str, *, centre_logits: bool) -> Reader:
        """Return a reader of an inner layer's outputs and gradients, for TCAV. They are too large to be cached."""

        def load() -> LoadedReader:
            from uace.networks.classifiers.gradients import layer_and_gradient

            network = self.classifier.network
            return self._loaded(lambda batch: layer_and_gradient(network, layer, batch, centre_logits=centre_logits))

        return Reader("layer", None, load)
