"""A litter's likelihood, with its three effects integrated out, and new litters.

The effect on weight is integrated exactly. That leaves a normal distribution of the other two,
which adaptive Gauss-Hermite quadrature integrates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.likelihood.responses.bivariate_distributions import LOG_2PI
from bayes_links.likelihood.responses.counts import log_choose
from bayes_links.likelihood.teratology.curves import (
    CORRELATIONS,
    COUNT_ENDPOINTS,
    ParameterValues,
    compute_log_odds,
    compute_weight_curve,
    correlate_effects,
)
from bayes_links.numerics.quadrature import build_hermite_rule, expand_leading

QUADRATURE_ORDER, NEWTON_STEPS = 7, 2
MIN_ROUNDED_LOGLIK = -50.0
"""Of a litter's counts. Below it, single precision can err by 0.001 or more."""


def centre_sizes(design: TeratologyDesign, live: Array) -> Array:
    """Each litter's live fetuses, less those of an average fetus at its dose. The deaths that a
    dose causes then stay part of its effect on weight."""
    membership = np.eye(len(design.doses))[design.dose_index]
    means = (live**2 @ membership) / namespace(live).maximum(live @ membership, 1)
    return live - means[..., design.dose_index]


@dataclass(frozen=True)
class LitterSettings:
    """What is known of some litters before their outcomes."""

    doses: np.ndarray
    dose_index: np.ndarray
    implants: np.ndarray
    centred_size: np.ndarray
    top_dose: float

    @classmethod
    def from_design(cls, design: TeratologyDesign, top_dose: float) -> Self:
        sizes = centre_sizes(design, design.implants - design.statistics[:, 0])
        return cls(design.doses, design.dose_index, design.implants, sizes, top_dose)

    def select(self, indices: np.ndarray) -> Self:
        return replace(
            self,
            dose_index=self.dose_index[indices],
            implants=self.implants[indices],
            centred_size=self.centred_size[indices],
        )

    def compute_log_odds(self, values: ParameterValues) -> list[Array]:
        return [
            compute_log_odds(values, name, self.doses)[..., self.dose_index]
            for name in COUNT_ENDPOINTS
        ]

    def compute_weight_moments(self, values: ParameterValues) -> tuple[Array, Array, Array]:
        """In the data's units: a typical litter's mean, and the SDs between litters and within."""
        mean, factor = (
            values["weight_mean"] * x[..., self.dose_index]
            for x in compute_weight_curve(values, self.doses, self.top_dose)
        )
        mean = mean + values["weight_mean"] * values["weight_per_fetus"] * self.centred_size
        return mean, factor * values["weight_sd"], factor * values["weight_sigma"]


def compute_litter_loglik(
    values: ParameterValues,
    litters: LitterSettings,
    statistics: Sequence[Array],
    dtype: type[np.floating] | None = None,
) -> Array:
    """`dtype` is that of the quadrature, for NumPy arrays. The result is NaN where that
    precision is too low."""
    dead, malformed, examined, weighed, mean_weight, squares, products, malformation_squares = (
        statistics
    )
    xp, etas = namespace(values["death_sd"]), litters.compute_log_odds(values)
    sds, total = (values["death_sd"], values["malformation_sd"]), 0.0
    variances, covariance = [1.0, 1.0], values[CORRELATIONS[0]]
    if "weight_mean" in values:
        mean, between, within = litters.compute_weight_moments(values)
        shift = values["weight_mean"] * values["weight_if_malformed"]
        scatter = squares - 2 * shift * products + shift**2 * malformation_squares
        precision, residual = (
            weighed / (spread := within**2 + weighed * between**2),
            mean_weight - mean,
        )
        total = (
            -(
                weighed * LOG_2PI
                + 2 * (weighed - 1) * xp.log(within)
                + xp.log(spread)
                + precision * residual**2
                + scatter / within**2
            )
            / 2
        )
        loadings = [values[name] * between for name in CORRELATIONS[1:]]
        etas = [
            eta + sd * loading * precision * residual
            for eta, sd, loading in zip(etas, sds, loadings, strict=True)
        ]
        variances = [1 - loading**2 * precision for loading in loadings]
        covariance = covariance - loadings[0] * loadings[1] * precision
    cross = covariance / (root := xp.sqrt(variances[0]))
    factor = sds[0] * root, sds[1] * cross, sds[1] * xp.sqrt(variances[1] - cross**2)
    events, trials = (dead, malformed), (litters.implants, examined)
    constant = sum(log_choose(k, n - k) for k, n in zip(events, trials, strict=True))
    nodes, weights = build_hermite_rule(QUADRATURE_ORDER, 1)
    arguments = [etas, factor, events, trials, (nodes[0], np.log(weights))]
    if not dtype:
        return total + constant + _integrate_counts(*arguments)
    counts_loglik = constant + _integrate_counts(
        *([np.asarray(x, dtype) for x in group] for group in arguments)
    )
    return np.where(counts_loglik > MIN_ROUNDED_LOGLIK, total + counts_loglik, np.nan)


def _integrate_counts(
    etas: Sequence[Array],
    factor: Sequence[Array],
    events: Sequence[Array],
    trials: Sequence[Array],
    rule: Sequence[np.ndarray],
) -> Array:
    """The log odds are `etas` plus a * x and b * x + c * y, for standard normal x and y. `rule`
    holds the nodes and the logs of their weights."""
    xp, known, (a, b, c) = namespace(*etas), namespace(*events), factor
    # The first step is from the empirical log odds, and each later one from the last mode.
    risks = [(k + 0.5) / (n + 1) for k, n in zip(events, trials, strict=True)]
    shifts = [known.log(p / (1 - p)) - eta for p, eta in zip(risks, etas, strict=True)]
    for step in range(NEWTON_STEPS + 1):
        if step:
            risks = [
                1 / (1 + xp.exp(-eta - shift)) for eta, shift in zip(etas, shifts, strict=True)
            ]
        w = [n * p * (1 - p) for n, p in zip(trials, risks, strict=True)]
        g = [events[j] - trials[j] * risks[j] + w[j] * shifts[j] for j in (0, 1)]
        y_precision = 1 + c * c * w[1]
        x_precision, slope = (
            1 + a * a * w[0] + b * b * w[1] / y_precision,
            -b * c * w[1] / y_precision,
        )
        x = (a * g[0] + b * g[1] / y_precision) / x_precision
        y_intercept = c * g[1] / y_precision
        shifts = [a * x, b * x + c * (y_intercept + slope * x)]
    nodes, weights = (expand_leading(own, x) for own in rule)
    x = x + nodes / xp.sqrt(x_precision)
    first, y = etas[0] + a * x, y_intercept + slope * x
    second, y_step = etas[1] + b * x + c * y, nodes / xp.sqrt(y_precision)
    # The terms that depend on both nodes are kept few, since they take most of the time.
    outer = (
        events[0] * first
        - trials[0] * xp.log(1 + xp.exp(first))
        + events[1] * second
        - (x * x + y * y) / 2
        + weights
    )
    inner = events[1] * c * y_step - y_step**2 / 2 + weights
    odds, odds_step, total = xp.exp(second), xp.exp(c * y_step), 0.0
    middle = QUADRATURE_ORDER // 2
    # Subtracting the exponent at the middle node avoids underflow.
    reference = outer[middle] - trials[1] * xp.log(1 + odds[middle])
    reference = xp.constant(xp.where(xp.isfinite(reference), reference, 0.0))
    outer = outer - reference
    for i in range(QUADRATURE_ORDER):
        exponent = inner - y[i] * y_step - trials[1] * xp.log(1 + odds[i] * odds_step) + outer[i]
        total = total + xp.exp(exponent).sum(axis=0)
    return xp.log(total / xp.sqrt(x_precision * y_precision)) + reference


def draw_litters(
    values: ParameterValues, design: TeratologyDesign, top_dose: float, rng: np.random.Generator
) -> np.ndarray:
    """(..., litter, statistic), with every live fetus examined and weighed."""
    litters = LitterSettings.from_design(design, top_dose)
    etas = litters.compute_log_odds(values)
    z = correlate_effects(values, list(rng.standard_normal((3, *etas[0].shape))))
    dead = rng.binomial(
        implants := design.implants.astype(int), expit(etas[0] + values["death_sd"] * z[0])
    )
    malformed = rng.binomial(
        live := implants - dead, expit(etas[1] + values["malformation_sd"] * z[1])
    )
    columns = [0.0 * live] * 5
    if design.has_weights:
        mean, between, within = replace(
            litters, centred_size=centre_sizes(design, 1.0 * live)
        ).compute_weight_moments(values)
        divisor = np.maximum(live, 1)
        squares = malformed * (live - malformed) / divisor
        along = values["weight_mean"] * values["weight_if_malformed"] * np.sqrt(
            squares
        ) + rng.normal(0, within)
        rest = 2 * within**2 * rng.gamma((divisor - 1 - (squares > 0)) / 2)
        mean_weight = (live > 0) * rng.normal(mean + between * z[2], within / np.sqrt(divisor))
        columns = [
            live,
            mean_weight,
            rest + (squares > 0) * along**2,
            along * np.sqrt(squares),
            squares,
        ]
    return np.stack([dead, malformed, live, *columns], axis=-1)
