"""The statistics that a printed maximum likelihood fit ends with."""

import numpy as np

from bayes_links.analysis.davies import test_power_effect
from bayes_links.analysis.dispersion import test_group_variance
from bayes_links.analysis.goodness import test_lack_of_fit
from bayes_links.analysis.residuals import compute_deviance
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.mle.estimator import MLEstimator


def describe_goodness(mle: MLEstimator) -> list[str]:
    likelihood, response = mle.estimate.likelihood, mle.estimate.likelihood.response
    df, lines = response.residual_df, []
    if isinstance(response, CurveResponse) and mle.profiles_by_default:
        for power in response.design.terms.powers:
            p_value = test_power_effect(mle, power.column).p_value
            lines.append(f"Effect of {power.column}: p <= {p_value:.3g} (Davies's bound)")
    if mle.dispersion:
        return [*lines, f"Dispersion {mle.dispersion.name} = {mle.dispersion.value:.4g} on {df} df"]
    deviance = compute_deviance(response, mle)
    lines.append(
        f"Log-likelihood {mle.loglik:.3f}, AIC {mle.aic:.2f}"
        + f", deviance {deviance:.3f} on {df} df" * bool(np.isfinite(deviance))
    )
    if isinstance(response, BivariateResponse):
        return (
            lines
            + [f"Dispersion from the deviance: {deviance / df:.5g}"]
            * response.distribution.exponential
        )
    if isinstance(response, TeratologyResponse):
        return lines
    test = (
        test_group_variance(mle)
        if likelihood.integrator or isinstance(response, BetaBinomial)
        else test_lack_of_fit(mle, None)
    )
    if np.isfinite(test.p_value):
        df_text = f" on {test.df} df" * bool(np.isfinite(test.df))
        lines.append(f"{test.name}: {test.statistic:.3f}{df_text}, p = {test.p_value:.3g}")
    if likelihood.integrator:
        lines.append(f"Litter effects integrated by {likelihood.rule}")
    return lines
