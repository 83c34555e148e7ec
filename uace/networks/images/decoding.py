"""Decoding a probe image into the upright RGB picture that both networks see."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from tarfile import TarError
from typing import TypeVar

from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from uace.inputs.archive import Member, is_dicom
from uace.inputs.zips import DAMAGE
from uace.limits import Limits
from uace.networks.images.colours import UNMARKED_BANDS, to_rgb
from uace.networks.images.dicom import decode_dicom, dicom_size
from uace.networks.images.unreadable import DecodingFlag, Unreadable, check_size

# Only these formats are allowed. Pillow supports many more, and runs external programs for some, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_MAX_FILE_BYTES = 500_000_000
# The key of a picture's `info` that holds the EXIF orientation by which decoding turned it.
_TURNED_BY = "uace_orientation"
# The transpose that restores the stored pixels, for each EXIF orientation.
_TURNS_BACK = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_Decoded = TypeVar("_Decoded")
register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def read_bytes(member: Member) -> bytes:
    if member.open is None:
        raise Unreadable("it is a link; pack the file itself, as `tar -h --hard-dereference` does")
    if member.size > _MAX_FILE_BYTES:
        raise Unreadable(f"it is over {_MAX_FILE_BYTES:,} bytes")
    try:
        return member.read()
    except (*DAMAGE, TarError, OSError) as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> Unreadable:
    return Unreadable(f"it is damaged ({ascii(str(error))[1:-1][:150]})")


def pixel_limit(limits: Limits) -> int:
    """Return the most pixels that an image may have. In a user's process, Pillow's own limit holds too."""
    return min(limits.max_pixels, 2 * Image.MAX_IMAGE_PIXELS) if Image.MAX_IMAGE_PIXELS else limits.max_pixels


def picture_of(member: Member, limits: Limits) -> Image.Image:
    return decode(read_bytes(member), limits, member.bit_depth)


def small_picture_of(member: Member, side: int, limits: Limits) -> Image.Image:
    """Return the picture, reduced to fit a square. A JPEG is decoded at down to an eighth of its size."""
    picture = decode_with_traits(read_bytes(member), limits, member.bit_depth, least_side=2 * side)[0]
    picture.thumbnail((side, side))
    return picture


def decode(content: bytes, limits: Limits, bit_depth: int | None = None) -> Image.Image:
    return decode_with_traits(content, limits, bit_depth)[0]


def decode_with_traits(
    content: bytes, limits: Limits, bit_depth: int | None, least_side: int | None = None
) -> tuple[Image.Image, DecodingFlag]:
    if is_dicom(content):
        return decode_dicom(content, limits), DecodingFlag.NONE

    def convert(image: Image.Image) -> tuple[Image.Image, DecodingFlag]:
        picture, traits = to_rgb(image, content, partial(orientation, content), bit_depth)
        picture.info[_TURNED_BY] = image.info[_TURNED_BY]
        return picture, traits

    return decode_as(convert, content, limits, least_side)


def turned_by(picture: Image.Image) -> int:
    """Return the EXIF orientation by which decoding turned a picture upright."""
    return picture.info.get(_TURNED_BY, 1)


def as_stored(picture: Image.Image, turn: int | None = None) -> Image.Image:
    """Undo the EXIF rotation of a decoded picture. For a mask, pass the `turned_by` of the picture that it lies on."""
    back = _TURNS_BACK.get(turn or turned_by(picture))
    return picture if back is None else picture.transpose(back)


def stored_shape(size: tuple[int, int], turn: int) -> tuple[int, int]:
    """Return the size of an upright picture after `as_stored`."""
    return size[::-1] if turn in (5, 6, 7, 8) else size


def decode_with_alpha(content: bytes, limits: Limits) -> Image.Image:
    """Decode a picture that is laid over others, to RGBA."""
    see_through = decode_as(lambda image: image.has_transparency_data and image.convert("RGBA"), content, limits)
    return see_through or decode(content, limits).convert("RGBA")


def stored_size(content: bytes) -> tuple[int, int]:
    """Return an image's width and height from its header, without decoding it."""
    try:
        if is_dicom(content):
            return dicom_size(content)
        return Image.open(io.BytesIO(content), formats=_FORMATS).size
    except MemoryError:
        raise
    except Exception as error:
        raise Unreadable("its header gives no size") from error


def orientation(content: bytes) -> int:
    """Return the EXIF orientation of an image that `decode` can read. It is 1 if the image is stored upright."""
    with suppress(SyntaxError, ValueError, struct.error, UnidentifiedImageError):
        return Image.open(io.BytesIO(content), formats=_FORMATS).getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def is_marked_as_turned(content: bytes) -> bool:
    """Return whether an image's header has an EXIF rotation. Unlike `orientation`, this never decodes a PNG."""
    with suppress(SyntaxError, ValueError, struct.error, OSError):
        header = Image.open(io.BytesIO(content), formats=_FORMATS)
        return "exif" in header.info and header.getexif().get(ExifTags.Base.Orientation) in _TURNS_BACK
    return False


def decode_as(
    convert: Callable[[Image.Image], _Decoded], content: bytes, limits: Limits, least_side: int | None = None
) -> _Decoded:
    """Decode the image, turn it upright, and return `convert(image)`. The image keeps its original mode.

    With `least_side`, the decoder may reduce the image, as long as both sides keep that many pixels.
    """
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        check_size(*image.size, limits)
        if least_side:
            image.draft(None, (least_side, least_side))
        image.load()
        image.info[_TURNED_BY] = 1
        with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore malformed EXIF too.
            image.info[_TURNED_BY] = image.getexif().get(ExifTags.Base.Orientation, 1)
            ImageOps.exif_transpose(image, in_place=True)
        return convert(image)
    except Image.DecompressionBombError as error:
        raise Unreadable("it has more pixels than Pillow allows (PIL.Image.MAX_IMAGE_PIXELS)") from error
    except UnidentifiedImageError as error:
        is_tiff = content.startswith((b"II*", b"MM\0*"))
        raise Unreadable(
            f"it is damaged, or {UNMARKED_BANDS}" if is_tiff else "it is not an image in a supported format"
        ) from error
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # Decoders can raise almost any exception on a damaged file.
        raise _damaged(error) from error
