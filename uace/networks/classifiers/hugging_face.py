"""Loading a `transformers` image classifier. Only the library's own classes are used, never uploaded code."""

import copy
import re
from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image

from uace.contract.model import ModelOptions, Preprocess, Preprocessing
from uace.inputs.checkpoint import EXPORT, invalid
from uace.inputs.model_folder import ModelFolder
from uace.networks.classifiers.architectures import crop_share
from uace.networks.classifiers.classifier import Classifier, Network, TorchNetwork
from uace.networks.classifiers.preprocessing import (
    ALL_KEYS,
    RECORD_KEYS,
    PreprocessingEvidence,
    choose_preprocessing,
    resolve_preprocessing,
    settled_keys,
)
from uace.networks.classifiers.tensor_files import Tensors
from uace.networks.classifiers.weights import unused_weights, unwrapped
from uace.networks.transformers_models import describe_mismatches, quietly, sanitised_config

_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


@quietly()
def from_transformers(folder: ModelFolder, tensors: Tensors, options: ModelOptions, device: torch.device) -> Classifier:
    kind = str(folder.config.get("model_type"))
    config_class: Any = transformers.CONFIG_MAPPING[kind] if kind in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    if config_class not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING or kind == "timm_wrapper":
        raise invalid(f"has the `model_type` {kind!r}, which is not an image classifier. {EXPORT}")
    config = config_class.from_dict(sanitised_config(folder.config))
    heads = [tensor for name, tensor in tensors.items() if re.fullmatch(r"classifier(\.\d)?\.weight", name)]
    if folder.adapter_file and heads:  # An adapter brings its own head, and its base may have none.
        config.num_labels = len(heads[-1])
    choices: Any = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[config_class]
    choices = choices if isinstance(choices, tuple) else (choices,)
    model_class = next((choice for choice in choices if choice.__name__ in (config.architectures or ())), choices[0])
    _check_size(model_class, config, tensors)
    # Only `from_pretrained` knows how to rename the keys of older releases.
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict={unwrapped(name): tensor for name, tensor in tensors.items()},
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    spare = sorted(name for name in report["unexpected_keys"] if folder.adapter_file and "pooler." in name)
    if problems := describe_mismatches(report | {"unexpected_keys": set(report["unexpected_keys"]) - set(spare)}):
        raise invalid(f"does not fit {model_class.__name__} ({problems}). Save the whole classifier again. {EXPORT}")

    name = f"transformers:{model_class.__name__}"
    channels = getattr(config, "num_channels", 3)
    classifier = with_processor(TorchNetwork(model, device), name, channels, folder, options)
    return replace(classifier, warnings=[*classifier.warnings, *unused_weights(spare)])


def _check_size(model_class: Any, config: Any, tensors: Tensors) -> None:
    """Refuse a config for a far larger model, since `from_pretrained` allocates every weight that the file lacks."""
    with torch.device("meta"):
        needed = model_class(copy.deepcopy(config)).num_parameters()
    saved = sum(tensor.numel() for tensor in tensors.values())
    if needed > 2 * saved:
        raise invalid(
            f"does not fit {model_class.__name__}: its config needs {needed:,} weights, and it has {saved:,}. "
            f"Save the whole classifier again. {EXPORT}"
        )


@quietly()
def with_processor(
    network: Network, architecture: str, channels: int, folder: ModelFolder, options: ModelOptions
) -> Classifier:
    """Return a classifier that preprocesses with the folder's image processor, plus any overrides in the options."""
    # The processor gets the picture after any EXIF rotation, so that key leaves its steps as they are.
    overridden = settled_keys(options.stated_preprocess) - {"exif_rotation"}
    processor = _processor(folder.preprocessor)
    if not folder.preprocessor:
        choice = choose_preprocessing(
            PreprocessingEvidence(_describe(processor), has_architecture=False), options, channels
        )
        if not overridden >= RECORD_KEYS:
            choice = replace(choice, source=None)
        return Classifier(network, choice.model_used(architecture), None, choice.warnings)
    evidence = PreprocessingEvidence(_describe(processor), has_architecture=True, confirmed=ALL_KEYS)
    used = choose_preprocessing(evidence, options, channels).model_used(architecture)

    def own_transform(image: Image.Image) -> torch.Tensor:
        return processor(image, return_tensors="pt")["pixel_values"][0].float()

    ramp = Image.linear_gradient("L")
    picture = Image.merge("RGB", (ramp, ramp.rotate(90), Image.radial_gradient("L"))).resize((600, 400))
    if not overridden:
        if own_transform(picture).shape != own_transform(picture.rotate(90, expand=True)).shape:
            raise invalid("has a processor whose output has no fixed size. Set `model.preprocess.size`.")
        return Classifier(network, used, None, [], own_transform)
    # With overrides, the preprocessing is rebuilt from `_describe`. Check that this loses none of the steps.
    if channels == 3:
        described = used.model_copy(update={"preprocess": resolve_preprocessing(_describe(processor), Preprocess(), 3)})
        ours = Classifier(network, described, None, []).prepare(picture)
        theirs = own_transform(picture)
        if ours.shape == theirs.shape and (ours - theirs).abs().mean() > 0.05 * theirs.std():
            raise invalid("has steps that `model.preprocess` would drop. Edit preprocessor_config.json instead.")
    return Classifier(network, used, None, [])


def _processor(config: dict[str, Any]) -> Any:
    name = str(config.get("image_processor_type") or config.get("feature_extractor_type") or "ViTImageProcessor")
    name = name.replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast").removesuffix("Pil")
    if not name.endswith("ImageProcessor"):
        raise ValueError(f"{name} is not an image processor")
    return getattr(transformers, name).from_dict(sanitised_config(config))


def _describe(processor: Any) -> Preprocessing:
    """Describe the processor's main steps as a `Preprocessing`, so that they can be reported and overridden."""
    size, share = dict(processor.size), getattr(processor, "crop_pct", None)
    edge = size.get("shortest_edge")
    resized = (edge, edge) if edge else (size["height"], size["width"])
    mode, crop = "center" if edge else "squash", resized
    if share and edge:  # ConvNeXt's processor, also used by ResNet. From 384 pixels up, it squashes and does not crop.
        share, mode = (share, mode) if edge < 384 else (1.0, "squash")
    else:
        crop = (processor.crop_size["height"], processor.crop_size["width"]) if processor.do_center_crop else resized
        share = crop_share(crop[0], resized[0])
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return Preprocessing(
        size=crop,
        crop_pct=share,
        crop_mode=mode,
        rounding="torchvision" if (mode, share) == ("squash", 1) else "transformers",
        interpolation=_INTERPOLATIONS[int(processor.resample)],
        mean=torch.tensor(mean, dtype=torch.float64).flatten().tolist(),
        std=torch.tensor(std, dtype=torch.float64).flatten().tolist(),
    )
