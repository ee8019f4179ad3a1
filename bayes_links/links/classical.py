"""The links without shapes: logit, probit, complementary log-log, log-log and cauchit."""

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import assemble_tails, hazard_tails, logit, split_sign

LOGIT = Link(
    "logit",
    lambda xp, eta: xp.logistic_tails(eta),
    lambda xp, tails: tails[0] + tails[1],
    logit,
    log_concave=True,
    density_of_tails=True,
)


def _probit_tails(xp: Namespace, eta: Array) -> Pair:
    upper, t = split_sign(xp, eta)
    return assemble_tails(xp, upper, xp.log(xp.erfcx(t / np.sqrt(2.0)) / 2) - t * t / 2)


PROBIT = Link(
    "probit",
    _probit_tails,
    lambda xp, eta: -(eta * eta + np.log(2 * np.pi)) / 2,
    lambda xp, p: xp.ndtri(p),
    log_concave=True,
)

CLOGLOG = Link(
    "cloglog",
    lambda xp, eta: hazard_tails(xp, xp.exp(eta), eta),
    lambda xp, eta: eta - xp.exp(eta),
    lambda xp, p: xp.log(-xp.log1p(-p)),
    log_concave=True,
)

LOGLOG = Link(
    "loglog",
    lambda xp, eta: CLOGLOG.tails(xp, -eta)[::-1],
    lambda xp, eta: CLOGLOG.log_density(xp, -eta),
    lambda xp, p: -xp.log(-xp.log(p)),
    log_concave=True,
)


def _cauchit_tails(xp: Namespace, eta: Array) -> Pair:
    upper, t = split_sign(xp, eta)
    return assemble_tails(xp, upper, xp.log(xp.arctan2(xp.asarray(1.0), t) / np.pi))


def _cauchit_inverse(xp: Namespace, p: Array) -> Array:
    return xp.where(p < 0.5, -1 / xp.tan(np.pi * p), 1 / xp.tan(np.pi * (1 - p)))


CAUCHIT = Link(
    "cauchit",
    _cauchit_tails,
    lambda xp, eta: -xp.log1p(eta * eta) - np.log(np.pi),
    _cauchit_inverse,
)
