"""The page of the `UACE_*` environment variables, from their Pydantic fields."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ByteSize, SecretStr
from pydantic.fields import FieldInfo

from tools.reference.markdown import described, literal, table
from uace.limits import Limits
from uace.settings import Settings
from uace_service.settings import ServiceSettings


def page() -> Iterator[str]:
    sections = {
        "Running jobs": [name for name in Settings.model_fields if name not in Limits.model_fields],
        "Limits on a job": list(Limits.model_fields),
        "The service": [name for name in ServiceSettings.model_fields if name not in Settings.model_fields],
    }
    yield "# Settings"
    yield (
        "Settings are environment variables. The first two tables apply to local runs too. Give a service's API and "
        "its workers the same values, apart from the role and the device. Write sizes like `500MB` or `2GiB`."
    )
    yield "A client reads only `UACE_API_KEY` and, on the command line, the service's address in `UACE_URL`."
    for title, names in sections.items():
        yield f"## {title}"
        yield table(
            ["Variable", "Default", "Meaning"], [_row(name, ServiceSettings.model_fields[name]) for name in names]
        )


def _row(name: str, field: FieldInfo) -> list[str]:
    match field.default:
        case ByteSize() as size:
            default = literal(size.human_readable(decimal=True).replace(".0", ""))
        case Path() as path:
            default = literal(str(path))
        case None | "" | [] | dict() | SecretStr():
            default = ""
        case value:
            default = literal(value)
    return [f"`UACE_{name.upper()}`", default, described(field.description, f"The setting {name}")]
