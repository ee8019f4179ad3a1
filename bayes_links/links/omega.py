"""The omega distribution of quantit analysis (Copenhaver and Mielke 1977).

eta is the integral of 1 / (1 - |2z - 1|^(nu + 1)) from 1/2 to F. nu = 0 is the Laplace
distribution, nu = 1 gives expit(4 eta), and nu -> infinity is the uniform.

The formulas use k = nu + 1 and the depth into the outer tail, s = -log(1 - |2F - 1|).
"""

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import LOG2, assemble_tails, split_sign
from bayes_links.parameters import LOG1P, Parameter

TERMS = np.arange(36.0)
"""Both series are in an argument of at most 1/2."""


def _powers(xp: Namespace, s: Array, k: Array) -> tuple[Array, Array, Array]:
    """u = |2F - 1|, w = u^k and log(1 - w)."""
    log_w = k * xp.log1mexp(-xp.where(s > 0, xp.where(s > 45, 45.0, s), 1e-100))
    # Beyond s = 45, 1 - w is k exp(-s) to rounding.
    log_v = xp.log1mexp(log_w) - xp.where(s > 45, s - 45, 0.0)
    return -xp.expm1(-s), xp.where(s > 0, xp.exp(log_w), 0.0), xp.where(s > 0, log_v, 0.0)


def _series(xp: Namespace, k: Array) -> tuple[Array, Array]:
    """The coefficients of the integral in w near the centre, and in 1 - w in the tail."""
    a, n = 1 / k[..., None], TERMS[1:]
    tail = [np.euler_gamma + xp.digamma(a), xp.cumprod(1 - a / n) / n]
    return a / (a + TERMS), -xp.concatenate(tail, axis=-1)


def _integral(xp: Namespace, s: Array, k: Array, centre: Array, tail: Array) -> Pair:
    """2 |eta| at depth s, the incomplete beta function B(w; 1/k, 0) / k, and log(1 - w)."""
    u, w, log_v = _powers(xp, s, k)
    inner = u * xp.polyval(centre, xp.where(w < 0.5, w, 0.5))
    outer = (xp.polyval(tail, xp.where(w < 0.5, 0.5, 1 - w)) - log_v) / k
    return xp.where(w < 0.5, inner, outer), log_v


def _depth(xp: Namespace, t: Array, k: Array) -> Array:
    series = _series(xp, k)

    def step(s: Array) -> Array:
        value, log_v = _integral(xp, s, k, *series)
        return (2 * t - value) * xp.exp(s + log_v)

    # The integral is concave in s for k > 1 and convex for k < 1, so Newton's method converges
    # from the nearer of its two asymptotes without overshooting.
    far = 2 * t * k + xp.log(k) + np.euler_gamma + xp.digamma(1 / k)
    return xp.newton(step, xp.where(k > 1, xp.maximum(2 * t, far), xp.minimum(2 * t, far)))


def _tails(xp: Namespace, eta: Array, nu: Array) -> Pair:
    upper, t = split_sign(xp, eta)
    return assemble_tails(xp, upper, -_depth(xp, t, nu + 1) - LOG2)


def _log_density(xp: Namespace, tails: Pair, nu: Array) -> Array:
    return _powers(xp, -xp.minimum(*tails) - LOG2, nu + 1)[2]


def _inverse(xp: Namespace, p: Array, nu: Array) -> Array:
    upper = p >= 0.5
    s = -xp.log(2 * xp.where(upper, 1 - p, p))
    t = _integral(xp, s, nu + 1, *_series(xp, nu + 1))[0] / 2
    return xp.where(upper, t, -t)


# Below nu = -0.96 the tail series loses its accuracy.
NU = Parameter("nu", 1.0, (-0.9, 200.0), 1.0, LOG1P, (-0.96, np.inf))
OMEGA = Link("omega", _tails, _log_density, _inverse, (NU,), density_of_tails=True, is_costly=True)
