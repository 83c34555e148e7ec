"""Matching labels and folder names to the model's classes. The order of the labels is never used."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from uace.errors import quote_some, suggest
from uace.names import tidy
from uace.results.classes import label_names

_WORDNET_ID = re.compile(r"n\d{8}")
# The second form is numpy.savetxt's.
_INDEX = re.compile(r"\d{1,9}(\.0*)?|\d(\.\d+)?[eE]\+?0?\d")
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}


class UnmatchedError(Exception):
    """Some labels match no class, or several. The message continues a sentence that starts with "The labels"."""


def _loose(name: str) -> str:
    return tidy(re.sub(r"_|(?<=\w)-(?=\w)", " ", name)).casefold()


def _unnumbered(name: str) -> str:
    return _loose(re.sub(r"^\d+[\s._-]+(?=\D)", "", name))


def by_name(
    labels: Collection[str], class_names: Sequence[str], wordnet: Callable[[], Mapping[str, int]] = dict
) -> dict[str, list[int]]:
    """Return the indices of the classes that each label could name.

    An exact match is tried first, then one that ignores case and `_`, then one that also ignores a leading number.
    `wordnet` maps WordNet ids to classes. It is called only if a label looks like such an id.
    """
    names, found = label_names(class_names), dict[str, list[int]]()
    # A leading number is dropped from the label or from the class name, never both: `3_star` is not `1_star`.
    for of_label, of_name in ((tidy, tidy), (_loose, _loose), (_unnumbered, _loose), (_loose, _unnumbered)):
        places = defaultdict(list)
        for index, name in enumerate(names):
            places[of_name(name)].append(index)
        # The number is also kept if it is the only difference between two labels.
        spelt = Counter(map(of_label, set(map(_loose, labels))))
        unmatched = (label for label in labels if not found.get(label))
        found |= {
            label: [] if of_label is _unnumbered and spelt[of_label(label)] > 1 else places.get(of_label(label), [])
            for label in unmatched
        }
    if ids := [label for label in labels if not found[label] and _WORDNET_ID.match(label)]:
        known = wordnet()
        found |= {label: [known[label[:9]]] for label in ids if label[:9] in known}
    # With one logit and two labels, if one label names the positive class, the other is the negative class.
    unknown = [label for label in labels if not found[label] and not _INDEX.fullmatch(label.removeprefix("-"))]
    if len(class_names) == 1 and len(labels) == 2 and len(unknown) == 1 and [1] in found.values():
        found[unknown[0]] = [0]
    return found


def match_labels(
    labels: Collection[str], class_names: Sequence[str], wordnet: Callable[[], Mapping[str, int]] = dict
) -> dict[str, int]:
    """Return the class index of each distinct label. A label is read as a class name first, then as an index."""
    names = label_names(class_names)
    found = by_name(labels, class_names, wordnet)
    numbers = {label: int(float(label)) for label in labels if _INDEX.fullmatch(label) and float(label).is_integer()}
    if len(class_names) == 1:
        numbers |= {label: _TRUTH[label.casefold()] for label in labels if label.casefold() in _TRUTH}
    is_one_too_high = max((number for label, number in numbers.items() if not found[label]), default=0) == len(names)
    if is_one_too_high and 0 not in numbers.values():
        raise UnmatchedError(
            f"seem to count from 1: they reach {len(names)}, and class indices start at 0. Subtract 1, or write the "
            "classes' names."
        )
    as_index = {label: [index] for label, index in numbers.items() if not found[label] and index < len(names)}
    if as_index and (both := [label for label, index in numbers.items() if found[label] not in ([], [index])]):
        raise UnmatchedError(
            f"mix names and indices: {quote_some(both)} names a class, and {quote_some(list(as_index))} does not. "
            "Write all as names."
        )
    return one_each(found | as_index, names)


def one_each(found: Mapping[str, Sequence[int]], names: Sequence[str]) -> dict[str, int]:
    """Return the class index of each label, or raise if a label matches no class or several."""
    if unknown := [label for label, indices in found.items() if not indices]:
        hint = suggest(unknown[0], names) or f" The model's classes are {quote_some(names)}."
        raise UnmatchedError(f"name no class of the model: {quote_some(unknown)}.{hint} Check `model.class_names`.")
    for label, indices in found.items():
        if len(indices) > 1:
            raise UnmatchedError(f"are ambiguous: classes {list(indices)} are all named {label!r}. Give indices.")
    return {label: indices[0] for label, indices in found.items()}
