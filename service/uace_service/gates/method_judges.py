"""Rules that rest on what a method stored: its ranks, its e-values or its fidelity."""

from typing import get_args

import numpy as np

from uace.contract.jobs import Verdict
from uace.contract.methods import NonlinearMethod
from uace.stats.ranking import alphabetical_places, places_by_score
from uace_service.gates.changes import ERROR_RATE
from uace_service.gates.judges import RuleJudge
from uace_service.results import or_none

LEAST_IMAGES_TO_BET = 200


class RankJudge(RuleJudge):
    intervals = 0

    def _run(self, error_rate: float) -> None:
        job, rule, (concept,) = self._job, self._rule, self._concepts
        obstacle = self._obstacle(self._labels(), job.values([concept], set())[:, 0])
        method, alphabet = job.method(rule.method), alphabetical_places(job.concepts)
        for entry in job.each_class(method, self._classes):
            score, index = entry.columns["score"], entry.class_index
            if not entry.explained:
                self._add(
                    index,
                    "inconclusive",
                    f"The method {method} does not explain the class",
                    None,
                    concept=rule.concept,
                )
                continue
            if "e_value" in (entry.columns.dtype.names or ()) and np.isnan(entry.columns["e_value"][concept]):
                self._add(index, "inconclusive", f"The method {method} did not test it", None, concept=rule.concept)
                continue
            rank = int(places_by_score(score, alphabet)[concept]) + 1
            # The alphabet breaks ties, and must not decide a verdict.
            best, last = 1 + np.sum(score > score[concept]), np.sum(score >= score[concept])
            tied = best <= (rule.top or 0) < last
            holds = (rank <= (rule.top or 0)) == (rule.expect == "in_top")
            reason = f"Its rank under {method} is {rank}" + (f", in a tie from {best} to {last}" if tied else "")
            verdict: Verdict = "inconclusive" if tied else "pass" if holds else "fail"
            self._add(index, verdict, reason, obstacle, concept=rule.concept, rank=rank)


class BetJudge(RuleJudge):
    def _run(self, error_rate: float) -> None:
        job, rule, (concept,) = self._job, self._rule, self._concepts
        obstacle, method = self._obstacle(self._labels(), job.values([concept], set())[:, 0]), job.method(rule.method)
        if rule.expect == "not_detected" and len(job.images) < LEAST_IMAGES_TO_BET:
            obstacle = obstacle or f"a test takes {LEAST_IMAGES_TO_BET} images to have a fair chance of rejecting"
        for entry in job.each_class(method, self._classes):
            e_value, index = or_none(entry.columns["e_value"][concept]), entry.class_index
            if e_value is None:
                reason = f"It was not tested: it must vary, and be in `method_options.{method}.concepts`"
                self._add(index, "inconclusive", reason, None, concept=rule.concept)
                continue
            # A test can show a dependence, but never that there is none: `detected` cannot fail. And the
            # correction for other rules must not make it easier for `not_detected` to pass.
            verdict: Verdict = "inconclusive"
            if e_value >= 1 / error_rate:
                verdict = "pass" if rule.expect == "detected" else "fail"
            elif rule.expect == "not_detected" and e_value < 1 / ERROR_RATE:
                verdict = "pass"
            reason = f"The e-value of {method} is {e_value:.3g}, and this gate rejects at {1 / error_rate:.3g}"
            self._add(index, verdict, reason, obstacle, concept=rule.concept, e_value=e_value)


class FidelityJudge(RuleJudge):
    intervals = 0

    def _run(self, error_rate: float) -> None:
        job, rule, obstacle = self._job, self._rule, self._obstacle(None, None)
        method = job.method(rule.method)

        def add(index: int | None, key: str, words: str, value: float | None, least: float | None) -> None:
            if least is not None and value is None:
                is_by_class = index is None and key == "r2" and method in get_args(NonlinearMethod)
                lack = "over all classes, so name a `class`" if is_by_class else "here"
                self._add(index, "inconclusive", f"The method {method} has no {words} {lack}", None)
            elif least is not None and value is not None:
                reason = f"The held-out {words} of {method} is {value:.3f}, against a minimum of {least:g}"
                self._add(index, "pass" if value >= least else "fail", reason, obstacle, **{key: value})

        if rule.class_ is None:
            whole = job.summary.methods[method].fidelity
            add(None, "r2", "R²", whole.r2 if whole else None, rule.min_r2)
            add(None, "agreement", "agreement", whole.agreement if whole else None, rule.min_agreement)
            return
        for entry in job.each_class(method, self._classes):
            add(entry.class_index, "r2", "R²", entry.r2, rule.min_r2)
