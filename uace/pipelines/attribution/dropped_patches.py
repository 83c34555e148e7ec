"""The `dropped` value function for vision transformers: absent patches leave the sequence (Covert et al., 2023).

No token can attend to a dropped patch. That equals masking the attention, and a shorter sequence is faster.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import Tensor, nn

from uace.errors import UaceError
from uace.networks.classifiers.classifier import TorchNetwork
from uace.networks.devices import Batches
from uace.stats.columns import Flags, Floats


def _embedding_module(model: nn.Module) -> tuple[nn.Module, tuple[int, int]]:
    """Return the module that outputs the tokens with position embeddings added, and the patch size in pixels.

    Other models are refused. With a convolutional stem, relative positions or mean pooling, dropping tokens would give
    wrong numbers.
    """
    module: Any
    for module in model.modules():
        is_plain = isinstance(module, VisionTransformer) and type(module.patch_embed) is PatchEmbed
        if is_plain and module.global_pool == "token":
            return module.patch_drop, module.patch_embed.patch_size
        if type(module).__name__ in ("ViTEmbeddings", "DeiTEmbeddings"):
            return module, module.patch_embeddings.patch_size
    detail = (
        "Patches can be dropped only from a plain ViT or DeiT with a class token, and this is a "
        f"{type(model).__name__}. Use `fast_shap`, or another `value`."
    )
    raise UaceError("invalid_options", detail, "options")


class DroppedPatches:
    def __init__(self, network: TorchNetwork, pixels: Tensor, grid: tuple[int, int], batch_size: int) -> None:
        self._network = network
        self._pixels = pixels
        self._run = Batches(self._with_only, batch_size)
        self._embedding_module, patch = _embedding_module(network.model)
        height, width = np.floor_divide(pixels.shape[1:], patch)
        rows, columns = grid
        pads = any(getattr(part, "dynamic_img_pad", False) for part in network.model.modules())
        if pads and np.mod(pixels.shape[1:], patch).any():
            detail = "This model pads its input to whole patches, which could not be dropped. Use another `value`."
            raise UaceError("invalid_options", detail, "options")
        if height % rows or width % columns:
            detail = (
                f"Each region must consist of whole patches. Choose a `grid` that divides the model's {height} × "
                f"{width}."
            )
            raise UaceError("invalid_options", detail, "options")
        cells = np.arange(rows * columns).reshape(grid)
        self._cell = cells.repeat(height // rows, axis=0).repeat(width // columns, axis=1).ravel()

    def _with_only(self, patches: Tensor) -> dict[str, Tensor]:
        """Run the model once for each row of patch numbers. The image is embedded only once."""

        def drop(_: nn.Module, __: object, tokens: Tensor) -> Tensor:
            special = tokens[0, : -len(self._cell)]
            own = tokens[0, -len(self._cell) :]
            return torch.cat([special.expand(len(patches), -1, -1), own[patches.to(own.device)]], dim=1)

        with self._embedding_module.register_forward_hook(drop), torch.no_grad():
            output = self._network.model(self._pixels[None].to(self._network.device))
        return {"logits": getattr(output, "logits", output).reshape(len(patches), -1).cpu()}

    def logits(self, coalitions: Flags, count: Callable[[int], None]) -> Floats:
        """Return the logits, (coalitions, L). Coalitions of the same size are batched together."""
        logits = np.empty((len(coalitions), len(self._network.head_weight)))
        sizes = coalitions.sum(axis=1)
        for size in np.unique(sizes):
            kept = [np.flatnonzero(coalition[self._cell]) for coalition in coalitions[sizes == size]]
            logits[sizes == size] = self._run(kept)["logits"]
            count(len(kept))
        return logits
