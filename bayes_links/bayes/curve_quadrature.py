"""A curve's posterior by quadrature, for binomial counts in the dose alone with default priors.

The rule is a lattice of shapes and backgrounds times a grid of BMDs. It reads the curve from a
table, so a node costs a fiftieth of a point of an importance sample.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy.special import ndtri, xlog1py, xlogy

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.curve_table import (
    MIN_LOG,
    CurveTable,
    build_curve_table,
    build_reference_specification,
)
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.numerics.lattice import KOROBOV_MULTIPLIERS
from bayes_links.numerics.stable import log_sum_exp
from bayes_links.priors.curves import CurvePriors
from bayes_links.priors.joint import Priors

MAX_DOSE_COUNT, MAX_TOTAL_TRIALS = 30, 5_000
"""With more trials, the error of interpolation can exceed 0.05 in a log evidence."""
MAX_LOG_DOSE_RANGE = 11.0
"""Over a wider range the pilot grid is too coarse to find every mode."""
PILOT_GRID = np.linspace(-2.3, 2.3, 65)
FULL_GRID, FINE_GRID = np.linspace(-3.4, 3.4, 97), np.linspace(-4.0, 4.0, 321)
"""The edges and middles of the BMD's cells in turn, as the inverse sinh of a distance in SDs."""
BACKGROUND_GRID = np.linspace(-14.0, 18.0, 1601)
"""Of the background's unconstrained coordinate, whose posterior SD exceeds the step of 0.02."""
MAX_PILOTS, MIN_CELL_MASS = 6, 1e-5
MIN_EFFECTIVE_SIZES = {1: 20, 2: 70, 3: 120, 4: 200}
"""Of the lattice's points, by its dimension."""
MAX_END_MASS, MAX_COARSE_ERROR = 5e-4, 0.01
"""Of the posterior in the grid's two end cells; of the evidence from every second BMD."""
MAX_Z_SCORE = 8.0
"""The normal score of the grid's two ends."""
MIN_RISK = 1e-30
"""Keeps a log finite, since it may be multiplied by a count of 0."""


@dataclass(frozen=True)
class CurveQuadrature:
    coordinates: np.ndarray
    """(point, coordinate), unconstrained. The first coordinate, the BMD's, is not set."""
    edges: np.ndarray
    """Of the grid's cells, in that coordinate."""
    weights: np.ndarray
    """(cell, point), in proportion to the posterior."""
    log_scale: float
    """Of the weights, with the likelihood's constant."""

    @classmethod
    @ignore_float_errors()
    def from_priors(cls, priors: Priors, curve: str) -> Self | None:
        """None for any other model, and if the rule does not resolve this posterior."""
        if not _is_tabulated(priors, curve):
            return None
        priors = cast(CurvePriors, priors)
        columns = [0, list(priors.marginals).index("background")]
        centre, scale = (values[columns] for values in priors.approximate())
        pilot_size, *sizes = KOROBOV_MULTIPLIERS[dimension := len(priors.marginals) - 1]
        table = build_curve_table(curve, pilot_size)
        for _ in range(MAX_PILOTS):
            pilot = cls._evaluate(priors, table, centre, scale, PILOT_GRID)
            means, variances, resolutions = pilot._compute_moments(columns[1])
            has_converged = (np.abs(means - centre) < 2 * scale) & (resolutions < 4 * variances)
            centre, scale = means, np.sqrt(variances + resolutions)
            if has_converged[0] and (has_converged[1] or table.free_background is None):
                break
        grid = pilot._trim_grid(centre[0], scale[0])
        while sizes:
            result = cls._evaluate(priors, build_curve_table(curve, sizes[0]), centre, scale, grid)
            if not result._resolves_bmd():
                if grid is FINE_GRID:
                    break
                grid = FINE_GRID
                continue
            required = sizes[0] * MIN_EFFECTIVE_SIZES[dimension] / result._compute_effective_size()
            if sizes[0] >= required:
                return result
            sizes = [size for size in sizes if size >= required]
        return None

    @classmethod
    def _evaluate(
        cls,
        priors: CurvePriors,
        table: CurveTable,
        centre: np.ndarray,
        scale: np.ndarray,
        t: np.ndarray,
    ) -> Self:
        """`centre` and `scale` are those of the BMD's coordinate, whose grid is `t`, and of the
        background's."""
        marginals = priors.marginals
        z, point_terms = table.coordinates.copy(), table.log_weights
        j = list(marginals).index("background")
        if table.free_background is not None:
            z[:, j] = centre[1] + scale[1] * table.free_background
        root, *log_prior = marginals["background"].decode(z[:, j])
        if table.free_background is not None:
            point_terms = point_terms + sum(log_prior) + np.log(scale[1])
        grid = centre[0] + scale[0] * np.sinh(t)
        log_bmd, *log_prior = next(iter(marginals.values())).decode(grid[1::2])
        cell_terms = sum(log_prior) + np.log(scale[0] * np.cosh(t[1::2]) * (t[2] - t[0]))
        loglik = _compute_loglik(priors.likelihood, table, log_bmd, root**2)
        loglik += point_terms.astype(np.float32)
        loglik += cell_terms.astype(np.float32)[:, None]
        max_loglik = loglik.max()
        loglik -= max_loglik
        weights = np.exp(np.maximum(loglik, MIN_LOG, out=loglik), out=loglik)
        return cls(z, grid[::2], weights, float(max_loglik) + priors.likelihood.constant)

    def _compute_moments(self, background_index: int) -> np.ndarray:
        """For the BMD's coordinate and the background's: the means, the variances, and the
        squared resolutions of the rule."""
        widths, background = np.diff(self.edges), self.coordinates[:, background_index]
        values = self.edges[:-1] + widths / 2, background
        masses = self._masses
        means = [mass @ x for mass, x in zip(masses, values, strict=True)]
        variances = [
            mass @ (x - mean) ** 2 for mass, x, mean in zip(masses, values, means, strict=True)
        ]
        resolutions = masses[0] @ widths**2 / 4, (masses[1] @ masses[1]) ** 2 * background.var()
        return np.array([means, variances, resolutions])

    def _trim_grid(self, centre: float, scale: float) -> np.ndarray:
        """`FULL_GRID`, without the ends at which this pilot finds no mass."""
        used = np.flatnonzero(self._masses[0] > MIN_CELL_MASS)
        limits = np.concatenate([[-np.inf], self.edges[1:-1], [np.inf]])[[used[0], used[-1] + 1]]
        first, last = np.searchsorted(centre + scale * np.sinh(FULL_GRID[::2]), limits)
        return FULL_GRID[2 * max(first - 2, 0) : 2 * last + 3]

    def _resolves_bmd(self) -> bool:
        mass = self._masses[0]
        return mass[0] + mass[-1] < MAX_END_MASS and abs(2 * mass[::2].sum() - 1) < MAX_COARSE_ERROR

    def _compute_effective_size(self) -> float:
        return 1 / (self._masses[1] @ self._masses[1])

    @property
    def log_evidence(self) -> float:
        return self.log_scale + np.log(self._totals[0].sum())

    @cached_property
    def _totals(self) -> list[np.ndarray]:
        """Of each cell, and of each point. A product is several times as fast as `sum`."""
        cells, points = (np.ones(size, np.float32) for size in self.weights.shape)
        return [own.astype(float) for own in (self.weights @ points, cells @ self.weights)]

    @cached_property
    def _masses(self) -> list[np.ndarray]:
        """The posterior probability of each cell, and of each point."""
        return [own / own.sum() for own in self._totals]

    def resample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Equally weighted points in random order, at evenly spaced quantiles of the BMD."""
        cumulative, point_count = np.cumsum(self.weights, dtype=float), self.weights.shape[1]
        levels, order = (np.arange(count) + 0.5) / count, rng.permutation(count)
        nodes = np.searchsorted(cumulative, levels * cumulative[-1])
        points = self.coordinates.take(nodes[order] % point_count, axis=0)
        # The quantiles of a nearly normal posterior are nearly linear in the normal scores.
        at_edges = np.append(0.0, cumulative[point_count - 1 :: point_count] / cumulative[-1])
        scores = np.clip(ndtri(at_edges), -MAX_Z_SCORE, MAX_Z_SCORE)
        points[:, 0] = np.interp(ndtri(levels), scores, self.edges)[order]
        return points


@ignore_float_errors()
def integrate_background(priors: Priors) -> float | None:
    """The log evidence for the background alone, if the rule covers the quantal-linear `priors`."""
    if not _is_tabulated(priors, "quantal_linear"):
        return None
    prior, (events, failures) = priors.marginals["background"], priors.likelihood.counts.sum(axis=1)
    root, *log_prior = prior.decode(BACKGROUND_GRID)
    terms = xlogy(events, root**2) + xlog1py(failures, -(root**2)) + sum(log_prior)
    log_step = np.log(BACKGROUND_GRID[1] - BACKGROUND_GRID[0])
    return float(log_sum_exp(terms, 0) + log_step + priors.likelihood.constant)


def _compute_loglik(
    likelihood: Likelihood, table: CurveTable, log_bmds: np.ndarray, backgrounds: np.ndarray
) -> np.ndarray:
    """(BMD, point), less the constant. One array holds each step's result in turn."""
    rows, counts = likelihood.response.patterns, likelihood.counts
    events, failures = counts[:, ~rows.control].astype(np.float32)
    values = table.interpolate(rows.offset[~rows.control] - log_bmds)
    loglik = failures @ values.reshape(len(values), -1)
    np.subtract(1, np.exp(values, out=values), out=values)
    values *= (1 - backgrounds).astype(np.float32)
    values += backgrounds.astype(np.float32) + MIN_RISK
    loglik += events @ np.log(values, out=values).reshape(len(values), -1)
    control_events, all_failures = counts[0, rows.control].sum(), counts[1].sum()
    background_terms = control_events * np.log(backgrounds) + all_failures * np.log1p(-backgrounds)
    return loglik.reshape(values.shape[1:]) + background_terms.astype(np.float32)


def _is_tabulated(priors: Priors, curve: str) -> bool:
    likelihood, rows = priors.likelihood, priors.likelihood.response.patterns
    return bool(
        isinstance(priors, CurvePriors)
        and likelihood.binomial
        and not (priors.given or priors.size)
        and len(priors.marginals) - 1 in KOROBOV_MULTIPLIERS
        and likelihood.counts.shape[1] <= MAX_DOSE_COUNT
        and likelihood.counts.sum() <= MAX_TOTAL_TRIALS
        and np.ptp(rows.offset[~rows.control]) <= MAX_LOG_DOSE_RANGE
        and [*priors.marginals.items()][1:]
        == [*build_reference_specification(curve).priors.marginals.items()][1:]
    )
