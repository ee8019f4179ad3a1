"""Draws from the prior, priors on a dose, and a dose's sensitivity to the prior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact import disagreement
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assay, teratology, with_controls

import bayes_links as bl

LOG_DOSE = "dead | trials(n) ~ log(dose)"


def test_the_prior_has_its_documented_distribution(tmp_path):
    model = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(litters=8))
    prior = model.sample_prior(seed=1)
    intercept, slope, sd = prior.values.reshape(-1, 3).T
    doses, draws = model.design.data["dose"], prior.idata["prior"]
    for values, expected in (
        (intercept + slope * doses.mean(), stats.t(4, scale=3)),
        (slope * doses.std(ddof=0), stats.t(4, scale=3)),
        (sd, stats.halfnorm(scale=2.5)),
        ((draws["effect_litter"] / draws["sd_litter"])[..., 7].values.ravel(), stats.norm()),
    ):
        assert stats.kstest(values, expected.cdf).pvalue > 0.001
    assert len(prior.plot().lines) > 50
    prior.save(tmp_path / "prior.nc")
    assert repr(bl.load(tmp_path / "prior.nc")) == repr(prior)
    with pytest.raises(bl.FormulaError, match="needs a posterior"):
        prior.loo()


def test_an_improper_prior_cannot_be_sampled():
    model = assay("beetles", priors={"logdose": pm.Flat.dist()})
    with pytest.raises(bl.FormulaError, match="improper"):
        model.sample_prior()
    assert "prior" not in model.fit(seed=1, draws=10).idata


@pytest.mark.parametrize(
    ("terms", "name", "options"),
    [
        ("log(dose)", "ED50", {"link": "stukel", "background": True}),
        ("log10(dose)", "BMD10", {"background": True, "maximum": 0.9}),
        ("dose", "ED90", {"link": "probit"}),
        ("dose", "BMD05", {"link": "cloglog"}),
        ("boxcox(dose)", "BMD10", {}),
        ("dose", "ED50", {"curve": "weibull"}),
        ("dose", "BMD5", {"curve": "hill"}),
    ],
)
def test_the_named_dose_is_the_dose_of_each_draw(terms, name, options):
    priors = {name: pm.LogNormal.dist(1, 0.3)}
    model = bl.Model(f"dead | trials(n) ~ {terms}", with_controls(), priors=priors, **options)
    posterior, level = model.fit(seed=1, draws=100), float(name.lstrip("BMDE")) / 100
    dose = posterior.idata["posterior"][name].to_numpy().ravel()
    risks = posterior.predict({"dose": [0, *dose[:20]]}, return_draws=True)[0, :20].to_numpy()
    baseline = risks[:, 0] * ("BMD" in name or "background" in posterior.summary().index)
    assert_allclose((risks[:, 1:].diagonal() - baseline) / (1 - baseline), level, rtol=1e-6)
    drawn = model.sample_prior(seed=1).idata["prior"][name].to_numpy().ravel()
    assert stats.kstest(np.log(drawn), stats.norm(1, 0.3).cdf).pvalue > 0.001


@pytest.mark.parametrize("rows", [slice(1, None), slice(3, 4)], ids=["six doses", "one dose"])
def test_priors_on_the_ed50_and_the_slope_give_the_exact_posterior(rows, tmp_path):
    data = with_controls()[rows]
    priors = {"ED50": pm.LogNormal.dist(2, 0.4), "log(dose)": pm.Gamma.dist(8, 5)}
    posterior = bl.Model(LOG_DOSE, data, priors=priors).fit(seed=1)
    u, slope = (x.ravel() for x in np.meshgrid(np.linspace(0.5, 4, 500), np.linspace(0.05, 5, 500)))
    risk = special.expit(slope[:, None] * (np.log(data["dose"].to_numpy()) - u[:, None]))
    log_density = stats.binom.logpmf(data["dead"], 50, risk).sum(axis=1)
    log_density += stats.norm.logpdf(u, 2, 0.4) + stats.gamma.logpdf(slope, 8, scale=0.2)
    assert disagreement(posterior, np.c_[-slope * u, slope], special.softmax(log_density)) < 4
    posterior.save(tmp_path / "fit.nc")
    assert_allclose(bl.load(tmp_path / "fit.nc").values, posterior.values)


def test_the_prior_of_the_ed50_is_reported_as_given():
    prior = bl.Model(
        LOG_DOSE, with_controls()[1:], priors={"ED50": pm.LogNormal.dist(1, 0.3)}
    ).sample_prior(seed=1)
    found = prior.effective_dose().loc[0, ["lower", "estimate", "upper"]].astype(float)
    assert_allclose(found, np.exp(stats.norm.ppf([0.025, 0.5, 0.975], 1, 0.3)), rtol=0.04)


def test_one_dose_needs_a_prior_on_every_coefficient():
    data = pd.DataFrame({"dose": [5, 5], "n": 20, "dead": [7, 9]})
    priors = {"Intercept": pm.Normal.dist(0, 2), "log(dose)": pm.Normal.dist(1, 0.5)}
    model = bl.Model(LOG_DOSE, data, priors=priors)
    a, b = (x.ravel() for x in np.meshgrid(np.linspace(-7, 3, 500), np.linspace(-2, 4, 500)))
    log_density = stats.binom.logpmf(16, 40, special.expit(a + b * np.log(5)))
    log_density += stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b, 1, 0.5)
    assert disagreement(model.fit(seed=1), np.c_[a, b], special.softmax(log_density)) < 4
    with pytest.raises(bl.DataError, match="same value"):
        model.mle()
    with pytest.raises(bl.DataError, match="same value"):
        bl.Model(LOG_DOSE, data, priors={"Intercept": priors["Intercept"]})


def test_comparisons_take_a_prior_on_a_dose():
    priors = {"ED50": pm.LogNormal.dist(np.log(20), 0.01)}
    links = bl.compare_links(LOG_DOSE, with_controls()[1:], ["logit", "probit"], priors=priors)
    curves = bl.compare_curves("dead | trials(n) ~ dose", with_controls(), "weibull", priors=priors)
    for comparison in (links, curves):
        assert comparison.effective_dose()["estimate"].item() == pytest.approx(20, rel=0.03)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["ED50", "BMD10"], "Only one dose"),
        (["ED100"], "below 100"),
        (["ED50", "Intercept"], "cannot be combined"),
    ],
)
def test_conflicting_dose_priors_are_refused(names, message):
    with pytest.raises(bl.FormulaError, match=message):
        assay("moths", priors=dict.fromkeys(names, pm.Exponential.dist(1)))


def test_power_scaling_matches_a_refit_under_the_scaled_prior():
    def fit(sd):
        priors = {"Intercept": pm.Normal.dist(-2, sd), "log(dose)": pm.Normal.dist(1.2, sd / 2)}
        return bl.Model(LOG_DOSE, with_controls()[1:], priors=priors).fit(seed=1)

    table, columns = fit(0.3).prior_sensitivity(p=0.1), ["estimate", "lower", "upper"]
    for label, sd in (("weakened", 0.3 * 2**0.5), ("strengthened", 0.3 / 2**0.5)):
        expected = fit(sd).effective_dose(0.1).loc[0, columns]
        assert_allclose(table.loc[label, columns].astype(float), expected.astype(float), rtol=0.04)
