"""The error for a job whose preprocessing is unknown. Both admission and the pipeline raise it."""

import json
from importlib.resources import files

from uace.contract.model import Preprocessing
from uace.errors import UaceError

# Written by `python -m uace.networks.classifiers.architecture_table`, because the API cannot import torch.
ARCHITECTURE_TABLE = files("uace.inputs") / "architecture_preprocessing.jsonl"
_NO_CROP = {
    "size": 224,
    "crop_mode": "squash",
    "crop_pct": 1,
    "interpolation": "bilinear",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


def listed_preprocessing(architecture: str) -> Preprocessing | None:
    """Return the default preprocessing of an architecture with no tag, such as `timm:resnet18`, if it is listed."""
    for line in ARCHITECTURE_TABLE.read_text().splitlines():
        entry = json.loads(line)
        if architecture in entry["architectures"]:
            return Preprocessing.model_validate(entry["preprocess"])
    return None


def preprocessing_unknown(own: Preprocessing | None) -> UaceError:
    """Build the error. `own` is the architecture's own preprocessing, or None for a model with no architecture."""
    detail = (
        "The model file does not record how images are preprocessed, and a guess would give wrong numbers. State it "
        "with `--preprocess` (the option `model.preprocess`). For example, `Resize((224, 224))` with ImageNet's "
        f"normalisation is `--preprocess '{json.dumps(_NO_CROP)}'`. "
    )
    if own:
        detail += (
            f"The architecture's own values are `{json.dumps(own.model_dump())}`. If you evaluate with exactly those, "
            "add `--preprocess architecture`. "
        )
    detail += "An explanation or an audit can also find the preprocessing from your own outputs: send `--expected`."
    return UaceError("preprocessing_unknown", detail, "options")
