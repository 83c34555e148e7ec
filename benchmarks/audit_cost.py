"""A whole audit through a service, against the encoder's pass over the same images."""

import time
from pathlib import Path

import safetensors.torch
import timm
import torch

from benchmarks.rig import apart, hardware, listing, medians, production, time_job
from benchmarks.shared import Setup, picture, scratch, table
from benchmarks.shortcuts import zipped
from uace import Client
from uace.stats.columns import blocks

IMAGES = 200
_RESNET, _SIGLIP = "resnet18.a1_in1k", "google/siglip-base-patch16-224"


def _encoder_pass(files: list[bytes]) -> float:
    """Time decoding and embedding, with the weights loaded beforehand."""
    from transformers import AutoImageProcessor, SiglipVisionModel

    model, prepare = SiglipVisionModel.from_pretrained(_SIGLIP).eval(), AutoImageProcessor.from_pretrained(_SIGLIP)
    started = time.perf_counter()
    with torch.no_grad():
        for some in blocks(len(files), 32):
            model(**prepare(images=[picture(file) for file in files[some]], return_tensors="pt"))
    return time.perf_counter() - started


def _checkpoint(folder: Path, seed: int) -> Path:
    torch.manual_seed(seed)
    model = timm.create_model(_RESNET, pretrained=True, num_classes=2)
    safetensors.torch.save_file(model.state_dict(), path := folder / f"{seed}.safetensors")
    return path


def _round(setup: Setup, folder: Path) -> dict[str, float]:
    cats = list(setup.files("pets/images.zip").items())
    timed, others = dict(cats[::2][:IMAGES]), dict(cats[1::40])
    model = {"architecture": f"timm:{_RESNET}", "preprocess": "architecture", "class_names": ["Abyssinian", "Bengal"]}
    options = {"model": model}
    dataset = zipped(folder / "timed.zip", timed)
    with production(default_encoder="siglip-b-16") as stack, Client(stack.url) as client:
        time_job(stack, options, model=_checkpoint(folder, 0), dataset=zipped(folder / "others.zip", others))
        first, second = (time_job(stack, options, model=_checkpoint(folder, at), dataset=dataset) for at in (1, 2))
        use = client.report(second.id).provenance.cache
    print(listing(first.stages), listing(second.stages), sep="\n", flush=True)
    embedded = use["image_embeddings"].misses + use["vocabulary"].misses
    encoder = apart(_encoder_pass, list(timed.values()), tuned=True)
    return {"encoder": encoder, "first": first.seconds, "second": second.seconds, "embedded": embedded}


def run(setup: Setup) -> str:
    with scratch() as folder:
        found = medians([_round(setup, Path(folder)) for _ in range(setup.runs)])
    lines = {
        "encoder": "The encoder's pass",
        "first": "An audit, with the vocabulary embedded before",
        "second": f"An audit of a new checkpoint, which embedded {found['embedded']:.0f} images and texts",
    }
    rows = [[name, f"{found[key]:.0f}", found[key] / found["encoder"]] for key, name in lines.items()]
    return f"{hardware(setup.runs)}\n" + table(
        [f"{IMAGES} cats, ResNet-18 and SigLIP", "Seconds", "Over the pass"], rows
    )
