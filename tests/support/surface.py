"""Every name that a program may be written against, one a line. Run in a release, it writes that release's fixture."""

import inspect
import json

import typer
from pydantic import BaseModel

import uace
from uace.cli import app as cli


def _fields(schema, schemas, path, seen=()):
    """Each field's path, with its default, and each value of an enumeration."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in seen:
            yield from _fields(schemas[name], schemas, path, (*seen, name))
        return
    yield from (f"{path} = {value}" for value in schema.get("enum", []))
    for key, field in schema.get("properties", {}).items():
        plain_default = "default" in field and not isinstance(field["default"], dict)
        yield f"{path}.{key}" + (f" defaults to {json.dumps(field['default'])}" if plain_default else "")
        yield from _fields(field, schemas, f"{path}.{key}", seen)
    inner = [schema.get(key) for key in ("items", "additionalProperties", "propertyNames")]
    for nested in (*schema.get("anyOf", []), *inner):
        if isinstance(nested, dict):
            yield from _fields(nested, schemas, path, seen)


def _routes(document):
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            route = f"{verb.upper()} {path}"
            yield f"{route} is {operation['operationId']}"
            parameters = {parameter["name"]: parameter["schema"] for parameter in operation.get("parameters", [])}
            yield from _fields({"properties": parameters}, schemas, f"{route} parameters")
            bodies = {"body": operation.get("requestBody", {})} | operation["responses"]
            for status, body in bodies.items():
                yield f"{route} {status}"
                for content in body.get("content", {}).values() if status == "body" or status < "300" else ():
                    yield from _fields(content.get("schema", {}), schemas, f"{route} {status}")


def _commands(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in parameter.opts)
        yield from [f"{path} reads {parameter.envvar}"] if parameter.envvar else []
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _parameters(function, path):
    for at, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind == parameter.VAR_KEYWORD:
            (typed,) = parameter.annotation.__args__
            yield from (f"{path}({key}=)" for key in typed.__annotations__)
        else:
            yield f"{path}({name}=)"
            yield from [f"{path} takes {name} at {at}"] if parameter.kind != parameter.KEYWORD_ONLY else []


def _exports():
    for name in uace.__all__:
        yield f"uace.{name}"
        export = getattr(uace, name)
        if inspect.isfunction(export):
            yield from _parameters(export, f"uace.{name}")
        elif inspect.isclass(export):
            yield from (
                f"uace.{name}.{field}" for field in (export.model_fields if issubclass(export, BaseModel) else ())
            )
            for key, member in inspect.getmembers(export, inspect.isfunction):
                if member.__module__.startswith("uace") and (key == "__init__" or not key.startswith("_")):
                    yield from _parameters(member, f"uace.{name}.{key}")


def surface(openapi, settings):
    """From the service's OpenAPI document and its class of settings."""
    variables = (f"UACE_{name.upper()} defaults to {field.default!r}" for name, field in settings.model_fields.items())
    return sorted({*_routes(openapi), *_commands(typer.main.get_command(cli), "uace"), *variables, *_exports()})
