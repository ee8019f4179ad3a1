"""Restarting a search that ended at a singular covariance of the group effects.

At an SD of 0 its correlations have no effect, and with the wrong sign they make that a local
maximum. A few groups can also give one maximum with small SDs, and a higher one with large SDs.
"""

from collections.abc import Callable

import numpy as np

from bayes_links.likelihood.effects.rules import EXACT_RULE
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.numerics.optimiser import Maxima

SMALL_SD, MAX_REGULAR_CORRELATION = 0.02, 0.99
RESTARTS = np.array([[0.2, 0.0], [0.2, -0.9], [0.2, 0.9], [3.0, 0.0], [3.0, -0.9]])
"""Each row is the minimum SD, in standardised units, and the value of every correlation."""
MAX_GROUP_COUNT_FOR_ALL_RESTARTS = 50
"""With more groups, only the first of `RESTARTS` is tried."""


def restart_from_singular_covariance(
    likelihood: Likelihood, optimise: Callable[..., Maxima], found: Maxima
) -> Maxima:
    """`found`, with the maxima from restarts if its best point is singular."""
    terms, (lower, upper) = likelihood.require_integrator().effects.terms, likelihood.layout.bounds
    names, best = likelihood.layout.names, found.points[0]
    is_sd = np.isin(names, [name for term in terms for name in term.sds])
    is_correlation = np.isin(names, [name for term in terms for name in term.correlations.values()])
    is_singular = (is_sd & (best < SMALL_SD)) | (
        is_correlation & (np.abs(best) > MAX_REGULAR_CORRELATION)
    )
    if not is_singular.any() or not (
        likelihood.laplace or likelihood.rule == EXACT_RULE or terms[0].has_slopes
    ):
        return found
    groups = likelihood.response.design.groups
    has_few_groups = min(len(group.labels) for group in groups) <= MAX_GROUP_COUNT_FOR_ALL_RESTARTS
    sds, correlations = RESTARTS[: None if has_few_groups else 1].T[..., None]
    starts = np.where(is_sd, np.maximum(best, sds), np.where(is_correlation, correlations, best))
    restart_bounds = np.where(is_sd, np.clip(SMALL_SD, lower, upper), lower)
    constrained = optimise(
        np.unique(starts, axis=0), restart_bounds, upper, competing=True
    ).select_distinct(2)
    return (optimise(constrained.points, lower, upper) + found).select_distinct(6, 0.01)
