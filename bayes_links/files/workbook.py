"""One sheet of a workbook as text cells, with its merged ranges."""

import io
import re
import zipfile
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)
from xlsxwriter.utility import xl_cell_to_rowcol

from bayes_links.errors import DataError, check_choice, format_list
from bayes_links.files.limits import validate_byte_count, validate_sheet_shape
from bayes_links.messages import Option

UNCACHED_FORMULA = "#UNCALCULATED!"
"""The text of a formula cell for which the file stores no value."""

type MergedRange = tuple[int, int, int]
"""The column index, and the first and last row numbers."""


def read_workbook(raw: bytes, name: str | None) -> tuple[pd.DataFrame, list[MergedRange]]:
    """The cells, indexed by row number, and the ranges whose value was copied to several rows."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(raw)) if raw.startswith(b"PK") else None
        if archive:
            validate_byte_count(sum(part.file_size for part in archive.infolist()), " unpacked")
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(io.BytesIO(raw)), name)
        uncached = _find_uncached_formulas(archive, sheet.name) if archive else []
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise DataError(f"The workbook is damaged or locked ({error}). Save it again.") from None
    height, width = (max(axis) + 1 for axis in zip(sheet.end or (0, 0), *uncached, strict=True))
    validate_sheet_shape(height, width)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    cells = [[*map(_format_cell, row), *[""] * (width - len(row))] for row in rows]
    cells += [[""] * width for _ in range(height - len(cells))]
    for row, column in uncached:
        cells[row][column] = UNCACHED_FORMULA
    merged = []
    with suppress(MergedCellsNotSupported):  # In ODS, the covered cells remain missing values.
        merged = _fill_merged_ranges(cells, sheet.merged_cell_ranges)
    return pd.DataFrame(cells, range(1, height + 1), dtype=str), merged


def _fill_merged_ranges(cells: list[list[str]], ranges: list[Any]) -> list[MergedRange]:
    """Copy each range's value to all its rows, unless a row would only duplicate the previous."""
    copied: dict[int, set[int]] = {}
    merged = []
    for (top, left), (bottom, _) in ranges:
        if top < len(cells) and left < len(cells[top]) and cells[top][left] and bottom > top:
            merged.append((left, top + 1, bottom + 1))
            for row in range(top + 1, min(bottom + 1, len(cells))):
                cells[row][left] = cells[top][left]
                copied.setdefault(row, set()).add(left)
    for row in sorted(copied, reverse=True):
        pairs = enumerate(zip(cells[row - 1], cells[row], strict=True))
        if copied[row] == {column for column, pair in pairs if any(pair)}:
            cells[row] = [""] * len(cells[row])
    return merged


def _find_uncached_formulas(archive: zipfile.ZipFile, sheet_name: str) -> list[tuple[int, int]]:
    """The (row, column) indices of xlsx formulas without a value, which calamine reads as empty."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {sheet.get("name"): sheet for sheet in book.iterfind("{*}sheets/*")}[sheet_name]
    relation_id = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {relation.get("Id"): relation for relation in relations}[relation_id].attrib["Target"]
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"<(\w+:)?f[ >/]", xml):
        return []
    values = {}
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if row.tag.endswith("}row"):
            for cell in row.iterfind("{*}c[@r]"):
                value = cell.findtext("{*}v")
                is_empty_text = cell.get("t") in ("str", "inlineStr") and not value
                if cell.find("{*}f") is not None and not is_empty_text:
                    values[cell.attrib["r"]] = value or ""
            row.clear()
    # XlsxWriter, and so pandas, stores 0 for every formula and requests a recalculation.
    recalculate = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    placeholders = recalculate and set(values.values()) <= {"", "0"}
    return [xl_cell_to_rowcol(cell) for cell, value in values.items() if placeholders or not value]


def _choose_sheet(book: Any, name: str | None) -> Any:
    read = partial(book.get_sheet_by_name, load_merged_cells=True)
    if name is not None:
        check_choice("sheet", name, book.sheet_names)
        return read(name)
    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    tables = [s for s in map(read, shown) if s.width > 1 and s.height > 2]
    if len(tables) != 1:
        raise DataError(
            t"{len(tables) or 'No'} sheets hold a table. Choose one with {Option('sheet')}: "
            t"{format_list(map(repr, book.sheet_names), 20)}."
        )
    return tables[0]


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float):
        # A fourth decimal keeps a true number from looking like thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell).removesuffix(".0"))
    return cell.isoformat() if isinstance(cell, date) else str(cell)
