"""The stage that fits each method that the job asks for."""

import logging
from dataclasses import dataclass
from warnings import catch_warnings

from uace.contract.jobs import Failure
from uace.contract.methods import MethodName
from uace.contract.options import Options
from uace.errors import UaceError
from uace.inputs.annotations import must_be_complete
from uace.methods.base import Estimate, Layer, Probe
from uace.methods.registry import run_method
from uace.pipelines.explanation.measurements import Measurements
from uace.running.stages import Stages

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Estimates:
    probe: Probe
    """The probe set's arrays, as the methods were given them."""
    succeeded: dict[str, Estimate]
    failed: dict[str, Failure]
    unconverged: set[str]
    """The methods whose solver stopped early."""


def estimate(measurements: Measurements, options: Options, stages: Stages) -> Estimates:
    """Fit the methods in order. If the first one fails, so does the job."""
    probe = _probe(measurements, options)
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
    return Estimates(probe, succeeded, failed, unconverged)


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


def _fit(name: MethodName, probe: Probe, options: Options) -> Estimate:
    try:
        return run_method(name, probe, options.method_options)
    except MemoryError:
        raise
    except Exception as error:
        log.exception("The method %s failed", name)
        raise UaceError("method_failed", f"`{name}` failed on these inputs ({error}). Try another method.") from error
