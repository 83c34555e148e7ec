"""Loading a checkpoint as a job would, and checking what it computes."""

import io

import numpy as np
import torch
from PIL import Image

from tests.support.samples import TINY_MODEL
from uace.contract.model import ModelOptions
from uace.networks.classifiers.checkpoints import load_classifier
from uace_service.settings import ServiceSettings

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 410, 3), dtype=np.uint8))


BATCH = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def load(content, **options):
    return load_classifier(
        io.BytesIO(content), ModelOptions(**TINY_MODEL | options), torch.device("cpu"), ServiceSettings()
    )


def assert_same_logits(classifier, model, batch=BATCH):
    features, logits = classifier.network(batch)
    with torch.no_grad():
        torch.testing.assert_close(logits, model.eval()(batch), atol=1e-5, rtol=1e-4)
    return features


def exported(model, batch=None, example=BATCH):
    buffer = io.BytesIO()
    axes = None if batch else {"x": {0: "batch"}}
    torch.onnx.export(model, (example[[0] * (batch or 1)],), buffer, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return buffer.getvalue()


def saved(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()
