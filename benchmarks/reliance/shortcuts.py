"""Whether the rules tell an honest model from one that cheats, on probe sets that are themselves confounded."""

from collections import Counter, defaultdict
from collections.abc import Iterable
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


def explain(
    pairs: Pairs, model: nn.Module, rows: Indices, shown: Flags, folder: Path, **options: Any
) -> uace.Explanation:
    """Explain the model on these photographs. The concept is also there as `annotated`, and as the edit `edited`."""
    names = _names(pairs, rows)
    files = {name: pairs.files[has][row] for name, has, row in zip(names.tolist(), shown.tolist(), rows, strict=True)}
    masks = pairs.masks and {name: pairs.masks[row] for name, row in zip(files, rows, strict=True)}
    return uace.explain(
        model=model,
        transform=TRANSFORM,
        class_names=pairs.classes,
        dataset=zipped(folder / "dataset.zip", files),
        concepts=[pairs.concept, "annotated"],
        annotations=pandas.DataFrame({"image": names, "annotated": shown}),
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
    explanation, names = explain(pairs, model, rows, shown, folder, encoder=encoder), _names(pairs, rows)
    named = {"present": names[shown][:NAMED_OF_EACH].tolist(), "absent": names[~shown][:NAMED_OF_EACH].tolist()}
    rules: dict[str, dict[str, Any]] = {
        "By the edit": {"concept": "edited"},
        "Within class, annotated": {"concept": "annotated"},
        "Within class, similarities and 40 named images": {"concept": pairs.concept, **named},
    }
    return {way: explanation.gate([{"expect": "not_relied_on"} | rule]).rules[0] for way, rule in rules.items()}


def features_of(pairs: Pairs) -> Tensor:
    """Return each photograph's features without the concept and with it, (2, N, D)."""
    return torch.stack([features(version) for version in pairs.files])


def study(pairs: Pairs, encoder: str, seeds: Iterable[int] = SEEDS) -> str:
    known = features_of(pairs)
    verdicts, effects = (
        defaultdict[tuple[str, str], Counter[str]](Counter),
        defaultdict[tuple[str, str], list[float | None]](list),
    )
    with scratch() as folder:
        for seed in seeds:
            rng = np.random.default_rng(seed)
            probe, training = np.split(rng.permutation(len(pairs.labels)), [PROBE_IMAGES])
            shown = pairs.draw(probe, PROBE_CONFOUNDING, rng)
            for name, confounding in MODELS.items():
                versions = pairs.draw(training, confounding, rng).astype(int)
                model = train(known[versions, training], pairs.labels[training])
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
