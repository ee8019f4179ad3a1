"""The figures of a bivariate fit, and of interval data."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array

from bayes_links.design.table import match_name
from bayes_links.errors import DataError, check_count
from bayes_links.estimator import Estimator
from bayes_links.plots.canvas import COLOURS, escape_math, prepare_axes, prepare_panels

MAX_LABELLED = 12


def _compute_means(fit: Estimator) -> np.ndarray:
    response = fit.specification.likelihood.response
    return response.compute_means(np.median(fit.points, axis=0), response.x)


def plot_pairs(fit: Estimator, ax: Axes | None) -> list[Axes]:
    design, panels = fit.specification.likelihood.response.design, prepare_panels(2, ax)
    columns = design.outcomes, _compute_means(fit).T, design.response.values.T
    for panel, name, mean, observed in zip(panels, *columns, strict=True):
        panel.axline((mean[0], mean[0]), slope=1, color="0.6", lw=1)
        panel.plot(mean, observed, "o", color=COLOURS[0], ms=4, alpha=0.6, mew=0)
        panel.set(
            xlabel=escape_math(f"Fitted mean of {name}"), ylabel=escape_math(f"Observed {name}")
        )
    return panels


def plot_rectangles(fit: Estimator, x: str | None, max_count: int, ax: Axes | None) -> Axes:
    design, ax = fit.specification.likelihood.response.design, prepare_axes(ax)
    terms = design.equations[0].terms
    spans = {name: design.formula.intervals.get(name, (name, name)) for name in terms.numeric}
    if x is not None:
        aliases = {alias: name for name, own in spans.items() for alias in (name, *own)}
        x = aliases[match_name(x, list(aliases), DataError)]
    x = x or next(iter(spans), None)
    left = right = np.arange(len(design.data), dtype=float)
    if x:
        left, right = (design.data[column].to_numpy(dtype=float) for column in spans[x])
    if np.all(left == right):
        half = np.ptp(left) / 150
        left, right = left - half, right + half
    indices = np.linspace(0, len(left) - 1, min(check_count("most", max_count), len(left))).astype(
        int
    )
    shown, observed = np.argsort(left + right)[indices], design.response.values
    ax.plot(
        (left + right) / 2,
        observed.mean(axis=1),
        ".",
        color="0.75",
        ms=4,
        label="Centres of all rows",
    )
    colours = [COLOURS[i % 6] for i in range(len(shown))]
    for (low, high), style, name in (
        (_compute_means(fit).T, "--", "Fitted"),
        (observed.T, "-", "Observed"),
    ):
        corners = np.array([[left, low], [right, low], [right, high], [left, high]]).transpose(
            2, 0, 1
        )
        fill = to_rgba_array(colours, min(0.1, 0.5 / len(shown)) * (name == "Fitted"))
        ax.add_collection(
            PolyCollection(list(corners[shown]), fc=fill, ec=colours, ls=style, lw=1.5)
        )
        ax.plot([], [], style, color="0.2", label=name)
    for i, colour in zip(shown[:MAX_LABELLED], colours, strict=False):
        ax.annotate(
            escape_math(design.data.index[i]),
            (left[i], observed[i, 0]),
            (3, 3),
            textcoords="offset points",
            color=colour,
        )
    ax.autoscale_view()
    label = " to ".join(dict.fromkeys(spans[x])) if x else "Position of the row in the data"
    ax.set(xlabel=escape_math(label), ylabel=escape_math(" to ".join(design.outcomes)))
    ax.legend(
        frameon=False,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        title=f"{len(shown)} of {len(left)} rows, each in a colour",
        alignment="left",
    )
    return ax
