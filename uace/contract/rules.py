"""The rules of a gate."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from uace.contract.methods import MethodName, Name, Strict
from uace.contract.parsing import entries, parse

Expectation = Literal[
    "not_relied_on",
    "relied_on",
    "accurate",
    "important",
    "positive",
    "negative",
    "unchanged",
    "in_top",
    "faithful",
    "detected",
]
ANY = "*"
TOLERANCE = 0.2
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Images = Annotated[list[Name], entries(1, 200_000)]

_PRESENCE = {"present", "absent"}
_RELIANCE = {"concept", "tolerance", "target", *_PRESENCE}
_EFFECT = {"group", "controls", *_RELIANCE}
_RANK = {"concept", "top", "method", *_PRESENCE}
# For each expectation, the keys that it takes, and those of which it needs one.
_KEYS: dict[Expectation, tuple[set[str], list[list[str]]]] = {
    "not_relied_on": (_RELIANCE, [["concept"]]),
    "relied_on": (_RELIANCE, [["concept"]]),
    "accurate": ({"min_accuracy", "concept", *_PRESENCE}, [["min_accuracy"]]),
    "important": (_EFFECT, [["concept", "group"]]),
    "positive": (_EFFECT, [["concept", "group"]]),
    "negative": (_EFFECT, [["concept", "group"]]),
    "unchanged": ({"baseline", "measure", *_RELIANCE}, [["concept"], ["baseline"]]),
    "in_top": (_RANK, [["concept"], ["top"]]),
    "detected": ({"concept", "method", *_PRESENCE}, [["concept"], ["method"]]),
    "faithful": ({"min_r2", "min_agreement", "method"}, [["min_r2", "min_agreement"]]),
}
REMOVED_EXPECTATIONS = ("not_important", "not_in_top", "not_detected")


class Rule(Strict):
    """One thing that must be true of a model for its gate to pass."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)  # In Python, `class` is `class_`.

    expect: Expectation
    """What must be true for the rule to pass, such as `not_relied_on`. Each value takes only some of the other keys."""
    class_: StrictInt | Name | None = Field(None, alias="class")
    """The class that the rule is about, by name or index. With `*`, the default, it must hold for every class. If you
    leave it out of `faithful`, or of `accurate` with no concept, the rule is about the whole model."""
    concept: Name | None = None
    """The concept or the edit that the rule is about. `unchanged` also takes `*`, for every concept."""
    group: Annotated[list[Name], entries(1, 100)] | None = None
    """For `important`, `positive` and `negative`: several concepts to judge together, instead of one `concept`. Their
    standardised values are summed."""
    controls: Annotated[list[Name], entries(1, 20)] | None = None
    """For `important`, `positive` and `negative`: other concepts to hold fixed while the effect is estimated."""
    tolerance: Share = TOLERANCE
    """The largest reliance or effect that counts as negligible. For `unchanged`, the largest change that does."""
    target: Literal["logit", "centred_logit"] | None = None
    """The model output to judge. The default is `centred_logit`, the logit minus the image's mean logit, unless the
    model has only one logit."""
    present: Images | None = None
    """The names of images that you know show the concept. Give `absent` too."""
    absent: Images | None = None
    """The names of images that you know do not show the concept. Give `present` too."""
    baseline: Name | None = None
    """For `unchanged`: the id of the earlier job to compare with. The command line also takes a result file."""
    measure: Literal["effect", "reliance"] | None = None
    """For `unchanged`: what must not change. `reliance`, the default, is how much the model uses the concept. `effect`
    is the correlation between the concept and the model's output."""
    top: Annotated[StrictInt, Field(ge=1)] | None = None
    """For `in_top`: the worst rank that still passes. With 5, the concept must be among the class's top five."""
    method: MethodName | None = None
    """The method whose results are judged. For `in_top` and `faithful` the default is the job's first method.
    `detected` needs `skit` or `c_skit`."""
    min_r2: Share | None = None
    """For `faithful`: the lowest R² with which the concepts must predict the model's output on held-out images."""
    min_agreement: Share | None = None
    """For `faithful`: the lowest share of held-out images on which the concepts must predict the same class as the
    model."""
    min_accuracy: Share | None = None
    """For `accurate`: the lowest accuracy that passes, from 0 to 1. With a `concept`, each class must reach it both on
    images with the concept and on images without."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_was_removed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("expect") in REMOVED_EXPECTATIONS:
            raise ValueError(
                f"`{given['expect']}` was removed, because a correlation cannot show whether a model uses a concept. "
                "Use `not_relied_on`, in a job with labels or an edit"
            )
        if given.get("assume_present"):
            raise ValueError(
                "`assume_present` was removed, because it could pass a model that uses the concept. Send "
                "`annotations`, name `present` and `absent` images, or use `not_relied_on` with an edit"
            )
        # Stored rules have the key, set to false.
        return {key: value for key, value in given.items() if key != "assume_present"}

    @model_validator(mode="after")
    def _has_the_keys_of_its_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"expect", "class"}
        taken, needed = _KEYS[self.expect]
        if stray := given - taken:
            raise ValueError(f"`{self.expect}` does not take `{min(stray)}`")
        for choices in needed:
            if given.isdisjoint(choices):
                raise ValueError(f"`{self.expect}` needs `{'` or `'.join(choices)}`")
        if self.expect == "detected" and self.method not in ("skit", "c_skit"):
            raise ValueError("`detected` needs the `method` `skit` or `c_skit`")
        if self.concept and self.group:
            raise ValueError("give `concept` or `group`, not both")
        if bool(self.present) != bool(self.absent):
            raise ValueError("give both `present` and `absent`")
        if self.min_agreement is not None and self.class_ is not None:
            raise ValueError("`min_agreement` is of the whole model, so leave `class` out")
        if not self.subject and given & _PRESENCE:
            raise ValueError("name one concept to say where it is present")
        if self.expect == "unchanged" and self.measure is None:
            self.measure = "reliance"
        return self

    @property
    def about_every_concept(self) -> bool:
        return self.expect == "unchanged" and self.concept == ANY

    @property
    def takes_edits(self) -> bool:
        """Whether `concept` may name an edit, which is then judged in place of any concept of that name."""
        return self.expect in ("not_relied_on", "relied_on", "accurate") or self.measure == "reliance"

    @property
    def subject(self) -> list[str]:
        """The concepts that the rule judges together."""
        return self.group or ([self.concept] if self.concept and not self.about_every_concept else [])


def _without_nulls(given: Any) -> Any:
    """Skip nulls, so that a list of every finding's `rule` can be sent as it is."""
    return [rule for rule in given if rule is not None] if isinstance(given, list) else given


def _unwrap(given: Any) -> Any:
    """Take the list out of `{"rules": [...]}`, so that one file serves both `options.gates` and the gate's route."""
    return _without_nulls(given["rules"] if isinstance(given, dict) and given.keys() == {"rules"} else given)


Rules = Annotated[list[Rule], entries(0, 100), BeforeValidator(_unwrap)]


class GateRequest(Strict):
    """The body of a request to judge a job. `--rules` takes the same JSON."""

    rules: Annotated[list[Rule], entries(1, 100), BeforeValidator(_without_nulls)]
    """The rules to judge the job by. The gate passes only if all of them pass."""


def parse_rules(rules: Sequence[Any]) -> list[Rule]:
    """Validate rules that did not come through the API."""
    return parse(GateRequest, {"rules": rules}, "rules").rules
