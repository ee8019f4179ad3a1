"""The highest likelihood at which a quantity has a given value."""

from dataclasses import dataclass

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.estimator import Residual
from bayes_links.mle.region import Region, regularise_information
from bayes_links.mle.search import configure_optimiser
from bayes_links.numerics.differences import DEFAULT_STEP, compute_value_and_jacobian
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import Role

PENALTY_WEIGHT = 1e4
"""Of a squared residual, measured in its own standard errors."""
SLACK_WEIGHT = 1e7
"""Of a squared negative slack, in standardised units of the predictor."""
MAX_PENALTY_ROUNDS, PENALTY_GROWTH, MAX_PROJECTION_STEPS = 4, 100.0, 6
"""The rounds take the weight to 1e10, beyond which the information is numerically singular."""


@dataclass(frozen=True)
class Constraint:
    """For each problem of a batch, `residual` must be zero and any `slack` not negative."""

    residual: Residual
    slack: Residual | None = None
    is_linear_in_intercept: bool = False
    """Whether the first coordinate alone can always meet it, in one Newton step."""


@ignore_float_errors()
def find_constrained_maxima(
    region: Region, constraint: Constraint, starts: np.ndarray, *, quick: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The highest log-likelihood under each problem's constraint, and where it is reached.

    A quadratic penalty holds the residual near zero. The result is then projected on to the
    constraint and evaluated there, so that it is never above the true maximum. Where the projection
    loses more than the penalty predicts, the search is repeated with a larger weight. A `quick`
    search only finds starts for others.
    """
    region = region.exploratory if quick else region
    if constraint.is_linear_in_intercept:
        return _maximise_without_intercept(region, constraint.residual, starts, quick)
    values, points = np.full(len(starts), -np.inf), starts.copy()
    active, current = np.arange(len(starts)), starts
    weights = np.zeros(len(starts))
    for _ in range(1 if quick else MAX_PENALTY_ROUNDS):
        _, gradient, direction = _find_descent(region, constraint, current, active)
        variance = np.maximum(np.vecdot(gradient, direction), 1e-300)
        weights[active] = np.maximum(PENALTY_WEIGHT / variance, PENALTY_GROWTH * weights[active])
        current, penalised = _maximise_penalised(
            region, constraint, current, active, weights, quick
        )
        penalty = weights[active] * constraint.residual(current, active) ** 2 / 2
        # The penalty's gradient is the Lagrange multiplier, which gives the first-order loss.
        predicted = penalised - penalty
        if region.is_convex and np.all(penalty < 1e-2):
            values[active], points[active] = predicted, current
            break
        projected, feasible = _project_points(region, constraint, current, active)
        verified = np.where(feasible, region.objective(projected, active)[0], -np.inf)
        if constraint.slack:
            verified -= SLACK_WEIGHT * np.minimum(constraint.slack(projected, active), 0.0) ** 2
        if (
            region.likelihood.geometry.bounded
        ):  # The projection can cross the end of the link's support.
            close = np.abs(projected - current).max(axis=1) < 1e-2
            crossed = feasible & close & ~np.isfinite(verified) & (penalty < 1e-2)
            verified[crossed], projected[crossed] = predicted[crossed], current[crossed]
        better = verified > values[active]
        values[active[better]], points[active[better]] = verified[better], projected[better]
        expected, found = region.compute_root(predicted), region.compute_root(verified)
        # Only a value that may be accepted, and is not clearly so, needs an accurate statistic.
        repeat = (expected < 1.05 * region.z) & (found > 0.9 * region.z)
        max_error = np.maximum(10 * region.tolerance, 0.03 * np.abs(expected - region.z))
        repeat &= ~(np.abs(found - expected) < max_error)
        if not repeat.any():
            break
        active, current = active[repeat], current[repeat]
    return values, points


def _maximise_without_intercept(
    region: Region, residual: Residual, starts: np.ndarray, quick: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The constraint gives the intercept, and the other coordinates have only their bounds."""

    def solve(others: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.insert(others, 0, 0.0, axis=1)
        value, gradient = _linearise_residual(residual, points, indices)
        points[:, 0] = -value / gradient[:, 0]
        return points, zero_nonfinite(-gradient[:, 1:] / gradient[:, :1])

    def objective(others: np.ndarray, indices: np.ndarray) -> Scoring:
        points, slopes = solve(others, indices)
        value, score, information = region.objective(zero_nonfinite(points), indices)
        jacobian = np.insert(
            np.tile(np.eye(others.shape[1]), (len(others), 1, 1)), 0, slopes, axis=1
        )
        value = np.where(np.isfinite(points[:, 0]), value, -np.inf)
        return value, np.vecmat(score, jacobian), jacobian.mT @ information @ jacobian

    indices, others = np.arange(len(starts)), starts[:, 1:]
    if others.size:
        bounds = (bound[1:] for bound in region.likelihood.layout.bounds)
        optimise = configure_optimiser(region.likelihood, objective)
        found = optimise(
            others, *bounds, tolerance=region.tolerance / 20, steps=12 if quick else 60
        )
        values, others = found.values, found.points
    else:
        values = objective(others, indices)[0]
    return values, np.where(np.isfinite(values)[:, None], solve(others, indices)[0], starts)


def _linearise_residual(
    function: Residual, points: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values and gradients. The step grows with the coordinate, which is very large for a nearly
    vertical curve."""
    step = DEFAULT_STEP * (1 + np.abs(points) / 100)
    values, gradient = compute_value_and_jacobian(lambda x: function(x, indices), points, step)
    return values, zero_nonfinite(gradient)


def _find_descent(
    region: Region, constraint: Constraint, points: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residual, its gradient, and the direction that changes it at least cost in likelihood."""
    residual, gradient = _linearise_residual(constraint.residual, points, indices)
    information = regularise_information(
        zero_nonfinite(region.objective(points, indices)[2]), points
    )
    return (
        residual,
        gradient,
        np.matvec(np.linalg.pinv(information, 1e-18, hermitian=True), gradient),
    )


def _project_points(
    region: Region, constraint: Constraint, points: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Newton steps to a zero residual, and whether they converged. A coordinate that is on a
    bound, or that a step would take past one, is not moved."""
    lower, upper = region.likelihood.layout.bounds
    residual, gradient, direction = _find_descent(region, constraint, points, indices)
    target = points - direction * (residual / np.vecdot(gradient, direction))[:, None]
    direction *= (lower < np.fmin(points, target)) & (np.fmax(points, target) < upper)
    direction = zero_nonfinite(direction / np.vecdot(gradient, direction)[:, None])
    rounding = 1e-10 * np.vecdot(np.abs(gradient), 1 + np.abs(points))
    tolerance = zero_nonfinite(1e-3 * np.abs(residual) + rounding)
    for _ in range(MAX_PROJECTION_STEPS):
        points = np.clip(points - direction * zero_nonfinite(residual)[:, None], lower, upper)
        residual = constraint.residual(points, indices)
        if (converged := np.abs(residual) <= tolerance).all():
            break
    return points, converged


def _maximise_penalised(
    region: Region,
    constraint: Constraint,
    starts: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    quick: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The maxima of the penalised log-likelihood, and its values there."""
    likelihood, slack = region.likelihood, constraint.slack
    lower, upper = likelihood.layout.bounds
    is_corrected = ~likelihood.layout.build_mask(lambda own: own.role is not Role.VARIANCE)
    needs_correction = not region.is_convex or bool(likelihood.layout.auxiliary)
    information_matrices = np.empty((*starts.shape, starts.shape[1]))

    def objective(points: np.ndarray, batch_indices: np.ndarray) -> Scoring:
        problem_indices = indices[batch_indices]
        value, score, information = region.objective(points, problem_indices)
        if needs_correction:
            is_usable = np.isfinite(value)
            regularised = regularise_information(zero_nonfinite(information), points)
            information_matrices[batch_indices[is_usable]] = regularised[is_usable]
        terms = [
            (
                *_linearise_residual(constraint.residual, points, problem_indices),
                weights[problem_indices],
            )
        ]
        if slack:
            margin, gradient = _linearise_residual(slack, points, problem_indices)
            terms.append((np.minimum(margin, 0.0), gradient, SLACK_WEIGHT * (margin < 0)))
        for residual, gradient, weight in terms:
            weighted = weight[:, None] * gradient
            value = value - weight * residual**2 / 2
            score = score - weighted * zero_nonfinite(residual)[:, None]
            information = information + weighted[:, :, None] * gradient[:, None, :]
        return value, score, information

    def correct_step(x: np.ndarray, trial: np.ndarray, batch_indices: np.ndarray) -> np.ndarray:
        """The constraint curves away from a straight step. The coefficients and variances are
        corrected for that."""
        problem_indices = np.tile(indices[batch_indices], 2)
        values, gradients = _linearise_residual(
            constraint.residual, np.r_[x, trial], problem_indices
        )
        (before, after), (start_gradient, trial_gradient) = (
            values.reshape(2, -1),
            gradients.reshape(2, *x.shape),
        )
        drift = after - before - np.vecdot(start_gradient, trial - x)
        is_free = is_corrected & (lower < trial) & (trial < upper)
        metric = np.where(
            is_free[:, None] & is_free[..., None],
            information_matrices[batch_indices],
            np.eye(len(lower)),
        )
        direction = np.matvec(
            np.linalg.pinv(metric, 1e-18, hermitian=True), trial_gradient * is_free
        )
        shift = zero_nonfinite(direction * (drift / np.vecdot(direction, trial_gradient))[:, None])
        short = np.linalg.norm(shift, axis=1) < np.linalg.norm(trial - x, axis=1)
        return trial - shift * short[:, None]

    # With groups, a constraint on the population's curve takes quadratures of its own.
    found = configure_optimiser(likelihood, objective, is_costly=bool(likelihood.integrator))(
        starts,
        lower,
        upper,
        correct_step=correct_step if needs_correction else None,
        tolerance=region.tolerance / 20,
        steps=30 if quick else 120,
        threshold=region.min_loglik,
    )
    return found.points, found.values
