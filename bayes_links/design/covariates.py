"""Covariates as they are typed for a design: each is floats, or codes for its labels."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.design.collapse import rank_codes, rank_values
from bayes_links.design.table import normalise_name
from bayes_links.design.values import (
    Coded,
    factorise_column,
    is_number,
    is_text,
    read_numbers,
    validate_rows,
)

NUMBER = re.compile(r"\s*[-+<>]?\s*[\d.,]*\d([eE][-+]?\d+)?\s*(%|\s\S+)?\s*")
"""A number as people type it: 1,5 or <0.1 or 10 mg."""
DITTO_MARKS = frozenset(['"', "''", "\N{DITTO MARK}", "\N{RIGHT DOUBLE QUOTATION MARK}"])

type Typed = tuple[np.ndarray, list[Hashable] | None]
"""Floats, or else codes with the labels that they stand for."""


@dataclass(frozen=True)
class Covariates:
    index: pd.Index
    values: dict[str, np.ndarray]
    levels: dict[str, list[Hashable]]
    """For the covariates whose values are codes."""

    @classmethod
    def from_typed(cls, index: pd.Index, typed: dict[str, Typed]) -> "Covariates":
        levels = {name: labels for name, (_, labels) in typed.items() if labels is not None}
        return cls(index, {name: values for name, (values, _) in typed.items()}, levels)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray) -> "Covariates":
        """The rows at these positions, with only the labels that they have."""
        typed: dict[str, Typed] = {
            name: _drop_unused(values[rows], self.levels[name])
            if name in self.levels
            else (values[rows], None)
            for name, values in self.values.items()
        }
        return self.from_typed(pd.RangeIndex(len(rows)), typed)

    @cached_property
    def frame(self) -> pd.DataFrame:
        factors = {n: pd.Categorical.from_codes(self.values[n], v) for n, v in self.levels.items()}
        return pd.DataFrame(self.values | factors, self.index)


def read_covariate(column: pd.Series, found: Coded | None = None, *, declared: bool) -> Typed:
    """`declared` says that the column is meant as a factor. `found` is its text,
    `factorise_column`."""
    if found or is_text(column):
        codes, labels = _sort_labels(*found or factorise_column(column.astype(str)))
        if declared or 2 * sum(bool(NUMBER.fullmatch(str(label))) for label in labels) < len(
            labels
        ):
            _validate_distinct_labels(column, labels)
            if not DITTO_MARKS.isdisjoint(labels):
                validate_rows(
                    column, column.isin(DITTO_MARKS), "has a ditto mark", "Write the label."
                )
            return codes, labels
    elif declared or isinstance(column.dtype, pd.CategoricalDtype):
        return encode_labels(column)
    return read_numbers(column, f", or write C({column.name}) if the values are labels"), None


def validate_distinct_labels(column: pd.Series) -> None:
    if is_text(column):
        read_covariate(column, declared=True)


def encode_labels(column: pd.Series) -> Coded:
    """Each row's code, and the labels in order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _drop_unused(column.array.codes, column.dtype.categories.tolist())
    if is_number(column):
        codes, values = rank_values(column.to_numpy())
        return codes, values.tolist()
    return _sort_labels(*factorise_column(column), mixed=column.dtype == object)


def _sort_labels(codes: np.ndarray, labels: list[Any], *, mixed: bool = False) -> Coded:
    order = sorted(range(len(labels)), key=lambda k: str(labels[k]) if mixed else labels[k])
    return np.array(order).argsort()[codes], [labels[k] for k in order]


def _drop_unused(codes: np.ndarray, labels: list[Hashable]) -> Coded:
    codes, used = rank_codes(codes)
    return codes, [labels[k] for k in used]


def _validate_distinct_labels(column: pd.Series, labels: list[Hashable]) -> None:
    if len(set(map(normalise_name, labels))) < len(labels):
        column = column.astype(str)
        commonest = column.astype("category").value_counts().index.astype(str)
        validate_rows(
            column,
            column.isin(commonest[commonest.map(normalise_name).duplicated()]),
            "has labels that differ from another only in case or spaces (or a full stop)",
            "Spell them alike or, if they really differ, convert with .astype('category').",
        )


def get_numeric_levels(column: pd.Series) -> np.ndarray | None:
    """The levels of a factor whose labels are numbers."""
    is_numeric = (
        isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind in "iuf"
    )
    return column.cat.categories.to_numpy(dtype=float) if is_numeric else None


def encode_columns(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Numbers as floats, even in a factor, and any other label as its position among the levels."""
    return {
        str(name): column.cat.codes.to_numpy(dtype=np.int32)
        if isinstance(column.dtype, pd.CategoricalDtype) and get_numeric_levels(column) is None
        else column.to_numpy(dtype=float)
        for name, column in frame.items()
    }
