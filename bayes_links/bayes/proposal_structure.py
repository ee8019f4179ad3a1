"""What the batch route needs to know of a model with groups.

Its mixture covers the parameters alone. Given each of its draws, the effects of any outer groups
come from a close approximation to their posterior, and the importance weight corrects the rest.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

from bayes_links.arrays import ignore_float_errors
from bayes_links.likelihood.effects.outer_proposal import fit_outer_effects
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.numerics.blocks import BLOCK_SIZE, map_in_threads, split_into_slices
from bayes_links.numerics.mixture import NO_STRUCTURE, ProposalStructure
from bayes_links.priors.joint import Priors

MAX_CROSSED_WORK, SLOT_WORK = 500_000, 250
"""The work of one proposal is the slots times the sum of `SLOT_WORK` and the squared count of outer
effects."""
MIN_DEGREES_OF_FREEDOM = 4
"""Of the t distribution of an outer effect's proposal."""


def build_proposal_structure(
    priors: Priors, rng: np.random.Generator | None, counts: np.ndarray | None = None
) -> ProposalStructure:
    """Suits the data with these `counts`. Without `rng`, each effect stays at its centre."""
    likelihood = priors.likelihood
    if isinstance(likelihood.response, TeratologyResponse):
        return ProposalStructure(blocks=likelihood.response.list_blocks())
    if not likelihood.integrator:
        return NO_STRUCTURE
    effects = likelihood.integrator.effects
    index = {name: j for j, name in enumerate(priors.marginals, priors.size)}
    structure = ProposalStructure(
        sds=[index[name] for term in effects.terms for name in term.sds],
        unconstrained_indices=[
            index[name] for term in effects.terms for name in term.correlations.values()
        ],
    )
    if not likelihood.layout.latent_count:
        return structure
    counts = likelihood.counts if counts is None else counts
    return replace(structure, extend=partial(_extend_with_outer_effects, priors, rng, counts))


def _extend_with_outer_effects(
    priors: Priors, rng: np.random.Generator | None, counts: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    likelihood = priors.likelihood
    # A group with no events has a long tail. Each t costs a little, so many must be nearly normal.
    effect_count = likelihood.layout.latent_count
    degrees = np.clip(effect_count, MIN_DEGREES_OF_FREEDOM, 10 + 4 * np.sqrt(effect_count))
    shape, distribution = (len(z), effect_count), stats.t(degrees)
    t = distribution.rvs(shape, random_state=rng) if rng else np.zeros(shape)
    internal = priors.evaluate(np.c_[z, t])[0]

    def fit(part: slice) -> tuple[np.ndarray, np.ndarray]:
        with ignore_float_errors():
            return fit_outer_effects(likelihood.require_integrator(), internal[part], counts)

    if not can_propose_outer_effects(likelihood):
        effects, log_jacobian = t, np.zeros(len(t))
    elif not likelihood.response.design.is_simple_hierarchy and (
        system := likelihood.linear_system
    ):
        effects, log_jacobian = system.transform_outer_effects(internal, t)
    else:
        parts = split_into_slices(len(z), BLOCK_SIZE // likelihood.require_integrator().slot_count)
        effects, log_jacobian = map(np.concatenate, zip(*map_in_threads(fit, parts), strict=True))
    return np.c_[z, effects], distribution.logpdf(t).sum(axis=1) + log_jacobian


def can_propose_outer_effects(likelihood: Likelihood) -> bool:
    """Whether a close approximation to their posterior costs less than compiling for NUTS."""
    if likelihood.response.design.is_simple_hierarchy or likelihood.linear_system:
        return True
    slot_count = likelihood.require_integrator().slot_count
    return slot_count * (SLOT_WORK + likelihood.layout.latent_count**2) <= MAX_CROSSED_WORK
