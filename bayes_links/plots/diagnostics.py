"""Figures for choosing a scale, and for what a fit depends on."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from pandas.api.types import is_integer_dtype
from scipy.special import chdtri

from bayes_links.arrays import ignore_float_errors, numpy_ops
from bayes_links.design.design import Design
from bayes_links.design.powers import box_cox
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.errors import check_choice, check_count
from bayes_links.plots.canvas import (
    COLOURS,
    MARKERS,
    escape_math,
    label_setting,
    prepare_axes,
    prepare_panels,
)
from bayes_links.plots.dose_axis import sum_by_dose


def plot_profile(profile: pd.Series, best: float, estimate: float, ax: Axes | None) -> Axes:
    ax = prepare_axes(ax)
    ax.plot(profile.index, 2 * (best - profile), color=COLOURS[0])
    ax.axhline(chdtri(1, 0.05), color=COLOURS[1], ls="--", lw=1, label="95% limit")
    ax.axvline(estimate, color="0.6", lw=1, label="Estimate")
    top = float(np.clip(2 * (best - profile.min()) * 1.05, 5, 20))
    ax.set(
        xlabel=escape_math(profile.index.name),
        ylabel="Rise in deviance",
        ylim=(-0.02 * top, top),
        title="Profile likelihood",
    )
    ax.legend(frameon=False)
    return ax


def plot_densities(table: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = prepare_axes(ax)
    ax.plot(table.index, table["posterior"], color=COLOURS[0], label="Posterior")
    ax.plot(table.index, table["prior"], color=COLOURS[1], ls="--", label="Prior")
    ax.set(xlabel=escape_math(table.index.name), ylabel="Density", ylim=(0, None))
    ax.legend(frameon=False)
    return ax


def plot_cost(table: pd.DataFrame, known: list[str], ax: Axes | None) -> Axes:
    ax, others = prepare_axes(ax), [name for name in table if name not in ("p", "ratio")]
    groups = table.groupby(others, observed=True) if others else [((), table)]
    for (_, part), colour in zip(groups, cycle(COLOURS)):
        ax.plot(part["p"], part["ratio"], color=colour, label=label_setting(part[others].iloc[0]))
    ax.axhline(1, color="0.6", lw=1)
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.set(
        xlabel="Response level p",
        ylabel="Variance ratio of ED(p)",
        title=escape_math(f"Cost of estimating {', '.join(known)}"),
    )
    if others:
        ax.legend(frameon=False)
    return ax


def plot_influence(table: pd.DataFrame, column: str, ax: Axes | None) -> Axes:
    """Labels the five largest values that lie over three robust deviations from the median."""
    check_choice("column", column, table.columns)
    ax, values = prepare_axes(ax), table[column].to_numpy(dtype=float)
    index = table.index
    is_numbered = is_integer_dtype(index) and index.is_unique and np.ptp(index) < 3 * len(index)
    x = index.to_numpy() if is_numbered else np.arange(len(index))
    ax.vlines(x, 0, values, color=COLOURS[0], lw=1)
    ax.plot(x, values, "o", color=COLOURS[0], ms=3)
    if is_numbered:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        shown = x[:: len(x) // 40 + 1]
        ax.set_xticks(shown, list(map(escape_math, index[shown])), rotation=90, fontsize=8)
    distance = np.nan_to_num(np.abs(values - np.nanmedian(values)))
    for i in np.argsort(-distance)[:5]:
        if distance[i] > max(4.45 * np.median(distance), 0.25 * distance.max()):
            ax.annotate(
                escape_math(table.index[i]),
                (x[i], values[i]),
                xytext=(4, 2),
                textcoords="offset points",
            )
    ax.set(xlabel=escape_math(index.name or "row"), ylabel=escape_math(column), title="Influence")
    return ax


def plot_ladder(design: Design, dose: str | None, powers: tuple[float, ...]) -> Figure:
    """Empirical logits against each power of the dose. The straightest panel suggests a scale."""
    dose = find_dose_column(design, dose)
    panels = prepare_panels(check_count("The number of powers", len(powers)), None, sharey=True)
    factors = list(design.terms.levels)
    groups = (
        design.covariates.groupby(factors, observed=True).indices if factors else {"": slice(None)}
    )
    for (label, members), colour, marker in zip(groups.items(), cycle(COLOURS), cycle(MARKERS)):
        chosen = np.zeros(len(design.data), dtype=bool)
        chosen[members] = True
        totals = sum_by_dose(design, dose, chosen)
        logits = np.log((totals["events"] + 0.5) / (totals["trials"] - totals["events"] + 0.5))
        for ax, power in zip(panels, powers, strict=True):
            x = totals["dose"].to_numpy()
            with ignore_float_errors():
                scaled = np.where(
                    (x > 0) | (power > 0), box_cox(numpy_ops, x, np.float64(power)), np.nan
                )
            ax.plot(scaled, logits, color=colour, marker=marker, ms=4, label=escape_math(label))
            ax.set_xlabel(escape_math(f"boxcox({dose}, {power:g})"))
            ax.locator_params(axis="x", nbins=4)
    panels[0].figure.supylabel("Empirical logit", fontsize="medium")
    if factors:
        panels[0].legend(frameon=False)
    return panels[0].figure.figure
