"""One job on one worker and on two, each with a core of its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.rig import hardware, production, time_job
from benchmarks.shared import Setup, scratch, table, zipped
from benchmarks.speed.nightly import resnet
from uace import Client

IMAGES = 512


def run(setup: Setup) -> str:
    files = list(setup.files("coco/images.zip").items())
    options = {"model": {"architecture": "timm:resnet18.a1_in1k"}, "encoder": setup.encoder}
    jobs, means = [], []
    with scratch() as name:
        given = {"model": resnet(), "concepts": Path(__file__).parents[2] / "examples/concepts.txt"}
        dataset = zipped(Path(name, "probe.zip"), dict(files[:IMAGES]))
        for count in (1, 2):
            with production(workers=0) as stack, ThreadPoolExecutor() as pool:
                for core in sorted(os.sched_getaffinity(0))[:count]:
                    stack.prefix = ["taskset", "--cpu-list", str(core)]
                    stack.spawn("worker")
                # Each worker loads its libraries and the encoder on a job of other images.
                few = [zipped(Path(name, f"{at}.zip"), dict(files[IMAGES + 5 * at :][:5])) for at in range(count)]
                for warming in [pool.submit(time_job, stack, options, dataset=path, **given) for path in few]:
                    warming.result()
                jobs.append(time_job(stack, options, dataset=dataset, **given))
                with Client(stack.url) as client:
                    classes = client.report(jobs[-1].id, top="all", classes=range(20)).methods["uace"].classes
                means.append([[entry.mean for entry in found.importances] for found in classes])
    difference = np.ptp(means, axis=0).max()
    rows = [
        [count, job.seconds, jobs[0].seconds / job.seconds, job.stages["images"]] for count, job in enumerate(jobs, 1)
    ]
    return f"{hardware(1)}{setup.credit} The first 20 classes' means differ by {difference:.1g} at most.\n\n" + table(
        ["Workers", "Seconds", "Against one", "The pass, summed over the workers"], rows
    )
