"""The search for the highest maximum of a likelihood that may have several."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize

from bayes_links.likelihood.effects.rules import EXACT_RULE
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.starts import build_starts, shrink_to_feasible
from bayes_links.mle.singular_covariance import restart_from_singular_covariance
from bayes_links.numerics.optimiser import (
    NO_PHASES,
    SECANT_PHASES,
    Maxima,
    Objective,
    Scoring,
    maximise,
)
from bayes_links.parameters import Role

MAX_LOGLIK_DEFICIT = 10.0
"""A start this far behind after its first steps can matter to no estimate and no limit."""
LOGLIK_TOLERANCE = 1e-6
"""A bound whose log-likelihood is this close to the best is where the maximum lies."""


def build_objective(likelihood: Likelihood, counts: np.ndarray) -> Objective:
    return partial(_score_points, likelihood, counts)


def get_plain_counts(objective: Objective) -> np.ndarray | None:
    """Those of an objective from `build_objective`, which has no penalty."""
    return (
        objective.args[1]
        if isinstance(objective, partial) and objective.func is _score_points
        else None
    )


def _score_points(
    likelihood: Likelihood, counts: np.ndarray, points: np.ndarray, problem_indices: np.ndarray
) -> Scoring:
    return likelihood.compute_score(points, counts)


def find_maxima(likelihood: Likelihood, objective: Objective) -> Maxima:
    """The distinct maxima inside the parameters' ranges, best first."""
    if not likelihood.integrator and (subsample := likelihood.response.subsample_rows()):
        smaller = Likelihood(subsample)
        starts = find_maxima(smaller, build_objective(smaller, smaller.counts)).points[:3]
        if (
            np.abs(starts[0]).max() < 15 or not likelihood.geometry.unimodal
        ):  # Else separated by chance.
            return refine_maxima(likelihood, objective, shrink_to_feasible(likelihood, starts))
    starts, (lower, upper) = build_starts(likelihood, wide=True), likelihood.layout.bounds
    fixed_mask = likelihood.layout.build_mask(lambda parameter: parameter.start is None)
    if likelihood.geometry.ordered_starts:
        fixed_values = np.where(fixed_mask, starts, lower), np.where(fixed_mask, starts, upper)
        profile = maximise(objective, starts, *fixed_values, tolerance=0.3, steps=8)
        padded = np.r_[-np.inf, profile.values, -np.inf]
        starts = profile.points[profile.values >= np.maximum(padded[:-2], padded[2:])]
    elif likelihood.layout.auxiliary and len(starts) > 2:
        # First fit the rest at each shape, which maps the profile likelihood.
        costly = likelihood.depth > 1
        if costly:  # One fit gives coefficients that suit every shape well enough to rank them.
            first = starts[likelihood.compute_loglik(starts).argmax()][None]
            fixed_values = np.where(fixed_mask, first, lower), np.where(fixed_mask, first, upper)
            shared = maximise(objective, first, *fixed_values, tolerance=1e-2, steps=8).points
            starts = np.unique(np.where(fixed_mask, starts, shared), axis=0)
            starts = starts[np.argsort(-likelihood.compute_loglik(starts))[:4]]
        fixed_values = np.where(fixed_mask, starts, lower), np.where(fixed_mask, starts, upper)
        mapped = maximise(
            objective, starts, *fixed_values, tolerance=1e-3, steps=3 if costly else 8
        )
        rough = maximise(objective, mapped.points, lower, upper, tolerance=1e-4, steps=8)
        rough = rough.select_distinct(2 if costly else 12, min_distance=0.05)
        starts = rough.points[rough.values >= rough.values[0] - MAX_LOGLIK_DEFICIT]
    return refine_maxima(likelihood, objective, starts)


def configure_optimiser(
    likelihood: Likelihood, objective: Objective, *, is_costly: bool = False
) -> Callable[..., Maxima]:
    """`maximise`, with the settings that suit this likelihood. `is_costly` says that the objective
    takes far longer than the likelihood's `cost` implies."""
    # Differencing a score that is itself a difference is worth it only while calls are cheap.
    cheap = not is_costly and likelihood.cost * len(likelihood.layout.names) ** 2 < 10_000
    phases = (
        (8, 16) if likelihood.geometry.expected_information else (0, 10) if cheap else SECANT_PHASES
    )
    if likelihood.laplace:
        phases = (3, 3)
    if likelihood.find_linear_system(likelihood.counts):
        phases = NO_PHASES
    if likelihood.geometry.ordered_starts and likelihood.geometry.expected_information:
        phases = (1, 1)  # The start is close, but the information leaves out the cross terms.
    return partial(maximise, objective, tolerance=likelihood.precision, phases=phases)


def refine_maxima(likelihood: Likelihood, objective: Objective, starts: np.ndarray) -> Maxima:
    optimise, (lower, upper) = configure_optimiser(likelihood, objective), likelihood.layout.bounds
    found = optimise(starts, lower, upper, competing=True).select_distinct(6)
    if likelihood.integrator:
        found = restart_from_singular_covariance(likelihood, optimise, found)
    if not found.converged[0] and likelihood.rule == EXACT_RULE:  # A tiny sigma magnifies rounding.
        found = optimise(found.points[:1], lower, upper, tolerance=1e-4)
    if not found.converged[0] and np.isfinite(found.values[0]) and likelihood.depth == 1:
        found = (
            _maximise_on_ridge(objective, found.points[0], lower, upper) + found
        ).select_distinct(6)
    if len(likelihood.layout.select_names(Role.THRESHOLD)) == len(
        likelihood.layout.auxiliary
    ):  # Thresholds part only under separation.
        return found
    return _prefer_bounds(optimise, found, lower, upper)


def _maximise_on_ridge(
    objective: Objective, start: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> Maxima:
    """Where a row lies on a boundary of the link's support, the likelihood has a ridge, on which
    gradients mislead."""
    result = minimize(
        lambda x: -np.nan_to_num(objective(x[None], np.zeros(1, dtype=int))[0][0], nan=-1e300),
        start,
        method="Nelder-Mead",
        bounds=list(zip(lower, upper, strict=True)),
        options={"xatol": 1e-7, "fatol": 1e-8, "adaptive": True, "maxfev": 250 * len(start)},
    )
    value, _, information = objective(result.x[None], np.zeros(1, dtype=int))
    return Maxima(result.x[None], value, np.array([result.success]), information)


def find_near_bounds(
    found: Maxima, lower: np.ndarray, upper: np.ndarray, max_variance: float = np.inf
) -> np.ndarray:
    """(upper or lower, coordinate): the bounds within about a standard error of an inner
    coordinate. All count if any variance exceeds `max_variance`, since a ridge can turn a
    corner."""
    best, information = found.points[0], found.information[0]
    variance = np.linalg.inv(information + 1e-10 * (1 + information) * np.eye(len(best))).diagonal()
    is_near = np.abs([upper, lower] - best) < 0.01 + np.sqrt(np.abs(variance))
    is_near |= np.abs(variance).max() > max_variance
    return is_near & np.isfinite([upper, lower]) & (lower < best) & (best < upper)


def fix_on_bounds(
    optimise: Callable[..., Maxima],
    start: np.ndarray,
    is_fixed: np.ndarray,
    values: np.ndarray,
    *bounds: np.ndarray,
) -> Maxima:
    """For each row of `is_fixed`, the maximum with those coordinates at their `values`."""
    return optimise(*(np.where(is_fixed, values, own) for own in (start, *bounds)), steps=25)


def _prefer_bounds(
    optimise: Callable[..., Maxima], found: Maxima, lower: np.ndarray, upper: np.ndarray
) -> Maxima:
    """A search towards a limit stalls once the likelihood is flat, so try the nearer bounds
    outright."""
    best = found.points[0]
    if not (is_near := find_near_bounds(found, lower, upper).any(axis=0)).any():
        return found
    nearer = np.where(upper - best < best - lower, upper, lower)
    tried = fix_on_bounds(
        optimise, best, np.eye(len(best), dtype=bool)[is_near], nearer, lower, upper
    ).select_distinct(1)
    return tried + found if tried.values[0] >= found.values[0] - LOGLIK_TOLERANCE else found
