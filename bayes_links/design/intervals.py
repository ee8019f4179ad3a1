"""Interval-valued data, as two equations: for centre and range, or for the two bounds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.formula import NAME, parse_formula
from bayes_links.design.pairs import BivariateDesign, build_equation
from bayes_links.design.table import (
    TableLike,
    build_model_table,
    convert_to_frame,
    normalise_name,
    select,
    select_complete_rows,
    validate_labelled,
    validate_unmerged,
)
from bayes_links.design.values import is_decimal, is_missing, read_numbers, validate_rows
from bayes_links.errors import DataError, FormulaError, check_choice

FEATURES = {"centre": (0.5, 0.5), "range": (-1.0, 1.0), "lower": (1.0, 0.0), "upper": (0.0, 1.0)}
"""What each takes of the lower and the upper bound."""
FORMS = {"centre_range": ("centre", "range"), "lower_upper": ("lower", "upper")}
_INTERVAL = re.compile(rf"(?<![\w.`])interval\(\s*{NAME}\s*,\s*{NAME}\s*\)")


def to_bounds(features: Sequence[str]) -> np.ndarray:
    """The lower and upper bounds are these two features times this."""
    return np.linalg.inv(np.array([FEATURES[name] for name in features]).T)


@dataclass(frozen=True)
class IntervalFormula:
    """In `plain`, each interval() is the name of a column, which `feature` makes."""

    plain: str
    intervals: dict[str, tuple[str, str]]
    """The response first."""

    @classmethod
    def parse(cls, text: str) -> "IntervalFormula":
        intervals: dict[str, tuple[str, str]] = {}

        def quote(match: re.Match[str]) -> str:
            lower, upper = match[1].strip("`"), match[2].strip("`")
            intervals[name := f"interval({lower}, {upper})"] = lower, upper
            return f"`{name}`"

        plain = _INTERVAL.sub(quote, text) if isinstance(text, str) else ""
        if not intervals or parse_formula(plain).response != next(iter(intervals)):
            raise FormulaError(
                "Write the response as an interval of two columns, as in "
                f"`interval(y_lo, y_hi) ~ interval(x_lo, x_hi) + z`; got {text!r}."
            )
        return cls(plain, intervals)

    def columns(self, names: list[str]) -> list[str]:
        """The user's columns behind these of the plain formula."""
        return list(dict.fromkeys(c for name in names for c in self.intervals.get(name, [name])))

    def feature(self, frame: pd.DataFrame, feature: str) -> pd.DataFrame:
        """The frame, with that feature of each interval whose bounds it holds."""
        made, (a, b) = {}, FEATURES[feature]
        for name, bounds in self.intervals.items():
            if all(bound in frame for bound in bounds):
                for column in (frame[bound] for bound in bounds):
                    validate_rows(
                        column, is_missing(column), "is missing or infinite", "Give every value."
                    )
                lower, upper = (read_numbers(frame[bound]) for bound in bounds)
                problem = f"is above its upper bound {bounds[1]!r}"
                validate_rows(
                    frame[bounds[0]], lower > upper, problem, "Check whether they are swapped."
                )
                made[name] = a * lower + b * upper
        return frame.assign(**made)

    def design(self, frame: pd.DataFrame, feature: str) -> Design:
        formula, own = parse_formula(self.plain), self.feature(frame, feature)
        try:
            return build_equation(formula, select(own, formula.columns, FormulaError))
        except DataError as error:
            raise DataError(t"In the equation for the {feature}: {error.message}") from None


@dataclass(frozen=True)
class IntervalDesign(BivariateDesign):
    """Both forms have a Jacobian of 1, so that their likelihoods can be compared."""

    formula: IntervalFormula

    @property
    def mixing(self) -> np.ndarray:  # type: ignore[override]
        return to_bounds(self.labels)

    def derive_covariates(self, values: dict[str, Array]) -> list[dict[str, Array]]:
        _, *intervals = self.formula.intervals.items()
        return [
            values
            | {name: a * values[lower] + b * values[upper] for name, (lower, upper) in intervals}
            for a, b in map(FEATURES.__getitem__, self.labels)
        ]

    def build_frames(self, frame: pd.DataFrame) -> list[pd.DataFrame]:
        return [
            design.terms.read(self.formula.feature(frame, label))
            for design, label in zip(self.equations, self.labels, strict=True)
        ]


def build_intervals(text: str, data: TableLike, form: str, missing: str) -> IntervalDesign:
    check_choice("form", form, FORMS)
    formula = IntervalFormula.parse(text)
    plain = parse_formula(formula.plain)
    outcomes, names = formula.intervals[plain.response], formula.columns(plain.covariates.names)
    if outcomes[0] == outcomes[1] or set(outcomes) & set(names):
        raise FormulaError("The response's bounds are two columns that are not covariates too.")
    table, dropped = build_model_table(data, formula.columns(plain.columns), missing)
    validate_unmerged(table, outcomes)
    first, second = (formula.design(table.frame, feature) for feature in FORMS[form])
    return IntervalDesign((first, second), FORMS[form], table, names, outcomes, dropped, formula)


def to_intervals(
    data: TableLike,
    by: str | Sequence[str],
    columns: Sequence[str] | None = None,
    *,
    quantiles: tuple[float, float] = (0.0, 1.0),
    missing: str = "raise",
) -> pd.DataFrame:
    """Summarise each group's values as intervals.

    Parameters
    ----------
    data : table
        A pandas or polars frame, or a dictionary of columns.
    by : str or list of str
        The columns that tell the groups apart.
    columns : list of str, optional
        By default, all the other numeric ones.
    quantiles : tuple of float
        Of the bounds. By default, the least and the greatest value.
    missing : {"raise", "drop"}
        With the second, each column's bounds come from the values that it has.

    Returns
    -------
    DataFrame
        One row for each group, with `<column>_lower` and `<column>_upper`.
    """
    check_choice("missing", missing, ["raise", "drop"])
    if not 0 <= quantiles[0] < quantiles[1] <= 1:
        raise DataError(f"quantiles are (lower, upper), from 0 to 1; got {quantiles}.")
    frame = convert_to_frame(data)
    keys = select(frame, [by] if isinstance(by, str) else list(by), DataError)
    if columns is None:
        used = set(map(normalise_name, keys.columns))
        columns = [
            name
            for name, column in frame.items()
            if (is_numeric_dtype(column) or is_decimal(column)) and normalise_name(name) not in used
        ]
    chosen = select(frame, [columns] if isinstance(columns, str) else list(columns), DataError)
    validate_labelled(keys)
    if missing == "raise":
        select_complete_rows(chosen, missing)
    values = pd.DataFrame(
        {n: np.where(is_missing(c), np.nan, read_numbers(c)) for n, c in chosen.items()}
    )
    groups = values.groupby([key.reset_index(drop=True) for _, key in keys.items()], observed=True)
    ends = dict(zip(("lower", "upper"), map(groups.quantile, quantiles), strict=True))
    table = {f"{name}_{end}": ends[end][name] for name in chosen.columns for end in ends}
    return pd.DataFrame(table).reset_index()
