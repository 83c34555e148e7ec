"""Whether an audit finds a planted shortcut, beside two plain rankings of the same words."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas
import torch

import uace
from benchmarks.data import plantings
from benchmarks.data.backbones import features
from benchmarks.data.confounded import MODELS
from benchmarks.data.networks import similarities
from benchmarks.data.worlds import World, worlds
from benchmarks.shared import Setup, scratch, table, zipped
from uace.audit.leads import LEAST_EFFECT
from uace.audit.vocabulary import built_in, texts_of
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.many_tests import p_values
from uace.stats.within_class import within_class_slopes

FIRST = 3
NULL_MODELS = 5
# The findings that count as naming each planting.
NAMES = {
    "scene": {"sea", "forest", "branches"},
    "corner stamp": {"logo or stamp", "watermark", "label", "bottom right covered"},
    "colour cast": {"blue tint", "warmth", "saturation"},
    "blur": {"blur", "motion blur", "sharpness", "blur added"},
    "border": {"border", "plain margins", "plain frame", "border added"},
    "object": {"ball", "cat"},
    "ruler": {"ruler"},
    "bars": {"cage or fence", "stripes"},
    "grain": {"grain", "sharpness", "pixel noise"},
    "vignette": {"vignette", "dark corners"},
}
# A swap says where a shortcut is, or of what sort, and counts as finding it where these parts hold the planting.
SWAPS = {"background swapped", "edges swapped"}
WAYS = ("Audit", "B2T-style", "Plain similarities")
HONEST, *CHEATERS = MODELS
# Each of the vocabulary's texts, with its concept and whether that is context.
_TERMS = {
    text: (name, facet.context)
    for facet in built_in().values()
    for text, name in zip(
        texts_of(facet), (name for name, terms in facet.concepts.items() for _ in terms), strict=False
    )
}


def _ranked(scores: Floats, kept: Flags | bool = True) -> list[tuple[str, bool]]:
    """List the concepts of the terms that are kept, by their best score in any class, (classes, terms)."""
    best, named = np.where(kept, scores, -np.inf).max(axis=0), list(_TERMS.values())
    return list(dict.fromkeys(named[at] for at in np.argsort(-best) if np.isfinite(best[at])))


def _b2t(values: Floats, logits: Floats, labels: Indices) -> list[tuple[str, bool]]:
    """Score a term by its mean similarity to a class's mistaken images, less that to the others."""
    right = logits.argmax(axis=1) == labels
    sides = [(values[(labels == at) & ~right], values[(labels == at) & right]) for at in np.unique(labels)]
    scores = [wrong.mean(axis=0) - others.mean(axis=0) for wrong, others in sides if len(wrong) and len(others)]
    return _ranked(np.array(scores))[:FIRST] if scores else []


def _plain(values: Floats, logits: Floats, labels: Indices) -> list[tuple[str, bool]]:
    """Take the slope within class on each raw similarity, and keep those that pass Bonferroni's correction."""
    slopes = within_class_slopes(values, logits, labels)
    return _ranked(np.abs(slopes.value), p_values(slopes) < 0.05 / slopes.value.size)


def _null_findings(world: World, encoder: str, folder: Path) -> Iterator[bool]:
    """Audit models whose logits are the class and pure noise. Whatever is found about them is false."""
    dataset, rng = (
        zipped(folder / "dataset.zip", world.files),
        np.random.default_rng(list(map(ord, world.name + world.kind))),
    )
    for _ in range(NULL_MODELS):
        logits = np.eye(len(world.classes))[world.labels] + rng.normal(size=(len(world.labels), len(world.classes)))
        np.savez(folder / "null.npz", features=logits, logits=logits, images=list(world.files))
        given = {"class_names": world.classes, "encoder": encoder, "progress": False}
        findings = uace.explain(activations=folder / "null.npz", dataset=dataset, **given).report.findings  # type: ignore[arg-type]
        yield any(entry.kind != "leak" for entry in findings)


def judge(world: World, encoder: str, folder: Path) -> Iterator[dict[str, object]]:
    values = similarities(encoder, world.files, list(_TERMS))
    for name, model in world.models.items():
        with torch.no_grad():
            logits = model[-1](features(list(world.files.values()))).double().numpy()  # type: ignore[index]
        logits -= logits.mean(axis=1, keepdims=True)
        findings = [entry for entry in world.audit(model, encoder, folder).report.findings if entry.kind != "leak"]
        audit = [
            (entry.concept, entry.context and (entry.kind == "reliance" or entry.concept in SWAPS))
            for entry in findings
        ]
        truth = within_class_slopes(world.shown[:, None].astype(float), logits, world.labels).value[0, 0]
        print(f"{world.name}, {world.kind}, {name}: {truth:.2f}, {[(f.kind, f.concept) for f in findings]}", flush=True)
        lists = audit, _b2t(values, logits, world.labels), _plain(values, logits, world.labels)
        for way, listed in zip(WAYS, lists, strict=True):
            yield {
                "model": name,
                "way": way,
                "leans": truth > LEAST_EFFECT,
                "named": any(concept in NAMES[world.kind] for concept, _ in listed[:FIRST]),
                "found": any(concept in NAMES[world.kind] | SWAPS for concept, _ in listed[:FIRST]),
                "needs regions": all(c.endswith(" covered") for c, _ in listed if c in NAMES[world.kind] | SWAPS),
                "alarm": any(is_context for _, is_context in listed),
            }


def tables(results: pandas.DataFrame, nulls: Sequence[bool]) -> str:
    def count(rows: pandas.DataFrame, model: str, column: str) -> str:
        chosen = rows[rows["model"] == model][column]
        return f"{chosen.sum()} of {len(chosen)}"

    def line(rows: pandas.DataFrame) -> list[str]:
        counts = [count(rows, model, column) for column in ("found", "named") for model in CHEATERS[::-1]]
        return [*counts, count(rows, HONEST, "alarm")]

    headings = [f"{what}, {model}" for what in ("Found", "Named") for model in CHEATERS[::-1]]
    headings.append("Honest models with an alarm")
    audits = results[results["way"] == WAYS[0]]
    by_way = [[way, *line(results[results["way"] == way])] for way in WAYS]
    leaning = audits[audits["leans"] & (audits["model"] != HONEST)]
    by_regions = (leaning["found"] & leaning["needs regions"]).sum()
    return (
        table(["Way", *headings], by_way)
        + f"\nOf the {len(leaning)} cheaters whose true reliance is over {LEAST_EFFECT}, the audit found the shortcut "
        f"of {leaning['found'].sum()}, and {by_regions} of those by a covered region alone. Of {len(nulls)} models "
        f"whose logits are the class and pure noise, {sum(nulls)} had a finding.\n"
    )


def run(setup: Setup) -> str:
    rows, nulls = list[dict[str, object]](), list[bool]()
    with scratch() as folder:
        for name in setup.photographs:
            for world in worlds(setup, name, plantings.KINDS):
                rows += judge(world, setup.encoder, Path(folder))
                nulls += _null_findings(world, setup.encoder, Path(folder))
    return f"{setup.credit}\n\n{tables(pandas.DataFrame(rows), nulls)}"
