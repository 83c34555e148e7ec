"""Uploaded files and the cache, kept by owner and content in a folder or an S3 bucket."""

import fcntl
import io
import logging
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import BinaryIO

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from uace.contract import artifact_ids
from uace.errors import UaceError
from uace.settings import Settings
from uace.storage.permissions import PrivateFolder, data_folder, storage_folder
from uace.storage.room import check_room, is_full_disk

_S3_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
# By default a whole download must end within 30 s. Here it only has to make progress. These are set as environment
# variables, because `client_options` would discard the environment's HTTP and proxy settings.
_S3_TIMEOUTS = {"AWS_TIMEOUT": "1day", "AWS_READ_TIMEOUT": "60s"}
# Byte ranges are fetched in one request if the gap between them, such as an archive's header, is at most this.
_S3_GAP = 4096
# The storage prefix, followed by owner and job, for copies of images that a shard cannot read by byte range.
SHARD_IMAGES = "shards"
log = logging.getLogger(__name__)


def identify(file: BinaryIO) -> tuple[str, int]:
    """Return the file's artifact id and size."""
    return artifact_ids.artifact_id(file), file.seek(0, os.SEEK_END)


def key_of(owner: str, artifact_id: str) -> str:
    return f"artifacts/{owner}/{artifact_id.removeprefix('sha256:')}"


@contextmanager
def blob_errors() -> Iterator[None]:
    """Raise a full disk or an unreachable bucket as a `UaceError`."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        detail = "The server's disk is full. Delete old jobs, or ask the operator to free space, and try again."
        raise UaceError("storage_full", detail) from error
    except BaseError as error:
        log.warning("The file storage failed: %s", error)
        remedy = "Ask the operator." if why_refused(error) else "Try again later."
        detail = f"The file storage {why_refused(error) or 'did not answer'}. {remedy}"
        raise UaceError("storage_unavailable", detail) from error


def why_refused(error: Exception) -> str | None:
    """Return why the bucket rejected a request, as part of a sentence, or None if it did not answer."""
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or "403 Forbidden" in str(error):
        return "refuses the service's credentials"
    return "is in another region than the service is set to" if "redirect" in str(error).lower() else None


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    written: float
    """When the file was last written, in seconds since the epoch."""


class Folder:
    def __init__(self, root: Path, within: PrivateFolder, settings: Settings) -> None:
        """`within` is `root` or a folder above it, whose permissions keep other users out."""
        self._root = root
        self._incoming = root / "incoming"
        self._within = within
        self._settings = settings
        within.restrict()

    def put(self, key: str, file: BinaryIO) -> None:
        """Store the file under `key`. The write is atomic, and is synced to disk before a database row refers to it."""
        target = self._root / key
        for folder in (target.parent, self._incoming):
            self._within.make_folder(folder)
        check_room(self._incoming, file.seek(0, os.SEEK_END), self._settings)
        file.seek(0)
        with NamedTemporaryFile(dir=self._incoming, delete=False) as partial:
            try:
                fcntl.flock(partial, fcntl.LOCK_EX)  # Tells `sweep` that the writer is still alive.
                shutil.copyfileobj(file, partial, 1 << 20)
                partial.flush()
                os.fsync(partial.fileno())
                Path(partial.name).chmod(0o640)
                Path(partial.name).replace(target)
            finally:
                Path(partial.name).unlink(missing_ok=True)

    def open(self, key: str) -> BinaryIO:
        return (self._root / key).open("rb")

    def read(self, key: str, length: int) -> bytes:
        """Read the first `length` bytes of the file under `key`."""
        with self.open(key) as file:
            return file.read(length)

    def read_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read each (start, length) of the file under `key`."""
        with self.open(key) as file:
            return [os.pread(file.fileno(), length, start) for start, length in ranges]

    def entries(self, prefix: str, start_of_name: str = "") -> list[Entry]:
        found = []
        for folder, _, names in os.walk(self._root / prefix):
            for name in (name for name in names if name.startswith(start_of_name)):
                with suppress(FileNotFoundError):
                    status = (path := Path(folder, name)).stat()
                    found.append(Entry(path.relative_to(self._root).as_posix(), status.st_size, status.st_mtime))
        return found

    def exists(self, key: str) -> bool:
        return (self._root / key).is_file()

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def free_bytes(self) -> float:
        disk = shutil.disk_usage(self._root)
        return disk.free if disk.total else math.inf  # Some network file systems report no size.

    def check_readable(self) -> None:
        self._within.make_folder(self._incoming)
        os.scandir(self._incoming).close()

    def check(self) -> None:
        """Raise unless a file can be stored. An empty file would prove nothing, since it fits on a full disk."""
        self.check_readable()
        check_room(self._incoming, 0, self._settings)
        with TemporaryFile(dir=self._incoming) as file:
            file.write(os.urandom(4096))

    def sweep(self) -> None:
        """Delete the partly written files that killed processes left behind."""
        for path in self._incoming.glob("*"):
            with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as partial:
                if time.time() - path.stat().st_mtime > 10:  # A younger one may not be locked yet.
                    fcntl.flock(partial, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()


class Bucket:
    """Files in an S3 bucket. Credentials and the endpoint come from the usual `AWS_*` variables."""

    def __init__(self, url: str, region: str | None = None) -> None:
        for name, value in _S3_TIMEOUTS.items():
            os.environ.setdefault(name, value)
        config = {"region": region} if region else {}
        self._store = S3Store.from_url(url, config=config, retry_config=_S3_RETRIES)  # type: ignore[arg-type]

    def put(self, key: str, file: BinaryIO) -> None:
        file.seek(0)
        self._store.put(key, iter(lambda: file.read(1 << 23), b""), max_concurrency=4)

    def open(self, key: str) -> BinaryIO:
        """Download the file to an anonymous temporary file, so that no crash can leave it behind."""
        copy = TemporaryFile()  # noqa: SIM115
        try:
            for chunk in self._store.get(key).stream():
                copy.write(chunk)
            copy.seek(0)
        except BaseException:
            copy.close()
            raise
        return copy

    def read(self, key: str, length: int) -> bytes:
        return bytes(self._store.get_range(key, start=0, length=length)) if length else b""

    def read_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        starts, lengths = ([pair[at] for pair in ranges if pair[1]] for at in (0, 1))  # S3 has no empty range.
        found = iter(self._store.get_ranges(key, starts=starts, lengths=lengths, coalesce=_S3_GAP) if starts else ())
        return [bytes(next(found)) if length else b"" for _, length in ranges]

    def entries(self, prefix: str, start_of_name: str = "") -> list[Entry]:
        listed = self._store.list(prefix).collect()
        listed = [item for item in listed if item["path"].rpartition("/")[2].startswith(start_of_name)]
        return [Entry(item["path"], item["size"], item["last_modified"].timestamp()) for item in listed]

    def size(self, key: str) -> int:
        return self._store.head(key)["size"]

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return self.size(key) >= 0
        return False

    def delete(self, key: str) -> None:
        self._store.delete(key)

    def free_bytes(self) -> float:
        return math.inf

    def check_readable(self) -> None:
        self._store.list_with_delimiter()

    def check(self) -> None:
        self.check_readable()
        self.put("incoming/check", io.BytesIO(b"check"))
        self.delete("incoming/check")

    def sweep(self) -> None:
        """Do nothing: unfinished multipart uploads are left to the bucket's lifecycle rule."""


Blobs = Folder | Bucket


def copied_bytes(blobs: Blobs, owner: str) -> int:
    """Return the size of the images that the owner's split jobs have copied."""
    return sum(entry.size for entry in blobs.entries(f"{SHARD_IMAGES}/{owner}"))


def open_blobs(settings: Settings) -> Blobs:
    url = settings.storage_url
    if url is None:
        return Folder(settings.data_dir / "files", data_folder(settings.data_dir), settings)
    if url.startswith("s3://"):
        return Bucket(url)
    if "://" in url.removeprefix("file://"):
        raise UaceError("invalid_settings", "UACE_STORAGE_URL must be a folder or an s3:// URL.")
    root = Path(url.removeprefix("file://"))
    return Folder(root, storage_folder(root), settings)
