"""Evaluating terms, with controls set aside and any failure turned into our errors."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import prod

import formulaic
import numpy as np
from formulaic.errors import FormulaicError

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.covariates import Covariates
from bayes_links.design.encoding import Encoding, encode
from bayes_links.design.expansion import MAX_COLUMNS
from bayes_links.design.expression import Columns
from bayes_links.design.values import validate_rows
from bayes_links.errors import DataError, FormulaError


def learn(
    parts: list[formulaic.Formula], columns: Columns, table: Covariates
) -> tuple[tuple[Encoding, ...], np.ndarray, list[np.ndarray]]:
    """Each part's encoding, which rows are controls, and each part's matrix."""
    control, dosed = _split_controls(columns, table)
    if control.all():
        raise DataError(f"Column {columns.logged[0]!r} has no dose above 0.")
    with _translate_errors():
        encodings, matrices = zip(
            *(encode(terms, columns.expressions, dosed) for terms in parts), strict=True
        )
    return encodings, control, [_with_controls(matrix, control) for matrix in matrices]


def evaluate(
    encodings: tuple[Encoding, ...], columns: Columns, table: Covariates
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Which rows are controls, and each encoding's matrix."""
    control, dosed = _split_controls(columns, table)
    if control.all():
        return control, [np.zeros((len(table), len(e.spec.column_names))) for e in encodings]
    with _translate_errors():
        return control, [_with_controls(e.matrix(dosed), control) for e in encodings]


def _split_controls(columns: Columns, table: Covariates) -> tuple[np.ndarray, Covariates]:
    """And the other rows. A level that only controls have ("vehicle") gets no coefficient."""
    control = np.zeros(len(table), dtype=bool)
    for name in columns.logged:
        control |= table.values[name] == 0
    return control, table.take(np.flatnonzero(~control)) if control.any() else table


def _with_controls(dosed: np.ndarray, control: np.ndarray) -> np.ndarray:
    if len(dosed) == len(control):
        return dosed
    matrix = np.zeros((len(control), dosed.shape[1]), order="F")
    matrix[~control] = dosed
    return matrix


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        with ignore_float_errors():
            yield
    except DataError:
        raise
    except (
        FormulaicError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
    ) as error:
        raise FormulaError(f"Cannot evaluate the formula on these values. {error}") from None


def validate_width(
    terms: formulaic.Formula, columns: Columns, levels: dict[str, list[Hashable]]
) -> None:
    """A term has a column for each combination of levels, unless other terms supply some."""
    deepest = max(len(term.factors) for term in terms)
    basis_size = prod(expression.column_count for expression in columns.expressions.values())
    if len(terms) * basis_size * prod(map(len, levels.values())) ** deepest <= MAX_COLUMNS:
        return
    own, cells = {}, {}
    for term in terms:
        found = [columns.expressions.get(factor.expr) for factor in term.factors]
        coded = (e for e in found if e and (not e.functions or "C" in e.functions))
        sizes = [len(levels[n]) for e in coded for n in e.columns.values() if n in levels]
        basis_size = prod(e.column_count for e in found if e)
        own[term] = basis_size * prod(max(size - 1, 1) for size in sizes)
        cells[term] = basis_size * prod(sizes)
    if max(sum(own.values()), *cells.values(), 0) > MAX_COLUMNS:
        widest = max(cells, key=lambda term: cells[term])
        width = own[widest] if sum(own.values()) > MAX_COLUMNS else cells[widest]
        raise DataError(
            f"The design would have over {MAX_COLUMNS} columns, {width} of them from {widest}. "
            "Check that it is not an identifier, numbers stored as text, or too large a basis."
        )


def evaluate_offset(
    columns: Columns, table: Covariates, control: np.ndarray, *, checked: bool
) -> np.ndarray:
    """The sum of the offsets, as one column that is 0 for controls."""
    total = np.zeros(len(table))
    for text, expression in columns.offsets.items():
        with _translate_errors():
            values = expression(table.values)
            total += (values := np.where(control & (values < np.inf), 0.0, values))
        if checked and not np.isfinite(values).all():
            validate_rows(
                table.frame[next(iter(expression.columns.values()))],
                ~np.isfinite(values),
                f"makes offset({text}) undefined or infinite",
                "Correct the value, or choose a transform that is defined there.",
            )
    return total[:, None]
