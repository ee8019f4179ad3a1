"""Coordinates in which a link's shapes hardly move the fitted risks, for proposals.

The standardised coefficients fix a curve at risks of 20% and 80%. If the data lie far from those,
as rare risks do, the coefficients must follow the shapes along a curved ridge, which no small
mixture fits. These coordinates fix the curve at two risks inside the data.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from bayes_links.arrays import ignore_float_errors
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.priors.joint import Priors

MIN_LOG_ODDS_SHIFT = 1.0
"""Of the middle of the anchors from a risk of 50%. Nearer, the coefficients serve as they are."""
MIN_INFORMATION = 30.0
"""About the log odds. With less, the posterior reaches curves that are far from those anchors."""
MIN_HALF_WIDTH, MAX_LOG_ODDS = 0.3, 9.0
"""Of the anchors, in log odds."""


@dataclass(frozen=True)
class Anchoring:
    """A `Reparameterisation`. It stretches and shifts the standardised predictor, by the shapes."""

    priors: Priors
    curve: Curve
    log_odds: np.ndarray
    """Of the two anchors."""

    @classmethod
    @ignore_float_errors()
    def from_mode(cls, priors: Priors, z: np.ndarray) -> Self | None:
        """For independent counts under a link with free shapes and default coefficients, unless
        their risks at the mode `z` lie around 50%."""
        likelihood, response = priors.likelihood, priors.likelihood.response
        if (
            type(priors) is not Priors
            or likelihood.integrator
            or not isinstance(response, CountResponse)
        ):
            return None
        curve, rows = response.curve, response.patterns
        if (
            not curve.shape_names
            or priors.size < response.layout.coefficient_count
            or curve.predictor.box_cox
            or not curve.predictor.basis.constant.any()
        ):
            return None
        state = curve.decode(priors.evaluate(z)[0])
        (net_p, net_q), tails = (
            curve.compute_net_tails(state, rows),
            curve.compute_tails(state, rows),
        )
        information = zero_nonfinite(
            response.design.totals[1] * np.exp(2 * (net_p + net_q) - sum(tails))
        )
        log_odds = np.clip(net_p - net_q, -MAX_LOG_ODDS, MAX_LOG_ODDS)
        if (
            information.sum() < MIN_INFORMATION
            or abs(centre := np.average(log_odds, weights=information)) < MIN_LOG_ODDS_SHIFT
        ):
            return None
        spread = np.average((log_odds - centre) ** 2, weights=information) ** 0.5
        return cls(priors, curve, centre + max(spread, MIN_HALF_WIDTH) * np.array([-1.0, 1.0]))

    def _compute_map(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shift of the coefficients, and their stretch."""
        state = self.curve.decode(self.priors.evaluate(z)[0])
        t = (
            self.curve.link.quantile(expit(self.log_odds), **state.shapes) - state.location
        ) / state.scale
        stretch = np.diff(t) / np.diff(self.log_odds)
        return (
            t[:, :1] - stretch * self.log_odds[0]
        ) * self.curve.predictor.basis.constant, stretch

    @ignore_float_errors()
    def decode(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (shift, stretch), size = self._compute_map(points), self.priors.size
        return np.hstack([shift + stretch * points[:, :size], points[:, size:]]), size * np.log(
            stretch[:, 0]
        )

    @ignore_float_errors()
    def encode(self, z: np.ndarray) -> np.ndarray:
        (shift, stretch), size = self._compute_map(z), self.priors.size
        return np.hstack([(z[:, :size] - shift) / stretch, z[:, size:]])
