"""A response that falls in one of several categories."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayes_links.design.covariates import encode_labels, validate_distinct_labels
from bayes_links.design.formula import Formula
from bayes_links.design.response import ResponseData, read_weights
from bayes_links.design.table import Tabular
from bayes_links.design.values import is_number, validate_rows
from bayes_links.errors import DataError, FormulaError, format_list
from bayes_links.messages import Message, Option

MAX_LEVELS = 30
"""A column with more is probably a measurement or an identifier."""


def read_categories(
    formula: Formula,
    table: Tabular,
    levels: Sequence[Hashable] | None,
    *,
    ordered: bool,
    complete: bool = True,
) -> ResponseData:
    """If `complete`, every level must occur."""
    column, name = table[formula.response], formula.response
    if formula.trials is not None:
        raise FormulaError(
            "A response with categories has no trials(). Give one row for each category at each "
            f"dose (see pandas.melt), and write `{name} | weights(count) ~ ...`."
        )
    codes, found = encode_labels(column)
    known = _infer_levels(column, found, ordered) if levels is None else _validate_levels(levels)
    if len(known) > MAX_LEVELS:
        raise DataError(
            f"Column {name!r} has {len(known)} categories, and the limit is {MAX_LEVELS}. Merge "
            "some, or check that it is the right column."
        )
    position = {level: k for k, level in enumerate(known)}
    category = np.array([position.get(label, -1) for label in found])[codes]
    if not position.keys() >= set(found):
        hint = (
            f"The levels are: {format_list(map(repr, known), MAX_LEVELS)}. Correct it, or add it."
        )
        validate_rows(
            column, category < 0, Message(t"has a label that is not in {Option('levels')}"), hint
        )
    weights = read_weights(formula, table)
    totals = np.bincount(category, weights, len(known)).tolist()
    empty = [level for level, total in zip(known, totals, strict=True) if not total]
    if empty and complete:
        raise DataError(
            t"Nobody is in the category {format_list(map(repr, empty))} of column "
            t"{name!r}, so it cannot be estimated. Leave it out of {Option('levels')} and of the "
            t"rows."
        )
    if len(known) < 2:
        raise DataError(f"Column {name!r} has the single category {known[0]!r}, so nothing varies.")
    return ResponseData(category, np.ones(len(table)), weights, name, tuple(known), ordered)


def _validate_levels(levels: Sequence[Hashable]) -> list[Hashable]:
    if isinstance(levels, str | set) or not np.iterable(levels):
        raise FormulaError(
            t"{Option('levels')} is a list of the categories, in order; got {levels!r}."
        )
    if len({str(level) for level in levels}) < len(levels) or len(set(levels)) < len(levels):
        raise FormulaError(t"{Option('levels')} names a category twice: {list(levels)}.")
    return [level.item() if isinstance(level, np.generic) else level for level in levels]


def _infer_levels(column: pd.Series, found: list[Hashable], ordered: bool) -> list[Hashable]:
    if is_number(column):
        return found
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if ordered and not (categorical and column.cat.ordered):
        raise DataError(
            t"Column {column.name!r} holds labels whose order is unknown. List them from lowest to "
            t"highest in {Option('levels', python_text='levels=[...]')}. They are: "
            t"{format_list(map(repr, found), 12)}."
        )
    validate_distinct_labels(column)
    return list(column.cat.categories) if categorical else found
