"""The pass that edits the probe images and runs the classifier on them. Cached results are not recomputed."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.contract.edits import Edit
from uace.contract.report import CacheUse, Notice
from uace.edits.editor import Variants
from uace.edits.examples import COUNT, Example, make_examples
from uace.edits.images import EditableImages
from uace.edits.inputs import EditInputs, check_images, open_edits
from uace.edits.notices import notices
from uace.edits.plans import EditPlan, make_plan
from uace.edits.shard_context import describe_context, with_context
from uace.edits.swaps import Swap
from uace.edits.views import Input
from uace.inputs.admission.edits import available_counterparts
from uace.inputs.archive import Member
from uace.inputs.checkpoint import invalid
from uace.inputs.masks import Mask
from uace.networks.cache import Cache, CachedRows, digest
from uace.networks.classifiers.predictions import Predictions
from uace.networks.images.decoding import orientation, read_bytes
from uace.networks.images.image_pass import LoadedReader
from uace.networks.images.prefetch import in_order
from uace.running.passes import Pass, RemainingItems
from uace.settings import Settings
from uace.stats.columns import Indices

__all__ = ["EditInputs", "EditRun", "Edited", "Example", "check_images", "edit_shard", "open_edits", "run_edits"]

Logits = NDArray[np.float32]
_FLAGS = ("changed", "weak_control", "orientation_assumed")
_LEAST_IMAGES_AHEAD = 4


@dataclass(frozen=True)
class Edited:
    edit: Edit
    rows: Indices
    """The indices, in ascending order, of the n images that the edit changed."""
    unchanged: Indices
    """The indices of the images in which the edit found nothing to change."""
    after: Logits
    """The logits of the edited images, (n, L)."""
    before: Logits | None
    """The logits with a background from `against` or with a donor of the image's own class. Otherwise None."""
    control: Logits | None
    examples: list[Example]
    materials: bytes
    """A digest of the materials that the edit uses for all images. It is empty if there are none."""
    features: dict[str, Logits]
    """The features, (n, D), of `after` and any `before`, if they were asked for."""
    is_standard: bool = False
    donors: Indices | None = None
    """For a swap, the rows of each edited image's donors, (n, 2): that of its own class, and that of another."""


@dataclass(frozen=True)
class EditRun:
    edited: list[Edited]
    warnings: list[Notice]
    cache: CacheUse | None
    """Cache hits and misses, one for each image and edit. None if this model's outputs are not cached."""


@dataclass(frozen=True)
class _Outcomes:
    """One edit's cached outputs (logits, flags and any features), with a row for each image."""

    plan: EditPlan
    cached: CachedRows
    wanted: NDArray[np.bool_]
    widths: tuple[int, ...]
    """The model's numbers of logits and of features."""
    with_features: list[str]
    """The variants whose features are kept too."""

    def record(self, row: int, variants: Variants | None, outputs: Logits | None = None) -> None:
        """Store one image's outputs, (variants, logits + features). With None, record that nothing changed."""
        names = self.plan.edit.variants
        outputs = np.zeros((len(names), sum(self.widths)), np.float32) if outputs is None else outputs
        logits, features = np.split(outputs[:, None], self.widths[:1], axis=2)
        flags = (True, variants.weak_control, variants.orientation_assumed) if variants else (False, False, False)
        arrays = dict(zip(names, logits, strict=True))
        arrays |= {f"{name}_features": features[names.index(name)] for name in self.with_features}
        self.cached.add([row], arrays | dict(zip(_FLAGS, np.array(flags)[:, None], strict=True)))

    def flag(self, name: str) -> NDArray[np.bool_]:
        return self.wanted & self.cached.arrays.get(name, False)

    def take(self, name: str, rows: Indices, width: int) -> Logits:
        """Remove an array from `cached` and return these rows. It is copied only if some rows are left out."""
        array = self.cached.arrays.pop(name, np.zeros((0, width), np.float32))
        return array if len(rows) == len(array) else array[rows]


class _Queue:
    """Batches the edited and control images of all edits together, so that batches are full and few wait in memory."""

    def __init__(self, network: LoadedReader, images: Sequence[Member], size: int) -> None:
        from uace.networks.devices import Batches

        self._run = Batches(network.run, size)
        self._images, self._size = images, size
        self._unrecorded: deque[tuple[_Outcomes, int, Variants]] = deque()
        self._inputs: list[Input] = []
        self._outputs: deque[Logits] = deque()

    def add(self, outcomes: _Outcomes, row: int, variants: Variants) -> None:
        self._unrecorded.append((outcomes, row, variants))
        for name in outcomes.plan.edit.variants:
            self._inputs.append(getattr(variants, name))
            if len(self._inputs) == self._size:
                self.finish()

    def finish(self) -> None:
        if self._inputs:
            outputs = self._run(self._inputs)
            self._outputs.extend(np.hstack([outputs["logits"], outputs["features"]]))
            self._inputs = []
        while self._unrecorded and len(self._outputs) >= len(self._unrecorded[0][0].plan.edit.variants):
            outcomes, row, variants = self._unrecorded.popleft()
            edit = outcomes.plan.edit
            found = np.array([self._outputs.popleft() for _ in edit.variants], np.float32)
            if not np.isfinite(found).all():
                image = self._images[row].name
                raise invalid(f"gives NaN or infinity in its logits for {image!r} under the edit {edit.name!r}.")
            outcomes.record(row, variants, found)


def run_edits(
    inputs: EditInputs,
    images: Sequence[Member],
    pixels: NDArray[np.uint8],
    model: Predictions,
    cache: Cache,
    settings: Settings,
    seed: int,
    on_progress: Callable[[int, int], None],
    with_features: bool = False,
    shared: Pass | None = None,
) -> EditRun:
    """Run every edit on the usable `images`, whose pixel digests are `pixels`, (N, 32).

    With `with_features`, the edited images' features are kept as well as their logits.
    """
    if not inputs.edits:
        return EditRun([], [], None)
    digests = [row.tobytes() for row in pixels]
    widths = model.head_weight.shape
    editable, all_outcomes = _prepare(inputs, images, digests, model, cache, settings, seed, with_features)
    describe = partial(_describe_remaining, inputs, images, digests, all_outcomes, with_features)
    _fill(all_outcomes, editable, settings, on_progress, shared or Pass(), describe)

    edited: list[Edited] = []
    warnings: list[Notice] = []
    image_at = lru_cache(COUNT)(editable.__getitem__)
    for outcomes in all_outcomes:
        facts = {name: outcomes.flag(name) for name in _FLAGS}
        facts["unchanged"] = outcomes.wanted & ~facts["changed"]
        plan = outcomes.plan
        rows = np.flatnonzero(facts["changed"])
        unchanged = np.flatnonzero(facts["unchanged"])
        logits = {variant: outcomes.take(variant, rows, widths[0]) for variant in plan.edit.variants}
        features = {name: outcomes.take(f"{name}_features", rows, widths[1]) for name in outcomes.with_features}
        examples = make_examples(plan, rows, editable, image_at, cache, settings)
        sides = logits["after"], logits.get("before"), logits.get("control")
        edited.append(Edited(plan.edit, rows, unchanged, *sides, examples, plan.editor.materials, features))
        warnings += notices(plan, facts, [image.name for image in images])
    hits = np.concatenate([outcomes.cached.hit[outcomes.wanted] for outcomes in all_outcomes])
    use = CacheUse(hits=int(hits.sum()), misses=int((~hits).sum()))
    return EditRun(edited, warnings, None if model.reader.identity is None else use)


def _prepare(
    inputs: EditInputs,
    images: Sequence[Member],
    digests: Sequence[bytes],
    model: Predictions,
    cache: Cache,
    settings: Settings,
    seed: int,
    with_features: bool,
    lacking: Sequence[Sequence[bool]] = (),
) -> tuple[EditableImages, list[_Outcomes]]:
    """Plan each edit and look up its cached outputs. A shard skips the lookup, and is told which rows are `lacking`."""
    by_name = {image.name: pixels for image, pixels in zip(images, digests, strict=True)}
    seeds = [digest(seed.to_bytes(8) + pixels) for pixels in digests]
    orientation_of = lru_cache(None)(lambda image: orientation(read_bytes(image)))
    all_outcomes = []
    for at, edit in enumerate(inputs.edits):
        plan = make_plan(edit, inputs, by_name, model.reader.identity, seed, settings)
        if not model.card.exif_rotation:
            plan = _keyed_by_orientation(plan, images, orientation_of)
        wanted = ~np.isin(np.arange(len(images)), plan.lacking)
        kept = [name for name in edit.variants if with_features and name != "control"]
        identity = plan.identity and [plan.identity, kept]
        cached = cache.lookup("edits", identity, plan.keys, lacking[at] if lacking else None)
        all_outcomes.append(_Outcomes(plan, cached, wanted, model.head_weight.shape, kept))
    return EditableImages(images, seeds, inputs.edits, model, settings), all_outcomes


def _keyed_by_orientation(
    plan: EditPlan, images: Sequence[Member], orientation_of: Callable[[Member], int]
) -> EditPlan:
    """Add EXIF orientations to the cache keys, for a model that gets stored pixels. The digests are of upright ones."""
    keys = []
    for key, image, counterpart in zip(plan.keys, images, plan.counterparts, strict=True):
        donors = [donor.member for donor in counterpart.donors] if isinstance(counterpart, Swap) else []
        orientations = [orientation_of(member) for member in (image, *donors)]
        keys.append(digest(key + str(orientations).encode()))
    return replace(plan, keys=keys)


def _describe_remaining(
    inputs: EditInputs,
    images: Sequence[Member],
    digests: Sequence[bytes],
    all_outcomes: Sequence[_Outcomes],
    with_features: bool,
    rows: Sequence[int],
) -> RemainingItems:
    """Describe these rows for shards: each one's pixel digest, the edits that are not cached, and their masks."""
    all_available = [available_counterparts(edit, inputs.materials, inputs.masks) for edit in inputs.edits]
    places = [
        {id(entry): at for at, entry in enumerate(available.entries)} if available else {}
        for available in all_available
    ]
    mask_places = {id(mask): at for at, mask in enumerate(inputs.masks)}
    each = [
        {
            "pixels": digests[row].hex(),
            "lacks": [not outcomes.cached.known[row] for outcomes in all_outcomes],
            "places": [of.get(id(one.plan.counterparts[row])) for one, of in zip(all_outcomes, places, strict=True)],
            **describe_context(images[row].name, inputs, mask_places),
        }
        for row in rows
    ]
    edits = [edit.model_dump(mode="json", exclude_unset=True) for edit in inputs.edits]
    return RemainingItems(
        [images[row] for row in rows], each, {"edits": edits, "with_features": with_features}, len(images)
    )


def edit_shard(
    inputs: EditInputs,
    images: Sequence[Member],
    probe_set: Callable[[], Mapping[str, Member]],
    common: Mapping[str, Any],
    each: Sequence[Mapping[str, Any]],
    model: Predictions,
    cache: Cache,
    settings: Settings,
    seed: int,
    on_progress: Callable[[int, int], None],
) -> None:
    """Run one shard: compute and cache the outputs of rows that `_describe_remaining` described.

    `probe_set` opens all of the job's images, by name. It is called only if there are donors.
    """
    edits = [Edit.model_validate(edit) for edit in common["edits"]]
    digests = [bytes.fromhex(row["pixels"]) for row in each]
    by_pixels = dict[tuple[str, bytes], Mask]()
    for at, edit in enumerate(edits):
        if available := available_counterparts(edit, inputs.materials, inputs.masks):
            places = zip(digests, (row["places"][at] for row in each), strict=True)
            by_pixels |= {
                (edit.name, pixels): available.entries[place] for pixels, place in places if place is not None
            }
    inputs = replace(inputs, edits=edits, by_pixels=by_pixels, is_matched=True)
    inputs = with_context(inputs, [image.name for image in images], each, probe_set)
    lacking = [[row["lacks"][at] for row in each] for at in range(len(edits))]
    editable, outcomes = _prepare(
        inputs, images, digests, model, cache, settings, seed, common["with_features"], lacking
    )
    _fill(
        outcomes,
        editable,
        settings,
        on_progress,
        Pass(),
        partial(_describe_remaining, inputs, images, digests, outcomes, False),
    )


def _fill(
    all_outcomes: Sequence[_Outcomes],
    editable: EditableImages,
    settings: Settings,
    on_progress: Callable[[int, int], None],
    shared: Pass,
    describe: Callable[[Sequence[int]], RemainingItems],
) -> None:
    """Edit the images whose outputs are not cached, run the classifier on them, and cache the results."""
    lacks = np.array([outcomes.wanted & ~outcomes.cached.known for outcomes in all_outcomes])
    todo = np.flatnonzero(lacks.any(axis=0)).tolist()
    total = len(editable.images)
    if not todo:
        on_progress(total, total)
        return
    calls = sum(len(outcomes.plan.edit.variants) for outcomes in all_outcomes)
    shared.before_loading(partial(describe, todo), calls)
    network = editable.load()
    shared.start([network.device])
    on_progress(total - len(todo), total)

    def save() -> None:
        queue.finish()
        for outcomes in all_outcomes:
            outcomes.cached.save()

    def rest(done: int) -> RemainingItems:
        save()
        return describe(todo[done:])

    def edit_image(row: int) -> list[tuple[_Outcomes, Variants | None]]:
        image = editable[row]
        lacking = [all_outcomes[at] for at in np.flatnonzero(lacks[:, row]).tolist()]
        return [(outcomes, outcomes.plan.apply(image, row)) for outcomes in lacking]

    size = settings.images_a_batch(network.device)
    queue = _Queue(network, editable.images, size)
    ahead = max(_LEAST_IMAGES_AHEAD, size // calls)
    with closing(in_order(todo, edit_image, ahead, networks_on_cpu=network.device == "cpu")) as results:
        for done, (row, result) in enumerate(zip(todo, results, strict=True), 1):
            for outcomes, variants in result:
                if variants:
                    queue.add(outcomes, row, variants)
                else:
                    outcomes.record(row, None)
            if done % ahead == 0:
                on_progress(total - len(todo) + done, total)
            shared.after(done, len(todo) - done, size // math.gcd(size, calls), partial(rest, done))
    save()
    on_progress(total, total)
