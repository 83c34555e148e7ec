"""The standard edits, which an audit makes on a sample of the images. Rules refer to them by name."""

from itertools import product

from uace.contract.edits import Edit
from uace.contract.options import Options
from uace.names import place_of
from uace.results.records import StandardEdit

GRID = 3
USUAL_SIDE = 224
# With fewer, a test on a class's own images is seldom significant after the correction for multiple tests.
IMAGES_OF_A_CLASS = 10
_PLACES = (("top left", "top", "top right"), ("left", "middle", "right"), ("bottom left", "bottom", "bottom right"))
# A region's side, as a share of the image's. Regions overlap, since a model still sees a stamp that is partly covered.
_WINDOW = 0.4


def _text(place: str, position: tuple[float, float], size: float, opacity: float) -> StandardEdit:
    edit = Edit(
        name=f"text added at the {place}", kind="text", text="Photo 2817", position=position, size=size, opacity=opacity
    )
    return StandardEdit(edit=edit, facet="artefacts", doing=f"Adding text at the {place}")


def _region(row: int, column: int) -> StandardEdit:
    place = _PLACES[row][column]
    step = (1 - _WINDOW) / (GRID - 1)
    left, top, right, bottom = (round(at * step + more, 3) for more in (0, _WINDOW) for at in (column, row))
    edit = Edit(name=f"{place} covered", kind="cover", box=(left, top, right, bottom))
    return StandardEdit(edit=edit, facet="place", doing=f"Covering the {place} of the image", cell=(row, column))


def _blur(side: int) -> StandardEdit:
    edit = Edit(name="blur added", kind="blur", strength=2 * side / USUAL_SIDE)
    return StandardEdit(edit=edit, facet="image quality", doing="Blurring the image")


BATTERY = [
    _text("top", (0.3, 0.08), 0.09, 1),
    _text("centre", (0.5, 0.5), 0.15, 0.6),
    _text("bottom", (0.7, 0.92), 0.09, 1),
    StandardEdit(
        edit=Edit(name="colour removed", kind="grey"),
        facet="colour",
        context=False,
        doing="Taking the colour away",
    ),
    StandardEdit(
        edit=Edit(name="compression added", kind="jpeg"),
        facet="image quality",
        doing="Compressing the image hard",
    ),
    StandardEdit(
        edit=Edit(name="border added", kind="border"),
        facet="artefacts",
        doing="Adding a border",
    ),
    StandardEdit(
        edit=Edit(name="mirrored", kind="flip"), facet="viewpoint", context=False, doing="Mirroring the image"
    ),
]
BACKGROUND = StandardEdit(
    edit=Edit(name="background removed", kind="background", colour="grey", partial=True),
    facet="setting",
    doing="Making the background plain grey",
)
REGIONS = [_region(row, column) for row, column in product(range(GRID), repeat=2)]


def standard_edits(options: Options, *, has_masks: bool, side: int = USUAL_SIDE) -> dict[str, StandardEdit]:
    """Return the edits that an audit adds to this job, by name. `side` is the size of the model's input, in pixels.

    An edit is left out if the user has one of the same name.
    """
    own = [edit.name for edit in options.edits]
    every = [*BATTERY, _blur(side), *([BACKGROUND] if has_masks else []), *REGIONS] if options.discover else []
    return {entry.edit.name: entry for entry in every if place_of(entry.edit.name, own) is None}
