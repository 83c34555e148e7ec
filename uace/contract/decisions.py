"""The answers of a gate and of a comparison."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from uace.contract.discovery import Finding
from uace.contract.jobs import Answer, Interval, Verdict
from uace.errors import quote_some

if TYPE_CHECKING:
    import pandas

MeasuredOn = Literal["annotations", "named_images", "similarities", "pixels"]
Basis = Literal["edit", "within_class"]


class Check(Answer):
    """The result of a rule for one class. Only the numbers that it was judged on are set."""

    verdict: Verdict
    reason: str
    class_index: int | None = None
    class_name: str | None = None
    concept: str | None = None
    effect: float | None = None
    effect_interval: Interval | None = None
    change: float | None = None
    change_interval: Interval | None = None
    e_value: float | None = None
    rank: int | None = None
    r2: float | None = None
    agreement: float | None = None
    control_effect: float | None = None
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    has_concept: bool | None = None
    """For `accurate`: whether the check is of the class's images with the concept, or of those without."""
    more_images: int | None = None
    """About how many more images would settle an inconclusive check. `reason` says which."""


class Presence(Answer):
    """How it is known that the probe set holds the concept."""

    source: Literal["annotations", "named_images", "pixels", "assumed", "unknown"]
    present: int | None = None
    absent: int | None = None


class RuleResult(Answer):
    rule: dict[str, Any]
    """The rule as it was given."""
    title: str
    """The rule in words."""
    verdict: Verdict
    reason: str
    counts: dict[Verdict, int]
    """How many of the rule's checks have each verdict."""
    target: str | None = None
    basis: Basis | None = None
    """What a rule about reliance was judged on. Null for other rules, and where the job has neither."""
    measured_on: MeasuredOn | None = None
    presence: Presence | None = None
    checks: list[Check]
    """The worst first, and 50 at most."""

    @property
    def takes_on_trust(self) -> bool:
        """Whether only `assume_present` says that the probe set shows the concept."""
        return self.presence is not None and self.presence.source == "assumed"

    @property
    def assumed(self) -> list[str]:
        """The concepts that this rule's pass takes on trust, through `assume_present`."""
        if self.verdict == "pass" and self.takes_on_trust:
            return self.rule.get("group") or [self.rule["concept"]]
        return []

    @property
    def outcome(self) -> str:
        return f"{self.verdict} (assumed)" if self.assumed else self.verdict


class Gate(Answer):
    id: str
    """The id of the job that was judged."""
    verdict: Verdict
    """`fail` if any rule fails, else `inconclusive` if any is, else `pass`."""
    assumption: str | None = None
    """What a pass takes on trust, through `assume_present`. Show it wherever you show the verdict."""
    confidence: float
    """The confidence that all intervals hold at once."""
    intervals: int
    """How many intervals the confidence was corrected for (Bonferroni)."""
    rules: list[RuleResult]
    kept_at: datetime | None = None
    """When it was made the job's own gate, if that was after the job had run."""

    @model_validator(mode="after")
    def _state_the_assumption(self) -> Self:
        """Work out `assumption` from the rules, so that a gate that was stored without one has it too."""
        concepts = list(dict.fromkeys(concept for rule in self.rules for concept in rule.assumed))
        if concepts and self.verdict == "pass":
            them = "it" if len(concepts) == 1 else "them"
            self.assumption = (
                f"assuming that the probe set shows {quote_some(concepts)} and that the encoder sees {them}"
            )
        return self

    @property
    def outcome(self) -> str:
        """The verdict, with what it assumes."""
        return f"{self.verdict}, {self.assumption}" if self.assumption else self.verdict

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return one row for each check that is listed, which is a rule's 50 worst at most. It needs pandas."""
        checks = [(rule, check) for rule in self.rules for check in rule.checks]
        table = _table(Check, [check for _, check in checks])
        table.insert(0, "rule", [rule.title for rule, _ in checks])
        table.insert(2, "assumed", [rule.takes_on_trust and check.verdict == "pass" for rule, check in checks])
        return table


class Change(Answer):
    class_index: int
    class_name: str
    concept: str
    direction: Literal["rose", "fell"]
    effect: float
    other_effect: float
    change: float
    """`effect` minus `other_effect`."""
    change_interval: Interval
    measured_on: MeasuredOn
    small: bool = False
    """The change is under the default tolerance of a rule."""


class ClassChanges(Answer):
    index: int
    name: str
    drift: float | None
    total: int
    """How many concepts changed, before `top` cuts them."""
    changes: list[Change]
    """The largest first."""


class RelianceChange(Answer):
    class_index: int
    class_name: str
    concept: str
    """The concept, or the edit's name."""
    basis: Basis
    reliance: float
    other_reliance: float
    change: float
    change_interval: Interval
    small: bool
    """The change is under the default tolerance of a rule."""


class AccuracyChange(Answer):
    class_name: str | None
    """Null for all images together."""
    accuracy: float
    other_accuracy: float
    change: float
    change_interval: Interval


class Disagreement(Answer):
    image: str
    label: str | None
    predicted: str
    other_predicted: str
    distance: float
    """How much probability the two models place differently (total variation), from 0 to 1."""


class Difference(Answer):
    what: str
    """A path in `provenance`, or `classes` or `concepts` for the names that only one job has."""
    this: Any
    other: Any


class Comparison(Answer):
    id: str
    other: str
    target: str
    confidence: float
    """The confidence that a list reports no change where there is none. Each list has its own."""
    accuracy: AccuracyChange | None = None
    """Null unless both jobs have labels."""
    class_accuracies: list[AccuracyChange] = []
    """The classes whose accuracy changed beyond doubt, the largest change first."""
    findings: list[Finding] | None = None
    """What this model leans on more, or less, than the other. Null unless both jobs are audits."""
    reliance_total: int = 0
    reliance_changes: list[RelianceChange] = []
    """The changes of edits' effects and of reliance within class, the largest first."""
    images: list[Disagreement] = []
    """The shared images on which the two models differ most."""
    intervals: int
    paired_images: int
    """How many images both jobs have."""
    drift: float | None
    """The paper's drift: the mean difference in rank/K over both top twenties, averaged over the classes."""
    drift_method: str | None
    total: int
    changes: list[Change]
    """The largest changes of `effect`, the correlation, over all classes."""
    classes: list[ClassChanges]
    differences: list[Difference]

    def to_dataframe(self, measure: Literal["effect", "reliance"] = "effect") -> "pandas.DataFrame":
        """Return one row for each listed change of this measure, the largest first. It needs pandas."""
        if measure == "reliance":
            return _table(RelianceChange, self.reliance_changes)
        changes = [change for entry in self.classes for change in entry.changes]
        return _table(Change, sorted(changes, key=lambda change: -abs(change.change)))


def _table(model: type[Answer], rows: Sequence[Answer]) -> "pandas.DataFrame":
    """Make a table with a column for each field of `model`, and two, `_low` and `_high`, for each interval."""
    import pandas

    columns: dict[str, Any] = {}
    for name in model.model_fields:
        values = [getattr(row, name) for row in rows]
        if name.endswith("_interval"):
            for end, suffix in enumerate(("_low", "_high")):
                ends = [interval and interval[end] for interval in values]
                columns[name.replace("_interval", suffix)] = pandas.Series(ends, dtype=float)
        else:
            columns[name] = values
    return pandas.DataFrame(columns)
