"""A nonlinear model of one class's logit on the concepts, stored as plain arrays that need no library to run."""

import io
from dataclasses import dataclass

import numpy as np

from uace.contract.methods import NonlinearMethod
from uace.shapley.networks import Mlp, ShapNet
from uace.shapley.trees import Trees
from uace.stats.columns import Indices

Model = Trees | Mlp | ShapNet
_MODELS: dict[NonlinearMethod, type[Model]] = {"tree": Trees, "mlp": Mlp, "shapnet": ShapNet}


@dataclass(frozen=True)
class Fitted:
    concepts: Indices
    """The positions of the model's players in the list of concepts."""
    model: Model

    def to_bytes(self) -> bytes:
        """Return an .npz file. Stored jobs depend on the names and meanings of the model's fields."""
        np.savez_compressed(file := io.BytesIO(), concepts=self.concepts, **vars(self.model))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, method: NonlinearMethod, content: bytes) -> "Fitted":
        arrays = dict(np.load(io.BytesIO(content)))
        return cls(arrays.pop("concepts"), _MODELS[method](**arrays))
