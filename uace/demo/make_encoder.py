"""Train the `demo` encoder that ships in `encoder/`: `python -m uace.demo.make_encoder`."""

import json
from collections.abc import Sequence
from pathlib import Path

import open_clip
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from uace.demo import scenes
from uace.demo.training import MEAN, STD, as_tensor, train
from uace.networks.encoders.sources import DEMO_FOLDER

_WIDTH = 32


def pairwise_loss(cosines: Tensor, labels: Tensor) -> Tensor:
    """Return a sigmoid loss on each image-text pair, as in SigLIP, because an image matches several texts."""
    return torch.nn.functional.binary_cross_entropy_with_logits(20 * (cosines - 0.15), labels)


def make_encoder(folder: Path, images: Sequence[Image.Image], texts: Sequence[str], labels: Tensor, steps: int) -> None:
    """Train and save a small open_clip model. `labels[i, k]` is the target for image i and text k."""
    config = {
        "embed_dim": 64,
        "vision_cfg": {"image_size": images[0].width, "layers": [1, 1, 1, 1], "width": 8, "head_width": 32},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": _WIDTH, "heads": 2, "layers": 2},
    }
    torch.manual_seed(0)
    model = open_clip.CLIP(**config)
    pixels, tokens = as_tensor(images), open_clip.tokenize(list(texts))

    def loss_on(rows: Tensor) -> Tensor:
        cosines = model.encode_image(pixels[rows], normalize=True) @ model.encode_text(tokens, normalize=True).T
        return pairwise_loss(cosines, labels[rows])

    train(model, loss_on, len(images), steps, rate=3e-3)
    state = {name: t.half() if t.is_floating_point() else t for name, t in model.state_dict().items()}
    # The vocabulary is most of the file. Words that were never seen become zeros, which compress.
    unseen = torch.ones(49408, dtype=torch.bool).index_fill(0, tokens.unique(), False)
    state["token_embedding.weight"][unseen] = 0
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(
        {name: t.contiguous() for name, t in state.items()}, folder / "open_clip_model.safetensors"
    )
    (folder / "open_clip_model.safetensors").chmod(0o644)
    described = {"model_cfg": config, "preprocess_cfg": {"mean": MEAN, "std": STD}}
    (folder / "open_clip_config.json").write_text(json.dumps(described, indent=2) + "\n")


if __name__ == "__main__":
    drawn, pictures = scenes.generate(20_000, seed=100)
    shown = torch.tensor([scene.labels() for scene in drawn], dtype=torch.float32)
    make_encoder(DEMO_FOLDER, pictures, scenes.CONCEPTS, shown, steps=1200)
