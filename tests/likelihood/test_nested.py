import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact import disagreement
from scipy import special, stats

import bayes_links as bl
from bayes_links.bayes.log_posterior import (
    compute_log_posterior,
    needs_nuts,
    prepare_sampling,
    select_quadrature_at,
)
from bayes_links.bayes.proposal_structure import build_proposal_structure
from bayes_links.likelihood.effects.sampled import compute_log_weight, decode_outer_effects

Z = np.linspace(-12, 12, 48_001)
ETA = np.arange(-40, 40, 0.1)
NESTED = "cases | trials(10) ~ (1 | lab/litter)"
# The first laboratory has no cases, and the last has a litter unlike its others.
LABS = pd.DataFrame(
    {
        "lab": np.arange(15) // 3,
        "litter": range(15),
        "cases": [0, 0, 0, 2, 3, 3, 5, 4, 6, 1, 2, 2, 1, 0, 9],
    }
)


def normal_weights(centres, sd):
    weights = stats.norm.pdf(ETA, np.array(centres)[:, None], sd)
    return weights / weights.sum(axis=1, keepdims=True)


def lab_chances(cdf, intercepts, inner, outers):
    """By sums over a grid of predictors, as (outer SD, intercept, lab, litter left out or none)."""
    chances = stats.binom.pmf(LABS["cases"].to_numpy(), 10, cdf(ETA)[:, None])
    litters = (normal_weights(ETA, inner) @ chances).reshape(-1, 5, 1, 3)
    labs = np.where(np.eye(4, 3), 1.0, litters).prod(axis=-1)
    return np.array([np.tensordot(normal_weights(intercepts, sd), labs, 1) for sd in outers])


def test_a_nested_posterior_and_its_loo_are_those_of_exact_integration():
    intercepts, sds = np.arange(-9, 7, 0.3), np.arange(0.125, 10, 0.25)
    labs = np.array([lab_chances(special.expit, intercepts, sd, sds) for sd in sds])
    inner, outer, intercept = np.meshgrid(sds, sds, intercepts, indexing="ij")
    mass = stats.t.pdf(intercept, 4, scale=3) * stats.norm.pdf(np.hypot(inner, outer), scale=2.5)
    mass *= labs[..., 3].prod(axis=-1)
    mass /= mass.sum()
    posterior = bl.Model(NESTED, LABS).fit(seed=1, draws=2500)
    assert posterior.sampler == "batch"
    size = posterior.diagnostics["ess_bulk"].min()
    for draws, grid in zip(posterior.values.T, (intercept, inner, outer), strict=True):
        for power in (1, 2):
            error = np.mean(draws**power) - np.sum(mass * grid**power)
            assert abs(error) < 4 * np.std(draws**power) / np.sqrt(size)
    exact = -np.log(np.tensordot(mass, labs[..., :3] / labs[..., 3:], 3)).ravel()
    loo = posterior.loo()
    assert loo.refitted[-1]
    assert loo.elpd_i.values == pytest.approx(exact, abs=0.12)


@pytest.mark.parametrize("link", ["logit", "cauchit", "log"])
def test_proposed_outer_effects_average_to_the_integral(link):
    model, rng = bl.Model(NESTED, LABS, link=link), np.random.default_rng(0)
    z = np.tile([-1.0, -3.5, -3.0], (8000, 1))
    points, log_proposal = build_proposal_structure(model.priors, rng).extend(z)
    priors = select_quadrature_at(model.priors, points, 0.005, rough=False)
    internal, _, log_prior = priors.evaluate(np.r_[z[0], np.zeros(5)])
    log_prior -= 5 * stats.norm.logpdf(0)
    weights = np.exp(compute_log_posterior(priors, points) - log_proposal - log_prior)
    intercept, inner, outer = priors.likelihood.response.to_reported_scale(internal)
    exact = lab_chances(model.link.cdf, [intercept], inner, [outer])[0, 0, :, 3].prod()
    assert weights.mean() / exact == pytest.approx(1, abs=0.03)


def integrate_crossed(data, family, coefficients, inner_sds, outer_sd):
    """The marginal likelihood by the trapezoid rule, over two raters' effects and each litter's.
    A second inner SD is that of an independent slope."""
    z = np.linspace(-6, 6, 121)
    weights, total = stats.norm.pdf(z) * (z[1] - z[0]), 1.0
    slopes = z[::4] if len(inner_sds) > 1 else np.zeros(1)
    for _, litter in data.groupby("litter"):
        factors = np.ones((2, len(z), len(z), len(slopes)))
        for row in litter.itertuples():
            eta = (
                coefficients[0]
                + outer_sd * z[:, None, None]
                + inner_sds[0] * z[:, None]
                + (coefficients[1] + inner_sds[-1] * slopes) * row.x
            )
            if family == "poisson":
                factors[row.rater] *= stats.poisson.pmf(row.y, np.exp(eta))
            else:
                factors[row.rater] *= stats.binom.pmf(row.y, 10, special.expit(eta))
        slope_weights = special.softmax(-(slopes**2) / 2)
        total *= np.einsum("ais,bis,i,s->ab", *factors, weights, slope_weights, optimize=True)
    return weights @ total @ weights


@pytest.mark.parametrize(
    ("family", "term"),
    [("binomial", "(1 | litter)"), ("poisson", "(1 | litter)"), ("binomial", "(1 + x || litter)")],
)
def test_proposed_crossed_effects_average_to_the_integral(family, term):
    rng, index = np.random.default_rng(0), np.arange(24)
    data = pd.DataFrame({"litter": index // 4, "rater": index % 2, "x": index % 3 - 1.0})
    eta = rng.normal(0, 0.3, 6)[data["litter"]] + 0.4 * data["rater"] + 0.3 * data["x"]
    is_poisson = family == "poisson"
    data["y"] = (
        rng.poisson(40 * np.exp(eta)) if is_poisson else rng.binomial(10, special.expit(eta))
    )
    response = "y" if is_poisson else "y | trials(10)"
    model = bl.Model(
        f"{response} ~ x + {term} + (1 | rater)", data, family=family, same_litter=True
    )
    posterior = model.fit(seed=1)
    assert posterior.sampler == "batch"

    priors, size = posterior.estimator.draws.priors, len(posterior.summary())
    z = np.tile(np.median(posterior.estimator.draws.points, axis=(0, 1))[:size], (8000, 1))
    points, log_proposal = build_proposal_structure(priors, rng).extend(z)
    internal, _, log_prior = priors.evaluate(np.r_[z[0], 0.0, 0.0])
    log_weights = compute_log_posterior(priors, points) - log_proposal - log_prior
    intercept, slope, *inner_sds, outer_sd = priors.likelihood.response.to_reported_scale(internal)
    expected = integrate_crossed(data, family, (intercept, slope), inner_sds, outer_sd)
    actual = np.exp(log_weights + 2 * stats.norm.logpdf(0)).mean()
    assert actual / expected == pytest.approx(1, abs=0.03)


def test_extreme_points_get_a_finite_proposal_of_crossed_effects():
    rng, index = np.random.default_rng(2), np.arange(48)
    data = pd.DataFrame({"litter": index // 4, "rater": index % 4, "x": rng.normal(size=48)})
    formula = "y | trials(8) ~ x + (1 + x | litter) + (1 | rater)"
    model = bl.Model(formula, data.eval("y = 8 * (x > 0)"), link="cloglog", same_litter=True)
    points, log_proposal = build_proposal_structure(model.priors, rng).extend(
        rng.normal(0, 5, (3000, 6))
    )
    assert np.isfinite(points).all()
    assert np.isfinite(log_proposal).all()


def test_outer_groups_with_all_or_no_events_need_no_nuts():
    cases = [0] * 8 + [10, 10, 10, 9] + [0] * 5 + [1, 0, 0]
    data = pd.DataFrame({"lab": np.arange(20) // 4, "litter": range(20), "cases": cases})
    assert bl.Model(NESTED, data).fit(seed=1).sampler == "batch"


def test_many_groups_without_events_are_left_to_nuts():
    rng, lab = np.random.default_rng(0), np.arange(900) // 3
    cases = rng.binomial(10, special.expit(rng.normal(-4, 2.5, 300)[lab] + rng.normal(size=900)))
    model = bl.Model(NESTED, pd.DataFrame({"lab": lab, "litter": range(900), "cases": cases}))
    assert needs_nuts(*prepare_sampling(model.priors, 0.02, rough=True))


def villages(seed=0):
    rng = np.random.default_rng(seed)
    town, village, house = (axis.ravel() for axis in np.mgrid[:8, :4, :4])
    eta = (
        rng.normal(0, 1, 8)[town]
        + rng.normal(0, 0.7, (8, 4))[town, village]
        + rng.normal(0, 0.5, 128)
    )
    cases = rng.binomial(12, special.expit(eta - 0.5))
    return pd.DataFrame({"town": town, "village": village, "house": house, "n": 12, "cases": cases})


def test_each_level_of_nested_groups_has_an_sd():
    model = bl.Model("cases | trials(n) ~ (1 | town/village/house)", villages())
    assert model.specification.likelihood.layout.names[1:] == [
        "sd_town:village:house",
        "sd_town:village",
        "sd_town",
    ]
    assert "Laplace" in str(model.mle().quadrature)


def test_outer_effects_are_weighted_by_their_change_of_variables():
    likelihood = bl.Model(
        "cases | trials(n) ~ (1 | town/village/house)", villages()
    ).specification.likelihood
    rng = np.random.default_rng(0)
    parameters, t = rng.uniform(0.3, 2, 4), rng.normal(size=likelihood.layout.latent_count)
    z, weight = decode_outer_effects(likelihood.integrator, np.r_[parameters, t])
    moved = np.c_[np.tile(parameters, (len(t), 1)), t + np.eye(len(t))]
    volume = np.linalg.slogdet(decode_outer_effects(likelihood.integrator, moved)[0] - z)[1]
    assert weight == pytest.approx((stats.norm.logpdf(z) - stats.norm.logpdf(t)).sum() + volume)


def test_sampled_litters_sit_inside_their_outer_effects():
    data = villages().assign(house=range(128))
    likelihood = bl.Model(
        "cases | trials(n) ~ (1 | town/house)", data, link="probit"
    ).specification.likelihood
    point = np.r_[
        -0.3, 0.8, 1.2, np.random.default_rng(0).normal(size=likelihood.layout.latent_count)
    ]
    (z, weight), (level, sd, outer) = (
        decode_outer_effects(likelihood.integrator, point),
        likelihood.response.to_reported_scale(point),
    )
    t, kept = (
        np.linspace(-10, 10, 81),
        np.eye(len(likelihood.counts))[likelihood.partition.cell[-1]],
    )
    found = [
        compute_log_weight(likelihood.integrator, point, np.full((1, 128), x), kept) for x in t
    ]
    risk = special.ndtr(level + outer * z[-1] + sd * Z)
    cases = data["cases"].iloc[-1]
    exact = stats.binom.pmf(cases, 12, risk) @ stats.norm.pdf(Z) * (Z[1] - Z[0])
    average = np.exp(np.array(found) - weight) @ stats.norm.pdf(t) / 4
    assert average * special.comb(12, cases) == pytest.approx(exact, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["batch", "nuts"])
def test_nested_groups_agree_with_a_hand_written_hierarchy(sampler):
    data = villages()
    posterior = bl.Model("cases | trials(n) ~ (1 | town/village/house)", data).fit(
        seed=1, sampler=sampler
    )
    with pm.Model():
        sd, eta = pm.HalfNormal("sd", 2.5, shape=3), pm.StudentT("a", nu=4, sigma=3)
        for i, size in enumerate((1, 4, 16)):
            eta = eta + sd[i] * pm.Normal(f"z{i}", shape=128 // size)[np.arange(128) // size]
        pm.Binomial("cases", 12, logit_p=eta, observed=data["cases"])
        draws = pm.sample(4000, chains=4, target_accept=0.95, random_seed=1, progressbar=False)[
            "posterior"
        ]
    flat = np.c_[draws["a"].values.ravel(), draws["sd"].values.reshape(-1, 3)]
    assert disagreement(posterior, flat, reference_size=3000) < 4
    assert posterior.loo().n_data_points == 128
    assert 0 < posterior.predict(data[:1], litter="0:0:1")["estimate"][0] < 1
