"""Shared code for loading transformers classifiers and encoders, using only the library's own classes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import transformers

from uace.errors import quote_some


@contextmanager
def quietly() -> Iterator[None]:
    """Temporarily hide transformers' progress bars and warnings. `describe_mismatches` reports what they would."""
    verbosity = transformers.logging.get_verbosity()
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


def sanitised_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config without the keys by which transformers would fetch kernels, backbones or quantisers."""
    return {
        key: sanitised_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_")
        and not any(
            word in key for word in ("implementation", "backbone", "quantiz", "kernel_config", "transformers_weights")
        )
    }


def describe_mismatches(loading_info: Mapping[str, Any]) -> str:
    """Describe the weights that did not fit the model, or return an empty string if all did.

    transformers itself replaces them with random weights and continues.
    """
    faults = {
        key: sorted(map(str, loading_info[key])) for key in ("missing_keys", "unexpected_keys", "mismatched_keys")
    }
    return "; ".join(f"{key}: {quote_some(found)}" for key, found in faults.items() if found)
