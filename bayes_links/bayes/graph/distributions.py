"""The distribution of one row's outcome, from log probabilities that keep both tails."""

from collections.abc import Callable
from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt

from bayes_links.arrays.aliases import Array
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial, log_beta_binomial
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.likelihood.responses.counts import compute_binomial_kernel, log_choose
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.responses.measurements import (
    MAX_LOG_RATE,
    LogNormalResponse,
    MeasurementResponse,
    NormalResponse,
)


@dataclass(frozen=True)
class RowDistribution:
    """The functions that `pm.CustomDist` takes."""

    logp: Callable[..., Array]
    dist: Callable[..., Array]
    dtype: str = "int64"
    signature: str | None = None


def select_distribution(response: CurveResponse) -> RowDistribution:
    if isinstance(response, CategoryResponse):
        return RowDistribution(_compute_category_logp, _draw_category, signature="(k)->()")
    if isinstance(response, MeasurementResponse):
        draws: dict[type, Callable[..., Array]] = {
            NormalResponse: _draw_normal,
            LogNormalResponse: _draw_lognormal,
        }
        draw = draws.get(type(response), _draw_poisson)
        return RowDistribution(response.compute_log_density, draw, response.dtype)
    if isinstance(response, BetaBinomial):
        return RowDistribution(_compute_beta_binomial_logp, _draw_beta_binomial)
    if response.design.response.design_effect:
        return RowDistribution(_compute_binomial_logp, _draw_effective_count, "float64")
    is_binary = (
        response.design.formula.trials is None and response.design.response.trials.max() <= 1
    )
    return RowDistribution(
        _compute_binary_logp if is_binary else _compute_binomial_logp, _draw_binomial
    )


def _draw_normal(mean: Array, sd: Array, size: Array) -> Array:
    return pm.Normal.dist(mean, sd, size=size)


def _draw_lognormal(mean: Array, sd: Array, size: Array) -> Array:
    return pm.LogNormal.dist(mean, sd, size=size)


def _draw_poisson(log_mean: Array, size: Array) -> Array:
    return pm.Poisson.dist(pt.exp(pt.minimum(log_mean, MAX_LOG_RATE)), size=size)


def _draw_category(logs: Array, size: Array) -> Array:
    return pm.Categorical.dist(logit_p=logs, size=size)


def _compute_category_logp(category: Array, logs: Array) -> Array:
    return pt.where(pt.eq(category[..., None], pt.arange(logs.shape[-1])), logs, 0.0).sum(axis=-1)


def _draw_binomial(trials: Array, log_p: Array, log_q: Array, size: Array) -> Array:
    return pm.Binomial.dist(trials.astype("int64"), pt.minimum(pt.exp(log_p), 1.0), size=size)


def _draw_effective_count(trials: Array, log_p: Array, log_q: Array, size: Array) -> Array:
    whole = pt.maximum(pt.ceil(trials), 1.0)
    return _draw_binomial(whole, log_p, log_q, size) * (trials / whole)


def _compute_binary_logp(event: Array, trials: Array, log_p: Array, log_q: Array) -> Array:
    return pt.where(event > 0, log_p, log_q)


def _compute_binomial_logp(events: Array, trials: Array, log_p: Array, log_q: Array) -> Array:
    """PyMC's own binomial takes p, and so loses one of the tails."""
    counts = events, trials - events
    return compute_binomial_kernel(counts, (log_p, log_q)) + log_choose(*counts)


def _draw_beta_binomial(
    trials: Array, log_p: Array, log_q: Array, rho: Array, size: Array
) -> Array:
    shapes = (pt.maximum(pt.exp(tail) * (1 / rho - 1), 1e-300) for tail in (log_p, log_q))
    return pm.Binomial.dist(trials.astype("int64"), pm.Beta.dist(*shapes, size=size), size=size)


def _compute_beta_binomial_logp(
    events: Array, trials: Array, log_p: Array, log_q: Array, rho: Array
) -> Array:
    return log_beta_binomial((events, trials - events), (log_p, log_q), rho)
