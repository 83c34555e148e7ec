"""Whether an audit finds a shortcut that never leaves its class: a real one in X-rays, and planted ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import safetensors.torch

from benchmarks.data import plantings
from benchmarks.data.backbones import RESNET, VIT, fine_tune, outputs
from benchmarks.data.worlds import World, head_on, worlds
from benchmarks.data.xrays import xrays
from benchmarks.repair.repairs import repair_of
from benchmarks.shared import Setup, scratch, table
from uace.audit.leads import LEAST_EFFECT

MODELS = {"honest": 0.5, "cheater": 0.95}


def _studies(setup: Setup) -> Iterator[tuple[str, World]]:
    def planted(study: str, datasets: Sequence[str], kinds: Sequence[str], **given: Any) -> Iterator[Any]:
        for name in datasets:
            for world in worlds(setup, name, kinds, probe_confounding=1, models=MODELS, **given):
                yield study, world

    yield from planted("Ten kinds, heads on ResNet-18", setup.photographs, plantings.KINDS, trainer=head_on(RESNET))
    yield from planted("Three new kinds, heads on ResNet-18", setup.photographs, plantings.NEW_KINDS)
    yield from planted("A ruler, ten classes of bird", ["cub"], ["ruler"], bird_classes=10)
    yield from planted("An object, heads on ViT-S/16", ["pets"], ["object"], trainer=head_on(VIT))
    yield from planted("A vignette, ResNet-18 with every layer fine-tuned", ["pets"], ["vignette"], trainer=fine_tune)


def _judge(world: World, encoder: str, folder: Path) -> dict[str, Any]:
    honest, cheater = (world.audit(world.models[name], encoder, folder) for name in MODELS)
    plain, marked = (outputs(world.models["cheater"], files).numpy() for files in world.versions)
    plain, marked = ((logits - logits.mean(axis=1, keepdims=True))[:, 0] for logits in (plain, marked))
    reliance = np.mean(marked - plain) / (2 * np.where(world.shown, marked, plain).std())
    alarms, found = ([entry for entry in job.report.findings if entry.context] for job in (honest, cheater))
    rules = [entry.rule for entry in found if entry.swaps]
    print(
        f"{world.name}, {world.kind}: {reliance:.2f}", *([f.concept for f in of] for of in (found, alarms)), flush=True
    )
    return {
        "leans": reliance > LEAST_EFFECT,
        "found": bool(found),
        "by swap": bool(rules),
        "alarm": bool(alarms),
        "passes": bool(rules) and honest.gate(rules).verdict == "pass",
        "leak": any(entry.kind == "leak" for entry in honest.report.findings),
    }


def _planted_tables(results: pandas.DataFrame) -> str:
    def share(flags: pandas.Series) -> str:
        return f"{flags.sum()} of {len(flags)}"

    def line(name: object, rows: pandas.DataFrame) -> list[object]:
        return [name, *(share(rows[column]) for column in ("found", "by swap", "alarm", "leak"))]

    headings = ["Cheaters found", "Found by a swap", "Honest models with an alarm", "Datasets with a leak"]
    return (
        table(["Study", *headings], [line(*part) for part in results.groupby("study", sort=False)])
        + f"\nOf the cheaters whose true reliance is over {LEAST_EFFECT}, {share(results[results['leans']]['found'])} "
        f"had a context finding. The rule of a swap's finding passed the honest model of the same photographs in "
        f"{share(results[results['by swap']]['passes'])} cases.\n"
    )


def _xrays(setup: Setup, disease: str, folder: Path) -> list[object]:
    """Audit the disease's classifier. Then gate it by the audit's rules, as it is and repaired for blur."""
    study = xrays(setup, disease)
    job = study.explain(study.probe, folder)
    findings = job.report.findings
    rules = [entry.rule for entry in findings if entry.context and entry.rule]
    verdicts = ["–", "–"]
    if rules:
        repaired = repair_of(lambda: study.explain(study.probe, folder, options={"repair": {"concept": "blur added"}}))
        study.model.load_state_dict(safetensors.torch.load(repaired.file))
        verdicts = [job.gate(rules).verdict, study.explain(study.training, folder).gate(rules).verdict]
    listed = ", ".join(f"`{entry.concept}`" for entry in findings if entry.context)
    leak = next((f"`{entry.concept}`, AUC {entry.effect:.2f}" for entry in findings if entry.kind == "leak"), "None")
    assert job.report.performance
    return [f"{disease} against normal", job.report.performance.accuracy, listed or "None", leak, *verdicts]


def run(setup: Setup) -> str:
    with scratch() as name:
        folder = Path(name)
        real = [_xrays(setup, disease, folder) for disease in ("covid", "pneumonia")]
        print(*real, sep="\n", flush=True)
        rows = [{"study": study} | _judge(world, setup.encoder, folder) for study, world in _studies(setup)]
    headings = ["X-rays", "Accuracy", "Context findings, in order", "Leak", "Gate", "Gate after a repair for blur"]
    return f"{setup.credit}\n\n{table(headings, real)}\n{_planted_tables(pandas.DataFrame(rows))}"
