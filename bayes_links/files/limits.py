"""The size limits of an input file."""

from bayes_links.errors import DataError

MAX_BYTES, MAX_COLUMNS, MAX_SHEET_CELLS = 300_000_000, 2_000, 20_000_000
"""Cells are read as text, which takes many times the file's size in memory."""


def validate_byte_count(size: int, state: str = "") -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"The file takes {size / 1e6:.0f} MB{state}, and the limit is {MAX_BYTES / 1e6:.0f}. "
            "Sum it into counts or split it, or read it with pandas and pass the frame."
        )


def validate_column_count(width: int) -> None:
    if width > MAX_COLUMNS:
        raise DataError(
            f"The table has {width} columns, and the limit is {MAX_COLUMNS}. It needs one row for "
            "each observation; keep only the columns that the model uses."
        )


def validate_sheet_shape(height: int, width: int) -> None:
    validate_column_count(width)
    if width * height > MAX_SHEET_CELLS:
        raise DataError(f"The sheet spans over {MAX_SHEET_CELLS:,} cells. Save it as CSV.")
