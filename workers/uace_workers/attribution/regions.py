"""The game of one image's regions: absent ones are filled in, in the model's own input, and the model is run."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from scipy.special import log_expit, log_softmax, logsumexp
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from uace.contract.attributions import AttributionOptions, ClassAttribution, ImageAttribution, RegionTest, Target
from uace.errors import UaceError
from uace.shapley import registry, xrt
from uace.shapley.game import Game
from uace.stats.columns import Flags, Floats, blocks
from uace_service.formats.checkpoint import invalid
from uace_workers.classifiers.classifier import Classifier
from uace_workers.devices import Batches


class Regions:
    def __init__(
        self, classifier: Classifier, image: Image.Image, options: AttributionOptions, batch_size: int
    ) -> None:
        self._classifier, self._options, self._batch_size = classifier, options, batch_size
        self._run = Batches(lambda batch: {"logits": classifier.network(batch)[1]}, batch_size)
        self._pixels, self._calls = classifier.prepare(image), 0
        self._on_calls: Callable[[int], None] = lambda _: None
        (rows, columns), (height, width) = options.grid, self._pixels.shape[1:]
        if rows > height or columns > width:
            detail = f"`grid` is finer than the model's input of {height} × {width} pixels. Use fewer regions."
            raise UaceError("invalid_options", detail, "options")
        self._cell = (np.arange(height) * rows // height)[:, None] * columns + np.arange(width) * columns // width
        self._whole = self._logits(np.ones((1, rows * columns), dtype=bool), [self._pixels])[0, 0]

    def picture(self) -> Image.Image:
        """Return the model's input as a picture, so that the grid lies on it exactly."""
        recipe = self._classifier.used.preprocess
        assert recipe
        colours = (self._pixels.permute(1, 2, 0).numpy() * recipe.std + recipe.mean) / recipe.pixel_range
        colours = colours[..., ::-1] if recipe.channel_order == "bgr" else colours
        return Image.fromarray(np.rint(colours.clip(0, 1) * 255).astype(np.uint8).repeat(3 // colours.shape[2], axis=2))

    def _own_baseline(self) -> Tensor:
        if self._options.baseline == "mean":
            return self._pixels.mean(dim=(1, 2), keepdim=True)
        side = min(self._pixels.shape[1:])
        return gaussian_blur(self._pixels, [side // 4 * 2 + 1] * 2, [side / 12] * 2)

    def _logits(self, coalitions: Flags, fills: Sequence[Tensor]) -> Floats:
        """Return the logits, (coalitions, fills, L), with the regions outside each coalition taken from each fill."""
        pairs, pieces = [(coalition, fill) for coalition in coalitions for fill in fills], []
        for some in blocks(len(pairs), self._batch_size):
            masked = [torch.where(torch.from_numpy(kept[self._cell]), self._pixels, fill) for kept, fill in pairs[some]]
            pieces.append(self._run(masked)["logits"])
            self._calls += len(masked)
            self._on_calls(self._calls)
        if not np.isfinite(logits := np.concatenate(pieces, dtype=np.float64)).all():
            raise invalid("gives NaN or infinity for a partly hidden image. Try another `value` or `baseline`.")
        return logits.reshape(len(coalitions), len(fills), -1)

    def _worth(self, logits: Floats, classes: Sequence[int], target: Target) -> Floats:
        """Return each coalition's worth: the target's expectation over the fills.

        `logits` is (coalitions, fills, L) and the result is (coalitions, classes), with one column for `kl`.
        """
        if target in ("logit", "centred_logit"):
            mean = logits.mean(axis=1)
            return mean[:, classes] - (mean.mean(axis=1, keepdims=True) if target == "centred_logit" else 0)
        expected = logsumexp(self._log_probabilities(logits), axis=1) - np.log(logits.shape[1])
        if target == "probability":
            return np.exp(expected[:, classes])
        whole = self._log_probabilities(self._whole)
        return ((expected - whole) @ np.exp(whole))[:, None]  # −KL(p(y | x) ‖ p(y | x_S)).

    def _log_probabilities(self, logits: Floats) -> Floats:
        """Return the log-softmax or, where each logit is its class's log odds, those of each class and its lack."""
        if logits.shape[-1] == 1 or self._options.model.task == "multi_label":
            return log_expit(np.concatenate([logits, -logits], axis=-1))
        return log_softmax(logits, axis=-1)

    def attribute(
        self,
        name: str,
        classes: dict[int, str],
        backgrounds: tuple[Sequence[Tensor], Sequence[Tensor]],
        evaluations: int,
        rng: np.random.Generator,
        on_calls: Callable[[int], None],
    ) -> ImageAttribution:
        """Estimate each region's Shapley value for each class, and test the strongest regions.

        `backgrounds` holds the value function's background images, and then fresh ones for the tests.
        """
        options, indices, self._on_calls = self._options, list(classes), on_calls
        fills, fresh = backgrounds[0] or [self._own_baseline()], backgrounds[1]

        def worth(coalitions: Flags) -> Floats:
            pieces = []
            for some in blocks(len(coalitions), 2 * self._batch_size):
                hiding = ~coalitions[some].all(axis=1)
                logits = np.tile(self._whole, (len(coalitions[some]), len(fills), 1))
                if hiding.any():
                    logits[hiding] = self._logits(coalitions[some][hiding], fills)
                pieces.append(self._worth(logits, indices, options.target))
            return np.concatenate(pieces)

        game = Game(options.grid[0] * options.grid[1], worth)
        found = registry.estimate(game, options, evaluations, rng)
        model_calls, errors = self._calls, found.standard_errors
        results = [
            ClassAttribution(
                index=index,
                name=classes[index],
                base_value=game.base_value[at],
                output=game.output[at],
                values=values.reshape(options.grid).tolist(),
                standard_errors=None if errors is None else errors[:, at].reshape(options.grid).tolist(),
                unattributed=game.output[at] - game.base_value[at] - values.sum(),
                tests=self._tests(values, index, fresh, rng) if fresh else [],
            )
            for at, (index, values) in enumerate(zip(indices, found.values.T, strict=True))
        ]
        return ImageAttribution(
            name=name,
            model_calls=model_calls,
            test_calls=self._calls - model_calls,
            stopped=found.stopped,
            classes=results,
        )

    def _tests(self, values: Floats, index: int, fresh: Sequence[Tensor], rng: np.random.Generator) -> list[RegionTest]:
        # In the KL game the whole image wins by construction, so nothing could be tested against it.
        target: Target = "probability" if self._options.target == "kl" else self._options.target

        def test(region: int) -> RegionTest:
            def outputs(coalition: Flags, some: slice) -> Floats:
                logits = self._logits(coalition[None], fresh[some]).swapaxes(0, 1)
                return np.sign(values[region]) * self._worth(logits, [index], target)[:, 0]

            alone, given_rest = xrt.region_p_values(outputs, len(values), region, len(fresh), rng)
            row, column = divmod(region, self._options.grid[1])
            return RegionTest(row=row, column=column, p_value_alone=alone, p_value_given_rest=given_rest)

        strongest = np.argsort(-np.abs(values), kind="stable")[: self._options.tested_regions]
        return [test(region) for region in strongest.tolist() if values[region]]
