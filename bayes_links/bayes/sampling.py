"""Choosing a sampler, judging its draws, and increasing the sample size until they pass."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from arviz_stats.base import array_stats

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.anchoring import Anchoring
from bayes_links.bayes.draws import Draws, SamplingOptions, parse_nuts_options, resolve_seed
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.inference_data import build_inference_data
from bayes_links.bayes.log_posterior import (
    coarsen_quadrature,
    compute_log_posterior,
    needs_nuts,
    prepare_sampling,
    select_quadrature_at,
)
from bayes_links.bayes.proposal_structure import build_proposal_structure
from bayes_links.errors import ConvergenceError, check_choice
from bayes_links.likelihood.effects.rule_selection import MAX_ROUGH_ERROR
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.numerics.adaptive_proposal import AdaptiveProposal, ReparameterisedProposal
from bayes_links.numerics.importance_sampling import (
    ImportanceSample,
    normalise_weights,
    run_metropolis_chains,
)
from bayes_links.numerics.mixture import Mixture
from bayes_links.priors.joint import Priors
from bayes_links.progress import progress

if TYPE_CHECKING:
    from bayes_links.specification.base import Specification

MIN_ESS = 1000
"""This bulk size gives a mean to 3% of an SD."""
MAX_BATCH_DIMENSIONS = 80
"""Beyond it a mixture of t distributions gives weights too uneven to beat NUTS."""
MIN_EFFICIENCY = 0.002
"""The batch route stops after two successive runs with a smaller share of effective proposals."""
LOW_COST_THRESHOLD = 300
"""Below this many link evaluations for one proposal, a fit takes larger and more runs."""
QUADRATURE_ERROR = 0.02
"""Allowed in the log-likelihood of all the data, over most of the posterior."""


def sample_posterior(
    specification: Specification,
    *,
    seed: int | None,
    draws: int,
    chains: int,
    sampler: str,
    nuts_options: Mapping[str, Any],
) -> PosteriorEstimator:
    specification.require_likelihood()
    check_choice("sampler", sampler, ["auto", "batch", "nuts"])
    seed = resolve_seed(seed)
    options = SamplingOptions(
        max(chains, 4),
        max(draws, 1000),
        np.random.default_rng(seed),
        parse_nuts_options(nuts_options, sampler),
    )
    priors, mixture = prepare_sampling(
        specification.priors, QUADRATURE_ERROR, rough=True, is_checked_at_draws=True
    )
    runs = _generate_runs(priors, mixture, options, sampler)
    while run := next(runs, None):
        posterior = PosteriorEstimator.from_draws(specification, result := run[0], seed)
        if problem := run[1] or posterior.diagnose_chains(MIN_ESS):
            continue
        if (finer := refine_draws_quadrature(result)) is result.priors:
            whole = (chains, draws) == (options.chains, options.draws)
            return (
                posterior
                if whole
                else PosteriorEstimator.from_draws(
                    specification, result.truncate(chains, draws), seed
                )
            )
        runs = _generate_runs(finer, result.proposal, options, sampler)
    boundary_hint = "NUTS diverges under a link with bounded support: try sampler='auto'. "
    raise ConvergenceError(
        t"Sampling did not converge: {problem}. "
        t"{boundary_hint * specification.likelihood.geometry.bounded}Fixing a shape, or a prior "
        t"that says what you know, may help. The draws are in this error's `idata`.",
        build_inference_data(posterior),
    )


def _generate_runs(
    priors: Priors, mixture: Mixture, options: SamplingOptions, sampler: str
) -> Iterator[tuple[Draws, str]]:
    """Ever more thorough runs, each with the reason to distrust it, if one is known."""
    small = mixture.locations.shape[1] <= MAX_BATCH_DIMENSIONS
    if sampler == "batch" or (sampler == "auto" and small and not needs_nuts(priors, mixture)):
        yield from _generate_batch_runs(priors, mixture, options)
    if sampler != "batch":
        yield from _generate_nuts_runs(priors, mixture, options)


def _generate_nuts_runs(
    priors: Priors, mixture: Mixture, options: SamplingOptions
) -> Iterator[tuple[Draws, str]]:
    from bayes_links.bayes.nuts import can_sample_effects, is_cheap_uncompiled, run_nuts

    # Successive draws are opposed, which an odd thinning keeps and an even one turns against us.
    runs = [(0.9, 3, False), (0.99, 5, False)] * can_sample_effects(priors.likelihood)
    runs += [(0.9, 1, True), (0.98, 3, True), (0.999, 6, True)]
    if is_cheap_uncompiled(priors.likelihood):
        runs = runs[-3:]
    requested = options.nuts.get("target_accept", 0.0)
    for attempt, (default, thin, integrate) in enumerate(runs):
        target_accept = max(requested, default) if attempt else requested or default
        result = run_nuts(priors, mixture, options, target_accept, thin, integrate=integrate)
        divergences = result.stats["diverging"].sum()
        if not (integrate or divergences):  # These draws stand, whichever quadrature LOO needs.
            result = replace(result, priors=refine_draws_quadrature(result))
        yield result, f"{divergences} divergences" if divergences else ""
        if (
            priors.likelihood.geometry.bounded
            and divergences > 0.01 * options.chains * options.draws
        ):
            return  # Smaller steps do not avoid a boundary of the support.


def refine_draws_quadrature(result: Draws) -> Priors:
    """The quadrature was chosen around the mode, and the draws may reach much further."""
    points = result.points.reshape(-1, result.points.shape[-1])
    return select_quadrature_at(
        result.priors, points, MAX_ROUGH_ERROR, rough=True, keep_current=True
    )


def _generate_batch_runs(
    priors: Priors, mixture: Mixture, options: SamplingOptions
) -> Iterator[tuple[Draws, str]]:
    kept, rng = options.chains * options.draws, options.rng
    density = partial(compute_log_posterior, priors)
    proposal: AdaptiveProposal | ReparameterisedProposal
    if anchoring := Anchoring.from_mode(priors, mixture.locations[mixture.weights.argmax()]):
        proposal = ReparameterisedProposal(density, mixture, rng, anchoring)
    else:
        coarse_density = partial(compute_log_posterior, coarsen_quadrature(priors))
        structure = build_proposal_structure(priors, rng)
        proposal = AdaptiveProposal(density, mixture, rng, structure, coarse_density)
    # Effective proposals per kept draw. Where they are cheap, enough for nearly independent draws.
    proposals_per_draw = 2.8 if priors.likelihood.cost < LOW_COST_THRESHOLD else 1.25
    efficiencies, previous = list[float](), None
    for sample_size_multiplier in (1, 2, 4, 8, *[16] * _count_extra_runs(priors.likelihood)):
        efficiency = proposal.adapt(sample_size_multiplier)
        thin = np.clip(proposals_per_draw / max(efficiency, 1e-9), 1, 10) * sample_size_multiplier
        step_count = int(np.ceil(thin))
        steps = progress(range(step_count), "Sampling")
        size = int(np.ceil(thin * kept / step_count))
        first, *others = (proposal.draw_sample(size) for _ in steps)
        drawn = sum(others, first)
        sample, previous = drawn.pool_samples(previous, rng) if previous else drawn, drawn
        indices = run_metropolis_chains(sample, options.chains, options.draws, rng)
        stats = {
            "lp": sample.log_density[indices],
            "diverging": np.zeros(indices.shape, dtype=bool),
        }
        yield (
            Draws("batch", priors, sample.points[indices], stats, proposal.mixture)
            if isinstance(proposal, AdaptiveProposal)
            else Draws.from_points("batch", priors, sample.points[indices], stats, rng),
            _diagnose_weights(sample),
        )
        # One large weight lowers a run's efficiency, and the next refit covers its region.
        efficiencies.append(drawn.efficiency)
        if len(efficiencies) > 2 and max(efficiencies[-2:]) < MIN_EFFICIENCY:
            return
        proposal.refit(sample)


def _count_extra_runs(likelihood: Likelihood) -> int:
    """The number of 16-fold runs to try before NUTS. NUTS is slower than these runs on small data
    and on a teratology study, and diverges under a link with bounded support."""
    if likelihood.cost < LOW_COST_THRESHOLD or isinstance(likelihood.response, TeratologyResponse):
        return 3
    return int(likelihood.geometry.bounded)


def _diagnose_weights(sample: ImportanceSample) -> str:
    """A chain's own diagnostics cannot see a region that it rarely visits, but the weights can."""
    largest = normalise_weights(sample.log_weights).max()
    if largest > 0.003:
        return f"one proposal carries {largest:.1%} of the weight"
    with (
        ignore_float_errors()
    ):  # ArviZ fits no tail to an array that holds a log weight of minus infinity.
        pareto_k = float(
            array_stats.psislw(-sample.log_weights[np.isfinite(sample.log_weights)])[1]
        )
    # Weights that are nearly all alike can show a high k, which then means nothing.
    if pareto_k > 0.7 and largest > 0.001:
        return f"the proposal's weights have Pareto k = {pareto_k:.2f}"
    return ""
