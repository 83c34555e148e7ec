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

from uace.contract.options import ModelOptions, Preprocess
from uace.contract.report import Notice, Preprocessing
from uace.errors import UaceError, quote_some
from uace.names import is_a_name, ordered_class_names, tidy
from uace_workers.classifiers.architectures import crop_share
from uace_workers.classifiers.preprocessing import resolve_preprocessing

_SECTION = re.compile(r"arg|param|conf|cfg|opts?$|meta|data|norm|preproc|transform")
SIZE_KEYS = ("val_crop_size", "crop_size", "input_size", "img_size", "image_size", "imgsz")
# The usual keys of each setting, the one that outranks the others first.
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

    def apply(self, own: Preprocessing, options: ModelOptions, channels: int) -> tuple[Preprocessing, list[Notice]]:
        """Lay the recorded preprocessing over `own`, and the options over both. Say what the record changed."""
        stated, refused = self._preprocess()
        plain = resolve_preprocessing(own, options.preprocess, channels)
        with_record = resolve_preprocessing(own, stated, 3)
        found = resolve_preprocessing(with_record, options.preprocess, channels)
        notices = []
        if changed := {key: value for key, value in found.model_dump().items() if value != getattr(plain, key)}:
            detail = f"The model file records {json.dumps(changed)}, which was used. `model.preprocess` outranks it."
            notices.append(Notice(code="settings_recorded", detail=detail))
        if refused := [key for key in refused if getattr(options.preprocess, key) is None]:
            detail = (
                f"The model file records {quote_some(refused)} in a form that was not used. Set `model.preprocess`."
            )
            notices.append(Notice(code="settings_unused", detail=detail))
        return found, notices

    def preprocess(self) -> Preprocess:
        return self._preprocess()[0]

    def _preprocess(self) -> tuple[Preprocess, list[str]]:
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
        stated, refused = dict[str, Any](), ["mean", "std"] * ({"lone mean", "lone std"} <= self.values.keys())
        if len(colours) == 1 and not isinstance(self.first(*COLOUR_KEYS), list):  # It may be that of some noise.
            refused += groups.pop()
        for group in groups:
            if usable := next(filter(_is_usable, (group, group | {"pixel_range": 255})), None):
                stated |= usable
            else:
                refused += group
        return Preprocess(**stated), refused

    def class_names(self, logits: int, options: ModelOptions) -> tuple[list[str] | None, list[Notice]]:
        """Return the recorded names if there is one for each logit. Of two for one logit, it is the second's."""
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
    """Yield the keys and plain values of a checkpoint's top level, and then of its sections of settings, by depth."""
    sections = [saved]
    for depth in range(_DEPTH):
        found = (section if isinstance(section, Mapping) else getattr(section, "__dict__", {}) for section in sections)
        entries = [(str(key).casefold(), _plain(value)) for section in found for key, value in section.items()]
        for key, value in entries:
            if isinstance(value, str | float | int | list | dict) and value not in ("", [], {}):
                # At the top, a lone number called `mean` or `std` may as well be a result.
                is_doubtful = not depth and key in ("mean", "std") and not isinstance(value, list)
                yield "lone " * is_doubtful + key, value
        sections = [value for key, value in entries if _SECTION.search(key)][:100]


def _plain(value: Any) -> Any:
    """Turn an array into a list, and parse what safetensors and ONNX can hold only as text."""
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
