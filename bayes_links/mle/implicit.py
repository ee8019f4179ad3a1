"""Maximum likelihood limits for an implicit quantity."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors
from bayes_links.estimator import Axis, Crossings, ImplicitQuantity
from bayes_links.mle.confidence_intervals import ProfileProblem, find_profile_limits
from bayes_links.mle.constrained import Constraint, find_constrained_maxima
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.monotone_limits import find_monotone_limits
from bayes_links.mle.region import Region, build_likelihood_region, sample_region
from bayes_links.mle.wald import (
    NormalApproximation,
    compute_implicit_errors,
    compute_wald_limits,
    compute_wald_statistic,
    extend_to_infinity,
    find_fieller_limits,
    linearise_residual,
    scale_to_errors,
)

UNREACHABLE = "unreachable: the fitted curve never takes this level"
UNBOUNDED = "the data do not bound this {noun}"
UNDETERMINED = "the estimate is not determined by the data"
NO_WALD_LIMITS = "this fit has no Wald limits: use method='profile', or the posterior"
FALLING = "the fitted curve falls with log {noun}, which the risk at {noun} 0 contradicts"
MIN_WALD_RATIO = 2.5
"""If the Wald statistic at both ends of the axis is this many times its critical value, the
likelihood-ratio test rejects a flat curve too, and the accepted values are one interval."""
PROBE_POSITIONS = (-1e4, -30.0, -2.0, -0.25, 0.2, 0.5, 0.8, 1.25, 3.0, 30.0, 1e4)
"""Where accepted values are sought otherwise, with the observed range from 0 to 1."""
MAX_PROBED_BREAKS = 20
"""With more distinct positions, a step is no longer a plausible fit."""
BREAK_MARGIN = 1e-4
"""Where a vertical curve fits, a limit lies this close to an observed position, relative to that
or, on a linear scale, to the range. Any closer, the curve would be too steep to be fitted."""
MONOTONE_SAMPLING_ROUNDS = 1
"""A monotone quantity's searches begin at every restart, which leaves a sample little to find."""


@dataclass(frozen=True)
class Roots:
    """A quantity's elements at one fit, as values of its axis's `u`."""

    fit: Estimate
    quantity: ImplicitQuantity

    @cached_property
    def fitted(self) -> list[Crossings]:
        point = self.fit.limit_point[None]
        return [self.quantity.find_crossings(point, i) for i in range(self.quantity.size)]

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        columns = []
        for index, fitted in enumerate(self.fitted):
            falling = bool(fitted.direction[0] < 0)
            crossings = self.quantity.find_crossings(points, index, falling=falling)
            u = np.where(
                crossings.direction == 0, crossings.select_direction(falling=falling), crossings.u
            )
            if self.quantity.rising_only and fitted.u[0] > -np.inf:
                # Only a rise counts. A falling curve on a log axis would put any lower limit at 0.
                u[u == -np.inf] = np.nan
            columns.append(u)
        return np.stack(columns, axis=1)

    def find_contradictions(self, absent: np.ndarray) -> np.ndarray:
        """The elements whose value would come from a falling curve, although the model puts the
        curve at 0 at the start of the axis. `absent` marks those that no accepted curve
        meets."""
        if self.quantity.rising_only:
            axis, point = self.quantity.axis, self.fit.limit_point[None]
            slope = self.quantity.build_slope(np.array([(axis.low + axis.high) / 2]))
            rises = slope(point, np.zeros(1, dtype=int))[0] > 0
            return absent & (self.quantity.starts_at_zero and not rises)
        return np.array([self.quantity.must_rise and c.direction[0] < 0 for c in self.fitted])

    def extend_to_rising(self, limits: np.ndarray, contradictory: np.ndarray) -> np.ndarray:
        """Such limits must allow for a curve that rises outside the observed range: below it if the
        level is passed there, and otherwise above it. A rise is then not bounded at all."""
        above = np.array([crossings.above[0] for crossings in self.fitted])
        extended = contradictory & (np.array([above, ~above]) | self.quantity.rising_only)
        return np.where(extended, [[-np.inf], [np.inf]], limits)

    def constrain(self, u: np.ndarray, index: np.ndarray) -> Constraint:
        quantity = self.quantity
        if quantity.is_monotone:
            return Constraint(quantity.build_residual(u, index), is_linear_in_intercept=True)
        slope = (
            quantity.build_slope(u) if quantity.rising_only and quantity.starts_at_zero else None
        )
        return Constraint(quantity.build_residual(u, index), slope)

    @cached_property
    def problem(self) -> ProfileProblem:
        ends = np.repeat(self.quantity.axis.ends[:, None], self.quantity.size, axis=1)
        axis, scale = self.quantity.axis, np.full(self.quantity.size, self.quantity.axis.width)
        regular = self.fit.status == "converged" and self.fit.likelihood.geometry.unimodal
        breaks = np.empty(0) if regular else np.unique(axis.observed)
        margin = BREAK_MARGIN * (min(axis.width, 1.0) if axis.logarithmic else axis.width)
        return ProfileProblem(self.evaluate, self.constrain, ends, scale, breaks, margin)

    @cached_property
    def min_end_statistic(self) -> float:
        """The smallest Wald statistic at an end of the axis, or 0 for an irregular fit."""
        ends, index = self.problem.ends.ravel(), np.tile(np.arange(self.quantity.size), 2)
        if self.fit.status != "converged" or not all(own.direction[0] for own in self.fitted):
            return 0.0
        return compute_wald_statistic(
            NormalApproximation.from_estimate(self.fit), self.problem, ends, index
        ).min()

    def restrict_to_rising(self, region: Region) -> Region:
        """Where only rising curves have the value, the test is against the best of those. Against a
        falling maximum it would accept too few, and put a lower limit far above the observed
        range."""
        middle, point = (
            np.array([(self.quantity.axis.low + self.quantity.axis.high) / 2]),
            region.maxima[:1],
        )
        slack = self.constrain(middle, index := np.zeros(1, dtype=int)).slack
        if slack is None or slack(point, index)[0] >= 0:
            return region
        unconstrained = Constraint(lambda x, _: np.zeros(x.shape[:-1]), slack)
        loglik, point = find_constrained_maxima(region, unconstrained, point)
        if region.compute_root(loglik)[0] >= region.z:  # The fall is significant.
            return region
        return replace(region, max_loglik=loglik[0], maxima=point)

    def needs_probes(self, region: Region) -> bool:
        return not self.min_end_statistic > MIN_WALD_RATIO * region.z

    def add_probes(self, region: Region) -> Region:
        """The region, with its best curves through positions all along the axis in its sample."""
        if not self.needs_probes(region):
            return region
        axis, (first, last) = self.quantity.axis, self.problem.ends[:, 0]
        positions = axis.low + axis.width * np.array(PROBE_POSITIONS)
        inset = 1e-6 * axis.width
        u = np.unique(np.clip([first, *positions, last], first + inset, last - inset))
        starts = np.tile(region.maxima[0], (len(u), 1))
        breaks, margin = self.problem.breaks, self.problem.margin
        if not region.likelihood.geometry.concave and len(breaks) <= MAX_PROBED_BREAKS:
            # A step beside any observed position can be a separate maximum.
            u = np.r_[u, breaks - margin, breaks + margin]
            steep = region.maxima[0] * np.where(
                np.arange(starts.shape[1]) < region.likelihood.layout.coefficient_count, 20.0, 1.0
            )
            starts = np.r_[starts, np.tile(steep, (2 * len(breaks), 1))]
        if len(region.restarts) and not all(own.direction[0] for own in self.fitted):
            # The fitted asymptotes may rule the level out, and leave a search no slope to follow.
            restarts = np.repeat(region.restarts, len(positions), axis=0)
            coefficients = np.zeros((len(restarts), starts.shape[1] - restarts.shape[1]))
            u = np.r_[u, np.tile(np.clip(positions, u[0], last - inset), len(region.restarts))]
            starts = np.r_[starts, np.c_[coefficients, restarts]]
        index = np.repeat(np.arange(self.quantity.size), len(u))
        constraint = self.constrain(np.tile(u, self.quantity.size), index)
        starts = np.tile(starts, (self.quantity.size, 1))
        region = sample_region(region)  # First, so that each probe meets its constraint exactly.
        points = find_constrained_maxima(region, constraint, starts, quick=True)[1]
        return region.with_points(points)


@ignore_float_errors()
def compute_estimates(
    fit: Estimate, problem: ProfileProblem
) -> tuple[np.ndarray, np.ndarray, np.ndarray, ProfileProblem]:
    """Estimates, their delta-method errors, which are undetermined, and the problem scaled by those
    errors."""
    estimates, normal = (
        problem.evaluate(fit.limit_point[None])[0],
        NormalApproximation.from_estimate(fit),
    )
    values = np.where(np.isfinite(estimates), estimates, problem.ends.mean(axis=0))
    errors, gradients = compute_implicit_errors(normal, problem, values)
    undetermined = fit.is_undetermined(gradients)
    estimates[undetermined | ~np.isfinite(estimates)] = np.nan
    errors[np.isnan(estimates)] = np.nan
    if fit.flat.size:  # A root can converge while the curve becomes vertical. It has no error then.
        nearby = linearise_residual(
            normal, problem, values + problem.scale / 10, np.arange(len(values))
        )
        errors[fit.is_undetermined(nearby[1])] = np.nan
    return estimates, errors, undetermined, scale_to_errors(problem, errors)


def build_notes(
    fit: Estimate, estimates: np.ndarray, undetermined: np.ndarray, limits: np.ndarray, method: str
) -> np.ndarray:
    unreachable = np.isnan(estimates) & ~undetermined
    no_limits = np.isnan(limits).all(axis=0) & ~unreachable & (method != "profile")
    irregular = np.full(len(estimates), bool(fit.irregular) and not fit.perfect.any())
    cases = {
        f"{UNDETERMINED}; {NO_WALD_LIMITS}": undetermined & no_limits,
        UNDETERMINED: undetermined,
        UNREACHABLE: unreachable,
        NO_WALD_LIMITS: no_limits,
        UNBOUNDED: np.isinf(limits).any(axis=0),
        f"se holds {', '.join(fit.irregular)} as if regular or known": irregular,
    }
    return np.select(list(cases.values()), list(cases), "").astype(object)


def summarise_implicit(
    fit: Estimate, quantity: ImplicitQuantity, z: float, method: str
) -> pd.DataFrame:
    roots, axis = Roots(fit, quantity), quantity.axis
    u, errors, undetermined, problem = compute_estimates(fit, roots.problem)
    if method == "delta":
        limits = compute_wald_limits(u, errors, z)
    elif method == "fieller":
        limits = find_fieller_limits(
            NormalApproximation.from_estimate(fit), problem, np.where(errors > 0, u, np.nan), z
        )
    else:

        @cache
        def build_region() -> Region:
            return roots.add_probes(roots.restrict_to_rising(build_likelihood_region(fit, z)))

        found = None
        if quantity.is_monotone:
            found = find_monotone_limits(
                build_likelihood_region(fit, z, MONOTONE_SAMPLING_ROUNDS), problem, quantity
            )
        if found is None:
            found = find_profile_limits(build_region(), problem)
        limits = extend_to_infinity(found, problem.ends)
    absent = (limits[0] == limits[1]) & np.isinf(limits[0])  # No accepted curve has this value.
    rising_only, contradictory = quantity.rising_only, roots.find_contradictions(absent)
    if not rising_only:
        limits[:, absent], contradictory = np.nan, contradictory & ~undetermined
    limits = roots.extend_to_rising(limits, contradictory)
    notes = build_notes(fit, u, undetermined, limits, method)
    notes[contradictory], u[contradictory], errors[contradictory] = FALLING, np.nan, np.nan
    unbounded = (limits[0] == -np.inf) & (limits[1] == np.inf)
    if method == "profile" and unbounded.any() and not rising_only:
        excluded = _find_excluded_range(build_region(), problem, axis)
        interior = (problem.ends[0] < excluded[0]) & (excluded[1] < problem.ends[1])
        for i in np.flatnonzero(unbounded & interior):
            excluded_ends = axis.to_reported(excluded[:, i])
            notes[i] += "; {{noun}}s from {:.4g} to {:.4g} are excluded".format(*excluded_ends)
    # A step is at an observed position, and a limit beside it lies `BREAK_MARGIN` short of that.
    u = np.where(np.isnan(limits).any(axis=0), u, np.clip(u, *limits))
    value, (lower, upper) = axis.to_reported(u), axis.to_reported(limits)
    se = errors * value if axis.logarithmic else errors
    return pd.DataFrame(
        {
            "estimate": value,
            "se": se,
            "lower": lower,
            "upper": upper,
            "note": [note.replace("{noun}", quantity.noun) for note in notes],
        }
    )


def _find_excluded_range(region: Region, roots: ProfileProblem, axis: Axis) -> np.ndarray:
    """(side, element): the ends of the rejected range around the middle of the data, or else
    NaN."""
    middle = np.full(len(roots.scale), (axis.low + axis.high) / 2)
    edges = []
    for side, ends in ((1, [roots.ends[0], middle]), (0, [middle, roots.ends[1]])):

        def evaluate(points: np.ndarray, below: bool = bool(side)) -> np.ndarray:
            u = roots.evaluate(points)
            return np.where((u < middle) == below, u, np.nan)

        part = replace(roots, evaluate=evaluate, ends=np.array(ends))
        edges.append(find_profile_limits(region, part)[side])
    return np.where(np.equal(edges, middle).any(axis=0), np.nan, edges)
