"""Relative potency: the ratio of the doses at which two groups have the same risk."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial
from itertools import compress

import numpy as np
import pandas as pd

from bayes_links.analysis.dose_axis import DoseAxis
from bayes_links.analysis.dose_quantity import DoseQuantity, build_targets
from bayes_links.analysis.doses import DoseQuery, build_dose_quantity, select_net_risk
from bayes_links.analysis.source import Source
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import build_reference_grid, find_dose_column
from bayes_links.design.table import match_name
from bayes_links.errors import DataError, FormulaError, check_level
from bayes_links.estimator import Estimator, ImplicitRatio
from bayes_links.messages import Option

type _CurveKey = tuple[pd.DataFrame, Hashable]
"""A setting of the covariates, and whose curve."""


def tabulate_potencies(
    source: Source, group: str, reference: Hashable, p: float, query: DoseQuery
) -> pd.DataFrame:
    """One row for each other level of `group`: the reference's ED(p) over that level's."""
    design = source.specification.design
    line, *lines = source.specification.likelihood.response.list_grades(query.grade)
    if lines:
        raise DataError("A ratio of doses is for one level of severity. Name it with grade=.")
    target, *other_targets = build_targets(p, select_net_risk(source))
    if other_targets:
        raise DataError(f"A ratio of doses is for one p; got {p}.")
    if group in (outer.name for outer in design.groups[1:]) and group not in design.covariates:
        raise FormulaError(
            f"{group} is an outer grouping. Compare the groups of {design.groups[0].name}, or "
            f"make {group} a fixed term."
        )
    names = dict.fromkeys([*design.terms.columns.names, *(own.name for own in design.groups[:1])])
    group = match_name(group, list(names))
    dose = find_dose_column(design, query.dose, group)
    labels, keys = _list_curve_keys(design, group, build_reference_grid(design, dose, query.at))
    reference = labels[0] if reference is None else reference
    if (is_reference := np.asarray(labels == reference)).sum() != 1 or is_reference.all():
        raise DataError(
            t"Name one level of {group!r} as reference=, and fix any other factor in "
            t"{Option('at')}."
        )
    if design.covariates[dose].min() < 0:
        raise DataError(
            f"A ratio of doses needs positive doses, and column {dose!r} has negative values. "
            "Give the dose itself, as in log(dose)."
        )
    targets = [replace(target, line=line)]

    def build_dose(estimator: Estimator, key: _CurveKey) -> tuple[Estimator, DoseQuantity]:
        return build_dose_quantity(
            estimator, DoseAxis(design, dose, key[0], positive=True), targets, key[1]
        )

    build_reference: Callable[..., tuple[Estimator, DoseQuantity]] = cache(
        partial(build_dose, key=keys[is_reference.argmax()])
    )

    def build_ratio(key: _CurveKey, estimator: Estimator) -> tuple[Estimator, ImplicitRatio]:
        estimator, numerator = build_reference(estimator)
        estimator, denominator = build_dose(estimator, key)
        return estimator, ImplicitRatio(numerator, denominator)

    level, others = check_level(query.level), compress(keys, ~is_reference)
    table = pd.concat(
        source.summarise(partial(build_ratio, key), level, query.method) for key in others
    )
    return table.set_axis(labels[~is_reference]).assign(reference=reference)


def _list_curve_keys(
    design: Design, group: str, settings: pd.DataFrame
) -> tuple[pd.Index, list[_CurveKey]]:
    """`group` is a covariate, or the innermost grouping."""
    rows = [settings.iloc[[i]] for i in range(len(settings))]
    if group in design.terms.columns.names:
        return pd.Index(settings[group]), [(row, "population") for row in rows]
    labels = design.groups[0].labels
    return labels.repeat(len(rows)).rename(group), [
        (row, label) for label in labels for row in rows
    ]
