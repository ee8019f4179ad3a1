"""The log probability of an outcome as piecewise cubics in the predictor, for many rows at many
points.

Each piece of `links.tabulation` is split into four cubics. A row then costs a few table lookups in
single precision, whatever the link. A row on a piece with too large an error is evaluated exactly.
"""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.rows import Rows
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.mean_curve import LinkMean
from bayes_links.likelihood.predictor import State
from bayes_links.links.tabulation import (
    MAX_ERROR,
    NODE_COUNT,
    PIECE_COUNT,
    PIECE_WIDTH,
    PREDICTORS,
    TO_CHEBYSHEV,
)
from bayes_links.numerics.blocks import BLOCK_SIZE, split_into_slices

MIN_ROW_COUNT, POINTS_PER_TABLE = 800, 128
"""With fewer rows, or fewer points than two tables hold, the tables save no time."""
ROWS_PER_TABLE = 8192
"""This bounds the memory of a tile."""
MAX_COUNT_NORM = 5000.0
"""The rows' errors are nearly independent, so this keeps their total near 0.005."""
SPLIT_COUNT = 4


def _build_cubic_maps() -> tuple[np.ndarray, np.ndarray]:
    """From a piece's values: to its cubics' coefficients, as (node, cubic * power), with the
    highest power first and on [0, 1]; and to the estimates of error, as (node, estimate)."""
    cubics, errors = [], [8 * TO_CHEBYSHEV[-1]]  # At a kink, the last coefficient is too small.
    for start in np.linspace(-1, 1, SPLIT_COUNT + 1)[:-1]:
        x = (chebyshev.chebpts1(4) + 1) / 2
        nodes, ends = (
            chebyshev.chebvander(start + 2 * own / SPLIT_COUNT, NODE_COUNT - 1) @ TO_CHEBYSHEV
            for own in (x, np.array([0.0, 1.0]))
        )
        cubics.append(np.linalg.solve(np.vander(x), nodes))
        errors += [ends[0] - cubics[-1][-1], ends[1] - cubics[-1].sum(axis=0)]
    return np.vstack(cubics).T, np.transpose(errors)


TO_CUBICS, TO_ERRORS = _build_cubic_maps()


def is_worth_interpolating(curve: Curve, point_count: int, counts: np.ndarray) -> bool:
    """`counts` are the events and the failures of the rows."""
    return (
        point_count >= 2 * POINTS_PER_TABLE
        and counts.shape[1] >= MIN_ROW_COUNT
        and type(curve.mean) is LinkMean
        and all(len(names) == 1 for names in curve.asymptotes.background_names)
        and bool(np.linalg.norm(counts) <= MAX_COUNT_NORM)
    )


class OutcomeTable:
    """For a block of about `POINTS_PER_TABLE` points."""

    @ignore_float_errors()
    def __init__(self, curve: Curve, points: np.ndarray, rows: Rows) -> None:
        self._curve, self._state, self._rows = curve, (state := curve.decode(points)), rows
        self._dosed_row = rows[[rows.control.argmin()]]
        # Only the pieces that the rows reach at a few of the points are built.
        sample = curve.decode(points[:: len(points) // 4 + 1])
        positions = self._compute_positions(
            sample, curve.predictor.evaluate(sample, rows)[:, ~rows.control]
        )
        ends = np.nan_to_num([positions.min(), positions.max()]) / SPLIT_COUNT + [-2, 1]
        first, last = np.clip(ends, [0, 1], [PIECE_COUNT - 1, PIECE_COUNT]).astype(int)
        eta = state.location + state.scale * PREDICTORS[None, first:last].reshape(1, -1)
        values = np.stack(np.broadcast_arrays(*curve.compute_tails(state, self._dosed_row, eta)), 1)
        values = values.reshape(-1, last - first, NODE_COUNT)
        is_inaccurate = ~(
            np.abs(TO_ERRORS.T @ values.reshape(-1, NODE_COUNT).T) < 2 * MAX_ERROR
        ).all(axis=0)
        values[is_inaccurate.reshape(values.shape[:2])] = np.nan
        cubics = np.full((len(values), PIECE_COUNT + 2, 4 * SPLIT_COUNT), np.nan, np.float32)
        found = values.reshape(-1, NODE_COUNT) @ TO_CUBICS
        cubics[:, first + 1 : last + 1] = found.reshape(len(values), last - first, -1)
        self._cubics, self._size = cubics.reshape(-1, 4), (PIECE_COUNT + 2) * SPLIT_COUNT
        self._starts = 2 * self._size * np.arange(len(values) // 2, dtype=np.float32)[:, None]

    @staticmethod
    def _compute_positions(state: State, eta: np.ndarray) -> np.ndarray:
        """In cubics from the start of the table, whose first and last pieces are NaN."""
        t = (eta - state.location).astype(np.float32)
        t *= np.asarray((SPLIT_COUNT / PIECE_WIDTH) ** 2 / state.scale, np.float32)
        position = t / np.sqrt(np.abs(t) + np.float32(1e-30))
        position += SPLIT_COUNT * (PIECE_COUNT / 2 + 1)
        return position

    @ignore_float_errors()
    def interpolate(self, is_failure: np.ndarray) -> np.ndarray:
        """(point, row): the log probability of each row's outcome."""
        curve, state, rows = self._curve, self._state, self._rows
        result = np.empty((len(state.coefficients), len(rows)), order="F")
        offsets = np.float32(self._size) * is_failure
        for part in split_into_slices(len(rows), BLOCK_SIZE // len(result)):
            x = self._compute_positions(state, curve.predictor.evaluate(state, rows[part]))
            x = np.fmin(np.fmax(x, 0, out=x), self._size - 1, out=x)
            x -= (cubic := np.floor(x))
            cubic += self._starts
            cubic += offsets[part]
            x, coefficients = x.T, self._cubics.take(cubic.T.astype(np.intp), axis=0)
            total = coefficients[..., 0] * x
            for power in (1, 2):
                total += coefficients[..., power]
                total *= x
            np.add(total, coefficients[..., 3], out=result.T[part])
        result[:, rows.control] = np.nan
        row, point = np.divmod(np.flatnonzero(np.isnan(result.T)), len(result))
        for part in split_into_slices(len(row), BLOCK_SIZE):
            tails = curve.compute_tails(_select_points(state, point[part]), rows[row[part, None]])
            result[point[part], row[part]] = np.where(
                is_failure[row[part]], tails[1][:, 0], tails[0][:, 0]
            )
        return result


def _select_points(state: State, index: np.ndarray) -> State:
    def select(x: Any) -> Any:
        return x[index] if np.ndim(x) == 2 else x

    shapes, values = (
        {name: select(x) for name, x in own.items()} for own in (state.shapes, state.values)
    )
    location, scale, *slopes = map(select, [state.location, state.scale, *state.slopes])
    return State(select(state.coefficients), slopes, location, scale, shapes, values)
