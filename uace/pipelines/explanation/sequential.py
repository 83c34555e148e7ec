"""A job that stops once its rules are decided: which images each look (interim analysis) takes, and when to stop."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from uace.contract.report import Notice, Stopping
from uace.errors import UaceError
from uace.inputs.image_names import match_names
from uace.names import place_of
from uace.networks.cache import digest
from uace.networks.images.decoding import read_bytes
from uace.networks.images.unreadable import Unreadable
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.read import Inputs, SequentialSubset
from uace.results.presence import LEAST_OF_EACH
from uace.results.records import Results
from uace.stats.looks import Look, looks

# Errors that a small sample can cause by chance. The job goes on to the next look.
_OF_THE_SAMPLE = ("too_many_unreadable", "too_few_images", "image_mismatch")
# Near-duplicates start to link into large clusters at about 0.5 pairs per image. This limit stays well below that.
_MOST_PAIRS_AN_IMAGE = 0.1


def until_decided(inputs: Inputs, seed: int, explain: Callable[[Inputs], tuple[Measurements, Results]]) -> Results:
    """Explain ever larger samples. Each includes the previous one, whose outputs are then read from the cache."""
    copies = _shuffled_copies(inputs, seed)
    names = list(chain.from_iterable(copies))

    def sampled(look: Look) -> Inputs:
        taken = frozenset(chain.from_iterable(copies[: look.images]))
        stopping = Stopping(images=len(taken), available=len(names), error_share=look.error_share)
        return replace(inputs, sample=SequentialSubset(taken, stopping))

    def decided_at(look: Look) -> Results | None:
        try:
            measured, results = explain(sampled(look))
        except UaceError as error:
            if error.code in _OF_THE_SAMPLE:
                return None
            raise
        if _may_be_chained(measured, len(names)):
            return None
        # An image that is in several different files had several chances to be drawn, which biases the sample.
        is_fair = len(measured.origin.duplicates) <= sum(len(group) - 1 for group in copies[: look.images])
        return _stopped_early(results) if is_fair and _is_decided(measured, results, names) else None

    *early, last = looks(len(copies))
    return next(filter(None, map(decided_at, early)), None) or explain(sampled(last))[1]


def _shuffled_copies(inputs: Inputs, seed: int) -> list[list[str]]:
    """Return the images' names in a random order, with copies of one file together, since a job counts them once.

    To find copies, it reads only the files whose size is the same as another's.
    """
    assert inputs.dataset
    members = inputs.dataset.images
    names = (inputs.activations and inputs.activations.images) or [member.name for member in members]
    if inputs.activations:
        members = [members[at] for at in match_names(names, [member.name for member in members], "dataset")]
    sizes = Counter(member.size for member in members)
    groups = defaultdict[bytes, list[str]](list)
    for name, member in zip(names, members, strict=True):
        content = name.encode(errors="surrogatepass")
        with suppress(Unreadable):
            content = read_bytes(member) if sizes[member.size] > 1 else content
        groups[digest(seed.to_bytes(8) + content)].append(name)
    return [groups[key] for key in sorted(groups)]


def _may_be_chained(measured: Measurements, available: int) -> bool:
    """Return whether the unread images probably link the sample's clusters into larger ones, as in a video.

    The sample would then overstate how many images are independent.
    A sample with a share f of the images has about f² of their pairs of near-duplicates.
    """
    if not any(warning.code == "near_duplicates" for warning in measured.warnings):
        return False
    taken = len(measured.images)
    pairs_in_all = (taken - measured.clusters.count) * (available / taken) ** 2
    return pairs_in_all > _MOST_PAIRS_AN_IMAGE * available


def _is_decided(measured: Measurements, results: Results, names: Sequence[str]) -> bool:
    assert results.gate
    if not (not_failed := [rule for rule in results.gate.rules if rule.verdict != "fail"]):
        return True
    # The whole set may have too many unreadable images of some class, which is a doubt.
    if measured.origin.unreadable:
        return False
    # An audit's finding blocks a pass on an edit of the same name, and a sample may be too small to produce it.
    tags = [tag.name for tag in measured.searched.tags] if measured.searched else []
    if any(rule.basis == "edit" and place_of(rule.rule["concept"], tags) is not None for rule in not_failed):
        return False
    return all(rule.verdict == "pass" for rule in not_failed) and _has_every_class(measured, names)


def _has_every_class(measured: Measurements, names: Sequence[str]) -> bool:
    """Return whether the sample has enough images of each class, or all of them.

    A mean can hide an effect on a rare class's own images, and a gate can notice that only if they are in the sample.
    """
    if not (truth := measured.true_classes):
        return True

    size = max(2, len(measured.class_names))
    wanted = measured.reported if len(measured.class_names) > 1 else [0, 1]
    classes = truth.of(measured.images)
    has = classes if classes.ndim == 2 else classes[:, None] == np.arange(size)
    has_enough = measured.clusters.count_among(has) >= LEAST_OF_EACH
    has_all = has.sum(axis=0) >= truth.count(names, size)
    return bool((has_enough | has_all)[wanted].all())


def _stopped_early(results: Results) -> Results:
    assert results.provenance.sequential
    images = results.provenance.sequential.images
    available = results.provenance.sequential.available
    detail = (
        f"The rules were decided after {images:,} of {available:,} images, and the rest were not run. Only the "
        "intervals of gates and comparisons are corrected for this early stop. To use the report's other numbers, run "
        "without `sequential`."
    )
    warnings = [Notice(code="stopped_early", detail=detail), *results.summary.warnings]
    return replace(results, summary=results.summary.model_copy(update={"warnings": warnings}))
