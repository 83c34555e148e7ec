"""Reading zip and tar archives member by member. No member is ever extracted to a path on disk."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import struct
import tarfile
import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO, NamedTuple

from uace.contract.report import Notice
from uace.errors import UaceError, quote_some
from uace.inputs.image_names import IMAGE_SUFFIXES, checked_path
from uace.inputs.zips import DAMAGE, is_zip, open_zip
from uace.limits import Limits

_DICOM_MAGIC_OFFSET = 128
_OTHER_ENCODING = (
    "The `{part}` archive has names in an encoding that it does not state, such as GBK or Shift JIS, so they may be "
    "garbled: {names}. Pack it with UTF-8 names, as `python -m zipfile -c` does."
)
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini"}
_COMPRESSIONS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_UTF8_FLAG = 0x800
_FILES_AN_IMAGE = 5
_TAR_MAGIC_OFFSET = 257
# The members of a tar share one file position, and several decoding threads read them.
_READING = threading.Lock()


class Span(NamedTuple):
    """The byte range of an archive member within the uploaded file."""

    start: int
    length: int
    is_deflated: bool = False


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None
    """The function that opens the member, or None for a link or a device."""
    has_doubtful_name: bool = False
    """Whether the name is in no known encoding."""
    bit_depth: int | None = None
    """The number of bits in use in a 16-bit image, if the job sets `bit_depth`."""
    locate: Callable[[], Span] | None = None
    """The function that returns the member's byte range. None if there is no such range, as in a compressed tar."""

    def read(self) -> bytes:
        stream = self.open() if self.open else None
        with _READING:
            return stream.read(self.size) if stream else b""

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name.casefold())[1]

    @property
    def is_image(self) -> bool:
        if self.suffix.strip(".0123456789") or self.name.endswith("DICOMDIR"):
            return self.suffix in IMAGE_SUFFIXES
        # Scanners write DICOM files with no extension.
        with suppress(*DAMAGE, tarfile.TarError, OSError):
            return is_dicom(replace(self, size=_DICOM_MAGIC_OFFSET + 4).read())
        return False


def open_range(file: IO[bytes], start: int, size: int) -> IO[bytes]:
    """Open a member that is stored uncompressed in `file`, without moving the file's position."""
    return io.BytesIO(os.pread(file.fileno(), size, start))


def is_dicom(content: bytes) -> bool:
    return content.startswith(b"DICM", _DICOM_MAGIC_OFFSET)


@dataclass(frozen=True)
class Archive:
    images: list[Member]
    """The images, sorted by name so that the order in the archive changes nothing."""
    other_files: list[str]

    @property
    def warnings(self) -> list[Notice]:
        detail = f"Not images, by their extension, and so left out: {quote_some(self.other_files)}."
        ignored = [Notice(code="files_ignored", detail=detail)] if self.other_files else []
        doubt = _doubt_about_names(self.images, "dataset")
        return ignored + ([Notice(code="names_garbled", detail=doubt)] if doubt else [])


def _doubt_about_names(members: list[Member], part: str) -> str:
    names = [member.name for member in members if member.has_doubtful_name]
    return _OTHER_ENCODING.format(part=part, names=quote_some(names, 2)) if names else ""


def decompressor(file: BinaryIO) -> Callable[[BinaryIO], Any] | None:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return next((opener for magic, opener in _COMPRESSIONS.items() if start.startswith(magic)), None)


def is_archive(file: BinaryIO) -> bool:
    file.seek(_TAR_MAGIC_OFFSET)
    return file.read(6) in (b"ustar\0", b"ustar ") or is_zip(file) or decompressor(file) is not None


def read_member(member: Member, part: str) -> bytes:
    """Return the content of a required file. Raise if the file is a link or is damaged."""
    if member.open is None:
        raise _invalid(part, f"holds {member.name!r} as a link. Pack the file itself, as `tar -h` does.")
    try:
        return member.read()
    except (*DAMAGE, tarfile.TarError, OSError) as error:
        raise _invalid(part, f"is damaged at {member.name!r} ({error}). Create it and send it again.") from error


@contextmanager
def open_archive(
    file: BinaryIO, limits: Limits, part: str = "dataset", bit_depth: int | None = None
) -> Iterator[Archive]:
    with open_members(file, limits, part) as members:
        yield select_images(members, limits, part, bit_depth)


@contextmanager
def open_files(file: BinaryIO, limits: Limits, part: str) -> Iterator[list[Member]]:
    """Yield an archive's files of every type, sorted by name."""
    with open_members(file, limits, part) as members:
        _refuse_repeats(members, part)
        yield members


@contextmanager
def open_members(file: BinaryIO, limits: Limits, part: str) -> Iterator[list[Member]]:
    with ExitStack() as stack:
        if is_zip(file):
            members = _zip_members(stack.enter_context(open_zip(file, part, limits)), file, part)
        elif opener := decompressor(file):
            # A compressed stream has no random access, so decompress it into an anonymous temporary file.
            plain = stack.enter_context(TemporaryFile())
            _decompress(opener(file), plain, limits, part)
            members = [replace(member, locate=None) for member in _tar_members(plain, limits, part)]
        else:
            members = _tar_members(file, limits, part)
        members = _without_clutter(members)
        try:
            yield members
        except UaceError as error:
            if error.code in ("image_mismatch", "invalid_examples") and (doubt := _doubt_about_names(members, part)):
                raise UaceError(error.code, f"{error.detail} {doubt}", error.part) from error
            raise


def _zip_span(file: BinaryIO, info: zipfile.ZipInfo) -> Span:
    """Locate a zip member's data, which follows its 30-byte local header, its name and its extra field."""
    name, extras = struct.unpack("<HH", os.pread(file.fileno(), 4, info.header_offset + 26))
    return Span(info.header_offset + 30 + name + extras, info.compress_size, info.compress_type != zipfile.ZIP_STORED)


def _zip_members(archive: zipfile.ZipFile, file: BinaryIO, part: str) -> list[Member]:
    members = []
    for info in archive.infolist():
        name, is_doubtful = info.filename, not info.flag_bits & _UTF8_FLAG
        if is_doubtful:
            with suppress(UnicodeError):  # macOS writes UTF-8 names and leaves the flag unset.
                name, is_doubtful = name.encode("cp437").decode(), False
        if not name.endswith(("/", "\\")):
            opener = partial(archive.open, info)
            locate = partial(_zip_span, file, info)
            members.append(Member(checked_path(name, part), info.file_size, opener, is_doubtful, locate=locate))
    return members


def _decompress(source: IO[bytes], target: IO[bytes], limits: Limits, part: str) -> None:
    while True:
        try:
            chunk = source.read(1 << 20)
        except (*DAMAGE, OSError, lzma.LZMAError) as error:
            raise _invalid(part, f"is damaged or incomplete ({error}). Create it and send it again.") from error
        if not chunk:
            return
        limits.check_limit("max_unpacked_bytes", target.tell() + len(chunk), "bytes or more", part)
        target.write(chunk)


class _BoundedHeader(tarfile.TarInfo):
    """A tar header that refuses a long-name or pax header over 1 MB, which tarfile would read whole at any size."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in b"LKxgX" and self.size > 1 << 20:
            raise tarfile.ReadError("a member's header is over 1 MB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_members(file: BinaryIO, limits: Limits, part: str) -> list[Member]:
    file.seek(0)
    members, unpacked = [], 0
    try:
        archive = tarfile.TarFile(fileobj=file, tarinfo=_BoundedHeader)
        for count, info in enumerate(archive, 1):
            unpacked += info.size
            limits.check_limit("max_images", count // _FILES_AN_IMAGE, "images or more", part)
            limits.check_limit("max_unpacked_bytes", unpacked, "bytes or more", part)
            if not info.isdir():
                opener = partial(archive.extractfile, info) if info.isfile() else None
                is_doubtful = any("\udc80" <= character <= "\udcff" for character in info.name)
                locate = None if info.issparse() else partial(Span, info.offset_data, info.size)
                name = checked_path(info.name, part)
                members.append(Member(name, info.size, opener, is_doubtful, locate=locate))
        # tarfile treats a truncated or damaged header as the end of the archive, which would silently drop images.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends without an end marker")
    except (tarfile.TarError, RecursionError, *DAMAGE) as error:
        raise _invalid(part, f"is not a whole zip or tar ({error}). Pack the images as .zip or .tar.gz.") from error
    return members


def _without_clutter(members: list[Member]) -> list[Member]:
    visible = [member for member in members if not _is_clutter(member.name.rpartition("/")[2])]
    # Files in hidden folders are skipped, except when one such folder, like ~/.cache, contains everything.
    wrapper = posixpath.commonpath([posixpath.dirname(member.name) for member in visible] or [""])
    kept = [member for member in visible if not any(map(_is_clutter, member.name.removeprefix(wrapper).split("/")))]
    return sorted(kept, key=lambda member: member.name)


def select_images(members: list[Member], limits: Limits, part: str, bit_depth: int | None) -> Archive:
    images = [replace(member, bit_depth=bit_depth) for member in members if member.is_image]
    other_files = sorted({member.name for member in members} - {image.name for image in images})
    if not images:
        held = f", only {quote_some(other_files)}" if other_files else ""
        raise _invalid(part, f"holds no images{held}. Pack files that end in .jpg, .png, .webp, .tif or the like.")
    limits.check_limit("max_images", len(images), "images", part)
    _refuse_repeats(images, part)
    return Archive(images, other_files)


def _refuse_repeats(members: list[Member], part: str) -> None:
    if repeated := [name for name, count in Counter(member.name for member in members).items() if count > 1]:
        raise _invalid(part, f"holds {quote_some(repeated)} more than once. Create the archive afresh.")


def _is_clutter(step: str) -> bool:
    return (step.startswith(".") and step != "..") or step.casefold() in _SYSTEM_FILES


def _invalid(part: str, problem: str) -> UaceError:
    return UaceError(f"invalid_{part}", f"The `{part}` archive {problem}", part)
