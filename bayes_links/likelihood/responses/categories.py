"""What the distributions of a response with several categories have in common.

Each has several lines: predictors of one curve, whose coordinates are linear in its own.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayes_links.arrays import ignore_float_errors, namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import find_unique_rows, rank_codes, sum_by
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.errors import FormulaError, check_choice
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.slots import Slots
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.responses.base import MIN_SUBSAMPLE_RATIO
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.parameters import Parameter


def build_outer_map(by_line: np.ndarray, by_coefficient: np.ndarray) -> np.ndarray:
    """A line map with one coordinate for each pair of rows."""
    products = by_line[:, None, :, None] * by_coefficient[:, None]
    return products.reshape(-1, *products.shape[2:])


def _to_linear(coefficient_count: int, own: int, size: int, points: Array) -> Array:
    """The coordinates in which the lines are linear: a gap is searched as log1p of itself."""
    if own == coefficient_count:
        return points[..., :size]
    xp = namespace(points)
    gaps = xp.expm1(points[..., coefficient_count:own])
    return xp.concatenate([points[..., :coefficient_count], gaps, points[..., own:size]], axis=-1)


def _apply_line_map(linear: Callable[[Array], Array], line_map: np.ndarray, points: Array) -> Array:
    return linear(points) @ line_map


class CategoryResponse(CurveResponse):
    """A cell is one category at one covariate pattern."""

    description = "a multinomial or ordinal response"

    def __init__(
        self,
        design: Design,
        curve: Curve,
        line_map: np.ndarray,
        reported: dict[str, tuple[int, int]],
        gaps: Sequence[Parameter] = (),
    ) -> None:
        """`line_map` is (own coordinate, line, the curve's coefficient). `reported` gives, for each
        name, its line and its column of the design. The last own coordinates are the `gaps`."""
        self._declare_parameters(design, curve, list(reported), gaps)
        self.levels, self.dimension = design.response.levels, len(design.response.levels) - 1
        (own, line_count, columns), extra = line_map.shape, len(curve.auxiliary)
        self._line_map = np.zeros((own + extra, line_count, size := columns + extra))
        self._line_map[:own, :, :columns] = line_map
        self._line_map[own:, :, columns:] = np.eye(extra)[:, None]
        self._line, self._column = np.array(list(reported.values())).T
        self._reported_indices = np.concatenate(
            [self._line * size + self._column, np.arange(columns, size)]
        )
        self._to_linear = partial(_to_linear, own - len(gaps), own, own + extra)
        self._base_curve, self._own_count = curve, own
        self._row_cell, cells = rank_codes(
            design.pattern * len(self.levels) + design.response.values
        )
        self.pattern, self.category = np.divmod(cells, len(self.levels))
        self.counts = self.partition.multiplicity
        self.rows = self.patterns.take(self.pattern)
        """Of each cell."""

    @cached_property
    def curve(self) -> Curve:  # type: ignore[override]
        """The mean of the lines."""
        return self._map_curve(self._base_curve, self._line_map.mean(axis=1))

    def _map_curve(self, curve: Curve, line_map: np.ndarray, line: int = 0) -> Curve:
        # A curve that referred to this response would keep its memory in use.
        parameter_map = partial(_apply_line_map, self._to_linear, line_map)
        asymptotes = replace(curve.asymptotes, line=line) if curve.asymptotes else curve.asymptotes
        return replace(curve, parameter_map=parameter_map, asymptotes=asymptotes)

    def build_lines(self, curve: Curve) -> list[Curve]:
        return [
            self._map_curve(curve, own, j) for j, own in enumerate(self._line_map.swapaxes(0, 1))
        ]

    def expand_to_lines(self, columns: np.ndarray) -> np.ndarray:
        """From the curve's columns to each line's, as (line, row, linear coordinate)."""
        line_map = self._line_map[: self._own_count, :, : columns.shape[1]]
        return columns @ line_map.transpose(1, 2, 0)

    def to_reported_scale(self, points: Array) -> Array:
        flat = self._to_linear(points) @ self._line_map.reshape(len(self._line_map), -1)
        batch = tuple(points.shape[i] for i in range(points.ndim - 1))
        lines = self._base_curve.to_reported_scale(
            flat.reshape((*batch, *self._line_map.shape[1:]))
        )
        return lines.reshape((*batch, self._line_map[0].size))[..., self._reported_indices]

    def arrange_coefficients(self, reported: Sequence[Array]) -> list[list[Array]]:
        def select(line: int, column: int) -> Array:
            # A column that has one coefficient has it on every line.
            indices = np.flatnonzero(self._column == column)
            return reported[indices[(self._line[indices] == line).argmax()]]

        columns = range(len(self.design.terms.names))
        return [[select(line, column) for column in columns] for line in range(self.dimension)]

    def find_reported_indices(self, columns: ArrayLike) -> np.ndarray:
        return np.flatnonzero(np.isin(self._column, columns))

    def find_internal_indices(self, indices: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self._line_map[:, :, indices].any(axis=(1, 2)))

    def pool_slots(self) -> tuple[Slots, np.ndarray]:
        """A slot holds a group's individuals of one category and pattern: (category, count)."""
        design, data = self.design, self.design.response
        slot, row = find_unique_rows(*design.members, design.pattern, data.values)
        return Slots(row, (data.values[row], np.bincount(slot, data.weights))), np.zeros(len(row))

    def find_level(self, level: Hashable) -> int:
        labels = [str(known) for known in self.levels]
        if level not in self.levels:
            check_choice("level", str(level), labels)
        return self.levels.index(level) if level in self.levels else labels.index(str(level))

    def find_level_pair(self, first: Hashable, second: Hashable) -> tuple[int, int]:
        if (indices := (self.find_level(first), self.find_level(second)))[0] == indices[1]:
            raise FormulaError(f"Name two different categories, not {first!r} twice.")
        return indices

    @abstractmethod
    def compute_log_probabilities(self, curve: Curve, points: Array, rows: Rows) -> list[Array]:
        """Of each category. `curve` says whose: the population's, or one litter's."""

    @cached_property
    def partition(self) -> Partition:
        design = self.design
        return Partition(
            design.row_unit, design.table.index, self._row_cell, design.response.weights
        )

    @cached_property
    def table(self) -> np.ndarray:
        """The number of individuals in each (pattern, category)."""
        table = np.zeros((len(self.patterns), len(self.levels)))
        table[self.pattern, self.category] = self.partition.multiplicity
        return table

    def _compute_columns(self, point: np.ndarray) -> np.ndarray:
        """The design at a point's powers."""
        return self._base_curve.compute_columns(
            self._to_linear(point) @ self._line_map[:, 0], self.patterns
        )

    def _compute_initial_columns(self, auxiliary: np.ndarray) -> np.ndarray:
        if not self._base_curve.predictor.box_cox:
            return self.patterns.matrix
        return self._compute_columns(np.r_[np.zeros(self.layout.coefficient_count), auxiliary])

    def subsample_rows(self) -> Self | None:
        sample_size = max(16_000 if self.geometry.unimodal else 3_000, 200 * len(self.layout.names))
        if len(self.counts) < MIN_SUBSAMPLE_RATIO * sample_size:
            return None
        # Rare categories are kept whole, and the rest weighted to stand for theirs.
        probability = np.minimum(sample_size / len(self.levels) / np.bincount(self.category), 1.0)
        probability = probability[self.category]
        chosen = np.flatnonzero(np.random.default_rng(0).random(len(probability)) < probability)
        subsample = copy(self)
        subsample.table = self.table  # Initial values are those for all the data.
        subsample.pattern, subsample.category = self.pattern[chosen], self.category[chosen]
        subsample.counts, subsample.rows = (self.counts / probability)[chosen], self.rows[chosen]
        return subsample

    @property
    def outcomes(self) -> np.ndarray:
        return self.design.response.values[self.partition.expansion]

    @ignore_float_errors()
    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        *logs, _ = self.compute_row_logs(points, self.partition.expansion, shift)
        uniform = rng.random(logs[0].shape)
        return np.sum([uniform > below for below in accumulate(map(np.exp, logs))], axis=0)

    def decode_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        return np.array(self.levels, dtype=object)[outcomes]

    def compute_check_statistics(
        self, outcomes: np.ndarray, by: str, centre: np.ndarray
    ) -> np.ndarray:
        """The count of each category, in each litter or at each covariate pattern."""
        groups = self.design.groups
        member = groups[0].member if groups and by == "litter" else self.design.pattern
        member = member[self.partition.expansion]
        counts = [sum_by(1.0 * (outcomes == k), member) for k in range(len(self.levels))]
        return np.concatenate(counts, axis=-1)
