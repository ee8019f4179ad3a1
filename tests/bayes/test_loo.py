"""Which units LOO leaves out, and what it reports about them."""

import warnings
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assay, one_row_each, teratology

import bayes_links as bl
from bayes_links.bayes import refit

LITTER_FORMULA = "affected ~ 1 + (1 | litter)"
LITTERS = pd.DataFrame({"litter": range(8), "affected": [1, 2, 0, 1, 3, 4, 2, 100], "n": 100})
PUPS = one_row_each(LITTERS, "affected")
CONTROLLED = pd.DataFrame({"dose": [0, 10, 30, 100], "y": [0, 5, 20, 41], "n": 50})


def integrate_litter_scores():
    """Each litter's LOO score under a common risk and the default prior, on a grid."""
    eta = np.linspace(-12, 1, 20001)[:, None]
    events, failures = LITTERS["affected"].to_numpy(), 100 - LITTERS["affected"].to_numpy()
    log_lik = events * special.log_expit(eta) + failures * special.log_expit(-eta)
    joint = stats.t.logpdf(eta, 4, scale=3) + log_lik.sum(axis=1, keepdims=True)
    return special.logsumexp(joint) - special.logsumexp(joint - log_lik, axis=0)


def test_a_model_without_litters_is_refitted_without_the_whole_litter():
    ranking = bl.compare_links(
        LITTER_FORMULA, PUPS, "logit", litters=["random", "ignored"], seed=1, draws=10_000
    )
    assert ranking.table.loc["logit (ignored)", "elpd"] == pytest.approx(
        integrate_litter_scores().sum(), abs=0.2
    )


def test_a_litter_with_a_sample_of_its_own_is_left_out_whole(monkeypatch):
    monkeypatch.setattr("bayes_links.bayes.loo.REFIT_K", -np.inf)
    monkeypatch.setattr(refit, "MAX_SHARED_ERROR", 0.0)  # No litter can then use the shared sample.
    grouping = bl.Model(LITTER_FORMULA, PUPS).design.groups[0]
    loo = bl.Model("affected ~ 1", PUPS).fit(seed=1).loo(by=grouping)
    assert loo.refitted.all()
    assert_allclose(loo.elpd_i, integrate_litter_scores(), atol=0.1)


@pytest.mark.slow
def test_nuts_leaves_out_the_whole_litter(monkeypatch):
    monkeypatch.setattr(refit, "needs_nuts", lambda *_: True)
    draws = bl.Model("affected ~ 1", PUPS).fit(seed=1).estimator.draws
    likelihood, grouping = draws.priors.likelihood, bl.Model(LITTER_FORMULA, PUPS).design.groups[0]
    likelihood = replace(likelihood, merged_partition=likelihood.partition.merge_units(grouping))
    outlier, rng = likelihood.partition.cell[-1], np.random.default_rng(1)
    [(internal, weights)] = refit.sample_without_units(
        draws.priors.with_likelihood(likelihood), draws.proposal, np.array([outlier]), rng
    )
    eta, events = np.linspace(-12, 1, 20001), LITTERS["affected"][:-1].sum()
    log_density = stats.t.logpdf(eta, 4, scale=3) + stats.binom.logpmf(
        events, 700, special.expit(eta)
    )
    expected = special.softmax(log_density) @ eta
    assert weights @ likelihood.response.to_reported_scale(internal)[:, 0] == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize("formula", ["affected ~ 1", LITTER_FORMULA])
def test_by_is_validated_with_and_without_litters(formula):
    posterior = bl.Model(formula, PUPS).fit(seed=1)
    other_rows = bl.Model(LITTER_FORMULA, PUPS[1:]).design.groups[0]
    for by in ("nonsense", 3, other_rows):
        with pytest.raises(bl.DataError, match="by="):
            posterior.loo(by=by)


def test_by_may_only_repeat_the_grouping_of_a_litter_model():
    posterior = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(litters=8)).fit(
        seed=1
    )
    assert posterior.loo(by="litter", refit=False) is posterior.loo(refit=False)
    paired = teratology(litters=8).assign(cage=np.arange(8) // 2)
    cages = bl.Model("affected | trials(n) ~ dose + (1 | cage)", paired).design.groups[0]
    with pytest.raises(bl.DataError, match="by="):
        posterior.loo(by=cages)


def test_stacking_does_not_underflow_on_large_groups():
    rng = np.random.default_rng(0)
    litter, x = np.repeat(np.arange(6), 1500), rng.integers(0, 2, 9000)
    data = pd.DataFrame({"litter": litter, "x": x, "y": rng.logistic(size=9000) < 0.25 * x})
    fits = {t: bl.Model(f"y ~ {t} + (1 | litter)", data).fit(seed=1) for t in ("1", "x")}
    scores = {name: fit.loo().elpd_i.values for name, fit in fits.items()}
    assert np.exp(scores["x"]).max() == 0
    weights = np.linspace(1e-6, 1 - 1e-6, 1001)[:, None]
    objective = np.logaddexp(np.log(weights) + scores["x"], np.log1p(-weights) + scores["1"])
    expected = weights[objective.sum(axis=1).argmax(), 0]
    assert expected > 0.95
    table = bl.compare(fits, weights="stacking").table
    assert table.loc["x", "weight"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("link", ["logit", "cloglog", "aranda_ordaz_symmetric"])
def test_a_constant_likelihood_has_no_pareto_k_and_no_warning(link):
    with warnings.catch_warnings(action="error"):
        posterior = bl.Model("y | trials(n) ~ log(dose)", CONTROLLED, link=link).fit(seed=1)
        loo, influence = posterior.loo(), posterior.influence()
        text = str(loo)
    assert (float(loo.elpd_i[0]), bool(loo.refitted[0]), loo.warning) == (0, False, False)
    assert np.isnan([loo.pareto_k[0], influence["pareto_k"][0]]).all()
    assert np.isfinite(loo.pareto_k[1:]).all()
    assert "k not estimated" in text


def test_refitted_units_keep_their_pareto_k_and_are_listed():
    data = pd.DataFrame({"y": [100, 110, 90, 900], "n": 1000}, list("abcd"))
    posterior = bl.Model("y | trials(n) ~ 1", data).fit(seed=1)
    with pytest.warns(UserWarning, match="Pareto"):
        expected = az.loo(posterior.idata).pareto_k
    refitted, plain = posterior.loo(), posterior.loo(refit=False)
    assert_allclose(refitted.pareto_k, expected, rtol=0.1)
    assert_allclose(refitted.pareto_k, plain.pareto_k)
    assert "Refitted: a, b, c, d" in str(refitted)
    assert "good" not in str(refitted)
    assert (refitted.warning, plain.warning) == (False, True)
    assert "unreliable" in str(plain)


def test_units_that_are_not_smoothed_have_no_pareto_k():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, 600)
    posterior = bl.Model("y ~ x", {"x": x, "y": rng.logistic(size=600) < x}).fit(seed=1)
    span = np.ptp(posterior.idata["log_likelihood"]["y"].values, axis=(0, 1))
    loo = posterior.loo()
    assert np.array_equal(np.isnan(loo.pareto_k), span < 1.5)
    assert not loo.refitted[span < 1.5].any()


@pytest.mark.parametrize("name", ["component", "label", "variable", "alpha", "latent-obs_var"])
def test_prior_sensitivity_takes_the_names_of_arviz_dimensions(name, tmp_path):
    expected = az.psense_summary(assay("beetles").fit(seed=1).idata, round_to=6)[:2]
    data = bl.datasets.load("beetles")
    fit = bl.Model(f"dead | trials(n) ~ `{name}`", data.rename(columns={"logdose": name})).fit(
        seed=1
    )
    fit.save(tmp_path / "fit.nc")
    found = bl.load(tmp_path / "fit.nc").prior_sensitivity()
    pd.testing.assert_frame_equal(found, expected.rename({"logdose": name}))
    response = bl.Model(f"`{name}` | trials(n) ~ logdose", data.rename(columns={"dead": name}))
    pd.testing.assert_frame_equal(response.fit(seed=1).prior_sensitivity(), expected)


def test_a_constant_prior_has_no_sensitivity_and_no_warning():
    priors = dict.fromkeys(["Intercept", "logdose"], pm.Uniform.dist(-200, 200))
    posterior = assay("beetles", priors=priors).fit(seed=1)
    with warnings.catch_warnings(action="error"):
        table = posterior.prior_sensitivity()
    assert_allclose(table["prior"], 0, atol=1e-4)
