"""Firth's (1993) penalty, half the log determinant of the information."""

from functools import partial

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.numerics.optimiser import Objective, Scoring
from bayes_links.numerics.stable import zero_nonfinite


def add_firth_penalty(objective: Objective) -> Objective:
    """The objective times Jeffreys's prior, whose maximum is finite even under separation."""
    return partial(_score_with_penalty, objective)


def _compute_penalty(objective: Objective, points: np.ndarray) -> np.ndarray:
    flat = points.reshape(-1, points.shape[-1])
    information = objective(flat, np.zeros(len(flat), dtype=int))[2]
    with ignore_float_errors():
        return np.linalg.slogdet(information)[1].reshape(points.shape[:-1]) / 2


def _score_with_penalty(
    objective: Objective, points: np.ndarray, problem_indices: np.ndarray
) -> Scoring:
    value, score, information = objective(points, problem_indices)
    penalty = partial(_compute_penalty, objective)
    return (
        value + penalty(points),
        score + zero_nonfinite(compute_jacobian(penalty, points)),
        information,
    )
