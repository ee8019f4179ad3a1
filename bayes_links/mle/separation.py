"""Separation: a direction in which the coefficients can grow for ever while the fit improves.

It is a property of the data, found by linear programming (Albert and Anderson 1984).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

MIN_SEPARATION_MARGIN = 1e-7
"""Well above the linear programme's tolerance, for rows of unit scale."""


@dataclass(frozen=True)
class Separation:
    perfect: np.ndarray
    """Which rows are predicted perfectly in the limit."""
    signed: np.ndarray
    directions: np.ndarray
    ray: np.ndarray
    """A direction of the coefficients that improves the predictor of each such row by 1 or more."""

    def find_limit(self, gradient: np.ndarray) -> float:
        """Where a linear function of the coefficients goes: to an infinity, or NaN if either."""
        along = gradient @ self.directions
        along = along / max(np.linalg.norm(along), 1e-300)
        rises, falls = (
            s * along @ _solve_direction(self.signed, s * along) > MIN_SEPARATION_MARGIN
            for s in (1, -1)
        )
        return np.nan if rises == falls else np.inf if rises else -np.inf


def check_overlap(x: np.ndarray, has_event: np.ndarray, has_failure: np.ndarray) -> np.ndarray:
    """For an intercept and one covariate, along the last axis: whether an event lies above a
    failure, and whether a failure lies above an event. The data are separated unless both do."""
    observed = np.array([has_event, has_failure])
    lowest = np.where(observed, x, np.inf).min(axis=-1)
    return np.where(observed, x, -np.inf).max(axis=-1) > lowest[::-1]


def find_separation(
    matrix: np.ndarray, has_event: np.ndarray, has_failure: np.ndarray
) -> Separation | None:
    """`has_event` marks the rows with an event, and `has_failure` those with a failure."""
    is_line = matrix.shape[1] == 2 and np.ptp(matrix[has_event | has_failure, 0]) == 0
    if is_line and check_overlap(matrix[:, 1], has_event, has_failure).all():
        return None
    mixed = matrix[has_event & has_failure]
    directions = np.eye(matrix.shape[1])
    if len(mixed):
        directions = null_space(np.linalg.qr(mixed, mode="r"), rcond=1e-10)
    pure = np.flatnonzero(has_event != has_failure)
    if not directions.shape[1] or not len(pure):
        return None
    sign = np.where(has_event[pure], 1.0, -1.0)
    if len(pure) > 5_000:
        # What separates all the rows separates a sample of them, if that has full rank.
        sample = np.linspace(0, len(pure) - 1, 1_000).astype(int)
        signed = (matrix[pure[sample]] @ directions) * sign[sample, None]
        if (
            np.linalg.matrix_rank(signed) == signed.shape[1]
            and not _find_perfect_rows(signed)[0].any()
        ):
            return None
    signed = (matrix[pure] @ directions) * sign[:, None]
    perfect = np.zeros(len(matrix), dtype=bool)
    perfect[pure], ray = _find_perfect_rows(signed)
    if not perfect.any():
        return None
    return Separation(
        perfect, signed, directions, directions @ ray / (signed @ ray)[perfect[pure]].min()
    )


def _find_perfect_rows(signed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be predicted perfectly, and a direction that improves them all."""
    perfect, ray = np.zeros(len(signed), dtype=bool), np.zeros(signed.shape[1])
    while not perfect.all():
        direction = _solve_direction(signed, signed[~perfect].sum(axis=0))
        gained = ~perfect & (signed @ direction > MIN_SEPARATION_MARGIN)
        if not gained.any():
            break
        perfect, ray = perfect | gained, ray + direction
    return perfect, ray


def _solve_direction(signed: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """The direction that earns most while no row fits worse. Rows join as they are violated."""
    active = np.linspace(0, len(signed) - 1, min(len(signed), 200)).astype(int)
    while True:
        direction = linprog(
            -reward,
            -signed[active],
            np.zeros(len(active)),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": 1e-10},
        ).x
        slack = signed @ direction
        slack[active] = 0.0
        violated = np.flatnonzero(slack < -1e-10)
        if not len(violated):
            return direction
        active = np.r_[active, violated[np.argsort(slack[violated])[:200]]]
