"""Likelihoods that pool their sums, against the same densities written row by row with SciPy."""

import numpy as np
import pandas as pd
import pytest
from exact import disagreement
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.differentiate import hessian, jacobian

import bayes_links as bl
from bayes_links.likelihood.effects.log_odds_grid import FACTOR_SCALE, compute_scaled_tails
from bayes_links.likelihood.effects.rule_selection import select_coarsest_rule
from bayes_links.likelihood.responses.beta_binomial import log_beta_binomial

RNG = np.random.default_rng(4)
LITTERS = pd.DataFrame({"dose": np.repeat([0.0, 1, 2, 4], 15), "n": RNG.integers(1, 16, 60)})
LITTERS["y"] = RNG.binomial(LITTERS["n"], RNG.beta(0.02 + LITTERS["dose"], 4)) * (
    LITTERS["dose"] > 0
)
LITTERS["litter"] = range(60)
ROWS = pd.DataFrame(
    {"g": np.arange(72) // 6, "h": RNG.integers(5, size=72), "x": RNG.normal(size=72)}
)
ROWS["y"] = (
    8
    + ROWS["x"]
    + RNG.normal(size=12)[ROWS["g"]]
    + RNG.normal(size=5)[ROWS["h"]]
    + RNG.normal(size=72)
)


def build_beta_binomial():
    model = bl.Model(
        "y | trials(n) ~ dose",
        LITTERS,
        curve="quantal_linear",
        family="beta_binomial",
        rho_by="dose",
    )
    return model.specification.likelihood


def build_litter_distribution(likelihood, point):
    intercept, background, *rhos = likelihood.response.to_reported_scale(point)
    risk = 1 - (1 - background) * np.exp(-LITTERS["dose"] * np.exp(intercept))
    size = 1 / np.repeat(rhos, 15) - 1
    return stats.betabinom(LITTERS["n"], np.maximum(risk, 1e-14) * size, (1 - risk) * size)


@pytest.mark.parametrize("background", [0.0, 0.05])
def test_the_beta_binomial_likelihood_and_score(background):
    likelihood, point = build_beta_binomial(), np.array([-1.0, background, 0.1, 0.2, 0.4, 0.7])

    def compute_loglik(x):
        return build_litter_distribution(likelihood, x).logpmf(LITTERS["y"]).sum()

    value, score, _ = likelihood.compute_score(point[None], likelihood.counts)
    expected = [
        (compute_loglik(point + step) - compute_loglik(point)) / 1e-7 for step in 1e-7 * np.eye(6)
    ]
    assert_allclose([value[0], likelihood.compute_loglik(point[None])[0]], compute_loglik(point))
    assert_allclose(score[0], expected, rtol=1e-3, atol=1e-3)


def test_replicates_at_one_point_are_beta_binomial():
    likelihood, point = build_beta_binomial(), np.array([-1.0, 0.05, 0.1, 0.2, 0.4, 0.7])
    drawn = likelihood.simulate(np.tile(point, (20_000, 1)), np.random.default_rng(0))
    for count in range(16):
        expected = build_litter_distribution(likelihood, point).cdf(count)
        assert_allclose((drawn <= count).mean(axis=0), expected, atol=0.015)


@pytest.mark.parametrize("link", ["logit", "cauchit", "omega", "pregibon", "prentice"])
def test_many_draws_of_a_random_intercept_match_dense_integration(link):
    likelihood = bl.Model(
        "y | trials(n) ~ dose + (1 | litter)", LITTERS, link=link
    ).specification.likelihood
    rng, layout = np.random.default_rng(0), likelihood.layout
    shapes = [
        rng.normal(p.centre, p.prior_sd / 2, 256) for p in list(layout.auxiliary.values())[:-1]
    ]
    points = np.column_stack(
        [*rng.normal([[-1.5], [1]], 0.3, (2, 256)), *shapes, rng.uniform(0.8, 3, 256)]
    )
    found = likelihood.integrator.grid.integrate(points, np.arange(len(likelihood.counts)))
    found = (found + likelihood.integrator.constants)[:, likelihood.partition.cell]
    assert np.isfinite(found).mean() > 0.9
    z, weights = np.linspace(-9, 9, 6001)[:, None], stats.norm.pdf(np.linspace(-9, 9, 6001)) * 0.003
    doses, index = np.unique(LITTERS["dose"], return_inverse=True)
    for point, row in zip(points[:4], found, strict=False):
        intercept, slope, *values, sd = likelihood.response.to_reported_scale(point)
        named = dict(zip((s.name for s in bl.get_link(link).free), values, strict=True))
        risk = bl.get_link(link).cdf(intercept + slope * doses + sd * z, **named)[:, index]
        expected = np.log(weights @ stats.binom.pmf(LITTERS["y"], LITTERS["n"], risk))
        assert_allclose(
            row[np.isfinite(row)],
            expected[np.isfinite(row)],
            atol=2e-3 if link == "omega" else 1e-4,
        )


@pytest.mark.parametrize("link", ["logit", "aranda_ordaz_symmetric", "guerrero_johnson"])
def test_a_posterior_of_groups_with_several_rows_has_the_integrated_likelihood(link):
    data = bl.datasets.load("cbpp")
    model = bl.Model("cases | trials(n) ~ period + (1 | herd)", data, link=link)
    estimator = model.fit(seed=1).estimator
    likelihood, points = estimator.draws.priors.likelihood, estimator.points[7::50]
    assert likelihood.rule.kind != "split"
    z, expected = np.linspace(-8, 8, 801)[:, None], []
    columns = pd.get_dummies(data["period"], dtype=float).assign(p1=1.0).to_numpy()
    for values in likelihood.response.to_reported_scale(points):
        shapes = dict(zip((shape.name for shape in model.link.free), values[4:-1], strict=True))
        risk = model.link.cdf(columns @ values[:4] + values[-1] * z, **shapes)
        masses = pd.DataFrame(stats.binom.pmf(data["cases"], data["n"], risk).T)
        by_herd = masses.groupby(data["herd"]).prod().to_numpy().T
        expected.append(np.log(np.trapezoid(by_herd * stats.norm.pdf(z), z, axis=0)).sum())
    assert np.quantile(np.abs(likelihood.compute_loglik(points) - expected), 0.9) < 0.05


def test_small_groups_with_a_random_slope_have_the_integrated_likelihood():
    data = bl.datasets.load("respiratory")
    mle = bl.Model("good ~ month + (1 + month | subject)", data).mle()
    assert mle.quadrature.kind == "uniform"
    intercept, slope, first_sd, second_sd, rho = mle.params
    u, v = (z.reshape(-1, 1) for z in np.meshgrid(*[np.linspace(-8, 8, 121)] * 2))
    slopes = slope + second_sd * (rho * u + np.sqrt(1 - rho**2) * v)
    risk = special.expit(intercept + first_sd * u + slopes * data["month"].to_numpy())
    masses = np.where(data["good"], risk, 1 - risk).reshape(len(u), -1, 5).prod(axis=2)
    expected = np.log(special.softmax(-(u * u + v * v)[:, 0] / 2) @ masses).sum()
    assert mle.loglik == pytest.approx(expected, abs=2e-5)


def test_a_posterior_with_a_large_random_slope_has_the_integrated_likelihood():
    events = np.array([0, 0, 0, 0, 2, 0, 1, 0, 6, 6, 6, 6, 0, 2, 0, 0, 0, 0, 0, 0])
    data = pd.DataFrame({"cage": np.arange(20) // 2, "dose": np.arange(20) % 4, "y": events})
    estimator = bl.Model("y | trials(6) ~ dose + (1 + dose | cage)", data).fit(seed=1).estimator
    likelihood, points = estimator.draws.priors.likelihood, estimator.points[7::200]
    u, v = (z.reshape(-1, 1) for z in np.meshgrid(*[np.linspace(-6, 6, 301)] * 2))
    weights, expected = special.softmax(-(u * u + v * v)[:, 0] / 2), []
    for intercept, slope, first_sd, second_sd, rho in likelihood.response.to_reported_scale(points):
        slopes = slope + second_sd * (rho * u + np.sqrt(1 - rho**2) * v)
        risk = special.expit(intercept + first_sd * u + slopes * data["dose"].to_numpy())
        masses = special.comb(6, events) * risk**events * (1 - risk) ** (6 - events)
        expected.append(np.log(weights @ masses.reshape(len(u), -1, 2).prod(axis=2)).sum())
    assert np.quantile(np.abs(likelihood.compute_loglik(points) - expected), 0.9) < 0.05


def test_the_grid_declines_litters_that_hardly_differ():
    likelihood = bl.Model("y | trials(n) ~ dose + (1 | litter)", LITTERS).specification.likelihood
    points = np.tile([-1.5, 1.0, 1e-3], (256, 1))
    intercept, slope, _ = likelihood.response.to_reported_scale(points[0])
    expected = stats.binom.logpmf(
        LITTERS["y"], LITTERS["n"], special.expit(intercept + slope * LITTERS["dose"])
    )
    assert_allclose(likelihood.compute_loglik(points), expected.sum(), atol=1e-3)


def compute_crossed_loglik(intercept, slope, sigma, first_sd, second_sd, y=ROWS["y"]):
    """For parameters of any one shape."""
    pairs = [np.eye(72), *(np.equal.outer(*[ROWS[name].to_numpy()] * 2) for name in "gh")]
    covariance = sum(
        sd[..., None, None] ** 2 * own
        for sd, own in zip((sigma, first_sd, second_sd), pairs, strict=True)
    )
    residual = y.to_numpy() - intercept[..., None] - slope[..., None] * ROWS["x"].to_numpy()
    square = np.vecdot(residual, np.linalg.solve(covariance, residual[..., None])[..., 0])
    return -(72 * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1] + square) / 2


CROSSED = "y ~ x + (1 | g) + (1 | h)"


def test_a_crossed_normal_mle_has_the_dense_maximum_and_information():
    mle = bl.Model(CROSSED, ROWS, family="normal").mle()
    point, options = mle.params.to_numpy(), {"initial_step": 0.02, "maxiter": 1, "order": 4}
    assert mle.loglik == pytest.approx(compute_crossed_loglik(*point[:, None])[0], abs=1e-8)
    assert_allclose(
        jacobian(lambda x: compute_crossed_loglik(*x), point, **options).df, 0, atol=1e-3
    )
    information = -hessian(lambda x: compute_crossed_loglik(*x), point, **options).ddf
    assert_allclose(mle.se, np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-3)


def test_a_crossed_normal_posterior_matches_the_dense_likelihood():
    fit = bl.Model(CROSSED, ROWS, family="normal").fit(seed=1)
    assert fit.sampler == "batch"
    draws = fit.estimator.draws
    centre, shape = (
        draws.points[..., :5].reshape(-1, 5).mean(axis=0),
        np.cov(draws.points[..., :5].reshape(-1, 5).T),
    )
    proposal = stats.multivariate_t(centre, 1.3 * shape, df=5, seed=0)
    z = proposal.rvs(6000)
    internal, _, log_prior = draws.priors.evaluate(np.pad(z, ((0, 0), (0, 5))))
    values = draws.priors.likelihood.response.to_reported_scale(internal)
    weights = special.softmax(log_prior + compute_crossed_loglik(*values.T) - proposal.logpdf(z))
    assert disagreement(fit, values, weights, 1 / np.sum(weights**2)) < 4


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_pymc_confirms_an_mle_with_several_groupings(family):
    model = bl.Model(CROSSED, ROWS.assign(y=ROWS["y"].round()), family=family)
    assert model.cross_check().ok


def test_the_laplace_check_moves_from_a_wrong_estimate_to_the_maximum():
    from bayes_links.bayes.laplace_check import find_laplace_maximum

    mle = (model := bl.Model(CROSSED, ROWS, family="normal")).mle()
    fit = mle.estimator.estimate
    found, loglik = find_laplace_maximum(model.specification, fit.point + 0.01, fit.covariance)
    assert_allclose(found, mle.params, atol=1e-3)
    assert loglik == pytest.approx(compute_crossed_loglik(*found.to_numpy()[:, None])[0], abs=1e-6)


def test_a_shape_with_rare_risks_has_the_posterior_of_a_grid():
    data = pd.DataFrame({"dose": [1, 2, 4, 8, 16], "n": 1500, "y": [2, 7, 12, 31, 70]})
    fit = bl.Model("y | trials(n) ~ log(dose)", data, link="prentice_m2").fit(seed=1)
    priors, x = fit.estimator.draws.priors, np.log(data["dose"].to_numpy())
    # The grid is in the shape, and in the log odds at the lowest and the highest dose.
    axes = np.linspace(-4.5, 4.5, 45), np.linspace(-8.5, -4.8, 45), np.linspace(-3.6, -2.5, 45)
    grid = np.array([axis.ravel() for axis in np.meshgrid(*axes)])

    def convert(log_shape, *log_odds):
        shape = np.exp(log_shape)
        low, high = (np.log(np.expm1(np.logaddexp(0, own) / shape)) for own in log_odds)
        return np.array([low, (high - low) / x[-1], shape])

    values, link = convert(*grid), bl.get_link("prentice_m2")
    basis = priors.likelihood.response.design.basis.to_coefficients

    def standardise(intercept, slope, shape):
        location, scale = link.standardise(m2=shape)
        return np.linalg.solve(basis, [intercept - location, slope]) / scale

    first, second = (
        standardise(*convert(*grid + step[:, None])) - standardise(*values)
        for step in 1e-6 * np.eye(3)[1:]
    )
    volume = np.abs(first[0] * second[1] - first[1] * second[0])
    log_prior = stats.multivariate_t(np.zeros(2), 9 * np.eye(2), df=4).logpdf(
        standardise(*values).T
    ) + stats.norm.logpdf(grid[0])
    risk = 1 - (1 + np.exp(values[0, :, None] + values[1, :, None] * x)) ** -values[2, :, None]
    weights = special.softmax(
        log_prior + np.log(volume) + stats.binom.logpmf(data["y"], 1500, risk).sum(axis=1)
    )
    for expected, name in zip(values, fit.summary().index, strict=True):
        median = fit.summary().loc[name, "estimate"]
        if name != "m2":
            assert weights @ (expected < median) == pytest.approx(0.5, abs=0.04)
    assert np.log(fit.values[..., 2]).mean() == pytest.approx(weights @ grid[0], abs=0.07)


@pytest.mark.parametrize("sigma", [3e-3, 1e-3])
@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_residual_sd_does_not_stop_the_search_short(seed, sigma):
    rng = np.random.default_rng(seed)
    y = (
        ROWS["x"]
        + rng.normal(size=12)[ROWS["g"]]
        + rng.normal(size=5)[ROWS["h"]]
        + rng.normal(0, sigma, 72)
    )
    mle = bl.Model(CROSSED, ROWS.assign(y=y), family="normal").mle()
    nearby = (
        mle.params.to_numpy()[:, None]
        * np.c_[np.ones(5), 1 + 0.02 * np.eye(5)[:, 2:], 1 - 0.02 * np.eye(5)[:, 2:]]
    )
    logliks = compute_crossed_loglik(*nearby, y=y)
    assert logliks.argmax() == 0
    assert mle.loglik == pytest.approx(logliks[0], abs=1e-4)


def test_an_mle_refuses_a_random_slope_far_from_its_intercept():
    model = bl.Model("y ~ year + (year | g)", ROWS.assign(year=2000 + ROWS["x"]), family="normal")
    with pytest.raises(bl.DataError, match=r"'year' has a mean of 2000.*Subtract its mean"):
        model.mle()


@pytest.mark.parametrize("family", ["normal", "lognormal"])
def test_measurements_pooled_by_dose_have_scipys_density(family):
    rng, dose = np.random.default_rng(0), np.arange(60) % 4
    y = rng.lognormal(1 - dose / 10, 0.2)
    model = bl.Model("y ~ dose", {"dose": dose, "y": y}, family=family)
    likelihood, points = (
        model.priors.likelihood,
        model.priors.evaluate(model.priors.draw(5, rng))[0],
    )
    intercept, slope, sd = likelihood.response.to_reported_scale(points).T[..., None]
    mean = intercept + slope * dose
    density = stats.norm(mean, sd) if family == "normal" else stats.lognorm(sd, scale=np.exp(mean))
    assert likelihood.compute_loglik(points) == pytest.approx(density.logpdf(y).sum(axis=1))


def test_single_precision_normal_tails_match_scipy():
    z = np.linspace(-12.5, 12.5, 5001, dtype=np.float32)
    found = compute_scaled_tails(z) / FACTOR_SCALE
    assert_allclose(found, stats.norm.sf(np.abs(z.astype(float))), rtol=1e-5)


@pytest.mark.parametrize("link", bl.link_names())
def test_the_grid_is_accurate_wherever_it_gives_a_value(link):
    """Far from the fit too, with litters that are empty, full or of 30."""
    rng = np.random.default_rng(bl.link_names().index(link))
    sizes = np.r_[rng.integers(1, 31, 38), 30, 30]
    events = np.r_[rng.binomial(sizes[:38], rng.beta(0.5, 0.5, 38)), 0, 30]
    data = {"litter": range(40), "dose": np.arange(40) % 2, "n": sizes, "y": events}
    model = bl.Model("y | trials(n) ~ dose + (1 | litter)", data, link=link)
    likelihood = model.specification.likelihood
    points = np.repeat(model.priors.evaluate(model.priors.draw(12, rng))[0], 8, axis=0)
    found = likelihood.integrator.grid.integrate(points, np.arange(len(likelihood.counts)))
    found = (found + likelihood.integrator.constants)[::8, likelihood.partition.cell]
    assert np.isfinite(found).mean() > 0.3
    z = np.linspace(-14, 14, 8001)[:, None]
    for point, row in zip(points[::8], found, strict=True):
        intercept, slope, *values, sd = likelihood.response.to_reported_scale(point)
        shapes = dict(zip((shape.name for shape in model.link.free), values, strict=True))
        log_p, log_q = model.link.log_tails(intercept + slope * np.arange(2) + sd * z, **shapes)
        p, q = np.exp(log_p)[:, data["dose"]], np.exp(log_q)[:, data["dose"]]
        kernel = special.comb(sizes, events) * p**events * q ** (sizes - events)
        expected = np.trapezoid(kernel * stats.norm.pdf(z), z, axis=0)[np.isfinite(row)]
        assert_allclose(np.exp(row[np.isfinite(row)]), expected, rtol=5e-3)


def test_a_beta_binomial_without_correlation_is_binomial_where_the_risk_underflows():
    found = log_beta_binomial(
        np.array([[300.0], [700.0]]), np.array([[-800.0], [0.0]]), np.zeros(1)
    )
    assert_allclose(found, np.log(special.comb(1000, 300)) - 300 * 800)


def test_a_large_group_of_binary_rows_does_not_start_on_shared_nodes():
    x = np.tile(np.linspace(-1, 1, 500), 4)
    data = {"x": x, "g": np.arange(2000) // 500, "y": np.arange(2000) % 2}
    integrator = bl.Model("y ~ x + (1 | g)", data).specification.likelihood.integrator
    assert select_coarsest_rule(integrator).kind == "hermite"
