"""The parts of a report that need labels or edits."""

from typing import Literal

from uace.contract.decisions import Basis
from uace.contract.jobs import Answer, Interval

LabelSource = Literal["labels", "activations", "metadata", "folders"]


class ClassPerformance(Answer):
    index: int
    """The class's index. For a model with one logit, 1 is its class and 0 is the rest."""
    name: str
    """The class's name."""
    images: int
    """How many images have this label."""
    accuracy: float
    """The share of them that the model gets right."""
    accuracy_interval: Interval
    """The 95% confidence interval of `accuracy`."""


class Confusion(Answer):
    label: str
    """The true class."""
    predicted: str
    """The class that the model predicts instead."""
    images: int
    """For how many images it does so."""


class Mistake(Answer):
    image: str
    """The image's name."""
    label: str
    """Its true class."""
    predicted: str
    """The model's prediction."""
    probability: float
    """The probability that the model gives to its wrong prediction."""


class Performance(Answer):
    """The model's accuracy. A multi-label model is right for an image only if all of its decisions are."""

    source: LabelSource
    """Where the labels came from."""
    images: int
    """How many images have a label."""
    accuracy: float
    """The share of them that the model gets right."""
    accuracy_interval: Interval
    """The 95% confidence interval of `accuracy` (Clopper-Pearson)."""
    classes: list[ClassPerformance]
    """The accuracy on each class that has images. For a multi-label model, how often it finds the class."""
    confusions: list[Confusion]
    """The 20 commonest confusions between two classes, at most."""
    wrong: int
    """How many images the model gets wrong."""
    mistakes: list[Mistake]
    """The 100 mistakes that the model is surest of, at most."""


class ClassEffect(Answer):
    index: int
    """The class's index."""
    name: str
    """The class's name."""
    effect: float | None
    """How much the edit moves the class's output: half the mean change of the centred logit, divided by its standard
    deviation on the unedited images. It is on the scale of `reliance`. Null if undefined."""
    effect_interval: Interval | None
    """The 95% confidence interval of `effect`."""
    control_effect: float | None
    """The effect of the control: a similar change without the edit's meaning, such as shuffled pixels.

    Null for a kind of edit that has no control.
    """


class EditResult(Answer):
    """How the model responded to one edit."""

    name: str
    """The edit's name."""
    kind: str
    """Its kind."""
    standard: bool = False
    """Whether it is one of an audit's standard edits, which run on a sample of the images."""
    images: int
    """How many images the edit changed. The others are left out."""
    flip_rate: float | None
    """The share of those whose predicted class changed."""
    flip_interval: Interval | None
    """The 95% confidence interval of `flip_rate`."""
    accuracy_before: float | None
    """The accuracy on the images that the edit changed, before it. Null without labels."""
    accuracy_after: float | None
    """The accuracy on the same images after the edit."""
    examples: list[str]
    """The images that the HTML report shows before and after."""
    materials_sha256: str | None = None
    """A digest of the overlay, font or scenes. Two jobs' edits are compared only if it is the same."""
    total: int = 0
    """How many classes match the request before `top` cuts them."""
    classes: list[ClassEffect] = []
    """The effect on each class, the largest in size first."""


class HeadQuality(Answer):
    """The results of a last layer, on images that it was not fitted on."""

    accuracy: float
    """The accuracy on the unedited images."""
    worst_group_accuracy: float
    """The lowest accuracy of any group, which is a class with a concept or without it."""
    worst_group: str
    """The group that has that accuracy."""
    reliance: float | None
    """The largest absolute reliance of any class on a concept of the repair."""


class RepairedConcept(Answer):
    """A repair's results for one of the concepts that it was fitted against."""

    name: str
    """The concept or edit."""
    basis: Basis
    """`edit` if it was measured on edited images, and `within_class` if by comparing images of one class."""
    before: HeadQuality
    """The results of the original layer."""
    after: HeadQuality
    """The results of the repaired layer."""


class RecallChange(Answer):
    """The share of a class's unedited images that are classified as it, before a repair and after."""

    index: int
    """The class's index."""
    name: str
    """The class's name."""
    images: int
    """How many images have this label."""
    before: float
    """The recall before the repair."""
    after: float
    """The recall after it."""
    change_interval: Interval
    """A 95% interval of `after` minus `before`."""
    explained_fall: float
    """How much recall the class may lose because the shortcut no longer helps it."""
    blocks: bool
    """Whether recall clearly falls by more than that, so that the repair does not help."""


class EditResponse(Answer):
    """How a last layer responds to an edit, on images that it was not fitted on."""

    effect: float | None
    """The largest absolute effect on any class. Null if undefined."""
    effect_interval: Interval | None
    """The 95% confidence interval of `effect`."""
    flip_rate: float
    """The share of images whose prediction the edit changes."""
    accuracy: float
    """The accuracy on the edited images."""


class SensitivityChange(Answer):
    """How the model responds to one of the job's edits, before a repair and after."""

    name: str
    """The edit's name."""
    images: int
    """How many images it changed."""
    repaired: bool
    """Whether the repair was fitted against this edit."""
    before: EditResponse
    """The response of the original layer."""
    after: EditResponse
    """The response of the repaired layer."""
    more_sensitive: bool
    """Whether the effect or the flip rate has clearly grown."""
    blocks: bool
    """Whether that counts against the repair, because the edit should not matter."""


class Repair(Answer):
    """The result of retraining the model's last layer."""

    concept: str | list[str]
    """What the layer was fitted against. It is a list only if there are several."""
    basis: Basis
    """`edit` for a fit on any edited pairs, and `within_class` for one that only reweights the groups."""
    before: HeadQuality
    """The results of the original layer."""
    after: HeadQuality
    """The results of the repaired layer."""
    gain_interval: Interval
    """A 95% interval of the gain in worst-group accuracy."""
    helps: bool
    """Whether the gain in worst-group accuracy is significant, no group is empty, and no class or edit `blocks`."""
    summary: str
    """The result in words."""
    keys: list[str]
    """The names of the tensors in `repair.safetensors`."""
    concepts: list[RepairedConcept] = []
    """The results for each concept of the repair."""
    classes: list[RecallChange] = []
    """The change in each class's recall, the largest fall first."""
    edits: list[SensitivityChange] = []
    """The change in the response to each of the job's edits. In reports of earlier releases, this list and the two
    before it are empty."""
