"""The `options` part of a submission."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, StrictInt, field_validator

from uace.contract.discovery import Facets
from uace.contract.edits import Edits
from uace.contract.methods import MethodName, MethodOptions, Name, Strict, Text
from uace.contract.model import MOST_CLASSES, ModelOptions
from uace.contract.parsing import entries, parse
from uace.contract.parts import Part
from uace.contract.rules import Rules

ARTIFACT_ID = r"^sha256:[0-9a-f]{64}$"
MOST_TAGS = 50
Link = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x1f\x7f]*$")]
TagKey = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f=]*$")]


class RepairOptions(Strict):
    concept: Name | Annotated[list[Name], entries(1, 20)]
    """What the refitted last layer should stop using: an edit, an annotated concept or a finding, or a list of them."""

    @property
    def concepts(self) -> list[str]:
        return [self.concept] if isinstance(self.concept, str) else self.concept


class JobOptions(Strict):
    """What every kind of job takes."""

    name: Text | None = None
    tags: Annotated[dict[TagKey, Text], Field(max_length=MOST_TAGS)] = {}
    """Labels by which jobs can be listed."""
    inputs: Annotated[dict[Part, Link], Field(max_length=20)] = {}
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
        return parse(cls, given, "options")


class Options(JobOptions):
    """The options of an explanation. Every key is optional."""

    model_config = ConfigDict(json_schema_extra={"example": {"name": "nightly"}})

    concept_source: Literal["clip", "annotations"] | None = None
    """By default `clip`, unless annotations are the only source that was sent."""
    encoder: Name = "siglip-b-16"
    """A name from `GET /encoders`. Left out, it is the one marked there as the default."""
    prompt: Name | Annotated[list[Name], entries(1, 100)] = "{}"
    """The text that the encoder embeds, with `{}` where the concept goes. A list's embeddings are averaged."""
    classes: Annotated[list[StrictInt | Name], entries(1, MOST_CLASSES)] | None = None
    """The classes to report, by name or index. By default, all."""
    label_column: Name | None = None
    """The column of the labels or of the dataset's metadata that holds each image's class, such as `diagnosis`."""
    cluster_by: Name | None = None
    """A column of the labels or metadata, such as `patient_id`, that says which images are not independent."""
    target: Literal["logit", "centred_logit"] = "logit"
    """`centred_logit` subtracts each image's mean logit, which changes no softmax prediction."""
    methods: Annotated[list[MethodName], entries(1, 100)] = ["uace"]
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
