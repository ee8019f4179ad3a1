"""Tests of variation beyond the binomial, between litters and within them."""

import numpy as np
from scipy.special import chdtrc, comb

from bayes_links.analysis.hypothesis import TestResult
from bayes_links.arrays import ignore_float_errors, numpy_ops
from bayes_links.design.collapse import sum_by
from bayes_links.errors import FormulaError
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.likelihood.responses.residuals import compute_count_residuals
from bayes_links.likelihood.starts import build_starts
from bayes_links.mle.estimator import MLEstimator
from bayes_links.mle.search import configure_optimiser
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.specification.regression import require_response


def test_group_variance(mle: MLEstimator) -> TestResult:
    """The null lies on the boundary, so the statistic is a mixture of chi-squares."""
    fit, likelihood, names, free = mle.estimate, mle.estimate.likelihood, [], 0
    if integrator := likelihood.integrator:
        inner = integrator.effects.inner
        names, free = [inner.sds[-1]], sum(len(inner) - 1 in pair for pair in inner.correlations)
    elif isinstance(likelihood.response, BetaBinomial):
        names = likelihood.response.rho_names
    if not names:
        raise FormulaError(
            "There is no variance to test. Add (1 | litter), or use the beta-binomial."
        )
    is_grouped = likelihood.integrator and isinstance(likelihood.response, BetaBinomial)
    fixed_mask = np.isin(likelihood.layout.names, names)
    starts = np.r_[fit.maxima.points, build_starts(likelihood, wide=False)]
    null = configure_optimiser(likelihood, fit.objective)(
        starts, *(np.where(fixed_mask, 0.0, bound) for bound in fit.likelihood.layout.bounds)
    )
    statistic = max(2 * (fit.maxima.values[0] - null.values.max()), 0.0)
    df = free + np.arange(len(names) + 1)
    weights = comb(len(names), df - free) / 2 ** len(names)
    tails = np.where(df > 0, chdtrc(np.maximum(df, 1), statistic), statistic < 1e-8)
    return TestResult(
        f"Likelihood-ratio test of the variation between {'groups' if is_grouped else 'litters'}",
        f"{' = '.join(names)} = 0",
        statistic,
        df[-1],
        float(weights @ tails),
        f"The p-value is from the boundary mixture of chi-squares on {df[0]} to {df[-1]} df.",
    )


def estimate_level_one_scale(mle: MLEstimator, replicates: int, seed: int) -> TestResult:
    """The Pearson statistic within litters, over its mean in replicates from the fit.

    Each litter gets a free effect, so only the scatter among its own rows is left. One row for a
    litter leaves none, and a single pup's variance is fixed by its risk.
    """
    name, hypothesis = "Level-1 (extra-binomial) scale", "the scale is 1: binomial within litters"
    likelihood, point, rng = (
        mle.estimate.likelihood,
        mle.estimate.point,
        np.random.default_rng(seed),
    )
    likelihood.require_integrator()
    response = require_response(mle.specification, Binomial, "level_one_scale()")
    design, curve, rows = response.design, response.curve, response.partition.expansion
    state, (eta,) = response.compute_predictors(
        point, covariates := design.patterns[design.pattern[rows]]
    )
    trials, litter = (
        design.response.trials[rows] * ~covariates.control,
        design.groups[0].member[rows],
    )
    if not np.any((np.bincount(litter, trials > 0) > 1) & (np.bincount(litter, trials > 1) > 0)):
        reason = (
            "This design cannot identify the scale: that needs litters with several rows of "
            "counts. With one row or single pups, the litter effect takes up all extra variation."
        )
        return TestResult(name, hypothesis, np.nan, 0, np.nan, reason)
    columns = covariates.matrix
    if design.terms.slopes:
        raise FormulaError("The level-1 scale is estimated beside a random intercept alone.")

    def compute_pearson(events: np.ndarray) -> np.ndarray:
        affected = sum_by(events * (trials > 0), litter)
        mixed = ((affected > 0) & (affected < np.bincount(litter, trials)))[:, litter]

        def linearise(shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_p, log_q, log_f = curve.compute_tails_and_slope(
                state, covariates, eta + shift[:, litter]
            )
            root = np.sqrt(trials) * np.exp(log_f - (log_p + log_q) / 2)
            return zero_nonfinite(
                compute_count_residuals(events, trials, (log_p, log_q), "pearson") * mixed
            ), zero_nonfinite(root * mixed)

        def apply_newton_step(shift: np.ndarray) -> np.ndarray:
            residual, root = linearise(shift)
            step = zero_nonfinite(sum_by(residual * root, litter) / sum_by(root**2, litter))
            return shift + np.clip(step, -state.scale, state.scale)

        with ignore_float_errors():
            residual, root = linearise(
                numpy_ops.iterate(
                    apply_newton_step, 0.0 * affected, tolerance=1e-4, max_iterations=30
                )
            )
            # Take out what the coefficients could absorb within litters, as a refit would.
            centre = [
                zero_nonfinite(sum_by(root**2 * x, litter) / sum_by(root**2, litter))
                for x in columns.T
            ]
        within = root[..., None] * (columns - np.stack(centre, axis=-1)[:, litter])
        score = (residual[:, None] @ within)[:, 0]
        inverse = np.linalg.pinv(
            within.mT @ within + 1e-8 * np.eye(columns.shape[1]), hermitian=True
        )
        return (residual**2).sum(axis=1) - np.einsum("bi,bij,bj->b", score, inverse, score)

    observed = compute_pearson(likelihood.response.outcomes[None].astype(float))[0]
    points = np.tile(point, (replicates, 1))
    parts = split_into_slices(replicates, 2**20 // columns.size)
    simulated = np.concatenate(
        [compute_pearson(likelihood.simulate(points[p], rng).astype(float)) for p in parts]
    )
    tail = 1 + min(np.sum(simulated >= observed), np.sum(simulated <= observed))
    note = f"The statistic is the scale. Two-sided p-value from {replicates} replicates."
    p_value = min(2 * tail / (1 + replicates), 1.0)
    return TestResult(name, hypothesis, observed / simulated.mean(), np.nan, p_value, note)
