"""The multistage curve, whose cumulative hazard is a polynomial with non-negative coefficients.

With x = exp(eta), which is 1 at the BMD10, the hazard is that of the reference risk times a
weighted mean of x, x^2, and so on. `share_k` is the weight of the powers from k up, over that of
the powers from k - 1 up.
"""

from collections.abc import Sequence

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.likelihood.curves.base import REFERENCE_RISK, MonotoneCurve
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import hazard_tails
from bayes_links.parameters import Parameter

REFERENCE_HAZARD = float(-np.log1p(-REFERENCE_RISK))


def _compute_log_hazard(xp: Namespace, eta: Array, shares: Sequence[Array]) -> Pair:
    """And its derivative."""
    x, value, derivative = xp.exp(xp.clip(eta, -100.0, 30.0)), 1.0, 0.0
    for share in reversed(shares):
        value, derivative = 1 - share + share * x * value, share * x * (value + derivative)
    return np.log(REFERENCE_HAZARD) + xp.minimum(eta, 30.0) + xp.log(value), 1 + derivative / value


def _compute_tails(xp: Namespace, eta: Array, *shares: Array) -> Pair:
    log_hazard = _compute_log_hazard(xp, eta, shares)[0]
    return hazard_tails(xp, xp.exp(log_hazard), log_hazard)


def _compute_log_density(xp: Namespace, eta: Array, *shares: Array) -> Array:
    log_hazard, derivative = _compute_log_hazard(xp, eta, shares)
    return log_hazard - xp.exp(log_hazard) + xp.log(derivative)


def _invert(xp: Namespace, p: Array, *shares: Array) -> Array:
    hazard = -xp.log1p(-p)
    relative = hazard / REFERENCE_HAZARD
    if len(shares) == 1:
        linear = 1 - shares[0]
        return xp.log(2 * relative / (linear + xp.sqrt(linear**2 + 4 * shares[0] * relative)))

    def compute_step(eta: Array, log_target: Array, *shares: Array) -> Array:
        log_hazard, derivative = _compute_log_hazard(xp, eta, shares)
        return (log_target - log_hazard) / derivative

    # The log hazard is convex in eta, so Newton's method converges from any start.
    return xp.newton(compute_step, xp.log(relative) + 0 * sum(shares), xp.log(hazard), *shares)


def build_multistage(degree: int) -> MonotoneCurve:
    shares = tuple(
        Parameter(f"share_{k}", 0.5, (0.0, 1.0), 0.5, domain=(0.0, 1.0))
        for k in range(2, degree + 1)
    )
    name = "multistage" if degree == 2 else f"multistage_{degree}"
    # One location and scale suit every shape, between those of a linear and a quadratic hazard.
    link = Link(
        name,
        _compute_tails,
        _compute_log_density,
        _invert,
        shares,
        standard=lambda xp, *shares: (1.3 + 0 * shares[0], 0.5 + 0 * shares[0]),
    )
    return MonotoneCurve(link)
