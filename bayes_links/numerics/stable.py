"""Elementary functions that are accurate in the tails and smooth at removable singularities."""

from collections.abc import Callable

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace

LOG2 = float(np.log(2.0))
MAX_SERIES_ARGUMENT = 1e-4
"""Below this size a series of four terms is exact, in value and in gradient."""


def _divide_smoothly(
    xp: Namespace, a: Array, x: Array, f: Callable[[Array], Array], series: tuple[float, ...]
) -> Array:
    """f(a x) / a, where f(z) = z (1 + series[0] z + series[1] z^2 + series[2] z^3 + ...)."""
    z = a * x
    near = abs(z) < MAX_SERIES_ARGUMENT

    def expansion(z: Array, x: Array) -> Array:
        return x * (1 + z * (series[0] + z * (series[1] + z * series[2])))

    return xp.patch(near, f(z) / xp.where(abs(a) > 1e-100, a, 1.0), expansion, z, x)


def expm1_over(xp: Namespace, a: Array, x: Array) -> Array:
    """(exp(a x) - 1) / a: the Box-Cox transform of exp(x)."""
    return _divide_smoothly(xp, a, x, xp.expm1, (1 / 2, 1 / 6, 1 / 24))


def log1p_over(xp: Namespace, a: Array, x: Array) -> Array:
    """log(1 + a x) / a, the inverse of `expm1_over`."""
    return _divide_smoothly(xp, a, x, xp.log1p, (-1 / 2, 1 / 3, -1 / 4))


def arctanh_over(xp: Namespace, a: Array, x: Array) -> Array:
    return _divide_smoothly(xp, a, x, xp.arctanh, (0.0, 1 / 3, 0.0))


def tanh_over(xp: Namespace, a: Array, x: Array) -> Array:
    return _divide_smoothly(xp, a, x, xp.tanh, (0.0, -1 / 3, 0.0))


def invert_positive(xp: Namespace, a: Array) -> Array:
    """1 / a where a is positive, and otherwise infinity."""
    return xp.where(a > 0, 1 / xp.where(a > 0, a, 1.0), np.inf)


def logit(xp: Namespace, p: Array) -> Array:
    return xp.log(p) - xp.log1p(-p)


def log_logistic_density(xp: Namespace, x: Array) -> Array:
    log_p, log_q = xp.logistic_tails(x)
    return log_p + log_q


def split_sign(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Whether x >= 0, and |x| with the gradient of the upper side at zero."""
    upper = x >= 0
    return upper, xp.where(upper, x, -x)


def assemble_tails(xp: Namespace, upper: Array, log_outer: Array) -> tuple[Array, Array]:
    """Both log tails from the outer one, which is 1 - F where `upper` and F elsewhere."""
    log_inner = xp.log1p(-xp.exp(log_outer))
    return xp.where(upper, log_inner, log_outer), xp.where(upper, log_outer, log_inner)


def hazard_tails(xp: Namespace, hazard: Array, log_tiny: Array) -> tuple[Array, Array]:
    """The log tails of F = 1 - exp(-hazard). `log_tiny` is log(hazard) where that underflows."""
    tiny = hazard < 1e-100
    return xp.where(tiny, log_tiny, xp.log1mexp(-xp.where(tiny, 1.0, hazard))), -hazard


def zero_nonfinite(x: np.ndarray) -> np.ndarray:
    """`x` with zeros in place of what is not finite."""
    good = np.isfinite(x)
    return x if np.count_nonzero(good) == good.size else np.where(good, x, 0.0)


def log_sum_exp(x: np.ndarray, axis: int) -> np.ndarray:
    """As SciPy's, which takes five times as long on the blocks that sampling evaluates."""
    if x.shape[axis] == 1:
        return x.squeeze(axis)
    top = zero_nonfinite(x.max(axis=axis, keepdims=True))
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - top).sum(axis=axis)) + top.squeeze(axis)


def make_positive(matrices: np.ndarray) -> np.ndarray:
    """Symmetric matrices, with each eigenvalue replaced by its magnitude."""
    eigenvalues, axes = np.linalg.eigh(zero_nonfinite(matrices))
    return axes * np.abs(eigenvalues)[..., None, :] @ axes.mT
