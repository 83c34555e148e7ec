"""The edits that a job applies to its probe images."""

from typing import Annotated, Literal

from pydantic import Field

from uace.contract.methods import Name, Strict

EditKind = Literal[
    "overlay",
    "text",
    "background",
    "erase",
    "pairs",
    "grey",
    "hue",
    "brightness",
    "blur",
    "noise",
    "jpeg",
    "border",
    "flip",
]


class Edit(Strict):
    name: Name
    """What rules call it, as their `concept`."""
    kind: EditKind


Edits = Annotated[list[Edit], Field(max_length=50)]
