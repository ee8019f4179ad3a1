import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact import disagreement
from numpy.testing import assert_allclose
from scipy import special, stats
from support import reference, teratology, with_controls

import bayes_links as bl

MOTHS, CARS = bl.datasets.load("moths"), bl.datasets.load("cars")
FORMULA = "dead | trials(n) ~ boxcox(dose) + sex"
EXPECTED = reference("moths_box_cox")


@pytest.fixture(scope="module")
def mle():
    return bl.Model(FORMULA, MOTHS).mle()


def test_the_moths_match_the_reference(mle):
    expected = EXPECTED["mle"]
    assert list(mle.params.index) == ["Intercept", "boxcox(dose)", "sex[T.male]", "lambda_dose"]
    assert_allclose(mle.params, expected["estimate"], atol=1e-5)
    assert_allclose(mle.cov, expected["cov_expected"], rtol=1e-4)
    assert_allclose(mle.confint().loc["lambda_dose"], EXPECTED["profile_interval_95"], atol=1e-5)
    doses = mle.effective_dose([0.5, 0.9], method="delta")
    assert_allclose(
        doses[["estimate", "se"]], [[d["dose"], d["se"]] for d in expected["effective_dose"]], 1e-4
    )
    assert "unreachable" in mle.effective_dose(0.997, at={"sex": "female"})["note"][0]
    profile = EXPECTED["profile_loglik_kernel"]
    found = (
        mle.profile("lambda_dose", [float(k) for k in profile])
        - mle.estimator.specification.likelihood.constant
    )
    assert_allclose(found, list(profile.values()), atol=1e-6)
    for test in EXPECTED["lr_tests"]:
        assert mle.test_power(value=test["lambda"]).p_value == pytest.approx(test["p"], rel=1e-4)


def test_the_treatment_is_tested_both_ways_and_the_slope_has_no_naive_p(mle):
    for key, conditional in (("wald_unconditional", False), ("wald_conditional", True)):
        found = mle.test("sex", "wald", conditional=conditional)
        assert found.statistic == pytest.approx(EXPECTED["mle"][key][2], rel=1e-5)
    assert mle.test("sex", conditional=True).statistic > mle.test("sex").statistic
    assert np.isnan(mle.summary().loc["boxcox(dose)", "p_value"])
    assert "Davies" in mle.test("dose").name
    assert "Davies" in repr(mle)
    assert list(mle.anova()["test"].str[:6]) == ["Davies", "Likeli"]


@pytest.mark.parametrize(
    ("key", "formula", "data"),
    [
        ("moths_with_sex", FORMULA, MOTHS),
        ("moths_dose_only", "dead | trials(n) ~ boxcox(dose)", MOTHS),
        ("cars", "bought ~ boxcox(income)", CARS),
    ],
)
def test_davies_bounds(key, formula, data):
    mle, expected = bl.Model(formula, data).mle(), reference("davies")[key]
    ratio, wald = mle.davies_test(), mle.davies_test(method="wald")
    lr = expected["likelihood_ratio"]
    found = [ratio.statistic, ratio.variation, ratio.p_value, ratio.p_approximate]
    assert_allclose(found, [lr["M"], lr["V"], lr["p"], lr["p_chi2_2df"]], rtol=1e-3)
    assert wald.p_value == pytest.approx(expected["wald"]["p_two_sided"], rel=1e-3)
    greater = mle.davies_test(method="wald", alternative="greater")
    assert greater.p_value == pytest.approx(expected["wald"]["p_greater"], rel=1e-3)


def test_the_bootstrap_is_near_the_bound_for_the_cars():
    test = bl.Model("bought ~ boxcox(income)", CARS).mle().davies_test(bootstrap=1000, seed=1)
    assert test.p_bootstrap == pytest.approx(0.04, abs=0.025)


def test_the_cars_have_a_boundary_and_a_usable_posterior():
    model = bl.Model("bought ~ boxcox(income)", CARS)
    assert (model.mle().status, model.mle().params["lambda_income"]) == ("boundary", 3)
    assert model.mle().loglik == pytest.approx(reference("cars_box_cox")["profile_loglik"]["3"])
    assert 35 < model.fit(seed=1).effective_dose(0.5)["estimate"][0] < 65


def test_a_power_from_a_grid_and_the_cars_influence():
    expected = reference("cars_box_cox")
    mle = bl.Model(f"bought ~ boxcox(income, grid={expected['grid']})", CARS).mle()
    assert_allclose(mle.params, [*expected["grid_fit"]["coef"], 2], rtol=1e-5)
    assert_allclose(mle.se[:2], expected["grid_fit"]["se_lambda_known"], rtol=1e-5)
    bounded = bl.Model("bought ~ boxcox(income, bounds=(-2, 2))", CARS).mle()
    for fit, prefix in ((mle, ""), (bounded, "continuous_")):
        table, by_family = fit.influence(), expected["by_family"]
        assert_allclose(
            table["deleted[lambda_income]"], by_family[f"{prefix}lambda_deleted"], atol=1e-3
        )
        for column in ("likelihood_displacement", "partial_influence"):
            assert_allclose(table[column], by_family[prefix + column], atol=2e-4)


def test_the_posterior_matches_grid_integration():
    posterior = bl.Model("dead | trials(n) ~ boxcox(dose)", MOTHS).fit(seed=1)
    axes = np.linspace(-1, 0.7, 60), np.linspace(0.8, 2.8, 60), np.linspace(-1.5, 1.0, 60)
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    points += np.random.default_rng(0).uniform(-0.5, 0.5, points.shape) * [
        a[1] - a[0] for a in axes
    ]
    level, slope, power = points.T[..., None]
    u = special.boxcox(MOTHS["dose"].to_numpy(), power)
    mean, sd = u.mean(axis=1, keepdims=True), u.std(axis=1, keepdims=True)
    log_density = stats.binom.logpmf(
        MOTHS["dead"], 20, special.expit(level + slope * (u - mean) / sd)
    ).sum(axis=1)
    log_density += stats.multivariate_t(shape=9 * np.eye(2), df=4).logpdf(points[:, :2])
    weights = special.softmax(log_density + stats.norm.logpdf(points[:, 2], 1, 1.5))
    assert (
        disagreement(posterior, np.hstack([level - slope * mean / sd, slope / sd, power]), weights)
        < 4
    )
    density = weights @ (abs(points[:, 2]) < 0.05) / 0.1
    assert posterior.test_power(value=0).statistic == pytest.approx(
        density / stats.norm.pdf(0, 1, 1.5), rel=0.15
    )
    assert posterior.test_power().p_value < 0.001


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("boxcox(dose) + sex", {"link": "cloglog"}),
        ("sex * boxcox(dose)", {}),
        ("0 + sex + sex:boxcox(dose)", {}),
        ("0 + boxcox(dose)", {}),
        ("boxcox(dose) + sex", {"priors": {"boxcox(dose)": pm.Normal.dist(2, 1)}}),
    ],
)
def test_the_reported_parameters_give_the_fitted_curve_in_both_engines(terms, options):
    model = bl.Model(f"dead | trials(n) ~ {terms}", MOTHS, **options)
    mle, male = model.mle(), 1 * (MOTHS["sex"] == "male")
    parts = {"Intercept": 1, "sex[T.male]": male, "sex[male]": male, "sex[female]": 1 - male}
    parts["boxcox(dose)"] = special.boxcox(MOTHS["dose"], mle.params["lambda_dose"])
    eta = sum(
        b * np.prod(np.broadcast_arrays(*(parts[p] for p in name.split(":"))), axis=0)
        for name, b in mle.params[:-1].items()
    )
    assert_allclose(mle.fitted, model.link.cdf(eta), rtol=1e-8)
    assert model.cross_check().ok
    assert model.fit(seed=1).sampler == "batch"


def test_several_powers_and_the_signed_form_recover_the_truth():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.lognormal(5, 1, 3000), "b": rng.normal(0, 3, 3000), "n": 20})
    signed = (np.sign(data["b"]) * data["b"].abs() ** 0.5 - 1) / 0.5
    data["y"] = rng.binomial(20, special.expit(-4 + np.log(data["a"]) + 0.4 * signed))
    mle = bl.Model("y | trials(n) ~ boxcox(a) + boxcox(b, signed=True)", data).mle()
    assert np.all(abs(mle.params - [-4, 1, 0.4, 0, 0.5]) < 3 * mle.se)
    with pytest.raises(bl.DataError, match="negative under boxcox.*signed=True"):
        bl.Model("y | trials(n) ~ boxcox(b)", data)


def test_units_change_neither_the_power_nor_the_posterior(mle):
    scaled = bl.Model(FORMULA, MOTHS.assign(dose=MOTHS["dose"] * 1e6))
    assert scaled.mle().params["lambda_dose"] == pytest.approx(-0.2456582, abs=1e-6)
    assert_allclose(
        scaled.fit(seed=1).values[..., 2:], mle.model.fit(seed=1).values[..., 2:], atol=1e-4
    )


def test_zero_doses_keep_the_power_positive_and_say_so():
    model = bl.Model("dead | trials(n) ~ boxcox(dose)", with_controls())
    assert "lambda_dose is kept at 0.01 or above, because dose has zeros" in repr(model)
    a, b, power = model.mle().params
    assert model.mle().fitted[0] == pytest.approx(special.expit(a - b / power))
    assert 0 < model.mle().benchmark_dose()["lower"][0] < 3


def test_fixed_powers():
    data, formula = with_controls(), "dead | trials(n) ~ {}"
    logs = [
        bl.Model(formula.format(t), data, background=True).mle()
        for t in ("boxcox(dose, 0)", "log(dose)")
    ]
    assert_allclose(logs[0].params, logs[1].params)
    roots = [bl.Model(formula.format(t), data).mle() for t in ("boxcox(dose, 0.5)", "sqrt(dose)")]
    assert_allclose(roots[0].fitted, roots[1].fitted)
    with pytest.raises(bl.DataError, match="undefined"):
        bl.Model(formula.format("boxcox(dose, -1)"), data)


def test_powers_combine_with_litters():
    data = teratology()
    model = bl.Model("affected | trials(n) ~ boxcox(dose) + (1 | litter)", data)
    linear = bl.Model("affected | trials(n) ~ dose + (1 | litter)", data).mle()
    assert model.mle().profile("lambda_dose", [1]).iloc[0] == pytest.approx(linear.loglik, abs=1e-4)
    assert model.fit(seed=1).loo().elpd == pytest.approx(-model.mle().aic / 2, abs=2.5)


def test_separation_under_a_power():
    data = pd.DataFrame({"dose": [1, 2, 4, 8], "dead": [0, 0, 5, 5], "n": 5})
    assert bl.Model("dead | trials(n) ~ boxcox(dose)", data).mle().status == "separated"


@pytest.mark.parametrize(
    "terms",
    [
        "boxcox(dose / 2)",
        "boxcox(dose, bounds=(2, 1))",
        "boxcox(dose, 1, grid=[1, 2])",
        "exp(boxcox(dose))",
        "boxcox(dose):boxcox(n)",
        "boxcox(dose) + sex:boxcox(dose, bounds=(0, 1))",
        "boxcox(dose, size=1)",
    ],
)
def test_unusable_powers(terms):
    with pytest.raises(bl.FormulaError, match="boxcox"):
        bl.Model(f"dead | trials(n) ~ {terms}", MOTHS)


@pytest.mark.parametrize("data", ["beetles", "moths"])
def test_morgans_general_cubic(data):
    from support import assay

    cubic, expected = assay(data).morgan_cubic(), reference(f"link_fits_{data}")["cubic_polynomial"]
    assert cubic.centre == pytest.approx(expected["centre"])
    assert_allclose(np.sort(cubic.mle.params), np.sort(expected["coef"]), rtol=1e-5)
    assert cubic.increasing == expected["increasing_everywhere"]


def test_kay_and_little_find_the_generating_distribution():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 1500)
    data = pd.DataFrame({"y": y, "x": rng.beta(np.where(y, 0.7, 3), np.where(y, 0.8, 4))})
    table = bl.Model("y ~ x", data).kay_little()
    assert (table.index[0], table["terms"].iloc[0]) == ("beta", "log(x) + log(1 - x)")
    assert "poisson" not in table.index
    hump = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2, 9, 12, 8, 3]})
    assert not bl.Model("y | trials(20) ~ x", hump).morgan_cubic().increasing_in_data
