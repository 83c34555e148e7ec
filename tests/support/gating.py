"""A planted probe set, and short ways to write rules and to judge a stored job by them."""

import numpy as np
from scipy import stats

from tests.support.samples import lines, planted
from uace import Rule
from uace_service.gates.gates import judge
from uace_service.store.stored_job import StoredJob

PROBE = planted(n=600)


NAMES = [f"pics/{row}.jpg" for row in range(600)]


CENTRED = PROBE.logits - PROBE.logits.mean(axis=1, keepdims=True)


def gate(backend, job_id, *rules):
    return judge(StoredJob(backend.db, "local", job_id), [Rule.model_validate(rule) for rule in rules])


def rule(expect, class_="plane", concept="wing", **more):
    return {"class": class_, "concept": concept, "expect": expect} | more


def labels(**columns):
    return lines([",".join(["image", *columns]), *(",".join(map(str, row)) for row in zip(NAMES, *columns.values()))])  # noqa: B905


# The plane logit now follows the sky as well.
DRIFTED = PROBE.logits + np.outer(stats.zscore(PROBE.similarities[:, 3]), [3, 0, 0])
