"""The result of maximum likelihood."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_links.analysis import term_tests
from bayes_links.analysis.davies import DaviesTest, test_power_effect
from bayes_links.analysis.dispersion import estimate_level_one_scale, test_group_variance
from bayes_links.analysis.dose_quantity import DoseQuantity
from bayes_links.analysis.goodness import test_lack_of_fit
from bayes_links.analysis.hypothesis import TestResult
from bayes_links.analysis.link_tests import LinkTest, test_link
from bayes_links.analysis.mle_influence import tabulate_mle_influence
from bayes_links.analysis.mle_remarks import describe_goodness
from bayes_links.analysis.mle_summary import (
    compute_covariance,
    describe_status,
    find_parameter_limits,
    summarise_parameters,
)
from bayes_links.analysis.profiles import tabulate_profile, test_value_by_likelihood
from bayes_links.analysis.residuals import compute_deviance, compute_fitted, compute_residuals
from bayes_links.api.fit import Fit
from bayes_links.design.table import TableLike
from bayes_links.display import add_note
from bayes_links.errors import InapplicablePropertyError
from bayes_links.files.writing import Destination
from bayes_links.likelihood.responses.base import Response
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.links import get_link
from bayes_links.links.base import Link
from bayes_links.mle.estimator import MLEstimator
from bayes_links.numerics.quadrature import QuadratureRule

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@lru_cache(maxsize=64)
def _build_index(*names: str) -> pd.Index:
    # Converting text for pandas is a tenth of a small fit, and refits share their names.
    return pd.Index(names)


class MLE(Fit):
    """A maximum likelihood fit, as a model's `mle` returns it.

    Parameters
    ----------
    model : Model, BivariateModel or IntervalModel
        The model that was fitted.
    estimator : MLEstimator
        The engine's record of the fit.
    """

    estimator: MLEstimator

    @property
    def heading(self) -> str:
        """The criterion and the model, in one line."""
        return f"{self.estimator.criterion.value}: {self.model.title}"

    @cached_property
    def params(self) -> pd.Series:
        """The estimates, by name."""
        names = _build_index(*self._response.layout.names).view()
        return pd.Series(self.estimator.estimate.params, names, name="estimate")

    @cached_property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates, with any parameter on a bound fixed."""
        return pd.DataFrame(
            compute_covariance(self.estimator), self.params.index, self.params.index
        )

    @cached_property
    def se(self) -> pd.Series:
        """The standard errors, which are NaN for the `irregular` parameters."""
        errors = np.sqrt(compute_covariance(self.estimator).diagonal())
        return pd.Series(errors, self.params.index, name="se", copy=False)

    @property
    def status(self) -> str:
        """`converged`, `boundary` or `separated`."""
        return self.estimator.estimate.status

    @property
    def irregular(self) -> dict[str, str]:
        """Each parameter that has no Wald statistics, with the reason."""
        return self.estimator.estimate.irregular

    @property
    def message(self) -> str:
        """The status in words, with what to do about it."""
        return str(describe_status(self.estimator))

    @property
    def loglik(self) -> float:
        """The log-likelihood, constants included. A quasi-binomial fit has none."""
        return self.estimator.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.estimator.aic

    @cached_property
    def deviance(self) -> float:
        """Twice the log-likelihood lost against an exact fit to each row.

        For two measurements it is taken at this fit's `rho`, and so cannot compare fits.
        """
        return compute_deviance(self._response, self.estimator)

    @property
    def df_residual(self) -> int:
        """The number of observations, less the number of parameters."""
        return self._response.residual_df

    @property
    def dispersion(self) -> float | None:
        """A quasi-binomial fit's `phi` or `rho`; for two measurements, the mean deviance."""
        if isinstance(self._response, BivariateResponse):
            return self.deviance / self.df_residual
        return self.estimator.dispersion.value if self.estimator.dispersion else None

    @property
    def quadrature(self) -> QuadratureRule | None:
        """The rule by which litter effects were integrated out."""
        return self.estimator.specification.likelihood.rule

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        """Each row's risk in the population, or the means of its two measurements."""
        return compute_fitted(self._response, self.estimator)

    @property
    def leverage(self) -> pd.Series:
        """For two measurements, each row's leverage, from 0 to 2. `influence` has it for any."""
        response, fit = self._response, self.estimator.estimate
        if not isinstance(response, BivariateResponse):
            raise InapplicablePropertyError(
                f"leverage needs {BivariateResponse.description}. Use influence()."
            )
        return pd.Series(
            response.compute_leverage(fit.point, fit.covariance),
            response.design.data.index,
            name="leverage",
        )

    def summary(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Tabulate the parameters, with Wald tests of the coefficients against zero.

        Parameters
        ----------
        level : float
            The coverage of the intervals.
        method : {"profile", "wald"}, optional
            The kind of limits. The default is the first, unless the likelihood is costly.

        Returns
        -------
        DataFrame
            One row for each parameter.
        """
        return add_note(summarise_parameters(self.estimator, level, method), self.misfit)

    def confint(self, level: float = 0.95, method: str = "profile") -> pd.DataFrame:
        """Compute confidence limits for the parameters.

        Parameters
        ----------
        level : float
            The coverage of the intervals.
        method : {"profile", "wald"}
            A profile limit stops at the end of a parameter's range.

        Returns
        -------
        DataFrame
            `lower` and `upper`, for each parameter.
        """
        return find_parameter_limits(self.estimator, level, method)

    def profile(self, name: str, values: ArrayLike | None = None) -> pd.Series:
        """Compute the profile log-likelihood of a power, a shape or an asymptote.

        Parameters
        ----------
        name : str
            The parameter.
        values : array_like, optional
            Where to fix it. By default, 121 values across its range.

        Returns
        -------
        Series
            The highest log-likelihood at each value.
        """
        return tabulate_profile(self.estimator, name, values)

    def plot_profile(
        self, name: str, values: ArrayLike | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the rise in deviance along a `profile`.

        Parameters
        ----------
        name : str
            The parameter.
        values : array_like, optional
            Where to fix it.
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Axes
            The axes drawn on.
        """
        from bayes_links.plots.diagnostics import plot_profile

        return plot_profile(self.profile(name, values), self.loglik, self.params[name], ax)

    def residuals(self, kind: str | None = None) -> pd.Series | pd.DataFrame:
        """Compute the residuals, for one occurrence of each row.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response"}, optional
            The first two are scaled for any extra variation. The default is the first for
            independent binomial rows, and otherwise the second.

        Returns
        -------
        Series or DataFrame
            Two measurements have a column each, except for deviance residuals.
        """
        return compute_residuals(self._response, self.estimator, kind)

    def lack_of_fit(self, kind: str | None = None) -> TestResult:
        """Test the fit at each covariate pattern. With litters, this is `fit_check("dose")`.

        Parameters
        ----------
        kind : {"deviance", "pearson", "hosmer_lemeshow"}, optional
            The default is the first or, if most patterns have under 5 trials, the last.

        Returns
        -------
        TestResult
            A chi-square test.
        """
        return test_lack_of_fit(self.estimator, kind)

    def with_formula(self, terms: str, data: TableLike | None = None) -> "MLE":
        """Fit other fixed terms in the same way, with the same controls.

        Parameters
        ----------
        terms : str
            The right side of a formula, without group terms.
        data : table, optional
            The same rows with further columns.

        Returns
        -------
        MLE
            The new fit.
        """
        estimator = term_tests.refit_with_terms(self.estimator, terms, data)
        return MLE(self.model._wrap(estimator.specification), estimator)

    def test(self, term: str, method: str = "lr", *, conditional: bool = False) -> TestResult:
        """Test that a term or factor has no effect.

        Parameters
        ----------
        term : str
            Its label, or its only covariate.
        method : {"lr", "wald"}
            The likelihood-ratio (G) test, or Wald's.
        conditional : bool
            Take the estimated powers as known.

        Returns
        -------
        TestResult
            For a term whose power vanishes with it, that of `davies_test`.
        """
        return term_tests.test_term(self.estimator, term, method, conditional)

    def test_nested(self, other: "MLE") -> TestResult:
        """Test the smaller of two nested fits against the larger.

        Parameters
        ----------
        other : MLE
            A special case of this fit, or a fit that contains it.

        Returns
        -------
        TestResult
            The likelihood-ratio test.
        """
        return term_tests.test_nested(self.estimator, other.estimator)

    def anova(self, *, sequential: bool = False) -> pd.DataFrame:
        """Compute the analysis of deviance.

        Parameters
        ----------
        sequential : bool
            Test each term after those before it, and not after all that do not contain it.

        Returns
        -------
        DataFrame
            One test for each term.
        """
        return term_tests.tabulate_anova(self.estimator, sequential)

    def compare_groups(self, group: str, dose: str | None = None) -> pd.DataFrame:
        """Test that the groups' curves are equal, and that they are parallel.

        Parameters
        ----------
        group : str
            The column of the groups.
        dose : str, optional
            The dose's column, if there are several numeric covariates.

        Returns
        -------
        DataFrame
            Three likelihood-ratio tests.
        """
        return term_tests.compare_groups(self.estimator, group, dose)

    def test_proportional_odds(self, term: str | None = None) -> TestResult:
        """Test that the lines of an ordinal model are parallel.

        Parameters
        ----------
        term : str, optional
            The term to free. By default, all of them.

        Returns
        -------
        TestResult
            The likelihood-ratio test.
        """
        return term_tests.test_parallel_lines(self.estimator, term)

    def davies_test(
        self,
        column: str | None = None,
        method: str = "lr",
        alternative: str = "two-sided",
        *,
        bootstrap: int = 0,
        seed: int = 0,
    ) -> DaviesTest:
        """Test whether a Box-Cox covariate has any effect, at any power.

        Parameters
        ----------
        column : str, optional
            The transformed covariate, if there are several.
        method : {"lr", "wald"}
            The statistic that is maximised over the powers.
        alternative : {"two-sided", "greater", "less"}
            The sign of the slope. One side needs Wald's statistic.
        bootstrap : int
            How many parametric bootstrap replicates to add.
        seed : int
            Of the replicates.

        Returns
        -------
        DaviesTest
            Davies's upper bound on the p-value.
        """
        return test_power_effect(self.estimator, column, method, alternative, bootstrap, seed)

    def link_test(
        self, family: str | Link = "pregibon", method: str = "added_variable"
    ) -> LinkTest:
        """Test the link against a family that contains it, without fitting that family.

        Parameters
        ----------
        family : str or Link
            A link with shapes.
        method : {"added_variable", "score"}
            `link_test("stukel", "score")` is Stukel's test.

        Returns
        -------
        LinkTest
            With one-step estimates in `shapes`.
        """
        return test_link(self.estimator, get_link(family), method)

    def variance_test(self) -> TestResult:
        """Test whether litters differ: in the random slope if any, the random intercept, or `rho`.

        Returns
        -------
        TestResult
            The likelihood ratio, against the boundary mixture of chi-squares.
        """
        return test_group_variance(self.estimator)

    def level_one_scale(self, *, replicates: int = 2000, seed: int = 0) -> TestResult:
        """Estimate the variance within litters over the binomial one.

        Parameters
        ----------
        replicates : int
            How many data sets to draw.
        seed : int
            Of the replicates.

        Returns
        -------
        TestResult
            The scale as `statistic`, tested against 1.
        """
        return estimate_level_one_scale(self.estimator, replicates, seed)

    @property
    def _response(self) -> Response:
        return self.estimator.specification.likelihood.response

    def _test_value(self, name: str, value: float) -> TestResult:
        return test_value_by_likelihood(self.estimator, name, value)

    def _tabulate_influence(self, dose: DoseQuantity | None) -> pd.DataFrame:
        return tabulate_mle_influence(self.estimator, dose)

    def _list_remarks(self) -> list[str]:
        return [describe_status(self.estimator), *describe_goodness(self.estimator)]

    def _write(self, path: Destination) -> None:
        import xarray as xr

        from bayes_links.files.stored_fit import write_fit

        table = pd.concat([self.params, self.se], axis=1).rename_axis("parameter")
        write_fit(
            self.estimator, xr.DataTree.from_dict({"maximum_likelihood": table.to_xarray()}), path
        )
