"""Guerrero and Johnson (1982): eta is the Box-Cox transform of the odds; 0 is the logit."""

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link
from bayes_links.numerics.stable import (
    expm1_over,
    invert_positive,
    log1p_over,
    log_logistic_density,
    logit,
)
from bayes_links.parameters import Parameter


def _log_density(xp: Namespace, eta: Array, lam: Array) -> Array:
    log_odds = log1p_over(xp, lam, eta)
    return log_logistic_density(xp, log_odds) - lam * log_odds


GUERRERO_JOHNSON = Link(
    "guerrero_johnson",
    lambda xp, eta, lam: xp.logistic_tails(log1p_over(xp, lam, eta)),
    _log_density,
    lambda xp, p, lam: expm1_over(xp, lam, logit(xp, p)),
    (Parameter("lambda", 0.0, (-1.0, 1.0), 0.3),),
    support=lambda xp, lam: (-invert_positive(xp, lam), invert_positive(xp, -lam)),
)
