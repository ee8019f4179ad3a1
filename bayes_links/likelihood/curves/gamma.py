"""The gamma (multi-hit) curve: the gamma distribution function of a multiple of the dose."""

import numpy as np
from scipy.special import gammaincinv, gammaln

from bayes_links.arrays import numpy_ops
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.likelihood.curves.base import MAX_SLOPE, REFERENCE_RISK, MonotoneCurve
from bayes_links.links.base import Link, Pair
from bayes_links.parameters import LOG, Parameter

GAMMA_SHAPE = Parameter("shape", 1.0, (0.2, MAX_SLOPE), 0.8, LOG, (0.0, np.inf))
"""With EPA's bounds."""


def _compute_tails(xp: Namespace, eta: Array, shape: Array) -> Pair:
    x = xp.exp(xp.clip(eta, -700.0, 6.0 + xp.log1p(shape / 200)))
    lower = xp.gammainc(shape, x)
    # Each tail is computed directly where the other is too near 1 to give it.
    upper = xp.patch(lower > 0.99, 1 - lower, xp.gammaincc, shape, x)
    is_tiny, series = lower < 1e-200, shape * eta - xp.gammaln(shape + 1)
    return xp.where(is_tiny, series, xp.log(xp.where(is_tiny, 1.0, lower))), xp.log(upper)


def _compute_log_density(xp: Namespace, eta: Array, shape: Array) -> Array:
    return shape * eta - xp.exp(eta) - xp.gammaln(shape)


def _invert(xp: Namespace, p: Array, shape: Array) -> Array:
    eta = xp.constant(xp.log(xp.gammaincinv(shape, p)))
    if xp is numpy_ops:
        return eta
    # A Newton step from the root leaves it in place, and carries its implicit derivative.
    return eta + (p - xp.gammainc(shape, xp.exp(eta))) / xp.exp(
        _compute_log_density(xp, eta, shape)
    )


def _standardise(xp: Namespace, shape: Array) -> Pair:
    """Approximately the mean and the SD of the log of a gamma variable, in the logit's units."""
    return xp.log(shape + 0.5) - 1 / shape, xp.sqrt(1 / shape**2 + 1 / (shape + 0.5)) / 1.8


def _fit_log_shape() -> np.ndarray:
    """The log of the shape as a polynomial in the log of the log-log slope, to about 0.1%."""
    shapes = np.geomspace(0.15, 45, 60)
    x = gammaincinv(shapes, REFERENCE_RISK)
    log_slopes = shapes * np.log(x) - x - gammaln(shapes) - np.log(REFERENCE_RISK)
    return np.polynomial.polynomial.polyfit(log_slopes, np.log(shapes), 6)


_LOG_SHAPE = _fit_log_shape()
GAMMA = MonotoneCurve(
    Link(
        "gamma",
        _compute_tails,
        _compute_log_density,
        _invert,
        (GAMMA_SHAPE,),
        standard=_standardise,
    ),
    {"shape": (1.0, MAX_SLOPE)},
    lambda xp, slope, _: xp.exp(xp.polyval(_LOG_SHAPE, xp.log(slope))),
)
