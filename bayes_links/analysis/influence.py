"""What the influence tables of both engines share."""

from collections.abc import Hashable
from dataclasses import replace

import pandas as pd

from bayes_links.analysis.dose_axis import build_dose_axes
from bayes_links.analysis.dose_quantity import DoseQuantity, build_targets
from bayes_links.analysis.doses import DoseQuery, build_benchmark_targets, build_dose_quantity
from bayes_links.design.table import TableLike
from bayes_links.errors import DataError
from bayes_links.estimator import Estimator
from bayes_links.messages import Option
from bayes_links.specification.regression import require_regression


def build_tracked_dose(
    estimator: Estimator,
    p: float | None,
    bmr: float | None,
    dose: str | None,
    at: TableLike | None,
    grade: Hashable,
) -> DoseQuantity | None:
    """The dose whose movement an influence table reports, if one is requested."""
    if (level := p if bmr is None else bmr) is None:
        return None
    specification = require_regression(estimator.specification, "A dose")
    query = DoseQuery(dose, at, 0.95, None)
    target, *other_targets = (
        build_targets(level, "net")
        if bmr is None
        else build_benchmark_targets(specification, bmr, None, query)
    )
    line, *other_lines = specification.likelihood.response.list_grades(grade)
    axis, *other_axes = build_dose_axes(specification.design, dose, at, positive=target.benchmark)
    if other_targets or other_lines or other_axes or None not in (p, bmr):
        raise DataError(
            t"Influence follows one dose: give one p or one bmr, one setting in {Option('at')} "
            t"and, for an ordinal response, one grade=."
        )
    return build_dose_quantity(estimator, axis, [replace(target, line=line)])[1]


def label_dose(quantity: DoseQuantity) -> str:
    return "BMD" if quantity.rising_only else f"ED{100 * quantity.targets[0].p:g}"


def expand_to_units(estimator: Estimator, table: pd.DataFrame) -> pd.DataFrame:
    """From one row for each cell, to one for each row of the data or each litter."""
    partition, groups = (
        estimator.specification.likelihood.partition,
        estimator.specification.design.groups,
    )
    labels = partition.labels.rename(groups[0].name) if groups else partition.labels
    return table.iloc[partition.cell].set_axis(labels)
