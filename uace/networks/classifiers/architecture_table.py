"""Generating the table of default preprocessings that admission quotes in errors. No job runs with its values.

Run `python -m uace.networks.classifiers.architecture_table` after an upgrade of timm or torchvision.
"""

import json
from collections import defaultdict
from pathlib import Path

import timm
import torchvision

from uace.inputs.unknown_preprocessing import ARCHITECTURE_TABLE
from uace.networks.classifiers.architectures import named_architecture


def write_table(path: Path) -> None:
    """Write one line for each distinct preprocessing, with the architectures whose default it is."""
    names = [f"timm:{name}" for name in timm.list_models()]
    names += [f"torchvision:{name}" for name in torchvision.models.list_models(torchvision.models)]
    groups = defaultdict(list)
    for name in names:
        groups[named_architecture(name, {}).preprocessing.model_dump_json()].append(name)
    lines = [json.dumps({"preprocess": json.loads(key), "architectures": group}) for key, group in groups.items()]
    path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_table(Path(str(ARCHITECTURE_TABLE)))
