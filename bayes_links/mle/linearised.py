"""Marginal and penalised quasi-likelihood for a random intercept.

Each step linearises the link around the current predictor, and takes a step of iterative
generalised least squares in the resulting linear mixed model.
"""

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import sum_by
from bayes_links.errors import ConvergenceError, FormulaError, check_choice
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.specification.regression import RegressionSpecification

METHODS = ("mql1", "pql1", "pql2")
MAX_STEPS, TOLERANCE, LINK_STEP = 1000, 1e-9, 1e-5
DAMPING = 0.5
"""Full steps of the second-order method can oscillate."""


@ignore_float_errors()
def fit_linearised(
    specification: RegressionSpecification, method: str, *, restricted: bool
) -> pd.DataFrame:
    check_choice("method", method, METHODS)
    design, link, response = (
        specification.design,
        specification.options.link,
        specification.likelihood.response,
    )
    if (
        not (
            specification.family == "binomial"
            and len(design.groups) == 1
            and list(response.layout.auxiliary) == [f"sd_{design.groups[0].name}"]
        )
        or link.bounded
        or response.curve.asymptotes
        or specification.options.curve
    ):
        raise FormulaError(
            "MQL and PQL take a binomial model with one random intercept, such as (1 | litter), "
            "and a link of fixed shape and unbounded support, without asymptotes. Use mle()."
        )
    data, member = design.response, design.groups[0].member
    rows, trials = design.terms.rows(design.covariates), data.trials * data.weights
    x, offset, observed = (
        rows.matrix,
        rows.offset.sum(axis=-1),
        data.events / np.maximum(data.trials, 1),
    )
    eta = link.quantile((data.events + 0.5) / (data.trials + 1))
    variance, uncertainty, previous = 0.0, np.zeros(len(design.groups[0].labels)), np.inf
    for _ in range(MAX_STEPS):
        risk, slope = link.cdf(eta), link.pdf(eta)
        weights, working = (
            trials * slope**2 / (risk * (1 - risk)),
            eta - offset + (observed - risk) / slope,
        )
        totals, sums, between = (
            np.bincount(member, weights),
            sum_by(x.T * weights, member),
            variance,
        )
        if method == "pql2":  # The second-order term has a mean, and adds to a litter's variance.
            bend = (link.log_pdf(eta + LINK_STEP) - link.log_pdf(eta - LINK_STEP)) / (2 * LINK_STEP)
            working = working - (means := bend * uncertainty[member] / 2)
            between = (
                variance + 2 * zero_nonfinite(np.bincount(member, weights * means) / totals) ** 2
            )
        shrinkage = 1 / (1 + between * totals)
        covariance = np.linalg.pinv(
            zero_nonfinite((x.T * weights) @ x - (sums * between * shrinkage) @ sums.T)
        )
        working_sums = np.bincount(member, weights * working)
        coefficients = covariance @ (
            (x.T * weights) @ working - sums @ (between * shrinkage * working_sums)
        )
        scores, precisions = shrinkage * (working_sums - coefficients @ sums), shrinkage * totals
        leverage = shrinkage**2 * np.vecdot(sums.T @ covariance, sums.T)
        uncertainty = variance - variance**2 * (precisions - leverage)
        target = x @ coefficients + offset + variance * scores[member] * (method != "mql1")
        step = np.sum(scores**2 + restricted * leverage - precisions) / np.sum(precisions**2)
        eta, variance = eta + DAMPING * (target - eta), max(variance + DAMPING * step, 0.0)
        if np.abs(np.r_[eta, variance] - previous).max() < TOLERANCE:
            break
        previous = np.r_[eta, variance]
    else:
        raise ConvergenceError(
            f"{method.upper()} did not converge in {MAX_STEPS} steps. Use mle()."
        )
    columns = {
        "estimate": np.r_[coefficients, variance],
        "se": np.sqrt(np.r_[covariance.diagonal(), 2 / np.sum(precisions**2)]),
    }
    note = f"{method.upper()} is an approximation, which can be far too small: compare mle()"
    return pd.DataFrame(columns, [*design.terms.names, f"variance_{design.groups[0].name}"]).assign(
        note=note
    )
