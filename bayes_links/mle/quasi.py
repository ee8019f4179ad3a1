"""Quasi-likelihood for counts that vary more than the binomial."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from bayes_links.errors import DataError, check_choice
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.residuals import compute_count_residuals
from bayes_links.mle.estimate import Estimate, compute_estimate
from bayes_links.numerics.stable import zero_nonfinite


@dataclass(frozen=True)
class Dispersion:
    name: str
    value: float
    inflation: np.ndarray
    """Each row's variance over the binomial one."""


def fit_quasi_likelihood(likelihood: Likelihood, method: str) -> tuple[Estimate, Dispersion]:
    """Pearson's common factor `phi`, or Williams's (1982) correlation `rho`. Each makes the
    Pearson statistic equal its degrees of freedom, and each acts by weighting the rows."""
    check_choice("dispersion", method, ["pearson", "williams"])
    binomial = likelihood.require_binomial("Quasi-likelihood")
    if (df := binomial.residual_df) < 1:
        raise DataError("No degrees of freedom are left for the dispersion. Give a row per litter.")
    response, units = binomial.design.response, likelihood.partition

    def refit(inflation: np.ndarray) -> tuple[Estimate, float]:
        weights = response.weights / inflation
        fit = compute_estimate(
            likelihood, binomial.compute_counts(np.bincount(units.cell, weights))
        )
        pearson = compute_count_residuals(
            response.events,
            response.trials,
            binomial.curve.evaluate(fit.point, binomial.patterns[binomial.design.pattern]),
            "pearson",
        )
        return fit, float(weights @ zero_nonfinite(pearson) ** 2 / df)

    extra = np.maximum(response.trials - 1, 0)
    value = refit(np.ones(len(extra)))[1]
    if method == "pearson":
        name, inflation = "phi", np.full(len(extra), max(value, 1e-12))
    else:
        if value <= 1 or refit(1 + extra)[1] >= 1:
            value = float(value > 1)
        else:
            value = brentq(lambda rho: refit(1 + rho * extra)[1] - 1, 0, 1, xtol=1e-10)
        name, inflation = "rho", 1 + value * extra
    return refit(inflation)[0], Dispersion(name, value, inflation)
