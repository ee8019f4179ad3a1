"""A formula applied to a table: everything a likelihood needs, validated."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_links.arrays import numpy_ops
from bayes_links.design.basis import Basis, build_scaled_basis, find_basis
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.covariates import Covariates
from bayes_links.design.formula import Formula
from bayes_links.design.groups import Grouping, is_nested, read_groups
from bayes_links.design.powers import MIN_POSITIVE_POWER, box_cox
from bayes_links.design.response import ResponseData
from bayes_links.design.rows import Rows
from bayes_links.design.table import Table, describe_dropped, select, validate_unmerged
from bayes_links.design.terms import Terms, learn_terms
from bayes_links.errors import DataError


@dataclass(frozen=True)
class Design:
    formula: Formula
    table: Table
    """The columns and rows in use."""
    typed: Covariates
    response: ResponseData
    terms: Terms
    basis: Basis
    patterns: Rows
    """The distinct rows of the design, in the basis."""
    pattern: np.ndarray
    """Which of them each row of the data has."""
    dropped: list[Hashable]
    groups: tuple[Grouping, ...]
    """Innermost first."""
    controls_at_maximum: bool = False
    """Whether the curve falls with log dose, so that dose 0 is at its upper asymptote."""
    litter_covariate: str | None = None
    fetus_arguments: Mapping[str, Any] = field(default_factory=dict)
    """If the rows are sums by litter, the arguments of `Model` that give the fetuses again."""

    @property
    def data(self) -> pd.DataFrame:
        return self.table.frame

    @property
    def covariates(self) -> pd.DataFrame:
        return self.typed.frame

    def rows(self, frame: pd.DataFrame | Covariates, *, checked: bool = True) -> Rows:
        """New covariate values, from `terms.read`, in the basis."""
        return _to_basis(self.terms.rows(frame, checked=checked), self.basis)

    def take_rows(self, index: np.ndarray) -> Self:
        """With the same patterns and groups, some of which may then have no rows."""
        data = self.response
        return replace(
            self,
            table=select(
                self.data.iloc[index].reset_index(drop=True), self.data.columns, DataError
            ),
            typed=self.typed.take(index),
            response=replace(
                data,
                values=data.values[index],
                trials=data.trials[index],
                weights=data.weights[index],
            ),
            pattern=self.pattern[index],
            groups=tuple(replace(group, member=group.member[index]) for group in self.groups),
        )

    def find_extrapolated(self, frame: pd.DataFrame | Mapping[str, Any]) -> np.ndarray:
        """Which rows leave the range tested. Under a logarithm that starts at the lowest dose."""
        outside = np.zeros(len(frame) if isinstance(frame, pd.DataFrame) else 1, dtype=bool)
        for name in self.terms.numeric:
            tested, values, known = self.typed.values[name], np.asarray(frame[name]), np.False_
            if name in self.terms.columns.logged:
                known, tested = (values == 0) & (tested == 0).any(), tested[tested != 0]
            outside = outside | ~known & ((values < tested.min()) | (values > tested.max()))
        return outside

    @cached_property
    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Events and trials of each pattern."""
        weights = self.response.weights
        return (
            np.bincount(self.pattern, self.response.events * weights),
            np.bincount(self.pattern, self.response.trials * weights),
        )

    def list_effect_blocks(self, group: Grouping) -> list[list[int | None]]:
        """A grouping's effects, in sets that are correlated. Each is a column of `Rows.slopes`, or
        None for the intercept."""
        counts, start, blocks = map(len, self.terms.slope_columns), 0, []
        for term in self.formula.groups:
            columns = range(start, start := start + (next(counts) if term.slope else 0))
            effects: list[int | None] = [*[None] * term.has_intercept, *columns]
            if term.name == group.name:
                blocks += [effects] if term.is_correlated else [[effect] for effect in effects]
        return blocks

    @cached_property
    def is_simple_hierarchy(self) -> bool:
        """Whether there is one grouping, or nested ones with intercepts alone."""
        is_chain = all(is_nested(*pair) for pair in pairwise(self.groups))
        return len(self.groups) < 2 or (is_chain and not self.terms.slopes)

    @property
    def members(self) -> list[np.ndarray]:
        """Each row's group in each grouping."""
        return [group.member for group in self.groups]

    @property
    def has_replicates(self) -> bool:
        """Whether rows of counts repeat at more than one setting, as litters do and a second
        control group does not. A numeric covariate that differs between most rows describes the
        litters."""
        response, covariates = self.response, self.typed
        if response.levels or response.trials.max() < 2:
            return False
        distinct = {name: len(np.unique(values)) for name, values in covariates.values.items()}
        numeric = [name for name in self.terms.numeric if distinct[name] > 2]
        dose = self.terms.columns.dose or min(numeric, key=distinct.__getitem__, default=None)
        ignored = [
            name for name in numeric if name != dose and distinct[name] > len(covariates) / 2
        ]
        codes = [values for name, values in covariates.values.items() if name not in ignored]
        setting = find_unique_rows(np.zeros(len(covariates)), *codes)[0]
        row_counts = np.bincount(setting, response.weights * (response.trials > 0))
        return bool(np.sum(row_counts > 1) >= min(2, len(row_counts)))

    @property
    def row_unit(self) -> str:
        """What counts as one observation, litters aside."""
        if self.formula.weights is None:
            return "one row of the data"
        counted = self.formula.trials or self.response.trials.max() > 1
        return "one occurrence of a row" if counted else "one individual"

    def describe(self) -> list[str]:
        lines = [f"Data: {len(self.data)} rows, {self.response.describe()}"]
        lines += [g.describe(self.response.trials * self.response.weights) for g in self.groups]
        if self.terms.columns.dose and len(self.terms.numeric) > 1:
            lines.append(f"Dose: the column {self.terms.columns.dose!r}")
        for power in self.terms.powers:
            if power.signed or self.covariates[power.column].min() <= 0:
                reason = "the transform is signed" if power.signed else f"{power.column} has zeros"
                lines.append(
                    f"{power.name} is kept at {MIN_POSITIVE_POWER} or above, because {reason}"
                )
        if controls := self.patterns.control[self.pattern].sum():
            falling = "the falling curve is at its maximum"
            where = falling if self.controls_at_maximum else "only the background acts"
            lines.append(
                f"Controls: {controls} row{'s' if controls > 1 else ''} at dose 0, where {where}"
            )
        return lines + describe_dropped(self.dropped)


def build_design(
    formula: Formula,
    table: Table,
    dropped: list[Hashable],
    response: ResponseData,
    *,
    same_litter: bool,
    has_priors: Callable[[list[str]], bool] = lambda coefficients: False,
) -> Design:
    """If every coefficient `has_priors` of its own, the data need not tell them apart."""
    validate_unmerged(table, formula.observation_columns)
    terms, covariates, rows = learn_terms(formula, table)
    pattern, member = rows.find_patterns()
    groups = read_groups(formula, table, response, pattern, skips_label_checks=same_litter)
    patterns = rows.take(member)
    size = np.bincount(pattern, response.trials * response.weights) * ~patterns.control
    names = [terms.names[j] for j in terms.fixed]
    try:
        basis = find_basis(patterns.matrix, size, names)
    except DataError as error:
        if terms.powers or not has_priors(names):
            raise
        basis = build_scaled_basis(patterns.matrix, size, str(error))
    if terms.powers:  # Columns that are collinear at a power with nothing special about it.
        x = patterns.x / np.maximum(np.abs(patterns.x).max(axis=0), 1e-300)
        box_cox_columns = (
            patterns.box_cox_columns * box_cox(numpy_ops, x, np.float64(0.37))[:, terms.power_of]
        )
        find_basis(
            np.c_[patterns.matrix, box_cox_columns],
            size,
            names + [terms.names[j] for j in terms.box_cox_columns],
        )
    _to_basis(patterns, basis)
    return Design(
        formula, table, covariates, response, terms, basis, patterns, pattern, dropped, groups
    )


def _to_basis(rows: Rows, basis: Basis) -> Rows:
    """Overwrites the rows' matrix."""
    basis.apply(rows.matrix)[rows.control] = 0.0
    return rows
