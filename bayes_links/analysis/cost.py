"""What estimating a link's shape or a power costs: variances, over those with it known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from bayes_links.analysis.dose_axis import build_dose_axes
from bayes_links.analysis.dose_quantity import DoseQuantity, Levels, build_targets
from bayes_links.analysis.groups import get_population_curve
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.rows import Rows
from bayes_links.design.table import TableLike
from bayes_links.display import join_columns
from bayes_links.errors import FormulaError, check_choice
from bayes_links.estimator import Function
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import Role


@dataclass(frozen=True)
class VarianceRatios:
    likelihood: Likelihood[CountResponse]
    point: np.ndarray
    known: list[str]
    compute_variances: Callable[[np.ndarray, Function], np.ndarray]
    """As `Estimator.compute_variances`."""

    @classmethod
    def from_likelihood(
        cls,
        likelihood: Likelihood,
        point: np.ndarray,
        known: list[str] | None,
        compute_variances: Callable[[np.ndarray, Function], np.ndarray],
    ) -> Self:
        if not (known := known or likelihood.layout.select_names(Role.SHAPE, Role.POWER)):
            raise FormulaError(
                "The model estimates no link shape and no power, so nothing is spent on one."
            )
        for name in known:
            check_choice("parameter", name, likelihood.layout.auxiliary)
        return cls(likelihood, point, known, compute_variances)

    def _evaluate(self, f: Function) -> np.ndarray:
        layout = self.likelihood.layout
        return self.compute_variances(
            np.pad(np.isin(layout.names, self.known), (0, layout.latent_count)), f
        )

    def _compute_risk_variances(self, rows: Rows) -> np.ndarray:
        def compute_risks(part: slice, points: np.ndarray) -> np.ndarray:
            return np.exp(get_population_curve(self.likelihood).evaluate(points, rows[part])[0])

        parts = split_into_slices(len(rows), 512)
        return np.hstack([self._evaluate(partial(compute_risks, part)) for part in parts])

    @ignore_float_errors()
    def tabulate_coefficients(self) -> pd.Series:
        response = self.likelihood.response
        ratios = pd.Series(
            np.divide(*self._evaluate(response.to_reported_scale)),
            response.layout.names,
            name="ratio",
        )
        return ratios.iloc[: response.layout.coefficient_count]

    @ignore_float_errors()
    def compute_mean(self) -> float:
        design = self.likelihood.response.design
        log_variance = sum(
            get_population_curve(self.likelihood).evaluate(self.point, design.patterns)
        )
        weights = zero_nonfinite(design.totals[1] / np.exp(log_variance))
        estimated, known = self._compute_risk_variances(design.patterns) @ weights
        return float(estimated / known)

    @ignore_float_errors()
    def tabulate_risks(self, new: TableLike | None) -> pd.DataFrame:
        design = self.likelihood.response.design
        frame = design.covariates if new is None else design.terms.read(new)
        p = np.exp(
            get_population_curve(self.likelihood).evaluate(self.point, rows := design.rows(frame))[
                0
            ]
        )
        table = {"p": p, "ratio": np.divide(*self._compute_risk_variances(rows))}
        return join_columns(frame, pd.DataFrame(table, frame.index))

    @ignore_float_errors()
    def tabulate_doses(self, p: Levels, dose: str | None, at: TableLike | None) -> pd.DataFrame:
        targets, tables = build_targets(p, "net"), []
        levels = np.array([target.p for target in targets])
        for axis in build_dose_axes(self.likelihood.response.design, dose, at):
            quantity = DoseQuantity(get_population_curve(self.likelihood), axis, targets)
            u = np.array(
                [quantity.find_crossings(self.point[None], i).u[0] for i in range(len(targets))]
            )
            doses = np.where(np.isfinite(u), axis.to_reported(u), np.nan)
            rows = axis.build_rows(axis.to_reported(np.where(np.isfinite(u), u, axis.low)))
            ratio = np.divide(
                *self._evaluate(partial(quantity.compute_residuals, rows=rows, p=levels))
            )
            table = pd.DataFrame({"p": levels, "ratio": ratio + 0 * doses})
            tables.append(join_columns(axis.build_frame(doses).reset_index(drop=True), table))
        return pd.concat(tables, ignore_index=True)
