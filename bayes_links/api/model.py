"""The regression of a binary, binomial, multinomial or ordinal response."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_links.analysis.hypothesis import TestResult
from bayes_links.analysis.scales import fit_morgan_cubic, tabulate_kay_little
from bayes_links.analysis.trend import test_trend
from bayes_links.api.base_model import BaseModel
from bayes_links.api.cubic import Cubic
from bayes_links.api.mle import MLE
from bayes_links.design.controls import describe_control_dispersion
from bayes_links.design.design import Design
from bayes_links.design.table import TableLike, describe_dropped
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.links import get_link
from bayes_links.links.base import Link
from bayes_links.mle.estimator import MLEOptions, fit_mle
from bayes_links.mle.linearised import fit_linearised
from bayes_links.priors.joint import UserPriors
from bayes_links.specification.options import parse_options
from bayes_links.specification.regression import (
    RegressionSpecification,
    build_regression,
    require_response,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Model(BaseModel):
    """A regression of one response: events, categories, measurements or counts.

    Parameters
    ----------
    formula : str
        Such as `dead | trials(n) ~ log(dose) + sex`. It may hold `boxcox(x)`, `offset(x)` and `(1 |
        litter)`.
    data : table
        A pandas or polars frame, or a dictionary of columns.
    family : str, optional
        `binomial` (the default), `quasi_binomial`, `beta_binomial`, `multinomial`, `ordinal`,
        `normal`, `lognormal` or `poisson`.
    link : str or Link, optional
        One of `link_names()`, or the result of `get_link`. The default is the family's usual one.
    curve : str, optional
        In place of a link, a monotone curve in the untransformed dose, with a background:
        `quantal_linear`, `multistage`, `weibull`, `gamma`, `log_logistic`, `log_probit`, `hill`,
        `logistic`, `probit` or `flexible`; for litters, `nested_logistic` or `nctr`; for a
        measurement, `exponential`, `hill` or `power`.
    restricted : bool
        Whether a curve's maximum likelihood fit keeps its slope or shape at 1 or more, as EPA does.
    background : bool or float, optional
        The lower asymptote. True estimates it, and a number fixes it.
    maximum : bool or float, optional
        The upper asymptote. True estimates it, and a number fixes it.
    background_by : str, optional
        A factor whose levels each get a background, or a numeric column in which the background is
        linear.
    priors : dict, optional
        PyMC distributions made with `.dist()`, by the name of the reported parameter.
    levels : list, optional
        The categories, baseline or lowest first.
    event : label, optional
        The outcome to count, if the response holds two labels.
    missing : {"raise", "drop"}
        What to do with incomplete rows. Dropped ones are reported.
    rho_by : str, optional
        A column whose values each get a beta-binomial correlation.
    design_effect : str, optional
        Divides each row's counts, for litters that were not recorded: a column, or `"rat"`,
        `"mouse"` or `"rabbit"` for Rao-Scott's historical values. Trials may then be fractions.
    variance : {"constant", "dose"}, optional
        Whether a measurement's residual SD changes along its curve. By default it does not.
    litter_covariate : str, optional
        For `nested_logistic` and `nctr`, a column that acts on the background and on the curve.
    same_litter : bool
        Confirms that rows of counts with one litter label belong together.
    nonparallel : bool, str or list of str
        The terms of an ordinal model that get a coefficient for each threshold, or True for all.

    Examples
    --------
    >>> import bayes_links as bl
    >>> model = bl.Model("dead | trials(n) ~ logdose", bl.datasets.load("beetles"), link="cloglog")
    >>> round(model.mle().deviance, 2)
    3.45
    """

    specification: RegressionSpecification

    def __init__(
        self,
        formula: str,
        data: TableLike,
        *,
        family: str | None = None,
        link: str | Link | None = None,
        curve: str | None = None,
        restricted: bool = True,
        background: bool | float | None = None,
        maximum: bool | float | None = None,
        background_by: str | None = None,
        priors: UserPriors | None = None,
        levels: Sequence[Hashable] | None = None,
        event: Hashable = None,
        missing: str = "raise",
        rho_by: str | None = None,
        design_effect: str | None = None,
        variance: str | None = None,
        litter_covariate: str | None = None,
        same_litter: bool = False,
        nonparallel: bool | str | Sequence[str] = False,
    ) -> None:
        options = parse_options(
            family=family,
            link=link,
            curve=curve,
            restricted=restricted,
            background=background,
            maximum=maximum,
            background_by=background_by,
            levels=levels,
            event=event,
            rho_by=rho_by,
            design_effect=design_effect,
            variance=variance,
            litter_covariate=litter_covariate,
            nonparallel=nonparallel,
            same_litter=same_litter,
        )
        vars(self)["specification"] = build_regression(formula, data, options, priors, missing)
        for note in describe_dropped(self.design.dropped) + describe_control_dispersion(
            self.design
        ):
            warnings.warn(note, stacklevel=2)

    @property
    def design(self) -> Design:
        """The validated data. `design.data` holds the columns and rows in use."""
        return self.specification.design

    @property
    def formula(self) -> str:
        """The formula's text."""
        return self.design.formula.text

    @property
    def link(self) -> Link:
        """The link, with any fixed shapes."""
        return self.specification.options.link

    @property
    def background(self) -> bool | float:
        """True if the lower asymptote is estimated, its value if fixed, and otherwise False."""
        return self.specification.options.background

    @property
    def maximum(self) -> bool | float:
        """True if the upper asymptote is estimated, its value if fixed, and otherwise False."""
        return self.specification.options.maximum

    def mle(
        self, *, firth: bool = False, quadrature: int | None = None, dispersion: str | None = None
    ) -> MLE:
        """Maximise the likelihood.

        Parameters
        ----------
        firth : bool
            Use Firth's penalty, whose maximum is finite under separation.
        quadrature : int, optional
            Fixes the adaptive Gauss-Hermite order for litters. 1 is Laplace's method.
        dispersion : {"pearson", "williams"}, optional
            For the quasi-binomial family. The default is the first.

        Returns
        -------
        MLE
            The fit, whose `status` says if it is regular.
        """
        options = MLEOptions(firth=firth, quadrature=quadrature, dispersion=dispersion)
        return MLE(self, fit_mle(self.specification, options))

    def fit_linearised(self, method: str = "pql2", *, restricted: bool = False) -> pd.DataFrame:
        """Approximate a random-intercept model by quasi-likelihood, as MLwiN does.

        Parameters
        ----------
        method : {"mql1", "pql1", "pql2"}
            Marginal or penalised, and the order of the expansion.
        restricted : bool
            Use RIGLS in place of IGLS.

        Returns
        -------
        DataFrame
            The coefficients and the litters' variance, with standard errors. `mle` is more
            accurate.
        """
        return fit_linearised(self.specification, method, restricted=restricted)

    def with_options(self, **options: Any) -> "Model":
        """Make this model again with other arguments, such as `family="multinomial"`.

        Parameters
        ----------
        **options : dict
            Arguments of `Model`.

        Returns
        -------
        Model
            On the same rows. The priors are the defaults unless given.
        """
        fetuses = (
            self.design.fetus_arguments if options.keys().isdisjoint(["formula", "data"]) else {}
        )
        return Model(**{"data": self.design.data, **self.options, **fetuses, **options})

    def with_link(self, link: str | Link, priors: UserPriors | None = None) -> "Model":
        """Make this model under another link.

        Parameters
        ----------
        link : str or Link
            The new link.
        priors : dict, optional
            By default, this model's.

        Returns
        -------
        Model
            With those of the priors that name one of its parameters.
        """
        return self._wrap(self.specification.with_link(get_link(link), priors))

    def with_formula(
        self, terms: str, data: TableLike | None = None, *, keep_controls: bool = False
    ) -> "Model":
        """Make this model with other fixed terms. Group terms and offsets stay.

        Parameters
        ----------
        terms : str
            The right side of a formula.
        data : table, optional
            The same rows with further columns.
        keep_controls : bool
            Keep controls outside the curve even if the dose term is gone, so that the new model is
            a special case of this one.

        Returns
        -------
        Model
            With the default priors.
        """
        return self._wrap(self.specification.with_terms(terms, data, keep_controls=keep_controls))

    def trend_test(
        self, dose: str | None = None, scores: Mapping[Hashable, float] | None = None
    ) -> TestResult:
        """Test whether risk rises with dose. Litters, or replicate rows, are the independent units.

        Parameters
        ----------
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        scores : dict, optional
            For dose groups that are labels, the dose of each.

        Returns
        -------
        TestResult
            The one-sided Cochran-Armitage test. Its variance is from the units' scatter or, with
            one row of counts for each dose, binomial.
        """
        return test_trend(
            self.design, dose, scores, binomial=None if self.family == "binomial" else False
        )

    def kay_little(
        self, column: str | None = None, distribution: str | None = None
    ) -> pd.DataFrame:
        """Fit the logistic terms that each distribution of a covariate implies (Kay and Little).

        Parameters
        ----------
        column : str, optional
            The covariate, if there are several.
        distribution : str, optional
            Its distribution within each outcome. By default, all that its values allow.

        Returns
        -------
        DataFrame
            The terms, deviance and AIC of each, best first.
        """
        require_response(self.specification, CountResponse, "kay_little()")
        return tabulate_kay_little(self.specification, column, distribution)

    def morgan_cubic(self, column: str | None = None) -> Cubic:
        """Fit a general cubic in a covariate's term.

        Parameters
        ----------
        column : str, optional
            The covariate, if there are several.

        Returns
        -------
        Cubic
            The fit, and whether the cubic increases.
        """
        require_response(self.specification, CountResponse, "morgan_cubic()")
        estimator, term, centre, *increasing = fit_morgan_cubic(self.specification, column)
        return Cubic(MLE(self._wrap(estimator.specification), estimator), term, centre, *increasing)

    def plot_ladder(
        self, dose: str | None = None, powers: tuple[float, ...] = (-1, -0.5, 0, 0.5, 1, 2)
    ) -> "Figure":
        """Draw empirical logits against each power of the dose. The straightest suggests a scale.

        Parameters
        ----------
        dose : str, optional
            The dose's column, if there are several numeric covariates.
        powers : tuple of float
            One for each panel. Doses of 0 show under the positive ones.

        Returns
        -------
        Figure
            A new figure.
        """
        from bayes_links.plots.diagnostics import plot_ladder

        require_response(self.specification, CountResponse, "plot_ladder()")
        return plot_ladder(self.design, dose, powers)
