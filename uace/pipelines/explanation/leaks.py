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
    found: Predictability
    column: int

    @property
    def auc(self) -> float:
        return float(self.found.aucs[self.column])


def find_leaks(dataset: Archive, measured: Measurements, seed: int) -> list[Finding]:
    """Return one finding, about the clearest leak, or none."""
    if measured.labels is None or measured.rows.pixels is None:
        return []
    rows = np.sort(np.lexsort(measured.rows.pixels.T)[:_MOST_IMAGES])
    clusters = measured.clusters[rows]
    has_class = measured.has_class[rows]
    counts = np.minimum(clusters.count_among(has_class), clusters.count_among(~has_class))
    classes = np.flatnonzero(counts >= _LEAST_OF_A_CLASS)
    if not len(classes):
        return []
    by_name = {member.name: member for member in dataset.images}
    # The rest is a column too, since scikit-learn treats a single column differently.
    targets = np.column_stack([has_class[:, classes], ~has_class[:, classes[0]]])
    leaks = []
    for name, values in _measurements([by_name[measured.images[row]] for row in rows], measured, rows):
        if np.ptp(values, axis=0).any():
            found = predictability(values, targets, clusters, seed)
            is_leak = (found.aucs >= LEAST_AUC) & (found.lowest(0.05 / len(classes)) > SURELY_ABOVE)
            if is_leak[:-1].any():
                leaks.append(_Leak(name, found, int(np.argmax((found.aucs * is_leak)[:-1].round(6)))))
    # What the files alone give away says most about their sources.
    leaks.sort(key=lambda leak: (leak.name == _EDGE_COLOUR, -leak.auc))
    return [_finding(leaks, int(classes[leaks[0].column]), rows, measured)] if leaks else []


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
    yield "borders", np.column_stack([properties["plain margins"], properties["plain frame"]])
    yield _EDGE_COLOUR, np.hstack([part.mean(axis=1) for strip in strips for part in np.hsplit(strip, [half])])


def _jpeg_settings(member: Member) -> tuple[float, float]:
    """Return a JPEG's number of channels and its mean quantisation step, from its header. Other files get zeros."""
    with (
        suppress(SyntaxError, OSError, KeyError),
        JpegImagePlugin.JpegImageFile(io.BytesIO(read_bytes(member))) as file,
    ):
        return len(file.getbands()), float(np.mean(file.quantization[0]))
    return 0, 0


def _finding(leaks: Sequence[_Leak], index: int, rows: Indices, measured: Measurements) -> Finding:
    leak, *others = leaks
    names = label_names(measured.class_names)
    own = measured.has_class[rows, index]
    clearest = np.argsort(-leak.found.scores[:, leak.column], kind="stable")
    separates = "your classes" if len(names) == 2 else f"{names[index]!r} from the other classes"
    if leak.name == _EDGE_COLOUR:
        what = "The colour at the edges of the images"
        cause = "their backgrounds or their framing differ"
        fix = "Add images in which each class has the other classes' surroundings."
    else:
        what = leak.name.capitalize()
        cause = "they probably come from different sources"
        fix = "Evaluate on images in which every class comes from the same sources."
    lowest = float(leak.found.lowest(0.05)[leak.column])
    return Finding(
        kind="leak",
        concept=leak.name,
        facet="probe set",
        context=False,
        class_index=index,
        class_name=names[index],
        effect=leak.auc,
        effect_interval=(lowest, min(1, 2 * leak.auc - lowest)),
        p_value=leak.found.p_values[leak.column],
        cost=None,
        images=[measured.images[row] for row in rows[clearest[own[clearest]][:EVIDENCE_IMAGES]]],
        other_images=[measured.images[row] for row in rows[clearest[~own[clearest]][::-1][:EVIDENCE_IMAGES]]],
        also=[other.name for other in others],
        other_classes=[],
        summary=(
            f"{what} alone can separate {separates} (held-out AUC {leak.auc:.2f}), so {cause}. "
            "A model can do well here without looking at the subject, so accuracy on this set proves little."
        ),
        rule=None,
        fix=f"{fix} Resizing or converting the files would hide this sign, but not its cause.",
    )
