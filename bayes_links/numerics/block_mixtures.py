"""A proposal for a density whose blocks of coordinates are each far from normal, but depend on
each other almost linearly.

A mixture in all the coordinates at once would need many more draws to fit as many components.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from bayes_links.numerics.importance_sampling import (
    Density,
    ImportanceSample,
    compute_effective_size,
    draw_importance_sample,
    normalise_weights,
)
from bayes_links.numerics.mixture import (
    Mixture,
    Proposal,
    ProposalStructure,
    fit_mixture,
    resample_points,
)

ROUND_SIZE, MIN_EFFECTIVE_SIZE, TARGET_EFFECTIVE_SIZE, MAX_ROUNDS = 2000, 200, 6000, 14
SCORES, MIN_SLOPE = np.array([-2.3, -1.6, -0.8, 0.0, 0.8, 1.6, 2.3]), 0.01
"""The second keeps tied quantiles apart."""
EM_STEPS = 50
"""Enough for components to settle along a thin ridge."""
MAX_FITTED_POINTS = 32_000
CLIPPED_COUNT = 10
"""This many of a round's largest weights are lowered to the next, so that none
decides a fit."""
TAIL_ALLOWANCE = 3.0
"""A round is too small to meet the rare large weights, and overstates the efficiency by this."""


@dataclass(frozen=True)
class BlockMixture:
    """Each coordinate is mapped to its normal score. Each block's residuals, from its regression
    on the earlier blocks, then have their own mixture."""

    quantiles: np.ndarray
    """(coordinate, score). The map is linear between them, and beyond them."""
    to_residuals: np.ndarray
    """Its determinant is 1 or -1."""
    parts: tuple[Mixture, ...]

    @classmethod
    def from_points(
        cls,
        points: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
        blocks: Sequence[Sequence[int]],
    ) -> Self:
        points, weights = resample_points(points, weights, MAX_FITTED_POINTS, rng)
        quantiles = np.quantile(
            points, ndtr(SCORES), axis=0, weights=weights, method="inverted_cdf"
        ).T
        quantiles += MIN_SLOPE * SCORES * points.std(axis=0)[:, None]
        scores = _map_columns(points, quantiles, SCORES + 0 * quantiles)[0]
        covariance, earlier, rows = np.cov(scores.T, aweights=weights), list[int](), []
        for block in blocks:
            rows.append(np.eye(len(covariance))[list(block)])
            rows[-1][:, earlier] = -np.linalg.solve(
                covariance[np.ix_(earlier, earlier)], covariance[np.ix_(earlier, block)]
            ).T
            earlier += block
        return cls(
            quantiles,
            np.vstack(rows),
            tuple(fit_mixture(scores @ row.T, weights, rng, EM_STEPS) for row in rows),
        )

    def add_defensive_components(self, structure: ProposalStructure) -> Self:
        return replace(self, parts=tuple(part.add_defensive_components() for part in self.parts))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        scores = (
            np.hstack([part.draw(count, rng) for part in self.parts])
            @ np.linalg.inv(self.to_residuals).T
        )
        return _map_columns(scores, SCORES + 0 * self.quantiles, self.quantiles)[0]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores, log_jacobian = _map_columns(points, self.quantiles, SCORES + 0 * self.quantiles)
        ends = np.cumsum([part.locations.shape[1] for part in self.parts[:-1]])
        residuals = np.hsplit(scores @ self.to_residuals.T, ends)
        return sum(
            (part.log_density(x) for part, x in zip(self.parts, residuals, strict=True)),
            log_jacobian,
        )


def _map_columns(
    points: np.ndarray, knots: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By a piecewise linear function for each, and the log Jacobian of the map."""
    mapped, log_jacobian = np.empty(points.shape, order="F"), np.zeros(len(points))
    for j, slopes in enumerate(np.diff(values) / np.diff(knots)):
        column = np.ascontiguousarray(points[:, j])
        segment = (column > knots[j, 1:-1, None]).sum(axis=0, dtype=np.int8).astype(int)
        mapped[:, j] = values[j][segment] + slopes[segment] * (column - knots[j][segment])
        log_jacobian += np.log(slopes)[segment]
    return mapped, log_jacobian


def adapt_blocks(
    density: Density, proposal: Proposal, rng: np.random.Generator, structure: ProposalStructure
) -> tuple[BlockMixture, float]:
    """A better proposal, and the share of its draws that is effective. The rounds grow as it
    improves."""
    count, history = ROUND_SIZE, list[tuple[np.ndarray, np.ndarray]]()
    for _ in range(MAX_ROUNDS):
        sample = draw_importance_sample(density, proposal, count, rng, structure)
        weights, is_tempered = _stabilise_weights(sample)
        history = [*history[-1:], (sample.points, weights / np.sum(weights**2))]
        points, pooled = map(np.concatenate, zip(*history, strict=True))
        proposal = fitted = BlockMixture.from_points(points, pooled, rng, structure.blocks)
        efficiency = 1 / np.sum(weights**2) / count
        if pooled.sum() > TARGET_EFFECTIVE_SIZE:
            break
        count = count if is_tempered else min(2 * count, 8 * ROUND_SIZE)
    return fitted, efficiency / TAIL_ALLOWANCE


def refit_blocks(
    sample: ImportanceSample, rng: np.random.Generator, structure: ProposalStructure
) -> BlockMixture:
    return BlockMixture.from_points(
        sample.points, _stabilise_weights(sample)[0], rng, structure.blocks
    )


def _stabilise_weights(sample: ImportanceSample) -> tuple[np.ndarray, bool]:
    """Weights for fitting, and whether they had to be tempered besides being clipped."""
    log_weights, power = (
        np.minimum(sample.log_weights, np.sort(sample.log_weights)[-CLIPPED_COUNT]),
        1.0,
    )
    while power > 1e-6 and compute_effective_size(power * log_weights) < MIN_EFFECTIVE_SIZE:
        power *= 0.8
    return normalise_weights(power * log_weights), power < 1
