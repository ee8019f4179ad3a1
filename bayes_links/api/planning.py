"""A study that has not been run: a design, and the parameters assumed for it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.analysis.cost import VarianceRatios
from bayes_links.analysis.power import compute_expected_information, tabulate_power
from bayes_links.analysis.replicates import tabulate_replicates
from bayes_links.api.cost import Cost
from bayes_links.api.model import Model
from bayes_links.design.formula import parse_formula
from bayes_links.design.table import TableLike, convert_to_frame
from bayes_links.display import Block, Displayable
from bayes_links.errors import DataError, FormulaError, check_count, format_list
from bayes_links.likelihood.responses.measurements import MEASUREMENT_RESPONSES
from bayes_links.mle.estimator import compute_asymptotic_variances
from bayes_links.specification.options import CATEGORICAL_FAMILIES


class PlannedStudy(Displayable):
    """A design, with assumed parameters, for finding its power and precision.

    Parameters
    ----------
    formula : str
        As in `Model`. The response is only a name.
    design : table
        The covariates and the numbers of trials.
    params : dict
        A value for every parameter.
    **model_options : dict
        Arguments of `Model`.

    Examples
    --------
    >>> import bayes_links as bl
    >>> truth = {"Intercept": -9, "boxcox(x)": 1, "lambda_x": 1}
    >>> study = bl.PlannedStudy("y | trials(20) ~ boxcox(x)", {"x": [6, 8, 10, 12, 14]}, truth)
    >>> round(study.cost().mean, 3)
    1.5
    """

    def __init__(
        self, formula: str, design: TableLike, params: Mapping[str, float], **model_options: Any
    ) -> None:
        if model_options.get("family") in (*CATEGORICAL_FAMILIES, *MEASUREMENT_RESPONSES):
            raise FormulaError("A planned study has a binary or binomial response.")
        if (parsed := parse_formula(formula)).response in parsed.count_columns:
            raise FormulaError(
                "A planned study has no outcomes to add up. Give the group sizes in one column, "
                "as in trials(n)."
            )
        blank = convert_to_frame(design).assign(**{parsed.response: 0})
        self.model = Model(formula, blank, **model_options)
        self._likelihood = likelihood = self.model.specification.likelihood
        self.params = pd.Series(dict(params), dtype=float)
        if set(self.params.index) != set(likelihood.layout.names):
            raise FormulaError(
                f"Give a value for each of: {format_list(likelihood.layout.names, 30)}; and no "
                f"others."
            )
        if len(unknown := self.params.index[~np.isfinite(self.params)]):
            raise DataError(f"Give a finite value for {format_list(unknown)}.")
        self._point = likelihood.response.to_internal_scale(
            self.params[likelihood.layout.names].to_numpy()
        )

    def simulate(self, replicates: int = 1, *, seed: int | None = None) -> pd.DataFrame:
        """Draw the events of studies with this design.

        Parameters
        ----------
        replicates : int
            How many studies to draw.
        seed : int, optional
            Makes the result repeatable.

        Returns
        -------
        DataFrame
            A row for each row of the design, and a column for each replicate.
        """
        points = np.tile(self._point, (check_count("replicates", replicates), 1))
        return tabulate_replicates(self._likelihood, points, seed)

    def cost(self, known: list[str] | None = None) -> Cost:
        """Measure how much estimating a shape or a power would inflate other variances.

        Parameters
        ----------
        known : list of str, optional
            The parameters to take as known. By default, all shapes and powers.

        Returns
        -------
        Cost
            Large-sample variances with those estimated, over the variances with them known.
        """
        information = compute_expected_information(self._likelihood, self._point)
        compute_variances = partial(
            compute_asymptotic_variances,
            self._point,
            information,
            np.zeros(len(information), dtype=bool),
        )
        return Cost(
            VarianceRatios.from_likelihood(self._likelihood, self._point, known, compute_variances)
        )

    def power(
        self,
        term: str,
        alpha: float | Sequence[float] = 0.05,
        *,
        replicates: int = 1000,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Simulate how often the Wald test of a term rejects: its power or, at zero, its size.

        Parameters
        ----------
        term : str
            Its label, or its only covariate.
        alpha : float or list of float
            The significance levels.
        replicates : int
            How many studies to draw.
        seed : int, optional
            Makes the result repeatable.

        Returns
        -------
        DataFrame
            For the unconditional test, for the one that takes shapes and powers as known and, with
            litters, for the one that ignores them. A Box-Cox term has no Wald test, and gets the
            likelihood ratio under Davies's bound and under two chi-squares.
        """
        return tabulate_power(self.model.specification, self._point, term, alpha, replicates, seed)

    def _build_blocks(self) -> list[Block]:
        design = self.model.design
        size = f"{len(design.data)} rows, {design.totals[1].sum():.0f} individuals"
        return [f"Planned study: {self.model.title}", size, self.params.to_frame("assumed")]
