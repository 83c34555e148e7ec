"""Choosing a model's preprocessing from its architecture, its file and the options, and recording the source."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from uace.contract.model import ModelOptions, ModelUsed, Preprocess, Preprocessing
from uace.contract.report import Notice
from uace.errors import UaceError, quote_some
from uace.inputs.checkpoint import invalid

PreprocessingSource = Literal["file", "options", "published_weights"]
ALL_KEYS = frozenset(Preprocess.model_fields)
# A file must record all of these keys for its preprocessing to count as known.
RECORD_KEYS = frozenset({"size", "mean", "std"})
# A default for one of these keys counts as a guess. For the other keys, the default is the usual convention.
_NEEDED_KEYS = ("size", "crop_pct", "mean", "std")


@dataclass(frozen=True)
class PreprocessingEvidence:
    """What is known of a model's preprocessing before the options are read."""

    defaults: Preprocessing
    """The architecture's own values or, for a model with no architecture, the usual ones for ImageNet."""
    has_architecture: bool
    confirmed: Collection[str] = ()
    """The keys of `defaults` that the model file confirms. A timm config confirms all of them."""
    recorded: Preprocess | None = None
    """The values that were found among the file's settings."""
    unreadable: Sequence[str] = ()
    """The keys that the file's settings have, in a form that cannot be used."""
    has_published_head: bool = False
    """Whether the architecture names published weights, and the model's head has their shape."""


@dataclass(frozen=True)
class PreprocessingChoice:
    values: Preprocessing
    source: PreprocessingSource | None
    """None if the preprocessing is not known. Then `values` only serve as the start of a search."""
    warnings: list[Notice]

    def model_used(self, architecture: str, weights_key: str | None = None) -> ModelUsed:
        return ModelUsed(
            architecture=architecture, weights_key=weights_key, preprocess=self.values, preprocess_source=self.source
        )


def choose_preprocessing(evidence: PreprocessingEvidence, options: ModelOptions, channels: int) -> PreprocessingChoice:
    """Merge the sources. The options override the file's recorded values, which override the defaults."""
    recorded = evidence.recorded or Preprocess()
    stated = options.stated_preprocess
    unused = list(evidence.unreadable)
    without_record = resolve_preprocessing(evidence.defaults, stated, channels)
    values = resolve_preprocessing(resolve_preprocessing(evidence.defaults, recorded, 3), stated, channels)
    changed = {key: value for key, value in values.model_dump().items() if value != getattr(without_record, key)}
    in_file = settled_keys(recorded) | set(evidence.confirmed)
    if changed and in_file == {"size"}:
        # Ignore a size that is recorded alone: a key such as `input_size` could also be the width of a layer.
        values = without_record
        changed = {}
        in_file = set()
        unused.append("size")

    if options.preprocess == "architecture":
        return _the_architectures_own(evidence, without_record, changed)

    guessed = [key for key in _NEEDED_KEYS if key not in in_file | settled_keys(stated)]
    source: PreprocessingSource
    if settled_keys(stated):
        source = "options"
        if evidence.has_architecture:
            # The options list only what differs from the architecture's defaults. But a user who gives only a size
            # seldom wants the default crop, which cuts off the edges of every image, so warn of that.
            crops_unasked = "crop_pct" in guessed and values.crop_pct != 1 and not evidence.has_published_head
            guessed = ["crop_pct"] if crops_unasked else []
    elif evidence.has_published_head and guessed and not changed and not unused:
        source = "published_weights"
        guessed = []
    elif in_file >= RECORD_KEYS:
        source = "file"
    else:
        return PreprocessingChoice(values, None, [])

    warnings = []
    if changed:
        detail = f"The model file records {json.dumps(changed)}, which was used. Set `model.preprocess` to override it."
        warnings.append(Notice(code="settings_recorded", detail=detail))
    unused = [key for key in unused if key not in settled_keys(stated)]
    if guessed or unused:
        warnings.append(_assumed(values, guessed, unused))
    return PreprocessingChoice(values, source, warnings)


def _the_architectures_own(
    evidence: PreprocessingEvidence, values: Preprocessing, contradicted: dict[str, Any]
) -> PreprocessingChoice:
    if not evidence.has_architecture:
        return PreprocessingChoice(values, None, [])
    if not contradicted:
        return PreprocessingChoice(values, "options", [])
    detail = (
        f"The model ran with the architecture's own preprocessing, but its file records {json.dumps(contradicted)}. "
        "Set `model.preprocess` to an object with the values that are right."
    )
    return PreprocessingChoice(values, "options", [Notice(code="preprocessing_assumed", detail=detail)])


def _assumed(values: Preprocessing, guessed: list[str], unused: list[str]) -> Notice:
    assumed = {key: getattr(values, key) for key in (*guessed, *unused)}
    detail = f"Part of the preprocessing is a guess: {json.dumps(assumed)}. "
    if unused:
        detail += f"The model file has {quote_some(unused)}, in a form that could not be relied on. "
    detail += "If your own code differs, these numbers are wrong. Give these keys in `model.preprocess`."
    return Notice(code="preprocessing_assumed", detail=detail)


def settled_keys(preprocess: Preprocess) -> set[str]:
    """Return the keys that `preprocess` sets or implies. A `pixel_range` implies a `mean` and a `std`."""
    keys = set(preprocess.model_dump(exclude_none=True))
    if "pixel_range" in keys:
        keys |= {"mean", "std"}
    return keys


def resolve_preprocessing(own: Preprocessing, overrides: Preprocess, channels: int) -> Preprocessing:
    if channels not in (1, 3):
        raise invalid(f"takes {channels} channels, and images give 1 or 3. Send `activations` instead.")
    resolved = own.model_dump() | _implied(own, overrides) | overrides.model_dump(exclude_none=True)
    if isinstance(resolved["size"], int):
        resolved["size"] = (resolved["size"],) * 2
    for key in ("mean", "std"):
        values = resolved[key]
        if len(values) not in (1, channels) and getattr(overrides, key):
            detail = f"`model.preprocess.{key}` has {len(values)} values for {channels} channel(s). Give {channels}."
            raise UaceError("invalid_options", detail, "options")
        if len(values) != channels:
            resolved[key] = [sum(values) / len(values)] * channels
    return Preprocessing.model_validate(resolved)


def _implied(own: Preprocessing, overrides: Preprocess) -> dict[str, Any]:
    """Return the `mean`, `std` and `pixel_range` that follow from overriding the pixel range or channel order."""
    pixel_range = overrides.pixel_range or (1 if overrides.mean or overrides.std else own.pixel_range)
    if pixel_range != own.pixel_range:
        return {"pixel_range": pixel_range, "mean": [0], "std": [1]}
    if overrides.channel_order and (overrides.channel_order == "bgr") != (own.channel_order == "bgr"):
        return {"mean": own.mean[::-1], "std": own.std[::-1]}
    return {}
