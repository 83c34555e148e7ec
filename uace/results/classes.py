"""Resolving the class names and indices that a user gives, and naming a model's classes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from uace.contract.methods import MOST_NONLINEAR_CLASSES, NonlinearMethod
from uace.contract.model import ModelOptions
from uace.contract.options import Options
from uace.contract.report import Notice
from uace.contract.rules import ANY, Rule
from uace.errors import UaceError, suggest
from uace.limits import Limits


def find_class(wanted: str | int, names: dict[int, str], part: str) -> int:
    """Return the index of the one class with this name or index. Digits in a string are first taken as a name."""
    if isinstance(wanted, int):
        if wanted in names:
            return wanted
        detail = f"No class has the index {wanted}. Choose one of the {len(names):,} classes here."
        raise UaceError("unknown_class", detail, part)
    matches = [index for index, name in names.items() if name == wanted] or [
        index for index, name in names.items() if name.casefold() == wanted.strip().casefold()
    ]
    if len(matches) > 1:
        raise UaceError("ambiguous_class", f"Classes {matches[:20]} are all named {wanted!r}. Give an index.", part)
    if not matches and wanted.isdecimal() and len(wanted) < 10:
        return find_class(int(wanted), names, part)
    if not matches:
        hint = suggest(wanted, names.values()) or " Give an index or set `model.class_names`."
        raise UaceError("unknown_class", f"No class is named {wanted!r}.{hint}", part)
    return matches[0]


def _find_all(wanted: Sequence[str | int], names: dict[int, str]) -> set[int]:
    """Return the indices of many classes, without a search through all names for each."""
    namesakes: dict[str, dict[int, str]] = defaultdict(dict)
    for index, name in names.items():
        for key in (name, name.casefold()):
            namesakes[key][index] = name

    def likely(entry: str | int) -> dict[int, str]:
        if isinstance(entry, int):
            return names
        if found := namesakes.get(entry, {}) | namesakes.get(entry.strip().casefold(), {}):
            return found
        is_an_index = entry.isdecimal() and len(entry) < 10 and int(entry) in names
        return {int(entry): names[int(entry)]} if is_an_index else names

    return {find_class(entry, likely(entry), "options") for entry in dict.fromkeys(wanted)}


def find_classes(texts: Sequence[str], indices: Sequence[int], names: dict[int, str]) -> list[int]:
    """Return the sorted indices of the classes that a query's `class` and `class_index` name."""
    found = {_find_class(text, names) for text in texts}
    return sorted(found | {find_class(index, names, "class_index") for index in indices})


def _find_class(text: str, names: dict[int, str]) -> int:
    """Return the index of the class that a query's `class` names. Raise if digits could mean two classes.

    A query string has no types, so digits may be a name or an index.
    """
    index = find_class(text, names, "class")
    if text.isdecimal() and len(text) < 10 and int(text) in names and int(text) != index:
        detail = f"{text!r} is the name of class {index} and the index of another. Use `class_index`."
        raise UaceError("ambiguous_class", detail, "class")
    return index


def name_classes(model: ModelOptions, known_names: Sequence[str] | None, logits: int, target: str) -> list[str]:
    """Return a name for each logit: from the options, else `known_names`, else its index.

    Raise if the number of names, or `target`, does not suit the model.
    """
    names = list(model.class_names or known_names or map(str, range(logits)))
    if len(names) != logits:
        raise UaceError(
            "invalid_options",
            f"There are {len(names)} class names, but the model has {logits} logits. Set `model.class_names` to one "
            "name a logit, in the model's order; a one-logit model takes the name of its positive class.",
            "options",
        )
    if model.task == "multi_label" and target == "centred_logit":
        detail = (
            "A multi-label model decides each class alone, so its logits cannot be centred. Set `target` to `logit`."
        )
        raise UaceError("invalid_options", detail, "options")
    if logits == 1 and target == "centred_logit":
        detail = "A one-logit model's centred logit is always zero. Set `target` to `logit`."
        raise UaceError("invalid_options", detail, "options")
    return names


def unnamed_classes(model: ModelOptions, names: Sequence[str]) -> list[Notice]:
    if model.class_names or any(name not in (str(index), f"LABEL_{index}") for index, name in enumerate(names)):
        return []
    detail = "The model records no class names, so its classes are numbered. Set `model.class_names`, in its order."
    return [Notice(code="classes_unnamed", detail=detail)]


def label_names(class_names: Sequence[str]) -> list[str]:
    """Return each label's name. A binary model with one logit has two labels: 0 is "not <class>", and 1 the class."""
    if len(class_names) != 1:
        return list(class_names)
    return ["0", "1"] if class_names[0] == "0" else [f"not {class_names[0]}", class_names[0]]


def rule_classes(rule: Rule, reported: dict[int, str], logits: int | None) -> dict[int, str]:
    """Return the classes that a rule can be about. For `accurate`, a model with one logit has two classes."""
    if rule.expect != "accurate" or logits != 1:
        return reported
    if str(rule.class_).isdecimal():
        detail = (
            f"With one logit, {rule.class_} could be the logit's index or a label. Give `*`, or the class's name "
            "from `model.class_names`."
        )
        raise UaceError("ambiguous_class", detail, "rules")
    return dict(enumerate(label_names(list(reported.values()))))


def choose_classes(
    options: Options, known_names: Sequence[str] | None, logits: int, concepts: int, limits: Limits
) -> tuple[list[str], list[int]]:
    """Return every class's name, and the indices of the classes to report."""
    limits.check_limit("max_importances", logits * concepts, "importances (classes × concepts)", "concepts")
    names = name_classes(options.model, known_names, logits, options.target)
    by_index = dict(enumerate(names))
    reported = sorted(_find_all(options.classes, by_index)) if options.classes else list(by_index)
    nonlinear = [method for method in options.methods if method in get_args(NonlinearMethod)]
    if nonlinear and len(reported) > MOST_NONLINEAR_CLASSES:
        detail = f"`{nonlinear[0]}` fits a model for each class. Name {MOST_NONLINEAR_CLASSES} at most in `classes`."
        raise UaceError("invalid_options", detail, "options")
    for rule in options.gates:
        if rule.class_ is not None and rule.class_ != ANY:
            find_class(rule.class_, rule_classes(rule, {index: names[index] for index in reported}, logits), "options")
    return names, reported
