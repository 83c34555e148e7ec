"""Converting images of any bit depth and any channels to 8-bit RGB."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from uace.networks.images.unreadable import DecodingFlag, Unreadable

_PNG_DEPTH_OFFSET = 24
_JPEG_2000_DEPTH_OFFSET = 42
UNMARKED_BANDS = "it is a TIFF whose bands are not marked as grey or RGB; save it as grey or RGB"
_SAMPLES = ExifTags.Base.SamplesPerPixel
_BITS, _PLANES = ExifTags.Base.BitsPerSample, ExifTags.Base.PlanarConfiguration


def to_rgb(
    image: Image.Image, content: bytes, turn: Callable[[], int], bit_depth: int | None
) -> tuple[Image.Image, DecodingFlag]:
    """Convert the upright `image`, decoded from `content`, to 8-bit RGB. Return it with flags for any assumptions.

    `turn` is a function that returns the file's EXIF orientation.
    """
    tags, traits = getattr(image, "tag_v2", {}), DecodingFlag.NONE
    bits, is_tiff = _stored_bits(image, content), image.format == "TIFF"
    if tags.get(_SAMPLES, 1) > len(image.getbands()):
        if image.mode not in ("RGB", "RGBA", "CMYK"):
            raise Unreadable(UNMARKED_BANDS)
        traits = DecodingFlag.BAND_DROPPED
    if image.mode == "F":
        if not 0 <= (pixels := np.asarray(image)).min() <= pixels.max() <= 1:
            raise Unreadable("its pixels are not within 0 to 1; save it with 8 or 16 bits")
        return Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).convert("RGB"), traits
    if image.mode.startswith("I"):  # `convert` would clip these at 255, to white.
        pixels, traits = _eight_bits(np.asarray(image), bit_depth or (12 if bits == 12 else None))
        is_negative = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        return Image.fromarray(255 - pixels if is_negative else pixels).convert("RGB"), traits
    if image.mode in ("RGB", "RGBA") and (bits == 16 or (is_tiff and image.mode == "RGBA")):
        # Decode again with imagecodecs: Pillow keeps only each band's upper byte, and may divide by the fourth band.
        bands = _bands(image, content, tags.get(_PLANES) == 2)
        colours, extra = np.split(bands, [1 if bands.shape[2] == 2 else 3], axis=2)
        if image.mode == "RGBA" and _is_a_measurement(extra[..., 0]):
            traits = DecodingFlag.BAND_DROPPED
        if bits == 16:
            colours, depth = _eight_bits(colours, bit_depth)
            return _upright(colours, turn()), traits | depth
        if DecodingFlag.BAND_DROPPED in traits:
            return _upright(colours, turn()), traits
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if _is_a_measurement(np.asarray(image.getchannel("A"))):
            traits = DecodingFlag.BAND_DROPPED
    # This drops any alpha and keeps the colours under it, as the loaders of torchvision, timm and OpenCV do.
    return image.convert("RGB"), traits


def _stored_bits(image: Image.Image, content: bytes) -> int:
    """Return the file's bits per channel, which Pillow does not expose."""
    match image.format:
        case "PNG":
            return content[_PNG_DEPTH_OFFSET]
        case "JPEG2000":
            return content[content.index(b"\xff\x4f\xff\x51") + _JPEG_2000_DEPTH_OFFSET] % 128 + 1
        case "PPM":
            return 16 if re.match(rb"P6(\s+(#.*\s+)*\d+){2}\s+65535\s", content[:1000]) else 8
    return int(np.max(getattr(image, "tag_v2", {}).get(_BITS, 8)))


def _bands(image: Image.Image, content: bytes, is_planar: bool) -> NDArray[Any]:
    import imagecodecs

    if image.format == "PPM":
        start = content.index(b"65535") + 6
        return np.frombuffer(content, ">u2", 3 * image.width * image.height, start).reshape(image.height, -1, 3)
    decoders = {"TIFF": imagecodecs.tiff_decode, "PNG": imagecodecs.png_decode, "JPEG2000": imagecodecs.jpeg2k_decode}
    bands = decoders[str(image.format)](content)
    return np.moveaxis(bands, 0, 2) if is_planar else bands


def _is_a_measurement(band: NDArray[Any]) -> bool:
    """Return whether a fourth band looks like data, such as infrared. Real alpha is mostly opaque or transparent."""
    is_opaque = band == np.iinfo(band.dtype).max
    return bool(np.count_nonzero(band[~is_opaque]) > np.count_nonzero(is_opaque))


def _eight_bits(pixels: NDArray[Any], bit_depth: int | None) -> tuple[NDArray[np.uint8], DecodingFlag]:
    full_scale, peak = 2 ** (bit_depth or 16) - 1, int(pixels.max())
    if pixels.min() < 0 or peak > full_scale:
        remedy = "correct `bit_depth`" if bit_depth else "save it with 8 or 16 bits"
        raise Unreadable(f"its pixels are not within 0 to {full_scale}; {remedy}")
    if not bit_depth and 0 < peak < 2**12:
        raise Unreadable(
            "it is black when read as 16-bit, and may be 8-bit, 10-bit or 12-bit data; set the option `bit_depth`"
        )
    traits = DecodingFlag.NONE if bit_depth or not peak else DecodingFlag.DIM if peak < 2**14 else DecodingFlag.BRIGHT
    return np.rint(pixels / np.float32(full_scale) * 255).astype(np.uint8), traits


def _upright(colours: NDArray[np.uint8], turn: int) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(np.broadcast_to(colours, (*colours.shape[:2], 3))))
    image.getexif()[ExifTags.Base.Orientation] = turn
    return ImageOps.exif_transpose(image)
