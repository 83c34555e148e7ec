"""Opening an untrusted zip file. Datasets, activations files and checkpoints can all be zips."""

import zipfile
import zlib
from typing import BinaryIO

from uace.errors import UaceError
from uace.limits import Limits

# What reading a damaged archive can raise.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)
_DIRECTORY_BYTES_AN_IMAGE = 400


def is_zip(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def open_zip(file: BinaryIO, part: str, limits: Limits) -> zipfile.ZipFile:
    """Open a zip and check the sizes that it declares. Reading a member never goes past its declared size."""
    try:
        # ZipFile would load a central directory of any size, and has no public way to check the size first.
        end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if end:
            entries = end[zipfile._ECD_SIZE] // _DIRECTORY_BYTES_AN_IMAGE  # type: ignore[attr-defined]
            limits.check_limit("max_images", entries, "files or more", part)
        archive = zipfile.ZipFile(file)
    except (*DAMAGE, OSError) as error:
        detail = f"The `{part}` part is a damaged or incomplete zip ({error}). Create it and send it again."
        raise UaceError(f"invalid_{part}", detail, part) from error
    members = archive.infolist()
    limits.check_limit("max_unpacked_bytes", sum(m.file_size for m in members), "bytes unpacked", part)
    if any(member.flag_bits & 1 for member in members):
        raise UaceError(f"invalid_{part}", f"The `{part}` zip has a password. Create it without one.", part)
    # Python decompresses the other methods with no limit on memory.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        detail = f"The `{part}` zip uses a rare compression method. Create it with Deflate, the usual one."
        raise UaceError(f"invalid_{part}", detail, part)
    return archive
