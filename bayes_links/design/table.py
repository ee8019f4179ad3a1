"""Taking a model's columns, and its complete rows, from a table."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol
from unicodedata import normalize

import numpy as np
import pandas as pd

from bayes_links.design.values import Coded, factorise_column, is_decimal, is_missing, validate_rows
from bayes_links.errors import DataError, FormulaError, check_choice, format_list, suggest_choice
from bayes_links.messages import Message, Option

MERGED_ROWS = "merged_rows"
"""The key in a frame's `attrs` under which `read_table` lists each column's merged row ranges."""


DROP_MISSING = Option("missing", "drop", 'missing="drop"')


class EmptyTableError(DataError):
    """No complete rows remain."""


@dataclass(frozen=True)
class Table:
    """Columns with one index. It is read like a frame, without the cost of being one, which would
    be much of a small fit."""

    index: pd.Index
    columns: dict[str, pd.Series]
    merged_rows: dict[str, list[list[int]]] = field(default_factory=dict)
    """By column, the first and last row of each workbook cell that was copied to several rows."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> pd.Series:
        return self.columns[name]

    def items(self) -> Iterable[tuple[str, pd.Series]]:
        return self.columns.items()

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, self.index, copy=False)

    @cached_property
    def texts(self) -> dict[str, Coded]:
        """Each column of plain text, `factorise_column` for all that read it."""
        return {
            n: factorise_column(c) for n, c in self.items() if isinstance(c.dtype, pd.StringDtype)
        }


class PandasConvertible(Protocol):
    def to_pandas(self) -> pd.DataFrame: ...


type TableLike = pd.DataFrame | PandasConvertible | Mapping[str, object]
"""A pandas or polars frame, or a dictionary of columns."""
type Tabular = Table | pd.DataFrame


def convert_to_frame(data: TableLike) -> pd.DataFrame:
    """A pandas frame from a pandas or polars frame, or from a dictionary of columns."""
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "with_columns") and hasattr(data, "get_columns"):
        data = data.with_columns(
            _narrow_integers(c) for c in data.get_columns() if str(c.dtype).endswith("Int128")
        )
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if not isinstance(data, dict):
        raise DataError(f"Data must be a pandas or polars frame, not {type(data).__name__}.")
    try:
        scalars = all(np.ndim(column) == 0 for column in data.values())
        return pd.DataFrame(data, index=[0] if scalars else None)
    except ValueError as error:
        raise DataError(f"Cannot make a table of these columns: {error}.") from None


def _narrow_integers(column: Any) -> Any:
    """A polars column of 128-bit integers, which Arrow lacks, as Int64 or else as text."""
    narrowed = column.cast(int, strict=False)
    return narrowed if narrowed.null_count() == column.null_count() else column.cast(str)


def normalise_name(text: Any) -> str:
    """What is left of a name without its case, width, outer spaces or a closing full stop."""
    return normalize("NFKC", str(text)).strip().removesuffix(".").casefold()


def match_name(
    name: str, headers: Sequence[Hashable], error: type[ValueError] = FormulaError
) -> Any:
    """The one header that is `name`, or failing that differs only in case or outer spaces."""
    matches: list[Hashable] = [header for header in headers if header == name] or [
        header for header in headers if normalise_name(header) == normalise_name(name)
    ]
    if not matches:
        raise error(f"There is no column {name!r}. {suggest_choice(name, headers)}")
    if len(matches) > 1:
        raise DataError(f"Several columns match {name!r}: {matches}. Rename all but one.")
    return matches[0]


def has_column(frame: pd.DataFrame, name: str) -> bool:
    """Under `match_name`."""
    return normalise_name(name) in map(normalise_name, frame.columns)


def select(frame: pd.DataFrame, names: Iterable[str], error: type[ValueError]) -> Table:
    """The named columns, spelled as in the formula. They may share memory with `frame`."""
    chosen, merged_rows = {}, {}
    for name in names:
        header = name
        if not isinstance(column := frame.get(name), pd.Series):
            known = frame.columns.tolist()
            header = match_name(name, known, error)
            column = frame.iloc[:, known.index(header)].rename(name)
        chosen[name] = _infer_type(column)
        if ranges := frame.attrs.get(MERGED_ROWS, {}).get(header):
            merged_rows[name] = ranges
    return Table(frame.index, chosen, merged_rows)


def _infer_type(column: pd.Series) -> pd.Series:
    if is_decimal(column):
        floats = column.astype(float)
        if floats.nunique() == column.nunique():  # Long identifiers would collide as floats.
            return floats
    return column.infer_objects() if column.dtype == object else column


def validate_unmerged(table: Table, names: Iterable[str]) -> None:
    """Reject observations that come from one workbook cell merged over several of these rows."""
    for name in names:
        for first, last in table.merged_rows.get(name, ()):
            index = table.index
            if index.name != "row" or np.count_nonzero((index >= first) & (index <= last)) > 1:
                raise DataError(
                    f"Column {name!r} has a cell merged over rows {first} to {last} of the "
                    "workbook, which would be counted once for each row. Unmerge it, and give "
                    "each row its own value."
                )


def validate_labelled(keys: Table) -> None:
    """Raise unless every row has a value in each of the columns that say its group."""
    for name, column in keys.items():
        validate_rows(column, is_missing(column), "is missing", f"Give every row its {name}.")


def select_complete_rows(table: Table, missing: str) -> tuple[Table, list[Hashable]]:
    """The rows without missing values, and the labels of those that were dropped."""
    check_choice("missing", missing, ["raise", "drop"])
    dropped = np.zeros(len(table), dtype=bool)
    for name, column in table.items():
        dropped |= is_missing(column, table.texts.get(name))
        hint = Message(t"Correct the values, or pass {DROP_MISSING} to leave such rows out.")
        validate_rows(column, missing == "raise" and dropped, "is missing or infinite", hint)
    if (count := np.count_nonzero(dropped)) == len(table):
        raise EmptyTableError("The data have no complete rows.")
    if not count:
        return table, []
    complete = select(table.frame[~dropped], table.columns, DataError)
    return replace(complete, merged_rows=table.merged_rows), list(table.index[dropped])


def build_model_table(
    data: TableLike, names: list[str], missing: str
) -> tuple[Table, list[Hashable]]:
    """The `select_complete_rows` of the columns that a model uses, in memory that the model
    owns."""
    table = select(convert_to_frame(data), names, FormulaError)
    # Copy-on-write does not cover an array that was passed to pandas with copy=False.
    index = table.index if isinstance(table.index, pd.RangeIndex) else table.index.copy(deep=True)
    columns = {name: _copy_column(column, index) for name, column in table.items()}
    return select_complete_rows(Table(index, columns, table.merged_rows), missing)


def _copy_column(column: pd.Series, index: pd.Index) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype):  # Its copy() shares the buffers.
        return pd.Series(column.array.take(np.arange(len(column))), index, name=column.name)
    return column.copy() if isinstance(index, pd.RangeIndex) else column.copy().set_axis(index)


def describe_dropped(dropped: list[Hashable]) -> list[str]:
    note = f"Dropped {len(dropped)} rows with missing or infinite values"
    return [f"{note}: {format_list(dropped)}"] if dropped else []
