"""Prentice (1976): F = I(expit(eta); m1, m2), the law of the logit of a beta variable.

m1 = m2 = 1 is the logit. After rescaling, m1 = 1 with m2 -> infinity is the complementary log-log,
its mirror image is the log-log, and m1, m2 -> infinity is the probit.
"""

from functools import partial

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import LOG2, hazard_tails
from bayes_links.parameters import LOG, Parameter

M1, M2 = (Parameter(name, 1.0, (0.005, 1e4), 1.0, LOG, (0.0, np.inf)) for name in ("m1", "m2"))
CORNER_OFFSETS = (-4.0, 4.0)


def _log_density(xp: Namespace, eta: Array, m1: Array, m2: Array) -> Array:
    log_x, log_y = xp.logistic_tails(eta)
    return m1 * log_x + m2 * log_y - xp.betaln(m1, m2)


def _log_far_tail(xp: Namespace, eta: Array, a: Array, b: Array) -> Array:
    """log I by its continued fraction, which converges at once far from the mean."""
    x = xp.exp(xp.logistic_tails(eta)[0])
    fraction = 1.0
    for m in (3, 2, 1, 0):
        even = (m + 1) * (b - m - 1) / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = (a + m) * (a + b + m) / ((a + 2 * m) * (a + 2 * m + 1))
        fraction = 1 - odd * x / (1 + even * x / fraction)
    return _log_density(xp, eta, a, b) - xp.log(a * fraction)


def _tails(xp: Namespace, eta: Array, m1: Array, m2: Array) -> Pair:
    return _compute_tails(xp, eta, m1, m2, xp.betaln(m1, m2))


def _compute_tails(xp: Namespace, eta: Array, m1: Array, m2: Array, log_beta: Array) -> Pair:
    # Reflect so that the tail computed directly is the one away from the mean.
    upper = eta > xp.log((m1 + 1) / (m2 + 1))
    t, a, b = xp.where(upper, -eta, eta), xp.where(upper, m2, m1), xp.where(upper, m1, m2)
    log_x, log_y = xp.logistic_tails(t)
    far = (t < -200) | (a * log_x + b * log_y - log_beta < -200)
    x = xp.where(far, a / (a + b + 1), xp.exp(log_x))
    outer = xp.patch(
        far, xp.log(xp.betainc(a, b, x)), partial(_log_far_tail, xp), xp.where(far, t, -300.0), a, b
    )
    inner = xp.log1mexp(outer)
    return xp.where(upper, inner, outer), xp.where(upper, outer, inner)


def _trigamma(x: Array) -> Array:
    """Within 1e-4, which is enough to set a scale."""
    y = x + 2
    return 1 / x**2 + 1 / (x + 1) ** 2 + 1 / y + 1 / (2 * y**2) + 1 / (6 * y**3) - 1 / (30 * y**5)


def _standard(xp: Namespace, m1: Array, m2: Array) -> Pair:
    """Match the logistic's mean and variance, since the quantiles have no closed form."""
    variance = _trigamma(m1) + _trigamma(m2)
    return xp.digamma(m1) - xp.digamma(m2), xp.sqrt(3 * variance) / np.pi


def _inverse(xp: Namespace, p: Array, m1: Array, m2: Array) -> Array:
    def step(t: Array, log_p: Array, a: Array, b: Array, log_beta: Array) -> Array:
        log_cdf, (log_x, log_y) = _compute_tails(xp, t, a, b, log_beta)[0], xp.logistic_tails(t)
        return (log_p - log_cdf) * xp.exp(log_cdf - (a * log_x + b * log_y - log_beta))

    # log F is concave, so after the first step Newton's method climbs steadily to the root.
    upper = p > 0.5
    a, b = xp.where(upper, m2, m1), xp.where(upper, m1, m2)
    (location, scale), log_beta = _standard(xp, m1, m2), xp.betaln(m1, m2)
    log_p = xp.log(xp.where(upper, 1 - p, p))
    # The lower tail's asymptote lies below the root, and is close to it far out.
    start = xp.maximum(
        (log_p + xp.log(a) + log_beta) / a,
        xp.where(upper, -location, location) + scale * (log_p + LOG2),
    )
    t = xp.newton(step, start, log_p, a, b, log_beta)
    return xp.where(upper, -t, t)


def _compute_corners(xp: Namespace, m1: Array, m2: Array) -> list[Array]:
    """A small shape makes its tail long, and leaves the bend between the tails about 1 wide."""
    centre = xp.log((m1 + 1) / (m2 + 1))
    return [centre + offset for offset in CORNER_OFFSETS]


PRENTICE = Link(
    "prentice",
    _tails,
    _log_density,
    _inverse,
    (M1, M2),
    standard=_standard,
    is_costly=True,
    corners=_compute_corners,
)


def _m2_tails(xp: Namespace, eta: Array, m: Array) -> Pair:
    return hazard_tails(xp, -m * xp.logistic_tails(eta)[1], eta + xp.log(m))


def _m1_from_log(xp: Namespace, log_p: Array, m: Array) -> Array:
    return log_p / m - xp.log1mexp(log_p / m)


PRENTICE_M1 = Link(
    "prentice_m1",
    lambda xp, eta, m: _m2_tails(xp, -eta, m)[::-1],
    lambda xp, eta, m: _log_density(xp, eta, m, xp.asarray(1.0)),
    lambda xp, p, m: _m1_from_log(xp, xp.log(p), m),
    (M1,),
    corners=lambda xp, m: _compute_corners(xp, m, 1.0),
)

PRENTICE_M2 = Link(
    "prentice_m2",
    _m2_tails,
    lambda xp, eta, m: _log_density(xp, eta, xp.asarray(1.0), m),
    lambda xp, p, m: -_m1_from_log(xp, xp.log1p(-p), m),
    (M2,),
    corners=lambda xp, m: _compute_corners(xp, 1.0, m),
)
