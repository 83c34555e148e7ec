"""The page of the HTTP routes, from the OpenAPI document."""

from collections.abc import Iterator
from typing import Any

from tools.reference.markdown import described, link, table
from tools.reference.schemas import Schemas, default_of


def page(api: dict[str, Any], schemas: Schemas) -> Iterator[str]:
    routes = {
        f"`{method.upper()} {path}`": route
        for path, methods in sorted(api["paths"].items(), key=lambda entry: not entry[0].startswith("/explanations"))
        for method, route in methods.items()
    }
    texts = {name: described(route.get("description"), f"The route {name}") for name, route in routes.items()}
    yield "# Routes"
    yield (
        "A running service describes the same routes at `/docs`, and as OpenAPI at `/openapi.json`. "
        "[Using the API](../api.md) has examples, and explains keys, retries and errors. "
        "In a path, `{id}` is the id of a job or of an artifact."
    )
    yield table(["Route", "Purpose"], [[link(name), text.partition("\n\n")[0]] for name, text in texts.items()])
    for name, route in routes.items():
        yield f"## {name}"
        yield texts[name]
        yield table(["Name", "In", "Type", "Default", "Meaning"], _inputs(name, route, schemas))
        yield _answers(route["responses"], schemas)


def _inputs(name: str, route: dict[str, Any], schemas: Schemas) -> Iterator[list[str]]:
    for parameter in route.get("parameters", []):
        if parameter["in"] != "path":
            key, schema = parameter["name"], parameter["schema"]
            kind = schemas.type_of(schema)
            default = default_of(schema, is_required=parameter.get("required", False))
            yield [f"`{key}`", parameter["in"], kind, default, described(parameter.get("description"), f"{name} {key}")]
    for media_type, body in route.get("requestBody", {}).get("content", {}).items():
        if media_type == "application/json":
            yield ["", "body", schemas.type_of(body["schema"]), "required", "JSON."]
        for key, part in body["schema"].get("properties", {}).items():
            default = default_of(part, is_required=key in body["schema"]["required"])
            yield [f"`{key}`", "form", schemas.type_of(part), default, described(part.get("description"), key)]


def _answers(responses: dict[str, Any], schemas: Schemas) -> str:
    success, *errors = sorted(responses)
    content = responses[success].get("content", {})
    schema = content.get("application/json", {}).get("schema")
    body = schemas.type_of(schema) if schema else ", ".join(f"`{kind}`" for kind in content) or "no body"
    return f"Answers {success} with {body}." + (f" [Errors](codes.md#errors): {', '.join(errors)}." if errors else "")
