"""Rules that are judged on what a method stored: its ranks, its e-values or its fidelity."""

from typing import Any, get_args

import numpy as np

from uace.contract.jobs import Verdict
from uace.contract.methods import NonlinearMethod
from uace.gates.judges import RuleJudge
from uace.results.records import or_none
from uace.stats.ranking import alphabetical_places, places_by_score


class RankJudge(RuleJudge):
    """The rule `in_top`: a method must rank the concept among a class's `top` concepts."""

    intervals = 0

    def _run(self, error_rate: float) -> None:
        job = self._job
        (concept,) = self._concepts
        top = self._rule.top or 0
        obstacle = self._obstacle(self._labels(), job.values([concept], set())[:, 0])
        method = job.method(self._rule.method)
        alphabet = alphabetical_places(job.concepts)
        for entry in job.each_class(method, self._classes):
            if not entry.explained:
                self._cannot_judge(f"The method {method} does not explain the class", entry.class_index)
                continue
            if "e_value" in (entry.columns.dtype.names or ()) and np.isnan(entry.columns["e_value"][concept]):
                self._cannot_judge(f"The method {method} did not test the concept", entry.class_index)
                continue
            score = entry.columns["score"]
            rank = int(places_by_score(score, alphabet)[concept]) + 1
            verdict: Verdict = "pass" if rank <= top else "fail"
            reason = f"The concept's rank under {method} is {rank}"
            # Ties are ranked alphabetically, and that must not decide a verdict.
            best = 1 + np.sum(score > score[concept])
            last = np.sum(score >= score[concept])
            if best <= top < last:
                verdict = "inconclusive"
                reason += f", but ranks {best} to {last} are tied"
            self._add(entry.class_index, verdict, reason, obstacle=obstacle, rank=rank)


class BetJudge(RuleJudge):
    """The rule `detected`, which is judged on the e-value of a test by betting."""

    def _run(self, error_rate: float) -> None:
        job = self._job
        (concept,) = self._concepts
        obstacle = self._obstacle(self._labels(), job.values([concept], set())[:, 0])
        method = job.method(self._rule.method)
        for entry in job.each_class(method, self._classes):
            e_value = or_none(entry.columns["e_value"][concept])
            if e_value is None:
                reason = (
                    "The concept was not tested. It must vary between images, and be listed in "
                    f"`method_options.{method}.concepts`"
                )
                self._cannot_judge(reason, entry.class_index)
                continue
            # A test can show a dependence, but never that there is none, so `detected` cannot fail.
            verdict: Verdict = "pass" if e_value >= 1 / error_rate else "inconclusive"
            reason = f"The e-value of {method} is {e_value:.3g}, and a pass needs at least {1 / error_rate:.3g}"
            self._add(entry.class_index, verdict, reason, obstacle=obstacle, e_value=e_value)


class FidelityJudge(RuleJudge):
    """The rule `faithful`: a method's held-out R², or its agreement with the model, must reach a minimum."""

    intervals = 0

    def _run(self, error_rate: float) -> None:
        job = self._job
        rule = self._rule
        method = job.method(rule.method)
        if rule.class_ is None:
            whole = job.summary.methods[method].fidelity
            self._check(None, method, "r2", value=whole.r2 if whole else None, least=rule.min_r2)
            self._check(None, method, "agreement", value=whole.agreement if whole else None, least=rule.min_agreement)
            return
        for entry in job.each_class(method, self._classes):
            self._check(entry.class_index, method, "r2", value=entry.r2, least=rule.min_r2)

    def _check(self, index: int | None, method: str, key: str, *, value: float | None, least: float | None) -> None:
        if least is None:
            return
        words = "R²" if key == "r2" else key
        if value is None:
            is_by_class = index is None and key == "r2" and method in get_args(NonlinearMethod)
            where = "over all classes, so name a `class`" if is_by_class else "here"
            self._cannot_judge(f"The method {method} has no {words} {where}", index)
            return
        reason = f"The held-out {words} of {method} is {value:.3f}, against a minimum of {least:g}"
        fields: dict[str, Any] = {key: value}
        self._add(index, "pass" if value >= least else "fail", reason, obstacle=self._obstacle(), **fields)
