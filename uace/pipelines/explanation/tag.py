"""The stage that starts an audit: tag each image by the vocabulary, the properties of its pixels and its metadata."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from uace.audit.vocabulary import PROPERTIES, facets_for, tag_names, texts_of
from uace.contract.discovery import Facet
from uace.contract.options import Options
from uace.gates.judges import SEND_LABELS
from uace.names import place_of
from uace.networks.cache import digest
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.metadata import metadata_tags
from uace.results.presence import present_by_score
from uace.results.records import ANNOTATIONS, ImageTag, Searched
from uace.stats.columns import Floats, Indices
from uace.stats.look_alikes import look_alikes
from uace.stats.separation import present_by_annotation
from uace.stats.tagging import Cuts, tag_by_words

_Column = tuple[ImageTag, Floats]
_UNSUITED = (
    "The built-in concepts describe everyday photographs, and to the encoder these images look like scans or other "
    "specialised images. Send terms from your own field as `facets`, or `annotations`."
)


def tag(measured: Measurements, options: Options) -> Measurements:
    if not options.discover:
        return measured
    rows = measured.rows
    labels = measured.labels
    facets = facets_for(options)
    if labels is None or rows.properties is None:
        gap = (
            "Without labels, the audit cannot separate what the model relies on from what is only correlated with a "
            "class. So it did not test concepts, look for groups with low accuracy, or measure lost accuracy. "
            f"{SEND_LABELS}."
        )
        # Only the tags' names are stored, so that a rule on one can answer that it needs labels.
        names = [*tag_names(options), *measured.metadata.concepts]
        tags = [ImageTag(name=name, facet="", context=False, is_seen=False) for name in names]
        return replace(measured, searched=Searched(terms=0, tags=tags, edits={}, gaps=[gap]))
    cuts = Cuts.of(rows.properties, labels)
    # A property is context only if it splits the images in two. Otherwise it may be the subject's: crows are dark.
    columns = [
        (known.model_copy(update={"is_seen": bool(is_seen), "context": bool(is_seen)}), scores)
        for known, is_seen, scores in zip(PROPERTIES, cuts.are_two_groups, cuts.scores.T, strict=True)
    ]
    gaps = []
    if rows.terms is not None:
        of_facets, of_other_kinds = np.hsplit(rows.terms, [sum(len(texts_of(facet)) for facet in facets.values())])
        columns += _by_words(of_facets, facets, labels, measured)
        if np.mean(of_other_kinds.max(axis=1, initial=-1) > of_facets.max(axis=1)) > 0.5:
            gaps.append(_UNSUITED)
    given, left_out = metadata_tags(measured.metadata, measured)
    taken = {entry.name.casefold() for entry, _ in given}
    columns = [column for column in _with_annotations(columns, measured) if column[0].name.casefold() not in taken]
    columns += given
    terms = sum(facet.terms for facet in facets.values())
    tags = [entry for entry, _ in columns]
    searched = Searched(terms=terms, tags=tags, edits={}, gaps=gaps + left_out, suits_the_images=not gaps)
    scores = np.column_stack([column for _, column in columns])
    groups = {}
    if rows.embeddings is not None:
        # Metadata gets no such check. A site's images look alike, and a score that follows the site is a finding.
        context = [at for at, entry in enumerate(tags) if entry.context and entry.is_seen and not entry.column]
        found = look_alikes(rows.embeddings.astype(float), present_by_score(scores[:, context]), labels)
        groups = dict(zip(context, found.T, strict=True))
    rows = replace(rows, terms=None, embeddings=None)
    return replace(measured, searched=searched, tag_scores=scores, look_alikes=groups, rows=rows)


def _by_words(
    terms: NDArray[np.float32], facets: dict[str, Facet], labels: Indices, measured: Measurements
) -> Iterator[_Column]:
    # The similarity of a concept, or of "none of these", is the highest among its texts.
    sizes = [[*map(len, facet.concepts.values()), len(facet.none)] for facet in facets.values()]
    best = np.maximum.reduceat(terms, np.cumsum([0, *np.concatenate(sizes)])[:-1], axis=1).astype(float)
    scores, are_seen = tag_by_words(np.split(best, np.cumsum([len(of) for of in sizes])[:-1], axis=1), labels)
    concepts = [(facet, name) for facet in facets for name in facets[facet].concepts]
    subjects = _heads(measured.class_names[at] for at in measured.reported)
    encoder = measured.origin.encoder
    assert encoder
    digests = {
        name: digest(f"{encoder.weights_sha256}{texts_of(facet)}".encode()).hex()[:16] for name, facet in facets.items()
    }
    for (facet, name), is_seen, column in zip(concepts, are_seen, scores.T, strict=True):
        # A companion that names one of the model's classes, such as "cat", is not context.
        names_a_class = facet == "companions" and bool(subjects & _heads([name, *facets[facet].concepts[name]]))
        context = facets[facet].context and not names_a_class
        yield ImageTag(name=name, facet=facet, context=context, definition=digests[facet], is_seen=is_seen), column


def _heads(phrases: Iterable[str]) -> set[str]:
    """Return each phrase's last word, without a plural's s."""
    return {word.removesuffix("s") for phrase in phrases for word in re.findall(r"[^\W_]+", phrase.casefold())[-1:]}


def _with_annotations(columns: list[_Column], measured: Measurements) -> list[_Column]:
    """Add the annotated concepts. Each replaces any tag of the same name, and keeps that tag's facet."""
    columns = list(columns)
    annotations = measured.rows.annotations
    of_metadata = {name.casefold() for name in measured.metadata.concepts}
    for position, values in zip(measured.annotated, [] if annotations is None else annotations.T, strict=True):
        name = measured.concepts[position]
        if name.casefold() in of_metadata:
            continue
        annotated = ImageTag(name=name, facet=ANNOTATIONS, context=False, definition=ANNOTATIONS, is_seen=True)
        if (place := place_of(name, [entry.name for entry, _ in columns])) is not None:
            replaced, _ = columns.pop(place)
            annotated = annotated.model_copy(update={"facet": replaced.facet, "context": replaced.context})
        columns.append((annotated, np.where(present_by_annotation(values), 0.5, -0.5)))
    return columns
