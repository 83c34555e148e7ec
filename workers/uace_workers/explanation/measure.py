"""The classifier, the encoder or both, over the dataset. torch is imported only if the cache lacks something."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from uace.contract.options import Part
from uace.contract.report import Notice
from uace.errors import quote_some
from uace_service.admission.explanation import check_image_count
from uace_service.built_in_encoders import DEMO
from uace_service.classes import choose_classes
from uace_service.formats.annotations import Annotations
from uace_service.formats.archive import Member, open_archive
from uace_service.formats.checkpoint import invalid
from uace_service.formats.image_names import candidates, match_names
from uace_service.settings import Settings
from uace_workers.cache import Cache
from uace_workers.classifiers.predictions import Predictions
from uace_workers.encoders.concept_values import embed_examples, similarities
from uace_workers.encoders.embeddings import Embeddings
from uace_workers.explanation import diagnostics
from uace_workers.explanation.measurements import Observations
from uace_workers.images.image_pass import read_images
from uace_workers.work import Work


def run_networks(
    seen: Observations,
    files: Mapping[Part, BinaryIO],
    concepts: Sequence[str],
    annotations: Annotations | None,
    work: Work,
    progress: Callable[[str, int, int], None],
) -> None:
    """Add to `seen` whichever of features, logits and similarities it lacks."""
    options, settings, cache = work.options, work.settings, Cache(work.owner, work.settings)
    readers, model, encoder = [], None, None
    with open_archive(files["dataset"], settings) as archive:
        members = archive.images
        seen.warnings += diagnostics.left_out(archive.other_files, [], [])

        if "model" in files:
            model = Predictions(files["model"], work.inputs["model"], options.model, cache, settings, progress)
            _describe(seen, model, len(concepts), work)
            readers.append(model.reader)
            if options.model.layer and "tcav" in options.methods:
                readers.append(model.layer_reader(options.model.layer, centre_logits=options.target == "centred_logit"))
            row_of = {}
            members = _annotated(members, annotations, cache, settings) if annotations else members
        else:
            places = match_names(seen.images or [], [member.name for member in members], "dataset")
            row_of = {members[place].name: row for row, place in enumerate(places)}
            if extra := [member.name for member in members if member.name not in row_of]:
                detail = f"In the dataset but not in the activations file, and so left out: {quote_some(extra)}."
                seen.warnings.append(Notice(code="files_ignored", detail=detail))
            members = [member for member in members if member.name in row_of]

        if options.concept_source == "clip":
            encoder = Embeddings(options.encoder, cache, settings, progress)
            seen.encoder = encoder.used
            if options.encoder == DEMO and DEMO not in settings.encoders:
                detail = "The `demo` encoder knows only the demo's scenes. On other images these numbers mean nothing."
                seen.warnings.append(Notice(code="demo_encoder", detail=detail))
            examples = files.get("examples")
            shown = embed_examples(examples, concepts, encoder.reader, cache, settings) if examples else {}
            worded = [concept for position, concept in enumerate(concepts) if position not in shown]
            texts, seen.cache["text_embeddings"] = encoder.of_concepts(worded, options.prompts)
            readers.append(encoder.reader)

        outputs = read_images(members, readers, cache, settings, partial(progress, "images"))

    check_image_count(len(outputs.names), "dataset")
    if row_of:
        seen.keep(np.array([row_of[name] for name in outputs.names]))
    seen.images, seen.unreadable, seen.duplicates = outputs.names, outputs.unreadable, outputs.duplicates
    seen.cache |= outputs.cache
    devices = (network.device for network in (model, encoder) if network)
    seen.device = next((device for device in devices if device and device != "cpu"), "cpu")
    seen.arrays["pixels"] = outputs.arrays.pop("pixels")
    for key in list(outputs.arrays):
        array = outputs.arrays.pop(key)
        if (bad := np.flatnonzero(~np.isfinite(array).all(axis=1))).size:
            images = quote_some([outputs.names[row] for row in bad])
            raise invalid(f"gives NaN or infinity in its {key} for {images}. Training may have diverged.")
        seen.arrays[key] = array.astype(np.float64)
    if options.concept_source == "clip":
        seen.arrays["similarities"] = similarities(seen.arrays.pop("embeddings"), texts, shown)


def _describe(seen: Observations, model: Predictions, concepts: int, work: Work) -> None:
    seen.model, seen.head_weight = model.card.used, model.head_weight
    names, warnings = model.known_names()
    seen.warnings += warnings
    seen.class_names, seen.reported = choose_classes(
        work.options, names, len(model.head_weight), concepts, work.settings
    )


def _annotated(members: list[Member], annotations: Annotations, cache: Cache, settings: Settings) -> list[Member]:
    """Fail now, not after the networks have run, if a usable image has no row.

    Images with a row go first, so that of two duplicates it is the other that is dropped.
    """
    names = [member.name for member in members]
    rowless = {name for name, rows in zip(names, candidates(names, annotations.images), strict=True) if not rows}
    members = sorted(members, key=lambda member: member.name in rowless)
    annotations.for_images(read_images(members, [], cache, settings).names if rowless else names)
    return members
