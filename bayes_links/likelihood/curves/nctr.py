"""The NCTR model: a Weibull curve whose two hazards are linear in a litter covariate."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.mean_curve import MeanCurve
from bayes_links.likelihood.predictor import State
from bayes_links.links.base import Pair
from bayes_links.parameters import Parameter, Role

LOG_HAZARD_RATIO = Parameter(
    "log_hazard_ratio", 0.0, (-15.0, 15.0), 1.0, start=0.0, role=Role.ASYMPTOTE
)
"""Of the dose's hazard at the covariate's highest value, to that at its lowest."""


@dataclass(frozen=True)
class HazardCovariateMean(MeanCurve):
    """The covariate has no effect at its mean, so the priors hold there."""

    mean_weight: float
    """The mean of the covariate, from 0 at its lowest value to 1 at its highest."""

    def _compute_shift(self, state: State, rows: Rows) -> Array:
        xp = namespace(log_ratio := state.values[LOG_HAZARD_RATIO.name])
        own, mean = (
            xp.log1p(w * xp.expm1(log_ratio))
            for w in (rows.background_weights[..., 1], self.mean_weight)
        )
        return (own - mean) / state.shapes["slope"]

    def shift_predictor(self, state: State, eta: Array, rows: Rows) -> Array:
        return eta + self._compute_shift(state, rows)

    def compute_tails(self, state: State, eta: Array, rows: Rows) -> Pair:
        return self.link.log_tails(self.shift_predictor(state, eta, rows), **state.shapes)

    def invert(self, state: State, rows: Rows, level: np.ndarray) -> np.ndarray:
        return self.link.quantile(level, **state.shapes) - self._compute_shift(state, rows)


def add_hazard_covariate(curve: Curve, design: Design) -> Curve:
    mean = HazardCovariateMean(
        curve.link, float(design.patterns.background_weights[design.pattern, 1].mean())
    )
    curve = replace(
        curve, mean=mean, asymptotes=replace(curve.asymptotes, is_linear_in_hazard=True)
    )
    return curve.with_parameters({LOG_HAZARD_RATIO.name: LOG_HAZARD_RATIO})
