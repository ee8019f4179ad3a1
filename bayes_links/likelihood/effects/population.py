"""The mean curve of a population: the net risk averaged over the group effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayes_links.arrays import ignore_float_errors, namespace, numpy_ops
from bayes_links.arrays.aliases import Array
from bayes_links.design.rows import Rows
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.terms import GroupEffects
from bayes_links.likelihood.mean_curve import MeanCurve
from bayes_links.likelihood.predictor import State
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.blocks import BLOCK_SIZE, split_into_slices
from bayes_links.numerics.quadrature import build_piecewise_rule, expand_leading

LINK_BREAKS = np.array([-9.0, -4.0, -1.7, 0.0, 1.7, 4.0, 9.0])
"""In standardised units: the ends of pieces on which a low-order polynomial fits a sigmoid."""
NORMAL_BREAKS = np.array([-9.0, -4.5, -2.0, 0.0, 2.0, 4.5, 9.0])
"""The same for the normal density, which beyond 9 is below 1e-18."""
POPULATION_ORDER = 6
"""Nodes on each piece, which give a mean risk to about 1e-7."""
MIN_RELATIVE_SD = 1e-6
"""The floor on a positive SD over the link's scale in `invert`, whose derivatives divide by the
SD."""
LOGIT_ATTENUATION = 0.346
"""Averaging over an SD s divides a logistic slope by about sqrt(1 + 0.346 s^2) (Zeger 1988)."""


def build_normal_rule(
    link: Link, state: State, etas: Sequence[Array], sd: Array, order: int
) -> Pair:
    """Nodes and weights, on a new first axis, for a mean over the lines `etas` + sd z with z
    standard normal."""
    xp, eta = namespace(*etas, sd), sum(etas[1:], etas[0]) / len(etas)
    distances = [state.location + state.scale * expand_leading(LINK_BREAKS, eta) - eta]
    distances += [(kink - line)[None] for kink in link.list_kinks(**state.shapes) for line in etas]
    breaks = [xp.clip(distance / xp.maximum(sd, 1e-9), -9.0, 9.0) for distance in distances]
    breaks.append(xp.zeros_like(eta) + expand_leading(NORMAL_BREAKS, eta))
    z, weights = build_piecewise_rule(xp, breaks, order)
    return z, weights * xp.exp(-z * z / 2) / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class PopulationMean(MeanCurve):
    effects: GroupEffects

    def average(
        self, state: State, eta: np.ndarray, rows: Rows, f: Callable[[Pair], list[np.ndarray]]
    ) -> np.ndarray:
        """The means of `f(net tails)` over the groups."""
        eta, sd = np.broadcast_arrays(eta, self.effects.compute_sd(state, rows))
        z, weights = build_normal_rule(self.link, state, [eta], sd, POPULATION_ORDER)
        total = 0.0
        for part in split_into_slices(len(z), 4 * BLOCK_SIZE // eta.size):
            tails = self.link.log_tails(eta + sd * z[part], **state.shapes)
            total = total + np.array([(value * weights[part]).sum(axis=0) for value in f(tails)])
        return total / weights.sum(axis=0)

    @ignore_float_errors()
    def compute_tails(self, state: State, eta: Array, rows: Rows) -> Pair:
        log_p, log_q = np.log(self.average(state, eta, rows, lambda tails: list(np.exp(tails))))
        return log_p, log_q

    @ignore_float_errors()
    def invert(self, state: State, rows: Rows, level: np.ndarray) -> np.ndarray:
        sd, target = self.effects.compute_sd(state, rows), np.log(level / (1 - level))
        floored_sd = np.maximum(sd, MIN_RELATIVE_SD * state.scale)

        def apply_halley_step(eta: np.ndarray) -> np.ndarray:
            log_odds, slope, curvature = self._differentiate_log_odds(state, eta, floored_sd)
            step = np.nan_to_num((target - log_odds) / slope)
            step /= 1 + np.clip(np.nan_to_num(step * curvature / (2 * slope)), -0.5, 0.5)
            max_step = 2 * (state.scale + sd) + np.abs(eta - state.location)
            return eta + np.clip(step, -max_step, max_step)

        attenuation = np.sqrt(1 + LOGIT_ATTENUATION * (sd / state.scale) ** 2)
        start = self.link.quantile(level, **state.shapes) + state.scale * target * (attenuation - 1)
        # Convergence is cubic, except beside the end of a link's support.
        root = numpy_ops.iterate(
            apply_halley_step, start, tolerance=1e-6 if self.link.bounded else 1e-4
        )
        return np.where(sd > 0, root, start)

    def _differentiate_log_odds(
        self, state: State, eta: np.ndarray, sd: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The population's log odds and two derivatives in `eta`. By Stein's identity these are
        means against Hermite polynomials, on the same nodes."""
        eta, sd = np.broadcast_arrays(eta, sd)
        z, weights = build_normal_rule(self.link, state, [eta], sd, POPULATION_ORDER)
        weights /= weights.sum(axis=0)
        tails = np.exp(self.link.log_tails(eta + sd * z, **state.shapes))
        p, q = np.einsum("tn...,n...->t...", tails, weights)
        moments = np.where(p < q, tails[0] - p, q - tails[1]) * weights * z
        first, second = moments.sum(axis=0) / sd, (moments * z).sum(axis=0) / sd**2
        slope = first / (p * q)
        return np.log(p / q), slope, second / (p * q) + slope**2 * (p - q)


@ignore_float_errors()
def compute_variance_share(
    curve: Curve, effects: GroupEffects, points: np.ndarray, rows: Rows
) -> np.ndarray:
    """Var(p) / (Var(p) + E[p (1 - p)]), with p a group's risk, background included."""
    state = curve.decode(points)

    def compute_moments(net: Pair) -> list[np.ndarray]:
        p, q = np.exp(curve.asymptotes.apply(state, rows, net))
        return [p, q, p * q]

    eta = curve.predictor.evaluate(state, rows)
    p, q, within = PopulationMean(curve.link, effects).average(state, eta, rows, compute_moments)
    return np.where(rows.control | (p * q == 0), 0.0, np.maximum(1 - within / (p * q), 0.0))
