"""The options and answers that explain single images, by Shapley values of their regions or of concepts."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictInt, model_validator

from uace.contract.jobs import Answer
from uace.contract.methods import Name
from uace.contract.options import JobOptions
from uace.contract.report import Notice, Provenance

ShapleyMethod = Literal["kernel", "permutation", "exact", "l_shapley", "c_shapley", "hierarchical"]
Stop = Literal["complete", "tolerance", "budget"]
Target = Literal["logit", "centred_logit", "probability", "kl"]
Cells = Annotated[StrictInt, Field(ge=1, le=32)]
Grid = list[list[float]]


class AttributionOptions(JobOptions):
    """The options of an attribution. Every key is optional."""

    model_config = ConfigDict(json_schema_extra={"example": {"grid": [7, 7]}})

    method: ShapleyMethod = "kernel"
    grid: tuple[Cells, Cells] = (7, 7)
    """[rows, columns], over the image as the model sees it."""
    value: Literal["baseline", "marginal"] | None = None
    """What stands in for an absent region. By default `marginal` if a `background` is sent, else `baseline`."""
    baseline: Literal["mean", "blur", "reference"] | None = None
    """The image's mean colour (the default), its blur, or the one image in `background`."""
    background_samples: Annotated[StrictInt, Field(ge=1, le=256)] = 8
    """How many background images `marginal` averages over."""
    target: Target = "logit"
    classes: Annotated[list[StrictInt | Name], Field(min_length=1, max_length=20)] | None = None
    """By name or index. By default, each image's predicted class."""
    budget: Annotated[StrictInt, Field(ge=1)] | None = None
    """The most model calls for one image's values. By default 2,048 coalitions, or the method's least."""
    tolerance: Annotated[float, Field(ge=0, le=1)] = 0.02
    """Sampling stops early when every standard error is at most this share of the largest value."""
    radius: Literal[1, 2] = 1
    """The radius, in cells, of the neighbourhoods of `l_shapley` and `c_shapley`."""
    tested_regions: Annotated[StrictInt, Field(ge=0, le=20)] = 3
    """How many of the strongest regions SHAP-XRT tests, if `background` has images to spare."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.grid == (1, 1):
            raise ValueError("`grid` needs two regions at least")
        if self.baseline and self.value == "marginal":
            raise ValueError("`baseline` is for the value function `baseline`, not `marginal`")
        if self.classes and self.target == "kl":
            raise ValueError("the `kl` game is about all classes at once, so leave `classes` out")
        return self


class RegionTest(Answer):
    """A region's SHAP-XRT tests: one-sided, in the direction of its value, and not corrected for their number."""

    row: int
    column: int
    p_value_alone: float
    """For the region on a background, against the background."""
    p_value_given_rest: float
    """For the image, against the image with a background in that region."""


class ClassAttribution(Answer):
    index: int
    name: str
    base_value: float
    """The target's value with no region present."""
    output: float
    """The target's value with all regions present."""
    values: Grid
    standard_errors: Grid | None
    """The error from sampling coalitions. Null for the local and hierarchical methods, whose error is not random."""
    unattributed: float
    """`output` − `base_value` − the sum of the values."""
    tests: list[RegionTest]


class ImageAttribution(Answer):
    name: str
    model_calls: int
    """The model calls that the values took. Tests take `test_calls` more."""
    test_calls: int
    stopped: Stop
    classes: list[ClassAttribution]


class ValueFunction(Answer):
    kind: Literal["baseline", "marginal"]
    baseline: str | None
    target: Target
    background: list[str]
    """The names of the images that stood in for absent regions."""


class AttributionReport(Answer):
    schema_version: Literal[1] = 1
    id: str
    method: str
    value_function: ValueFunction
    images: list[ImageAttribution]
    warnings: list[Notice]
    provenance: Provenance


class ConceptValue(Answer):
    concept: str
    value: float
    credible_interval: tuple[float, float] | None
    """95% of the weight's posterior. Null in the conditional game."""
    shown: Literal["more", "less"] | None = None
    """Whether the image shows it more or less than the average one. With `less`, its lack is the reason."""
    present: bool | None = None
    """What the annotations say of it in this image. Null without them."""


class LocalTest(Answer):
    concept: str
    e_value: float
    p_value: float
    rejection_time: int | None
    significant: bool
    """With a false discovery rate of 5% among this class's tests."""


class ClassConcepts(Answer):
    """One class's concept values: `output` = `base_value` + the listed values + `other_concepts` + `unexplained`."""

    index: int
    name: str
    explained: bool
    base_value: float
    """The target's mean over the probe set."""
    output: float
    values: list[ConceptValue]
    """The largest in size first."""
    other_concepts: float
    unexplained: float
    """The part of the target that the surrogate misses."""
    tests: list[LocalTest] | None = None


class ImageConcepts(Answer):
    id: str
    name: str
    game: Literal["marginal", "conditional"]
    target: str
    model_calls: Literal[0] = 0
    """Always 0, since the surrogate stands in for the model."""
    classes: list[ClassConcepts]
