"""Decoding DICOM as a viewer would show it. Tags may identify a patient, so no message quotes from the file."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.limits import Limits
from uace.networks.images.unreadable import Unreadable, check_size

# The deflated transfer syntax. pydicom decompresses such a file whole, with no limit on memory.
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_PALETTE = ("Red", "Green", "Blue")


def decode_dicom(content: bytes, limits: Limits) -> Image.Image:
    import pydicom

    if _DEFLATED in content:
        raise Unreadable("it is a deflated (compressed) DICOM file; save it uncompressed")
    try:
        scan = pydicom.dcmread(io.BytesIO(content))
        if int(scan.get("NumberOfFrames") or 1) > 1 or "SharedFunctionalGroupsSequence" in scan:
            raise Unreadable("it is multi-frame DICOM; save the frames that the model sees as images")
        check_size(scan.Columns, scan.Rows, limits)
        shades = _shades(_stored_values(scan), scan)
        return Image.fromarray(np.rint(shades.clip(0, 1) * 255).astype(np.uint8)).convert("RGB")
    except (Unreadable, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"it is DICOM with no image that can be read ({type(error).__name__})") from None


def dicom_size(content: bytes) -> tuple[int, int]:
    import pydicom

    if _DEFLATED not in content:
        scan = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True)
        if scan.Columns and scan.Rows:
            return int(scan.Columns), int(scan.Rows)
    raise Unreadable("it is DICOM with no size that can be read")


def _stored_values(scan: Any) -> NDArray[Any]:
    from pydicom import pixels

    syntax = scan.file_meta.TransferSyntaxUID
    decoder = pixels.get_decoder(syntax)
    try:
        return pixels.pixel_array(scan)
    except RuntimeError:
        # A decoder may be there and still not do: Pillow reads JPEG, but not with 12 bits.
        if not any(missing.startswith("pylibjpeg") for missing in decoder.missing_dependencies):
            raise
        raise Unreadable(
            f"no installed decoder reads it as DICOM in {syntax.name[:60]}; install `pylibjpeg[all]` where jobs run"
        ) from None


def _shades(stored: NDArray[Any], scan: Any) -> NDArray[np.float64]:
    """Return the displayed intensities, from 0 (black) to 1 (white)."""
    from pydicom import pixels

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        if "RedPaletteColorLookupTableData" not in scan:  # The palette is stored in segments.
            colours = pixels.apply_color_lut(stored, scan)[..., :3]
            return colours / np.iinfo(colours.dtype).max
        tables = [scan[f"{colour}PaletteColorLookupTableData"].value for colour in _PALETTE]
        return _look_up(stored, scan.RedPaletteColorLookupTableDescriptor, tables, scan)
    if stored.ndim == 3:
        return stored / (2**scan.BitsStored - 1)
    values = pixels.apply_modality_lut(stored, scan).astype(np.float64)
    is_padding = np.zeros(stored.shape, bool)
    if scan.get("VOILUTSequence"):
        table = scan.VOILUTSequence[0]
        shades = _look_up(np.rint(values), table.LUTDescriptor, [table.LUTData], scan)[..., 0]
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth") is not None:
        with np.errstate(over="ignore"):
            black, white = pixels.apply_voi_lut(np.array([-1e30, 1e30]), scan)
        shades = (pixels.apply_voi_lut(values, scan) - black) / (white - black or 1)
    else:
        is_padding = _is_padding(stored, scan)
        measured = values if is_padding.all() else values[~is_padding]
        shades = (values - measured.min()) / (np.ptp(measured) or 1)
    is_inverted = scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"
    return np.where(is_padding, 0, 1 - shades if is_inverted else shades)


def _look_up(values: NDArray[Any], descriptor: Sequence[int], tables: list[Any], scan: Any) -> NDArray[np.float64]:
    """Map values through lookup tables to intensities from 0 to 1, (H, W, tables).

    pydicom's own functions overflow on more than 256 entries of 8 bits. Scanners often declare more bits than their
    entries use, so white is the top of the smallest usual depth that holds every entry.
    """
    count, first, declared = descriptor
    count = count % 2**16 or 2**16
    word = "<u2" if scan.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    columns = []
    for table in tables:
        words = np.frombuffer(table, word) if isinstance(table, bytes) else np.array(table, np.uint16, ndmin=1)
        columns.append((words if len(words) >= count else words.astype("<u2").view(np.uint8))[:count])
    entries = np.column_stack(columns)
    bits = min(depth for depth in (8, 10, 12, 14, 16, declared) if int(entries.max()).bit_length() <= depth)
    return entries[np.clip(values.astype(np.int64) - first, 0, count - 1)] / (2**bits - 1)


def _is_padding(stored: NDArray[Any], scan: Any) -> NDArray[np.bool_]:
    """Return which pixels only fill the frame, as around the circle of a CT slice."""
    if (value := scan.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    limit = scan.get("PixelPaddingRangeLimit")
    # Scanners write -2000 as 63536 too. The cast makes them one value.
    ends = np.array([value, value if limit is None else limit]).astype(stored.dtype)
    return (ends.min() <= stored) & (stored <= ends.max())
