"""Independent fits side by side. Decompositions and element-wise steps gain little from BLAS's own threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from uace.methods.base import FOLDS

_T = TypeVar("_T")


class InTurn(Executor):
    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


@contextmanager
def side_by_side() -> Iterator[Executor]:
    """Shares BLAS's threads among the fits."""
    blas = ThreadpoolController().select(user_api="blas")
    threads = max((library["num_threads"] for library in blas.info()), default=1)
    fits = min(threads, FOLDS + 1)
    with blas.limit(limits=threads // fits), ThreadPoolExecutor(fits) as pool:
        yield pool
