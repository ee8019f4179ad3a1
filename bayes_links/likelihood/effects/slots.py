"""The rows of many groups as one rectangular array, for evaluating all groups at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.likelihood.predictor import State

type Predictors = Callable[[np.ndarray], tuple[State, list[Array]]]
"""From rows of the data to the predictor of each line there, with the outer groups' effects."""


@dataclass(frozen=True)
class Slots:
    """Arrays are (slot, group). A short group is padded with empty slots."""

    row: np.ndarray
    """A row of the data that has each slot's covariates and outer groups."""
    data: tuple[Array, ...]
    """What was observed in each slot, as numbers that are 0 in an empty one."""

    def arrange(self, values: Array) -> Array:
        """From (..., slot and group) to (slot, ..., group)."""
        batch = tuple(values.shape[i] for i in range(values.ndim - 1))
        return namespace(values).moveaxis(values.reshape((*batch, *self.row.shape)), -2, 0)


def insert_batch_axes(values: Array, state: State) -> Array:
    """From (slot, group) to a shape that broadcasts against the result of `Slots.arrange`."""
    return values[(slice(None), *[None] * (state.coefficients.ndim - 1))]


@dataclass(frozen=True)
class Conditional:
    """The likelihood of each slot, given a shift of its predictor in standardised units."""

    compute_loglik: Callable[[Array], Array]
    guess: Array
    """Approximately the best shift for each slot, with the `precision` of that."""
    precision: Array
    etas: tuple[Array, ...] = ()
    """The predictors that the slot's probability depends on, highest first."""
    needs_positive_risk: Array = False
    """Where the first predictor must lie above the lower end of the link's support."""
    needs_positive_complement: Array = False
    """Where the last must lie below the upper end."""
