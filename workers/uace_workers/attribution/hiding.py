"""Running the model on an image with some of its regions absent, under the job's value function."""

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
from uace.shapley.game import Game
from uace.shapley.surrogate import Surrogate
from uace.stats.columns import Flags, Floats, Indices, blocks
from uace_service.formats.checkpoint import invalid
from uace_workers.attribution.dropped_patches import DroppedPatches
from uace_workers.classifiers.classifier import Network, TorchNetwork
from uace_workers.devices import Batches


@dataclass(frozen=True)
class Rules:
    """What the games of all of a job's images have in common."""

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
                f"`{needs}` works on a model's layers, which an ONNX file hides. Send its weights, or use `kernel`."
            )
            raise UaceError("invalid_options", detail, "options")
        return self.network


class Hiding:
    """One image, as the model's input. Absent regions are hidden there, and each run of the model is counted."""

    def __init__(self, rules: Rules, pixels: Tensor, on_calls: Callable[[int], None]) -> None:
        self.rules, self.pixels, self._on_calls, self.calls = rules, pixels, on_calls, 0
        self._run = Batches(self._outputs, rules.batch_size)
        (rows, columns), (height, width) = rules.options.grid, pixels.shape[1:]
        if rows > height or columns > width:
            detail = f"`grid` is finer than the model's input of {height} × {width} pixels. Use fewer regions."
            raise UaceError("invalid_options", detail, "options")
        self.players = rows * columns
        self.cell: Indices = (np.arange(height) * rows // height)[:, None] * columns + (
            np.arange(width) * columns // width
        )
        """Each pixel's region, (height, width)."""

    def _outputs(self, batch: Tensor) -> dict[str, Tensor]:
        return dict(zip(("features", "logits"), self.rules.network(batch), strict=True))

    def count(self, calls: int) -> None:
        self.calls += calls
        self._on_calls(calls)

    @cached_property
    def fills(self) -> Sequence[Tensor]:
        """What shows in an absent region. Unless that is a `baseline`, it must say nothing about the image."""
        side = min(self.pixels.shape[1:])
        match self.rules.options.baseline:
            case "mean":
                return [self.pixels.mean(dim=(1, 2), keepdim=True).expand_as(self.pixels)]
            case "blur":
                return [gaussian_blur(self.pixels, [side // 4 * 2 + 1] * 2, [side / 12] * 2)]
        return self.rules.fills or [torch.zeros_like(self.pixels)]

    def masked(self, coalitions: Flags, fills: Sequence[Tensor]) -> tuple[Floats, Floats]:
        """Return the features and the logits, (coalitions, fills, ·), with absent regions taken from each fill."""
        pairs, pieces = [(coalition, fill) for coalition in coalitions for fill in fills], []
        for some in blocks(len(pairs), self.rules.batch_size):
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
        return DroppedPatches(self.rules.torch_network, self.pixels, self.rules.options.grid, self.rules.batch_size)

    def logits(self, coalitions: Flags) -> Floats:
        """Return the value function's logits, (coalitions, fills, L), for coalitions that hide something."""
        if self.rules.options.value == "dropped":
            return finite(self._dropped.logits(coalitions, self.count))[:, None]
        features, logits = self.masked(coalitions, self.fills)
        if surrogate := self.rules.surrogate:
            correction = surrogate.correction(features[:, 0], coalitions.mean(axis=1))
            logits[:, 0] += correction @ self.rules.network.head_weight.numpy().T
        return logits

    def game(self, classes: Sequence[int]) -> Game:
        def value(coalitions: Flags) -> Floats:
            pieces = []
            for some in blocks(len(coalitions), 2 * self.rules.batch_size):
                hiding = ~coalitions[some].all(axis=1)
                logits = np.tile(self.whole[1], (len(coalitions[some]), len(self.fills), 1))
                if hiding.any():
                    logits[hiding] = self.logits(coalitions[some][hiding])
                pieces.append(self.worth(logits, classes, self.rules.options.target))
            return np.concatenate(pieces)

        return Game(self.players, value)

    def worth(self, logits: Floats, classes: Sequence[int], target: Target) -> Floats:
        """Return each coalition's worth: the target's expectation over the fills.

        `logits` is (coalitions, fills, L) and the result is (coalitions, classes), with one column for `kl`.
        """
        if target in ("logit", "centred_logit"):
            return logits.mean(axis=1) @ read_outs(classes, logits.shape[2], target).T
        expected = logsumexp(self._log_probabilities(logits), axis=1) - np.log(logits.shape[1])
        if target == "probability":
            return np.exp(expected[:, classes])
        whole = self._log_probabilities(self.whole[1])
        return ((expected - whole) @ np.exp(whole))[:, None]  # −KL(p(y | x) ‖ p(y | x_S)).

    def _log_probabilities(self, logits: Floats) -> Floats:
        """Return the log-softmax or, where each logit is its class's log odds, those of each class and its lack."""
        if logits.shape[-1] == 1 or self.rules.options.model.task == "multi_label":
            return log_expit(np.concatenate([logits, -logits], axis=-1))
        return log_softmax(logits, axis=-1)


def read_outs(classes: Sequence[int], logits: int, target: Target) -> Floats:
    """Return the weights, (classes, L), that turn the logits into each class's `logit` or `centred_logit`."""
    return (np.array(classes)[:, None] == np.arange(logits)) - (target == "centred_logit") / logits


def finite(numbers: Floats) -> Floats:
    if not np.isfinite(numbers).all():
        raise invalid("gives NaN or infinity for a partly hidden image. Try another `value` or `baseline`.")
    return numbers
