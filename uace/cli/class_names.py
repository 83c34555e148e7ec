"""Reading `--class-names`."""

import json
import os
import re
from pathlib import Path

from uace.class_names import parse_class_names, unreadable


def read_class_names(argument: str) -> list[str]:
    """Read class names from a comma-separated list, JSON, or a file with either of those or with one name a line."""
    if re.search(r"^\s*[\[{]|,", argument) and not os.path.isfile(argument):  # noqa: PTH113
        return parse_class_names(argument, "--class-names")
    try:
        content = Path(argument.removeprefix("@")).read_bytes()
        return parse_class_names(content.decode(json.detect_encoding(content)), "--class-names")
    except ValueError as error:
        raise unreadable("--class-names", error) from error
