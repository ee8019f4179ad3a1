"""Writing files whole or not at all, with users' labels kept as text."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pandas as pd

from bayes_links.design.values import is_number, validate_rows
from bayes_links.errors import DataError, check_choice

type Destination = str | os.PathLike[str]

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_CHARACTERS = 1_048_575, 16_384, 32_767
"""Excel's limits. The header takes one more row."""


@contextmanager
def write_atomically(path: Destination) -> Iterator[Path]:
    """A temporary file beside `path`, which replaces it once the block has succeeded. A pipe or a
    device cannot be replaced, so it is written directly."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)
            return
        target = Path(path).resolve()
        temporary_path = target.with_name(f".{uuid4().hex}{target.suffix}")
        temporary_path.touch()
        try:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_table(table: pd.DataFrame, path: Destination) -> None:
    """Write a table, with its index unless that is an unnamed 0 to n - 1.

    In a workbook every label is a text cell. CSV has no such type, so there a label that a
    spreadsheet would run as a formula gains a leading apostrophe.

    Parameters
    ----------
    table : DataFrame
        What to write.
    path : str or Path
        An `.xlsx` or `.csv` file, which is replaced only once the new one is complete.
    """
    check_choice("file type", suffix := Path(path).suffix.lower(), [".xlsx", ".csv"])
    table = pd.DataFrame(table)
    if table.index.names != [None] or not table.index.equals(pd.RangeIndex(len(table))):
        table = table.reset_index(allow_duplicates=True)
    with write_atomically(path) as temporary_path:
        if suffix == ".csv":
            inert = table.map(_escape_formula).rename(columns=_escape_formula)
            inert.to_csv(temporary_path, index=False, encoding="utf-8-sig")
        else:
            temporary_path.write_bytes(_build_workbook(table))


def _build_workbook(table: pd.DataFrame) -> bytes:
    """In memory, because XlsxWriter needs a seekable file and hides `OSError` in its own errors."""
    _validate_sheet(table)
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, "xlsxwriter", engine_kwargs={"options": options}) as book:
        sheet = book.book.add_worksheet("results")
        sheet.add_write_handler(str, lambda own, *cell: own.write_string(*cell))
        table.to_excel(book, sheet_name="results", index=False)
    return buffer.getvalue()


def _validate_sheet(table: pd.DataFrame) -> None:
    """Reject what a workbook cannot store, some of which XlsxWriter would truncate."""
    if len(table) > MAX_SHEET_ROWS or table.shape[1] > MAX_SHEET_COLUMNS:
        raise DataError(
            f"The table has {len(table):,} rows and {table.shape[1]:,} columns, and a sheet holds "
            f"{MAX_SHEET_ROWS:,} and {MAX_SHEET_COLUMNS:,}. Write a .csv file."
        )
    if table.columns.nlevels > 1:
        raise DataError("The columns have a MultiIndex. Flatten it, or write a .csv file.")
    for name, column in table.items():
        if getattr(name, "tzinfo", None):
            raise DataError(f"Column name {name} has a time zone. Convert the names to text.")
        if not is_number(column):
            zoned = [getattr(value, "tzinfo", None) is not None for value in column]
            hint = "Remove it with .dt.tz_localize(None), or write a .csv file."
            validate_rows(column, zoned, "has a time zone, which a workbook cannot store,", hint)
            lengths = column.astype(str).str.len()
            problem = f"has text of over {MAX_CELL_CHARACTERS:,} characters"
            validate_rows(lengths, lengths > MAX_CELL_CHARACTERS, problem, "Write a .csv file.")


def _escape_formula(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
