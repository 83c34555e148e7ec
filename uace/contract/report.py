"""The report of a finished explanation."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field

from uace.contract.decisions import Gate
from uace.contract.discovery import Discovery, Finding, SubjectMasks
from uace.contract.jobs import Answer, Failure, Interval
from uace.contract.jobs import Notice as Notice
from uace.contract.model import ModelUsed
from uace.contract.parts import Part
from uace.contract.reliance import EditResult, Performance, Repair
from uace.errors import UaceError

if TYPE_CHECKING:
    import pandas

Z95 = 1.959963984540054
COLUMNS = [
    *("method", "class_index", "class_name", "explained", "concept", "rank", "score", "mean", "variance"),
    *("credible_low", "credible_high", "significant", "selected", "effect", "effect_low", "effect_high", "p_value"),
    *("e_value", "rejection_time", "reliance", "reliance_low", "reliance_high", "beats_decoys", "driver"),
    *("driver_probability", "driver_weight", "driver_low", "driver_high"),
]


class Evidence(Answer):
    """Names of probe images, by which to check that a concept means what you meant."""

    most: list[str]
    least: list[str]
    ambiguous: list[str]
    """The images nearest to halfway between the lowest and the highest match."""


class Concept(Answer):
    name: str
    alignment: float
    """cos α: how well the classifier's features predict the concept, out of sample, from 0 to 1."""
    noise: float
    """ε: the uncertainty of the concept's activation, which sets the strength of its prior."""
    auc: float | None = None
    """How well its similarities tell the images annotated with it from the rest: 0.5 is chance. Null without both."""
    evidence: Evidence


class Weight(Answer):
    mean: float
    """A shrunk weight, comparable only within one concept list and method."""
    variance: float | None
    credible_interval: tuple[float, float] | None
    """95% of the posterior. Not a confidence interval for a true weight."""
    score: float
    """`mean` over its posterior standard deviation; for a point estimator, `mean`."""
    rank: int
    """1 is the highest score among all concepts. Ties are alphabetical."""
    significant: bool | None
    """The interval excludes zero, with no correction for multiplicity, and the concept beats any decoys."""
    effect: float | None = None
    """U-ACE only: the unshrunk standardised slope of the target on this alone, from -1 to 1."""
    effect_interval: tuple[float, float] | None = None
    """A 95% confidence interval (HC3)."""


class _Named(Answer):
    concept: str


class Importance(Weight, _Named):
    selected: bool
    """The weight survives sparsification."""
    p_value: float | None = None
    """For `tcav`, against random concepts and corrected for their number. For the betting tests, uncorrected."""
    e_value: float | None = None
    """The betting tests' final wealth. Null for a concept that was not tested."""
    rejection_time: int | None = None
    """How many images it took for the wealth to reach 1/`level`."""
    reliance: float | None = None
    """The slope of `effect` within true classes, on annotations where there are any. Null without labels."""
    reliance_interval: tuple[float, float] | None = None
    """A 95% confidence interval (HC3). Null, too, if the concept does not vary within a class."""
    beats_decoys: bool | None = None
    """Whether its effect or its reliance is above the level of unrelated words. Null if the job scored none."""
    driver: int | None = None
    """The number, from 1, of the entry of the class's `drivers` that holds the concept."""
    driver_probability: float | None = None
    """The probability that it is that driver's true concept."""


class Driver(Answer):
    """A 95% credible set: one of these concepts drives the class, beyond the small weights that all concepts have."""

    concepts: list[str]
    """The likeliest first."""
    probabilities: list[float]
    """For each concept, the probability that it is the one."""
    weight: float
    """The rise of the target, in standard deviations, for one standard deviation of the concept."""
    weight_interval: Interval
    """95% of the weight's posterior."""


class DecoyLevels(Answer):
    """How large a class's numbers get for words that have nothing to do with the images."""

    effect: float
    reliance: float | None
    """Null without labels."""


class _Members(Answer):
    concepts: list[str]
    """The group's concepts, the most typical first."""


class Group(Weight, _Members):
    """Near-synonyms, judged by the sum of their weights. `rank` is among the groups."""


class Interaction(Answer):
    concepts: tuple[str, str]
    strength: float
    """What the two add to the target only together: the mean size of their Shapley interaction index."""


class ClassResult(Answer):
    index: int
    name: str
    r2: float | None
    """The R² on held-out images. Null when the target is constant."""
    explained: bool
    """False when the concepts do not predict this class: its importances then say nothing."""
    predicted: int | None = None
    """For how many probe images the model predicts it. Null in a report that predates the count."""
    total: int
    """How many importances match the request before `top` cuts them."""
    truncated: bool
    hyperparameters: dict[str, float | None]
    importances: list[Importance]
    drivers: list[Driver] | None = None
    """U-ACE only, the largest weight first. Empty if no single concept stands out. Null in a job that predates them."""
    headline: list[Importance] = []
    """The few concepts to read first: each driver's likeliest, then those with a clear reliance, then the highest
    scores. Each beats the decoys, and its weight, effect and reliance do not disagree in sign."""
    opposite: str | None = None
    """In a model with two classes, the other's name, if what raises one lowers the other."""
    decoys: DecoyLevels | None = None
    """Null unless an encoder scored the concepts."""
    groups: list[Group] = []
    """Only jobs that predate `drivers` have them. `top` cuts them too."""
    interactions: list[Interaction] = []
    """`tree` only: the strongest pairs, the strongest first."""

    def rows(self, method: str) -> Iterator[tuple[Any, ...]]:
        """Yield the class's importances as rows of `COLUMNS`."""
        for entry in self.importances:
            yield (
                *(method, self.index, self.name, self.explained, entry.concept, entry.rank, entry.score, entry.mean),
                *(entry.variance, *(entry.credible_interval or (None, None)), entry.significant, entry.selected),
                *(entry.effect, *(entry.effect_interval or (None, None)), entry.p_value, entry.e_value),
                *(entry.rejection_time, entry.reliance, *(entry.reliance_interval or (None, None))),
                *(entry.beats_decoys, entry.driver, entry.driver_probability, *self.driver_weight(entry.driver)),
            )

    def driver_weight(self, number: int | None) -> tuple[float | None, ...]:
        """Return the weight of the driver with this number, and the ends of its interval."""
        if not (number and self.drivers):
            return None, None, None
        driver = self.drivers[number - 1]
        return driver.weight, *driver.weight_interval


class Fidelity(Answer):
    """How well the concepts reproduce the model on held-out images, over all of the model's classes."""

    r2: float | None
    """The mean of the classes' R²."""
    agreement: float
    """The share of images with the same top-1 class. For one logit, or a multi-label model, that of equal signs."""


class MethodResult(Answer):
    status: Literal["succeeded", "failed"]
    error: Failure | None = None
    fidelity: Fidelity | None = None
    classes: list[ClassResult] = []


class Agreement(Answer):
    """How far two methods agree, averaged over the reported classes that both explain."""

    methods: tuple[str, str]
    classes: int
    rank_distance: float | None
    """The mean difference in rank, divided by the number of concepts, over either method's top 20.

    It is 0 for the same ranking.
    """
    kendall_tau: float | None
    top_10_overlap: float | None


class EncoderUsed(Answer):
    name: str
    weights_sha256: str
    """The digest of the weights file or, for shards, of their digests in order."""
    precision: str = "float32"


class CacheUse(Answer):
    hits: int
    misses: int


class SkippedImage(Answer):
    name: str
    reason: str


class ImagesUsed(Answer):
    used: int
    independent: int | None = None
    """How many clusters the images form: copies, or images of one patient, count once. Null in an older report."""
    skipped: list[SkippedImage]


class ExpectedCheck(Answer):
    """How closely the job reproduced the outputs in `expected`."""

    images: int
    read_as: Literal["logits", "probabilities", "log_probabilities"]
    gap: float
    """The largest difference beyond rounding, as a share of the logits' spread. Over 0.01, the job fails."""


class Stopping(Answer):
    """Where a `sequential` job stopped."""

    images: int
    """How many images it took, usable or not."""
    available: int
    error_share: float
    """The share of the error rate that belongs to this stop. Gates and comparisons widen their intervals by it."""


class Provenance(Answer):
    # Any key is read, so that a client outlives the parts that it knows.
    inputs: Annotated[dict[str, str], Field(json_schema_extra={"propertyNames": {"enum": [*get_args(Part)]}})]
    """The artifact id, which is the SHA-256, of each part."""
    options: dict[str, Any]
    """The options with every default filled in."""
    model: ModelUsed | None
    """Null when `activations` stood in for the model."""
    encoder: EncoderUsed | None
    """Null when no encoder ran."""
    images: ImagesUsed
    expected: ExpectedCheck | None = None
    """The check of the part `expected`, or else of the outputs in a file from `uace.export`. Null with neither."""
    sequential: Stopping | None = None
    versions: dict[str, str]
    device: str
    seconds: dict[str, float]
    """How long each stage took."""
    cache: dict[str, CacheUse] = {}
    """What was reused and computed: `classifier_outputs`, `edited_outputs`, `image_embeddings`, `text_embeddings`,
    `decoys`, and in an audit `vocabulary` and `image_properties`."""


class MetadataValue(Answer):
    """The images that have one value of a metadata column. Intervals are 95%, and allow for clusters."""

    value: str
    concept: str
    """Its name in findings, rules and `repair`, such as `site=A`."""
    images: int
    commonest_class: str
    commonest_class_images: int
    """How many of the images are of that class. Values that differ in their classes may differ in accuracy for that."""
    accuracy: float
    accuracy_interval: Interval
    reliance: float | None = None
    """The slope within class against the column's other values, for the class whose score it moves most.

    Null if the value does not vary within a class.
    """
    reliance_interval: Interval | None = None
    """Not corrected for the choice of the class."""
    reliance_class: str | None = None


class MetadataColumn(Answer):
    name: str
    unknown: int
    """How many images have no value. They count neither as having a value nor as lacking it."""
    values: list[MetadataValue]


class Report(Answer):
    schema_version: Literal[1] = 1
    doubts: list[Notice] = []
    """Signs that the job did not measure your model, or not on your images. While there is one, no rule passes."""
    id: str
    findings: list[Finding] = []
    """The audit's findings, the most serious first."""
    discovery: Discovery | None = None
    """Null if the job did not search."""
    concepts: list[Concept]
    methods: dict[str, MethodResult]
    """Empty in a job with no concepts."""
    agreement: list[Agreement]
    performance: Performance | None = None
    """Null without labels."""
    metadata: list[MetadataColumn] = []
    """In an audit with labels: accuracy and reliance by columns such as `site` or `sex`."""
    edits: list[EditResult] = []
    subject_masks: SubjectMasks | None = None
    """Null unless the job made its own masks."""
    repair: Repair | None = None
    """The answer to `options.repair`."""
    gate: Gate | None = None
    """The answer to `options.gates`."""
    warnings: list[Notice]
    provenance: Provenance

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return one row for each importance, with the columns of `report.csv`. It needs pandas."""
        import pandas

        rows = [row for name, method in self.methods.items() for result in method.classes for row in result.rows(name)]
        kinds = dict.fromkeys(COLUMNS[COLUMNS.index("score") :], float)
        others = {"significant": "boolean", "selected": bool, "beats_decoys": "boolean", "driver": "Int64"}
        return pandas.DataFrame(rows, columns=COLUMNS).astype(kinds | others)


Top = int | Literal["all"]
"""How many entries of a list to give, such as the concepts of a class."""


def top_limit(top: Top) -> int | None:
    """Return the number, or None for all."""
    if top != "all" and not (isinstance(top, int) and top > 0):
        raise UaceError("invalid_parameter", '`top` must be a positive whole number, or "all".', "top")
    return None if top == "all" else top
