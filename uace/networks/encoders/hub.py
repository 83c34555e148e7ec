"""Downloading from huggingface.co into the hub's cache, with progress sent to a callback instead of a bar."""

import io
import logging
from collections.abc import Callable, Sequence
from typing import Any

from huggingface_hub import snapshot_download
from tqdm import tqdm

_MEGABYTE = 10**6
# The hub warns of every pattern that matches nothing, which is normal for most of the weight patterns.
logging.getLogger("huggingface_hub._snapshot_download").setLevel(logging.ERROR)


def download(
    repository: str, revision: str | None, patterns: Sequence[str], on_progress: Callable[[int, int], None]
) -> None:
    """Download the files in the repository's top folder that match the patterns, with progress in megabytes.

    If the hub is unreachable, files that were downloaded earlier are used.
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
