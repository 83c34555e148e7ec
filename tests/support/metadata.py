"""Images of noise from three sites, and the outputs of a fair model and of one that takes site A for covid."""

import numpy as np
import pandas
from PIL import Image

from tests.support.samples import encoded, npz, zipped

CLASSES = ["normal", "covid"]
_RNG = np.random.default_rng(0)
LABELS = np.arange(240) % 2
SITE = np.where(_RNG.random(240) < np.where(LABELS, 0.6, 0.35), "A", _RNG.choice(["B", "C"], 240))
IMAGES = {f"{row}.png": encoded(Image.fromarray(_RNG.integers(0, 256, (16, 16, 3), np.uint8))) for row in range(240)}
FRAME = pandas.DataFrame(
    {"image": list(IMAGES), "label": np.array(CLASSES)[LABELS], "site": SITE, "sex": _RNG.choice(["F", "M"], 240)}
)
_SIGN = 2 * LABELS - 1 + 0.3 * _RNG.normal(size=240)


def logits_of(bias):
    return np.column_stack([-_SIGN - bias, _SIGN + bias])


FAIR = logits_of(0)
BIASED = logits_of(2.2 * ((SITE == "A") - 0.5))


def csv(frame):
    return frame.to_csv(index=False).encode()


def audit_parts(logits, frame=FRAME):
    features = np.column_stack([_SIGN, SITE == "A"])
    activations = npz(features=features, logits=logits, images=list(IMAGES), class_names=CLASSES)
    return {"activations": activations, "dataset": zipped(IMAGES), "labels": csv(frame)}
