import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assay, reference

import bayes_links as bl

R, BIRTHS = reference("glm_tests"), bl.datasets.load("birthwt")


@pytest.mark.parametrize("name", ["simple", "multiple", "reduced", "risk_factors"])
def test_g_and_wald_tests_match_r(name):
    expected = reference("g_and_wald_tests")[name]
    mle = bl.Model(expected["model"], BIRTHS).mle()
    assert_allclose(mle.anova()["statistic"], list(expected["g_drop_term"].values()), rtol=1e-6)
    overall = mle.test_nested(bl.Model("low ~ 1", BIRTHS).mle())
    assert_allclose(
        [overall.statistic, overall.df, overall.p_value], list(expected["g_test"].values()), 1e-6
    )
    if "joint_wald_race" in expected:
        assert mle.test("race", "wald").p_value == pytest.approx(
            expected["joint_wald_race"]["p"], rel=1e-5
        )


def test_sequential_deviance_and_group_comparisons_match_r():
    mle = bl.Model("dead | trials(n) ~ log2(dose) * sex", bl.datasets.load("moths")).mle()
    assert_allclose(mle.anova(sequential=True)["statistic"], R["sequential"])
    _, shift, slope = R["sequential"]
    table = assay("moths").mle().compare_groups("sex")
    assert_allclose(table[["statistic", "df"]], [[shift + slope, 2], [slope, 1], [shift, 1]])
    with pytest.raises(bl.FormulaError, match="is part of"):
        mle.test("sex")


def test_models_that_are_not_nested_are_refused():
    small = bl.Model("low ~ age", BIRTHS).mle()
    with pytest.raises(bl.FormulaError, match="special case"):
        bl.Model("low ~ smoke + mother_weight", BIRTHS).mle().test_nested(small)
    with pytest.raises(bl.DataError, match="189 and 188 rows"):
        bl.Model("low ~ age + smoke", BIRTHS).mle().test_nested(
            bl.Model("low ~ age", BIRTHS[1:]).mle()
        )
    with pytest.raises(bl.FormulaError, match="davies_test"):
        bl.Model("low ~ age + boxcox(mother_weight)", BIRTHS).mle().test_nested(small)


def test_link_tests_match_r():
    mle = assay("moths").mle()
    assert mle.link_test("stukel", "score").statistic == pytest.approx(R["stukel_score"], rel=1e-3)
    pregibon = mle.link_test()
    assert pregibon.statistic == pytest.approx(R["pregibon"]["drop"], rel=1e-5)
    assert_allclose(list(pregibon.shapes.values()), R["pregibon"]["shapes"], rtol=1e-5)


@pytest.mark.parametrize("family", [n for n in bl.link_names(compared=True) if bl.get_link(n).free])
def test_one_step_estimates_recover_a_small_departure_in_any_family(family):
    link, x = bl.get_link(family), np.linspace(-3, 3, 13)
    truth = {
        shape.name: shape.null + (0.003 if family == "morgan_cubic" else 0.03)
        for shape in link.free
    }
    location, scale = link.standardise(**truth)
    data = {"x": x, "y": np.round(1e7 * link.cdf(location + scale * x, **truth))}
    test = bl.Model("y | trials(10000000) ~ x", data).mle().link_test(family)
    for shape in link.free:
        assert test.shapes[shape.name] - shape.null == pytest.approx(
            truth[shape.name] - shape.null, rel=0.2
        )


def test_a_family_must_contain_the_link():
    mle = assay("beetles", "cloglog").mle()
    assert mle.link_test("aranda_ordaz_asymmetric").shapes["lambda"] == pytest.approx(
        -0.009, abs=0.002
    )
    with pytest.raises(bl.FormulaError, match="does not contain"):
        mle.link_test("stukel")


def test_relative_potency_is_a_ratio_of_coefficients():
    model = assay("moths")
    mle, posterior = model.mle(), model.fit(seed=1)
    (_, b, g), v, z = mle.params, mle.cov.to_numpy(), 1.959964
    roots = np.sort(
        np.roots([b * b - z * z * v[1, 1], -2 * (g * b - z * z * v[1, 2]), g * g - z * z * v[2, 2]])
    )
    found = mle.relative_potency("sex", method="fieller").loc[
        "male", ["estimate", "lower", "upper"]
    ]
    assert_allclose(found.astype(float), 2 ** np.array([g / b, *roots]), rtol=1e-5)
    draws = 2 ** (posterior.values[..., 2] / posterior.values[..., 1])
    found = posterior.relative_potency("sex", p=0.2).loc["male", ["estimate", "lower", "upper"]]
    assert_allclose(found.astype(float), np.quantile(draws, [0.5, 0.025, 0.975]), rtol=1e-4)
    assert mle.relative_potency("sex", reference="male")["estimate"].iloc[0] == pytest.approx(
        2 ** (-g / b)
    )


@pytest.mark.parametrize(("dead", "background"), [(0, None), (6, True)])
def test_a_slope_is_tested_with_the_controls_still_outside_the_curve(dead, background):
    data = pd.DataFrame({"dose": [0, 1, 2, 4], "dead": [dead, 20, 22, 27], "n": 50})
    test = bl.Model("dead | trials(n) ~ log(dose)", data, background=background).mle().test("dose")
    dosed = bl.Model("dead | trials(n) ~ log(dose)", data[1:]).mle().test("dose")
    assert test.df == 1
    assert test.statistic == pytest.approx(dosed.statistic, abs=0.02)
