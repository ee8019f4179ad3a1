"""The figure of a multinomial or ordinal fit."""

from collections.abc import Hashable, Iterable
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_links.analysis.dose_axis import DoseAxis
from bayes_links.analysis.predictions import PredictionQuery, predict_probabilities
from bayes_links.analysis.source import Source
from bayes_links.design.reference_grid import build_reference_grid, find_dose_column
from bayes_links.design.table import TableLike
from bayes_links.errors import DataError
from bayes_links.estimator import Estimator
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.messages import Option
from bayes_links.plots.canvas import (
    COLOURS,
    MARKERS,
    MAX_PANELS,
    add_legend,
    escape_math,
    label_setting,
    prepare_axes,
    prepare_panels,
)
from bayes_links.plots.dose_axis import format_dose_axis, select_rows, sum_by_dose
from bayes_links.specification.regression import require_response

MAX_SETTINGS = 60
"""More lines than this cannot be read on a page."""


def plot_categories(
    fit: Estimator, dose: str | None, at: TableLike | None, ax: Axes | None
) -> Axes | list[Axes]:
    """One panel for each setting of the other covariates or, without a dose, one line."""
    design = _get_response(fit).design
    dose = find_dose_column(design, dose) if dose or design.terms.numeric else None
    frame = build_reference_grid(design, dose, at)
    most = MAX_SETTINGS if dose is None else 1 if ax else MAX_PANELS
    if len(frame) > most:
        raise DataError(
            t"{len(frame)} settings are too many for this figure. Choose with {Option('at')}."
        )
    if dose is None:
        return _draw_by_setting(fit, frame, prepare_axes(ax, 1.6 + 0.27 * len(frame)))
    panels = prepare_panels(len(frame), ax, sharey=True)
    for i, panel in enumerate(panels):
        _draw_along_dose(fit, DoseAxis(design, dose, frame.iloc[[i]]), panel)
    add_legend(panels[0], design.response.event)
    return panels[0] if len(panels) == 1 else panels


def _get_response(fit: Estimator) -> CategoryResponse:
    return require_response(fit.specification, CategoryResponse, "This figure")


def _list_styles(fit: Estimator) -> Iterable[tuple[int, tuple[Hashable, str, str]]]:
    return enumerate(zip(_get_response(fit).levels, cycle(COLOURS), cycle(MARKERS)))


def _draw_along_dose(fit: Estimator, axis: DoseAxis, ax: Axes) -> None:
    design, count = _get_response(fit).design, len(_get_response(fit).levels)
    doses = axis.to_reported(np.linspace(axis.low, axis.high, 80))
    table, setting = (
        predict_probabilities(
            Source.from_estimator(fit), PredictionQuery(axis.build_frame(doses)), cumulative=False
        ),
        axis.setting.drop(columns=axis.dose),
    )
    chosen = select_rows(design, setting.iloc[0])
    for k, (level, colour, marker) in _list_styles(fit):
        own, observed = table.iloc[k::count], design.response.values == k
        ax.fill_between(doses, own["lower"], own["upper"], color=colour, alpha=0.18, lw=0)
        ax.plot(doses, own["estimate"], color=colour)
        totals = sum_by_dose(design, axis.dose, chosen, observed)
        share = totals["events"] / totals["trials"]
        ax.plot(
            totals["dose"],
            share,
            marker,
            color=colour,
            mec="white",
            ms=7,
            label=escape_math(f" {level}"),
        )
    format_dose_axis(ax, axis)
    ax.set(ylim=(-0.03, 1.03), ylabel="Probability, with 95% band")
    ax.set_title(label_setting(setting.iloc[0]), fontsize="medium")


def _draw_by_setting(fit: Estimator, frame: pd.DataFrame, ax: Axes) -> Axes:
    design, count, table = (
        _get_response(fit).design,
        len(_get_response(fit).levels),
        predict_probabilities(Source.from_estimator(fit), PredictionQuery(frame), cumulative=False),
    )
    response, settings = design.response, [frame.iloc[i] for i in range(len(frame))]
    observed = np.array(
        [
            np.bincount(response.values, response.weights * select_rows(design, s), count)
            for s in settings
        ]
    )
    shares = observed / np.where(observed.any(axis=1), observed.sum(axis=1), np.nan)[:, None]
    for k, (level, colour, marker) in _list_styles(fit):
        own, y = table.iloc[k::count], np.arange(len(frame)) + 0.6 * (k / (count - 1) - 0.5)
        ax.hlines(y, own["lower"], own["upper"], color=colour, lw=1.5)
        ax.plot(own["estimate"], y, marker, color=colour, ms=4, label=escape_math(f" {level}"))
        ax.plot(shares[:, k], y, "x", color=colour, ms=4)
    for edge in np.arange(1, len(frame)) - 0.5:
        ax.axhline(edge, color="0.9", lw=0.8)
    ax.set_yticks(
        range(len(frame)), [escape_math(", ".join(map(str, s))) for s in settings], fontsize=8
    )
    ax.set(
        xlabel="Probability, with 95% interval (x: observed)", ylabel=escape_math(", ".join(frame))
    )
    ax.set(xlim=(-0.02, 1.02), ylim=(len(frame) - 0.5, -0.5))
    add_legend(ax, response.event)
    return ax
