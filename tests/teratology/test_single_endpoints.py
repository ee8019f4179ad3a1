"""Measurements, groups and EPA's litter curves, against lme4 and pybmds."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from support import mark_slow, outside, reference

import bayes_links as bl

MIXED, BMDS = reference("mixed"), reference("bmds_continuous")
RESPONSES = {
    "normal": "weight ~ x",
    "poisson": "count ~ x + offset(log(exposure))",
    "binomial": "events | trials(trials) ~ x",
}
PUPS = "weight ~ treatment + litter_size + sex + (1 | litter)"


@pytest.mark.parametrize("case", MIXED["fits"], ids=lambda case: case["family"] + case["term"])
def test_groups_match_lme4(case):
    formula = f"{RESPONSES[case['family']]} + {case['term']}"
    model = bl.Model(formula, MIXED["data"], family=case["family"], same_litter=True)
    # lme4's default is Laplace's approximation, which is the quadrature with one node.
    mle = model.mle() if case["family"] == "normal" else model.mle(quadrature=1)
    assert mle.loglik == pytest.approx(case["loglik"], abs=1e-3)
    assert_allclose(mle.params[:2], case["coef"], atol=3e-4)
    sds = mle.params.filter(regex="^sd_|^sigma")
    assert_allclose(np.sort(sds), np.sort(case["sd"]), atol=1e-3)
    assert_allclose(mle.se[:2], case["se"], rtol=0.02)


def test_the_result_names_its_integral():
    for term, name in (
        ("(1 | litter)", "Gauss-Hermite"),
        ("(1 | litter) + (1 | rater)", "Laplace"),
    ):
        assert name in repr(bl.Model(f"count ~ x + {term}", MIXED["data"], family="poisson").mle())


def test_pup_weights_match_lme4():
    expected = reference("pup_weights")[PUPS]
    mle = bl.Model(PUPS, bl.datasets.load("rat_pup_weights"), family="normal").mle()
    assert mle.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    assert_allclose(np.sort(mle.params[:5]), sorted(expected["coef"].values()), atol=1e-5)
    assert_allclose(mle.params[["sd_litter", "sigma"]], [*expected["sd"].values()], rtol=1e-4)


def test_a_lognormal_fit_is_the_normal_one_of_the_logs():
    data = bl.datasets.load("rat_pup_weights")
    logs = data.assign(weight=np.log(data["weight"]))
    mle, expected = (
        bl.Model(PUPS, data, family="lognormal").mle(),
        bl.Model(PUPS, logs, family="normal").mle(),
    )
    assert_allclose(mle.params, expected.params, atol=1e-6)
    assert mle.loglik == pytest.approx(expected.loglik - logs["weight"].sum())


def test_a_normal_posterior_has_students_limits():
    """The default priors are nearly flat on the mean and the log SD."""
    weight = np.array(BMDS["data"]["weight"][:20])
    found = bl.Model("weight ~ 1", {"weight": weight}, family="normal").fit(seed=0).summary()
    expected = stats.t(19, weight.mean(), stats.sem(weight)).interval(0.95)
    assert_allclose(
        found.loc["Intercept", ["lower", "upper"]].astype(float),
        expected,
        atol=0.15 * stats.sem(weight),
    )


@pytest.mark.parametrize("case", BMDS["fits"], ids=lambda case: f"{case['curve']}, {case['risk']}")
def test_continuous_curves_match_pybmds(case):
    mle = bl.Model("weight ~ dose", BMDS["data"], family="normal", curve=case["curve"]).mle()
    found = mle.benchmark_dose(case["bmr"], case["risk"]).iloc[0]
    assert mle.loglik == pytest.approx(case["loglik"], abs=1e-6)
    assert found["estimate"] == pytest.approx(case["bmd"], rel=1e-4)
    assert found["lower"] == pytest.approx(case["bmdl"], rel=5e-3)  # pybmds interpolates.


def test_the_average_of_continuous_curves_is_blind_to_units():
    data = pd.DataFrame(BMDS["data"])
    limits = [
        bl.compare_curves("weight ~ dose", own, family="normal").benchmark_dose()["lower"].item()
        for own in (data, data * 1000)
    ]
    assert limits[1] == pytest.approx(1000 * limits[0], rel=0.02)
    assert 0.7 < limits[0] / BMDS["fits"][0]["bmdl"] < 1.1


def assert_nested_logistic(data, covariate, loglik, bmd, bmdl):
    mle = bl.Model(
        "y | trials(n) ~ dose", data, curve="nested_logistic", litter_covariate=covariate
    ).mle()
    constant = np.log(special.comb(data["n"], data["y"])).sum()
    assert mle.loglik - constant == pytest.approx(loglik, abs=2e-3)
    found = mle.benchmark_dose().iloc[0]
    assert found["estimate"] == pytest.approx(bmd, rel=5e-3)
    assert found["lower"] == pytest.approx(bmdl, rel=1e-3)


def test_the_nested_logistic_matches_pybmds():
    assert_nested_logistic(BMDS["litters"], "n", **BMDS["nested_logistic"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ethylene_malformation_litters", (None, -354.514, 496.6, 349.3)),
        ("ethylene_malformation_litters", ("n", -353.806, 477.4, 326.7)),
        ("egde_litters", (None, -423.291, 46.63, 28.70)),
        ("epa_example_litters", (None, -269.656, 6.251, 4.654)),
    ],
)
def test_the_nested_logistic_on_real_studies(name, expected):
    assert_nested_logistic(outside(name), *expected)


def test_the_nctr_likelihood_is_that_of_its_formula():
    data = pd.DataFrame(BMDS["litters"])
    mle = bl.Model("y | trials(n) ~ dose", data, curve="nctr", litter_covariate="n").mle()
    risk = mle.predict(method="delta")["estimate"].to_numpy()
    # The hazard is (a + b n) + (c + d n) dose^slope.
    power = data["dose"] ** mle.params["slope"]
    columns = np.column_stack([1 + 0 * power, data["n"], power, data["n"] * power])
    assert np.linalg.lstsq(columns, -np.log1p(-risk))[1] < 1e-16
    size = 1 / mle.params[[f"rho[{dose}]" for dose in data["dose"]]].clip(1e-7).to_numpy() - 1
    expected = stats.betabinom.logpmf(data["y"], data["n"], risk * size, (1 - risk) * size)
    assert mle.loglik == pytest.approx(expected.sum(), abs=1e-4)


def test_fetuses_are_summed_by_litter():
    litters = pd.DataFrame(BMDS["litters"]).rename_axis("litter").reset_index()
    rows = litters.loc[litters.index.repeat(litters["n"])]
    rows = rows.assign(y=1 * (rows.groupby("litter").cumcount() < rows["y"])).reset_index(drop=True)
    summed = bl.Model("y ~ dose + (1 | litter)", rows, curve="nested_logistic").mle()
    direct = bl.Model("y | trials(n) ~ dose", litters, curve="nested_logistic").mle()
    assert_allclose(summed.params, direct.params, atol=1e-6)


def test_a_multinomial_litter_effect_is_integrated():
    data = pd.DataFrame(MIXED["data"]).query("litter <= 10")
    data = data.assign(kind=np.minimum(data["events"] // 2, 2))
    mle = bl.Model("kind ~ 1 + (1 | litter)", data, family="multinomial", levels=[0, 1, 2]).mle()
    first, second, sd = mle.params

    def compute_density(z, counts):
        logs = special.log_softmax([0, first + sd * z, second + sd * z])
        return np.exp(logs @ counts) * stats.norm.pdf(z)

    table = pd.crosstab(data["litter"], data["kind"]).to_numpy()
    integrals = [integrate.quad(compute_density, -8, 8, (row,), epsabs=0)[0] for row in table]
    assert mle.loglik == pytest.approx(np.log(integrals).sum(), abs=1e-3)


ROWS = pd.DataFrame(MIXED["data"]).query("litter <= 12").eval("dose = litter % 4")
MODELS = {
    "normal": ("weight ~ x + (1 | litter)", ROWS, {"family": "normal"}),
    "lognormal": ("weight ~ boxcox(exposure) + x", ROWS, {"family": "lognormal"}),
    "poisson": (RESPONSES["poisson"] + " + (1 | litter)", ROWS, {"family": "poisson"}),
    "slopes": ("weight ~ x + (1 + x + z | litter)", MIXED["data"], {"family": "normal"}),
    "hill": (
        "weight ~ dose",
        BMDS["data"],
        {"family": "normal", "curve": "hill", "variance": "dose"},
    ),
    "nctr": ("y | trials(n) ~ dose", BMDS["litters"], {"curve": "nctr", "litter_covariate": "n"}),
    "multinomial": (
        "kind ~ x + (1 | litter)",
        ROWS.eval("kind = events % 3"),
        {"family": "multinomial"},
    ),
}


@pytest.mark.parametrize("name", mark_slow(list(MODELS), *list(MODELS)[1:]))
def test_the_pymc_model_agrees_and_the_fit_is_saved(name, tmp_path):
    formula, data, options = MODELS[name]
    fit = (model := bl.Model(formula, data, **options)).fit(seed=0)
    assert model.cross_check().ok
    fit.save(tmp_path / "fit.nc")
    assert bl.load(tmp_path / "fit.nc").loo().elpd == pytest.approx(fit.loo().elpd)
    thinned = fit.idata.isel(draw=slice(3), missing_dims="ignore")
    options = {"model": model.to_pymc(), "progressbar": False}
    found = pm.compute_log_likelihood(thinned, extend_inferencedata=False, **options)
    assert_allclose(
        found.to_dataarray(), thinned["log_likelihood"].dataset.to_dataarray(), atol=0.01
    )
