"""Building an empty timm or torchvision model by name, and knowing its own preprocessing."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from uace.contract.report import Preprocessing
from uace.errors import UaceError, quote_some, suggest
from uace_service.formats.checkpoint import invalid, split_architecture

# A width that no hidden layer has, by which the head of a model built with it can be recognised.
TEMPLATE_CLASSES = 997
TIMM_KEYS = {"gp": "global_pool", "global_pool": "global_pool", "bn_eps": "bn_eps"}
# Arguments with which `timm.create_model` would open a file or fetch weights.
_REACHES_OUT = re.compile(r"(?<!drop_)path|pretrained|cache|dir|file|hub|url|^model_name$")


class Architecture(ABC):
    name: str
    """The architecture's full name, with its library and the tag that was resolved."""
    preprocessing: Preprocessing

    @abstractmethod
    def build(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        """Build the model, with untrained weights, for this many classes and an input of these channels and size."""


class Timm(Architecture):
    def __init__(self, name: str, arguments: Mapping[str, Any] | None = None) -> None:
        base, _, tag = name.partition(".")
        if not timm.is_model(base):
            raise _unknown(f"timm has no model {base!r}.{suggest(base, timm.list_models())}")
        tags = [known.partition(".")[2] for known in timm.models.get_arch_pretrained_cfgs(base)]
        if tag and tag not in tags:
            raise _unknown(f"timm's {base} has no tag {tag!r}. Its tags are {quote_some(tags, 20)}.")
        if refused := [key for key in arguments or {} if _REACHES_OUT.search(str(key))]:
            raise invalid(f"has arguments for timm that may not be set: {quote_some(refused)}. Send `activations`.")
        self._name, self._arguments = name, dict(arguments or {})
        published = timm.models.get_pretrained_cfg(name)
        config = published.to_dict(remove_null=True) if published else {}
        self.name = f"timm:{base}.{config['tag']}" if config.get("tag") else f"timm:{base}"
        self.preprocessing = timm_preprocessing(config)
        self._fixed_size = config.get("fixed_input_size", False)

    def build(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        sized = {"img_size": size} if self._fixed_size else {}
        arguments = self._arguments | {"num_classes": classes, "in_chans": channels} | sized
        try:
            return timm.create_model(self._name, pretrained=False, **arguments)
        except (AssertionError, ValueError, TypeError, KeyError, AttributeError) as error:
            if not self._arguments:
                raise
            raise invalid(f"has a config that cannot be used ({error!r:.300}). Send `activations`.") from error


def timm_preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    resolved = timm.data.resolve_data_config(pretrained_cfg=dict(config))
    return Preprocessing.model_validate(resolved | {"size": resolved["input_size"][1:]})


class Torchvision(Architecture):
    def __init__(self, name: str) -> None:
        self._name, _, tag = name.partition(".")
        known = torchvision.models.list_models(torchvision.models)
        if self._name not in known:
            raise _unknown(f"torchvision has no classifier {self._name!r}.{suggest(self._name, known)}")
        published = torchvision.models.get_model_weights(self._name).__members__
        if (weights := published.get(tag.upper() or "DEFAULT")) is None:
            raise _unknown(f"torchvision's {self._name} has no weights {tag!r}, only {quote_some(list(published))}.")
        self.name = f"torchvision:{self._name}.{weights.name}"
        recipe = weights.transforms()
        self.preprocessing = Preprocessing(
            size=(recipe.crop_size[0], recipe.crop_size[0]),
            crop_pct=crop_share(recipe.crop_size[0], recipe.resize_size[0]),
            crop_mode="center",
            interpolation=recipe.interpolation.value,
            mean=recipe.mean,
            std=recipe.std,
        )

    def build(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        arguments: dict[str, Any] = {"num_classes": classes}
        if self._name.startswith("vit_"):
            arguments["image_size"] = size[0]
        if self._name in ("googlenet", "inception_v3"):
            # torchvision turns `transform_input` on with its published weights, and fine-tuning inherits it.
            arguments |= {"transform_input": channels == 3, "aux_logits": False, "init_weights": False}
        model: nn.Module = torchvision.models.get_model(self._name, weights=None, **arguments)
        stem = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
        if channels != stem.in_channels:
            stem.in_channels = channels
            stem.weight = nn.Parameter(torch.empty(stem.out_channels, channels, *stem.kernel_size))
        return model


def crop_share(crop: int, resize: int) -> float:
    """Return `crop_pct`, which is crop / resize, rounded down so that floor(crop / crop_pct) is `resize` again."""
    return 1.0 if crop == resize else math.floor(crop / resize * 1e6 - 1e-3) / 1e6


def _unknown(detail: str) -> UaceError:
    return UaceError("unknown_architecture", f"Correct `model.architecture`: {detail}", "options")


def named_architecture(name: str | None, recorded: Mapping[str, Any]) -> Architecture:
    """Return the options' architecture, with the tag, pooling and arguments that timm's training script recorded."""
    library, name = split_architecture(name)
    if library != "timm":
        return Torchvision(name)
    if str(recorded.get("model")) in timm.models.get_arch_pretrained_cfgs(name):
        name = recorded["model"]
    arguments = {argument: recorded[key] for key, argument in TIMM_KEYS.items() if key in recorded}
    if isinstance(more := recorded.get("model_kwargs"), dict):
        arguments |= {key: value for key, value in more.items() if not _REACHES_OUT.search(str(key))}
    return Timm(name, arguments)
