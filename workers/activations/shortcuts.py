"""Less work for the same embeddings. The tests hold each to open_clip's own result."""

import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import open_clip
import torch
from open_clip.transformer import ResidualAttentionBlock, TextTransformer, VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def encode_text(model: Any, tokens: Tensor) -> Tensor:
    """A causal tower that pools at the end token never sees the padding after it, which can then go."""
    length = int(tokens.argmax(dim=1).max()) + 1
    if type(model) is open_clip.CLIP and model.attn_mask is not None and model.text_pool_type == "argmax":
        shorter = {
            "positional_embedding": model.positional_embedding[:length],
            "attn_mask": model.attn_mask[:length, :length],
        }
        outputs = torch.func.functional_call(model, shorter, kwargs={"text": tokens[:, :length]})
        return outputs["text_features"] if isinstance(outputs, dict) else outputs[1]
    tower = getattr(model, "text", model)
    causal = type(tower) is TextTransformer and tower.attn_mask is not None
    if causal and tower.pool_type == "argmax" and tower.cls_emb is None:
        tokens = tokens[:, :length]
    return model.encode_text(tokens)


class _ClassTokenOnly(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        block, normed = self.block, self.block.ln_1(tokens)
        first = tokens[:, :1] + block.ls_1(block.attention(normed[:, :1], normed, normed))
        return first + block.ls_2(block.mlp(block.ln_2(first)))


def skip_unread_tokens(model: Any) -> None:
    """Where only the class token is pooled, the last block need not update the others."""
    tower = model.visual
    if type(tower) is VisionTransformer and tower.pool_type == "tok" and tower.attn_pool is None:
        blocks = tower.transformer.resblocks
        if type(blocks[-1]) is ResidualAttentionBlock:
            blocks[-1] = _ClassTokenOnly(blocks[-1])


class OneDnnLinear(TorchFunctionMode):
    """Sends float32 linear layers on the CPU to oneDNN. MKL, the default, is slower on AMD's processors."""

    AVAILABLE = platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, "_linear_pointwise")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is nn.functional.linear and len(args) == 3:
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **(kwargs or {}))
