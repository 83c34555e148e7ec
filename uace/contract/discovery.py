"""An audit's options and results: the words that it searches by, and its findings."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, field_validator

from uace.contract.jobs import Answer, Interval
from uace.contract.methods import Name, Strict
from uace.contract.parsing import entries

FindingKind = Literal["reliance", "edit", "weak_group", "leak"]
# What a finding of the kind `leak` can have as its `concept`.
LEAKS = ("file format", "file shape", "compression", "sharpness and noise", "borders", "edge colour")
MOST_TERMS = 2000
Terms = Annotated[list[Name], entries(1, 50)]


def _named_by_their_terms(given: Any) -> Any:
    is_list = isinstance(given, list) and all(isinstance(term, str) for term in given)
    return {term: [term] for term in given} if is_list else given


class Facet(Strict):
    """A group of alternative concepts, such as settings.

    An image's score for each is compared with its scores for the others, and for none of them.
    """

    concepts: Annotated[
        dict[Name, Terms], Field(min_length=1, max_length=MOST_TERMS), BeforeValidator(_named_by_their_terms)
    ]
    """The concepts to search for: a list of phrases, or each concept's name with its synonyms, as in `{"snow": ["snow",
    "ice"]}`."""
    prompt: Name = "a photo with {}."
    """The text that the encoder compares with each image, with `{}` where a phrase goes."""
    none: Terms = ["a photo."]
    """Complete prompts that describe an image with none of these concepts."""
    context: StrictBool = True
    """True if these concepts should not matter to the class, like a background or a watermark. False if they may belong
    to the subject, like its colour. Findings about context are listed first."""

    @field_validator("prompt")
    @classmethod
    def _has_a_slot(cls, prompt: str) -> str:
        if "{}" not in prompt:
            raise ValueError('put {} where a term goes, as in "a photo with {}"')
        return prompt

    @field_validator("concepts")
    @classmethod
    def _none_is_blank(cls, concepts: dict[str, list[str]]) -> dict[str, list[str]]:
        if any(text.strip() in ("", "*") for name, terms in concepts.items() for text in (name, *terms)):
            raise ValueError("a concept or a term is blank, or `*`")
        return concepts

    @property
    def terms(self) -> int:
        return sum(map(len, self.concepts.values()))


def _from_lists(given: Any) -> Any:
    """Accept a facet that is given as only its concepts."""

    def is_bare(facet: Any) -> bool:
        return isinstance(facet, list) or (isinstance(facet, dict) and facet.keys().isdisjoint(Facet.model_fields))

    if not isinstance(given, dict):
        return given
    facets = {name: {"concepts": facet} if is_bare(facet) else facet for name, facet in given.items()}
    # Count before validating, which would take long for far too many.
    listed = [facet.get("concepts") for facet in facets.values() if isinstance(facet, dict)]
    _check_terms(sum(len(concepts) for concepts in listed if isinstance(concepts, list | dict)))
    return facets


def _check_terms(terms: int) -> None:
    if terms > MOST_TERMS:
        raise ValueError(f"the facets have {terms:,} terms; keep {MOST_TERMS:,} at most")


def _not_too_many(facets: dict[str, Facet]) -> dict[str, Facet]:
    _check_terms(sum(facet.terms + len(facet.none) for facet in facets.values()))
    return facets


Facets = Annotated[
    dict[Name, Facet], Field(max_length=MOST_TERMS), BeforeValidator(_from_lists), AfterValidator(_not_too_many)
]


class SwapExample(Answer):
    """One image in which a part was replaced twice: from an image of its own class, and from one of another."""

    image: str
    """The image that was edited."""
    own_donor: str
    """The image of the same class that gave its part."""
    other_donor: str
    """The image of another class that gave its part."""
    other_class: str
    """The class of `other_donor`."""
    own_answer: str
    """The model's prediction with the part from `own_donor`."""
    other_answer: str
    """Its prediction with the part from `other_donor`."""
    patch: tuple[float, float, float, float] | None = None
    """The box in which `other_donor` moves the score most, as fractions of the view. Null for lighting and texture."""


class Finding(Answer):
    """A shortcut, a weak group of images or a leak that an audit found."""

    kind: FindingKind
    """How it was found. `reliance` compares a class's images with the concept and without. `edit` compares images
    before and after an edit. A `weak_group` is a class, with or without the concept, on which the model is less
    accurate. A `leak` means that the dataset's labels can be predicted from something other than the subject."""
    concept: str
    """The name of the concept or the edit, or what leaks the labels."""
    facet: str
    """The group of concepts that it belongs to."""
    context: bool
    """True for what should seldom matter, such as setting, lighting or artefacts. False for a leak."""
    class_index: int
    """The class's index. For a model with one logit, 1 is its class and 0 is the rest."""
    class_name: str
    """The class's name."""
    effect: float
    """The size of the finding, on the scale of `reliance`. For a weak group, it is the class's accuracy with the
    concept minus that without. For a leak, it is the held-out AUC."""
    effect_interval: Interval
    """A 95% confidence interval, not corrected for the search."""
    p_value: float
    """The p-value of its test, not corrected for the search."""
    cost: float | None
    """The accuracy on images where the concept points to the true class, minus that where it points to another. Null
    without labels."""
    images: list[str]
    """Clear examples of the images that `summary` describes, or those that the edit moved most."""
    other_images: list[str]
    """Clear examples of the images that they are compared with. Empty for an edit."""
    also: list[str]
    """Other concepts and edits that were found, and that these images cannot tell apart from this one."""
    other_classes: list[str]
    """Other classes that the concept moves in the same direction. If there are any, the rule covers every class,
    unless some had too few of their images edited."""
    summary: str
    """The finding in words."""
    rule: dict[str, Any] | None
    """A rule that makes a gate check for it. Null for a leak, and if no model could pass it on such a dataset."""
    fix: str
    """What you can do about it, in words."""
    swaps: list[SwapExample] = []
    """For a swap, the images that it moved most."""


class SubjectMasks(Answer):
    """The masks that were made because the job has no `masks`."""

    model: str
    """The network that made them."""
    images: int
    """How many images got a mask."""
    in_one_piece: float
    """The mean share of a mask that lies in its largest piece."""
    trusted: bool
    """Whether the masks were used. Masks that fall into many pieces show that the images have no clear subject."""
    examples: list[str]
    """The images that the HTML report shows with their masks."""


class RegionMap(Answer):
    """Which regions of the image matter to a class."""

    class_index: int
    """The class's index."""
    class_name: str
    """The class's name."""
    images: int
    """How many images it is based on."""
    effects: list[list[float | None]]
    """By row and column of the view: the effect of covering that region, on the class's own images."""


class Discovery(Answer):
    """What an audit searched."""

    summary: str
    """The search in words."""
    false_discovery_rate: float
    """The share of findings that may be false alarms, on average."""
    tests: int
    """How many statistical tests the audit ran."""
    terms: int
    """How many phrases the images were scored against."""
    tags: list[str]
    """The concepts that enough images have, and enough lack, to be tested."""
    edits: list[str]
    """The edits that were tested."""
    smallest_effect: float | None
    """The smallest effect that the typical test would detect with 80% power."""
    not_searched: list[str]
    """Sentences about what could not be looked for, and why."""
    regions: list[RegionMap]
    """For each class, the effect of covering each region of the image."""
