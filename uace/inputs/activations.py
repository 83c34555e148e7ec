"""The activations file: an `.npz` of what a model computed elsewhere."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from uace.errors import UaceError, quote_some
from uace.inputs.concepts import NO_CONCEPTS, ConceptList
from uace.inputs.image_names import checked_path
from uace.inputs.npy_lock import NPY_LOCK
from uace.inputs.zips import DAMAGE, is_zip, open_zip
from uace.limits import Limits
from uace.names import is_a_name, tidy

_MATRICES = ("features", "logits", "similarities", "head_weight")
_LISTS = ("class_names", "images")
_MAX_LIST_BYTES = 256_000_000
_MAX_MAGNITUDE = 1e30


class ActivationsFile:
    """An activations file, whose shapes and names are checked on opening.

    The matrices are read only by `matrix`, which the API never calls.
    """

    def __init__(self, file: BinaryIO, concepts: ConceptList | None, limits: Limits, *, has_head: bool = False) -> None:
        """With `has_head`, the logits come from a head that was uploaded too, so the file need not have any.

        `concepts` is None while the list is not known yet. The shape of `similarities` is then not checked.
        """
        if not is_zip(file):
            raise _invalid("is not an .npz. Write it with numpy.savez(path, features=…, logits=…).")
        self._archive = open_zip(file, "activations", limits)
        self._concepts = concepts or NO_CONCEPTS
        keys = [name.removesuffix(".npy") for name in self._archive.namelist()]
        self.unused = [key for key in keys if key not in (*_MATRICES, *_LISTS, "labels")]
        self.has_labels = "labels" in keys
        required = ["features"] if has_head else ["features", "logits"]
        if missing := [key for key in required if key not in keys]:
            raise _invalid(
                f"lacks {quote_some(missing)}; it holds {quote_some(keys) or 'nothing'}. "
                "Write it with numpy.savez(path, features=…, logits=…)."
            )
        unpacked = sum(member.file_size for member in self._archive.infolist())
        limits.check_limit("max_activations_bytes", unpacked, "bytes unpacked", "activations")

        self.shapes = {key: self._shape(key) for key in _MATRICES + _LISTS if key in keys}
        n, d = self.shapes["features"]
        classes = self.shapes.get("logits", (0, 0))[1]
        limits.check_limit("max_images", n, "images", "activations")
        limits.check_limit("max_importances", classes, "importances or more", "activations")
        widths = [concepts.listed, len(concepts.names)] if concepts else [self.shapes.get("similarities", (n, 0))[1]]
        expected = {
            "logits": ("images × classes", [(n, classes)]),
            "similarities": ("images × concepts in the list", [(n, width) for width in widths]),
            "head_weight": ("classes × features", [(classes, d)]),
            "class_names": ("one a logit", [(classes, 1)]),
            "images": ("one a row of features", [(n, 1)]),
        }
        for key, (meaning, allowed) in expected.items():
            if not classes and key in ("head_weight", "class_names"):
                continue
            if self.shapes.get(key, allowed[0]) not in allowed:
                raise _invalid(f"has `{key}` of shape {self.shapes[key]}, which must be {allowed[0]}: {meaning}.")

        self.class_names = self._list("class_names")
        images = self._list("images")
        self.images = None if images is None else [checked_path(name, "activations") for name in images]
        if repeated := [name for name, count in Counter(self.images).items() if count > 1]:
            raise _invalid(f"repeats {quote_some(repeated)} in `images`. Name each image with its folder.")

    def matrix(self, key: str) -> NDArray[np.float64]:
        with self._member(key) as member:
            matrix = npy.read_array(member).reshape(self.shapes[key]).astype(np.float64)
        magnitude = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
        if (bad := np.flatnonzero(~(magnitude < _MAX_MAGNITUDE))).size:
            raise _invalid(
                f"has NaN, infinity or a huge value in `{key}`, first in row {bad[0]}. Compute it in float32."
            )
        if key != "similarities":
            return matrix
        if (largest := magnitude.max()) > 1.01:
            raise _invalid(
                f"has `similarities` as large as {largest:.3g}. Give cosines: normalise both embeddings, "
                "and leave out CLIP's logit scale."
            )
        if matrix.shape[1] > len(self._concepts.names):
            matrix = matrix[:, self._concepts.positions]
        return matrix.clip(-1, 1, out=matrix)

    def labels(self) -> list[int]:
        """Read `labels`. Raise unless there is one whole number for each image."""
        if (shape := self._shape("labels")) != (wanted := (self.shapes["features"][0], 1)):
            raise _invalid(f"has `labels` of shape {shape}, which must be {wanted}: one class an image.")
        with self._member("labels") as member:
            labels = npy.read_array(member)
        if not (np.isfinite(labels) & (labels == np.round(labels * 1.0))).all():
            raise _invalid("has `labels` that are not whole numbers. Give each image's class index.")
        return [int(label) for label in labels.ravel().tolist()]

    def label_sets(self, classes: int) -> NDArray[np.bool_]:
        """Read a multi-label model's `labels`, or raise unless they are a 0 or 1 for each image and class."""
        if (shape := self._shape("labels")) != (wanted := (self.shapes["features"][0], classes)):
            raise _invalid(f"has `labels` of shape {shape}, which must be {wanted}: images × classes.")
        with self._member("labels") as member:
            labels = npy.read_array(member).reshape(shape)
        if not np.isin(labels, (0, 1)).all():
            raise _invalid("has `labels` other than 0 and 1.")
        return labels == 1

    @contextmanager
    def _member(self, key: str) -> Iterator[IO[bytes]]:
        try:
            with NPY_LOCK, self._archive.open(f"{key}.npy") as member:
                yield member
        except (*DAMAGE, OSError, KeyError, TypeError, SyntaxError, TokenError) as error:
            raise _invalid(f"has a damaged `{key}` ({error}). Write it and send it again.") from error

    def _shape(self, key: str) -> tuple[int, int]:
        """Read an array's (rows, columns) from its header alone. (N,) and (N, D, 1, 1) count as (N, 1) and (N, D)."""
        with self._member(key) as member:
            if npy.read_magic(member) != (1, 0):
                raise ValueError("it is not a plain array")
            shape, _, dtype = npy.read_array_header_1_0(member)
            if dtype.hasobject:
                kind = "str" if key in _LISTS else "float"
                raise _invalid(f"has pickled objects in `{key}`. Save numpy.asarray({key}, dtype={kind}).")
            size = math.prod(shape) * dtype.itemsize
            if size > self._archive.getinfo(f"{key}.npy").file_size:
                raise ValueError("it is shorter than its shape")
        if dtype.kind not in ("USiu" if key in _LISTS else "fiub") or not dtype.itemsize:
            wanted = "strings" if key in _LISTS else "real numbers"
            raise _invalid(f"has `{key}` of type {dtype}. Give {wanted}.")
        if not shape or min(shape) < 1 or math.prod(shape[2:]) != 1:
            raise _invalid(f"has `{key}` of shape {shape}. Give a non-empty array of one or two dimensions.")
        if key == "logits" and dtype.kind != "f" and math.prod(shape[1:]) == 1:
            raise _invalid("has one whole number an image as `logits`, like predicted classes. Give the logits.")
        if key in _LISTS and size > _MAX_LIST_BYTES:
            raise _invalid(f"has {size:,} bytes of `{key}`. Use shorter names.")
        return shape[0], math.prod(shape[1:])

    def _list(self, key: str) -> list[str] | None:
        if key not in self.shapes:
            return None
        with self._member(key) as member:
            entries: list[Any] = npy.read_array(member).ravel().tolist()
            names = [tidy(entry.decode() if isinstance(entry, bytes) else str(entry)) for entry in entries]
        if bad := [name for name in names if not is_a_name(name)]:
            raise _invalid(f"has empty or unprintable names in `{key}`: {quote_some(bad)}. Correct them.")
        return names


def _invalid(problem: str) -> UaceError:
    return UaceError("invalid_activations", f"The activations file {problem}", "activations")
