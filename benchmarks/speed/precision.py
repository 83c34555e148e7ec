"""Whether results change when the encoder and the mask model run in bfloat16 in place of float32."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch

import uace
from benchmarks.concepts.drivers import RADIOLOGY
from benchmarks.data import confounded
from benchmarks.data.backbones import RESNET, TRANSFORM, Backbone
from benchmarks.data.confounded import Pairs
from benchmarks.data.xrays import xrays
from benchmarks.reliance.shortcuts import SEEDS, by_similarities, draws, files_of
from benchmarks.shared import Setup, scratch, table, zipped

CONCEPTS = Path(__file__).parents[2] / "examples/concepts.txt"


def _in_both(job: Callable[[], uace.Explanation]) -> list[uace.Explanation]:
    found = []
    for precision in ("float32", "bfloat16"):
        with patch.dict(os.environ, UACE_ENCODER_PRECISION=precision):
            found.append(job())
    return found


def _row(name: str, job: Callable[[], uace.Explanation]) -> list[object]:
    full, half = _in_both(job)
    comparison = half.compare(full)
    flags = [one.to_dataframe().set_index(["class_index", "concept"])["significant"] for one in (full, half)]
    findings = [
        {(found.kind, found.concept, found.class_index) for found in one.report.findings} for one in (full, half)
    ]
    return [
        name,
        comparison.drift,
        f"{(flags[0] != flags[1].reindex(flags[0].index)).sum():,} of {flags[0].sum():,}",
        f"{len(findings[0] ^ findings[1])} of {len(findings[0])}" if full.report.discovery else "–",
        comparison.total + comparison.reliance_total + len(comparison.findings or []),
    ]


def _rankings(setup: Setup, folder: Path) -> Iterator[list[object]]:
    head = timm.create_model(RESNET, pretrained=True).get_classifier()
    photographs = zipped(folder / "coco.zip", dict(list(setup.files("coco/images.zip").items())[::3]))
    given: dict[str, Any] = {"transform": TRANSFORM, "concepts": CONCEPTS, "progress": False}
    model = torch.nn.Sequential(Backbone(), head)
    yield _row("180 COCO photographs, 1,000 classes", partial(uace.explain, model=model, dataset=photographs, **given))
    concepts = [*RADIOLOGY, *(line for line in CONCEPTS.read_text().splitlines() if line and line[0] != "#")]
    for disease in ("covid", "pneumonia"):
        study = xrays(setup, disease)
        job = partial(study.explain, study.probe, folder, concepts=concepts, options={"discover": True})
        yield _row(f"124 X-rays, {disease} against normal", job)


def _verdicts(pairs: Pairs, folder: Path) -> list[object]:
    """Repeat the draws of the reliance study, for the one kind of rule that uses the encoder."""
    counts: Counter[str] = Counter()
    given: dict[str, Any] = {"transform": TRANSFORM, "class_names": pairs.classes, "concepts": [pairs.concept]}
    for _, model, probe, shown in draws(pairs, SEEDS):
        dataset = zipped(folder / "probe.zip", files_of(pairs, probe, shown))
        job = partial(uace.explain, model=model, dataset=dataset, progress=False, **given)
        rule = {"expect": "not_relied_on"} | by_similarities(pairs, probe, shown)
        full, half = (one.gate([rule]).verdict for one in _in_both(job))
        counts["same" if full == half else f"{full} became {half}"] += 1
    return [
        f"`{pairs.concept}`",
        counts.pop("same", 0),
        ", ".join(f"{n} {what}" for what, n in counts.items()) or "none",
    ]


def run(setup: Setup) -> str:
    with scratch() as name:
        rankings = table(
            ["Job", "Drift of rankings", "`significant` flags changed", "Findings changed", "Alarms in a comparison"],
            _rankings(setup, Path(name)),
            3,
        )
        print(rankings, flush=True)
        verdicts = [_verdicts(make(setup), Path(name)) for make in (confounded.cats, confounded.birds)]
    return "\n".join([rankings, table(["Reliance study", "Same verdict", "Other verdicts"], verdicts)])
