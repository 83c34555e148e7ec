"""`uace explain`: one job from start to finish."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, Literal

import typer

from uace.cli.display import follow, messages, show_report
from uace.cli.processes import throwaway
from uace.client import Client
from uace.contract.options import Options
from uace.contract.report import Report
from uace.errors import UaceError

commands = typer.Typer()
# Past this many importances, the saved report keeps the strongest of each class.
_WHOLE_REPORT_LIMIT = 1_000_000


def _file(description: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, help=description, show_default=False)


@commands.command()
def explain(
    concepts: Annotated[Path, _file("The concept list: text, CSV or JSON.")],
    model: Annotated[Path | None, _file("A checkpoint.")] = None,
    dataset: Annotated[Path | None, _file("A zip or tar of probe images.")] = None,
    annotations: Annotated[Path | None, _file("A CSV of concept labels for each image.")] = None,
    activations: Annotated[Path | None, _file("An .npz of features and logits, instead of --model.")] = None,
    examples: Annotated[Path | None, _file("A zip of example images, in one folder a concept.")] = None,
    architecture: Annotated[str | None, typer.Option(help="Such as timm:resnet18.a1_in1k.")] = None,
    concept_source: Annotated[
        Literal["clip", "annotations"] | None, typer.Option(help="Where concept values come from.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(help="A name from the service's list.")] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="A name, or else an index. Repeatable.")] = None,
    class_index: Annotated[list[int] | None, typer.Option(help="For names that are numbers. Repeatable.")] = None,
    methods: Annotated[list[str] | None, typer.Option("--method", help="Repeatable.", show_default="uace")] = None,
    options: Annotated[str | None, typer.Option(help="JSON, or a file of it. Flags override it.")] = None,
    url: Annotated[
        str | None, typer.Option(envvar="UACE_URL", help="Without it, a service is started for this run.")
    ] = None,
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the report.")] = Path("report.json"),
    top: Annotated[int, typer.Option(min=1, help="How many concepts to print for each class.")] = 5,
) -> None:
    """Explain a model: submit, wait, print each class's strongest concepts and save the report."""
    given = _read_options(options)
    flags = {
        "concept_source": concept_source,
        "encoder": encoder,
        "methods": methods,
        "classes": [*(classes or []), *(class_index or [])],
        "model": architecture and given.get("model", {}) | {"architecture": architecture},
    }
    files = {
        "model": model,
        "dataset": dataset,
        "concepts": concepts,
        "annotations": annotations,
        "activations": activations,
        "examples": examples,
    }
    run(files, Options.parse(given | {key: value for key, value in flags.items() if value}), url, output, top)


def _read_options(argument: str | None) -> dict[str, Any]:
    if argument is None:
        return {}
    source = argument if argument.lstrip().startswith("{") else Path(argument.removeprefix("@")).read_bytes()
    try:
        parsed = json.loads(source)
    except ValueError as error:
        raise UaceError("invalid_options", f"--options is not valid JSON: {error}.") from error
    return Options.parse(parsed).model_dump(exclude_unset=True)


def run(files: Mapping[str, Path | None], options: Options, url: str | None, output: Path, top: int) -> Report:
    # Find out now, not after the job, that the report cannot be saved.
    output.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=output.parent).close()
    with ExitStack() as stack:
        client = stack.enter_context(Client(url or stack.enter_context(throwaway()).url))
        job = client.submit(**files, options=options, idempotency_key=None)
        messages.print(f"Submitted job {job.id}")
        try:
            follow(client, job.id)
        except KeyboardInterrupt:
            with suppress(UaceError):
                client.cancel(job.id)
            raise
        outline = client.report(job.id, top=1)
        rows = sum(len(method.classes) for method in outline.methods.values())
        kept = max(top, _WHOLE_REPORT_LIMIT // rows)
        report = client.report(job.id, top=kept)
    output.write_text(report.model_dump_json(), encoding="utf-8")
    show_report(report, top)
    cut = f", with the {kept:,} strongest concepts of each class" if kept < len(report.concepts) else ""
    messages.print(f"Saved the report to {output}{cut}")
    return report
