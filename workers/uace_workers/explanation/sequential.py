"""A job that stops once its rules are decided: which images it takes at each look, and when it has seen enough."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from uace.contract.report import Notice, Stopping
from uace.errors import UaceError
from uace.stats.looks import looks
from uace_service.formats.image_names import candidates
from uace_service.gates.presence import LEAST_OF_EACH
from uace_service.results import Results
from uace_workers.cache import digest
from uace_workers.explanation.measurements import Measurements
from uace_workers.explanation.read import Inputs, Sample


def until_decided(inputs: Inputs, seed: int, explain: Callable[[Inputs], tuple[Measurements, Results]]) -> Results:
    """Explain ever more of the images. Each look's images include the last one's, whose outputs are in the cache."""
    assert inputs.dataset
    listed = inputs.activations and inputs.activations.images
    names = listed or [member.name for member in inputs.dataset.images]
    order = sorted(names, key=lambda name: digest(seed.to_bytes(8) + name.encode(errors="surrogatepass")))

    def sampled(images: int, error_share: float) -> Inputs:
        stopping = Stopping(images=images, available=len(names), error_share=error_share)
        return replace(inputs, sample=Sample(frozenset(order[:images]), stopping))

    *early, last = looks(len(names))
    for look in early:
        try:
            measured, results = explain(sampled(*look))
        except UaceError as error:
            if error.code in ("too_many_unreadable", "too_few_images"):  # That may be the sample's bad luck.
                continue
            raise
        assert results.gate
        verdicts = {rule.verdict for rule in results.gate.rules}
        if verdicts == {"fail"} or ("inconclusive" not in verdicts and _has_every_class(measured, names)):
            return _stopped_early(results, look.images, len(names))
    return explain(sampled(*last))[1]


def _has_every_class(measured: Measurements, names: Sequence[str]) -> bool:
    """A mean can hide what happens to a rare class's own images, and a gate objects to that only if it has them."""
    if not (truth := measured.true_classes):
        return True

    def counts(images: Sequence[str]) -> np.ndarray:
        classes = truth.of(images)
        return classes.sum(axis=0) if classes.ndim == 2 else np.bincount(classes, minlength=size)

    size = max(2, len(measured.class_names))
    wanted = measured.reported if len(measured.class_names) > 1 else [0, 1]
    labelled = list(compress(names, candidates(names, list(truth.by_image))))
    return bool((counts(measured.images) >= np.minimum(counts(labelled), LEAST_OF_EACH))[wanted].all())


def _stopped_early(results: Results, images: int, available: int) -> Results:
    detail = (
        f"The rules were decided after {images:,} of {available:,} images, and the rest were not read. Only gates and "
        "comparisons allow for that stop in their intervals. For the report's other numbers, run without `sequential`."
    )
    warnings = [Notice(code="stopped_early", detail=detail), *results.summary.warnings]
    return replace(results, summary=results.summary.model_copy(update={"warnings": warnings}))
