"""Loading and running an open_clip or transformers encoder. Missing weights or a failed sanity check are errors."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from uace.contract.built_in_encoders import DEMO
from uace.errors import UaceError, quote_some
from uace.inputs.admission.encoders import list_encoders
from uace.networks.device_errors import machines_fault
from uace.networks.devices import Batches, choose_device, mixed_precision, to_device
from uace.networks.encoders.sources import OPEN_CLIP_CONFIG, Source
from uace.networks.encoders.towers import Inputs, Towers, UnfitError
from uace.networks.precision import precision_for
from uace.settings import Settings

# Any Latin-script vocabulary can tokenise these words, and any trained text tower embeds them differently.
_TRIAL_WORDS = ("cat", "red")
_SAME_VECTOR = 1e-5
log = logging.getLogger(__name__)


class Encoder:
    def __init__(self, name: str, settings: Settings, progress: Callable[[str, int, int], None] = lambda *_: None):
        source = Source.of(name, settings)
        self.device = choose_device(settings)
        self._precision = precision_for(name, settings)
        self._texts_a_batch = 4 * settings.images_a_batch(str(self.device))
        step = "fetched from huggingface.co"
        try:
            source.fetch(partial(progress, "downloading"))
            progress("encoder", 0, 0)
            step = "loaded"
            self._towers = _load(source, self._precision)
            self._towers.model.eval().to(self.device)
            self._try_out()
        except (MemoryError, UaceError):
            raise
        except Exception as error:
            if fault := machines_fault(error):
                raise fault from error
            cause = error.__cause__ or error if isinstance(error, UnfitError) else error
            log.error("The encoder %r (%s) could not be %s: %s", name, source.repository or source.path, step, cause)
            why = f"is refused: it {error}" if isinstance(error, UnfitError) else f"could not be {step}"
            raise _unavailable(name, why, settings) from error
        self.prepare, self.most_tokens = self._towers.prepare_image, self._towers.most_tokens

    def embed_images(self, batch: Inputs) -> Tensor:
        """Return the unit embeddings, (images, dimensions), of a batch of what `prepare` returns."""
        return self._embed(self._towers.encode_images, batch)

    def embed_texts(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Tensor]]:
        """Yield positions in `texts` and their unit embeddings, a batch of similar lengths at a time."""
        run = Batches(
            lambda some: {"embeddings": self._embed(self._towers.encode_texts, self._towers.prepare_texts(some))},
            self._texts_a_batch,
        )
        lengths = torch.tensor([len(self._towers.tokens(text)) for text in texts])
        for some in lengths.argsort(stable=True).split(self._texts_a_batch):
            yield some.tolist(), torch.from_numpy(run([texts[at] for at in some])["embeddings"])

    def is_too_long(self, text: str) -> bool:
        return len(self._towers.tokens(text)) > self.most_tokens

    def can_read(self, text: str) -> bool:
        """Return whether the text has no unknown or other special token, and under half of its tokens are raw bytes."""
        tokens = self._towers.tokens(text)
        spelt_out = sum(token in self._towers.byte_tokens for token in tokens)
        return 2 * spelt_out < len(tokens) and not any(token in self._towers.special_tokens for token in tokens)

    def _try_out(self) -> None:
        """Raise `UnfitError` unless the encoder tokenises two plain words, and tells apart two texts and two images.

        The libraries load incomplete folders silently, and the methods would find patterns in the meaningless
        embeddings.
        """
        if not all(map(self.can_read, _TRIAL_WORDS)):
            raise UnfitError(f"cannot read the words {quote_some(_TRIAL_WORDS)}: its vocabulary file may be missing")
        ((_, texts),) = self.embed_texts(_TRIAL_WORDS)
        pictures = [self._towers.prepare_image(Image.new("RGB", (64, 48), colour)) for colour in ("red", "blue")]
        images = self.embed_images(torch.utils.data.default_collate(pictures))
        for what, (one, other) in (("texts", texts), ("images", images)):
            if (one - other).norm() < _SAME_VECTOR:
                raise UnfitError(f"gives different {what} the same embedding: its files do not belong together")

    @torch.inference_mode()
    def _embed(self, encode: Callable[[Inputs], Tensor], batch: Inputs) -> Tensor:
        with mixed_precision(self.device, self._precision):
            embeddings = encode({name: to_device(values, self.device) for name, values in batch.items()})
        if not embeddings.isfinite().all():
            detail = "The encoder gives NaN or infinity. Ask the operator to check it and UACE_ENCODER_PRECISION."
            raise UaceError("encoder_unavailable", detail)
        return torch.nn.functional.normalize(embeddings.float()).cpu()


def _load(source: Source, precision: str) -> Towers:
    """Load the image and text networks, importing only their format's library, since each takes seconds to import."""
    if source.path and not source.path.is_dir():
        raise UnfitError("is set to a folder that does not exist (a name on the hub needs `hf-hub:` before it)")
    if not source.is_open_clip() and not (source.folder() / "config.json").exists():
        raise UnfitError(f"has neither open_clip's {OPEN_CLIP_CONFIG} nor transformers' config.json")
    if not source.weights():
        raise UnfitError(f"has no weights, such as {'open_clip_' if source.is_open_clip() else ''}model.safetensors")
    if source.is_open_clip():
        from uace.networks.encoders.open_clip_format import OpenClipTowers

        return OpenClipTowers(source)
    from uace.networks.encoders.transformers_format import TransformersTowers

    return TransformersTowers(source.folder(), precision)


def _unavailable(name: str, why: str, settings: Settings) -> UaceError:
    others = [encoder.name for encoder in list_encoders(settings) if encoder.name not in (name, DEMO)]
    return UaceError(
        "encoder_unavailable",
        f"The encoder {name!r} {why}. Choose another with --encoder or `options.encoder`: {quote_some(others, 20)}. "
        f"""Or put its files in a folder and set UACE_ENCODERS='{{"{name}": "/that/folder"}}'. """
        "The worker's log has the details. Annotations need no encoder.",
    )
