"""The posterior of one power or shape, beside its prior."""

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayes_links.analysis.hypothesis import TestResult
from bayes_links.bayes.estimator import PosteriorEstimator


def _get_draws(posterior: PosteriorEstimator, name: str) -> np.ndarray:
    """On the scale of the variable that carries the prior."""
    priors = posterior.draws.priors
    priors.likelihood.layout.find_absolute(name)
    return priors.compute_free_values(posterior.draws.points)[
        priors.marginals[name].variable
    ].ravel()


def tabulate_densities(posterior: PosteriorEstimator, name: str) -> pd.DataFrame:
    grid, density, _ = array_stats.kde(_get_draws(posterior, name))
    prior = posterior.draws.priors.marginals[name]
    table = {"posterior": density, "prior": np.exp(prior.decode(prior.encode(grid))[1])}
    return pd.DataFrame(table, pd.Index(grid, name=prior.variable))


def test_value_by_posterior(posterior: PosteriorEstimator, name: str, value: float) -> TestResult:
    """The Savage-Dickey density ratio, and twice the smaller tail beyond the value."""
    draws, table = _get_draws(posterior, name), tabulate_densities(posterior, name)
    parameter, given = (
        posterior.specification.likelihood.layout.auxiliary[name],
        name in posterior.draws.priors.given,
    )
    x = value if given else parameter.for_prior.scale.forward(np, value)
    beyond = min(np.sum(draws < x), np.sum(draws > x))
    at_edge = value in parameter.range and min(abs(x - table.index[[0, -1]])) < 0.05 * draws.std()
    factor = (
        np.interp(x, table.index, table["posterior"] / table["prior"])
        if beyond >= 10 or at_edge
        else np.nan
    )
    note = "The statistic is the value's Bayes factor; p is twice the posterior tail beyond it."
    if np.isnan(factor):
        note = "Too few draws lie near this value for a Bayes factor; p is an upper estimate."
    p_value = np.nan if at_edge else min(2 * (beyond + 1) / (len(draws) + 1), 1.0)
    return TestResult(
        "Posterior check of a value", f"{name} = {value:g}", float(factor), np.nan, p_value, note
    )
