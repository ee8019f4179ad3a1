"""Confidence limits found by inverting a test, by default the likelihood ratio.

The accepted values of a quantity need not be one interval. Its limits enclose them all.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.likelihood.starts import shrink_to_feasible
from bayes_links.mle.constrained import Constraint, find_constrained_maxima
from bayes_links.mle.region import Region, refine_quadrature
from bayes_links.progress import progress

type Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes trial values, and the index of the search that each belongs to."""

MAX_DISTANCE = 1e5
"""In units of `ProfileProblem.scale`. A search that is accepted this far out is taken as
unbounded."""
MAX_FOLLOWED_MAXIMA, MAX_TRIALS = 4, 40
"""They bound the time of an irregular profile. A regular one takes one maximum and about five
trials."""
STEP_GROWTH, FLAT_GROWTH, FLAT_CHANGE = 4.0, 32.0, 0.02
"""The most by which a step grows after an accepted trial; `FLAT_GROWTH` if that changed the
statistic by less than `FLAT_CHANGE`."""
STEEPNESS_FACTORS = (0.2, 5.0)
"""Of the coefficients, for restarts. A steep and a shallow curve can be separate maxima."""


@dataclass(frozen=True)
class ProfileProblem:
    """Several functions of the parameters, whose limits are sought together."""

    evaluate: Callable[[np.ndarray], np.ndarray]
    """From points to (point, quantity): infinite beyond `ends`, and NaN if there is no value."""
    constrain: Callable[[np.ndarray, np.ndarray], Constraint]
    """Takes a batch of values, and the index of the quantity that each is a value of."""
    ends: np.ndarray
    """(side, quantity): the range that is searched."""
    scale: np.ndarray
    """About one standard error of each."""
    breaks: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Sorted values at which the profile can jump, as a vertical curve passes an observed
    position."""
    margin: float = 0.0
    """How far from such a break the last trial on each side lies."""


def find_profile_limits(
    region: Region, problem: ProfileProblem, at_end: np.ndarray | bool = False
) -> np.ndarray:
    """(side, quantity): the smallest and largest value of each quantity over the region.

    The profile is followed outwards from every maximum, and from the most extreme sampled points.
    `at_end` marks the limits that are known to lie at their end of the range.
    """
    points = np.r_[region.maxima, region.sample]
    with ignore_float_errors():
        values = problem.evaluate(points)
    signed = np.fmax(np.array([-values, values]), -np.inf)
    chosen = np.arange(len(points))[:, None] == signed.argmax(axis=1)[:, None]
    chosen[:, : min(len(region.maxima), MAX_FOLLOWED_MAXIMA)] = True
    sign = np.array([[-1.0], [1.0]])
    limits = np.where(at_end, problem.ends, sign * signed.max(axis=1))
    bounded = sign * limits < sign * problem.ends
    side, origin, index = np.nonzero(chosen & np.isfinite(values) & bounded[:, None])
    if len(side):
        start, end = values[origin, index], problem.ends[side, index]
        inside = points[origin]
        reached = _follow_profiles(region, problem, index, inside, start, end)
        if (edges := inside[reached != end]).size and (finer := refine_quadrature(region, edges)):
            return find_profile_limits(finer, problem, at_end)
        np.minimum.at(limits[0], index, reached)
        np.maximum.at(limits[1], index, reached)
    return np.where(np.isnan(values).all(axis=0), np.nan, np.clip(limits, *problem.ends))


def _follow_profiles(
    region: Region,
    problem: ProfileProblem,
    index: np.ndarray,
    inside: np.ndarray,
    value: np.ndarray,
    end: np.ndarray,
) -> np.ndarray:
    """The last accepted value of each search. `inside` holds a point that has its `value`, and is
    updated in place."""
    z, root = region.z, region.evaluate_root(inside)

    def compute_statistic(trial: np.ndarray, active: np.ndarray) -> np.ndarray:
        constraint = problem.constrain(trial, index[active])
        loglik, points = find_constrained_maxima(region, constraint, inside[active])
        found = region.compute_root(loglik)
        inside[active[found < z]] = points[found < z]
        return found

    searching = np.ones(len(value), dtype=bool)
    for _ in range(3):
        target = np.where(searching, end, value)
        value = find_interval_endpoints(
            compute_statistic, problem, index, value, root, target, z, region.tolerance
        )
        active = np.flatnonzero(searching & (value != end))
        if not len(region.restarts) or not len(active):
            break
        # The profile may have a higher branch, which no search from the known points meets.
        starts = _build_restarts(region, inside[active])
        repeated = np.repeat(active, starts.shape[1])
        loglik, points = find_constrained_maxima(
            region,
            problem.constrain(value[repeated], index[repeated]),
            shrink_to_feasible(region.likelihood, starts.reshape(len(repeated), -1)),
            quick=True,
        )
        best = loglik.reshape(len(active), -1).argmax(axis=1)
        loglik, points = find_constrained_maxima(
            region,
            problem.constrain(value[active], index[active]),
            points.reshape(starts.shape)[np.arange(len(active)), best],
        )
        improved = region.compute_root(loglik) < z - 2e-3 - 5 * region.tolerance
        inside[active[improved]], root[active] = points[improved], region.compute_root(loglik)
        searching = np.isin(np.arange(len(value)), active[improved])
        if not searching.any():
            break
    return value


def _build_restarts(region: Region, points: np.ndarray) -> np.ndarray:
    """(point, restart, coordinate): each point with other auxiliary parameters, and with another
    steepness."""
    coefficient_count, count = region.likelihood.layout.coefficient_count, len(region.restarts)
    starts = np.repeat(points[:, None], count + len(STEEPNESS_FACTORS), axis=1)
    starts[:, :count, coefficient_count:] = region.restarts
    starts[:, count:, :coefficient_count] *= np.array(STEEPNESS_FACTORS)[:, None]
    return starts


def find_interval_endpoints(
    compute_statistic: Statistic,
    problem: ProfileProblem,
    index: np.ndarray,
    start: np.ndarray,
    root: np.ndarray,
    end: np.ndarray,
    z: float,
    tolerance: float,
) -> np.ndarray:
    """Move from `start` towards `end` until the statistic, which is `root` there, reaches `z`.

    Every trial starts from the last accepted value. A rejected one only shortens the step, so a
    maximisation that failed far away cannot cut the interval short.
    """
    scale = problem.scale[index]
    value, root, step = start.copy(), root.copy(), scale * np.maximum(z - root, 0.1)
    running, rejected = np.isfinite(start) & (start != end), np.zeros(len(start), dtype=bool)
    limit_index = 2 * index + (end > start)
    for _ in progress(iter(range(MAX_TRIALS)), "Following the limits"):
        if not len(active := np.flatnonzero(running)):
            break
        with ignore_float_errors():
            remaining = end[active] - value[active]
            length = np.minimum(step[active], np.abs(remaining))
            trial = value[active] + np.sign(remaining) * length
            trial = np.where(length < np.abs(remaining), trial, end[active])
            found = np.nan_to_num(compute_statistic(trial, active), nan=np.inf, posinf=np.inf)
            rate, accepted = (found - root[active]) / length, found < z + tolerance
            growth = np.where(np.abs(found - root[active]) < FLAT_CHANGE, FLAT_GROWTH, STEP_GROWTH)
            value[active[accepted]], root[active[accepted]] = trial[accepted], found[accepted]
            secant = np.where(rate > 0, (z - root[active]) / rate, np.inf)
            # After two rejections aim short, or the secant would converge slowly from one side.
            shorter = np.where(rejected[active], 4 * secant - 3 * length, secant)
            shorter = np.maximum(shorter, length / 5)
            shorter = _aim_at_break(problem, value[active], trial, shorter)
        step[active] = np.where(accepted, np.minimum(secant, growth * length), shorter)
        rejected[active] = ~accepted
        unbounded = active[np.abs(value[active] - start[active]) > MAX_DISTANCE * scale[active]]
        value[unbounded] = end[unbounded]
        # Under separation, `scale` can be a million times the limit.
        min_step = 1e-7 * np.minimum(scale[active], 1 + np.abs(value[active]))
        converged = (np.abs(found - z) < tolerance) | (step[active] < min_step)
        running[active] = ~converged
        # A limit at its end of the range needs none of its other searches.
        running &= ~np.isin(limit_index, limit_index[(value == end) & (start != end)])
    return value


def _aim_at_break(
    problem: ProfileProblem, accepted: np.ndarray, rejected: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """The `step` from an accepted value towards a rejected one. If a break lies between them, the
    step to just before it, then the step to just after it, and then 0."""
    breaks, margin, sign = problem.breaks, problem.margin, np.sign(rejected - accepted)
    if not len(breaks):
        return step
    following = np.searchsorted(breaks, accepted + sign * step)
    neighbours = breaks[np.clip([following - 1, following], 0, len(breaks) - 1)]
    distance, length = sign * (neighbours - accepted), np.abs(rejected - accepted)
    distance = np.where((distance > -margin / 2) & (distance <= length), distance, np.inf).min(
        axis=0
    )
    aimed = np.where(distance > 1.5 * margin, distance - margin, distance + margin)
    aimed = np.where(length < 3 * margin, 0.0, aimed)
    return np.where(np.isfinite(distance), aimed, step)
