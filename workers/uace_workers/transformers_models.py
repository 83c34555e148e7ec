"""What classifiers and encoders in transformers' format share: its own classes, and no code from elsewhere."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import transformers

from uace.errors import quote_some


@contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' bars and its warnings of what `misfits` reports, and then put the caller's settings back."""
    verbosity, had_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


def harmless(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config without the keys by which transformers would fetch kernels, backbones or quantisers."""
    return {
        key: harmless(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_")
        and not any(
            word in key for word in ("implementation", "backbone", "quantiz", "kernel_config", "transformers_weights")
        )
    }


def misfits(loading_info: Mapping[str, Any]) -> str:
    """Describe the weights that did not fit the model, or return an empty string if all did.

    transformers draws random ones in their place, and goes on.
    """
    faults = {
        key: sorted(map(str, loading_info[key])) for key in ("missing_keys", "unexpected_keys", "mismatched_keys")
    }
    return "; ".join(f"{key}: {quote_some(found)}" for key, found in faults.items() if found)
