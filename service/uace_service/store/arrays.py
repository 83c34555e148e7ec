"""NumPy arrays as column values."""

import io
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import psycopg
import sqlalchemy as sa
from numpy.typing import NDArray
from psycopg.adapt import Dumper
from psycopg.pq import Format
from pydantic_core import to_json
from sqlalchemy.dialects import postgresql

from uace.inputs.npy_lock import NPY_LOCK

_FLOAT8 = psycopg.postgres.types["float8"]


class _Float8Array:
    def __init__(self, vector: NDArray[np.float64]) -> None:
        self.vector = vector


class _Float8ArrayDumper(Dumper):
    """A writer of Postgres's binary array: a header, then each element's length (-1 for null) and its bytes."""

    format = Format.BINARY
    oid = _FLOAT8.array_oid

    def dump(self, obj: _Float8Array) -> bytes:
        null = np.isnan(obj.vector)
        has_null = bool(null.any())
        words = np.empty((len(null), 3), ">i4")
        words[:, 0] = 8
        words[:, 1:] = obj.vector.astype(">f8").view(">i4").reshape(-1, 2)
        if has_null:
            words[null, 0] = -1
            words = words[~null[:, None] | (np.arange(3) == 0)]
        return struct.pack("!5i", 1, has_null, _FLOAT8.oid, len(null), 1) + words.tobytes()


def accept_vectors(connection: psycopg.Connection, _: object) -> None:
    """Register the binary encoder of `Doubles` columns on a new Postgres connection."""
    connection.adapters.register_dumper(_Float8Array, _Float8ArrayDumper)


class Doubles(sa.TypeDecorator[NDArray[np.float64]]):
    """A vector, with NaN as null: an array in Postgres and JSON in SQLite.

    It is encoded whole. The drivers encode one number at a time, which is ten times as slow.
    """

    impl = sa.JSON
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        return postgresql.ARRAY(sa.Double, dimensions=1) if dialect.name == "postgresql" else sa.JSON()

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[NDArray[np.float64] | None], Any]:
        def encode(vector: NDArray[np.float64] | None) -> object:
            if vector is None:
                return None
            if dialect.name == "postgresql":
                return _Float8Array(vector)
            return to_json(vector.tolist(), inf_nan_mode="null").decode()

        return encode

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> NDArray[np.float64] | None:
        return None if value is None else np.array(value, dtype=np.float64)


def pack(array: NDArray[Any]) -> bytes:
    """Return the array's bytes as `numpy.save` writes them."""
    return _header(array.dtype, array.shape) + array.tobytes()


@lru_cache(64)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def unpack(packed: bytes) -> NDArray[Any]:
    with NPY_LOCK:
        return np.load(io.BytesIO(packed))
