"""The rule `accurate`: a minimum accuracy overall, by class, or by class with and without a concept or an edit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from uace.contract.jobs import Verdict
from uace.gates import advice
from uace.gates.bases import too_few_edited
from uace.gates.judges import SEND_LABELS, RuleJudge, named_images
from uace.results.presence import find_tag
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.shares import Share


@dataclass(frozen=True)
class _Group:
    index: int | None
    has_concept: bool | None
    right: Share
    """Whether the model is right, for each of the group's images."""
    is_of_the_rest: bool = False
    """Whether these are the images without the class, where a multi-label model can give false positives."""


class AccuracyJudge(RuleJudge):
    @property
    def _is_of_the_model(self) -> bool:
        return self._rule.class_ is None and self._rule.concept is None

    @property
    def intervals(self) -> int:
        sides = (2 if self._rule.concept else 1) * (2 if self._job.is_multi_label else 1)
        return 1 if self._is_of_the_model else len(self._classes) * sides

    def _run(self, error_rate: float) -> None:
        job = self._job
        if job.labels is None:
            self._cannot_judge(f"The job has no labels. {SEND_LABELS}, and submit it again")
            return
        obstacle = self._obstacle()
        marks = None
        may_fail = True
        if self._edit:
            self._judged.basis = "edit"
            obstacle = too_few_edited(self._edit) or obstacle
        elif self._tagged is not None:
            tag = find_tag(job, self._tagged, named_images(job, self._rule))
            self._judged.measured_on = tag.measured_on
            self._judged.presence = tag.presence
            marks = tag.marks
            may_fail = tag.is_credible
            if tag.measured_on == "similarities":
                obstacle = (
                    "the encoder decides which images have the concept, and a few of its mistakes could distort a "
                    "small group. Send `annotations`, or add an edit"
                )
        groups = self._groups(job.labels, marks)
        for group in sorted(groups, key=lambda group: group.right.value if group.right.images else 2):
            self._check(group, error_rate, obstacle, may_fail=may_fail)

    def _groups(self, labels: Indices, marks: Floats | None) -> Iterator[_Group]:
        job = self._job
        if self._is_of_the_model:
            yield _Group(index=None, has_concept=None, right=Share(job.predictions == labels, job.clusters))
            return
        for index in self._classes:
            for is_of_the_rest in (False, True) if job.is_multi_label else (False,):
                rows = job.has(labels, index) != is_of_the_rest
                for has_concept, right in self._split(rows, index, labels, marks).items():
                    yield _Group(index=index, has_concept=has_concept, right=right, is_of_the_rest=is_of_the_rest)

    def _split(self, rows: Flags, index: int, labels: Indices, marks: Floats | None) -> dict[bool | None, Share]:
        """Return the accuracy on these rows before and after the edit, without and with the concept, or overall."""
        job = self._job
        if self._edit:
            answers = self._edit.predictions
            rows = rows & (answers[:, 0] >= 0)
            return {
                is_after: Share(job.agree(answers[rows, int(is_after)], labels[rows], index), job.clusters[rows])
                for is_after in (False, True)
            }
        right = job.agree(job.predictions, labels, index)
        if marks is None:
            return {None: Share.among(rows, right, job.clusters)}
        return {has: Share.among(rows & (marks == has), right, job.clusters) for has in (False, True)}

    def _describe(self, group: _Group) -> tuple[str, str]:
        """Return phrases for a group's class and for its concept or edit, such as " of 'cat'" and " with 'sea'"."""
        whose = side = ""
        if group.index is not None:
            whose = f" {'not of' if group.is_of_the_rest else 'of'} {self._names[group.index]!r}"
        if group.has_concept is not None:
            words = ("before the edit", "after the edit") if self._edit else ("without", "with")
            side = f" {words[group.has_concept]} {self._rule.concept!r}"
        return whose, side

    def _check(self, group: _Group, error_rate: float, obstacle: str | None, *, may_fail: bool) -> None:
        right = group.right
        least = self._rule.min_accuracy or 0
        whose, side = self._describe(group)
        kind = f"{whose.strip()}{'' if self._edit else side}" if whose else "of any class"
        advise = partial(advice.for_accuracy, right, least, error_rate, kind)
        add = partial(self._add, group.index, obstacle=obstacle, has_concept=group.has_concept)
        if not right.images:
            reason = f"The dataset has no images{whose}{side}"
            add("inconclusive", reason, advise=advise)
            return
        low, high = right.interval(error_rate)
        verdict: Verdict = "pass" if low >= least else "fail" if high < least else "inconclusive"
        finding = {"pass": "is entirely above", "fail": "is entirely below", "inconclusive": "includes"}[verdict]
        independent = "" if right.clusters.are_single else f" ({right.clusters.count:,} independent)"
        reason = (
            f"The model is correct on {right.hits:,} of {right.images:,} images{whose}{side}{independent}. The "
            f"confidence interval, {low:.1%} to {high:.1%}, {finding} the minimum of {100 * least:g}%"
        )
        add(
            "inconclusive" if verdict == "fail" and not may_fail else verdict,
            reason,
            advise=advise if verdict == "inconclusive" else None,
            accuracy=right.value,
            accuracy_interval=(low, high),
        )
