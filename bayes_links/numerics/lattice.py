"""Rank-1 lattices with Student's t margins, for smooth integrands in up to four dimensions."""

from functools import cache

import numpy as np
from scipy import stats

DEGREES_OF_FREEDOM = 5.0
"""The tails are heavier than a prior's, so a weighted integrand vanishes on the faces of the unit
cube. It is then periodic, which a lattice needs."""
KOROBOV_MULTIPLIERS = {
    1: {48: 1, 128: 1, 512: 1},
    2: {89: 34, 233: 89, 610: 233, 1597: 610},
    3: {127: 24, 509: 118, 1021: 94, 2039: 653, 4093: 533},
    4: {251: 44, 1021: 89, 2039: 883, 4093: 162, 8191: 2488},
}
"""By dimension and then by size. Each minimises the worst-case error P2."""


@cache
def build_lattice(dimension: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The points as (coordinate, point), and the log of each one's weight in an integral."""
    multiplier = KOROBOV_MULTIPLIERS[dimension][count]
    steps = np.array([pow(multiplier, j, count) for j in range(dimension)])
    uniform = (np.outer(steps, np.arange(count)) % count + 0.5) / count
    points = stats.t.ppf(uniform, DEGREES_OF_FREEDOM)
    return points, -stats.t.logpdf(points, DEGREES_OF_FREEDOM).sum(axis=0) - np.log(count)
