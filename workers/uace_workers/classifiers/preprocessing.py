"""Laying one account of a model's preprocessing over another: the library's, the file's own, and the options'."""

from typing import Any

from uace.contract.options import Preprocess
from uace.contract.report import Preprocessing
from uace.errors import UaceError
from uace_service.formats.checkpoint import invalid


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
    """Return what must change with the overrides, since `mean` and `std` are in one range and one order."""
    pixel_range = overrides.pixel_range or (1 if overrides.mean or overrides.std else own.pixel_range)
    if pixel_range != own.pixel_range:
        return {"pixel_range": pixel_range, "mean": [0], "std": [1]}
    if overrides.channel_order not in (None, own.channel_order):
        return {"mean": own.mean[::-1], "std": own.std[::-1]}
    return {}
