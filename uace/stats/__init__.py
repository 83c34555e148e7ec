"""Statistics on arrays: effects and their intervals, agreement, AUC and tests by betting.

Shapes are given with N images, K concepts and L targets. A target is a class's logit, or its centred logit.
"""
