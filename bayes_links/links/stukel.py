"""Stukel (1988): logit F = sign(eta) h(|eta|, alpha), with alpha1 above zero and alpha2 below.

h(t, alpha) is (exp(alpha t) - 1) / alpha for a positive alpha, which shortens that tail, and
-log(1 - alpha t) / alpha for a negative one, which lengthens it. Zero is the logit.
"""

from dataclasses import replace

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import (
    expm1_over,
    log1p_over,
    log_logistic_density,
    logit,
    split_sign,
)
from bayes_links.parameters import Parameter


def _transform_tail(xp: Namespace, x: Array, alpha1: Array, alpha2: Array) -> Pair:
    """sign(x) h(|x|, alpha) and the log of its slope. Negating the shapes inverts it."""
    upper, t = split_sign(xp, x)
    short, size = split_sign(xp, xp.where(upper, alpha1, alpha2))
    # Past alpha t = 600 the outer tail is below exp(-1e260), and exp would soon overflow.
    capped = xp.where(size * t > 600, 600 / xp.where(size > 0, size, 1.0), t)
    long = log1p_over(xp, size, t)
    h = xp.where(short, expm1_over(xp, size, capped), long)
    return xp.where(upper, h, -h), size * xp.where(short, capped, -long)


def _log_density(xp: Namespace, eta: Array, alpha1: Array, alpha2: Array) -> Array:
    log_odds, log_slope = _transform_tail(xp, eta, alpha1, alpha2)
    return log_logistic_density(xp, log_odds) + log_slope


STUKEL = Link(
    "stukel",
    lambda xp, eta, alpha1, alpha2: xp.logistic_tails(_transform_tail(xp, eta, alpha1, alpha2)[0]),
    _log_density,
    lambda xp, p, alpha1, alpha2: _transform_tail(xp, logit(xp, p), -alpha1, -alpha2)[0],
    tuple(Parameter(name, 0.0, (-4.0, 4.0), 0.5) for name in ("alpha1", "alpha2")),
)


STUKEL_SYMMETRIC = Link(
    "stukel_symmetric",
    lambda xp, eta, alpha: STUKEL.tails(xp, eta, alpha, alpha),
    lambda xp, eta, alpha: _log_density(xp, eta, alpha, alpha),
    lambda xp, p, alpha: STUKEL.inverse(xp, p, alpha, alpha),
    (replace(STUKEL.shapes[0], name="alpha"),),
)
