"""How two jobs' predictions differ: in accuracy, and image by image."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logsumexp

from uace.compare.changes import LEAST_CHANGE, Pair, match
from uace.contract.decisions import AccuracyChange, Disagreement
from uace.results.classes import label_names
from uace.results.finished import FinishedJob, read_blocks
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.shares import Share


def _same_names(these: Sequence[str], those: Sequence[str]) -> dict[int, int]:
    return match(*(enumerate(map(str.casefold, names)) for names in (these, those)))


def accuracy_changes(pair: Pair) -> tuple[AccuracyChange | None, list[AccuracyChange]]:
    """Return the change of accuracy over all images, and the significant changes of single classes."""
    this = pair.this
    other = pair.other
    ours, theirs = pair.shared_rows
    if this.labels is None or other.labels is None or this.is_multi_label != other.is_multi_label:
        return None, []

    def change(name: str | None, masks: list[tuple[Flags, Flags]], error_rate: float) -> AccuracyChange:
        """Compare two accuracies. `masks` has a pair for each job: the images to count, and those it gets right."""
        (these, right), (those, also_right) = masks
        both = these[ours] & those[theirs]
        places = (np.cumsum(these) - 1)[ours[both]]
        their_places = (np.cumsum(those) - 1)[theirs[both]]
        one = Share.among(these, right, this.clusters)
        two = Share.among(those, also_right, other.clusters)
        return AccuracyChange(
            class_name=name,
            accuracy=one.value,
            other_accuracy=two.value,
            change=one.value - two.value,
            change_interval=one.minus(two, places, their_places, error_rate),
        )

    def of_class(job: FinishedJob, index: int) -> tuple[Flags, Flags]:
        assert job.labels is not None
        return job.has(job.labels, index), job.has(job.predictions, index)

    names = this.label_names
    shared = [
        (at, its)
        for at, its in _same_names(names, other.label_names).items()
        if of_class(this, at)[0].any() and of_class(other, its)[0].any()
    ]
    by_class = [
        change(names[at], [of_class(this, at), of_class(other, its)], pair.error_rate / len(shared))
        for at, its in shared
    ]
    certain = [entry for entry in by_class if entry.change_interval[0] > 0 or entry.change_interval[1] < 0]
    overall = change(
        None,
        [(np.full(len(job.images), True), job.predictions == job.labels) for job in (this, other)],
        pair.error_rate,
    )
    return overall, sorted(certain, key=lambda entry: -abs(entry.change))


class _Probabilities:
    """A job's softmax on some of its images, read a few classes at a time."""

    def __init__(self, job: FinishedJob, names: Sequence[str], rows: Indices) -> None:
        self._job = job
        self._rows = rows
        self.names = label_names(names)
        self._normaliser, best = np.full((2, len(rows)), -np.inf)
        self.choices = np.zeros(len(rows), np.intp)
        for some in read_blocks(len(self.names), job):
            logits = self._logits(range(len(self.names))[some])
            self._normaliser = np.logaddexp(self._normaliser, logsumexp(logits, axis=1))
            self.choices = np.where(logits.max(axis=1) > best, some.start + logits.argmax(axis=1), self.choices)
            best = np.maximum(best, logits.max(axis=1))

    def _logits(self, classes: Sequence[int]) -> Floats:
        if self._job.has_one_logit:  # Class 1 has the logit, and class 0 has zero.
            return self._job.targets([0], "logit")[self._rows] * np.array(classes)
        return self._job.targets(list(classes), "logit")[self._rows]

    def of(self, classes: Sequence[int]) -> Floats:
        return np.exp(self._logits(classes) - self._normaliser[:, None])


def _every_name(job: FinishedJob) -> list[str] | None:
    """Return the name of each logit, or None for an old job that stored only the names of some."""
    reported = list(job.summary.classes.values())
    return job.summary.class_names or (reported if len(reported) == job.summary.logits else None)


def disagreements(pair: Pair, top: int | None) -> list[Disagreement]:
    """List the shared images on which the two models' probabilities differ most, by total variation."""
    ours, theirs = pair.shared_rows
    names = _every_name(pair.this)
    their_names = _every_name(pair.other)
    if not (names and their_names and len(ours)) or pair.this.is_multi_label != pair.other.is_multi_label:
        return []
    if pair.this.is_multi_label:
        return _disagreements_by_label(pair, top)
    one = _Probabilities(pair.this, names, ours)
    two = _Probabilities(pair.other, their_names, theirs)
    shared = _same_names(one.names, two.names)
    labels = pair.this.labels
    distance = np.ones(len(ours))
    for some in read_blocks(len(shared), pair.this, pair.other):
        distance -= np.minimum(one.of(list(shared)[some]), two.of(list(shared.values())[some])).sum(axis=1)
    return [
        Disagreement(
            image=pair.this.images[ours[at]],
            label=None if labels is None else one.names[labels[ours[at]]],
            predicted=one.names[one.choices[at]],
            other_predicted=two.names[two.choices[at]],
            distance=distance[at],
        )
        for at in np.argsort(-distance, kind="stable")[:top].tolist()
        if distance[at] > LEAST_CHANGE
    ]


def _disagreements_by_label(pair: Pair, top: int | None) -> list[Disagreement]:
    """List where two multi-label models differ most, by the largest difference in any one class's probability."""
    this = pair.this
    other = pair.other
    ours, theirs = pair.shared_rows
    shared = _same_names(this.label_names, other.label_names)
    distance = np.zeros(len(ours))
    for some in read_blocks(len(shared), this, other):
        one = this.targets(list(shared)[some], "logit")
        two = other.targets(list(shared.values())[some], "logit")
        distance = np.maximum(distance, np.abs(expit(one[ours]) - expit(two[theirs])).max(axis=1))
    return [
        Disagreement(
            image=this.images[ours[at]],
            label=None if this.labels is None else this.answer_names[this.labels[ours[at]]],
            predicted=this.answer_names[this.predictions[ours[at]]],
            other_predicted=other.answer_names[other.predictions[theirs[at]]],
            distance=distance[at],
        )
        for at in np.argsort(-distance, kind="stable")[:top].tolist()
        if distance[at] > LEAST_CHANGE
    ]
