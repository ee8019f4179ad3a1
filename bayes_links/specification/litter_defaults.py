"""How a comparison allows for litters that its formula does not name."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.design import Design
from bayes_links.design.groups import read_grouping
from bayes_links.design.table import normalise_name, select
from bayes_links.errors import FormulaError
from bayes_links.specification.options import RegressionOptions

MIN_LITTERS_PER_CORRELATION, MAX_DEFAULT_CORRELATIONS = 5, 8
"""Each dose has its own correlation if the litters can inform it, and the doses are few."""
MIN_MEAN_LITTER_SIZE = 1.5
"""With fewer rows for each label, the rows are taken as whole litters."""
LITTER_COLUMN = re.compile(r"(litter|dam|mother)[\W_]*(id|no|nr|num|number)?|id")
MIN_FETUSES_PER_ID = 4
"""On average, for a column named `id`. With fewer it may number the animals of each sex."""


def list_litter_columns(frame: pd.DataFrame, model_columns: Iterable[str]) -> list[str]:
    """The columns that are named like labels of litters, except for `model_columns`."""
    excluded = set(map(normalise_name, model_columns))
    keys = {name: normalise_name(name) for name in frame.columns}
    return [n for n, key in keys.items() if LITTER_COLUMN.fullmatch(key) and key not in excluded]


def find_missing_litter_term(design: Design, frame: pd.DataFrame, *, same_litter: bool) -> str:
    """The group term that the formula of a curve lacks, or "": for rows that are single fetuses,
    with a column of litter labels that the model does not use. Of several columns, the one with the
    most litters is used, and `id` only as a last resort. Unless `same_litter`, a label at
    another dose is another litter."""
    response, dose = design.response, str(design.terms.columns.dose)
    if design.groups or response.trials.max() > 1 or response.design_effect:
        return ""
    candidates = []
    for litter in list_litter_columns(frame, design.table.columns):
        labels = select(frame, [dose, litter], FormulaError).frame.reset_index(drop=True)
        litter_count = len(labels.dropna().drop_duplicates())
        has_restarts, is_named = (
            litter_count > labels[litter].nunique(),
            normalise_name(litter) != "id",
        )
        row_count = labels[litter].count()
        is_repeated = litter_count < row_count  # Otherwise it numbers the rows, weighted or not.
        is_large = row_count * response.weights.mean() >= MIN_FETUSES_PER_ID * litter_count
        if not is_named and (has_restarts or not (is_repeated and is_large)):
            continue
        # Rows without a label count as fetuses, so that the model refuses or drops them.
        if labels[dose].nunique() < litter_count < response.weights.sum() / MIN_MEAN_LITTER_SIZE:
            columns = [dose] * (has_restarts and not same_litter) + [litter]
            candidates.append((is_named, litter_count, columns))
    if not candidates:
        return ""
    return f" + (1 | {':'.join(n if n.isidentifier() else f'`{n}`' for n in max(candidates)[-1])})"


def can_sum_by_litter(design: Design) -> bool:
    """Whether the rows are binary and grouped, and each litter's have the same covariates."""
    if not design.groups or design.formula.trials is not None:
        return False
    litters = design.groups[0]
    return len(find_unique_rows(litters.member, design.pattern)[1]) == len(litters.labels)


def select_litter_options(design: Design, options: RegressionOptions) -> RegressionOptions:
    """Beta-binomial, unless the rows are not replicates or the model already allows for litters."""
    if design.groups or options.design_effect or not design.has_replicates:
        return options
    doses = [design.terms.columns.dose] if options.curve else design.terms.possible_doses
    rho_by = None
    if len(doses) == 1:
        response, member = design.response, read_grouping((str(doses[0]),), design.data).member
        litters = np.bincount(member, response.weights * (response.trials > 1))
        if (
            len(litters) <= MAX_DEFAULT_CORRELATIONS
            and litters.min() >= MIN_LITTERS_PER_CORRELATION
        ):
            rho_by = doses[0]
    return replace(options, family="beta_binomial", rho_by=rho_by)


def describe_litter_family(arguments: Mapping[str, Any]) -> str:
    if arguments["family"] != "beta_binomial":
        return f"Family: {arguments['family']}"
    correlation = (
        f"a correlation for each {by}" if (by := arguments["rho_by"]) else "one correlation"
    )
    return f"Family: beta-binomial, with each row as a litter, and {correlation}"
