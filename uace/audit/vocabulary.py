"""What an audit tags images with: facets (groups of concepts that the encoder scores) and pixel properties."""

import tomllib
from functools import cache
from importlib.resources import files

from uace.audit.battery import standard_edits
from uace.contract.built_in_encoders import DEMO
from uace.contract.discovery import Facet
from uace.contract.options import Options
from uace.errors import UaceError
from uace.names import place_of, tidy
from uace.results.records import ImageTag

# By name: the facet, and what images with a low value and with a high one are like.
_PROPERTIES = {
    "brightness": ("lighting", "are dark", "are bright"),
    "contrast": ("lighting", "have low contrast", "have high contrast"),
    "sharpness": ("image quality", "are soft or blurred", "are sharp or grainy"),
    "saturation": ("image quality", "have little colour", "have strong colours"),
    "warmth": ("lighting", "are bluish", "are warm in colour"),
    "greenness": ("lighting", "are not greenish", "are greenish"),
    "image size": ("image quality", "have a low resolution", "have a high resolution"),
    "aspect ratio": ("image quality", "are tall or square", "are wide"),
    "plain margins": ("artefacts", "have no border", "have a plain border"),
    "plain frame": ("artefacts", "have no frame", "have a plain frame on all four sides"),
    "dark corners": ("artefacts", "have no dark corners", "have dark corners"),
    "pixel noise": ("image quality", "are free of noise", "are noisy"),
}
PROPERTIES = [
    ImageTag(name=name, facet=facet, context=True, sides=(low, high), is_seen=False)
    for name, (facet, low, high) in _PROPERTIES.items()
]

# Kinds of image that the built-in words do not describe.
OTHER_KINDS = [
    "an x-ray.",
    "a chest radiograph.",
    "a CT or MRI scan.",
    "an ultrasound scan.",
    "a photo of the retina.",
    "a dermoscopy image of a skin lesion.",
    "an endoscopy image.",
    "a stained tissue slide under a microscope.",
    "cells under a microscope.",
    "a satellite image.",
    "a telescope image of a galaxy.",
    "a spectrogram.",
    "a handwritten character.",
]


@cache
def built_in() -> dict[str, Facet]:
    text = files("uace.audit").joinpath("vocabulary.toml").read_text(encoding="utf-8")
    return {name: Facet.model_validate(facet) for name, facet in tomllib.loads(text).items()}


def facets_for(options: Options) -> dict[str, Facet]:
    """Return the user's facets, and the built-in facets and concepts that those do not replace.

    The demo's encoder cannot read the built-in ones, so it gets none.
    """
    own = [name for facet in options.facets.values() for name in facet.concepts]
    seen = {*_PROPERTIES, *standard_edits(Options(discover=True), has_masks=True)}
    for name in own:
        if (typed := tidy(name).casefold()) in seen:
            detail = (
                f"`facets` has {name!r} twice, or that name belongs to a standard edit or a built-in image property. "
                "Rename it."
            )
            raise UaceError("invalid_options", detail, "options")
        seen.add(typed)
    kept = {
        name: facet.model_copy(update={"concepts": concepts})
        for name, facet in (built_in() if options.encoder != DEMO else {}).items()
        if place_of(name, list(options.facets)) is None
        and (concepts := {concept: terms for concept, terms in facet.concepts.items() if concept not in seen})
    }
    return {tidy(name): _tidied(facet) for name, facet in options.facets.items()} | kept


def _tidied(facet: Facet) -> Facet:
    concepts = {tidy(name): list(map(tidy, terms)) for name, terms in facet.concepts.items()}
    return facet.model_copy(
        update={"concepts": concepts, "prompt": tidy(facet.prompt), "none": list(map(tidy, facet.none))}
    )


def texts_of(facet: Facet) -> list[str]:
    """List the texts for the encoder: a prompt for each term of each concept, then the "none of these" texts."""
    return [*(facet.prompt.replace("{}", term) for terms in facet.concepts.values() for term in terms), *facet.none]


def all_texts(options: Options) -> list[str]:
    """List every text for the encoder: those of each facet and then, with built-in facets, `OTHER_KINDS`."""
    texts = [text for facet in facets_for(options).values() for text in texts_of(facet)]
    return texts if options.encoder == DEMO else [*texts, *OTHER_KINDS]


def tag_names(options: Options) -> list[str]:
    return [*(name for facet in facets_for(options).values() for name in facet.concepts), *_PROPERTIES]
