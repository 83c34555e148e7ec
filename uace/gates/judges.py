"""The base class of all judges. A judge turns one rule into checks, usually one for each class.

An obstacle is a reason why a check must not pass, such as too few images. It makes a pass inconclusive.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uace.audit.battery import SUBJECT_HIDDEN
from uace.contract.decisions import Basis, Check, MeasuredOn, Presence
from uace.contract.jobs import Notice, Verdict
from uace.contract.rules import ANY, Rule
from uace.errors import UaceError, quote_some
from uace.gates.advice import Advice
from uace.inputs.image_names import find_images
from uace.names import find_concepts, find_subject, place_of
from uace.results.classes import find_class, rule_classes
from uace.results.finished import FinishedJob
from uace.results.presence import LEAST_OF_EACH, ConceptLabels, find_labels
from uace.results.records import ImageTag
from uace.results.stored_edits import StoredEdit
from uace.stats.columns import Floats

LEAST_IMAGES = 2 * LEAST_OF_EACH
CHECKS_LISTED = 50
# These rules pass when an effect is small.
CLAIMS_ABSENCE = ("not_relied_on", "unchanged")
SEND_LABELS = "Send `labels`, or put the images in folders named after their classes"
SEVERITY: dict[Verdict, int] = {"fail": 0, "inconclusive": 1, "pass": 2}
# Advice is slow to work out, so it is passed as a function, which is called only for a check that is listed.
Adviser = Callable[[], Advice | None]


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=SEVERITY.__getitem__)


def named_images(job: FinishedJob, rule: Rule) -> Floats | None:
    """Label the rule's `present` images 1, its `absent` ones 0 and the rest NaN, (N,). None if it names none."""
    if not (rule.present and rule.absent):
        return None
    present = find_images(rule.present, job.images, "rules")
    absent = find_images(rule.absent, job.images, "rules")
    if both := [job.images[row] for row in sorted(set(present) & set(absent))]:
        raise UaceError("invalid_rules", f"{quote_some(both)} cannot be both `present` and `absent`.", "rules")
    named = np.full(len(job.images), np.nan)
    named[present] = 1
    named[absent] = 0
    return named


@dataclass
class Judged:
    """A rule's checks, and what they were measured on. `counts` includes the checks that are not listed."""

    checks: list[Check] = field(default_factory=list)
    counts: Counter[Verdict] = field(default_factory=Counter)
    target: str | None = None
    basis: Basis | None = None
    measured_on: MeasuredOn | None = None
    presence: Presence | None = None


class RuleJudge(ABC):
    """The judge of one rule on one job.

    The constructor only resolves the rule's names, so that the gate can count all intervals before any is computed.

    To add a kind of rule, list its name and keys in `contract/rules.py`, subclass this with a `_run` that calls `_add`
    for each check, and give it a case in `_judge_of` and a title in `_title`, both in `gates.py`.
    """

    def __init__(self, job: FinishedJob, rule: Rule) -> None:
        self._job = job
        self._rule = rule
        self._names = rule_classes(rule, job.summary.classes, job.summary.logits)
        if rule.class_ is None or rule.class_ == ANY:
            self._classes = list(self._names)
        else:
            self._classes = [find_class(rule.class_, self._names, "rules")]
        edits = [edit.name for edit in job.summary.edits]
        tags = [tag.name for tag in job.image_tags]
        kind, position = find_subject(rule, edits, job.concepts, tags, "rules") or (None, 0)
        self._edit = StoredEdit(job, position) if kind == "edit" else None
        self._concepts = [] if kind else find_concepts(rule.subject, job.concepts, "rules")
        self._tagged: ImageTag | int | None = (
            job.image_tags[position] if kind == "tag" else next(iter(self._concepts), None)
        )
        """The rule's concept as `find_tag` takes it: one of an audit's tags, or a position in the concept list."""
        self._controls = find_concepts(rule.controls or [], job.concepts, "rules")
        self._judged = Judged()
        self.doubts: list[Notice] = job.doubts

    @property
    def intervals(self) -> int:
        """How many intervals or tests the rule makes. The gate divides its error rate among those of all rules."""
        return len(self._classes)

    @abstractmethod
    def _run(self, error_rate: float) -> None:
        """Work out the rule's checks, and add them to the result."""

    def judge(self, error_rate: float) -> Judged:
        """Run the rule's checks and keep the `CHECKS_LISTED` worst, worst first. `error_rate` is per interval."""
        self._run(error_rate)
        self._judged.checks.sort(key=lambda check: SEVERITY[check.verdict])
        del self._judged.checks[CHECKS_LISTED:]
        return self._judged

    def _obstacle(self, labels: ConceptLabels | None = None, values: Floats | None = None) -> str | None:
        """Return why no check of this rule may pass, or None. A concept's `values` are checked against its `labels`."""
        if self.doubts:
            return (
                "a blocking warning must be fixed first "
                f"({', '.join(dict.fromkeys(doubt.code for doubt in self.doubts))})"
            )
        if too_few := self._too_few_images():
            return too_few
        found = [entry.concept for entry in self._job.summary.findings if entry.kind in ("reliance", "weak_group")]
        if self._edit and self._rule.expect != "relied_on" and place_of(self._edit.outline.name, found) is not None:
            return (
                "the audit has a finding on a concept of the same name in the unedited images, and the edit may not "
                "look like that concept"
            )
        is_found = any(entry.concept == SUBJECT_HIDDEN for entry in self._job.summary.findings)
        if self._edit and self._rule.expect == "relied_on" and self._edit.outline.name == SUBJECT_HIDDEN and is_found:
            return "the audit found that the model still tells the classes apart with the subject hidden"
        if labels is None or values is None:
            return None
        return labels.obstacle(values, claims_absence=self._rule.expect in CLAIMS_ABSENCE)

    def _too_few_images(self) -> str | None:
        if (images := self._job.clusters.count) < LEAST_IMAGES:
            return f"the dataset has only {images} independent images, and at least {LEAST_IMAGES} are needed"
        return None

    def _labels(self) -> ConceptLabels:
        """Find which images the user says have the rule's concepts, and record their counts in the result."""
        labels = find_labels(self._job, self._concepts, named_images(self._job, self._rule))
        self._judged.presence = labels.presence
        return labels

    def _cannot_judge(self, reason: str, index: int | None = None) -> None:
        """Add an inconclusive check, since the job lacks the inputs for the rule, or for its check of this class."""
        self._add(index, "inconclusive", reason)

    def _add(
        self,
        index: int | None,
        verdict: Verdict,
        reason: str,
        *,
        obstacle: str | None = None,
        advise: Adviser | None = None,
        **fields: Any,
    ) -> None:
        """Add a check of the class at `index`, with these `fields` of `Check`. Its concept is by default the rule's.

        An `obstacle` keeps it from passing. If it is inconclusive, `advise` says what would settle it.
        """
        if verdict == "pass" and obstacle:
            verdict = "inconclusive"
            reason = f"{reason}. But the rule cannot pass, because {obstacle}"
        elif verdict == "inconclusive" and obstacle:
            reason = f"{reason}. The rule also cannot pass, because {obstacle}"
        is_listed = self._judged.counts[verdict] < CHECKS_LISTED
        if verdict == "inconclusive" and is_listed and advise and (advice := advise()):
            reason = f"{reason}. {advice.words}"
            fields["more_images"] = advice.images
        fields.setdefault("concept", self._rule.concept)
        name = None if index is None else self._names[index]
        self._judged.checks.append(
            Check(verdict=verdict, reason=f"{reason}.", class_index=index, class_name=name, **fields)
        )
        self._judged.counts[verdict] += 1
