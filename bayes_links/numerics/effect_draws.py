"""Drawing a group's effects given its data, by resampling two randomly shifted lattices.

One lattice lies around the mode and one around 0, where a background or a large SD can leave much
of the mass. Their weights sum to the marginal likelihood far more closely than those of as many
independent candidates.
"""

import numpy as np

from bayes_links.numerics.quadrature import Integrand, expand_leading, find_mode, unwhiten

LATTICES = {1: (16, 1), 2: (34, 13), 3: (127, 24), 4: (251, 44), 5: (251, 44)}
"""By the number of effects: the size and the Korobov multiplier."""


def draw_effects(f: Integrand, rng: np.random.Generator) -> np.ndarray:
    """One draw for each group, as (effect, ..., group)."""
    mode, factor = find_mode(f, 0.05, 12)
    t, size = _draw_lattice(mode.shape, rng), len(mode)
    z = np.concatenate([mode[:, None] + np.array(unwhiten(factor, t)), t], axis=1)
    offsets = z - mode[:, None]
    whitened = [sum(factor[k][i] * offsets[k] for k in range(i, size)) for i in range(size)]
    determinant = np.prod([row[-1] for row in factor], axis=0)
    proposal = determinant * _compute_t_density(np.array(whitened)) + _compute_t_density(z)
    log_joint = np.fmax(f.log_joint(z), -1e300)
    totals = (np.exp(log_joint - log_joint.max(axis=0)) / proposal).cumsum(axis=0)
    chosen = (totals < rng.random(mode.shape[1:]) * totals[-1]).sum(axis=0)
    return np.take_along_axis(z, chosen[None, None], axis=1)[:, 0]


def _draw_lattice(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Nodes with t(2) margins, on a new axis 1 of `shape`."""
    (count, multiplier), shifts = LATTICES[shape[0]], rng.random(shape)
    lattice = np.outer(multiplier ** np.arange(shape[0]), np.arange(count)) % count / count
    u = np.array([expand_leading(x, shifts[0]) for x in lattice]) + shifts[:, None]
    u -= u >= 1
    return (2 * u - 1) / np.sqrt(np.maximum(2 * u * (1 - u), 1e-30))


def _compute_t_density(t: np.ndarray) -> np.ndarray:
    """The joint density of independent t(2) variables along axis 0."""
    product = (2 + t * t).prod(axis=0)
    return 1 / (product * np.sqrt(product))
