"""Fitted values, residuals and the deviance of a maximum likelihood fit."""

from functools import singledispatch

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayes_links.analysis.groups import get_population_curve
from bayes_links.arrays import numpy_ops
from bayes_links.errors import FormulaError, InapplicablePropertyError, check_choice
from bayes_links.likelihood.effects.population import compute_variance_share
from bayes_links.likelihood.responses.base import Response
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.counts import CountResponse, log_choose
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.likelihood.responses.residuals import (
    compute_count_residuals,
    compute_saturated_kernel,
)
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.mle.estimator import MLEstimator


def compute_pattern_tails(response: CountResponse, mle: MLEstimator) -> np.ndarray:
    """The population's log risk at each pattern, and the log of its complement."""
    fit = mle.estimate
    tails = get_population_curve(fit.likelihood).evaluate(fit.point, response.patterns)
    if not fit.perfect.any():
        return np.array(tails)
    return np.where(fit.perfect, np.where(response.pattern_counts > 0, 0.0, -np.inf), tails)


@singledispatch
def compute_deviance(response: Response, mle: MLEstimator) -> float:
    """By default against a model that is certain of each individual's outcome."""
    return -2 * mle.loglik


@singledispatch
def compute_fitted(response: Response, mle: MLEstimator) -> pd.Series | pd.DataFrame:
    raise InapplicablePropertyError(
        f"fitted does not apply to {response.description}. Use predict()."
    )


@singledispatch
def compute_residuals(
    response: Response, mle: MLEstimator, kind: str | None
) -> pd.Series | pd.DataFrame:
    raise FormulaError(f"residuals() does not apply to {response.description}. Use lack_of_fit().")


@compute_deviance.register
def _compute_count_deviance(response: CountResponse, mle: MLEstimator) -> float:
    data = response.design.response
    events, trials, weights = data.events, data.trials, data.weights
    if mle.estimate.likelihood.binomial:
        residuals = _compute_row_residuals(response, mle, "deviance")
        return float(weights[weights > 0] @ residuals[weights > 0] ** 2)
    saturated = compute_saturated_kernel(events, trials) + log_choose(events, trials - events)
    return float(2 * (weights @ saturated - mle.loglik))


@compute_fitted.register
def _compute_fitted_risks(response: CountResponse, mle: MLEstimator) -> pd.Series:
    log_p = compute_pattern_tails(response, mle)[0, response.design.pattern]
    return pd.Series(np.exp(log_p), response.design.data.index, name="fitted")


@compute_residuals.register
def _compute_scaled_residuals(
    response: CountResponse, mle: MLEstimator, kind: str | None
) -> pd.Series:
    design, point, integrator = (
        response.design,
        mle.estimate.point,
        mle.estimate.likelihood.integrator,
    )
    correlation = (
        response.get_rho(response.curve.decode(point), response.rho_index)
        if isinstance(response, BetaBinomial)
        else 0.0
    )
    if integrator:
        share = compute_variance_share(response.curve, integrator.effects, point, response.patterns)
        correlation = 1 - (1 - correlation) * (1 - share[design.pattern])
    inflation = 1 + np.maximum(design.response.trials - 1, 0) * correlation
    inflation = mle.dispersion.inflation if mle.dispersion else inflation
    kind = kind or ("deviance" if np.all(inflation == 1) else "pearson")
    values = _compute_row_residuals(response, mle, kind) / np.sqrt(
        1 if kind == "response" else inflation
    )
    return pd.Series(values, design.data.index, name=kind)


def _compute_row_residuals(response: CountResponse, mle: MLEstimator, kind: str) -> np.ndarray:
    log_p, log_q = compute_pattern_tails(response, mle)[:, response.design.pattern]
    data = response.design.response
    return compute_count_residuals(data.events, data.trials, (log_p, log_q), kind)


@compute_deviance.register
def _compute_bivariate_deviance(response: BivariateResponse, mle: MLEstimator) -> float:
    return float(_compute_unit_deviances(response, mle.estimate.point).sum())


@compute_fitted.register
def _compute_fitted_means(response: BivariateResponse, mle: MLEstimator) -> pd.DataFrame:
    means, design = response.compute_means(mle.estimate.point, response.x), response.design
    return pd.DataFrame(means, design.data.index, list(design.outcomes))


@compute_residuals.register
def _compute_bivariate_residuals(
    response: BivariateResponse, mle: MLEstimator, kind: str | None
) -> pd.Series | pd.DataFrame:
    check_choice("kind of residual", kind := kind or "pearson", ["pearson", "response", "deviance"])
    point, distribution, index = (
        mle.estimate.point,
        response.distribution,
        response.design.data.index,
    )
    mu, (spread, rho) = (
        response.compute_locations(point, response.x),
        response.compute_dispersion(point),
    )
    errors = distribution.modelled(numpy_ops, response.y) - mu
    if kind == "deviance":
        if not distribution.exponential:
            raise FormulaError("Kibble's gamma has no deviance. Use residuals('pearson').")
        size = np.sqrt(np.maximum(_compute_unit_deviances(response, point), 0.0))
        return pd.Series(np.sign(errors.sum(axis=0)) * size, index, name=kind)
    values = (
        errors / distribution.sd(mu, spread, rho)
        if kind == "pearson"
        else response.y - distribution.mean(mu, spread)
    )
    return pd.DataFrame(values.T, index, list(response.design.labels))


def _compute_unit_deviances(response: BivariateResponse, point: np.ndarray) -> np.ndarray:
    y, (spread, rho) = (
        response.distribution.modelled(numpy_ops, response.y),
        response.compute_dispersion(point),
    )
    scale = 1.0 if response.common else np.array(spread)
    mu = np.array(response.compute_locations(point, response.x))
    return response.distribution.deviance(numpy_ops, y / scale, list(mu / scale), rho)


def _compute_row_moments(response: MeasurementResponse, mle: MLEstimator) -> np.ndarray:
    curve = get_population_curve(mle.estimate.likelihood)
    return np.array(response.compute_group_moments(curve, mle.estimate.point, response.patterns))[
        :, response.design.pattern
    ]


@compute_deviance.register
def _compute_measurement_deviance(response: MeasurementResponse, mle: MLEstimator) -> float:
    if response.is_gaussian:  # Its saturated likelihood is unbounded.
        return np.nan
    y, weights = response.design.response.values, response.design.response.weights
    return float(2 * (weights @ (xlogy(y, y) - y - numpy_ops.gammaln(y + 1)) - mle.loglik))


@compute_fitted.register
def _compute_fitted_measurements(response: MeasurementResponse, mle: MLEstimator) -> pd.Series:
    return pd.Series(
        _compute_row_moments(response, mle)[0], response.design.data.index, name="fitted"
    )


@compute_residuals.register
def _compute_measurement_residuals(
    response: MeasurementResponse, mle: MLEstimator, kind: str | None
) -> pd.Series:
    check_choice("kind of residual", kind := kind or "pearson", ["pearson", "response"])
    mean, variance = _compute_row_moments(response, mle)
    errors = (response.design.response.values - mean) / (
        np.sqrt(variance) if kind == "pearson" else 1
    )
    return pd.Series(errors, response.design.data.index, name=kind)


@compute_deviance.register
def _compute_teratology_deviance(response: TeratologyResponse, mle: MLEstimator) -> float:
    """No saturated model is of use beside three litter effects."""
    return np.nan
