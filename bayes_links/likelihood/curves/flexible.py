"""A curve for two populations, which can pause between a first and a second rise.

A `fraction` of the animals follows a log-logistic curve. The others follow one with the same slope,
at doses exp(`separation`) times as high.
"""

from dataclasses import replace

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.likelihood.curves.base import MAX_SLOPE, SLOPE, MonotoneCurve
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import log_logistic_density
from bayes_links.parameters import Parameter

FRACTION = Parameter("fraction", 0.2, (0.05, 0.6), 0.1, domain=(0.0, 1.0))
SEPARATION = Parameter("separation", 2.3, (0.0, 6.0), 1.0, domain=(0.0, np.inf))
POPULATION_SLOPE = replace(SLOPE, null=3.0, range=(1.0, MAX_SLOPE), prior_sd=0.5)
"""The priors favour what no single sigmoid can describe: a small, distinct, sensitive group."""


def _mix(xp: Namespace, first: Array, second: Array, fraction: Array) -> Array:
    return xp.logaddexp(xp.log(fraction) + first, xp.log1p(-fraction) + second)


def _compute_tails(
    xp: Namespace, eta: Array, slope: Array, fraction: Array, separation: Array
) -> Pair:
    first, second = xp.logistic_tails(slope * eta), xp.logistic_tails(slope * (eta - separation))
    return _mix(xp, first[0], second[0], fraction), _mix(xp, first[1], second[1], fraction)


def _compute_log_density(
    xp: Namespace, eta: Array, slope: Array, fraction: Array, separation: Array
) -> Array:
    first, second = (log_logistic_density(xp, slope * x) for x in (eta, eta - separation))
    return _mix(xp, first, second, fraction) + xp.log(slope)


def _invert(xp: Namespace, p: Array, slope: Array, fraction: Array, separation: Array) -> Array:
    """The odds t of the first population solve (1 - p) k t^2 + b t - p = 0."""
    log_k = -slope * separation
    k = xp.exp(log_k)
    b = fraction - p + k * (1 - fraction - p)
    total = xp.where(b > 0, b, -b) + xp.sqrt(b * b + 4 * (1 - p) * k * p)
    return xp.where(b > 0, xp.log(2 * p / total), xp.log(total / (2 * (1 - p))) - log_k) / slope


def _standardise(xp: Namespace, slope: Array, fraction: Array, separation: Array) -> Pair:
    """The mean and the SD of the tolerances, the second in the logit's units."""
    between = fraction * (1 - fraction) * separation**2 * 3 / np.pi**2
    return (1 - fraction) * separation, xp.sqrt(1 / slope**2 + between)


FLEXIBLE = MonotoneCurve(
    Link(
        "flexible",
        _compute_tails,
        _compute_log_density,
        _invert,
        (POPULATION_SLOPE, FRACTION, SEPARATION),
        standard=_standardise,
    ),
    prior_weight=3.0,
)
