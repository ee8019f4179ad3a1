import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from exact import disagreement, grid_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import BEETLES, MOTHS, assay, one_row_each

import bayes_links as bl
from bayes_links.bayes import sampling
from bayes_links.bayes.draws import SamplingOptions
from bayes_links.bayes.nuts import run_nuts
from bayes_links.numerics.importance_sampling import draw_importance_sample, run_metropolis_chains
from bayes_links.numerics.mixture import Mixture

LINKS = bl.link_names(compared=True)
SLOW_LINKS = "omega", "pregibon", "prentice", "prentice_m2", "stukel", "loglog"


@pytest.mark.parametrize(
    ("data", "link"),
    [
        pytest.param("beetles", link, marks=pytest.mark.slow if link in SLOW_LINKS else ())
        for link in [*LINKS, "log", "identity"]
    ]
    + [pytest.param("moths", link, marks=pytest.mark.slow) for link in LINKS],
)
def test_posterior_and_loo_match_grid_integration(data, link):
    posterior = assay(data, link).fit(seed=1)
    assert posterior.sampler == "batch"
    assert posterior.diagnostics["ess_bulk"].min() >= 1000
    assert posterior.diagnostics["r_hat"].max() <= 1.01
    grid = grid_for(posterior)
    assert disagreement(posterior, grid.values, grid.weights) < 4
    assert_allclose(posterior.loo().elpd_i, grid.loo(), atol=0.2)
    assert posterior.loo().elpd == pytest.approx(grid.loo().sum(), abs=0.3)


def test_the_comparison_with_the_grid_can_fail():
    posterior = assay("beetles").fit(seed=1)
    grid, centre = grid_for(posterior), posterior.values.mean(axis=(0, 1))
    values = centre + 0.92 * (posterior.values - centre)
    narrowed = SimpleNamespace(values=values, diagnostics=posterior.diagnostics)
    assert disagreement(narrowed, grid.values, grid.weights) > 4


def test_same_seed_same_draws_and_scores():
    first, again, other = (assay("beetles", "pregibon").fit(seed=seed) for seed in (3, 3, 4))
    assert_array_equal(first.values, again.values)
    assert first.loo().elpd == again.loo().elpd
    assert not np.array_equal(first.values, other.values)


@pytest.mark.parametrize("term", ["dose", "log(dose)", "sex * log(dose)"])
def test_units_rescale_the_doses_and_nothing_else(term):
    moths = bl.datasets.load("moths")
    milligrams, micrograms = (
        bl.Model(f"dead | trials(n) ~ {term}", moths.assign(dose=moths["dose"] * factor)).fit(
            seed=1
        )
        for factor in (1, 1000)
    )
    a, b = milligrams.effective_dose(0.5), micrograms.effective_dose(0.5)
    assert_allclose(
        b[["estimate", "lower", "upper"]], 1000 * a[["estimate", "lower", "upper"]], 1e-5
    )
    assert micrograms.loo().elpd == pytest.approx(milligrams.loo().elpd, abs=0.01)


def test_row_order_and_grouping_leave_the_posterior_alone():
    moths = bl.datasets.load("moths")
    expected = assay("moths").fit(seed=1).values
    shuffled = bl.Model(MOTHS, moths.sample(frac=1, random_state=0)).fit(seed=1)
    binary = bl.Model("dead ~ log2(dose) + sex", one_row_each(moths)).fit(seed=1)
    assert_allclose(shuffled.values, expected, atol=1e-6)
    assert_allclose(binary.values, expected, atol=1e-6)


def test_a_steep_curve_overrules_the_default_prior():
    data = pd.DataFrame(
        {"dose": [0, 1, 2, 3, 4, 100, 1000], "dead": [2, 9, 24, 41, 48, 50, 50], "n": 50}
    )
    model = bl.Model("dead | trials(n) ~ dose", data)
    difference = model.fit(seed=1).summary()["estimate"] - model.mle().params
    assert (difference.abs() < 0.6 * model.mle().se).all()


def test_dummies_in_place_of_the_intercept_give_the_same_curve():
    moths = bl.datasets.load("moths")
    usual, dummies = (
        bl.Model(
            f"dead | trials(n) ~ {terms} + log(dose)",
            moths.assign(dose=moths["dose"] * 1e9),
            link="cloglog",
        )
        .fit(seed=1)
        .predict()
        for terms in ("sex", "0 + sex")
    )
    assert_allclose(usual["estimate"], dummies["estimate"], atol=0.006)


def test_separated_data_have_a_posterior():
    data = bl.datasets.load("endometrial")
    posterior = bl.Model("high_grade ~ neovasculation + pulsatility + height", data).fit(seed=1)
    assert posterior.sampler == "batch"
    assert posterior.summary().loc["neovasculation", "lower"] > 0.5


def test_arviz_accepts_the_draws():
    posterior = assay("moths", "stukel").fit(seed=1)
    idata = posterior.idata
    assert list(az.summary(idata).index)[:5] == list(posterior.summary().index)
    assert az.loo(idata).elpd == pytest.approx(posterior.loo(refit=False).elpd, abs=0.02)
    assert len(az.psense_summary(idata)) == 8
    assert idata["posterior_predictive"]["dead"].dims == ("chain", "draw", "row")


def test_short_runs_have_the_shape_asked_for():
    posterior = assay("beetles").fit(seed=1, draws=150, chains=2)
    assert dict(posterior.idata["posterior"]["logdose"].sizes) == {"chain": 2, "draw": 150}
    assert posterior.loo().n_samples == 300


def test_a_hopeless_run_raises_with_its_draws(monkeypatch):
    monkeypatch.setattr(sampling, "MIN_ESS", 10**6)
    with pytest.raises(bl.ConvergenceError, match="ess_bulk of Intercept") as caught:
        assay("beetles").fit(seed=1, sampler="batch")
    assert "logdose" in caught.value.idata["posterior"]


def test_a_proposal_that_misses_the_tail_is_noticed():
    rng = np.random.default_rng(0)
    narrow = Mixture.from_scales(np.ones(1), np.zeros((1, 2)), 0.02 * np.eye(2)[None])
    sample = draw_importance_sample(lambda z: -(z**2).sum(axis=1) / 2, narrow, 8000, rng)
    assert "weight" in sampling._diagnose_weights(sample)
    assert not sampling._diagnose_weights(replace(sample, log_weights=rng.normal(0, 0.2, 8000)))


def test_chains_on_samples_pooled_from_two_proposals_have_the_target_distribution():
    rng = np.random.default_rng(0)

    def draw_sample(location, variance):
        mixture = Mixture.from_scales(np.ones(1), np.array([[location]]), np.array([[[variance]]]))
        return draw_importance_sample(lambda z: -(z[:, 0] ** 2) / 2, mixture, 20_000, rng)

    pooled = (left := draw_sample(-0.7, 1.5)).pool_samples(draw_sample(0.7, 1.5), rng)
    assert len(pooled.points) == 40_000
    for chain in pooled.points[run_metropolis_chains(pooled, 4, 1000, rng), 0]:
        assert stats.kstest(chain, "norm").pvalue > 0.001
    assert left.pool_samples(draw_sample(3.0, 0.1), rng) is left


def test_neither_engine_imports_pymc_by_default():
    code = (
        f"import sys, bayes_links as bl; m = bl.Model({BEETLES!r}, bl.datasets.load('beetles'));"
        "m.mle().summary(); assert 'arviz_stats' not in sys.modules; m.fit().loo();"
        "assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loo_on_many_units_equals_arviz():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, 600)
    data = pd.DataFrame({"x": x, "y": rng.logistic(size=600) < x})
    posterior = bl.Model("y ~ x", data).fit(seed=1)
    ours, theirs = posterior.loo(refit=False), az.loo(posterior.idata)
    assert np.abs(ours.elpd_i - theirs.elpd_i).max() < 1e-3
    assert np.mean(np.isnan(ours.pareto_k)) > 0.9


def test_the_background_has_its_documented_prior():
    """When every dosed animal responds, only the controls and the prior bear on the background."""
    data = pd.DataFrame({"dose": [0, 1, 2], "dead": [1, 10**5, 10**5], "n": [30, 10**5, 10**5]})
    fit = bl.Model("dead | trials(n) ~ log(dose)", data, background=True).fit(seed=1)
    root = np.linspace(0, 1, 20_001)
    weights = np.exp(-2 * root**2) * root**2 * (1 - root**2) ** 29
    assert fit.values[..., 2].mean() == pytest.approx(np.average(root**2, weights=weights), 0.06)


@pytest.mark.slow
def test_nuts_without_a_possible_start_gives_our_error():
    far = Mixture.from_scales(np.ones(1), np.full((1, 2), 500.0), np.eye(2)[None])
    options = SamplingOptions(2, 100, np.random.default_rng(0))
    with pytest.raises(bl.ConvergenceError, match="no start"):
        run_nuts(assay("beetles", link="identity").priors, far, options, 0.9, 1)


@pytest.mark.slow
def test_a_seed_gives_the_same_nuts_draws_whether_or_not_the_code_is_cached(tmp_path):
    code = (
        "import bayes_links as bl\n"
        "model = bl.Model('dead | trials(n) ~ hb + (1 | litter)', bl.datasets.load('lirat'))\n"
        "print(model.fit(seed=1, sampler='nuts').values.sum())"
    )
    env = {**os.environ, "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    cold, warm = (subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(2))
    assert float(cold) == float(warm)
