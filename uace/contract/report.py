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
    """The names of some images, with which you can check that the encoder understands a concept as you do."""

    most: list[str]
    """The images that match the concept best."""
    least: list[str]
    """The images that match it worst."""
    ambiguous: list[str]
    """The images nearest to halfway between the lowest and the highest match."""


class Concept(Answer):
    """One concept of the job, and how well it can be measured."""

    name: str
    """The concept, as written in your list."""
    alignment: float
    """How well the model's features predict the concept on held-out images, from 0 to 1. The paper's cos α."""
    noise: float
    """The uncertainty of the concept's values. A noisier concept's importance is shrunk more. The paper's ε."""
    auc: float | None = None
    """How well the encoder's scores separate the images annotated with the concept from the rest, where 0.5 is chance.
    Null unless the job has both scores and annotations."""
    evidence: Evidence
    """Example images."""


class Weight(Answer):
    mean: float
    """The importance: a regression weight that is shrunk towards zero. Compare it only within one concept list and
    method."""
    variance: float | None
    """The variance of `mean`. Null for a method that gives none."""
    credible_interval: tuple[float, float] | None
    """The central 95% of the posterior of `mean`. It is not a confidence interval."""
    score: float
    """`mean` divided by its posterior standard deviation, which the ranking uses. For a method with no posterior,
    `mean` itself."""
    rank: int
    """1 is the highest score among all concepts. Ties are alphabetical."""
    significant: bool | None
    """Whether the interval excludes zero and the concept beats the decoys, if there are any. This is not corrected for
    multiple tests, except for `skit` and `c_skit`, where it is the test's result."""
    effect: float | None = None
    """For `uace`: the correlation between the concept and the class's output, from -1 to 1. It does not depend on the
    other concepts."""
    effect_interval: tuple[float, float] | None = None
    """The 95% confidence interval of `effect`."""


class _Named(Answer):
    concept: str
    """The concept's name."""


class Importance(Weight, _Named):
    """What one method says about one concept and one class."""

    selected: bool
    """Whether the concept stays when weak concepts are dropped to make the explanation sparse."""
    p_value: float | None = None
    """For `tcav`, the p-value against random concepts, corrected for multiple tests. For `skit` and `c_skit`, the
    uncorrected p-value."""
    e_value: float | None = None
    """For `skit` and `c_skit`: the evidence against independence. Null if the concept was not tested."""
    rejection_time: int | None = None
    """For `skit` and `c_skit`: how many images it took for the e-value to reach 1/`level`."""
    reliance: float | None = None
    """Like `effect`, but comparing only images of the same true class. It uses annotations where there are any. Null
    without labels."""
    reliance_interval: tuple[float, float] | None = None
    """The 95% confidence interval of `reliance`. Null if the concept varies within no class."""
    beats_decoys: bool | None = None
    """Whether its effect or reliance is larger than those of unrelated words. Null if the job scored no decoys."""
    driver: int | None = None
    """Which of the class's `drivers` holds the concept, counting from 1. Null if none does."""
    driver_probability: float | None = None
    """The probability that it is that driver's true concept."""


class Driver(Answer):
    """A group of similar concepts, one of which drives the class's output with 95% probability."""

    concepts: list[str]
    """The candidates, the likeliest first."""
    probabilities: list[float]
    """For each concept, the probability that it is the one."""
    weight: float
    """How many standard deviations the output rises when the concept rises by one standard deviation."""
    weight_interval: Interval
    """The 95% credible interval of `weight`."""


class DecoyLevels(Answer):
    """How large a class's numbers get for words that have nothing to do with the images."""

    effect: float
    """The size that a concept's `effect` must exceed to beat the decoys."""
    reliance: float | None
    """The same for `reliance`. Null without labels."""


class _Members(Answer):
    concepts: list[str]
    """The group's concepts, the most typical first."""


class Group(Weight, _Members):
    """Near-synonyms, judged by the sum of their weights. `rank` is among the groups."""


class Interaction(Answer):
    """Two concepts that matter more together than apart."""

    concepts: tuple[str, str]
    """The two concepts."""
    strength: float
    """The mean absolute Shapley interaction index of the pair."""


class ClassResult(Answer):
    """One method's explanation of one class."""

    index: int
    """The class's position among the model's outputs, from 0."""
    name: str
    """The class's name."""
    r2: float | None
    """How well the concepts predict the class's output on held-out images (R²). Null if the output is constant."""
    explained: bool
    """False when the concepts do not predict this class: its importances then say nothing."""
    predicted: int | None = None
    """For how many images the model predicts this class. Null in reports of early releases."""
    total: int
    """How many importances match the request before `top` cuts them."""
    truncated: bool
    """Whether `top` left some importances out."""
    hyperparameters: dict[str, float | None]
    """The values that the method used for this class, such as the strength of its regularisation."""
    importances: list[Importance]
    """One entry for each concept, in order of `rank`."""
    drivers: list[Driver] | None = None
    """For `uace`: the concepts that stand out, the largest weight first. Empty if none does, and null in reports of
    early releases. Filters never shorten this list or `headline`."""
    headline: list[Importance] = []
    """The few concepts to read first: each driver's likeliest, then those with a clear reliance, then the highest
    scores. Each beats the decoys, and its importance, effect and reliance agree in sign."""
    opposite: str | None = None
    """For a model with two classes: the other class's name, if what raises one lowers the other."""
    decoys: DecoyLevels | None = None
    """The levels that unrelated words reach. Null unless an encoder scored the concepts."""
    groups: list[Group] = []
    """Groups of near-synonyms. Only reports of releases before `drivers` have any."""
    interactions: list[Interaction] = []
    """For `tree`: the pairs of concepts that interact, the strongest first."""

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
    """The share of images on which the concepts predict the same class as the model. For a model with one logit or
    several labels, the share of equal decisions."""


class MethodResult(Answer):
    """The results of one method."""

    status: Literal["succeeded", "failed"]
    """Whether the method could be fitted."""
    error: Failure | None = None
    """Why it failed. Null if it succeeded."""
    fidelity: Fidelity | None = None
    """How well its explanation reproduces the model. Null if the method cannot say."""
    classes: list[ClassResult] = []
    """One entry for each reported class."""


class Agreement(Answer):
    """How far two methods agree, averaged over the reported classes that both explain."""

    methods: tuple[str, str]
    """The two methods."""
    classes: int
    """How many classes both explain."""
    rank_distance: float | None
    """The mean difference in rank over either method's top 20 concepts, divided by the number of concepts. It is 0 for
    the same ranking."""
    kendall_tau: float | None
    """The rank correlation of the two methods' scores, from -1 to 1."""
    top_10_overlap: float | None
    """The share of the top ten concepts that the two have in common."""


class EncoderUsed(Answer):
    name: str
    """The encoder's name."""
    weights_sha256: str
    """The SHA-256 of its weights file. For weights in several files, that of their digests in order."""
    precision: str = "float32"
    """The floating-point type in which it ran."""


class CacheUse(Answer):
    hits: int
    """How many values were read from the cache."""
    misses: int
    """How many had to be computed."""


class SkippedImage(Answer):
    name: str
    """The image's path in the dataset."""
    reason: str
    """Why it was left out."""


class ImagesUsed(Answer):
    used: int
    """How many images the job used."""
    independent: int | None = None
    """How many of them are independent. Copies, or the images of one patient, count once. Null in reports of early
    releases."""
    skipped: list[SkippedImage]
    """The images that were left out."""


class ExpectedCheck(Answer):
    """How closely the job reproduced the outputs in `expected`."""

    images: int
    """How many images were checked."""
    read_as: Literal["logits", "probabilities", "log_probabilities"]
    """What your values turned out to be."""
    gap: float
    """The largest difference beyond rounding, as a share of the logits' spread. Over 0.01, the job fails."""


class Stopping(Answer):
    """Where a `sequential` job stopped."""

    images: int
    """How many images it took, usable or not."""
    available: int
    """How many images the dataset has."""
    error_share: float
    """The share of the error rate that belongs to this stop. Gates and comparisons widen their intervals by it."""


class Provenance(Answer):
    # Any key is read, so that a client outlives the parts that it knows.
    """What the job ran on, and how."""

    inputs: Annotated[dict[str, str], Field(json_schema_extra={"propertyNames": {"enum": [*get_args(Part)]}})]
    """The artifact id, which is the SHA-256, of each part."""
    options: dict[str, Any]
    """The options with every default filled in."""
    model: ModelUsed | None
    """The model as it was loaded. Null if the job had `activations` instead."""
    encoder: EncoderUsed | None
    """The encoder that scored the concepts. Null if none ran."""
    images: ImagesUsed
    """The images that were used and skipped."""
    expected: ExpectedCheck | None = None
    """The check against your outputs in `expected`, or else against those in a file from `uace.export`. Null with
    neither."""
    sequential: Stopping | None = None
    """Where a `sequential` job stopped. Null for other jobs."""
    versions: dict[str, str]
    """The versions of uace and of the libraries that it used."""
    device: str
    """The device on which the networks ran."""
    seconds: dict[str, float]
    """How long each stage took."""
    cache: dict[str, CacheUse] = {}
    """How much was reused, for each kind of cached value, such as `classifier_outputs` and `image_embeddings`."""


class MetadataValue(Answer):
    """The images that have one value of a metadata column. Intervals are 95%, and allow for clusters."""

    value: str
    """The value, in its commonest spelling."""
    concept: str
    """Its name in findings, rules and `repair`, such as `site=A`."""
    images: int
    """How many images have it."""
    commonest_class: str
    """The commonest true class among them."""
    commonest_class_images: int
    """How many of the images are of that class. Accuracy may differ between values just because their classes do."""
    accuracy: float
    """The model's accuracy on these images."""
    accuracy_interval: Interval
    """The confidence interval of `accuracy`."""
    reliance: float | None = None
    """The reliance on this value, against the column's other values, of the class whose output it moves most. Null if
    the value varies within no class."""
    reliance_interval: Interval | None = None
    """The confidence interval of `reliance`. It is not corrected for the choice of the class."""
    reliance_class: str | None = None
    """The class that `reliance` is about."""


class MetadataColumn(Answer):
    name: str
    """The column's heading."""
    unknown: int
    """How many images have no value. They count neither as having a value nor as lacking it."""
    values: list[MetadataValue]
    """One entry for each value."""


class Report(Answer):
    """The report of an audit or an explanation."""

    schema_version: Literal[1] = 1
    """The version of this format."""
    doubts: list[Notice] = []
    """The blocking warnings: signs that the job did not measure your model, or not on your images. While there is one,
    no rule passes."""
    id: str
    """The job's id."""
    findings: list[Finding] = []
    """The audit's findings, the most serious first."""
    discovery: Discovery | None = None
    """What the audit searched. Null if the job is not an audit."""
    concepts: list[Concept]
    """The concepts, each with example images."""
    methods: dict[str, MethodResult]
    """Each method's results, under its name. Empty in a job with no concepts."""
    agreement: list[Agreement]
    """How far each pair of methods agrees."""
    performance: Performance | None = None
    """The model's accuracy and mistakes. Null without labels."""
    metadata: list[MetadataColumn] = []
    """In an audit with labels: accuracy and reliance by columns such as `site` or `sex`."""
    edits: list[EditResult] = []
    """How the model responded to each edit."""
    subject_masks: SubjectMasks | None = None
    """The masks of the images' subjects, if the job made its own."""
    repair: Repair | None = None
    """The result of `options.repair`. Null without one."""
    gate: Gate | None = None
    """The verdict on `options.gates`, or one that was kept with the job later. Null with neither."""
    warnings: list[Notice]
    """Anything to keep in mind when you read the numbers."""
    provenance: Provenance
    """The inputs, options and versions that gave this report."""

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
