"""Every linear method and test in one job, over HTTP, on real photographs."""

from pathlib import Path
from typing import get_args

from huggingface_hub import hf_hub_download

from benchmarks.servers import Deployment
from benchmarks.shared import Setup, scratch, table
from uace import Client
from uace.contract.methods import METHODS, NonlinearMethod

CLASSES = (340, 404, 963, 281, 779, 620)


def run(setup: Setup) -> str:
    model = {"architecture": "timm:resnet18.a1_in1k"}
    methods = [name for name in METHODS if name not in get_args(NonlinearMethod)]
    with scratch() as folder, Deployment(Path(folder)) as stack, Client(stack.start().url) as client:
        job = client.submit(
            model=hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"),
            dataset=setup.data / "coco/images.zip",
            concepts=setup.data / "coco/concepts.txt",
            annotations=setup.data / "coco/annotations.csv",
            options={"model": model, "concept_source": "annotations", "methods": methods, "classes": CLASSES},
        )
        report = client.report(client.wait(job.id).id, top="all")

    rows = []
    for name, method in report.methods.items():
        tops = [
            ", ".join(entry.concept for entry in result.importances[:3] if entry.score > 0) for result in method.classes
        ]
        fidelity = method.fidelity.model_dump().values() if method.fidelity else (None, None)
        rows.append(
            [f"`{name}`", *(top or "–" for top in tops), *("–" if value is None else value for value in fidelity)]
        )
    return table(["Method", *(result.name for result in report.methods["uace"].classes), "R²", "Agreement"], rows)
