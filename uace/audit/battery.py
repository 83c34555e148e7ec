"""The standard edits, which an audit makes on a sample of the images. Rules refer to them by name."""

from itertools import product

from uace.contract.edits import Edit, SwapPart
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
SUBJECT_HIDDEN = "subject hidden"
# What stands in for the subject if there are no masks.
_MIDDLE = (0.125, 0.125, 0.875, 0.875)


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


def _swap(part: SwapPart, facet: str, *, context: bool = True) -> StandardEdit:
    edit = Edit(name=f"{part} swapped", kind="swap", part=part)
    return StandardEdit(edit=edit, facet=facet, context=context, doing=f"Swapping the {part}")


def _subject_hidden(*, has_subjects: bool) -> StandardEdit:
    if has_subjects:
        edit = Edit(name=SUBJECT_HIDDEN, kind="cover", part="subject")
    else:
        edit = Edit(name=SUBJECT_HIDDEN, kind="cover", box=_MIDDLE, colour="grey")
    doing = f"With the {'subject' if has_subjects else 'middle of the image'} hidden"
    return StandardEdit(edit=edit, facet="setting", doing=doing, hides_subject=True)


def _image_quality(side: int) -> list[StandardEdit]:
    """Blur and compression, as images ordinarily have them and as harsh tests. Honest models react to the latter."""
    pixel = side / USUAL_SIDE
    return [
        StandardEdit(edit=edit, facet="image quality", context=is_ordinary, doing=doing)
        for edit, is_ordinary, doing in (
            (Edit(name="slight blur added", kind="blur", strength=0.7 * pixel), True, "Blurring the image slightly"),
            (
                Edit(name="slight compression added", kind="jpeg", strength=70),
                True,
                "Saving the image as an ordinary JPEG",
            ),
            (Edit(name="blur added", kind="blur", strength=2 * pixel), False, "Blurring the image heavily"),
            (Edit(name="compression added", kind="jpeg"), False, "Compressing the image heavily"),
        )
    ]


_FOR_ANY_JOB = [
    _swap("background", "setting"),
    _swap("edges", "framing"),
    # These two may be the subject's own, as a red bird's colour is. A cast or grain shows in the first two as well.
    _swap("lighting", "lighting", context=False),
    _swap("texture", "image quality", context=False),
    _text("top", (0.3, 0.08), 0.09, 1),
    _text("centre", (0.5, 0.5), 0.15, 0.6),
    _text("bottom", (0.7, 0.92), 0.09, 1),
    StandardEdit(edit=Edit(name="zoomed in", kind="zoom"), facet="framing", doing="Zooming in by a quarter"),
    StandardEdit(edit=Edit(name="border added", kind="border"), facet="artefacts", doing="Adding a border"),
    StandardEdit(
        edit=Edit(name="colour removed", kind="grey"),
        facet="colour",
        context=False,
        doing="Converting the image to greyscale",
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
_REGIONS = [_region(row, column) for row, column in product(range(GRID), repeat=2)]


def standard_edits(
    options: Options, *, has_masks: bool, has_subjects: bool = True, side: int = USUAL_SIDE
) -> dict[str, StandardEdit]:
    """Return the edits that an audit adds to this job, by name. An edit of the user's replaces one of its name.

    `has_masks` says whether the user sent masks, and `has_subjects` whether the job has any, sent or made. `side` is
    the size of the model's input, in pixels.
    """
    if not options.discover:
        return {}
    own = [edit.name for edit in options.edits]
    every = [*_FOR_ANY_JOB, *_image_quality(side), _subject_hidden(has_subjects=has_subjects), *_REGIONS]
    if has_masks:
        every.append(BACKGROUND)
    return {entry.edit.name: entry for entry in every if place_of(entry.edit.name, own) is None}
