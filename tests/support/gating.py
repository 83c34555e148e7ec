"""A planted probe set, and short ways to write rules and to judge a stored job by them."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

from tests.support.samples import lines, parts, planted, run
from uace import Rule
from uace.gates.gates import judge
from uace.methods.base import Probe
from uace.results.finished import JobInMemory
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


def confounded(reliance, n=600, together=0.85, seed=0, **arrays):
    """The parts of a job on three classes, of which the plane comes with the sky, and its labels and true tags.

    The model adds `reliance` to the plane's logit where there is sky. The encoder sees the sky and the fur.
    """
    rng = np.random.default_rng(seed)
    classes = np.arange(n) % 3
    sky, fur = (rng.random(n) < together) == (classes == 0), rng.random(n) < 0.5
    logits = 4 * np.eye(3)[classes] + rng.normal(size=(n, 3)) + np.outer(sky, [reliance, 0, 0])
    seen = np.column_stack([classes == 0, classes == 1, fur, sky, np.zeros((n, 2))]) + 0.12 * rng.normal(size=(n, 6))
    features = np.hstack([logits, seen]) + 0.1 * rng.normal(size=(n, 9))
    names = [f"pics/{row}.jpg" for row in range(n)]
    given = parts(Probe(features, logits, 0.1 + 0.05 * seen), **{"images": names, "labels": classes} | arrays)
    rows = (f"{name},{int(one)},{int(other)}" for name, one, other in zip(names, sky, fur, strict=True))
    return SimpleNamespace(
        parts=given,
        marks=lines(["image,sky,fur", *rows]),
        names=np.array(names),
        labels=classes,
        sky=sky,
        logits=logits,
    )


def in_memory(options=None, baseline=None, **given):
    return JobInMemory("job", run(options, **given), lambda _: baseline)


def judged(job, given):
    return judge(job, [Rule.model_validate(given)]).rules[0]
