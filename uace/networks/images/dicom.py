"""Decoding DICOM as a viewer would show it. Tags may identify a patient, so no message quotes from the file."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.limits import Limits
from uace.networks.images.unreadable import Unreadable, check_size

# The deflated transfer syntax. pydicom decompresses such a file whole, with no limit on memory.
_DEFLATED = b"1.2.840.10008.1.2.1.99"


def decode_dicom(content: bytes, limits: Limits) -> Image.Image:
    import pydicom
    from pydicom import pixels

    if _DEFLATED in content:
        raise Unreadable("it is DICOM that is deflated as a whole; save it uncompressed")
    try:
        scan = pydicom.dcmread(io.BytesIO(content))
        if int(scan.get("NumberOfFrames") or 1) > 1 or "SharedFunctionalGroupsSequence" in scan:
            raise Unreadable("it is multi-frame DICOM; save the frames that the model sees as images")
        check_size(scan.Columns, scan.Rows, limits)
        if not pixels.get_decoder(scan.file_meta.TransferSyntaxUID).is_available:
            raise Unreadable("its DICOM compression needs a decoder; install `pylibjpeg[all]` on the workers")
        shades = _shades(pixels.pixel_array(scan), scan)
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


def _shades(stored: NDArray[Any], scan: Any) -> NDArray[np.float64]:
    """Return the displayed intensities, from 0 (black) to 1 (white)."""
    from pydicom import pixels

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, scan)[..., :3]
        return colours / np.iinfo(colours.dtype).max
    if stored.ndim == 3:
        return stored / (2**scan.BitsStored - 1)
    values = pixels.apply_modality_lut(stored, scan)
    if scan.get("VOILUTSequence"):
        shown = pixels.apply_voi_lut(np.rint(values).astype(np.int64), scan)
        black, white = 0.0, 2.0 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth") is not None:
        shown = pixels.apply_voi_lut(values, scan)
        with np.errstate(over="ignore"):
            black, white = pixels.apply_voi_lut(np.array([-1e30, 1e30]), scan)
    else:
        shown, black, white = values, float(values.min()), float(values.max())
    shades = (shown.astype(np.float64) - black) / (white - black or 1)
    is_inverted = scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"
    return 1 - shades if is_inverted else shades
