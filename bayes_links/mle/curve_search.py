"""The search for the maximum of a monotone curve, by Newton's method from all starts at once."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.estimator import Function
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.starts import build_starts
from bayes_links.mle.search import (
    LOGLIK_TOLERANCE,
    MAX_LOGLIK_DEFICIT,
    build_objective,
    find_near_bounds,
    fix_on_bounds,
)
from bayes_links.numerics.differences import compute_hessian
from bayes_links.numerics.optimiser import NO_PHASES, Maxima, Scoring, maximise
from bayes_links.numerics.stable import zero_nonfinite

RIDGE_VARIANCE = 1e3
"""Of a standardised coordinate. Above it, the likelihood is flat in some direction."""
MAX_ALIGNED_PATTERNS = 20
NEWTON_STEP, MAX_NEWTON_COST = 2e-5, 400
"""`MAX_NEWTON_COST` is of covariate patterns times squared parameters."""


def has_fast_curve_search(likelihood: Likelihood) -> bool:
    response = likelihood.response
    is_pooled = (
        isinstance(response, BetaBinomial)
        and response.has_small_litters
        and not likelihood.integrator
    )
    return is_small_curve(likelihood) or bool(is_pooled and response.design.terms.columns.dose)


def is_small_curve(likelihood: Likelihood) -> bool:
    """Whether a smooth likelihood is so cheap that a Hessian by differences costs no more than a
    score. A background must also be large beside `NEWTON_STEP`, unless it is 0."""
    binomial, size = likelihood.binomial, len(likelihood.layout.names)
    return bool(
        binomial
        and binomial.design.terms.columns.dose
        and binomial.curve.asymptotes
        and likelihood.cost * size**2 <= MAX_NEWTON_COST
        and binomial.counts.sum() <= 0.1 / NEWTON_STEP
    )


@ignore_float_errors()
def compute_newton_score(
    likelihood: Likelihood,
    counts: np.ndarray,
    points: np.ndarray,
    bounds: Iterable[np.ndarray],
    to_internal: Function = np.asarray,
) -> Scoring:
    """With the observed information, in any coordinates. Differences stay inside the `bounds`."""

    def compute_loglik(x: np.ndarray) -> np.ndarray:
        return likelihood.compute_loglik(to_internal(x).reshape(-1, x.shape[-1]), counts).reshape(
            x.shape[:-1]
        )

    value, score, hessian = compute_hessian(compute_loglik, points, NEWTON_STEP, *bounds)
    return np.fmax(value, -np.inf), zero_nonfinite(score), zero_nonfinite(-hessian)


def find_curve_maxima(likelihood: Likelihood, counts: np.ndarray) -> Maxima:
    """As `find_maxima`, for a monotone curve whose information is close to the observed one."""
    starts, bounds = build_starts(likelihood, wide=True), likelihood.layout.bounds
    optimise = partial(maximise, build_objective(likelihood, counts), phases=(12, 12))
    if is_small_curve(likelihood):
        optimise = partial(
            maximise,
            lambda points, _: compute_newton_score(likelihood, counts, points, bounds),
            tolerance=1e-9,
            phases=NO_PHASES,
        )
    rough = optimise(starts, *bounds, tolerance=1e-3, steps=5).select_distinct(
        12, min_distance=0.05
    )
    starts = rough.points[rough.values >= rough.values[0] - MAX_LOGLIK_DEFICIT]
    found = optimise(starts, *bounds, competing=True, steps=10).select_distinct(6)
    found = _resolve_ties(likelihood, optimise, found, *bounds)
    if not found.converged[0]:
        found = optimise(found.points, *bounds, competing=True).select_distinct(6)
        found = _resolve_ties(likelihood, optimise, found, *bounds)
    values, _, information = likelihood.compute_score(found.points, counts)
    return replace(found, values=values, information=information)


@ignore_float_errors()
def _align_intercepts(likelihood: Likelihood, starts: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Each start with the intercept that keeps one pattern's standardised predictor as it is at
    `point`, for the pattern that then fits best."""
    response = cast(CurveResponse, likelihood.response)
    rows = response.patterns[np.flatnonzero(~response.patterns.control)[:MAX_ALIGNED_PATTERNS]]
    state, (eta,) = response.compute_predictors(np.r_[point[None], starts], rows)
    predictors = (eta - state.location) / state.scale
    candidates = np.repeat(starts[:, None], len(rows), axis=1)
    candidates[..., 0] += zero_nonfinite(predictors[0] - predictors[1:])
    values = likelihood.compute_loglik(candidates.reshape(-1, len(point))).reshape(len(starts), -1)
    return candidates[np.arange(len(starts)), np.fmax(values, -np.inf).argmax(axis=1)]


def _resolve_ties(
    likelihood: Likelihood,
    optimise: Callable[..., Maxima],
    found: Maxima,
    lower: np.ndarray,
    upper: np.ndarray,
) -> Maxima:
    """Of equally good curves, one with as many parameters on a bound as can be had in turn: the
    last parameter first, and its upper bound first. A plateau that the data do not need is then
    1."""
    threshold, lower, upper = found.values[0] - LOGLIK_TOLERANCE, lower.copy(), upper.copy()
    while (is_near := find_near_bounds(found, lower, upper, RIDGE_VARIANCE)).any():
        index, side = np.nonzero(is_near.T[::-1])
        index = len(lower) - 1 - index
        values = np.array([upper, lower])[side, index]
        is_fixed, values = np.eye(len(lower), dtype=bool)[index], values[:, None]
        starts = _align_intercepts(
            likelihood, np.where(is_fixed, values, found.points[0]), found.points[0]
        )
        tried = fix_on_bounds(optimise, starts, is_fixed, values, lower, upper)
        threshold = max(threshold, tried.values.max() - LOGLIK_TOLERANCE)
        if not len(tied := np.flatnonzero(tried.values >= threshold)):
            break
        lower[index[tied[0]]] = upper[index[tied[0]]] = values[tied[0], 0]
        found = tried[tied[:1]] + found
    return found
