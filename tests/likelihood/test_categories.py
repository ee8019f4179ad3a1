"""Multinomial and ordinal responses, against VGAM, ordinal and direct integration."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.special import expit, logit, logsumexp
from support import MINERS, SEVERITY, mark_slow, miners, outside, reference

import bayes_links as bl
from bayes_links.numerics.quadrature import QuadratureRule

KNOWN, R = reference("ordinal_multinomial"), reference("ordinal")
PUPS = pd.DataFrame(R["pups"])
LITTERS = "grade ~ dose + male + (1 | litter)"
SHAPES = {"cloglog": {}, "prentice_m1": {"m1": 0.02}, "aranda_ordaz_symmetric": {"lambda_": 0.5}}
GRADES = ["low", "medium", "high"]


def housing(family="ordinal", **options):
    data = bl.datasets.load("housing")
    orders = {"influence": GRADES, "type": ["tower", "apartment", "atrium", "terrace"]}
    for name, order in (orders | {"contact": ["low", "high"]}).items():
        data[name] = pd.Categorical(data[name], order)
    formula = "satisfaction | weights(count) ~ influence + type + contact"
    return bl.Model(formula, data, family=family, levels=GRADES, **options)


def values(mapping):
    return np.array(list(mapping.values()))


def thresholds_first(series, count=2):
    return np.roll(series[~series.index.str.startswith(("sd_", "lambda_"))], count)


def test_proportional_odds_match_clm_and_vgam():
    mle, known = miners().mle(), KNOWN["pneumo"]
    assert list(mle.params.index) == ["log(years)", "threshold[normal]", "threshold[mild]"]
    assert_allclose(thresholds_first(mle.params), values(known["proportional_odds"]["coef"]), 1e-6)
    assert_allclose(
        thresholds_first(mle.se), values(known["proportional_odds"]["se_observed"]), 1e-5
    )
    assert mle.loglik == pytest.approx(known["proportional_odds"]["loglik_kernel"], abs=1e-5)
    fit = mle.lack_of_fit()
    assert (fit.statistic, fit.df) == pytest.approx((5.02682642, 13), abs=1e-5)
    assert_allclose(mle.confint().loc["log(years)"], R["profile"], 1e-4)
    test, expected = mle.test_proportional_odds(), known["lr_parallel_slopes"]
    assert_allclose([test.statistic, test.df, test.p_value], values(expected), 1e-5)
    separate = miners(nonparallel=True).mle().params
    assert_allclose(
        np.roll(separate, 2) * [1, 1, -1, -1], values(known["separate_slopes"]["coef"]), 1e-5
    )


def test_category_probabilities_match_clm():
    table = miners().mle().predict({"years": [10, 40]})
    assert list(table["category"]) == SEVERITY * 2
    for ours, theirs in {"estimate": "fit", "se": "se.fit", "lower": "lwr", "upper": "upr"}.items():
        assert_allclose(table[ours], R["fitted"][theirs], 1e-4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_housing_matches_clm(link):
    mle, known = housing(link=link).mle(), KNOWN["housing"][link]
    assert_allclose(thresholds_first(mle.params), values(known["coef"]), atol=1e-6)
    assert_allclose(thresholds_first(mle.se), values(known["se_observed"]), 1e-5)
    assert mle.loglik == pytest.approx(known["loglik_kernel"], abs=1e-4)


@pytest.mark.parametrize("link", R["plain"])
def test_other_links_match_clm(link):
    mle, known = (
        bl.Model("grade ~ dose + male", PUPS, family="ordinal", link=link).mle(),
        R["plain"][link],
    )
    # clm stands 100,000 in for infinity, where the cauchit still has 3e-6 of its mass.
    assert_allclose(thresholds_first(mle.params, 3), known["coef"], atol=1e-4)
    assert_allclose(thresholds_first(mle.se, 3), known["se"], 1e-3)


def test_partial_proportional_odds_match_clm():
    mle, known = housing(nonparallel="contact").mle(), KNOWN["housing"]["partial"]
    order = [7, 8, 5, 6, 0, 1, 2, 3, 4]
    assert list(mle.params.index[5:7]) == ["contact[T.high][low]", "contact[T.high][medium]"]
    signs = np.array([1, 1, -1, -1, 1, 1, 1, 1, 1])
    assert_allclose(mle.params.iloc[order] * signs, values(known["coef"]), atol=1e-6)
    assert_allclose(mle.se.iloc[order], values(known["se_observed"]), 1e-5)
    test = housing().mle().test_proportional_odds("contact")
    assert (test.statistic, test.df) == pytest.approx((2 * (1739.57465 - 1738.35237), 1), abs=1e-4)
    assert list(mle.anova()["df"]) == [2, 3, 2]


def test_multinomial_matches_vgam():
    for model, known, se in (
        (miners("multinomial"), KNOWN["pneumo"]["multinomial"], "se_expected"),
        (housing("multinomial"), KNOWN["housing"]["multinomial"], "se"),
    ):
        mle = model.mle()
        assert_allclose(mle.params.to_numpy().reshape(2, -1).T.ravel(), values(known["coef"]), 1e-6)
        assert_allclose(mle.se.to_numpy().reshape(2, -1).T.ravel(), values(known[se]), 1e-4)
        assert mle.loglik == pytest.approx(known["loglik_kernel"], abs=1e-4)


@pytest.mark.parametrize(("rows", "key"), [(51, "first_51"), (59, "all_59")])
def test_alligators(rows, key):
    known = reference("alligators")[key]
    model = bl.Model("food ~ length", outside("alligators")[:rows], family="multinomial")
    mle = model.mle()
    assert_allclose(mle.params, known["coef"], 1e-6)
    assert_allclose(mle.cov, known["cov"], 1e-4)
    assert mle.test("length").p_value == pytest.approx(known["p_length"], 1e-5)
    crossing = mle.crossing("invertebrate", "fish", method="delta").iloc[0]
    expected = [
        known["crossing"],
        known["crossing_variance"] ** 0.5,
        *known["crossing_interval_95"],
    ]
    assert_allclose(list(crossing[["estimate", "se", "lower", "upper"]]), expected, 1e-5)
    odds = mle.odds("invertebrate", "fish", {"length": 1})["estimate"].item()
    assert odds == pytest.approx(known["odds_invertebrate_to_fish_at_1m"], 1e-5)
    assert_allclose(
        mle.predict({"length": 3})["estimate"], values(known["probabilities_at_3m"]), 1e-5
    )


def test_a_crossing_has_fiellers_and_posterior_limits():
    model = miners("multinomial")
    mle, post = model.mle(), model.fit(seed=1)
    (a, b), v = mle.params.iloc[2:], mle.cov.iloc[2:, 2:].to_numpy() * stats.norm.ppf(0.975) ** 2
    roots = np.sort(np.roots([b * b - v[1, 1], 2 * (a * b - v[0, 1]), a * a - v[0, 0]]))
    found = mle.crossing("severe", "normal", method="fieller").iloc[0]
    assert_allclose(list(found[["estimate", "lower", "upper"]]), np.exp([-a / b, *roots]), 1e-5)
    draws = post.idata["posterior"]
    expected = np.quantile(
        np.exp(-draws["Intercept[severe]"] / draws["log(years)[severe]"]), [0.025, 0.975]
    )
    assert_allclose(post.crossing("normal", "severe")[["lower", "upper"]].iloc[0], expected, 1e-6)
    years = mle.crossing("mild", "severe")["estimate"]
    assert mle.odds("mild", "severe", {"years": years})["estimate"].item() == pytest.approx(1)


def test_a_box_cox_power_matches_a_profile_of_clm():
    mle = miners(formula="severity | weights(count) ~ boxcox(years)").mle()
    assert mle.params["lambda_years"] == pytest.approx(R["box_cox"]["power"], abs=1e-4)
    assert_allclose(thresholds_first(mle.params), R["box_cox"]["coef"], 1e-3)
    assert mle.loglik == pytest.approx(R["box_cox"]["loglik"], abs=1e-7)
    assert mle.test("years").p_value < 1e-10
    assert mle.test_proportional_odds().df == 1
    unordered = mle.model.with_options(family="multinomial").mle()
    power = unordered.params["lambda_years"]
    fixed = miners("multinomial", f"severity | weights(count) ~ boxcox(years, {power})").mle()
    assert_allclose(unordered.params[:4], fixed.params, 1e-5)
    assert unordered.davies_test().df == 2


@pytest.mark.parametrize("link", R["mixed"])
def test_litters_match_clmm(link):
    mle, known = bl.Model(LITTERS, PUPS, family="ordinal", link=link).mle(), R["mixed"][link]
    assert_allclose(thresholds_first(mle.params, 3), known["coef"], atol=2e-4)
    assert_allclose(thresholds_first(mle.se, 3), known["se"], 2e-3)
    assert (mle.params["sd_litter"], mle.loglik) == pytest.approx(
        (known["sd"], known["loglik"]), abs=2e-4
    )


@pytest.mark.parametrize(
    "link", mark_slow(["cloglog", "aranda_ordaz_symmetric"], "aranda_ordaz_symmetric")
)
def test_litters_match_direct_integration(link):
    model = bl.Model(LITTERS, PUPS, family="ordinal", link=bl.get_link(link, **SHAPES[link]))
    mle, z = model.mle(), np.linspace(-8, 8, 16001)[:, None]
    dose, male, *cuts, sd = mle.params
    cuts, total = np.array([-1e3, *cuts, 1e3]), 0.0
    for _, pups in PUPS.groupby("litter"):
        eta, y = (dose * pups["dose"] + male * pups["male"]).to_numpy() + sd * z, pups["grade"]
        chances = model.link.cdf(cuts[y + 1] - eta) - model.link.cdf(cuts[y] - eta)
        total += np.log(chances.prod(axis=1) @ stats.norm.pdf(z[:, 0]) / 1000)
    assert mle.loglik == pytest.approx(total, abs=2e-3)


@pytest.mark.parametrize("link", ["cloglog", "prentice_m1", "aranda_ordaz_symmetric"])
@pytest.mark.parametrize("formula", [LITTERS, "grade ~ dose + (1 | litter)"])
def test_shared_nodes_of_graded_litters_match_direct_integration(link, formula):
    model = bl.Model(formula, PUPS, family="ordinal", link=bl.get_link(link, **SHAPES[link]))
    likelihood = model.specification.likelihood.with_rule(QuadratureRule(32, "shared"))
    point = model.priors.evaluate(model.priors.build_starts()[0])[0]
    values = pd.Series(likelihood.response.to_reported_scale(point), likelihood.layout.names)
    z = np.linspace(-8, 8, 16001)[:, None]
    cuts, expected = np.array([-1e3, *values.filter(like="threshold"), 1e3]), 0.0
    for _, pups in PUPS.groupby("litter"):
        fixed = values["dose"] * pups["dose"] + values.get("male", 0.0) * pups["male"]
        eta, y = fixed.to_numpy() + values["sd_litter"] * z, pups["grade"]
        chances = model.link.cdf(cuts[y + 1] - eta) - model.link.cdf(cuts[y] - eta)
        expected += np.log(chances.prod(axis=1) @ stats.norm.pdf(z[:, 0]) / 1000)
    assert likelihood.compute_loglik(point[None])[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_litter_model_answers_for_the_population_and_for_each_litter():
    model = bl.Model(LITTERS, PUPS, family="ordinal")
    mle, post, new = model.mle(), model.fit(seed=1), {"dose": 30, "male": 0}
    slope, _, *cuts, sd = mle.params
    above = [
        quad(lambda z, t=t: expit(30 * slope + sd * z - t) * stats.norm.pdf(z), -9, 9)[0]
        for t in cuts
    ]
    assert_allclose(mle.predict(new, cumulative=True)["estimate"], above, 1e-6)
    assert_allclose(post.predict(new, cumulative=True)["estimate"], above, atol=0.02)
    effect = mle.litter_effects().loc[3, "estimate"]
    own = mle.predict(new, litter=3, cumulative=True)["estimate"]
    assert_allclose(own, expit(30 * slope + effect - np.array(cuts)), 1e-6)
    assert mle.icc()["estimate"].item() == pytest.approx(sd**2 / (sd**2 + np.pi**2 / 3), 1e-6)
    assert mle.variance_test().p_value < 1e-4
    assert post.loo().n_data_points == len(post.influence()) == len(mle.influence()) == 40
    assert len(post.predict(new, litter=3)) == 4
    ranking = bl.compare(
        {"litters": post, "none": model.with_options(formula="grade ~ dose + male").fit(seed=1)}
    )
    assert ranking.table.index[0] == "litters"
    assert list(ranking.benchmark_dose(at={"male": 0})["at_least"]) == [1, 2, 3]


@pytest.mark.parametrize("link", bl.link_names())
def test_any_link_gives_the_cumulative_model_as_defined(link):
    model = miners(link=link)
    mle, data = model.mle(), model.design.data
    shapes = {name[5:]: value for name, value in mle.params.items() if name.startswith("link_")}
    eta = mle.params.iloc[1:3].to_numpy() - mle.params.iloc[0] * np.log(data[["years"]].to_numpy())
    chances = np.diff(model.link.cdf(eta, **shapes), prepend=0, append=1)
    own = chances[np.arange(len(data)), [SEVERITY.index(s) for s in data["severity"]]]
    seen = data["count"] > 0
    assert mle.loglik == pytest.approx(data["count"][seen] @ np.log(own[seen]), abs=1e-6)
    assert_allclose(mle.predict()["estimate"], chances.ravel(), atol=1e-8)


def test_doses_invert_the_cumulative_probabilities():
    mle = miners().mle()
    slope, *cuts = mle.params
    table = mle.effective_dose(0.1)
    assert list(table["at_least"]) == SEVERITY[1:]
    assert_allclose(table["estimate"], np.exp((logit(0.1) + np.array(cuts)) / slope), 1e-8)
    assert "shift[BMDL]" in mle.influence(bmr=0.1, grade="severe")


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_two_categories_are_the_binary_model(family):
    cars = bl.datasets.load("cars")
    binary, other = (bl.Model("bought ~ income", cars, family=f) for f in ("binomial", family))
    assert other.mle().loglik == pytest.approx(binary.mle().loglik)
    ranking = bl.compare({"binary": binary.fit(seed=1), family: other.fit(seed=2)})
    assert abs(ranking.table["elpd_diff"]).max() < 0.15


def test_the_ordinal_posterior_and_loo_match_a_grid():
    """With priors on the parameters as reported, so that the grid needs nothing of ours."""
    data = pd.DataFrame(
        {"x": [-1, 0, 1] * 3, "y": np.repeat([0, 1, 2], 3), "n": [6, 3, 1, 1, 2, 1, 1, 3, 6]}
    )
    priors = {
        "x": pm.Normal.dist(0, 2),
        "threshold[0]": pm.Normal.dist(-1, 1),
        "threshold[1]": pm.Normal.dist(1, 2),
    }
    post = bl.Model("y | weights(n) ~ x", data, family="ordinal", priors=priors).fit(seed=1)
    grid = np.reshape(np.meshgrid(*[np.linspace(-4, 5, 120)] * 3), (3, -1))
    slope, low, high = grid = grid[:, grid[2] > grid[1]]
    cuts = np.array([low - 99, low, high, high + 99])
    logs = np.log(
        [expit(cuts[y + 1] - slope * x) - expit(cuts[y] - slope * x) for x, y, _ in data.values]
    )
    density = data["n"].to_numpy() @ logs + stats.norm.logpdf(grid.T, [0, -1, 1], [2, 1, 2]).sum(
        axis=1
    )
    weights = np.exp(density - logsumexp(density))
    assert_allclose(post.values.mean(axis=(0, 1)), grid @ weights, atol=0.04)
    assert post.loo().elpd == pytest.approx(-data["n"] @ np.log(np.exp(-logs) @ weights), abs=0.15)


def test_the_default_posterior_ignores_the_baseline_and_the_direction():
    fits = {
        (family, order[0]): miners(family, levels=order).fit(seed=1)
        for family in ("ordinal", "multinomial")
        for order in (SEVERITY, SEVERITY[::-1])
    }
    for family in ("ordinal", "multinomial"):
        a, b = (fits[family, first].predict({"years": 30})["estimate"] for first in SEVERITY[::2])
        assert_allclose(a, b[::-1], atol=0.003)
    table = bl.compare({str(name): fit for name, fit in fits.items()}).table
    assert table.index[0].startswith("('ordinal")
    post = fits["multinomial", "normal"]
    assert az.loo(post.idata).elpd == pytest.approx(post.loo().elpd, abs=0.02)


MODELS = {
    "multinomial": lambda: miners("multinomial"),
    "cloglog": lambda: miners(link="cloglog"),
    "partial": lambda: miners(nonparallel=True),
    "box-cox": lambda: miners(formula="severity | weights(count) ~ boxcox(years)"),
    "litters": lambda: bl.Model(LITTERS, PUPS, family="ordinal"),
}


@pytest.mark.parametrize("name", mark_slow(MODELS, "box-cox", "multinomial"))
def test_pymc_agrees_with_the_mle_and_can_simulate(name):
    model = MODELS[name]()
    assert model.cross_check().ok
    drawn = pm.draw(model.to_pymc().observed_RVs[0], 5, random_seed=1, mode="FAST_COMPILE")
    assert set(np.unique(drawn)) <= set(range(len(model.specification.likelihood.response.levels)))


def test_simulated_categories_follow_the_fit():
    mle = miners().mle()
    shares = mle.simulate(400, seed=1).stack().value_counts(normalize=True)[SEVERITY]
    assert_allclose(shares, np.array([289, 38, 44]) / 371, atol=0.005)
    assert mle.fit_check().p_value > 0.2
    assert (
        miners(formula="severity | weights(count) ~ I(years > 50) + I((years - 30) ** 2)")
        .mle()
        .fit_check("dose")
        .p_value
        < 0.01
    )


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_influence_matches_refitting(family):
    model = miners(family)
    data = model.design.data
    without = data.assign(count=data["count"] - (data.index == 9))
    expected = model.with_options(data=without).mle().params
    assert_allclose(
        model.mle().influence().loc[9].filter(like="deleted").astype(float), expected, 1e-4
    )


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_separation_is_named(family):
    data = pd.DataFrame({"g": list("aaaaaabbb"), "y": [0, 0, 1, 1, 2, 2, 2, 2, 2]})
    model = bl.Model("y ~ g", data, family=family)
    mle = model.mle()
    name = "g[T.b]" if family == "ordinal" else "g[T.b][2]"
    assert (mle.status, mle.params[name]) == ("separated", np.inf)
    assert name in mle.message
    assert mle.loglik == pytest.approx(6 * np.log(1 / 3))
    assert_allclose(mle.predict({"g": "a"})["estimate"], 1 / 3, 1e-6)
    assert np.isfinite(model.fit(seed=1).loo().elpd)
    steps = pd.DataFrame({"x": range(9), "y": np.repeat([0, 1, 2], 3)})
    assert bl.Model("y ~ x", steps, family=family).mle().status == "separated"


def test_crossing_lines_never_give_a_negative_probability():
    table = miners(nonparallel=True).mle().predict({"years": [30, 1e6]})
    assert list(table["lines_cross"]) == [False] * 3 + [True] * 3
    assert table["estimate"].min() >= 0
    assert table["estimate"].sum() == pytest.approx(2)


def test_levels_come_from_numbers_or_an_ordered_categorical():
    data = bl.datasets.load("pneumo")
    for column in (
        pd.Categorical(data["severity"], SEVERITY, ordered=True),
        data["severity"].map(SEVERITY.index),
    ):
        mle = bl.Model(MINERS, data.assign(severity=column), family="ordinal").mle()
        assert mle.params.iloc[0] == pytest.approx(2.59680647)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": None}, "order is unknown"),
        ({"levels": ["normal", "mild"]}, r"not in levels= in 8 rows: 16 \('severe'\)"),
        ({"levels": [*SEVERITY, "fatal"]}, "Nobody is in the category 'fatal'"),
        ({"levels": ["normal", "mild", "mild", "severe"]}, "twice"),
        ({"family": "multinomial", "background": True}, "background= does not apply"),
        ({"background": 0.05}, "Each grade has its own background"),
        ({"maximum": True}, "maximum= does not apply"),
        ({"formula": "severity | trials(count) ~ years"}, "weights"),
        ({"formula": "severity | weights(count) ~ 0 + years"}, "thresholds are its intercept"),
        ({"family": "multinomial", "link": "probit"}, "logit link"),
        ({"family": "multinomial", "nonparallel": True}, "needs family='ordinal'"),
        ({"nonparallel": "age"}, "Unknown term 'age'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((bl.DataError, bl.FormulaError), match=message):
        miners(**options)


@pytest.mark.parametrize("group", ["", " + (1 | litter)"])
def test_a_dose_past_a_crossing_of_the_lines_inverts_predict(group):
    rng, x = np.random.default_rng(1), np.tile(np.linspace(0, 2, 10), 60)
    latent = rng.logistic(size=600)
    grade = 1 * (latent < x - 1) + (latent < 2 * x - 4)
    data = pd.DataFrame({"x": x, "grade": grade, "litter": np.arange(600) // 10})
    mle = bl.Model(f"grade ~ x{group}", data, family="ordinal", nonparallel=True).mle()
    doses = mle.effective_dose(0.99, method="delta")["estimate"]
    assert doses[0] == pytest.approx(doses[1])
    at = mle.predict({"x": doses[1]}, cumulative=True)
    assert at["lines_cross"].all()
    assert at["estimate"].to_numpy() == pytest.approx(0.99)


def test_influence_passes_over_an_impossible_row_of_weight_zero():
    data = bl.datasets.load("pneumo")
    control = pd.DataFrame({"years": 0, "severity": SEVERITY, "count": [50, 0, 0]})
    model = bl.Model(MINERS, pd.concat([data, control]), family="ordinal", levels=SEVERITY)
    leverage = model.mle().influence()["leverage"].to_numpy()
    assert_allclose(leverage[:-3], miners().mle().influence()["leverage"], atol=1e-6)
    assert_allclose(leverage[-3:], 0, atol=1e-9)
