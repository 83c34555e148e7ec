"""Optimisations that compute open_clip's embeddings faster. The tests compare each with open_clip's own result."""

from typing import Any

import open_clip
import torch
from open_clip.layers import QuickGELU
from open_clip.transformer import ResidualAttentionBlock, TextTransformer, VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def encode_text(model: Any, tokens: Tensor) -> Tensor:
    """Embed a batch of tokens, without the padding after its longest text where that changes nothing.

    A causal tower that pools at the end token never sees the padding after it.
    """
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
    """Make the image tower's last block update only the class token, where that token alone is pooled."""
    tower = model.visual
    if type(tower) is VisionTransformer and tower.pool_type == "tok" and tower.attn_pool is None:
        blocks = tower.transformer.resblocks
        if type(blocks[-1]) is ResidualAttentionBlock:
            blocks[-1] = _ClassTokenOnly(blocks[-1])


@torch.no_grad()
def fold_quick_gelu(model: Any) -> None:
    """Replace each QuickGELU with SiLU, in place, so that three element-wise operations become one.

    x·σ(1.702x) is SiLU(1.702x)/1.702, and the two factors are folded into the adjacent linear layers.
    """
    for block in list(model.modules()):
        mlp: Any = block.mlp if type(block) is ResidualAttentionBlock else None
        if mlp and type(mlp.gelu) is QuickGELU:
            mlp.c_fc.weight *= 1.702
            mlp.c_fc.bias *= 1.702
            mlp.c_proj.weight /= 1.702
            mlp.gelu = nn.SiLU(inplace=True)


class WithoutRandomWeights(TorchFunctionMode):
    """Skips random weight initialisation and fills with NaN, so any weight that loading misses is noticed."""

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("uniform_", "normal_", "kaiming_uniform_"):
            return (args[0] if args else kwargs["tensor"]).data.fill_(torch.nan)
        return func(*args, **kwargs or {})
