"""Warnings that are derived from a job's measurements and estimates."""

from collections.abc import Iterator, Sequence

import numpy as np

from uace.contract.report import Notice
from uace.errors import quote_some
from uace.methods.alignment import LOW_ALIGNMENT
from uace.methods.base import Estimate, Probe
from uace.networks.images.left_out import left_out
from uace.pipelines.explanation.estimate import Estimates
from uace.pipelines.explanation.measurements import Measurements
from uace.results.classes import label_names
from uace.results.doubts import MOST_UNREADABLE
from uace.stats.columns import Centred, Flags, Floats, root_mean_square, varies
from uace.stats.separation import POOR_AUC, present_by_annotation
from uace.stats.within_class import LEAST_CONTRASTS, contrasts

LARGE_COMMON_SHARE = 0.2
FEW_IMAGES = 100
RARE_IMAGES = 10
FLAT_SPREAD = 0.002
LOW_R2 = 0.3
LOW_AGREEMENT = 0.5


def diagnose(measured: Measurements, estimates: Estimates, aucs: Floats) -> Iterator[Notice]:
    yield from left_out(measured.origin.unreadable, measured.origin.duplicates)
    yield from _unreadable_warnings(measured)
    # Only an activations file can hold probabilities. A model's logits are read at its last linear layer.
    if not measured.model and (logits := measured.rows.logits).min() >= 0 and logits.max() <= 1:
        detail = (
            "Every logit is between 0 and 1, so they look like probabilities. Send the values before the softmax or "
            "sigmoid."
        )
        yield Notice(code="logits_are_probabilities", detail=detail)
    if not measured.concepts:
        return
    yield from _decoy_warnings(estimates, measured.reported)
    yield from _image_warnings(measured)
    yield from _contrast_warnings(measured)
    yield from _encoder_warnings(aucs, measured.concepts)
    yield from _concept_warnings(estimates.probe.independent, measured.concepts)
    yield from _logit_warnings(estimates.probe, measured)
    for method, estimate in estimates.succeeded.items():
        if method in estimates.unconverged:
            detail = f"A fit of `{method}` stopped before it converged, so its weights are rough. Raise its penalty."
            yield Notice(code="not_converged", detail=detail)
        if method in ("mlp", "shapnet") and estimates.probe.annotated:
            detail = (
                f"`{method}` replaces a left-out concept with its mean. With annotations of 0 or 1, no image has that "
                "value, so the results are only approximate. `tree` does not have this problem."
            )
            yield Notice(code="approximate_method", detail=detail)
        yield from _method_warnings(method, estimate, estimates.probe, measured)


def _about(code: str, chosen: Flags, names: Sequence[str], message: str) -> Iterator[Notice]:
    if chosen.any():
        listed = quote_some([names[at] for at in np.flatnonzero(chosen).tolist()], 10)
        yield Notice(code=code, detail=message.replace("{}", listed, 1))


def _decoy_warnings(estimates: Estimates, reported: Sequence[int]) -> Iterator[Notice]:
    if estimates.decoys and not estimates.decoys.finds_a_clear_concept(reported):
        detail = (
            "The encoder may not be able to detect these concepts in these images. None of them is clearly more "
            "correlated with a class than unrelated words such as 'cactus' are. Do not trust the ranking. Send "
            "`annotations`, or `examples` of each concept. If the images all look alike, add more varied ones."
        )
        yield Notice(code="concepts_not_readable", detail=detail)


def _image_warnings(measured: Measurements) -> Iterator[Notice]:
    if (count := measured.clusters.count) < FEW_IMAGES:
        detail = (
            f"With only {count} independent images, the ranking may change on another sample. Send at least "
            f"{FEW_IMAGES}."
        )
        yield Notice(code="few_images", detail=detail)


def _unreadable_warnings(measured: Measurements) -> Iterator[Notice]:
    """Warn if so many of a class's images are unreadable that the rest may not be representative."""
    if not (lost := [image.name for image in measured.origin.unreadable]):
        return
    classes = ["the dataset"]
    lost_counts = np.array([len(lost)])
    used_counts = np.array([len(measured.images)])
    if truth := measured.true_classes:
        names = label_names(measured.class_names)
        classes += [f"the class {name!r}" for name in names]
        lost_counts = np.append(lost_counts, truth.count(lost, len(names)))
        used_counts = np.append(used_counts, truth.count(measured.images, len(names)))
    totals = lost_counts + used_counts
    worst = np.argmax(lost_counts / np.maximum(totals, 1))
    if lost_counts[worst] > MOST_UNREADABLE * totals[worst]:
        detail = (
            f"{lost_counts[worst]:,} of the {totals[worst]:,} images of {classes[worst]} are unreadable, which is over "
            f"{MOST_UNREADABLE:.0%}. Repair or remove them. `provenance.images` names them, with the reasons."
        )
        yield Notice(code="class_unreadable", detail=detail)


def _contrast_warnings(measured: Measurements) -> Iterator[Notice]:
    if measured.labels is None or measured.rows.annotations is None:
        return
    marks = present_by_annotation(measured.rows.annotations.T)
    counts = [contrasts(present, measured.labels, measured.clusters) for present in marks]
    yield from _about(
        "few_contrasts",
        np.less(counts, LEAST_CONTRASTS),
        [measured.concepts[position] for position in measured.annotated],
        "Nearly all images of a class are alike in {}, so the `reliance` is uncertain. Add images without the concept "
        "to classes that usually have it, and images with it to the other classes. A `not_relied_on` rule will say "
        "how many.",
    )


def _spread_warnings(values: Floats, concepts: Sequence[str], *, annotated: bool) -> Iterator[Notice]:
    live = varies(values)
    source = "Annotations" if annotated else "Similarities"
    yield from _about(
        "constant_concept",
        ~live,
        concepts,
        f"{source} are the same in every image for {{}}, so their importances cannot be estimated. Add varied images.",
    )
    spread = root_mean_square(Centred(values))
    # An annotation that marks n of N images has a variance of (n/N)(1 − n/N).
    share = min(RARE_IMAGES / len(values), 0.1)
    least = np.sqrt(share * (1 - share)) * (1 - 1e-9) if annotated else max(FLAT_SPREAD, np.median(spread) / 5)
    yield from _about(
        "concept_barely_varies",
        live & (spread < least),
        concepts,
        f"{source} barely vary for {{}}, so a small importance does not show that the model ignores them. Add images "
        "that show them.",
    )


def _concept_warnings(probe: Probe, concepts: Sequence[str]) -> Iterator[Notice]:
    if not probe.annotated:
        yield from _spread_warnings(probe.similarities, concepts, annotated=False)
    if probe.annotations is not None:
        yield from _spread_warnings(probe.annotations, concepts, annotated=True)
    yield from _about(
        "concept_not_encoded",
        varies(probe.similarities) & (probe.noisy.alignment < LOW_ALIGNMENT),
        concepts,
        "The classifier's features do not predict {} in these images, so their importances are unreliable.",
    )


def _encoder_warnings(aucs: Floats, concepts: Sequence[str]) -> Iterator[Notice]:
    if poor := [at for at in np.argsort(aucs).tolist() if aucs[at] < POOR_AUC]:
        listed = ", ".join(f"{concepts[at][:120]!r} (AUC {aucs[at]:.2f})" for at in poor[:10])
        listed += f" and {len(poor) - 10} more" if len(poor) > 10 else ""
        yield Notice(
            code="concept_not_seen",
            detail=(
                f"The encoder's similarities match your annotations poorly for {listed}, where 0.5 is chance. So "
                "their importances may reflect something else. Reword them, give `examples`, or set `concept_source` "
                "to `annotations`."
            ),
        )


def _reported(measured: Measurements) -> Flags:
    return np.isin(np.arange(len(measured.class_names)), measured.reported)


def _logit_warnings(probe: Probe, measured: Measurements) -> Iterator[Notice]:
    yield from _about(
        "class_never_predicted",
        _reported(measured) & ~probe.predicted.any(axis=0),
        measured.class_names,
        "The model predicts {} for none of the images, so their importances describe logits that are never the "
        "highest. Add images of them.",
    )
    logits = probe.logits
    if logits.shape[1] > 1 and not (probe.centre_logits or probe.multi_label) and varies(logits).any():
        share = logits.mean(axis=1).var() / logits.var(axis=0).mean()
        if share >= LARGE_COMMON_SHARE:
            yield Notice(
                code="common_logit",
                detail=f"{share:.0%} of the logits' variance is common to all classes and changes no softmax "
                "prediction. Set `target` to `centred_logit` to leave it out.",
            )


def _method_warnings(method: str, estimate: Estimate, probe: Probe, measured: Measurements) -> Iterator[Notice]:
    # A warning names only ten classes, so list the most often predicted classes first.
    order = np.argsort(-probe.predicted.sum(axis=0), kind="stable")
    names = [measured.class_names[index] for index in order]
    yield from _about(
        "class_unexplained",
        (_reported(measured) & ~estimate.explained)[order],
        names,
        f"With `{method}`, the concepts do not predict {{}}. Their zero importances mean 'unknown', not "
        "'unimportant'. Add images, or concepts that describe them.",
    )
    if estimate.fidelity and np.isnan(estimate.fidelity.r2).all() and estimate.fidelity.agreement < LOW_AGREEMENT:
        detail = f"`{method}` agrees with the model on only {estimate.fidelity.agreement:.0%} of held-out images."
        yield Notice(code="low_fidelity", detail=detail)
    elif estimate.fidelity:
        yield from _about(
            "low_fidelity",
            (_reported(measured) & estimate.explained & (estimate.fidelity.r2 < LOW_R2))[order],
            names,
            f"With `{method}`, the held-out R² is below {LOW_R2} for {{}}, so the concept list misses most of what "
            "drives them.",
        )
