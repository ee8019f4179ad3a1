"""The two families of Aranda-Ordaz (1981).

Symmetric: logit F = (2 / lambda) atanh(lambda eta / 2). It is even in lambda; 0 is the logit and
1 is the straight line. Asymmetric: F = 1 - (1 + lambda exp(eta))^(-1 / lambda); 1 is the logit and
0 the complementary log-log.
"""

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import (
    arctanh_over,
    expm1_over,
    hazard_tails,
    invert_positive,
    log1p_over,
    log_logistic_density,
    logit,
    tanh_over,
)
from bayes_links.parameters import ASINH, Parameter


def _symmetric_log_density(xp: Namespace, eta: Array, lam: Array) -> Array:
    half = lam / 2
    return log_logistic_density(xp, arctanh_over(xp, half, eta)) - xp.log1p(-((half * eta) ** 2))


SYMMETRIC = Link(
    "aranda_ordaz_symmetric",
    lambda xp, eta, lam: xp.logistic_tails(arctanh_over(xp, lam / 2, eta)),
    _symmetric_log_density,
    lambda xp, p, lam: tanh_over(xp, lam / 2, logit(xp, p)),
    (Parameter("lambda", 0.0, (0.0, 2.0), 0.5),),
    support=lambda xp, lam: (-2 * invert_positive(xp, abs(lam)), 2 * invert_positive(xp, abs(lam))),
)


def _hazard(xp: Namespace, eta: Array, lam: Array) -> Array:
    # exp(eta) would overflow where the hazard is merely linear in eta.
    linear = (eta > 200) & (lam > 0)
    hazard = log1p_over(xp, lam, xp.exp(xp.where(linear, 200.0, eta)))
    return hazard + xp.where(linear, (eta - 200) / xp.where(linear, lam, 1.0), 0.0)


def _asymmetric_inverse(xp: Namespace, p: Array, lam: Array) -> Array:
    hazard = -xp.log1p(-p)
    return xp.where(lam > 0, lam, 0.0) * hazard + xp.log(
        expm1_over(xp, xp.where(lam > 0, -lam, lam), hazard)
    )


def _asymmetric_support(xp: Namespace, lam: Array) -> Pair:
    return -np.inf, xp.log(invert_positive(xp, -lam))


ASYMMETRIC = Link(
    "aranda_ordaz_asymmetric",
    lambda xp, eta, lam: hazard_tails(xp, _hazard(xp, eta, lam), eta),
    lambda xp, eta, lam: eta - (1 + lam) * _hazard(xp, eta, lam),
    _asymmetric_inverse,
    (Parameter("lambda", 1.0, (-1.0, 50.0), 0.7, ASINH),),
    support=_asymmetric_support,
)
