"""Estimators: arrays in, estimates out. N is images, D features, K concepts and L classes."""
