"""Independent draws from the prior, as an estimator."""

from math import prod

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.draws import PRIOR_SAMPLER, Draws
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.errors import FormulaError, format_list
from bayes_links.numerics.mixture import Mixture
from bayes_links.priors.joint import Priors
from bayes_links.specification.base import Specification

MAX_ROUNDS = 100


def sample_prior(
    specification: Specification, shape: tuple[int, int], seed: int
) -> PosteriorEstimator:
    """`shape` holds the numbers of chains and of draws."""
    specification.require_likelihood()
    priors, rng = specification.priors, np.random.default_rng([seed, 8])
    points = _draw_defined_points(priors, prod(shape), rng).reshape(*shape, -1)
    size = len(priors.likelihood.layout.names)
    # Nothing is refitted from a prior, so its proposal is a placeholder.
    proposal = Mixture.from_scales(np.ones(1), np.zeros((1, size)), np.eye(size)[None])
    draws = Draws(PRIOR_SAMPLER, priors, points, {}, proposal)
    with ignore_float_errors():
        return PosteriorEstimator.from_draws(specification, draws, seed)


def _draw_defined_points(priors: Priors, count: int, rng: np.random.Generator) -> np.ndarray:
    """A prior on a dose is confined to the asymptotes under which that dose exists."""
    accepted = []
    for _ in range(MAX_ROUNDS):
        z = priors.draw(count, rng)
        accepted += list(z[np.isfinite(priors.evaluate(z)[0]).all(axis=1)])
        if len(accepted) >= count:
            return np.array(accepted[:count])
    raise FormulaError(
        f"Under 1% of the draws give a defined curve. Check the priors of "
        f"{format_list(priors.given)}."
    )
