"""A proposal that improves from one run of importance sampling to the next."""

from typing import Protocol, cast

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.numerics.block_mixtures import ROUND_SIZE, BlockMixture, adapt_blocks, refit_blocks
from bayes_links.numerics.differences import compute_hessian
from bayes_links.numerics.importance_sampling import (
    Density,
    ImportanceSample,
    adapt_mixture,
    draw_candidates,
    draw_importance_sample,
    refit_mixture,
    weigh_points,
)
from bayes_links.numerics.mixture import NO_STRUCTURE, Mixture, ProposalStructure, fit_mixture
from bayes_links.numerics.stable import zero_nonfinite

OUTLIERS_PER_RUN, LOCAL_SHARE, LOCAL_DEGREES_OF_FREEDOM = 4, 0.25, 4.0
"""The points with the largest weights in a failed run each get a component in all later runs. EM
would fit no narrow component to so few points, and an adaptation's small samples miss them."""
MAX_RELATIVE_CURVATURE = 1e8
"""Keeps a component's scale matrix positive definite beside a boundary of the support."""


def fit_local_components(density: Density, points: np.ndarray, mixture: Mixture) -> Mixture:
    """One at each point, with the density's curvature there, but no wider than `mixture`."""

    def evaluate(z: np.ndarray) -> np.ndarray:
        return density(z.reshape(-1, z.shape[-1])).reshape(z.shape[:-1])

    with ignore_float_errors():
        hessians = compute_hessian(evaluate, points, 0.01, np.array(-np.inf), np.array(np.inf))[2]
        factor = np.linalg.cholesky(mixture.overall_scale)
        curvatures, axes = np.linalg.eigh(zero_nonfinite(factor.T @ hessians @ factor))
    roots = (
        factor @ axes / np.sqrt(np.clip(np.abs(curvatures), 1.0, MAX_RELATIVE_CURVATURE))[:, None]
    )
    return Mixture.from_scales(np.ones(len(points)), points, roots @ roots.mT)


class AdaptiveProposal:
    """A mixture, or one by blocks if the structure has them, which each failed run improves."""

    def __init__(
        self,
        density: Density,
        mixture: Mixture,
        rng: np.random.Generator,
        structure: ProposalStructure,
        coarse_density: Density | None = None,
    ) -> None:
        """`coarse_density` is a cheaper approximation, for the mixture's first adaptation."""
        self._density, self._rng, self._structure = density, rng, structure
        self._coarse_density = coarse_density or density
        self.mixture, self._blocks, self._efficiency = mixture, cast(BlockMixture | None, None), 0.0
        self._outliers = mixture.locations[:0]

    def adapt(self, sample_size_multiplier: int) -> float:
        """Returns the share of its draws that is effective. `mixture` then approximates it."""
        rng = self._rng
        if not self._structure.blocks:
            density = self._coarse_density if sample_size_multiplier == 1 else self._density
            self.mixture, self._efficiency = adapt_mixture(
                density, self.mixture, rng, sample_size_multiplier, self._structure
            )
            if len(self._outliers):
                local = fit_local_components(self._density, self._outliers, self.mixture)
                self.mixture = self.mixture.combine(local, LOCAL_SHARE, LOCAL_DEGREES_OF_FREEDOM)
        elif not self._blocks:
            self._blocks, self._efficiency = adapt_blocks(
                self._density, self.mixture, rng, self._structure
            )
            self.mixture = fit_mixture(self._blocks.draw(ROUND_SIZE, rng), np.ones(ROUND_SIZE), rng)
        return self._efficiency

    def draw_sample(self, count: int) -> ImportanceSample:
        return draw_importance_sample(
            self._density, self._blocks or self.mixture, count, self._rng, self._structure
        )

    def refit(self, sample: ImportanceSample) -> None:
        if self._blocks:
            self._blocks = refit_blocks(sample, self._rng, self._structure)
        else:
            self.mixture = refit_mixture(self.mixture, sample, self._rng)
            if sample.points.shape[1] == self._outliers.shape[1]:  # No outer effects.
                largest = sample.points[np.argsort(sample.log_weights)[-OUTLIERS_PER_RUN:]]
                self._outliers = np.r_[self._outliers, largest]


class Reparameterisation(Protocol):
    def decode(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The density's own coordinates, and the log of the Jacobian determinant."""

    def encode(self, z: np.ndarray) -> np.ndarray: ...


class ReparameterisedProposal:
    """An `AdaptiveProposal` that adapts in other coordinates than those of its samples."""

    def __init__(
        self,
        density: Density,
        mixture: Mixture,
        rng: np.random.Generator,
        coordinates: Reparameterisation,
    ) -> None:
        self._density, self._rng, self._coordinates = density, rng, coordinates
        start = coordinates.encode(mixture.draw(500, rng))
        start = start[np.isfinite(start).all(axis=1)]
        self._inner = AdaptiveProposal(
            self._compute_inner_density,
            fit_mixture(start, np.ones(len(start)), rng, 4),
            rng,
            NO_STRUCTURE,
        )

    def _compute_inner_density(self, points: np.ndarray) -> np.ndarray:
        z, log_jacobian = self._coordinates.decode(points)
        return self._density(z) + log_jacobian

    def adapt(self, sample_size_multiplier: int) -> float:
        return self._inner.adapt(sample_size_multiplier)

    def draw_sample(self, count: int) -> ImportanceSample:
        points, log_proposal = draw_candidates(self._inner.mixture, count, self._rng, NO_STRUCTURE)
        z, log_jacobian = self._coordinates.decode(points)
        return weigh_points(self._density, z, log_proposal - log_jacobian)

    def refit(self, sample: ImportanceSample) -> None:
        is_used = np.isfinite(sample.log_weights)
        self._inner.refit(
            ImportanceSample(
                self._coordinates.encode(sample.points[is_used]),
                sample.log_density[is_used],
                sample.log_weights[is_used],
            )
        )
