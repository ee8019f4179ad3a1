"""Cumulative models, F^-1(P(Y <= j)) = threshold_j - x'beta.

Line j is the curve of P(Y > j), whose link is the mirror image of F.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Self, cast

import numpy as np
from scipy.linalg import block_diag, helmert

from bayes_links.arrays import namespace, numpy_ops
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.errors import FormulaError
from bayes_links.likelihood.asymptotes import apply_asymptotes
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.population import LOGIT_ATTENUATION
from bayes_links.likelihood.effects.slots import Conditional, Slots, insert_batch_axes
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.base import Margins
from bayes_links.likelihood.responses.categories import CategoryResponse, build_outer_map
from bayes_links.likelihood.responses.curve_response import StartAxes
from bayes_links.links.base import Pair
from bayes_links.messages import Message, Option
from bayes_links.numerics.blocks import BLOCK_SIZE, split_into_slices, sum_in_threads
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import LOG1P, Parameter, Role

THRESHOLD_GAP = Parameter(
    "gap",
    0.0,
    (0.0, 1e4),
    1.5,
    LOG1P,
    (0.0, np.inf),
    start=1.0,
    role=Role.THRESHOLD,
    is_relative=True,
)
"""Between neighbouring thresholds. Its lower bound keeps them in order."""
NONPARALLEL_PRIOR_SCALE = 1 / 3
"""The prior scale of the departures from parallel lines, over that of the coefficients."""
_DIFFERENCE_STEP = 2.0**-23
"""A power of 2 near the square root of machine epsilon, for a forward difference."""
_DIFFERENCE_STEPS = np.array([0.0, _DIFFERENCE_STEP]).reshape(2, 1, 1, 1, 1)
_SIGNS = np.array([1.0, -1.0]).reshape(2, 1, 1, 1)
_NO_P, _NO_Q = np.array([[0.0, -np.inf], [-np.inf, 0.0]]).reshape(2, 2, 1, 1, 1)
"""The log tails of the flanks that the outer categories lack."""


def subtract_tails(xp: Namespace, reached: Pair, passed: Pair) -> Array:
    """The log of P(Y >= k) - P(Y > k), from whichever tails are the smaller."""
    upper = passed[1] < reached[0]
    large, small = xp.where(upper, passed[1], reached[0]), xp.where(upper, reached[1], passed[0])
    return large + xp.log(-xp.expm1(xp.clip(small - xp.maximum(large, -1e300), -800.0, 0.0)))


class Ordinal(CategoryResponse):
    """The columns in `nonparallel` have a coefficient for each line. Where lines then cross, each
    equals the one before it, so that the category between them has probability 0.

    The curve's intercept is the mean of the lines' if `centred`, and otherwise the first's.
    """

    description = Message(t"{Option('family', 'ordinal')}")

    def __init__(
        self, design: Design, curve: Curve, nonparallel: Collection[int], centred: bool
    ) -> None:
        (*cuts, _), terms = design.response.levels, design.terms.names
        if terms[0] != "Intercept":
            raise FormulaError("An ordinal model's thresholds are its intercept. Remove the `0 +`.")
        self._nonparallel, self._centred = nonparallel, centred
        self.parallel = not nonparallel or len(cuts) == 1
        self._gap_weights, line_map = _build_parallel_map(len(cuts), len(terms), centred)
        if not self.parallel:
            departures = build_outer_map(
                helmert(len(cuts)) * NONPARALLEL_PRIOR_SCALE,
                _find_nonparallel_directions(design, nonparallel),
            )
            line_map = np.insert(line_map, len(terms), departures, axis=0)
        reported: dict[str, tuple[int, int]] = {}
        for column, term in enumerate(terms[1:], 1):
            own = enumerate(f"{term}[{cut}]" for cut in cuts)
            reported |= {n: (j, column) for j, n in (own if column in nonparallel else [(0, term)])}
        if any(f"threshold[{cut}]" in reported for cut in cuts):
            raise FormulaError("A nonparallel covariate cannot be called 'threshold'. Rename it.")
        reported |= {f"threshold[{cut}]": (j, 0) for j, cut in enumerate(cuts)}
        gaps = [_declare_gap(str(cut)) for cut in cuts[1:]]
        super().__init__(design, curve, line_map, reported, gaps)
        if self.geometry.concave and not (curve.auxiliary or self.geometry.bounded):
            self.geometry = replace(self.geometry, expected_information=True)
        self._is_gap = np.arange(len(line_map)) >= self.layout.coefficient_count
        signs = [1.0 if column else -1.0 for _, column in reported.values()]
        self._sign = np.array(signs + [1.0] * len(curve.auxiliary))

    def to_reported_scale(self, points: Array) -> Array:
        return super().to_reported_scale(points) * self._sign

    def arrange_coefficients(self, reported: Sequence[Array]) -> list[list[Array]]:
        lines = super().arrange_coefficients(reported)
        return [[-threshold, *slopes] for threshold, *slopes in lines]

    def with_design(self, design: Design) -> Self:
        return type(self)(design, self._base_curve, self._nonparallel, self._centred)

    def list_grades(self, grade: Hashable) -> list[Hashable]:
        if grade is not None and not self.find_level(grade):
            raise FormulaError(f"Everyone is at least {grade!r}. Name a higher grade.")
        return list(self.levels[1:]) if grade is None else [self.levels[self.find_level(grade)]]

    def select_line(self, curve: Curve, key: Hashable) -> Curve:
        """The chance of that grade or a higher one."""
        *lower, own = self.build_lines(curve)[: self.find_level(key)]
        return own if self.parallel else replace(own, upper_bounds=lower)

    def compute_predictors(self, points: Array, rows: Rows) -> tuple[State, list[Array]]:
        """Each line, even where they cross."""
        first, *others = self.build_lines(self.curve)
        state = first.decode(points)
        eta = first.predictor.evaluate(state, rows)
        if not self.parallel:
            return state, [
                eta,
                *(line.predictor.evaluate(line.decode(points), rows) for line in others),
            ]
        drops = namespace(points).cumsum(
            self._to_linear(points)[..., self.layout.coefficient_count :], axis=-1
        )
        return state, [eta, *(eta - state.scale * drops[..., j, None] for j in range(len(others)))]

    def select_flanks(self, etas: list[Array], category: Array) -> Pair:
        """The lines below and above each category. An outer one has its only line twice."""
        xp = namespace(etas[0])
        etas = etas if self.parallel else list(accumulate(etas, xp.minimum))
        below = above = etas[0]
        for j, eta in enumerate(etas[1:], 1):
            below, above = xp.where(category > j, eta, below), xp.where(category >= j, eta, above)
        return below, above

    def compute_log_probability(
        self, state: State, flanks: Pair, category: Array, rows: Rows
    ) -> Array:
        xp, lowest, highest = namespace(flanks[0]), category < 1, category > len(self.levels) - 2
        tails = [self.curve.compute_net_tails(state, rows, eta) for eta in flanks]
        if asymptotes := self.curve.asymptotes:
            backgrounds = [asymptotes.get_background(state, rows, j) for j in range(self.dimension)]
            pairs = zip(tails, self.select_flanks(backgrounds, category), strict=True)
            tails = [apply_asymptotes(net, background, None) for net, background in pairs]
        (p, q), (r, s) = tails
        reached = xp.where(lowest, 0.0, p), xp.where(lowest, -np.inf, q)
        return subtract_tails(
            xp, reached, (xp.where(highest, -np.inf, r), xp.where(highest, 0.0, s))
        )

    def count_outcomes(self, data: Sequence[Array]) -> list[Array]:
        category, count = data
        return [count * (abs(category - k) < 0.5) for k in range(len(self.levels))]

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        category, count = (insert_batch_axes(values, state) for values in slots.data)
        xp, (below, above) = namespace(etas[0]), self.select_flanks(etas, category)

        def compute_loglik(shift: Array) -> Array:
            moved = below + state.scale * shift, above + state.scale * shift
            return xp.times(count, self.compute_log_probability(state, moved, category, rows))

        # A middle category is likeliest halfway between its lines; an outer one, beyond its own.
        lowest, highest = category < 1, category > len(self.levels) - 2
        guess = (state.location - (below + above) / 2) / state.scale
        guess = xp.where(lowest, xp.minimum(guess - 1, 0.0), guess)
        guess = xp.where(highest, xp.maximum(guess + 1, 0.0), guess)
        present, precision = (count > 0) & ~rows.control, count * ~rows.control / 4
        needs_risk = present & ~lowest & np.bool_(not self.curve.asymptotes)
        return Conditional(
            compute_loglik, guess, precision, (below, above), needs_risk, present & ~highest
        )

    def compute_logs(self, state: State, etas: Sequence[Array], rows: Rows) -> list[Array]:
        pairs = zip(self.build_lines(self.curve), etas, strict=True)
        return self.difference_tails([line.compute_tails(state, rows, eta) for line, eta in pairs])

    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        rows, category = self.rows[cells], self.category[cells]
        state, etas = self.compute_predictors(points, rows)
        return self.compute_log_probability(
            state, self.select_flanks(etas, category), category, rows
        )

    def compute_log_probabilities(self, curve: Curve, points: Array, rows: Rows) -> list[Array]:
        return self.difference_tails(
            [line.evaluate(points, rows) for line in self.build_lines(curve)]
        )

    def difference_tails(self, tails: list[Pair]) -> list[Array]:
        xp = namespace(tails[0][0])
        if not self.parallel:
            log_p, log_q = zip(*tails, strict=True)
            monotone = accumulate(log_p, xp.minimum), accumulate(log_q, xp.maximum)
            tails = list(zip(*monotone, strict=True))
        return [tails[0][1], *(subtract_tails(xp, *pair) for pair in pairwise(tails)), tails[-1][0]]

    def find_crossed(self, point: np.ndarray, rows: Rows) -> np.ndarray:
        etas = self.compute_predictors(point, rows)[1]
        return (np.diff(etas, axis=0) > 0).any(axis=0) & ~rows.control

    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring | None:
        """With the observed information, if the lines are all that varies."""
        if not self.geometry.expected_information:
            return None
        link, linear = self._base_curve.link, self._to_linear(points)[:, None]
        location, scale = cast(Pair, link.fixed_standard)
        signs = _SIGNS * scale

        def evaluate_block(part: slice) -> Scoring:
            columns, inner = self._get_flank_columns(linear, part)
            etas = location + scale * (linear @ columns) + _DIFFERENCE_STEPS
            if (mean_offset := self._base_curve.predictor.mean_offset) is not None:
                etas = etas + (self.rows.offset[part, 0] - mean_offset)
            *tails, log_f = link.logs(etas, {})
            p, q = np.where(inner, tails[0][0], _NO_P), np.where(inner, tails[1][0], _NO_Q)
            log_p, count = (
                subtract_tails(numpy_ops, (p[0], q[0]), (p[1], q[1])),
                counts[..., None, part],
            )
            rise = zero_nonfinite(np.exp(log_f[0] - log_p) * inner) * signs
            curvature = zero_nonfinite(rise * (log_f[1] - log_f[0])) * (
                count * (scale / _DIFFERENCE_STEP)
            )
            slopes = np.add.reduce(columns * rise)
            weighted = slopes * count
            information = weighted @ slopes.mT - np.add.reduce((columns * curvature) @ columns.mT)
            value = np.add.reduce(numpy_ops.times(count, log_p), axis=(1, 2))
            return value, np.add.reduce(weighted, axis=2), information

        value, score, information = sum_in_threads(
            evaluate_block, split_into_slices(len(self.pattern), BLOCK_SIZE // (6 * len(points)))
        )
        chain = self._compute_chain_factors(points)
        return value, score * chain, information * chain[:, None] * chain[..., None]

    def _compute_chain_factors(self, points: np.ndarray) -> np.ndarray:
        """The derivative of each linear coordinate in its internal one."""
        return np.exp(points[..., : len(self._is_gap)] * self._is_gap)

    def _get_flank_columns(self, linear: np.ndarray, part: slice) -> Pair:
        """The derivatives of the `select_flanks` in the linear coordinates, as (flank, point,
        coordinate, cell), and which flanks there are."""
        if self.parallel and part.start == 0 and part.stop >= len(self.pattern):
            return self._whole_flank_columns
        return self._find_flank_columns(linear, part)

    @cached_property
    def _whole_flank_columns(self) -> Pair:
        return self._find_flank_columns(np.empty(0), slice(None))

    def subsample_rows(self) -> Self | None:
        if subsample := super().subsample_rows():
            vars(subsample).pop("_whole_flank_columns", None)
        return subsample

    def _find_flank_columns(self, linear: np.ndarray, part: slice) -> Pair:
        x, count = self.rows.matrix[part].T, len(self.levels) - 1
        lines = self.category[part] - np.arange(2)[::-1, None]
        inner = ((lines >= 0) & (lines < count) & ~self.rows.control[part])[:, None, None]
        if self.parallel:
            columns = np.empty((2, 1, len(self._line_map), x.shape[1]))
            columns[:, 0, : len(x)] = x
            columns[:, 0, len(x) :] = -self._gap_weights.take(lines, axis=1, mode="clip").swapaxes(
                0, 1
            )
            return columns, inner
        every = self._line_map.swapaxes(0, 1) @ x
        hidden = np.arange(count)[:, None, None] > np.maximum(lines, 0)[:, None, None]
        acting = np.where(hidden, np.inf, linear[:, 0] @ every).argmin(axis=1)
        return every[acting, :, np.arange(x.shape[1])].mT, inner

    def build_margins(self, point: np.ndarray, counts: np.ndarray) -> Margins:
        """A cell fits better as the lines below it rise, and as those above it fall."""
        x, line_map = self._compute_columns(point), self._line_map[: self._own_count]
        seen = (self.table > 0) & ~self.patterns.control[:, None]
        parts = [
            sign * x[seen[:, side].any(axis=1)] @ line_map[:, j, : x.shape[1]].T
            for j in range(line_map.shape[1])
            for side, sign in ((slice(j + 1, None), 1.0), (slice(j + 1), -1.0))
        ]
        matrix = np.concatenate(parts) * self._compute_chain_factors(point)
        return matrix, np.ones(len(matrix), dtype=bool), np.zeros(len(matrix), dtype=bool)

    def find_nonsmooth_parameters(self, point: np.ndarray, counts: np.ndarray) -> dict[str, str]:
        if self.parallel and not self.geometry.bounded:
            return {}
        rows = self.patterns[self.design.totals[1] > 0]
        if self.find_crossed(point, rows).any():
            reason = "the lines cross within the data, where a category gets probability 0"
            shared = np.bincount(self._column)[self._column] == 1
            return {self.layout.names[j]: reason for j in np.flatnonzero(~shared)}
        lines = self.build_lines(self.curve)
        return self._find_boundary_parameters(
            point, lambda: np.array([c.compute_boundary_distance(point, rows) for c in lines])
        )

    @cached_property
    def _totals(self) -> np.ndarray:
        return ~self.patterns.control @ self.table + 1e-3

    @cached_property
    def _threshold_logits(self) -> np.ndarray:
        """The logits of the overall proportions above each threshold."""
        below = self._totals.cumsum()
        return np.log(below[-1] - below[:-1]) - np.log(below[:-1])

    def list_start_axes(self, *, wide: bool) -> StartAxes:
        gaps = np.log1p(-np.diff(self._threshold_logits) * self._attenuation)
        axes = {tuple(self.layout.select_names(Role.THRESHOLD)): gaps[None]}
        if self._base_curve.asymptotes:
            axes |= self._list_asymptote_starts(*self.design.totals, wide=wide)
        return axes

    @cached_property
    def _initial_residuals(self) -> np.ndarray:
        """Times the design, one scoring step of the logit from no effect of any covariate."""
        rank = 2 * (below := self._totals.cumsum()) - self._totals - below[-1]
        return self.table @ (rank * (below[-1] / (self._totals @ rank**2))) * ~self.patterns.control

    @cached_property
    def _attenuation(self) -> float:
        """Covariates that are left out flatten a logit, by about this much."""
        slopes = (self._initial_residuals @ self.patterns.matrix)[1:]
        return max(1 - LOGIT_ATTENUATION * slopes @ slopes, 0.15) ** -0.5

    def compute_initial_coefficients(self, auxiliary: np.ndarray) -> np.ndarray:
        guess, cuts = np.zeros(self.layout.coefficient_count), self._threshold_logits
        guess[: self._base_curve.predictor.coefficient_count] = (
            self._initial_residuals @ self._compute_initial_columns(auxiliary)
        )
        guess[0] = cuts[0] - (cuts[1:] - cuts[:-1]) @ self._gap_weights[:, 0]
        return guess * self._attenuation


@lru_cache(maxsize=256)
def _declare_gap(level: str) -> Parameter:
    return replace(THRESHOLD_GAP, name=f"gap[{level}]".replace("/", "÷"))


@lru_cache(maxsize=16)
def _build_parallel_map(lines: int, columns: int, centred: bool) -> Pair:
    """How far each gap lowers each line, and the layout of the coefficients and the gaps."""
    gap, identity = np.arange(1, lines)[:, None], np.eye(columns)
    gap_weights = (np.arange(lines) >= gap) - centred * (1 - gap / lines)
    parts = (
        build_outer_map(np.ones((1, lines)), identity),
        build_outer_map(-gap_weights, identity[:1]),
    )
    return gap_weights, np.concatenate(parts)


def _find_nonparallel_directions(design: Design, columns: Collection[int]) -> np.ndarray:
    """Orthonormal rows that span these columns, centred, in the curve's coordinates."""
    terms = design.terms
    own = np.linalg.inv(design.basis.rotation)[:, np.isin(terms.fixed, list(columns))]
    box_cox_columns = np.eye(len(terms.box_cox_columns))[
        np.isin(terms.box_cox_columns, list(columns))
    ]
    if len(box_cox_columns) and len(columns) < len(terms.names) - 1:
        raise FormulaError(
            t"A term with an estimated power can be nonparallel only along with all the others. "
            t"Pass {Option('nonparallel', True)}, or fix the power, as in boxcox(x, 0.5)."
        )
    return block_diag(np.linalg.qr(own)[0].T, box_cox_columns)
