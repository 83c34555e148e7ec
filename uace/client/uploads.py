"""Turning what a caller has (a path, a list of concepts, images in memory or a DataFrame) into files to send."""

import csv
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, BinaryIO

from uace.client.pictures import named_files
from uace.contract.parts import File, Part, describe
from uace.errors import UaceError, suggest


@contextmanager
def open_parts(given: Mapping[str, Any], declared: type) -> Iterator[dict[Part, BinaryIO]]:
    """Open a file for each part that is not None. `declared` is the job kind's class from `uace.contract.parts`."""
    known = describe(declared)
    for name in given.keys() - known.keys():
        raise TypeError(f"There is no argument {name!r}.{suggest(name, known)}")
    with ExitStack() as stack:
        files: dict[Part, BinaryIO] = {}
        image_names: list[str] | None = None
        for part in known:  # The dataset is declared before the annotations and labels, which may need its names.
            if (value := given.get(part)) is None:
                continue
            if part == "model" and is_in_mlflow(value):
                folder = stack.enter_context(TemporaryDirectory())
                files[part] = stack.enter_context(_open_path(_from_mlflow(_uri(value), folder)))
            elif isinstance(value, str | os.PathLike):
                files[part] = stack.enter_context(_open_path(value))
            elif part in ("dataset", "background"):
                files[part] = stack.enter_context(TemporaryFile())
                image_names = _pack(named_files(value, part), files[part])
            else:
                files[part] = io.BytesIO(_as_text(part, value, image_names).encode())
        yield files


def is_in_mlflow(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and _uri(model).startswith(("models:/", "runs:/"))


def _uri(model: File) -> str:
    """Keep a string as it is. A `Path` would drop a slash of `models://profile@databricks/name/3`."""
    return model if isinstance(model, str) else Path(model).as_posix()


def _from_mlflow(uri: str, folder: str) -> str:
    """Download a model with the caller's own MLflow, and so with its settings and credentials."""
    try:
        from mlflow.artifacts import download_artifacts

        return download_artifacts(uri, dst_path=folder)
    except ImportError as error:
        raise UaceError("invalid_model", f"{uri} needs MLflow. Run `pip install mlflow-skinny`.", "model") from error
    except Exception as error:
        detail = f"MLflow could not fetch {uri} ({str(error)[:300]}). Check the name and MLFLOW_TRACKING_URI."
        raise UaceError("invalid_model", detail, "model") from error


def _as_text(part: Part, value: Any, image_names: list[str] | None) -> str:
    is_table = hasattr(value, "columns") and hasattr(value, "to_csv")
    if part in ("annotations", "expected") and is_table:
        return _with_image_column(value, image_names, part).to_csv(index=False)
    if part == "labels" and (is_table or hasattr(value, "to_frame")):
        return _with_image_column(value if is_table else value.to_frame("label"), image_names, part).to_csv(index=False)
    if part == "labels" and isinstance(value, Iterable) and not isinstance(value, Set | bytes):
        return _labels_csv(value, image_names)
    if part == "concepts" and isinstance(value, Iterable) and not is_table:
        names = list(value)
        if all(isinstance(name, str) for name in names):
            return json.dumps(names)
    advice = {
        "model": "Give the path of a checkpoint, or of the file that `uace.export` writes for a PyTorch model.",
        "concepts": "Give a path, or a list of strings.",
        "annotations": "Give the path of a CSV, or a pandas DataFrame.",
        "expected": "Give the path of a CSV, or a pandas DataFrame.",
        "labels": "Give the path of a CSV, a pandas DataFrame or Series, a dict by image name, or a list.",
    }.get(part, "Give the path of a file.")
    raise UaceError(f"invalid_{part}", f"`{part}` is a {type(value).__name__}. {advice}", part)


def _labels_csv(labels: Any, image_names: list[str] | None) -> str:
    """Write labels that are given by image name, or in the order of a dataset in memory."""
    if not isinstance(labels, Mapping):
        listed = list(labels)
        if image_names is None or len(listed) != len(image_names):
            detail = "A list of labels needs a dataset in memory of the same length. Give a dict by image name."
            raise UaceError("invalid_labels", detail, "labels")
        labels = dict(zip(image_names, listed, strict=True))
    text = io.StringIO()
    plain = ((name, label.tolist() if hasattr(label, "tolist") else label) for name, label in labels.items())
    rows = (
        (name, json.dumps(list(label), default=str) if isinstance(label, list | tuple | Set) else label)
        for name, label in plain
    )
    csv.writer(text).writerows([("image", "label"), *rows])
    return text.getvalue()


def _with_image_column(table: Any, image_names: list[str] | None, part: Part) -> Any:
    """Name each row's image: by its `image` column, else by its index, else by its position in a dataset in memory."""
    if any(str(column).strip().casefold() == "image" for column in table.columns):
        return table
    if str(table.index.name).casefold() == "image" or table.index.inferred_type == "string":
        return table.assign(image=table.index)
    # After a shuffle or a filter, a row's index differs from its position, and the user could mean either.
    if image_names is not None and list(table.index) == list(range(len(image_names))):
        return table.assign(image=image_names)
    raise UaceError(
        f"invalid_{part}",
        "The DataFrame does not say which image each row belongs to. Put the file names in a column `image`, or in "
        "its index. For a dataset in memory, you can instead give one row per image, in the dataset's order and "
        "numbered from 0.",
        part,
    )


@contextmanager
def _open_path(given: File) -> Iterator[BinaryIO]:
    if (path := Path(given)).is_file() or not path.exists():
        with path.open("rb") as file:
            yield file
        return
    with TemporaryFile() as copy:
        if path.is_dir():
            _pack(((file.relative_to(path).as_posix(), file) for file in _visible_files(path)), copy)
        else:
            with path.open("rb") as pipe:  # Copy the pipe, because it is read twice: to hash it and to send it.
                shutil.copyfileobj(pipe, copy)
            copy.flush()
        yield copy


def _pack(files: Iterable[tuple[str, Path | bytes]], target: BinaryIO) -> list[str]:
    """Zip the files and return their names. The zip has no timestamps, so the same files always get the same hash."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, file in files:
            member = zipfile.ZipInfo(name)
            if isinstance(file, bytes):
                archive.writestr(member, file)
                continue
            member.file_size = file.stat().st_size
            with file.open("rb") as source, archive.open(member, "w") as packed:
                shutil.copyfileobj(source, packed)
    target.flush()
    return archive.namelist()


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _visible_files(path) if path.is_dir() else [path]
