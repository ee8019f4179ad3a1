import numpy as np
import pandas as pd
import pytest
from composition import Parts
from composition import build_model as build_composed_model
from numpy.testing import assert_allclose
from scipy import special, stats
from support import MOTHS, assay, mark_slow, one_row_each, reference, with_controls

import bayes_links as bl

R = reference("glm")
FITS = {data: reference(f"link_fits_{data}") for data in ("beetles", "moths")}
SPECIAL = {
    "stukel_upper": bl.get_link("stukel", alpha2=0),
    "stukel_lower": bl.get_link("stukel", alpha1=0),
    "pregibon_large_alpha": bl.get_link("pregibon").with_range(alpha=(-1.5, 9), delta=(-3, 3)),
}
ENDOMETRIAL = "high_grade ~ neovasculation + pulsatility + height"


def assert_matches(data, link, expected):
    mle = assay(data, link).mle()
    assert mle.deviance == pytest.approx(expected["deviance"], abs=2e-6)
    assert mle.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    assert mle.df_residual == expected["df_residual"]
    assert_allclose(mle.fitted, expected["fitted"], atol=1e-5)
    regular = (
        expected.get("status") != "search_bound" and not expected["rows_fitted_exactly_0_or_1"]
    )
    assert (mle.status == "converged") == regular
    if mle.status != "converged":
        assert mle.se[list(mle.irregular)].isna().all()
        return
    values = [*expected["coef"], *(expected["shape"][s.name] for s in mle.model.link.free)]
    assert_allclose((mle.params - values) / mle.se, 0, atol=1e-5)
    assert_allclose(mle.se, expected["se_expected"], rtol=1e-4)
    doses = mle.effective_dose([0.5, 0.9], method="delta")
    x, se = np.array([[dose["x"], dose["se"]] for dose in expected["effective_dose"]]).T
    if data == "moths":
        x, se = 2**x, 2**x * np.log(2) * se
    assert_allclose(doses["estimate"], x, rtol=1e-6)
    assert_allclose(doses["se"], se, rtol=1e-4)


@pytest.mark.parametrize(("data", "name"), [(d, n) for d in FITS for n in FITS[d]["fits"]])
def test_every_link_matches_the_reference_fit(data, name):
    assert_matches(data, SPECIAL.get(name, name), FITS[data]["fits"][name])


@pytest.mark.parametrize("data", FITS)
def test_fixed_shapes_match_the_reference_fits(data):
    for expected in FITS[data]["fixed_shape_fits"]:
        assert_matches(data, bl.get_link(expected["link"], **expected["shape"]), expected)


@pytest.mark.parametrize(
    ("data", "link", "name", "reason"),
    [
        ("beetles", "prentice", "link_m1", "lower end"),
        ("beetles", "prentice_m2", "link_m2", "upper end"),
        ("moths", "omega", "link_nu", "upper end"),
        ("moths", "aranda_ordaz_symmetric", "link_lambda", "boundary"),
    ],
)
def test_awkward_maxima_name_their_parameter(data, link, name, reason):
    mle = assay(data, link).mle()
    assert mle.status == "boundary"
    assert list(mle.irregular) == [name]
    assert reason in mle.message
    assert mle.confint(method="wald").loc[name].isna().all()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_limits_residuals_and_predictions_match_r(link):
    mle, expected = assay("moths", link).mle(), R[link]
    assert_allclose(mle.confint(), expected["profile"], atol=1e-5)
    assert mle.aic == pytest.approx(expected["aic"])
    for kind in ("deviance", "pearson", "response"):
        assert_allclose(mle.residuals(kind), expected[kind], atol=1e-6)
    assert_allclose(mle.predict()["se"], expected["risk_se"], rtol=1e-5)
    assert_allclose(mle.predict()["lower"], expected["risk_lower"], rtol=1e-5)
    doses = mle.effective_dose([0.5, 0.9], at={"sex": "female"})
    assert_allclose(
        np.log2(doses[["lower", "upper"]]), expected["female_log2_dose_profile"], atol=1e-5
    )
    test = mle.lack_of_fit()
    assert test.p_value == pytest.approx(stats.chi2.sf(np.sum(np.square(expected["deviance"])), 9))


@pytest.mark.parametrize("link", ["log", "identity"])
def test_relative_risks_and_risk_differences_match_r(link):
    mle = bl.Model("low ~ smoke + hypertension", bl.datasets.load("birthwt"), link=link).mle()
    assert_allclose(mle.params, R[link]["coef"], atol=1e-6)
    assert_allclose(mle.se, R[link]["se"], rtol=1e-5)


def test_background_matches_r():
    model = bl.Model(
        "dead | trials(n) ~ log(dose)", with_controls(), link="probit", background=True
    )
    assert_allclose(model.mle().params, R["background"]["coef"], atol=1e-6)
    assert model.mle().loglik == pytest.approx(R["background"]["loglik"])


def test_a_background_of_zero_is_a_boundary():
    data = with_controls().assign(dead=[0, 2, 8, 21, 35, 44, 49])
    mle = bl.Model("dead | trials(n) ~ log(dose)", data, background=True).mle()
    assert list(mle.irregular) == ["background"]
    lower, upper = mle.confint().loc["background"]
    assert lower == 0 < upper < 0.05


def test_profile_limits_of_a_shape_are_where_the_deviance_rises_by_the_chi_square_point():
    mle = assay("beetles", "guerrero_johnson").mle()
    for limit in mle.confint().loc["link_lambda"]:
        fixed = assay("beetles", bl.get_link("guerrero_johnson", lambda_=limit)).mle()
        assert fixed.deviance - mle.deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)


def test_factors_and_odds_ratios_match_r():
    expected = reference("g_and_wald_tests")["multiple"]
    formula = "low ~ age + mother_weight + C(race, Treatment('white')) + visits"
    mle = bl.Model(formula, bl.datasets.load("birthwt")).mle()
    coefficients = np.array(list(expected["coef"].values()))
    assert_allclose(mle.params, coefficients, rtol=1e-6)
    assert_allclose(mle.summary()["p_value"], list(expected["wald_p"].values()), rtol=1e-5)
    assert_allclose(mle.odds_ratios()["estimate"], np.exp(coefficients[1:]), rtol=1e-6)
    assert mle.deviance == pytest.approx(expected["deviance"])
    assert mle.lack_of_fit().name == "Lack of fit (Hosmer-Lemeshow)"
    with pytest.raises(bl.FormulaError, match="only under the logit"):
        assay("beetles", "probit").mle().odds_ratios()


def test_binary_binomial_and_weighted_rows_agree():
    binary = one_row_each(bl.datasets.load("moths"))
    weighted = binary.value_counts().reset_index()
    grouped = assay("moths", "stukel").mle()
    fits = [
        bl.Model(f"{left} ~ log2(dose) + sex", data, link="stukel").mle()
        for left, data in (("dead", binary), ("dead | weights(count)", weighted))
    ]
    for mle in fits:
        assert_allclose(mle.params, grouped.params, atol=1e-6)
        assert_allclose(mle.cov, grouped.cov, rtol=1e-4)
        assert mle.loglik == pytest.approx(FITS["moths"]["fits"]["stukel"]["loglik_kernel"])
        assert mle.df_residual == 235
        assert mle.lack_of_fit().statistic == pytest.approx(grouped.deviance)


def test_separation_is_named_and_the_rest_is_estimated():
    expected = reference("separation")["mle"]
    mle = bl.Model(ENDOMETRIAL, bl.datasets.load("endometrial")).mle()
    assert mle.status == "separated"
    assert mle.params["neovasculation"] == np.inf
    assert "neovasculation" in mle.message
    assert "firth=True" in mle.message
    assert_allclose(mle.params.drop("neovasculation"), list(expected["coef"].values()), rtol=1e-6)
    assert_allclose(mle.se.drop("neovasculation"), list(expected["se"].values()), rtol=1e-5)
    assert mle.loglik == pytest.approx(expected["loglik"])
    undetermined = mle.predict(method="delta")["interval"] == "not determined"
    assert undetermined.sum() == expected["separated_rows"]
    separated = mle.predict()[undetermined]
    assert (separated[["estimate", "upper"]] == 1).all(axis=None)
    assert separated["lower"].between(0.01, 1, inclusive="neither").all()


def test_firth_matches_brglm2():
    expected = reference("separation")["firth"]
    mle = bl.Model(ENDOMETRIAL, bl.datasets.load("endometrial")).mle(firth=True)
    assert_allclose(mle.params, list(expected["coef"].values()), rtol=1e-5)
    assert_allclose(mle.se, list(expected["se"].values()), rtol=1e-5)
    assert mle.loglik == pytest.approx(expected["loglik"])


@pytest.mark.parametrize(
    ("dead", "link"),
    [
        pytest.param(
            dead,
            link,
            marks=pytest.mark.slow
            if link == "stukel" or (any(dead) and link == "aranda_ordaz_symmetric")
            else (),
        )
        for dead in ([0, 0, 0, 5, 5], [0, 0, 2, 5, 5], [0, 0, 0, 0, 0])
        for link in ("logit", "cauchit", "stukel", "aranda_ordaz_symmetric")
    ],
)
def test_separated_assays(link, dead):
    data = pd.DataFrame({"dose": [1, 2, 3, 4, 5], "dead": dead, "n": 5})
    mle = bl.Model("dead | trials(n) ~ dose", data, link=link).mle()
    assert mle.status == "separated"
    assert mle.deviance == pytest.approx(0, abs=1e-6)
    assert not np.isfinite(mle.params["dose"])
    found = mle.effective_dose(0.9).iloc[0]
    if dead[2] and link != "stukel":  # The curve becomes a step at the dose with both outcomes.
        assert found["estimate"] == pytest.approx(3, abs=4.1e-4)  # 0.01% of the range.
    else:
        assert "not determined" in found["note"]
    assert "separated" in repr(mle)


def test_a_step_above_a_background_is_not_called_converged():
    data = with_controls().assign(dead=[6, 5, 6, 5, 50, 50, 50])
    mle = bl.Model("dead | trials(n) ~ log(dose)", data, background=True).mle()
    assert mle.status == "boundary"
    assert set(mle.irregular) == {"Intercept", "log(dose)"}
    assert mle.params["background"] == pytest.approx(0.11, abs=1e-4)


def test_large_data_solve_the_score_equations_and_show_rare_separation():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100_000, 2)), columns=["a", "b"])
    data["y"] = rng.random(len(data)) < special.expit(data["a"] - 2 * data["b"])
    mle = bl.Model("y ~ a + b", data).mle()
    assert_allclose((data["y"] - mle.fitted) @ data[["a", "b"]], 0, atol=1e-6)
    data["rare"] = data["y"] & data.index.isin(range(501, 511))
    assert list(bl.Model("y ~ a + b + rare", data).mle().irregular) == ["rare"]


@pytest.mark.parametrize("seed", mark_slow(range(6), 1, 4))
def test_no_family_falls_below_a_link_nested_in_it(seed):
    rng = np.random.default_rng(seed)
    moths = bl.datasets.load("moths")
    moths["dead"] = rng.binomial(
        20, special.expit(rng.normal(0, 0.6, 12) + np.log2(moths["dose"]) - 2.5)
    )
    deviance = {
        k: bl.Model(MOTHS, moths, link=k).mle().deviance for k in bl.link_names(compared=True)
    }
    for name, value in deviance.items():
        if bl.get_link(name).free:
            assert 0 <= value <= deviance["logit"] + 1e-6, name
    assert deviance["aranda_ordaz_asymmetric"] <= deviance["cloglog"] + 1e-6
    assert deviance["prentice"] <= min(deviance["prentice_m1"], deviance["prentice_m2"]) + 1e-6


@pytest.mark.parametrize(("link", "mirror"), [("probit", "probit"), ("cloglog", "loglog")])
def test_swapping_the_outcome_mirrors_the_link(link, mirror):
    moths = bl.datasets.load("moths")
    swapped = bl.Model(MOTHS, moths.assign(dead=20 - moths["dead"]), link=mirror).mle()
    assert_allclose(swapped.params, -assay("moths", link).mle().params, atol=1e-6)


def test_a_weak_rise_over_a_background_is_not_lost_on_the_flat():
    data = pd.DataFrame({"dose": [0, 10, 30, 100, 200], "n": 50, "dead": [3, 4, 5, 6, 6]})
    mle = bl.Model("dead | trials(n) ~ log(dose)", data, background=True).mle()
    risk = 0.06 + 0.94 * special.expit(-4.4 + 0.33 * np.log(data["dose"][1:]))
    assert mle.loglik >= stats.binom.logpmf(data["dead"], 50, [0.06, *risk]).sum()


def test_wald_limits_are_possible_values_and_can_include_a_shapes_null():
    beetles = bl.Model(
        "dead | trials(n) ~ logdose", bl.datasets.load("beetles"), link="morgan_cubic"
    )
    assert beetles.mle().confint(method="wald").loc["link_kappa", "lower"] <= 0
    mle = build_composed_model(Parts("normal", curve="hill")).mle()
    estimate, se, lower = mle.summary().loc["scale_dose", ["estimate", "se", "lower"]]
    assert 0 < lower < estimate < 1.96 * se
