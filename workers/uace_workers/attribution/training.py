"""A job's surrogate and explainer: from the cache, or else trained and put there."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.attributions import AttributionOptions, ExplainerFit, SurrogateFit
from uace.shapley.surrogate import Surrogate
from uace_workers.cache import Cache, Shelf, digest
from uace_workers.work import Work

if TYPE_CHECKING:
    from torch import Tensor

    from uace_workers.attribution.explainer import Explainer
    from uace_workers.attribution.hiding import Rules

_SURROGATE = {"model", "bit_depth", "grid", "seed", "training_budget"}
_EXPLAINER = _SURROGATE | {"value", "baseline", "background_samples", "target"}


def _keep(shelf: Shelf, weights: Mapping[str, NDArray[Any]], fit: BaseModel) -> None:
    shelf.add([0], {name: array[None] for name, array in weights.items()} | {"fit": np.array([fit.model_dump_json()])})
    shelf.save()


def _weights(shelf: Shelf) -> dict[str, NDArray[Any]]:
    return {name: array[0] for name, array in shelf.arrays.items() if name != "fit"}


class Training:
    def __init__(self, work: Work[AttributionOptions], cache: Cache) -> None:
        options, inputs = work.options, [work.inputs["model"], work.inputs.get("background"), work.settings.max_pixels]

        def shelf(kind: str, decisive: set[str]) -> Shelf:
            described = options.model_dump(mode="json", include=decisive, exclude={"model": {"class_names"}})
            return cache.shelf(kind, [*inputs, described], [digest(b"")])

        self._surrogate = shelf("surrogates", _SURROGATE) if options.value == "surrogate" else None
        self._explainer = shelf("explainers", _EXPLAINER) if options.has_explainer else None
        self.shelves = [one for one in (self._surrogate, self._explainer) if one]

    @property
    def is_done(self) -> bool:
        return all(shelf.known.all() for shelf in self.shelves)

    def run(self, rules: "Rules", pixels: Callable[[int], "Tensor"], count: int, tally: Callable[[int], None]) -> None:
        """Train what the cache lacks, on `count` images. `tally` is told of each model call."""
        from uace_workers.attribution.hiding import Hiding
        from uace_workers.attribution.lessons import teach_explainer, teach_surrogate

        def image(at: int) -> Hiding:
            return Hiding(replace(rules, surrogate=self.surrogate()), pixels(at), tally)

        budget, seed = rules.options.training_budget, rules.options.seed
        if self._surrogate and not self._surrogate.known.all():
            surrogate, surrogate_fit = teach_surrogate(image, count, budget, np.random.default_rng([seed, 0]))
            _keep(self._surrogate, vars(surrogate), surrogate_fit)
        if self._explainer and not self._explainer.known.all():
            explainer, explainer_fit = teach_explainer(image, count, budget, np.random.default_rng([seed, 1]))
            _keep(self._explainer, explainer.arrays(), explainer_fit)

    def surrogate(self) -> Surrogate | None:
        return Surrogate(**_weights(self._surrogate)) if self._surrogate and self._surrogate.known.all() else None

    def explainer(self) -> "Explainer | None":
        from uace_workers.attribution.explainer import Explainer

        return Explainer.from_arrays(_weights(self._explainer)) if self._explainer else None

    def surrogate_fit(self) -> SurrogateFit | None:
        return SurrogateFit.model_validate_json(str(self._surrogate.arrays["fit"][0])) if self._surrogate else None

    def explainer_fit(self) -> ExplainerFit | None:
        return ExplainerFit.model_validate_json(str(self._explainer.arrays["fit"][0])) if self._explainer else None
