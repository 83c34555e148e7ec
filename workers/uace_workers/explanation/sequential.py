"""A job that stops once its rules are decided: which images it takes at each look, and when it has seen enough."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from uace.contract.report import Notice, Stopping
from uace.errors import UaceError
from uace.names import place_of
from uace.stats.looks import Look, looks
from uace_service.formats.image_names import candidates, match_names
from uace_service.gates.presence import LEAST_OF_EACH
from uace_service.results import Results
from uace_workers.cache import digest
from uace_workers.explanation.measurements import Measurements
from uace_workers.explanation.read import Inputs, Sample
from uace_workers.images.decoding import read_bytes
from uace_workers.images.unreadable import Unreadable

# Errors that may be only the sample's bad luck.
_OF_THE_SAMPLE = ("too_many_unreadable", "too_few_images", "image_mismatch")


def until_decided(inputs: Inputs, seed: int, explain: Callable[[Inputs], tuple[Measurements, Results]]) -> Results:
    """Explain ever more of the images. Each look's images include the last one's, whose outputs are in the cache."""
    copies = _shuffled_copies(inputs, seed)
    names = list(chain.from_iterable(copies))

    def sampled(look: Look) -> Inputs:
        taken = frozenset(chain.from_iterable(copies[: look.images]))
        stopping = Stopping(images=len(taken), available=len(names), error_share=look.error_share)
        return replace(inputs, sample=Sample(taken, stopping))

    def decided_at(look: Look) -> Results | None:
        try:
            measured, results = explain(sampled(look))
        except UaceError as error:
            if error.code in _OF_THE_SAMPLE:
                return None
            raise
        # Duplicates in other bytes got more than one chance to be drawn, and so the sample is not a fair one.
        is_fair = len(measured.origin.duplicates) <= sum(len(group) - 1 for group in copies[: look.images])
        return _stopped_early(results) if is_fair and _is_decided(measured, results, names) else None

    *early, last = looks(len(copies))
    return next(filter(None, map(decided_at, early)), None) or explain(sampled(last))[1]


def _shuffled_copies(inputs: Inputs, seed: int) -> list[list[str]]:
    """Return the images' names in a random order, with copies of one file together, since a job counts them once.

    Only files that have another's size are read for that.
    """
    assert inputs.dataset
    members = inputs.dataset.images
    names = (inputs.activations and inputs.activations.images) or [member.name for member in members]
    if inputs.activations:
        members = [members[at] for at in match_names(names, [member.name for member in members], "dataset")]
    sizes, groups = Counter(member.size for member in members), defaultdict[bytes, list[str]](list)
    for name, member in zip(names, members, strict=True):
        content = name.encode(errors="surrogatepass")
        with suppress(Unreadable):
            content = read_bytes(member) if sizes[member.size] > 1 else content
        groups[digest(seed.to_bytes(8) + content)].append(name)
    return [groups[key] for key in sorted(groups)]


def _is_decided(measured: Measurements, results: Results, names: Sequence[str]) -> bool:
    assert results.gate
    if not (passed := [rule for rule in results.gate.rules if rule.verdict != "fail"]):
        return True
    # An audit's finding keeps an edit of its name from passing, and a sample may be too small to make it.
    tags = [tag.name for tag in measured.searched.tags] if measured.searched else []
    if any(rule.basis == "edit" and place_of(rule.rule["concept"], tags) is not None for rule in passed):
        return False
    return all(rule.verdict == "pass" for rule in passed) and _has_every_class(measured, names)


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


def _stopped_early(results: Results) -> Results:
    assert results.provenance.sequential
    images, available = results.provenance.sequential.images, results.provenance.sequential.available
    detail = (
        f"The rules were decided after {images:,} of {available:,} images, and the rest were not run. Only gates and "
        "comparisons allow for that stop in their intervals. For the report's other numbers, run without `sequential`."
    )
    warnings = [Notice(code="stopped_early", detail=detail), *results.summary.warnings]
    return replace(results, summary=results.summary.model_copy(update={"warnings": warnings}))
