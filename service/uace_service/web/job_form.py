"""Converting between the fields of the new-job form and a job's options."""

import io
import json
import re
from collections.abc import Collection, Mapping
from typing import Any, BinaryIO

from uace.class_names import parse_class_names
from uace.contract.options import JobOptions, Options
from uace.contract.parts import Part
from uace.errors import UaceError

# The keys of `model.preprocess` that have a field of their own, under the same name.
_WORDS = ("crop_mode", "interpolation")
_NUMBERS = ("size", "crop_pct", "mean", "std")


def fields_of(options: JobOptions, inputs: Mapping[Part, str]) -> dict[str, str]:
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
    fields["options"] = json.dumps(rest, indent=1, ensure_ascii=False) if rest else ""
    fields.update(inputs.items())
    return fields


def request_of(
    fields: Mapping[str, str], kind: type[JobOptions], parts: Collection[Part]
) -> tuple[JobOptions, dict[Part, BinaryIO]]:
    """Parse the form into options, whose `inputs` name files uploaded earlier, and a file of any typed concepts."""
    typed = {name: value.strip() for name, value in fields.items() if value.strip()}
    given: dict[str, Any] = kind.parse(typed.get("options", "{}")).model_dump(exclude_unset=True)
    model = given.setdefault("model", {})
    if "architecture" in typed:
        model["architecture"] = typed["architecture"]
    if "class_names" in typed:
        model["class_names"] = parse_class_names(typed["class_names"], "The list of class names")
    if preprocess := _preprocess(typed, model.get("preprocess")):
        model["preprocess"] = preprocess
    given |= {name: typed[name] for name in ("name", "encoder") if name in typed}
    tags = (line.partition("=") for line in typed.get("tags", "").splitlines() if line.strip())
    given["tags"] = given.get("tags", {}) | {key.strip(): value.strip() for key, _, value in tags}
    given["inputs"] = given.get("inputs", {}) | {part: typed[part] for part in parts if part in typed}
    if "purpose" in typed:
        given["discover"] = typed["purpose"] == "audit"
    if "concept_lines" not in typed:
        return kind.parse(given), {}
    if "concepts" in typed:
        raise UaceError("conflicting_parts", "Type the concepts or choose a file of them, not both.", "concepts")
    return kind.parse(given), {"concepts": io.BytesIO(typed["concept_lines"].encode())}


def _preprocess(typed: Mapping[str, str], in_options: Any) -> Any:
    """Return `model.preprocess` from its form fields, which override the values in the form's JSON options."""
    stated: dict[str, Any] = dict(in_options) if isinstance(in_options, dict) else {}
    stated |= {key: typed[key] for key in _WORDS if key in typed}
    for key in _NUMBERS:
        if key in typed:
            numbers = _numbers(key, typed[key])
            stated[key] = numbers[0] if len(numbers) == 1 and key in ("size", "crop_pct") else numbers
    if "architecture" not in (typed.get("preprocess"), in_options):
        return stated
    if stated:
        detail = "For `model.preprocess`, choose the architecture's own or fill in values, not both."
        raise UaceError("invalid_options", detail, "options")
    return "architecture"


def _numbers(key: str, text: str) -> list[float]:
    """Read numbers as they are pasted from code, such as `[0.5, 0.5, 0.5]` or `224 x 320`."""
    try:
        return [float(word) for word in re.split(r"[\s,x×]+", text.strip("[]() "))]
    except ValueError as error:
        detail = f"`model.preprocess.{key}` takes numbers with commas between them, not {text[:60]!r}."
        raise UaceError("invalid_options", detail, "options") from error
