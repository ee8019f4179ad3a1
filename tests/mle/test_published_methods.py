"""Quasi-likelihood for litters, and the smaller methods of Ishikawa (2007)."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import assay, one_row_each, reference

import bayes_links as bl

POLLEN = "affected | trials(n) ~ group + (1 | litter)"


@pytest.mark.parametrize("name", ["mql1", "pql1", "pql1_restricted", "pql2", "pql2_restricted"])
def test_quasi_likelihood_matches_r(name):
    expected, data = (
        reference("pollen_litters")["linearised"][name],
        bl.datasets.load("pollen_litters"),
    )
    data = data.assign(group=1 * (data["group"] == "high"))
    for formula, rows in (
        (POLLEN, data),
        ("affected ~ group + (1 | litter)", one_row_each(data, "affected")),
    ):
        table = bl.Model(formula, rows).fit_linearised(name[:4], restricted="restricted" in name)
        assert_allclose(table["estimate"], [*expected["coef"], expected["variance"]], rtol=1e-5)
        assert_allclose(table["se"], [*expected["se"], expected["se_variance"]], rtol=1e-5)
    assert table["note"].str.contains("approximation").all()


def test_quasi_likelihood_needs_a_random_intercept():
    with pytest.raises(bl.FormulaError, match="one random intercept"):
        assay("beetles").fit_linearised()


def test_the_deleted_case_column_is_that_of_table_6_2():
    expected = reference("cars_box_cox")
    model = bl.Model(f"bought ~ boxcox(income, grid={expected['grid']})", bl.datasets.load("cars"))
    found = model.mle().influence()["likelihood_difference"]
    assert_allclose(found, expected["printed"]["dv_deleted"], atol=1e-5)


def test_stukels_symmetric_link_is_the_full_one_with_tied_shapes():
    data, mle = bl.datasets.load("beetles"), assay("beetles", "stukel_symmetric").mle()

    def compute_loss(x):
        eta, alpha = x[0] + x[1] * (data["logdose"] - 1.8), x[2]
        t = np.abs(eta * alpha)
        bent = np.sign(eta) * (np.expm1(t) if alpha > 0 else np.log1p(t)) / abs(alpha)
        return -stats.binom.logpmf(data["dead"], data["n"], special.expit(bent)).sum()

    expected = optimize.minimize(compute_loss, [1, 30, 0.1], method="Nelder-Mead", tol=1e-9)
    assert mle.loglik == pytest.approx(-expected.fun, abs=1e-6)
    assert mle.params["link_alpha"] == pytest.approx(expected.x[2], abs=1e-4)
    assert assay("beetles", "stukel").mle().test_nested(mle).df == 1
    assert mle.test_nested(assay("beetles").mle()).df == 1


@pytest.mark.parametrize("name", bl.link_names())
def test_a_links_figure_has_a_curve_for_each_shape(name):
    link = bl.get_link(name)
    curves = np.array([line.get_ydata() for line in link.plot().lines])
    plt.close()
    assert len(curves) >= 2 + len(link.free)
    assert (np.diff(curves) >= 0).all()


def test_a_links_figure_draws_the_shapes_given():
    (t, first), (_, second), _ = (
        line.get_data()
        for line in bl.get_link("aranda_ordaz_asymmetric").plot(lambda_=[1, 3]).lines
    )
    assert_allclose(first, special.expit(t))
    assert np.abs(second - first).max() > 0.01


def test_davies_bound_holds_its_size_where_the_naive_test_does_not():
    formula, design = "y | trials(50) ~ boxcox(x)", pd.DataFrame({"x": [1, 2, 4, 8, 16, 32]})
    study = bl.PlannedStudy(formula, design, {"Intercept": 0, "boxcox(x)": 0, "lambda_x": 1})
    table = study.power("x", replicates=2000, seed=0).set_index("test")
    # Under the null the statistic is the largest squared correlation with normal noise.
    columns = stats.zscore(special.boxcox(design.to_numpy(), np.linspace(-3, 3, 61))) / 6**0.5
    maxima = ((np.random.default_rng(0).standard_normal((50_000, 6)) @ columns) ** 2).max(axis=1)
    naive, bound = table.loc["chi-square on 1 df"], table.loc["Davies's bound"]
    assert naive["rejected"] == pytest.approx(np.mean(maxima > 3.841), abs=3 * naive["se"])
    assert 0.03 < bound["rejected"] < 0.05 + 3 * bound["se"] < naive["rejected"]
