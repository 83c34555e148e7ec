"""CLIP, SigLIP and SigLIP 2 in transformers' format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from uace.networks.encoders.towers import Inputs, UnfitError, fallback_bytes
from uace.networks.transformers_models import describe_mismatches, quietly, sanitised_config

# By `model_type`. Only SigLIP 2's NaFlex models are `siglip2`; those of a fixed size are `siglip`.
_MODELS = {"clip": "CLIPModel", "siglip": "SiglipModel", "siglip2": "Siglip2Model"}
# An embedding table is often padded to a round size, but a tokenizer of another model differs by more than this.
_VOCABULARY_SLACK = 0.1


def _settings(folder: Path, *names: str) -> dict[str, Any]:
    """Read the first of these JSON files that exists. Raise `UnfitError` if none does, or it asks for its own code.

    Without the file, transformers would use a class's defaults, which may not be the model's.
    """
    path = next((folder / name for name in names if (folder / name).exists()), None)
    if path is None:
        raise UnfitError(f"has no {names[0]}")
    settings = json.loads(path.read_bytes())
    if "auto_map" in settings:
        raise UnfitError(f"asks for its own code in {path.name} (`auto_map`), and no remote code is run")
    return settings


def _load_model(folder: Path) -> Any:
    config = _settings(folder, "config.json")
    if (kind := config.get("model_type")) not in _MODELS:
        raise UnfitError(f"has the `model_type` {kind!r}, and transformers' encoders must be {', '.join(_MODELS)}")
    model_class = getattr(transformers, _MODELS[kind])
    model, loading_info = model_class.from_pretrained(
        folder,
        config=model_class.config_class.from_dict(sanitised_config(config)),
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    if problems := describe_mismatches(loading_info):
        raise UnfitError(f"has weights that do not fit {_MODELS[kind]} ({problems})")
    return model


def _prepare_for_autocast(model: Any, precision: str) -> None:
    """Round the blocks' weights once, and not for every batch. Keep SigLIP's pooling heads in float32.

    In a lower precision on a CPU, the image head's attention spends more time copying than all blocks do multiplying.
    """
    for tower in (model.vision_model, model.text_model):
        for layer in tower.encoder.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(getattr(torch, precision))
        if head := getattr(tower, "head", None):
            head.forward = torch.autocast("cpu", enabled=False)(head.forward)


class TransformersTowers:
    @quietly()
    def __init__(self, folder: Path, precision: str) -> None:
        self.model: Any = _load_model(folder)
        if precision != "float32":
            _prepare_for_autocast(self.model, precision)
        _settings(folder, "preprocessor_config.json", "processor_config.json")
        _settings(folder, "tokenizer_config.json")
        self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, TypeError, ValueError) as error:
            raise UnfitError("has a tokenizer that does not load: its vocabulary file may be missing") from error

        text = self.model.config.text_config
        if abs(len(self._tokenizer) / text.vocab_size - 1) > _VOCABULARY_SLACK:
            raise UnfitError(
                f"has a tokenizer of {len(self._tokenizer):,} tokens for a model of {text.vocab_size:,}: "
                "its vocabulary file is missing, or is another model's"
            )
        self._is_siglip = self.model.config.model_type != "clip"
        self._context = text.max_position_embeddings
        self.special_tokens = set(self._tokenizer.all_special_ids)
        self.byte_tokens = fallback_bytes(self._tokenizer)
        self.most_tokens: int = self._context - len(self._tokenizer.encode(""))

    def _as_trained(self, text: str) -> str:
        """Lower-case the text for SigLIP, which was trained on lower case. Not every SigLIP 2 tokenizer does this."""
        return text.lower() if self._is_siglip else text

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(self._as_trained(text), add_special_tokens=False, verbose=False)

    def prepare_image(self, image: Image.Image) -> Inputs:
        return {name: values[0] for name, values in self._processor(image, return_tensors="pt").items()}

    def prepare_texts(self, texts: Sequence[str]) -> Inputs:
        # SigLIP pools its last position and has no causal mask, so it needs full-length padding. CLIP ignores padding.
        whole, shortest = {"padding": "max_length", "max_length": self._context}, {"padding": "longest"}
        padding = whole if self._is_siglip else shortest | {"padding_side": "right"}
        batch = self._tokenizer(list(map(self._as_trained, texts)), return_tensors="pt", **padding)
        return {name: batch[name] for name in ("input_ids", "attention_mask") if name in batch}

    def encode_images(self, batch: Inputs) -> Tensor:
        return self.model.get_image_features(**batch).pooler_output

    def encode_texts(self, batch: Inputs) -> Tensor:
        return self.model.get_text_features(**batch).pooler_output
