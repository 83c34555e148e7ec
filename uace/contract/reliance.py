"""The parts of a report that need labels or edits."""

from typing import Literal

from uace.contract.decisions import Basis
from uace.contract.jobs import Answer, Interval

LabelSource = Literal["labels", "activations", "metadata", "folders"]


class ClassPerformance(Answer):
    index: int
    """For a model with one logit, 1 is its class and 0 is the rest."""
    name: str
    images: int
    accuracy: float
    accuracy_interval: Interval


class Confusion(Answer):
    label: str
    predicted: str
    images: int


class Mistake(Answer):
    image: str
    label: str
    predicted: str
    probability: float
    """The probability that the model gives to its wrong answer."""


class Performance(Answer):
    """How often the model's first choice is the label. Intervals are 95% (Clopper-Pearson).

    A multi-label model is right for an image if all of its decisions are, and for a class's if it finds that class.
    """

    source: LabelSource
    """Where the labels came from."""
    images: int
    accuracy: float
    accuracy_interval: Interval
    classes: list[ClassPerformance]
    """The classes that have images."""
    confusions: list[Confusion]
    """The commonest first, and 20 at most."""
    wrong: int
    mistakes: list[Mistake]
    """Those that the model is surest of, and 100 at most."""


class ClassEffect(Answer):
    index: int
    name: str
    effect: float | None
    """Half the mean change of the centred logit, over its deviation on the unedited images. Null if undefined."""
    effect_interval: Interval | None
    """A 95% confidence interval."""
    control_effect: float | None
    """The effect of the control: a similar change without the edit's meaning, such as shuffled pixels.

    Null for a kind of edit that has no control.
    """


class EditResult(Answer):
    name: str
    kind: str
    standard: bool = False
    """Whether it is one of an audit's standard edits, which run on a sample of the images."""
    images: int
    """How many images the edit changed. The others are left out."""
    flip_rate: float | None
    """The share of those whose predicted class changed."""
    flip_interval: Interval | None
    accuracy_before: float | None
    """The accuracy on the images that the edit changed, before it. Null without labels."""
    accuracy_after: float | None
    examples: list[str]
    """The images that the HTML report shows before and after."""
    materials_sha256: str | None = None
    """A digest of the overlay, font or scenes. Two jobs' edits are compared only if it is the same."""
    total: int = 0
    """How many classes match the request before `top` cuts them."""
    classes: list[ClassEffect] = []
    """The largest effect, of either sign, first."""


class HeadQuality(Answer):
    """A last layer's results on probe images that it was not fitted on."""

    accuracy: float
    """The accuracy on the unedited images."""
    worst_group_accuracy: float
    """The lowest accuracy of any group, which is a class with a concept or without it."""
    worst_group: str
    reliance: float | None
    """The largest absolute reliance of any class on a concept of the repair."""


class RepairedConcept(Answer):
    """A repair's results for one of the concepts that it was fitted against."""

    name: str
    basis: Basis
    before: HeadQuality
    after: HeadQuality


class RecallChange(Answer):
    """The share of a class's unedited images that are classified as it, before a repair and after."""

    index: int
    name: str
    images: int
    before: float
    after: float
    change_interval: Interval
    """A 95% interval of `after` minus `before`."""
    explained_fall: float
    """How much recall the class may lose because the shortcut no longer helps it."""
    blocks: bool
    """Whether recall clearly falls by more than that, so that the repair does not help."""


class EditResponse(Answer):
    """How one last layer responds to an edit, on probe images that it was not fitted on."""

    effect: float | None
    """The largest absolute effect on any class. Null if undefined."""
    effect_interval: Interval | None
    flip_rate: float
    accuracy: float
    """The accuracy on the edited images."""


class SensitivityChange(Answer):
    """How the model responds to one of the job's edits, before a repair and after."""

    name: str
    images: int
    repaired: bool
    """Whether the repair was fitted against this edit."""
    before: EditResponse
    after: EditResponse
    more_sensitive: bool
    """Whether the effect or the flip rate has clearly grown."""
    blocks: bool
    """Whether it has, and the edit should not matter, so that the repair does not help."""


class Repair(Answer):
    concept: str | list[str]
    """What the layer was fitted against. It is a list only if there are several."""
    basis: Basis
    """`edit` for a fit on any edited pairs, and `within_class` for one that only reweights the groups."""
    before: HeadQuality
    after: HeadQuality
    gain_interval: Interval
    """A 95% interval of the gain in worst-group accuracy."""
    helps: bool
    """Whether the gain in worst-group accuracy is significant, no group is empty, and no class or edit `blocks`."""
    summary: str
    keys: list[str]
    """The names of the tensors in `repair.safetensors`."""
    concepts: list[RepairedConcept] = []
    classes: list[RecallChange] = []
    """Every class, the largest fall first."""
    edits: list[SensitivityChange] = []
    """Every edit of the job that changed an image. These three lists are empty in the reports of older releases."""
