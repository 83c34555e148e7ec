"""The stage of a job with edits: run the classifier on the edited copies of the usable images."""

from dataclasses import replace
from functools import partial

from uace.names import place_of
from uace_workers.cache import Cache
from uace_workers.edits.edit_pass import run_edits
from uace_workers.explanation.measurements import Measurements
from uace_workers.explanation.read import Inputs
from uace_workers.stages import Stages
from uace_workers.work import Work


def edit(inputs: Inputs, measured: Measurements, work: Work, stages: Stages) -> Measurements:
    model, pixels, origin = measured.model, measured.rows.pixels, measured.origin
    if not (work.options.edits and model and inputs.dataset and pixels is not None):
        return measured
    by_name = {member.name: member for member in inputs.dataset.images}
    images, cache = [by_name[name] for name in measured.images], Cache(work.owner, work.settings)
    options, progress = work.options, partial(stages, "edits")
    to_repair = place_of(options.repair.concept, [one.name for one in options.edits]) if options.repair else None
    run = run_edits(inputs.edits, images, pixels, model, cache, work.settings, options.seed, progress, to_repair)
    origin = replace(
        origin,
        cache=origin.cache | ({"edited_outputs": run.cache} if run.cache else {}),
        device=model.device if model.device and model.device != "cpu" else origin.device,
    )
    return replace(measured, edited=run.edited, origin=origin, warnings=[*measured.warnings, *run.warnings])
