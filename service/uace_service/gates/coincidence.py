"""Telling the user when a rule about correlation has failed on a concept that merely comes with the class."""

import numpy as np

from uace.contract.decisions import Check
from uace.contract.rules import Rule
from uace.names import find_concepts
from uace.stats.within_class import Reliance
from uace_service.finished import FinishedJob
from uace_service.gates.changes import ERROR_RATE, choose_target
from uace_service.gates.tags import find_tag

_ON_CORRELATION = ("not_important", "not_in_top", "not_detected", "positive", "negative")


def note_coincidences(job: FinishedJob, rule: Rule, checks: list[Check]) -> None:
    """Add a sentence to the reason of each failed check whose correlation is gone within class. No verdict changes."""
    failed = [check for check in checks if check.verdict == "fail" and check.class_index is not None]
    # `positive` and `negative` also fail on an effect that is too small, which has nothing to lose.
    failed = [check for check in failed if check.effect is None or abs(check.effect) > rule.tolerance]
    if rule.expect not in _ON_CORRELATION or not failed or job.labels is None:
        return
    positions = find_concepts(rule.subject, job.concepts, "rules")
    present = np.any([find_tag(job, rule, position, job.labels).present for position in positions], axis=0)
    targets = job.targets([check.class_index or 0 for check in failed], choose_target(rule.target, job))
    slopes = Reliance.of(present[:, None].astype(float), targets, job.labels).slopes()
    for check, value, margin in zip(failed, slopes.value[:, 0], slopes.margin(ERROR_RATE)[:, 0], strict=True):
        if not np.isfinite(value + margin):
            check.reason += (
                " The concept hardly varies within a class, so this may be only because it comes with one: "
                "`not_relied_on`, on an edit, would tell."
            )
        elif abs(value) <= rule.tolerance:
            check.reason += (
                f" Within class it is {value:.2f} ({value - margin:.2f} to {value + margin:.2f}), so the concept may "
                "only come with the class: `not_relied_on` judges that."
            )
