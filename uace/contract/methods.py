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
    """How λ and β are chosen for each class."""
    kappa: Annotated[float, Field(ge=0, le=1)] = 0.02
    """The top-1 agreement that sparsification may cost. It affects `selected` only."""
    noise: Literal["alignment", "monte_carlo", "distribution_fit"] = "alignment"
    """How the noise of the concept activations is estimated."""


class PointOptions(Strict):
    bootstrap: Literal[0] | Annotated[int, Field(ge=10, le=1000)] = 0
    """How many resamples of the images give variances and intervals. 0 gives none."""


class LassoOptions(PointOptions):
    alpha: Penalty = 0.001
    """The weight of the L1 penalty."""


class SimpleOptions(LassoOptions):
    alpha: Penalty = 0.01
    """The weight of the L1 penalty. Annotations vary about ten times as much as similarities do."""


class OcbmOptions(PointOptions):
    c: Penalty = 1.0
    """The inverse weight of the L1 penalty."""


class TcavOptions(Strict):
    repeats: Annotated[int, Field(ge=2, le=200)] = 10
    """How many concept vectors are fitted for each concept."""
    random_concepts: Annotated[int, Field(ge=10, le=1000)] = 50
    """How many random concepts each real one is tested against."""


class BayesOptions(Strict):
    """The options of `bayes`, which has none."""


class BayesMcOptions(Strict):
    samples: Annotated[int, Field(ge=1, le=1000)] = 10
    """Draws of the activations' noise."""


class SkitOptions(Strict):
    concepts: Annotated[list[Name], entries(1, 100)] | None = None
    """Concepts to test, on all images. Otherwise the `leading` ones are picked on one half and tested on the other."""
    leading: Annotated[int, Field(ge=1, le=100)] = 10
    level: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The false discovery rate within a class."""


class ConditionalSkitOptions(SkitOptions):
    """Each concept is tested given the others, of which there can be 20 at most."""

    concepts: Annotated[list[Name], entries(1, 21)] | None = None
    leading: Annotated[int, Field(ge=1, le=21)] = 10


class NonlinearOptions(Strict):
    leading: Annotated[int, Field(ge=2, le=20)] = 10
    """How many concepts each class's model is fitted on."""


class MethodOptions(Strict):
    """The options of each method, under its name."""

    # This is the list of methods: each field has a module of the same name in `uace.methods`.
    uace: UaceOptions = UaceOptions()
    ycbm: LassoOptions = LassoOptions()
    ocbm: OcbmOptions = OcbmOptions()
    simple: SimpleOptions = SimpleOptions()
    tcav: TcavOptions = TcavOptions()
    bayes: BayesOptions = BayesOptions()
    bayes_mc: BayesMcOptions = BayesMcOptions()
    skit: SkitOptions = SkitOptions()
    c_skit: ConditionalSkitOptions = ConditionalSkitOptions()
    tree: NonlinearOptions = NonlinearOptions()
    mlp: NonlinearOptions = NonlinearOptions()
    shapnet: NonlinearOptions = NonlinearOptions()


NonlinearMethod = Literal["tree", "mlp", "shapnet"]
MOST_NONLINEAR_CLASSES = 100
METHODS = list(MethodOptions.model_fields)
if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[*METHODS]
