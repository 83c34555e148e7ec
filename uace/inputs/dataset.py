"""Opening the probe dataset: an archive of images or Parquet shards, with any metadata table that it includes."""

import io
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

from uace.inputs.archive import Archive, Member, decompressor, open_members, read_member, select_images
from uace.inputs.parquet import is_parquet, open_shards
from uace.inputs.table import Table
from uace.inputs.tables import open_table
from uace.inputs.tables_json import from_records
from uace.limits import Limits

_METADATA = ("metadata.csv", "metadata.jsonl")


@dataclass(frozen=True)
class Dataset(Archive):
    table: Callable[[], Table] | None = None
    """Reads the metadata files or the shards' other columns, if there are any."""
    value_names: dict[str, list[str]] = field(default_factory=dict)
    """For each of Parquet's `ClassLabel` columns, by its name: the names of its values, in the dataset's order."""
    table_files: list[str] = field(default_factory=list)


def _shards(members: list[Member]) -> list[Member]:
    shards = [member for member in members if member.suffix == ".parquet"]
    # With five images or more, a Parquet file is metadata. With fewer, the images belong to the dataset card.
    return shards if shards and sum(member.is_image for member in members) < 5 else []


def _is_metadata(member: Member) -> bool:
    return posixpath.basename(member.name).casefold() in _METADATA


@contextmanager
def peek_dataset(file: BinaryIO, limits: Limits, part: str = "dataset") -> Iterator[Dataset | None]:
    """Open a dataset if that is quick. Yield None for a compressed tar or Parquet, which would block the API."""
    if decompressor(file) or is_parquet(file):
        yield None
        return
    with open_members(file, limits, part) as members:
        yield None if _shards(members) else _from_files(members, limits, part, None)


@contextmanager
def open_dataset(
    file: BinaryIO, limits: Limits, part: str = "dataset", bit_depth: int | None = None
) -> Iterator[Dataset]:
    if is_parquet(file):
        with _from_shards([file], limits, part, bit_depth) as dataset:
            yield dataset
        return
    with open_members(file, limits, part) as members:
        if not (shards := _shards(members)):
            yield _from_files(members, limits, part, bit_depth)
            return
        with _from_shards(shards, limits, part, bit_depth) as dataset:
            yield replace(dataset, other_files=[member.name for member in members if member not in shards])


@contextmanager
def _from_shards(shards: list[Any], limits: Limits, part: str, bit_depth: int | None) -> Iterator[Dataset]:
    with open_shards(shards, limits, part) as found:
        images = sorted((replace(image, bit_depth=bit_depth) for image in found.images), key=lambda image: image.name)
        yield Dataset(images, [], partial(from_records, found.records, part, limits), found.value_names)


def _from_files(members: list[Member], limits: Limits, part: str, bit_depth: int | None) -> Dataset:
    archive = select_images(members, limits, part, bit_depth)
    files = [member for member in members if _is_metadata(member)]
    table = partial(_metadata, files, [image.name for image in archive.images], limits, part) if files else None
    return Dataset(archive.images, archive.other_files, table, table_files=[file.name for file in files])


def _metadata(files: list[Member], images: list[str], limits: Limits, part: str) -> Table:
    """Merge an image folder's metadata files. The image paths in each are relative to its own folder."""
    limits.check_limit("max_table_bytes", sum(file.size for file in files), "bytes of metadata", part)
    records = []
    for file in files:
        with open_table(io.BytesIO(read_member(file, part)), part, limits, images) as table:
            columns = [at for at, name in enumerate(table.header) if at != table.image_column and name.strip()]
            names = [table.header[at] for at in columns]
            if len(set(names)) < len(names):
                raise table.invalid(f"have a column twice in {file.name!r}. Keep one.")
            for _, image, cells in table.cells(columns):
                path = posixpath.normpath(posixpath.join(posixpath.dirname(file.name), image))
                records.append(dict(zip(names, cells, strict=True)) | {"image": path})
                limits.check_limit("max_images", len(records), "images or more", part)
    return from_records(records, part, limits)
