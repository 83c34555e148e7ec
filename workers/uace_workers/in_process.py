"""What `uace.explain` runs: admission and the pipeline, with the results kept in memory rather than stored."""

import sys
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from platformdirs import user_cache_path
from rich.console import Console

from uace.contract.decisions import Comparison, Gate
from uace.contract.options import Options
from uace.contract.parts import ExplanationParts
from uace.contract.rules import Rule
from uace.errors import UaceError
from uace.explanation import Top
from uace.pictures import own_transform
from uace.progress import progress_bar
from uace.uploads import artifact_id, open_parts
from uace_service.admission.explanation import admit
from uace_service.finished import JobInMemory
from uace_service.formats.dataset import open_dataset
from uace_service.gates import comparison, gates
from uace_service.results import Results
from uace_service.settings import ANONYMOUS_OWNER, Settings, load_settings
from uace_service.web import npz, report_page, reports, spreadsheet
from uace_workers.caller import Caller, no_baseline
from uace_workers.explanation import pipeline
from uace_workers.images.decoding import picture_of
from uace_workers.images.unreadable import Unreadable
from uace_workers.work import Work


def explain(
    parts: Mapping[str, Any], transform: Callable[[Any], Any] | None, options: Options, *, show_progress: bool
) -> "LocalJob":
    settings = load_settings()
    settings = settings.model_copy(update={"cache_dir": settings.cache_dir or user_cache_path()})
    if options.inputs or options.webhook is not None or any(rule.baseline for rule in options.gates):
        detail = "`inputs`, `webhook` and a rule's `baseline` need a service. Use `uace.Client`, or leave them out."
        raise UaceError("invalid_options", detail, "options")
    module = parts["model"] if hasattr(parts.get("model"), "named_modules") else None
    if module is None and transform is not None:
        detail = "`transform` is for a model in memory. For a checkpoint, set `model.preprocess` in the options."
        raise UaceError("invalid_options", detail, "options")
    if getattr(getattr(module, "config", None), "problem_type", None) == "multi_label_classification":
        task = options.model.task or "multi_label"
        options = options.model_copy(update={"model": options.model.model_copy(update={"task": task})})

    console = Console(stderr=True, quiet=not show_progress, markup=False, emoji=False, highlight=False, soft_wrap=True)
    sent = parts if module is None else {**parts, "model": None}
    with _torch_as_it_was(), progress_bar(console) as show, open_parts(sent, ExplanationParts) as files:
        options = admit(files, options, settings, model_in_memory=module is not None)
        inputs, model = {part: artifact_id(file) for part, file in files.items()}, None
        if module is not None:
            from uace_workers.classifiers.in_memory import ModelInMemory

            transform = own_transform(parts["dataset"]) if transform is None else transform
            model = ModelInMemory(
                module, transform, options.model, _size_of_an_image(files["dataset"], options, settings)
            )
            inputs["model"] = model.weights_id()
        # As that owner, it shares its cache with the command `uace explain`.
        work = Work(ANONYMOUS_OWNER, inputs, options, settings, id=str(uuid.uuid4()))
        results = pipeline.run(files, work, Caller(show, model=model))
    for warning in results.summary.warnings:
        console.print(f"Warning ({warning.code}): {warning.detail}", style="yellow")
    return LocalJob(work.id, results, JobInMemory(work.id, results, no_baseline))


def _torch_as_it_was() -> AbstractContextManager[None]:
    """Guard the caller's torch settings. If torch is not imported there are none, and the job may not need it."""
    if "torch" not in sys.modules:
        return nullcontext()
    from uace_workers.devices import callers_state_kept

    return callers_state_kept()


def _size_of_an_image(dataset: BinaryIO, options: Options, settings: Settings) -> tuple[int, int]:
    with open_dataset(dataset, settings, bit_depth=options.bit_depth) as archive:
        for member in archive.images:
            with suppress(Unreadable):
                return picture_of(member, settings).size
    raise UaceError("too_many_unreadable", "No image in `dataset` is readable. Give others.", "dataset")


def _limit(top: Top) -> int | None:
    if top != "all" and not (isinstance(top, int) and top > 0):
        raise UaceError("invalid_parameter", '`top` must be a positive whole number, or "all".', "top")
    return None if top == "all" else top


@dataclass(frozen=True)
class LocalJob:
    """A job that finished in this process, which gives the same exports, gates and comparisons as the service."""

    id: str
    results: Results
    finished: JobInMemory

    def export(self, format: str, top: Top | None, classes: Sequence[str | int] = ()) -> Iterable[bytes]:
        if format == "npz":
            return npz.MeasurementsFile(self.finished)
        if format == "safetensors":
            return [self.finished.repaired_head()]
        names = [entry for entry in classes if isinstance(entry, str)]
        indices = [int(entry) for entry in classes if not isinstance(entry, str)]
        reader = reports.ReportReader(self.finished, reports.Selection(names, indices))
        if format == "html":
            return [report_page.render_report(reader, _limit(report_page.TOP if top is None else top)).encode()]
        render = reports.render_json if format == "json" else spreadsheet.render_csv
        return (piece.encode() for piece in render(reader, _limit("all" if top is None else top)))

    def gate(self, rules: Sequence[Rule], baseline: "LocalJob | None") -> Gate:
        job = JobInMemory(self.id, self.results, lambda _: baseline.finished) if baseline else self.finished
        return gates.judge(job, rules)

    def compare(self, other: "LocalJob", top: Top, target: str | None) -> Comparison:
        if target not in (None, "logit", "centred_logit"):
            raise UaceError("invalid_parameter", '`target` must be "logit" or "centred_logit".', "target")
        return comparison.compare(self.finished, other.finished, target, _limit(top))
