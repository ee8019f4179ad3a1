"""Our design matrices are formulaic's, on the data and on new rows."""

import time

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import bayes_links as bl
from bayes_links.design.expression import CONTEXT
from bayes_links.design.formula import parse_formula
from bayes_links.design.table import build_model_table
from bayes_links.design.terms import learn_terms

FACTORS = [
    *("x", "`a b`", "log(x)", "I(x ** 2 - `a b`)", "I(x > 2)", "np.sqrt(x)", "boxcox(x, 0.5)"),
    *("sex", "C(lab)", "C(lab, Sum)", "C(lab, Treatment(3))", "site", "I(sex == 'm')", "band"),
    *("scale(x)", "poly(`a b`, 2)", "I((sex == 'f') * x)"),
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.integers(2, size=80),
            "x": rng.integers(1, 9, 80),
            "a b": rng.normal(size=80),
            "sex": rng.choice(["m", "f"], 80),
            "lab": rng.choice([10, 3, 7], 80),
            "site": pd.Categorical(rng.choice(["z", "k", "p"], 80), ["z", "k", "p"]),
            "band": pd.cut(rng.random(80), [0, 0.5, 1]),
        }
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas(data, seed):
    rng = np.random.default_rng(seed)
    terms = [
        rng.choice([":", "*"]).join(rng.choice(FACTORS, rng.integers(1, 4), replace=False))
        for _ in range(rng.integers(1, 3))
    ]
    formula = parse_formula(f"y ~ {rng.choice(['', '0 + '])}{' + '.join(terms)}")
    expected = formulaic.model_matrix(formula.terms, data.astype({"x": float}), context=CONTEXT)
    repeated = data.set_axis([0] * len(data))
    ours, _, rows = learn_terms(formula, build_model_table(repeated, formula.columns, "raise")[0])
    assert ours.names == list(expected.columns)
    assert rows.matrix == pytest.approx(expected.to_numpy(float))
    assert ours.rows(ours.read(data[3:5])).matrix == pytest.approx(expected.to_numpy(float)[3:5])


def test_equal_labels_keep_their_own_spelling(data):
    names = [
        bl.Model(
            "y ~ C(k)", data.assign(k=(data["x"] > 4).astype(kind))
        ).specification.likelihood.layout.names[1]
        for kind in (int, float, bool)
    ]
    assert names == ["C(k)[T.1]", "C(k)[T.1.0]", "C(k)[T.True]"]


@pytest.mark.parametrize("term", ["log(x, 10)", "log(x, `a b`)", "exp(x, out=x)", "sqrt()"])
def test_a_function_of_one_argument_takes_no_other(data, term):
    with pytest.raises(bl.FormulaError, match="takes one argument"):
        bl.Model(f"y ~ {term}", data)


def test_an_interaction_without_its_margins_counts_every_cell(data):
    many = data.assign(**{f"k{j}": np.roll(data["sex"], j) for j in range(30)})
    with pytest.raises(bl.DataError, match="over 500 columns"):
        bl.Model("y ~ " + ":".join(f"k{j}" for j in range(30)), many)


def test_a_model_keeps_its_data_when_the_user_changes_theirs(data):
    own = data.copy()
    model = bl.Model("y ~ `a b` + site", own)
    own.loc[:, "a b"], own.loc[:, "y"] = 0.0, 1
    own.loc[0, "site"] = "p"
    assert model.design.data.equals(data[["y", "a b", "site"]])
    assert model.design.covariates["a b"].equals(data["a b"])
    assert model.mle().params.equals(bl.Model("y ~ `a b` + site", data).mle().params)


NAMES = [f"x{index}" for index in range(25)]


@pytest.mark.parametrize(
    "terms",
    [
        "*".join(NAMES),
        f"({'+'.join(NAMES)})**25",
        f"({'+'.join(NAMES)})^25",
        ":".join(f"(a{name} + b{name})" for name in NAMES),
        f"x + (1 + {'*'.join(NAMES)} | lab)",
        "poly(x, 1000000)",
        "I(poly(x, degree=1000 * 1000))",
        "bs(x, df=10**6)",
        "bs(x, degree=400)",
        "cr(x, abs(10**6))",
        "poly(x, 400):poly(`a b`, 400)",
    ],
)
def test_oversized_formulas_are_rejected_before_expansion(data, terms):
    start = time.process_time()
    with pytest.raises(
        (bl.FormulaError, bl.DataError), match="over 500 columns|from 0 to (500|20)"
    ):
        bl.Model(f"y ~ {terms}", data)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("terms", ["(a + b + c)**2", "(c + a:b + d + e)^3", "(a + b + c)**5 - a:b"])
def test_powers_expand_as_in_formulaic(terms):
    assert str(parse_formula(f"y ~ {terms}").terms) == str(formulaic.Formula(terms))


def test_a_large_exponent_of_few_terms():
    expected = "1 + a + b + c + a:b + a:c + b:c + a:b:c"
    assert str(parse_formula("y ~ (a + b + c)**1000000000").terms) == expected


@pytest.mark.parametrize(
    "terms", ["cr(logdose, df=3)", "0 + cr(logdose, df=3)", "cr(logdose, 2, constraints='center')"]
)
def test_a_natural_spline_matches_scipy(terms):
    beetles = bl.datasets.load("beetles")
    x, dead, n = (beetles[name].to_numpy() for name in ("logdose", "dead", "n"))
    knots = np.quantile(x, [0, 0.5, 1])

    def compute_loss(values):
        eta = CubicSpline(knots, values, bc_type="natural")(x)
        return -(dead @ log_expit(eta) + (n - dead) @ log_expit(-eta))

    spline = CubicSpline(knots, minimize(compute_loss, np.zeros(3)).x, bc_type="natural")
    (ed50,), doses = spline.solve(0, extrapolate=False), [1.7, 1.8, 1.85]
    model = bl.Model(f"dead | trials(n) ~ {terms}", beetles)
    predicted = model.mle().predict({"logdose": doses})["estimate"]
    assert list(predicted) == pytest.approx(expit(spline(doses)), rel=1e-4)
    assert model.mle().effective_dose(0.5)["estimate"][0] == pytest.approx(ed50, rel=1e-6)
    assert model.fit(seed=1).effective_dose(0.5)["estimate"][0] == pytest.approx(ed50, abs=2e-3)
