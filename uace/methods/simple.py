"""The method `simple`: the lasso of `ycbm`, fitted on the annotations whatever the job's concept source is."""

from dataclasses import replace

from uace.contract.methods import LassoOptions
from uace.methods import ycbm
from uace.methods.base import Estimate, Probe


def estimate(probe: Probe, options: LassoOptions) -> Estimate:
    assert probe.annotations is not None
    found = ycbm.estimate(replace(probe, similarities=probe.annotations, annotated=True), options)
    return replace(found, from_annotations=True)
