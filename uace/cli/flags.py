"""Flags that several commands share, and the reading of options and rules."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer

from uace.cli.display import errors_as_json
from uace.errors import UaceError
from uace.saving import is_stream

DEFAULT_URL = "http://127.0.0.1:8000"


Url = Annotated[str, typer.Option(envvar="UACE_URL", help="The service's address. Put the API key in UACE_API_KEY.")]
OptionalUrl = Annotated[
    str | None, typer.Option(envvar="UACE_URL", help="A service's address. Without it, the job runs on this machine.")
]
ReportPath = Annotated[Path, typer.Option(dir_okay=False, help="Where to save the JSON report.")]
JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's id.", show_default=False)]
JobOrFile = Annotated[str, typer.Argument(metavar="JOB", help="A result file, or a job's id.", show_default=False)]
ResultPath = Annotated[
    Path | None,
    typer.Option(
        dir_okay=False,
        help="Where to save the whole result, for `uace gate`, `compare` and `report`.",
        show_default="result.uace beside the report, unless --url is given",
    ),
]
Json = Annotated[bool, typer.Option("--json", callback=errors_as_json, help="Print the result, or the error, as JSON.")]
Timeout = Annotated[float | None, typer.Option(min=0, help="Seconds to wait for the job.", show_default="no limit")]

Classes = Annotated[list[str] | None, typer.Option("--class", help="A class to report, by name or index. Repeatable.")]
ClassIndices = Annotated[
    list[int] | None, typer.Option(help="A class to report by index, if the names are numbers. Repeatable.")
]
Methods = Annotated[
    list[str] | None, typer.Option("--method", help="A method to report, such as uace or tcav. Repeatable.")
]
RulesJson = Annotated[str | None, typer.Option(help="The rules to judge the model by, as JSON or a JSON file.")]
Baseline = Annotated[
    str | None, typer.Option(help="The earlier result file or job that `unchanged` rules compare with.")
]


def read_json(argument: str, flag: str, code: str = "invalid_options") -> Any:
    inline = argument.lstrip()[:1] in ("{", "[", "")
    try:
        given = json.loads(argument if inline else Path(argument.removeprefix("@")).read_bytes())
        json.dumps(given, allow_nan=False)  # Python reads NaN and Infinity, which JSON does not have.
        return given
    except (ValueError, RecursionError) as error:
        raise UaceError(code, f"--{flag} is not valid JSON: {error}.") from error


def read_rules(argument: str, baseline: str | None) -> list[dict[str, Any]]:
    """Read `--rules`, as a list or as `{"rules": [...]}`, and give `baseline` to `unchanged` rules that name none."""
    given = read_json(argument, "rules", "invalid_rules")
    rules = given["rules"] if isinstance(given, dict) and given.keys() == {"rules"} else given
    if not rules or not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise UaceError("invalid_rules", '--rules must be {"rules": [...]}, with one rule or more.')
    if baseline and not any(rule.get("expect") == "unchanged" for rule in rules):
        raise UaceError("invalid_rules", "--baseline is for rules that expect `unchanged`, and there is none.")
    return [{"baseline": baseline} | rule if baseline and rule.get("expect") == "unchanged" else rule for rule in rules]


def read_edits(argument: str) -> Any:
    """Read `--edits`, as a list or as `{"edits": [...]}`."""
    given = read_json(argument, "edits", "invalid_edits")
    edits = given["edits"] if isinstance(given, dict) and given.keys() == {"edits"} else given
    if not edits or not isinstance(edits, list):
        raise UaceError("invalid_edits", '--edits must be {"edits": [...]}, with one edit or more.')
    return edits


def read_facets(argument: str) -> Any:
    """Read `--facets`, bare or as `{"facets": {...}}`."""
    given = read_json(argument, "facets")
    is_wrapped = isinstance(given, dict) and given.keys() == {"facets"} and isinstance(given["facets"], dict)
    facets = given["facets"] if is_wrapped else given
    if not facets or not isinstance(facets, dict):
        raise UaceError("invalid_options", '--facets must be like {"scanner": ["a grey strip", "a date stamp"]}.')
    return facets


def prepare_output(*paths: Path | None, result: Path | None = None) -> None:
    """Create the paths' folders, and raise now rather than after the job if a new file cannot be saved there.

    `result` is the path of a result file, which none of the other files may replace or look like.
    """
    for path in filter(None, paths):
        if path.suffix.lower() == ".uace" or (result and not is_stream(path) and path.resolve() == result.resolve()):
            detail = f"{path} is the name of a result file, and this output has another format. Choose another name."
            raise UaceError("invalid_parameter", detail)
    for path in filter(None, (*paths, result)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            path.open("ab").close()
        elif not path.exists():
            TemporaryFile(dir=path.parent).close()


def is_file(argument: str) -> bool:
    """Return whether the argument is a file's path rather than a job's id, which never has a dot or a slash."""
    return any(mark in argument for mark in "./\\") or Path(argument).is_file()


def refuse_files_as_baselines(baselines: Sequence[str | None]) -> None:
    if files := [baseline for baseline in baselines if baseline and is_file(baseline)]:
        detail = (
            f"A service cannot read the baseline file {files[0]!r}. Submit the job without that rule, and then run "
            "`uace gate ID --rules RULES --baseline FILE`, without --keep."
        )
        raise UaceError("invalid_rules", detail, "rules")
