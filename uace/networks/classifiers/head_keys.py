"""The names of the last layer's tensors in a checkpoint."""

from pydantic import BaseModel


class HeadKeys(BaseModel):
    """The checkpoint's names for the last layer's weight and bias.

    The defaults are for a model without a single named last layer: ONNX, `activations` or two heads.
    """

    weight: str = "weight"
    bias: str | None = "bias"
    """None if the layer has no bias."""
    shape: list[int] | None = None
    """The weight's shape, which for a convolution is not (L, D)."""
