"""Choosing a device, and running batches on it."""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from uace.errors import UaceError
from uace.networks.device_errors import is_out_of_memory
from uace.settings import Settings

log = logging.getLogger(__name__)
_claims: list[socket.socket] = []


def _drop_claims() -> None:
    """Release the GPU locks in a forked child, or a decoder process that outlived its parent would keep them."""
    while _claims:
        _claims.pop().close()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_drop_claims)


def choose_device(settings: Settings) -> torch.device:
    """Return the device for a job's networks, and make float32 arithmetic on it exact."""
    _use_full_float32()
    if settings.device == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        # The count comes from the driver, and so includes cards that this PyTorch cannot use.
        cause = "its driver is too old for this PyTorch" if torch.cuda.device_count() else "it has none"
        if settings.device != "auto":
            detail = f"UACE_DEVICE is {settings.device}, but the worker can use no GPU: {cause}. Ask the operator."
            raise UaceError("device_unavailable", detail)
        if torch.cuda.device_count():
            log.warning("The worker has a GPU, but runs on the CPU: %s", cause)
        return torch.device("cpu")
    index = int(settings.device.partition(":")[2] or _own_gpu())
    if index >= torch.cuda.device_count():
        detail = f"UACE_DEVICE is {settings.device}, but the worker has no such GPU. Ask the operator."
        raise UaceError("device_unavailable", detail)
    torch.cuda.set_device(index)  # Otherwise calls that name no device would allocate memory on GPU 0.
    return torch.device("cuda", index)


def _float32_operations() -> list[Any]:
    """Return torch's settings for each kind of operation that it may run in TF32 or bfloat16 in place of float32."""
    cudnn: Any = torch.backends.cudnn
    onednn: Any = torch.backends.mkldnn
    return [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn]


def _use_full_float32() -> None:
    """Turn off TF32 and the like, which would make results depend on the worker or on the caller's training code.

    torch has older flags and newer ones for this, and raises an error if the older are read while the two disagree.
    """
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    for operation in _float32_operations():
        operation.fp32_precision = "ieee"


def _restore_precision(operation: Any, precision: str) -> None:
    operation.fp32_precision = "none"  # It then follows the global setting again, as it usually did before.
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


@cache
def _own_gpu() -> int:
    return claim_first_free([f"uace-gpu-{index}" for index in range(torch.cuda.device_count())])


def claim_first_free(names: Sequence[str]) -> int:
    """Lock the first name (one per GPU) that no other process holds, and return its index, or 0 if all are held.

    An abstract socket holds the name until this process ends.
    """
    for index, name in enumerate(names):
        claim = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            claim.bind(f"\0{name}")
            _claims.append(claim)
            return index
        claim.close()
    return 0


def mixed_precision(device: torch.device, precision: str) -> torch.autocast:
    """Return the context in which the encoder and the mask model run. The classifier always runs in float32."""
    lower = torch.float16 if precision == "float16" else torch.bfloat16
    return torch.autocast(device.type, lower, enabled=precision != "float32")


def to_device(batch: Tensor, device: torch.device) -> Tensor:
    return batch.pin_memory().to(device, non_blocking=True) if device.type == "cuda" and batch.is_cpu else batch


class Batches:
    """Runs a network on prepared inputs: tensors, dicts of tensors, or texts.

    When memory runs out, the batch size is halved for this and all later batches.
    """

    def __init__(self, network: Callable[[Any], Mapping[str, Tensor]], size: int) -> None:
        self._network, self._size = network, size

    def __call__(self, inputs: Sequence[Any]) -> dict[str, NDArray[Any]]:
        inputs = [torch.as_tensor(given) if isinstance(given, np.ndarray) else given for given in inputs]
        pieces, done = [], 0
        while some := list(inputs[done : done + self._size]):
            try:
                pieces.append(self._network(default_collate(some)))
                done += len(some)
                continue
            except Exception as error:
                if len(some) == 1 or not is_out_of_memory(error):
                    raise
            # Outside `except`, the traceback's tensors are freed. Release torch's cache too, which cuBLAS and cuDNN
            # cannot use.
            torch.cuda.empty_cache()
            self._size = (len(some) + 1) // 2
        return {name: np.concatenate([piece[name].numpy() for piece in pieces]) for name in pieces[0]}


@contextmanager
def callers_state_kept() -> Iterator[None]:
    """Turn off the caller's autocast, and afterwards restore the caller's random state, current GPU and TF32 flags."""
    with ExitStack() as stack:
        for operation in _float32_operations():
            stack.callback(_restore_precision, operation, operation.fp32_precision)
        # The older flags cannot be read once the caller has set the newer, as transformers' `Trainer` does.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            stack.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.cuda.is_available():
            stack.enter_context(torch.autocast("cuda", enabled=False))
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        yield
