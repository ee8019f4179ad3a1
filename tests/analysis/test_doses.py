import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assay, with_controls

import bayes_links as bl

LOG_DOSE = "dead | trials(n) ~ log(dose)"


@pytest.mark.parametrize("link", bl.link_names())
@pytest.mark.parametrize("term", ["log(dose)", "sqrt(dose)"])
def test_an_effective_dose_inverts_predict(link, term):
    mle = bl.Model(f"dead | trials(n) ~ {term} + sex", bl.datasets.load("moths"), link=link).mle()
    doses = mle.effective_dose([0.4, 0.8], method="delta")
    risks = mle.predict(doses[["sex"]].assign(dose=doses["estimate"]))
    assert_allclose(risks["estimate"], doses["p"], rtol=1e-8)


@pytest.mark.parametrize(
    "term", ["poly(dose, 2)", "bs(dose, df=3)", "scale(log10(dose))", "log(dose + 1)"]
)
def test_doses_through_any_transform(term):
    mle = bl.Model(f"dead | trials(n) ~ {term}", bl.datasets.load("moths")).mle()
    dose = mle.effective_dose(0.5).iloc[0]
    assert mle.predict({"dose": dose["estimate"]})["estimate"][0] == pytest.approx(0.5)
    assert 4 < dose["lower"] < dose["estimate"] < dose["upper"] < 12


def test_fieller_limits_solve_the_quadratic():
    mle, z = assay("beetles").mle(), stats.norm.ppf(0.95)
    (a, b), v = mle.params - [special.logit(0.9), 0], mle.cov.to_numpy()
    roots = np.roots(
        [b * b - z * z * v[1, 1], 2 * (a * b - z * z * v[0, 1]), a * a - z * z * v[0, 0]]
    )
    found = mle.effective_dose(0.9, method="fieller", level=0.9)
    assert_allclose(found[["lower", "upper"]].iloc[0], np.sort(roots), atol=1e-7)
    assert found["interval"][0] == "90% fieller"


def test_a_profile_limit_takes_the_higher_of_two_branches():
    # Nelder-Mead from random starts, with the intercept eliminated, puts the root here.
    found = assay("moths", "pregibon").mle().effective_dose(0.9, at={"sex": "male"})
    assert found["upper"][0] == pytest.approx(28.692, abs=0.01)


def test_posterior_doses_are_those_of_each_draw():
    posterior = bl.Model(LOG_DOSE, with_controls(), background=True).fit(seed=1)
    a, b, c = posterior.values.reshape(-1, 3).T
    for net, level in ((True, 0.5), (False, (0.5 - c) / (1 - c))):
        found = posterior.effective_dose(0.5, net=net).iloc[0]
        expected = np.quantile(np.exp((special.logit(level) - a) / b), [0.5, 0.025, 0.975])
        assert_allclose(found[["estimate", "lower", "upper"]].astype(float), expected, rtol=1e-9)
        assert found["risk"] == ("net of background" if net else "background included")
    assert posterior.predict({"dose": 0})["estimate"][0] == pytest.approx(np.median(c))


def test_unreachable_levels_are_reported_and_never_dropped():
    model = bl.Model(LOG_DOSE, with_controls(), background=True)
    posterior = model.fit(seed=1)
    found = posterior.effective_dose([0.02, 0.14], net=False)
    share = [(posterior.values[..., 2] >= p).mean() for p in (0.02, 0.14)]
    assert_allclose(found["unreachable"], share)
    assert np.isnan(found["estimate"][0])
    assert found["lower"][1] == 0 < found["estimate"][1]
    assert "unreachable" in model.mle().effective_dose(0.02, net=False)["note"][0]
    hump = pd.DataFrame({"dose": [1, 2, 3, 4, 5], "dead": [2, 9, 12, 8, 3], "n": 20})
    found = bl.Model("dead | trials(n) ~ dose + I(dose**2)", hump).mle().effective_dose([0.3, 0.9])
    assert 1 < found["estimate"][0] < 2
    assert "unreachable" in found["note"][1]


@pytest.mark.parametrize("method", ["profile", "fieller"])
def test_a_flat_response_does_not_bound_the_dose(method):
    data = pd.DataFrame({"dose": [1, 2, 4, 8], "dead": [4, 6, 5, 7], "n": 20})
    found = bl.Model(LOG_DOSE, data).mle().effective_dose(0.5, method=method).iloc[0]
    assert found["upper"] == np.inf
    assert found["extrapolated"]
    assert "do not bound" in found["note"]


def test_controls_without_deaths_change_nothing():
    data = with_controls().assign(dead=[0, 2, 8, 21, 35, 44, 49])
    both = [bl.Model(LOG_DOSE, rows) for rows in (data, data[1:])]
    assert_allclose(*(model.mle().params for model in both))
    scores = [model.fit(seed=1).loo() for model in both]
    assert scores[0].elpd_i[0] == 0
    assert scores[0].elpd == pytest.approx(scores[1].elpd, abs=0.1)


def test_a_level_that_only_controls_have_needs_no_coefficient():
    moths = bl.datasets.load("moths")
    data = pd.concat([moths, pd.DataFrame({"sex": ["control"], "dose": 0, "dead": 0, "n": 20})])
    mle = bl.Model("dead | trials(n) ~ log2(dose) + sex", data).mle()
    assert_allclose(mle.params, assay("moths").mle().params)
    assert list(mle.effective_dose(0.5)["sex"]) == ["female", "male"]


@pytest.mark.parametrize("term", ["scale(dose)", "poly(dose, 2)", "log(dose) * sex", "C(dose)"])
def test_a_row_predicts_the_same_alone_as_in_a_batch(term):
    moths = bl.datasets.load("moths")
    model = bl.Model(f"dead | trials(n) ~ {term}", moths)
    for fit in (model.mle(), model.fit(seed=1)):
        pd.testing.assert_frame_equal(fit.predict(moths.iloc[[7]]), fit.predict().iloc[[7]])


def test_the_dose_and_the_other_covariates_can_be_chosen():
    mle = bl.Model("low ~ age + mother_weight + smoke", bl.datasets.load("birthwt")).mle()
    with pytest.raises(bl.DataError, match="dose=: age, mother_weight"):
        mle.effective_dose(0.3)
    found = mle.effective_dose(0.3, dose="Mother_Weight", at={"age": [20, 30]})
    a, age, weight, smoke = mle.params
    expected = (special.logit(0.3) - a - age * found["age"] - smoke * found["smoke"]) / weight
    assert_allclose(found["estimate"], expected)
    assert len(found) == 4
    with pytest.raises(bl.DataError, match=r"0\.5 for the ED50"):
        mle.effective_dose(50, dose="age")


def test_fiellers_limits_are_unbounded_while_the_slope_is_in_doubt():
    """The test then accepts two rays, so no dose is too low or too high."""
    data = pd.DataFrame({"x": range(1, 7), "y": [1, 2, 1, 2, 2, 3], "n": 12})
    mle = bl.Model("y | trials(n) ~ x", data).mle()
    assert mle.test("x", "wald").p_value > 0.05
    row = mle.effective_dose(method="fieller").iloc[0]
    assert (row["lower"], row["upper"]) == (-np.inf, np.inf)


def test_a_reciprocal_dose_stays_positive_and_levels_off():
    dose = np.array([1, 2, 4, 8])
    data = pd.DataFrame({"dose": dose, "y": [2, 9, 14, 16], "n": 30})
    mle = bl.Model("y | trials(n) ~ I(1 / dose)", data).mle()
    plateau, slope = mle.params
    assert_allclose(mle.effective_dose([0.5, 0.9])["estimate"], [-slope / plateau, np.nan], 1e-8)


@pytest.mark.parametrize("pole", [0, 3])
def test_a_pole_between_the_doses_is_not_a_dose(pole):
    x = np.array([-4.1, -2, -1, 1, 2, 4]) + pole
    data = pd.DataFrame({"x": x, "y": [9, 5, 1, 28, 22, 18], "n": 30})
    mle = bl.Model(f"y | trials(n) ~ I(1 / (x - {pole}))", data).mle()
    middle, slope = mle.params
    expected = pole + slope / (np.log([1 / 4, 4]) - middle)
    assert_allclose(mle.effective_dose([0.2, 0.8])["estimate"], expected, 1e-8)
