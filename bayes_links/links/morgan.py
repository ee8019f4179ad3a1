"""Morgan's (1985) cubic logistic: logit F = eta + kappa eta^3, increasing for kappa >= 0.

With eta = beta (x - mu), Morgan's gamma is kappa beta^3.
"""

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link
from bayes_links.numerics.stable import MAX_SERIES_ARGUMENT, log_logistic_density, logit
from bayes_links.parameters import Parameter, Scale


def _log_density(xp: Namespace, eta: Array, kappa: Array) -> Array:
    bend = kappa * eta * eta
    return log_logistic_density(xp, eta * (1 + bend)) + xp.log1p(3 * bend)


def _inverse(xp: Namespace, p: Array, kappa: Array) -> Array:
    x = logit(xp, p)
    z = kappa * x * x
    root = xp.sqrt(3 * xp.where(z < MAX_SERIES_ARGUMENT, 1.0, kappa))
    cardano = 2 / root * xp.sinh(xp.arcsinh(1.5 * x * root) / 3)
    return xp.where(z < MAX_SERIES_ARGUMENT, x * (1 + z * (-1 + z * (3 - 12 * z))), cardano)


# A kappa of 0.05 already shortens the tails as much as the probit does.
SCALE = Scale("asinh(20*{})", lambda xp, x: xp.arcsinh(20 * x), lambda xp, s: xp.sinh(s) / 20)

MORGAN_CUBIC = Link(
    "morgan_cubic",
    lambda xp, eta, kappa: xp.logistic_tails(eta * (1 + kappa * eta * eta)),
    _log_density,
    _inverse,
    (Parameter("kappa", 0.0, (0.0, 100.0), 1.75, SCALE, (0.0, np.inf)),),
)
