"""An inner layer's output, and the real gradient of the predicted class's logit there, for TCAV."""

import torch
from torch import Tensor, nn

from uace.errors import UaceError, suggest
from uace.networks.classifiers.classifier import Network, TorchNetwork


def layer_and_gradient(network: Network, name: str, batch: Tensor, *, centre_logits: bool) -> dict[str, Tensor]:
    """Return the named module's output as `layer`, and the top logit's gradient there as `gradients`.

    Both are flattened to one row per image, on the CPU.
    """
    assert isinstance(network, TorchNetwork), "admission refuses a layer of any other"
    layers = dict(network.model.named_modules())
    if name not in layers:
        children = ", ".join(child for child, _ in network.model.named_children())
        raise _invalid(f"names no module of the model.{suggest(name, layers)} Its top level is: {children}.")
    taps: list[Tensor] = []

    def tap(_: nn.Module, __: object, output: object) -> Tensor:
        if taps or not isinstance(output, Tensor) or len(output) != len(batch):
            raise _invalid("must name a module that runs once and returns one tensor per image, such as a block.")
        taps.append(output.detach().requires_grad_())
        return taps[0].clone()  # The next layer may work in place.

    with layers[name].register_forward_hook(tap), torch.enable_grad():
        logits = network.forward(batch)
        if not taps or not logits.requires_grad:
            raise _invalid("names a module that does not affect the logits. Choose another.")
        if centre_logits:
            logits = logits - logits.mean(dim=1, keepdim=True)
        (gradient,) = torch.autograd.grad(logits.max(dim=1).values.sum(), taps)
    return {"layer": taps[0].detach().flatten(1).cpu(), "gradients": gradient.flatten(1).cpu()}


def _invalid(problem: str) -> UaceError:
    return UaceError("invalid_options", f"`model.layer` {problem}", "options")
