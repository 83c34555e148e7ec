"""Flags that several commands share, and the reading of options and rules."""

import json
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, Literal, TypeVar

import typer

from uace.cli.class_names import read_class_names
from uace.cli.display import errors_as_json
from uace.contract.options import JobOptions
from uace.errors import UaceError

_Options = TypeVar("_Options", bound=JobOptions)
DEFAULT_URL = "http://127.0.0.1:8000"


def _input(description: str, *, folder: bool = False) -> Any:
    return typer.Option(exists=True, dir_okay=folder, help=description, show_default=False)


Url = Annotated[str, typer.Option(envvar="UACE_URL", help="The service. UACE_API_KEY holds the key.")]
JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's id.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", callback=errors_as_json, help="Print the answer, or the error, as JSON.")]
Timeout = Annotated[float | None, typer.Option(min=0, help="Seconds to wait for the job.", show_default="no limit")]

Concepts = Annotated[Path | None, _input("The concept list: text, CSV or JSON.")]
Model = Annotated[Path | None, _input("A checkpoint, or a model's folder.", folder=True)]
Dataset = Annotated[Path | None, _input("A folder, zip or tar of probe images.", folder=True)]
Annotations = Annotated[Path | None, _input("A CSV of concept labels for each image.")]
Activations = Annotated[Path | None, _input("An .npz of features and logits, instead of --model.")]
Examples = Annotated[Path | None, _input("Example images, in one folder a concept.", folder=True)]
Architecture = Annotated[str | None, typer.Option(help="Such as timm:resnet18.a1_in1k.")]
Source = Annotated[Literal["clip", "annotations"] | None, typer.Option(help="Where concept values come from.")]
Encoder = Annotated[str | None, typer.Option(help="A name from `uace encoders`, such as siglip-b-16.")]
ClassNames = Annotated[
    str | None, typer.Option(help="The model's classes, in order: cat,dog or a file with one a line, or JSON.")
]
Classes = Annotated[list[str] | None, typer.Option("--class", help="A name, or else an index. Repeatable.")]
ClassIndices = Annotated[list[int] | None, typer.Option(help="For names that are numbers. Repeatable.")]
Methods = Annotated[list[str] | None, typer.Option("--method", help="Repeatable.")]
OptionsJson = Annotated[str | None, typer.Option(help="JSON, or a file of it. Flags override it.")]
RulesJson = Annotated[str | None, typer.Option(help="A gate's rules: JSON, or a file of it.")]
Baseline = Annotated[str | None, typer.Option(help="A job's id, for `unchanged` rules that name none.")]


def read_json(argument: str, flag: str) -> Any:
    inline = argument.lstrip()[:1] in ("{", "[", "")
    try:
        return json.loads(argument if inline else Path(argument.removeprefix("@")).read_bytes())
    except ValueError as error:
        raise UaceError(f"invalid_{flag}", f"--{flag} is not valid JSON: {error}.") from error


def read_rules(argument: str, baseline: str | None) -> list[dict[str, Any]]:
    """A list of rules, or the body that the route takes."""
    given = read_json(argument, "rules")
    rules = given["rules"] if isinstance(given, dict) and given.keys() == {"rules"} else given
    if not rules or not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise UaceError("invalid_rules", '--rules must be {"rules": [...]}, with one rule or more.')
    if baseline and not any(rule.get("expect") == "unchanged" for rule in rules):
        raise UaceError("invalid_rules", "--baseline is for rules that expect `unchanged`, and there is none.")
    return [{"baseline": baseline} | rule if baseline and rule.get("expect") == "unchanged" else rule for rule in rules]


def read_options(
    kind: type[_Options], argument: str | None, architecture: str | None, class_names: str | None, **flags: Any
) -> _Options:
    """The flags that were given override the JSON, but add to its tags."""
    given = kind.parse(read_json(argument, "options")).model_dump(exclude_unset=True) if argument is not None else {}
    model = {"architecture": architecture, "class_names": class_names is not None and read_class_names(class_names)}
    flags["model"] = given.get("model", {}) | {key: value for key, value in model.items() if value}
    flags["tags"] = given.get("tags", {}) | flags.get("tags", {})
    return kind.parse(given | {key: value for key, value in flags.items() if value})


def prepare_output(*paths: Path | None) -> None:
    """Find out now, not after the job, that a file cannot be saved."""
    for path in filter(None, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            TemporaryFile(dir=path.parent).close()
