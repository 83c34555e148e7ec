"""The settings that training code saves beside the weights."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import Tensor

from uace.contract.model import ModelOptions, Preprocess
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.names import is_a_name, ordered_class_names, tidy
from uace.networks.classifiers.architectures import TIMM_MODEL, crop_share

_SECTION = re.compile(r"arg|param|conf|cfg|opts?$|meta|data|norm|preproc|transform")
SIZE_KEYS = ("val_crop_size", "crop_size", "input_size", "img_size", "image_size", "imgsz")
# The keys under which each setting is usually saved, in order of precedence.
_KEYS = {
    **{
        name: tuple(f"{start}{name}" for start in ("", "image_", "img_", "norm_", "normalize_"))
        for name in ("mean", "std")
    },
    "size": SIZE_KEYS,
    "crop_pct": ("crop_pct", "eval_crop_ratio"),
    "crop_mode": ("crop_mode",),
    "interpolation": ("interpolation",),
}
COLOUR_KEYS = (*_KEYS["mean"], *_KEYS["std"])
_DEPTH = 5
_CLASS_KEYS = ("class_to_idx", "idx_to_class", "id2label", "label2id", "class_names", "classes", "names")
_LEAST_SIDE = 16
# timm's training script saves all of these, and leaves empty those that take the model's default.
_TIMM_ARGUMENTS = {"model", "input_size", "img_size", "crop_pct", "mean", "std", "interpolation"}


@dataclass(frozen=True)
class Recorded:
    values: dict[str, Any] = field(default_factory=dict)
    """What the file holds, by lower-case key, without empty entries."""

    @classmethod
    def of(cls, saved: Any) -> "Recorded":
        return cls(dict(reversed(list(_entries(saved)))))

    def without(self, *keys: str) -> "Recorded":
        return Recorded({key: value for key, value in self.values.items() if key not in keys})

    def first(self, *keys: str) -> Any:
        return next((self.values[key] for key in keys if key in self.values), None)

    def preprocess(self) -> tuple[Preprocess, list[str]]:
        """Return the recorded preprocessing, and the keys that are recorded in a form that cannot be used."""
        if "output_size" in self.values and isinstance(self.values.get("input_size"), int):
            return self.without("input_size").preprocess()  # With `output_size`, `input_size` is the width of a head.
        found = {name: value for name, keys in _KEYS.items() if (value := self.first(*keys)) is not None}
        if isinstance(size := found.get("size"), list) and len(size) in (1, 3):
            found["size"] = size[0] if len(size) == 1 else size[1:] if size[0] in (1, 3) else size[:2]
        resize = self.first("val_resize_size", "resize_size", *(SIZE_KEYS[2:] if "crop_size" in self.values else ()))
        if isinstance(size, int) and isinstance(resize, int) and 0 < size <= resize:
            found["crop_pct"] = crop_share(size, resize)
        colours: dict[str, Any] = {
            key: value if isinstance(value := found.pop(key), list) else [value]
            for key in ("mean", "std")
            if key in found
        }
        groups: list[dict[str, Any]] = [*({key: value} for key, value in found.items()), colours]
        stated: dict[str, Any] = {}
        refused = ["mean", "std"] if "lone mean" in self.values and "lone std" in self.values else []
        # A lone scalar `mean` or `std` may be a parameter of noise augmentation.
        if len(colours) == 1 and not isinstance(self.first(*COLOUR_KEYS), list):
            refused += groups.pop()
        for group in groups:
            if usable := next(filter(_is_usable, (group, group | {"pixel_range": 255})), None):
                stated |= usable
            else:
                refused += group
        return Preprocess(**stated), refused

    def class_names(self, logits: int, options: ModelOptions) -> tuple[list[str] | None, list[Notice]]:
        """Return the recorded class names if they match the logits. For one logit and two names, use the second."""
        keys = [key for key in _CLASS_KEYS if isinstance(self.values.get(key), list | dict)]
        for key in keys:
            with suppress(UaceError):
                names = [tidy(name) for name in ordered_class_names(self.values[key], key)]
                if all(map(is_a_name, names)) and len(names) in (logits, 2 if logits == 1 else logits):
                    return names[-logits:], []
        if options.class_names or not keys:
            return None, []
        detail = f"The model file's `{keys[0]}` does not name its {logits:,} classes, and was not used."
        return None, [Notice(code="settings_unused", detail=detail)]


def _is_usable(group: dict[str, Any]) -> bool:
    try:
        stated = Preprocess(**group)
    except ValidationError:
        return False
    sides = stated.size if isinstance(stated.size, tuple) else [stated.size or _LEAST_SIDE]
    return min(sides) >= _LEAST_SIDE and all(len(values or [0]) != 2 for values in (stated.mean, stated.std))


def _entries(saved: Any) -> Iterator[tuple[str, Any]]:
    """Yield a checkpoint's plain (key, value) settings: first the top level's, then those of nested sections."""
    sections = [saved]
    for depth in range(_DEPTH):
        found = [section if isinstance(section, Mapping) else getattr(section, "__dict__", {}) for section in sections]
        for section in found:
            if section.keys() >= _TIMM_ARGUMENTS:
                yield TIMM_MODEL, section["model"]
        entries = [(str(key).casefold(), _plain(value)) for section in found for key, value in section.items()]
        for key, value in entries:
            if isinstance(value, str | float | int | list | dict) and value not in ("", [], {}):
                # At the top level, a scalar called `mean` or `std` could also be a training metric.
                is_doubtful = not depth and key in ("mean", "std") and not isinstance(value, list)
                yield f"lone {key}" if is_doubtful else key, value
        sections = [value for key, value in entries if _SECTION.search(key)][:100]


def _plain(value: Any) -> Any:
    """Convert a saved setting to plain Python: a small array to a list, and JSON or literal text to its value."""
    if isinstance(value, str) and value[:1] in "[{0123456789":
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if isinstance(value, str) and value[:1] in "[{(" and len(value) < 1_000_000:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(value)  # It reads literals, and runs nothing.
    if isinstance(value, Tensor | np.ndarray | np.generic) and (value.ndim <= 1 or math.prod(value.shape) <= 3):
        with suppress(RuntimeError, TypeError):
            return (value.reshape(-1) if value.ndim else value).tolist()
    return list(value) if isinstance(value, tuple) else getattr(value, "value", value)
