"""What all kinds of rule share: their names, their checks, and what keeps those from passing."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from uace.contract.decisions import Basis, Check, MeasuredOn, Presence
from uace.contract.jobs import Verdict
from uace.contract.rules import ANY, Rule
from uace.names import find_concepts, find_subject, place_of
from uace.stats.columns import Floats
from uace_service.classes import find_class, rule_classes
from uace_service.finished import FinishedJob
from uace_service.gates.advice import Advice
from uace_service.gates.presence import LEAST_OF_EACH, Labels, find_labels
from uace_service.results import ImageTag
from uace_service.stored_edits import StoredEdit

LEAST_IMAGES = 2 * LEAST_OF_EACH
CHECKS_LISTED = 50
CLAIMS_ABSENCE = ("not_relied_on", "not_important", "unchanged", "not_in_top", "not_detected")
SEND_LABELS = "Send `labels`, or put the images in folders named after their classes"
NUMBERS_A_READ = 2_000_000
SEVERITY: dict[Verdict, int] = {"fail": 0, "inconclusive": 1, "pass": 2}


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=SEVERITY.__getitem__)


@dataclass
class Judged:
    checks: list[Check] = field(default_factory=list)
    counts: Counter[Verdict] = field(default_factory=Counter)
    target: str | None = None
    basis: Basis | None = None
    measured_on: MeasuredOn | None = None
    presence: Presence | None = None


class RuleJudge(ABC):
    """The judge of one rule on one job.

    Making one resolves the rule's names, so that the gate can count its intervals before any is computed.
    """

    def __init__(self, job: FinishedJob, rule: Rule) -> None:
        self._job, self._rule, self._names = job, rule, rule_classes(rule, job.summary.classes, job.summary.logits)
        every = rule.class_ is None or rule.class_ == ANY
        self._classes = list(self._names) if every else [find_class(rule.class_ or 0, self._names, "rules")]
        edits, tags = [edit.name for edit in job.summary.edits], [tag.name for tag in job.image_tags]
        kind, position = find_subject(rule, edits, job.concepts, tags, "rules") or (None, 0)
        self._edit = StoredEdit(job, position) if kind == "edit" else None
        self._concepts = [] if kind else find_concepts(rule.subject, job.concepts, "rules")
        self._tagged: ImageTag | int | None = (
            job.image_tags[position] if kind == "tag" else next(iter(self._concepts), None)
        )
        """What marks the images with the rule's concept: a tag of discovery's, or a concept's position."""
        self._controls = find_concepts(rule.controls or [], job.concepts, "rules")
        self._judged = Judged()

    @property
    def intervals(self) -> int:
        return len(self._classes)

    @abstractmethod
    def _run(self, error_rate: float) -> None:
        """Work out the rule's checks, and add them to the result."""

    def judge(self, error_rate: float) -> Judged:
        """Run the rule's checks and return the worst of them. `error_rate` is that of each interval."""
        self._run(error_rate)
        self._judged.checks.sort(key=lambda check: SEVERITY[check.verdict])
        del self._judged.checks[CHECKS_LISTED:]
        return self._judged

    def _obstacle(self, labels: Labels | None, values: Floats | None) -> str | None:
        """Return the reason why no check of this rule may pass, or None if there is none."""
        if (images := self._job.summary.provenance.images.used) < LEAST_IMAGES:
            return f"the probe set has {images} images, and a pass needs {LEAST_IMAGES}"
        found = [entry.concept for entry in self._job.summary.findings if entry.kind != "edit"]
        if self._edit and self._rule.expect != "relied_on" and place_of(self._edit.outline.name, found) is not None:
            return "the audit has a finding on the images' own concept of that name, which the edit may not resemble"
        if labels is None or values is None:
            return None
        return labels.obstacle(values, claims_absence=self._rule.expect in CLAIMS_ABSENCE)

    def _labels(self) -> Labels:
        labels = find_labels(self._job, self._rule, self._concepts)
        self._judged.presence = labels.presence
        return labels

    def _lack(self, reason: str) -> None:
        """Answer a rule that the job lacks the inputs for."""
        self._add(None, "inconclusive", reason, None, concept=self._rule.concept)

    def _add(
        self,
        index: int | None,
        verdict: Verdict,
        reason: str,
        obstacle: str | None,
        advise: Callable[[], Advice | None] | None = None,
        /,
        **numbers: object,
    ) -> None:
        """Add a check. An `obstacle` keeps it from passing. `advise` says what would settle it, if it is unsettled."""
        if verdict == "pass" and obstacle:
            verdict, reason = "inconclusive", f"{reason}, but {obstacle}"
        elif obstacle and verdict == "inconclusive":
            reason = f"{reason}, and {obstacle}"
        # Advice takes time to work out, and only so many checks are listed.
        is_listed = self._judged.counts[verdict] < CHECKS_LISTED
        if verdict == "inconclusive" and is_listed and advise and (advice := advise()):
            reason, numbers["more_images"] = f"{reason}. {advice.words}", advice.images
        name = None if index is None else self._names[index]
        fields = {"verdict": verdict, "reason": f"{reason}.", "class_index": index, "class_name": name}
        self._judged.checks.append(Check.model_validate(fields | numbers))
        self._judged.counts[verdict] += 1
