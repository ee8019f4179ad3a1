"""The published estimator of the bivariate GLM, whose weights are block-diagonal."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from bayes_links.arrays import numpy_ops
from bayes_links.errors import FormulaError
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.messages import Option
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.refits import build_fixed_values, refit
from bayes_links.numerics.differences import compute_jacobian


def fit_published_estimator(likelihood: Likelihood[BivariateResponse], fit: Estimate) -> Estimate:
    """Lima Neto and colleagues' estimator: each equation by least squares on its own, and then
    phi from the deviance. The errors of the coefficients are a sandwich's."""
    response = likelihood.response
    if not (response.common and response.distribution.negative_rho):
        raise FormulaError(
            t"The published estimator needs {Option('family', 'normal')} or 'lognormal', with "
            t"{Option('equal_variance', True)}."
        )
    coefficient_count, rows = likelihood.layout.coefficient_count, len(likelihood.counts)
    fixed_values = build_fixed_values(likelihood, {coefficient_count + 1: 0.0})
    independent = refit(likelihood, fit.point[None], fit.counts[None], fixed_values).points[0]
    errors = response.distribution.modelled(numpy_ops, response.y) - response.compute_locations(
        independent, response.x
    )
    total, cross, df = np.sum(errors**2), errors[0] @ errors[1], 2 * rows - coefficient_count
    rho = brentq(lambda r: rows * r * (total - 2 * r * cross) - df * cross * (1 - r * r), -1, 1)
    params = np.r_[
        response.to_reported_scale(independent)[:coefficient_count],
        (total - 2 * rho * cross) / df,
        rho,
    ]
    point = response.to_internal_scale(params)
    first, second = response.whiten(
        np.r_[independent[:coefficient_count], point[coefficient_count], 0.0], slice(None)
    )[0]
    inverse, cross_term = np.linalg.inv(first @ first.T + second @ second.T), rho * first @ second.T
    covariance = np.pad(inverse + inverse @ (cross_term + cross_term.T) @ inverse, (0, 2))
    maxima = replace(
        fit.maxima[:1], points=point[None], values=likelihood.compute_loglik(point[None])
    )
    irregular = dict.fromkeys(
        likelihood.layout.auxiliary, "the published estimator gives it no error"
    )
    return replace(
        fit,
        maxima=maxima,
        params=params,
        gradients=compute_jacobian(response.to_reported_scale, point),
        covariance=covariance,
        irregular=fit.irregular | irregular,
    )
