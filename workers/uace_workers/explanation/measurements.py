"""What is known of each probe image, before any method runs."""

from dataclasses import dataclass, field

import numpy as np

from uace.contract.options import Options
from uace.contract.report import CacheUse, EncoderUsed, ModelUsed, Notice, SkippedImage
from uace.methods.base import Indices, Layer, Probe
from uace.stats.columns import Floats, blocks
from uace.stats.separation import auc
from uace_service.formats.annotations import must_be_complete


@dataclass
class Observations:
    """Filled in by the pipeline's stages."""

    arrays: dict[str, Floats] = field(default_factory=dict)
    """`features`, `logits`, `similarities` and so on, each with one row an image."""
    images: list[str] | None = None
    annotated: list[int] = field(default_factory=list)
    """The positions of the concepts in `arrays["annotations"]`."""
    head_weight: Floats | None = None
    class_names: list[str] = field(default_factory=list)
    reported: list[int] = field(default_factory=list)
    """The indices of the classes that were asked for."""
    unreadable: list[SkippedImage] = field(default_factory=list)
    duplicates: list[SkippedImage] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    model: ModelUsed | None = None
    encoder: EncoderUsed | None = None
    device: str = "cpu"
    cache: dict[str, CacheUse] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.arrays.get("logits", ()))

    def name(self, row: int) -> str:
        return self.images[row] if self.images else f"row {row}"

    def keep(self, rows: Indices) -> None:
        self.images = [self.name(row) for row in rows]
        for key, array in self.arrays.items():
            self.arrays[key] = array[rows]

    def settle(self) -> None:
        """Drop repeated rows, and put the rest in an order that depends on their content alone.

        A duplicate predicts itself in leave-one-out fits. The order decides the folds, so this makes
        results independent of how images were named or listed.
        """
        features, logits = self.arrays["features"], self.arrays["logits"]
        order = np.lexsort((logits[:, 0], features @ np.sqrt(np.arange(2, features.shape[1] + 2))))
        first_with: dict[int, int] = {}
        _, kind, count = np.unique(logits[:, 0], return_inverse=True, return_counts=True)
        suspects = np.flatnonzero(count[kind] > 1).tolist()
        repeated = []
        for row in sorted(suspects, key=self.name) if self.images else suspects:
            content = hash(tuple(array[row].tobytes() for key, array in self.arrays.items() if key != "pixels"))
            if (first := first_with.setdefault(content, row)) != row:
                repeated.append(row)
                reason = f"it is a duplicate of {self.name(first)}"
                self.duplicates.append(SkippedImage(name=self.name(row), reason=reason))
        self.keep(order[~np.isin(order, repeated)])

    def aucs(self, concepts: int) -> Floats:
        """(K,): how well the similarities match the annotations. NaN for a concept that lacks either."""
        found = np.full(concepts, np.nan)
        if self.annotated and "similarities" in self.arrays:
            for some in blocks(len(self.annotated), 64):
                positions, present = self.annotated[some], self.arrays["annotations"][:, some] >= 0.5
                found[positions] = auc(self.arrays["similarities"][:, positions], present)
        return found

    def probe(self, options: Options, concepts: list[str]) -> Probe:
        arrays, annotated = self.arrays, options.concept_source == "annotations"
        return Probe(
            features=arrays["features"],
            logits=arrays["logits"],
            similarities=arrays["annotations" if annotated else "similarities"],
            annotated=annotated,
            annotations=arrays.get("annotations") if must_be_complete(options) else None,
            head_weight=self.head_weight,
            layer=Layer(arrays["layer"], arrays["gradients"]) if "layer" in arrays else None,
            centre_logits=options.target == "centred_logit",
            seed=options.seed,
            concepts=concepts,
        )
