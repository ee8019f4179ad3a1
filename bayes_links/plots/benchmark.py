"""The averaged curve from dose 0, with the data and the benchmark dose."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from scipy.special import betaincinv

from bayes_links.analysis.curve_average import CurveAverage
from bayes_links.analysis.curve_tables import LIMIT_NAMES, summarise_average_risks
from bayes_links.design.design import Design
from bayes_links.display import format_dose
from bayes_links.errors import DataError
from bayes_links.messages import Option
from bayes_links.plots.canvas import (
    COLOURS,
    MAX_PANELS,
    add_legend,
    escape_math,
    label_setting,
    prepare_panels,
)
from bayes_links.plots.dose_axis import select_rows, sum_by_dose, sum_by_litter

BAND_LEVEL = 0.9
"""Its ends are one-sided 95% limits, as the BMDL and BMDU are."""
MAX_LINEAR_RANGE = 25
"""The axis is linear while the top dose is within this many times the BMDL."""


def plot_benchmark_doses(
    average: CurveAverage, table: pd.DataFrame, units: str | None, ax: Axes | None
) -> Axes | list[Axes]:
    """One panel for each row of `table`, a table of benchmark doses."""
    design = average.specification.design
    dose, is_measurement = str(design.terms.columns.dose), design.response.is_measurement
    if len(table) > MAX_PANELS:
        raise DataError(
            t"{len(table)} settings are too many for this figure. Choose with {Option('at')}."
        )
    others = [name for name in design.covariates if name != dose]
    panels = prepare_panels(len(table), ax, sharey=True)
    for i, panel in enumerate(panels):
        setting, row = table.iloc[[i], : len(others)].set_axis(others, axis=1), table.iloc[i]
        doses = set_dose_axis(panel, np.unique(design.covariates[dose]), row["lower"])
        frame = design.terms.read(
            setting.iloc[np.zeros(len(doses), dtype=int)].assign(**{dose: doses})
        )
        risks = summarise_average_risks(average, frame, BAND_LEVEL)
        band = f"{BAND_LEVEL:.0%} band"
        panel.fill_between(
            doses, risks["lower"], risks["upper"], color=COLOURS[0], alpha=0.18, lw=0, label=band
        )
        panel.plot(doses, risks["estimate"], color=COLOURS[0], label="Averaged curve")
        _draw_observations(panel, design, dose, select_rows(design, setting.iloc[0]))
        draw_limits(panel, row, doses[-1])
        panel.set(
            xlabel=escape_math(dose + f" ({units})" * bool(units)),
            ylabel=escape_math(
                f"{'Mean' if is_measurement else 'Proportion'}: {design.response.event}"
            ),
        )
        level = (
            f"BMR {row['bmr']:g}: {row['risk']}"
            if is_measurement
            else f"{100 * row['bmr']:g}% {row['risk']} risk"
        )
        title = [label_setting(setting.iloc[0]), level]
        panel.set_title(", ".join(filter(None, title)), fontsize="medium")
        if len(panels) == 1:
            add_legend(panel, "")
        else:
            panel.legend(fontsize="x-small", framealpha=0.85, edgecolor="none")
    top = min(max(panel.get_ylim()[1] for panel in panels), 1.03)
    for panel in [] if is_measurement else panels:
        panel.set_ylim(-0.03 * top, top)
    return panels[0] if len(panels) == 1 else panels


def draw_limits(ax: Axes, row: pd.Series, top_dose: float) -> None:
    """The BMDL and the BMD of a row of a table of benchmark doses."""
    for column, style in (("lower", "--"), ("estimate", "-")):
        if np.isnan(row[column]):
            continue
        is_beyond = not row[column] <= top_dose
        label = (
            f"{LIMIT_NAMES[column]} {format_dose(row[column])}" + ", beyond the axis" * is_beyond
        )
        ax.axvline(
            np.nan if is_beyond else row[column],
            color=COLOURS[1],
            ls=style,
            lw=1.3,
            label=label,
        )


def set_dose_axis(ax: Axes, tested: np.ndarray, bmdl: float) -> np.ndarray:
    """The doses at which to draw the curve."""
    top = tested[-1]
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_dose(value, 4)))
    if not 0 < MAX_LINEAR_RANGE * bmdl < top:
        ax.set_xlim(-0.03 * top, 1.03 * top)
        return np.linspace(0, top, 100)
    linear_end = 10 ** np.floor(np.log10(min(bmdl, tested[tested > 0][0])))
    ax.set_xscale("symlog", linthresh=linear_end, linscale=0.5)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_dose(value, 4)))
    ax.set_xlim(-0.15 * linear_end, 1.15 * top)
    return np.r_[np.linspace(0, linear_end, 10), np.geomspace(linear_end, top, 90)]


def _draw_observations(ax: Axes, design: Design, dose: str, chosen: np.ndarray) -> None:
    totals = sum_by_dose(design, dose, chosen)
    doses, events, trials = totals.to_numpy().T
    proportions = events / trials
    if not (design.groups or design.has_replicates or design.response.is_measurement):
        # Jeffreys intervals.
        lower, upper = betaincinv(events + 0.5, trials - events + 0.5, [[0.025], [0.975]])
        errors = np.maximum([proportions - lower, upper - proportions], 0.0)
        ax.errorbar(
            doses,
            proportions,
            errors,
            fmt="ko",
            ms=5,
            lw=1,
            capsize=2,
            label="Observed, with 95% limits",
        )
        return
    litters = sum_by_litter(design, chosen, dose)
    ax.plot(
        litters["x"],
        litters["events"] / litters["trials"],
        "o",
        color="0.3",
        ms=4,
        alpha=0.35,
        mew=0,
        label="Individuals" if design.response.is_measurement and not design.groups else "Litters",
    )
    ax.plot(doses, proportions, "kD", ms=6, mec="white", label="Dose groups")
