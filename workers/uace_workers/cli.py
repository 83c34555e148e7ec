"""`uace worker`. It joins `uace` through an entry point, so this module must be quick to import."""

import typer

from uace_service.cli import DataDir, Embedded, set_environment

commands = typer.Typer()


@commands.command()
def worker(data_dir: DataDir = None, is_embedded: Embedded = False) -> None:
    """Run one worker. It takes one job at a time."""
    from uace_workers.worker import work

    set_environment(data_dir)
    work(embedded=is_embedded)
