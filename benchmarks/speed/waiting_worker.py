"""A real worker whose encoder only waits, so that 32 of them fit on two cores. It is also its own child."""

import sys
import time
from types import SimpleNamespace
from typing import Any

import numpy as np

SECONDS_AN_IMAGE = 0.3
_WIDTH = 768


def _wait(batch: list[Any]) -> dict[str, Any]:
    time.sleep(SECONDS_AN_IMAGE * len(batch))
    return {"embeddings": np.array([np.resize(pixels, _WIDTH) / 5000 for pixels in batch], np.float32)}


def _embed_texts(_: object, cached: Any, prompted: list[Any], part: str) -> None:
    rows = np.flatnonzero(~cached.known).tolist()
    cached.add(rows, {"embeddings": np.random.default_rng(0).normal(size=(len(rows), _WIDTH)).astype(np.float32)})
    cached.save()


def _child() -> None:
    from uace.networks.encoders.embeddings import Embeddings
    from uace.networks.images.image_pass import LoadedReader
    from uace_workers import job_process

    modules: dict[str, Any] = sys.modules
    modules["uace.networks.devices"] = SimpleNamespace(Batches=lambda run, size: run)
    replaced: Any = Embeddings
    replaced._embed, replaced._image_network = _embed_texts, lambda _: LoadedReader(np.asarray, _wait, "cpu")
    job_process.main()


def _worker() -> None:
    from uace_workers import launcher, worker

    launcher.MODULE = "benchmarks.speed.waiting_worker"
    worker.work(embedded=False)


if __name__ == "__main__":
    _child() if sys.argv[1:] else _worker()
