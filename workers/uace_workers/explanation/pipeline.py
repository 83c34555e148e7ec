"""One explanation, from files to results. It needs no Celery and no database: its caller stores the results."""

from dataclasses import replace

from uace_service.finished import JobInMemory
from uace_service.gates import gates
from uace_service.results import Results
from uace_workers.caller import Caller, Files
from uace_workers.explanation.discover import discover
from uace_workers.explanation.edit import edit
from uace_workers.explanation.estimate import estimate
from uace_workers.explanation.measure import measure
from uace_workers.explanation.measurements import Measurements
from uace_workers.explanation.read import Inputs, read
from uace_workers.explanation.repair import check_repairable, repair
from uace_workers.explanation.sequential import until_decided
from uace_workers.explanation.summarise import summarise
from uace_workers.explanation.tag import tag
from uace_workers.stages import Stages
from uace_workers.work import Work


def run(files: Files, work: Work, caller: Caller) -> Results:
    """Run the stages in order. `files` and the options must have passed admission."""
    stages = Stages(caller.on_progress, caller.sharing)
    stages("inputs")

    def explain(inputs: Inputs) -> tuple[Measurements, Results]:
        measurements = measure(inputs, work, stages)
        measurements = tag(measurements, work.options)
        check_repairable(measurements, work.options)
        measurements = edit(inputs, measurements, work, stages)
        repaired = repair(measurements, work.options, stages)
        estimates = estimate(measurements, work.options, stages)
        results = summarise(inputs, measurements, estimates, repaired, work, stages)
        results = discover(inputs, measurements, results, work, stages)
        if work.options.gates:
            stages("judging")
            results = _judged(results, work, caller)
        return measurements, results

    with read(files, work, caller.model) as inputs:
        may_stop = work.options.sequential and inputs.dataset  # With no images to read, there is nothing to save.
        results = until_decided(inputs, work.options.seed, explain) if may_stop else explain(inputs)[1]
    stages("storing")
    return results


def _judged(results: Results, work: Work, caller: Caller) -> Results:
    """Add the verdict of `options.gates`. A rule that cannot be applied is inconclusive, and costs no results."""
    gate = gates.judge(JobInMemory(work.id, results, caller.open_baseline), work.options.gates, lenient=True)
    return replace(results, summary=results.summary.model_copy(update={"gate": gate}))
