"""The stage that ends an audit: search its results, and add the findings and their pictures."""

from dataclasses import replace

from uace.audit.search import search
from uace.networks.cache import Cache
from uace.networks.images.thumbnails import make_thumbnails
from uace.pipelines.explanation.leaks import find_leaks
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.read import Inputs
from uace.pipelines.explanation.swap_examples import with_swap_examples
from uace.results.finished import JobInMemory
from uace.results.records import Results
from uace.running.stages import Stages
from uace.running.work import Work


def discover(inputs: Inputs, measured: Measurements, results: Results, work: Work, stages: Stages) -> Results:
    if not (measured.searched and inputs.dataset and measured.rows.pixels is not None):
        return results
    stages("searching")
    job = JobInMemory(work.id, results)
    findings, discovery = search(job, find_leaks(inputs.dataset, measured))
    findings, swap_pictures = with_swap_examples(findings, job, inputs.dataset, measured, work)
    pixels = dict(zip(measured.images, measured.rows.pixels, strict=True))
    shown = {name: pixels[name].tobytes() for entry in findings for name in (*entry.images, *entry.other_images)}
    thumbnails = make_thumbnails(inputs.dataset, shown, Cache.of(work), work.settings)
    provenance = results.provenance.model_copy(update={"seconds": stages.seconds()})
    summary = results.summary.model_copy(
        update={"findings": findings, "discovery": discovery, "provenance": provenance}
    )
    return replace(results, summary=summary, thumbnails=results.thumbnails | thumbnails | swap_pictures)
