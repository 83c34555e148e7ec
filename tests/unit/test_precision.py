"""When the encoder runs in bfloat16, and what that changes."""

import numpy as np
import pytest
from PIL import Image

from tests.support import audits, tiny_encoders
from uace.compare.changes import Pair
from uace.contract.built_in_encoders import CLIP, SIGLIP
from uace.networks import precision
from uace.settings import Settings


@pytest.mark.parametrize(
    ("encoder", "settings", "has_bfloat16", "has_driver", "expected"),
    [
        (SIGLIP, {}, True, False, "bfloat16"),
        (SIGLIP, {"device": "cpu"}, True, True, "bfloat16"),
        (SIGLIP, {}, False, False, "float32"),
        (SIGLIP, {}, True, True, "float32"),
        (SIGLIP, {"encoders": {SIGLIP: "/another"}}, True, False, "float32"),
        (SIGLIP, {"encoder_precision": "float32"}, True, False, "float32"),
        (CLIP, {}, True, False, "float32"),
        (CLIP, {"encoder_precision": "float16"}, False, True, "float16"),
    ],
)
def test_bfloat16_is_the_default_only_where_it_was_measured(
    monkeypatch, encoder, settings, has_bfloat16, has_driver, expected
):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(precision, "_has_gpu_driver", lambda: has_driver)
    assert precision.precision_for(encoder, Settings(**settings)) == expected


@pytest.mark.parametrize("family", ["clip", "siglip2", "siglip2_naflex"])
def test_bfloat16_moves_embeddings_only_a_little(family, tmp_path):
    mine = {"mine": str(getattr(tiny_encoders, family)(tmp_path))}
    pictures = [Image.new("RGB", (40, 30), colour) for colour in ("red", "navy")]
    full, half = (
        tiny_encoders.embed(tiny_encoders.embeddings("mine", encoders=mine, encoder_precision=name), pictures, ["red"])
        for name in ("float32", "bfloat16")
    )
    for one, other in zip(full, half, strict=True):
        assert 1e-6 < np.abs(one - other).max() < 0.02


def test_a_comparison_across_precisions_raises_no_alarm(monkeypatch):
    images = audits.probe().images
    jobs = []
    for name in ("float32", "bfloat16"):
        monkeypatch.setenv("UACE_ENCODER_PRECISION", name)
        given = {"options": {"discover": True}, "concepts": ["red", "dots", "watermark"]}
        jobs.append(audits.audit(audits.model(watermark=1), images, **given))
    assert [job.report.provenance.encoder.precision for job in jobs] == ["float32", "bfloat16"]
    comparison = jobs[1].compare(jobs[0])
    assert [difference.what for difference in comparison.differences] == ["encoder.precision"]
    assert comparison.intervals
    assert (comparison.changes, comparison.reliance_changes, comparison.findings) == ([], [], [])
    assert comparison.not_compared is None
    assert not jobs[0].to_dataframe()["effect"].equals(jobs[1].to_dataframe()["effect"])
    changes = Pair(jobs[1]._job, jobs[0]._job).concept_changes([0, 1], [0, 1, 2], "logit", 0.05)
    np.testing.assert_allclose(changes.change, 0, atol=1e-12)
    assert jobs[1].gate([{"expect": "unchanged", "concept": "watermark"}], baseline=jobs[0]).verdict != "fail"
