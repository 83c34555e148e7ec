"""The checks that can refuse an attribution at submission."""

from uace.contract.attributions import AttributionOptions
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.shapley import xrt
from uace.shapley.exact import MOST_PLAYERS
from uace.shapley.registry import least_evaluations
from uace_service.admission.explanation import Files, require
from uace_service.admission.models import check_checkpoint
from uace_service.classes import find_class
from uace_service.formats.dataset import peek_dataset
from uace_service.settings import Settings

DEFAULT_EVALUATIONS = 2048
# Coalitions × regions, which is the size of an estimator's arrays.
_MOST_NUMBERS = 100_000_000


def admit_attribution(files: Files, options: AttributionOptions, settings: Settings) -> AttributionOptions:
    """Check an attribution's parts and budget, and return the options with the value function settled."""
    require("model" in files, "model", "Send a checkpoint as `model`.")
    require("dataset" in files, "dataset", "Send a zip or tar of the images to explain as `dataset`.")
    options = options.model_copy(update={"model": check_checkpoint(files["model"], options.model, settings)[0]})
    for entry in options.classes or [] if options.model.class_names else []:
        find_class(entry, dict(enumerate(options.model.class_names or [])), "options")
    if options.method == "exact" and options.grid[0] * options.grid[1] > MOST_PLAYERS:
        detail = f"`exact` takes {MOST_PLAYERS} regions at most. Use a smaller `grid`, or `kernel`."
        raise UaceError("invalid_options", detail, "options")

    value = options.value or ("marginal" if "background" in files and not options.baseline else "baseline")
    baseline = options.baseline or ("mean" if value == "baseline" else None)
    if value == "marginal" or baseline == "reference":
        require(
            "background" in files, "background", "Send a zip or tar of the images that stand in for absent regions."
        )
    options = options.model_copy(update={"value": value, "baseline": baseline})

    counts: dict[Part, int] = {"dataset": 1, "background": 1}
    for part in counts:
        if part in files:
            with peek_dataset(files[part], settings, part) as dataset:
                counts[part] = len(dataset.images) if dataset else 1  # Then the worker counts them.
    plan(options, counts["dataset"], counts["background"], settings)
    return options


def plan(options: AttributionOptions, images: int, backgrounds: int, settings: Settings) -> tuple[int, int]:
    """Return the model calls for one coalition, and how many coalitions an image may take. Raise if over a limit."""
    if options.baseline == "reference" and backgrounds != 1:
        detail = (
            f"The baseline `reference` takes one image in `background`, not {backgrounds}. Use `marginal` for several."
        )
        raise UaceError("invalid_background", detail, "background")
    calls = min(options.background_samples, backgrounds) if options.value == "marginal" else 1
    least = least_evaluations(options)
    evaluations = max(least, DEFAULT_EVALUATIONS) if options.budget is None else options.budget // calls
    if evaluations < least:
        detail = f"`{options.method}` needs {least * calls:,} model calls here. Raise `budget`, or use fewer regions."
        raise UaceError("budget_too_small", detail, "options")
    settings.check_limit("max_attribution_images", images, "images", "dataset")
    most = evaluations if options.method in ("kernel", "permutation") else least
    regions = options.grid[0] * options.grid[1]
    if most * regions > _MOST_NUMBERS:
        detail = f"On this grid `budget` can be {_MOST_NUMBERS // regions * calls:,} at most. Lower it."
        raise UaceError("invalid_options", detail, "options")
    spare = min(backgrounds, xrt.MOST_BACKGROUNDS) if backgrounds >= xrt.FEWEST_BACKGROUNDS else 0
    tests = len(options.classes or [0]) * min(options.tested_regions, regions) * (2 * spare + 1)
    settings.check_limit("max_model_calls", images * (most * calls + tests), "model calls", "dataset")
    return calls, evaluations
