"""What must hold of any data, on seeded random ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import one_row_each

import bayes_links as bl

SEEDS = range(4)
COUNTS = "dead | trials(n) ~ "
MODELS = {
    "logit": (COUNTS + "log(dose) + sex", {}),
    "shape": (COUNTS + "log(dose) + sex", {"link": "prentice_m1"}),
    "power": (COUNTS + "boxcox(dose) + sex", {"link": "probit"}),
    "background": (COUNTS + "log(dose) + sex", {"background": True}),
    "litters": (COUNTS + "log(dose) + sex + (1 | cage)", {}),
    "beta": (COUNTS + "log(dose) + sex", {"family": "beta_binomial"}),
    "ordinal": ("grade ~ log(dose) + sex", {"family": "ordinal", "link": "cloglog"}),
    "multinomial": ("grade ~ log(dose) + sex", {"family": "multinomial"}),
}


def study(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"dose": np.resize(2.0 ** np.arange(7), 56), "cage": range(56)})
    data["sex"], data["n"] = rng.choice(["f", "m"], 56), rng.integers(5, 15, 56)
    eta = rng.uniform(0.8, 1.4) * np.log(data["dose"] / 8) + 0.5 * (data["sex"] == "m")
    data["dead"] = rng.binomial(data["n"], 0.1 + 0.9 * expit(eta + rng.normal(0, 0.6, 56)))
    return data.assign(grade=np.digitize(eta + rng.logistic(size=56), [-0.7, 0.7]))


def model(name, data):
    formula, options = MODELS[name]
    return bl.Model(formula, data, **options)


@pytest.mark.parametrize("name", MODELS)
def test_order_units_and_labels_change_nothing(name):
    data = study(len(name))
    other = data.sample(frac=1, random_state=1).assign(
        dose=lambda d: d["dose"] * 1e4,
        sex=lambda d: d["sex"].map({"f": "z", "m": "a"}),
        cage=lambda d: "c" + d["cage"].astype(str),
    )
    a, b = model(name, data), model(name, other)
    assert a.mle().loglik == pytest.approx(b.mle().loglik, abs=1e-4)
    here, there = {"dose": 5, "sex": "m"}, {"dose": 5e4, "sex": "a"}
    columns = ["estimate", "lower", "upper"]
    assert_allclose(a.mle().predict(here)[columns], b.mle().predict(there)[columns], atol=2e-4)
    first, second = a.fit(seed=1).predict(here), b.fit(seed=2).predict(there)
    assert np.all(np.abs(first["estimate"] - second["estimate"]) < 0.15 * first["se"])
    assert_allclose(first["se"], second["se"], 0.1)


@pytest.mark.parametrize("family", ["normal", "lognormal", "gamma", "kibble"])
def test_a_bivariate_fit_follows_its_units(family):
    data, formulas = (
        bl.datasets.load("interval_airquality"),
        ("temp_lower ~ wind_lower", "temp_upper ~ 1"),
    )
    other = data[::-1] * [1e3, 0.01, 7, 1, 1, 1]
    a, b = (bl.BivariateModel(formulas, d, family=family).mle() for d in (data, other))
    assert a.loglik == pytest.approx(b.loglik + len(data) * np.log(10), abs=1e-5)
    assert_allclose(a.fitted * [1e3, 0.01], b.fitted[::-1], 1e-5)


@pytest.mark.parametrize("name", ["logit", "shape", "power", "background", "litters"])
def test_grouping_rows_into_counts_keeps_the_parameters(name):
    (formula, options), data = MODELS[name], study(1)
    rows = bl.Model(formula.replace(" | trials(n)", ""), one_row_each(data), **options)
    assert_allclose(rows.mle().params, model(name, data).mle().params, atol=1e-4)
    a, b = rows.fit(seed=1).summary(), model(name, data).fit(seed=2).summary()
    assert np.all(np.abs(a["estimate"] - b["estimate"]) < 0.15 * a["se"])


@pytest.mark.parametrize(
    "link", ["logit", "probit", "cauchit", "omega", "aranda_ordaz_symmetric", "morgan_cubic"]
)
def test_swapping_the_outcome_mirrors_a_symmetric_link(link):
    data = study(2)
    a, b = (
        bl.Model(COUNTS + "log(dose)", d, link=link).mle()
        for d in (data, data.assign(dead=data["n"] - data["dead"]))
    )
    assert_allclose(a.params * [-1, -1, 1][: len(a.params)], b.params, rtol=1e-3, atol=1e-5)
    assert a.loglik == pytest.approx(b.loglik)


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_an_effective_dose_inverts_predict(name):
    mle = model(name, study(3)).mle()
    table = mle.effective_dose([0.3, 0.8], net=False, method="delta")
    options = {"cumulative": True} if name == "ordinal" else {}
    found = mle.predict(table[["sex"]].assign(dose=table["estimate"]), **options)
    if options:
        found = found[found["at_least"] == table["at_least"].repeat(2)]
    assert_allclose(found["estimate"], table["p"], 1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_fit_lies_between_its_special_case_and_the_saturated_model(seed):
    data = study(seed).groupby("dose", as_index=False)[["dead", "n"]].sum()
    base = bl.Model(COUNTS + "log(dose)", data)
    logit = base.mle()
    for name in bl.link_names(compared=True):
        if not (link := bl.get_link(name)).free:
            continue
        null = link.fix(**{shape.name: shape.null for shape in link.free})
        assert base.with_link(null).mle().loglik == pytest.approx(logit.loglik, abs=1e-6), name
        assert -1e-8 <= base.with_link(link).mle().deviance <= logit.deviance + 1e-8, name
    for wider in (base.with_options(background=True), base.with_formula("boxcox(dose)")):
        assert -1e-8 <= wider.mle().deviance <= logit.deviance + 1e-8


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wider_family_never_fits_worse(seed):
    data = study(seed)
    plain, ordinal = model("logit", data), model("ordinal", data)
    for narrow, wide in (
        (plain, model("litters", data)),
        (plain, model("beta", data)),
        (ordinal, ordinal.with_options(nonparallel=True)),
        (ordinal, ordinal.with_formula("boxcox(dose) + sex")),
    ):
        assert wide.mle().loglik >= narrow.mle().loglik - 1e-6


def test_the_prior_of_a_box_cox_model_ignores_the_order_of_rows_that_all_differ():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose": np.resize([1, 2, 4, 8], 300), "w": rng.normal(size=300)})
    data["y"] = rng.logistic(size=300) < np.log(data["dose"] / 3)
    first, second = (
        bl.Model("y ~ boxcox(dose) + w", rows).specification.likelihood.response.to_reported_scale(
            np.array([0.3, -0.5, 1.0, 0.7])
        )
        for rows in (data, data[::-1])
    )
    assert first == pytest.approx(second, rel=1e-9)
