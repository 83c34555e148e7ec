"""Detecting the format of a model file without loading it."""

import posixpath
import re
from typing import BinaryIO, Literal

from uace.errors import UaceError
from uace.inputs.foreign_models import refusal_by_content, refusal_by_names
from uace.inputs.zips import DAMAGE, is_zip, open_zip
from uace.limits import Limits

Kind = Literal["safetensors", "torch", "onnx", "folder"]
EXPORT = (
    "For a model that only your own code can build, send the file that "
    "`uace.export(model, transform, path, images=...)` writes."
)
WAY_OUT = f"Send `model.state_dict()` with `model.architecture`, an ONNX file or `activations`. {EXPORT}"
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".pth.tar", ".ckpt", ".bin", ".onnx")
LONE_ADAPTER = (
    "is an adapter without its base. Zip its files into one folder with those of {base}, or send what "
    "`merge_and_unload()` gives."
)
_HEADER_BYTES_SEARCHED = 1_000_000


def checkpoint_kind(file: BinaryIO, limits: Limits) -> Kind:
    if is_zip(file):
        members = {posixpath.basename(name) for name in open_zip(file, "model", limits).namelist()}
        if "constants.pkl" in members:
            raise unsafe("TorchScript")
        if members & {"archive_format", "serialized_exported_program.json"}:
            raise unsafe("a torch.export archive (.pt2)")
        if "data.pkl" in members and "config.json" not in members:
            return "torch"
        if any(name.endswith(WEIGHT_SUFFIXES) for name in members):
            return "folder"
        if problem := refusal_by_names(members):
            raise invalid(problem)
        if members & {"config.json", "adapter_config.json", "MLmodel"}:
            return "folder"
    else:
        file.seek(0)
        start = file.read(64)
        if problem := refusal_by_content(start):
            raise invalid(problem)
        if start[4:9] == b"\0\0\0\0{":
            file.seek(8)
            header = file.read(min(int.from_bytes(start[:4], "little"), _HEADER_BYTES_SEARCHED))
            if b".lora_A." in header and b".base_layer." not in header:
                raise invalid(LONE_ADAPTER.format(base="the base model that its adapter_config.json names"))
            return "safetensors"
        if start.startswith(b"\x80"):
            return "torch"
        if start.startswith(b"\x08"):  # The protobuf tag of `ir_version`.
            return "onnx"
        if start.startswith(b"version https://git-lfs"):
            raise invalid("is a Git LFS pointer, not the weights. Run `git lfs pull` and send it again.")
    raise invalid(f"is not safetensors, a PyTorch checkpoint, ONNX or a zipped model folder. {WAY_OUT}")


def may_record_preprocessing(file: BinaryIO, kind: Kind, limits: Limits) -> bool:
    """Return False only if the state dict certainly records no preprocessing: its metadata never mentions `std`."""
    if kind == "safetensors":
        file.seek(0)
        length = int.from_bytes(file.read(8), "little")
        text = file.read(min(length, _HEADER_BYTES_SEARCHED))
    elif kind == "torch" and is_zip(file):
        archive = open_zip(file, "model", limits)
        name = next(name for name in archive.namelist() if posixpath.basename(name) == "data.pkl")
        try:
            with archive.open(name) as pickled:
                text = pickled.read(_HEADER_BYTES_SEARCHED)
        except DAMAGE:
            return True  # The worker reports the damage.
    else:
        return True
    return len(text) == _HEADER_BYTES_SEARCHED or b"std" in text.lower()


def split_architecture(architecture: str | None) -> tuple[str, str]:
    """Split an architecture such as `timm:resnet18` into (library, name).

    Only registry names are accepted, because timm would download or open a name with a prefix such as `hf-hub:`.
    """
    match = re.fullmatch(r"(timm|torchvision):(\w+(?:\.[\w-]+)?)", architecture or "", re.ASCII)
    if not match:
        given = f"is {architecture!r}" if architecture else "is missing, and a state dict does not record it"
        raise UaceError(
            "unknown_architecture",
            f"`model.architecture` {given}. Give a registry name such as `timm:resnet18.a1_in1k` or "
            f"`torchvision:resnet50`. {EXPORT}",
            "options",
        )
    return match[1], match[2]


def unsafe(what: str) -> UaceError:
    detail = f"The model file is {what}, and loading it could run code from the file. {WAY_OUT}"
    return UaceError("unsafe_model", detail, "model")


def invalid(problem: str) -> UaceError:
    return UaceError("invalid_model", f"The model file {problem}", "model")
