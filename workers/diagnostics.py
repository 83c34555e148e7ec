"""The warnings that the numbers themselves call for."""

from collections.abc import Iterator, Sequence

import numpy as np

from uace.contract.report import Notice
from uace.errors import quote_some
from workers.methods.base import Estimate, Flags, Probe
from workers.methods.ridge import varies
from workers.observations import Observations

LARGE_COMMON_SHARE = 0.2


def _about(code: str, chosen: Flags, names: Sequence[str], message: str) -> Iterator[Notice]:
    if chosen.any():
        listed = quote_some([names[at] for at in np.flatnonzero(chosen).tolist()], 10)
        yield Notice(code=code, detail=message.replace("{}", listed, 1))


def image_warnings(seen: Observations) -> Iterator[Notice]:
    for code, images, what in (
        ("images_unreadable", seen.unreadable, "unreadable"),
        ("duplicate_images", seen.duplicates, "duplicate"),
    ):
        if images:
            names = quote_some([image.name for image in images])
            detail = f"Left out {len(images):,} {what} image(s): {names}. `provenance.images` gives the reasons."
            yield Notice(code=code, detail=detail)


def probe_warnings(probe: Probe, concepts: Sequence[str]) -> Iterator[Notice]:
    yield from _about(
        "constant_concept",
        ~varies(probe.similarities),
        concepts,
        "The same in every probe image, so nothing can be said of: {}. Add images with and without them.",
    )
    logits = probe.logits
    if logits.shape[1] > 1 and not probe.centre_logits and varies(logits).any():
        share = logits.mean(axis=1).var() / logits.var(axis=0).mean()
        if share >= LARGE_COMMON_SHARE:
            yield Notice(
                code="common_logit",
                detail=f"{share:.0%} of the logits' variance is common to all classes and changes no softmax "
                "prediction. Set `target` to `centred_logit` to leave it out.",
            )
    in_unit_range = logits.min() >= 0 and logits.max() <= 1
    if logits.shape[1] > 1 and in_unit_range and np.allclose(logits.sum(axis=1), 1, atol=1e-2):
        detail = "The logits sum to 1 in every image, like probabilities. Send the values before the softmax."
        yield Notice(code="logits_are_probabilities", detail=detail)


def method_warnings(method: str, estimate: Estimate, seen: Observations) -> Iterator[Notice]:
    reported = np.isin(np.arange(len(seen.class_names)), seen.reported)
    yield from _about(
        "class_unexplained",
        reported & ~estimate.explained,
        seen.class_names,
        f"Under `{method}` the concepts do not predict {{}}. Their zero importances mean 'unknown', not "
        "'unimportant'. Add images, or concepts that describe them.",
    )
