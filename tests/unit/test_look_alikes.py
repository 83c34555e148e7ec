"""A tag that only marks a kind of subject is no shortcut."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from tests.support.audits import CLASSES, FACETS, probe
from tests.support.samples import encoded, npz, run, zipped
from uace.audit.search import search
from uace.results.finished import JobInMemory
from uace.stats.look_alikes import look_alikes


def test_groups_are_wards_clusters_within_class_once_the_concept_is_projected_out():
    rng = np.random.default_rng(0)
    labels, present = np.repeat([0, 2, 5], [60, 43, 4]), rng.random((107, 2)) < 0.4
    embeddings = rng.normal(size=(107, 8)) + 5 * present @ rng.normal(size=(2, 8))
    groups, onehot = look_alikes(embeddings, present, labels), np.eye(6)[labels]
    for column in range(2):
        direction = np.linalg.lstsq(np.column_stack([present[:, column], onehot]), embeddings)[0][0]
        rest = embeddings - np.outer(embeddings @ direction, direction) / (direction @ direction)
        expected = np.zeros(107)
        for label, count in ((0, 10), (2, 7), (5, 1)):
            own = labels == label
            expected[own] = 100 * label + fcluster(linkage(rest[own], "ward"), count, "maxclust")
        assert adjusted_rand_score(groups[:, column], expected) == 1


@pytest.mark.parametrize("leans_on", ["kind", "watermark"])
def test_a_watermark_that_comes_with_one_kind_of_subject_is_found_only_if_the_model_uses_it(leans_on):
    given, rng = probe(300, together=0.5), np.random.default_rng(1)
    kind = (rng.random(300) < 0.8) == given.marked
    score = 1 - 2 * given.labels + 1.5 * (kind if leans_on == "kind" else given.marked) + rng.normal(0, 0.2, 300)
    logits = np.column_stack([score, -score])
    results = run(
        {"facets": FACETS, "encoder": "demo"},
        activations=npz(features=logits, logits=logits, images=given.names, class_names=CLASSES),
        dataset=zipped({name: encoded(image) for name, image in given.images.items()}),
    )
    job = JobInMemory("", results, None)
    rows = [given.names.tolist().index(name) for name in job.images]
    place = [tag.name for tag in job.image_tags].index("watermark")
    assert len(np.unique(results.measurements["look_alikes", place])) == 300 // 6
    # The scenes show no kind, so the groups that a real encoder would give are put in.
    results.measurements["look_alikes", place] = (2 * given.labels + kind)[rows]
    findings, discovery = search(job)
    found = ("reliance", "watermark") in [(entry.kind, entry.concept) for entry in findings]
    said = any("'watermark' within a class" in gap for gap in discovery.not_searched)
    assert (found, said) == (leans_on == "watermark", leans_on == "kind")
