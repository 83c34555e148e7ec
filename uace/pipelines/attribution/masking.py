"""Running the model on an image with some regions hidden, in the way that `options.value` says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import log_expit, log_softmax, logsumexp
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from uace.contract.attributions import AttributionOptions, Target
from uace.errors import UaceError
from uace.inputs.checkpoint import invalid
from uace.networks.classifiers.classifier import Network, TorchNetwork
from uace.networks.devices import Batches
from uace.pipelines.attribution.dropped_patches import DroppedPatches
from uace.shapley.game import Game
from uace.shapley.surrogate import Surrogate
from uace.stats.columns import Flags, Floats, Indices, blocks


@dataclass(frozen=True)
class MaskingSetup:
    """The network, options and fill images that all images of an attribution job share."""

    network: Network
    options: AttributionOptions
    batch_size: int
    fills: Sequence[Tensor]
    """The `background` images of the value function, as the model's inputs."""
    surrogate: Surrogate | None = None

    @property
    def torch_network(self) -> TorchNetwork:
        if not isinstance(self.network, TorchNetwork):
            needs = self.options.method if self.options.is_one_pass else self.options.value
            detail = (
                f"`{needs}` needs the model's layers, so it cannot run on an ONNX file. Send the PyTorch weights, or "
                "use `kernel`."
            )
            raise UaceError("invalid_options", detail, "options")
        return self.network


class MaskedImage:
    """Runs the model on one preprocessed image with some regions masked, and counts the model calls."""

    def __init__(self, setup: MaskingSetup, pixels: Tensor, on_calls: Callable[[int], None]) -> None:
        self.setup, self.pixels, self._on_calls, self.calls = setup, pixels, on_calls, 0
        self._run = Batches(self._outputs, setup.batch_size)
        (rows, columns), (height, width) = setup.options.grid, pixels.shape[1:]
        if rows > height or columns > width:
            detail = f"`grid` is finer than the model's input of {height} × {width} pixels. Use fewer regions."
            raise UaceError("invalid_options", detail, "options")
        self.players = rows * columns
        self.cell: Indices = (np.arange(height) * rows // height)[:, None] * columns + (
            np.arange(width) * columns // width
        )
        """Each pixel's region, (height, width)."""

    def _outputs(self, batch: Tensor) -> dict[str, Tensor]:
        return dict(zip(("features", "logits"), self.setup.network(batch), strict=True))

    def count(self, calls: int) -> None:
        self.calls += calls
        self._on_calls(calls)

    @cached_property
    def fills(self) -> Sequence[Tensor]:
        """The images whose pixels replace hidden regions. Only those of `options.baseline` may depend on this image."""
        side = min(self.pixels.shape[1:])
        match self.setup.options.baseline:
            case "mean":
                return [self.pixels.mean(dim=(1, 2), keepdim=True).expand_as(self.pixels)]
            case "blur":
                return [gaussian_blur(self.pixels, [side // 4 * 2 + 1] * 2, [side / 12] * 2)]
        return self.setup.fills or [torch.zeros_like(self.pixels)]

    def masked(self, coalitions: Flags, fills: Sequence[Tensor]) -> tuple[Floats, Floats]:
        """Return features and logits, (coalitions, fills, D or L), with the hidden regions copied from each fill."""
        pairs = [(coalition, fill) for coalition in coalitions for fill in fills]
        pieces = []
        for some in blocks(len(pairs), self.setup.batch_size):
            batch = [torch.where(torch.from_numpy(kept[self.cell]), self.pixels, fill) for kept, fill in pairs[some]]
            pieces.append(self._run(batch))
            self.count(len(batch))
        features, logits = (
            np.concatenate([piece[name] for piece in pieces], dtype=np.float64).reshape(len(coalitions), len(fills), -1)
            for name in ("features", "logits")
        )
        return features, finite(logits)

    @cached_property
    def whole(self) -> tuple[Floats, Floats]:
        """The whole image's features, (D,), and logits, (L,)."""
        features, logits = self.masked(np.ones((1, self.players), dtype=bool), [self.pixels])
        return features[0, 0], logits[0, 0]

    @cached_property
    def _dropped(self) -> DroppedPatches:
        return DroppedPatches(self.setup.torch_network, self.pixels, self.setup.options.grid, self.setup.batch_size)

    def logits(self, coalitions: Flags) -> Floats:
        """Return the value function's logits, (coalitions, fills, L), for coalitions that mask at least one region."""
        if self.setup.options.value == "dropped":
            return finite(self._dropped.logits(coalitions, self.count))[:, None]
        features, logits = self.masked(coalitions, self.fills)
        if surrogate := self.setup.surrogate:
            correction = surrogate.correction(features[:, 0], coalitions.mean(axis=1))
            logits[:, 0] += correction @ self.setup.network.head_weight.numpy().T
        return logits

    def game(self, classes: Sequence[int]) -> Game:
        def value(coalitions: Flags) -> Floats:
            pieces = []
            for some in blocks(len(coalitions), 2 * self.setup.batch_size):
                is_masked = ~coalitions[some].all(axis=1)
                logits = np.tile(self.whole[1], (len(coalitions[some]), len(self.fills), 1))
                if is_masked.any():
                    logits[is_masked] = self.logits(coalitions[some][is_masked])
                pieces.append(self.worth(logits, classes, self.setup.options.target))
            return np.concatenate(pieces)

        return Game(self.players, value)

    def worth(self, logits: Floats, classes: Sequence[int], target: Target) -> Floats:
        """Return the value of each coalition (set of visible regions): the target's mean over the fill images.

        `logits` is (coalitions, fills, L) and the result is (coalitions, classes), with one column for `kl`.
        """
        if target in ("logit", "centred_logit"):
            return logits.mean(axis=1) @ target_weights(classes, logits.shape[2], target).T
        expected = logsumexp(self._log_probabilities(logits), axis=1) - np.log(logits.shape[1])
        if target == "probability":
            return np.exp(expected[:, classes])
        whole = self._log_probabilities(self.whole[1])
        return ((expected - whole) @ np.exp(whole))[:, None]  # −KL(p(y | x) ‖ p(y | x_S)).

    def _log_probabilities(self, logits: Floats) -> Floats:
        """Return the log-softmax or, for independent logits, the log-probabilities of each class and of its absence."""
        if logits.shape[-1] == 1 or self.setup.options.model.task == "multi_label":
            return log_expit(np.concatenate([logits, -logits], axis=-1))
        return log_softmax(logits, axis=-1)


def target_weights(classes: Sequence[int], logits: int, target: Target) -> Floats:
    """Return the weights, (classes, L), that turn the logits into each class's `logit` or `centred_logit`."""
    return (np.array(classes)[:, None] == np.arange(logits)) - (target == "centred_logit") / logits


def finite(numbers: Floats) -> Floats:
    if not np.isfinite(numbers).all():
        raise invalid("gives NaN or infinity for a partly hidden image. Try another `value` or `baseline`.")
    return numbers
