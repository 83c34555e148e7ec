"""One explanation, from files to results. It needs no Celery and no database: its caller stores the results."""

from dataclasses import replace

from uace.gates import gates
from uace.inputs.files import Files
from uace.networks.precision import with_one_precision
from uace.pipelines.caller import Caller
from uace.pipelines.explanation.cluster import cluster
from uace.pipelines.explanation.discover import discover
from uace.pipelines.explanation.edit import edit
from uace.pipelines.explanation.estimate import estimate
from uace.pipelines.explanation.measure import measure
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.read import Inputs, read
from uace.pipelines.explanation.repair import check_repairable, repair
from uace.pipelines.explanation.sequential import until_decided
from uace.pipelines.explanation.summarise import summarise
from uace.pipelines.explanation.tag import tag
from uace.results.finished import JobInMemory
from uace.results.records import Results
from uace.running.stages import Stages
from uace.running.work import Work


def run(files: Files, work: Work, caller: Caller) -> Results:
    """Run the stages in order. `files` and the options must have passed admission."""
    work = with_one_precision(work)
    stages = Stages(caller.on_progress, caller.sharing)
    stages("inputs")

    def explain(inputs: Inputs) -> tuple[Measurements, Results]:
        measurements = measure(inputs, work, stages)
        measurements = cluster(inputs, measurements, work)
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
        # Without images to process, stopping early saves nothing.
        may_stop = work.options.sequential and inputs.dataset
        results = until_decided(inputs, work.options.seed, explain) if may_stop else explain(inputs)[1]
    stages("storing")
    return results


def _judged(results: Results, work: Work, caller: Caller) -> Results:
    """Add the verdict of `options.gates`. A rule that cannot be applied is inconclusive, and does not fail the job."""
    gate = gates.judge(JobInMemory(work.id, results, caller.open_baseline), work.options.gates, lenient=True)
    return replace(results, summary=results.summary.model_copy(update={"gate": gate}))
