"""Sharing the cores between decoding and the networks."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

from uace.stats.columns import blocks

_T = TypeVar("_T")
_CORES_A_DECODER = 4
_MOST_DECODERS = 16


def in_order(
    rows: Sequence[int], prepare: Callable[[int], _T], batch_size: int, *, networks_on_cpu: bool
) -> Generator[_T, None, None]:
    """Yield `prepare(row)` for each row in order, computed ahead in threads. At most two batches wait."""
    decoders = cpu_count() // _CORES_A_DECODER if networks_on_cpu else cpu_count()
    if not decoders:
        # With no spare core, decoding in the background would stall the network's threads, so the two take turns.
        with ThreadPoolExecutor(cpu_count()) as pool:
            for some in blocks(len(rows), batch_size):
                yield from list(pool.map(prepare, rows[some]))
        return
    pending: deque[Future[_T]] = deque()
    with ThreadPoolExecutor(min(decoders, _MOST_DECODERS)) as pool:
        for row in rows:
            pending.append(pool.submit(prepare, row))
            if len(pending) > 2 * batch_size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
