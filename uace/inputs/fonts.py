"""The font of a `text` edit."""

import io
from importlib.metadata import distribution
from pathlib import Path

from uace.contract.edits import Edit
from uace.errors import UaceError, quote_some
from uace.inputs.archive import read_member
from uace.inputs.materials import Materials, invalid_materials

_DEJAVU_SANS = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_MOST_BYTES = 200_000_000


def read_font(edit: Edit, materials: Materials) -> bytes:
    """Return the font file's content. Raise if the font lacks a character of the text, which would draw as a box."""
    from fontTools.ttLib import TTFont  # Imported late, so that the API loads these only for a `text` edit.
    from PIL import ImageFont

    if edit.font is None:
        content = Path(str(distribution("matplotlib").locate_file(_DEJAVU_SANS))).read_bytes()
    elif (member := materials.file(edit.font)).size > _MOST_BYTES:
        raise invalid_materials(f"The font {edit.font!r} is over {_MOST_BYTES:,} bytes. Send a smaller one.")
    else:
        content = read_member(member, "materials")
    try:
        ImageFont.truetype(io.BytesIO(content))
        glyphs = TTFont(io.BytesIO(content), fontNumber=0, lazy=True).getBestCmap() or {}
    except Exception as error:  # fontTools can raise almost any exception on a damaged file.
        raise invalid_materials(f"{edit.font!r} is not a readable font ({error}). Send a .ttf or .otf.") from error
    if lacking := [character for character in dict.fromkeys(edit.text or "") if ord(character) not in glyphs]:
        detail = (
            f"The font {edit.font or 'DejaVu Sans'!r} lacks {quote_some(lacking)}, which the edit {edit.name!r} draws. "
            "Put a font that has them in `materials`, and name it as `font`."
        )
        raise UaceError("invalid_options", detail, "options")
    return content
