"""Checking the values in one column, with errors that name its rows."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype, is_object_dtype, is_string_dtype

from bayes_links.errors import DataError, format_list
from bayes_links.messages import Message

type Coded = tuple[np.ndarray, list[Hashable]]
"""Each row's code, and the labels that the codes stand for."""


def format_rows(column: pd.Series, invalid: ArrayLike) -> str:
    """Names the rows where `invalid`, by index label and with their values."""
    found = column[np.asarray(invalid)]
    shown = format_list(
        f"{label} ({value!r})" if isinstance(value, str) else f"{label} ({value})"
        for label, value in found.items()
    )
    return f"row {shown}" if len(found) == 1 else f"{len(found)} rows: {shown}"


def validate_rows(column: pd.Series, invalid: ArrayLike, problem: str, hint: str) -> None:
    """Raise if any row is `invalid`, naming the column, the rows and the fix."""
    if np.count_nonzero(invalid):
        error = DataError(
            t"Column {column.name!r} {problem} in {format_rows(column, invalid)}. {hint}"
        )
        error.rows = np.asarray(invalid)
        raise error


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def is_decimal(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and infer_dtype(column) == "decimal"


def is_text(column: pd.Series) -> bool:
    plain = not (is_number(column) or isinstance(column.dtype, pd.CategoricalDtype))
    return plain and (is_string_dtype(column) or is_object_dtype(column))


def factorise_column(column: pd.Series) -> Coded:
    """The labels are in the order in which they appear, and a missing value has the code -1."""
    codes, labels = column.array.factorize()
    return codes, labels.tolist()


def is_missing(column: pd.Series, found: Coded | None = None) -> np.ndarray:
    """Where values are missing, blank or infinite. `found` is the column `factorise_column`."""
    if not found and is_number(column):
        return ~np.isfinite(np.asarray(column.values, dtype=float))
    codes, labels = found or factorise_column(column)
    blank = [isinstance(label, str) and not label.strip() for label in labels]
    return np.array([*blank, True])[codes]


def read_numbers(column: pd.Series, hint: str = "") -> np.ndarray:
    """The column as floats. Text is refused, even where it looks like numbers."""
    if is_number(column):
        return np.asarray(column.values, dtype=float)
    hint = Message(t"Convert it with pd.to_numeric{hint}.")
    if is_text(column):
        unreadable = pd.to_numeric(column, errors="coerce").isna()
        validate_rows(
            column, unreadable, "must hold numbers, but has text", Message(t"Correct it. {hint}")
        )
        validate_rows(column, ~unreadable, "holds numbers stored as text", hint)
    raise DataError(t"Column {column.name!r} must hold numbers, not {column.dtype}. {hint}")
