"""The methods, and the options of each."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from uace.contract.parsing import entries

Text = Annotated[str, Field(max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$")]
Name = Annotated[Text, Field(min_length=1)]
Penalty = Annotated[float, Field(ge=1e-9, le=1e9)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True)


class UaceOptions(Strict):
    tuning: Literal["cross_validated", "paper", "pyro"] = "cross_validated"
    """How the strength of the regularisation is chosen for each class: by cross-validation, by the paper's objective in
    closed form, or by optimising that objective with Pyro, which is slower."""
    kappa: Annotated[float, Field(ge=0, le=1)] = 0.02
    """How much agreement with the model's predictions may be lost by dropping weak concepts. It affects only which
    concepts the report marks as `selected`."""
    noise: Literal["alignment", "monte_carlo", "distribution_fit"] = "alignment"
    """How to estimate the noise in each concept's values. `alignment` asks how well the model's features can represent
    the concept. The other two are the alternatives from the paper's appendix."""


class PointOptions(Strict):
    bootstrap: Literal[0] | Annotated[int, Field(ge=10, le=1000)] = 0
    """The number of bootstrap resamples from which variances and intervals are computed. With 0, the method reports
    none."""


class LassoOptions(PointOptions):
    alpha: Penalty = 0.001
    """The strength of the L1 penalty. A larger value sets more importances to zero."""


class SimpleOptions(LassoOptions):
    alpha: Penalty = 0.01
    """The strength of the L1 penalty. Its default is ten times that of `ycbm`, because annotations vary about ten times
    as much as an encoder's similarities."""


class OcbmOptions(PointOptions):
    c: Penalty = 1.0
    """The inverse of the L1 penalty's strength, as `C` is in scikit-learn. A smaller value sets more importances to
    zero."""


class TcavOptions(Strict):
    repeats: Annotated[int, Field(ge=2, le=200)] = 10
    """How many concept activation vectors are fitted for each concept."""
    random_concepts: Annotated[int, Field(ge=10, le=1000)] = 50
    """How many random concepts each real concept is compared with in the significance test."""


class BayesOptions(Strict):
    """The options of `bayes`, which has none."""


class BayesMcOptions(Strict):
    samples: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many noisy copies of the concept values are drawn. One regression is fitted on each."""


class SkitOptions(Strict):
    concepts: Annotated[list[Name], entries(1, 100)] | None = None
    """The concepts to test, on all images. If you name none, the strongest are picked on one half of the images and
    tested on the other."""
    leading: Annotated[int, Field(ge=1, le=100)] = 10
    """How many of each class's strongest concepts to test, if `concepts` names none."""
    level: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The false discovery rate to allow among each class's tests."""


class ConditionalSkitOptions(SkitOptions):
    """Each concept is tested given the others, of which there can be 20 at most."""

    concepts: Annotated[list[Name], entries(1, 21)] | None = None
    """The concepts to test, each with the others held fixed. If you name none, the strongest are picked on one half of
    the images and tested on the other."""
    leading: Annotated[int, Field(ge=1, le=21)] = 10
    """How many of each class's strongest concepts to test, if `concepts` names none."""


class NonlinearOptions(Strict):
    leading: Annotated[int, Field(ge=2, le=20)] = 10
    """How many of each class's strongest concepts the nonlinear model is fitted on."""


class MethodOptions(Strict):
    """The options of each method, under its name."""

    # This is the list of methods: each field has a module of the same name in `uace.methods`.
    uace: UaceOptions = UaceOptions()
    """U-ACE, the default: a Bayesian regression that allows for noise in the concept values."""
    ycbm: LassoOptions = LassoOptions()
    """A lasso regression of the model's output on the encoder's similarities."""
    ocbm: OcbmOptions = OcbmOptions()
    """A concept bottleneck: a sparse logistic regression on concepts that are read from the model's features."""
    simple: SimpleOptions = SimpleOptions()
    """A lasso regression of the model's output on your annotations."""
    tcav: TcavOptions = TcavOptions()
    """TCAV: how often the model's gradient points towards a concept."""
    bayes: BayesOptions = BayesOptions()
    """A Bayesian ridge regression that ignores the noise in the concept values. It has no settings."""
    bayes_mc: BayesMcOptions = BayesMcOptions()
    """The `bayes` regression, averaged over noisy copies of the concept values."""
    skit: SkitOptions = SkitOptions()
    """A statistical test of whether the model's output is independent of a concept."""
    c_skit: ConditionalSkitOptions = ConditionalSkitOptions()
    """The `skit` test, with other concepts held fixed."""
    tree: NonlinearOptions = NonlinearOptions()
    """Decision trees on the concepts, explained by Shapley values. They can show concepts that interact."""
    mlp: NonlinearOptions = NonlinearOptions()
    """A small neural network on the concepts, explained by Shapley values."""
    shapnet: NonlinearOptions = NonlinearOptions()
    """A neural network that computes its own Shapley values, in which concepts interact only in pairs."""


NonlinearMethod = Literal["tree", "mlp", "shapnet"]
MOST_NONLINEAR_CLASSES = 100
METHODS = list(MethodOptions.model_fields)
if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[*METHODS]
