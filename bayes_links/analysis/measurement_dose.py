"""The benchmark dose of a measurement: by relative change, in SDs, or by the risk of an extreme
value."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_links.analysis.dose_quantity import DoseQuantity
from bayes_links.arrays import ignore_float_errors, numpy_ops
from bayes_links.design.rows import Rows
from bayes_links.errors import DataError, check_choice
from bayes_links.estimator import Crossings, Residual
from bayes_links.likelihood.responses.measurements import (
    MeasurementResponse,
    NormalResponse,
    compute_group_sd,
)
from bayes_links.links.base import Pair
from bayes_links.messages import Option


def validate_tail(tail: float) -> None:
    if not 0 < tail < 0.5:
        raise DataError(t"{Option('tail')} lies between 0 and 0.5, as 0.01 does; got {tail!r}.")


def find_adverse_sign(response: MeasurementResponse, dose: str, direction: str | None) -> int:
    """By default, that of the least-squares trend, given any offsets and other covariates."""
    if direction is not None:
        check_choice("direction", direction, ["down", "up"])
        return 1 if direction == "up" else -1
    design, offsets = response.design, response.design.terms.columns.offsets.values()
    y, root = (
        response.transform(numpy_ops, design.response.values),
        np.sqrt(design.response.weights),
    )
    if not response.curve.predictor.dose_effect:  # A curve's offset is the dose itself.
        y = y - design.patterns.offset.sum(axis=1)[design.pattern]
    others = design.covariates.drop(
        columns=[dose, *(name for own in offsets for name in own.columns.values())], errors="ignore"
    )
    x = pd.get_dummies(others.assign(**{dose: design.covariates[dose]}), drop_first=True).astype(
        float
    )
    x = (x - x.mean()) / x.std().replace(0.0, 1.0)
    slopes = np.linalg.lstsq(np.c_[x, np.ones(len(x))] * root[:, None], y * root)[0]
    return 1 if slopes[x.columns.get_loc(dose)] > 0 else -1


@dataclass(frozen=True, eq=False)
class MeasurementDose(DoseQuantity):
    """An SD is that of an individual: within a group, and between those that the curve averages."""

    response: MeasurementResponse

    @property
    def is_monotone(self) -> bool:
        return False

    def compute_draw_weights(self, points: np.ndarray, crossings: Crossings) -> np.ndarray:
        return np.ones(len(points))

    def build_slope(self, u: np.ndarray) -> Residual:
        slope = super().build_slope(u)
        return lambda x, batch: self.targets[0].sign * slope(x, batch)

    @ignore_float_errors()
    def compute_residuals(
        self, points: np.ndarray, rows: Rows, p: float | np.ndarray
    ) -> np.ndarray:
        """Positive where the adverse change exceeds `p`."""
        target, curve, response = self.targets[0], self.curve, self.response
        if target.risk == "relative":
            mean, control = (
                response.compute_group_moments(curve, points, x)[0]
                for x in (rows, self.axis.undosed)
            )
            return np.arcsinh(target.sign * (mean - control) / np.abs(control) - p)
        state = curve.decode(points)

        def compute_location_and_sd(rows: Rows) -> Pair:
            within = cast(NormalResponse, response).compute_sd(state, rows)
            return curve.predictor.evaluate(state, rows), np.hypot(
                within, compute_group_sd(curve, state, rows)
            )

        (mean, sd), (control, control_sd) = map(compute_location_and_sd, (rows, self.axis.undosed))
        change = target.sign * (mean - control)
        if target.risk == "sd":
            return np.arcsinh(change / control_sd - p)
        deviate = (change + ndtri(target.tail) * control_sd) / sd
        return np.arcsinh(deviate - ndtri(target.tail + p * (1 - target.tail)))
