"""The fits of the joint model, whose doses and predictions are by endpoint."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_links.analysis.endpoints import EndpointDoses, predict_endpoints, tabulate_endpoint_doses
from bayes_links.analysis.replicates import select_points
from bayes_links.api.fit import Fit
from bayes_links.api.mle import MLE
from bayes_links.design.values import read_numbers, validate_rows
from bayes_links.display import add_note
from bayes_links.errors import FormulaError
from bayes_links.files.writing import Destination
from bayes_links.likelihood.teratology.curves import CORRELATIONS
from bayes_links.likelihood.teratology.population import list_endpoints
from bayes_links.likelihood.teratology.response import TeratologyResponse

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataArray

    from bayes_links.bayes.estimator import PosteriorEstimator


class TeratologyFit(Fit):
    """A fit of a `TeratologyModel`. Every risk and mean is for the population of litters."""

    def benchmark_dose(
        self,
        bmr: float = 0.05,
        *,
        tail: float = 0.01,
        level: float = 0.95,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Find each endpoint's benchmark dose, and that of any adverse outcome.

        Parameters
        ----------
        bmr : float
            The extra risk, and for `mean_weight` the relative fall.
        tail : float
            The fraction of control fetuses whose weight counts as low.
        level : float
            The coverage of each one-sided limit.
        return_draws : bool
            Return a posterior's draws, as (chain, draw, endpoint), in place of the table.

        Returns
        -------
        DataFrame or DataArray
            By endpoint: the BMD (`estimate`), BMDL (`lower`) and BMDU (`upper`). A posterior adds
            the probability that each of the three risks is the `most_sensitive`. A dose over 100
            times the highest is infinite.
        """
        doses, estimator = (
            EndpointDoses(self._joint, bmr, tail),
            self._select_estimator(return_draws),
        )
        if return_draws:
            from xarray import DataArray

            names, shape = (
                list_endpoints(self._joint.design),
                cast("PosteriorEstimator", estimator).values.shape[:2],
            )
            found = np.exp(doses.find_log_doses(estimator.points, names)).reshape(*shape, -1)
            return DataArray(
                found,
                {"chain": range(shape[0]), "draw": range(shape[1]), "endpoint": names},
                name="benchmark_dose",
            )
        if (key := (bmr, tail, level)) not in self._dose_tables:
            self._dose_tables[key] = tabulate_endpoint_doses(estimator, doses, level)
        return add_note(self._dose_tables[key].copy(), self.misfit)

    def predict(
        self, doses: ArrayLike | None = None, *, tail: float = 0.01, level: float = 0.95
    ) -> pd.DataFrame:
        """Predict each endpoint's risk, and the mean weight.

        Parameters
        ----------
        doses : list of float, optional
            By default, those of the study.
        tail : float
            As in `benchmark_dose`.
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            One row for each dose and endpoint.
        """
        column = pd.Series(
            self._joint.design.doses if doses is None else np.ravel(doses), name="doses"
        )
        values = read_numbers(column)
        validate_rows(
            column,
            ~((values >= 0) & np.isfinite(values)),
            "is not a dose",
            "Give numbers from 0 up.",
        )
        return predict_endpoints(self.estimator, self._joint, values, tail, level)

    def correlations(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the correlations between a litter's effects on the endpoints.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            Those rows of `summary`.
        """
        return self.summary(level).filter(CORRELATIONS, axis=0).loc[:, :"interval"]

    def simulate(self, replicates: int = 1, *, seed: int | None = None) -> pd.DataFrame:
        """Draw new litters, with the study's doses and numbers of implants.

        Parameters
        ----------
        replicates : int
            The number of studies.
        seed : int, optional
            Makes the result repeatable.

        Returns
        -------
        DataFrame
            One row for each litter, and a column for each replicate and outcome.
        """
        outcomes = self._joint.draw_outcomes(
            select_points(self.estimator, replicates), np.random.default_rng(seed)
        )
        tables = [
            pd.DataFrame(self._joint.label_outcomes(own), self._joint.design.labels)
            for own in outcomes
        ]
        return pd.concat(tables, axis=1, keys=range(replicates), names=["replicate", None])

    def plot(
        self,
        bmr: float = 0.05,
        *,
        tail: float = 0.01,
        level: float = 0.95,
        units: str | None = None,
        ax: "Axes | None" = None,
    ) -> "list[Axes]":
        """Draw each endpoint's curve and 90% band, with the litters, the BMD and the BMDL.

        Parameters
        ----------
        bmr, tail, level : float
            As in `benchmark_dose`.
        units : str, optional
            Of the dose.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        list of Axes
            One for each endpoint.
        """
        from bayes_links.plots.teratology import plot_endpoints

        table = self.benchmark_dose(bmr, tail=tail, level=level)
        return plot_endpoints(
            self.estimator, EndpointDoses(self._joint, bmr, tail), table, units, ax
        )

    @property
    def _joint(self) -> TeratologyResponse:
        return cast(TeratologyResponse, self.estimator.specification.likelihood.response)

    @cached_property
    def _dose_tables(self) -> dict[tuple[float, float, float], pd.DataFrame]:
        return {}


class TeratologyMLE(TeratologyFit, MLE):
    """The maximum of the joint likelihood. Its doses have delta limits if it is regular."""

    def report(self, path: Destination, **options: Any) -> None:
        """Refuse, since a report is of limits that a maximum on a bound cannot give.

        Parameters
        ----------
        path : path
            Not written.
        **options : dict
            Not used.
        """
        raise FormulaError("The report of a TeratologyModel needs the posterior. Use fit().")
