"""What each rule measured in successive jobs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from uace.contract.decisions import Gate, RuleResult
from uace.contract.jobs import Job


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The number that decided a rule in one job, with its confidence interval."""

    class_name: str | None
    value: float
    low: float
    high: float
    limit: float


@dataclass(frozen=True)
class Point:
    job: Job
    result: RuleResult
    reading: Reading | None
    """None if the verdict rests on no such number, as when the job lacks the images that the rule needs."""


@dataclass(frozen=True)
class Trend:
    title: str
    measure: str
    points: list[Point]

    @property
    def readings(self) -> list[Reading]:
        return [point.reading for point in self.points if point.reading]

    @property
    def is_by_class(self) -> bool:
        return any(reading.class_name is not None for reading in self.readings)

    @property
    def ticks(self) -> list[float]:
        """Five round axis ticks that span the intervals, the rule's limits and zero."""
        numbers = [number for reading in self.readings for number in (0, reading.low, reading.high, reading.limit)]
        for step in (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5):
            if (first := min(numbers) // step * step) + 4 * step >= max(numbers):
                break
        return [first + at * step for at in range(5)]


@dataclass(frozen=True)
class _Measure:
    name: str
    field: str
    """The field of a `Check` that holds the number."""
    is_signed: bool = False
    wants_large: bool = False


_MEASURES = {
    "accurate": _Measure("Accuracy", "accuracy", is_signed=True, wants_large=True),
    "not_relied_on": _Measure("Size of the reliance", "effect"),
    "relied_on": _Measure("Size of the reliance", "effect", wants_large=True),
    "positive": _Measure("Effect", "effect", is_signed=True, wants_large=True),
    "negative": _Measure("Effect", "effect", is_signed=True),
    "important": _Measure("Size of the effect", "effect", wants_large=True),
    "unchanged": _Measure("Size of the change", "change"),
}
_ANY_OTHER = _Measure("Size of the effect", "effect")


def _reading(result: RuleResult, measure: _Measure) -> Reading | None:
    """Return the worst number among the checks that gave the rule its verdict."""
    limit = result.rule.get("min_accuracy", result.rule.get("tolerance", 0))
    if result.rule["expect"] == "negative":
        limit = -limit
    readings = []
    for check in result.checks:
        value = getattr(check, measure.field)
        interval = getattr(check, f"{measure.field}_interval")
        if check.verdict != result.verdict or value is None or not interval:
            continue
        low, high = interval
        if value < 0 and not measure.is_signed:
            value = -value
            low, high = -high, -low
        readings.append(Reading(class_name=check.class_name, value=value, low=low, high=high, limit=limit))
    worst = min if measure.wants_large else max
    return worst(readings, key=lambda reading: reading.value) if readings else None


def trends(jobs: Sequence[Job], gates: Mapping[str, Gate]) -> list[Trend]:
    """Return a trend for each rule, with one point for each job that has the rule.

    Rules with the same title, such as two tolerances for one concept, are told apart by their order in the job.
    """
    found: dict[tuple[str, int], Trend] = {}
    for job in jobs:
        seen = Counter[str]()
        for result in gates[job.id].rules if job.id in gates else []:
            seen[result.title] += 1
            measure = _MEASURES.get(result.rule["expect"], _ANY_OTHER)
            trend = found.setdefault((result.title, seen[result.title]), Trend(result.title, measure.name, []))
            trend.points.append(Point(job, result, _reading(result, measure)))
    return list(found.values())
