"""Exact leave-one-out scores, by sampling the posteriors that lack a unit.

A unit's score is the ratio of the evidence with it to the evidence without it. One importance
sample aimed at the mixture of all these posteriors estimates every ratio with finite variance
(Silva and Zanella 2024). A unit that it serves badly gets a sample of its own, and
if that fails too, NUTS.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.draws import SamplingOptions
from bayes_links.bayes.log_posterior import build_laplace_mixture, needs_nuts
from bayes_links.bayes.proposal_structure import build_proposal_structure
from bayes_links.errors import ConvergenceError
from bayes_links.numerics.adaptive_proposal import AdaptiveProposal
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.importance_sampling import (
    ImportanceSample,
    compute_effective_size,
    draw_candidates,
    normalise_weights,
)
from bayes_links.numerics.mixture import Mixture, fit_mixture, resample_points
from bayes_links.numerics.stable import log_sum_exp
from bayes_links.priors.joint import Priors
from bayes_links.progress import progress

MAX_ERROR = 0.04
"""The Monte Carlo standard error allowed in one unit's score."""
MAX_SHARED_ERROR = 0.2
"""A first error this large means a posterior that may reach where the shared sample never goes."""
MIN_POSSIBLE_LOGLIK = -1e10
"""A unit below it is impossible, and would swamp a sum from which it is later subtracted."""
MIN_EFFECTIVE_SIZE = 2 / MAX_ERROR**2
"""Of the sample of one posterior. A ratio of two evidences then meets `MAX_ERROR`."""
MAX_RESAMPLED_COUNT = 10_000
"""Resampling so many points adds little to the error of `MIN_EFFECTIVE_SIZE`."""
UNITS_PER_SAMPLE = 32
"""With more, each unit's posterior gets too small a share of a joint sample."""


def find_support_limiting_units(
    priors: Priors, proposal: Mixture, rng: np.random.Generator
) -> np.ndarray:
    """The cells without which the posterior would reach where it now has no draws."""
    likelihood = priors.likelihood
    alone = likelihood.partition.multiplicity == 1
    if (
        not likelihood.geometry.bounded or likelihood.depth > 1
    ):  # A litter effect reaches past any boundary of the support.
        return np.zeros_like(alone)
    # Probe around the posterior for points that one unit, and no other, makes impossible.
    wide = proposal.add_defensive_components()
    probes = np.r_[
        wide.draw(1000, rng), Mixture(np.ones(1), *_get_last_component(wide)).draw(3000, rng)
    ]
    internal = priors.evaluate(probes)[0]
    present, blocking = np.flatnonzero(likelihood.partition.multiplicity), np.zeros_like(alone)
    for part in split_into_slices(len(internal), 2**22 // len(present)):
        impossible = ~(
            likelihood.compute_pointwise_loglik(internal[part], present) > MIN_POSSIBLE_LOGLIK
        )
        blocking[present] |= impossible[impossible.sum(axis=1) == 1].any(axis=0)
    return blocking & alone


def _get_last_component(mixture: Mixture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return mixture.locations[-1:], mixture.cholesky_factors[-1:], mixture.degrees_of_freedom[-1:]


def compute_refitted_scores(
    priors: Priors, proposal: Mixture, cells: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    scores = np.full(len(cells), np.nan)
    if len(cells) and not needs_nuts(priors, proposal):
        for part in progress(split_into_slices(len(cells), UNITS_PER_SAMPLE), "Refitting"):
            _, log_weights, is_accurate = _draw_joint_sample(
                priors, proposal, cells[part], rng, min_effective_size=0
            )
            evidences = log_sum_exp(log_weights, axis=0)
            scores[part][is_accurate] = evidences[-1] - evidences[:-1][is_accurate]
        if len(alone := np.flatnonzero(np.isnan(scores))):
            evidence = _compute_log_evidence(_draw_adapted_sample(priors, proposal, None, rng))
            for i in progress(alone, "Refitting"):
                scores[i] = evidence - _compute_log_evidence(
                    _draw_adapted_sample(priors, proposal, cells[i], rng)
                )
    for i in progress(np.flatnonzero(np.isnan(scores)), "Refitting by NUTS"):
        log_lik = priors.likelihood.compute_pointwise_loglik(
            _run_nuts_without(priors, proposal, cells[i], rng)[0], cells[[i]]
        )
        scores[i] = log_sum_exp(log_lik[:, 0], axis=0) - np.log(len(log_lik))
    return scores


def sample_without_units(
    priors: Priors, proposal: Mixture, cells: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each cell, weighted draws of the internal coordinates from the posterior without one of
    its units."""
    if len(cells) and needs_nuts(priors, proposal):
        for cell in cells:
            yield _run_nuts_without(priors, proposal, cell, rng)
        return
    for part in split_into_slices(len(cells), UNITS_PER_SAMPLE):
        points, log_weights, is_accurate = _draw_joint_sample(
            priors, proposal, cells[part], rng, min_effective_size=MIN_EFFECTIVE_SIZE
        )
        for j, cell in enumerate(cells[part]):
            if is_accurate[j]:
                yield _resample_internal(priors, points, log_weights[:, j], rng)
            elif sample := _draw_adapted_sample(priors, proposal, cell, rng):
                yield _resample_internal(priors, sample.points, sample.log_weights, rng)
            else:
                yield _run_nuts_without(priors, proposal, cell, rng)


def _resample_internal(
    priors: Priors, z: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    points, weights = resample_points(z, normalise_weights(log_weights), MAX_RESAMPLED_COUNT, rng)
    return priors.evaluate(points)[0], weights


def _run_nuts_without(
    priors: Priors, start: Mixture, cell: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the internal coordinates, and their equal weights."""
    from bayes_links.bayes.nuts import can_sample_effects, run_nuts

    likelihood = priors.likelihood
    options, counts = SamplingOptions(2, 600, rng), likelihood.compute_counts_without(cell)
    ways = [False, True] if can_sample_effects(likelihood) else [True]
    for integrate, target_accept in product(ways, (0.95, 0.995)):
        draws = run_nuts(priors, start, options, target_accept, 1, counts, integrate=integrate)
        if not draws.stats["diverging"].any():
            return priors.evaluate(draws.points.reshape(1200, -1))[0], np.full(1200, 1 / 1200)
    label = likelihood.partition.labels[np.argmax(likelihood.partition.cell == cell)]
    raise ConvergenceError(
        f"The posterior without {label!r} could not be sampled, so its LOO score is unknown. "
        "loo(refit=False) gives the importance sampling scores, with their Pareto k."
    )


def _compute_log_posteriors(priors: Priors, cells: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Columns: the unnormalised log posterior without each cell's unit, and lastly with all."""
    likelihood = priors.likelihood
    multiplicity = likelihood.partition.multiplicity
    present = np.flatnonzero(multiplicity)
    internal, _, log_prior = priors.evaluate(z)
    if likelihood.partition.is_conditional:
        units = likelihood.compute_pointwise_loglik(internal, cells) if len(cells) else z[:, :0]
        total = log_prior + likelihood.compute_loglik(internal)
        return np.fmax(np.c_[total[:, None] - units, total], -np.inf)
    result, columns = np.empty((len(z), len(cells) + 1), order="F"), np.searchsorted(present, cells)
    for part in split_into_slices(len(z), 2**22 // len(present)):
        log_lik = likelihood.compute_pointwise_loglik(internal[part], present)
        impossible = ~(log_lik > MIN_POSSIBLE_LOGLIK)
        log_lik[impossible] = 0.0
        total, failures = (
            log_prior[part] + log_lik @ multiplicity[present],
            impossible @ multiplicity[present],
        )
        others_fail = failures[:, None] > impossible[:, columns]
        result[part, :-1] = np.where(others_fail, -np.inf, total[:, None] - log_lik[:, columns])
        result[part, -1] = np.where(failures > 0, -np.inf, total)
    return np.where(np.isnan(result), -np.inf, result)


@ignore_float_errors()
def _draw_joint_sample(
    priors: Priors,
    mixture: Mixture,
    cells: np.ndarray,
    rng: np.random.Generator,
    *,
    min_effective_size: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, their log weights for each column of `_compute_log_posteriors`, and the cells whose
    score meets `MAX_ERROR` and whose weights meet `min_effective_size`."""
    count = max(3000, 500 * (size := mixture.locations.shape[1]))
    is_near, pool = np.ones(len(cells), dtype=bool), list[tuple[np.ndarray, np.ndarray]]()
    structure = build_proposal_structure(priors, rng)
    for attempt in range(8):
        points, log_proposal = draw_candidates(mixture, count, rng, structure)
        log_weights = _compute_log_posteriors(priors, cells, points) - log_proposal[:, None]
        # The first sample, from the full posterior's proposal, only fits the next proposal.
        pool = [*pool * (attempt > 1), (points, log_weights)]
        pooled_points, pooled_log_weights = map(np.concatenate, zip(*pool, strict=True))
        shares = normalise_weights(pooled_log_weights)
        errors = np.linalg.norm(shares[:, :-1] - shares[:, -1:], axis=0)
        is_near &= errors < MAX_SHARED_ERROR
        is_accurate = is_near & (errors < MAX_ERROR)
        is_accurate &= min_effective_size * (shares[:, :-1] ** 2).sum(axis=0) < 1
        if not is_near.any() or (attempt and is_accurate[is_near].all()):
            break
        weights = np.nan_to_num(normalise_weights(log_weights)) @ np.r_[is_near, True]
        weights = np.minimum(weights, weights.sum() / 100)
        mixture = fit_mixture(points[:, :size], weights, rng)
    return pooled_points, pooled_log_weights, is_accurate


def _compute_log_evidence(sample: ImportanceSample | None) -> float:
    return sample.log_integral if sample else np.nan


def _draw_adapted_sample(
    priors: Priors, mixture: Mixture, cell: int | None, rng: np.random.Generator
) -> ImportanceSample | None:
    """For all the data, or those without one unit of `cell`; or nothing, if sampling fails."""
    cells = np.array([] if cell is None else [cell], dtype=int)
    counts = (
        priors.likelihood.counts if cell is None else priors.likelihood.compute_counts_without(cell)
    )
    structure = build_proposal_structure(priors, rng, counts)
    if cell is not None:
        starts = np.r_[mixture.locations, priors.build_starts()[:, : mixture.locations.shape[1]]]
        mixture = build_laplace_mixture(priors, counts, starts)

    def density(z: np.ndarray) -> np.ndarray:
        return _compute_log_posteriors(priors, cells, z)[:, 0]

    proposal = AdaptiveProposal(density, mixture, rng, structure)
    for sample_size_multiplier in (1, 2, 4, 8):
        proposal.adapt(sample_size_multiplier)
        sample = proposal.draw_sample(
            5000 * sample_size_multiplier * (1 + (sample_size_multiplier > 1))
        )
        if compute_effective_size(sample.log_weights) > MIN_EFFECTIVE_SIZE:
            return sample
        if not sample.efficiency:
            break
        proposal.refit(sample)
    return None
