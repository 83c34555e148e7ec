"""The answers of a gate and of a comparison."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from uace.contract.discovery import Finding
from uace.contract.jobs import Answer, Interval, Notice, Verdict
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
    """Only a stored verdict can have `assumed`."""
    present: int | None = None
    absent: int | None = None
    """`present` and `absent` count independent images."""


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


class Gate(Answer):
    doubts: list[Notice] = []
    """Signs that the job did not measure your model, or not on your images. While there is one, no rule passes."""
    id: str
    """The id of the job that was judged."""
    verdict: Verdict
    """`fail` if any rule fails, else `inconclusive` if any is, else `pass`."""
    assumption: str | None = None
    """What a stored pass took on trust, through the removed key `assume_present`. Null in a new verdict."""
    confidence: float
    """The confidence that all intervals hold at once."""
    intervals: int
    """How many intervals the confidence was corrected for (Bonferroni)."""
    rules: list[RuleResult]
    kept_at: datetime | None = None
    """When `keep` stored this as the job's verdict. Null if it comes from `options.gates`, or was not stored."""

    @model_validator(mode="after")
    def _state_the_assumption(self) -> Self:
        """Work out `assumption` from the rules, so that a gate that was stored without one has it too."""
        assumed = [result.rule for result in self.rules if result.presence and result.presence.source == "assumed"]
        concepts = list(dict.fromkeys(name for rule in assumed for name in rule.get("group") or [rule["concept"]]))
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
        """Return a row for each doubt, and then for each listed check: a rule's 50 worst at most. It needs pandas."""
        checks = [
            (f"Blocking warning: {doubt.code}", Check(verdict="inconclusive", reason=doubt.detail))
            for doubt in self.doubts
        ]
        checks += [(rule.title, check) for rule in self.rules for check in rule.checks]
        table = _table(Check, [check for _, check in checks])
        table.insert(0, "rule", [title for title, _ in checks])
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
    """A path in `provenance`, or `classes`, `concepts` or `rules` for those that only one job has."""
    this: Any
    other: Any


class Comparison(Answer):
    doubts: list[Notice] = []
    """Both jobs' doubts, as in a gate. While there is one, a change may not be the model's."""
    summary: str = ""
    """One sentence on what changed."""
    not_compared: str | None = None
    """Why concepts that both jobs have were left out, such as different encoders."""
    id: str
    other: str
    target: str
    confidence: float
    """The probability that a list has no false alarm. Each list is corrected for multiple tests separately."""
    accuracy: AccuracyChange | None = None
    """Null unless both jobs have labels."""
    class_accuracies: list[AccuracyChange] = []
    """The classes whose accuracy changed significantly, the largest change first."""
    findings: list[Finding] | None = None
    """What this model relies on more, or less, than the other. Null unless both jobs are audits."""
    reliance_total: int = 0
    reliance_changes: list[RelianceChange] = []
    """The changes of edits' effects and of reliance within class, the largest first."""
    images: list[Disagreement] = []
    """The shared images on which the two models differ most."""
    intervals: int
    paired_images: int
    """How many images both jobs have."""
    drift: float | None
    """How far the concept rankings moved.

    For the top 20 concepts of either job, it is the mean difference in rank divided by the number of concepts, averaged
    over the classes.
    """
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
