"""Downloads from huggingface.co, into its own cache, with their progress passed on rather than drawn."""

import io
import logging
from collections.abc import Callable, Sequence
from typing import Any

from huggingface_hub import snapshot_download
from tqdm import tqdm

_MEGABYTE = 10**6
# It warns of every pattern that matches nothing, and most of those for weights are expected to.
logging.getLogger("huggingface_hub._snapshot_download").setLevel(logging.ERROR)


def download(
    repository: str, revision: str | None, patterns: Sequence[str], on_progress: Callable[[int, int], None]
) -> None:
    """Download the files in the repository's top folder that match the patterns, with progress in megabytes.

    When the hub is out of reach, what was fetched before will do.
    """
    done = 0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal done
            if self.unit == "B" and self.total:
                done = max(done, int(self.n))  # There is a bar for bytes received, and one for bytes written.
                on_progress(done // _MEGABYTE, max(done, int(self.total)) // _MEGABYTE)

    snapshot_download(
        repository, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=Bar
    )
