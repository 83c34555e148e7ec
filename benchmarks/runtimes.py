"""How near the networks come to the machine's matrix-product rate, and what other CPU runtimes would give."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import open_clip
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.nightly import random_encoder
from benchmarks.rig import apart, hardware, medians
from benchmarks.shared import Setup, scratch, table
from uace.networks.classifiers.classifier import TorchNetwork
from uace.networks.encoders.encoder import Encoder
from uace_service.settings import ServiceSettings

PRODUCT = "A 1,600 × 768 × 3,072 matrix product"
Step = Callable[[], object]


def _rate(step: Step) -> float:
    """Calls a second."""
    step()
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < 3:
        step()
        calls += 1
    return calls / (time.perf_counter() - started)


def _gigaflops(step: Step) -> float:
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops() / 1e9


def _alternatives(folder: Path, pixels: torch.Tensor) -> dict[str, Step]:
    from onnxruntime.quantization import quantize_dynamic

    tower = open_clip.create_model_from_pretrained(f"local-dir:{folder}")[0].visual.eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(tower, (pixels,), folder / "fp32.onnx", input_names=["pixels"], dynamo=False)
    quantize_dynamic(folder / "fp32.onnx", folder / "int8.onnx", op_types_to_quantize=["MatMul", "Gemm"])

    def step(precision: str) -> Step:
        session = onnxruntime.InferenceSession(folder / f"{precision}.onnx", providers=["CPUExecutionProvider"])
        return lambda: session.run(None, {"pixels": pixels.numpy()})

    return {
        f"ViT-B/32 images in ONNX Runtime, {precision} (not offered)": step(precision) for precision in ("fp32", "int8")
    }


def _measure(setup: Setup, folder: Path) -> list[list[object]]:
    encoder = Encoder("timed", ServiceSettings(encoders={"timed": str(folder)}))
    classifier = TorchNetwork(timm.create_model("resnet18"), torch.device("cpu"))
    pixels, left, right = torch.randn(32, 3, 224, 224), torch.randn(1600, 768), torch.randn(768, 3072)
    concepts = setup.cifar()[1]
    steps: dict[str, tuple[Step, int]] = {
        PRODUCT: (lambda: left @ right, 1),
        "ViT-B/32 images": (lambda: encoder.embed_images({"image": pixels.byte()}), 32),
        "ViT-B/32 texts": (lambda: list(encoder.embed_texts(concepts)), len(concepts)),
        "ResNet-18 images": (lambda: classifier(pixels), 32),
    }
    work = {label: _gigaflops(step) for label, (step, _) in steps.items()}
    for label, step in _alternatives(folder, pixels).items():
        steps[label], work[label] = (step, 32), work["ViT-B/32 images"]
    rates = medians([{label: _rate(step) for label, (step, _) in steps.items()} for _ in range(setup.runs)])
    peak = rates[PRODUCT] * work[PRODUCT]
    return [
        [label, rates[label] * count, rates[label] * work[label], f"{rates[label] * work[label] / peak:.0%}"]
        for label, (_, count) in steps.items()
    ]


def run(setup: Setup) -> str:
    with scratch() as name:
        rows = apart(_measure, setup, random_encoder(Path(name) / "encoder"), tuned=True)
    return f"{hardware(setup.runs)}\n" + table(["Work", "A second", "GFLOP/s", "Share"], rows, 1)
