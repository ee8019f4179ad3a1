"""Covariates in the form that the likelihood reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_links.design.collapse import find_unique_rows, is_unique


@dataclass(frozen=True)
class Rows:
    matrix: np.ndarray
    """The columns that depend on no parameter."""
    control: np.ndarray
    """True at dose 0 under a logarithm, where the curve is 0. The columns hold zeros there."""
    slopes: np.ndarray
    """The covariates of the random slopes of all group terms."""
    box_cox_columns: np.ndarray
    """The columns that are yet to be multiplied by a Box-Cox transform."""
    x: np.ndarray
    """What each estimated power transforms."""
    offset: np.ndarray
    """The sum of the formula's offsets, as one column or none."""
    background_weights: np.ndarray
    """Under `background_by`, the weight of each background parameter in the row's background."""

    def __len__(self) -> int:
        return len(self.control)

    def __getitem__(self, index: Any) -> "Rows":
        if isinstance(index, slice) and index == slice(None):
            return self
        return Rows(*[array[index] for array in vars(self).values()])

    def find_patterns(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's pattern, and one row of each pattern. Patterns are in no particular order."""
        columns = (
            *self.matrix.T[::-1],
            *self.slopes.T,
            *self.box_cox_columns.T,
            *self.x.T,
            self.control,
            *self.offset.T,
            *self.background_weights.T,
        )
        if any(map(is_unique, columns)):
            return np.arange(len(self)), np.arange(len(self))
        return find_unique_rows(*columns)

    def take(self, index: np.ndarray) -> "Rows":
        """`self[index]`, without a copy if that is every row in order."""
        whole = len(index) == len(self) and (index == np.arange(len(self))).all()
        return self if whole else self[index]

    def compute_magnitude(self) -> np.ndarray:
        """The size of each row's largest entry, which is NaN where the formula is undefined."""
        return np.abs(
            np.hstack([self.matrix, self.slopes, self.box_cox_columns, self.offset, 0 * self.x])
        ).max(axis=1)
