"""The edits that a job applies to its images."""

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
    """One change to each image. Sizes and positions refer to the image after it is resized and cropped."""

    name: Name
    """A name for the edit. The report shows it, and a rule refers to the edit by giving it as its `concept`."""
    kind: EditKind
    """What the edit does. Each kind takes only some of the other keys."""
    file: Name | None = None
    """For `overlay`: the path in `materials` of the picture to lay over each image, usually a PNG with transparency."""
    box: tuple[Fraction, Fraction, Fraction, Fraction] = (0, 0, 1, 1)
    """For `overlay` and `cover`: the area to change, as `[left, top, right, bottom]` in fractions of the image."""
    part: SwapPart | Literal["subject"] | None = None
    """For `swap`: the part to take from an image of another class. For `cover`: `subject` covers the main object
    instead of a `box`."""
    opacity: Fraction = 1
    """For `overlay` and `text`: the opacity, from 0 (invisible) to 1."""
    text: Name | None = None
    """For `text`: the line of text to draw."""
    font: Name | None = None
    """For `text`: the path in `materials` of a TrueType or OpenType font. By default, DejaVu Sans."""
    size: PositiveFraction = 0.1
    """For `text`: the font size, as a fraction of the image's height."""
    position: tuple[Fraction, Fraction] = (0.5, 0.5)
    """For `text`: where its centre goes, as `[x, y]` in fractions of the image, from the top left."""
    colour: Name | None = None
    """The colour to draw or fill with, as a CSS name or `#rrggbb`. By default it is white for `text`, black for
    `border`, the image's mean colour for a `cover` with a `box`, and otherwise grey. For `background`, give it instead
    of `folder` for a plain background."""
    folder: Name | None = None
    """A folder in `materials`. For `background` it holds the new backgrounds, and for `pairs` your own edited copy of
    each image."""
    against: Name | None = None
    """For `background`: a second folder of backgrounds. The two sets of backgrounds are then compared with each other,
    instead of with the original image."""
    object: Annotated[StrictInt, Field(ge=0)] | Name | None = None
    """For `background` and `erase`: which object in `masks` to keep or erase. Give a category's name or id, or its
    pixel value in a PNG mask. By default, all objects."""
    partial: StrictBool = False
    """For `background`, `erase` and `pairs`: skip the images that have no mask or edited copy, instead of failing the
    job."""
    strength: Annotated[float, Field(strict=True)] | None = None
    """How strong the edit is, with each default in brackets. `grey`: the share of colour removed (1). `hue` (180) and
    `rotate` (10): degrees. `brightness` (0.5) and `zoom` (1.25): a factor. `blur`: the standard deviation in pixels
    (2). `noise`: the standard deviation, where black to white is 1 (0.1). `jpeg`: the quality (10). `border` (0.05) and
    `shift` (0.1): a fraction of the image's side."""
    direction: Literal["horizontal", "vertical"] = "horizontal"
    """For `flip` and `shift`: the direction. A `horizontal` flip swaps left and right."""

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
