import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact import disagreement
from numpy.testing import assert_allclose
from scipy import special, stats
from support import mark_slow, one_row_each, reference, teratology

import bayes_links as bl
from bayes_links.likelihood.effects.population import compute_variance_share
from bayes_links.likelihood.effects.sampled import compute_log_weight
from bayes_links.likelihood.responses.beta_binomial import log_beta_binomial

POLLEN, CLUSTERED = reference("pollen_litters"), reference("clustered")
DOSE = "affected | trials(n) ~ dose + (1 | litter)"
HIGH = "affected | trials(n) ~ high + (1 | litter)"
STUDIES = {
    "pollen_litters": (HIGH, POLLEN),
    "lirat": ("dead | trials(n) ~ group + (1 | litter)", CLUSTERED["lirat"]),
    "prats": ("alive | trials(n) ~ treated + (1 | litter)", CLUSTERED["prats"]),
    "cbpp": ("cases | trials(n) ~ period + (1 | herd)", CLUSTERED["cbpp"]),
}
Z = np.linspace(-12, 12, 48_001)


def load(name):
    data = bl.datasets.load(name)
    return data.assign(high=1 * (data["group"] == "high")) if name == "pollen_litters" else data


def values(mapping):
    return list(mapping.values())


def dense_loglik(mle, eta):
    """The marginal log-likelihood by a dense grid, for rows with these fixed predictors."""
    data, params = mle.model.design.data, mle.params
    shapes = {name[5:]: value for name, value in params.items() if name.startswith("link_")}
    risk = mle.model.link.cdf(np.asarray(eta)[:, None] + params["sd_litter"] * Z, **shapes)
    risk = risk + params.get("background", 0) * (1 - risk)
    counts = data[["affected"]].to_numpy(), data[["n"]].to_numpy() if "n" in data else 1
    by_litter = (
        pd.DataFrame(stats.binom.logpmf(*counts, risk)).groupby(data["litter"].to_numpy()).sum()
    )
    return special.logsumexp(by_litter + stats.norm.logpdf(Z), b=Z[1] - Z[0], axis=1).sum()


@pytest.mark.parametrize("name", STUDIES)
def test_random_intercepts_match_r(name):
    formula, expected = STUDIES[name]
    model, exact = bl.Model(formula, load(name)), expected["random_intercept_exact"]
    mle = model.mle()
    assert_allclose(mle.params, [*values(exact["coef"]), exact["sd"]], atol=1e-4)
    assert_allclose(mle.se, [*values(exact["se"]), exact["se_sd"]], rtol=1e-3)
    assert mle.loglik == pytest.approx(exact["loglik"], abs=2e-5)
    assert mle.icc()["estimate"][0] == pytest.approx(exact["latent_icc"], abs=1e-4)
    assert mle.variance_test().p_value == pytest.approx(exact["p_sd_zero_half_chi2"], rel=1e-3)
    laplace = expected["random_intercept_laplace"]
    assert_allclose(
        model.mle(quadrature=1).params, [*values(laplace["coef"]), laplace["sd"]], atol=1e-4
    )


def test_five_nodes_give_the_published_sas_estimates():
    mle, sas = bl.Model(HIGH, load("pollen_litters")).mle(quadrature=5), POLLEN["reproduces_sas"]
    assert_allclose(mle.params, [*values(sas["coef"]), sas["variance"] ** 0.5], atol=1e-5)
    assert_allclose(mle.se[:2], values(sas["se"]), rtol=1e-4)


@pytest.mark.parametrize("name", STUDIES)
def test_overdispersed_families_match_r(name):
    formula, expected = STUDIES[name]
    formula, data = formula.split(" + (1")[0], load(name)
    quasi = bl.Model(formula, data, family="quasi_binomial")
    for method, key, value in (
        ("pearson", "quasi_binomial", "phi"),
        ("williams", "williams", "rho"),
    ):
        mle = quasi.mle(dispersion=method)
        assert mle.dispersion == pytest.approx(expected[key][value], rel=1e-5)
        assert_allclose(mle.se, values(expected[key]["se"]), rtol=1e-5)
    mle, beta = bl.Model(formula, data, family="beta_binomial").mle(), expected["beta_binomial"]
    assert_allclose(mle.params, [*values(beta["coef"]), beta["rho"]], atol=1e-5)
    assert_allclose(mle.se, [*values(beta["se"]), beta["se_rho"]], rtol=1e-3)
    assert mle.loglik == pytest.approx(beta["loglik"], abs=1e-6)
    with pytest.raises(bl.FormulaError, match="no posterior"):
        quasi.fit()


def test_a_correlation_for_each_group_is_each_groups_own_fit():
    data = load("prats")
    both = bl.Model(
        "alive | trials(n) ~ treated", data, family="beta_binomial", rho_by="treated"
    ).mle()
    for level, part in data.groupby("treated"):
        rho = both.params[f"rho[{level}]"]
        risk = special.expit(both.params["Intercept"] + level * both.params["treated"])
        alone = bl.Model("alive | trials(n) ~ 1", part, family="beta_binomial").mle()
        shapes = np.array([risk, 1 - risk]) * (1 / rho - 1)
        assert stats.betabinom.logpmf(part["alive"], part["n"], *shapes).sum() == pytest.approx(
            alone.loglik
        )


@pytest.mark.parametrize("rho", [0, 1e-9, 1e-4, 3e-4, 0.01, 0.9])
def test_the_beta_binomial_is_accurate_down_to_the_binomial(rho):
    events, theta, k = np.arange(41.0), rho / (1 - rho), np.arange(40)
    up, down, both = (np.r_[0, np.cumsum(np.log(x + k * theta))] for x in (0.1, 0.9, 1))
    found = log_beta_binomial((events, 40 - events), np.log([0.1, 0.9]), np.float64(rho))
    assert_allclose(found, up + down[::-1] - both[-1] + np.log(special.comb(40, events)), atol=1e-9)


@pytest.mark.parametrize("trials", [150, 3000])
def test_the_beta_binomial_of_a_large_litter_does_not_overflow(trials):
    events, rho = np.linspace(0, trials, 31), 0.003
    found = log_beta_binomial((events, trials - events), np.log([0.1, 0.9]), np.float64(rho))
    expected = stats.betabinom.logpmf(events, trials, *np.array([0.1, 0.9]) * (1 / rho - 1))
    assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(("sd", "size"), [(5, 10), (5, 1000), (1, [1, 1000, 3]), (2, [1, 2])])
def test_hard_integrals_match_a_dense_grid(sd, size):
    data = teratology(sd, 40, size)
    mle = bl.Model(DOSE, data).mle()
    eta = mle.params["Intercept"] + mle.params["dose"] * data["dose"]
    assert mle.status == "converged"
    assert mle.loglik == pytest.approx(dense_loglik(mle, eta), abs=1e-4)


@pytest.mark.parametrize("link", mark_slow(bl.link_names(), "omega", "prentice"))
def test_every_link_integrates_accurately_in_both_engines(link):
    data = teratology(litters=16)
    model = bl.Model(DOSE, data, link=link)
    mle = model.mle()
    eta = mle.params["Intercept"] + mle.params["dose"] * data["dose"]
    assert mle.loglik == pytest.approx(dense_loglik(mle, eta), abs=1e-3)
    if not model.link.free:
        assert model.fit(seed=1).sampler == "batch"


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("prentice", {"m1": 0.005, "m2": 1e4}),
        ("prentice_m1", {"m1": 0.005}),
        ("prentice_m2", {"m2": 0.005}),
    ],
)
def test_a_link_with_a_sharp_corner_integrates_accurately(name, shapes):
    data = teratology(litters=40)
    mle = bl.Model(DOSE, data, link=bl.get_link(name, **shapes)).mle()
    eta = mle.params["Intercept"] + mle.params["dose"] * data["dose"]
    assert mle.loglik == pytest.approx(dense_loglik(mle, eta), abs=2e-5)


def test_a_refinement_keeps_a_rule_that_is_accurate():
    estimate = bl.Model(DOSE, teratology()).mle(quadrature=41).estimator.estimate
    likelihood, points = estimate.likelihood, np.tile(estimate.point, (2, 1))
    assert likelihood.select_quadrature(points, 0.01).rule != likelihood.rule
    assert likelihood.select_quadrature(points, 0.01, keep_current=True) is likelihood


@pytest.mark.parametrize("link", mark_slow(["logit", "identity"], "identity"))
def test_ragged_pup_rows_with_a_background(link):
    pups = one_row_each(teratology(1.5, 30, [1, 4, 9]), "affected")
    pups["weight"] = np.random.default_rng(0).normal(size=len(pups))
    formula = "affected ~ dose + weight + (1 | litter)"
    mle = bl.Model(formula, pups.sample(frac=1, random_state=0), link=link, background=0.05).mle()
    mle.params["background"], data = 0.05, mle.model.design.data
    eta = mle.params["Intercept"] + data[["dose", "weight"]] @ mle.params[["dose", "weight"]]
    assert mle.loglik == pytest.approx(dense_loglik(mle, eta), abs=1e-3)


def test_pup_rows_and_litter_rows_agree():
    data = load("pollen_litters")
    pups = bl.Model("affected ~ high + (1 | litter)", one_row_each(data, "affected"))
    assert_allclose(pups.mle().params, bl.Model(HIGH, data).mle().params, atol=1e-5)
    assert pups.mle().loglik == pytest.approx(POLLEN["random_intercept_exact"]["loglik_kernel"])


def test_a_variance_at_zero():
    data = teratology().assign(affected=np.resize([1, 2, 3, 6], 60))
    mle = bl.Model(DOSE, data).mle()
    assert (mle.status, mle.params["sd_litter"]) == ("boundary", 0)
    assert mle.variance_test().p_value == 1
    assert_allclose(mle.se[:2], bl.Model("affected | trials(n) ~ dose", data).mle().se, rtol=1e-4)
    lower, upper = mle.confint().loc["sd_litter"]
    assert lower == 0 < upper < 0.5
    assert mle.vpc()["lower"].eq(0).all()
    assert (
        bl.Model("affected | trials(n) ~ dose", data, family="beta_binomial").mle().params["rho"]
        == 0
    )


def test_the_profile_interval_of_the_sd():
    from scipy.optimize import minimize

    data = load("pollen_litters")
    mle = bl.Model(HIGH, data).mle()
    z, w = special.roots_hermitenorm(150)
    for sd in mle.confint().loc["sd_litter"]:

        def deviance(b, sd=sd):
            risk = special.expit(b[0] + b[1] * data[["high"]].to_numpy() + sd * z)
            return (
                -2
                * np.log(stats.binom.pmf(data[["affected"]], data[["n"]], risk) @ w / w.sum()).sum()
            )

        assert minimize(deviance, [-2, 1]).fun + 2 * mle.loglik == pytest.approx(3.8415, abs=2e-3)


def test_a_group_without_any_affected_is_separated():
    data = teratology().assign(affected=lambda d: d["affected"] * (d["dose"] != 25))
    mle = bl.Model("affected | trials(n) ~ C(dose) + (1 | litter)", data).mle()
    assert (mle.status, list(mle.irregular)) == ("separated", ["C(dose)[T.25]"])
    rest = bl.Model("affected | trials(n) ~ C(dose) + (1 | litter)", data[data["dose"] != 25]).mle()
    assert_allclose(mle.se.dropna(), rest.se, rtol=1e-3)


def test_variance_partition_and_population_risk():
    mle, expected = bl.Model(HIGH, load("pollen_litters")).mle(), POLLEN["vpc"]["at_exact_mle"]
    exact = [expected[group]["vpc"] for group in ("low", "high")]
    assert_allclose(mle.vpc()["estimate"], exact, atol=1e-4)
    assert_allclose(mle.vpc(method="simulation")["estimate"], exact, atol=0.02)
    risks = mle.predict({"high": [0, 1]})
    assert_allclose(risks["estimate"], [expected[g]["mean_p"] for g in ("low", "high")], atol=1e-5)
    assert set(risks["scope"]) == {"population"}
    typical = mle.predict({"high": 0}, litter="typical")["estimate"][0]
    assert typical == pytest.approx(special.expit(-2.631879), rel=1e-4)


@pytest.fixture(scope="module")
def pollen_grid():
    """The pollen posterior by brute force: parameters, weights and each litter's likelihood."""
    data, z = load("pollen_litters"), np.linspace(-7, 7, 141)
    axes = np.linspace(-8, 1.5, 48), np.linspace(-5, 8, 49), np.linspace(0.05, 7, 50)
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    points += np.random.default_rng(0).uniform(-1, 1, points.shape) * [0.101, 0.135, 0.049]
    share = np.average(data["high"], weights=data["n"])
    standardised = np.c_[
        points[:, 0] + share * points[:, 1], points[:, 1] * (share * (1 - share)) ** 0.5
    ]
    log_prior = stats.multivariate_t(shape=9 * np.eye(2), df=4).logpdf(standardised)
    log_prior += stats.halfnorm.logpdf(points[:, 2], scale=2.5)
    lik = np.empty((len(points), 26))
    for high in (0, 1):
        risk = special.expit(points[:, :1] + high * points[:, 1:2] + points[:, 2:] * z)
        for (y, n), rows in data[data["high"] == high].groupby(["affected", "n"]):
            terms = special.comb(n, y) * risk**y * (1 - risk) ** (n - y)
            lik[:, rows.index] = (terms @ stats.norm.pdf(z) * 0.1)[:, None]
    return points, special.softmax(log_prior + np.log(lik).sum(axis=1)), lik


def test_posterior_and_loo_match_exact_integration(pollen_grid):
    points, weights, lik = pollen_grid
    posterior = bl.Model(HIGH, load("pollen_litters")).fit(seed=1, draws=3000)
    assert posterior.sampler == "batch"
    assert disagreement(posterior, points, weights) < 4
    loo = posterior.loo()
    assert loo.elpd == pytest.approx(-np.log(weights @ (1 / lik)).sum(), abs=0.15)
    assert loo.influence_pareto_k.max() < 0.7
    assert loo.left_out == "one whole litter"
    assert posterior.idata["log_likelihood"]["affected"].dims == ("chain", "draw", "litter")


@pytest.mark.slow
@pytest.mark.parametrize("integrate", [False, True])
def test_the_pymc_hierarchy_agrees(integrate):
    model = bl.Model(HIGH, load("pollen_litters"))
    with model.to_pymc(integrate=integrate):
        idata = pm.sample(2000, chains=4, target_accept=0.9, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, progressbar=False)
    assert idata["log_likelihood"]["affected"].shape == (4, 2000, 26)
    draws, posterior = idata["posterior"], model.fit(seed=1)
    # The hierarchy replicates these litters, and the integrated model draws new ones.
    expected = posterior.simulate(4000, seed=1).mean(axis=None) if integrate else 41 / 26
    assert idata["posterior_predictive"]["affected"].mean() == pytest.approx(expected, abs=0.06)
    flat = np.column_stack(
        [draws[name].values.ravel() for name in model.specification.likelihood.layout.names]
    )
    assert disagreement(posterior, flat, reference_size=2000) < 4
    if not integrate:
        effects = (draws["effect_litter"]).values.reshape(-1, 26)
        ours = posterior.litter_effects()
        assert_allclose(ours["estimate"], np.median(effects, axis=0), atol=0.15)
        assert_allclose(ours["se"], effects.std(axis=0), rtol=0.1)
        risk = special.expit(flat[:, 0] + flat[:, 1] + effects[:, 1])
        known = posterior.predict({"high": 1}, litter=2)[["estimate", "lower", "upper"]].iloc[0]
        assert_allclose(known, np.quantile(risk, [0.5, 0.025, 0.975]), atol=0.03)


def test_the_generator_shares_each_litters_effect_among_ragged_pups():
    pups = one_row_each(teratology(litters=12, size=[2, 7, 30]), "affected")
    priors = {
        "sd_litter": pm.Uniform.dist(20, 21),
        "Intercept": pm.Normal.dist(0, 0.1),
        "dose": pm.Normal.dist(0, 1e-4),
    }
    graph = bl.Model("affected ~ dose + (1 | litter)", pups, link="probit", priors=priors).to_pymc()
    events, sd = pm.draw(
        [graph["affected"], graph["sd_litter"]], 50, random_seed=1, mode="FAST_COMPILE"
    )
    assert np.all((sd > 20) & (sd < 21))
    assert events.shape == (50, 12, 30)
    assert not events[:, 0, 2:].any()
    assert np.isin(events[:, 2::3].sum(axis=-1), [0, 30]).mean() > 0.85


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"link": "aranda_ordaz_symmetric"}, marks=pytest.mark.slow),
        {"link": "probit", "background": 0.02},
    ],
)
def test_pymc_finds_the_marginal_mle(options):
    check = bl.Model(DOSE, teratology(litters=24), **options).cross_check()
    assert check.ok, check


def test_pymc_finds_the_beta_binomial_mle():
    model = bl.Model(
        "alive | trials(n) ~ treated", load("prats"), family="beta_binomial", rho_by="treated"
    )
    assert model.cross_check().ok
    assert pm.draw(model.to_pymc()["alive"], random_seed=1, mode="FAST_COMPILE").max() <= 13


def test_models_with_and_without_litters_are_scored_on_the_same_litters():
    data = load("pollen_litters")
    pups = one_row_each(data, "affected")
    ways = ["random", "ignored"]
    counts = bl.compare_links(HIGH, data, "logit", litters=[*ways, "beta_binomial"], seed=1)
    single = bl.compare_links("affected ~ high + (1 | litter)", pups, "logit", litters=ways, seed=1)
    constant = np.log(special.comb(data["n"], data["affected"])).sum()
    assert counts.table.index[-1] == "logit (ignored)"
    assert_allclose(
        single.table["elpd"] + constant, counts.table["elpd"][single.table.index], atol=0.2
    )
    assert single.left_out == "one whole litter"
    other = bl.Model("affected ~ high + (1 | pair)", pups.assign(pair=pups["litter"] // 2)).fit(
        seed=1
    )
    with pytest.raises(bl.DataError, match="whole pair"):
        bl.compare({"a": single.fits["logit (random)"], "b": other})


def test_random_slopes_match_lme4_and_partition_the_variance():
    expected = CLUSTERED["respiratory_random_slope"]["lme4"]
    model = bl.Model("good ~ active * month + (1 + month | subject)", load("respiratory"))
    laplace = model.mle(quadrature=1)
    published = [*values(expected["coef"]), *values(expected["sd"]), expected["correlation"]]
    assert_allclose(laplace.params, published, atol=1e-4)
    assert laplace.loglik == pytest.approx(expected["loglik"], abs=1e-4)
    a, _, month, _, sd0, sd1, r = laplace.params
    cov = [[sd0**2, r * sd0 * sd1], [r * sd0 * sd1, sd1**2]]
    effects = np.random.default_rng(0).multivariate_normal([0, 0], cov, 400_000)
    risk = special.expit(a + 3 * month + effects @ [1, 3])
    integrator = laplace.estimator.specification.likelihood.integrator
    found = compute_variance_share(
        integrator.response.curve,
        integrator.effects,
        laplace.estimator.estimate.point,
        model.design.rows(model.design.terms.read({"active": 0, "month": 3})),
    )
    assert found[0] == pytest.approx(risk.var() / (risk.mean() * (1 - risk.mean())), abs=3e-3)


@pytest.mark.slow
def test_random_slopes_in_both_engines():
    data = load("respiratory").query("subject % 3 == 0")
    model = bl.Model("good ~ month + (1 + month | subject)", data)
    ranking = bl.compare_links(model.formula, data, ["logit", "pregibon"], seed=1)
    assert "failed: Random slopes" in ranking.table.loc["pregibon", "note"]
    mle, posterior = model.mle(), ranking.fits["logit"]
    a, b, sd0, sd1, r = mle.params
    z0, z1 = (axis.ravel() for axis in np.meshgrid(Z[::200], Z[::200]))
    eta = a + sd0 * z0 + data[["month"]].to_numpy() * (b + sd1 * (r * z0 + (1 - r * r) ** 0.5 * z1))
    terms = pd.DataFrame(special.log_expit(eta * (2 * data[["good"]].to_numpy() - 1)))
    joint = terms.groupby(data["subject"].to_numpy()).sum() - (z0**2 + z1**2) / 2
    assert mle.loglik == pytest.approx(
        special.logsumexp(joint, b=0.01 / (2 * np.pi), axis=1).sum(), abs=1e-3
    )
    assert list(posterior.litter_effects()["term"][:2]) == ["Intercept", "month"]
    shares = (
        posterior.vpc(at={"month": [0, 4]}),
        posterior.vpc(at={"month": [0, 4]}, method="simulation"),
    )
    assert_allclose(shares[0]["estimate"], shares[1]["estimate"], atol=0.02)


@pytest.mark.slow
def test_pymc_finds_the_random_slope_mle():
    assert (
        bl.Model("good ~ active * month + (1 + month | subject)", load("respiratory"))
        .cross_check()
        .ok
    )


@pytest.mark.parametrize(
    "options", [pytest.param({}, marks=pytest.mark.slow), {"link": "cloglog", "background": True}]
)
def test_sampled_effects_average_to_the_integral(options):
    """One litter at a time is kept, by counts. Twins among them count once each."""
    mle = bl.Model(DOSE, teratology(), **options).mle()
    likelihood, point = mle.estimator.specification.likelihood, mle.estimator.estimate.point
    exact = dense_loglik(mle, mle.params["Intercept"] + mle.params["dose"] * teratology()["dose"])
    t, total = np.linspace(-12, 12, 97), likelihood.counts @ likelihood.integrator.constants
    for counts, times in zip(np.eye(len(likelihood.counts)), likelihood.counts, strict=True):
        found = [
            compute_log_weight(likelihood.integrator, point, np.full((1, 60), x), counts) for x in t
        ]
        total += times * special.logsumexp(found, b=stats.norm.pdf(t) / 4)
    assert total == pytest.approx(exact, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("affected | trials(n) ~ log(dose) + (1 | litter)", {"background": True}),
        ("grade ~ dose + (1 | litter)", {"family": "ordinal"}),
        ("affected | trials(n) ~ dose + (1 + dose | block)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The control litters vary")
def test_nuts_on_sampled_effects_agrees_with_the_integrated_posterior(formula, options):
    data = teratology().assign(block=np.arange(60) % 12)
    model = bl.Model(formula, data.assign(grade=np.digitize(data["affected"], [1, 4])), **options)
    nuts = model.fit(seed=2, sampler="nuts", draws=3000)
    size = nuts.diagnostics[["ess_bulk", "ess_tail"]].min(axis=None)
    assert disagreement(model.fit(seed=1), nuts.values.reshape(12_000, -1), None, size) < 4


def test_the_level_one_scale():
    assert "cannot identify" in bl.Model(DOSE, teratology()).mle().level_one_scale().note
    rng, litter = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    risk = special.expit(rng.normal(size=60)[litter])
    found = [
        bl.Model(
            "y | trials(20) ~ (1 | herd)", pd.DataFrame({"herd": litter, "y": rng.binomial(20, p)})
        )
        .mle()
        .level_one_scale()
        for p in (risk, rng.beta(9 * risk, 9 * (1 - risk)))
    ]
    assert found[0].statistic == pytest.approx(1, abs=0.25)
    assert found[1].statistic == pytest.approx(1 + 19 * 0.1, abs=0.6)
    assert found[1].p_value < 0.01 < found[0].p_value


def test_the_trend_test_keeps_its_level_when_litters_differ():
    rng, data = np.random.default_rng(0), teratology()
    p_values = [
        bl.Model(DOSE, data.assign(affected=rng.binomial(10, rng.beta(0.5, 2, 60))))
        .trend_test()
        .p_value
        for _ in range(300)
    ]
    assert 0.015 < np.mean(np.array(p_values) < 0.05) < 0.085
    assert bl.Model(DOSE, data).trend_test().p_value < 1e-4
    labelled = bl.Model("affected | trials(n) ~ group + (1 | litter)", load("pollen_litters"))
    assert labelled.trend_test(scores={"low": 500, "high": 2000}).p_value == pytest.approx(
        0.125, abs=0.01
    )


def test_the_fit_check_sees_ignored_litters_and_a_wrong_curve():
    data = load("pollen_litters")
    for engine in (bl.Model.mle, lambda model: model.fit(seed=1)):
        assert engine(bl.Model("affected | trials(n) ~ high", data)).fit_check().p_value < 0.01
        assert engine(bl.Model(HIGH, data)).fit_check().p_value > 0.1
    hump = teratology(0.5).assign(dose=np.resize([0, 25, 100, 50], 60))
    assert bl.Model(DOSE, hump).mle().lack_of_fit().p_value < 0.01


def test_bad_litter_labels():
    data = teratology()
    with pytest.raises(bl.DataError, match="single value"):
        bl.Model(DOSE, data.assign(litter=1))
    with pytest.raises(bl.DataError, match="'litter' is missing.*row 4"):
        bl.Model(DOSE, data.assign(litter=data["litter"].where(data.index != 4)))
    restarted = data.assign(litter=data["litter"] // 4)
    with pytest.raises(bl.DataError, match=r"\(1 \| dose:litter\).*same_litter=True"):
        bl.Model(DOSE, restarted)
    assert "15 by litter, of 40 to 40" in repr(bl.Model(DOSE, restarted, same_litter=True))
    both = bl.Model("affected | trials(n) ~ dose + (1 | dose:litter)", restarted).mle()
    assert_allclose(both.params, bl.Model(DOSE, data).mle().params)
    with pytest.raises(bl.DataError, match="no litter 99"):
        both.predict(litter=99)


def test_scattered_controls_point_to_the_beta_binomial():
    data = teratology(2.5)
    with pytest.warns(UserWarning, match="beta_binomial"):
        bl.Model("affected | trials(n) ~ log(dose) + (1 | litter)", data, background=True)


@pytest.mark.parametrize(
    "terms",
    ["1 | litter", "dose * (1 | litter)"],
)
def test_unsupported_group_terms(terms):
    with pytest.raises(bl.FormulaError, match=r"\(1 \| litter\)"):
        bl.Model(f"affected | trials(n) ~ {terms}", teratology())


@pytest.mark.parametrize(
    ("term", "family"), [("", "beta_binomial"), (" + (1 | litter)", "binomial")]
)
def test_a_maximum_on_a_support_boundary_is_named_in_litter_models_too(term, family):
    data = teratology(0.7, 24).assign(sex=np.repeat(["f", "m"], 12))
    formula = f"affected | trials(n) ~ dose + sex{term}"
    mle = bl.Model(formula, data, link="guerrero_johnson", family=family).mle()
    assert "boundary" in mle.irregular["link_lambda"]
    assert_allclose(mle.predict()["estimate"], mle.fitted, atol=1e-9)


def test_other_data_are_checked_for_restarted_litters_too():
    data = teratology()
    model = bl.Model("affected | trials(n) ~ dose + (1 | litter)", data)
    with pytest.raises(bl.DataError, match="repeats a label"):
        model.with_options(data=data.assign(litter=data["litter"] // 4))
