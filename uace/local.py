"""Running an explanation in this process: admission and the pipeline, with the results kept in memory."""

import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

from uace.client.exporting import module_in, with_the_modules_task
from uace.client.pictures import own_transform
from uace.client.uploads import open_parts
from uace.contract.artifact_ids import artifact_id
from uace.contract.jobs import Progress
from uace.contract.options import Options
from uace.contract.parts import ExplanationParts
from uace.errors import UaceError
from uace.inputs.admission.explanation import admit
from uace.inputs.dataset import open_dataset
from uace.names import is_a_name
from uace.networks.images.decoding import picture_of
from uace.networks.images.unreadable import Unreadable
from uace.pipelines.caller import Caller
from uace.pipelines.explanation import pipeline
from uace.results.finished import FinishedJob, JobInMemory, no_baseline
from uace.running.work import Work
from uace.settings import ANONYMOUS_OWNER, Settings
from uace.storage.blobs import blob_errors


def explain_locally(
    parts: Mapping[str, Any],
    options: Options,
    on_progress: Callable[[Progress], None],
    *,
    transform: Callable[[Any], Any] | None = None,
    open_baseline: Callable[[str], FinishedJob] | None = None,
) -> JobInMemory:
    """Run the job. `open_baseline` opens the baseline that an `unchanged` rule names, and such a rule needs it."""
    settings = Settings.load()
    settings = settings.model_copy(update={"cache_dir": settings.cache_dir or user_cache_path()})
    if options.inputs or options.webhook is not None:
        detail = "`inputs` and `webhook` need a service. Use `uace.Client` or --url, or leave them out."
        raise UaceError("invalid_options", detail, "options")
    if not open_baseline and any(rule.baseline for rule in options.gates):
        detail = "A rule's `baseline` is the id of a service's job. Use `explanation.gate(rules, baseline=other)`."
        raise UaceError("invalid_options", detail, "options")
    module = module_in(parts, transform)
    options = with_the_modules_task(options, module)

    sent = parts if module is None else {**parts, "model": None}
    with _torch_as_it_was(), blob_errors(), open_parts(sent, ExplanationParts) as files:
        options = admit(files, options, settings, model_in_memory=module is not None)
        inputs, model = {part: artifact_id(file) for part, file in files.items()}, None
        if module is not None:
            from uace.networks.classifiers.in_memory import ModelInMemory

            transform = own_transform(parts["dataset"]) if transform is None else transform
            model = ModelInMemory(
                module, transform, options.model, _size_of_an_image(files["dataset"], options, settings)
            )
            inputs["model"] = model.weights_id()
        work = Work(ANONYMOUS_OWNER, inputs, options, settings, id=str(uuid.uuid4()), is_local=True)
        results = pipeline.run(files, work, Caller(on_progress, open_baseline or no_baseline, model))
    names = {part: Path(value).name for part, value in parts.items() if isinstance(value, str | Path)}
    results.summary.file_names = {part: name for part, name in names.items() if is_a_name(name)}
    return JobInMemory(work.id, results)


def _torch_as_it_was() -> AbstractContextManager[None]:
    """Return a context that restores the caller's torch settings. It does nothing if torch is not imported yet."""
    if "torch" not in sys.modules:
        return nullcontext()
    from uace.networks.devices import callers_state_kept

    return callers_state_kept()


def _size_of_an_image(dataset: BinaryIO, options: Options, settings: Settings) -> tuple[int, int]:
    with open_dataset(dataset, settings, bit_depth=options.bit_depth) as archive:
        for member in archive.images:
            with suppress(Unreadable):
                return picture_of(member, settings).size
    raise UaceError("too_many_unreadable", "No image in `dataset` is readable. Give others.", "dataset")
