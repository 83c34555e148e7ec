"""The stage of a job with edits: run the classifier on edited copies of the usable images.

An audit's standard edits run on a sample, which limits what it costs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from uace.audit.battery import USUAL_SIDE, standard_edits
from uace.contract.edits import Edit
from uace.contract.report import CacheUse
from uace.edits.edit_pass import EditRun, run_edits
from uace.errors import UaceError
from uace.names import place_of
from uace.networks.cache import Cache
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.read import Inputs
from uace.pipelines.explanation.samples import samples
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Indices


def edit(inputs: Inputs, measured: Measurements, work: Work, stages: Stages) -> Measurements:
    options, everything = work.options, np.arange(len(measured.images))
    if not measured.model:
        return _with_gap(measured, "Edits and regions need the model itself, and the job has its activations.")
    run = partial(_run, inputs, work, stages)
    measured = run(measured, options.edits, everything)
    if not options.discover:
        return measured
    preprocess = measured.origin.model and measured.origin.model.preprocess
    side = min(preprocess.size) if preprocess else USUAL_SIDE
    standard = standard_edits(options, has_masks=bool(inputs.edits.masks), side=side)
    # The edit that is to be repaired runs on all images, not on a sample.
    whole = place_of(options.repair.concept, list(standard)) if options.repair else None
    listed = [entry.edit for entry in standard.values()]
    try:
        found = run(measured, [] if whole is None else [listed.pop(whole)], everything, are_standard=True)
        for edits, rows in samples(listed, measured, inputs.edits.masks):
            found = run(found, edits, rows, are_standard=True)
    except UaceError as error:
        if error.code != "edit_unsupported" or whole is not None:
            raise
        gap = "Edits and regions need the picture that the model sees, which its preprocessing does not give back."
        return _with_gap(measured, gap)
    assert found.searched
    return replace(found, searched=found.searched.model_copy(update={"edits": standard}))


def _with_gap(measured: Measurements, gap: str) -> Measurements:
    if not (searched := measured.searched):
        return measured
    return replace(measured, searched=searched.model_copy(update={"gaps": [*searched.gaps, gap]}))


def _run(
    inputs: Inputs,
    work: Work,
    stages: Stages,
    measured: Measurements,
    edits: Sequence[Edit],
    rows: Indices,
    *,
    are_standard: bool = False,
) -> Measurements:
    """Run `edits` on the images at `rows`, and return `measured` with the results added."""
    model, pixels, origin, options = measured.model, measured.rows.pixels, measured.origin, work.options
    if not (edits and len(rows) and model and inputs.dataset and pixels is not None):
        return measured
    by_name = {member.name: member for member in inputs.dataset.images}
    images = [by_name[measured.images[row]] for row in rows]
    cache = Cache.of(work)
    to_repair = place_of(options.repair.concept, [one.name for one in edits]) if options.repair else None
    given = replace(inputs.edits, edits=list(edits))
    progress = partial(stages, "edits")
    shared = stages.next_pass("edits")
    run = run_edits(given, images, pixels[rows], model, cache, work.settings, options.seed, progress, to_repair, shared)
    origin = replace(
        origin,
        cache=origin.cache | _cache_use(run, origin.cache.get("edited_outputs")),
        device=model.device if model.device and model.device != "cpu" else origin.device,
    )
    edited = [
        replace(one, rows=rows[one.rows], unchanged=rows[one.unchanged], is_standard=are_standard) for one in run.edited
    ]
    warnings = [*measured.warnings, *([] if are_standard else run.warnings)]
    return replace(measured, edited=[*measured.edited, *edited], origin=origin, warnings=warnings)


def _cache_use(run: EditRun, earlier: CacheUse | None) -> dict[str, CacheUse]:
    uses = [use for use in (run.cache, earlier) if use]
    total = CacheUse(hits=sum(use.hits for use in uses), misses=sum(use.misses for use in uses))
    return {"edited_outputs": total} if uses else {}
