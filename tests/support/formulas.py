"""The paper's equations, computed the slow and obvious way."""

import numpy as np


def equation_1(m, y, noise, lam, beta):
    c = (m - m.mean(0)).T
    sigma = np.linalg.inv(beta * c @ c.T + np.diag(noise**2) / lam)
    return beta * sigma @ c @ (y - y.mean()), np.diag(sigma)
