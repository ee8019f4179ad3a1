"""Priors that the user gives: which are refused, and how they are truncated and stored."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact import disagreement
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assay, mark_slow, teratology

import bayes_links as bl

DATA = pd.DataFrame({"dose": [0, 10, 30, 100], "y": [3, 8, 22, 41], "n": 50})
COEFFICIENT_PRIORS = {"Intercept": pm.Normal.dist(-5, 1), "log(dose)": pm.Normal.dist(1.5, 0.3)}
MIXTURE = pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(0, 0.1), pm.Laplace.dist(0, 0.5)])
# Each with a function proportional to its density between 0 and 1.
BACKGROUND_PRIORS = {
    "Cauchy": (pm.Cauchy.dist(0, 0.05), stats.cauchy(0, 0.05).pdf),
    "StudentT": (pm.StudentT.dist(3, mu=0, sigma=0.05), stats.t(3, 0, 0.05).pdf),
    "HalfStudentT": (pm.HalfStudentT.dist(3, 0.05), stats.t(3, 0, 0.05).pdf),
    "HalfNormal": (pm.HalfNormal.dist(1), stats.norm.pdf),
    "Flat": (pm.Flat.dist(), np.ones_like),
    "Truncated": (pm.Truncated.dist(pm.Cauchy.dist(0, 0.5), lower=0), stats.cauchy(0, 0.5).pdf),
    "Mixture": (
        MIXTURE,
        lambda x: 0.3 * stats.norm.pdf(x, 0, 0.1) + 0.7 * stats.laplace.pdf(x, 0, 0.5),
    ),
    "LogitNormal": (
        pm.LogitNormal.dist(-2, 0.5),
        lambda x: stats.norm.pdf(special.logit(x), -2, 0.5) / (x * (1 - x)),
    ),
}


def build_model(prior):
    priors = COEFFICIENT_PRIORS | {"background": prior}
    return bl.Model("y | trials(n) ~ log(dose)", DATA, background=True, priors=priors)


def integrate_posterior(density):
    """The points of a midpoint rule, and their posterior weights."""
    grid = np.meshgrid(
        np.linspace(-9, -1, 121), np.linspace(0.4, 2.6, 121), (np.arange(200) + 0.5) / 500
    )
    a, b, background = (axis.ravel() for axis in grid)
    log_density = stats.norm.logpdf(a, -5, 1) + stats.norm.logpdf(b, 1.5, 0.3)
    log_density += np.log(density(background))
    for dose, y, n in DATA.to_numpy():
        risk = background + (1 - background) * (special.expit(a + b * np.log(dose)) if dose else 0)
        log_density += y * np.log(risk) + (n - y) * np.log1p(-risk)
    weights = special.softmax(log_density)
    kept = weights > 1e-11
    return np.column_stack([a, b, background])[kept], weights[kept] / weights[kept].sum()


def compute_initial_logp(model):
    graph = model.to_pymc()
    return graph.compile_logp(graph.free_RVs, mode="FAST_COMPILE")(graph.initial_point())


@pytest.mark.parametrize(
    "name",
    mark_slow(
        BACKGROUND_PRIORS,
        "StudentT",
        "HalfStudentT",
        "HalfNormal",
        "Flat",
        "Truncated",
        "Mixture",
        "LogitNormal",
    ),
)
def test_a_background_prior_gives_the_exact_posterior_and_is_saved(name, tmp_path):
    prior, density = BACKGROUND_PRIORS[name]
    model = build_model(prior)
    posterior = model.fit(seed=1)
    assert disagreement(posterior, *integrate_posterior(density)) < 4
    assert np.isfinite(compute_initial_logp(model))
    posterior.save(tmp_path / "fit.nc")
    loaded = bl.load(tmp_path / "fit.nc")
    assert np.array_equal(loaded.values, posterior.values)
    assert name in repr(loaded.model)


@pytest.mark.parametrize("name", ["Cauchy", "HalfStudentT"])
def test_pymc_sees_the_normalised_truncated_prior(name):
    prior, _ = BACKGROUND_PRIORS[name]
    exact = stats.cauchy(0, 0.05) if name == "Cauchy" else stats.t(3, 0, 0.05)
    variable, mass = build_model(prior).to_pymc()["background"], exact.cdf(1) - 0.5
    log_density = pm.logp(variable, 0.2).eval(mode="FAST_COMPILE")
    assert_allclose(log_density, exact.logpdf(0.2) - np.log(mass), rtol=1e-6)
    draws = pm.draw(variable, 400, random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(draws, lambda x: (exact.cdf(x) - 0.5) / mass).pvalue > 0.01


def test_pymc_can_start_with_a_prior_centred_on_a_bound():
    centred = pm.StudentT.dist(3, mu=0, sigma=1)
    formula = "affected | trials(n) ~ dose + (1 | litter)"
    litters = bl.Model(formula, teratology(litters=8), priors={"sd_litter": centred})
    positive = assay("moths", priors={"log2(dose)": pm.Truncated.dist(centred, lower=0)})
    assert np.isfinite([compute_initial_logp(model) for model in (litters, positive)]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Cauchy", "HalfStudentT"])
def test_nuts_samples_a_truncated_prior(name):
    prior, density = BACKGROUND_PRIORS[name]
    model, (values, weights) = build_model(prior), integrate_posterior(density)
    assert disagreement(model.fit(seed=1, sampler="nuts"), values, weights) < 4
    idata = pm.sample(model=model.to_pymc(), chains=2, random_seed=1, progressbar=False)
    mean = float(idata["posterior"]["background"].mean())
    assert mean == pytest.approx(weights @ values[:, 2], abs=0.005)


SCALE = pm.HalfNormal.dist(1)
REFUSED = {
    "scale": (pm.Normal.dist(0, SCALE), "hyperpriors"),
    "function of a scale": (pm.Normal.dist(0, 1 + 2 * SCALE), "hyperpriors"),
    "truncated": (pm.Truncated.dist(pm.Cauchy.dist(0, SCALE), lower=0), "hyperpriors"),
    "mixture weights": (
        pm.NormalMixture.dist(pm.Dirichlet.dist([1, 1]), [0, 1], [1, 1]),
        "hyperpriors",
    ),
    "custom": (
        pm.CustomDist.dist(dist=lambda size: pm.Normal.dist(0, pm.HalfNormal.dist(1), size=size)),
        "hyperpriors",
    ),
    "censored": (pm.Censored.dist(pm.Normal.dist(), 0, None), "continuous"),
    "hurdle": (pm.HurdleGamma.dist(0.5, 2, 2), "continuous"),
    "point mass": (pm.DiracDelta.dist(0.1), "continuous"),
    "negative scale": (pm.Normal.dist(0, -1), "sigma > 0"),
    "outside the domain": (pm.Uniform.dist(2, 3), "no mass between 0 and 1"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_prior_without_a_fixed_density_is_refused(name):
    prior, message = REFUSED[name]
    with pytest.raises(bl.FormulaError, match=message):
        build_model(prior)
