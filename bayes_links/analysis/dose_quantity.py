"""A dose as a quantity: the position at which a curve reaches a level of risk."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.optimize.elementwise import find_root
from scipy.special import logit

from bayes_links.analysis.dose_axis import MAX_COVARIATE, DoseAxis
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.rows import Rows
from bayes_links.errors import DataError
from bayes_links.estimator import Crossings, ImplicitQuantity, Residual
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.population import PopulationMean
from bayes_links.likelihood.predictor import State
from bayes_links.links.base import Pair

FULL_WEIGHT_SLOPE, SLOPE_WEIGHT_POWER = 0.75, 4
"""A smooth form of EPA's restriction to slopes of 1 or more, which the data can overrule.
`FULL_WEIGHT_SLOPE` is far enough below 1 that the BMDL of a curve linear in dose keeps its
coverage."""

type Levels = float | Sequence[float] | np.ndarray
type Risk = Literal[
    "net", "above_background", "total", "extra", "added", "relative", "sd", "hybrid"
]
"""The first is measured from the background to the maximum, and the second from it to 1."""
MEASUREMENT_BMRS = {"relative": 0.05, "sd": 1.0, "hybrid": 0.05}
"""The kinds of change in a measurement, each with its default level."""


@dataclass(frozen=True)
class Target:
    """A level `p`, and the kind of risk that it is a level of."""

    p: float
    risk: Risk
    line: Hashable = None
    """Which of a response's lines: a grade, or two categories."""
    symmetric: bool = False
    """Whether a falling curve is as plausible as a rising one, as between two categories."""
    sign: int = 0
    """Of the adverse change in a measurement."""
    tail: float = 0.01
    """For `hybrid`, the fraction of controls whose measurement is adverse."""

    @property
    def benchmark(self) -> bool:
        """Whether the level is a rise over the risk at dose 0."""
        return self.risk in ("extra", "added", *MEASUREMENT_BMRS)


def build_targets(p: Levels, risk: Risk) -> list[Target]:
    levels = pd.to_numeric(np.ravel(p), errors="coerce").astype(float)
    if not len(levels) or not np.all((levels > 0) & (levels < (np.inf if risk == "sd" else 1))):
        raise DataError(f"A response level lies between 0 and 1 (0.5 for the ED50); got {p}.")
    return [Target(level, risk) for level in levels]


@dataclass(frozen=True, eq=False)
class DoseQuantity(ImplicitQuantity):
    """The `targets` differ only in their level."""

    noun = "dose"
    curve: Curve
    axis: DoseAxis
    targets: Sequence[Target]

    @property
    def size(self) -> int:
        return len(self.targets)

    @property
    def rising_only(self) -> bool:
        return self.targets[0].benchmark

    @property
    def is_symmetric(self) -> bool:
        return self.targets[0].symmetric

    @property
    def must_rise(self) -> bool:
        return self.axis.must_rise

    @property
    def starts_at_zero(self) -> bool:
        return bool(self.axis.undosed.control.any())

    @property
    def is_monotone(self) -> bool:
        return self.axis.design.terms.columns.dose == self.axis.dose

    @property
    def points_per_block(self) -> int:
        """Under a random slope, every row has a quadrature of its own."""
        return 250 if self.axis.design.terms.slopes else 4000

    @ignore_float_errors()
    def compute_residuals(
        self, points: np.ndarray, rows: Rows, p: float | np.ndarray
    ) -> np.ndarray:
        """Positive where the risk exceeds `p`."""
        state = self.curve.decode(points)
        level = self._compute_net_level(state, p + np.zeros_like(points[..., :1]))
        return self.curve.compute_constraint_residual(state, rows, level)

    @ignore_float_errors()
    def _compute_log_odds_ratios(
        self, points: np.ndarray, rows: Rows, p: float | np.ndarray
    ) -> np.ndarray:
        """With the signs of `compute_residuals`, but without inverting the curve for each row."""
        state = self.curve.decode(points)
        level = np.clip(self._compute_net_level(state, p + np.zeros_like(points[..., :1])), 0, 1)
        log_odds = np.clip(np.subtract(*self.curve.compute_net_tails(state, rows)), -700, 700)
        return log_odds - logit(level)

    def _compute_net_level(self, state: State, level: np.ndarray) -> np.ndarray:
        """The net risk at which the targets' kind of risk is `level`."""
        curve, asymptotes, risk = self.curve, self.curve.asymptotes, self.targets[0].risk
        if risk == "total":
            level = asymptotes.invert(state, self.axis.setting_row, level)
        elif risk == "above_background":
            row = self.axis.setting_row
            level = (
                level
                * (1 - asymptotes.get_background(state, row))
                / asymptotes.compute_span(state, row)
            )
        elif risk != "net":
            undosed = self.axis.undosed
            baseline, complement = np.exp(curve.compute_net_tails(state, undosed))
            span = asymptotes.compute_span(state, undosed)
            remaining = complement + (1 - asymptotes.get_maximum(state)) / span
            level = baseline + level * (remaining if risk == "extra" else 1 / span)
        return level

    @ignore_float_errors()
    def compute_draw_weights(self, points: np.ndarray, crossings: Crossings) -> np.ndarray:
        """A link in log dose can be nearly flat, and so reach a benchmark at any dose, however low.
        The weight falls with the log-log slope of the excess hazard at the benchmark dose."""
        axis = self.axis
        if not self.rising_only or self.is_monotone:  # Such a curve has a prior on that slope.
            return np.ones(len(points))
        state, crossed = self.curve.decode(points), np.isfinite(crossings.u)
        u, step = np.where(crossed, crossings.u, axis.low), 0.05
        before, after = (
            self.curve.compute_net_tails(state, axis.build_paired_rows(u + s))[1]
            for s in (-step, step)
        )
        baseline = self.curve.compute_net_tails(state, axis.undosed)[1]
        slope = np.log((baseline - after) / (baseline - before))[:, 0] / (2 * step)
        weights = (
            np.clip(np.nan_to_num(slope, nan=1.0) / FULL_WEIGHT_SLOPE, 0.0, 1.0)
            ** SLOPE_WEIGHT_POWER
        )
        if self.starts_at_zero:  # A curve that falls from dose 0 has no benchmark dose.
            return np.where(crossed, weights, (crossings.u > 0) & ~(after > before)[:, 0])
        return np.where(crossed, weights, crossings.u > 0)

    def build_residual(self, u: np.ndarray, index: np.ndarray) -> Residual:
        rows, levels = self.axis.build_paired_rows(u), self._levels[index]
        return lambda x, batch: self.compute_residuals(x, rows[batch], levels[batch])[..., 0]

    @cached_property
    def pole_index(self) -> int | None:
        curve = self.curve
        if (
            curve.asymptotes.maximum is not True
            or curve.parameter_map
            or self.targets[0].risk == "net"
        ):
            return None
        return curve.predictor.coefficient_count + list(curve.auxiliary).index("maximum")

    @ignore_float_errors()
    def find_pole(self, points: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The reciprocal of the net level is linear in the plateau, and is 1 at the pole."""
        probes = np.stack([points, points])
        probes[0, ..., self.pole_index], probes[1, ..., self.pole_index] = 1.0, 0.9
        full, lower = (
            1
            / self._compute_net_level(
                self.curve.decode(probes), self._levels[index] + np.zeros_like(probes[..., :1])
            )[..., 0]
        )
        return 1 - 0.1 * (full - 1) / (full - lower)

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.array([[target.p] for target in self.targets])

    @ignore_float_errors()
    def compute_residual_line(self, points: np.ndarray, index: np.ndarray | int) -> Pair:
        residuals = self.compute_residuals(points, self.axis.lowest_rows, self._levels[index])
        return residuals[..., 0], residuals[..., 1] - residuals[..., 0]

    def _find_monotone_crossings(self, points: np.ndarray, index: int) -> Crossings:
        (residual, slope), (first, last) = self.compute_residual_line(points, index), self.axis.ends
        with ignore_float_errors():
            u = self.axis.low - residual / slope
        is_crossed, is_above = (first < u) & (u < last), residual > 0
        return Crossings(
            np.where(is_crossed, u, np.where(is_above, -np.inf, np.inf)), 1 * is_crossed, is_above
        )

    def build_slope(self, u: np.ndarray) -> Residual:
        lower, upper = map(self.axis.build_paired_rows, (u, u + self.axis.width / 100))

        def compute_slope(x: np.ndarray, batch: np.ndarray) -> np.ndarray:
            state, evaluate = self.curve.decode(x), self.curve.predictor.evaluate
            rise = evaluate(state, upper[batch]) - evaluate(state, lower[batch])
            return 100 * (rise / state.scale)[..., 0]

        return compute_slope

    def _scan_grid(self, points: np.ndarray, p: float) -> tuple[np.ndarray, Residual]:
        """Residuals as (point, position of the axis's grid), and the function that gives them at
        one position for each of some indices of the points."""
        curve, axis, (grid, rows) = self.curve, self.axis, self.axis.grid
        is_risk = not axis.design.response.is_measurement
        has_slopes = is_risk and axis.design.terms.slopes
        evaluate = self._compute_log_odds_ratios if has_slopes else self.compute_residuals
        residuals = evaluate(points, rows, p)
        if has_slopes or not (is_risk and isinstance(curve.mean, PopulationMean)):
            return residuals, lambda u, i: evaluate(points[i], axis.build_paired_rows(u), p)[:, 0]

        @ignore_float_errors()
        def compute_predictor(x: np.ndarray, rows: Rows) -> np.ndarray:
            return (curve.predictor.evaluate(state := curve.decode(x), rows) / state.scale)[:, 0]

        # Inverting the population's curve is costly, and gives the same value at every dose.
        lowest = np.searchsorted(grid, [axis.low])
        offsets = residuals[:, lowest[0]] - compute_predictor(points, rows[lowest])
        return (
            residuals,
            lambda u, i: compute_predictor(points[i], axis.build_paired_rows(u)) + offsets[i],
        )

    def find_crossings(
        self,
        points: np.ndarray,
        index: int,
        *,
        falling: bool | None = None,
        poles: Sequence[int] = (),
    ) -> Crossings:
        """Of several crossings, the lowest among the doses tested, or else the nearest. `poles` are
        cells of the grid in which the curve passes through infinity, as 1 / x does."""
        if self.is_monotone:
            return self._find_monotone_crossings(points, index)
        curve, axis, target = self.curve, self.axis, self.targets[index]
        (grid, rows), (residuals, compute_residual) = axis.grid, self._scan_grid(points, target.p)
        is_above = residuals > 0
        crossing, tested = (
            is_above[:, 1:] != is_above[:, :-1],
            np.searchsorted(grid, [axis.low, axis.high]),
        )
        crossing[:, list(poles)] = False
        if target.benchmark:
            # Only a rise counts. A falling curve that starts above the level met it sooner.
            crossing &= is_above[:, 1:]
            cell, too_low = crossing.argmax(axis=1), is_above[:, tested[0]]
        else:
            if falling is not None:
                preferred = crossing & (is_above[:, :-1] == falling)
                crossing = np.where(preferred.any(axis=1, keepdims=True), preferred, crossing)
            outside = np.maximum(np.maximum(axis.low - grid[:-1], grid[1:] - axis.high), 0.0)
            preference = np.argsort(outside, kind="stable")
            cell = preference[crossing[:, preference].argmax(axis=1)]
            ends = curve.predictor.evaluate(curve.decode(points), rows[tested])
            too_low = is_above[:, 0] == (ends[:, 1] >= ends[:, 0])
        u = np.where(too_low, -np.inf, np.inf)
        crossed = np.flatnonzero(crossing.any(axis=1))
        direction = np.zeros(len(u), dtype=int)
        direction[crossed] = np.where(is_above[crossed, cell[crossed]], -1, 1)
        crossings = Crossings(u, direction, is_above[:, tested[0]])
        if not len(crossed):
            return crossings
        left, right = grid[cell[crossed]], grid[cell[crossed] + 1]
        at_left, at_right = residuals[crossed, cell[crossed]], residuals[crossed, cell[crossed] + 1]
        with ignore_float_errors():
            fraction = np.nan_to_num(at_left / (at_left - at_right), nan=0.5)
        # Exact if the predictor is linear in u, as it is for `dose` and `log(dose)`.
        u[crossed] = left + (right - left) * fraction
        if (nonlinear := ~(np.abs(compute_residual(u[crossed], crossed)) < 1e-10)).any():
            bracket, indices = (left[nonlinear], right[nonlinear]), crossed[nonlinear]
            tolerances = {"fatol": 1e-11, "xatol": 1e-20 * axis.width}
            u[indices] = find_root(
                compute_residual, bracket, args=(indices,), tolerances=tolerances
            ).x
            if (
                infinite := axis.build_rows(axis.to_reported(u[indices])).compute_magnitude()
                > MAX_COVARIATE
            ).any():
                poles = [*poles, *cell[indices[infinite]]]
                return self.find_crossings(points, index, falling=falling, poles=poles)
        return crossings
