"""The likelihood with a power, a shape or the background fixed at given values."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_links.analysis.hypothesis import TestResult, build_chi_square_test
from bayes_links.analysis.mle_summary import describe_irregularity
from bayes_links.errors import DataError
from bayes_links.mle.estimator import MLEstimator
from bayes_links.mle.refits import build_fixed_values, build_spread_starts, refit


def compute_profile(mle: MLEstimator, name: str, values: np.ndarray) -> np.ndarray:
    """The highest log-likelihood with a parameter fixed at each of these reported values."""
    mle.require_likelihood()
    likelihood = mle.estimate.likelihood
    parameter = likelihood.layout.find_absolute(name)
    if np.any((values < parameter.domain[0]) | (values > parameter.domain[1])):
        raise DataError(
            f"{name} lies between {parameter.domain[0]:g} and {parameter.domain[1]:g} in this "
            f"model."
        )
    fixed_values = build_fixed_values(
        likelihood, {likelihood.layout.names.index(name): parameter.scale.forward(np, values)}
    )
    starts = np.unique(
        np.where(
            np.isnan(fixed_values[0]), build_spread_starts(likelihood, mle.estimate.point), 0.0
        ),
        axis=0,
    )
    return (
        refit(likelihood, starts, likelihood.counts[None], fixed_values).values
        + likelihood.constant
    )


def test_value_by_likelihood(mle: MLEstimator, name: str, value: float) -> TestResult:
    statistic = 2 * (mle.loglik - compute_profile(mle, name, np.array([value], dtype=float))[0])
    parameter = mle.estimate.likelihood.layout.auxiliary[name]
    edge = "The value is an end of the range, which makes the p-value conservative." * (
        value in parameter.range
    )
    return build_chi_square_test(
        "Likelihood-ratio test",
        f"{name} = {value:g}",
        max(statistic, 0.0),
        1,
        edge or describe_irregularity(mle),
    )


def tabulate_profile(mle: MLEstimator, name: str, values: ArrayLike | None) -> pd.Series:
    if values is None:
        parameter = mle.estimate.likelihood.layout.find_absolute(name)
        values = np.clip(
            parameter.scale.backward(np, np.linspace(*parameter.bounds, 121)), *parameter.range
        )
    index = pd.Index(np.ravel(values).astype(float), name=name)
    return pd.Series(compute_profile(mle, name, index.to_numpy()), index, name="loglik")
