"""Every region method on photographs: how near it comes to converged `kernel` values, and what it costs."""

import io
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download

from benchmarks.rig import apart, hardware
from benchmarks.shared import Setup, picture, scratch, table, zipped
from uace.contract.attributions import AttributionOptions, AttributionReport
from uace.contract.parts import Part
from uace.inputs.admission.attribution import admit_attribution
from uace.networks.classifiers.checkpoints import load_classifier
from uace.pipelines.attribution import pipeline
from uace.pipelines.attribution.masking import MaskedImage, MaskingSetup
from uace.pipelines.caller import Caller
from uace.running.work import Work
from uace.shapley.game import Game
from uace.stats.columns import Floats
from uace.storage.blobs import identify
from uace_service.settings import ServiceSettings

CONVERGED = 4096
BACKGROUNDS = 200
# The methods that take a minute an image get only the first few.
FEW = 2
Options = dict[str, Any]


@dataclass(frozen=True)
class Study:
    model: str
    value: str
    images: int
    quick: dict[str, Options]
    slow: dict[str, Options]


def _named(*methods: str) -> dict[str, Options]:
    return {f"`{method}`": {"method": method} for method in methods}


STUDIES = [
    Study(
        "resnet18.a1_in1k",
        "baseline",
        6,
        _named("fast_shap", "deep_lift", "hierarchical") | {"`deep_shap`": {"method": "deep_shap", "value": None}},
        _named("kernel", "permutation", "l_shapley") | {"`kernel`, `surrogate`": {"value": "surrogate"}},
    ),
    Study("vit_tiny_patch16_224.augreg_in21k_ft_in1k", "dropped", 4, _named("vit_shapley"), _named("kernel")),
]


def _attribute(files: Mapping[Part, Path], options: Options, settings: ServiceSettings) -> AttributionReport:
    opened = {part: io.BytesIO(path.read_bytes()) for part, path in files.items()}
    admitted = admit_attribution(opened, AttributionOptions.parse(options), settings)
    work = Work("local", {part: identify(file)[0] for part, file in opened.items()}, admitted, settings, "attribution")
    return pipeline.run(opened, work, Caller()).report


def _maps(report: AttributionReport) -> Floats:
    return np.array([np.ravel(image.classes[0].values) for image in report.images])


def _areas(game: Game, values: Floats) -> Floats:
    """Return the areas under the insertion and the deletion curves, in shares of the whole image's gain."""
    shown = np.argsort(np.argsort(-values, kind="stable")) < np.arange(0, game.players + 1, 7)[:, None]
    curves = (np.hstack([game(shown), game(~shown)]) - game.base_value) / (game.output - game.base_value)
    return np.trapezoid(curves, dx=1 / (len(curves) - 1), axis=0)


def _games(checkpoint: Path, truth: AttributionReport, photographs: Mapping[str, bytes]) -> tuple[list[Game], float]:
    """Return each image's game, and the seconds that it takes to decode one and predict its class."""
    options = AttributionOptions.parse(truth.provenance.options)
    with checkpoint.open("rb") as file:
        classifier = load_classifier(file, options.model, torch.device("cpu"), ServiceSettings())
    classifier.try_out()
    started, setup = time.perf_counter(), MaskingSetup(classifier.network, options, 8, [])
    inputs = [classifier.prepare(picture(photographs[image.name])) for image in truth.images]
    classifier.network(torch.stack(inputs))
    seconds = (time.perf_counter() - started) / len(inputs)
    pairs = zip(inputs, truth.images, strict=True)
    games = [MaskedImage(setup, pixels, lambda _: None).game([image.classes[0].index]) for pixels, image in pairs]
    return games, seconds


def _notes(name: str, report: AttributionReport) -> Iterator[str]:
    if fit := report.explainer:
        yield f"{name}'s own report gave a correlation of {fit.correlation:.2f}, and an error of {fit.error:.0%}."
    if learnt := report.value_function.surrogate:
        yield f"The surrogate's held-out error was {learnt.error:.2f} logits, and masking's {learnt.masking_error:.2f}."


def _study(study: Study, setup: Setup, folder: Path) -> str:
    every = list(setup.files("coco/images.zip").items())
    drawn = [every[at] for at in np.random.default_rng(0).permutation(len(every))]
    photographs, settings = dict(sorted(drawn[: study.images])), ServiceSettings(data_dir=folder)
    checkpoint = Path(hf_hub_download(f"timm/{study.model}", "model.safetensors"))
    background = zipped(folder / "background.zip", dict(drawn[-BACKGROUNDS:]))

    def attribute(options: Options, images: list[tuple[str, bytes]]) -> AttributionReport:
        files: dict[Part, Path] = {"model": checkpoint, "background": background}
        files["dataset"] = zipped(folder / "dataset.zip", dict(images))
        usual = {"model": {"architecture": f"timm:{study.model}"}, "value": study.value, "tested_regions": 0}
        return _attribute(files, usual | options, settings)

    truth = attribute({"budget": CONVERGED, "tolerance": 0}, list(photographs.items()))
    # The first job leaves each image's predicted class in the cache, and every method would have paid for that.
    (games, predicting), reference = _games(checkpoint, truth, photographs), _maps(truth)
    noise = np.linalg.norm([np.array(image.classes[0].standard_errors) for image in truth.images])
    notes = [f"The reference's standard errors are {noise / np.linalg.norm(reference):.0%} of its values."]
    rows, maps = list[list[Any]](), {"Reference": reference}
    costs: dict[str, tuple[float, float]] = {}
    for name, options in (study.quick | study.slow).items():
        report = attribute(options, list(photographs.items())[: FEW if name in study.slow else None])
        maps[name], seconds = _maps(report), report.provenance.seconds
        costs[name] = seconds["attributing"] / len(report.images) + predicting, seconds.get("training", 0)
        notes += _notes(name, report)
        print(name, costs[name], flush=True)

    for count, names in ((study.images, study.quick), (FEW, study.slow)):
        for name in ("Reference", *names):
            found, (each, training) = maps[name][:count], costs.get(name, (np.nan, 0))
            correlation = np.mean([np.corrcoef(pair)[0, 1] for pair in zip(found, reference, strict=False)])
            areas = np.mean([_areas(*pair) for pair in zip(games, found, strict=False)], axis=0)
            saved = costs["`kernel`"][0] - each
            pays = f"{np.ceil(training / saved):.0f}" if training and name in study.quick and saved > 0 else "–"
            times = f"{costs['`kernel`'][0] / each:.3g}×" if name in costs else "–"
            rows.append([name, count, correlation, *areas, each, times, f"{training:.0f}" if training else "–", pays])
    header = [f"`{study.model}`, `{study.value}`", "Images", "Correlation", "Insertion", "Deletion", "Seconds an image"]
    return f"{table([*header, 'Against `kernel`', 'Training, seconds', 'Pays from image'], rows)}\n{' '.join(notes)}\n"


def run(setup: Setup) -> str:
    tables = []
    for study in STUDIES:
        with scratch() as folder:
            tables.append(apart(_study, study, setup, Path(folder), tuned=True))
            print(tables[-1], flush=True)
    return "\n".join([hardware(1), *tables])
