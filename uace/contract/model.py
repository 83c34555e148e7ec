"""A job's model: the options that describe it, and what the report says was used."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from uace.contract.jobs import Answer
from uace.contract.methods import Name, Strict
from uace.contract.parsing import entries

Activation = Literal["relu", "gelu", "silu", "tanh", "leaky_relu", "elu", "hardswish", "sigmoid", "none"]
MOST_CLASSES = 100_000
Pixels = Annotated[int, Field(ge=1, le=4096)]


class Preprocess(Strict):
    """The model's preprocessing in evaluation. A key that is left out comes from the file or the architecture."""

    size: Pixels | tuple[Pixels, Pixels] | None = None
    """The size of the model's input in pixels: one number for a square, or `[height, width]`."""
    crop_pct: Annotated[float, Field(ge=0.25, le=2)] | None = None
    """The share of the resized image that the centre crop keeps. `Resize(256)` and `CenterCrop(224)` is 0.875. Give 1
    for no crop."""
    crop_mode: Literal["center", "squash", "border"] | None = None
    """How the image is resized. `center` resizes the shorter side and keeps the aspect ratio, `squash` resizes both
    sides, and `border` pads the shorter side."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "area"] | None = None
    """The interpolation for resizing. `area` is OpenCV's `INTER_AREA`."""
    antialias: StrictBool | None = None
    """True, the default, resizes with antialiasing, as Pillow and torchvision do. False resizes as OpenCV and
    Albumentations do."""
    rounding: Literal["torchvision", "transformers", "albumentations"] | None = None
    """The library whose rounding of the resize and crop to follow, by default `torchvision`. They can differ by one
    pixel."""
    exif_rotation: StrictBool | None = None
    """True, the default, turns an image upright by its EXIF orientation. False gives the model the pixels as they are
    stored, as `PIL.Image.open` does."""
    mean: Annotated[list[Annotated[float, Field(ge=0, le=255)]], entries(1, 3)] | None = None
    """The mean to subtract from the pixels: one value, or one for each channel in `channel_order`, on the scale of
    `pixel_range`."""
    std: Annotated[list[Annotated[float, Field(gt=0, le=255)]], entries(1, 3)] | None = None
    """The standard deviation to divide by after subtracting `mean`: one value, or one for each channel."""
    channel_order: Literal["rgb", "bgr", "grey"] | None = None
    """The order of the colour channels, by default `rgb`. `grey` gives a three-channel model the same grey image in
    each."""
    pixel_range: Literal[1, 255] | None = None
    """The value of white before `mean` and `std` are applied: 1 (the default) or 255. With 255, `mean` defaults to 0
    and `std` to 1."""

    @model_validator(mode="after")
    def _in_the_range(self) -> Self:
        if self.pixel_range != 255 and max([*(self.mean or []), *(self.std or []), 0]) > 1:
            raise ValueError("`mean` and `std` are for pixels from 0 to 1. For larger ones, set `pixel_range` to 255")
        if self.pixel_range == 255 and (0 < max(self.mean or [0]) <= 1 or min(self.std or [1]) < 1):
            raise ValueError("with `pixel_range` 255, give `mean` and `std` on that scale too")
        return self

    @model_validator(mode="after")
    def _can_resize(self) -> Self:
        if self.interpolation == "lanczos" and self.antialias is False:
            raise ValueError("`lanczos` is available only with antialiasing, as Pillow has it")
        return self


class ModelOptions(Strict):
    architecture: Name | None = None
    """The network that a state dict belongs to, such as `timm:resnet18` or `torchvision:resnet50`. The name of
    published weights, as in `timm:resnet18.a1_in1k`, also picks their preprocessing."""
    class_names: Annotated[list[Name], entries(1, MOST_CLASSES)] | None = None
    """The names of the classes, in the order of the model's outputs."""
    weights_key: Name | None = None
    """The key of the weights to load from a checkpoint that holds several sets, such as `state_dict_ema`."""
    layer: Name | None = None
    """For `tcav`: the module at which to take gradients, such as `layer3`. By default, the input of the last linear
    layer."""
    preprocess: Preprocess | Literal["architecture"] = Preprocess()
    """How images are resized and normalised for the model. Give the values, or `"architecture"` for the architecture's
    own. You need this unless the model's file records them or you send `expected`."""
    task: Literal["single_label", "multi_label"] | None = None
    """Whether the model picks one class (`single_label`) or decides on each class separately (`multi_label`). By
    default it is what the model's config says, or else `single_label`."""
    head_activation: Activation | None = None
    """For a classification head of several layers: the activation function between them, which the weights do not
    record."""
    transform_input: StrictBool | None = None
    """For torchvision's `googlenet` and `inception_v3`: the `transform_input` argument that you built the model with,
    which the weights do not record."""

    @field_validator("preprocess", mode="before")
    @classmethod
    def _one_form(cls, given: Any) -> Any:
        """Decide first whether it is a string or an object, so that an error describes only that form."""
        if not isinstance(given, str):
            return Preprocess.model_validate(given)
        if given != "architecture":
            raise ValueError('give "architecture", or an object such as {"size": 224}')
        return given

    @property
    def stated_preprocess(self) -> Preprocess:
        """The values that `preprocess` spells out, which are none for `architecture`."""
        return self.preprocess if isinstance(self.preprocess, Preprocess) else Preprocess()


class Preprocessing(Answer):
    """The preprocessing that ran. The options' `Preprocess` explains each key."""

    size: tuple[int, int]
    """The model's input size, as `[height, width]`."""
    crop_pct: float
    """The share of the resized image that the centre crop kept."""
    crop_mode: str
    """How the image was resized."""
    interpolation: str
    """The interpolation for resizing."""
    mean: list[float]
    """The mean that was subtracted from each channel."""
    std: list[float]
    """The standard deviation that each channel was divided by."""
    channel_order: str = Field(default="rgb", exclude_if=lambda order: order == "rgb")
    """The order of the channels. Left out if it is `rgb`."""
    pixel_range: int = Field(default=1, exclude_if=lambda top: top == 1)
    """The value of white. Left out if it is 1."""
    antialias: bool = Field(default=True, exclude_if=bool)
    """Whether resizing used antialiasing. Left out if it did."""
    rounding: str = Field(default="torchvision", exclude_if=lambda library: library == "torchvision")
    """The library whose rounding was followed. Left out if it is `torchvision`."""
    exif_rotation: bool = Field(default=True, exclude_if=bool)
    """Whether images were turned upright by their EXIF orientation. Left out if they were."""


class ModelUsed(Answer):
    architecture: str
    """The architecture that was built."""
    weights_key: str | None
    """Where the weights were found in the checkpoint. Null when they were at its top."""
    preprocess: Preprocessing | SkipJsonSchema[None]
    """The preprocessing that ran. It is None only from `uace.explain`, for a model in memory with its own
    `transform`."""
    preprocess_source: Literal["file", "expected", "options", "published_weights"] | None = None
    """How the preprocessing is known. Null without `preprocess`, and in a report that predates this field."""
