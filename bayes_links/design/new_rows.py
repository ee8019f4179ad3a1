"""A design for rows that were not fitted, with the terms and the basis of those that were."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.design.categories import read_categories
from bayes_links.design.controls import validate_positive_logs
from bayes_links.design.design import Design
from bayes_links.design.effective_counts import apply_design_effect, get_design_effect_column
from bayes_links.design.formula import Formula
from bayes_links.design.groups import Grouping, read_grouping
from bayes_links.design.response import read_measurements, read_response
from bayes_links.design.table import (
    TableLike,
    build_model_table,
    convert_to_frame,
    has_column,
    select,
    validate_labelled,
)
from bayes_links.errors import DataError


def read_new_design(
    fitted: Design,
    data: TableLike,
    *,
    event: Hashable,
    design_effect: str | None,
    rho_by: str | None,
    family: str,
) -> tuple[Design, bool]:
    """And whether the rows have the response. If not, they get a placeholder."""
    formula, frame, levels = fitted.formula, convert_to_frame(data), fitted.response.levels
    if not (has_response := has_column(frame, formula.response)):
        frame, event = (
            frame.assign(
                **{formula.response: levels[0] if levels else int(fitted.response.is_measurement)}
            ),
            None,
        )
    if formula.weights and not has_column(frame, formula.weights):
        frame = frame.assign(**{formula.weights: 1})
    names = formula.list_columns_with(rho_by, get_design_effect_column(design_effect))
    optional = {name for term in formula.groups for name in term.columns}
    optional -= set(formula.covariates.names)
    names = [name for name in names if name not in optional or has_column(frame, name)]
    table, _ = build_model_table(frame, names, "raise")
    if levels:
        response = read_categories(
            formula, table, levels, ordered=fitted.response.ordered, complete=False
        )
    elif fitted.response.is_measurement:
        validate_positive_logs(formula, table)
        response = read_measurements(formula, table, family)
    else:
        response = read_response(formula, table, event, whole=not design_effect)
    if design_effect:
        response = apply_design_effect(response, table, design_effect)
    typed = fitted.terms.typed(fitted.terms.read(table.frame))
    pattern, member = (rows := fitted.rows(typed)).find_patterns()
    groups = tuple(
        read_new_grouping(formula, group, table.frame)
        or Grouping(
            group.name, pd.Index([f"new {i}" for i in range(len(table))]), np.arange(len(table))
        )
        for group in fitted.groups
    )
    changed: dict[str, Any] = {
        "table": table,
        "typed": typed,
        "response": response,
        "groups": groups,
        "dropped": [],
    }
    return replace(fitted, patterns=rows.take(member), pattern=pattern, **changed), has_response


def read_new_grouping(formula: Formula, fitted: Grouping, frame: pd.DataFrame) -> Grouping | None:
    """The groups of new rows, if they have the columns that label them."""
    columns = next(term.columns for term in formula.groups if ":".join(term.columns) == fitted.name)
    if not all(has_column(frame, name) for name in columns):
        return None
    validate_labelled(table := select(frame, columns, DataError))
    return read_grouping(columns, table)
