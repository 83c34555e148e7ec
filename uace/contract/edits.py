"""The edits that a job applies to its probe images."""

import unicodedata
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from uace.contract.methods import Name, Strict
from uace.contract.parsing import entries

EditKind = Literal[
    "overlay",
    "text",
    "background",
    "erase",
    "cover",
    "swap",
    "pairs",
    "grey",
    "hue",
    "brightness",
    "blur",
    "noise",
    "jpeg",
    "border",
    "flip",
    "zoom",
    "shift",
    "rotate",
]
SwapPart = Literal["background", "edges", "lighting", "texture"]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
PositiveFraction = Annotated[float, Field(gt=0, le=1, strict=True)]

# For each kind, the keys that it takes, and the one that it needs.
_KEYS: dict[EditKind, tuple[set[str], str | None]] = {
    "overlay": ({"file", "box", "opacity"}, "file"),
    "text": ({"text", "font", "size", "position", "colour", "opacity"}, "text"),
    "background": ({"folder", "against", "colour", "object", "partial"}, None),
    "erase": ({"colour", "object", "partial"}, None),
    "cover": ({"box", "part", "colour"}, None),
    "swap": ({"part"}, "part"),
    "pairs": ({"folder", "partial"}, "folder"),
    "grey": ({"strength"}, None),
    "hue": ({"strength"}, None),
    "brightness": ({"strength"}, None),
    "blur": ({"strength"}, None),
    "noise": ({"strength"}, None),
    "jpeg": ({"strength"}, None),
    "border": ({"strength", "colour"}, None),
    "flip": ({"direction"}, None),
    "zoom": ({"strength"}, None),
    "shift": ({"strength", "direction"}, None),
    "rotate": ({"strength"}, None),
}
# For each kind that takes a `strength`: its default, its least and greatest values, and what it means.
_STRENGTHS: dict[EditKind, tuple[float, float, float, str]] = {
    "grey": (1, 0, 1, "the share of the colour to take away"),
    "hue": (180, -360, 360, "a turn in degrees"),
    "brightness": (0.5, 0, 10, "a factor"),
    "blur": (2, 0, 100, "a standard deviation in pixels"),
    "noise": (0.1, 0, 1, "a standard deviation, as a share of the range from black to white"),
    "jpeg": (10, 1, 100, "the JPEG quality"),
    "border": (0.05, 0, 0.5, "a width, as a share of the shorter side"),
    "zoom": (1.25, 0.5, 4, "a factor"),
    "shift": (0.1, -0.5, 0.5, "a distance to the right or down, as a share of the side"),
    "rotate": (10, -180, 180, "an anticlockwise turn in degrees"),
}


class Edit(Strict):
    """One change to each probe image. Sizes and places refer to the view: the image after its resize and crop."""

    name: Name
    """What rules call it, as their `concept`."""
    kind: EditKind
    file: Name | None = None
    """For `overlay`: a picture in `materials`, usually a PNG with alpha."""
    box: tuple[Fraction, Fraction, Fraction, Fraction] = (0, 0, 1, 1)
    """For `overlay` and `cover`: the left, top, right and bottom, as fractions of the view."""
    part: SwapPart | Literal["subject"] | None = None
    """For `swap`: what is taken from the donor image. For `cover`: `subject`, in place of `box`."""
    opacity: Fraction = 1
    """For `overlay` and `text`: a factor on their alpha."""
    text: Name | None = None
    """For `text`: the line to draw."""
    font: Name | None = None
    """For `text`: a TrueType or OpenType file in `materials`. By default, DejaVu Sans."""
    size: PositiveFraction = 0.1
    """For `text`: the font's size, as a fraction of the view's height."""
    position: tuple[Fraction, Fraction] = (0.5, 0.5)
    """For `text`: its centre, as fractions of the view from the left and from the top."""
    colour: Name | None = None
    """A CSS name or `#rrggbb`. By default white for `text`, black for `border`, the view's mean colour for a
    `cover` with a `box`, and otherwise grey. For `background`, it takes the place of `folder`."""
    folder: Name | None = None
    """A folder in `materials`: of scenes for `background`, or of edited copies for `pairs`."""
    against: Name | None = None
    """For `background`: a second folder of scenes to compare with, instead of the unedited image."""
    object: Annotated[StrictInt, Field(ge=0)] | Name | None = None
    """For `background` and `erase`: a category's name or id, or a PNG mask's pixel value. By default, all."""
    partial: StrictBool = False
    """Leave out the images that have no mask or edited copy, instead of failing."""
    strength: Annotated[float, Field(strict=True)] | None = None
    """For `grey`, the share of colour taken away (1); `hue`, degrees (180); `brightness`, a factor (0.5); `blur`,
    pixels (2); `noise`, a share of the range (0.1); `jpeg`, the quality (10); `border`, a share of the side (0.05);
    `zoom`, a factor (1.25); `shift`, a share of the side (0.1); `rotate`, degrees (10)."""
    direction: Literal["horizontal", "vertical"] = "horizontal"
    """For `flip` and `shift`. A `horizontal` flip swaps left and right."""

    @model_validator(mode="after")
    def _has_the_keys_of_its_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"name", "kind"}
        taken, needed = _KEYS[self.kind]
        if stray := given - taken:
            raise ValueError(f"`{self.kind}` does not take `{min(stray)}`, only `{'`, `'.join(sorted(taken))}`")
        if needed and needed not in given:
            raise ValueError(f"`{self.kind}` needs `{needed}`")
        if self.kind == "background" and bool(self.folder) == bool(self.colour):
            raise ValueError("`background` needs `folder` or `colour`, and not both")
        if self.kind == "cover" and (len(given & {"box", "part"}) != 1 or self.part not in (None, "subject")):
            raise ValueError('`cover` needs `box` or `"part": "subject"`, and not both')
        if self.kind == "swap" and self.part == "subject":
            raise ValueError("the `part` of `swap` is `background`, `edges`, `lighting` or `texture`")
        if self.name.strip() in ("", "*"):
            raise ValueError("give the edit a name other than `*`, by which rules can refer to it")
        if self.strength is not None:
            _, least, greatest, meaning = _STRENGTHS[self.kind]
            if not least <= self.strength <= greatest:
                raise ValueError(f"the `strength` of `{self.kind}` is {meaning}, from {least} to {greatest}")
        left, top, right, bottom = self.box
        if left >= right or top >= bottom:
            raise ValueError("`box` is [left, top, right, bottom], with left less than right and top less than bottom")
        if self.against and self.against == self.folder:
            raise ValueError("`against` must be another folder than `folder`")
        return self

    @property
    def amount(self) -> float:
        """The `strength`, or the kind's default."""
        return _STRENGTHS[self.kind][0] if self.strength is None else self.strength

    @property
    def needs_masks(self) -> bool:
        """Whether it needs to know where the subject is: from the user's `masks`, or else from masks that we make."""
        return self.kind in ("background", "erase") or self.part in ("background", "subject")

    @property
    def needs_materials(self) -> bool:
        return bool(self.file or self.font or self.folder)

    @property
    def variants(self) -> list[str]:
        """The pictures that the model is run on for each image."""
        has_control = self.kind in ("overlay", "text", "erase")
        has_before = self.against or self.kind == "swap"
        return ["after", *(["before"] if has_before else []), *(["control"] if has_control else [])]


def _as_typed(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _each_name_once(edits: list[Edit]) -> list[Edit]:
    for name, count in Counter(_as_typed(edit.name) for edit in edits).items():
        if count > 1:
            raise ValueError(f"{count} edits are named {name!r}; give each its own name")
    return edits


Edits = Annotated[list[Edit], entries(0, 50), AfterValidator(_each_name_once)]
