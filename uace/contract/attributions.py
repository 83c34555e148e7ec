"""The options and answers that explain single images, by Shapley values of their regions or of concepts."""

from typing import Annotated, Literal, Self, get_args

from pydantic import ConfigDict, Field, StrictInt, model_validator

from uace.contract.jobs import Answer
from uace.contract.methods import Name
from uace.contract.options import JobOptions
from uace.contract.parsing import entries
from uace.contract.report import Notice, Provenance

GameMethod = Literal["kernel", "permutation", "exact", "l_shapley", "c_shapley", "hierarchical"]
OnePassMethod = Literal["deep_lift", "deep_shap", "fast_shap", "vit_shapley"]
ShapleyMethod = Literal[GameMethod, OnePassMethod]
Value = Literal["baseline", "marginal", "surrogate", "dropped"]
# The methods that are defined for one value function alone.
VALUE_OF: dict[str, Value] = {"deep_lift": "baseline", "deep_shap": "marginal", "vit_shapley": "dropped"}
Stop = Literal["complete", "tolerance", "budget"]
Target = Literal["logit", "centred_logit", "probability", "kl"]
Cells = Annotated[StrictInt, Field(ge=1, le=32)]
Grid = list[list[float]]


class AttributionOptions(JobOptions):
    """The options of an attribution. Every key is optional."""

    model_config = ConfigDict(json_schema_extra={"example": {"grid": [7, 7]}})

    method: ShapleyMethod = "kernel"
    """How the Shapley values are computed or approximated. The default, `kernel`, is KernelSHAP and works with any
    model."""
    grid: tuple[Cells, Cells] = (7, 7)
    """The grid of regions, as `[rows, columns]`. It is laid over the image after resizing and cropping."""
    value: Value | None = None
    """How a region is hidden. `baseline` fills it as the option `baseline` says, `marginal` fills it from `background`
    images, `surrogate` predicts the output from the visible regions, and `dropped` removes a ViT's patches. Unless the
    method requires one, the default is `marginal` if you send a `background`, and otherwise `baseline`."""
    baseline: Literal["mean", "blur", "reference"] | None = None
    """What fills a hidden region when `value` is `baseline`: the image's `mean` colour (the default), a `blur` of the
    image, or `reference`, the one image in `background`."""
    background_samples: Annotated[StrictInt, Field(ge=1, le=256)] = 8
    """How many background images to average over when `value` is `marginal`. The number of model calls grows with
    it."""
    target: Target = "logit"
    """The model output to explain: the class's `logit`, its `centred_logit` (minus the mean over classes), its
    `probability`, or `kl`, which measures how well the visible regions preserve all of the predicted probabilities."""
    classes: Annotated[list[StrictInt | Name], entries(1, 20)] | None = None
    """The classes to explain, by name or index. By default, each image's predicted class."""
    budget: Annotated[StrictInt, Field(ge=1)] | None = None
    """The most model calls to spend on one image. The default is enough for 2,048 subsets of regions, or for the fewest
    that the method needs if that is more."""
    tolerance: Annotated[float, Field(ge=0, le=1)] = 0.02
    """Sampling stops early once every region's standard error is at most this fraction of the largest Shapley value."""
    radius: Literal[1, 2] = 1
    """For `l_shapley` and `c_shapley`: how many grid cells around a region count as its neighbourhood."""
    tested_regions: Annotated[StrictInt, Field(ge=0, le=20)] = 3
    """How many of the strongest regions get a significance test (SHAP-XRT). `deep_lift`, `deep_shap`, `fast_shap` and
    `vit_shapley` test none unless you set this."""
    training_budget: Annotated[StrictInt, Field(ge=512, le=65_536)] = 4096
    """For `fast_shap`, `vit_shapley` and the `value` `surrogate`: how many partly hidden `background` images to train
    on."""

    @property
    def is_one_pass(self) -> bool:
        return self.method in get_args(OnePassMethod)

    @property
    def has_explainer(self) -> bool:
        return self.method in ("fast_shap", "vit_shapley")

    @property
    def needs_training(self) -> bool:
        return self.has_explainer or self.value == "surrogate"

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.grid == (1, 1):
            raise ValueError("`grid` needs two regions at least")
        value = VALUE_OF.get(self.method, self.value)
        if self.value not in (None, value):
            raise ValueError(f"`{self.method}` has the value function `{value}`, so leave `value` out")
        if self.baseline and value not in (None, "baseline"):
            raise ValueError(f"`baseline` is for the value function `baseline`, not `{value}`")
        if self.target in ("probability", "kl") and (self.is_one_pass or value == "surrogate"):
            name = self.method if self.is_one_pass else value
            raise ValueError(f"`{name}` takes the `target` `logit` or `centred_logit`")
        if self.baseline == "reference" and self.has_explainer:
            raise ValueError(f"`{self.method}` trains on `background`, so that cannot be the one `reference` image")
        if self.classes and self.target == "kl":
            raise ValueError("the `kl` game is about all classes at once, so leave `classes` out")
        return self


class RegionTest(Answer):
    """A region's SHAP-XRT tests: one-sided, in the direction of its value, and not corrected for their number."""

    row: int
    column: int
    p_value_alone: float
    """The p-value of adding this region alone to a background image."""
    p_value_given_rest: float
    """The p-value of replacing this region of the image by a background."""


class ClassAttribution(Answer):
    index: int
    name: str
    base_value: float
    """The target's value with no region present."""
    output: float
    """The target's value with all regions present."""
    values: Grid
    standard_errors: Grid | None
    """The error from sampling coalitions. Null for the methods whose error is not random."""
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


class SurrogateFit(Answer):
    """How well the surrogate predicts the logits from partly hidden, held-out images."""

    images: int
    """How many `background` images it learnt from."""
    held_out_images: int
    error: float
    """The root mean square error, in logits. It is never 0, because the hidden part holds information too."""
    masking_error: float
    """The same for the classifier itself on the masked images."""


class ExplainerFit(Answer):
    """How closely the trained explainer matches `kernel` on held-out images, for their predicted class."""

    images: int
    """How many `background` images it learnt from."""
    held_out_images: int
    model_calls: int
    """The cost of training and this check together, in the job that did them. Later jobs reuse the explainer."""
    correlation: float | None
    """The mean correlation between the explainer's heat map and `kernel`'s. Null if no map varies."""
    error: float | None
    """The root mean square of their differences, over that of `kernel`'s values. Null if those are all 0."""
    kernel_error: float | None
    """`kernel`'s own standard error, on the same scale. It is part of `error`."""


class ValueFunction(Answer):
    kind: Value
    baseline: str | None
    target: Target
    background: list[str]
    """The names of the images that stood in for absent regions."""
    surrogate: SurrogateFit | None = None


class AttributionReport(Answer):
    schema_version: Literal[1] = 1
    id: str
    method: str
    value_function: ValueFunction
    explainer: ExplainerFit | None = None
    """For `fast_shap` and `vit_shapley`."""
    images: list[ImageAttribution]
    warnings: list[Notice]
    provenance: Provenance


class ConceptValue(Answer):
    concept: str
    value: float
    credible_interval: tuple[float, float] | None
    """95% of the weight's posterior. Null in the conditional game, and for a nonlinear surrogate."""
    shown: Literal["more", "less"] | None = None
    """Whether this image shows the concept more or less than the average image.

    With `less`, the value is the effect of the concept's absence.
    """
    present: bool | None = None
    """What the annotations say of it in this image. Null without them."""


class LocalTest(Answer):
    concept: str
    e_value: float
    p_value: float
    rejection_time: int | None
    significant: bool
    """Whether the test is significant, at a false discovery rate of 5% among this class's tests."""


class ClassConcepts(Answer):
    """One class's concept values: `output` = `base_value` + the listed values + `other_concepts` + `unexplained`."""

    index: int
    name: str
    explained: bool
    base_value: float
    """The target's mean over the probe set. For `mlp` and `shapnet`, their prediction at the concepts' means."""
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
    surrogate: str = "uace"
    game: Literal["marginal", "conditional"]
    target: str
    model_calls: Literal[0] = 0
    """Always 0, since the surrogate stands in for the model."""
    classes: list[ClassConcepts]
