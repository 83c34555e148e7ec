"""Every kind of edit, by its name in the contract."""

from collections.abc import Callable

from uace.contract.edits import Edit, EditKind
from uace.edits import filters, layers, objects, pairs, swaps
from uace.edits.editor import Editor
from uace.edits.filters import filtering
from uace.inputs.materials import Materials
from uace.limits import Limits

EDITORS: dict[EditKind, Callable[[Edit, Materials, Limits], Editor]] = {
    "overlay": layers.overlay,
    "text": layers.text,
    "background": objects.background,
    "erase": objects.erase,
    "cover": objects.cover,
    "swap": swaps.swap,
    "pairs": pairs.pairs,
    "grey": filtering(filters.grey),
    "hue": filtering(filters.hue),
    "brightness": filtering(filters.brightness),
    "blur": filtering(filters.blur),
    "noise": filtering(filters.noise),
    "jpeg": filtering(filters.jpeg),
    "border": filtering(filters.border, keep_padding=False),
    "flip": filtering(filters.flip, keep_padding=False),
    "zoom": filtering(filters.zoom, keep_padding=False),
    "shift": filtering(filters.shift, keep_padding=False),
    "rotate": filtering(filters.rotate, keep_padding=False),
}
