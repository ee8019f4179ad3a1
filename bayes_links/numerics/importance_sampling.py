"""Sampling a density of few dimensions by evaluating it in batches.

A mixture of multivariate t distributions is adapted to the density by importance sampling, and
then drives independence Metropolis chains. A wide, heavy-tailed component is always kept, so that
a tail or mode that the mixture misses shows up as a large weight.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_links.numerics.mixture import (
    NO_STRUCTURE,
    Mixture,
    Proposal,
    ProposalStructure,
    fit_mixture,
)
from bayes_links.numerics.stable import log_sum_exp, zero_nonfinite

type Density = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ImportanceSample:
    """Draws from a proposal, with the log density of the target and the log weights."""

    points: np.ndarray
    log_density: np.ndarray
    log_weights: np.ndarray

    def __add__(self, other: "ImportanceSample") -> "ImportanceSample":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return ImportanceSample(*(np.concatenate(pair) for pair in pairs))

    def pool_samples(
        self, other: "ImportanceSample", rng: np.random.Generator
    ) -> "ImportanceSample":
        """Join this sample to `other`, from another proposal, unless that lowers the effective
        size. Shuffling makes the proposal of each point random, as a Metropolis chain
        requires."""
        pooled = self + other
        if compute_effective_size(pooled.log_weights) <= compute_effective_size(self.log_weights):
            return self
        order = rng.permutation(len(pooled.points))
        return ImportanceSample(*(array[order] for array in vars(pooled).values()))

    @property
    def log_integral(self) -> float:
        """Of the density."""
        return float(log_sum_exp(self.log_weights, axis=0) - np.log(len(self.points)))

    @property
    def efficiency(self) -> float:
        return compute_effective_size(self.log_weights) / len(self.points)


def normalise_weights(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return weights / weights.sum(axis=0)


def compute_effective_size(log_weights: np.ndarray) -> float:
    return (
        1 / np.sum(normalise_weights(log_weights) ** 2) if np.isfinite(log_weights.max()) else 0.0
    )


def draw_candidates(
    mixture: Proposal, count: int, rng: np.random.Generator, structure: ProposalStructure
) -> tuple[np.ndarray, np.ndarray]:
    """Points, and the log density of the proposal that gave them."""
    proposal = mixture.add_defensive_components(structure)
    points, further = structure.extend(drawn := proposal.draw(count, rng))
    return points, proposal.log_density(drawn) + further


def draw_importance_sample(
    density: Density,
    mixture: Proposal,
    count: int,
    rng: np.random.Generator,
    structure: ProposalStructure = NO_STRUCTURE,
) -> ImportanceSample:
    return weigh_points(density, *draw_candidates(mixture, count, rng, structure))


def weigh_points(
    density: Density, points: np.ndarray, log_proposal: np.ndarray
) -> ImportanceSample:
    log_density = np.nan_to_num(density(points), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    return ImportanceSample(points, log_density, log_density - zero_nonfinite(log_proposal))


def adapt_mixture(
    density: Density,
    mixture: Mixture,
    rng: np.random.Generator,
    sample_size_multiplier: int,
    structure: ProposalStructure,
) -> tuple[Mixture, float]:
    """A better proposal, and the share of its draws that is effective."""
    size = mixture.locations.shape[1]
    count, min_effective_size = (
        sample_size_multiplier * max(1200, 300 * size),
        sample_size_multiplier * max(60, 25 * size),
    )
    best, best_efficiency, stalled = mixture, 0.0, 0
    history: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(30):
        sample = draw_importance_sample(density, mixture, count, rng, structure)
        efficiency = sample.efficiency
        if efficiency == 0:
            break
        power = 1.0
        while (
            power > 1e-12
            and compute_effective_size(power * sample.log_weights) < min_effective_size
        ):
            power *= 0.7  # Flatten the weights, and so move only part of the way.
        stalled += power == 1 and efficiency < 1.15 * best_efficiency
        if efficiency >= best_efficiency:
            best, best_efficiency = mixture, efficiency
        if efficiency > 0.7 or stalled == 2 or (stalled and best_efficiency > 0.5):
            break
        weights = normalise_weights(power * sample.log_weights)
        history = [*history[-2:], (sample.points[:, :size], weights / np.sum(weights**2))]
        points, weights = (np.concatenate(part) for part in zip(*history, strict=True))
        mixture = fit_mixture(points, weights, rng)
        history = history if power == 1 else []
    return best, best_efficiency


def temper_weights(weights: np.ndarray) -> np.ndarray:
    """Weights for fitting, in which a few heavy points count but cannot dominate."""
    power = 1.0
    while power > 1e-6 and np.sum(weights**power) ** 2 < len(weights) / 20 * np.sum(
        weights ** (2 * power)
    ):
        power *= 0.85
    return weights**power


def refit_mixture(mixture: Mixture, sample: ImportanceSample, rng: np.random.Generator) -> Mixture:
    """A mixture in the same coordinates, for a sample whose weights were too uneven."""
    points = sample.points[:, : mixture.locations.shape[1]]
    return fit_mixture(points, temper_weights(normalise_weights(sample.log_weights)), rng)


def run_metropolis_chains(
    sample: ImportanceSample, chains: int, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Which of the sample's points each chain holds at each draw. Each starts at a resampled
    one."""
    length = len(sample.points) // chains
    weights = sample.log_weights.tolist()
    thresholds = (sample.log_weights + rng.standard_exponential(len(weights))).tolist()
    indices = []
    starts = rng.choice(len(weights), chains, p=normalise_weights(sample.log_weights))
    for chain, current in enumerate(starts.tolist()):
        for i in range(chain * length, (chain + 1) * length):
            if thresholds[i] > weights[current]:
                current = i
            indices.append(current)
    return np.array(indices).reshape(chains, -1)[:, np.arange(1, draws + 1) * length // draws - 1]
