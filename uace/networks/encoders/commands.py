"""The implementation of the `uace encoders` command."""

from collections.abc import Callable
from pathlib import Path

from uace.contract.jobs import Encoder, Progress
from uace.inputs.admission.encoders import list_encoders
from uace.networks.encoders.sources import Source
from uace.settings import Settings


def sizes() -> list[tuple[Encoder, int]]:
    """List each encoder with the size, in bytes, of its weights on this machine."""
    settings = Settings.load()
    return [
        (encoder, sum(path.stat().st_size for path in Source.of(encoder.name, settings).weights()))
        for encoder in list_encoders(settings)
    ]


def fetch(name: str | None, on_progress: Callable[[Progress], None]) -> tuple[str, Path]:
    """Download an encoder, or else the default, and load it once. Return its name and its folder."""
    from uace.networks.encoders import encoder

    settings = Settings.load()
    name = name or settings.default_encoder
    encoder.Encoder(
        name, settings, lambda stage, done, total: on_progress(Progress(stage=stage, done=done, total=total))
    )
    return name, Source.of(name, settings).folder()
