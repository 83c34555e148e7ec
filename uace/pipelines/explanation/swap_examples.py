"""Adding examples to the finding of a swap: the images that it moved most, with each donor."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from uace.contract.discovery import Finding, SwapExample
from uace.edits.images import EditableImages
from uace.edits.inputs import EditInputs
from uace.edits.plans import make_plan
from uace.edits.swap_patches import BOXES, show_swap
from uace.edits.swaps import Donor
from uace.inputs.archive import Archive
from uace.inputs.materials import Materials
from uace.networks.cache import Cache
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.samples import main_classes
from uace.results.finished import FinishedJob
from uace.results.stored_edits import SWAP_PICTURES, StoredEdit, swap_picture_name
from uace.running.work import Work
from uace.stats.columns import Floats

_EXAMPLES = 4


def with_swap_examples(
    findings: Sequence[Finding], job: FinishedJob, dataset: Archive, measured: Measurements, work: Work
) -> tuple[list[Finding], dict[str, bytes]]:
    """Return the findings with their `swaps` filled in, and the examples' pictures by name."""
    swaps = {edit.name: number for number, edit in enumerate(job.summary.edits) if edit.kind == "swap"}
    completed = []
    pictures: dict[str, bytes] = {}
    for finding in findings:
        examples = []
        if finding.kind == "edit" and (number := swaps.get(finding.concept)) is not None:
            for at, (example, jpegs) in enumerate(_examples(finding, StoredEdit(job, number), dataset, measured, work)):
                examples.append(example)
                named = zip(SWAP_PICTURES, jpegs, strict=True)
                pictures |= {swap_picture_name(number, at, what): jpeg for what, jpeg in named if jpeg}
        completed.append(finding.model_copy(update={"swaps": examples}))
    return completed, pictures


def _examples(
    finding: Finding, stored: StoredEdit, dataset: Archive, measured: Measurements, work: Work
) -> Iterator[tuple[SwapExample, list[bytes]]]:
    model = measured.model
    assert model
    assert measured.rows.pixels is not None
    assert stored.donors is not None
    names = measured.images
    edit = measured.edited[stored.number].edit
    by_name = {member.name: member for member in dataset.images}
    rows = [names.index(name) for name in finding.images[:_EXAMPLES]]
    pixels = {row: measured.rows.pixels[row].tobytes() for row in (*rows, *stored.donors[rows].ravel().tolist())}
    donors = {
        names[row]: (Donor(by_name[names[own]], pixels[own]), Donor(by_name[names[other]], pixels[other]))
        for row, (own, other) in zip(rows, stored.donors[rows].tolist(), strict=True)
    }
    inputs = EditInputs([edit], Materials([]), [], [], subjects=measured.subjects, donors=donors)
    hosts = {names[row]: pixels[row] for row in rows}
    plan = make_plan(edit, inputs, hosts, model.reader.identity, work.options.seed, work.settings)
    editable = EditableImages([by_name[name] for name in hosts], list(hosts.values()), [edit], model, work.settings)
    classes = main_classes(measured)
    keys = [key[:-8] + int(classes[row]).to_bytes(8) for key, row in zip(plan.keys, rows, strict=True)]
    cached = Cache.of(work).lookup("swap_examples", plan.identity and [plan.identity, finding.class_index], keys)
    for at in np.flatnonzero(~cached.known).tolist():
        image = editable[at]
        variants = plan.apply(image, at)
        assert variants
        is_own = measured.has_class[rows[at], finding.class_index]
        score = partial(_score, index=finding.class_index, sign=1 if is_own else -1, measured=measured)
        has_places = edit.part in ("background", "edges")
        cached.add([at], show_swap(image, variants, editable.network, score if has_places else None))
    cached.save()
    job = stored.job
    for row, jpegs, patch in zip(rows, cached.arrays["jpegs"], cached.arrays["patch"], strict=True):
        own, other = stored.donors[row]
        own_answer, other_answer = stored.predictions[row]
        example = SwapExample(
            image=names[row],
            own_donor=names[own],
            other_donor=names[other],
            other_class=job.answer_names[job.true_classes[other]],
            own_answer=job.answer_names[own_answer],
            other_answer=job.answer_names[other_answer],
            patch=BOXES[patch] if patch >= 0 else None,
        )
        yield example, [bytes(jpeg) for jpeg in jpegs]


def _score(logits: Floats, index: int, sign: int, measured: Measurements) -> Floats:
    """Return the finding's class's target, times `sign`, for each row of logits."""
    if logits.shape[1] == 1:
        return sign * (2 * index - 1) * logits[:, 0]
    return sign * (logits[:, index] - (0 if measured.label_sets else logits.mean(axis=1)))
