"""Writing Markdown that reads the same on a repository's pages and in MkDocs."""

import inspect
import json
import re
from collections.abc import Iterable, Sequence


def described(text: str | None, what: str) -> str:
    """Return a description from the code, which must have one."""
    if not text or not text.strip():
        raise ValueError(f"{what} has no description. Write one in the code, where it is declared.")
    return inspect.cleandoc(text)


def literal(value: object) -> str:
    """Show a value as code: a string as it is, and anything else as JSON."""
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Make a table, or nothing if there are no rows. A column that is empty throughout is left out."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    kept = [at for at in range(len(header)) if any(row[at] for row in cells)]
    lines = [header, ["---"] * len(header), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line[at] for at in kept)} |" for line in lines)


def link(heading: str, page: str = "") -> str:
    """Link to a heading on this page or another."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}]({page}#{anchor})"
