"""Delta and Fieller limits of implicit quantities, for one fit or for a batch of fits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.estimator import ImplicitQuantity
from bayes_links.mle.confidence_intervals import ProfileProblem, find_interval_endpoints
from bayes_links.mle.constrained import Constraint
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.region import SMOOTH_TOLERANCE
from bayes_links.numerics.differences import compute_value_and_jacobian


@dataclass(frozen=True)
class NormalApproximation:
    """One estimate for all the elements of a quantity, or one for each."""

    points: np.ndarray
    covariances: np.ndarray

    @classmethod
    def from_estimate(cls, fit: Estimate) -> Self:
        return cls(fit.point[None], fit.covariance[None])

    def select_points(self, index: np.ndarray) -> np.ndarray:
        return self.points[index % len(self.points)]

    def compute_errors(self, gradients: np.ndarray, index: np.ndarray) -> np.ndarray:
        covariances = self.covariances[index % len(self.points)]
        return np.sqrt(np.vecdot(gradients, np.matvec(covariances, gradients)))


def linearise_residual(
    normal: NormalApproximation, problem: ProfileProblem, values: np.ndarray, index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The residual of each trial value at its estimate, and its gradient in the parameters."""
    residual, batch = problem.constrain(values, index).residual, np.arange(len(values))
    return compute_value_and_jacobian(lambda x: residual(x, batch), normal.select_points(index))


@ignore_float_errors()
def compute_wald_statistic(
    normal: NormalApproximation, problem: ProfileProblem, values: np.ndarray, index: np.ndarray
) -> np.ndarray:
    """How many of its own standard errors each residual is from zero."""
    residuals, gradients = linearise_residual(normal, problem, values, index)
    return np.abs(residuals) / normal.compute_errors(gradients, index)


@ignore_float_errors()
def compute_implicit_errors(
    normal: NormalApproximation, problem: ProfileProblem, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The delta-method errors of the roots at `values`, and the gradients of their residuals."""
    index, step = np.arange(len(values)), 1e-6 * (problem.scale + 1e-3 * np.abs(values))
    below, above = np.clip([values - step, values + step], *problem.ends)
    points = normal.select_points(index)
    residual = problem.constrain(np.r_[below, above], np.tile(index, 2)).residual
    lower, upper = residual(np.tile(points, (2, 1)), np.arange(2 * len(index))).reshape(2, -1)
    gradients = linearise_residual(normal, problem, values, index)[1]
    return normal.compute_errors(gradients, index) / np.abs(
        (upper - lower) / (above - below)
    ), gradients


def scale_to_errors(problem: ProfileProblem, errors: np.ndarray) -> ProfileProblem:
    """`problem.scale` is the width of the observed range, and bounds the result's."""
    width = problem.scale
    return replace(problem, scale=np.fmin(np.where(errors > 0, errors, width / 10), width))


def compute_wald_limits(estimates: np.ndarray, errors: np.ndarray, z: float) -> np.ndarray:
    return estimates + z * errors * np.array([[-1.0], [1.0]])


def find_fieller_limits(
    normal: NormalApproximation, problem: ProfileProblem, estimates: np.ndarray, z: float
) -> np.ndarray:
    """(side, element): the values at which the Wald statistic of the residual is `z`."""
    index = np.tile(np.arange(len(estimates)), 2)

    def compute_statistic(trial: np.ndarray, active: np.ndarray) -> np.ndarray:
        return compute_wald_statistic(normal, problem, trial, index[active])

    start, end = estimates[index], problem.ends.ravel()
    # If the slope is not significant, the test accepts both ends and rejects a middle range.
    accepted = np.isfinite(start) & (compute_statistic(end, np.arange(len(end))) < z)
    start, root = np.where(accepted, end, start), np.zeros(len(start))
    limits = find_interval_endpoints(
        compute_statistic, problem, index, start, root, end, z, SMOOTH_TOLERANCE
    )
    return extend_to_infinity(limits.reshape(2, -1), problem.ends)


def summarise_fieller_batch(
    normal: NormalApproximation, quantity: ImplicitQuantity, widths: np.ndarray, z: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a quantity of one element and many regular fits, whose observed ranges have these
    `widths`: each fit's root, its error and its limits."""
    problem = ProfileProblem(
        lambda points: quantity.find_crossings(points, 0).u,
        lambda u, index: Constraint(quantity.build_residual(u, 0 * index)),
        np.repeat(quantity.axis.ends[:, None], len(widths), axis=1),
        widths,
    )
    is_finite = np.isfinite(u := problem.evaluate(normal.points))
    errors = compute_implicit_errors(normal, problem, np.where(is_finite, u, quantity.axis.low))[0]
    u, errors = np.where(is_finite, [u, errors], np.nan)
    return u, errors, find_fieller_limits(normal, scale_to_errors(problem, errors), u, z)


def extend_to_infinity(limits: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.select([limits <= ends[0], limits >= ends[1]], [-np.inf, np.inf], limits)
