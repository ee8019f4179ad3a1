"""A group's effects, against their exact distribution on a dense grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_links as bl
from bayes_links.numerics.effect_draws import draw_effects
from bayes_links.numerics.quadrature import Integrand

DRAW_COUNT, MIN_P_VALUE = 20_000, 1e-3
GRID = np.linspace(-9, 9, 18_001)


def compute_ks_p_value(draws, grid, density):
    cdf = (np.cumsum(density) - density / 2) / density.sum()
    return stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue


@pytest.mark.parametrize("loadings", [[1.0], [0.6, 0.8], [0.48, 0.6, 0.64]], ids=len)
@pytest.mark.parametrize(
    ("events", "trials", "eta", "sd", "background"),
    [
        pytest.param(3, 10, 0.0, 1.0, 0.0, id="regular"),
        pytest.param(0, 10, 0.0, 8.0, 0.0, id="one-sided"),
        pytest.param(6, 15, -8.0, 2.5, 0.15, id="two modes"),
    ],
)
def test_draws_have_the_exact_distribution(events, trials, eta, sd, background, loadings):
    """`loadings` has unit length, so the effects' projection on it is standard normal a priori."""

    def compute_loglik(shift):
        risk = background + (1 - background) * special.expit(eta + shift)
        return special.xlogy(events, risk) + special.xlog1py(trials - events, -risk)

    ones, proportion = np.ones((1, DRAW_COUNT)), (events + 0.5) / (trials + 1)
    integrand = Integrand(
        compute_loglik,
        [sd * loading * ones for loading in loadings],
        (special.logit(proportion) - eta) * ones,
        trials * proportion * (1 - proportion) * ones,
    )
    with np.errstate(all="ignore"):
        draws = loadings @ draw_effects(integrand, np.random.default_rng(1))
    density = np.exp(compute_loglik(sd * GRID) - GRID**2 / 2)
    assert compute_ks_p_value(draws, GRID, density) > MIN_P_VALUE


def build_bimodal_model():
    """The first litter's 6 of 15 may be due to the background, or to a large effect."""
    rng, dose = np.random.default_rng(2), np.repeat([0.0, 1.0, 2.0, 3.0], 15)
    risk = 0.15 + 0.85 * special.expit(rng.normal(3 * dose - 7, 2.5))
    data = pd.DataFrame({"litter": range(60), "dose": dose, "n": 15, "y": rng.binomial(15, risk)})
    data.loc[0, "y"] = 6
    return bl.Model("y | trials(n) ~ dose + (1 | litter)", data, background=True)


def test_an_mle_gives_each_litter_its_highest_mode():
    mle = build_bimodal_model().mle()
    params, data = mle.params, mle.model.design.data
    dose, events, trials = (data[name].to_numpy()[:, None] for name in ("dose", "y", "n"))
    net = special.expit(params["Intercept"] + params["dose"] * dose + params["sd_litter"] * GRID)
    risks = params["background"] + (1 - params["background"]) * net
    modes = GRID[(stats.binom.logpmf(events, trials, risks) - GRID**2 / 2).argmax(axis=1)]
    assert_allclose(mle.litter_effects()["estimate"] / params["sd_litter"], modes, atol=1e-3)


def test_a_posterior_gives_a_litter_both_of_its_modes():
    posterior = build_bimodal_model().fit(seed=1)
    draws = pd.DataFrame(posterior.values.reshape(4000, -1), columns=posterior.summary().index)
    intercept, sd, background = (
        draws[[name]].to_numpy() for name in ("Intercept", "sd_litter", "background")
    )
    effects = np.linspace(-30, 30, 601)
    risks = background + (1 - background) * special.expit(intercept + effects)
    densities = stats.binom.pmf(6, 15, risks) * stats.norm.pdf(effects, 0, sd)
    density = (densities / densities.sum(axis=1, keepdims=True)).mean(axis=0)
    actual = posterior.litter_effects(return_draws=True).to_numpy()[..., 0].ravel()
    assert compute_ks_p_value(actual, effects, density) > MIN_P_VALUE


@pytest.mark.parametrize("link", ["log", "identity"])
def test_an_mle_finds_a_mode_at_the_end_of_the_support(link):
    rng, dose = np.random.default_rng(3), np.repeat([0.0, 1.0, 2.0, 3.0], 10)
    events = rng.binomial(8, special.expit(rng.normal(1.2 * dose - 2, 1.3)))
    data = pd.DataFrame({"litter": range(40), "dose": dose, "n": 8, "y": events})
    mle = bl.Model("y | trials(n) ~ dose + (1 | litter)", data, link=link).mle()
    intercept, slope, sd = mle.params
    etas = intercept + slope * dose[:, None] + sd * GRID
    risks = np.clip(np.exp(etas) if link == "log" else etas, 0, 1)
    modes = GRID[(stats.binom.logpmf(events[:, None], 8, risks) - GRID**2 / 2).argmax(axis=1)]
    effects = mle.litter_effects()
    assert_allclose(effects["estimate"] / sd, modes, atol=2e-3)
    assert effects["se"].between(0.1 * sd, 1.5 * sd).all()


def test_an_mle_gives_the_modes_of_random_slopes_under_a_link_with_corners():
    data = bl.datasets.load("cbpp")
    link = bl.get_link("prentice_m2")
    mle = bl.Model(
        "cases | trials(n) ~ x + (1 + x || herd)", data.assign(x=data.index % 3), link=link
    ).mle()
    effects = mle.litter_effects()
    assert list(effects["term"]) == ["Intercept", "x"] * 15
    assert np.isfinite(effects["estimate"]).all()
