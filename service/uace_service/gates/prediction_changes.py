"""How two jobs' predictions differ: in accuracy, and image by image."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, logsumexp

from uace.contract.decisions import AccuracyChange, Disagreement
from uace.stats.columns import Flags, Floats, Indices, blocks
from uace.stats.shares import share_change
from uace_service.classes import label_names
from uace_service.finished import FinishedJob
from uace_service.gates.changes import LEAST_CHANGE, Pair, match
from uace_service.gates.judges import NUMBERS_A_READ


def _same_names(these: Sequence[str], those: Sequence[str]) -> dict[int, int]:
    return match(*(enumerate(map(str.casefold, names)) for names in (these, those)))


def accuracy_changes(pair: Pair) -> tuple[AccuracyChange | None, list[AccuracyChange]]:
    """Return the change of accuracy over all images, and those of the classes in which it is beyond doubt."""
    this, other, (ours, theirs) = pair.this, pair.other, pair.shared_rows
    if this.labels is None or other.labels is None or this.is_multi_label != other.is_multi_label:
        return None, []

    def change(name: str | None, masks: list[tuple[Flags, Flags]], error_rate: float) -> AccuracyChange:
        """`masks` marks each job's images that count, and those for which it is right."""
        (these, right), (those, also_right) = masks
        both = these[ours] & those[theirs]
        places, their_places = (np.cumsum(these) - 1)[ours[both]], (np.cumsum(those) - 1)[theirs[both]]
        one, two = right[these], also_right[those]
        return AccuracyChange(
            class_name=name,
            accuracy=one.mean(),
            other_accuracy=two.mean(),
            change=one.mean() - two.mean(),
            change_interval=share_change(one, two, places, their_places, error_rate),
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
        self._job, self._rows, self.names = job, rows, label_names(names)
        self._step = max(1, NUMBERS_A_READ // len(job.images))
        self._normaliser, best = np.full((2, len(rows)), -np.inf)
        self.choices = np.zeros(len(rows), np.intp)
        for some in blocks(len(self.names), self._step):
            logits = self._logits(range(len(self.names))[some])
            self._normaliser = np.logaddexp(self._normaliser, logsumexp(logits, axis=1))
            self.choices = np.where(logits.max(axis=1) > best, some.start + logits.argmax(axis=1), self.choices)
            best = np.maximum(best, logits.max(axis=1))

    def _logits(self, classes: Sequence[int]) -> Floats:
        if self._job.has_one_logit:  # Its class's logit against zero for the rest.
            return self._job.targets([0], "logit")[self._rows] * np.array(classes)
        return self._job.targets(list(classes), "logit")[self._rows]

    def of(self, classes: Sequence[int], step: int) -> Iterator[Floats]:
        return (np.exp(self._logits(classes[some]) - self._normaliser[:, None]) for some in blocks(len(classes), step))


def _every_name(job: FinishedJob) -> list[str] | None:
    """Return the name of each logit, unless the job predates their keeping and reported only some."""
    reported = list(job.summary.classes.values())
    return job.summary.class_names or (reported if len(reported) == job.summary.logits else None)


def disagreements(pair: Pair, top: int | None) -> list[Disagreement]:
    """List the shared images on which the two models' probabilities differ most."""
    (ours, theirs), names, their_names = pair.shared_rows, _every_name(pair.this), _every_name(pair.other)
    if not (names and their_names and len(ours)) or pair.this.is_multi_label != pair.other.is_multi_label:
        return []
    if pair.this.is_multi_label:
        return _disagreements_by_label(pair, top)
    one, two = _Probabilities(pair.this, names, ours), _Probabilities(pair.other, their_names, theirs)
    shared, labels = _same_names(one.names, two.names), pair.this.labels
    step = max(1, NUMBERS_A_READ // max(len(pair.this.images), len(pair.other.images)))
    distance = np.ones(len(ours))
    for p, q in zip(one.of(list(shared), step), two.of(list(shared.values()), step), strict=True):
        distance -= np.minimum(p, q).sum(axis=1)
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
    """For multi-label models, the distance is the largest difference in any one class's probability."""
    this, other, (ours, theirs) = pair.this, pair.other, pair.shared_rows
    shared, distance = _same_names(this.label_names, other.label_names), np.zeros(len(ours))
    for some in blocks(len(shared), max(1, NUMBERS_A_READ // max(len(this.images), len(other.images)))):
        one, two = this.targets(list(shared)[some], "logit"), other.targets(list(shared.values())[some], "logit")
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
