"""The terms of a formula: their columns and powers, and their rows for any covariates."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor

from bayes_links.design.background_groups import BackgroundGroups, learn_background_groups
from bayes_links.design.covariates import Covariates, Typed, read_covariate
from bayes_links.design.encoding import Encoding
from bayes_links.design.expression import Columns
from bayes_links.design.formula import Formula, format_factor, parse_terms
from bayes_links.design.matrix import evaluate, evaluate_offset, learn, validate_width
from bayes_links.design.powers import Power
from bayes_links.design.rows import Rows
from bayes_links.design.table import Table, TableLike, convert_to_frame, match_name, select
from bayes_links.design.values import is_missing, read_numbers, validate_rows
from bayes_links.errors import DataError, FormulaError, check_choice, format_list


@dataclass(frozen=True)
class Terms:
    """The right of a formula, with the levels and scalings that it learned from the data."""

    written_as: formulaic.Formula
    encodings: tuple[Encoding, ...]
    """For the fixed terms, and then for each group term that has random slopes."""
    columns: Columns
    levels: dict[str, list[Hashable]]
    background_groups: BackgroundGroups | None

    def _label(self, text: str) -> str:
        """An estimated power's options are left out of names."""
        for code, power in self.columns.powers.items():
            text = text.replace(code, f"boxcox({power.column})")
        return text

    @cached_property
    def names(self) -> list[str]:
        return [self._label(name) for name in self.encodings[0].spec.column_names]

    @cached_property
    def _factors(self) -> dict[str, tuple[Factor, ...]]:
        return {self._label(str(term)): term.factors for term in self.written_as}

    @cached_property
    def indices(self) -> dict[str, list[int]]:
        """Each term's columns. The intercept is the term `1`."""
        columns = self.encodings[0].spec.term_indices.values()
        return dict(zip(self._factors, columns, strict=True))

    @cached_property
    def written(self) -> dict[str, str]:
        """Each term as text that a formula can hold."""
        return {
            term: ":".join(map(format_factor, factors)) for term, factors in self._factors.items()
        }

    @cached_property
    def uses(self) -> dict[str, set[str]]:
        """The covariates in each term."""
        found = {term: Columns() for term in self.written}
        for term, text in self.written.items():
            parse_terms(text, found[term])
        return {term: set(columns.names) for term, columns in found.items()}

    def find(self, term: str) -> str:
        """The term with this label, or the only one that is a function of this covariate alone."""
        term = "1" if term == "Intercept" else term
        alone = [label for label, columns in self.uses.items() if columns == {term}]
        same = [
            t
            for t in self.indices
            if sorted(t.replace(" ", "").split(":")) == sorted(term.replace(" ", "").split(":"))
        ]
        if not same and len(alone) != 1:
            check_choice("term", term, self.indices)
        return (same or alone)[0]

    def find_interactions(self, term: str) -> list[str]:
        """The interactions of which a term is part."""
        own = set(self._factors[term])
        return [other for other, factors in self._factors.items() if own < set(factors)]

    def find_powers(self, terms: Iterable[str]) -> list[Power]:
        factors = (factor.expr for term in terms for factor in self._factors[term])
        return [self.columns.powers[code] for code in factors if code in self.columns.powers]

    @cached_property
    def powers(self) -> list[Power]:
        return list(dict.fromkeys(self.find_powers(self.indices))) if self.columns.powers else []

    @cached_property
    def _power_of_column(self) -> np.ndarray:
        found = np.full(len(self.names), -1)
        for term, columns in self.indices.items() if self.powers else ():
            if len(powers := self.find_powers([term])) > 1:
                raise FormulaError(f"{term} has two estimated powers. Fix one, as in boxcox(x, 0).")
            found[columns] = self.powers.index(powers[0]) if powers else -1
        return found

    @cached_property
    def box_cox_columns(self) -> np.ndarray:
        """Which columns have an estimated power."""
        return (self._power_of_column >= 0).nonzero()[0]

    @cached_property
    def fixed(self) -> np.ndarray:
        return (self._power_of_column < 0).nonzero()[0]

    @property
    def power_of(self) -> np.ndarray:
        """For each Box-Cox column, the index of its power."""
        return self._power_of_column[self.box_cox_columns]

    def find_power_index(self, column: str | None) -> int:
        columns = [power.column for power in self.powers]
        if not columns or (column is None and len(columns) > 1):
            raise FormulaError("Name the column of an estimated power, such as x in boxcox(x).")
        return 0 if column is None else columns.index(match_name(column, columns))

    def find_untestable_columns(self) -> list[int]:
        """The columns that cannot be tested against zero, because a power would vanish there."""
        first = {
            power: term for term in reversed(self.indices) for power in self.find_powers([term])
        }
        return [column for term in first.values() for column in self.indices[term]]

    @cached_property
    def slope_columns(self) -> list[list[int]]:
        """For each encoding of random slopes, its columns other than the intercept."""
        names = (own.spec.column_names for own in self.encodings[1:])
        return [[j for j, name in enumerate(own) if name != "Intercept"] for own in names]

    @property
    def slopes(self) -> list[str]:
        """The names of the columns of `Rows.slopes`."""
        pairs = zip(self.encodings[1:], self.slope_columns, strict=True)
        return [own.spec.column_names[j] for own, columns in pairs for j in columns]

    @property
    def numeric(self) -> list[str]:
        """The covariates that are numbers."""
        return [name for name in self.columns.names if name not in self.levels]

    @property
    def possible_doses(self) -> list[str]:
        if self.columns.dose:
            return [self.columns.dose]
        return [name for name in self.numeric if name != self.columns.background_by]

    def read(self, new: TableLike) -> pd.DataFrame:
        """New values of the covariates, checked and typed as the data were."""
        frame = select(convert_to_frame(new), self.columns.names, DataError).frame
        for name, column in frame.items():
            validate_rows(column, is_missing(column), "is missing or infinite", "Give every value.")
            if name in self.levels:
                known = pd.Index(self.levels[name])
                codes = known.get_indexer(column.astype(str) if known.dtype == "str" else column)
                hint = f"The model knows: {format_list(known, 20)}."
                validate_rows(column, codes < 0, "has a level that the data did not have", hint)
                frame[name] = pd.Categorical.from_codes(codes, known)
            else:
                frame[name] = read_numbers(column)
        return frame

    def typed(self, frame: pd.DataFrame) -> Covariates:
        """The covariates of a frame from `read`, or from another design of the same data."""
        found = {n: read_covariate(frame[n], declared=True) for n in self.levels}
        found |= {n: (frame[n].to_numpy(dtype=float), None) for n in self.numeric}
        return Covariates.from_typed(frame.index, found)

    def rows(self, new: pd.DataFrame | Covariates, *, checked: bool = True) -> Rows:
        """The design rows of a frame from `read`. Unless `checked`, they may hold NaN."""
        table = new if isinstance(new, Covariates) else self.typed(new)
        return self._arrange(table, *evaluate(self.encodings, self.columns, table), checked=checked)

    def _arrange(
        self, table: Covariates, control: np.ndarray, matrices: list[np.ndarray], *, checked: bool
    ) -> Rows:
        matrix, x = matrices[0], np.empty((len(table), len(self.powers)))
        pairs = zip(matrices[1:], self.slope_columns, strict=True)
        slopes = np.hstack([x[:, :0], *(own[:, columns] for own, columns in pairs)])
        if checked:
            _validate_defined(self, table, matrix, slopes)
        for k, power in enumerate(self.powers):
            values = table.values[power.column]
            if checked and (values < 0).any():
                power.check(table.frame[power.column])
            x[:, k] = np.where(control, 1.0, np.where(power.signed | (values >= 0), values, np.nan))
        groups, none = self.background_groups, x[:, :0]
        return Rows(
            matrix[:, self.fixed] if self.powers else matrix,
            control,
            slopes,
            matrix[:, self.box_cox_columns] if self.powers else x,
            x,
            evaluate_offset(self.columns, table, control, checked=checked)
            if self.columns.offsets
            else none,
            groups.compute_weights(table) if groups else none,
        )


def learn_terms(formula: Formula, data: Table) -> tuple[Terms, Covariates, Rows]:
    """The fitted terms, the covariates as they were typed, and their design rows."""
    columns = formula.covariates
    typed: dict[str, Typed] = {}
    for name in columns.names:
        if name == "Intercept":
            raise FormulaError("A covariate cannot be called 'Intercept'. Rename the column.")
        if name in columns.numeric:
            typed[name] = read_numbers(data[name]), None
        else:
            typed[name] = read_covariate(
                data[name], data.texts.get(name), declared=name in columns.factors
            )
    table = Covariates.from_typed(data.index, typed)
    validate_width(formula.terms, columns, table.levels)
    parts = [formula.terms, *(group.slope for group in formula.groups if group.slope)]
    encodings, control, matrices = learn(parts, columns, table)
    groups = learn_background_groups(columns.background_by, table)
    fitted = Terms(formula.terms, encodings, columns, table.levels, groups)
    rows = fitted._arrange(table, control, matrices, checked=True)
    if len(parts) > 1 and not (
        all(fitted.slope_columns) and np.ptp(rows.slopes[~rows.control], axis=0).all()
    ):
        raise FormulaError(
            "A random slope needs a number that varies, or a factor of several levels."
        )
    return fitted, table, rows


def _validate_defined(terms: Terms, table: Covariates, *matrices: np.ndarray) -> None:
    for matrix, names in zip(matrices, (terms.names, terms.slopes), strict=True):
        if names and not np.isfinite(matrix).all():
            invalid = ~np.isfinite(matrix)
            term = names[invalid.any(axis=0).argmax()]
            used = [name for name in terms.numeric if name in term] or terms.numeric
            validate_rows(
                table.frame[max(used, key=len)],
                invalid[:, names.index(term)],
                f"makes {term} undefined or infinite",
                "Correct the value, or choose a transform that is defined there.",
            )
