"""SKIT: a test by betting of whether a class's target is independent of a concept."""

from uace.contract.methods import SkitOptions
from uace.methods.base import Estimate, Probe
from uace.methods.betting_tests import bet_on_concepts


def estimate(probe: Probe, options: SkitOptions) -> Estimate:
    return bet_on_concepts(probe, options, conditional=False)
