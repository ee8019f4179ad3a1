"""Maximising many small problems at once, inside bounds.

SciPy's optimisers take one problem at a time. Starts, profile points and refits all come in
batches, and a batch costs little more than one problem when the data are small.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.arrays.numpy_ops import clip
from bayes_links.numerics.differences import build_central_stencil
from bayes_links.numerics.stable import zero_nonfinite

type Scoring = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A log-likelihood with its gradient and information, for each point of a batch."""
type Objective = Callable[[np.ndarray, np.ndarray], Scoring]
"""Takes points, and the index in the batch of the problem that each belongs to."""

PHASES = 8, 16
"""The iterations at which the curvature changes. Scoring converges within the first number on a
regular problem, and Newton's method within as many again on most others."""
SECANT_PHASES = 4, 4
"""For a score that is itself a difference, and too costly to be differenced again."""
NO_PHASES = sys.maxsize, sys.maxsize
"""For an objective whose information is the observed one."""
DAMPING_DECREASE, DAMPING_INCREASE = 6.0, 4.0
"""After an accepted and a rejected step. Unequal factors keep the damping from cycling."""
STALL_INTERVAL = 16
"""Iterations without progress before a search stops. Rounding or a kink can hide the last of the
gain for ever."""
TRAILING_INTERVAL = 8
"""Iterations over which the rate of progress of a competing start is measured."""
RELATIVE_GAIN = 1e-3
"""A search stops once its predicted gain is below this fraction of its distance to `threshold`."""


@dataclass
class Maxima:
    points: np.ndarray
    values: np.ndarray
    converged: np.ndarray
    information: np.ndarray

    def __getitem__(self, index: np.ndarray | list[int] | slice) -> "Maxima":
        return Maxima(*(array[index] for array in vars(self).values()))

    def __add__(self, other: "Maxima") -> "Maxima":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Maxima(*(np.concatenate(pair) for pair in pairs))

    def select_distinct(self, max_count: int, min_distance: float = 0.02) -> "Maxima":
        """The best few, leaving out any that is the same point as a better one."""
        if len(self.values) == 1:
            return self
        kept: list[int] = []
        for i in np.argsort(-self.values, kind="stable"):
            distance = np.abs(self.points[kept] - self.points[i]) / (1 + np.abs(self.points[i]))
            if not kept or (
                np.isfinite(self.values[i]) and distance.max(axis=1).min() > min_distance
            ):
                kept.append(i)
            if len(kept) == max_count:
                break
        return self[kept]


def compute_observed_information(
    objective: Objective,
    points: np.ndarray,
    problem_indices: np.ndarray,
    bounds: Iterable[np.ndarray],
    step: float = 1e-4,
) -> np.ndarray:
    """Minus the derivative of the score, by differences that stay inside the bounds."""
    size = points.shape[-1]
    moved = np.clip(build_central_stencil(points, step), *bounds)
    value, score, _ = objective(moved.reshape(-1, size), np.tile(problem_indices, 2 * size))
    up, down = np.where(np.isfinite(value)[:, None], score, np.nan).reshape(moved.shape)
    with ignore_float_errors():
        slopes = ((down - up) / (moved[0] - moved[1]).sum(axis=-1, keepdims=True)).swapaxes(0, 1)
    return (slopes + slopes.swapaxes(1, 2)) / 2


def compute_forward_information(
    objective: Objective, point: np.ndarray, upper: np.ndarray, step: float = 2e-5
) -> np.ndarray:
    """`compute_observed_information` for half the cost, at one point whose score has little
    noise."""
    steps = np.where(point + step > upper, -step, step)
    scores = objective(
        np.r_[point[None], point + np.diag(steps)], np.zeros(len(point) + 1, dtype=int)
    )[1]
    slopes = (scores[0] - scores[1:]) / steps[:, None]
    return (slopes + slopes.T) / 2


@dataclass(slots=True)
class _Search:
    """The state of the problems that are still running. Every array has one entry for each."""

    active_indices: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    points: np.ndarray
    values: np.ndarray
    score: np.ndarray
    information: np.ndarray
    curvature: np.ndarray
    """What steps are computed from: the information, the observed one, or a secant update."""
    checkpoint: np.ndarray
    """The values at the last check for a stall."""
    recent_values: np.ndarray
    """Those at the last check for trailing starts."""
    damping: np.ndarray
    predicted_gain: np.ndarray
    """Of the last accepted step."""
    improved: np.ndarray
    converged: np.ndarray

    @classmethod
    def from_starts(
        cls, objective: Objective, starts: np.ndarray, bounds: Iterable[np.ndarray | float]
    ) -> Self:
        lower, upper = (np.full(starts.shape, bound) for bound in bounds)
        points, indices, zeros = (
            clip(starts, lower, upper),
            np.arange(len(starts)),
            np.zeros(len(starts)),
        )
        values, score, information = objective(points, indices)
        values = np.fmax(values, -np.inf)
        state = points, values, score, information, information, values, values, zeros, zeros
        return cls(indices, lower, upper, *state, np.isfinite(values), zeros > 0)

    def select(self, mask: np.ndarray) -> Self:
        return type(self)(*(getattr(self, own.name)[mask] for own in fields(self)))

    def store(self, maxima: Maxima) -> Maxima:
        indices = self.active_indices
        maxima.points[indices], maxima.values[indices] = self.points, self.values
        maxima.converged[indices], maxima.information[indices] = self.converged, self.information
        return maxima

    def use_observed_information(self, objective: Objective) -> None:
        if (moved := self.improved).any():
            bounds = self.lower[moved], self.upper[moved]
            observed = compute_observed_information(
                objective, self.points[moved], self.active_indices[moved], bounds
            )
            self.curvature = self.curvature.copy()
            self.curvature[moved] = np.where(np.isfinite(observed), observed, self.curvature[moved])

    def propose_step(self) -> tuple[np.ndarray, np.ndarray]:
        """A coordinate stays on a bound while the score points outwards."""
        x, score = self.points, self.score
        free = ((x > self.lower) | (score > 0)) & ((x < self.upper) | (score < 0))
        return _solve_step(score, self.curvature, (1 + np.abs(x)) * free, self.damping)

    def is_last_step(self, gain: np.ndarray, tolerance: float) -> bool:
        """Whether the gains shrink so fast that the one after this step would be negligible."""
        return gain.max() < min(1e4 * tolerance, 1e-4) and all(
            gain * gain < 1e-4 * tolerance * np.maximum(self.predicted_gain, gain)
        )

    def apply_trial(
        self,
        trial: np.ndarray,
        scoring: Scoring,
        step: np.ndarray,
        gain: np.ndarray,
        secant_age: int,
    ) -> np.ndarray:
        """Accept each trial that is no worse, and return the squared relative lengths of the steps.
        Secant updates start from the information when `secant_age` is 0."""
        values, score, information = scoring
        length = np.vecdot(relative := step / (1 + np.abs(self.points)), relative)
        self.improved = improved = values >= self.values - 1e-14 * np.abs(self.values)
        if secant_age < 0 and np.count_nonzero(improved) == len(improved):  # The usual case.
            self.points, self.values, self.score, self.predicted_gain = trial, values, score, gain
            self.information = self.curvature = information
            self.damping = self.damping / DAMPING_DECREASE
            return length
        increased = DAMPING_INCREASE * self.damping + np.abs(np.vecdot(self.score, step)) / length
        if secant_age < 0:
            self.curvature = _select(improved, information, self.curvature)
        elif secant_age == 0:
            self.curvature, self.damping, increased = information, np.zeros(len(trial)), 0.0
        else:
            change = _select(np.isfinite(values), self.score - score, 0.0)
            self.curvature, is_stiffer = _update_secant(self.curvature, trial - self.points, change)
            increased = np.where(is_stiffer, self.damping, increased)
        self.points, self.values = (
            _select(improved, trial, self.points),
            _select(improved, values, self.values),
        )
        self.score = _select(improved, score, self.score)
        self.information = _select(improved, information, self.information)
        self.damping = np.where(improved, self.damping / DAMPING_DECREASE, increased)
        self.predicted_gain = gain * improved
        return length

    def find_stalled(self, gain: np.ndarray, tolerance: float) -> np.ndarray:
        stalled, self.checkpoint = self.values - self.checkpoint < 10 * tolerance, self.values
        self.converged |= stalled & (gain < 1e3 * tolerance)
        return stalled

    def find_trailing(self, best: float, remaining_steps: int) -> np.ndarray:
        """The problems that would not reach `best` in twice the steps left, at their recent
        rate."""
        rate = (self.values - self.recent_values) / TRAILING_INTERVAL
        self.recent_values = self.values
        return self.values + 2 * remaining_steps * rate < best


@ignore_float_errors()
def maximise(
    objective: Objective,
    starts: np.ndarray,
    lower: np.ndarray | float = -np.inf,
    upper: np.ndarray | float = np.inf,
    *,
    tolerance: float = 1e-10,
    steps: int = 200,
    phases: tuple[int, int] = PHASES,
    correct_step: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None,
    competing: bool = False,
    threshold: float | None = None,
) -> Maxima:
    """Levenberg-Marquardt ascent from each start. Equal bounds fix a coordinate.

    A problem has converged when a full step predicts a gain below `tolerance`. The curvature
    changes at the steps in `phases`. The objective's own information comes first, being safe far
    from a maximum; then the observed, which converges quickly near one. What is left after both
    usually lies on a ridge, where a row is at the end of the link's support. BFGS updates, which
    also learn from failed steps, slide along such a ridge.

    `correct_step(points, trials, indices)` may move each trial, to follow a valley that is known to
    curve. If `competing`, all starts belong to one problem, and those that trail are stopped early.
    A caller that only compares the maxima with a `threshold` needs less precision far from it.
    """
    search = _Search.from_starts(objective, starts, (lower, upper))
    maxima = Maxima(
        *map(np.copy, (search.points, search.values, search.converged, search.information))
    )
    running = search.improved
    for iteration in range(steps):
        if not (count := np.count_nonzero(running)):
            break
        if count < len(running):
            search.store(maxima)
            search = search.select(running)
        if phases[0] <= iteration < phases[1]:
            search.use_observed_information(objective)
        step, gain = search.propose_step()
        trial = clip(search.points + step, search.lower, search.upper)
        trial = correct_step(search.points, trial, search.active_indices) if correct_step else trial
        if search.is_last_step(gain, tolerance):  # This spares a pass over the data.
            search.points, search.values, search.converged = (
                trial,
                search.values + gain,
                np.ones(count, dtype=bool),
            )
            break
        scoring = objective(trial, search.active_indices)
        length = search.apply_trial(trial, scoring, step, gain, iteration + 1 - phases[1])
        distance = 0.0 if threshold is None else np.abs(search.values - threshold)
        search.converged = gain < np.maximum(tolerance, RELATIVE_GAIN * distance)
        running = ~search.converged & (length > 1e-22)
        if (iteration + 1) % STALL_INTERVAL == 0:
            running &= ~search.find_stalled(gain, tolerance)
        if competing and (iteration + 1) % TRAILING_INTERVAL == 0:
            best = max(search.values.max(), maxima.values.max())
            running &= ~search.find_trailing(best - 10 * tolerance, steps - iteration)
    return search.store(maxima)


def _select(mask: np.ndarray, values: np.ndarray, others: np.ndarray | float) -> np.ndarray:
    """For each problem, along the first axis."""
    return np.where(mask.reshape(-1, *[1] * (values.ndim - 1)), values, others)


def _update_secant(
    curvature: np.ndarray, step: np.ndarray, change: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The BFGS update, and whether it found more curvature along the step than was assumed."""
    predicted_change = (curvature @ step[..., None])[..., 0]
    assumed, found = (predicted_change * step).sum(axis=1), (change * step).sum(axis=1)
    update = sum(
        v[:, :, None] * v[:, None, :] / size[:, None, None]
        for v, size in ((change, found), (predicted_change, -assumed))
    )
    usable = (found > 1e-3 * assumed) & (assumed > 0)
    return curvature + np.where(usable[:, None, None], update, 0.0), usable & (
        found > 1.5 * assumed
    )


def _solve_step(
    score: np.ndarray, information: np.ndarray, scale: np.ndarray, damping: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The damped step, at most as long as `scale`, and the gain that a full step predicts."""
    curvature, axes = np.linalg.eigh(
        clip(zero_nonfinite(information * scale[:, :, None] * scale[:, None]), -1e150, 1e150)
    )
    curvature = np.abs(curvature)
    curvature += 1e-14 * np.maximum.reduce(curvature, axis=1, keepdims=True, initial=1.0)
    projections = zero_nonfinite(np.vecmat(score * scale, axes))
    step = clip(projections / (curvature + damping[:, None]), -1.0, 1.0)
    return np.matvec(axes, step) * scale, np.vecdot(projections, projections / curvature) / 2
