"""A random intercept's integral on one grid of log odds, for binomial litters at many points.

By parts, the mean of a litter's binomial kernel is the integral of that kernel's derivative against
the distribution function of the litter's log odds. The derivative depends on no parameter, and the
distribution function needs only the link's inverse, so all litters at a dose share one product.
That product is in single precision.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx, expit, log_expit

from bayes_links.arrays import ignore_float_errors
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.links.base import Link
from bayes_links.links.shape_table import ShapeTable, build_shape_dict
from bayes_links.numerics.blocks import split_into_slices

MAX_LOG_ODDS, LINEAR_HALF_WIDTH, MAX_STEP = 20.0, 12.0, 0.4
"""A uniform grid to `LINEAR_HALF_WIDTH` is stretched to `MAX_LOG_ODDS` by a quintic term. Litters
of over 20 take a smaller step than `MAX_STEP`."""
MAX_STEP_MASS = 0.35
"""Of the litters' distribution within one step. A narrower one is not resolved."""
MAX_COARSE_ERROR, MAX_TRUNCATION_ERROR = 0.1, 1e-5
"""Relative errors. The first is of every second node. The whole grid's is about its fourth
power, or a thirtieth of it if the link has a kink."""
MIN_POINT_COUNT = 256
"""With fewer, the grid saves no time."""
POINTS_PER_BLOCK = 768
SHAPE_PIECE_WIDTH, MAX_QUANTILE_ERROR, MIN_PIECE_SIZE = 1.0, 1e-4, 8
"""The `piece_width`, `max_error` and `min_set_count` of the `ShapeTable` of a link's quantiles."""
MAX_Z_SCORE, MIN_FACTOR, FACTOR_SCALE = 12.5, 1e-36, 2.0**60
"""Normal scores are clipped at `MAX_Z_SCORE`, and weights below `MIN_FACTOR` are 0. Both factors of
a product are multiplied by `FACTOR_SCALE`, so that no product is subnormal, which is slow."""
_TAIL_SERIES = Chebyshev.interpolate(
    lambda t: erfcx((1 / t - 4) / np.sqrt(2)) / 2, 7, (1 / (4 + MAX_Z_SCORE), 1 / 4)
)
TAIL_POLYNOMIAL = FACTOR_SCALE * np.asarray(
    _TAIL_SERIES.convert(kind=Polynomial).coef[::-1], np.float32
)
"""A normal tail beyond z over exp(-z^2 / 2), in powers of 1 / (4 + z), to 1e-5 of itself."""


def compute_scaled_tails(z: np.ndarray) -> np.ndarray:
    """The smaller normal tail times `FACTOR_SCALE`. SciPy's `ndtr` uses no SIMD, and is slower."""
    abs_z = np.minimum(np.abs(z), MAX_Z_SCORE)
    t = 1 / (4 + abs_z)
    result = TAIL_POLYNOMIAL[0] * t
    for coefficient in TAIL_POLYNOMIAL[1:-1]:
        result += coefficient
        result *= t
    result += TAIL_POLYNOMIAL[-1]
    abs_z *= -0.5 * abs_z
    result *= np.exp(abs_z, out=abs_z)
    return result


@dataclass(frozen=True)
class _Nodes:
    count: int

    @cached_property
    def _uniform(self) -> np.ndarray:
        return np.linspace(-1.0, 1.0, self.count)

    @property
    def log_odds(self) -> np.ndarray:
        u = self._uniform
        return LINEAR_HALF_WIDTH * u + (MAX_LOG_ODDS - LINEAR_HALF_WIDTH) * u**5

    @property
    def widths(self) -> np.ndarray:
        u = self._uniform
        return (LINEAR_HALF_WIDTH + 5 * (MAX_LOG_ODDS - LINEAR_HALF_WIDTH) * u**4) * (u[1] - u[0])

    def __call__(self, link: Link, shapes: dict[str, np.ndarray]) -> np.ndarray:
        """The link's standardised quantiles at the nodes."""
        location, scale = link.standardise(**shapes)
        return (link.quantile(expit(self.log_odds), **shapes) - location) / scale


@dataclass(frozen=True)
class _Kernels:
    """Of the cells at one dose, each divided by its maximum."""

    weights: np.ndarray
    """(rule * cell, node): the derivative's, for every node and for every second one."""
    steps: np.ndarray
    """(rule * cell, node + 1): the sums that those give for a step at each node, and after the
    last."""
    remainders: np.ndarray
    """(cell, end): the kernel's distance from its limit at each end of the grid."""
    log_scales: np.ndarray

    @classmethod
    def from_counts(cls, events: np.ndarray, failures: np.ndarray, nodes: _Nodes) -> Self:
        t, events, failures = nodes.log_odds, events[:, None], failures[:, None]
        log_kernel = events * log_expit(t) + failures * log_expit(-t)
        log_maximum = log_kernel.max(axis=1, keepdims=True) * (events * failures > 0)
        kernel = np.exp(log_kernel - log_maximum)
        fine = kernel * (events * expit(-t) - failures * expit(t)) * nodes.widths
        fine[np.abs(fine) < MIN_FACTOR] = 0.0
        weights = np.array([fine, 2 * fine * (np.arange(len(t)) % 2 == 0)])
        before = np.pad(weights.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        after = np.pad(weights[..., ::-1].cumsum(axis=2)[..., ::-1], ((0, 0), (0, 0), (0, 1)))
        # Each sum is taken on the side away from the kernel's peak, which avoids cancellation.
        is_past = np.arange(len(t) + 1) > kernel.argmax(axis=1, keepdims=True)
        steps = np.where((events == 0) | (is_past & (failures > 0)), -after, before)
        remainders = np.abs(kernel[:, [0, -1]] - np.c_[events == 0, failures == 0])
        return cls(
            (weights.reshape(-1, len(t)) * FACTOR_SCALE).astype(np.float32),
            (steps.reshape(-1, len(t) + 1) * FACTOR_SCALE**2).astype(np.float32),
            (np.maximum(remainders, MIN_FACTOR) * FACTOR_SCALE).astype(np.float32),
            log_maximum,
        )

    def integrate(self, z: np.ndarray) -> np.ndarray:
        """(cell, point), from the normal score of each (node, point). NaN if not accurate."""
        is_below = (z < 0).astype(np.float32)
        # The distribution function is a step where z passes 0, less `excess`.
        excess = compute_scaled_tails(z)
        excess *= 1 - 2 * is_below
        sums = self.weights @ excess
        sums += self.steps.take(is_below.sum(axis=0).astype(np.intp), axis=1)
        fine, coarse = sums.reshape(2, -1, z.shape[1])
        above = is_below * FACTOR_SCALE + excess
        ends = np.array([FACTOR_SCALE * (1 - is_below[0]) - excess[0], above[-1]])
        error = np.maximum(
            np.abs(coarse - fine) / MAX_COARSE_ERROR,
            self.remainders @ (ends / MAX_TRUNCATION_ERROR),
        )
        is_accurate = np.maximum(error, FACTOR_SCALE**2 * MIN_FACTOR / MAX_TRUNCATION_ERROR) < fine
        is_accurate &= (above[:-1] - above[1:]).max(axis=0) < MAX_STEP_MASS * FACTOR_SCALE
        return np.where(is_accurate, np.log(fine / FACTOR_SCALE**2), np.nan) + self.log_scales


@dataclass(frozen=True)
class LogOddsGrid:
    response: Binomial
    sd_name: str
    pattern: np.ndarray
    events: np.ndarray
    failures: np.ndarray
    """Of each cell."""

    @cached_property
    def _nodes(self) -> _Nodes:
        step = min(MAX_STEP, 1.8 / np.sqrt((self.events + self.failures).max()))
        return _Nodes(2 * round(LINEAR_HALF_WIDTH / step) + 1)

    @cached_property
    def _kernels(self) -> dict[int, tuple[np.ndarray, _Kernels]]:
        """For each pattern, its cells and their kernels."""
        cells = {k: np.flatnonzero(self.pattern == k) for k in np.unique(self.pattern).tolist()}
        return {
            k: (
                cell_indices,
                _Kernels.from_counts(
                    self.events[cell_indices], self.failures[cell_indices], self._nodes
                ),
            )
            for k, cell_indices in cells.items()
        }

    def _compute_quantiles(self, state: State) -> np.ndarray:
        """Standardised, as (point, node), or as (node,) if the link has no free shape."""
        link, nodes = self.response.curve.link, self._nodes
        # A costly link with bounded support is defined by its inverse.
        if not (link.is_costly and state.shapes) or link.bounded or link.fixed:
            return (
                link.quantile(expit(nodes.log_odds), **state.shapes) - state.location
            ) / state.scale
        shapes = np.array([state.shapes[shape.name][:, 0] for shape in link.shapes])
        table = ShapeTable(link, nodes, SHAPE_PIECE_WIDTH, MAX_QUANTILE_ERROR, MIN_PIECE_SIZE)
        result = table.interpolate(shapes, nodes.count)
        if (is_exact := np.isnan(result).any(axis=1)).any():
            result[is_exact] = nodes(link, build_shape_dict(link, shapes[:, is_exact, None]))
        return result

    @ignore_float_errors()
    def integrate(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """(point, cell): the log marginal likelihood less its constant, or NaN if it is not
        accurate."""
        response, used = self.response, np.unique(self.pattern[cells])
        state, (etas,) = response.compute_predictors(points, response.patterns[used])
        quantiles = np.broadcast_to(
            self._compute_quantiles(state).astype(np.float32), (len(points), self._nodes.count)
        )
        etas = ((etas - state.location) / state.scale).T.astype(np.float32, order="C")
        precisions = (state.scale / state.values[self.sd_name])[:, 0].astype(np.float32)
        result = np.empty((len(self.pattern), len(points)))
        for part in split_into_slices(len(points), POINTS_PER_BLOCK):
            block = np.ascontiguousarray(quantiles[part].T)
            for k, eta in zip(used.tolist(), etas, strict=True):
                cell_indices, kernels = self._kernels[k]
                result[cell_indices, part] = kernels.integrate(
                    (block - eta[part]) * precisions[part]
                )
        result[self.events + self.failures == 0] = 0.0
        return result[cells].T
