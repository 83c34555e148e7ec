"""Shapley values. An estimator sees only a `Game`."""
