"""The column of `background_by`, as weights of the background parameters."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_links.design.covariates import Covariates
from bayes_links.design.values import validate_rows
from bayes_links.errors import DataError
from bayes_links.messages import Option

MAX_BACKGROUND_GROUPS = 30
"""Each adds a parameter that is differentiated numerically."""


@dataclass(frozen=True)
class BackgroundGroups:
    """A factor has a background for each level. A numeric column has one at each end of its range
    and is linear in between, so that every row's background is a proportion."""

    column: str
    values: list[Hashable]
    """The levels, or else the ends of the range."""
    limits: tuple[float, float] | None

    @property
    def labels(self) -> list[str]:
        if self.limits is None:
            return [str(level) for level in self.values]
        return [f"{self.column}={end:.12g}" for end in self.limits]

    def compute_weights(self, table: Covariates) -> np.ndarray:
        """(row, parameter). Each row sums to 1."""
        values = table.values[self.column]
        if self.limits is None:
            index = pd.Index(self.values).get_indexer(table.levels[self.column])[values]
            return np.eye(len(self.values))[index]
        lower, upper = self.limits
        if (outside := (values < lower) | (values > upper)).any():
            hint = f"The background is estimated only from {lower:g} to {upper:g}."
            validate_rows(table.frame[self.column], outside, "is outside the data's range", hint)
        return np.column_stack([upper - values, values - lower]) / (upper - lower)


def learn_background_groups(column: str | None, table: Covariates) -> BackgroundGroups | None:
    if column is None:
        return None
    values, levels = table.values[column], table.levels.get(column)
    if np.ptp(values) == 0:
        raise DataError(
            t"Column {column!r} has a single value. Leave out {Option('background_by')} or "
            t"{Option('litter_covariate')}."
        )
    if levels is None:
        limits = float(values.min()), float(values.max())
        return BackgroundGroups(column, list(limits), limits)
    if len(levels) > MAX_BACKGROUND_GROUPS:
        raise DataError(
            t"Column {column!r} has {len(levels)} values, and {Option('background_by')} allows "
            t"{MAX_BACKGROUND_GROUPS}. Merge some, or fit each with fit_many()."
        )
    return BackgroundGroups(column, levels, None)
