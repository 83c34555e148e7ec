"""The stage that fits each method that the job asks for."""

import logging
from dataclasses import dataclass, replace
from typing import Any
from warnings import catch_warnings

import numpy as np
from numpy.typing import NDArray

from uace.contract.jobs import Failure
from uace.contract.methods import MethodName
from uace.contract.options import Options
from uace.errors import UaceError
from uace.inputs.annotations import must_be_complete
from uace.methods.base import Estimate, Layer, Probe
from uace.methods.decoys import DecoyTest, against_decoys
from uace.methods.registry import run_method
from uace.pipelines.explanation.measurements import Measurements
from uace.running.stages import Stages
from uace.stats.columns import Floats, blocks
from uace.stats.within_class import within_class_slopes

log = logging.getLogger(__name__)
_NUMBERS_A_TILE = 5_000_000


@dataclass(frozen=True)
class Estimates:
    probe: Probe
    """The probe set's arrays, as the methods were given them."""
    succeeded: dict[str, Estimate]
    failed: dict[str, Failure]
    unconverged: set[str]
    """The methods whose solver stopped early."""
    of_any_method: dict[str, NDArray[Any]]
    """The (L, K) fields that do not depend on the method: `reliance`, `reliance_margin` and `beats_decoys`."""
    decoys: DecoyTest | None


def estimate(measurements: Measurements, options: Options, stages: Stages) -> Estimates:
    """Fit the methods in order. If the first one fails, so does the job."""
    probe = _probe(measurements, options)
    shared: dict[str, NDArray[Any]] = _reliance(measurements, probe)
    decoys = _test_against_decoys(measurements, probe, shared.get("reliance"))
    if decoys:
        shared["beats_decoys"] = decoys.beats
        probe = replace(probe, beats_decoys=decoys.beats)
    succeeded: dict[str, Estimate] = {}
    failed: dict[str, Failure] = {}
    unconverged: set[str] = set()
    for done, name in enumerate(options.methods if measurements.concepts else []):
        stages("estimating", done, len(options.methods))
        try:
            with catch_warnings(record=True) as caught:
                succeeded[name] = _fit(name, probe, options)
        except UaceError as error:
            if done == 0:
                raise
            failed[name] = Failure(code=error.code, detail=error.detail)
        if any(warning.category.__name__ == "ConvergenceWarning" for warning in caught):
            unconverged.add(name)
    return Estimates(probe, succeeded, failed, unconverged, shared, decoys)


def _probe(measurements: Measurements, options: Options) -> Probe:
    rows = measurements.rows
    annotated = options.concept_source == "annotations"
    values = rows.annotations if annotated else rows.similarities
    layer = None
    if values is None:  # The job has no concepts.
        values = rows.logits[:, :0]
    if rows.layer_outputs is not None and rows.layer_gradients is not None:
        layer = Layer(rows.layer_outputs, rows.layer_gradients)
    return Probe(
        features=rows.features,
        logits=rows.logits,
        similarities=values,
        annotated=annotated,
        annotations=rows.annotations if must_be_complete(options) else None,
        head_weight=measurements.head_weight,
        layer=layer,
        centre_logits=options.target == "centred_logit",
        multi_label=measurements.label_sets is not None,
        seed=options.seed,
        concepts=measurements.concepts,
        reported=measurements.reported,
        clusters=measurements.clusters,
    )


def _reliance(measured: Measurements, probe: Probe) -> dict[str, Floats]:
    """Return `reliance` and `reliance_margin`, the within-class slopes, (L, K) each, or {} without labels."""
    if measured.labels is None:
        return {}
    value, margin = np.full((2, len(measured.class_names), len(measured.concepts)), np.nan)
    column_of = {position: column for column, position in enumerate(measured.annotated)}
    step = max(1, _NUMBERS_A_TILE // len(probe))
    for some in blocks(len(measured.concepts), step):
        values = probe.similarities[:, some].copy()
        positions = range(len(measured.concepts))[some]
        are_noisy = np.array([position not in column_of for position in positions])
        for at, position in enumerate(positions):
            if measured.rows.annotations is not None and position in column_of:
                values[:, at] = measured.rows.annotations[:, column_of[position]]
        for classes in (measured.reported[rows] for rows in blocks(len(measured.reported), step)):
            targets = probe.targets[:, classes]
            slopes = within_class_slopes(values, targets, measured.labels, measured.clusters, are_noisy=are_noisy)
            value[classes, some] = slopes.value
            margin[classes, some] = slopes.margin(0.05)
    return {"reliance": value, "reliance_margin": margin}


def _test_against_decoys(measured: Measurements, probe: Probe, reliance: Floats | None) -> DecoyTest | None:
    if (decoys := measured.rows.decoys) is None:
        return None
    if reliance is None or measured.labels is None:
        return against_decoys(probe.similarities, decoys, probe.targets)
    of_decoys = within_class_slopes(decoys, probe.targets, measured.labels, are_noisy=True).value
    return against_decoys(probe.similarities, decoys, probe.targets, (reliance, of_decoys))


def _fit(name: MethodName, probe: Probe, options: Options) -> Estimate:
    try:
        return run_method(name, probe, options.method_options)
    except MemoryError:
        raise
    except Exception as error:
        log.exception("The method %s failed", name)
        raise UaceError("method_failed", f"`{name}` failed on these inputs ({error}). Try another method.") from error
