"""Columns of text cells as numbers, booleans or labels."""

import re

import numpy as np
import pandas as pd

from bayes_links.design.values import validate_rows
from bayes_links.messages import Message, Option

NO_NUMBER = {"", "na", "n/a", "nan", "null", ".", "-", "#n/a"}
"""Missing among numbers. Among labels only an empty cell is, since a group can be called NA."""
ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    **dict.fromkeys([0xA0, 0x2009, 0x202F], ord(" ")),
    0x2212: ord("-"),
}
"""Full-width signs, narrow spaces and the minus. NFKC would also turn ten cubed into 103."""
IDENTIFIER = re.compile(r"(?<![a-z])(id|litter|dam|mother|animal|cage|plate|code|subject)(?![a-z])")


def _build_pattern(decimal: str) -> str:
    point, thousands = re.escape(decimal), r"[\. ']" if decimal == "," else r"[, ']"
    whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
    return rf"[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf|infinity)"


class Column:
    """`marks` holds the decimal marks under which every filled cell is a number."""

    def __init__(self, text: pd.Series) -> None:
        self.text, plain = text, text.str.lower()
        if not plain.str.isascii().all():
            plain = plain.str.translate(ASCII)
        self._plain, self._blank = plain, plain.isin(NO_NUMBER)
        self._valid = {mark: plain.str.fullmatch(_build_pattern(mark)) for mark in ".,"}
        self.is_number = self._valid["."] | self._valid[","]
        self.marks = [mark for mark, valid in self._valid.items() if (valid | self._blank).all()]

    def select_mark(self, usual: str | None) -> str | None:
        """The file's `usual` mark, unless this column would then be of thousands: it may as well
        have come from elsewhere, with three decimals."""
        other = "," if usual == "." else "."
        return None if self._plain.str.contains(other, regex=False).any() else usual

    def convert(self, decimal: str | None, *, forced: bool) -> pd.Series:
        """`decimal` resolves a value such as 1,234 or, if `forced`, every value."""
        text = self.text
        if not (self.is_number | self._blank).all() or self._holds_identifiers():
            if self._plain.isin(["true", "false"]).all():
                return self._plain == "true"
            return text.where(text != "")
        marks = [mark for mark in self.marks if mark == decimal or not forced]
        if not marks:
            usual = decimal if forced and decimal else max(".,", key=lambda m: self._valid[m].sum())
            problem = f"has a decimal mark other than {usual!r}"
            validate_rows(
                text, ~(self._valid[usual] | self._blank), problem, "Use one mark throughout."
            )
        if len(marks) > 1 and decimal is None:
            problem = "has a mark that could be a decimal point or a thousands separator"
            hint = Message(
                t"Name the decimal mark, with {Option('decimal', ',')} or {Option('decimal', '.')}."
            )
            validate_rows(text, self._plain.str.contains(r"\d[.,]"), problem, hint)
        mark = marks[0] if len(marks) == 1 else decimal or "."
        digits = self._plain.str.replace(r"[\. ']" if mark == "," else "[, ']", "", regex=True)
        digits = digits.str.replace(",", ".").where(~self._blank)
        values = digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        whole = np.all((values == np.round(values)) & (np.abs(values) < 2**53))
        return pd.Series(values.astype(np.int64) if whole else values, text.index, name=text.name)

    def _holds_identifiers(self) -> bool:
        """Whether these are identifiers that would merge as numbers, as 1.1 and 1.10 do."""
        named = IDENTIFIER.search(str(self.text.name).casefold())
        if not (named or self._plain.str.fullmatch(r"\d{16,}").any()):
            return False
        written = self._plain[~self._blank].drop_duplicates().str.replace(",", ".")
        return bool(
            pd.to_numeric(written, errors="coerce").dropna().astype(float).duplicated().any()
        )
