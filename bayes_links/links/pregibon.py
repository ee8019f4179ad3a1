"""Pregibon (1980): eta = u(F, alpha - delta) - u(1 - F, alpha + delta), u the Box-Cox transform.

alpha sets the weight of the tails and delta their asymmetry; (0, 0) is the logit. A tail whose
power is positive has a finite end.
"""

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.numerics.stable import (
    LOG2,
    assemble_tails,
    expm1_over,
    invert_positive,
    log1p_over,
)
from bayes_links.parameters import Parameter


def _eta(xp: Namespace, log_p: Array, log_q: Array, a: Array, b: Array) -> Array:
    return expm1_over(xp, a, log_p) - expm1_over(xp, b, log_q)


def _tails(xp: Namespace, eta: Array, alpha: Array, delta: Array) -> Pair:
    def step(log_q: Array, t: Array, a: Array, b: Array) -> Array:
        q = xp.exp(log_q)
        log_p = xp.log1p(-q)
        own, other = expm1_over(xp, b, log_q), expm1_over(xp, a, log_p)
        return (other - own - t) / (xp.exp(b * log_q) + (1 + a * other) * q / (1 - q))

    # Reflect the lower half onto the upper, and solve for the log of the outer tail, q.
    half = xp.asarray(-LOG2)
    upper = eta >= _eta(xp, half, half, alpha - delta, alpha + delta)
    signed = xp.where(upper, delta, -delta)
    t, a, b = xp.where(upper, eta, -eta), alpha - signed, alpha + signed
    # Each term alone bounds q from above. Near such an end, either may be the one that matters.
    own = xp.where(t > 0, log1p_over(xp, b, -t), 0.0)
    gap = invert_positive(xp, b) - t
    other = xp.where((gap < 1) & (a * gap < 1), xp.log1mexp(log1p_over(xp, a, -gap)), 0.0)
    start = xp.minimum(xp.minimum(own, other), half)
    return assemble_tails(xp, upper, xp.newton(step, start, t, a, b, ceiling=start))


def _log_density(xp: Namespace, tails: Pair, alpha: Array, delta: Array) -> Array:
    log_p, log_q = tails
    return -xp.logaddexp((alpha - delta - 1) * log_p, (alpha + delta - 1) * log_q)


PREGIBON = Link(
    "pregibon",
    _tails,
    _log_density,
    lambda xp, p, alpha, delta: _eta(xp, xp.log(p), xp.log1p(-p), alpha - delta, alpha + delta),
    (Parameter("alpha", 0.0, (-1.5, 1.5), 0.35), Parameter("delta", 0.0, (-1.0, 1.0), 0.3)),
    density_of_tails=True,
    is_costly=True,
    support=lambda xp, alpha, delta: (
        -invert_positive(xp, alpha - delta),
        invert_positive(xp, alpha + delta),
    ),
)
