"""The profile limits of a quantity that the intercept alone moves, as a monotone curve's dose.

Its position `u` replaces the intercept as a coordinate. Each Newton step then moves `u` to where a
quadratic model puts the profile's threshold, and the other coordinates to their maximum there.
All starts advance in one batch.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.estimator import ImplicitQuantity
from bayes_links.mle.confidence_intervals import MAX_FOLLOWED_MAXIMA, ProfileProblem
from bayes_links.mle.curve_search import compute_newton_score
from bayes_links.mle.region import Region, refine_quadrature
from bayes_links.numerics.differences import compute_value_and_jacobian
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.profile_steps import (
    ProfileSearches,
    QuadraticProfile,
    apply_trial,
    propose_trial,
    update_correction,
)
from bayes_links.numerics.stable import zero_nonfinite

MAX_STEPS, MAX_TRAILING_STEPS = 60, 10
"""`MAX_TRAILING_STEPS` is for a search that has not passed the best limit found."""
MAX_DISTANCE = 25.0
"""In `u`, beyond the observed positions. A limit that lies further is infinite if the profile is
flat there."""
MIN_LOG_MARGIN = -9.0
"""Of a coordinate over its pole. Where it is accepted, the upper limit is infinite."""
MAX_DAMPING = 1e7
"""A search that needs more has a curvature that no quadratic describes."""
POSITION_TOLERANCE = 1e-3
"""In standard errors. Two searches that end this close have found the same limit."""
GAIN_TOLERANCE, LEVEL_TOLERANCE = 1e-5, 2e-3
"""In log-likelihood. The step that follows is added unchecked, and leaves errors near 1e-6."""


@dataclass(frozen=True)
class _Coordinates:
    """The coordinates of the searches: `u` for the intercept, and the log of the relative margin
    over any pole."""

    region: Region
    quantity: ImplicitQuantity

    @cached_property
    def _intercept_weight(self) -> float:
        """The derivative of the quantity's residual in the intercept."""
        points = np.repeat(self.region.maxima[:1], 2, axis=0)
        points[:, 0] = 0.0, 1.0
        return float(np.diff(self.quantity.compute_residual_line(points, 0)[0]).item())

    def _find_floor(self, points: np.ndarray, element: np.ndarray) -> np.ndarray:
        """The pole, or the lower bound of its coordinate if that is higher."""
        return np.fmax(
            self.quantity.find_pole(points, element),
            self.region.likelihood.layout.bounds[0][self.quantity.pole_index],
        )

    def encode(self, internal: np.ndarray, element: np.ndarray) -> np.ndarray:
        """All but the first coordinate."""
        points = internal.copy()
        if j := self.quantity.pole_index:
            floor = self._find_floor(points, element)
            points[:, j] = np.fmax(np.log((points[:, j] - floor) / (1 - floor)), MIN_LOG_MARGIN)
        return points

    def build_bounds(self, count: int) -> np.ndarray:
        """As (side, search, coordinate)."""
        bounds = np.repeat(np.array(self.region.likelihood.layout.bounds)[:, None], count, axis=1)
        if j := self.quantity.pole_index:
            bounds[..., j] = [[MIN_LOG_MARGIN], [0.0]]
        return bounds

    def is_at_pole(self, points: np.ndarray, element: np.ndarray) -> np.ndarray | bool:
        if (
            not (j := self.quantity.pole_index)
            or not (is_at_floor := points[:, j] <= MIN_LOG_MARGIN).any()
        ):
            return False
        return is_at_floor & (
            self._find_floor(points, element) <= self.quantity.find_pole(points, element)
        )

    def decode(self, points: np.ndarray, element: np.ndarray) -> np.ndarray:
        internal = points.copy()
        internal[..., 0] = 0.0
        if j := self.quantity.pole_index:
            floor = self._find_floor(internal, element)
            internal[..., j] = floor + (1 - floor) * np.exp(points[..., j])
        residual, slope = self.quantity.compute_residual_line(internal, element)
        internal[..., 0] = (
            slope * (self.quantity.axis.low - points[..., 0]) - residual
        ) / self._intercept_weight
        return internal

    def compute_score(self, points: np.ndarray, element: np.ndarray, bounds: np.ndarray) -> Scoring:
        region, decode = self.region, partial(self.decode, element=element)
        if region.is_small_curve:
            return compute_newton_score(
                region.likelihood, cast(np.ndarray, region.counts), points, bounds, decode
            )
        internal, jacobian = compute_value_and_jacobian(decode, points)
        value, score, information = region.objective(zero_nonfinite(internal), element)
        value, jacobian = (
            np.where(np.isfinite(internal[:, 0]), value, -np.inf),
            zero_nonfinite(jacobian),
        )
        return (
            value,
            zero_nonfinite(np.vecmat(score, jacobian)),
            zero_nonfinite(jacobian.mT @ information @ jacobian),
        )


def _start_searches(
    coordinates: _Coordinates, problem: ProfileProblem, values: np.ndarray
) -> ProfileSearches:
    """From the maxima, from the most extreme point of the sample, and from that point with each
    restart of the auxiliary parameters. `values` are the positions of the region's points."""
    region, size = coordinates.region, values.shape[1]
    layout, maxima_count = region.likelihood.layout, min(len(region.maxima), MAX_FOLLOWED_MAXIMA)
    extremes = np.fmax(np.c_[-values, values], -np.inf).argmax(axis=0)
    origins = np.tile(extremes, (maxima_count + 1 + len(region.restarts), 1))
    origins[:maxima_count] = np.arange(maxima_count)[:, None]
    starts = np.r_[region.maxima, region.sample][origins]
    starts[..., 0] = values[origins, np.arange(2 * size) % size]
    if len(region.restarts):
        is_varied = layout.build_mask(lambda parameter: parameter.start is None)
        starts[maxima_count + 1 :, :, is_varied] = region.restarts[
            :, None, is_varied[layout.coefficient_count :]
        ]
    is_used = np.isfinite(starts[..., 0]) & np.isfinite(starts[maxima_count, :, 0])
    index = np.nonzero(is_used)[1]
    points, element = coordinates.encode(starts[is_used], index % size), index % size
    lower, upper = bounds = coordinates.build_bounds(len(points))
    radius = 2 * region.z * problem.scale[element]
    scoring = coordinates.compute_score(points, element, bounds)
    return ProfileSearches(
        index, points, lower, upper, radius, 0 * radius, np.zeros(scoring[2].shape), *scoring
    ).select(np.isfinite(scoring[0]))


@ignore_float_errors()
def find_monotone_limits(
    region: Region, problem: ProfileProblem, quantity: ImplicitQuantity
) -> np.ndarray | None:
    """As `find_profile_limits`, or None if the estimate has no position or a search does not
    converge."""
    values, size, axis = (
        problem.evaluate(np.r_[region.maxima, region.sample]),
        quantity.size,
        quantity.axis,
    )
    if not np.isfinite(values[0]).all():
        return None
    searches = _start_searches(coordinates := _Coordinates(region, quantity), problem, values)
    # Positions are multiplied by `signs`, so that each limit is a maximum.
    signs, threshold = np.repeat([-1.0, 1.0], size), region.max_loglik - region.z**2 / 2
    best, ends = np.nanmax(np.c_[-values, values], axis=0), signs * problem.ends.ravel()
    flat_threshold, scales = (
        np.repeat([-axis.low, axis.high], size) + MAX_DISTANCE,
        np.tile(problem.scale, 2),
    )
    is_found, edges = np.isinf(best), list[np.ndarray]()
    for iteration in range(MAX_STEPS):
        profile, index = QuadraticProfile.from_searches(searches), searches.limit_index
        sign, scale, excess = signs[index], scales[index], profile.level - threshold
        position, distance = sign * searches.points[:, 0], profile.find_distance(threshold, sign)
        is_inside = searches.values >= threshold
        is_converged = (
            (profile.gain < GAIN_TOLERANCE)
            & (np.abs(excess) < LEVEL_TOLERANCE)
            & (np.abs(distance) < 0.01 * scale)
        )
        is_flat = np.abs(profile.slope) < 1e-4
        is_unbounded = (position >= flat_threshold[index]) & is_flat | (position >= ends[index])
        is_unbounded |= (sign > 0) & coordinates.is_at_pole(searches.points, index % size)
        reached = np.where(is_inside, np.where(is_unbounded, np.inf, position), -np.inf)
        reached, previous = np.where(is_converged, position + distance, reached), best.copy()
        np.maximum.at(best, index, reached)
        is_found &= ~(best > previous + POSITION_TOLERANCE * scales)
        is_final = (is_converged | (reached == np.inf)) & (
            reached >= best[index] - POSITION_TOLERANCE * scale
        )
        is_found[index[is_final]] = True
        if region.refinable and (is_edge := is_final & is_converged).any():
            edges.append(coordinates.decode(searches.points[is_edge], index[is_edge] % size))
        deficit = best[index] - position
        is_stalled = (excess < -LEVEL_TOLERANCE) & (profile.gain < GAIN_TOLERANCE) & is_flat
        is_stalled |= is_found[index] & ~is_inside & (searches.damping > MAX_DAMPING)
        is_dominated = (distance < deficit + POSITION_TOLERANCE * scale) | (
            (excess < 0) & (deficit > -POSITION_TOLERANCE * scale)
        )
        is_resolved = (profile.gain < 0.1 * np.maximum(np.abs(excess), 0.01)) | (
            iteration >= MAX_TRAILING_STEPS
        )
        is_running = (
            ~is_converged
            & ~is_stalled
            & ~(is_found[index] & is_dominated & is_resolved)
            & np.isfinite(best[index])
        )
        is_running &= ~searches.find_duplicates(is_running)
        if not is_running.any():
            break
        # A search outside the region moves only towards the best limit found.
        distance = np.maximum(distance, np.minimum(deficit, 0.0))
        distance = np.where(excess < 0, np.minimum(distance, np.maximum(deficit, 0.0)), distance)
        trial, min_values = propose_trial(
            searches, profile, sign * np.minimum(distance, ends[index] - position)
        )
        min_values = np.minimum(min_values, np.where(is_inside, threshold, searches.values + 1e-9))
        searches, trial = searches.select(is_running), trial[is_running]
        scoring = coordinates.compute_score(
            trial, searches.limit_index % size, np.array([searches.lower, searches.upper])
        )
        if not region.is_small_curve:
            update_correction(searches, trial, scoring)
        apply_trial(searches, trial, scoring, min_values[is_running])
    if is_running.any() or not is_found.all():
        return None
    if edges and (finer := refine_quadrature(region, np.concatenate(edges))):
        return find_monotone_limits(finer, problem, quantity)
    return (signs * np.minimum(best, ends)).reshape(2, size)
