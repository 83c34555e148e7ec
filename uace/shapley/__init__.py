"""Shapley values. An estimator sees only a `Game`.

Players are image regions or concepts, and a coalition is the set of players that are present. v(S) is the game's value
for the coalition S, φ the Shapley values, n the number of players and T the number of outputs.
"""
