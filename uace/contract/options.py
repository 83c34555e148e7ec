"""The `options` part of a submission."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, StrictInt, ValidationError, field_validator, model_validator

from uace.contract.discovery import Facets
from uace.contract.edits import Edits
from uace.contract.methods import MethodName, MethodOptions, Name, Strict, Text
from uace.contract.parts import Part
from uace.contract.rules import Rules
from uace.errors import UaceError, describe_errors

ARTIFACT_ID = r"^sha256:[0-9a-f]{64}$"
Link = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x1f\x7f]*$")]
TagKey = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f=]*$")]
Activation = Literal["relu", "gelu", "silu", "tanh", "leaky_relu", "elu", "hardswish", "sigmoid", "none"]
Pixels = Annotated[int, Field(ge=1, le=4096)]


class Preprocess(Strict):
    """The model's preprocessing in evaluation. A key that is left out comes from the file or the architecture."""

    size: Pixels | tuple[Pixels, Pixels] | None = None
    """The side, or [height, width], of the model's input."""
    crop_pct: Annotated[float, Field(ge=0.25, le=2)] | None = None
    """The image is resized to `size / crop_pct`, then cropped to `size`."""
    crop_mode: Literal["center", "squash", "border"] | None = None
    """`center` resizes the shorter side, `squash` both sides, and `border` pads the shorter one."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    mean: Annotated[list[Annotated[float, Field(ge=0, le=255)]], Field(min_length=1, max_length=3)] | None = None
    """One value a channel, in `channel_order`, subtracted from pixels scaled to `pixel_range`."""
    std: Annotated[list[Annotated[float, Field(gt=0, le=255)]], Field(min_length=1, max_length=3)] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    pixel_range: Literal[1, 255] | None = None
    """White's value before `mean` and `std`. With 255, those are 0 and 1 unless they are given."""

    @model_validator(mode="after")
    def _in_the_range(self) -> Self:
        if self.pixel_range != 255 and max([*(self.mean or []), *(self.std or []), 0]) > 1:
            raise ValueError("`mean` and `std` are for pixels from 0 to 1. For larger ones, set `pixel_range` to 255")
        if self.pixel_range == 255 and (0 < max(self.mean or [0]) <= 1 or min(self.std or [1]) < 1):
            raise ValueError("with `pixel_range` 255, give `mean` and `std` on that scale too")
        return self


class ModelOptions(Strict):
    architecture: Name | None = None
    """`timm:<name>[.<tag>]` or `torchvision:<name>[.<weights>]`. The suffix picks the preprocessing."""
    class_names: Annotated[list[Name], Field(min_length=1)] | None = None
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


class RepairOptions(Strict):
    concept: Name | Annotated[list[Name], Field(min_length=1, max_length=20)]
    """What the refitted last layer should stop using: an edit, an annotated concept or a finding, or a list of them."""

    @property
    def concepts(self) -> list[str]:
        return [self.concept] if isinstance(self.concept, str) else self.concept


class JobOptions(Strict):
    """What every kind of job takes."""

    name: Text | None = None
    tags: Annotated[dict[TagKey, Text], Field(max_length=50)] = {}
    """Labels by which jobs can be listed."""
    inputs: dict[Part, Link] = {}
    """An artifact id (`sha256:…`) or an `s3://` URL in place of a file part."""
    model: ModelOptions = ModelOptions()
    bit_depth: Annotated[StrictInt, Field(ge=8, le=16)] | None = None
    """How many bits the 16-bit images really use, such as 12. Their full scale follows from it."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    webhook: Link | None = None
    """A URL to notify when the job ends. The operator must have allowed its host."""

    @classmethod
    def parse(cls, given: str | dict[str, Any]) -> Self:
        """Validate JSON text or a dict, with an error that is worded for users."""
        try:
            return cls.model_validate_json(given) if isinstance(given, str) else cls.model_validate(given)
        except ValidationError as error:
            detail = f"Correct the options. {describe_errors(error.errors())}"
            raise UaceError("invalid_options", detail, "options") from error


class Options(JobOptions):
    """The options of an explanation. Every key is optional."""

    model_config = ConfigDict(json_schema_extra={"example": {"name": "nightly"}})

    concept_source: Literal["clip", "annotations"] | None = None
    """By default `clip`, unless annotations are the only source that was sent."""
    encoder: Name = "siglip-b-16"
    """A name from `GET /encoders`. Left out, it is the one marked there as the default."""
    prompt: Name | Annotated[list[Name], Field(min_length=1, max_length=100)] = "{}"
    """The text that the encoder embeds, with `{}` where the concept goes. A list's embeddings are averaged."""
    classes: Annotated[list[StrictInt | Name], Field(min_length=1)] | None = None
    """The classes to report, by name or index. By default, all."""
    cluster_by: Name | None = None
    """A column of the labels or metadata, such as `patient_id`, that says which images are not independent."""
    target: Literal["logit", "centred_logit"] = "logit"
    """`centred_logit` subtracts each image's mean logit, which changes no softmax prediction."""
    methods: Annotated[list[MethodName], Field(min_length=1)] = ["uace"]
    """The methods to run. The job fails if the first one does."""
    method_options: MethodOptions = MethodOptions()
    edits: Edits = []
    """Changes to make to each probe image, whose effect on the model is then measured."""
    discover: StrictBool | None = None
    """Search for shortcuts that nobody named. By default, only a job with no concepts and no edits does."""
    facets: Facets = {}
    """More words to search by. One with the name of a built-in facet replaces it."""
    repair: RepairOptions | None = None
    """Refit the model's last layer on the probe set. It needs labels."""
    gates: Rules = []
    """Rules to judge the job by when it succeeds."""
    sequential: StrictBool = False
    """Take the images in a random order, and stop once every rule of `gates` has passed or failed."""

    @field_validator("prompt")
    @classmethod
    def _has_a_slot(cls, prompt: str | list[str]) -> str | list[str]:
        if not all("{}" in text for text in ([prompt] if isinstance(prompt, str) else prompt)):
            raise ValueError('put {} where the concept goes, as in "a photo of {}"')
        return prompt

    @field_validator("methods")
    @classmethod
    def _each_once(cls, methods: list[MethodName]) -> list[MethodName]:
        return list(dict.fromkeys(methods))

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else self.prompt
