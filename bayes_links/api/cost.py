"""The result of `cost`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_links.analysis.cost import VarianceRatios
from bayes_links.analysis.dose_quantity import Levels
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.table import TableLike
from bayes_links.display import Block, Displayable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Cost(Displayable):
    """Variances with some parameters estimated, over the variances with them known.

    Parameters
    ----------
    ratios : VarianceRatios
        The computation, which `Fit.cost` and `PlannedStudy.cost` set up.
    """

    def __init__(self, ratios: VarianceRatios) -> None:
        self._ratios, self.known = ratios, ratios.known

    @property
    def coefficients(self) -> pd.Series:
        """The ratio for each coefficient, a treatment effect among them."""
        return self._ratios.tabulate_coefficients()

    @property
    def mean(self) -> float:
        """The ratio of the sums of n Var(p) / (p (1 - p)) over the design.

        In large samples it is 1 + r / q, for r parameters that could be known and q others.
        """
        return self._ratios.compute_mean()

    def risk(self, new: TableLike | None = None) -> pd.DataFrame:
        """Compute the ratio for the predicted risk.

        Parameters
        ----------
        new : table, optional
            Values of the covariates. By default, the rows of the data.

        Returns
        -------
        DataFrame
            The covariates, `p` and `ratio`.
        """
        return self._ratios.tabulate_risks(new)

    def dose(
        self, p: Levels = 0.5, *, dose: str | None = None, at: TableLike | None = None
    ) -> pd.DataFrame:
        """Compute the ratio for ED(p), through the predictor's distance from p at that dose.

        Parameters
        ----------
        p : float or list of float
            The levels of risk.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.

        Returns
        -------
        DataFrame
            The covariates, `p` and `ratio`.
        """
        return self._ratios.tabulate_doses(p, dose, at)

    def plot(
        self, *, dose: str | None = None, at: TableLike | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the ratio for ED(p) against p, which is typically W-shaped.

        Parameters
        ----------
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes
            The axes drawn on.
        """
        from bayes_links.plots.diagnostics import plot_cost

        dose = find_dose_column(self._ratios.likelihood.response.design, dose)
        table = self.dose(np.linspace(0.01, 0.99, 50), dose=dose, at=at)
        return plot_cost(table.drop(columns=dose), self.known, ax)

    def _build_blocks(self) -> list[Block]:
        title = f"Variance with {', '.join(self.known)} estimated, over that with it known"
        return [title, self.coefficients.to_frame(), f"Weighted mean for p(x): {self.mean:.4g}"]
