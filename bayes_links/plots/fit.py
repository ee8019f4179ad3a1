"""The data with one fit of a binary or binomial response."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_links.analysis.dose_axis import DoseAxis
from bayes_links.analysis.groups import get_population_curve
from bayes_links.analysis.predictions import (
    PredictionQuery,
    PredictionTarget,
    predict_risks,
    select_probabilities,
)
from bayes_links.analysis.source import Source
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import build_reference_grid
from bayes_links.design.table import TableLike
from bayes_links.errors import DataError
from bayes_links.estimator import Estimator
from bayes_links.messages import Option
from bayes_links.plots.canvas import (
    COLOURS,
    MARKERS,
    add_legend,
    escape_math,
    label_setting,
    prepare_axes,
)
from bayes_links.plots.dose_axis import (
    find_plotted_dose,
    format_dose_axis,
    format_response_axis,
    select_rows,
    sum_by_dose,
    sum_by_litter,
)
from bayes_links.specification.regression import require_regression

MAX_GROUP_CURVES, MAX_LABELLED_CURVES, PRIOR_CURVES = 40, 14, 60
"""More cannot be told apart on a page."""
DOSE_COUNT, POPULATION_DOSE_COUNT = 100, 34
"""Of a drawn curve. A mean over groups is smoother, and takes a quadrature at each dose."""


def plot_fit(
    fit: Estimator,
    dose: str | None,
    at: TableLike | None,
    ax: Axes | None,
) -> Axes:
    specification = require_regression(fit.specification, "plot()")
    design, options, ax = specification.design, specification.options, prepare_axes(ax)
    frame = build_reference_grid(design, dose := find_plotted_dose(design, dose), at)
    name = f"{options.link} {'curve' if options.curve else 'link'}"
    format_response_axis(ax, design)
    if dose is None:
        _draw_by_setting(fit, frame, ax)
        ax.set_title(escape_math(f"{name}, with 95% {'prior ' * fit.is_prior}intervals"))
        return ax
    has_group_curves = not fit.is_prior and len(frame) == 1 and _has_group_curves(design, dose)
    dose_count = POPULATION_DOSE_COUNT if design.groups else DOSE_COUNT
    for i, colour, marker in zip(range(len(frame)), cycle(COLOURS), cycle(MARKERS)):
        axis, setting = DoseAxis(design, dose, frame.iloc[[i]]), frame.drop(columns=dose).iloc[i]
        margin = axis.width * (axis.low == axis.high)
        doses, chosen = (
            axis.to_reported(np.linspace(axis.low - margin, axis.high + margin, dose_count)),
            select_rows(design, setting),
        )
        colour, label = (
            ("black", "population") if has_group_curves else (colour, label_setting(setting))
        )
        if axis.must_rise:
            doses = np.r_[np.linspace(0, doses[0], 12)[:-1], doses]
        if fit.is_prior:
            points = fit.points[: PRIOR_CURVES // len(frame) + 1]
            target = PredictionTarget(
                fit,
                get_population_curve(specification.likelihood),
                axis.build_rows(doses),
                np.arange(len(doses)),
            )
            quantity = select_probabilities(specification, cumulative=False)[0](target)
            with ignore_float_errors():
                values = quantity.transform(quantity.evaluate(points, slice(None)), slice(None))
            ax.plot(doses, values.T, color=colour, lw=0.7, alpha=0.4)[0].set_label(label)
        else:
            curve = predict_risks(
                Source.from_estimator(fit), PredictionQuery(axis.build_frame(doses))
            )
            ax.fill_between(
                doses,
                curve["lower"],
                curve["upper"],
                color=colour,
                alpha=0.12 if has_group_curves else 0.18,
                lw=0,
            )
            ax.plot(doses, curve["estimate"], color=colour, label=label, lw=2)
        if has_group_curves:
            _draw_group_curves(fit, axis, doses, ax)
            continue
        colour = "black" if fit.is_prior and len(frame) == 1 else colour
        _draw_litters(design, sum_by_litter(design, chosen, dose), colour, ax)
        totals = sum_by_dose(design, dose, chosen)
        if totals["dose"].round(9).isin(design.covariates[dose].round(9)).all() or not _has_litters(
            design
        ):
            ax.plot(
                totals["dose"],
                totals["events"] / totals["trials"],
                marker,
                color=colour,
                mec="white",
                ms=7,
            )
    format_dose_axis(ax, axis)
    circles = f"; circles: {_name_units(design)}" * (_has_litters(design) and not has_group_curves)
    ax.set_title(
        escape_math(
            f"{name}, with {'curves from the prior' if fit.is_prior else '95% band'}{circles}"
        )
    )
    if has_group_curves:
        add_legend(ax, design.groups[0].name)
    elif len(frame.columns) > 1 and fit.is_prior:
        add_legend(ax, "")
    elif len(frame.columns) > 1:
        ax.legend(frameon=False)
    return ax


def _has_litters(design: Design) -> bool:
    return bool(design.groups) or design.has_replicates or design.response.is_measurement


def _name_units(design: Design) -> str:
    return f"by {design.groups[0].name}" if design.groups else "rows"


def _has_group_curves(design: Design, dose: str) -> bool:
    """Whether the groups are few, and most were tested at several doses, as assays are."""
    if not design.groups or len(design.groups[0].labels) > MAX_GROUP_CURVES:
        return False
    return bool(design.covariates[dose].groupby(design.groups[0].member).nunique().median() > 2)


def _draw_litters(design: Design, litters: pd.DataFrame, colour: str, ax: Axes) -> None:
    """The area of each circle follows the litter's size."""
    if _has_litters(design) and len(litters):
        area = 30 * np.minimum(litters["trials"] / litters["trials"].median(), 4)
        ax.scatter(
            litters["x"], litters["events"] / litters["trials"], area, colour, alpha=0.35, lw=0
        )


def _draw_group_curves(fit: Estimator, axis: DoseAxis, doses: np.ndarray, ax: Axes) -> None:
    design, labels = axis.design, axis.design.groups[0].labels
    table = predict_risks(
        Source.from_estimator(fit), PredictionQuery(axis.build_frame(doses), litter=labels.tolist())
    )
    totals = sum_by_litter(design, np.ones(len(design.table), dtype=bool), axis.dose)
    for i, risks in enumerate(table["estimate"].to_numpy().reshape(len(labels), -1)):
        style: dict[str, Any] = {
            "color": COLOURS[i % 6],
            "marker": MARKERS[i // 6 % len(MARKERS)],
            "ms": 4,
        }
        label = escape_math(f" {labels[i]}") if len(labels) <= MAX_LABELLED_CURVES else None
        ax.plot(doses, risks, lw=1, markevery=[], label=label, **style)
        own = totals[totals["unit"] == i]
        ax.plot(own["x"], own["events"] / own["trials"], ls="", alpha=0.7, **style)


def _draw_by_setting(fit: Estimator, frame: pd.DataFrame, ax: Axes) -> None:
    design = require_regression(fit.specification, "plot()").design
    if len(frame) > MAX_GROUP_CURVES:
        raise DataError(
            t"{len(frame)} settings are too many for this figure. Choose with {Option('at')}."
        )
    table, x = (
        predict_risks(Source.from_estimator(fit), PredictionQuery(frame)),
        np.arange(len(frame)),
    )
    ax.vlines(x + 0.15, table["lower"], table["upper"], color=COLOURS[0], lw=2)
    ax.plot(x + 0.15, table["estimate"], "o", color=COLOURS[0], ms=7, label="Estimate")
    observed = []
    for i in x:
        litters = sum_by_litter(design, select_rows(design, frame.iloc[i]))
        _draw_litters(
            design, litters.assign(x=i - np.linspace(0.03, 0.35, len(litters))), "0.3", ax
        )
        observed.append(
            litters["events"].sum() / litters["trials"].sum() if len(litters) else np.nan
        )
    ax.plot(
        x + 0.05,
        observed,
        "kx",
        ms=7,
        label="Observed" + f" (circles: {_name_units(design)})" * _has_litters(design),
    )
    labels = (
        ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in frame.iloc[i]) for i in x
    )
    ax.set_xticks(x, list(map(escape_math, labels)), rotation=90 * (len(frame) > 6))
    ax.set(xlabel=escape_math(", ".join(frame)), xlim=(-0.6, len(frame) - 0.4))
    add_legend(ax, "")
