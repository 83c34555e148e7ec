"""`uace.explain` and `uace.load`, and the result that they return.

The functions import the rest of the library when they are called, so that `import uace` stays light.
"""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from uace.contract.decisions import Comparison, Gate
from uace.contract.edits import Edit
from uace.contract.options import Options
from uace.contract.parts import ExplanationParts, File
from uace.contract.report import Report, Top, top_limit
from uace.contract.rules import Rule, parse_rules
from uace.errors import UaceError, require_full_package
from uace.names import ordered_class_names
from uace.saving import save_file

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

    from uace.results.finished import JobInMemory

FORMATS = ("uace", "json", "html", "csv", "npz", "safetensors")


def explain(
    *,
    transform: Callable[[Any], Any] | None = None,
    encoder: str | None = None,
    class_names: Sequence[str] | Mapping[Any, Any] | None = None,
    edits: Sequence[Edit | Mapping[str, Any]] | None = None,
    options: Options | Mapping[str, Any] | None = None,
    progress: bool = True,
    **parts: Unpack[ExplanationParts],
) -> "Explanation":
    """Audit or explain a model in this process. It gives the same numbers as a service.

    With no `concepts` and no `edits`, the job is an audit: read `report.findings`. Every file can be given as a path,
    and some can be objects in memory. Bad input raises `UaceError`.

    The `UACE_*` settings apply, except the limits on time and memory. Embeddings and a checkpoint's outputs are cached.
    A module's outputs are not, because its code can change while its weights stay the same.

    Args:
        model: A model file, or a `torch.nn.Module` that ends in a linear layer, with no softmax. A copy of the module
            runs, in float32 and evaluation mode. Yours is not changed.
        dataset: A folder or archive, a list of PIL images or paths, a dict of them by name, or a torch `Dataset` or
            `DataLoader` that yields PIL images once its `transform` is taken off. Images with no names are called
            `0.png`, `1.png` and so on. Those in memory must be opaque and have 8 bits. They are written to `TMPDIR`
            first, so a folder is quicker for large photographs.
        concepts: A list of strings, or a file.
        annotations: A file, or a DataFrame with a column for each concept. It names the images in a column `image` or
            in its index. For a dataset in memory, it may instead have one row for each image, in order.
        activations: Instead of `model`, an `.npz` file with its outputs.
        examples: A folder or archive with a folder of images for each concept that they define.
        labels: Each image's true class: a file, a DataFrame with a column `label`, a Series, a dict by image name, or a
            list in the order of a dataset in memory. Class folders need none. A `Dataset`'s targets are not read.
        expected: A CSV file of your own outputs for a few images, which checks that the model was loaded correctly.
        materials: A folder or archive with the files that edits name.
        masks: For edits: a folder or archive of masks or boxes, or COCO JSON.
        transform: For a module: your evaluation transform, from a PIL image to the model's input. By default, the
            `Dataset`'s own. A random transform is refused. A model with one channel gets grey images.
        encoder: Short for `options["encoder"]`, such as "clip-vit-b-32".
        class_names: A list in the model's order, or a dict such as `class_to_idx` or `id2label`.
        edits: Short for `options["edits"]`. With edits, `concepts` may be left out.
        options: A dict or `uace.Options`, without `inputs` and `webhook`.
        progress: Whether to show progress and the report's warnings.
    """
    require_full_package("uace.explain")
    from rich.console import Console

    from uace.local import explain_locally
    from uace.progress import progress_bar

    given = (options if isinstance(options, Options) else Options.parse(dict(options or {}))).model_dump(
        exclude_unset=True
    )
    if encoder is not None:
        given["encoder"] = encoder
    if edits is not None:
        given["edits"] = edits
    if class_names is not None:
        names = ordered_class_names(class_names, "`class_names`")
        given["model"] = given.get("model", {}) | {"class_names": names}
    console = Console(stderr=True, quiet=not progress, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with progress_bar(console) as show:
        job = explain_locally(parts, Options.parse(given), show, transform=transform)
    for warning in job.summary.warnings:
        console.print(f"Warning ({warning.code}): {warning.detail}", style="yellow")
    return Explanation(job)


def load(path: File) -> "Explanation":
    """Open a `result.uace` file, which the command line or `Explanation.save` wrote."""
    require_full_package("uace.load")
    from uace.results.result_file import read_result

    with Path(path).open("rb") as file:
        return Explanation(read_result(file, str(path)))


class Explanation:
    """The result of `uace.explain` or `uace.load`. In a notebook it shows as the HTML report."""

    def __init__(self, job: "JobInMemory") -> None:
        self._job = job

    @cached_property
    def report(self) -> Report:
        """The whole report, as the API gives it with `top=all`."""
        return self._report("all")

    def _report(self, top: Top, classes: Sequence[str | int] = ()) -> Report:
        return Report.model_validate_json(b"".join(self._export("json", top, classes)))

    def _export(self, format: str, top: Top | None, classes: Sequence[str | int] = ()) -> Iterable[bytes]:
        from uace.report.exports import export
        from uace.report.reports import Selection

        return export(self._job, format, top, Selection.of(classes))

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return one row for each method, class and concept, with the columns of `report.csv`."""
        return self.report.to_dataframe()

    def gate(self, rules: Sequence[Rule | Mapping[str, Any] | None], *, baseline: "Explanation | None" = None) -> Gate:
        """Judge the model by these rules. Those that expect `unchanged` compare it with `baseline`.

        A verdict of `fail` is an answer, and raises nothing.
        """
        from uace.gates.gates import judge

        listed: list[Any] = [rules] if isinstance(rules, Rule | Mapping) else [one for one in rules if one is not None]
        listed = [rule.model_dump(exclude_unset=True) if isinstance(rule, Rule) else dict(rule) for rule in listed]
        for rule in listed:
            if rule.get("expect") == "unchanged":
                if baseline is None:
                    raise UaceError("invalid_rules", "A rule expects `unchanged`. Pass `baseline=other`.", "rules")
                rule["baseline"] = baseline._job.id
        job = self._job.with_baselines(lambda _: baseline._job) if baseline else self._job
        return judge(job, parse_rules(listed))

    def compare(
        self, other: "Explanation", *, top: Top = 25, target: Literal["logit", "centred_logit"] | None = None
    ) -> Comparison:
        """List the statistically significant changes from `other` to this job: accuracy, reliance and correlations."""
        from uace.compare.comparison import compare

        if target not in (None, "logit", "centred_logit"):
            raise UaceError("invalid_parameter", '`target` must be "logit" or "centred_logit".', "target")
        return compare(self._job, other._job, target, top_limit(top))

    def plot(
        self, class_name: str | int, *, top: int = 10, method: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a class's headline and then its strongest other concepts, with 95% intervals. Return the axes.

        U-ACE, the default, shows `effect` and any `reliance`. Another method shows its weights.
        """
        from uace.report.plots import plot_class

        return plot_class(self._report(top, [class_name]), method, top, ax)

    def save(self, path: File, *, top: Top | None = None) -> None:
        """Write a file, in the format that the path ends in.

        `.uace` is the whole result, which `uace.load` opens. `.html`, `.json` and `.csv` are the report, `.npz` the
        measurements, and `.safetensors` the repair.

        `top` limits each class's concepts. By default a page has 15, and the other formats all.
        A repair that does not help has no layer to save: that raises `not_found`, and nothing is written.
        """
        if (format := Path(path).suffix.lower().removeprefix(".")) not in FORMATS:
            raise UaceError(
                "invalid_parameter",
                "The path must end in .uace, .html, .json, .csv, .npz or .safetensors, which is its format.",
            )
        pieces = self._export(format, top)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        save_file(Path(path), pieces)

    def _repr_html_(self) -> str:
        page = html.escape(b"".join(self._export("html", None)).decode())
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:900px;border:0"></iframe>'

    def __repr__(self) -> str:
        outline = self._report(1)
        verdict = f": {outline.gate.outcome}" if outline.gate else ""
        images = outline.provenance.images.used
        if outline.discovery:
            return f"<Audit of {images:,} images, with {len(outline.findings):,} findings{verdict}>"
        classes = outline.edits[0].total if outline.edits else len(next(iter(outline.methods.values())).classes)
        by = [
            f"{len(entries):,} {name}"
            for name, entries in (("concepts", outline.concepts), ("edits", outline.edits))
            if entries
        ]
        return f"<Explanation of {classes:,} classes by {' and '.join(by)} on {images:,} images{verdict}>"
