"""What `uace encoders` does on this machine."""

from collections.abc import Callable
from pathlib import Path

from uace.contract.jobs import Encoder, Progress
from uace_service.encoders import list_encoders
from uace_service.settings import load_settings
from uace_workers.encoders.sources import Source


def sizes() -> list[tuple[Encoder, int]]:
    """List each encoder with the bytes of its weights that are on this machine."""
    settings = load_settings()
    return [
        (encoder, sum(path.stat().st_size for path in Source.of(encoder.name, settings).weights()))
        for encoder in list_encoders(settings)
    ]


def fetch(name: str | None, on_progress: Callable[[Progress], None]) -> tuple[str, Path]:
    """Download an encoder, or else the default, and load it once. Return its name and its folder."""
    from uace_workers.encoders import encoder

    settings = load_settings()
    name = name or settings.default_encoder
    encoder.Encoder(
        name, settings, lambda stage, done, total: on_progress(Progress(stage=stage, done=done, total=total))
    )
    return name, Source.of(name, settings).folder()
