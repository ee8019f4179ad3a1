import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import BEETLES, assay, one_row_each

import bayes_links as bl


@pytest.fixture(scope="module")
def ranking():
    return bl.compare_links(BEETLES, bl.datasets.load("beetles"), seed=1)


def test_all_links_are_ranked(ranking):
    table = ranking.table
    assert len(table) == 15
    assert (table.index[0], table.index[-1]) == ("cloglog", "loglog")
    assert table["weight"].sum() == pytest.approx(1)
    assert_allclose(table["elpd_diff"], table["elpd"] - table["elpd"].max(), atol=1e-9)
    assert "cannot tell cloglog apart" in ranking.verdict
    assert "one row of the data" in repr(ranking)
    assert len(ranking.plot().get_yticklabels()) == 15


def test_averaged_doses_are_quantiles_of_the_weighted_mixture():
    pair = bl.compare_links(BEETLES, bl.datasets.load("beetles"), ["logit", "probit"], seed=1)
    averaged = pair.effective_dose(0.99, method="pooled").iloc[0]
    below = 0
    for name, quantile in (("logit", special.logit(0.99)), ("probit", special.ndtri(0.99))):
        a, b = pair.fits[name].values.reshape(-1, 2).T
        below += pair.table.loc[name, "weight"] * np.mean((quantile - a) / b <= averaged["lower"])
    assert below == pytest.approx(0.025, abs=1e-3)
    assert pair.effective_dose(0.99)["lower"][0] == averaged["lower"]
    with pytest.raises(bl.FormulaError, match="pooled"):
        pair.effective_dose(method="envelope")
    assert "pseudo-BMA+" in averaged["weights"]
    assert list(pair.effective_dose(0.99, by_model=True).index) == list(pair.table.index)


def test_weights_make_the_individual_the_unit():
    binary = one_row_each(bl.datasets.load("beetles"))
    weighted = binary.value_counts().reset_index()
    each = bl.Model("dead ~ logdose", binary).fit(seed=1)
    counted = bl.Model("dead | weights(count) ~ logdose", weighted).fit(seed=1).loo()
    assert isinstance(counted, az.ELPDData)
    assert (counted.n_data_points, counted.left_out) == (481, "one individual")
    expected = az.loo(each.idata)
    for found in (each.loo(), counted):
        assert_allclose(
            [found.elpd, found.se, found.p], [expected.elpd, expected.se, expected.p], atol=0.01
        )


def test_a_gross_outlier_is_refitted_exactly():
    data = pd.DataFrame({"x": [0, 0, 0, 0], "y": [100, 110, 90, 900], "n": 1000})
    loo = bl.Model("y | trials(n) ~ 1", data).fit(seed=1).loo()
    eta = np.linspace(-4, 1, 20001)
    log_lik = stats.binom.logpmf(data["y"], 1000, special.expit(eta)[:, None])
    joint = stats.t.logpdf(eta, 4, scale=3) + log_lik.sum(axis=1)
    exact = special.logsumexp(joint) - special.logsumexp(joint[:, None] - log_lik, axis=0)
    assert loo.refitted.all()
    assert_allclose(loo.elpd_i, exact, atol=0.1)


def test_many_rows_are_scored_without_the_pointwise_group():
    rng = np.random.default_rng(0)
    dose = rng.integers(0, 10, 50_000)
    data = pd.DataFrame({"dose": dose, "y": rng.random(len(dose)) < special.expit(dose - 4.0)})
    model = bl.Model("y ~ dose", data)
    posterior = model.fit(seed=1)
    assert "log_likelihood" not in posterior.idata
    assert posterior.loo().elpd == pytest.approx(-model.mle().aic / 2, abs=0.3)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (BEETLES, lambda d: d[:-1], "8 and 7 rows"),
        (BEETLES, lambda d: d[::-1], "events differ"),
        (BEETLES, lambda d: d.assign(dead=d["n"] - d["dead"]), "events differ"),
        (BEETLES, lambda d: d.assign(logdose=d["logdose"].to_numpy()[::-1]), "column 'logdose'"),
        ("dead ~ logdose", one_row_each, "8 and 481 rows"),
        ("dead | trials(n) + weights(w) ~ logdose", lambda d: d.assign(w=2), "one leaves out"),
    ],
)
def test_different_data_are_refused(ranking, formula, change, message):
    other = bl.Model(formula, change(bl.datasets.load("beetles"))).fit(seed=1)
    with pytest.raises(bl.DataError, match=message):
        bl.compare({"a": ranking.fits["logit"], "b": other})


def test_formulas_on_the_same_rows_can_be_compared_and_averaged():
    moths = bl.datasets.load("moths")
    terms = ("dose", "log(dose) + sex")
    comparison = bl.compare(
        {t: bl.Model(f"dead | trials(n) ~ {t}", moths).fit(seed=1) for t in terms}
    )
    assert comparison.verdict == "The data favour log(dose) + sex."
    assert_allclose(comparison.effective_dose(0.5)["estimate"], [9.6, 4.7], rtol=0.03)


def test_one_failing_link_does_not_sink_the_others():
    logit = bl.get_link("logit")
    broken = bl.Link(
        "broken", lambda xp, eta: 1 / 0, logit.log_density, logit.inverse, density_of_tails=True
    )
    comparison = bl.compare_links(BEETLES, bl.datasets.load("beetles"), ["logit", broken], seed=1)
    assert comparison.table.loc["broken", "note"].startswith("failed: ZeroDivisionError")
    assert comparison.table.loc["logit", "weight"] == 1
    assert len(comparison.effective_dose(0.5)) == 1


def test_a_shape_prior_reaches_only_the_links_that_have_the_shape():
    data, priors = bl.datasets.load("beetles"), {"link_m1": pm.LogNormal.dist(0, 0.01)}
    comparison = bl.compare_links(BEETLES, data, ["logit", "prentice_m1"], seed=1, priors=priors)
    assert comparison.table["elpd_diff"].abs().max() < 0.3
    with pytest.raises(bl.FormulaError, match="link_m1"):
        bl.compare_links(BEETLES, data, ["logit"], priors=priors)


def test_a_registered_link_works_in_both_engines(monkeypatch):
    monkeypatch.setattr(bl.links, "_REGISTRY", dict(bl.links._REGISTRY))
    steep = bl.Link(
        "steep_logit",
        tails=lambda xp, eta: xp.logistic_tails(2 * eta),
        log_density=lambda xp, eta: np.log(2) + sum(xp.logistic_tails(2 * eta)),
        inverse=lambda xp, p: xp.log(p / (1 - p)) / 2,
    )
    bl.register_link(steep)
    model, logit = assay("beetles", "steep_logit"), assay("beetles")
    assert_allclose(2 * model.mle().params, logit.mle().params, rtol=1e-7)
    assert_allclose(2 * model.fit(seed=1).values, logit.fit(seed=1).values, rtol=1e-6)
    assert model.cross_check().ok


def test_a_rival_without_the_dose_counts_as_never_reaching_it():
    data = pd.DataFrame({"dose": [0, 1, 2, 3], "dead": [3, 3, 5, 6], "n": 30})
    fits = {
        t: bl.Model(f"dead | trials(n) ~ {t}", data).fit(seed=1) for t in ("1", "dose", "C(dose)")
    }
    ranking = bl.compare({terms: fits[terms] for terms in ("1", "dose")})
    assert ranking.table.loc["1", "weight"] > 0.1
    pooled, alone = ranking.benchmark_dose(), fits["dose"].benchmark_dose()
    assert pooled["upper"][0] == np.inf
    assert alone["lower"][0] < pooled["lower"][0]
    with pytest.raises(bl.DataError, match="as a factor"):
        bl.compare({terms: fits[terms] for terms in ("dose", "C(dose)")}).effective_dose()
