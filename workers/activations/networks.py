"""The stage that needs torch: the classifier, the encoder or both, over the dataset."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
from timm.data import ImageNetInfo
from torch import Tensor

from service.admission import check_image_count
from service.classes import choose_classes
from service.encoders import DEMO
from service.formats.annotations import Annotations
from service.formats.archive import Member, open_archive
from service.formats.checkpoint import invalid
from service.formats.image_names import candidates, match_names
from service.settings import Settings
from uace.contract.options import Options, Part
from uace.contract.report import Notice
from uace.errors import quote_some
from workers.activations.classifier import Classifier
from workers.activations.clip import Encoder
from workers.activations.concept_values import embed_concepts, image_reader
from workers.activations.gradients import layer_and_gradient
from workers.activations.image_pass import Reader, choose_device, read_images
from workers.inputs.checkpoints import load_classifier
from workers.observations import Observations


def run_networks(
    seen: Observations,
    files: Mapping[Part, BinaryIO],
    concepts: Sequence[str],
    annotations: Annotations | None,
    options: Options,
    settings: Settings,
    progress: Callable[[str, int, int], None],
) -> None:
    """Add to `seen` whichever of features, logits and similarities it lacks."""
    device = choose_device(settings)
    seen.device = str(device)
    readers = []
    with open_archive(files["dataset"], settings) as archive:
        members = archive.images
        if archive.other_files:
            detail = f"Not images, by their extension, and so left out: {quote_some(archive.other_files)}."
            seen.warnings.append(Notice(code="files_ignored", detail=detail))

        if "model" in files:
            progress("model", 0, 0)
            classifier = load_classifier(files["model"], options.model, device, settings)
            _describe(seen, classifier, len(concepts), options, settings)
            readers.append(Reader(classifier.prepare, partial(_classify, classifier, options)))
            row_of = {}
            members = _annotated(members, annotations, settings) if annotations else members
        else:
            places = match_names(seen.images or [], [member.name for member in members], "dataset")
            row_of = {members[place].name: row for row, place in enumerate(places)}
            if extra := [member.name for member in members if member.name not in row_of]:
                detail = f"In the dataset but not in the activations file, and so left out: {quote_some(extra)}."
                seen.warnings.append(Notice(code="files_ignored", detail=detail))
            members = [member for member in members if member.name in row_of]

        if options.concept_source == "clip":
            progress("encoder", 0, 0)
            encoder = Encoder(options.encoder, device, settings)
            seen.encoder = encoder.used
            if options.encoder == DEMO and DEMO not in settings.encoders:
                detail = "The `demo` encoder knows only the demo's scenes. On other images these numbers mean nothing."
                seen.warnings.append(Notice(code="demo_encoder", detail=detail))
            compare = embed_concepts(
                files.get("examples"), concepts, encoder, options, settings, partial(progress, "concepts")
            )
            readers.append(image_reader(encoder))

        progress("images", 0, len(members))
        outputs = read_images(members, readers, settings, partial(progress, "images"))

    check_image_count(len(outputs.names), "dataset")
    if row_of:
        seen.keep(np.array([row_of[name] for name in outputs.names]))
    seen.images, seen.unreadable, seen.duplicates = outputs.names, outputs.unreadable, outputs.duplicates
    for key, array in outputs.arrays.items():
        if (bad := np.flatnonzero(~np.isfinite(array).all(axis=1))).size:
            images = quote_some([outputs.names[row] for row in bad])
            raise invalid(f"gives NaN or infinity in its {key} for {images}. Training may have diverged.")
        seen.arrays[key] = array.astype(np.float64)
    if options.concept_source == "clip":
        seen.arrays["similarities"] = compare(seen.arrays.pop("embeddings"))


def _describe(seen: Observations, classifier: Classifier, concepts: int, options: Options, settings: Settings) -> None:
    seen.model = classifier.used
    seen.warnings += classifier.warnings
    logits, names = classifier.count_logits(), classifier.class_names
    seen.head_weight = classifier.network.head_weight.double().numpy()
    if logits == 1000 and not (names or options.model.class_names):
        names = [label.partition(",")[0] for label in ImageNetInfo().label_descriptions()]
        detail = "The model has 1,000 classes, so they got ImageNet's names. `model.class_names` overrides them."
        seen.warnings.append(Notice(code="class_names_assumed", detail=detail))
    seen.class_names, seen.reported = choose_classes(options, names, logits, concepts, settings)


def _annotated(members: list[Member], annotations: Annotations, settings: Settings) -> list[Member]:
    """Fail now, not after the networks have run, if a usable image has no row.

    Images with a row go first, so that of two duplicates it is the other that is dropped.
    """
    names = [member.name for member in members]
    rowless = {name for name, rows in zip(names, candidates(names, annotations.images), strict=True) if not rows}
    members = sorted(members, key=lambda member: member.name in rowless)
    annotations.for_images(read_images(members, [], settings, lambda *_: None).names if rowless else names)
    return members


def _classify(classifier: Classifier, options: Options, batch: Tensor) -> dict[str, Tensor]:
    outputs = dict(zip(("features", "logits"), classifier.network(batch), strict=True))
    if options.model.layer and "tcav" in options.methods:
        centred = options.target == "centred_logit"
        outputs["layer"], outputs["gradients"] = layer_and_gradient(
            classifier.network, options.model.layer, batch, centre_logits=centred
        )
    return outputs
