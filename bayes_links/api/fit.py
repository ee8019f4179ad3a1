"""What a maximum likelihood fit and a posterior have in common."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_links.analysis.bivariate_predictions import predict_measurements
from bayes_links.analysis.contrasts import tabulate_contrasts
from bayes_links.analysis.cost import VarianceRatios
from bayes_links.analysis.dose_quantity import DoseQuantity, Levels
from bayes_links.analysis.doses import (
    DoseQuery,
    tabulate_benchmark_doses,
    tabulate_crossings,
    tabulate_effective_doses,
)
from bayes_links.analysis.group_variation import (
    tabulate_group_effects,
    tabulate_latent_correlation,
    tabulate_variance_partition,
)
from bayes_links.analysis.groups import Litters
from bayes_links.analysis.hypothesis import TestResult
from bayes_links.analysis.influence import build_tracked_dose
from bayes_links.analysis.misfit import describe_fit_misfit
from bayes_links.analysis.odds_ratios import tabulate_odds_ratios
from bayes_links.analysis.potency import tabulate_potencies
from bayes_links.analysis.predictions import PredictionQuery, predict_odds, predict_probabilities
from bayes_links.analysis.predictive_counts import predict_counts
from bayes_links.analysis.replicates import check_fit, select_points, tabulate_replicates
from bayes_links.analysis.source import Source
from bayes_links.api.cost import Cost
from bayes_links.api.report_content import DoseOptions, ReportContent
from bayes_links.api.tables import present_table
from bayes_links.design.design import Design
from bayes_links.design.intervals import IntervalDesign
from bayes_links.design.table import TableLike
from bayes_links.display import Block, Displayable, add_note, format_warning
from bayes_links.errors import FormulaError, check_level
from bayes_links.estimator import Estimator
from bayes_links.files.writing import Destination
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.specification.regression import require_regression, require_response

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataArray

    from bayes_links.api.base_model import BaseModel


class Fit(Displayable):
    """A fitted model, under either engine.

    Estimates are frames with `estimate`, `se`, `lower`, `upper` and the kind of `interval`. A
    method that does not apply to the model's response raises `FormulaError`.

    Parameters
    ----------
    model : Model, BivariateModel or IntervalModel
        The model that was fitted.
    estimator : Estimator
        The engine's record of the fit.
    """

    def __init__(self, model: "BaseModel", estimator: Estimator) -> None:
        self.model, self.estimator = model, estimator

    @property
    @abstractmethod
    def heading(self) -> str:
        """The engine and the model, in one line."""

    @abstractmethod
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the parameters.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            One row for each parameter.
        """

    @abstractmethod
    def _test_value(self, name: str, value: float) -> TestResult: ...

    @abstractmethod
    def _tabulate_influence(self, dose: DoseQuantity | None) -> pd.DataFrame: ...

    @abstractmethod
    def _write(self, path: Destination) -> None: ...

    @abstractmethod
    def _list_remarks(self) -> list[str]: ...

    def _require_data(self, method: str) -> None:
        if self.estimator.is_prior:
            raise FormulaError(
                f"{method} needs a posterior, and these are draws of the prior. Use fit()."
            )

    def _select_estimator(self, return_draws: bool) -> Estimator:
        if return_draws:
            raise FormulaError("An MLE has no draws. Use the posterior, from fit().")
        return self.estimator

    def _present_table(self, table: pd.DataFrame, name: str) -> "pd.DataFrame | DataArray":
        return present_table(add_note(table, self.misfit), name, self.estimator.specification)

    def _build_blocks(self, summary: pd.DataFrame | None = None) -> list[Block]:
        table = (self.summary() if summary is None else summary).drop(
            columns="note", errors="ignore"
        )
        priors = self.model.priors.describe() if self.estimator.engine == "posterior" else []
        remarks = [*format_warning(self.misfit), *self._list_remarks()]
        return [self.heading, *self.model.describe(), *priors, table, *remarks]

    @cached_property
    def misfit(self) -> str:
        """A sentence if the data clearly contradict the curve, or if loaded draws fail a check."""
        return describe_fit_misfit(self.estimator)

    def predict(
        self,
        new: TableLike | None = None,
        *,
        level: float = 0.95,
        litter: Litters = "population",
        method: str | None = None,
        cumulative: bool = False,
        observation: bool = False,
        ordered: bool = True,
        seed: int = 0,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Predict the risk, each category's probability, or the mean of each measurement.

        Parameters
        ----------
        new : table, optional
            Values of the covariates. By default, the rows of the data.
        level : float
            The coverage of the intervals.
        litter : label or list of labels
            Whose risk: the `"population"`'s, a `"typical"` litter's, that of a named litter or of
            `"each"`, or that of each row's `"own"`.
        method : {"delta", "profile"}, optional
            The kind of limits of an MLE. The default is the second for a small irregular fit.
        cumulative : bool
            For an ordinal response, give the probability of each grade or a higher one.
        observation : bool
            For a posterior, give the limits of a new count or measurement.
        ordered : bool
            Replace an interval's predicted bounds by their midpoint where they would cross.
        seed : int
            Of the new values under `observation`.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            The covariates and an estimate for each row, and for each category or response. A risk
            includes the background.
        """
        estimator, query = (
            self._select_estimator(return_draws),
            PredictionQuery(new, level, litter, method),
        )
        if (
            isinstance(estimator.specification.likelihood.response, BivariateResponse)
            and not cumulative
        ):
            if method or not isinstance(litter, str) or litter != "population":
                raise FormulaError("litter= and method= do not apply to two measurements.")
            table = predict_measurements(
                estimator, new, level, observation=observation, ordered=ordered, seed=seed
            )
        elif observation and not cumulative:
            table = predict_counts(Source.from_estimator(estimator, "cumulative=True"), query, seed)
        else:
            table = predict_probabilities(
                Source.from_estimator(estimator, "cumulative=True"), query, cumulative=cumulative
            )
        return present_table(table, "prediction", estimator.specification, litter)

    def odds(
        self,
        category: Hashable,
        against: Hashable,
        new: TableLike | None = None,
        *,
        level: float = 0.95,
        litter: Litters = "population",
        method: str | None = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Predict the probability of one category over that of another.

        Parameters
        ----------
        category, against : label
            The numerator's category, and the denominator's.
        new : table, optional
            Values of the covariates. By default, the rows of the data.
        level : float
            The coverage of the intervals.
        litter : label or list of labels
            Whose risk: the `"population"`'s, a `"typical"` litter's, that of a named litter or of
            `"each"`, or that of each row's `"own"`.
        method : {"delta", "profile"}, optional
            The kind of limits of an MLE. The default is the second for a small irregular fit.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            The covariates and the odds, for each row.
        """
        estimator, query = (
            self._select_estimator(return_draws),
            PredictionQuery(new, level, litter, method),
        )
        return present_table(
            predict_odds(estimator, category, against, query),
            "odds",
            estimator.specification,
            litter,
        )

    def effective_dose(
        self,
        p: Levels = 0.5,
        *,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        method: str | None = None,
        net: bool = True,
        litter: Litters = "population",
        grade: Hashable = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Find the dose at which the risk is `p`.

        Parameters
        ----------
        p : float or list of float
            The levels of risk, between 0 and 1.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of the intervals.
        method : {"profile", "fieller", "delta"}, optional
            The kind of limits of an MLE. The default is the first.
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
            One row for each setting and level, in the units of the dose's column.

        Examples
        --------
        >>> import bayes_links as bl
        >>> mle = bl.Model("dead | trials(n) ~ logdose", bl.datasets.load("beetles")).mle()
        >>> round(mle.effective_dose(0.5)["estimate"].item(), 3)
        1.772
        """
        source = Source.from_estimator(self._select_estimator(return_draws))
        query = DoseQuery(dose, at, level, method, litter, grade)
        return self._present_table(
            tabulate_effective_doses(source, p, query, net=net), "effective_dose"
        )

    def benchmark_dose(
        self,
        bmr: Levels | None = None,
        risk: str | None = None,
        *,
        direction: str | None = None,
        tail: float = 0.01,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        method: str | None = None,
        litter: Litters = "population",
        grade: Hashable = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Find the dose that raises the risk by `bmr` over that at dose 0.

        Parameters
        ----------
        bmr : float or list of float, optional
            The benchmark response. By default 0.10, or 0.05 in a model of litters.
        risk : {"extra", "added", "relative", "sd", "hybrid"}, optional
            Added risk is P(dose) - P(0), and extra risk, the default, divides that by 1 - P(0).
            For a measurement: its change as a fraction of the control mean (the default), its
            change in SDs, or the extra risk of an adverse value.
        direction : {"down", "up"}, optional
            Of a measurement's adverse change. By default, that of the data's trend.
        tail : float
            For `hybrid`, the fraction of controls whose value is adverse.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of each one-sided limit.
        method : {"profile", "fieller", "delta"}, optional
            The kind of limits of an MLE. The default is the first.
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
            The BMD (`estimate`), BMDL (`lower`) and BMDU (`upper`), with any warnings in `note`.
        """
        source = Source.from_estimator(self._select_estimator(return_draws))
        query = DoseQuery(dose, at, level, method, litter, grade, direction, tail)
        return self._present_table(
            tabulate_benchmark_doses(source, bmr, risk, query), "benchmark_dose"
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
        method: str | None = None,
        grade: Hashable = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Divide the reference's ED(p) by that of each other group.

        Parameters
        ----------
        group : str
            A covariate, or the column of the innermost group term.
        reference : label, optional
            By default, the first group.
        p : float
            The level of risk. For parallel curves in log dose it makes no difference.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of the intervals.
        method : {"profile", "fieller", "delta"}, optional
            The kind of limits of an MLE. The default is the first.
        grade : label, optional
            For an ordinal response, the grade to reach.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            One row for each other group. The limits allow for the uncertainty of both doses.
        """
        source = Source.from_estimator(self._select_estimator(return_draws), "relative_potency()")
        query = DoseQuery(dose, at, level, method, grade=grade)
        return self._present_table(
            tabulate_potencies(source, group, reference, p, query), "relative_potency"
        )

    def crossing(
        self,
        category: Hashable,
        other: Hashable,
        *,
        dose: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        method: str | None = None,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Find the value of a covariate at which two unordered categories are equally likely.

        Parameters
        ----------
        category, other : label
            Two categories of a multinomial response.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        level : float
            The coverage of the intervals.
        method : {"profile", "fieller", "delta"}, optional
            The kind of limits of an MLE. The default is the first.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            One row for each setting.
        """
        estimator, query = self._select_estimator(return_draws), DoseQuery(dose, at, level, method)
        return self._present_table(
            tabulate_crossings(estimator, category, other, query), "crossing"
        )

    def contrast(
        self,
        at: TableLike,
        reference: TableLike,
        scale: str = "difference",
        *,
        level: float = 0.95,
        litter: Litters = "population",
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Compare the risk at a setting with that at a reference.

        Each risk is averaged over the study's individuals, who keep their other covariates.

        Parameters
        ----------
        at : dict or table
            Values of some covariates, such as `{"dose": [10, 20]}`.
        reference : dict
            One value of each of the same covariates.
        scale : {"difference", "ratio", "odds_ratio"}
            How the two mean risks are compared.
        level : float
            The coverage of the intervals.
        litter : label or list of labels
            Whose risk: the `"population"`'s, a `"typical"` litter's, or that of a named litter.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            One row for each setting, and for each grade or category. An MLE has delta limits.
        """
        source = Source.from_estimator(self._select_estimator(return_draws), "contrast()")
        table = tabulate_contrasts(
            source, at, reference, scale, PredictionQuery(None, level, litter)
        )
        return self._present_table(table, scale)

    def odds_ratios(
        self, level: float = 0.95, method: str | None = None, *, return_draws: bool = False
    ) -> "pd.DataFrame | DataArray":
        """Exponentiate the slopes of a logit model.

        Parameters
        ----------
        level : float
            The coverage of the intervals.
        method : {"profile", "wald"}, optional
            The kind of limits of an MLE, as in `summary`.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            For a unit of each term, net of any asymptotes and within a litter.
        """
        table = tabulate_odds_ratios(self._select_estimator(return_draws), level, method)
        return self._present_table(table, "odds_ratio")

    def test_value(self, name: str, value: float) -> TestResult:
        """Test whether a power, a shape or an asymptote could have a given value.

        Parameters
        ----------
        name : str
            The parameter.
        value : float
            Its value under the null hypothesis.

        Returns
        -------
        TestResult
            An MLE's likelihood-ratio test, or a posterior's Bayes factor and tail probability.
        """
        return self._test_value(name, value)

    def test_power(self, column: str | None = None, value: float = 1.0) -> TestResult:
        """Test whether a Box-Cox power could have a given value.

        Parameters
        ----------
        column : str, optional
            The transformed covariate, if there are several.
        value : float
            The power. The default asks whether any transformation is needed.

        Returns
        -------
        TestResult
            As from `test_value`.
        """
        terms = require_regression(self.estimator.specification, "test_power()").design.terms
        return self._test_value(terms.powers[terms.find_power_index(column)].name, value)

    def cost(self, known: list[str] | None = None) -> Cost:
        """Measure how much estimating a shape or a power inflates other variances.

        Parameters
        ----------
        known : list of str, optional
            The parameters to take as known. By default, all shapes and powers.

        Returns
        -------
        Cost
            Variances with those estimated, over the variances with them known.
        """
        require_response(self.estimator.specification, CountResponse, "cost()")
        likelihood, centre = (
            self.estimator.specification.likelihood,
            np.median(self.estimator.points, axis=0),
        )
        return Cost(
            VarianceRatios.from_likelihood(
                likelihood, centre, known, self.estimator.compute_variances
            )
        )

    def litter_effects(
        self, *, level: float = 0.95, return_draws: bool = False
    ) -> "pd.DataFrame | DataArray":
        """Estimate what each litter adds to the intercept, and to any random slope.

        Parameters
        ----------
        level : float
            The coverage of the intervals.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            One row for each litter and `term`.
        """
        estimator = self._select_estimator(return_draws)
        table = tabulate_group_effects(estimator, check_level(level))
        return present_table(table, "litter_effects", estimator.specification)

    def vpc(
        self,
        at: TableLike | None = None,
        *,
        level: float = 0.95,
        method: str = "quadrature",
        seed: int = 0,
        return_draws: bool = False,
    ) -> "pd.DataFrame | DataArray":
        """Estimate the share of the variance in a pup's outcome that lies between litters.

        Parameters
        ----------
        at : dict or table, optional
            The covariates. By default each value of one that has few, and otherwise its mean.
        level : float
            The coverage of the intervals.
        method : {"quadrature", "simulation"}
            The second is Goldstein's, with 5,000 litters.
        seed : int
            Of the simulation.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            One row for each setting, on the probability scale.
        """
        estimator = self._select_estimator(return_draws)
        table = tabulate_variance_partition(estimator, at, check_level(level), method, seed)
        return present_table(table, "vpc", estimator.specification)

    def icc(
        self, at: TableLike | None = None, *, level: float = 0.95, return_draws: bool = False
    ) -> "pd.DataFrame | DataArray":
        """Estimate the correlation of two litter mates' latent tolerances.

        Parameters
        ----------
        at : dict or table, optional
            The covariates, which matter only under a random slope.
        level : float
            The coverage of the intervals.
        return_draws : bool
            Return a posterior's draws as a DataArray, with `chain` and `draw`, in place of the
            table.

        Returns
        -------
        DataFrame or DataArray
            One row, or one for each setting.
        """
        estimator = self._select_estimator(return_draws)
        table = tabulate_latent_correlation(estimator, at, check_level(level))
        return present_table(table, "icc", estimator.specification)

    def influence(
        self,
        *,
        p: float | None = None,
        bmr: float | None = None,
        dose: str | None = None,
        at: TableLike | None = None,
        grade: Hashable = None,
    ) -> pd.DataFrame:
        """Measure what leaving out each row, or each litter, would change.

        Parameters
        ----------
        p, bmr : float, optional
            Give one, to add the shift of that effective dose, or of that BMD and its BMDL.
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            One setting of the other covariates.
        grade : label, optional
            For an ordinal response, the grade to reach.

        Returns
        -------
        DataFrame
            One row for each case. `exact` marks those that were refitted.
        """
        return self._tabulate_influence(build_tracked_dose(self.estimator, p, bmr, dose, at, grade))

    def simulate(self, replicates: int = 1, *, seed: int | None = None) -> pd.DataFrame:
        """Draw new responses, with new litter effects.

        Parameters
        ----------
        replicates : int
            How many data sets to draw.
        seed : int, optional
            Makes the result repeatable.

        Returns
        -------
        DataFrame
            A row for each row of the data, and a column for each replicate.
        """
        (specification := self.estimator.specification).require_likelihood()
        return tabulate_replicates(
            specification.likelihood, select_points(self.estimator, replicates), seed
        )

    def fit_check(self, by: str = "litter", *, replicates: int = 2000, seed: int = 0) -> TestResult:
        """Compare the data with replicates from the fit.

        Parameters
        ----------
        by : {"litter", "dose"}
            Which totals to compare.
        replicates : int
            How many data sets to draw.
        seed : int
            Of the replicates.

        Returns
        -------
        TestResult
            The sum of squared scaled residuals, with a conservative p-value.
        """
        self._require_data("fit_check()")
        return check_fit(self.estimator, by, replicates, seed)

    def plot(
        self,
        *,
        dose: str | None = None,
        at: TableLike | None = None,
        x: str | None = None,
        most: int = 3,
        ax: "Axes | None" = None,
    ) -> "Axes | list[Axes]":
        """Draw the data with the fit: curves and 95% bands, or observed against fitted values.

        Each litter is a circle, and each of several assays has its own curve.

        Parameters
        ----------
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        at : dict or table, optional
            The other covariates. Factors default to each level, and numbers to their mean.
        x : str, optional
            For intervals, the covariate along which rectangles are drawn. By default the first.
        most : int
            For intervals, the largest number of rows to draw.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes or list of Axes
            One for each panel.
        """
        from bayes_links.plots import bivariate, categories, fit

        design = self.model.design
        if isinstance(design, Design):
            if design.response.levels:
                return categories.plot_categories(self.estimator, dose, at, ax)
            return fit.plot_fit(self.estimator, dose, at, ax)
        if isinstance(design, IntervalDesign):
            return bivariate.plot_rectangles(self.estimator, x, most, ax)
        return bivariate.plot_pairs(self.estimator, ax)

    def plot_litters(self, term: str = "Intercept", *, ax: "Axes | None" = None) -> "Axes":
        """Draw the litter effects in order of size, with their 95% intervals.

        Parameters
        ----------
        term : str
            The intercept, or the covariate of a random slope.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes
            The axes drawn on.
        """
        from bayes_links.plots.curves import plot_litters

        return plot_litters(self.litter_effects(), term, ax)

    def plot_influence(
        self, column: str | None = None, *, ax: "Axes | None" = None, **options: Any
    ) -> "Axes":
        """Draw each case's influence, and label the cases that stand out.

        Parameters
        ----------
        column : str, optional
            A column of `influence`. By default the first.
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        **options : dict
            The arguments of `influence`.

        Returns
        -------
        Axes
            The axes drawn on.
        """
        from bayes_links.plots.diagnostics import plot_influence

        table = self.influence(**options)
        return plot_influence(table, column or table.columns[0], ax)

    def save(self, path: Destination) -> None:
        """Write the data, the model, the priors and any draws to one netCDF file, for `load`.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced only once the new one is complete.
        """
        self._write(path)

    def report(self, path: Destination, **doses: Any) -> None:
        """Write a self-contained HTML page.

        Parameters
        ----------
        path : str or Path
            The file.
        **doses : dict
            `p`, `bmr`, `dose`, `at` and `level`, which choose the doses on the page.
        """
        self._require_data("report()")
        ReportContent(self, None, DoseOptions(**doses)).write(path)
