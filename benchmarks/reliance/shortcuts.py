"""Whether the rules tell an honest model from one that cheats, on probe sets that are themselves confounded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import uace
from benchmarks.data import confounded
from benchmarks.data.backbones import TRANSFORM, features, train
from benchmarks.data.confounded import MODELS, PROBE_CONFOUNDING, Pairs
from benchmarks.shared import Setup, scratch, table, zipped
from uace.contract.decisions import RuleResult
from uace.stats.columns import Flags, Indices

SEEDS = range(30)
PROBE_IMAGES = 200
NAMED_OF_EACH = 20


def _names(pairs: Pairs, rows: Indices) -> NDArray[np.str_]:
    return np.array([f"{pairs.classes[pairs.labels[row]]}/{row}.png" for row in rows])


def files_of(pairs: Pairs, rows: Indices, shown: Flags) -> dict[str, bytes]:
    """Return these photographs by name, each with the concept if it is `shown`."""
    names = _names(pairs, rows).tolist()
    return {name: pairs.files[has][row] for name, has, row in zip(names, shown.tolist(), rows, strict=True)}


def by_similarities(pairs: Pairs, rows: Indices, shown: Flags) -> dict[str, Any]:
    """Return the keys of a rule that judges the concept by the encoder, with the first photographs as examples."""
    names = _names(pairs, rows)
    named = {"present": names[shown][:NAMED_OF_EACH].tolist(), "absent": names[~shown][:NAMED_OF_EACH].tolist()}
    return {"concept": pairs.concept, **named}


def explain(
    pairs: Pairs, model: nn.Module, rows: Indices, shown: Flags, folder: Path, **options: Any
) -> uace.Explanation:
    """Explain the model on these photographs. The concept is also there as `annotated`, and as the edit `edited`."""
    files = files_of(pairs, rows, shown)
    masks = pairs.masks and {name: pairs.masks[row] for name, row in zip(files, rows, strict=True)}
    return uace.explain(
        model=model,
        transform=TRANSFORM,
        class_names=pairs.classes,
        dataset=zipped(folder / "dataset.zip", files),
        concepts=[pairs.concept, "annotated"],
        annotations=pandas.DataFrame({"image": list(files), "annotated": shown}),
        options=options,
        edits=[pairs.edit | {"name": "edited"}],
        materials=zipped(folder / "materials.zip", pairs.materials),
        masks=zipped(folder / "masks.zip", masks) if masks else None,
        progress=False,
    )


def _judge(
    pairs: Pairs, model: nn.Module, rows: Indices, shown: Flags, encoder: str, folder: Path
) -> dict[str, RuleResult]:
    """Judge each rule as a gate of its own. The photographs are in random order."""
    explanation = explain(pairs, model, rows, shown, folder, encoder=encoder)
    rules: dict[str, dict[str, Any]] = {
        "By the edit": {"concept": "edited"},
        "Within class, annotated": {"concept": "annotated"},
        "Within class, similarities and 40 named images": by_similarities(pairs, rows, shown),
    }
    return {way: explanation.gate([{"expect": "not_relied_on"} | rule]).rules[0] for way, rule in rules.items()}


def features_of(pairs: Pairs) -> Tensor:
    """Return each photograph's features without the concept and with it, (2, N, D)."""
    return torch.stack([features(version) for version in pairs.files])


def draws(pairs: Pairs, seeds: Iterable[int]) -> Iterator[tuple[str, nn.Module, Indices, Flags]]:
    """Yield each seed's `MODELS`: the name, the model, the probe set's rows, and which of those show the concept."""
    known = features_of(pairs)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        probe, training = np.split(rng.permutation(len(pairs.labels)), [PROBE_IMAGES])
        shown = pairs.draw(probe, PROBE_CONFOUNDING, rng)
        for name, confounding in MODELS.items():
            versions = pairs.draw(training, confounding, rng).astype(int)
            yield name, train(known[versions, training], pairs.labels[training]), probe, shown


def study(pairs: Pairs, encoder: str, seeds: Iterable[int] = SEEDS) -> str:
    verdicts, effects = (
        defaultdict[tuple[str, str], Counter[str]](Counter),
        defaultdict[tuple[str, str], list[float | None]](list),
    )
    with scratch() as folder:
        for name, model, probe, shown in draws(pairs, seeds):
            for way, result in _judge(pairs, model, probe, shown, encoder, Path(folder)).items():
                verdicts[way, name][result.verdict] += 1
                effects[way, name] += [check.effect for check in result.checks if check.class_index == 0]

    def cell(way: str, name: str) -> str:
        counts = " / ".join(str(verdicts[way, name][verdict]) for verdict in ("pass", "inconclusive", "fail"))
        return f"{counts} ({np.nanmean(np.array(effects[way, name], float)):.2f})"

    ways = dict.fromkeys(way for way, _ in verdicts)
    header = [f"`{pairs.concept}`: pass / inconclusive / fail (mean estimate)", *MODELS]
    return table(header, [[way, *(cell(way, name) for name in MODELS)] for way in ways])


def run(setup: Setup) -> str:
    tables = [study(make(setup), setup.encoder) for make in (confounded.cats, confounded.birds)]
    return "\n".join([f"{setup.credit}\n", *tables])
