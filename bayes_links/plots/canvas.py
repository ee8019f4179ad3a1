"""What every figure is drawn with: axes, colours, legends, and labels kept as text."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_links.display import format_setting
from bayes_links.errors import DataError

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv"
MAX_PANELS, FIGURE_LABEL = 12, "bayes_links"
"""More panels than four rows of three cannot be read on a page."""


def escape_math(text: object) -> str:
    """A user's label, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def label_setting(setting: pd.Series) -> str:
    return escape_math(format_setting(setting))


def prepare_axes(ax: Axes | None, height: float = 4.0) -> Axes:
    ax = ax or plt.subplots(figsize=(6.4, height), layout="constrained", label=FIGURE_LABEL)[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def prepare_panels(count: int, ax: Axes | None, **options: Any) -> list[Axes]:
    """The axes given, or a new grid of them."""
    if ax is not None or count == 1:
        given = [prepare_axes(one) for one in np.array(ax, dtype=object).ravel()]
        if len(given) != count:
            raise DataError(f"This figure has {count} panels, so ax= needs that many axes.")
        return given
    columns = 2 if count in (2, 4) else 3
    rows = -(-count // columns)
    size = (3.3 * columns + 1, 3.1 * rows)
    options |= {"figsize": size, "layout": "constrained", "label": FIGURE_LABEL}
    grid = plt.subplots(rows, columns, **options)[1].ravel()
    for unused in grid[count:]:
        unused.remove()
    return [prepare_axes(one) for one in grid[:count]]


def add_legend(ax: Axes, title: str) -> None:
    """To the right of a figure of our own making, and otherwise inside the axes."""
    options: dict[str, Any] = {"frameon": False, "title": escape_math(title), "fontsize": "small"}
    if ax.figure.get_label() != FIGURE_LABEL:
        ax.legend(**options)
    else:
        ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", **options)
        figure = ax.figure.figure
        figure.set_figwidth(figure.get_figwidth() + 1)
