"""The flags that describe a job, which are declared once for all commands that submit one."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from uace.cli import flags
from uace.cli.class_names import read_class_names
from uace.client.uploads import is_in_mlflow
from uace.contract.attributions import AttributionOptions
from uace.contract.options import JobOptions, Options
from uace.contract.parts import AttributionParts, ExplanationParts, describe
from uace.errors import UaceError

Architecture = Annotated[
    str | None, typer.Option(help="The network that a state dict belongs to, such as timm:resnet18.")
]
ClassNames = Annotated[
    str | None, typer.Option(help="The class names in the model's order: cat,dog, or a text or JSON file.")
]
PreprocessFlag = Annotated[
    str | None,
    typer.Option(help="The model's preprocessing, as JSON or a JSON file. `architecture` means the usual one."),
]
OptionsJson = Annotated[
    str | None, typer.Option(help="Any job options, as JSON or a JSON file. Other flags override them.")
]


@dataclass(frozen=True)
class Request:
    files: dict[str, Any]
    """The path of each part, or None."""
    options: Any


def read_options(kind: type[JobOptions], argument: str | None, model: dict[str, Any], **overrides: Any) -> Any:
    """Read `--options`, and override it with the flags that were given. Tags from both are merged."""
    given = {} if argument is None else kind.parse(flags.read_json(argument, "options")).model_dump(exclude_unset=True)
    overrides["model"] = given.get("model", {}) | {key: value for key, value in model.items() if value}
    overrides["tags"] = given.get("tags", {}) | overrides.get("tags", {})
    return kind.parse(given | {key: value for key, value in overrides.items() if value})


def _model(architecture: str | None, class_names: str | None, preprocess: str | None) -> dict[str, Any]:
    model: dict[str, Any] = {"architecture": architecture}
    if class_names is not None:
        model["class_names"] = read_class_names(class_names)
    if preprocess is not None:
        model["preprocess"] = _read_preprocess(preprocess)
    return model


def _read_preprocess(argument: str) -> Any:
    if argument == "architecture":
        return argument
    advice = '--preprocess must be `architecture`, JSON such as {"size": 224, "crop_pct": 1}, or a file of such JSON.'
    try:
        given = flags.read_json(argument, "preprocess")
    except (UaceError, OSError) as error:
        raise UaceError("invalid_options", f"{advice} {error}", "options") from error
    if not given or not isinstance(given, dict):
        raise UaceError("invalid_options", advice, "options")
    return given


def _tags(entries: list[str]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for entry in entries:
        key, _, value = entry.partition("=")
        if key in tags:
            raise typer.BadParameter(
                f"The key {key!r} is given twice, and a job has one value for it.", param_hint="--tag"
            )
        tags[key] = value
    return tags


def _explanation_options(
    architecture: Architecture = None,
    preprocess: PreprocessFlag = None,
    class_names: ClassNames = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="The encoder that scores the concepts. `uace encoders` lists them.", show_default="siglip-b-16"
        ),
    ] = None,
    concept_source: Annotated[
        Literal["clip", "annotations"] | None,
        typer.Option(help="Whether the encoder (`clip`) or your annotations measure the concepts."),
    ] = None,
    classes: flags.Classes = None,
    class_index: flags.ClassIndices = None,
    label_column: Annotated[
        str | None, typer.Option(help="The column of the labels or metadata that holds each image's class.")
    ] = None,
    cluster_by: Annotated[
        str | None, typer.Option(help="A column of the labels or metadata, such as patient_id, that groups images.")
    ] = None,
    methods: flags.Methods = None,
    edits: Annotated[str | None, typer.Option(help="Edits to apply to each image, as JSON or a JSON file.")] = None,
    facets: Annotated[
        str | None, typer.Option(help="More concepts for an audit to search for, as JSON or a JSON file.")
    ] = None,
    repair: Annotated[
        list[str] | None,
        typer.Option(help="Retrain the last layer to ignore this edit, concept or finding. Repeatable."),
    ] = None,
    options: OptionsJson = None,
    rules: flags.RulesJson = None,
    baseline: flags.Baseline = None,
    sequential: Annotated[
        bool, typer.Option("--sequential", help="Stop early, once every rule has passed or failed.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="A name for the job.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(help="A tag to find the job by later, as key=value. Repeatable.")
    ] = None,
) -> Options:
    return read_options(
        Options,
        options,
        _model(architecture, class_names, preprocess),
        concept_source=concept_source,
        encoder=encoder,
        label_column=label_column,
        cluster_by=cluster_by,
        methods=methods,
        repair=repair and {"concept": repair[0] if len(repair) == 1 else repair},
        edits=edits is not None and flags.read_edits(edits),
        facets=facets is not None and flags.read_facets(facets),
        classes=[*(classes or []), *(class_index or [])],
        gates=(rules is not None or baseline is not None) and flags.read_rules(rules or "[]", baseline),
        sequential=sequential,
        name=name,
        tags=_tags(tag or []),
    )


def _attribution_options(
    architecture: Architecture = None,
    preprocess: PreprocessFlag = None,
    class_names: ClassNames = None,
    classes: flags.Classes = None,
    class_index: flags.ClassIndices = None,
    options: OptionsJson = None,
) -> AttributionOptions:
    chosen = [*(classes or []), *(class_index or [])]
    return read_options(AttributionOptions, options, _model(architecture, class_names, preprocess), classes=chosen)


def _exists_or_is_in_mlflow(model: str | None) -> str | None:
    """Keep the argument a string, because a `Path` would drop a slash of `models://profile@databricks/name/3`."""
    if model is not None and not (model and (is_in_mlflow(model) or Path(model).exists())):
        raise typer.BadParameter(f"Path {model!r} does not exist.")
    return model


Command = Callable[..., None]


def _takes(parts: type, make_options: Callable[..., JobOptions]) -> Callable[[Command], Command]:
    """Make a decorator for a command whose first parameter is a `Request`.

    Typer reads flags from a signature. The new signature has a flag for each input file, then the parameters of
    `make_options`, and then the command's own parameters.
    """
    part_flags = []
    for part, about in describe(parts).items():
        text = about.description + (" A folder works too." if about.may_be_folder else "")
        option = typer.Option(exists=True, dir_okay=about.may_be_folder, help=text)
        kind: Any = Path | None
        if part == "model":
            kind = str | None
            option = typer.Option(
                callback=_exists_or_is_in_mlflow, metavar="PATH", help=f"{text} So does an MLflow URI."
            )
        flag = Annotated[kind, option]
        part_flags.append(
            inspect.Parameter(part, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=flag)
        )
    option_flags = inspect.signature(make_options).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_request(**given: Any) -> None:
            files = {flag.name: given.pop(flag.name) for flag in part_flags}
            options = make_options(**{name: given.pop(name) for name in option_flags})
            command(Request(files, options), **given)

        _, *own_flags = inspect.signature(command).parameters.values()
        parameters = [*part_flags, *option_flags.values(), *own_flags]
        with_request.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_request.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_request

    return decorate


takes_explanation = _takes(ExplanationParts, _explanation_options)
takes_attribution = _takes(AttributionParts, _attribution_options)
