"""The CLIP encoder, through open_clip. It has the weights that were asked for, or it does not load."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import open_clip
import torch
from PIL import Image
from torch import Tensor

from service.encoders import DEFAULT, DEMO, check_encoder
from service.settings import Settings
from uace.contract.report import EncoderUsed
from uace.errors import UaceError, quote_some

DEMO_FOLDER = Path(__file__).parents[1] / "demo" / "encoder"
_TEXTS_A_BATCH = 128
log = logging.getLogger(__name__)


def _source(name: str, settings: Settings) -> tuple[str, str | None]:
    """open_clip's model name and pretrained tag."""
    if configured := settings.encoders.get(name):
        return configured if configured.startswith(("hf-hub:", "local-dir:")) else f"local-dir:{configured}", None
    # Without `-quickgelu`, open_clip only warns and then computes wrong embeddings from these weights.
    return {DEFAULT: ("ViT-B-32-quickgelu", "openai"), DEMO: (f"local-dir:{DEMO_FOLDER}", None)}[name]


class Encoder:
    prepare: Callable[[Image.Image], Tensor]

    def __init__(self, name: str, device: torch.device, settings: Settings) -> None:
        check_encoder(name, settings)
        model_name, pretrained = _source(name, settings)
        try:
            # Unlike `create_model_and_transforms`, this raises rather than return random weights.
            model, self.prepare = open_clip.create_model_from_pretrained(model_name, pretrained)
            self._tokenizer = open_clip.get_tokenizer(model_name)
        except MemoryError:
            raise
        except Exception as error:
            log.error("Could not load the encoder %r from %s: %s", name, model_name, error)
            raise UaceError(
                "encoder_unavailable",
                f"The weights of the encoder {name!r} could not be loaded; the worker's log says why. Let the "
                "worker reach huggingface.co, or put open_clip_config.json and open_clip_model.safetensors in a "
                f"""folder and set UACE_ENCODERS='{{"{name}": "/that/folder"}}'. Annotations need no encoder.""",
            ) from error
        digest = hashlib.sha256()
        for _, tensor in sorted(model.state_dict().items()):
            digest.update(tensor.contiguous().numpy().data)
        self.used = EncoderUsed(name=name, weights_sha256=digest.hexdigest())
        self._model = model.eval().to(device)
        self._device = device

    @torch.inference_mode()
    def embed_images(self, batch: Tensor) -> Tensor:
        """Unit vectors, (B, E)."""
        embeddings: Tensor = self._model.encode_image(batch.to(self._device), normalize=True)
        return embeddings.cpu()

    @torch.inference_mode()
    def embed_concepts(
        self, concepts: Sequence[str], prompts: Sequence[str], on_progress: Callable[[int, int], None]
    ) -> Tensor:
        """Unit vectors, (K, E): each the direction of the mean of its prompts' unit embeddings."""
        texts = [prompt.replace("{}", concept) for prompt in prompts for concept in concepts]
        self._refuse_overlong(list(concepts) * len(prompts), texts)
        batches = []
        for start in range(0, len(texts), _TEXTS_A_BATCH):
            on_progress(start, len(texts))
            tokens = self._tokenizer(texts[start : start + _TEXTS_A_BATCH])
            batches.append(self._model.encode_text(tokens.to(self._device), normalize=True).cpu())
        return torch.nn.functional.normalize(torch.cat(batches).unflatten(0, (len(prompts), -1)).mean(dim=0))

    def _refuse_overlong(self, concepts: Sequence[str], texts: list[str]) -> None:
        """The tokenizer cuts silently. Given one more place, a text that is too long fills it."""
        limit = self._tokenizer.context_length
        padding, *last = self._tokenizer(["", *texts], context_length=limit + 1)[:, -1].tolist()
        if overlong := [concept for concept, token in zip(concepts, last, strict=True) if token != padding]:
            raise UaceError(
                "concept_too_long",
                f"With the prompt, {quote_some(overlong)} would pass the encoder's limit of {limit - 2} tokens. "
                "Use fewer words.",
                "concepts",
            )
