"""Running independent fits in parallel. Decompositions and element-wise steps gain little from BLAS's threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from uace.methods.base import FOLDS

_T = TypeVar("_T")


class SerialExecutor(Executor):
    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


@contextmanager
def thread_pool() -> Iterator[Executor]:
    """Yield a thread pool for fits, and share BLAS's threads among them while it is open."""
    blas = ThreadpoolController().select(user_api="blas")
    threads = max((library["num_threads"] for library in blas.info()), default=1)
    fits = min(threads, FOLDS + 1)
    with blas.limit(limits=threads // fits), ThreadPoolExecutor(fits) as pool:
        yield pool
