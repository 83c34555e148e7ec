"""What a checkpoint calls its last layer."""

from pydantic import BaseModel


class HeadKeys(BaseModel):
    """By default, the plain names for a model that has no one named layer: ONNX, `activations` or two heads."""

    weight: str = "weight"
    bias: str | None = "bias"
    """None if the layer has no bias."""
    shape: list[int] | None = None
    """The weight's shape, which for a convolution is not (L, D)."""
