"""The array namespace on NumPy and SciPy."""

from collections.abc import Callable

import numpy as np
from numpy import (  # noqa: F401
    abs,
    arcsinh,
    arctan2,
    arctanh,
    broadcast_arrays,
    ceil,
    concatenate,
    cumsum,
    exp,
    expm1,
    floor,
    isfinite,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    moveaxis,
    sign,
    sinh,
    sort,
    sqrt,
    stack,
    tan,
    tanh,
    where,
    zeros_like,
)
from numpy.linalg import cholesky, solve  # noqa: F401
from scipy.sparse import csr_array
from scipy.special import (  # noqa: F401
    betainc,
    betaln,
    digamma,
    erfcx,
    gammainc,
    gammaincc,
    gammaincinv,
    gammaln,
    ndtri,
    poch,
)

from bayes_links.arrays.aliases import Array


def asarray(x: Array) -> Array:
    return np.asarray(x, dtype=float)


def clip(x: Array, lower: Array, upper: Array) -> Array:
    return minimum(maximum(x, lower), upper)


def constant(x: Array) -> Array:
    """`x`, with no gradient flowing through it."""
    return x


def cumprod(x: Array) -> Array:
    """The running product along the last axis."""
    return np.cumprod(x, axis=-1)


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)), for x <= 0. The first formula's relative error is 1e-16 / exp(x)."""
    return patch(x < -7.0, log(-expm1(x)), lambda x: log1p(-exp(x)), x)


def log_poch(x: Array, count: Array) -> Array:
    """gammaln(x + count) - gammaln(x), which a product gives twice as fast for small counts."""
    value = log(poch(x, count))
    return patch(value == np.inf, value, lambda x, n: gammaln(x + n) - gammaln(x), x, count)


def logaddexp(a: Array, b: Array) -> Array:
    return np.logaddexp(a, b)


def logistic_tails(x: Array) -> tuple[Array, Array]:
    """log(expit(x)) and log(expit(-x))."""
    below, above = minimum(x, 0.0), minimum(-x, 0.0)
    shared = log1p(exp(below + above))
    return below - shared, above - shared


def times(count: Array, log_p: Array) -> Array:
    """count * log_p, which is zero for a count of zero even if log_p is infinite."""
    product = count * log_p
    return where(count > 0, product, 0.0) if np.count_nonzero(np.isnan(product)) else product


def sum_products(counts: Array, logs: Array, index: np.ndarray) -> Array:
    """`times(counts, logs[..., index]).sum(axis=-2)`, for `counts` and `index` as (term, sum)."""
    is_used = counts.T > 0
    starts = np.r_[0, is_used.sum(axis=1).cumsum()]
    matrix = csr_array(
        (counts.T[is_used], index.T[is_used], starts), (len(is_used), logs.shape[-1])
    )
    # The first axis of the result is contiguous, which makes sums along it quick.
    return (matrix @ logs.T.reshape(logs.shape[-1], -1)).reshape(-1, *logs.T.shape[1:]).T


def polyval(coefficients: Array, x: Array) -> Array:
    """The polynomial whose coefficients, lowest first, lie along the last axis."""
    total = zeros_like(x) + coefficients[..., -1]
    for power in range(coefficients.shape[-1] - 2, -1, -1):
        total *= x
        total += coefficients[..., power]
    return total


def patch(rare: Array, value: Array, replacement: Callable[..., Array], *args: Array) -> Array:
    """`where(rare, replacement(*args), value)`, computed only where it is needed."""
    if not np.count_nonzero(rare):
        return value
    rare, value, *arrays = broadcast_arrays(rare, value, *args)
    value = value.copy(order="K")
    value[rare] = replacement(*(array[rare] for array in arrays))
    return value


def iterate(
    update: Callable[[Array], Array], x: Array, *, tolerance: float, max_iterations: int = 100
) -> Array:
    """Apply `update` until no element moves by more than `tolerance`. No gradient flows."""
    for _ in range(max_iterations):
        previous, x = x, update(x)
        if not np.any(np.abs(x - previous) > tolerance * (1 + np.abs(x))):
            break
    return x


def newton(
    step: Callable[..., Array], start: Array, *args: Array, ceiling: Array = np.inf
) -> Array:
    """The root that Newton's `step(x, *args)` leads to, staying at or below `ceiling`. With `args`,
    which broadcast against `x`, the elements that have converged drop out."""
    x, result, index = start, np.empty(0), np.empty(0, dtype=int)
    for _ in range(100):
        previous, x = x, minimum(x + step(x, *args), ceiling)
        # Convergence is quadratic, so the error after a step of 1e-7 is near rounding.
        if not (count := np.count_nonzero(is_moving := abs(x - previous) > 1e-7 * (1 + abs(x)))):
            break
        if args and x.size > max(2 * count, 1000):
            if not result.size:
                result, index = np.empty(x.shape), np.arange(x.size).reshape(x.shape)
            result.flat[index] = x
            x, index, ceiling, *rest = (
                np.broadcast_to(own, is_moving.shape)[is_moving]
                for own in (x, index, ceiling, *args)
            )
            args = tuple(rest)
    if not result.size:
        return x
    result.flat[index] = x
    return result
