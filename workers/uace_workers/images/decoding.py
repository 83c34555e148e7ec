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

from uace_service.formats.archive import Member, is_dicom
from uace_service.formats.zips import DAMAGE
from uace_service.settings import Settings
from uace_workers.images.colours import UNMARKED_BANDS, to_rgb
from uace_workers.images.dicom import decode_dicom
from uace_workers.images.unreadable import Trait, Unreadable, check_size

# Pillow knows many more, and hands some (EPS) to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_MAX_FILE_BYTES = 500_000_000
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


def pixel_limit(settings: Settings) -> int:
    """Return the most pixels that an image may have. In a user's process, Pillow's own limit holds too."""
    return min(settings.max_pixels, 2 * Image.MAX_IMAGE_PIXELS) if Image.MAX_IMAGE_PIXELS else settings.max_pixels


def picture_of(member: Member, settings: Settings) -> Image.Image:
    return decode(read_bytes(member), settings, member.bit_depth)


def decode(content: bytes, settings: Settings, bit_depth: int | None = None) -> Image.Image:
    return decode_with_traits(content, settings, bit_depth)[0]


def decode_with_traits(content: bytes, settings: Settings, bit_depth: int | None) -> tuple[Image.Image, Trait]:
    if is_dicom(content):
        return decode_dicom(content, settings), Trait.NONE
    return decode_as(lambda image: to_rgb(image, content, partial(orientation, content), bit_depth), content, settings)


def decode_with_alpha(content: bytes, settings: Settings) -> Image.Image:
    """Decode a picture that is laid over others, to RGBA."""
    see_through = decode_as(lambda image: image.has_transparency_data and image.convert("RGBA"), content, settings)
    return see_through or decode(content, settings).convert("RGBA")


def orientation(content: bytes) -> int:
    """Return the EXIF orientation of an image that `decode` can read. It is 1 if the image is stored upright."""
    with suppress(SyntaxError, ValueError, struct.error, UnidentifiedImageError):
        return Image.open(io.BytesIO(content), formats=_FORMATS).getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def decode_as(convert: Callable[[Image.Image], _Decoded], content: bytes, settings: Settings) -> _Decoded:
    """Return what `convert` makes of the upright picture, which it gets in the mode in which it was saved."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        check_size(*image.size, settings)
        image.load()
        with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore malformed EXIF too.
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
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        raise _damaged(error) from error
