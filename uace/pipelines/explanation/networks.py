"""The single pass of a job's images through the classifier, the encoder and the image property measures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from uace.audit.vocabulary import PROPERTIES, all_texts
from uace.contract.built_in_encoders import DEMO
from uace.contract.report import Notice
from uace.errors import quote_some
from uace.inputs.admission.explanation import check_image_count
from uace.inputs.archive import Member
from uace.inputs.checkpoint import invalid
from uace.methods.decoys import decoy_words
from uace.networks.cache import Cache
from uace.networks.encoders.concept_values import embed_examples, similarities
from uace.networks.encoders.embeddings import DECOYS, Embeddings
from uace.networks.images import properties
from uace.networks.images.image_pass import Outputs, Reader, read_images
from uace.networks.images.kept_inputs import KeptInputs
from uace.pipelines.explanation.measurements import Origin
from uace.pipelines.explanation.read import Inputs
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Floats


@dataclass(frozen=True)
class NetworkResults:
    outputs: Outputs
    rows: dict[str, Any]
    """The fields of `PerImage` that do not come from the classifier."""
    origin: Origin
    warnings: list[Notice]


def run_networks(
    members: Sequence[Member],
    readers: list[Reader],
    inputs: Inputs,
    work: Work,
    stages: Stages,
    class_names: Sequence[str],
    *,
    has_labels: bool,
    kept: KeptInputs | None = None,
) -> NetworkResults:
    """Run the `readers` on the images, and the encoder if concepts or an audit's tags need it. Tags need labels."""
    options, settings, cache = work.options, work.settings, Cache.of(work)
    has_words = options.concept_source == "clip" and not (
        inputs.activations and "similarities" in inputs.activations.shapes
    )
    wants_tags = bool(options.discover) and has_labels
    terms = all_texts(options) if wants_tags else []

    def read_all(readers: list[Reader]) -> NetworkResults:
        readers = [*readers, *([properties.READER] if wants_tags else [])]
        progress, shared = partial(stages, "images"), stages.next_pass("images")
        outputs = read_images(members, readers, cache, settings, progress, shared=shared, kept_inputs=kept)
        check_image_count(len(outputs.names), "dataset")
        rows: dict[str, Any] = {name: outputs.arrays[name] for name in ("pixels", "grey", "colours")}
        if wants_tags:
            rows["properties"] = np.column_stack([outputs.arrays[tag.name] for tag in PROPERTIES]).astype(float)
        origin = Origin(cache=outputs.cache, unreadable=outputs.unreadable, duplicates=outputs.duplicates)
        return NetworkResults(outputs, rows, origin, list(outputs.warnings))

    if not (has_words or terms):
        return read_all(readers)

    encoder = Embeddings(options.encoder, cache, settings, stages)
    worded = [name for at, name in enumerate(inputs.concepts.names) if has_words and at not in inputs.examples]
    texts, texts_cached = encoder.of_concepts(worded, options.prompts, shared=stages.next_pass("concepts"))
    vocabulary, terms_cached = encoder.of_concepts(terms, ["{}"], "options", stages.next_pass("concepts"))
    is_demo = options.encoder == DEMO and DEMO not in settings.encoders
    words = decoy_words([*inputs.concepts.names, *class_names]) if has_words and not is_demo else []
    decoys, decoys_cached = encoder.of_concepts(words, options.prompts, DECOYS, stages.next_pass("concepts"))
    examples = embed_examples(inputs.examples, encoder.reader, cache, settings)
    results = read_all([*readers, encoder.reader])
    embeddings, use = finite(results.outputs, "embeddings"), {}
    if has_words:
        results.rows["similarities"] = similarities(embeddings, texts, examples)
        use["text_embeddings"] = texts_cached
    if len(decoys):
        results.rows["decoys"] = embeddings @ decoys.T
        use["decoys"] = decoys_cached
    if terms:
        results.rows["terms"] = (embeddings @ vocabulary.T).astype(np.float32)
        use["vocabulary"] = terms_cached
        results.rows["embeddings"] = embeddings.astype(np.float32)
    if is_demo:
        detail = "The `demo` encoder knows only the demo's scenes. On other images these numbers mean nothing."
        results.warnings.append(Notice(code="demo_encoder", detail=detail))
    origin = replace(
        results.origin, encoder=encoder.used, device=encoder.device or "cpu", cache=use | results.outputs.cache
    )
    return replace(results, origin=origin)


def finite(outputs: Outputs, name: str) -> Floats:
    """Pop an array from `outputs`, to free its memory, and return it in float64. Raise if it has NaN or infinity."""
    array = outputs.arrays.pop(name)
    if (bad := np.flatnonzero(~np.isfinite(array).all(axis=1))).size:
        images = quote_some([outputs.names[row] for row in bad])
        raise invalid(f"gives NaN or infinity in its {name} for {images}. Training may have diverged.")
    return array.astype(np.float64)
