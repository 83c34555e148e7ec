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
    """What the model should stop relying on: the name of an edit, an annotated concept or an audit's finding, or a list
    of such names."""

    @property
    def concepts(self) -> list[str]:
        return [self.concept] if isinstance(self.concept, str) else self.concept


class JobOptions(Strict):
    """What every kind of job takes."""

    name: Text | None = None
    """A name for the job, shown in lists and reports."""
    tags: Annotated[dict[TagKey, Text], Field(max_length=MOST_TAGS)] = {}
    """Key-value pairs by which you can filter the list of jobs, such as `{"branch": "main"}`."""
    inputs: Annotated[dict[Part, Link], Field(max_length=20)] = {}
    """Files to use without uploading them in this request. Each key is a part, such as `dataset`, and its value is the
    id of an earlier upload (`sha256:…`) or an `s3://` URL."""
    model: ModelOptions = ModelOptions()
    """How to load the model and prepare its images, where its file does not say."""
    bit_depth: Annotated[StrictInt, Field(ge=8, le=16)] | None = None
    """For 16-bit images: how many of the bits are really used, such as 12. This sets the value that counts as white."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of all random choices, such as folds, samples and edits."""
    webhook: Link | None = None
    """A URL that gets a POST request when the job ends. The operator must have allowed its host."""

    @classmethod
    def parse(cls, given: str | dict[str, Any]) -> Self:
        """Validate JSON text or a dict, with an error that is worded for users."""
        return parse(cls, given, "options")


class Options(JobOptions):
    """The options of an audit or an explanation. Every key is optional."""

    model_config = ConfigDict(json_schema_extra={"example": {"name": "nightly"}})

    concept_source: Literal["clip", "annotations"] | None = None
    """How to measure the concepts in each image: `clip` uses the image-text encoder, and `annotations` uses your own
    table. The default is `clip`, unless annotations are the only source that was sent."""
    encoder: Name = "siglip-b-16"
    """The image-text model, such as SigLIP or CLIP, that measures the concepts. `GET /encoders` lists the names, and
    marks the one that is used if you leave this out."""
    prompt: Name | Annotated[list[Name], entries(1, 100)] = "{}"
    """The text that the encoder compares with each image, with `{}` where the concept goes, as in `a photo of {}`. With
    a list of prompts, their embeddings are averaged."""
    classes: Annotated[list[StrictInt | Name], entries(1, MOST_CLASSES)] | None = None
    """The classes to report, by name or index. By default, all of them."""
    label_column: Name | None = None
    """The column that holds each image's true class, such as `diagnosis`, in `labels` or in the dataset's metadata."""
    cluster_by: Name | None = None
    """A column of `labels` or of the dataset's metadata, such as `patient_id`. Images with the same value are not
    treated as independent, so confidence intervals allow for them."""
    target: Literal["logit", "centred_logit"] = "logit"
    """The model output to explain. `logit` is the class's logit. `centred_logit` first subtracts the image's mean logit
    over all classes, which leaves out what cannot change a softmax prediction."""
    methods: Annotated[list[MethodName], entries(1, 100)] = ["uace"]
    """The methods that estimate each concept's importance. The job fails if the first one does; a later one's failure
    is only reported."""
    method_options: MethodOptions = MethodOptions()
    """The settings of each method, under its name."""
    edits: Edits = []
    """Changes to apply to each image, such as adding a watermark. The job measures how the model's output
    responds to each."""
    discover: StrictBool | None = None
    """Run an audit, which searches for shortcuts without a concept list. By default, a job with no concepts and no
    edits is an audit."""
    facets: Facets = {}
    """Your own groups of words for an audit to search for, such as `{"equipment": ["a chest drain", "an ECG lead"]}`. A
    group with the name of a built-in one replaces it."""
    repair: RepairOptions | None = None
    """Retrain the model's last layer on the images, so that it stops relying on a concept. This needs labels."""
    gates: Rules = []
    """Rules that the model must meet. They give the job a verdict: `pass`, `fail` or `inconclusive`."""
    sequential: StrictBool = False
    """Stop early: take the images in a random order, and stop as soon as every rule in `gates` has passed or failed."""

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
