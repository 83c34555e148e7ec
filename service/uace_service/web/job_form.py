"""Between the form that starts a job, and the job's options."""

import io
import json
from collections.abc import Collection, Mapping
from typing import Any, BinaryIO

from uace.class_names import parse_class_names
from uace.contract.options import JobOptions, Options
from uace.contract.parts import Part
from uace.errors import UaceError


def fields_of(options: JobOptions, inputs: Mapping[str, str]) -> dict[str, str]:
    """Fill the form from an earlier job. What has no field of its own goes into `options`."""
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
    if rest.get("concept_source") == "clip":
        del rest["concept_source"]
    rest |= {"model": model} if model else {}
    return fields | {"options": json.dumps(rest, indent=1, ensure_ascii=False) if rest else ""} | dict(inputs)


def request_of(
    fields: Mapping[str, str], kind: type[JobOptions], parts: Collection[Part]
) -> tuple[JobOptions, dict[Part, BinaryIO]]:
    """Return the options, whose `inputs` name the files that were sent beforehand, and any typed concept list."""
    typed = {name: value.strip() for name, value in fields.items() if value.strip()}
    given: dict[str, Any] = kind.parse(typed.get("options", "{}")).model_dump(exclude_unset=True)
    model = given.setdefault("model", {})
    model |= {"architecture": typed["architecture"]} if "architecture" in typed else {}
    model |= (
        {"class_names": parse_class_names(typed["class_names"], "The list of class names")}
        if "class_names" in typed
        else {}
    )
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
