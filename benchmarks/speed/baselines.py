"""What the product's speed is measured against. Each runs in a process of its own, with no tuning."""

import io
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import open_clip
import pyro
import pyro.distributions as dist
import safetensors.torch
import timm
import torch
from joblib import cpu_count
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from uace.contract.built_in_encoders import BUILT_IN, SIGLIP
from uace.stats.columns import Floats

ALIGNMENT_STEPS = 2000
PYRO_STEPS = 200
Seconds = dict[str, float]


@contextmanager
def _timed(seconds: Seconds, step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - started


def _batches(dataset: Path, prepare: Callable[[Image.Image], Tensor]) -> Iterator[Tensor]:
    with zipfile.ZipFile(dataset) as archive:
        names = sorted(archive.namelist())
        for start in range(0, len(names), 32):
            files = (io.BytesIO(archive.read(name)) for name in names[start : start + 32])
            yield torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])


def plain_loop(checkpoint: Path, dataset: Path, concepts: Sequence[str]) -> Seconds:
    """ResNet-18 in timm and SigLIP in transformers: float32, batches of 32, and each network with its own decoding.

    Imports are not counted, and it estimates and stores nothing.
    """
    from transformers import AutoProcessor, SiglipModel

    seconds: Seconds = {}
    repository = BUILT_IN[SIGLIP].repository
    with torch.no_grad():
        with _timed(seconds, "loading"):
            classifier = timm.create_model("resnet18.a1_in1k").eval()
            classifier.load_state_dict(safetensors.torch.load_file(checkpoint))
            for_classifier = timm.data.create_transform(**timm.data.resolve_model_data_config(classifier))
            siglip: Any = SiglipModel.from_pretrained(repository).eval()
            processor = AutoProcessor.from_pretrained(repository)
        with _timed(seconds, "images"):
            for batch in _batches(dataset, for_classifier):
                classifier(batch)
            for batch in _batches(dataset, lambda image: processor(images=image, return_tensors="pt").pixel_values[0]):
                siglip.get_image_features(batch)
        with _timed(seconds, "concepts"):
            for tokens in processor(text=list(concepts), padding="max_length", return_tensors="pt").input_ids.split(32):
                siglip.get_text_features(tokens)
    return seconds


def loader_loop(checkpoint: Path, encoder: Path, dataset: Path, runs: int, *, half: bool) -> list[float]:
    """Images a second of the usual loop on a GPU: a DataLoader on every core, pinned batches of 128, one decoding.

    It keeps PyTorch's defaults, so convolutions use TF32. With `half`, both networks run in float16.
    """
    classifier = timm.create_model("resnet18.a1_in1k").eval().cuda()
    classifier.load_state_dict(safetensors.torch.load_file(checkpoint))
    for_classifier = timm.data.create_transform(**timm.data.resolve_model_data_config(classifier))
    clip, for_clip = open_clip.create_model_from_pretrained(f"local-dir:{encoder}")
    clip.eval().cuda()
    with zipfile.ZipFile(dataset) as archive:
        files: Any = [archive.read(name) for name in archive.namelist()]

    def prepare(some: list[bytes]) -> list[Tensor]:
        images = [Image.open(io.BytesIO(file)).convert("RGB") for file in some]
        return default_collate([(for_classifier(image), for_clip(image)) for image in images])

    rates = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        with torch.inference_mode(), torch.autocast("cuda", enabled=half):
            for one, other in DataLoader(files, 128, num_workers=cpu_count(), collate_fn=prepare, pin_memory=True):
                classifier(one.cuda(non_blocking=True)).cpu()
                clip.encode_image(other.cuda(non_blocking=True), normalize=True).cpu()
        rates.append(len(files) / (time.perf_counter() - started))
    return rates[1:]


def papers_recipe(features: Floats, logits: Floats, similarities: Floats) -> Seconds:
    """Baseline B, in float32: Adam for alignment, then for each class Pyro for λ and β, and Equation 1.

    The paper gives no number of Pyro steps, so this takes as many as the product's `pyro` tuning. The
    posterior mean depends on λ and β, so each step solves one K×K system.
    """
    f, targets, cosines = (torch.tensor(array, dtype=torch.float32) for array in (features, logits, similarities))
    seconds: Seconds = {}
    torch.manual_seed(0)
    with _timed(seconds, "alignment"):
        vectors = torch.randn(f.shape[1], cosines.shape[1], requires_grad=True)
        optimiser = torch.optim.Adam([vectors], 1e-2)
        for _ in range(ALIGNMENT_STEPS):
            optimiser.zero_grad()
            alignment = torch.cosine_similarity(f @ vectors, cosines, dim=0)
            (-alignment.sum()).backward()
            optimiser.step()
        cos_alpha = alignment.detach().clamp(max=0.9999)
        m, s = cosines * cos_alpha, torch.sqrt((1 - cosines**2) * (1 - cos_alpha**2))
    with _timed(seconds, "tuning and inverses"):
        for y in (targets - targets.mean(dim=0)).T:
            _one_class(m - m.mean(dim=0), s, y)
    return seconds


def _one_class(m: Tensor, s: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    product, prior = m.T @ m, torch.diag(s.mean(dim=0) ** 2)

    def precision() -> tuple[Tensor, Tensor]:
        lam, beta = (pyro.param(name, torch.tensor(0.0)).exp() for name in ("log_lambda", "log_beta"))
        return beta * product + prior / lam, beta

    def model() -> None:
        inverse_sigma, beta = precision()
        mean = beta * torch.linalg.solve(inverse_sigma, m.T @ y)
        noisy = m + torch.empty_like(s).uniform_(-1, 1) * s
        pyro.sample("y", dist.Normal(noisy @ mean, beta**-0.5).to_event(1), obs=y)

    pyro.clear_param_store()
    svi = pyro.infer.SVI(model, lambda: None, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
    for _ in range(PYRO_STEPS):
        svi.step()
    with torch.no_grad():
        inverse_sigma, beta = precision()
        sigma = torch.linalg.inv(inverse_sigma)
        return beta * sigma @ m.T @ y, sigma.diagonal()
