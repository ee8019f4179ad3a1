"""Beta-binomial rows inside groups with a normal effect, against R and direct integration."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import bayes_links as bl

EXPECTED = json.loads((Path(__file__).parents[1] / "reference" / "composed.json").read_text())
FORMULA = "y | trials(12) ~ dose + (1 | lab)"


def simulate_labs():
    rng, dose, lab = np.random.default_rng(1), np.tile([0, 0, 1, 2, 3], 8), np.arange(8).repeat(5)
    risk = expit(-2 + dose + 1.2 * rng.normal(size=8)[lab])
    return pd.DataFrame(
        {"dose": dose, "lab": lab, "y": rng.binomial(12, rng.beta(6 * risk, 6 * (1 - risk)))}
    )


def compute_loglik(data, intercept, slope, sd, rho):
    z, size = np.linspace(-7, 7, 141), 1 / rho - 1
    risk = expit(intercept + slope * data["dose"].to_numpy() + sd * z[:, None])
    terms = stats.betabinom.logpmf(data["y"], 12, size * risk, size * (1 - risk))
    return logsumexp(
        terms.reshape(len(z), 8, 5).sum(axis=2), 0, 0.1 * stats.norm.pdf(z)[:, None]
    ).sum()


def test_cbpp_matches_r():
    formula = "cases | trials(n) ~ period + (1 | herd)"
    mle = bl.Model(formula, bl.datasets.load("cbpp"), family="beta_binomial").mle()
    assert mle.params.tolist() == pytest.approx(EXPECTED["cbpp"]["estimate"], abs=1e-3)
    assert mle.loglik == pytest.approx(EXPECTED["cbpp"]["loglik"], abs=1e-5)
    assert list(mle.irregular) == ["sd_herd"]


def test_an_interior_maximum_matches_direct_integration():
    data = simulate_labs()
    mle = bl.Model(FORMULA, data, family="beta_binomial").mle()
    bounds = [(-9, 9), (-9, 9), (0, 9), (0.01, 0.9)]
    expected = minimize(
        lambda x: -compute_loglik(data, *x), [-2, 1, 1, 0.1], bounds=bounds, tol=1e-13
    )
    assert mle.status == "converged"
    assert mle.params.tolist() == pytest.approx(expected.x, abs=1e-3)
    assert mle.loglik == pytest.approx(-expected.fun, abs=1e-4)
    counted = data.value_counts().reset_index()
    weighted = bl.Model(
        FORMULA.replace("(12)", "(12) + weights(count)"), counted, family="beta_binomial"
    )
    assert counted["count"].max() > 1
    assert weighted.mle().loglik == pytest.approx(mle.loglik, abs=1e-6)


def test_replicates_have_both_kinds_of_variation():
    mle = bl.Model(FORMULA, simulate_labs(), family="beta_binomial").mle()
    intercept, _, sd, rho = mle.params
    z = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    risk = expit(intercept + sd * z)
    between, within = 144 * risk.var(), np.mean(12 * risk * (1 - risk) * (1 + 11 * rho))
    covariance = np.cov(mle.simulate(40_000, seed=1).iloc[:2])
    assert [covariance[0, 1], covariance[0, 0]] == pytest.approx(
        [between, between + within], rel=0.06
    )


def test_the_pymc_model_has_the_same_likelihood():
    model = bl.Model(FORMULA, simulate_labs(), family="beta_binomial")
    check = model.cross_check()
    assert check.ok
    assert check.map_loglik == pytest.approx(compute_loglik(simulate_labs(), *check.map), abs=1e-4)


@pytest.mark.slow
def test_the_posterior_matches_the_explicit_hierarchy():
    import pymc as pm

    model = bl.Model(FORMULA, simulate_labs(), family="beta_binomial")
    table = model.fit(seed=1).summary()
    with model.to_pymc(integrate=False):
        draws = pm.sample(2000, chains=2, target_accept=0.95, random_seed=1, progressbar=False)
    for name, row in table.iterrows():
        expected = np.quantile(draws["posterior"][name], [0.025, 0.5, 0.975])
        assert row[["lower", "estimate", "upper"]].tolist() == pytest.approx(
            expected, abs=0.4 * row["se"]
        )


def test_one_row_for_each_group_is_rejected():
    with pytest.raises(bl.FormulaError, match="only if groups hold several rows"):
        bl.Model(FORMULA, simulate_labs().assign(lab=range(40)), family="beta_binomial")
