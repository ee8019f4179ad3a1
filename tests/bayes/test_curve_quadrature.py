"""The tabulated quadrature of a curve, against importance sampling of the model's own density."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_links as bl
from bayes_links.bayes.curve_quadrature import CurveQuadrature, integrate_background
from bayes_links.bayes.evidence import CurveProposal, CurveSample
from bayes_links.likelihood.curves.registry import DEFAULT_CURVES
from bayes_links.numerics.lattice import KOROBOV_MULTIPLIERS, build_lattice

FORMULA = "y | trials(n) ~ dose"
STUDY = pd.DataFrame({"dose": [0, 10, 30, 100], "n": 50, "y": [2, 5, 14, 35]})


@pytest.mark.parametrize("dimension", KOROBOV_MULTIPLIERS)
def test_each_lattice_integrates_a_normal_density(dimension):
    for count in list(KOROBOV_MULTIPLIERS[dimension])[1:]:
        points, log_weights = build_lattice(dimension, count)
        integral = np.exp(special.logsumexp(log_weights - ((points - 0.3) ** 2).sum(axis=0) / 2))
        assert integral == pytest.approx((2 * np.pi) ** (dimension / 2), rel=0.005)


@pytest.mark.parametrize("curve", DEFAULT_CURVES)
@pytest.mark.parametrize("seed", range(3))
def test_evidence_and_parameters_match_a_large_importance_sample(curve, seed):
    rng = np.random.default_rng([seed, DEFAULT_CURVES.index(curve)])
    dose = np.r_[0, np.geomspace(0.1, 1, 4)][int(seed == 2) :]
    risk = 1 - rng.uniform(0.8, 1) * np.exp(-rng.uniform(0, 2) * dose ** rng.uniform(0.8, 2))
    data = {"dose": 10 ** rng.uniform(-3, 3) * dose, "n": 30, "y": rng.binomial(30, risk)}
    specification = bl.Model(FORMULA, data, curve=curve).specification
    quadrature = CurveQuadrature.from_priors(specification.priors, curve)
    found = CurveSample.from_quadrature(specification, quadrature, 8000, 0)
    expected = CurveProposal.from_priors(specification.priors, 0).sample(
        specification, 2**15, 8000, 0
    )
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=0.03)
    levels = np.array([0.05, 0.5, 0.95])
    quantiles = np.quantile(expected.estimator.points, levels, axis=0)
    ranks = (found.estimator.points[:, None] < quantiles).mean(axis=0)
    assert_allclose(ranks.T, np.broadcast_to(levels, ranks.T.shape), atol=0.03)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        (FORMULA, STUDY, {"background": 0.04}),
        (FORMULA, STUDY, {"priors": {"background": pm.Beta.dist(2, 40)}}),
        (FORMULA, STUDY, {"family": "beta_binomial"}),
        (FORMULA, STUDY.assign(n=50_000, y=1000 * STUDY["y"]), {}),
        (FORMULA, STUDY.assign(dose=[0, 1e-6, 1, 1e6]), {}),
        (f"{FORMULA} + sex", pd.concat([STUDY.assign(sex=sex) for sex in "fm"]), {}),
    ],
)
def test_other_models_fall_back_to_sampling(formula, data, options):
    priors = bl.Model(formula, data, curve="weibull", **options).specification.priors
    assert CurveQuadrature.from_priors(priors, "weibull") is None


def test_a_posterior_that_the_lattice_does_not_resolve_falls_back_to_sampling():
    data = {"dose": [0, 366, 710], "n": 200, "y": [33, 44, 200]}
    priors = bl.Model(FORMULA, data, curve="flexible").specification.priors
    assert CurveQuadrature.from_priors(priors, "flexible") is None


@pytest.mark.parametrize(("events", "trials"), [(0, 5), (0, 1250), (3, 50), (600, 1250), (50, 50)])
def test_the_evidence_without_a_dose_effect_matches_direct_integration(events, trials):
    priors = bl.Model(FORMULA, STUDY.assign(n=trials, y=events), curve="quantal_linear").priors
    bounds, centre, sd = priors.marginals["background"].arguments
    roots = np.linspace(*bounds, 200_001)
    density = stats.truncnorm.pdf(roots, *(np.array(bounds) - centre) / sd, centre, sd)
    expected = np.trapezoid(stats.binom.pmf(events, trials, roots**2) ** 4 * density, roots)
    assert integrate_background(priors) == pytest.approx(np.log(expected), abs=1e-4)
