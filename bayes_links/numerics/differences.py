"""Central finite differences of functions that take leading batch axes."""

from collections.abc import Callable
from functools import cache

import numpy as np

DEFAULT_STEP = 1e-5
"""About the cube root of machine epsilon, which balances truncation and rounding."""


def build_central_stencil(
    x: np.ndarray, step: float | np.ndarray, first: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """`x` moved up and down along each coordinate from `first` on, on a new leading axis."""
    shift = np.eye(x.shape[-1])[first:].reshape(-1, *[1] * (x.ndim - 1), x.shape[-1]) * step
    return x + shift, x - shift


def compute_jacobian(
    f: Callable[[np.ndarray], np.ndarray], x: np.ndarray, step: float = DEFAULT_STEP
) -> np.ndarray:
    """Central differences of `f`, with the coordinate of `x` as the last axis."""
    up, down = f(np.array(build_central_stencil(x, step)))
    return _compute_slopes(up, down, step)


def compute_value_and_jacobian(
    f: Callable[[np.ndarray], np.ndarray], x: np.ndarray, step: float | np.ndarray = DEFAULT_STEP
) -> tuple[np.ndarray, np.ndarray]:
    """From one call of `f`."""
    size, values = x.shape[-1], f(np.concatenate([x[None], *build_central_stencil(x, step)]))
    return values[0], _compute_slopes(values[1 : size + 1], values[size + 1 :], step)


def _compute_slopes(up: np.ndarray, down: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (up - down).transpose(*range(1, up.ndim), 0) / (2 * step)


@cache
def _list_coordinate_pairs(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair of coordinates, and unit steps along each one and then along each pair."""
    (i, j), axes = np.triu_indices(size, 1), np.eye(size)
    return i, j, np.r_[axes, axes[i] + axes[j]][:, None]


def compute_hessian(
    f: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    step: float,
    lower: np.ndarray,
    upper: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value, gradient and Hessian of `f` at points (batch, coordinate), by differences that
    stay inside the bounds."""
    size, centre = x.shape[1], np.clip(x, lower + step, upper - step)
    i, j, shifts = _list_coordinate_pairs(size)
    shifts = step * shifts
    values = f(np.concatenate([x[None], centre[None], centre + shifts, centre - shifts]))
    up, down = values[2:].reshape(2, len(shifts), -1)
    second = (up + down - 2 * values[1]).T / step**2
    hessian = second[:, :size, None] * np.eye(size)
    hessian[:, i, j] = hessian[:, j, i] = (second[:, size:] - second[:, i] - second[:, j]) / 2
    slope = (up - down)[:size].T / (2 * step)
    return values[0], slope + (hessian @ (x - centre)[..., None])[..., 0], hessian


def extract_stencil_slopes(values: np.ndarray, size: int, step: float) -> np.ndarray:
    """The Jacobian of another function, from its `values` on the stencil of `compute_hessian`."""
    up, down = values[2:].reshape(2, -1, *values.shape[1:])[:, :size]
    return _compute_slopes(up, down, step)
