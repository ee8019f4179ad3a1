"""The result of sampling."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayes_links.analysis.dose_quantity import DoseQuantity, Levels
from bayes_links.analysis.dose_sensitivity import tabulate_dose_sensitivity
from bayes_links.analysis.doses import DoseQuery, tabulate_benchmark_doses, tabulate_effective_doses
from bayes_links.analysis.hypothesis import TestResult
from bayes_links.analysis.marginal import tabulate_densities, test_value_by_posterior
from bayes_links.analysis.posterior_influence import TrackedQuantiles, tabulate_posterior_influence
from bayes_links.api.fit import Fit
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.evidence import compute_log_evidence
from bayes_links.bayes.inference_data import build_inference_data
from bayes_links.bayes.loo import LOO, compute_loo, select_units
from bayes_links.bayes.sensitivity import compute_sensitivity
from bayes_links.bayes.summaries import summarise_draws
from bayes_links.design.groups import Grouping
from bayes_links.design.table import TableLike
from bayes_links.display import add_note
from bayes_links.errors import DataError, FormulaError, check_level
from bayes_links.files.stored_fit import write_fit
from bayes_links.files.writing import Destination

if TYPE_CHECKING:
    from arviz_plots import PlotCollection
    from matplotlib.axes import Axes


class Posterior(Fit):
    """A posterior sample, as a model's `fit` returns it.

    Estimates are medians, `se` is the posterior SD, and intervals are equal-tailed.

    Parameters
    ----------
    model : Model, BivariateModel or IntervalModel
        The model that was fitted.
    estimator : PosteriorEstimator
        The engine's record of the draws.
    """

    estimator: PosteriorEstimator

    @property
    def heading(self) -> str:
        """The model, in one line."""
        return f"Posterior: {self.model.title}"

    @property
    def sampler(self) -> str:
        """`batch`, `nuts`, or `pymc` for draws from `load_draws`."""
        return self.estimator.draws.sampler

    @property
    def seed(self) -> int:
        """The seed that gives these draws again."""
        return self.estimator.seed

    @property
    def values(self) -> np.ndarray:
        """The draws of the parameters, as (chain, draw, parameter)."""
        return self.estimator.values

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws, for ArviZ and PyMC. Above 5,000 units it leaves out the pointwise groups."""
        return build_inference_data(self.estimator)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat, and the bulk and tail effective sample sizes, of each parameter."""
        return self.estimator.diagnostics

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood, constants included. It depends on the priors' widths."""
        self._require_data("log_evidence")
        return compute_log_evidence(self.estimator)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the parameters, with their diagnostics.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            One row for each parameter.
        """
        table = summarise_draws(self.values.reshape(-1, self.values.shape[-1]), check_level(level))
        return add_note(table.set_axis(self.diagnostics.index).join(self.diagnostics), self.misfit)

    def loo(self, *, refit: bool = True, by: Grouping | str | None = None) -> LOO:
        """Cross-validate by leaving out each row or, in a litter model, each litter.

        Parameters
        ----------
        refit : bool
            Score a unit by fitting without it where importance sampling fails, or cannot reach past
            the end of a link's support.
        by : str or Grouping, optional
            The model's own group, or `"row"` to predict each row from the rest of its group.
            `compare` passes another model's groups, to score both on the same units.

        Returns
        -------
        LOO
            ArviZ's result, with `refitted` and `unreliable` for each unit.
        """
        self._require_data("Leaving out data")
        priors = self.estimator.draws.priors
        likelihood, key = select_units(priors.likelihood, by)
        priors = priors.with_likelihood(likelihood) if key else priors
        if (refit, key) not in self._loo_cache:
            self._loo_cache[refit, key] = compute_loo(self.estimator, priors, refit=refit)
        return self._loo_cache[refit, key]

    def prior_sensitivity(
        self,
        *,
        p: Levels | None = None,
        bmr: Levels | None = None,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Measure how much the parameters, or a dose, depend on the prior, by power scaling.

        Parameters
        ----------
        p, bmr : float or list of float, optional
            Give one, for that effective dose or that benchmark dose.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            ArviZ's sensitivity of each parameter to the prior and to the likelihood. For a dose,
            its estimate and limits under the square root and the square of the prior.
        """
        self._require_data("prior_sensitivity()")
        query = DoseQuery(dose, at, level, None)
        if p is not None and bmr is not None:
            raise FormulaError("Give p or bmr, and not both.")
        if p is not None:
            return tabulate_dose_sensitivity(
                self.estimator, partial(tabulate_effective_doses, p=p, query=query, net=True)
            )
        if bmr is not None:
            return tabulate_dose_sensitivity(
                self.estimator,
                partial(tabulate_benchmark_doses, bmr=bmr, risk=None, query=query),
            )
        if "log_likelihood" not in self.idata:
            raise DataError(
                "Power scaling needs the pointwise likelihood, which is kept up to 5,000 units."
            )
        return compute_sensitivity(self.idata, list(self.diagnostics.index))

    def plot_profile(self, name: str, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the posterior and prior density of a power, a shape or an asymptote.

        Parameters
        ----------
        name : str
            The parameter.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes
            The axes drawn on.
        """
        from bayes_links.plots.diagnostics import plot_densities

        self._require_data("plot_profile()")
        return plot_densities(tabulate_densities(self.estimator, name), ax)

    def plot_check(self) -> "PlotCollection":
        """Draw the data beside replicates from the posterior, against the dose if there is one.

        Returns
        -------
        PlotCollection
            ArviZ's figure.
        """
        from bayes_links.plots.predictive import plot_check

        return plot_check(
            self.estimator, lambda: self.idata, "prior" if self.estimator.is_prior else "posterior"
        )

    @cached_property
    def _loo_cache(self) -> dict[tuple[bool, bytes], LOO]:
        return {}

    def _select_estimator(self, return_draws: bool) -> PosteriorEstimator:
        return replace(self.estimator, keeps_draws=True) if return_draws else self.estimator

    def _test_value(self, name: str, value: float) -> TestResult:
        self._require_data("test_value()")
        return test_value_by_posterior(self.estimator, name, value)

    def _tabulate_influence(self, dose: DoseQuantity | None) -> pd.DataFrame:
        tracked = TrackedQuantiles.from_dose(self.estimator, dose) if dose else None
        return tabulate_posterior_influence(self.estimator, self.loo(), tracked)

    def _list_remarks(self) -> list[str]:
        (chains, draws), table = self.values.shape[:2], self.diagnostics
        return [
            f"Sampler: {self.sampler}, {chains} chains of {draws} draws, seed {self.seed}, "
            f"{self.estimator.draws.stats['diverging'].sum()} divergences",
            f"Largest R-hat {table['r_hat'].max():.3f}; fewest effective draws "
            f"{table['ess_bulk'].min():.0f} (bulk) and {table['ess_tail'].min():.0f} (tail)",
        ]

    def _write(self, path: Destination) -> None:
        write_fit(self.estimator, self.idata.copy(), path)
