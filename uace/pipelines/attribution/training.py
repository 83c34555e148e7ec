"""A job's surrogate and explainer, which are loaded from the cache or else trained and cached."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.attributions import AttributionOptions, ExplainerFit, SurrogateFit
from uace.networks.cache import Cache, CachedRows, digest
from uace.running.work import Work
from uace.shapley.surrogate import Surrogate

if TYPE_CHECKING:
    from torch import Tensor

    from uace.pipelines.attribution.explainer import Explainer
    from uace.pipelines.attribution.masking import MaskingSetup

_SURROGATE = {"model", "bit_depth", "grid", "seed", "training_budget"}
_EXPLAINER = _SURROGATE | {"value", "baseline", "background_samples", "target"}


def _keep(cached: CachedRows, weights: Mapping[str, NDArray[Any]], fit: BaseModel) -> None:
    cached.add([0], {name: array[None] for name, array in weights.items()} | {"fit": np.array([fit.model_dump_json()])})
    cached.save()


def _weights(cached: CachedRows) -> dict[str, NDArray[Any]]:
    return {name: array[0] for name, array in cached.arrays.items() if name != "fit"}


class Training:
    def __init__(self, work: Work[AttributionOptions], cache: Cache) -> None:
        options = work.options
        inputs = [work.inputs["model"], work.inputs.get("background"), work.settings.max_pixels]

        def lookup(kind: str, decisive: set[str]) -> CachedRows:
            described = options.model_dump(mode="json", include=decisive, exclude={"model": {"class_names"}})
            return cache.lookup(kind, [*inputs, described], [digest(b"")])

        self._surrogate = lookup("surrogates", _SURROGATE) if options.value == "surrogate" else None
        self._explainer = lookup("explainers", _EXPLAINER) if options.has_explainer else None
        self.all_cached = [one for one in (self._surrogate, self._explainer) if one]

    @property
    def is_done(self) -> bool:
        return all(cached.known.all() for cached in self.all_cached)

    def run(
        self, setup: "MaskingSetup", pixels: Callable[[int], "Tensor"], count: int, count_calls: Callable[[int], None]
    ) -> None:
        """Train the surrogate and explainer, unless cached, on `count` images. Report model calls to `count_calls`."""
        from uace.pipelines.attribution.fitting import fit_explainer, fit_surrogate
        from uace.pipelines.attribution.masking import MaskedImage

        def image(at: int) -> MaskedImage:
            return MaskedImage(replace(setup, surrogate=self.surrogate()), pixels(at), count_calls)

        budget, seed = setup.options.training_budget, setup.options.seed
        if self._surrogate and not self._surrogate.known.all():
            surrogate, surrogate_fit = fit_surrogate(image, count, budget, np.random.default_rng([seed, 0]))
            _keep(self._surrogate, vars(surrogate), surrogate_fit)
        if self._explainer and not self._explainer.known.all():
            explainer, explainer_fit = fit_explainer(image, count, budget, np.random.default_rng([seed, 1]))
            _keep(self._explainer, explainer.arrays(), explainer_fit)

    def surrogate(self) -> Surrogate | None:
        return Surrogate(**_weights(self._surrogate)) if self._surrogate and self._surrogate.known.all() else None

    def explainer(self) -> "Explainer | None":
        from uace.pipelines.attribution.explainer import Explainer

        return Explainer.from_arrays(_weights(self._explainer)) if self._explainer else None

    def surrogate_fit(self) -> SurrogateFit | None:
        return SurrogateFit.model_validate_json(str(self._surrogate.arrays["fit"][0])) if self._surrogate else None

    def explainer_fit(self) -> ExplainerFit | None:
        return ExplainerFit.model_validate_json(str(self._explainer.arrays["fit"][0])) if self._explainer else None
