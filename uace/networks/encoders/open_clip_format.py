"""Encoders in open_clip's format."""

from collections.abc import Sequence
from typing import Any

import open_clip
from PIL import Image
from torch import Tensor

from uace.networks.encoders import open_clip_savings
from uace.networks.encoders.sources import Source
from uace.networks.encoders.towers import Inputs, fallback_bytes
from uace.networks.images.two_steps import split


def _name_and_tag(source: Source) -> tuple[str, str | None]:
    if source.is_openai_clip:
        # Without `-quickgelu`, open_clip only warns and then computes wrong embeddings from these weights.
        return "ViT-B-32-quickgelu", "openai"
    if source.repository and not source.revision:
        return f"hf-hub:{source.repository}", None  # Its tokenizer may be in another repository.
    return f"local-dir:{source.folder()}", None


class OpenClipTowers:
    def __init__(self, source: Source) -> None:
        name, tag = _name_and_tag(source)
        # Unlike `create_model_and_transforms`, this raises rather than return random weights.
        with open_clip_savings.WithoutRandomWeights():
            model, transform = open_clip.create_model_from_pretrained(name, tag)
        self._steps = split(transform)
        open_clip_savings.fold_quick_gelu(model)
        open_clip_savings.skip_unread_tokens(model)
        self.model: Any = model
        self._tokenizer = open_clip.get_tokenizer(name)
        self.special_tokens = set(self._tokenizer.all_special_ids)
        wrapped = getattr(self._tokenizer, "tokenizer", None)
        self.byte_tokens = fallback_bytes(wrapped) if wrapped is not None else set()
        added = self._tokenizer.encode("", add_special_tokens=True)
        self.most_tokens: int = self._tokenizer.context_length - len(added)

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def prepare_image(self, image: Image.Image) -> Inputs:
        return {"image": self._steps.first(image)}

    def prepare_texts(self, texts: Sequence[str]) -> Inputs:
        return {"text": self._tokenizer(list(texts))}

    def encode_images(self, batch: Inputs) -> Tensor:
        return self.model.encode_image(self._steps.second(batch["image"]))

    def encode_texts(self, batch: Inputs) -> Tensor:
        return open_clip_savings.encode_text(self.model, batch["text"])
