"""Computing shards. All that they produce goes to the cache."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from uace.contract.model import Preprocessing
from uace.edits.edit_pass import EditInputs, edit_shard, open_edits
from uace.inputs.archive import Member
from uace.inputs.dataset import open_dataset
from uace.inputs.files import Files
from uace.networks import patch_features
from uace.networks.cache import Cache
from uace.networks.classifiers.predictions import Checkpoint, Predictions
from uace.networks.encoders.embeddings import Embeddings
from uace.networks.images import properties
from uace.networks.images.image_pass import Reader, read_shard
from uace.networks.precision import with_one_precision
from uace.pipelines.attribution.attributor import Attributor
from uace.running.stages import Stages
from uace.running.tasks import Task, fetch
from uace.running.work import Work
from uace.storage.blobs import Blobs


class Shards:
    """Computes shards of one job. The networks that one shard loads are kept for the next, until `stack` closes."""

    def __init__(self, files: Files, work: Work[Any], blobs: Blobs, stack: ExitStack) -> None:
        self.work = with_one_precision(work)
        self._files = files
        self._blobs = blobs
        self._stack = stack
        self._cache = Cache.of(work)
        self._report: Callable[[str, int, int], None] = lambda *_: None
        self._found: Preprocessing | None = None

    def _progress(self, stage: str, done: int, total: int) -> None:
        self._report(stage, done, total)

    @cached_property
    def _model(self) -> Predictions:
        checkpoint = Checkpoint(self._files["model"], self.work.inputs["model"])
        model = Predictions(
            checkpoint,
            self.work.options.model,
            self._cache,
            self.work.settings,
            self._progress,
            will_find_preprocessing=self._found is not None,
        )
        if self._found:
            model.use_found_preprocessing(self._found)
        return model

    @cached_property
    def _encoder(self) -> Embeddings:
        return Embeddings(self.work.options.encoder, self._cache, self.work.settings, self._progress)

    @cached_property
    def _edits(self) -> EditInputs:
        return self._stack.enter_context(open_edits(self._files, self.work.options, self.work.settings))

    @cached_property
    def _probe_set(self) -> dict[str, Member]:
        opened = open_dataset(self._files["dataset"], self.work.settings, bit_depth=self.work.options.bit_depth)
        return {member.name: member for member in self._stack.enter_context(opened).images}

    @cached_property
    def _attributor(self) -> Attributor:
        return Attributor(self._files, self.work, self._model, self._stack)

    def _reader(self, kind: str) -> Reader:
        if kind == properties.READER.kind:
            return properties.READER
        if kind == patch_features.KIND:
            return patch_features.reader(self.work.settings, self._progress)
        return self._encoder.reader if kind == "image_embeddings" else self._model.reader

    def run(self, task: Task, stages: Stages) -> str | None:
        """Compute a shard, and return the GPU that it ran on, or None for the CPU."""
        self._report = stages
        self._found = task.preprocess  # It is the same for all shards of a job.
        stages(task.stage, 0, task.steps)
        with fetch(task, self._blobs, self.work.options.bit_depth) as members:
            self._compute(task, members, partial(stages, task.stage))
        loaded = [vars(self)[name].device for name in ("_model", "_encoder") if name in vars(self)]
        return next((device for device in loaded if device not in (None, "cpu")), None)

    def _compute(self, task: Task, members: Sequence[Member], progress: Callable[[int, int], None]) -> None:
        cache = self._cache
        settings = self.work.settings
        match task.stage:
            case "concepts":
                self._encoder.embed_shard(task.each, task.common["part"])
            case "images":
                kinds = task.common["readers"]
                wanted = [at for at in range(len(kinds)) if any(lacks[at] for lacks in task.each)]
                lacking = [[lacks[at] for lacks in task.each] for at in wanted]
                read_shard(members, [self._reader(kinds[at]) for at in wanted], lacking, cache, settings, progress)
            case "edits":
                seed = self.work.options.seed
                described = (members, lambda: self._probe_set, task.common, task.each)
                edit_shard(self._edits, *described, self._model, cache, settings, seed, progress)
            case "training":
                self._attributor.train(progress)
            case "attributing":
                self._attributor.attribute_shard(members, task.each, progress)
