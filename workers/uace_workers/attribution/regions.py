"""One image's result: each region's value by the job's method, and tests of the strongest."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from uace.contract.attributions import ClassAttribution, ImageAttribution, RegionTest, Target
from uace.contract.report import Preprocessing
from uace.shapley import registry, xrt
from uace.shapley.game import Values
from uace.stats.columns import Flags, Floats
from uace_workers.attribution.clues import clues
from uace_workers.attribution.deep_lift import deep_lift
from uace_workers.attribution.explainer import Explainer
from uace_workers.attribution.hiding import Hiding


def picture(pixels: Tensor, recipe: Preprocessing) -> Image.Image:
    """Return the model's input as a picture, so that the grid lies on it exactly."""
    colours = (pixels.permute(1, 2, 0).numpy() * recipe.std + recipe.mean) / recipe.pixel_range
    colours = colours[..., ::-1] if recipe.channel_order == "bgr" else colours
    return Image.fromarray(np.rint(colours.clip(0, 1) * 255).astype(np.uint8).repeat(3 // colours.shape[2], axis=2))


def _estimate(
    image: Hiding, classes: list[int], explainer: Explainer | None, evaluations: int, rng: np.random.Generator
) -> tuple[Values, Floats, Floats]:
    """Return the values, and each class's target with no region and with all."""
    if explainer:
        seen = clues(image, classes)
        return Values(explainer.values(seen), None, "complete"), seen.base_value, seen.output
    if image.rules.options.is_one_pass:
        return deep_lift(image, classes)
    game = image.game(classes)
    return registry.estimate(game, image.rules.options, evaluations, rng), game.base_value, game.output


def attribute(
    image: Hiding,
    classes: dict[int, str],
    explainer: Explainer | None,
    fresh: Sequence[Tensor],
    evaluations: int,
    rng: np.random.Generator,
) -> ImageAttribution:
    """Estimate each region's Shapley value for each class, and test the strongest regions on the `fresh` images."""
    found, base_value, output = _estimate(image, list(classes), explainer, evaluations, rng)
    model_calls, errors, grid = image.calls, found.standard_errors, image.rules.options.grid
    results = [
        ClassAttribution(
            index=index,
            name=classes[index],
            base_value=base_value[at],
            output=output[at],
            values=values.reshape(grid).tolist(),
            standard_errors=None if errors is None else errors[:, at].reshape(grid).tolist(),
            unattributed=output[at] - base_value[at] - values.sum(),
            tests=_tests(image, values, index, fresh, rng) if fresh else [],
        )
        for at, (index, values) in enumerate(zip(classes, found.values.T, strict=True))
    ]
    test_calls = image.calls - model_calls
    return ImageAttribution(
        name="", model_calls=model_calls, test_calls=test_calls, stopped=found.stopped, classes=results
    )


def _tests(
    image: Hiding, values: Floats, index: int, fresh: Sequence[Tensor], rng: np.random.Generator
) -> list[RegionTest]:
    options = image.rules.options
    # In the KL game the whole image wins by construction, so nothing could be tested against it.
    target: Target = "probability" if options.target == "kl" else options.target

    def test(region: int) -> RegionTest:
        def outputs(coalition: Flags, some: slice) -> Floats:
            logits = image.masked(coalition[None], fresh[some])[1].swapaxes(0, 1)
            return np.sign(values[region]) * image.worth(logits, [index], target)[:, 0]

        alone, given_rest = xrt.region_p_values(outputs, len(values), region, len(fresh), rng)
        row, column = divmod(region, options.grid[1])
        return RegionTest(row=row, column=column, p_value_alone=alone, p_value_given_rest=given_rest)

    strongest = np.argsort(-np.abs(values), kind="stable")[: options.tested_regions]
    return [test(region) for region in strongest.tolist() if values[region]]
