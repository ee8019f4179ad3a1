"""The linear predictor: fixed columns, Box-Cox columns and an offset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.basis import Basis
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.box_cox import BoxCoxColumns
from bayes_links.likelihood.curves.dose_effect import DoseEffect


@dataclass(frozen=True)
class State:
    """Points, decoded. Scalars keep a last axis of length 1, to broadcast against rows."""

    coefficients: Array
    """In the design's basis, and in the link's own units."""
    slopes: list[Array]
    """The coefficients of the Box-Cox columns."""
    location: Array
    scale: Array
    shapes: dict[str, Array]
    values: dict[str, Array]
    """The auxiliary parameters, as reported."""
    upper_bounds: tuple["State", ...] = ()
    """Of other lines, above which this one's predictor does not rise."""
    group_effects: np.ndarray | None = None
    """What one group adds to the intercept, and to the coefficient of each column of
    `Rows.slopes`."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """Its standardised coefficients are those of the fixed columns, and then the Box-Cox ones."""

    basis: Basis
    linear_count: int
    column_order: np.ndarray
    """The index of each of the design's columns among the standardised coefficients."""
    box_cox: BoxCoxColumns | None
    mean_offset: float | None
    """Subtracted from the intercept, so that the prior does not depend on the offset's units."""
    dose_effect: DoseEffect | None = None
    """For the curve of a measurement. The offset then holds the dose, and is not added itself."""

    @classmethod
    def from_design(cls, design: Design) -> Self:
        terms, patterns, mean_offset = design.terms, design.patterns, None
        if terms.columns.offsets:
            weights = design.totals[1] * ~patterns.control
            mean_offset = float(np.average(patterns.offset[:, 0], weights=weights))
        order = np.concatenate([terms.fixed, terms.box_cox_columns]).argsort()
        box_cox = BoxCoxColumns(design) if terms.powers else None
        return cls(design.basis, len(terms.fixed), order, box_cox, mean_offset)

    @property
    def coefficient_count(self) -> int:
        return len(self.column_order)

    def decode(
        self, points: Array, location: Array, scale: Array, values: Mapping[str, Array]
    ) -> tuple[Array, list[Array]]:
        """The `coefficients` and `slopes` of a `State`."""
        origin = location - self.mean_offset if self.mean_offset else location
        coefficients = scale * points[..., : self.linear_count] + origin * self.basis.constant
        if not self.box_cox:
            return coefficients, []
        own = scale * points[..., self.linear_count : self.coefficient_count]
        slopes, projection = self.box_cox.decode(own, values)
        return coefficients - projection, slopes

    def compute_reported_coefficients(self, state: State) -> Array:
        if not self.box_cox:
            return state.coefficients @ self.basis.to_coefficients.T
        slopes, shift = self.box_cox.to_reported_scale(state.slopes, state.values)
        fixed = (state.coefficients - shift) @ self.basis.to_coefficients.T
        return namespace(fixed).concatenate([fixed, *slopes], axis=-1)[..., self.column_order]

    def compute_offset(self, values: Mapping[str, Array], rows: Rows) -> Array:
        if not self.dose_effect:
            return rows.offset[..., 0]
        return values["change"] * self.dose_effect.compute_fraction(values, rows.offset[..., 0])

    def evaluate(self, state: State, rows: Rows) -> Array:
        """Rows with batch axes of their own are paired with the states."""
        if rows.matrix.ndim > 2 or state.coefficients.ndim == 1:
            eta = (rows.matrix @ state.coefficients[..., None])[..., 0]
        elif state.coefficients.ndim == 2:
            # Leaves the draws contiguous, which NumPy needs for speed when rows are few.
            eta = (rows.matrix @ state.coefficients.T).T
        else:
            eta = state.coefficients @ rows.matrix.T
        if self.box_cox:
            eta = eta + self.box_cox.evaluate(state.slopes, state.values, rows)
        if self.mean_offset is not None:
            eta = eta + self.compute_offset(state.values, rows)
        for bound in state.upper_bounds:
            eta = np.minimum(eta, self.evaluate(bound, rows))
        if (effects := state.group_effects) is not None:
            eta = eta + effects[..., :1]
            for j in range(1, effects.shape[-1]):
                eta = eta + effects[..., j, None] * rows.slopes[..., j - 1]
        return eta
