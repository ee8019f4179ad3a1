"""Bivariate GLMs and interval data, against mpmath and independent fits."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import outside, reference

import bayes_links as bl
from bayes_links.arrays import ignore_float_errors, numpy_ops
from bayes_links.likelihood.responses.bivariate_distributions import BIVARIATE_DISTRIBUTIONS

KNOWN = reference("bivariate")
FAMILIES = {
    "normal": {"equal_variance": True, "links": "identity"},
    "normal_unequal": {"links": "identity"},
    "lognormal": {"family": "lognormal", "equal_variance": True},
    "it_gamma": {"family": "gamma"},
    "kibble": {"family": "kibble"},
}
FORMS = {"cr": "centre_range", "lu": "lower_upper"}
BOUNDS = ("lang_lower ~ iq_lower + ses_lower", "lang_upper ~ iq_upper + ses_upper")


def intervals(name="nlschools", **options):
    bundled = KNOWN["datasets"][name]["may_bundle"]
    data = (bl.datasets.load if bundled else outside)(f"interval_{name}")
    y, a, b = (f"interval({data.columns[j]}, {data.columns[j + 1]})" for j in (0, 2, 4))
    return bl.IntervalModel(f"{y} ~ {a} + {b}", data, **options)


def schools(**options):
    return bl.BivariateModel(BOUNDS, bl.datasets.load("interval_nlschools"), **options)


@pytest.mark.parametrize("name", FAMILIES)
def test_log_densities_match_mpmath(name):
    distribution = BIVARIATE_DISTRIBUTIONS[FAMILIES[name].get("family", "normal")]
    for case in KNOWN["logpdf"][name]["cases"]:
        rho, y, mu = (np.array(case[key], dtype=float) for key in ("rho", "y", "mu"))
        spread = case.get("sigma") or [np.sqrt(case["phi"] / (1 - rho**2))] * 2
        spread = spread if distribution.negative_rho else [case["phi"]]
        with ignore_float_errors():
            found = distribution.log_density(numpy_ops, y, mu, spread, rho)
            assert found == pytest.approx(float(case["logpdf"]), abs=1e-9)
            if name == "it_gamma":
                origin = distribution.log_density(numpy_ops, 0 * y, mu, spread, rho)
                assert origin == pytest.approx(float(case["log_prob_origin"]), 1e-12)
                assert distribution.log_density(numpy_ops, y * [0, 1], mu, spread, rho) == -np.inf
                assert distribution.deviance(numpy_ops, y, mu, rho) == pytest.approx(
                    float(case["unit_deviance"]), 1e-9
                )


@pytest.mark.parametrize(
    ("family", "variation"),
    [
        ("normal", None),
        ("lognormal", None),
        ("gamma", 0.2 / (0.75 * 10 ** (1 / 3))),
        ("kibble", 0.2),
    ],
)
def test_simulation_has_the_stated_moments(family, variation):
    mu, distribution = np.array([2.0, 5.0]), BIVARIATE_DISTRIBUTIONS[family]
    spread = [0.2] if variation else [0.3, 0.7]
    y = np.array(
        distribution.draw(
            np.random.default_rng(1), list(np.outer(mu, np.ones(400_000))), spread, 0.5
        )
    )
    y = np.log(y) if family == "lognormal" else y
    assert_allclose(y.mean(axis=1), mu, 3e-3)
    assert_allclose(y.std(axis=1), mu * np.sqrt(variation) if variation else spread, 5e-3)
    assert np.corrcoef(y)[0, 1] == pytest.approx(0.5, abs=5e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", KNOWN["datasets"])
def test_fits_match_the_reference(name, family, form):
    model = intervals(name, form=FORMS[form], **FAMILIES[family])
    mle, known = model.mle(), KNOWN["datasets"][name]["fits"][f"{family}:{form}"]
    assert mle.loglik == pytest.approx(known["loglik"], abs=1e-5)
    assert mle.status == ("boundary" if known.get("boundary") else "converged")
    assert_allclose((mle.params[:6] - known["beta"]) / mle.se[:6], 0, atol=2e-4)
    assert mle.params["rho"] == pytest.approx(known["rho"], abs=1e-4)
    assert_allclose(mle.params[6:-1], known.get("phi") or known["sigma"], 2e-4)
    errors = mle.fitted - model.design.data[list(mle.fitted)]
    assert_allclose((errors**2).mean() ** 0.5, known["rmse"], 1e-4)
    for key, ours in {
        "se": mle.se[:6],
        "deviance": mle.deviance,
        "phi_deviance": mle.dispersion,
        "leverage_first5": mle.leverage[:5],
    }.items():
        if key in known:
            assert_allclose(ours, known[key], 2e-4)
    if "unit_deviance_first5" in known:
        assert_allclose(mle.residuals("deviance")[:5] ** 2, known["unit_deviance_first5"], 1e-3)


@pytest.mark.parametrize("name", KNOWN["datasets"])
def test_the_published_estimator_and_the_baselines(name):
    known = KNOWN["datasets"][name]
    for key, form in FORMS.items():
        mle = intervals(name, form=form, **FAMILIES["normal"]).mle(method="paper")
        fit = known["fits"][f"paper:{key}"]
        assert_allclose(mle.params, [*fit["beta"], fit["phi"], fit["rho"]], 1e-7)
        assert mle.deviance == pytest.approx(fit["deviance"], 1e-7)
        assert "Block-diagonal" in repr(mle)
    model, folds = intervals(name, links="identity"), [list(text) for text in known["folds"]]
    for pooled in (True, False):
        table = model.cross_validate(folds, pooled=pooled)
        for method, row in table.iterrows():
            fit = known["fits"][method.replace("BGLM", "normal_unequal:cr")]
            assert_allclose(list(row[:2]), fit["cv"]["pooled" if pooled else "mean_of_folds"], 1e-4)
    for method in table.index[1:]:
        assert_allclose(model.baseline(method).params, known["fits"][method]["beta"], atol=1e-8)


def test_the_errors_of_the_normal_dispersion_are_the_textbooks():
    mle = schools().mle()
    *sigma, rho = mle.params[6:]
    assert_allclose(
        mle.se[6:], [*np.divide(sigma, np.sqrt(266)), (1 - rho**2) / np.sqrt(133)], 1e-4
    )
    limits = mle.confint()
    at_limit = mle.profile("rho", limits.loc["rho"])
    assert_allclose(2 * (mle.loglik - at_limit), stats.chi2.ppf(0.95, 1), 1e-3)
    assert_allclose(limits[6:8], mle.confint(method="wald")[6:8], 0.01)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        pytest.param(
            family, link, marks=() if family == "normal" or link == "log" else pytest.mark.slow
        )
        for family in BIVARIATE_DISTRIBUTIONS
        for link in ("identity", "log", "inverse")
    ],
)
def test_pymc_agrees_with_the_mle(family, link):
    model = schools(family=family, links=link)
    assert model.cross_check().ok
    assert model.mle().status == "converged"


@pytest.mark.slow
def test_loo_ranks_the_family_that_made_the_data_first():
    rng = np.random.default_rng(2)
    x = rng.uniform(size=150)
    a, b = np.exp(rng.multivariate_normal([0, 0], [[0.8, 0.3], [0.3, 0.2]], 150).T + x)
    data = pd.DataFrame({"x": x, "a": a, "b": b})
    fits = {
        f: bl.BivariateModel(("a ~ x", "b ~ x"), data, family=f).fit(seed=1)
        for f in BIVARIATE_DISTRIBUTIONS
    }
    table = bl.compare(fits).table
    assert (table.index[0], table.index[-1]) == ("lognormal", "normal")
    assert fits["lognormal"].fit_check().p_value > 0.05 > fits["normal"].fit_check().p_value
    for fit in fits.values():
        assert fit.idata["posterior_predictive"]["b"].shape == (4, 1000, 150)
    drawn = pm.draw(
        fits["kibble"].model.to_pymc().observed_RVs[0], random_seed=1, mode="FAST_COMPILE"
    )
    assert drawn.shape == (150, 2)


def test_the_posterior_matches_the_conjugate_one():
    """Under a wide normal prior and known dispersion, the coefficients are GLS's."""
    mle = schools().mle()
    tight = {name: pm.Normal.dist(value, 1e-3) for name, value in mle.params[6:].items()}
    wide = dict.fromkeys(mle.params.index[:6], pm.Normal.dist(0, 1e3))
    table = schools(priors=wide | tight).fit(seed=1).summary()
    known = KNOWN["datasets"]["nlschools"]["fits"]["normal_unequal:lu"]
    assert_allclose((table["estimate"][:6] - known["beta"]) / known["se"], 0, atol=0.1)
    assert_allclose(table["se"][:6], known["se"], 0.06)


def test_the_two_forms_can_be_compared_and_influence_is_exact():
    fits = {form: intervals(form=form).fit(seed=1) for form in FORMS.values()}
    assert len(bl.compare(fits).table) == 2
    assert len(fits["centre_range"].influence()) == 133
    model = schools()
    expected = bl.BivariateModel(BOUNDS, model.design.data.drop(index=4)).mle().params
    assert_allclose(
        model.mle().influence().loc[4].filter(like="deleted").astype(float), expected, 1e-3
    )


def test_the_higher_of_two_maxima_is_found():
    """Each response follows the other's covariate, which splits the likelihood (Drton and
    Richardson 2004). The reference is the concentrated likelihood on a grid of both slopes."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        u, v, e, f = rng.normal(size=(4, 12 + 10 * seed))
        data = pd.DataFrame({"u": u, "v": v, "a": v + 0.3 * e, "b": u + 0.3 * f})
        data -= data.mean()
        slopes = np.linspace(-4, 4, 401)[:, None]
        first, second = (data[y].to_numpy() - slopes * data[x].to_numpy() for y, x in ("au", "bv"))
        volume = np.outer((first**2).sum(1), (second**2).sum(1)) - (first @ second.T) ** 2
        best = -len(u) * (np.log(2 * np.pi * np.sqrt(volume.min()) / len(u)) + 1)
        assert best - 1e-9 < bl.BivariateModel(("a ~ u", "b ~ v"), data).mle().loglik < best + 0.2


def test_negative_correlation_under_a_gamma_names_the_remedy():
    mle = intervals(family="gamma").mle()
    assert mle.status == "boundary"
    assert "family='lognormal'" in mle.message


def test_predicted_bounds_are_never_crossed():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 40)
    half = (11 - x) * rng.uniform(0.4, 0.6, 40)
    centre = x + rng.normal(size=40)
    data, new = pd.DataFrame({"x": x, "lo": centre - half, "hi": centre + half}), {"x": [5, 30]}
    for options in ({}, {"links": "identity"}, {"form": "lower_upper"}):
        model = bl.IntervalModel("interval(lo, hi) ~ x", data, **options)
        for fit in (model.mle(), post := model.fit(seed=1)):
            table = fit.predict(new)
            assert np.all(np.diff(table["estimate"].to_numpy().reshape(2, 2)) >= 0)
            assert list(table["crossed"]) == [False, False, bool(options), bool(options)]
    table = post.predict(observation=True)
    seen = data[["lo", "hi"]].to_numpy().ravel()
    assert 0.9 < np.mean((table["lower"] < seen) & (seen < table["upper"])) < 1


def test_raw_rows_become_intervals():
    raw = pd.DataFrame({"site": list("abab"), "ph": [7.0, 6.0, 5.0, np.nan], "note": "x"})
    with pytest.raises(bl.DataError, match="'ph' is missing or infinite in row 3"):
        bl.to_intervals(raw, "site")
    table = bl.to_intervals(raw, "site", missing="drop")
    assert table.to_dict("list") == {"site": ["a", "b"], "ph_lower": [5, 6], "ph_upper": [7, 6]}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"lang_lower": 99}, {}, r"'lang_lower' is above its upper bound 'lang_upper' in row 7"),
        ({"iq_upper": 0}, {}, r"'iq_lower' is above its upper bound 'iq_upper' in row 7"),
        (
            {"lang_lower": 30, "lang_upper": 30},
            {"family": "gamma"},
            "range that is zero or negative in row 7",
        ),
        ({"iq_lower": np.nan}, {}, "'iq_lower' is missing or infinite in row 7"),
        ({}, {"links": "logit"}, "Unknown link"),
    ],
)
def test_refusals(change, options, message):
    data = bl.datasets.load("interval_nlschools")
    for name, value in change.items():
        data.loc[7, name] = value
    with pytest.raises((bl.DataError, bl.FormulaError), match=message):
        bl.IntervalModel(
            "interval(lang_lower, lang_upper) ~ interval(iq_lower, iq_upper)", data, **options
        )


def test_a_posterior_says_how_many_new_intervals_were_crossed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"lo": rng.normal(size=400), "x": rng.normal(size=400)})
    width = rng.exponential(size=400)
    model = bl.IntervalModel("interval(lo, hi) ~ x", data.assign(hi=data["lo"] + width))
    posterior = model.fit(seed=1)
    new = posterior.predict({"x": 0}, observation=True)["share_crossed"]
    assert new.to_numpy() == pytest.approx(stats.norm.cdf(-width.mean() / width.std()), abs=0.02)
    assert not posterior.predict({"x": 0})["share_crossed"].any()
    assert model.cross_check().ok
