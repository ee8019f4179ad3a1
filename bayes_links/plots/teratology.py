"""Each endpoint of the joint model against dose, with its litters and its benchmark dose."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_links.analysis.endpoints import EndpointDoses, predict_endpoints
from bayes_links.estimator import Estimator
from bayes_links.plots.benchmark import BAND_LEVEL, draw_limits, set_dose_axis
from bayes_links.plots.canvas import COLOURS, escape_math, prepare_panels

TITLES = {
    "death": "Dead, of implants",
    "malformation": "Malformed, of the living",
    "mean_weight": "Mean fetal weight",
    "any": "Any adverse outcome, of implants",
}


def plot_endpoints(
    estimator: Estimator,
    doses: EndpointDoses,
    table: pd.DataFrame,
    units: str | None,
    ax: Axes | None,
) -> list[Axes]:
    """`table` holds the benchmark doses."""
    design = doses.response.design
    names, litters = [name for name in TITLES if name in table.index], design.litters
    panels = prepare_panels(len(names), ax)
    for panel in panels:
        grid = set_dose_axis(panel, design.doses, table["lower"].min())
    curves = predict_endpoints(
        estimator, doses.response, np.r_[grid[:-1:3], grid[-1]], doses.tail, BAND_LEVEL
    )
    observed = {
        "death": (litters["dead"], litters["implants"]),
        "malformation": (litters["malformed"], litters["examined"]),
        "mean_weight": (litters["mean_weight"] * litters["weighed"], litters["weighed"]),
    }
    for name, panel in zip(names, panels, strict=True):
        curve = curves[curves["endpoint"] == name]
        panel.fill_between(
            curve["dose"], curve["lower"], curve["upper"], color=COLOURS[0], alpha=0.18, lw=0
        )
        panel.plot(curve["dose"], curve["estimate"], color=COLOURS[0])
        if name in observed:
            totals, sizes = (x.groupby(litters["dose"]).sum() for x in observed[name])
            panel.plot(
                litters["dose"],
                observed[name][0] / observed[name][1],
                "o",
                color="0.3",
                ms=4,
                alpha=0.35,
                mew=0,
            )
            panel.plot(totals / sizes, "kD", ms=6, mec="white")
        draw_limits(panel, table.loc[name], grid[-1])
        panel.set_xlabel(escape_math(design.columns.dose + f" ({units})" * bool(units)))
        panel.set_title(TITLES[name], fontsize="medium")
        panel.legend(fontsize="x-small", framealpha=0.85, edgecolor="none")
    return panels
