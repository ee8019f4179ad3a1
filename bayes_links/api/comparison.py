"""A ranking of posteriors, and the doses averaged over it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_links.analysis.dose_quantity import Levels
from bayes_links.analysis.doses import (
    DoseQuery,
    select_default_bmr,
    tabulate_benchmark_doses,
    tabulate_by_model,
    tabulate_effective_doses,
)
from bayes_links.analysis.groups import Litters
from bayes_links.analysis.potency import tabulate_potencies
from bayes_links.analysis.predictions import PredictionQuery, predict_probabilities
from bayes_links.analysis.predictive_counts import predict_counts
from bayes_links.analysis.ranking import (
    WEIGHT_METHODS,
    Ranking,
    find_common_groups,
    validate_same_covariates,
    validate_same_grades,
)
from bayes_links.analysis.scale_check import flag_scale_dependence
from bayes_links.analysis.source import MIN_POOLED_WEIGHT, Source
from bayes_links.api.base_model import BaseModel
from bayes_links.api.posterior import Posterior
from bayes_links.api.report_content import DoseOptions, ReportContent
from bayes_links.api.tables import present_table
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.table import TableLike
from bayes_links.display import Block, Displayable, add_note, format_warning
from bayes_links.errors import FormulaError, format_list
from bayes_links.files.stored_comparison import encode_ranking, write_comparison
from bayes_links.files.stored_fit import encode_fit
from bayes_links.files.writing import Destination
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.specification.litter_defaults import describe_litter_family
from bayes_links.specification.regression import require_regression

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataArray


class Comparison(Displayable):
    """Posteriors of the same data, ranked and weighted, as `compare` returns them.

    Parameters
    ----------
    fits : dict of Posterior
        By name.
    ranking : Ranking
        Their scores and weights.
    """

    def __init__(self, fits: Mapping[str, Posterior], ranking: Ranking) -> None:
        self.fits, self._ranking = dict(fits), ranking

    @property
    def table(self) -> pd.DataFrame:
        """The score and weight of each model, best first."""
        return self._ranking.table

    @property
    def weights(self) -> str:
        """The method of weighting."""
        return self._ranking.weight_method

    @property
    def left_out(self) -> str:
        """The unit of cross-validation."""
        return self._ranking.left_out

    @property
    def question(self) -> str:
        """What the score measures, given the unit that is left out."""
        if not (groups := find_common_groups(self._designs.values())):
            return "how well each model predicts a row that it has not seen"
        if self.left_out.startswith("one whole"):
            return f"how well each model predicts a new {groups.name}"
        return f"how well each model predicts another row of a known {groups.name}"

    @property
    def contenders(self) -> list[str]:
        """The best model, and those that the data do not tell apart from it."""
        return self._ranking.contenders

    @cached_property
    def model(self) -> BaseModel:
        """The model with the most covariates, which the tables of doses follow."""
        models = (fit.model for fit in self.fits.values())
        return max(models, key=lambda m: (m.design.covariates.shape[1], len(m.design.groups)))

    @property
    def heading(self) -> str:
        """The formula, in one line."""
        options = self.model.options
        return f"LOO ranking: {options.get('formula') or ', '.join(options['formulas'])}"

    @cached_property
    def misfit(self) -> str:
        """A sentence if the data clearly contradict even the best model, and otherwise empty."""
        best = self.table.index[0]
        return self.fits[best].misfit.replace("the model", f"even the best model, {best},", 1)

    @property
    def verdict(self) -> str:
        """Whether the data tell the models apart: by over 4 in elpd and over 2 of its errors."""
        best, *others = self.contenders
        ranking = f"The data favour {best}." if len(self.fits) > 1 else f"Only {best} was fitted."
        if others:
            advice = " Prefer the averaged doses." * (self._has_risks and not self.misfit)
            ranking = (
                f"The data cannot tell {best} apart from {format_list(others, 20)}: each is "
                f"within 4 in elpd, or within 2 standard errors.{advice}"
            )
        return " ".join([*format_warning(self.misfit), ranking])

    def effective_dose(
        self,
        p: Levels = 0.5,
        *,
        by_model: bool = False,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        method: str | None = None,
        net: bool = True,
        litter: Litters = "population",
        grade: Hashable = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Find the dose at which the risk is `p`, from the posteriors pooled by their weights.

        Parameters
        ----------
        p : float or list of float
            The levels of risk, between 0 and 1.
        by_model : bool
            Answer for each model, and not for their average.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of the intervals.
        method : {"pooled"}, optional
            The limits are percentiles of the pooled draws.
        net : bool
            Measure `p` from the background to the maximum, and not from 0 to 1.
        litter : label or list of labels
            Whose risk: the `"population"`'s, a `"typical"` litter's, that of a named litter or of
            `"each"`.
        grade : label, optional
            For an ordinal response, the grade to reach. By default, each in turn.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            As from `Posterior.effective_dose`.
        """
        query = DoseQuery(dose, at, level, method, litter, grade)
        tabulate = partial(tabulate_effective_doses, p=p, query=query, net=net)
        table = self._tabulate_doses(tabulate, by_model=by_model, keep_draws=return_draws)
        return present_table(table, "effective_dose", self.model.specification)

    def benchmark_dose(
        self,
        bmr: Levels | None = None,
        risk: str | None = None,
        *,
        direction: str | None = None,
        tail: float = 0.01,
        by_model: bool = False,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        method: str | None = None,
        litter: Litters = "population",
        grade: Hashable = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Find the averaged dose that raises the risk by `bmr`. This is no agency's procedure.

        Parameters
        ----------
        bmr : float or list of float, optional
            The benchmark response. By default 0.10, or 0.05 if any model has litters.
        risk : {"extra", "added", "relative", "sd", "hybrid"}, optional
            Added risk is P(dose) - P(0), and extra risk, the default, divides that by 1 - P(0).
            For a measurement: its change as a fraction of the control mean (the default), its
            change in SDs, or the extra risk of an adverse value.
        direction : {"down", "up"}, optional
            Of a measurement's adverse change. By default, that of the data's trend.
        tail : float
            For `hybrid`, the fraction of controls whose value is adverse.
        by_model : bool
            Answer for each model, and not for their average.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of each one-sided limit.
        method : {"pooled"}, optional
            The limits are percentiles of the pooled draws.
        litter : label or list of labels
            Whose risk: the `"population"`'s, a `"typical"` litter's, that of a named litter or of
            `"each"`.
        grade : label, optional
            For an ordinal response, the grade to reach. By default, each in turn.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            As from `Posterior.benchmark_dose`.
        """
        bmr = (
            self._default_bmr
            if bmr is None and not self.model.specification.formula_design.response.is_measurement
            else bmr
        )
        query = DoseQuery(dose, at, level, method, litter, grade, direction, tail)
        tabulate = partial(tabulate_benchmark_doses, bmr=bmr, risk=risk, query=query)
        table = self._tabulate_doses(tabulate, by_model=by_model, keep_draws=return_draws)
        specification = require_regression(self.model.specification, "A dose")
        if not (
            by_model or specification.options.curve or specification.design.response.is_measurement
        ):
            table = flag_scale_dependence(table, specification, risk or "extra", level)
        return present_table(table, "benchmark_dose", specification)

    def predict(
        self,
        new: TableLike | None = None,
        *,
        level: float = 0.95,
        litter: Litters = "population",
        cumulative: bool = False,
        observation: bool = False,
        seed: int = 0,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Predict from the posteriors pooled by their weights.

        Parameters
        ----------
        new, level, litter, cumulative, observation, seed, return_draws : optional
            As in `Posterior.predict`.

        Returns
        -------
        DataFrame or DataArray
            As from `Posterior.predict`.
        """
        source, query = (
            self._build_source("An averaged prediction", return_draws),
            PredictionQuery(new, level, litter),
        )
        table = (
            predict_counts(source, query, seed)
            if observation and not cumulative
            else predict_probabilities(source, query, cumulative=cumulative)
        )
        return present_table(
            table.assign(weights=self._weights_label), "prediction", source.specification, litter
        )

    def relative_potency(
        self,
        group: str,
        *,
        reference: Hashable = None,
        p: float = 0.5,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        grade: Hashable = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Divide the reference's ED(p) by each other group's, in the pooled posteriors.

        Parameters
        ----------
        group, reference, p, dose, at, level, grade, return_draws : optional
            As in `Posterior.relative_potency`.

        Returns
        -------
        DataFrame or DataArray
            As from `Posterior.relative_potency`.
        """
        source = self._build_source("relative_potency()", return_draws)
        table = tabulate_potencies(
            source, group, reference, p, DoseQuery(dose, at, level, None, grade=grade)
        )
        table = add_note(table, self.misfit).assign(weights=self._weights_label)
        return present_table(table, "relative_potency", source.specification)

    def plot(self, ax: "Axes | None" = None) -> "Axes | list[Axes]":
        """Draw each model's elpd below the best, with two standard errors of that difference.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes
            The axes drawn on.
        """
        from bayes_links.plots.curves import plot_ranking

        return plot_ranking(self.table, ax)

    def plot_curves(
        self,
        most: int = 5,
        *,
        dose: str | None = None,
        at: TableLike | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes | list[Axes]":
        """Draw the data under the curves of the best models.

        Parameters
        ----------
        most : int
            The largest number of models to draw.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes or list of Axes
            One for each setting.
        """
        from bayes_links.plots.curves import plot_curves

        if not (self._has_risks or self.model.specification.formula_design.response.is_measurement):
            raise FormulaError("Curves are overlaid for a risk or a mean. Use each fit's plot().")
        design = require_regression(self.model.specification, "plot_curves()").design
        validate_same_covariates(design, self._designs)
        fits = {n: (self.fits[n].estimator, w) for n, w in self._ranked_weights.iloc[:most].items()}
        return plot_curves(design, fits, dose, at, ax)

    def report(self, path: Destination, **doses: Any) -> None:
        """Write a self-contained HTML page.

        Parameters
        ----------
        path : str or Path
            The file.
        **doses : dict
            `p`, `bmr`, `dose`, `at` and `level`, which choose the doses on the page.
        """
        ReportContent(self.fits[self.table.index[0]], self, DoseOptions(**doses)).write(path)

    def save(self, path: Destination) -> None:
        """Write the comparison as one netCDF file, which `load` reads.

        Parameters
        ----------
        path : str or Path
            The file.
        """
        trees = {
            name: encode_fit(fit.estimator, fit.idata.copy()) for name, fit in self.fits.items()
        }
        write_comparison(trees, {"ranking": encode_ranking(self._ranking)}, path)

    @property
    def _default_bmr(self) -> float:
        return min(select_default_bmr(fit.model.specification) for fit in self.fits.values())

    @property
    def _has_risks(self) -> bool:
        return all(
            isinstance(fit.model.priors.likelihood.response, CountResponse)
            for fit in self.fits.values()
        )

    @property
    def _designs(self) -> dict[str, Design | BivariateDesign]:
        return {name: fit.model.specification.formula_design for name, fit in self.fits.items()}

    @property
    def _ranked_weights(self) -> pd.Series:
        return self.table["weight"][self.table.index.isin(self.fits)]

    @property
    def _weights_label(self) -> str:
        return f"{WEIGHT_METHODS[self.weights]} over {len(self.fits)} models"

    @property
    def _estimators(self) -> dict[str, PosteriorEstimator]:
        return {name: fit.estimator for name, fit in self.fits.items()}

    def _select_estimators(self, keep_draws: bool) -> dict[str, PosteriorEstimator]:
        return {
            name: replace(own, keeps_draws=True) if keep_draws else own
            for name, own in self._estimators.items()
        }

    def _build_source(self, method: str, keep_draws: bool) -> Source:
        specification = require_regression(self.model.specification, method)
        estimators, weights = self._select_estimators(keep_draws), self._ranked_weights
        designs = {name: own.specification.formula_design for name, own in estimators.items()}
        validate_same_grades(specification.design, designs)
        validate_same_covariates(specification.design, designs)
        weights = weights[weights > MIN_POOLED_WEIGHT]
        return Source(
            specification, [estimators[name] for name in weights.index], weights.to_numpy()
        )

    def _tabulate_doses(
        self, tabulate: Callable[[Source], pd.DataFrame], *, by_model: bool, keep_draws: bool
    ) -> pd.DataFrame:
        for estimator in self._estimators.values():
            require_regression(estimator.specification, "A dose").likelihood.response.list_grades(
                None
            )
        if by_model:
            return tabulate_by_model(
                self._select_estimators(keep_draws), dict(self._ranked_weights), tabulate
            )
        table = self._annotate_doses(tabulate(self._build_source("A dose", keep_draws)))
        return table.assign(weights=self._weights_label)

    def _annotate_doses(self, table: pd.DataFrame) -> pd.DataFrame:
        return add_note(table, self.misfit)

    def _build_blocks(self) -> list[Block]:
        return [
            f"LOO ranking, leaving out {self.left_out} at a time",
            f"The score measures {self.question}.",
            *self.model.design.describe(),
            *[describe_litter_family(self.model.options)]
            * all(fit.model.family == "beta_binomial" for fit in self.fits.values()),
            self.table.round(3),
            f"Weights: {WEIGHT_METHODS[self.weights]}. {self.verdict}",
        ]
