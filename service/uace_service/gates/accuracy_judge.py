"""The rule `accurate`: of the model, of each class, or of each class with and without a concept or an edit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from uace.contract.jobs import Verdict
from uace.stats.columns import Flags, Indices
from uace.stats.shares import share_interval
from uace_service.gates import advice
from uace_service.gates.bases import too_few_edited
from uace_service.gates.judges import SEND_LABELS, RuleJudge
from uace_service.gates.tags import find_tag


@dataclass(frozen=True)
class _Group:
    index: int | None
    has_concept: bool | None
    right: Flags
    """Whether the model is right, for each of the group's images."""
    is_of_the_rest: bool = False
    """Whether the images are those without the class, on which a multi-label model can be wrong about it too."""


class AccuracyJudge(RuleJudge):
    @property
    def _is_of_the_model(self) -> bool:
        return self._rule.class_ is None and self._rule.concept is None

    @property
    def intervals(self) -> int:
        sides = (2 if self._rule.concept else 1) * (2 if self._job.is_multi_label else 1)
        return 1 if self._is_of_the_model else len(self._classes) * sides

    def _run(self, error_rate: float) -> None:
        job, labels, obstacle, may_fail = self._job, self._job.labels, self._obstacle(None, None), True
        if labels is None:
            return self._lack(f"The job has no labels. {SEND_LABELS}, and submit it again")
        present = None
        if self._edit:
            self._judged.basis, obstacle = "edit", too_few_edited(self._edit) or obstacle
        elif self._tagged is not None:
            tag = find_tag(job, self._rule, self._tagged, labels)
            self._judged.measured_on, self._judged.presence = tag.measured_on, tag.presence
            present, may_fail = tag.present, tag.is_credible
            if tag.measured_on == "similarities":
                obstacle = "a few mistakes of the encoder would fill a rare group. Send `annotations`, or add an edit"
        groups = self._groups(labels, present)
        for group in sorted(groups, key=lambda group: group.right.mean() if len(group.right) else 2):
            self._check(group, error_rate, obstacle, may_fail=may_fail)
        return None

    def _groups(self, labels: Indices, present: Flags | None) -> Iterator[_Group]:
        job = self._job
        if self._is_of_the_model:
            yield _Group(None, None, job.predictions == labels)
            return
        edited = self._edit.predictions if self._edit else None
        for index, is_of_the_rest in product(self._classes, (False, True)[: 1 + job.is_multi_label]):
            own, right = job.has(labels, index) != is_of_the_rest, job.agree(job.predictions, labels, index)
            sides: dict[bool | None, Flags] = {None: right[own]}
            if edited is not None:
                rows = own & (edited[:, 0] >= 0)
                sides = {has: job.agree(edited[rows, int(has)], labels[rows], index) for has in (False, True)}
            elif present is not None:
                sides = {has: right[own & (present == has)] for has in (False, True)}
            yield from (_Group(index, has, hits, is_of_the_rest) for has, hits in sides.items())

    def _check(self, group: _Group, error_rate: float, obstacle: str | None, *, may_fail: bool) -> None:
        rule, hits, count = self._rule, int(group.right.sum()), len(group.right)
        least, side = rule.min_accuracy or 0, ""
        if group.has_concept is not None:
            words = ("before the edit", "after the edit") if self._edit else ("without", "with")
            side = f" {words[group.has_concept]} {rule.concept!r}"
        whose = (
            "" if group.index is None else f" {'not of' if group.is_of_the_rest else 'of'} {self._names[group.index]!r}"
        )
        kind = f"{whose.strip()}{'' if self._edit else side}" if whose else "of any class"
        advise = partial(advice.for_accuracy, hits, count, least, error_rate, kind)
        numbers = {"concept": rule.concept, "has_concept": group.has_concept}
        if not count:
            lack = f"No image is{whose}{side}" if group.is_of_the_rest else f"It has no images{side}"
            return self._add(group.index, "inconclusive", lack, obstacle, advise, **numbers)
        low, high = share_interval(hits, count, error_rate)
        verdict: Verdict = "pass" if low >= least else "fail" if high < least else "inconclusive"
        finding = {"pass": "lies above", "fail": "lies below", "inconclusive": "reaches across"}[verdict]
        reason = (
            f"The model is right for {hits:,} of {count:,} images{whose}{side}, and the interval, "
            f"{low:.1%} to {high:.1%}, {finding} {100 * least:g}%"
        )
        is_open = verdict == "inconclusive"
        if verdict == "fail" and not may_fail:
            verdict = "inconclusive"
        found = {"accuracy": hits / count, "accuracy_interval": (low, high)}
        return self._add(group.index, verdict, reason, obstacle, advise if is_open else None, **numbers, **found)
