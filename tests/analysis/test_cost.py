from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import reference, teratology

import bayes_links as bl

TABLES = reference("variance_ratios")
P, DESIGNS = TABLES["p"], [np.array(design) for design in TABLES["design_probabilities"]]
TREATED = "y | trials(k) ~ boxcox(x) + treated"


def two_groups(treated, control, slope, effect, power=1, k=1):
    design = pd.DataFrame(
        {"x": np.r_[treated, control], "treated": np.repeat([1, 0], len(control)), "k": k}
    )
    truth = {"Intercept": 0, "boxcox(x)": slope, "treated": effect, "lambda_x": power}
    return bl.PlannedStudy(TREATED, design, truth)


def matched_groups(p, effect):
    return two_groups(
        *(1 + (special.logit(p) - shift) / (7 + effect) for shift in (effect, 0)),
        7 + effect,
        effect,
    )


@pytest.mark.parametrize(
    ("table", "name", "shape"),
    [("table_3_1", "aranda_ordaz_asymmetric", 1), ("table_3_2", "aranda_ordaz_symmetric", 0.5)],
)
def test_the_cost_of_a_link_shape(table, name, shape):
    link, truth = bl.get_link(name), {"Intercept": 0, "x": 1, "link_lambda": shape}
    for p, expected in zip(DESIGNS, TABLES[table]["computed"], strict=True):
        cost = bl.PlannedStudy(
            "y ~ x", {"x": link.quantile(p, lambda_=shape)}, truth, link=name
        ).cost()
        assert_allclose(cost.dose(P)["ratio"], expected, rtol=1e-5)
        assert_allclose(
            cost.risk({"x": link.quantile(P, lambda_=shape)})["ratio"], expected, rtol=1e-5
        )


def test_the_cost_of_a_power():
    truth = {"Intercept": -9, "boxcox(x)": 1, "lambda_x": 1}
    for p, expected in zip(DESIGNS, TABLES["table_3_4"]["computed"], strict=True):
        cost = bl.PlannedStudy("y ~ boxcox(x)", {"x": 10 + special.logit(p)}, truth).cost()
        assert_allclose(cost.dose(P)["ratio"], expected, rtol=1e-5)


def test_the_cost_with_a_treatment():
    found = [
        matched_groups(p, g).cost().coefficients
        for p, g in product(DESIGNS, TABLES["table_4_1"]["gamma"])
    ]
    assert_allclose(found, TABLES["table_4_1"]["computed"], rtol=1e-5)
    found = [
        matched_groups(p, 1).cost().dose(P, at={"treated": i})["ratio"]
        for p in DESIGNS
        for i in (1, 0)
    ]
    assert_allclose(np.transpose(found), TABLES["table_4_2"]["computed"], rtol=1e-5)
    x, table = np.arange(1, 11) / 10, TABLES["table_4_3"]
    found = [
        [
            two_groups(x, x + delta, *truth).cost().coefficients["treated"]
            for truth in table["beta1_gamma_lambda"]
        ]
        for delta in np.arange(11) / 10
    ]
    assert_allclose(found, table["computed"], rtol=1e-5)


def test_the_mean_cost_is_one_plus_r_over_q():
    rng = np.random.default_rng(0)
    for case in TABLES["table_3_3"]["cases"]:
        bent, plain = (
            [f"a{i}" for i in range(case["r"])],
            [f"b{i}" for i in range(case["q"] - case["r"] - 1)],
        )
        design = pd.DataFrame(rng.uniform(0.5, 3, (30, case["q"] - 1)), columns=bent + plain)
        terms = [f"boxcox({name})" for name in bent] + plain
        truth = dict.fromkeys(["Intercept", *terms, *(f"lambda_{name}" for name in bent)], 0.4)
        study = bl.PlannedStudy(
            f"y | trials(k) ~ {' + '.join(terms)}", design.assign(k=rng.integers(1, 9, 30)), truth
        )
        assert study.cost().mean == pytest.approx(case["computed"], rel=1e-6)


def test_the_cost_on_a_fit_and_on_its_posterior():
    model = bl.Model("dead | trials(n) ~ boxcox(dose) + sex", bl.datasets.load("moths"))
    doses = reference("moths_box_cox")["mle"]["effective_dose"]
    expected = [(dose["se"] / dose["se_lambda_known"]) ** 2 for dose in doses]
    assert_allclose(model.mle().cost().dose([0.5, 0.9])["ratio"], expected, rtol=1e-4)
    cost = model.fit(seed=1).cost()
    assert_allclose(cost.dose(0.5)["ratio"], expected[::2], rtol=0.15)
    assert cost.mean == pytest.approx(4 / 3, abs=0.1)


@pytest.mark.parametrize(
    ("effect", "table"), [(0, "printed_table_4_4"), (0.5, "printed_table_4_5")]
)
@pytest.mark.parametrize(
    ("row", "column"),
    [
        pytest.param(i, j, marks=() if (i, j) in ((0, 3), (2, 1)) else pytest.mark.slow)
        for i, j in product(range(4), range(4))
    ],
)
def test_size_and_power(effect, table, row, column):
    tables, x = reference("treatment_test_power"), np.arange(1, 11) / 10
    study = two_groups(x, x + [0, 0.4, 0.8, 1][row], 7, effect, k=10 * 2**column)
    found = study.power("treated", [0.01, 0.02, 0.05, 0.1], replicates=2000, seed=1)
    computed, printed = (
        np.array(values)[4 * row : 4 * row + 4, 2 * column : 2 * column + 2].T.ravel()
        for values in (tables["computed_by_gamma"][f"{effect:g}"], tables[table])
    )
    assert_allclose(found["large_sample"], computed, rtol=1e-3)
    rate = (2 * found["rejected"] + printed) / 3
    assert np.all(
        abs(found["rejected"] - printed) < 4 * np.sqrt(rate * (1 - rate) * (1 / 1000 + 1 / 2000))
    )


def test_simulate():
    study = bl.PlannedStudy("y | trials(50) ~ x", {"x": [0, 1]}, {"Intercept": 0, "x": 1})
    assert_allclose(study.simulate(4000, seed=1).mean(axis=1), 50 * special.expit([0, 1]), atol=0.2)
    with pytest.raises(bl.FormulaError, match="Intercept, x"):
        bl.PlannedStudy("y ~ x", {"x": [0, 1]}, {"x": 1})


def test_a_plan_refuses_bad_numbers():
    plan = partial(bl.PlannedStudy, "y | trials(50) ~ x", {"x": [0, 1]})
    with pytest.raises(bl.DataError, match="finite value for x"):
        plan({"Intercept": 0, "x": np.nan})
    study = plan({"Intercept": 0, "x": 1})
    for ask, replicates in product((study.simulate, partial(study.power, "x")), (0, 2.5)):
        with pytest.raises(bl.DataError, match="replicates is a whole number"):
            ask(replicates=replicates)


def test_a_background_on_its_bound_costs_what_none_does():
    data = teratology(0.7, 24).assign(sex=np.repeat(["f", "m"], 12))
    formula = "affected | trials(n) ~ boxcox(dose) + sex"
    free, absent = (
        bl.Model(
            formula,
            data[data["dose"] > 0].assign(dose=lambda x: x["dose"] + x["litter"]),
            family="beta_binomial",
            background=background,
        ).mle()
        for background in (True, False)
    )
    assert free.params["background"] == 0
    assert_allclose(free.cost().coefficients, absent.cost().coefficients, rtol=0.01)
    assert (free.cost().coefficients >= 1).all()
