"""The likelihood confidence region: the parameter values that a likelihood-ratio test accepts.

Profile limits are the smallest and the largest value of a quantity over this region. A search from
the maximum alone finds them only if the region is close to an ellipsoid. Otherwise the searches
also start from a sample of the region.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import ConvergenceError
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.mle.curve_search import is_small_curve
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.search import build_objective, get_plain_counts
from bayes_links.numerics.optimiser import Objective, Scoring
from bayes_links.numerics.stable import zero_nonfinite

SMOOTH_TOLERANCE, ROUGH_TOLERANCE = 2e-6, 1e-3
"""Of a limit, in standard errors. A maximum on a bound or a kink is found less precisely."""
SAMPLING_ROUNDS, MAX_ROUND_SIZE, MIN_ROUND_SIZE = 8, 256, 8
"""A round is one batch of the likelihood. A smaller one than the last number would find nothing."""
EXPLORATION_ERROR, EXPLORATION_POINT_COUNT = 0.01, 8
"""The error in log-likelihood allowed while starts are sought. It is measured at
`EXPLORATION_POINT_COUNT` points."""
SAMPLING_BUDGET = 200_000
"""Link evaluations times parameters in one round, which bounds the time on large data."""


@dataclass(frozen=True)
class Region:
    """The points at which `compute_root` is below `z`, in internal coordinates."""

    likelihood: Likelihood
    objective: Objective
    max_loglik: float
    z: float
    tolerance: float
    maxima: np.ndarray
    """The local maxima inside the region. They are finite even under separation."""
    sample: np.ndarray
    """Further points inside the region."""
    restarts: np.ndarray
    """As `Estimate.restarts`."""
    refinable: bool = False
    counts: np.ndarray | None = None
    """If given, `objective` is the plain log-likelihood of these."""

    @cached_property
    def is_small_curve(self) -> bool:
        return self.counts is not None and is_small_curve(self.likelihood)

    @property
    def is_convex(self) -> bool:
        """Whether the region needs no sample, being close to an ellipsoid around one maximum."""
        return (
            self.tolerance == SMOOTH_TOLERANCE
            and self.likelihood.geometry.unimodal
            and not len(self.sample)
        )

    @cached_property
    def exploratory(self) -> Self:
        """Under a cheaper quadrature, for searches whose results are then checked in this
        region."""
        likelihood, points = self.likelihood, np.r_[self.maxima, self.sample]
        if self.counts is None or likelihood.laplace or not (integrator := likelihood.integrator):
            return self
        coarse = replace(likelihood, integrator=replace(integrator, rejected_rules=()))
        indices = np.linspace(0, len(points) - 1, EXPLORATION_POINT_COUNT).astype(int)
        with suppress(ConvergenceError):
            coarse = coarse.select_quadrature(points[indices], EXPLORATION_ERROR)
        if coarse.cost >= likelihood.cost:
            return self
        return replace(self, likelihood=coarse, objective=build_objective(coarse, self.counts))

    @property
    def min_loglik(self) -> float:
        return self.max_loglik - self.z**2 / 2

    def compute_root(self, loglik: np.ndarray) -> np.ndarray:
        """The square root of the likelihood-ratio statistic."""
        return np.sqrt(2 * np.maximum(self.max_loglik - np.fmax(loglik, -np.inf), 0.0))

    def evaluate_root(self, points: np.ndarray) -> np.ndarray:
        with ignore_float_errors():
            if self.counts is not None:
                return self.compute_root(self.likelihood.compute_loglik(points, self.counts))
            return self.compute_root(self.objective(points, np.arange(len(points)))[0])

    def with_points(self, points: np.ndarray) -> Self:
        """With those of `points` that lie inside the region added to its sample."""
        return replace(self, sample=np.r_[self.sample, points[self.evaluate_root(points) < self.z]])


def refine_quadrature(region: Region, points: np.ndarray) -> Region | None:
    """The region under a finer quadrature, if the one that suits the maximum is inaccurate at these
    points, as it is where an SD is several times as large."""
    finer = region.likelihood
    if region.refinable:
        with suppress(ConvergenceError):  # No rule is accurate there, so the limit stays rough.
            finer = finer.select_quadrature(points, 2 * ROUGH_TOLERANCE, keep_current=True)
    if finer is region.likelihood:
        return None
    objective, empty = build_objective(finer, finer.counts), region.sample[:0]
    refined = replace(
        region,
        likelihood=finer,
        objective=objective,
        sample=empty,
        refinable=False,
        counts=finer.counts,
    )
    return refined.with_points(region.sample) if len(region.sample) else refined


def regularise_information(information: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The information, with enough added that no standard error far exceeds its coordinate."""
    ridge = 0.1 / (1 + np.abs(points[..., None, :])) ** 2 + 1e-12 * np.abs(information)
    return information + np.eye(points.shape[-1]) * ridge


def build_likelihood_region(fit: Estimate, z: float, round_count: int = SAMPLING_ROUNDS) -> Region:
    likelihood, (objective, maxima) = fit.likelihood, fit.restore_separated_rows()
    smooth = likelihood.geometry.unimodal or likelihood.geometry.expected_information
    exact = fit.status == "converged" or (
        likelihood.geometry.concave and not likelihood.layout.auxiliary
    )
    tolerance = SMOOTH_TOLERANCE if smooth and exact and not fit.kinked else ROUGH_TOLERANCE
    best = float(fit.maxima.values[0])
    if fit.status == "separated" and abs(best) < 1e-6:
        # Under complete separation the likelihood is an exact tail probability. The chi-squared
        # limit would reject values that give the data a probability of 14%.
        z = max(z, float(np.sqrt(-2 * log_ndtr(-z))))
    region = Region(
        likelihood,
        objective,
        best,
        z,
        tolerance,
        maxima,
        maxima[:0],
        fit.restarts,
        fit.refinable,
        get_plain_counts(objective),
    )
    if len(maxima) > 1:
        region = replace(region, maxima=maxima[region.evaluate_root(maxima) < z])
    return (
        region
        if fit.status == "converged" and likelihood.geometry.unimodal
        else sample_region(region, round_count)
    )


def build_wald_region(fit: Estimate, z: float) -> Region:
    """The ellipsoid of the Wald test. The range of a ratio over it is Fieller's interval."""
    information = fit.information + 1e12 * np.diag(fit.fixed_mask)

    def objective(points: np.ndarray, problem_indices: np.ndarray) -> Scoring:
        score = (fit.point - points) @ information
        value = np.vecdot(score, points - fit.point) / 2
        return value, score, np.tile(information, (len(points), 1, 1))

    point, none = fit.point[None], np.empty((0, len(fit.point)))
    return Region(fit.likelihood, objective, 0.0, z, SMOOTH_TOLERANCE, point, none, none)


@ignore_float_errors()
def sample_region(region: Region, round_count: int = SAMPLING_ROUNDS) -> Region:
    """A population of points spreads through the region by normal steps, by the differences
    between its members, and by making the curve steeper or flatter."""
    likelihood, maxima, rng = region.likelihood, region.maxima, np.random.default_rng(0)
    size = maxima.shape[1]
    count = min(SAMPLING_BUDGET // (likelihood.cost * size), MAX_ROUND_SIZE)
    if count < MIN_ROUND_SIZE or len(region.sample):
        return region
    information = zero_nonfinite(region.objective(maxima[:1], np.zeros(1, dtype=int))[2][0])
    curvature, axes = np.linalg.eigh(regularise_information(information, maxima[0]))
    factor = (axes / np.sqrt(np.abs(curvature) * size)).T * region.z
    for _ in range(round_count):
        population = np.r_[maxima, region.sample[-count:]]
        base, first, second = population[rng.integers(len(population), size=(3, count))]
        move, length = rng.integers(3, size=(count, 1)), np.exp(rng.uniform(-2, 1, (count, 1)))
        normal = rng.standard_normal((count, size)) @ factor
        points = base + length * np.where(move == 0, first - second + normal / 10, normal)
        rescaled = np.c_[
            base[:, : likelihood.layout.coefficient_count] * length,
            base[:, likelihood.layout.coefficient_count :],
        ]
        region = region.with_points(
            np.clip(np.where(move == 2, rescaled + normal / 10, points), *likelihood.layout.bounds)
        )
    return region
