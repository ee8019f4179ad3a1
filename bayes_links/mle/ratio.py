"""Maximum likelihood limits for the ratio of two implicit quantities."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors
from bayes_links.estimator import ImplicitRatio
from bayes_links.mle.confidence_intervals import find_profile_limits
from bayes_links.mle.constrained import Constraint, find_constrained_maxima
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.implicit import Roots, build_notes, compute_estimates
from bayes_links.mle.region import Region, build_likelihood_region, build_wald_region
from bayes_links.mle.wald import compute_wald_limits, extend_to_infinity
from bayes_links.numerics.stable import zero_nonfinite

MAX_LOG_RATIO = 20.0
"""A ratio beyond exp(20), or its reciprocal, is reported as unbounded."""
PROBE_DISTANCES = np.array([3.0, 12.0])
"""From the observed range to the nearer root of a probe, in log units."""


def summarise_ratio(fit: Estimate, quantity: ImplicitRatio, z: float, method: str) -> pd.DataFrame:
    reference, other = Roots(fit, quantity.numerator), Roots(fit, quantity.denominator)

    def constrain(log_ratio: np.ndarray, index: np.ndarray) -> Constraint:
        def compute_residual(x: np.ndarray, batch: np.ndarray) -> np.ndarray:
            points = x.reshape(-1, x.shape[-1])
            u = (reference.evaluate(points).reshape(x.shape[:-1]) - log_ratio[batch]).ravel()
            each = np.arange(len(u))
            residual = other.quantity.build_residual(zero_nonfinite(u), 0 * each)(points, each)
            return np.where(np.isfinite(u), residual, np.nan).reshape(x.shape[:-1])

        return Constraint(compute_residual)

    def evaluate(points: np.ndarray) -> np.ndarray:
        return reference.evaluate(points) - other.evaluate(points)

    ends = MAX_LOG_RATIO * np.array([[-1.0], [1.0]])
    breaks = np.subtract.outer(*(own.problem.breaks[:100] for own in (reference, other)))
    problem = replace(
        other.problem, evaluate=evaluate, constrain=constrain, ends=ends, breaks=np.unique(breaks)
    )
    u, errors, undetermined, problem = compute_estimates(fit, problem)
    if method == "delta" or (method == "fieller" and not errors[0] > 0):
        limits = compute_wald_limits(u, errors, z)
    else:
        region = (build_likelihood_region if method == "profile" else build_wald_region)(fit, z)
        region = other.add_probes(reference.add_probes(region))
        region = _add_ratio_probes(_add_ratio_probes(region, reference, other), other, reference)
        limits = extend_to_infinity(find_profile_limits(region, problem), ends)
    notes = build_notes(fit, u, undetermined, limits, method)
    notes[0] = notes[0].replace("{noun}", quantity.numerator.noun)
    with ignore_float_errors():
        ratio, (lower, upper) = np.exp(u), np.exp(limits)
    return pd.DataFrame(
        {"estimate": ratio, "se": errors * ratio, "lower": lower, "upper": upper, "note": notes}
    )


def _add_ratio_probes(region: Region, distant: Roots, near: Roots) -> Region:
    """The region, with its best curves whose `distant` root is over `MAX_LOG_RATIO` further from
    the data than their `near` one.

    A Box-Cox curve has a finite predictor at dose 0 or at infinity. Where both groups reach the
    level there, the ratio takes any value, and a profile would approach that singular point in
    thousands of steps."""
    if not distant.needs_probes(region):
        return region
    axis, count = near.quantity.axis, len(PROBE_DISTANCES)
    outward, index = np.repeat([-1.0, 1.0], count), np.zeros(2 * count, dtype=int)
    u = np.r_[axis.low - PROBE_DISTANCES, axis.high + PROBE_DISTANCES]
    sign = outward * (near.fitted[0].direction[0] or 1)
    compute_residual = near.quantity.build_residual(u, index)
    constraint = Constraint(
        distant.quantity.build_residual(u + outward * (MAX_LOG_RATIO + 1), index),
        lambda x, batch: sign[batch] * compute_residual(x, batch),
    )
    starts = np.tile(region.maxima[0], (len(u), 1))
    return region.with_points(find_constrained_maxima(region, constraint, starts, quick=True)[1])
