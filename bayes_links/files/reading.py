"""Finding the table in a file as a lab saved it."""

import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from xlsxwriter.utility import xl_rowcol_to_cell

from bayes_links.design.table import MERGED_ROWS
from bayes_links.design.values import validate_rows
from bayes_links.errors import DataError, check_choice, format_list
from bayes_links.files.grid import SAMPLE_LINES, Grid, read_grid
from bayes_links.files.values import Column
from bayes_links.files.workbook import UNCACHED_FORMULA
from bayes_links.messages import Message, Option

TOTAL = (
    r"(.*\s)?(sub-?)?totals?(\s.*)?|total[e]?s?|sum|summe|mean|average|gesamt|totaal|"
    r"合计|合計|总计|總計|합계|итого|всего"
)
MISDECODED = r"[\x80-\xff]{4}|[\xa1-\xbf][\xc0-\xff]{2}"
"""What another script looks like when it is read as Western European."""
ERROR_VALUE = r"#(N/A|NAME\?|GETTING_DATA|[A-Z]{3,}(/0)?!)"
"""A spreadsheet's error values, such as #REF! and #DIV/0!."""


def read_table(
    path: str | PathLike[str],
    *,
    sheet: str | None = None,
    header: int | Sequence[int] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    totals: str = "raise",
    missing: Sequence[str] = (),
) -> pd.DataFrame:
    """Read the table in a CSV, TSV or Excel file.

    The options resolve what a file leaves ambiguous, and an error names the one that is needed.

    Parameters
    ----------
    path : str or Path
        The file.
    sheet : str, optional
        Of a workbook that has several tables.
    header : int or list of int, optional
        The row that holds the names, and then any rows to skip, such as units.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        If the text is neither Unicode nor Western European.
    totals : {"raise", "drop", "keep"}
        What to do with rows that look like totals.
    missing : list of str
        Labels that mean a missing value.

    Returns
    -------
    DataFrame
        Indexed by the file's own row numbers.
    """
    check_choice("totals", totals, ["raise", "drop", "keep"])
    if decimal is not None:
        check_choice("decimal mark", decimal, ".,")
    grid = read_grid(Path(path), sheet, encoding)
    cells, names = _split_header(grid, header)
    cells = cells.mask(cells.isin([missing] if isinstance(missing, str) else list(missing)), "")
    cells = _mask_error_values(cells).set_axis(list(names), axis=1)
    columns = [Column(text) for _, text in cells.items()]
    for column in columns:
        if grid.separator and not encoding and not column.marks:
            hint = Message(
                t"Save the file as CSV UTF-8, or name its encoding, as in "
                t"{Option('encoding', 'cp1251')}."
            )
            garbled = column.text.str.contains(MISDECODED)
            validate_rows(column.text, garbled, "has text in an unknown encoding", hint)
    _validate_single_header(cells, columns)
    if totals != "keep" and (summary := _find_totals(columns)).any():
        if totals == "raise":
            raise DataError(
                t"Row {format_list(cells.index[summary])} looks like a total, which would be "
                t"counted as data. Delete it, or pass {Option('totals', 'drop')} (or 'keep', if "
                t"it is data)."
            )
        warnings.warn(
            f"Dropped as totals: row {format_list(cells.index[summary], 20)}", stacklevel=2
        )
        columns = [Column(column.text[~summary]) for column in columns]
    usual, forced = _find_decimal_mark(grid, columns), bool(decimal and grid.separator)
    typed = [c.convert(decimal or c.select_mark(usual), forced=forced) for c in columns]
    table = pd.concat(typed, axis=1).rename_axis("row")
    for index, first, last in grid.merged_ranges:
        if index in names.index and len(table.loc[first:last]) > 1:
            table.attrs.setdefault(MERGED_ROWS, {}).setdefault(names[index], []).append(
                [first, last]
            )
    for name, ranges in table.attrs.get(MERGED_ROWS, {}).items():
        # `Model` rejects such counts, but pandas drops `attrs` when it joins two tables.
        if table.loc[:, [name]].dtypes.iloc[0].kind == "i":
            rows = format_list(f"{first} to {last}" for first, last in ranges)
            warnings.warn(
                f"Column {name!r} has numbers merged over rows {rows}, and each row gets a copy. "
                "That suits a dose or a label. If they are counts, unmerge the cells.",
                stacklevel=2,
            )
    return table


def _mask_error_values(cells: pd.DataFrame) -> pd.DataFrame:
    """Error values become missing, with a warning. They are rejected in a row without numbers."""
    errors = cells.apply(lambda text: text.str.fullmatch(ERROR_VALUE))
    affected = cells[errors.any(axis=1)]
    if affected.empty:
        return cells

    def describe_errors(mask: pd.DataFrame) -> str:
        locations = [(mask.index[i], mask.columns[j]) for i, j in np.argwhere(mask)[:6]]
        return format_list(
            f"{xl_rowcol_to_cell(i - 1, j)} ({cells.at[i, j]})" for i, j in locations
        )

    labels = sorted(set(affected.to_numpy()[errors.loc[affected.index].to_numpy()]))
    hint = Message(
        t"Correct the cells, or accept them as missing values with {Option('missing', labels)}."
    )
    if UNCACHED_FORMULA in labels:
        hint = Message(
            t"Open and save the workbook in a spreadsheet to store its formulas' values. {hint}"
        )
    has_number = affected.apply(lambda text: Column(text).is_number).any(axis=1)
    if not has_number.all():
        locations = describe_errors(errors.loc[affected.index[~has_number]])
        raise DataError(t"Cells {locations} hold errors instead of data. {hint}")
    warnings.warn(
        Message(t"Read as missing: cells {describe_errors(errors)}. {hint}"), stacklevel=3
    )
    return cells.mask(errors, "")


def _normalise_text(text: pd.Series) -> pd.Series:
    return text.str.strip() if text.str.isascii().all() else text.str.normalize("NFC").str.strip()


def _split_header(grid: Grid, header: int | Sequence[int] | None) -> tuple[pd.DataFrame, pd.Series]:
    """The filled rows below the header, and its names, both by the file's column index."""
    cells = grid.cells.fillna("").apply(_normalise_text)
    if not len(cells):
        raise DataError("The file is empty.")
    filled = cells != ""
    rows = (filled & (cells != "-")).any(axis=1) & ~cells.iloc[:, 0].str.startswith("```")
    first, *skipped = (
        [_find_header_row(filled[rows].head(SAMPLE_LINES))] if header is None else np.ravel(header)
    )
    if first not in cells.index:
        raise DataError(t"{Option('header')} is a row number from 1 to {len(cells)}; got {header}.")
    names, below = cells.loc[first], rows & (cells.index > first) & ~cells.index.isin(skipped)
    if Column(names[names != ""]).is_number.all():
        raise DataError(
            f"Row {first} should name the columns, but holds no names. Add a header with a name "
            "for every column, including any column of row names."
        )
    has_earlier_row = filled.loc[: first - 1].sum(axis=1).max() > 1
    if header is None and has_earlier_row and Column(names).is_number.any():
        raise DataError(
            t"Row {first} is the first full row, but has numbers for names. Give each column a "
            t"name, or the names' row in {Option('header')}."
        )
    if not below.any():
        raise DataError(f"There are no rows below the header, in row {first}.")
    used = filled[below].any() | (names != "")
    for j in names.index[used & (names == "")]:
        if grid.separator and (names.loc[j:] == "").all():
            hint = f"Name the column, or quote the values that hold a {grid.separator!r}."
            stray = cells.loc[below, j].rename(j + 1)
            validate_rows(stray, stray != "", "has no name, but has a value", hint)
        names = names.mask(names.index == j, f"column {j + 1}")
    return cells.loc[below, used], names[used]


def _find_header_row(filled: pd.DataFrame) -> int:
    """The first that is as full as most. Titles and notes are emptier."""
    if filled.empty:
        raise DataError("The file is empty.")
    counts, first = filled.sum(axis=1), filled.any().argmax()
    usual = counts[counts > min(1, counts.max() - 1)].mode().max()
    # pandas and R leave their row names without a heading.
    unheaded = ~filled.iloc[:, first] & (counts > 1) & (counts == filled.any().sum() - 1)
    return int(((counts >= usual) | unheaded).idxmax())


def _validate_single_header(cells: pd.DataFrame, columns: list[Column]) -> None:
    numeric = [c for c in columns if len(cells) > 2 and c.is_number.iloc[1:].mean() > 0.9]
    worded = [c for c in numeric if not c.marks and not c.is_number.iloc[0] and c.text.iloc[0]]
    if (
        worded
        and not any(column.is_number.iloc[0] for column in numeric)
        and (len(worded) > 1 or (cells.iloc[0] != "").sum() == 1)
    ):
        row = cells.index[0]
        raise DataError(
            t"Row {row} ({format_list(map(repr, cells.iloc[0]))}) looks like units, or like a "
            t"second header. Pass {Option('header', row)} if it holds the names, or "
            t"{Option('header', [row - 1, row])} to skip it."
        )


def _find_totals(columns: list[Column]) -> np.ndarray:
    """The rows that are labelled as totals, and a last one whose numbers are all sums."""
    found, sums = np.zeros(len(columns[0].text), dtype=bool), []
    for column in columns:
        if not column.marks:
            found |= column.text.str.lower().str.rstrip(":.").str.fullmatch(TOTAL).to_numpy()
        if len(found) > 3 and column.is_number.iloc[-1] and column.text.iloc[-1].isdigit():
            values = pd.to_numeric(column.text.head(10_000), errors="coerce").to_numpy(float)
            sums.append(len(values) == len(found) and np.nansum(values[:-1]) == values[-1] > 0)
    found[-1] |= len(sums) > 1 and all(sums)
    return found


def _find_decimal_mark(grid: Grid, columns: list[Column]) -> str | None:
    """The decimal mark of the columns that leave no doubt, or else a point between commas."""
    if not grid.separator:
        return None
    certain = {column.marks[0] for column in columns if len(column.marks) == 1}
    if certain:
        return certain.pop() if len(certain) == 1 else None
    return "." if grid.separator == "," else None
