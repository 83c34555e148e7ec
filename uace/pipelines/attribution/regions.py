"""One image's attribution: each region's value by the job's method, and significance tests of the strongest."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from uace.contract.attributions import ClassAttribution, ImageAttribution, RegionTest, Target
from uace.contract.model import Preprocessing
from uace.pipelines.attribution.deep_lift import deep_lift
from uace.pipelines.attribution.explainer import Explainer
from uace.pipelines.attribution.gradient_maps import gradient_maps
from uace.pipelines.attribution.masking import MaskedImage
from uace.shapley import registry, xrt
from uace.shapley.game import Values
from uace.stats.columns import Flags, Floats


def picture(pixels: Tensor, recipe: Preprocessing) -> Image.Image:
    """Convert the model's input back to an image, so that the grid lines up with it exactly."""
    colours = (pixels.permute(1, 2, 0).numpy() * recipe.std + recipe.mean) / recipe.pixel_range
    colours = colours[..., ::-1] if recipe.channel_order == "bgr" else colours
    return Image.fromarray(np.rint(colours.clip(0, 1) * 255).astype(np.uint8).repeat(3 // colours.shape[2], axis=2))


def _estimate(
    image: MaskedImage, classes: list[int], explainer: Explainer | None, evaluations: int, rng: np.random.Generator
) -> tuple[Values, Floats, Floats]:
    """Return the attributions, (regions, classes), and each class's target with all regions masked and with none."""
    if explainer:
        maps = gradient_maps(image, classes)
        return Values(explainer.values(maps), None, "complete"), maps.base_value, maps.output
    if image.setup.options.is_one_pass:
        return deep_lift(image, classes)
    game = image.game(classes)
    return registry.estimate(game, image.setup.options, evaluations, rng), game.base_value, game.output


def attribute(
    image: MaskedImage,
    classes: dict[int, str],
    explainer: Explainer | None,
    test_fills: Sequence[Tensor],
    evaluations: int,
    rng: np.random.Generator,
) -> ImageAttribution:
    """Estimate each region's Shapley value for each class, and test the strongest regions with `test_fills`."""
    found, base_value, output = _estimate(image, list(classes), explainer, evaluations, rng)
    model_calls, errors, grid = image.calls, found.standard_errors, image.setup.options.grid
    results = [
        ClassAttribution(
            index=index,
            name=classes[index],
            base_value=base_value[at],
            output=output[at],
            values=values.reshape(grid).tolist(),
            standard_errors=None if errors is None else errors[:, at].reshape(grid).tolist(),
            unattributed=output[at] - base_value[at] - values.sum(),
            tests=_tests(image, values, index, test_fills, rng) if test_fills else [],
        )
        for at, (index, values) in enumerate(zip(classes, found.values.T, strict=True))
    ]
    test_calls = image.calls - model_calls
    return ImageAttribution(
        name="", model_calls=model_calls, test_calls=test_calls, stopped=found.stopped, classes=results
    )


def _tests(
    image: MaskedImage, values: Floats, index: int, test_fills: Sequence[Tensor], rng: np.random.Generator
) -> list[RegionTest]:
    options = image.setup.options
    # With `kl`, the unmasked image has the highest value by construction, so test the probability instead.
    target: Target = "probability" if options.target == "kl" else options.target

    def test(region: int) -> RegionTest:
        def outputs(coalition: Flags, some: slice) -> Floats:
            logits = image.masked(coalition[None], test_fills[some])[1].swapaxes(0, 1)
            return np.sign(values[region]) * image.worth(logits, [index], target)[:, 0]

        alone, given_rest = xrt.region_p_values(outputs, len(values), region, len(test_fills), rng)
        row, column = divmod(region, options.grid[1])
        return RegionTest(row=row, column=column, p_value_alone=alone, p_value_given_rest=given_rest)

    strongest = np.argsort(-np.abs(values), kind="stable")[: options.tested_regions]
    return [test(region) for region in strongest.tolist() if values[region]]
