"""How often comparisons raise a false alarm, and gates give the wrong verdict."""

from collections.abc import Callable

import numpy as np

from benchmarks.shared import Setup, table
from uace.compare.changes import ERROR_RATE, LEAST_CHANGE
from uace.gates.interval_judges import interval_verdicts
from uace.stats.columns import Floats
from uace.stats.effect import controlled_effects, effects

SEEDS = 500
TOLERANCE = 0.2


def alarms(one: tuple[Floats, Floats], other: tuple[Floats, Floats], *, shared: int) -> bool:
    """Whether a comparison reports any change. Each side is concept values and logits. Both start with the shared."""
    rows = np.arange(shared)
    change = effects(*one, keep_influence=True).minus(effects(*other, keep_influence=True), rows, rows)
    return bool((np.abs(change.value) > np.maximum(change.margin(ERROR_RATE / change.value.size), LEAST_CHANGE)).any())


def _comparisons(similarities: Floats, logits: Floats) -> str:
    rng, n = np.random.default_rng(0), len(logits)
    marks = (similarities > np.quantile(similarities, 0.95, axis=0)).astype(float)

    def disjoint(values: Floats, size: int) -> bool:
        rows = rng.permutation(n)
        return alarms(*((values[part], logits[part]) for part in (rows[:size], rows[size : 2 * size])), shared=0)

    def overlapping() -> bool:
        rows = rng.permutation(n)
        shared, parts = rows[:200], (rows[200:350], rows[350:])
        return alarms(*((similarities[[*shared, *p]], logits[[*shared, *p]]) for p in parts), shared=200)

    def doubled() -> bool:
        rows = rng.permutation(n)[: n // 2]
        return alarms(*((similarities[rows], k * logits[rows]) for k in (1, 2)), shared=n // 2)

    def noisy(shift: float) -> bool:
        one, other = logits + 0.3 * logits.std(axis=0) * rng.normal(size=(2, *logits.shape))
        concept = similarities[:, rng.integers(similarities.shape[1])]
        one[:, 0] += shift * logits[:, 0].std() * (concept - concept.mean()) / concept.std()
        return alarms((similarities, one), (similarities, other), shared=n)

    cases: dict[str, Callable[[], bool]] = {
        "Disjoint halves": lambda: disjoint(similarities, n // 2),
        "Disjoint sets of 50 images": lambda: disjoint(similarities, 50),
        "Disjoint halves, with 0/1 concepts that a twentieth of the images have": lambda: disjoint(marks, n // 2),
        "Sets of 350 that share 200 images": overlapping,
        "The same half, with the logits doubled": doubled,
        "The same images, each side with its own noise of 0.3 SD in the logits": lambda: noisy(0),
        "The same, and one class gains 0.2 SD for each SD of one concept (a true alarm)": lambda: noisy(0.2),
    }
    rows = [[label, f"{np.mean([case() for _ in range(SEEDS)]):.1%}"] for label, case in cases.items()]
    return table(["One model against itself", f"Of {SEEDS} comparisons, with an alarm"], rows)


def _gates(similarities: Floats, logits: Floats) -> str:
    """The 500 images are the population, so each pair of a class and a concept has a known effect."""
    rng, truth, rows = np.random.default_rng(0), np.abs(effects(similarities, logits).value), []
    bands = {"under 0.05": (0, 0.05), "0.18 to 0.2": (0.18, 0.2), "0.2 to 0.22": (0.2, 0.22), "over 0.4": (0.4, 1)}
    for label, (low, high) in bands.items():
        pairs, cells = np.argwhere((low <= truth) & (truth < high)), []
        for size in (40, 200, 500, 2000):
            verdicts = []
            for index, concept in rng.choice(pairs, 4 * SEEDS):
                drawn = rng.integers(len(logits), size=size)
                values = similarities[drawn, concept, None]
                slope = controlled_effects(values, logits[drawn, index, None], values[:, :0])
                verdicts.append(interval_verdicts("important", slope.value, slope.margin(ERROR_RATE), TOLERANCE))
            cells.append(f"{np.mean(np.equal(verdicts, 2)):.1%} / {np.mean(np.equal(verdicts, 0)):.1%}")
        rows.append([label, *cells])
    return table(["True size of the effect", "40 images: pass / fail", "200", "500", "2,000"], rows)


def run(setup: Setup) -> str:
    probe = setup.cifar()[0]
    centred = probe.logits - probe.logits.mean(axis=1, keepdims=True)
    return f"{_comparisons(probe.similarities, centred)}\n{_gates(probe.similarities, centred)}"
