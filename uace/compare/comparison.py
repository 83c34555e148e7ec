"""Building a comparison of two jobs: accuracy, reliance, effects, findings and differences in their inputs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic_core import to_json

from uace.audit.scope import Baseline, JobView, Scope
from uace.audit.search import search_changes
from uace.compare.change_lists import ENTRIES_A_PIECE, EffectChanges, RelianceChanges
from uace.compare.changes import ERROR_RATE, Pair, choose_target
from uace.compare.differences import differences
from uace.compare.prediction_changes import accuracy_changes, disagreements
from uace.compare.summary import summarise
from uace.contract.decisions import Change, Comparison, RelianceChange
from uace.contract.discovery import Finding
from uace.results.finished import FinishedJob, doubts_of_both
from uace.results.records import or_none
from uace.stats.agreement import rank_distance
from uace.stats.columns import Floats, blocks


def compare(this: FinishedJob, other: FinishedJob, target: str | None, top: int | None) -> Comparison:
    return Comparison.model_validate_json(b"".join(comparison_json(this, other, target, top)))


def comparison_json(this: FinishedJob, other: FinishedJob, target: str | None, top: int | None) -> Iterator[bytes]:
    """Compare the jobs now, and return the answer's JSON in pieces: its lists can have millions of entries."""
    pair = Pair(this, other)
    target = choose_target(target, this, other)
    effects = EffectChanges(pair, target)
    reliance = RelianceChanges(pair, target)
    method, drifts = _drifts(pair)
    accuracy, class_accuracies = accuracy_changes(pair)
    # Its two lists of changes hold only the largest, for the summary. `pieces` writes them in full.
    brief = Comparison(
        doubts=doubts_of_both(this, other),
        not_compared=pair.not_compared,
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
        reliance_changes=[RelianceChange(**entry) for some in reliance.largest(1) for entry in some],
        changes=[Change(**entry) for some in effects.largest(1) for entry in some],
        classes=[],
        differences=list(differences(pair)),
    )
    brief = brief.model_copy(update={"summary": summarise(brief, is_same_model=_is_same_model(pair))})
    outline = brief.model_dump_json(exclude={"reliance_changes", "changes", "classes"})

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
        separator = b"," if at else b""
        yield separator + to_json(part)[1:-1]
    yield b"]"


def _is_same_model(pair: Pair) -> bool:
    """Return whether both jobs read the same file of weights in the same way, or the same activations."""
    ours = pair.this.summary.provenance
    theirs = pair.other.summary.provenance
    if not (ours.model and theirs.model):
        return ours.inputs.get("activations", "") == theirs.inputs.get("activations")
    # A model in memory with its own `transform` has no recorded preprocessing, so that may have changed.
    is_read_alike = ours.model.preprocess is not None and ours.model == theirs.model
    has_same_options = ours.options["model"] == theirs.options["model"]
    return is_read_alike and has_same_options and ours.inputs["model"] == theirs.inputs["model"]


def _findings(pair: Pair) -> list[Finding] | None:
    this = pair.this
    other = pair.other
    are_alike = (this.has_one_logit, this.is_multi_label) == (other.has_one_logit, other.is_multi_label)
    if not (this.summary.searched and other.summary.searched and are_alike):
        return None
    baseline = Baseline(JobView(other, pair.classes), rows=pair.shared_rows, edits=pair.edits)
    return search_changes(Scope(JobView(this, {at: at for at in pair.classes}), baseline))


def _drifts(pair: Pair) -> tuple[str | None, Floats]:
    """Return the jobs' first common method, and each shared class's `rank_distance`: NaN unless both explain it."""
    jobs = pair.this, pair.other
    ours, theirs = ([name for name, ran in job.summary.methods.items() if ran.status == "succeeded"] for job in jobs)
    are_comparable = pair.concepts and not pair.unlike_values
    method = next((name for name in ours if name in theirs and are_comparable), None)
    drifts = np.full(len(pair.classes), np.nan)

    def scores(job: FinishedJob, indices: list[int], concepts: list[int]) -> tuple[Floats, Any]:
        entries = job.classes(job.method(method), indices)
        return np.array([e.columns["score"][concepts] for e in entries]), np.array([e.explained for e in entries])

    for some in blocks(len(drifts) if method else 0, 100):
        one, explained = scores(pair.this, list(pair.classes)[some], list(pair.concepts))
        other, also = scores(pair.other, list(pair.classes.values())[some], list(pair.concepts.values()))
        drifts[some] = np.where(explained & also, rank_distance(one, other), np.nan)
    return method, drifts
