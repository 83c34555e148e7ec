"""Estimators: arrays in, estimates out. N is images, D features, K concepts and L classes.

"The paper", and any section, equation or appendix that is cited without an author, is the U-ACE paper.
"""
