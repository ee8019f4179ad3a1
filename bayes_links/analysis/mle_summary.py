"""The parameters of a maximum likelihood fit as tables, and its status in words."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from bayes_links.display import format_interval
from bayes_links.errors import check_choice, format_list
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.messages import FROM_FIT, Message, Option
from bayes_links.mle.estimate import UNDETERMINED_PARAMETER
from bayes_links.mle.estimator import Criterion, MLEstimator
from bayes_links.mle.parameter_limits import (
    compute_parameter_wald_limits,
    find_parameter_profile_limits,
)


def compute_covariance(mle: MLEstimator) -> np.ndarray:
    """Of the reported parameters, with NaN for those that have no Wald statistics."""
    fit, gradients = mle.estimate, mle.estimate.gradients.copy()
    gradients[[name in fit.irregular for name in fit.likelihood.layout.names]] = np.nan
    return gradients @ fit.covariance @ gradients.T


def find_parameter_limits(mle: MLEstimator, level: float, method: str) -> pd.DataFrame:
    check_choice("method", method, ["profile", "wald"])
    fit, z = mle.estimate, mle.compute_critical_value(level)
    if method == "wald":
        lower, upper = compute_parameter_wald_limits(
            fit, np.sqrt(compute_covariance(mle).diagonal()), z
        )
    else:
        if mle.criterion is Criterion.PUBLISHED:
            mle.require_likelihood()
        lower, upper = find_parameter_profile_limits(fit, z)
    return pd.DataFrame({"lower": lower, "upper": upper}, fit.likelihood.layout.names)


def summarise_parameters(mle: MLEstimator, level: float, method: str | None) -> pd.DataFrame:
    method, response = (
        method or ("profile" if mle.profiles_by_default else "wald"),
        mle.estimate.likelihood.response,
    )
    is_testable = response.layout.is_unbounded
    if isinstance(response, CurveResponse):
        is_testable[
            response.find_reported_indices(response.design.terms.find_untestable_columns())
        ] = False
    columns = {"estimate": mle.estimate.params, "se": np.sqrt(compute_covariance(mle).diagonal())}
    table = pd.DataFrame(columns, response.layout.names).join(
        find_parameter_limits(mle, level, method)
    )
    z = (table["estimate"] / table["se"]).where(is_testable)
    p_value = 2 * (stdtr(response.residual_df, -z.abs()) if mle.dispersion else ndtr(-z.abs()))
    return table.assign(interval=format_interval(level, method), z=z, p_value=p_value)


def describe_status(mle: MLEstimator) -> str:
    fit, response = mle.estimate, mle.estimate.likelihood.response
    if fit.status == "converged":
        return "Converged to a regular maximum."
    reasons: dict[str, list[str]] = {}
    for name, reason in fit.irregular.items():
        reasons.setdefault(reason, []).append(name)
    infinite = reasons.pop(UNDETERMINED_PARAMETER, []) if fit.status == "separated" else []
    details = "; ".join(f"{format_list(names)}: {reason}" for reason, names in reasons.items())
    if fit.status == "boundary":
        hint = Message(t"Use profile limits, or the posterior {FROM_FIT}.")
        is_gamma = (
            isinstance(response, BivariateResponse) and not response.distribution.negative_rho
        )
        if is_gamma and fit.params[-1] <= 0.5:
            hint = Message(
                t"The residuals are not positively correlated, which a gamma family cannot "
                t"describe. Use {Option('family', 'lognormal')} or 'normal', whose rho can be "
                t"negative."
            )
        return Message(t"Boundary maximum ({details}). {hint}")
    has_firth = isinstance(response, CountResponse) and not response.layout.auxiliary
    firth = t"{Option('firth', True, 'mle(firth=True)')}, " if has_firth else ""
    missing = f", so there is no finite estimate of {format_list(infinite)}" * bool(infinite)
    others = f" Also without Wald statistics: {details}." * bool(details)
    return Message(
        t"The outcomes are separated{missing}. Use profile limits, {firth}or the posterior "
        t"{FROM_FIT}.{others}"
    )


def describe_irregularity(mle: MLEstimator) -> str:
    status = mle.estimate.status
    return f"The fit is {status}, so the p-value is approximate." * (status != "converged")
