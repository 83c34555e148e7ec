"""Images in Parquet shards, as Hugging Face's datasets store them: a column of `bytes` and `path`."""

import io
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO

from uace.errors import UaceError, quote_some
from uace.inputs.archive import Member, open_range
from uace.inputs.image_names import checked_path
from uace.inputs.table import LABEL_HEADINGS, heading
from uace.inputs.zips import DAMAGE
from uace.limits import Limits

_ROWS_A_READ = 16
# Parquet has no file names to compare a column with. These columns name an image that has no `path` of its own.
_NAME_COLUMNS = ("image", "file_name", "filename", "image_name", "image_path", "file", "path", "image_id")


@dataclass
class Shards:
    images: list[Member] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    """Each image's name, under `image`, and its other columns."""
    value_names: dict[str, list[str]] = field(default_factory=dict)


def is_parquet(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) == b"PAR1"


@contextmanager
def open_shards(shards: Sequence[BinaryIO | Member], limits: Limits, part: str) -> Iterator[Shards]:
    """Unpack the images into one anonymous temporary file, from which they can be read in any order."""
    import pyarrow  # Imported late, because the API never needs it.

    found, places = Shards(), []
    with TemporaryFile() as unpacked:
        try:
            for shard in shards:
                with _seekable(shard) as file:
                    for content, record in _rows(file, found, limits, part):
                        places.append((unpacked.tell(), len(content)))
                        limits.check_limit("max_unpacked_bytes", sum(places[-1]), "bytes or more", part)
                        unpacked.write(content)
                        found.records.append(record)
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError, *DAMAGE) as error:
            raise _invalid(part, f"is damaged or incomplete ({str(error)[:200]}). Send it again.") from error
        if not places:
            raise _invalid(part, "has no rows.")
        unpacked.flush()
        paths = [checked_path(str(record["image"] or ""), part) for record in found.records]
        names = paths if all(paths) and len(set(paths)) == len(paths) else [f"row {at}" for at in range(len(paths))]
        for name, record, (start, size) in zip(names, found.records, places, strict=True):
            record["image"] = name
            found.images.append(Member(name, size, partial(open_range, unpacked, start, size)))
        yield found


@contextmanager
def _seekable(shard: BinaryIO | Member) -> Iterator[IO[bytes]]:
    if not isinstance(shard, Member):
        yield shard
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj((shard.open and shard.open()) or io.BytesIO(), copy)
        yield copy


def _rows(file: IO[bytes], found: Shards, limits: Limits, part: str) -> Iterator[tuple[bytes, dict[str, Any]]]:
    from pyarrow import parquet

    shard = parquet.ParquetFile(file, buffer_size=1 << 20)
    limits.check_limit("max_images", len(found.records) + shard.metadata.num_rows, "images or more", part)
    groups = map(shard.metadata.row_group, range(shard.num_row_groups))
    limits.check_limit("max_unpacked_bytes", sum(group.total_byte_size for group in groups), "bytes unpacked", part)
    schema = shard.schema_arrow
    pictures = [column.name for column in schema if _holds_files(column.type)]
    column = next((name for name in pictures if name in ("image", "img") or len(pictures) == 1), None)
    if column is None:
        raise _invalid(part, f"needs one column of images, or one named `image`. It has {quote_some(schema.names)}.")
    names = _value_names(schema)
    if found.records and names != found.value_names:
        raise _invalid(part, "has shards whose labels have different names. Send the shards of one dataset.")
    found.value_names = names
    others = [
        entry.name
        for entry in schema
        if entry.name not in pictures
        and (_is_plain(entry.type) or entry.name in names or heading(entry.name) in LABEL_HEADINGS)
    ]
    for batch in shard.iter_batches(_ROWS_A_READ, columns=[column, *others], use_threads=False):
        for record in batch.to_pylist():
            image = record.pop(column)
            content, path = (image["bytes"], image.get("path")) if isinstance(image, dict) else (image, None)
            if content is None and path:
                raise _invalid(part, f"has the path of {str(path)[:120]!r}, but not its bytes. Embed the images.")
            path = path or next((record.pop(key) for key in _NAME_COLUMNS if key in record), None)
            record |= {key: _named(record[key], names[key]) for key in names.keys() & record.keys()}
            yield content or b"", record | {"image": path}


def _holds_files(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return types.is_binary(kind) or types.is_large_binary(kind)


def _is_plain(kind: Any) -> bool:
    """Return whether a column holds numbers or text."""
    from pyarrow import types

    kind = kind.value_type if types.is_dictionary(kind) else kind
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_string, types.is_large_string
    return any(test(kind) for test in tests)


def _value_names(schema: Any) -> dict[str, list[str]]:
    """Return the names that `datasets` records for each column that is a `ClassLabel`, or a list of them."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and isinstance(inner.get("names"), list):
                found[column] = list(map(str, inner["names"]))
    return found


def _named(value: Any, names: Sequence[str]) -> Any:
    """Replace a `ClassLabel`'s index by its name. The index -1 means that the row has no label."""
    if isinstance(value, list):
        return [_named(entry, names) for entry in value]
    if isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None
    return value


def _invalid(part: str, problem: str) -> UaceError:
    return UaceError(f"invalid_{part}", f"The Parquet in `{part}` {problem}", part)
