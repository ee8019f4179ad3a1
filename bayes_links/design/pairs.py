"""Two formulas on one table, each for a measured response."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_links.arrays.aliases import Array
from bayes_links.design.controls import validate_positive_logs
from bayes_links.design.design import Design, build_design
from bayes_links.design.formula import Formula
from bayes_links.design.response import ResponseData
from bayes_links.design.table import (
    Table,
    TableLike,
    build_model_table,
    convert_to_frame,
    describe_dropped,
    select,
)
from bayes_links.design.values import read_numbers
from bayes_links.errors import DataError, FormulaError


@dataclass(frozen=True)
class BivariateDesign:
    equations: tuple[Design, Design]
    labels: tuple[str, str]
    """Of the two equations, in the names of their parameters."""
    table: Table
    covariate_names: list[str]
    outcomes: tuple[str, str]
    """The columns that are predicted."""
    dropped: list[Hashable]

    groups, is_simple_hierarchy = (), True
    row_unit = "one row of the data (both responses)"
    mixing = np.eye(2)
    """The `outcomes` are the equations' responses times this."""

    @property
    def data(self) -> pd.DataFrame:
        return self.table.frame

    @property
    def covariates(self) -> pd.DataFrame:
        return self.data[self.covariate_names]

    @cached_property
    def response(self) -> ResponseData:
        ones = np.ones(len(self.data))
        values = self.data[list(self.outcomes)].to_numpy(dtype=float)
        return ResponseData(values, ones, ones, ", ".join(self.outcomes))

    def read(self, new: TableLike) -> pd.DataFrame:
        frame = select(convert_to_frame(new), self.covariate_names, DataError).frame
        if not len(frame):
            raise DataError("There are no rows to predict.")
        return frame

    def read_typed(self, new: TableLike) -> pd.DataFrame:
        """As `read`, with numbers as floats and factors with the fitted levels."""
        frame = self.read(new)
        typed = {name: column for own in self.build_frames(frame) for name, column in own.items()}
        columns = {n: typed[n] if n in typed else read_numbers(frame[n]) for n in frame}
        return pd.DataFrame(columns, frame.index)

    def derive_covariates(self, values: dict[str, Array]) -> list[dict[str, Array]]:
        """As `build_frames`, for columns of any namespace that are already validated."""
        return [values, values]

    def build_frames(self, frame: pd.DataFrame) -> list[pd.DataFrame]:
        """What each equation sees of these covariates."""
        return [equation.terms.read(frame) for equation in self.equations]

    def build_matrices(self, frame: pd.DataFrame) -> list[np.ndarray]:
        pairs = list(zip(self.equations, self.build_frames(frame), strict=True))
        for equation, own in pairs:
            validate_positive_logs(equation.formula, own)
        return [equation.rows(own).matrix for equation, own in pairs]

    def find_extrapolated(self, frame: pd.DataFrame) -> np.ndarray:
        first, second = map(
            Design.find_extrapolated, self.equations, self.build_frames(frame), strict=True
        )
        return first | second

    def describe(self) -> list[str]:
        means = (f"{name} {self.data[name].mean():.4g}" for name in self.outcomes)
        line = f"Data: {len(self.data)} rows, with means {' and '.join(means)}"
        return [line, *describe_dropped(self.dropped)]


def _read_measurement(formula: Formula, table: Table) -> ResponseData:
    values, ones = read_numbers(table[formula.response]), np.ones(len(table))
    if np.ptp(values) == 0:
        raise DataError(f"{formula.response!r} is {values[0]:g} in every row, so nothing varies.")
    validate_positive_logs(formula, table)
    return ResponseData(values, ones, ones, formula.response)


def build_equation(formula: Formula, table: Table) -> Design:
    if formula.trials or formula.weights or formula.groups or formula.covariates.powers:
        raise FormulaError(
            "A bivariate model takes no trials(), weights(), group term or estimated power, as in "
            f"{formula.text!r}. Write `response ~ terms`; a power can be fixed: boxcox(x, 0.5)."
        )
    if formula.covariates.offsets:
        raise FormulaError(f"A bivariate model takes no offset(), as in {formula.text!r}.")
    return build_design(formula, table, [], _read_measurement(formula, table), same_litter=True)


def build_bivariate_design(
    first: Formula, second: Formula, data: TableLike, missing: str
) -> BivariateDesign:
    outcomes = first.response, second.response
    names = list(dict.fromkeys(first.covariates.names + second.covariates.names))
    if first.response == second.response or set(outcomes) & set(names):
        raise FormulaError(
            "The formulas need two different responses, and neither can be a covariate of the "
            "other: `rho` describes how they go together."
        )
    table, dropped = build_model_table(data, first.columns + second.columns, missing)
    equations = build_equation(first, table), build_equation(second, table)
    return BivariateDesign(equations, outcomes, table, names, outcomes, dropped)
