"""Effective counts: Rao and Scott's for litters that were not recorded, and poly-k for survival."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_links.design.response import ResponseData, read_binary
from bayes_links.design.table import TableLike, Tabular, build_model_table
from bayes_links.design.values import read_numbers, validate_rows
from bayes_links.errors import DataError

SPECIES_REGRESSIONS = {
    "mouse": [(1.5938, 0.2866, 0.2078), (1.6943, 0.3132, 0.1863)],
    "rat": [(1.6852, 0.3310, 0.1248), (1.8327, 0.3690, 0.1090)],
    "rabbit": [(1.0582, 0.2397, 0.1452), (1.1477, 0.2739, 0.1299)],
}
"""Of the log design effect on the log proportion affected: the intercept, slope and residual
variance, by least squares and orthogonal regression (Fox, Hogan and Davis 2017, Table 2)."""


def get_design_effect_column(design_effect: str | None) -> str | None:
    return None if design_effect in SPECIES_REGRESSIONS else design_effect


def apply_design_effect(response: ResponseData, table: Tabular, design_effect: str) -> ResponseData:
    """With each row's events and trials divided by its design effect."""
    if regressions := SPECIES_REGRESSIONS.get(design_effect):
        proportion = response.events / np.where(response.trials > 0, response.trials, 1)
        predicted = [np.exp(a + variance / 2) * proportion**b for a, b, variance in regressions]
        effect, source = np.maximum(np.mean(predicted, axis=0), 1.0), f"Rao-Scott, {design_effect}"
    else:
        effect, source = read_numbers(column := table[design_effect]), f"column {column.name}"
        validate_rows(
            column,
            effect < 1,
            "has a design effect below 1",
            "It divides the counts: give 1 for no adjustment.",
        )
    return replace(
        response,
        values=response.values / effect,
        trials=response.trials / effect,
        design_effect=source,
    )


def adjust_poly_k(
    data: TableLike,
    *,
    dose: str,
    time: str,
    tumour: str,
    k: float = 3.0,
    duration: float | None = None,
    event: Hashable = None,
) -> pd.DataFrame:
    """Adjust the numbers at risk for early deaths, as Bailer and Portier (1988) do.

    An animal without a tumour counts as (time / duration) ** k of a trial.

    Parameters
    ----------
    data : table
        One row for each animal.
    dose, time, tumour : str
        The columns of the dose, the time of death, and whether it had the tumour.
    k : float
        The power of age to which the tumour's cumulative hazard is proportional.
    duration : float, optional
        The time of the terminal sacrifice. By default, the latest time.
    event : label, optional
        The label of a tumour, if that column does not hold 0 and 1.

    Returns
    -------
    DataFrame
        For each dose: `animals`, `tumours`, `at_risk`, and a `design_effect` of 1. Fit `tumours |
        trials(at_risk) ~ dose` with `design_effect="design_effect"`, which permits fractions.
    """
    table, _ = build_model_table(data, [dose, time, tumour], "raise")
    times, has_tumour = read_numbers(table[time]), read_binary(table[tumour], event)
    validate_rows(
        table[time], times <= 0, "is not positive", "Give the time from the study's start."
    )
    duration = times.max() if duration is None else duration
    if not (k > 0 and duration > 0):
        raise DataError(f"k and duration are positive numbers; got {k} and {duration}.")
    at_risk = np.maximum(has_tumour, np.minimum(times / duration, 1.0) ** k)
    counts = {"animals": 1, "tumours": has_tumour.astype(int), "at_risk": at_risk}
    totals = pd.DataFrame(counts).groupby(read_numbers(table[dose])).sum().rename_axis(dose)
    return totals.assign(design_effect=1.0).reset_index()
