"""The axis along which doses are sought, under any transform in the formula."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.covariates import Covariates
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import build_reference_grid, find_dose_column
from bayes_links.design.rows import Rows
from bayes_links.design.table import TableLike
from bayes_links.errors import DataError, FormulaError

MAX_COVARIATE = 1e11
"""Where a scaled covariate exceeds this, rounding in a slope of 0 would decide the risk."""


def build_dose_axes(
    design: Design, dose: str | None, at: TableLike | None, *, positive: bool = False
) -> list["DoseAxis"]:
    """One for each setting of the other covariates."""
    grid = build_reference_grid(design, dose := find_dose_column(design, dose), at)
    return [DoseAxis(design, dose, grid.iloc[i : i + 1], positive) for i in range(len(grid))]


class DoseAxis:
    """The curve along one covariate, with the others fixed at one setting.

    It moves along `u`, which is the log of the dose if the formula needs that to be positive.
    """

    def __init__(
        self,
        design: Design,
        dose: str,
        setting: pd.DataFrame,
        positive: bool = False,
        tested: np.ndarray | None = None,
    ) -> None:
        """`tested` gives the doses of a design that leaves the dose out, and so is flat."""
        self.design, self.dose, self.setting, self.positive = design, dose, setting, positive
        self._setting = design.terms.typed(setting)
        self._tested = tested = design.typed.values[dose] if tested is None else tested
        self._domain = -np.inf, np.inf
        try:
            below_zero, at_zero = self.build_rows(np.array([-1e100, 0.0])).compute_magnitude()
            undefined = np.isnan(below_zero) or not np.isfinite(at_zero)
            self.logarithmic = bool(undefined and tested.min() >= 0)
            distances = np.geomspace(0.02, 1e9, 40)
        except FormulaError:  # A spline exists only between its outer knots.
            self.logarithmic, distances = False, np.empty(0)
            dosed = tested[tested > 0] if dose in design.terms.columns.logged else tested
            self._domain, tested = (dosed.min(), dosed.max()), dosed
        self.logarithmic |= positive
        self.observed = tested = np.log(tested[tested > 0]) if self.logarithmic else tested
        self.low, self.high = tested.min(), tested.max()
        self.width = (self.high - self.low) or 1.0
        distances = distances * self.width
        grid = np.r_[
            self.low - distances, np.linspace(self.low, self.high, 33), self.high + distances
        ]
        is_curve = design.terms.columns.dose == dose
        if is_curve and not design.response.is_measurement:  # The predictor is then linear in u.
            grid = np.array([-np.inf, self.low, self.high, np.inf])
        self._grid = np.unique(np.clip(grid, -690, 690) if self.logarithmic else grid)

    def with_design(self, design: Design) -> "DoseAxis":
        """The same axis, for another formula on the same data."""
        if design is self.design:
            return self
        if self.dose in design.terms.levels:
            raise DataError(
                f"{design.formula.text!r} takes {self.dose!r} as a factor, so it has no doses "
                "between those tested. Leave that model out of the comparison."
            )
        return DoseAxis(design, self.dose, self.setting, self.positive, self._tested)

    def to_reported(self, u: np.ndarray) -> np.ndarray:
        with ignore_float_errors():
            return np.exp(u) if self.logarithmic else u

    def build_frame(self, doses: np.ndarray) -> pd.DataFrame:
        return self.setting.iloc[np.zeros(len(doses), dtype=int)].assign(**{self.dose: doses})

    def _set_doses(self, doses: np.ndarray) -> Covariates:
        fixed = self._setting.take(np.zeros(len(doses), dtype=int))
        return replace(fixed, values=fixed.values | {self.dose: doses})

    def build_rows(self, doses: np.ndarray) -> Rows:
        return self.design.rows(self._set_doses(np.clip(doses, *self._domain)), checked=False)

    def build_paired_rows(self, u: np.ndarray) -> Rows:
        """One row for each point of a batch."""
        return self.build_rows(self.to_reported(u))[:, None]

    @cached_property
    def grid(self) -> tuple[np.ndarray, Rows]:
        """Values of u from far below the data to far above, and their rows."""
        rows = self.build_rows(self.to_reported(self._grid))
        defined = rows.compute_magnitude() < MAX_COVARIATE
        return self._grid[defined], rows[defined]

    @property
    def ends(self) -> np.ndarray:
        return self.grid[0][[0, -1]]

    @cached_property
    def lowest_rows(self) -> Rows:
        """At the lowest dose, and one unit of u above it."""
        return self.build_rows(self.to_reported(self.low + np.arange(2.0)))

    @cached_property
    def setting_row(self) -> Rows:
        """A row at this setting, for what does not depend on the dose."""
        return self.build_rows(self.to_reported(np.array([self.high])))

    @cached_property
    def undosed(self) -> Rows:
        """The row whose risk a benchmark rises from."""
        return self.design.rows(self._set_doses(np.zeros(1)))

    @cached_property
    def must_rise(self) -> bool:
        """Whether the data have controls at which the curve is 0, which a falling one is not."""
        logged = self.dose in self.design.terms.columns.logged
        return logged and bool(self._tested.min() == 0) and not self.design.controls_at_maximum
