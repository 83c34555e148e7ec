"""Converting between the fields of the new-job form and a job's options.

Each field states one option. An option may also be in the form's JSON, but then both must agree.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from uace.class_names import parse_class_names
from uace.contract.discovery import Facets
from uace.contract.edits import Edits
from uace.contract.options import MOST_TAGS, JobOptions, Options
from uace.contract.parsing import check_json, parse
from uace.contract.parts import Part
from uace.contract.rules import Rules
from uace.errors import UaceError

# The keys of `model.preprocess` that have a field of their own, under the same name.
_WORDS = ("crop_mode", "interpolation")
_NUMBERS = ("size", "crop_pct", "mean", "std")
# The fields that take JSON, as the command line's flags of the same names do, with each one's option and its type.
_JSON_FIELDS: dict[str, tuple[str, Any]] = {
    "rules": ("gates", Rules),
    "edits": ("edits", Edits),
    "facets": ("facets", Facets),
}
# The value of each option that a field states, by the field's name and then the option's path.
_Stated = dict[tuple[str, ...], Any]


def fields_of(options: JobOptions) -> dict[str, str]:
    """Return the form's fields for an earlier job. Options with no field of their own go in `options`, as JSON."""
    rest = options.model_dump(mode="json", exclude_defaults=True, exclude={"inputs", "webhook", "encoder"})
    model = rest.pop("model", {})
    fields = {
        "name": rest.pop("name", ""),
        "tags": "\n".join(f"{key}={value}" for key, value in rest.pop("tags", {}).items()),
        "architecture": model.pop("architecture", ""),
        "class_names": json.dumps(model.pop("class_names"), ensure_ascii=False) if "class_names" in model else "",
        "purpose": "audit" if rest.pop("discover", False) else "explanation",
        "encoder": options.encoder if isinstance(options, Options) else "",
    }
    preprocess = model.pop("preprocess", {})
    if preprocess == "architecture":
        fields["preprocess"] = preprocess
    else:
        for key in (*_WORDS, *_NUMBERS):
            value = preprocess.pop(key, "")
            fields[key] = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        if preprocess:
            model["preprocess"] = preprocess
    if rest.get("concept_source") == "clip":
        del rest["concept_source"]
    if model:
        rest["model"] = model
    for field, (option, _) in _JSON_FIELDS.items():
        fields[field] = _as_text(rest.pop(option, None))
    fields["options"] = _as_text(rest)
    return fields


def _as_text(value: Any) -> str:
    """Write JSON for a text box. A list, such as the rules, has one entry a line."""
    if not value:
        return ""
    if isinstance(value, list):
        return "[" + ",\n ".join(json.dumps(entry, ensure_ascii=False) for entry in value) + "]"
    return json.dumps(value, indent=1, ensure_ascii=False)


def options_of(fields: Mapping[str, str], kind: type[JobOptions], parts: Collection[Part]) -> JobOptions:
    """Parse the form into options, whose `inputs` name the files that the page has uploaded."""
    typed = {name: value.strip() for name, value in fields.items() if value.strip()}
    given = _read_json(typed.get("options", "{}"), "options")
    if not isinstance(given, dict):
        raise UaceError("invalid_options", 'The options must be a JSON object, such as {"seed": 1}.', "options")
    if "gates" in given:
        given["gates"] = _unwrapped(given["gates"], "rules")
    for (field, *path), value in _stated(typed, parts).items():
        _put(given, path, value, field)
    return kind.parse(json.dumps(given))


def _stated(typed: Mapping[str, str], parts: Collection[Part]) -> _Stated:
    stated: _Stated = {(name, name): typed[name] for name in ("name", "encoder") if name in typed}
    stated |= {(part, "inputs", part): typed[part] for part in parts if part in typed}
    stated |= {("tags", "tags", key): value for key, value in _tags(typed.get("tags", "")).items()}
    stated |= _preprocess(typed)
    if "purpose" in typed:
        stated["purpose", "discover"] = typed["purpose"] == "audit"
    if "architecture" in typed:
        stated["architecture", "model", "architecture"] = typed["architecture"]
    if "class_names" in typed:
        names = parse_class_names(typed["class_names"], "The list of class names")
        stated["class_names", "model", "class_names"] = names
    for field, (option, option_type) in _JSON_FIELDS.items():
        if field in typed:
            stated[field, option] = _checked_json(typed[field], field, option_type)
    return stated


def _put(options: dict[str, Any], path: list[str], value: Any, field: str) -> None:
    """Set the option at this path, or raise if the JSON options say something else about it."""
    holder = options
    for depth, key in enumerate(path, 1):
        is_last = depth == len(path)
        if holder.get(key) in (None, [], {}):
            holder[key] = value if is_last else {}
        agrees = holder[key] == value if is_last else isinstance(holder[key], dict)
        if not agrees:
            detail = (
                f"The form sets `{'.'.join(path)}` to {_brief(value)}, but the options set `{'.'.join(path[:depth])}` "
                f"to {_brief(holder[key])}. Change one of them, or remove it."
            )
            raise UaceError("conflicting_parts", detail, field)
        holder = holder[key]


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:80]}…"


def _read_json(text: str, field: str) -> Any:
    check_json(text, "invalid_options", field)
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UaceError("invalid_options", f"The {field} are not valid JSON: {error}.", field) from error


def _unwrapped(given: Any, key: str) -> Any:
    """Return the value of a file such as `{"edits": [...]}`, or the bare value as it is."""
    return given[key] if isinstance(given, dict) and given.keys() == {key} else given


def _checked_json(text: str, field: str, option_type: Any) -> Any:
    """Read a field's JSON. It is validated on its own, so that an error can be shown beside the field."""
    given = _unwrapped(_read_json(text, field), field)
    try:
        parse(option_type, json.dumps(given), field)
    except UaceError as error:
        raise UaceError("invalid_options", error.detail, field) from error
    return given


def _tags(text: str) -> dict[str, str]:
    tags: dict[str, str] = {}
    for line in filter(str.strip, text.splitlines()):
        key, _, value = map(str.strip, line.partition("="))
        if tags.setdefault(key, value) != value:
            detail = f"The tag {key[:100]!r} is given twice, and a job has one value for it."
            raise UaceError("invalid_options", detail, "tags")
        if len(tags) > MOST_TAGS:
            raise UaceError("invalid_options", f"A job can have {MOST_TAGS} tags at most.", "tags")
    return tags


def _preprocess(typed: Mapping[str, str]) -> _Stated:
    values: dict[str, Any] = {key: typed[key] for key in _WORDS if key in typed}
    for key in _NUMBERS:
        if key in typed:
            numbers = _numbers(key, typed[key])
            values[key] = numbers[0] if len(numbers) == 1 and key in ("size", "crop_pct") else numbers
    if "preprocess" not in typed:
        return {("preprocess", "model", "preprocess", key): value for key, value in values.items()}
    if values:
        detail = "Choose the architecture's own preprocessing or fill in values, not both."
        raise UaceError("invalid_options", detail, "preprocess")
    return {("preprocess", "model", "preprocess"): "architecture"}


def _numbers(key: str, text: str) -> list[float]:
    """Read numbers as they are pasted from code, such as `[0.5, 0.5, 0.5]` or `224 x 320`."""
    try:
        return [float(word) for word in re.split(r"[\s,x×]+", text.strip("[]() "))]
    except ValueError as error:
        detail = f"`{key}` takes numbers with commas between them, not {text[:60]!r}."
        raise UaceError("invalid_options", detail, "preprocess") from error
