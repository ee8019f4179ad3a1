"""The logistic and probit curves, whose risk itself is a link of a + b * dose.

The intercept sets both the background and the shape of the extra risk, so the link takes the
background as its shape.
"""

from dataclasses import replace

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.likelihood.asymptotes import BACKGROUND
from bayes_links.likelihood.curves.base import MonotoneCurve
from bayes_links.links.base import Link, Pair
from bayes_links.parameters import Scale

MIN_INTERCEPT = -18.0
"""EPA's bound."""


def build_shifted_curve(name: str, base: Link) -> MonotoneCurve:
    def compute_tails(xp: Namespace, eta: Array, background: Array) -> Pair:
        shifted = base.inverse(xp, background) + xp.exp(xp.minimum(eta, 30.0))
        log_q = xp.minimum(base.tails(xp, shifted)[1] - xp.log1p(-background), -1e-300)
        return xp.log1mexp(log_q), log_q

    def compute_log_density(xp: Namespace, eta: Array, background: Array) -> Array:
        return (
            base.log_pdf(base.inverse(xp, background) + xp.exp(eta)) + eta - xp.log1p(-background)
        )

    def invert(xp: Namespace, p: Array, background: Array) -> Array:
        return xp.log(
            base.inverse(xp, background + p * (1 - background)) - base.inverse(xp, background)
        )

    scale = Scale(
        f"{base.name}({{}})",
        lambda _, p: base.inverse(namespace(p), p),
        lambda xp, a: xp.exp(base.tails(namespace(a), a)[0]),
    )
    limits = float(base.cdf(MIN_INTERCEPT)), BACKGROUND.range[1]
    background = replace(BACKGROUND, null=limits[0], range=limits, scale=scale)
    return MonotoneCurve(Link(name, compute_tails, compute_log_density, invert, (background,)))
