"""A spreadsheet or a delimited file, as a grid of text cells whose rows are numbered from 1."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import chardet
import pandas as pd

from bayes_links.errors import DataError
from bayes_links.files.limits import validate_byte_count, validate_column_count
from bayes_links.files.workbook import MergedRange, read_workbook
from bayes_links.messages import Option

SAMPLE_LINES = 200
"""Enough to reach past any title and notes to the table."""
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
"""Other code pages cannot be told from the last in a table of numbers, so they must be named."""
SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Grid:
    cells: pd.DataFrame
    separator: str | None
    """None for a workbook."""
    merged_ranges: Sequence[MergedRange] = ()


def read_grid(path: Path, sheet: str | None, encoding: str | None) -> Grid:
    try:
        validate_byte_count(path.stat().st_size)
        raw = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        cells, merged_ranges = read_workbook(raw, sheet)
        return Grid(cells, None, merged_ranges)
    if sheet is not None:
        raise DataError(
            t"{path.name} is not a workbook, so it has no sheets. Leave out {Option('sheet')}."
        )
    encoding = (
        encoding
        or chardet.detect(raw, include_encodings=ENCODINGS, max_bytes=len(raw) + 1)["encoding"]
    )
    try:
        text = raw.decode(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            t"{path.name} is not text in {encoding or 'a known encoding'} ({error}). Save it as "
            t"CSV UTF-8 or xlsx, or name its encoding, as in {Option('encoding', 'cp1251')}."
        ) from None
    return _read_delimited(text)


def _read_delimited(text: str) -> Grid:
    if not text.strip():
        raise DataError("The file is empty.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"Line {line} has a NUL character. Save the table as CSV or xlsx.")
    lines = list(islice(io.StringIO(text, newline=None), SAMPLE_LINES))

    def count_widths(separator: str) -> Counter[int]:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return Counter(len(row) for row in rows if len(row) > 1)

    try:
        # The separator is the one that cuts the most lines into equally many cells.
        separator = max(SEPARATORS, key=lambda s: max(count_widths(s).values(), default=0))
        counts = count_widths(separator)
        validate_column_count(width := max(counts, default=1))
        if '"' in text:
            _validate_quotes(text, separator, max(counts, key=counts.__getitem__, default=1))
        cells = pd.read_csv(
            io.StringIO(text, newline=None),
            sep=separator,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        # pandas counts lines from 1, but rows from 0.
        reason = re.sub(r"row (\d+)", lambda match: f"line {int(match[1]) + 1}", reason)
        raise DataError(
            f"The file is not a regular table ({reason}). "
            "Look there for a stray quotation mark, or a separator inside a value."
        ) from None
    if lines[0].strip() and _has_row_names(lines, separator):
        cells.iloc[0] = cells.iloc[0].shift(fill_value="")
    return Grid(cells.set_axis(cells.index + 1), separator)


def _validate_quotes(text: str, separator: str, width: int) -> None:
    """Reject a stray `"`, such as a ditto mark, that quotes the cells or rows up to the next."""
    lines = io.StringIO(text, newline=None).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start, stray = 0, False
    try:
        for record in reader:
            if reader.line_num > start + 1:
                rows = (line.split(separator) for line in lines[start : reader.line_num])
                stray = sum(len(row) >= width and _has_number(row) for row in rows) > 1
                # Two ditto marks each stand alone in a cell, whatever else their rows hold.
                ends = (lines[start].split(separator), lines[reader.line_num - 1].split(separator))
                stray |= all('"' in map(str.strip, row) for row in ends)
            if len(record) < width:
                stray |= any(cell[:1] == separator == cell[-1:] for cell in record)
            if stray:
                break
            start = reader.line_num
    except csv.Error:  # The quoted text exceeds csv.field_size_limit().
        stray = True
    if stray:
        raise DataError(
            f"Line {start + 1} has a stray quotation mark, which would join several cells or rows "
            "into one value. Remove it or, if it is a ditto mark, write the value in full."
        )


def _has_number(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r'[\s"]*[-+]?\d[\d.,/]*[\s"]*', cell) for cell in cells)


def _has_row_names(lines: list[str], separator: str) -> bool:
    """Whether this is R's `write.table` layout, whose header omits the column of row names."""
    lines = [line for line in lines if line.strip()]
    header, *rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    if {len(row) for row in rows} != {len(header) + 1} or not any(row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    quoted = all(line.startswith('"') for line in lines) and len(set(names)) == len(names)
    # With commas, the extra cell can also come from an unquoted decimal comma.
    sequential = separator != "," and names == [str(i + 1) for i in range(len(names))]
    return (quoted or sequential) and _has_number(rows[0])
