"""The models of two measurements: a bivariate GLM, and one for interval-valued data."""

import warnings
from collections.abc import Sequence
from typing import cast

import pandas as pd
from numpy.typing import ArrayLike

from bayes_links.analysis.baselines import Baseline, cross_validate
from bayes_links.api.base_model import BaseModel
from bayes_links.api.mle import MLE
from bayes_links.design.formula import parse_formula
from bayes_links.design.intervals import IntervalDesign, build_intervals
from bayes_links.design.pairs import build_bivariate_design
from bayes_links.design.table import TableLike, describe_dropped
from bayes_links.errors import FormulaError
from bayes_links.mle.estimator import fit_mle
from bayes_links.priors.joint import UserPriors
from bayes_links.specification.bivariate import BivariateSpecification


class BivariateModel(BaseModel):
    """Two correlated responses, each with its own formula and link.

    Parameters
    ----------
    formulas : pair of str
        Such as `("y1 ~ x", "y2 ~ x")`.
    data : table
        A pandas or polars frame, or a dictionary of columns.
    family : {"normal", "lognormal", "gamma", "kibble"}
        The joint distribution. The gamma is Iwasaki and Tsubaki's.
    links : str or pair of str, optional
        `identity`, `log` or `inverse`. By default `log` for the gamma families, and otherwise
        `identity`.
    equal_variance : bool
        Give the normal families the published single `phi`.
    priors : dict, optional
        PyMC distributions made with `.dist()`, by the name of the reported parameter.
    missing : {"raise", "drop"}
        What to do with incomplete rows. Dropped ones are reported.

    Examples
    --------
    >>> import bayes_links as bl
    >>> formulas = ("lang_lower ~ iq_lower + ses_lower", "lang_upper ~ iq_upper + ses_upper")
    >>> mle = bl.BivariateModel(formulas, bl.datasets.load("interval_nlschools")).mle()
    >>> round(float(mle.params["rho"]), 2)
    0.23
    """

    specification: BivariateSpecification

    def __init__(
        self,
        formulas: Sequence[str],
        data: TableLike,
        *,
        family: str = "normal",
        links: str | Sequence[str] | None = None,
        equal_variance: bool = False,
        priors: UserPriors | None = None,
        missing: str = "raise",
    ) -> None:
        if not isinstance(formulas, list | tuple) or len(formulas) != 2:
            raise FormulaError(f'Give two formulas, as in ("y1 ~ x", "y2 ~ x"); got {formulas!r}.')
        design = build_bivariate_design(
            parse_formula(formulas[0]), parse_formula(formulas[1]), data, missing
        )
        self._adopt(
            BivariateSpecification.from_design(
                design, tuple(formulas), family, links, equal_variance, priors
            )
        )

    def _adopt(self, specification: BivariateSpecification) -> None:
        vars(self)["specification"] = specification
        for note in describe_dropped(specification.design.dropped):
            warnings.warn(note, stacklevel=3)

    @property
    def formula(self) -> str | tuple[str, ...]:
        """The text of the formula, or of both."""
        return self.specification.formula

    @property
    def links(self) -> tuple[str, ...]:
        """The link of each equation."""
        return self.specification.links

    def mle(self, *, method: str = "ml") -> MLE:
        """Maximise the likelihood.

        Parameters
        ----------
        method : {"ml", "paper"}
            The second is the published estimator, whose weights are block-diagonal.

        Returns
        -------
        MLE
            The fit.
        """
        return MLE(self, fit_mle(self.specification, {"method": method}))


class IntervalModel(BivariateModel):
    """A regression of intervals, as two equations.

    Parameters
    ----------
    formula : str
        Such as `interval(y_lo, y_hi) ~ interval(x_lo, x_hi) + z`.
    data : table
        A pandas or polars frame, or a dictionary of columns.
    form : {"centre_range", "lower_upper"}
        What the two equations model. Each uses that same feature of the covariates' intervals.
    family : {"normal", "lognormal", "gamma", "kibble"}
        The joint distribution. The gamma is Iwasaki and Tsubaki's.
    links : str or pair of str, optional
        `identity`, `log` or `inverse`. By default `log` for the gamma families and for a normal
        range, so that predicted bounds cannot cross, and otherwise `identity`.
    equal_variance : bool
        Give the normal families the published single `phi`.
    priors : dict, optional
        PyMC distributions made with `.dist()`, by the name of the reported parameter.
    missing : {"raise", "drop"}
        What to do with incomplete rows. Dropped ones are reported.
    """

    def __init__(
        self,
        formula: str,
        data: TableLike,
        *,
        form: str = "centre_range",
        family: str = "normal",
        links: str | Sequence[str] | None = None,
        equal_variance: bool = False,
        priors: UserPriors | None = None,
        missing: str = "raise",
    ) -> None:
        if links is None and (form, family) == ("centre_range", "normal"):
            links = ("identity", "log")
        design = build_intervals(formula, data, form, missing)
        self._adopt(
            BivariateSpecification.from_design(
                design, formula, family, links, equal_variance, priors
            )
        )

    def baseline(self, method: str) -> Baseline:
        """Fit the same terms by least squares.

        Parameters
        ----------
        method : {"CM", "CRM", "CCM", "CCRM", "MinMax"}
            A published method for interval data.

        Returns
        -------
        Baseline
            With `params` and `predict`.
        """
        return Baseline(cast(IntervalDesign, self.design), method)

    def cross_validate(
        self, folds: ArrayLike = 10, repeats: int = 10, *, seed: int = 0, pooled: bool = True
    ) -> pd.DataFrame:
        """Compute the RMSE of each bound on held-out rows, for the MLE and for each baseline.

        Parameters
        ----------
        folds : int or array_like
            Their number, or each row's fold in each repeat.
        repeats : int
            How many times the rows are split.
        seed : int
            Of the splits.
        pooled : bool
            Take the RMSE over all rows of a repeat, and not within each fold, which runs lower.

        Returns
        -------
        DataFrame
            One row for each method.
        """
        return cross_validate(
            cast(IntervalDesign, self.design), self.mle().estimator, folds, repeats, seed, pooled
        )
