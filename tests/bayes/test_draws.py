"""Draws of derived quantities, predictions, contrasts, and pooling across assays."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import MOTHS, assay, miners, teratology, with_controls

import bayes_links as bl

ASSAYS = "dead | trials(n) ~ log(dose) + (1 + log(dose) | assay)"


def simulate_assays():
    rng, dose = np.random.default_rng(3), np.tile([1, 2, 4, 8, 16], 4)
    risk = special.expit(1.5 * np.log(dose / np.repeat([2, 4, 5, 9], 5)))
    labels = np.repeat(list("ABCD"), 5)
    return pd.DataFrame({"assay": labels, "dose": dose, "n": 30, "dead": rng.binomial(30, risk)})


@cache
def fit_assays():
    return bl.Model(ASSAYS, simulate_assays()).fit(seed=1, draws=250)


@cache
def fit_moths():
    return assay("moths").fit(seed=1)


def unpack(posterior):
    return posterior.values.transpose(2, 0, 1)


def test_doses_potency_and_odds_ratios_follow_the_parameters_draw_by_draw():
    intercept, slope, male = unpack(posterior := fit_moths())
    doses = posterior.effective_dose([0.5, 0.9], return_draws=True)
    assert doses.dims == ("chain", "draw", "sex", "p")
    assert_allclose(doses.sel(sex="female", p=0.5), 2 ** (-intercept / slope))
    assert_allclose(doses.sel(sex="male", p=0.9), 2 ** ((np.log(9) - intercept - male) / slope))
    potency = posterior.relative_potency("sex", return_draws=True)
    assert_allclose(potency.sel(sex="male"), 2 ** (male / slope))
    ratios = posterior.odds_ratios(return_draws=True)
    assert_allclose(ratios.sel(parameter="sex[T.male]"), np.exp(male))
    assert_allclose(posterior.odds_ratios()["upper"].iloc[1], np.quantile(np.exp(male), 0.975))


def test_settings_that_are_no_grid_lie_along_row():
    data = bl.datasets.load("moths").assign(age=np.arange(12) % 5)
    posterior = bl.Model(f"{MOTHS} + age", data).fit(seed=1, draws=50)
    at = pd.DataFrame({"sex": ["male", "female"], "age": [1, 3]})
    doses = posterior.effective_dose([0.5, 0.9], dose="dose", at=at, return_draws=True)
    assert doses.dims == ("chain", "draw", "row", "p")
    assert list(doses["age"]) == [1, 3]
    expected = posterior.effective_dose([0.5, 0.9], dose="dose", at=at)["estimate"]
    assert_allclose(doses.median(("chain", "draw")).values.ravel(), expected)


def test_discounted_benchmark_draws_give_the_limits_of_the_table():
    data = with_controls().assign(dead=[6, 12, 13, 15, 16, 20, 22])
    posterior = bl.Model("dead | trials(n) ~ log(dose)", data, background=True).fit(seed=1)
    row, draws = posterior.benchmark_dose().iloc[0], posterior.benchmark_dose(return_draws=True)
    assert "discounted" in draws.attrs["note"]
    assert float((draws < row["lower"]).mean()) == pytest.approx(0.05, abs=0.012)
    assert float((draws < row["estimate"]).mean()) == pytest.approx(0.5, abs=0.03)


def test_categories_are_a_dimension():
    draws = miners().fit(seed=1, draws=50).predict({"years": [10, 40]}, return_draws=True)
    assert draws.dims == ("chain", "draw", "row", "category")
    assert_allclose(draws.sum("category"), 1)
    assert list(draws["years"]) == [10, 40]


def test_an_mle_has_no_draws():
    with pytest.raises(bl.FormulaError, match="no draws"):
        assay("moths").mle().effective_dose(return_draws=True)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_a_contrast_averages_over_the_other_covariates(scale):
    def compute_expected(intercept, slope, male):
        eta = np.multiply.outer(np.arange(6), slope) + intercept
        p, p0 = special.expit(eta + male).mean(axis=0), special.expit(eta).mean(axis=0)
        ratio = p / p0
        return {"difference": p - p0, "ratio": ratio, "odds_ratio": ratio * (1 - p0) / (1 - p)}[
            scale
        ]

    arguments, mle = ({"sex": "male"}, {"sex": "female"}, scale), assay("moths").mle()
    draws = fit_moths().contrast(*arguments, return_draws=True)
    assert_allclose(draws, compute_expected(*unpack(fit_moths())))
    transform = np.asarray if scale == "difference" else np.log
    moved = (mle.params.to_numpy() + h * np.eye(3) for h in (1e-5, -1e-5))
    gradient = np.subtract(*(transform(compute_expected(*x.T)) for x in moved)) / 2e-5
    half = stats.norm.ppf(0.975) * np.sqrt(gradient @ mle.cov @ gradient)
    expected = transform(compute_expected(*mle.params)) + np.array([0, -half, half])
    found = mle.contrast(*arguments).loc[0, ["estimate", "lower", "upper"]].astype(float)
    assert_allclose(transform(found), expected, rtol=1e-5)


def test_a_contrast_needs_the_same_covariates_on_both_sides():
    with pytest.raises(bl.DataError, match="same covariates"):
        fit_moths().contrast({"sex": "male"}, {"dose": 1})


@pytest.mark.parametrize("terms", ["dose", "dose + (1 | litter)"])
def test_predictive_counts_have_the_exact_distribution(terms):
    family = "binomial" if "|" in terms else "beta_binomial"
    model = bl.Model(f"affected | trials(n) ~ {terms}", teratology(litters=24), family=family)
    posterior, new = model.fit(seed=1, draws=8000), {"dose": 75, "n": 14}
    intercept, slope, spread = unpack(posterior).reshape(3, -1, 1)
    eta, counts = intercept + 75 * slope, np.arange(15)
    if family == "binomial":
        risk = special.expit(eta + spread * stats.norm.ppf(np.arange(0.5, 50) / 50))
        expected = stats.binom.cdf(counts, 14, risk.reshape(-1, 1)[::7]).mean(axis=0)
    else:
        shapes = (special.expit(s * eta) * (1 / spread - 1) for s in (1, -1))
        expected = stats.betabinom.pmf(counts, 14, *shapes).mean(axis=0).cumsum()
    draws = posterior.predict(new, observation=True, return_draws=True).to_numpy().ravel()
    assert_allclose((draws[:, None] <= counts).mean(axis=0), expected, atol=0.025)
    assert posterior.predict(new, observation=True)["upper"].item() == np.argmax(expected > 0.975)
    with pytest.raises(bl.DataError, match="Add the column 'n'"):
        posterior.predict({"dose": 75}, observation=True)


def test_a_comparison_pools_predictions_and_potencies_by_weight():
    comparison = bl.compare_links(MOTHS, bl.datasets.load("moths"), ["logit", "cloglog"], seed=1)
    weights, new = comparison.table["weight"], {"dose": 1, "sex": "female"}
    for method, argument in (("predict", new), ("relative_potency", "sex")):
        row = getattr(comparison, method)(argument).iloc[0]
        draws = {
            k: getattr(f, method)(argument, return_draws=True) for k, f in comparison.fits.items()
        }
        for column, level in (("lower", 0.025), ("estimate", 0.5), ("upper", 0.975)):
            found = sum(w * float((draws[k] < row[column]).mean()) for k, w in weights.items())
            assert found == pytest.approx(level, abs=0.1 * np.sqrt(level * (1 - level)) / 2)
    doses = comparison.effective_dose(return_draws=True)
    ratios = doses.sel(sex="female") / doses.sel(sex="male")
    assert_allclose(ratios, comparison.relative_potency("sex", return_draws=True)[..., 0])
    assert comparison.effective_dose(by_model=True, return_draws=True).sizes["model"] == 2


def test_every_assay_gets_its_dose_and_potency_from_the_effects_in_idata():
    posterior = fit_assays()
    draws = posterior.idata["posterior"]
    intercept = draws["Intercept"] + draws["effect_assay"]
    expected = np.exp(-intercept / (draws["log(dose)"] + draws["effect_assay[log(dose)]"]))
    assert_allclose(posterior.effective_dose(litter="each", return_draws=True), expected)
    potency = posterior.relative_potency("assay", reference="B", return_draws=True)
    assert_allclose(potency, expected.sel(assay="B", drop=True) / expected.drop_sel(assay="B"))
    effects = posterior.litter_effects(return_draws=True)
    assert_allclose(effects.sel(term="Intercept"), draws["effect_assay"])
    assert len(posterior.plot().get_legend_handles_labels()[1]) == 5


def test_the_mle_gives_the_potency_of_each_assay():
    mle = bl.Model(ASSAYS, simulate_assays()).mle()
    doses, table = mle.effective_dose(litter="each")["estimate"], mle.relative_potency("assay")
    assert_allclose(table["estimate"], doses[0] / doses[1:])
    own = fit_assays().relative_potency("assay")
    assert (table["estimate"].between(own["lower"], own["upper"])).all()
    assert (own["estimate"].between(table["lower"], table["upper"])).all()


def test_each_row_is_predicted_in_its_own_group():
    posterior, new = fit_assays(), pd.DataFrame({"assay": list("DAD"), "dose": [2, 4, 8]})
    expected = [posterior.predict(new, litter=k)["estimate"][i] for i, k in enumerate("DAD")]
    assert_allclose(posterior.predict(new, litter="own")["estimate"], expected)
    assert "'assay' is not used" in posterior.predict(new)["note"][0]
    with pytest.raises(bl.DataError, match="label that the data did not have"):
        posterior.predict(new.assign(assay="E"), litter="own")


def test_loo_by_row_matches_exact_integration():
    """On a grid of the intercept and the SD, with the slope fixed by an offset."""
    data = simulate_assays().assign(x=lambda d: 1.5 * np.log(d["dose"]))
    data.loc[19, "dead"] = 8  # An outlier, which needs a refit.
    posterior = bl.Model("dead | trials(n) ~ offset(x) + (1 | assay)", data).fit(seed=1)
    mean, sd = np.linspace(-12, 8, 161)[:, None, None], np.arange(0.025, 9, 0.05)[:, None]
    level = np.linspace(-6, 2, 401)
    rows = stats.binom.pmf(data[["dead"]], 30, special.expit(level + data[["x"]].to_numpy()))
    prior = stats.t.pdf(mean + data["x"].mean(), 4, scale=3) * stats.norm.pdf(sd, 0, 2.5)
    density = stats.norm.pdf(level, mean, sd)

    def compute_evidence(rows):
        return (
            prior[..., 0] * (density @ rows.reshape(4, 5, -1).prod(axis=1).T).prod(axis=-1)
        ).sum()

    without = [compute_evidence(np.where(np.arange(20)[:, None] == i, 1, rows)) for i in range(20)]
    loo = posterior.loo(by="row")
    assert_allclose(loo.elpd_i, np.log(compute_evidence(rows) / without), atol=0.08)
    assert "another row of a known assay" in repr(bl.compare({"a": posterior}, by="row"))
    assert "a new assay" in bl.compare({"a": posterior}).question


def test_refitted_scores_by_row_agree_with_importance_sampling(monkeypatch):
    model = bl.Model("dead | trials(n) ~ log(dose) + (1 | assay)", simulate_assays()[::2])
    expected = model.fit(seed=1).loo(by="row")
    monkeypatch.setattr("bayes_links.bayes.loo.REFIT_K", -9)
    found = model.fit(seed=1).loo(by="row")
    assert found.refitted.all()
    assert_allclose(found.elpd_i, expected.elpd_i, atol=0.12)


@pytest.mark.parametrize("name", ["weight", "risk", "p", "category", "model", "scope"])
def test_a_covariate_named_like_a_result_keeps_its_settings(name):
    data = bl.datasets.load("moths").rename(columns={"sex": name})
    posterior = bl.Model(f"dead | trials(n) ~ log(dose) + {name}", data).fit(seed=1, draws=20)
    expected = posterior.benchmark_dose([0.1, 0.2])["estimate"].to_numpy().reshape(2, 2)
    draws = posterior.benchmark_dose([0.1, 0.2], return_draws=True)
    assert_allclose(draws.median(("chain", "draw")), expected, rtol=0.05)
    assert posterior.predict(return_draws=True).shape == (4, 20, 12)


def test_predictive_counts_of_separate_calls_are_independent_given_the_risk():
    new = pd.DataFrame({"dose": 3, "sex": ["male", "female"], "n": 20})
    first, second = (
        fit_moths().predict(rows, observation=True, return_draws=True).values.ravel()
        for rows in (new[:1], new[1:])
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
