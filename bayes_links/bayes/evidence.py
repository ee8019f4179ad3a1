"""The marginal likelihood, and the sample of a curve's posterior that comes with it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from bayes_links.bayes.curve_quadrature import CurveQuadrature
from bayes_links.bayes.draws import Draws
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.log_posterior import compute_log_posterior, prepare_sampling
from bayes_links.bayes.proposal_structure import build_proposal_structure
from bayes_links.bayes.sampling import QUADRATURE_ERROR, refine_draws_quadrature, sample_posterior
from bayes_links.errors import ConvergenceError
from bayes_links.numerics.importance_sampling import ImportanceSample, compute_effective_size
from bayes_links.numerics.mixture import Mixture, match_moments
from bayes_links.numerics.quasi_random import (
    adapt_proposal,
    draw_effective_sample,
    resample_in_order,
)
from bayes_links.priors.curves import CurvePriors
from bayes_links.priors.joint import Priors
from bayes_links.specification.base import Specification

EVIDENCE_SAMPLE_SIZE = 16_384
"""For a posterior that is already sampled. It gives a log evidence to about 0.005."""
MIN_EFFECTIVE_SIZE = 150
"""Below it, the log evidence can be wrong by more than 0.1."""


@dataclass(frozen=True)
class CurveSample:
    estimator: PosteriorEstimator
    """Its points are resampled from an importance sample, and are not Markov chains."""
    log_evidence: float

    @classmethod
    def from_quadrature(
        cls, specification: Specification, quadrature: CurveQuadrature, count: int, seed: int
    ) -> Self:
        points = quadrature.resample(count, np.random.default_rng([seed, 6]))
        proposal = match_moments(points, np.full(count, 1 / count))
        draws = Draws("importance", specification.priors, points[None], {}, proposal)
        return cls(
            PosteriorEstimator.from_draws(specification, draws, seed), quadrature.log_evidence
        )


@dataclass(frozen=True)
class CurveProposal:
    priors: Priors
    mixture: Mixture
    log_evidence: float
    """From a pilot sample."""

    @classmethod
    def from_priors(cls, priors: Priors, seed: int) -> Self:
        if isinstance(priors, CurvePriors) and not priors.likelihood.integrator:
            centre, scale = priors.approximate()
            mixture = Mixture.from_scales(np.ones(1), centre[None], np.diag(scale**2)[None])
        else:  # A quadrature must suit the posterior, which may be far narrower than the prior.
            priors, mixture = prepare_sampling(priors, QUADRATURE_ERROR, rough=True)
        structure = build_proposal_structure(priors, np.random.default_rng([seed, 7]))
        mixture, pilot = adapt_proposal(partial(compute_log_posterior, priors), mixture, structure)
        return cls(priors, mixture, pilot.log_integral + priors.likelihood.constant)

    @classmethod
    def from_full_fit(cls, specification: Specification, seed: int) -> Self:
        """With the default sampler's proposal, which takes ten times as long and has no pilot's
        evidence."""
        draws = sample_posterior(
            specification, seed=seed, draws=1000, chains=4, sampler="auto", nuts_options={}
        ).draws
        return cls(draws.priors, draws.proposal, np.nan)

    def sample(
        self, specification: Specification, count: int, kept_count: int, seed: int
    ) -> CurveSample:
        """`kept_count` points are resampled from an importance sample of about `count`."""
        rng, priors, mixture = np.random.default_rng([seed, 6]), self.priors, self.mixture
        while True:
            log_evidence, sample, mixture = _integrate_posterior(priors, mixture, count, rng)
            points = resample_in_order(sample, priors.size, kept_count, rng)
            draws = Draws("importance", priors, points[None], {}, mixture)
            if (finer := refine_draws_quadrature(draws)) is priors:
                return CurveSample(
                    PosteriorEstimator.from_draws(specification, draws, seed), log_evidence
                )
            priors = finer


def _integrate_posterior(
    priors: Priors, mixture: Mixture, count: int, rng: np.random.Generator
) -> tuple[float, ImportanceSample, Mixture]:
    density, structure = (
        partial(compute_log_posterior, priors),
        build_proposal_structure(priors, rng),
    )
    sample, mixture = draw_effective_sample(density, mixture, count, rng, structure)
    if (effective := compute_effective_size(sample.log_weights)) < MIN_EFFECTIVE_SIZE:
        raise ConvergenceError(
            f"The marginal likelihood has an effective sample size of only {effective:.0f}. Use "
            "fewer curves or group terms, or compare the posteriors by LOO."
        )
    return sample.log_integral + priors.likelihood.constant, sample, mixture


def compute_log_evidence(posterior: PosteriorEstimator) -> float:
    draws, rng = posterior.draws, np.random.default_rng([posterior.seed, 5])
    return _integrate_posterior(draws.priors, draws.proposal, EVIDENCE_SAMPLE_SIZE, rng)[0]
