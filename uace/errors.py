"""The one error that users see, and the helpers that word it."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any


class UaceError(Exception):
    """An error that the user can act on.

    `code` is stable, `detail` gives the cause and the remedy, and `part` names the part of the
    request that is at fault. It becomes a problem document, a job's `error` or a CLI message.
    """

    def __init__(self, code: str, detail: str, part: str | None = None) -> None:
        # Details quote users' files. Postgres stores neither NUL nor lone surrogates.
        detail = detail.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        super().__init__(code, detail, part)
        self.code = code
        self.detail = detail
        self.part = part

    def __str__(self) -> str:
        return self.detail


def require_full_package(feature: str) -> None:
    """Raise, with what to install, if this is the light distribution `uace-client`, which cannot compute."""
    if find_spec("uace.pipelines") is None:
        raise UaceError(
            "not_installed",
            f"{feature} needs the package `uace`, and this is only `uace-client`. Run `pip uninstall uace-client` and "
            "install `uace` from its repository, or use a service with `uace.Client`, --url or UACE_URL.",
        )


def quote_some(names: Sequence[str], most: int = 5) -> str:
    """Quote the first few names, as in `'a', 'b' and 7 more`: enough to find the cause, however large the input."""
    shown = ", ".join(repr(name[:120]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names nearest to `name`, or an empty string when none is near."""
    nearest = get_close_matches(name[:120], list(known))
    return f" Nearest: {quote_some(nearest)}." if nearest else ""


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Word Pydantic's first few validation errors, each as `where: what`."""
    sentences = []
    for error in errors[:5]:
        where = ".".join(str(step)[:60] for step in error["loc"])
        what = "Unknown key" if error["type"] == "extra_forbidden" else error["msg"]
        sentences.append(f"{where}: {what}." if where else f"{what}.")
    return " ".join(sentences)
