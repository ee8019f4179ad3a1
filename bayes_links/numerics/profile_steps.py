"""Newton steps along the profile of a function in its first coordinate, `u`, for a batch of
searches."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from bayes_links.arrays.numpy_ops import clip
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import zero_nonfinite

MIN_SEPARATION = 0.01
"""Of two searches, in each coordinate and relative to its size."""


@dataclass(slots=True)
class ProfileSearches:
    """Every array has one entry for each search. A point's first coordinate is `u`."""

    limit_index: np.ndarray
    """Into the flattened (side, element)."""
    points: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    radius: np.ndarray
    """The longest step in `u`."""
    damping: np.ndarray
    correction: np.ndarray
    """What the steps have shown to be missing from the `information`."""
    values: np.ndarray
    score: np.ndarray
    information: np.ndarray

    def find_duplicates(self, is_running: np.ndarray) -> np.ndarray:
        """The searches that have joined the first running one for their limit."""
        leaders = np.full(self.limit_index.max() + 1, len(is_running) - 1)
        np.minimum.at(leaders, self.limit_index[is_running], np.flatnonzero(is_running))
        first = leaders[self.limit_index]
        distance = np.abs(self.points - self.points[first]) / (1 + np.abs(self.points))
        return (distance.max(axis=1) < MIN_SEPARATION) & (first < np.arange(len(first)))

    def select(self, mask: np.ndarray) -> Self:
        return type(self)(*(getattr(self, own.name)[mask] for own in fields(self)))


@dataclass(frozen=True)
class QuadraticProfile:
    """The log-likelihood after a step t in `u` is level + slope t - curvature t^2 / 2, if the other
    coordinates move by ascent_step + tangent t."""

    gain: np.ndarray
    """Of an undamped `ascent_step`."""
    level: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    ascent_step: np.ndarray
    tangent: np.ndarray

    @classmethod
    def from_searches(cls, searches: ProfileSearches) -> Self:
        """A coordinate stays on a bound while its score, or the step of all together, points
        outwards."""
        x, score = searches.points[:, 1:], searches.score[:, 1:]
        outward = 1 * (x >= searches.upper[:, 1:]) - (x <= searches.lower[:, 1:])
        profile = cls._solve(searches, is_free := (outward == 0) | (outward * score < 0))
        if (is_blocked := is_free & (outward * profile.ascent_step > 0)).any():
            return cls._solve(searches, is_free & ~is_blocked)
        return profile

    @classmethod
    def _solve(cls, searches: ProfileSearches, is_free: np.ndarray) -> Self:
        x, score, information = (
            searches.points[:, 1:],
            searches.score[:, 1:],
            searches.information + searches.correction,
        )
        scale = (1 + np.abs(x)) * is_free
        eigenvalues, axes = np.linalg.eigh(
            information[:, 1:, 1:] * scale[:, None] * scale[..., None]
        )
        eigenvalues, axes = np.abs(eigenvalues) + 1e-3, axes * scale[..., None]
        projected_score, coupling = np.vecmat(score, axes), np.vecmat(information[:, 0, 1:], axes)
        damped = eigenvalues + searches.damping[:, None]
        ascent_step, tangent = clip(projected_score / damped, -1.0, 1.0), -coupling / damped
        return cls(
            np.vecdot(projected_score, projected_score / eigenvalues) / 2,
            searches.values
            + np.vecdot(ascent_step, projected_score - eigenvalues * ascent_step / 2),
            searches.score[:, 0]
            + np.vecdot(tangent, projected_score - eigenvalues * ascent_step)
            - np.vecdot(coupling, ascent_step),
            information[:, 0, 0] + np.vecdot(tangent, 2 * coupling + eigenvalues * tangent),
            np.matvec(axes, ascent_step),
            np.matvec(axes, tangent),
        )

    def find_distance(self, threshold: float, sign: np.ndarray) -> np.ndarray:
        """The outward distance at which the model falls to `threshold`. If it lies below that
        everywhere, the distance at which it is highest."""
        excess, outward_decline = self.level - threshold, -sign * self.slope
        root = np.sqrt(outward_decline**2 + 2 * self.curvature * excess)
        distance = np.where(
            outward_decline > 0,
            2 * excess / (outward_decline + root),
            (root - outward_decline) / self.curvature,
        )
        otherwise = np.where(outward_decline > 0, excess / outward_decline, np.inf)
        otherwise = np.where(
            (excess < 0) & (self.curvature > 0), -outward_decline / self.curvature, otherwise
        )
        return np.where(
            (root >= 0) & ((outward_decline > 0) | (self.curvature > 0)), distance, otherwise
        )


def propose_trial(
    searches: ProfileSearches, profile: QuadraticProfile, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a `step` in `u`, which may be shortened. Also the lowest value that confirms the
    model."""
    relative_tangent = np.abs(profile.tangent / (1 + np.abs(searches.points[:, 1:])))
    max_step = np.minimum(searches.radius, 1 / relative_tangent.max(axis=1, initial=0.0))
    step = clip(step, -max_step, max_step)
    move = np.hstack([step[:, None], profile.ascent_step + profile.tangent * step[:, None]])
    # The move stops at the first bound that it meets, since a clipped one would leave the profile.
    bound_distance = np.where(move > 0, searches.upper, searches.lower) - searches.points
    fraction = np.where(bound_distance * move > 1e-12 * move**2, bound_distance / move, 1.0).min(
        axis=1, initial=1.0
    )
    change, ascent_gain = (
        (profile.slope - profile.curvature * step / 2) * step,
        profile.level - searches.values,
    )
    min_values = searches.values + fraction * (
        ascent_gain + change - 0.75 * (ascent_gain + np.abs(change))
    )
    return clip(
        searches.points + move * fraction[:, None] * (1 + 1e-12), searches.lower, searches.upper
    ), min_values


def update_correction(searches: ProfileSearches, trial: np.ndarray, scoring: Scoring) -> None:
    """A symmetric rank-one update, from a step that was short enough to be local."""
    step, (values, score, information) = trial - searches.points, scoring
    error = (
        searches.score
        - score
        - np.matvec((searches.information + information) / 2 + searches.correction, step)
    )
    overlap = np.vecdot(error, step)
    is_usable = (overlap**2 > 1e-2 * np.vecdot(error, error) * np.vecdot(step, step)) & (
        np.abs(values - searches.values) < 2
    )
    searches.correction[is_usable] += (error[:, None] * error[..., None] / overlap[:, None, None])[
        is_usable
    ]


def apply_trial(
    searches: ProfileSearches, trial: np.ndarray, scoring: Scoring, min_values: np.ndarray
) -> None:
    is_accepted, step = scoring[0] >= min_values, trial - searches.points
    relative = step[:, 1:] / (1 + np.abs(searches.points[:, 1:]))
    loss = zero_nonfinite(np.fmin(min_values - scoring[0], 1.0) / np.vecdot(relative, relative))
    searches.damping = np.where(is_accepted, searches.damping / 8, 4 * searches.damping + loss)
    length = np.abs(step[:, 0])
    searches.radius = np.where(
        is_accepted,
        np.maximum(searches.radius, 3 * length),
        np.maximum(length, searches.radius / 10) / 3,
    )
    for old, new in zip(
        (searches.points, searches.values, searches.score, searches.information),
        (trial, *scoring),
        strict=True,
    ):
        old[is_accepted] = new[is_accepted]
