"""Historical controls, and planning with litters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_links as bl
from bayes_links.priors.historical import BetaMixture

PAST = pd.DataFrame({"affected": [2, 4, 1, 3, 9, 2, 0, 3], "n": 50})
LITTERS = pd.DataFrame({"litter": range(60), "treated": [0, 1] * 30, "n": 10})


def test_the_predicted_background_is_that_of_the_hierarchical_model():
    rng, (nodes, weights) = np.random.default_rng(0), special.roots_hermitenorm(41)
    mean, sd = rng.uniform(-5, -1, 20_000), np.abs(rng.normal(0, 1, 20_000))
    risks = special.expit(mean[:, None] + sd[:, None] * nodes)
    posterior = stats.norm.pdf(mean, 0, 4)
    for events in PAST["affected"]:
        posterior *= stats.binom.pmf(events, 50, risks) @ weights
    mixture = bl.fit_historical_controls(PAST, robust_weight=0).mixture
    for level in (0.025, 0.5, 0.975):
        below = stats.norm.cdf(special.logit(mixture.compute_quantile(level)), mean, sd)
        assert np.average(below, weights=posterior) == pytest.approx(level, abs=0.006)


def test_the_effective_sample_size_of_one_beta_is_the_sum_of_its_shapes():
    assert BetaMixture(*np.array([[1.0], [0.7], [60.0]])).compute_effective_size() == pytest.approx(
        60.7
    )


@pytest.mark.parametrize("events", [[0, 1, 0, 0, 2, 0, 0, 1], [2, 4, 1], [0] * 8])
def test_past_controls_are_worth_some_of_their_animals(events):
    controls = bl.fit_historical_controls({"affected": events, "n": [50] * len(events)})
    assert 1 < controls.effective_sample_size < 50 * len(events)


def test_the_prior_gives_way_to_controls_that_disagree():
    controls = bl.fit_historical_controls(PAST)
    assert controls.compute_borrowing(3, 50) > 0.9
    assert controls.compute_borrowing(30, 50) < 0.5
    alone = stats.beta.median(30.5, 20.5)
    assert controls.mixture.update(30, 50).compute_quantile(0.5) == pytest.approx(alone, abs=0.01)


def test_a_fit_uses_the_prior_and_saves_it(tmp_path):
    controls = bl.fit_historical_controls(PAST)
    # The treated groups all respond, and so say almost nothing of the background.
    data = {"dose": [0, 1, 2], "n": [10, 50, 50], "y": [2, 50, 50]}
    fit = bl.Model("y | trials(n) ~ log(dose)", data, background=True, priors=controls).fit(seed=0)
    fit.save(tmp_path / "fit.nc")
    found = bl.load(tmp_path / "fit.nc").summary().loc["background", ["lower", "estimate"]]
    expected = [controls.mixture.update(2, 10).compute_quantile(p) for p in (0.025, 0.5)]
    assert_allclose(found.astype(float), expected, rtol=0.1)


@pytest.mark.parametrize("rho", [0.05, 0.3])
def test_ignoring_litters_inflates_the_size_by_the_design_effect(rho):
    truth = {"Intercept": -1, "treated": 0, "rho": rho}
    study = bl.PlannedStudy("y | trials(n) ~ treated", LITTERS, truth, family="beta_binomial")
    table = study.power("treated", seed=0).set_index("test")
    expected = {
        "unconditional": 0.05,
        "ignoring litters": 2 * stats.norm.sf(1.96 / (1 + 9 * rho) ** 0.5),
    }
    for test, size in expected.items():
        assert table.at[test, "rejected"] == pytest.approx(size, abs=3 * table.at[test, "se"])


def test_the_power_with_litters_is_near_that_of_the_effective_counts():
    truth = {"Intercept": -1, "treated": 0.7, "rho": 0.2}
    study = bl.PlannedStudy("y | trials(n) ~ treated", LITTERS, truth, family="beta_binomial")
    risks = special.expit([-1, -0.3])
    se = np.sqrt(np.sum((1 + 9 * 0.2) / (300 * risks * (1 - risks))))
    found = study.power("treated", replicates=4000, seed=0).iloc[0]
    assert_allclose(
        found[["rejected", "large_sample"]].astype(float),
        stats.norm.cdf(0.7 / se - 1.96),
        atol=0.04,
    )
