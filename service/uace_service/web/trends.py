"""What each rule measured in successive jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from uace.contract.decisions import Gate, RuleResult
from uace.contract.jobs import Job, Verdict


@dataclass(frozen=True)
class Point:
    job: Job
    verdict: Verdict
    class_name: str | None
    value: float
    low: float
    high: float
    limit: float


@dataclass(frozen=True)
class Trend:
    title: str
    measure: str
    points: list[Point]

    @property
    def ticks(self) -> list[float]:
        """Five round axis ticks that span the intervals, the rule's limits and zero."""
        numbers = [number for point in self.points for number in (0, point.low, point.high, point.limit)]
        for step in (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5):
            if (first := min(numbers) // step * step) + 4 * step >= max(numbers):
                break
        return [first + at * step for at in range(5)]


def _worst(job: Job, result: RuleResult) -> tuple[str, Point] | None:
    """Return the name of what the rule measures, and the chart point of the class that does worst on it."""
    expect = result.rule["expect"]
    points = []
    measure = {"accurate": "accuracy", "unchanged": "change"}.get(expect, "effect")
    is_signed = expect in ("accurate", "positive", "negative")
    limit = result.rule.get("min_accuracy", result.rule.get("tolerance", 0)) * (-1 if expect == "negative" else 1)
    for check in result.checks:
        if (value := getattr(check, measure)) is not None and (ends := getattr(check, f"{measure}_interval")):
            low, high = ends if is_signed or value >= 0 else (-ends[1], -ends[0])
            points.append(
                Point(job, result.verdict, check.class_name, value if is_signed else abs(value), low, high, limit)
            )
    wants_large = expect in ("accurate", "positive", "relied_on", "important")
    name = measure.capitalize() if is_signed else f"Size of the {measure}"
    return (name, (min if wants_large else max)(points, key=lambda point: point.value)) if points else None


def trends(jobs: Sequence[Job], gates: Mapping[str, Gate]) -> list[Trend]:
    found: dict[str, Trend] = {}
    for job in jobs:
        for result in gates[job.id].rules if job.id in gates else []:
            if measured := _worst(job, result):
                found.setdefault(result.title, Trend(result.title, measured[0], [])).points.append(measured[1])
    return list(found.values())
