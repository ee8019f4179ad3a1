"""The data along a dose, and the axis on which they are drawn."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from bayes_links.analysis.dose_axis import DoseAxis
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.table import match_name
from bayes_links.errors import DataError
from bayes_links.plots.canvas import escape_math


def select_rows(design: Design, setting: pd.Series) -> np.ndarray:
    """The controls, and the rows that match a setting in its covariates of few values."""
    chosen = np.ones(len(design.data), dtype=bool)
    for name, value in setting.items():
        if design.covariates[name].nunique() <= 12 or name in design.terms.levels:
            chosen &= (design.covariates[name] == value).to_numpy()
    return chosen | design.patterns.control[design.pattern]


def sum_by_dose(
    design: Design, dose: str, chosen: np.ndarray, events: np.ndarray | None = None
) -> pd.DataFrame:
    """Events and trials at each dose or, if doses are many, in bins of them."""
    response, doses = design.response, design.covariates[dose].to_numpy()
    events = (response.events if events is None else events) * response.weights
    trials = response.trials * response.weights
    keep = chosen & (trials > 0)
    table = pd.DataFrame({"dose": doses * trials, "events": events, "trials": trials})[keep]
    most = int(np.clip(table["trials"].sum() // 5, 4, 25))
    few = len(np.unique(doses[keep])) <= most
    totals = table.groupby(
        doses[keep] if few else pd.qcut(doses[keep], most, labels=False, duplicates="drop")
    ).sum()
    return totals.assign(dose=totals["dose"] / totals["trials"])


def sum_by_litter(design: Design, chosen: np.ndarray, dose: str | None = None) -> pd.DataFrame:
    """The `events` and `trials` of each `unit` (a group, or else a row) at each dose `x`."""
    response = design.response
    counts = {
        "unit": design.groups[0].member if design.groups else np.arange(len(chosen)),
        "x": design.covariates[dose].to_numpy() if dose else 0.0,
        "events": response.events * response.weights,
        "trials": response.trials * response.weights,
    }
    rows = pd.DataFrame(counts)[chosen & (counts["trials"] > 0)]
    return rows.groupby(["unit", "x"], as_index=False).sum()


def find_plotted_dose(design: Design, dose: str | None) -> str | None:
    """None if the covariates are factors and indicators, which have no curve between them."""
    if dose is None and all(
        design.covariates[name].isin([0, 1]).all() for name in design.terms.possible_doses
    ):
        return None
    if (
        dose is not None
        and match_name(dose, design.terms.columns.names, DataError) in design.terms.levels
    ):
        return None
    return find_dose_column(design, dose)


def format_response_axis(ax: Axes, design: Design) -> None:
    data = design.response
    if not data.is_measurement:
        ax.set(ylabel=escape_math(f"Proportion: {data.event}"), ylim=(-0.03, 1.03))
        return
    margin = 0.08 * (np.ptp(data.values) or 1.0)
    ax.set(
        ylabel=escape_math(f"Mean: {data.event}"),
        ylim=(data.values.min() - margin, data.values.max() + margin),
    )


def format_dose_axis(ax: Axes, axis: DoseAxis) -> None:
    ax.set_xlabel(escape_math(axis.dose))
    tested = np.unique(axis.design.covariates[axis.dose])
    if not axis.logarithmic or len(tested) == 1:
        return
    if tested[0] == 0:
        ax.set_xscale("symlog", linthresh=tested[1], linscale=0.4)
        ax.set_xlim(left=-0.15 * tested[1])
    else:
        ax.set_xscale("log")
    if (
        len(tested) <= 10
        and np.diff(np.log(tested[tested > 0])).min(initial=9) > (axis.high - axis.low) / 12
    ):
        ax.set_xticks(tested, [f"{value:.3g}" for value in tested])
    else:
        decades = (axis.high - axis.low) / np.log(10)
        steps = (1, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 2.5 else (1,)
        ticks: Any = LogLocator(subs=steps).tick_values(
            *axis.to_reported(np.r_[axis.low, axis.high])
        )
        ticks = np.r_[
            tested[:1][tested[:1] == 0],
            ticks[(ticks >= tested[tested > 0][0]) & (ticks <= tested[-1])],
        ]
        ticks = ticks if len(ticks) > 2 else np.unique(tested[[0, len(tested) // 2, -1]])
        ax.set_xticks(ticks, [f"{value:.4g}" for value in ticks])
    ax.minorticks_off()
