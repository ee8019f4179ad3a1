"""Adaptive importance sampling on Sobol points, for an integral and quantiles in few dimensions.

Each component of the proposal transforms one fixed low-discrepancy sample of a spherical t
distribution. The first coordinate is evenly stratified, so its quantiles are the most precise.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import stdtrit
from scipy.stats import qmc

from bayes_links.numerics.importance_sampling import (
    Density,
    ImportanceSample,
    compute_effective_size,
    normalise_weights,
)
from bayes_links.numerics.mixture import (
    NO_STRUCTURE,
    Mixture,
    ProposalStructure,
    fit_mixture,
    match_moments,
)

PILOT_SIZE, MAX_PILOTS = 512, 25
"""The size is doubled above 4 dimensions."""
MIN_EFFICIENCY = 0.45
"""Below it, one component gives way to a mixture."""
MAX_SAMPLE_SIZE = 2**17


def _select_degrees_of_freedom(dimension: int) -> float:
    """Few enough that the tails are heavier than a prior's, which bounds the weights. In many
    dimensions so few would waste most of the points."""
    return 5.0 if dimension <= 5 else dimension + 3.0


@cache
def _build_standard_points(dimension: int, log2_count: int) -> np.ndarray:
    """(coordinate, point). Each coordinate is from its t distribution given those before it."""
    uniform = qmc.Sobol(dimension, rng=0).random_base2(log2_count).T + 2.0**-31
    degrees = _select_degrees_of_freedom(dimension)
    points, squares = np.empty(uniform.shape), np.full(uniform.shape[1], degrees)
    for j in range(dimension):
        points[j] = stdtrit(degrees + j, uniform[j]) * np.sqrt(squares / (degrees + j))
        squares += points[j] ** 2
    return points


def draw_quasi_random_sample(
    density: Density, mixture: Mixture, count: int, structure: ProposalStructure = NO_STRUCTURE
) -> ImportanceSample:
    """Of about `count` points, which the components share in proportion to their weights."""
    dimension, counts = mixture.locations.shape[1], np.ceil(count * mixture.weights).astype(int)
    standard = _build_standard_points(dimension, int(counts.max() - 1).bit_length())
    components = zip(mixture.locations, mixture.cholesky_factors, counts, strict=True)
    drawn = np.hstack(
        [centre[:, None] + factor @ standard[:, :n] for centre, factor, n in components]
    ).T
    degrees = np.full(len(counts), _select_degrees_of_freedom(dimension))
    proposal = replace(mixture, weights=counts / counts.sum(), degrees_of_freedom=degrees)
    points, further = structure.extend(drawn)
    log_density = density(points)
    log_density[~np.isfinite(log_density)] = -np.inf
    return ImportanceSample(
        points, log_density, log_density - proposal.log_density(drawn) - further
    )


def adapt_proposal(
    density: Density, mixture: Mixture, structure: ProposalStructure = NO_STRUCTURE
) -> tuple[Mixture, ImportanceSample]:
    """One component with the moments of the density, and the last pilot sample. The start may be
    as wide as a prior."""
    dimension = mixture.locations.shape[1]
    count = PILOT_SIZE * (1 + (dimension > 4)) * (1 + dimension // 12)
    for _ in range(MAX_PILOTS):
        sample, power = draw_quasi_random_sample(density, mixture, count, structure), 1.0
        if not np.isfinite(sample.log_weights.max()):
            break
        # Flattened weights move the proposal only as far as the sample supports.
        while power > 1e-12 and compute_effective_size(power * sample.log_weights) < count / 16:
            power /= 2
        mixture = match_moments(
            sample.points[:, :dimension], normalise_weights(power * sample.log_weights)
        )
        if power == 1:
            break
    return mixture, sample


def draw_effective_sample(
    density: Density,
    mixture: Mixture,
    count: int,
    rng: np.random.Generator,
    structure: ProposalStructure = NO_STRUCTURE,
) -> tuple[ImportanceSample, Mixture]:
    """A sample with an effective size of `MIN_EFFICIENCY` times `count`, if one can be had, and
    its proposal."""
    dimension, required = mixture.locations.shape[1], MIN_EFFICIENCY * count
    for attempt in range(8):
        # In many dimensions one component is rarely enough, so its sample serves only as a pilot.
        is_pilot = not attempt and dimension > 4 and len(mixture.weights) == 1
        size = min(count, 4 * PILOT_SIZE * (dimension - 3)) if is_pilot else count
        sample = draw_quasi_random_sample(density, mixture, size, structure)
        if not 0 < (effective := compute_effective_size(sample.log_weights)) < required:
            break
        # Mild flattening keeps a few heavy points from narrowing the components.
        weights = normalise_weights(
            sample.log_weights * (0.8 if effective > 20 * dimension else 0.3)
        )
        mixture = fit_mixture(sample.points[:, :dimension], weights, rng, steps=8)
        count = min(count * (2 if attempt else 1), max(MAX_SAMPLE_SIZE, count))
    return sample, mixture


def resample_in_order(
    sample: ImportanceSample, coordinate: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Equally weighted points in random order, at evenly spaced quantiles of one coordinate."""
    order = np.argsort(sample.points[:, coordinate])
    cumulative = np.cumsum(normalise_weights(sample.log_weights)[order])
    return sample.points[order[np.searchsorted(cumulative, (rng.permutation(count) + 0.5) / count)]]
