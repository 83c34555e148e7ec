"""The stage of a job with edits: run the classifier on edited copies of the usable images.

An audit's standard edits run on a sample, which limits what it costs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from uace.audit.battery import USUAL_SIDE, standard_edits
from uace.contract.edits import Edit
from uace.contract.report import CacheUse
from uace.edits.edit_pass import EditRun, run_edits
from uace.edits.swaps import Donor
from uace.errors import UaceError
from uace.gates.judges import SEND_LABELS
from uace.names import place_of
from uace.networks.cache import Cache
from uace.pipelines.explanation.donors import choose_donors
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.read import Inputs
from uace.pipelines.explanation.samples import sample_by_class, sample_evenly
from uace.pipelines.explanation.subjects import Subjects
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Indices


def edit(inputs: Inputs, measured: Measurements, work: Work, stages: Stages) -> Measurements:
    if not measured.model:
        return _with_gap(
            measured, "Edits, swaps and regions need the model itself, and the job has only its activations."
        )
    options = work.options
    if not (options.edits or options.discover):
        return measured
    runner = _Runner(inputs, work, stages, Subjects(inputs, measured, work, stages))
    for own in options.edits:
        _check(own, measured, runner.subjects)
    measured = runner.run(measured, options.edits, np.arange(len(measured.images)))
    if options.discover:
        measured = _with_standard_edits(measured, runner)
    described, pictures = runner.subjects.describe()
    return replace(measured, subject_masks=described, mask_pictures=pictures)


def _check(own: Edit, measured: Measurements, subjects: Subjects) -> None:
    if own.kind == "swap" and measured.labels is None:
        detail = f"The edit {own.name!r} swaps parts between classes, so it needs labels. {SEND_LABELS}."
        raise UaceError("missing_part", detail, "labels")
    if own.needs_masks and subjects.problem:
        detail = (
            f"The edit {own.name!r} needs masks. The job has no `masks`, and {subjects.problem}. "
            "Send the objects' outlines: PNG masks, COCO JSON, VOC XML or YOLO text files."
        )
        raise UaceError("missing_part", detail, "masks")


def _with_standard_edits(measured: Measurements, runner: "_Runner") -> Measurements:
    options = runner.work.options
    subjects = runner.subjects
    preprocess = measured.origin.model and measured.origin.model.preprocess
    standard = standard_edits(
        options,
        has_masks=bool(runner.inputs.edits.masks),
        has_subjects=not subjects.problem,
        side=min(preprocess.size) if preprocess else USUAL_SIDE,
    )
    to_repair = options.repair.concepts if options.repair else []
    every_row = np.arange(len(measured.images))
    whole, masked, by_class, plain = groups = [list[Edit]() for _ in range(4)]
    for name, entry in standard.items():
        if place_of(name, to_repair) is not None:
            whole.append(entry.edit)
        elif entry.edit.needs_masks:
            masked.append(entry.edit)
        else:
            (by_class if entry.edit.kind in ("swap", "cover") else plain).append(entry.edit)
    samples = [
        every_row,
        sample_by_class(subjects.possible_rows, measured),
        sample_by_class(every_row, measured),
        sample_evenly(measured),
    ]
    found = measured
    try:
        for edits, rows in zip(groups, samples, strict=True):
            found = runner.run(found, edits, rows, are_standard=True)
    except UaceError as error:
        if error.code != "edit_unsupported" or whole:
            raise
        gap = (
            "Edits, swaps and regions need the image as the model sees it, which cannot be recovered from this "
            "model's preprocessing."
        )
        return _with_gap(measured, gap)
    if subjects.problem:
        found = _with_gap(
            found,
            "The background was not swapped, and the middle of the image was treated as the subject. The job has no "
            f"`masks`, and {subjects.problem}.",
        )
    assert found.searched
    return replace(found, searched=found.searched.model_copy(update={"edits": standard}))


def _with_gap(measured: Measurements, gap: str) -> Measurements:
    if not (searched := measured.searched):
        return measured
    return replace(measured, searched=searched.model_copy(update={"gaps": [*searched.gaps, gap]}))


@dataclass(frozen=True)
class _Runner:
    inputs: Inputs
    work: Work
    stages: Stages
    subjects: Subjects

    def run(
        self, measured: Measurements, edits: Sequence[Edit], rows: Indices, *, are_standard: bool = False
    ) -> Measurements:
        """Run `edits` on the images at `rows`, and return `measured` with the results added.

        The edits of one pass share their donors. If only some images have masks, a swap that needs them runs apart.
        """
        has_swaps = any(one.kind == "swap" for one in edits)
        are_scarce = has_swaps and self.inputs.edits.masks and len(self.subjects.possible_rows) < len(measured.images)
        for _, group in groupby(edits, key=lambda one: bool(are_scarce) and one.kind == "swap" and one.needs_masks):
            measured = self._run_pass(measured, list(group), rows, are_standard=are_standard)
        return measured

    def _run_pass(
        self, measured: Measurements, edits: list[Edit], rows: Indices, *, are_standard: bool
    ) -> Measurements:
        model = measured.model
        pixels = measured.rows.pixels
        if not (model and self.inputs.dataset and pixels is not None):
            return measured
        options = self.work.options
        by_name = {member.name: member for member in self.inputs.dataset.images}
        members = [by_name[name] for name in measured.images]
        donors = self._donors(measured, edits, rows)
        subjects = {}
        if any(one.needs_masks for one in edits):
            subjects = self.subjects.of(np.append(rows, np.array(list(donors.values()), np.intp)))
        named_donors = {
            measured.images[host]: (
                Donor(members[own], pixels[own].tobytes()),
                Donor(members[other], pixels[other].tobytes()),
            )
            for host, (own, other) in donors.items()
        }
        run = run_edits(
            replace(self.inputs.edits, edits=list(edits), subjects=subjects, donors=named_donors),
            [members[row] for row in rows],
            pixels[rows],
            model,
            Cache.of(self.work),
            self.work.settings,
            options.seed,
            partial(self.stages, "edits"),
            with_features=bool(options.repair),
            shared=self.stages.next_pass("edits"),
        )
        edited = []
        for one in run.edited:
            changed = rows[one.rows]
            pairs = _pairs(donors, changed) if one.edit.kind == "swap" else None
            edited.append(
                replace(one, rows=changed, unchanged=rows[one.unchanged], donors=pairs, is_standard=are_standard)
            )
        origin = replace(
            measured.origin,
            cache=measured.origin.cache | _cache_use(run, measured.origin.cache.get("edited_outputs")),
            device=model.device if model.device and model.device != "cpu" else measured.origin.device,
        )
        return replace(
            measured,
            edited=[*measured.edited, *edited],
            subjects={**measured.subjects, **subjects},
            origin=origin,
            warnings=[*measured.warnings, *([] if are_standard else run.warnings)],
        )

    def _donors(self, measured: Measurements, edits: Sequence[Edit], rows: Indices) -> dict[int, tuple[int, int]]:
        if not (swaps := [one for one in edits if one.kind == "swap"]):
            return {}
        all_need_masks = all(one.needs_masks for one in swaps)
        pool = self.subjects.possible_rows if all_need_masks else np.arange(len(measured.images))
        return choose_donors(rows, pool, measured, self.work.options.seed)


def _pairs(donors: dict[int, tuple[int, int]], hosts: Indices) -> Indices:
    return np.array([donors[row] for row in hosts.tolist()], np.intp).reshape(-1, 2)


def _cache_use(run: EditRun, earlier: CacheUse | None) -> dict[str, CacheUse]:
    uses = [use for use in (run.cache, earlier) if use]
    total = CacheUse(hits=sum(use.hits for use in uses), misses=sum(use.misses for use in uses))
    return {"edited_outputs": total} if uses else {}
