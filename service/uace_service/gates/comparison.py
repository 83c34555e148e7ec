"""What changed from one job to another."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from pydantic_core import to_json

from uace.contract.decisions import Comparison, Difference
from uace.contract.discovery import Finding
from uace.contract.options import Options
from uace.stats.agreement import rank_distance
from uace.stats.columns import Floats, blocks
from uace_service.discovery.scope import Baseline, Scope, Side
from uace_service.discovery.search import search_changes
from uace_service.finished import FinishedJob
from uace_service.gates.change_lists import ENTRIES_A_PIECE, EffectChanges, RelianceChanges
from uace_service.gates.changes import ERROR_RATE, Pair, choose_target
from uace_service.gates.prediction_changes import accuracy_changes, disagreements
from uace_service.results import or_none

# They label a job, or repeat what `provenance` gives as it was resolved.
_NOT_INPUTS = {"name", "tags", "inputs", "gates", "webhook", "model"}
_NAMES_LISTED = 100


def compare(this: FinishedJob, other: FinishedJob, target: str | None, top: int | None) -> Comparison:
    return Comparison.model_validate_json(b"".join(comparison_json(this, other, target, top)))


def comparison_json(this: FinishedJob, other: FinishedJob, target: str | None, top: int | None) -> Iterator[bytes]:
    """Compare the jobs now, and return the answer's JSON in pieces: its lists can have millions of entries."""
    pair, target = Pair(this, other), choose_target(target, this, other)
    effects, reliance = EffectChanges(pair, target), RelianceChanges(pair, target)
    method, drifts = _drifts(pair)
    accuracy, class_accuracies = accuracy_changes(pair)
    outline = Comparison(
        id=this.id,
        other=other.id,
        target=target,
        confidence=1 - ERROR_RATE,
        accuracy=accuracy,
        class_accuracies=class_accuracies,
        findings=_findings(pair),
        reliance_total=np.count_nonzero(reliance.sizes),
        images=disagreements(pair, top),
        intervals=effects.sizes.size,
        paired_images=len(pair.images),
        drift=float(np.nanmean(drifts)) if np.isfinite(drifts).any() else None,
        drift_method=method,
        total=np.count_nonzero(effects.sizes),
        changes=[],
        classes=[],
        differences=list(_differences(pair)),
    ).model_dump_json(exclude={"reliance_changes", "changes", "classes"})

    def of_class(row: int, index: int) -> dict[str, Any]:
        changes = [entry for some in effects.largest(top, row) for entry in some]
        known = {"index": index, "name": this.summary.classes[index], "drift": or_none(drifts[row])}
        return known | {"total": int(np.count_nonzero(effects.sizes[row])), "changes": changes}

    def pieces() -> Iterator[bytes]:
        yield outline[:-1].encode()
        yield from _as_member("reliance_changes", reliance.largest(top))
        yield from _as_member("changes", effects.largest(top))
        listed = list(enumerate(pair.classes))
        step = max(1, ENTRIES_A_PIECE // max(1, min(top or len(pair.concepts), len(pair.concepts))))
        yield from _as_member("classes", ([of_class(*at) for at in listed[some]] for some in blocks(len(listed), step)))
        yield b"}"

    return pieces()


def _as_member(name: str, parts: Iterable[list[dict[str, Any]]]) -> Iterator[bytes]:
    yield f',"{name}":['.encode()
    for at, part in enumerate(parts):
        yield b"," * bool(at) + to_json(part)[1:-1]
    yield b"]"


def _findings(pair: Pair) -> list[Finding] | None:
    this, other = pair.this, pair.other
    are_alike = (this.has_one_logit, this.is_multi_label) == (other.has_one_logit, other.is_multi_label)
    if not (this.summary.searched and other.summary.searched and are_alike):
        return None
    baseline = Baseline(Side(other, pair.classes), pair.shared_rows, pair.edits)
    return search_changes(Scope(Side(this, {at: at for at in pair.classes}), baseline))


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
    # A job from an earlier release lacks the options that were added since.
    usual = dict(_flatten(Options().model_dump(mode="json"), "options."))
    ours, theirs = (usual | dict(_flatten(_inputs(job))) for job in (pair.this, pair.other))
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
