"""The checks that can refuse an attribution at submission."""

from dataclasses import dataclass
from typing import Self

from uace.contract.attributions import VALUE_OF, AttributionOptions
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.inputs.admission.explanation import require
from uace.inputs.admission.models import check_checkpoint, check_preprocessing
from uace.inputs.dataset import peek_dataset
from uace.inputs.files import Files
from uace.limits import Limits
from uace.results.classes import find_class
from uace.shapley import amortised, xrt
from uace.shapley.exact import MOST_PLAYERS
from uace.shapley.registry import least_evaluations

DEFAULT_EVALUATIONS = 2048
# The limit on coalitions × regions, which is the size of a Shapley estimator's arrays.
_MOST_NUMBERS = 100_000_000


def admit_attribution(files: Files, options: AttributionOptions, limits: Limits) -> AttributionOptions:
    """Check an attribution's parts and budget. Return the options with the value function's defaults filled in."""
    require("model" in files, "model", "Send a checkpoint as `model`.")
    require("dataset" in files, "dataset", "Send a zip or tar of the images to explain as `dataset`.")
    options = options.model_copy(update={"model": check_checkpoint(files["model"], options.model, limits)[0]})
    if options.model.class_names:
        for entry in options.classes or []:
            find_class(entry, dict(enumerate(options.model.class_names)), "options")
    if options.method == "exact" and options.grid[0] * options.grid[1] > MOST_PLAYERS:
        detail = f"`exact` takes {MOST_PLAYERS} regions at most. Use a smaller `grid`, or `kernel`."
        raise UaceError("invalid_options", detail, "options")

    averages = "background" in files and not options.baseline and not options.has_explainer
    value = options.value or VALUE_OF.get(options.method, "marginal" if averages else "baseline")
    baseline = options.baseline or ("mean" if value == "baseline" else None)
    if value == "marginal" or baseline == "reference":
        require(
            "background" in files, "background", "Send a zip or tar of the images that stand in for absent regions."
        )
    # By default one-pass methods test no regions: the tests would take a hundred times as long as the method.
    tested = 0 if options.is_one_pass and "tested_regions" not in options.model_fields_set else options.tested_regions
    options = options.model_copy(update={"value": value, "baseline": baseline, "tested_regions": tested})
    if options.needs_training:
        require("background" in files, "background", "Send a zip or tar of images to train on, like those to explain.")

    counts: dict[Part, int] = {"dataset": 1, "background": amortised.FEWEST_IMAGES if options.needs_training else 1}
    for part in counts:
        if part in files:
            with peek_dataset(files[part], limits, part) as dataset:
                # An archive that is slow to open is counted later, by the worker.
                counts[part] = len(dataset.images) if dataset else counts[part]
    AttributionPlan.of(options, counts["background"]).check_limits(counts["dataset"], limits)
    check_preprocessing(files["model"], options.model, limits)
    return options


@dataclass(frozen=True)
class AttributionPlan:
    """How an attribution spends its model calls and its `background` images."""

    options: AttributionOptions
    backgrounds: int
    calls: int
    """The number of model calls that it takes to evaluate one coalition."""
    evaluations: int
    """The maximum number of coalitions to evaluate for one image."""

    @classmethod
    def of(cls, options: AttributionOptions, backgrounds: int) -> Self:
        if options.needs_training and backgrounds < amortised.FEWEST_IMAGES:
            detail = (
                f"Training needs at least {amortised.FEWEST_IMAGES} images in `background`, and it has {backgrounds}. "
                "Send about 200."
            )
            raise UaceError("invalid_background", detail, "background")
        if options.baseline == "reference" and backgrounds != 1:
            detail = (
                f"The baseline `reference` takes one image in `background`, not {backgrounds}. "
                "Use `marginal` for several."
            )
            raise UaceError("invalid_background", detail, "background")
        calls = min(options.background_samples, backgrounds) if options.value == "marginal" else 1
        least = least_evaluations(options)
        evaluations = max(least, DEFAULT_EVALUATIONS) if options.budget is None else options.budget // calls
        if evaluations < least:
            detail = (
                f"`{options.method}` needs {least * calls:,} model calls here. Raise `budget`, or use fewer regions."
            )
            raise UaceError("budget_too_small", detail, "options")
        return cls(options, backgrounds, calls, least if options.is_one_pass else evaluations)

    @property
    def regions(self) -> int:
        return self.options.grid[0] * self.options.grid[1]

    @property
    def steps(self) -> int:
        """The maximum number of model calls for one image's Shapley values."""
        return self.calls * self.evaluations

    @property
    def parts(self) -> tuple[slice, slice, slice]:
        """Slices of the shuffled `background`: the images for filling regions, for training and for testing."""
        fills = self.calls if self.options.value == "marginal" or self.options.baseline == "reference" else 0
        taught = amortised.MOST_IMAGES if self.options.needs_training else 0
        used = max(fills, taught)
        return slice(fills), slice(taught), slice(used, used + xrt.MOST_BACKGROUNDS)

    @property
    def training_calls(self) -> int:
        """The maximum number of model calls for training, when nothing is cached."""
        images = min(self.backgrounds, amortised.MOST_IMAGES)
        total = 0
        if self.options.has_explainer:
            check = amortised.CHECKED_IMAGES * amortised.check_budget(self.regions)
            total += (self.options.training_budget + check + 5 * images) * self.calls
        if self.options.value == "surrogate":
            total += self.options.training_budget + images
        return total

    def check_limits(self, images: int, limits: Limits) -> None:
        options = self.options
        limits.check_limit("max_attribution_images", images, "images", "dataset")
        most = self.evaluations if options.method in ("kernel", "permutation") else least_evaluations(options)
        if most * self.regions > _MOST_NUMBERS:
            detail = f"On this grid `budget` can be {_MOST_NUMBERS // self.regions * self.calls:,} at most. Lower it."
            raise UaceError("invalid_options", detail, "options")
        spare = min(self.backgrounds, xrt.MOST_BACKGROUNDS) if self.backgrounds >= xrt.FEWEST_BACKGROUNDS else 0
        tests = len(options.classes or [0]) * min(options.tested_regions, self.regions) * (2 * spare + 1)
        total = images * (most * self.calls + tests) + self.training_calls
        limits.check_limit("max_model_calls", total, "model calls", "dataset")
