"""The stage that finds which images are not independent: by `cluster_by`, by their names and by their pixels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from uace.contract.jobs import Notice
from uace.errors import UaceError, quote_some
from uace.inputs.admission.explanation import MIN_IMAGES
from uace.inputs.image_names import match_names
from uace.networks.cache import Cache, digest
from uace.pipelines.explanation.measurements import Measurements, PerImage
from uace.pipelines.explanation.read import Inputs
from uace.pipelines.explanation.true_classes import refuse_two_labels
from uace.running.work import Work
from uace.stats import near_duplicates
from uace.stats.clusters import Clusters

# Roboflow names each augmented copy of cat_7.jpg like cat_7_jpg.rf.<hash>.jpg.
_COPY_SUFFIX = re.compile(r"\.rf\.[^/]*$")
_EXAMPLES = 3


def cluster(inputs: Inputs, measured: Measurements, work: Work) -> Measurements:
    clusters = Clusters(_numbered([_COPY_SUFFIX.sub("", name) for name in measured.images]))
    if measured.rows.pixels is not None:
        if measured.true_classes and measured.origin.duplicates:
            refuse_two_labels(measured.true_classes, measured.origin.duplicates)
        clusters = clusters.joined_with(_near_duplicates(measured.rows, Cache.of(work)))
    warnings = [] if clusters.are_single else [_warning(clusters, measured.images)]
    if inputs.cluster_column:
        part, by_image = inputs.cluster_column
        values = list(by_image.values())
        places = match_names(measured.images, list(by_image), part)
        clusters = clusters.joined_with(Clusters(_numbered([values[place] for place in places])))
    if clusters.count < MIN_IMAGES:
        cause = f"copies, or have the same {work.options.cluster_by!r}" if inputs.cluster_column else "copies"
        detail = (
            f"The {len(measured.images):,} images count as {clusters.count} independent ones, since the rest are "
            f"{cause}. Send at least {MIN_IMAGES}, and preferably hundreds."
        )
        raise UaceError("too_few_images", detail, "activations" if inputs.activations else "dataset")
    # Renumber the clusters in row order, so that the numbers do not depend on file names.
    numbers = np.array(_numbered(clusters.numbers.tolist()))
    rows = replace(measured.rows, grey=None)
    return replace(measured, cluster_numbers=numbers, rows=rows, warnings=[*measured.warnings, *warnings])


def _numbered(keys: Sequence[object]) -> list[int]:
    """Give equal keys the same number, counting up in the order in which they first appear."""
    numbers: dict[object, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def _near_duplicates(rows: PerImage, cache: Cache) -> Clusters:
    """Cluster the near-duplicates. Sorting by pixel digest makes the cached result reusable with any model."""
    assert rows.pixels is not None
    assert rows.grey is not None
    assert rows.colours is not None
    order = np.lexsort(rows.pixels.T)
    identity = near_duplicates.VERSION, digest(rows.pixels[order].tobytes()).hex()
    cached = cache.lookup("near_duplicates", identity, [row.tobytes() for row in rows.pixels])
    if not cached.known.all():
        found = near_duplicates.near_duplicates(rows.grey[order], rows.colours[order])
        cached.add(order.tolist(), {"cluster": found.numbers})
        cached.save()
    return Clusters(cached.arrays["cluster"])


def _warning(copies: Clusters, images: Sequence[str]) -> Notice:
    largest = [number for number in np.argsort(-copies.sizes)[:_EXAMPLES] if copies.sizes[number] > 1]
    groups = (sorted(compress(images, copies.numbers == number)) for number in largest)
    detail = (
        f"Some images are copies of each other, so the {len(images):,} count as {copies.count:,} independent ones. "
        f"The largest groups: {'; '.join(quote_some(names, 3) for names in groups)}. `measurements.npz` lists every "
        "group."
    )
    return Notice(code="near_duplicates", detail=detail)
