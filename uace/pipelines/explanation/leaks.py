"""Leaks: signs that a probe set's classes differ in something that cannot be the subject, as two sources' images do."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import JpegImagePlugin

from uace.audit.leads import EVIDENCE_IMAGES
from uace.audit.vocabulary import PROPERTIES
from uace.contract.discovery import Finding
from uace.inputs.archive import Archive, Member
from uace.networks.images.decoding import read_bytes
from uace.pipelines.explanation.measurements import Measurements
from uace.results.classes import label_names
from uace.results.presence import by_column, present_by_score
from uace.results.records import METADATA
from uace.stats.columns import Floats, Indices
from uace.stats.leaks import Predictability, predictability

# A leak needs this held-out AUC, and a confidence interval above the second figure.
LEAST_AUC = 0.85
SURELY_ABOVE = 0.7
_LEAST_OF_A_CLASS = 10
_MOST_IMAGES = 2000
_EDGE_COLOUR = "edge colour"


@dataclass(frozen=True)
class _Leak:
    name: str
    rows: Indices
    """The images that it was measured on."""
    found: Predictability
    column: int
    """The column of `found` that is best predicted."""
    index: int
    """That column's class."""

    @property
    def auc(self) -> float:
        return float(self.found.aucs[self.column])


def find_leaks(dataset: Archive, measured: Measurements) -> list[Finding]:
    """Return a finding about the clearest leak in the metadata, and one about that in the files, if there are any."""
    if measured.labels is None or measured.rows.pixels is None:
        return []
    order = np.lexsort(measured.rows.pixels.T)
    return [*_in_metadata(order, measured), *_in_files(dataset, np.sort(order[:_MOST_IMAGES]), measured)]


def _leak(name: str, values: Floats, rows: Indices, measured: Measurements) -> _Leak | None:
    """Test whether these measurements of the images at `rows`, (rows, K), predict a class."""
    clusters = measured.clusters[rows]
    has_class = measured.has_class[rows]
    counts = np.minimum(clusters.count_among(has_class), clusters.count_among(~has_class))
    classes = np.flatnonzero(counts >= _LEAST_OF_A_CLASS)
    if not (len(classes) and np.ptp(values, axis=0).any()):
        return None
    found = predictability(values, has_class[:, classes], clusters)
    is_leak = (found.aucs >= LEAST_AUC) & (found.lowest(0.05 / len(classes)) > SURELY_ABOVE)
    if not is_leak.any():
        return None
    column = int(np.argmax((found.aucs * is_leak).round(6)))
    return _Leak(name, rows, found, column, int(classes[column]))


def _in_metadata(order: Indices, measured: Measurements) -> list[Finding]:
    """Test each metadata column, on the images whose value is known."""
    if not measured.searched or measured.tag_scores is None:
        return []
    tags = measured.searched.tags
    leaks = []
    for name in filter(None, by_column(tags)):
        scores = measured.tag_scores[:, [tag.column == name for tag in tags]]
        rows = np.sort(order[~np.isnan(scores[order, 0])][:_MOST_IMAGES])
        if leak := _leak(name, scores[rows], rows, measured):
            leaks.append(leak)
    if not leaks:
        return []
    leaks.sort(key=lambda leak: -leak.auc)
    leak = leaks[0]
    summary = (
        f"The column {leak.name!r} alone can separate {_separated(leak, measured)} (held-out AUC {leak.auc:.2f}): "
        f"{_clearest_value(leak, measured)}. Unless the column only describes the class, a model can do well here by "
        f"recognising {leak.name!r} instead of the subject, so high accuracy on this dataset proves little."
    )
    fix = (
        f"Evaluate on images in which every class occurs with each {leak.name!r}. If the column only repeats the "
        "label, remove it."
    )
    return [_finding(leaks, measured, facet=METADATA, summary=summary, fix=fix)]


def _clearest_value(leak: _Leak, measured: Measurements) -> str:
    """Count the images with the value that goes most with the leak's class, among all whose value is known."""
    assert measured.searched
    assert measured.tag_scores is not None
    places = [at for at, tag in enumerate(measured.searched.tags) if tag.column == leak.name]
    scores = measured.tag_scores[:, places]
    known = ~np.isnan(scores[:, 0])
    own = present_by_score(scores[known & measured.has_class[:, leak.index]])
    rest = present_by_score(scores[known & ~measured.has_class[:, leak.index]])
    best = int(np.argmax(own.mean(axis=0) - rest.mean(axis=0)))
    return (
        f"{own[:, best].sum():,} of {len(own):,} images of {label_names(measured.class_names)[leak.index]!r} have "
        f"{measured.searched.tags[places[best]].name!r}, against {rest[:, best].sum():,} of {len(rest):,} others"
    )


def _in_files(dataset: Archive, rows: Indices, measured: Measurements) -> list[Finding]:
    by_name = {member.name: member for member in dataset.images}
    groups = _measurements([by_name[measured.images[row]] for row in rows], measured, rows)
    leaks = [leak for name, values in groups if (leak := _leak(name, values, rows, measured))]
    if not leaks:
        return []
    # What the files alone give away says most about their sources.
    leaks.sort(key=lambda leak: (leak.name == _EDGE_COLOUR, -leak.auc))
    leak = leaks[0]
    if leak.name == _EDGE_COLOUR:
        what = "The colour at the edges of the images"
        cause = "their backgrounds or their framing differ"
        fix = "Add images in which each class has the other classes' surroundings."
    else:
        what = leak.name.capitalize()
        cause = "they probably come from different sources"
        fix = "Evaluate on images in which every class comes from the same sources."
    summary = (
        f"{what} alone can separate {_separated(leak, measured)} (held-out AUC {leak.auc:.2f}), so {cause}. A model "
        "can do well here without looking at the subject, so high accuracy on this dataset proves little."
    )
    fix += " Resizing or converting the files would hide this symptom without fixing its cause."
    return [_finding(leaks, measured, facet="probe set", summary=summary, fix=fix)]


def _measurements(members: Sequence[Member], measured: Measurements, rows: Indices) -> Iterator[tuple[str, Floats]]:
    """Yield groups of measurements, (N, K). Overall colour and brightness are left out: they may be the subject's."""
    assert measured.rows.properties is not None
    assert measured.rows.colours is not None
    properties = dict(zip((tag.name for tag in PROPERTIES), measured.rows.properties[rows].T, strict=True))
    suffixes = np.array([member.suffix for member in members])
    channels, steps = np.transpose([_jpeg_settings(member) for member in members])
    colours = measured.rows.colours[rows].astype(float)
    half = colours.shape[1] // 2
    strips = [colours[:, 0], colours[:, -1], colours[:, :, 0], colours[:, :, -1]]
    yield "file format", np.column_stack([suffixes[:, None] == np.unique(suffixes), channels])
    yield "file shape", np.column_stack([properties["image size"], properties["aspect ratio"]])
    yield "compression", steps[:, None]
    yield "sharpness and noise", np.column_stack([properties["sharpness"], properties["pixel noise"]])
    yield "borders", np.column_stack([properties[name] for name in ("plain margins", "plain frame", "dark corners")])
    yield _EDGE_COLOUR, np.hstack([part.mean(axis=1) for strip in strips for part in np.hsplit(strip, [half])])


def _jpeg_settings(member: Member) -> tuple[float, float]:
    """Return a JPEG's number of channels and its mean quantisation step, from its header. Other files get zeros."""
    with (
        suppress(SyntaxError, OSError, KeyError),
        JpegImagePlugin.JpegImageFile(io.BytesIO(read_bytes(member))) as file,
    ):
        return len(file.getbands()), float(np.mean(file.quantization[0]))
    return 0, 0


def _separated(leak: _Leak, measured: Measurements) -> str:
    names = label_names(measured.class_names)
    return "your classes" if len(names) == 2 else f"{names[leak.index]!r} from the other classes"


def _finding(leaks: Sequence[_Leak], measured: Measurements, *, facet: str, summary: str, fix: str) -> Finding:
    leak, *others = leaks
    rows = leak.rows
    own = measured.has_class[rows, leak.index]
    clearest = np.argsort(-leak.found.scores[:, leak.column], kind="stable")
    lowest = float(leak.found.lowest(0.05)[leak.column])
    return Finding(
        kind="leak",
        concept=leak.name,
        facet=facet,
        context=False,
        class_index=leak.index,
        class_name=label_names(measured.class_names)[leak.index],
        effect=leak.auc,
        effect_interval=(lowest, min(1, 2 * leak.auc - lowest)),
        p_value=leak.found.p_values[leak.column],
        cost=None,
        images=[measured.images[row] for row in rows[clearest[own[clearest]][:EVIDENCE_IMAGES]]],
        other_images=[measured.images[row] for row in rows[clearest[~own[clearest]][::-1][:EVIDENCE_IMAGES]]],
        also=[other.name for other in others],
        other_classes=[],
        summary=summary,
        rule=None,
        fix=fix,
    )
