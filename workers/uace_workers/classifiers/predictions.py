"""A classifier's features and logits from the cache, with the checkpoint loaded only for those that it lacks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, Protocol

import numpy as np
from pydantic import BaseModel

from uace.contract.options import ModelOptions
from uace.contract.report import ModelUsed, Notice
from uace_service.settings import Settings
from uace_workers.cache import Cache, digest
from uace_workers.classifiers.head_keys import HeadKeys
from uace_workers.images.image_pass import LoadedReader, Reader

if TYPE_CHECKING:
    import torch

    from uace_workers.classifiers.classifier import Classifier


class ModelSource(Protocol):
    @property
    def cache_key(self) -> str | None:
        """The key that identifies the model's outputs in the cache, or None if they have none and must not be kept."""

    def load(self, options: ModelOptions, device: "torch.device", settings: Settings) -> "Classifier":
        """Load the classifier, run it once and return it."""


@dataclass(frozen=True)
class Checkpoint:
    """A model that was sent as a file."""

    file: BinaryIO
    cache_key: str

    def load(self, options: ModelOptions, device: "torch.device", settings: Settings) -> "Classifier":
        from uace_workers.classifiers.checkpoints import load_classifier

        classifier = load_classifier(self.file, options, device, settings)
        classifier.try_out()
        return classifier


class Card(BaseModel):
    """The facts that loading a checkpoint reveals, which are cached so that it need not be loaded again."""

    used: ModelUsed
    warnings: list[Notice]
    class_names: list[str] | None
    imagenet_names: list[str] | None
    """ImageNet's class names if the model has 1,000 logits, or else None."""
    head_keys: HeadKeys


class Predictions:
    def __init__(
        self,
        source: ModelSource,
        options: ModelOptions,
        cache: Cache,
        settings: Settings,
        progress: Callable[[str, int, int], None],
    ) -> None:
        self._source, self._options, self._settings, self._progress = source, options, settings, progress
        self.device: str | None = None
        """The device on which the classifier ran, or None if it was never loaded."""
        described = options.model_dump(mode="json", exclude={"class_names", "layer"})
        identity = None if source.cache_key is None else [source.cache_key, described]
        shelf = cache.shelf("classifiers", identity and [identity, list(Card.model_fields)], [digest(b"")])
        if not shelf.known.all():
            card, head = np.array([self._describe().model_dump_json().encode()]), self.classifier.network.head_weight
            shelf.add([0], {"card": card, "head_weight": head.numpy()[None]})
            shelf.save()
        self.card = Card.model_validate_json(bytes(shelf.arrays["card"][0]))
        self.head_weight = shelf.arrays["head_weight"][0].astype(np.float64)
        self.reader = Reader("classifier_outputs", identity, self._network)

    def known_names(self) -> tuple[list[str] | None, list[Notice]]:
        """Return the class names that the checkpoint gives or implies, if any, and all warnings about the model."""
        card = self.card
        if card.class_names or self._options.class_names or not card.imagenet_names:
            return card.class_names, list(card.warnings)
        detail = "The model has 1,000 classes, so they got ImageNet's names. `model.class_names` overrides them."
        return card.imagenet_names, [*card.warnings, Notice(code="class_names_assumed", detail=detail)]

    @cached_property
    def classifier(self) -> "Classifier":
        self._progress("model", 0, 0)
        from uace_workers.devices import choose_device

        classifier = self._source.load(self._options, choose_device(self._settings), self._settings)
        self.device = str(classifier.network.device)
        return classifier

    def _describe(self) -> Card:
        classifier, imagenet = self.classifier, None
        if len(classifier.network.head_weight) == 1000:
            from timm.data import ImageNetInfo

            imagenet = [label.partition(",")[0] for label in ImageNetInfo().label_descriptions()]
        return Card(
            used=classifier.used,
            warnings=classifier.warnings,
            class_names=classifier.class_names,
            imagenet_names=imagenet,
            head_keys=classifier.head_keys(),
        )

    def _loaded(self, run: Callable[["torch.Tensor"], Mapping[str, "torch.Tensor"]]) -> LoadedReader:
        classifier, is_checkpoint = self.classifier, self._source.cache_key is not None
        return LoadedReader(
            classifier.begin, lambda batch: run(classifier.finish(batch)), str(self.device), may_fork=is_checkpoint
        )

    def _network(self) -> LoadedReader:
        network = self.classifier.network
        return self._loaded(lambda batch: dict(zip(("features", "logits"), network(batch), strict=True)))

    def layer_reader(self, layer: str, *, centre_logits: bool) -> Reader:
        """Return a reader of an inner layer's outputs and gradients, for TCAV. They are too large to be cached."""

        def load() -> LoadedReader:
            from uace_workers.classifiers.gradients import layer_and_gradient

            network = self.classifier.network
            return self._loaded(lambda batch: layer_and_gradient(network, layer, batch, centre_logits=centre_logits))

        return Reader("layer", None, load)
