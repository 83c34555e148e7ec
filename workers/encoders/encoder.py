"""The CLIP encoder, through open_clip. It has the weights that were asked for, or it does not load."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import open_clip
import torch
from PIL import Image
from torch import Tensor

from service.settings import Settings
from uace.errors import UaceError
from workers.devices import Batches, choose_device, to_device
from workers.encoders import open_clip_savings
from workers.encoders.sources import Source

log = logging.getLogger(__name__)


class Encoder:
    prepare: Callable[[Image.Image], Tensor]

    def __init__(self, name: str, settings: Settings) -> None:
        source = Source.of(name, settings)
        self.device = choose_device(settings)
        self._half, self._texts_a_batch = settings.encoder_precision == "float16", 4 * settings.batch_size
        try:
            # Unlike `create_model_and_transforms`, this raises rather than return random weights.
            model, self.prepare = open_clip.create_model_from_pretrained(source.model, source.pretrained)
            self._tokenizer = open_clip.get_tokenizer(source.model)
        except MemoryError:
            raise
        except Exception as error:
            log.error("Could not load the encoder %r from %s: %s", name, source.model, error)
            raise UaceError(
                "encoder_unavailable",
                f"The weights of the encoder {name!r} could not be loaded; the worker's log says why. Let the "
                "worker reach huggingface.co, or put open_clip_config.json and open_clip_model.safetensors in a "
                f"""folder and set UACE_ENCODERS='{{"{name}": "/that/folder"}}'. Annotations need no encoder.""",
            ) from error
        open_clip_savings.fold_quick_gelu(model)
        open_clip_savings.skip_unread_tokens(model)
        self._model = model.eval().to(self.device)
        self.most_tokens: int = self._tokenizer.context_length - 2

    def embed_images(self, batch: Tensor) -> Tensor:
        """Unit vectors, (B, E)."""
        return self._embed(self._model.encode_image, batch)

    def embed_texts(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Tensor]]:
        """Positions in `texts` and their unit vectors, a batch of similar lengths at a time."""
        tokens, encode = self._tokenizer(list(texts)), partial(open_clip_savings.encode_text, self._model)
        run = Batches(lambda batch: {"embeddings": self._embed(encode, batch)}, self._texts_a_batch)
        for some in tokens.argmax(dim=1).argsort(stable=True).split(self._texts_a_batch):
            yield some.tolist(), torch.from_numpy(run(tokens[some].unbind())["embeddings"])

    def overlong(self, texts: Sequence[str]) -> list[bool]:
        """The tokenizer cuts silently. Given one more place, a text that is too long fills it."""
        padding, *last = self._tokenizer(["", *texts], context_length=self.most_tokens + 3)[:, -1].tolist()
        return [token != padding for token in last]

    @torch.inference_mode()
    def _embed(self, encode: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.float16, enabled=self._half):
            embeddings = encode(to_device(batch, self.device))
        if not embeddings.isfinite().all():
            detail = "The encoder gives NaN or infinity. Ask the operator to check it and UACE_ENCODER_PRECISION."
            raise UaceError("encoder_unavailable", detail)
        return torch.nn.functional.normalize(embeddings.float()).cpu()
