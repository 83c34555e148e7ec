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
    """The side, or [height, width], of the model's input."""
    crop_pct: Annotated[float, Field(ge=0.25, le=2)] | None = None
    """The image is resized to `size / crop_pct`, then cropped to `size`."""
    crop_mode: Literal["center", "squash", "border"] | None = None
    """`center` resizes the shorter side, `squash` both sides, and `border` pads the shorter one."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "area"] | None = None
    antialias: StrictBool | None = None
    """True, the default, resizes as Pillow does. False resizes as OpenCV and Albumentations do."""
    rounding: Literal["torchvision", "transformers", "albumentations"] | None = None
    """Whose rounding of the longer side and of the crop's position to follow. They can differ by one pixel."""
    exif_rotation: StrictBool | None = None
    """True, the default, turns an image upright by its EXIF orientation. False gives the model the stored pixels."""
    mean: Annotated[list[Annotated[float, Field(ge=0, le=255)]], entries(1, 3)] | None = None
    """One value a channel, in `channel_order`, subtracted from pixels scaled to `pixel_range`."""
    std: Annotated[list[Annotated[float, Field(gt=0, le=255)]], entries(1, 3)] | None = None
    channel_order: Literal["rgb", "bgr", "grey"] | None = None
    """`grey` gives a model with three channels the same grey picture in each."""
    pixel_range: Literal[1, 255] | None = None
    """White's value before `mean` and `std`. With 255, those are 0 and 1 unless they are given."""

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
    """`timm:<name>[.<tag>]` or `torchvision:<name>[.<weights>]`. The suffix picks the preprocessing."""
    class_names: Annotated[list[Name], entries(1, MOST_CLASSES)] | None = None
    """One name for each logit, in the model's order."""
    weights_key: Name | None = None
    """Where the weights are in a checkpoint that holds several sets, such as `state_dict_ema`."""
    layer: Name | None = None
    """For `tcav`: a module such as `layer3`. By default, the input of the last linear layer."""
    preprocess: Preprocess | Literal["architecture"] = Preprocess()
    """The values, or `architecture` for the architecture's own. Needed unless the file or `expected` gives them."""
    task: Literal["single_label", "multi_label"] | None = None
    """With `multi_label`, each logit is a decision of its own. By default, as the model's config says."""
    head_activation: Activation | None = None
    """The activation function between the layers of a head that has several, which weights do not record."""
    transform_input: StrictBool | None = None
    """The argument of that name of torchvision's `googlenet` and `inception_v3`, which weights do not record."""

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
    size: tuple[int, int]
    crop_pct: float
    crop_mode: str
    interpolation: str
    mean: list[float]
    std: list[float]
    channel_order: str = Field(default="rgb", exclude_if=lambda order: order == "rgb")
    """This key and those below are omitted when they have their default.

    The usual preprocessing is then just timm's arguments.
    """
    pixel_range: int = Field(default=1, exclude_if=lambda top: top == 1)
    antialias: bool = Field(default=True, exclude_if=bool)
    rounding: str = Field(default="torchvision", exclude_if=lambda library: library == "torchvision")
    exif_rotation: bool = Field(default=True, exclude_if=bool)


class ModelUsed(Answer):
    architecture: str
    weights_key: str | None
    """Where the weights were found in the checkpoint. Null when they were at its top."""
    preprocess: Preprocessing | SkipJsonSchema[None]
    """Always there in the API. It is None only from `uace.explain`, for a model in memory with its own `transform`."""
    preprocess_source: Literal["file", "expected", "options", "published_weights"] | None = None
    """How the preprocessing is known. Null without `preprocess`, and in a report that predates this field."""
