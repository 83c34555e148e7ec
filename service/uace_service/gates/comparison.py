"""What changed from one job to another."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from uace.contract.decisions import Change, ClassChanges, Comparison, Difference, RelianceChange
from uace.contract.discovery import Finding
from uace.contract.rules import TOLERANCE
from uace.stats.agreement import rank_distance
from uace.stats.columns import Floats, blocks
from uace_service.discovery.scope import Baseline, Scope, Side
from uace_service.discovery.search import search_changes
from uace_service.finished import FinishedJob
from uace_service.gates.changes import ERROR_RATE, Pair, choose_target
from uace_service.gates.prediction_changes import accuracy_changes, disagreements
from uace_service.results import or_none

# They label a job, or repeat what `provenance` gives as it was resolved.
_NOT_INPUTS = {"name", "tags", "inputs", "gates", "webhook", "model"}
_NAMES_LISTED = 100


def compare(this: FinishedJob, other: FinishedJob, target: str | None, top: int | None) -> Comparison:
    pair, target = Pair(this, other), choose_target(target, this, other)
    classes, concepts = list(pair.classes), list(pair.concepts)
    intervals = len(classes) * len(concepts)
    found = pair.changes(classes, concepts, target, ERROR_RATE / max(1, intervals))
    change = found.effect - found.other_effect
    size = np.where(np.abs(change) > found.margin, np.abs(change), 0)

    def describe(row: int, column: int) -> Change:
        value, margin = change[row, column], found.margin[row, column]
        return Change(
            class_index=classes[row],
            class_name=this.summary.classes[classes[row]],
            concept=this.concepts[concepts[column]],
            direction="rose" if value > 0 else "fell",
            effect=found.effect[row, column],
            other_effect=found.other_effect[row, column],
            change=value,
            change_interval=(value - margin, value + margin),
            measured_on=pair.measured_on(concepts[column]),
            small=abs(value) < TOLERANCE,
        )

    method, drifts = _drifts(pair)
    accuracy, class_accuracies = accuracy_changes(pair)
    reliance_total, reliance_changes = _reliance_changes(pair, target, top)
    return Comparison(
        id=this.id,
        other=other.id,
        target=target,
        confidence=1 - ERROR_RATE,
        accuracy=accuracy,
        class_accuracies=class_accuracies,
        findings=_findings(pair),
        reliance_total=reliance_total,
        reliance_changes=reliance_changes,
        images=disagreements(pair, top),
        intervals=intervals,
        paired_images=len(pair.images),
        drift=float(np.nanmean(drifts)) if np.isfinite(drifts).any() else None,
        drift_method=method,
        total=np.count_nonzero(size),
        changes=[describe(*divmod(at, len(concepts))) for at in _largest(size.ravel(), top)],
        classes=[
            ClassChanges(
                index=index,
                name=this.summary.classes[index],
                drift=or_none(drifts[row]),
                total=np.count_nonzero(size[row]),
                changes=[describe(row, column) for column in _largest(size[row], top)],
            )
            for row, index in enumerate(classes)
        ],
        differences=list(_differences(pair)),
    )


def _findings(pair: Pair) -> list[Finding] | None:
    this, other = pair.this, pair.other
    if not (this.summary.searched and other.summary.searched) or this.has_one_logit != other.has_one_logit:
        return None
    baseline = Baseline(Side(other, pair.classes), pair.shared_rows, pair.edits)
    return search_changes(Scope(Side(this, {at: at for at in pair.classes}), baseline))


def _largest(sizes: Floats, top: int | None) -> list[int]:
    changed = np.flatnonzero(sizes)
    return changed[np.argsort(-sizes[changed], kind="stable")[:top]].tolist()


def _reliance_changes(pair: Pair, target: str, top: int | None) -> tuple[int, list[RelianceChange]]:
    """Count the edits' effects and the slopes within class that changed beyond doubt, and list the largest."""
    classes, concepts = list(pair.classes), list(pair.concepts) if pair.are_labelled else []
    edits = [at for at in pair.edits if not pair.this.summary.edits[at].standard]
    names = [pair.this.summary.edits[at].name for at in edits] + [pair.this.concepts[at] for at in concepts]
    error_rate = ERROR_RATE / max(1, len(classes) * len(names))
    found = pair.edit_changes(classes, edits, target, error_rate).beside(
        pair.changes(classes, concepts, target, error_rate, within_class=True)
    )
    change = found.effect - found.other_effect
    size = np.where(np.abs(change) > found.margin, np.abs(change), 0)
    return int(np.count_nonzero(size)), [
        RelianceChange(
            class_index=classes[cell[0]],
            class_name=pair.this.summary.classes[classes[cell[0]]],
            concept=names[cell[1]],
            basis="edit" if cell[1] < len(edits) else "within_class",
            reliance=found.effect[cell],
            other_reliance=found.other_effect[cell],
            change=change[cell],
            change_interval=(change[cell] - found.margin[cell], change[cell] + found.margin[cell]),
            small=size[cell] < TOLERANCE,
        )
        for cell in (divmod(at, len(names)) for at in _largest(size.ravel(), top))
    ]


def _drifts(pair: Pair) -> tuple[str | None, Floats]:
    """Return the jobs' first common method, and each shared class's drift under it: NaN unless both explain it."""
    jobs = pair.this, pair.other
    ours, theirs = ([name for name, ran in job.summary.methods.items() if ran.status == "succeeded"] for job in jobs)
    method = next((name for name in ours if name in theirs and pair.concepts), None)
    drifts = np.full(len(pair.classes), np.nan)

    def scores(job: FinishedJob, indices: list[int], concepts: list[int]) -> tuple[Floats, Any]:
        entries = job.classes(job.method(method), indices)
        return np.array([e.columns["score"][concepts] for e in entries]), np.array([e.explained for e in entries])

    for some in blocks(len(drifts) if method else 0, 100):
        one, explained = scores(pair.this, list(pair.classes)[some], list(pair.concepts))
        other, also = scores(pair.other, list(pair.classes.values())[some], list(pair.concepts.values()))
        drifts[some] = np.where(explained & also, rank_distance(one, other), np.nan)
    return method, drifts


def _differences(pair: Pair) -> Iterator[Difference]:
    ours, theirs = (dict(_flatten(_inputs(job))) for job in (pair.this, pair.other))
    for path in sorted(ours.keys() | theirs.keys()):
        if ours.get(path) != theirs.get(path):
            yield Difference(what=path, this=ours.get(path), other=theirs.get(path))
    for what, these, those, shared in (
        ("classes", pair.this.summary.classes, pair.other.summary.classes, pair.classes),
        ("concepts", dict(enumerate(pair.this.concepts)), dict(enumerate(pair.other.concepts)), pair.concepts),
    ):
        only_here = [these[at] for at in sorted(these.keys() - shared.keys())]
        only_there = [those[at] for at in sorted(those.keys() - set(shared.values()))]
        if only_here or only_there:
            yield Difference(what=what, this=only_here[:_NAMES_LISTED], other=only_there[:_NAMES_LISTED])


def _inputs(job: FinishedJob) -> dict[str, Any]:
    provenance = job.summary.provenance
    options = {key: value for key, value in provenance.options.items() if key not in _NOT_INPUTS}
    options["discover"] = bool(options.get("discover"))
    options["edits"] = {edit["name"]: edit for edit in options.get("edits", [])}
    described = provenance.model_dump(mode="json", include={"inputs", "model", "encoder", "versions"})
    return described | {"options": options, "images": {"used": provenance.images.used}}


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
