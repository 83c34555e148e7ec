"""Building an untrained timm or torchvision model by name, and looking up its default preprocessing."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import timm
import torch
import torchvision
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from uace.contract.model import Preprocessing
from uace.contract.report import Notice
from uace.errors import UaceError, quote_some, suggest
from uace.inputs.checkpoint import EXPORT, invalid, split_architecture

# A number of classes that is no hidden layer's width, so the head of a model built with it is easy to find.
TEMPLATE_CLASSES = 997
TIMM_KEYS = {"gp": "global_pool", "global_pool": "global_pool", "bn_eps": "bn_eps"}
TIMM_MODEL = "timm's model"
"""The key under which a file's recorded settings have the model's name, if timm's training script wrote them."""
_HAVE_TRANSFORM_INPUT = ("googlenet", "inception_v3")
# The arguments that timm gives these models only when it loads their published weights. Fine-tuning inherits them.
_ONLY_WHEN_PRETRAINED = {"fbnetc_100": {"bn_eps": 1e-3}}
# Arguments with which `timm.create_model` would open a file or fetch weights.
_REACHES_OUT = re.compile(r"(?<!drop_)path|pretrained|cache|dir|file|hub|url|^model_name$")


class Architecture(ABC):
    name: str
    """The architecture's full name, with its library and the tag that was resolved."""
    preprocessing: Preprocessing
    is_preprocessing_recorded = False
    """Whether the model file confirms `preprocessing`, except for the values that the file overrides."""
    published_classes: int | None = None
    """The number of classes of the published weights, if the name has a weights tag."""

    def assumptions(self, channels: int) -> list[Notice]:
        """Return a warning for each argument of the model that had to be guessed."""
        return []

    @abstractmethod
    def build(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        """Build the model, with untrained weights, for this many classes and an input of these channels and size."""

    @abstractmethod
    def outline(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        """Build the model as `build` does, with weights that have a shape but take no memory."""


class Timm(Architecture):
    def __init__(self, name: str, arguments: Mapping[str, Any] | None = None, pretrained: bool | None = None) -> None:
        """`pretrained` is whether the model was built from published weights, if known. A tag in `name` implies it."""
        name = timm.models.get_deprecated_models().get(name, name)
        base, _, tag = name.partition(".")
        if not timm.is_model(base):
            raise _unknown(f"timm has no model {base!r}.{suggest(base, timm.list_models())}")
        tags = [known.partition(".")[2] for known in timm.models.get_arch_pretrained_cfgs(base)]
        if tag and tag not in tags:
            raise _unknown(f"timm's {base} has no tag {tag!r}. Its tags are {quote_some(tags, 20)}.")
        if refused := [key for key in arguments or {} if _REACHES_OUT.search(str(key))]:
            raise invalid(f"has arguments for timm that may not be set: {quote_some(refused)}. {EXPORT}")
        if pretrained is None and tag:
            pretrained = True
        self._name = name
        given = dict(arguments or {})
        inherited = _ONLY_WHEN_PRETRAINED.get(base, {})
        self._arguments = inherited | given if pretrained else given
        self._unknown_arguments = sorted(inherited.keys() - given.keys()) if pretrained is None else []
        published = timm.models.get_pretrained_cfg(name)
        config = published.to_dict(remove_null=True) if published else {}
        self.name = f"timm:{base}.{config['tag']}" if config.get("tag") else f"timm:{base}"
        self.preprocessing = timm_preprocessing(config)
        if tag:
            self.published_classes = config.get("num_classes")
        self._fixed_size = config.get("fixed_input_size", False)

    def assumptions(self, channels: int) -> list[Notice]:
        if not self._unknown_arguments:
            return []
        detail = (
            f"{self._name} ran with the values of {quote_some(self._unknown_arguments)} that it has when built "
            "without pretrained weights. If you built it from the published weights, set `model.architecture` to "
            f"`{self.name}`."
        )
        return [Notice(code="architecture_assumed", detail=detail)]

    def build(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        sized = {"img_size": size} if self._fixed_size else {}
        arguments = self._arguments | {"num_classes": classes, "in_chans": channels} | sized
        try:
            return timm.create_model(self._name, pretrained=False, **arguments)
        except (AssertionError, ValueError, TypeError, KeyError, AttributeError) as error:
            if not self._arguments:
                raise
            raise invalid(f"has a config that cannot be used ({error!r:.300}). {EXPORT}") from error

    def outline(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        with suppress(RuntimeError), torch.device("meta"):
            return self.build(classes, channels, size)
        # A model that reads a tensor's values while it is built needs real memory.
        return self.build(classes, channels, size)


def timm_preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    resolved = timm.data.resolve_data_config(pretrained_cfg=dict(config))
    return Preprocessing.model_validate(resolved | {"size": resolved["input_size"][1:]})


class Torchvision(Architecture):
    def __init__(self, name: str, transform_input: bool | None = None) -> None:
        self._name, _, tag = name.partition(".")
        # torchvision turns `transform_input` on only when it loads published weights, and fine-tuning inherits it.
        self._transform_input = bool(tag) if transform_input is None else transform_input
        self._is_transform_input_known = bool(tag) or transform_input is not None
        known = torchvision.models.list_models(torchvision.models)
        if self._name not in known:
            raise _unknown(f"torchvision has no classifier {self._name!r}.{suggest(self._name, known)}")
        published = torchvision.models.get_model_weights(self._name).__members__
        if (weights := published.get(tag.upper() or "DEFAULT")) is None:
            raise _unknown(f"torchvision's {self._name} has no weights {tag!r}, only {quote_some(list(published))}.")
        self.name = f"torchvision:{self._name}.{weights.name}"
        if tag:
            self.published_classes = len(weights.meta["categories"])
        recipe = weights.transforms()
        self.preprocessing = Preprocessing(
            size=(recipe.crop_size[0], recipe.crop_size[0]),
            crop_pct=crop_share(recipe.crop_size[0], recipe.resize_size[0]),
            crop_mode="center",
            interpolation=recipe.interpolation.value,
            mean=recipe.mean,
            std=recipe.std,
        )

    def assumptions(self, channels: int) -> list[Notice]:
        if self._name not in _HAVE_TRANSFORM_INPUT or self._is_transform_input_known or channels != 3:
            return []
        detail = (
            f"{self._name} ran without `transform_input`, which is the default when it is built without pretrained "
            "weights. Set `model.transform_input` to true if you built it from the published weights, and to false if "
            "not."
        )
        return [Notice(code="architecture_assumed", detail=detail)]

    def build(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        arguments: dict[str, Any] = {"num_classes": classes}
        if self._name.startswith("vit_"):
            arguments["image_size"] = size[0]
        if self._name in _HAVE_TRANSFORM_INPUT:
            transform_input = self._transform_input and channels == 3
            arguments |= {"transform_input": transform_input, "aux_logits": False, "init_weights": False}
        model: nn.Module = torchvision.models.get_model(self._name, weights=None, **arguments)
        stem = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
        if channels != stem.in_channels:
            stem.in_channels = channels
            stem.weight = nn.Parameter(torch.empty(stem.out_channels, channels, *stem.kernel_size))
        return model

    def outline(self, classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
        # `torch.device("meta")` would not do, because RegNet computes its widths with tensors.
        def without_data(_: nn.Module, __: str, parameter: nn.Parameter) -> Any:
            return nn.Parameter(parameter.to("meta"))

        with register_module_parameter_registration_hook(without_data):
            return self.build(classes, channels, size)


def crop_share(crop: int, resize: int) -> float:
    """Return timm's `crop_pct`, crop / resize, rounded down so that floor(crop / crop_pct) is `resize` again."""
    return 1.0 if crop == resize else math.floor(crop / resize * 1e6 - 1e-3) / 1e6


def _unknown(detail: str) -> UaceError:
    return UaceError("unknown_architecture", f"Correct `model.architecture`: {detail} {EXPORT}", "options")


def named_architecture(
    name: str | None, recorded: Mapping[str, Any], transform_input: bool | None = None
) -> Architecture:
    """Return the named architecture, with any tag, pooling and arguments that timm's training script recorded."""
    library, name = split_architecture(name)
    base = name.partition(".")[0]
    if transform_input is not None and (library == "timm" or base not in _HAVE_TRANSFORM_INPUT):
        detail = "`model.transform_input` is for torchvision's `googlenet` and `inception_v3`. Leave it out."
        raise UaceError("invalid_options", detail, "options")
    if library != "timm":
        return Torchvision(name, transform_input)
    tagged_names = timm.models.get_arch_pretrained_cfgs(name)
    is_trained_by_timm = str(recorded.get(TIMM_MODEL)) in (base, *tagged_names)
    if is_trained_by_timm:
        name = recorded[TIMM_MODEL]
    elif str(recorded.get("model")) in tagged_names:
        name = recorded["model"]
    arguments = {argument: recorded[key] for key, argument in TIMM_KEYS.items() if key in recorded}
    if isinstance(more := recorded.get("model_kwargs"), dict):
        arguments |= {key: value for key, value in more.items() if not _REACHES_OUT.search(str(key))}
    pretrained = recorded.get("pretrained") if is_trained_by_timm else None
    architecture = Timm(name, arguments, pretrained)
    architecture.is_preprocessing_recorded = is_trained_by_timm
    return architecture
