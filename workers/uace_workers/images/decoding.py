"""Decoding a probe image into the upright RGB picture that both networks see."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from tarfile import TarError

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from uace_service.formats.archive import Member
from uace_service.formats.zips import DAMAGE
from uace_service.settings import Settings

# Pillow knows many more, and hands some (EPS) to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_MAX_FILE_BYTES = 500_000_000
# Resizing the short side of a thinner strip would make a huge picture.
_MAX_ASPECT_RATIO = 200


class Unreadable(Exception):
    """An image cannot be used and is skipped. The message says why."""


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


def decode(content: bytes, settings: Settings) -> Image.Image:
    return decode_as(_to_rgb, content, settings)


def decode_with_alpha(content: bytes, settings: Settings) -> Image.Image:
    """Decode a picture that is laid over others, to RGBA."""
    return decode_as(
        lambda image: (image if image.has_transparency_data else _to_rgb(image)).convert("RGBA"), content, settings
    )


def orientation(content: bytes) -> int:
    """Return the EXIF orientation of an image that `decode` can read. It is 1 if the image is stored upright."""
    with suppress(SyntaxError, ValueError, struct.error):
        return Image.open(io.BytesIO(content), formats=_FORMATS).getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def decode_as(convert: Callable[[Image.Image], Image.Image], content: bytes, settings: Settings) -> Image.Image:
    """Return what `convert` makes of the upright picture, which it gets in the mode in which it was saved."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        width, height = image.size
        if width * height > settings.max_pixels:
            raise Unreadable(f"{width} × {height} is over {settings.max_pixels:,} pixels (UACE_MAX_PIXELS)")
        if max(width, height) > _MAX_ASPECT_RATIO * min(width, height):
            raise Unreadable(f"{width} × {height} is too thin a strip")
        image.load()
        with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore malformed EXIF too.
            ImageOps.exif_transpose(image, in_place=True)
        return convert(image)
    except Image.DecompressionBombError as error:
        raise Unreadable("it has more pixels than Pillow allows (PIL.Image.MAX_IMAGE_PIXELS)") from error
    except UnidentifiedImageError as error:
        raise Unreadable("it is not an image in a supported format") from error
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        raise _damaged(error) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # `convert` would clip these at 255, to white.
        full_scale = 1 if image.mode == "F" else 65535
        pixels = np.asarray(image) / np.float32(full_scale)
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise Unreadable(f"its pixels are not within 0 to {full_scale}; save it with 8 or 16 bits")
        if full_scale > 1 and 0 < pixels.max() < 4096 / full_scale:
            raise Unreadable("it is black as 16-bit, and may be 8-bit or 12-bit data; scale it to the full range")
        image = Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
    elif image.has_transparency_data:
        # The colour under a transparent pixel is whatever the last editor left there.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
