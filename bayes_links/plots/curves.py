"""Overlaid curves, rankings and litter effects."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_links.analysis.dose_axis import DoseAxis
from bayes_links.analysis.predictions import PredictionQuery, predict_risks
from bayes_links.analysis.source import Source
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import build_reference_grid, find_dose_column
from bayes_links.design.table import TableLike
from bayes_links.errors import DataError, check_choice
from bayes_links.estimator import Estimator
from bayes_links.messages import Option
from bayes_links.plots.canvas import (
    COLOURS,
    MAX_PANELS,
    add_legend,
    escape_math,
    label_setting,
    prepare_axes,
    prepare_panels,
)
from bayes_links.plots.dose_axis import (
    format_dose_axis,
    format_response_axis,
    select_rows,
    sum_by_dose,
)

MAX_LABELS = 130
"""With more litters, the figure stops growing and labels evenly spaced ones."""


def plot_curves(
    design: Design,
    fits: Mapping[str, tuple[Estimator, float]],
    dose: str | None,
    at: TableLike | None,
    ax: Axes | None,
) -> Axes | list[Axes]:
    """`fits` gives each model's estimator and weight."""
    frame = build_reference_grid(design, dose := find_dose_column(design, dose), at)
    if len(frame) > MAX_PANELS:
        raise DataError(
            t"{len(frame)} settings are too many for this figure. Choose with {Option('at')}."
        )
    panels = prepare_panels(len(frame), ax, sharey=True)
    for i, panel in enumerate(panels):
        axis, setting = (DoseAxis(design, dose, frame.iloc[[i]]), frame.drop(columns=dose).iloc[i])
        doses = axis.to_reported(np.linspace(axis.low, axis.high, 100))
        for (name, (fit, weight)), colour, dashes in zip(
            fits.items(), cycle(COLOURS), cycle(["-", "--", "-.", ":"])
        ):
            risks = predict_risks(
                Source.from_estimator(fit), PredictionQuery(axis.build_frame(doses))
            )["estimate"]
            label = escape_math(f" {name} ({weight:.2f})")
            panel.plot(doses, risks, dashes, color=colour, label=label)
        totals = sum_by_dose(design, dose, select_rows(design, setting))
        panel.plot(totals["dose"], totals["events"] / totals["trials"], "ko", mec="white", ms=7)
        format_dose_axis(panel, axis)
        format_response_axis(panel, design)
        panel.set_title(label_setting(setting), fontsize="medium")
    add_legend(panels[0], "Model (weight)")
    return panels[0] if len(panels) == 1 else panels


def plot_ranking(table: pd.DataFrame, ax: Axes | None) -> Axes:
    table = table.dropna(subset="elpd").iloc[::-1]
    ax, position = prepare_axes(ax, 1.4 + 0.26 * len(table)), np.arange(len(table))
    ax.axvspan(-4, 0, color="0.92", lw=0)
    ax.errorbar(table["elpd_diff"], position, xerr=2 * table["dse"], fmt="o", color=COLOURS[0])
    ax.set_yticks(position, [escape_math(name) for name in table.index])
    ax.set_xlabel("elpd below the best, with 2 standard errors (shaded: within 4)")
    ax.set(title="LOO ranking", ylim=(-0.7, len(table) - 0.3))
    return ax


def plot_litters(effects: pd.DataFrame, term: str, ax: Axes | None) -> Axes:
    check_choice("term", term, effects["term"].unique())
    table = effects[effects["term"] == term].sort_values("estimate")
    ax, position = prepare_axes(ax, 1.2 + 0.14 * min(len(table), MAX_LABELS)), np.arange(len(table))
    ax.axvline(0, color="0.6", lw=1)
    ax.hlines(position, table["lower"], table["upper"], color=COLOURS[0], lw=1)
    ax.plot(table["estimate"], position, "o", color=COLOURS[0], ms=4)
    shown = np.linspace(0, len(table) - 1, min(len(table), MAX_LABELS)).round().astype(int)
    ax.set_yticks(shown, [escape_math(name) for name in table.index[shown]], fontsize=8)
    ax.set_ylim(-1, len(table))
    ax.set(
        xlabel=escape_math(f"Effect on {term}, with 95% interval"),
        ylabel=escape_math(table.index.name),
    )
    return ax
