"""Every kind of edit, by its name in the contract."""

from collections.abc import Callable

from uace.contract.edits import Edit, EditKind
from uace_service.formats.materials import Materials
from uace_service.settings import Settings
from uace_workers.edits import filters, layers, objects, pairs
from uace_workers.edits.editor import Editor
from uace_workers.edits.filters import filtering

EDITORS: dict[EditKind, Callable[[Edit, Materials, Settings], Editor]] = {
    "overlay": layers.overlay,
    "text": layers.text,
    "background": objects.background,
    "erase": objects.erase,
    "cover": filtering(filters.cover),
    "pairs": pairs.pairs,
    "grey": filtering(filters.grey),
    "hue": filtering(filters.hue),
    "brightness": filtering(filters.brightness),
    "blur": filtering(filters.blur),
    "noise": filtering(filters.noise),
    "jpeg": filtering(filters.jpeg),
    "border": filtering(filters.border, keep_padding=False),
    "flip": filtering(filters.flip, keep_padding=False),
}
