"""SigLIP's image tower in other runtimes and in int8, with real weights: its speed, and how far rankings move."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from benchmarks.networks import resnet_outputs
from benchmarks.rankings import distance
from benchmarks.rig import apart, hardware
from benchmarks.shared import Setup, fit, picture, ranks, scratch, table
from uace.contract.built_in_encoders import BUILT_IN, SIGLIP
from uace.methods.base import Probe
from uace.networks.encoders.encoder import Encoder
from uace_service.settings import ServiceSettings

IMAGES, TIMED, CALIBRATION, LEADING = 128, 32, 8, 20
Step = Callable[[Tensor], Any]


class _Tower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tower = transformers.SiglipModel.from_pretrained(BUILT_IN[SIGLIP].repository).vision_model.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tower(pixels).pooler_output


def _smooth(tower: Any, pixels: Tensor) -> None:
    """SmoothQuant (Xiao et al., 2023): move half of each outlying channel's range from a norm into the next weights."""
    pairs = []
    for block in tower.tower.encoder.layers:
        attention = block.self_attn
        pairs += [(block.layer_norm1, [attention.q_proj, attention.k_proj, attention.v_proj])]
        pairs += [(block.layer_norm2, [block.mlp.fc1])]
    peaks: dict[nn.Module, Tensor] = {}
    hooks = [
        norm.register_forward_hook(lambda module, _, output: peaks.update({module: output.abs().amax(dim=(0, 1))}))
        for norm, _ in pairs
    ]
    tower(pixels)
    for hook, (norm, layers) in zip(hooks, pairs, strict=True):
        hook.remove()
        scale = (peaks[norm] / torch.cat([layer.weight for layer in layers]).abs().amax(dim=0)).sqrt().clamp(min=1e-5)
        norm.weight /= scale
        norm.bias /= scale
        for layer in layers:
            layer.weight *= scale


def _export(tower: nn.Module, pixels: Tensor, path: Path) -> Path:
    with warnings.catch_warnings(action="ignore"):
        axes = {"pixels": {0: "batch"}}
        torch.onnx.export(tower, (pixels[:2],), path, input_names=["pixels"], dynamic_axes=axes, dynamo=False)
    return path


def _in_onnx_runtime(path: Path) -> Step:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels.numpy()})[0]


def _in_openvino(path: Path) -> Step:
    import openvino

    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: compiled(pixels.numpy())[0]


def _int8(path: Path) -> Path:
    """Each block's second MLP layer, whose inputs have the worst outliers, stays in float32."""
    spared = [f"/tower/encoder/layers.{block}/mlp/fc2/MatMul" for block in range(12)]
    target = path.with_suffix(".int8.onnx")
    quantize_dynamic(
        path, target, op_types_to_quantize=["MatMul"], nodes_to_exclude=spared, per_channel=True, reduce_range=True
    )
    return target


@torch.no_grad()
def _measure(setup: Setup, folder: Path) -> list[list[object]]:
    everything = setup.files("coco/images.zip")
    files = dict(list(everything.items())[::4][:IMAGES])
    encoder, tower = Encoder(SIGLIP, ServiceSettings()), _Tower()
    others = list(everything.values())[1::64][:CALIBRATION]
    pixels, calibration = (
        torch.stack([encoder.prepare(picture(file))["pixel_values"] for file in some])
        for some in (list(files.values()), others)
    )
    plain, smoothed = _export(tower, pixels, folder / "plain.onnx"), _Tower()
    _smooth(smoothed, calibration)
    steps: dict[str, tuple[Callable[[], Step], int]] = {
        "This product": (lambda: lambda some: encoder.embed_images({"pixel_values": some}), IMAGES),
        "Plain transformers": (lambda: tower, TIMED),
        "ONNX Runtime": (lambda: _in_onnx_runtime(plain), TIMED),
        "OpenVINO": (lambda: _in_openvino(plain), TIMED),
        "ONNX Runtime, smoothed int8": (
            lambda: _in_onnx_runtime(_int8(_export(smoothed, pixels, folder / "smooth.onnx"))),
            IMAGES,
        ),
    }
    concepts = (Path(__file__).parents[1] / "examples/concepts.txt").read_text().splitlines()
    concepts = [line for line in concepts if line and not line.startswith("#")]
    texts = np.empty((len(concepts), 768))
    for some, found in encoder.embed_texts(concepts):
        texts[some] = found
    features, logits, _ = resnet_outputs(files)

    def ranking(embeddings: Tensor) -> Any:
        estimate = fit("uace", Probe(features, logits, embeddings.double().numpy() @ texts.T))
        return ranks(estimate, concepts), estimate.explained

    rows: list[list[object]] = []
    for name, (load, count) in steps.items():
        step = load()
        step(pixels[:2])
        started = time.perf_counter()
        embedded = nn.functional.normalize(
            torch.cat([torch.as_tensor(step(some)) for some in pixels[:count].split(TIMED)])
        )
        rate, drift = count / (time.perf_counter() - started), np.nan
        if not rows:
            exact, (places, explained) = embedded, ranking(embedded)
        elif count == IMAGES:
            drift = distance(places, ranking(embedded)[0], LEADING)[explained].mean()
        rows.append([name, f"{rate:.1f}", f"{(embedded * exact[:count]).sum(dim=1).min():.4f}", drift])
    return rows


def run(setup: Setup) -> str:
    with scratch() as name:
        rows = apart(_measure, setup, Path(name), tuned=True)
    return f"{hardware(1)}\n" + table(
        ["SigLIP's images in", "A second", "Least cosine to ours", "Drift of rankings"], rows, 3
    )
