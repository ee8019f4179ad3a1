"""Independent binomial counts along a curve."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Self

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.slots import Conditional, Slots, insert_batch_axes
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.base import MIN_SUBSAMPLE_RATIO
from bayes_links.likelihood.responses.counts import (
    CountResponse,
    compute_binomial_kernel,
    log_choose,
)
from bayes_links.likelihood.responses.outcome_table import (
    POINTS_PER_TABLE,
    ROWS_PER_TABLE,
    OutcomeTable,
    is_worth_interpolating,
)
from bayes_links.likelihood.responses.tail_derivatives import (
    Derivatives,
    build_derivatives,
    expand_derivatives,
)
from bayes_links.messages import Message, Option
from bayes_links.numerics.blocks import (
    BLOCK_SIZE,
    map_in_threads,
    split_into_slices,
    split_into_tiles,
    sum_in_threads,
)
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import zero_nonfinite

MIN_LOG_RISK = -1e250
"""Stands for minus infinity in a product with a count, which may be 0."""


def _sum_tiles(
    f: Callable[[tuple[slice, slice]], np.ndarray],
    tiles: list[tuple[slice, slice]],
    point_count: int,
) -> np.ndarray:
    """For each point, the sum of `f` over its tiles of points by rows."""
    result = np.zeros(point_count)
    for (point_slice, _), found in zip(tiles, map_in_threads(f, tiles), strict=True):
        result[point_slice] += found
    return result


class Binomial(CountResponse):
    """`counts` holds the events and the failures of each covariate pattern."""

    description = Message(t"{Option('family', 'binomial')}")

    def __init__(self, design: Design, curve: Curve) -> None:
        super().__init__(design, curve)
        self.counts = self.pattern_counts
        self.geometry = replace(self.geometry, expected_information=not design.groups)

    def with_design(self, design: Design) -> Self:
        return type(self)(design, self.curve)

    def pool_slots(self) -> tuple[Slots, np.ndarray]:
        """A slot holds the individuals of a group that share covariates: (events, failures)."""
        data = self.design.response
        slot, row = find_unique_rows(*self.design.members, self.design.pattern)
        failures = data.trials - data.events
        columns = data.events, failures, log_choose(data.events, failures)
        *counts, constants = (np.bincount(slot, column * data.weights) for column in columns)
        return Slots(row, tuple(counts)), constants

    def count_outcomes(self, data: Sequence[Array]) -> list[Array]:
        return list(data)

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        events, failures = (insert_batch_axes(values, state) for values in slots.data)
        kernel = partial(compute_binomial_kernel, (events, failures))
        return self._build_count_conditional(state, etas[0], rows, (events, failures), kernel)

    @cached_property
    def constant(self) -> float:
        response = self.design.response
        has_several = (response.trials > 1) | bool(response.design_effect)
        events, trials = response.events[has_several], response.trials[has_several]
        return float(response.weights[has_several] @ log_choose(events, trials - events))

    def compute_cell_loglik(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        _, row, counts = self._cells
        tails = self.curve.evaluate(points, self.patterns[self.design.pattern[row[cells]]])
        return compute_binomial_kernel(counts[:, cells], tails) + log_choose(*counts[:, cells])

    def approximate_cell_loglik(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
        """`compute_cell_loglik` to about 1e-5, if these are many points and many single trials."""
        row, counts = self._cells[1][cells], self._cells[2][:, cells]
        if not (
            is_worth_interpolating(self.curve, len(points), counts)
            and np.all(counts.sum(axis=0) == 1)
            and not self.design.response.design_effect
        ):
            return None
        rows, result = self.patterns[self.design.pattern[row]], np.empty((len(points), len(cells)))

        def fill_block(part: slice) -> None:
            result[part] = OutcomeTable(self.curve, points[part], rows).interpolate(counts[1] > 0)

        list(map_in_threads(fill_block, split_into_slices(len(points), POINTS_PER_TABLE)))
        return result

    def _interpolate_loglik(self, points: np.ndarray, counts: np.ndarray) -> np.ndarray:
        outcome, pattern = np.nonzero(counts)
        rows, weights = self.patterns[pattern], counts[outcome, pattern]

        def evaluate_tile(tile: tuple[slice, slice]) -> np.ndarray:
            table = OutcomeTable(self.curve, points[tile[0]], rows[tile[1]])
            return table.interpolate(outcome[tile[1]] > 0) @ weights[tile[1]]

        point_slices = split_into_slices(len(points), POINTS_PER_TABLE)
        tiles = list(product(point_slices, split_into_slices(len(rows), ROWS_PER_TABLE)))
        return _sum_tiles(evaluate_tile, tiles, len(points))

    def compute_counts(self, multiplicity: np.ndarray) -> np.ndarray:
        _, row, counts = self._cells
        result = np.zeros((*multiplicity.shape[:-1], *self.counts.shape))
        np.add.at(result.T, self.design.pattern[row], (multiplicity[..., None, :] * counts).T)
        return result

    def compute_point_loglik(self, points: Array, counts: Array) -> Array:
        return compute_binomial_kernel(
            (counts[0], counts[1]), self.curve.evaluate(points, self.patterns)
        ).sum()

    def compute_loglik(self, points: np.ndarray, counts: np.ndarray) -> np.ndarray:
        def evaluate_block(tile: tuple[slice, slice]) -> np.ndarray:
            with ignore_float_errors():
                tails = self.curve.evaluate(points[tile[0]], self.patterns[tile[1]])
                (log_p, log_q), (events, failures) = tails, counts[:, tile[1]]
                total = (
                    np.fmax(log_p, MIN_LOG_RISK) @ events + np.fmax(log_q, MIN_LOG_RISK) @ failures
                )
                return np.where(total < -1e200, -np.inf, total)

        if len(points) * len(self.patterns) <= BLOCK_SIZE:
            return evaluate_block((slice(None), slice(None)))
        if is_worth_interpolating(self.curve, len(points), counts):
            return self._interpolate_loglik(points, counts)
        tiles = list(split_into_tiles(len(points), len(self.patterns)))
        return _sum_tiles(evaluate_block, tiles, len(points))

    def subsample_rows(self) -> "Binomial | None":
        size = len(self.patterns)
        sample_size = max(
            20_000 if self.geometry.unimodal else 2_000, 200 * self.layout.coefficient_count
        )
        if size < MIN_SUBSAMPLE_RATIO * sample_size:
            return None
        chosen = np.random.default_rng(0).choice(size, sample_size, replace=False)
        # Controls are few patterns, and a background of 0 could be impossible with them.
        chosen = np.union1d(chosen, np.flatnonzero(self.patterns.control))
        subsample = copy(self)
        subsample.patterns, subsample.counts = self.patterns[chosen], self.counts[:, chosen]
        subsample.counts[:, subsample.patterns.control] *= sample_size / size
        # A trace of each outcome keeps the sample from being separated by chance.
        subsample.counts += 1e-4 * (not self.geometry.bounded) * ~subsample.patterns.control
        subsample.pattern_counts = subsample.counts
        return subsample

    def simulate_counts(
        self, point: np.ndarray, replicates: int, rng: np.random.Generator
    ) -> np.ndarray:
        trials, risk = (
            self.pattern_counts.sum(axis=0),
            np.exp(self.curve.evaluate(point, self.patterns)[0]),
        )
        events = rng.binomial(
            trials.astype(np.int64), np.minimum(risk, 1.0), (replicates, len(trials))
        )
        return np.stack([events, trials - events], axis=1)

    def compute_leverage(self, point: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Of one unit of each cell."""
        _, row, counts = self._cells
        with ignore_float_errors():
            _, rise, fall = build_derivatives(self, point[None])(self.patterns)
        rise, fall = (expand_derivatives(self, slopes, self.patterns)[0] for slopes in (rise, fall))
        return ((covariance @ rise) * fall).sum(axis=0)[self.design.pattern[row]] * counts.sum(
            axis=0
        )

    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring:
        slopes = build_derivatives(self, points)

        def evaluate_block(part: slice) -> Scoring:
            return self.compute_row_score(slopes, self.patterns[part], counts[..., part])

        parts = split_into_slices(len(self.patterns), BLOCK_SIZE // (2 * len(points)))
        value, score, information = sum_in_threads(evaluate_block, parts)
        return value, score, information

    def compute_row_score(self, slopes: Derivatives, rows: Rows, counts: np.ndarray) -> Scoring:
        """`compute_score` for any rows, which may have the points' batch axis."""
        events, failures = counts[..., 0, :], counts[..., 1, :]
        with ignore_float_errors():
            tails, rise, fall = slopes(rows)
            value = compute_binomial_kernel((events, failures), tails).sum(axis=-1)
            score_terms = zero_nonfinite(events * rise - failures * fall)
            root = zero_nonfinite(
                np.copysign(np.sqrt(np.abs(rise * fall) * (events + failures)), rise)
            )
        roots, x = expand_derivatives(self, root, rows), rows.matrix
        linear = score_terms[0] @ x if x.ndim == 2 else (score_terms[0][:, None] @ x)[:, 0]
        return value, np.hstack([linear, score_terms[1:].sum(axis=-1).T]), roots @ roots.mT
