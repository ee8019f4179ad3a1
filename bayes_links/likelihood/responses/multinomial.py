"""Baseline-category logits: log(p_k / p_first) is line k."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import product
from operator import add
from typing import Self, cast

import numpy as np
from scipy.linalg import helmert

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.errors import FormulaError
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.population import PopulationMean
from bayes_links.likelihood.effects.slots import Conditional, Slots, insert_batch_axes
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.base import Margins
from bayes_links.likelihood.responses.categories import CategoryResponse, build_outer_map
from bayes_links.likelihood.responses.curve_response import StartAxes
from bayes_links.messages import Message, Option
from bayes_links.numerics.blocks import BLOCK_SIZE, split_into_slices, sum_in_threads
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.numerics.optimiser import Scoring


class Multinomial(CategoryResponse):
    """The coordinates are contrasts between the categories, so that the default prior is the same
    whichever is the baseline, and gives the odds of any two the prior of a binary logit. A group's
    effect is added to every line, and so acts on the odds of leaving the baseline."""

    description = Message(t"{Option('family', 'multinomial')}")

    def __init__(self, design: Design, curve: Curve) -> None:
        levels, terms = design.response.levels, design.terms.names
        self._contrasts = _build_contrasts(len(levels))
        line_map = build_outer_map(self._contrasts, np.eye(len(terms)))
        reported = {
            f"{term}[{level}]": (line, column)
            for (line, level), (column, term) in product(enumerate(levels[1:]), enumerate(terms))
        }
        super().__init__(design, curve, line_map, reported)
        self.geometry = replace(self.geometry, expected_information=not design.groups)

    def list_start_axes(self, *, wide: bool) -> StartAxes:
        return {}

    def list_grades(self, grade: Hashable) -> list[Hashable]:
        raise FormulaError(
            t"Unordered categories have no effective dose. Use crossing(), or "
            t"{Option('family', 'ordinal')}."
        )

    def select_line(self, curve: Curve, key: Hashable) -> Curve:
        """The chance of the first of two categories, given that it is one of them."""
        if isinstance(curve.mean, PopulationMean) or curve.get_group_effects:
            raise FormulaError("crossing() does not apply to a model with groups. Use predict().")
        with_baseline = np.pad(self._line_map, ((0, 0), (1, 0), (0, 0)))
        first, second = cast(tuple[int, int], key)
        line_map = with_baseline[:, first] - with_baseline[:, second]
        line_map[:, curve.predictor.coefficient_count :] = self._line_map[
            :, 0, curve.predictor.coefficient_count :
        ]
        return self._map_curve(curve, line_map)

    def with_design(self, design: Design) -> Self:
        return type(self)(design, self._base_curve)

    def compute_predictors(self, points: Array, rows: Rows) -> tuple[State, list[Array]]:
        states = [line.decode(points) for line in self.build_lines(self.curve)]
        return states[0], [self.curve.predictor.evaluate(state, rows) for state in states]

    def compute_logs(self, state: State, etas: Sequence[Array], rows: Rows) -> list[Array]:
        return _normalise_logits(list(etas))

    def compute_log_probabilities(self, curve: Curve, points: Array, rows: Rows) -> list[Array]:
        states = [line.decode(points) for line in self.build_lines(curve)]
        etas = [curve.predictor.evaluate(state, rows) for state in states]
        if not isinstance(curve.mean, PopulationMean):
            return _normalise_logits(etas)
        total = np.logaddexp.reduce(etas)
        log_p, log_q = curve.mean.compute_tails(states[0], total, rows)
        return [log_q, *(log_p + eta - total for eta in etas)]

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        """Only whether an individual leaves the baseline depends on the shift."""
        (category, count), xp = (
            (insert_batch_axes(x, state) for x in slots.data),
            namespace(etas[0]),
        )
        total, has_left = reduce(xp.logaddexp, etas), category > 0
        within = sum(
            xp.where(abs(category - k) < 0.5, eta - total, 0.0) for k, eta in enumerate(etas, 1)
        )

        def compute_loglik(shift: Array) -> Array:
            return count * (xp.where(has_left, *xp.logistic_tails(total + shift)) + within)

        guess = xp.where(has_left, xp.maximum(1 - total, 0.0), xp.minimum(-1 - total, 0.0))
        return Conditional(compute_loglik, guess, count / 4, (total,), has_left, ~has_left)

    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        used, own = np.unique(self.pattern[cells], return_inverse=True)
        logs = self.compute_log_probabilities(self.curve, points, self.patterns[used])
        joined = namespace(points).concatenate(logs, axis=-1)
        return joined[..., self.category[cells] * len(used) + own]

    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring:
        lines, size = self._line_map.shape[1:]
        own, plain = points @ self._line_map.swapaxes(0, 1), self._base_curve
        state, categories = plain.decode(own), np.arange(lines + 1)[:, None, None]

        def evaluate_block(part: slice) -> Scoring:
            rows, count = self.rows[part], counts[..., part]
            seen = (self.category[part] == categories) * count
            logs = np.array(_normalise_logits(list(plain.predictor.evaluate(state, rows))))
            p, columns = np.exp(logs[1:]), [np.asfortranarray(rows.matrix)] * lines
            if plain.predictor.box_cox:
                columns = [
                    compute_jacobian(lambda x: plain.predictor.evaluate(plain.decode(x), rows), at)
                    for at in own
                ]
            expected = p * count
            residuals, score = seen[1:] - expected, np.empty((len(points), lines, size))
            information = np.empty((len(points), lines, size, lines, size))
            for k in range(lines):
                score[:, k] = (residuals[k][:, None] @ columns[k])[:, 0]
                for m in range(k + 1):
                    weights = (expected[k] * ((k == m) - p[m]))[:, None]
                    block = (columns[k].mT * weights) @ columns[m]
                    information[:, k, :, m], information[:, m, :, k] = block, block.mT
            return (logs * seen).sum(axis=(0, 2)), score.reshape(len(points), -1), information

        value, score, information = sum_in_threads(
            evaluate_block, split_into_slices(len(self.pattern), BLOCK_SIZE // (4 * len(points)))
        )
        chain = self._line_map.reshape(len(self._line_map), -1)
        information = information.reshape(len(points), lines * size, -1)
        return value, score @ chain.T, chain @ information @ chain.T

    def build_margins(self, point: np.ndarray, counts: np.ndarray) -> Margins:
        """The log odds of each cell's category against each other one."""
        counts = self.counts if self.design.groups else counts  # Those are then of whole groups.
        pattern, category = self.pattern[counts > 0], self.category[counts > 0]
        line_map = np.pad(
            self._line_map[
                : self.layout.coefficient_count, :, : self.curve.predictor.coefficient_count
            ],
            ((0, 0), (1, 0), (0, 0)),
        )
        x, levels = self._compute_columns(point), range(len(self.levels))
        matrix = np.concatenate(
            [
                x[pattern[category == k]] @ (line_map[:, k] - line_map[:, other]).T
                for k, other in product(levels, levels)
                if k != other
            ]
        )
        return matrix, np.ones(len(matrix), dtype=bool), np.zeros(len(matrix), dtype=bool)

    def compute_initial_coefficients(self, auxiliary: np.ndarray) -> np.ndarray:
        """Linear discriminant analysis, damped so that it stays finite under separation."""
        totals, linear = self.table.sum(axis=0), self._base_curve.predictor.linear_count
        means = self.table.T @ self._compute_initial_columns(auxiliary) / totals[:, None]
        means -= totals @ means / totals.sum()
        own = means[:, :linear]
        within = np.eye(linear) - 0.95 * (own.T * (totals / totals.sum())) @ own
        slopes = np.linalg.solve(within, own.T).T
        levels = np.log(totals) - (slopes * own).sum(axis=1) / 2
        means[:, :linear] = slopes + levels[:, None] * self._base_curve.predictor.basis.constant
        return np.linalg.solve(self._contrasts.T, means[1:] - means[0]).ravel()


@cache
def _build_contrasts(categories: int) -> np.ndarray:
    """From the coordinates to each category's log odds against the first."""
    contrasts = helmert(categories)
    return (contrasts[:, :1] - contrasts[:, 1:]) / np.sqrt(2)


def _normalise_logits(etas: list[Array]) -> list[Array]:
    """The log probability of each category, from the log odds of the others against the first."""
    xp = namespace(etas[0])
    top = xp.constant(reduce(xp.maximum, etas, 0.0))
    etas = [-top, *(eta - top for eta in etas)]
    total = xp.log(reduce(add, map(xp.exp, etas)))
    return [eta - total for eta in etas]
