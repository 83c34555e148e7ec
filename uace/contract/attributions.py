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
    """The region's row, from 0 at the top."""
    column: int
    """Its column, from 0 at the left."""
    p_value_alone: float
    """The p-value of adding this region alone to a background image."""
    p_value_given_rest: float
    """The p-value of replacing this region of the image by a background."""


class ClassAttribution(Answer):
    index: int
    """The class's index."""
    name: str
    """The class's name."""
    base_value: float
    """The target's value with no region present."""
    output: float
    """The target's value with all regions present."""
    values: Grid
    """The Shapley value of each region, by row and column."""
    standard_errors: Grid | None
    """The sampling error of each value. Null for methods whose error is not random."""
    unattributed: float
    """`output` − `base_value` − the sum of the values."""
    tests: list[RegionTest]
    """The significance tests of the strongest regions."""


class ImageAttribution(Answer):
    name: str
    """The image's name."""
    model_calls: int
    """How many model calls the values took."""
    test_calls: int
    """How many more the tests took."""
    stopped: Stop
    """Why the method stopped: it was `complete`, it reached the `tolerance`, or its `budget` ran out."""
    classes: list[ClassAttribution]
    """The values for each explained class."""


class SurrogateFit(Answer):
    """How well the surrogate predicts the logits from partly hidden, held-out images."""

    images: int
    """How many `background` images it learnt from."""
    held_out_images: int
    """How many others it was checked on."""
    error: float
    """The root mean square error, in logits. It is never 0, because the hidden part holds information too."""
    masking_error: float
    """The same for the classifier itself on the masked images."""


class ExplainerFit(Answer):
    """How closely the trained explainer matches `kernel` on held-out images, for their predicted class."""

    images: int
    """How many `background` images it learnt from."""
    held_out_images: int
    """How many others it was checked on."""
    model_calls: int
    """The cost of training and this check together, in the job that did them. Later jobs reuse the explainer."""
    correlation: float | None
    """The mean correlation between the explainer's heat map and `kernel`'s. Null if no map varies."""
    error: float | None
    """The root mean square of their differences, over that of `kernel`'s values. Null if those are all 0."""
    kernel_error: float | None
    """`kernel`'s own standard error, on the same scale. It is part of `error`."""


class ValueFunction(Answer):
    """How regions were hidden, and which output was explained."""

    kind: Value
    """The option `value` that was used."""
    baseline: str | None
    """What filled a hidden region, if `kind` is `baseline`."""
    target: Target
    """The output that was explained."""
    background: list[str]
    """The names of the images that stood in for absent regions."""
    surrogate: SurrogateFit | None = None
    """How well the surrogate fits, if `kind` is `surrogate`."""


class AttributionReport(Answer):
    """Which regions of each image matter to the model."""

    schema_version: Literal[1] = 1
    """The version of this format."""
    id: str
    """The job's id."""
    method: str
    """The method that ran."""
    value_function: ValueFunction
    """How regions were hidden."""
    explainer: ExplainerFit | None = None
    """For `fast_shap` and `vit_shapley`: how well the trained explainer fits."""
    images: list[ImageAttribution]
    """The results for each image."""
    warnings: list[Notice]
    """Anything to keep in mind when you read the numbers."""
    provenance: Provenance
    """The inputs, options and versions that gave this report."""


class ConceptValue(Answer):
    concept: str
    """The concept."""
    value: float
    """Its Shapley value: how much it adds to the class's output for this image."""
    credible_interval: tuple[float, float] | None
    """The 95% credible interval of `value`. Null in the conditional game, and for a nonlinear surrogate."""
    shown: Literal["more", "less"] | None = None
    """Whether this image shows the concept more or less than the average image.

    With `less`, the value is the effect of the concept's absence.
    """
    present: bool | None = None
    """What the annotations say of it in this image. Null without them."""


class LocalTest(Answer):
    """An `x_skit` test of whether a concept matters among images like this one."""

    concept: str
    """The concept that was tested."""
    e_value: float
    """The evidence that it matters."""
    p_value: float
    """The p-value, not corrected for multiple tests."""
    rejection_time: int | None
    """How many images it took to reject independence. Null if the test never did."""
    significant: bool
    """Whether the test is significant, at a false discovery rate of 5% among this class's tests."""


class ClassConcepts(Answer):
    """One class's concept values: `output` = `base_value` + the listed values + `other_concepts` + `unexplained`."""

    index: int
    """The class's index."""
    name: str
    """The class's name."""
    explained: bool
    """False if the concepts do not predict this class, and then the values say nothing."""
    base_value: float
    """The target's mean over the dataset. For `mlp` and `shapnet`, their prediction at the concepts' means."""
    output: float
    """The model's output for this image."""
    values: list[ConceptValue]
    """The concepts' values, the largest in size first."""
    other_concepts: float
    """The sum of the values of the concepts that are not listed."""
    unexplained: float
    """The part of the target that the surrogate misses."""
    tests: list[LocalTest] | None = None
    """The tests that `test` asked for. Null without it."""


class ImageConcepts(Answer):
    """How much each concept adds to the model's output for one image."""

    id: str
    """The job's id."""
    name: str
    """The image's name."""
    surrogate: str = "uace"
    """The method whose fitted model stands in for the classifier."""
    game: Literal["marginal", "conditional"]
    """How an absent concept is treated, as the request asked."""
    target: str
    """The output that is explained."""
    model_calls: Literal[0] = 0
    """Always 0, since the surrogate stands in for the model."""
    classes: list[ClassConcepts]
    """The values for each class."""
