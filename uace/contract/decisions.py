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
    """The verdict for this class."""
    reason: str
    """Why, in words."""
    class_index: int | None = None
    """The class's index. Null for a check of the whole model."""
    class_name: str | None = None
    """The class's name."""
    concept: str | None = None
    """The concept or edit that was checked."""
    effect: float | None = None
    """The reliance or effect that was judged."""
    effect_interval: Interval | None = None
    """Its confidence interval, widened for the number of checks in the gate."""
    change: float | None = None
    """For `unchanged`: the difference from the baseline."""
    change_interval: Interval | None = None
    """Its confidence interval, widened likewise."""
    e_value: float | None = None
    """For `detected`: the test's e-value."""
    rank: int | None = None
    """For `in_top`: the concept's rank."""
    r2: float | None = None
    """For `faithful`: the R² on held-out images."""
    agreement: float | None = None
    """For `faithful`: the share of held-out images on which the concepts predict the model's class."""
    control_effect: float | None = None
    """For an edit: the effect of its control, a similar change without the edit's meaning."""
    accuracy: float | None = None
    """For `accurate`: the accuracy."""
    accuracy_interval: Interval | None = None
    """Its confidence interval, widened likewise."""
    has_concept: bool | None = None
    """For `accurate`: whether the check is of the class's images with the concept, or of those without."""
    more_images: int | None = None
    """About how many more images would settle an inconclusive check. `reason` says which."""


class Presence(Answer):
    """How the job knows which images show the concept."""

    source: Literal["annotations", "named_images", "pixels", "assumed", "unknown"]
    """Where that knowledge comes from. Only a verdict that an earlier release stored can have `assumed`."""
    present: int | None = None
    """How many independent images show the concept."""
    absent: int | None = None
    """How many do not."""


class RuleResult(Answer):
    """The verdict on one rule."""

    rule: dict[str, Any]
    """The rule as it was given."""
    title: str
    """The rule in words."""
    verdict: Verdict
    """The worst verdict among its checks."""
    reason: str
    """Why, in words."""
    counts: dict[Verdict, int]
    """How many of the rule's checks have each verdict."""
    target: str | None = None
    """The model output that was judged: `logit` or `centred_logit`."""
    basis: Basis | None = None
    """For a rule about reliance: `edit` if it was judged on edited images, and `within_class` if by comparing images of
    one class. Null for other rules, and if the job allows neither."""
    measured_on: MeasuredOn | None = None
    """Where the concept's values came from. `similarities` are the encoder's scores."""
    presence: Presence | None = None
    """How the job knows that the images show the concept."""
    checks: list[Check]
    """The result for each class, the worst first, and 50 at most."""


class Gate(Answer):
    """The verdict on a model, by a list of rules."""

    doubts: list[Notice] = []
    """The job's blocking warnings. While there is one, no rule passes."""
    id: str
    """The id of the job that was judged."""
    verdict: Verdict
    """`fail` if any rule fails, else `inconclusive` if any is, else `pass`."""
    assumption: str | None = None
    """Null, except in a `pass` that an earlier release stored with `assume_present`, where it says what was assumed."""
    confidence: float
    """The confidence that all intervals hold at once."""
    intervals: int
    """How many intervals the confidence was corrected for (Bonferroni)."""
    rules: list[RuleResult]
    """The verdict on each rule, in the order given."""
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
        checks = [(f"Doubt: {doubt.code}", Check(verdict="inconclusive", reason=doubt.detail)) for doubt in self.doubts]
        checks += [(rule.title, check) for rule in self.rules for check in rule.checks]
        table = _table(Check, [check for _, check in checks])
        table.insert(0, "rule", [title for title, _ in checks])
        return table


class Change(Answer):
    """A significant change in the correlation between a concept and a class's output."""

    class_index: int
    """The class's index in this job."""
    class_name: str
    """The class's name."""
    concept: str
    """The concept."""
    direction: Literal["rose", "fell"]
    """Which way the effect moved, from the other job to this one."""
    effect: float
    """The effect in this job."""
    other_effect: float
    """The effect in the other job."""
    change: float
    """`effect` minus `other_effect`."""
    change_interval: Interval
    """The confidence interval of `change`, corrected for multiple tests."""
    measured_on: MeasuredOn
    """Where the concept's values came from."""
    small: bool = False
    """Whether the change is within a rule's default tolerance."""


class ClassChanges(Answer):
    index: int
    """The class's index in this job."""
    name: str
    """The class's name."""
    drift: float | None
    """How far the class's ranking of concepts moved. Null unless both jobs explain it."""
    total: int
    """How many concepts changed, before `top` cuts them."""
    changes: list[Change]
    """Its changes, the largest first."""


class RelianceChange(Answer):
    """A significant change in how much a class relies on a concept or an edit."""

    class_index: int
    """The class's index in this job."""
    class_name: str
    """The class's name."""
    concept: str
    """The concept, or the edit's name."""
    basis: Basis
    """`edit` if it was measured on edited images, and `within_class` if by comparing images of one class."""
    reliance: float
    """The reliance in this job."""
    other_reliance: float
    """The reliance in the other job."""
    change: float
    """`reliance` minus `other_reliance`."""
    change_interval: Interval
    """The confidence interval of `change`, corrected for multiple tests."""
    small: bool
    """Whether the change is within a rule's default tolerance."""


class AccuracyChange(Answer):
    class_name: str | None
    """The class, or null for all images together."""
    accuracy: float
    """The accuracy in this job."""
    other_accuracy: float
    """The accuracy in the other job."""
    change: float
    """`accuracy` minus `other_accuracy`."""
    change_interval: Interval
    """The confidence interval of `change`."""


class Disagreement(Answer):
    image: str
    """The image's name."""
    label: str | None
    """Its true class. Null without labels."""
    predicted: str
    """This model's prediction."""
    other_predicted: str
    """The other model's prediction."""
    distance: float
    """How far the two models' probabilities differ, from 0 to 1: their total variation distance or, for multi-label
    models, the largest difference."""


class Difference(Answer):
    what: str
    """What differs: a path in `provenance`, or `classes`, `concepts` or `rules` for those that only one job has."""
    this: Any
    """Its value in this job."""
    other: Any
    """Its value in the other job."""


class Comparison(Answer):
    """What changed from another job to this one."""

    doubts: list[Notice] = []
    """The blocking warnings of both jobs. While there is one, a change may not be the model's."""
    summary: str = ""
    """One sentence on what changed."""
    not_compared: str | None = None
    """Why concepts that both jobs have were left out, such as different encoders."""
    id: str
    """This job's id."""
    other: str
    """The other job's id."""
    target: str
    """The model output that was compared: `logit` or `centred_logit`."""
    confidence: float
    """The probability that a list has no false alarm. Each list is corrected for multiple tests separately."""
    accuracy: AccuracyChange | None = None
    """The change in overall accuracy. Null unless both jobs have labels."""
    class_accuracies: list[AccuracyChange] = []
    """The classes whose accuracy changed significantly, the largest change first."""
    findings: list[Finding] | None = None
    """What this model relies on more, or less, than the other. Null unless both jobs are audits."""
    reliance_total: int = 0
    """How many changes of reliance there are, before `top` cuts the list."""
    reliance_changes: list[RelianceChange] = []
    """The changes of edits' effects and of reliance within class, the largest first."""
    images: list[Disagreement] = []
    """The shared images on which the two models differ most."""
    intervals: int
    """How many pairs of a class and a concept were tested for `changes`."""
    paired_images: int
    """How many images both jobs have."""
    drift: float | None
    """How far the concept rankings moved.

    For the top 20 concepts of either job, it is the mean difference in rank divided by the number of concepts, averaged
    over the classes.
    """
    drift_method: str | None
    """The method whose rankings `drift` compares."""
    total: int
    """How many changes of effect there are, before `top` cuts the list."""
    changes: list[Change]
    """The largest changes of `effect`, the correlation, over all classes."""
    classes: list[ClassChanges]
    """The changes of effect again, class by class."""
    differences: list[Difference]
    """How the two jobs' inputs and settings differ."""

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
