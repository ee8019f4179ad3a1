"""Summing one row for each fetus by litter, for the families that need counts."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayes_links.design.formula import Formula, parse_formula
from bayes_links.design.groups import read_groups
from bayes_links.design.response import read_response
from bayes_links.design.table import TableLike, build_model_table, convert_to_frame, has_column
from bayes_links.design.values import validate_rows
from bayes_links.errors import FormulaError
from bayes_links.messages import Message, Option

SIZE_COLUMN = "litter_size"


def sum_fetuses_by_litter(
    formula: Formula, data: TableLike, event: Hashable, missing: str, columns: Sequence[str | None]
) -> tuple[Formula, pd.DataFrame, list[Hashable]]:
    """The innermost group term names the litters, and is replaced by their counts. `columns` are
    any others that the model needs; `litter_size` among them is the count of rows, if there is no
    such column. Also the labels of any rows dropped."""
    frame = convert_to_frame(data)
    columns = [name for name in columns if name != SIZE_COLUMN or has_column(frame, SIZE_COLUMN)]
    table, dropped = build_model_table(frame, formula.list_columns_with(*columns), missing)
    response = read_response(formula, table, event)
    litters, *_ = read_groups(
        formula, table, response, np.zeros(len(table)), skips_label_checks=True
    )
    if any(term.slope for term in formula.groups):
        raise FormulaError("Summing fetuses by litter leaves no random slope. Write (1 | litter).")
    first = np.unique(litters.member, return_index=True)[1]
    kept = table.frame.drop(columns=[formula.response, *formula.count_columns])
    for name, column in kept.items():
        codes = pd.factorize(column)[0]
        hint = Message(
            t"Counts by litter need one value for each. If the numbers restart, write (1 | "
            t"{name}:{litters.name}); for a covariate of the fetus, use "
            t"{Option('family', 'binomial')}."
        )
        validate_rows(
            column, codes != codes[first][litters.member], f"varies within a {litters.name}", hint
        )
    events, sizes = (
        np.bincount(litters.member, x * response.weights)
        for x in (response.events, response.trials)
    )
    size_name = SIZE_COLUMN + "_" * (SIZE_COLUMN in kept)
    totals = (
        kept.iloc[first]
        .assign(**{formula.response: events, size_name: sizes})
        .set_axis(litters.labels)
    )
    _, fixed, offsets, _ = formula.parts
    others = "".join(
        f" + (1 | {':'.join(f'`{c}`' for c in term.columns)})"
        for term in formula.groups
        if term.name != litters.name
    )
    return (
        parse_formula(
            f"{formula.parts[0].partition('|')[0].strip()} | trials({size_name}) ~ "
            f"{fixed}{offsets}{others}"
        ),
        totals,
        dropped,
    )
