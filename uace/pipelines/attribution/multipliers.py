"""DeepLIFT's rules (Shrikumar et al., 2017): backpropagation with finite-difference slopes instead of gradients.

The model runs twice. On the reference, each nonlinear operation's input is recorded. On the image, the operation is
replaced by the line through the two points. Operations are intercepted as function calls, so a module may be used
twice, or work in place.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from uace.errors import UaceError

# Functions, by name without underscores, that are linear in every argument that depends on the image.
_LINEAR = {
    *("conv1d", "conv2d", "linear", "batch_norm", "dropout", "dropout2d", "avg_pool2d", "adaptive_avg_pool2d", "mean"),
    *("add", "iadd", "radd", "sub", "isub", "rsub", "neg", "sum", "pad", "cat", "stack", "chunk", "split", "getitem"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "expand", "expand_as"),
    *("contiguous", "clone", "to", "float", "type_as"),
}
_ELEMENTWISE = {
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus"),
    *("sigmoid", "tanh", "hardtanh", "hardsigmoid", "hardswish"),
}
_MAXIMA: dict[str, Callable[..., Any]] = {
    "max_pool2d": functional.max_pool2d,
    "adaptive_max_pool2d": functional.adaptive_max_pool2d,
}
_PRODUCTS = {"mul", "imul", "rmul"}
_QUOTIENTS = {"div", "truediv", "itruediv"}
# If two inputs are closer than this, their slope is unreliable in float32, so the gradient is used instead.
_NEAR = 1e-5


def _varies(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _rescaled(before: Tensor, after: Tensor, old_before: Tensor, old_after: Tensor) -> Tensor:
    """Return `after`, with the slope (after − old_after) / (before − old_before) as its gradient."""
    run = before.detach() - old_before
    is_near = run.abs() < _NEAR
    slope = (after.detach() - old_after) / run.masked_fill(is_near, 1)
    return torch.where(is_near, after, after.detach() + slope * (before - before.detach()))


class Multipliers(TorchFunctionMode):
    """A torch mode for DeepLIFT. Run the reference, set `has_reference`, then run the image. Both need gradients."""

    def __init__(self) -> None:
        super().__init__()
        self.has_reference = False
        self._noted: deque[Tensor] = deque()
        self._layers: list[str] = []

    @contextmanager
    def naming(self, model: nn.Module) -> Iterator[None]:
        """Track which layer is running, so that an error can name it."""
        names = {module: f"`{name or 'forward'}` ({type(module).__name__})" for name, module in model.named_modules()}

        def leave(*_: object) -> None:
            self._layers.pop()

        with ExitStack() as stack:
            for module in names:
                stack.enter_context(module.register_forward_pre_hook(lambda at, _: self._layers.append(names[at])))
                stack.enter_context(module.register_forward_hook(leave))
            yield

    def _refusal(self, step: str) -> UaceError:
        detail = f"DeepLIFT has no rule for {step} in the layer {self._layers[-1]}. Use `fast_shap` or `kernel`."
        return UaceError("invalid_options", detail, "options")

    def _old(self, value: Tensor) -> Tensor:
        """On the reference pass, record `value`. On the image pass, return what was recorded at the same step."""
        if not self.has_reference:
            self._noted.append(value.detach().clone())
            return self._noted[-1]
        if not self._noted or self._noted[0].shape != value.shape:
            raise self._refusal("steps that depend on the image")
        return self._noted.popleft()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, full_name = dict(kwargs or {}), func.__name__.partition(".")[0]
        name = full_name.strip("_")
        varying = sum(map(_varies, tree_leaves((args, kwargs))))
        is_scaling = varying == 1 and (name in _PRODUCTS or (name in _QUOTIENTS and _varies(args[0])))
        if not varying or name in _LINEAR or is_scaling:
            return func(*args, **kwargs)
        if name in _MAXIMA:
            return self._maximum(lambda x: _MAXIMA[name](x, *args[1:], **kwargs | {"return_indices": True}), args[0])
        if name in _PRODUCTS:
            result = self._product(*args)
        elif name in _ELEMENTWISE:
            result = self._elementwise(lambda x: func(x.clone(), *args[1:], **kwargs), args[0])
        elif any(map(_varies, tree_leaves(result := func(*args, **kwargs)))):
            raise self._refusal(f"`{name}`")
        else:
            return result
        is_in_place = kwargs.get("inplace") or full_name in (f"{name}_", "__imul__")
        return args[0].copy_(result) if is_in_place else result

    def _elementwise(self, step: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
        old = self._old(value)
        return _rescaled(value, step(value), old, step(old)) if self.has_reference else step(value)

    def _product(self, one: Tensor, other: Tensor) -> Tensor:
        """Multiply two tensors. Each one's gradient is the mean of the other's values for the image and reference."""
        old_one = self._old(one)
        old_other = self._old(other)
        a = one.detach()
        b = other.detach()
        return a * b + (one - a) * ((b + old_other) / 2) + (other - b) * ((a + old_one) / 2)

    def _maximum(self, pool: Callable[[Tensor], tuple[Tensor, Tensor]], value: Tensor) -> Tensor:
        """Max-pool, sending each window's gradient to where the image or the reference is largest, as DeepSHAP does."""
        old = self._old(value)
        (after, places), (old_after, old_places) = pool(value), pool(old)
        places = torch.where(after >= old_after, places, old_places).flatten(2)
        before, old_before = (part.flatten(2).gather(2, places).reshape(after.shape) for part in (value, old))
        return _rescaled(before, after, old_before, old_after)
