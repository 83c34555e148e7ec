"""The pages of the options and of the answers, from the JSON schemas in the OpenAPI document."""

import re
from collections.abc import Iterator
from typing import Any

from tools.reference.markdown import described, link, literal, table

Schema = dict[str, Any]
_OPTIONS = ["Options", "AttributionOptions", "GateRequest"]
_ANSWERS = ["Report", "Gate", "Comparison", "AttributionReport", "ImageConcepts", "Job", "Problem"]
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


class Schemas:
    def __init__(self, schemas: dict[str, Schema]) -> None:
        self._schemas = schemas
        self._options = self._reachable(_OPTIONS)
        self._answers = self._reachable(_ANSWERS)
        self._others = [name for name in schemas if name not in self._options + self._answers]

    def _reachable(self, roots: list[str]) -> list[str]:
        """List these schemas, each followed by those that it refers to."""
        found: list[str] = []

        def visit(node: Any) -> None:
            if isinstance(node, dict) and "$ref" in node:
                if (name := _name(node)) not in found + roots:
                    found.append(name)
                    visit(self._schemas[name])
            elif isinstance(node, dict | list):
                for child in node.values() if isinstance(node, dict) else node:
                    visit(child)

        for root in roots:
            found.append(root)
            visit(self._schemas[root])
        return found

    def link(self, name: str) -> str:
        return link(name, "options.md" if name in self._options else "report.md")

    def type_of(self, schema: Schema) -> str:
        """Describe a type in words, such as "list of up to 20 strings"."""
        match schema:
            case {"$ref": _}:
                return self.link(_name(schema))
            case {"anyOf": choices}:
                return " or ".join(self.type_of(choice) for choice in choices if choice.get("type") != "null")
            case {"const": value}:
                return literal(value)
            case {"enum": values}:
                return ", ".join(map(literal, values))
            case {"prefixItems": items}:
                return f"list of {len(items)} {self._plural(items[0])}"
            case {"items": item, "maxItems": most}:
                return f"list of up to {most:,} {self._plural(item)}"
            case {"items": item}:
                return f"list of {self._plural(item)}"
            case {"additionalProperties": dict(value)}:
                return f"object of {self._plural(value)}"
            case {"patternProperties": values}:
                return f"object of {self._plural(*values.values())}"
            case {"format": "date-time"}:
                return "date and time"
            case {"format": "binary"}:
                return "file"
        bounds = ", ".join(f"{sign} {schema[key]:,.10g}" for key, sign in _BOUNDS.items() if key in schema)
        return schema.get("type", "any") + (f" ({bounds})" if bounds else "")

    def _plural(self, schema: Schema) -> str:
        return re.sub(r"(^|or )(string|integer|number|list|object)\b", r"\1\2s", self.type_of(schema))

    def _sections(self, names: list[str], *, with_defaults: bool) -> Iterator[str]:
        for name in names:
            schema = self._schemas[name]
            rows = [
                [
                    f"`{key}`",
                    self.type_of(field),
                    default_of(field, is_required=key in schema.get("required", [])) if with_defaults else "",
                    described(field.get("description"), f"The field {name}.{key}"),
                ]
                for key, field in schema["properties"].items()
            ]
            yield f"## {name}" if name in _OPTIONS + _ANSWERS else f"### {name}"
            yield schema.get("description", "")
            yield table(["Key", "Type", "Default", "Meaning"], rows)

    def options_page(self) -> Iterator[str]:
        yield "# Job options"
        yield (
            "A job's options are one JSON object. Send it as the part `options`, as `--options` on the command line, "
            "or as `options=` in Python. An unknown key is an error."
        )
        yield '```json\n{"name": "nightly", "model": {"architecture": "timm:resnet18", "class_names": ["a", "b"]}}\n```'
        yield f"Start at {link('Options')}, or at {link('AttributionOptions')} for an attribution."
        yield from self._sections(self._options, with_defaults=True)

    def report_page(self) -> Iterator[str]:
        yield "# Reports and other answers"
        yield (
            "These are the fields of the JSON that uace returns. In Python they are attributes of the same names. "
            "[The numbers](../numbers.md) explains how to read a report."
        )
        yield "A later release may add fields and codes, so ignore those that you do not know. No number is NaN."
        yield " · ".join(map(link, _ANSWERS))
        yield from self._sections(self._answers, with_defaults=False)
        yield "## Other answers"
        yield from self._sections(self._others, with_defaults=False)


def default_of(schema: Schema, *, is_required: bool) -> str:
    """Show a default, unless it is empty or is an object whose keys have their own defaults."""
    default = schema.get("default")
    if is_required:
        return "required"
    return "" if default is None or default == [] or isinstance(default, dict) else literal(default)


def _name(reference: Schema) -> str:
    return reference["$ref"].rpartition("/")[2]
