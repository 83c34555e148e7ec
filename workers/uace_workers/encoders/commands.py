"""The process behind `uace encoders`. The CLI parses users' arguments."""

import argparse
import sys

from uace.cli.decisions import EXIT_CODES
from uace.cli.display import progress_bar, results, show_encoders, show_error
from uace.contract.jobs import Progress
from uace.errors import UaceError
from uace_service import logs
from uace_service.encoders import list_encoders
from uace_service.settings import Settings, load_settings
from uace_workers.encoders.sources import Source


def _megabytes(name: str, settings: Settings) -> float:
    return sum(path.stat().st_size for path in Source.of(name, settings).weights()) / 1e6


def _list(settings: Settings) -> None:
    encoders = list_encoders(settings)
    sizes = {encoder.name: _megabytes(encoder.name, settings) for encoder in encoders}
    show_encoders(encoders, {name: f"{size:,.0f} MB" if size else "no" for name, size in sizes.items()})


def _fetch(name: str, settings: Settings) -> None:
    with progress_bar() as show:
        show(Progress(stage="starting", done=0, total=0))
        from uace_workers.encoders.encoder import Encoder

        Encoder(name, settings, lambda stage, done, total: show(Progress(stage=stage, done=done, total=total)))
    results.print(f"{name} works, and its files are in {Source.of(name, settings).folder()}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fetch")
    name = parser.parse_args().fetch
    logs.configure("text")
    try:
        settings = load_settings()
        _list(settings) if name is None else _fetch(name or settings.default_encoder, settings)
    except UaceError as error:
        show_error(error)
        sys.exit(EXIT_CODES["error"])
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
