"""A mixture of multivariate t distributions as a proposal, and its fit to weighted points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.stable import log_sum_exp

DEFENSIVE_SHARE, DEFENSIVE_DEGREES, DEFENSIVE_WIDTH = 0.07, 3.0, 1.8
"""Of the wide component. Its tails are heavier than any prior's, which bounds the weights, and its
share costs little efficiency."""
FUNNEL_SHARE, FUNNEL_DEGREES, FUNNEL_SHIFT, MIN_FUNNEL_SD = 0.15, 5.0, 1.2, 0.15
"""Of the components shifted towards an SD of 0. A log SD that is known better than the last number
has no such tail."""
MAX_COMPONENTS = 8
"""The proposal's density costs this many times one component's, for every draw."""
MIN_LOG_RESPONSIBILITY = -30.0
"""Keeps each component's weight positive, and single precision clear of subnormal numbers."""


@dataclass(frozen=True)
class ProposalStructure:
    """What a model knows of its posterior's shape."""

    extend: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | float]] = lambda z: (z, 0.0)
    """Draws further coordinates given the mixture's: the longer points, and their log density."""
    sds: Sequence[int] = ()
    """The coordinates that are logs of SDs. Each has a long tail towards an SD of 0, where the
    `unconstrained_indices` coordinates are no longer constrained by the data."""
    unconstrained_indices: Sequence[int] = ()
    blocks: Sequence[Sequence[int]] = ()
    """If given, a partition of the coordinates into sets whose dependence is almost linear."""


NO_STRUCTURE = ProposalStructure()


class Proposal(Protocol):
    def add_defensive_components(self, structure: ProposalStructure) -> "Proposal": ...

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def log_density(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray
    locations: np.ndarray
    cholesky_factors: np.ndarray
    """The Cholesky factor of each component's scale matrix."""
    degrees_of_freedom: np.ndarray

    @classmethod
    def from_scales(
        cls, component_weights: np.ndarray, locations: np.ndarray, scales: np.ndarray
    ) -> "Mixture":
        size = locations.shape[1]
        cholesky_factors = np.linalg.cholesky(
            scales * (1 + 1e-10 * np.eye(size)) + 1e-30 * np.eye(size)
        )
        return cls(
            component_weights / component_weights.sum(),
            locations,
            cholesky_factors,
            np.full(len(component_weights), 6.0 + 2 * size),
        )

    @property
    def overall_scale(self) -> np.ndarray:
        """The mean of the components' scale matrices, plus the covariance of their locations."""
        offsets = self.locations - self.weights @ self.locations
        scales = self.cholesky_factors @ self.cholesky_factors.mT
        return np.tensordot(self.weights, scales + offsets[:, :, None] * offsets[:, None, :], 1)

    def add_defensive_components(self, structure: ProposalStructure = NO_STRUCTURE) -> "Mixture":
        """With a wide component, and one down the funnel of each SD that may be near 0."""
        centre, scale = self.weights @ self.locations, self.overall_scale
        axes = np.eye(len(centre))
        wide = Mixture.from_scales(np.ones(1), centre[None], DEFENSIVE_WIDTH**2 * scale[None])
        mixture = self.combine(wide, DEFENSIVE_SHARE, DEFENSIVE_DEGREES)
        if not (sds := [j for j in structure.sds if scale[j, j] > MIN_FUNNEL_SD**2]):
            return mixture
        spreads = axes[sds] + 0.7 * axes[list(structure.unconstrained_indices)].sum(axis=0)
        scales = 1.5 * scale + spreads[:, None] * axes
        funnels = Mixture.from_scales(np.ones(len(sds)), centre - FUNNEL_SHIFT * axes[sds], scales)
        return mixture.combine(funnels, FUNNEL_SHARE, FUNNEL_DEGREES)

    def combine(self, other: "Mixture", share: float, degrees_of_freedom: float) -> "Mixture":
        """With the components of `other`, which take `share` of the weight."""
        return Mixture(
            np.r_[self.weights * (1 - share), other.weights * share],
            np.r_[self.locations, other.locations],
            np.r_[self.cholesky_factors, other.cholesky_factors],
            np.r_[self.degrees_of_freedom, np.full(len(other.weights), degrees_of_freedom)],
        )

    def select_marginal(self, size: int) -> "Mixture":
        """Of the first coordinates."""
        return replace(
            self,
            locations=self.locations[:, :size],
            cholesky_factors=self.cholesky_factors[:, :size, :size],
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        parts = []
        for k, n in enumerate(rng.multinomial(count, self.weights)):
            normal = self.cholesky_factors[k] @ rng.standard_normal((self.locations.shape[1], n))
            stretch = np.sqrt(
                self.degrees_of_freedom[k] / rng.chisquare(self.degrees_of_freedom[k], n)
            )
            parts.append(self.locations[k][:, None] + normal * stretch)
        return np.take(np.hstack(parts), rng.permutation(count), axis=1).T

    @property
    def log_scales(self) -> np.ndarray:
        """The log of each component's weight over the determinant of its Cholesky factor."""
        diagonals = np.diagonal(self.cholesky_factors, axis1=1, axis2=2)
        return np.log(self.weights) - np.log(diagonals).sum(axis=1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        size, degrees = points.shape[1], self.degrees_of_freedom[:, None]
        inverse, exponent = np.linalg.inv(self.cholesky_factors), (degrees + size) / 2
        constant = gammaln(exponent) - gammaln(degrees / 2) - size / 2 * np.log(np.pi * degrees)
        constant += self.log_scales[:, None]

        def evaluate(part: slice) -> np.ndarray:
            whitened = inverse @ (np.ascontiguousarray(points[part].T) - self.locations[:, :, None])
            distance = np.einsum("kdn,kdn->kn", whitened, whitened)
            return log_sum_exp(constant - exponent * np.log(1 + distance / degrees), axis=0)

        return np.concatenate(list(map(evaluate, split_into_slices(len(points), 2048))))


def resample_points(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` distinct points, and their weights. Systematic resampling keeps every point
    with a large weight, and drops most of those with a negligible one."""
    positions = (np.arange(count) + rng.random()) / (count + 1e-6)
    chosen = np.searchsorted(np.cumsum(weights / weights.sum()), positions)
    chosen, copies = np.unique(np.minimum(chosen, len(points) - 1), return_counts=True)
    return points[chosen], copies / count


def match_moments(points: np.ndarray, weights: np.ndarray) -> Mixture:
    centre = weights @ points
    offsets = points - centre
    return Mixture.from_scales(np.ones(1), centre[None], ((offsets.T * weights) @ offsets)[None])


def fit_mixture(
    points: np.ndarray, weights: np.ndarray, rng: np.random.Generator, steps: int = 12
) -> Mixture:
    """Weighted EM, with as many components as the effective size can support."""
    size, effective_size = points.shape[1], weights.sum() ** 2 / np.sum(weights**2)
    component_count = int(np.clip(effective_size // (5 * size * (size + 3)), 1, MAX_COMPONENTS))
    points, weights = resample_points(
        points, weights, int(min(3 * effective_size, 1000 * size)), rng
    )
    start_indices = rng.choice(len(points), component_count, replace=False, p=weights)
    overall = match_moments(points, weights)
    if component_count == 1:
        return overall
    centre, factor = overall.locations[0], overall.cholesky_factors[0]
    whitened = solve_triangular(factor, (points - centre).T, lower=True, check_finite=False)
    fitted = _run_em(whitened, weights, start_indices, steps, 1 / effective_size)
    # Small components lie in the tails, where too few draws give the largest weights.
    component_weights = fitted.weights**0.8
    return Mixture(
        component_weights / component_weights.sum(),
        centre + fitted.locations @ factor.T,
        factor @ fitted.cholesky_factors,
        fitted.degrees_of_freedom,
    )


def _run_em(
    whitened: np.ndarray,
    weights: np.ndarray,
    start_indices: np.ndarray,
    steps: int,
    prior_weight: float,
) -> Mixture:
    """For (coordinate, point) with the identity as covariance. That covariance, with
    `prior_weight`, stops a component from collapsing.

    Both the distances and the moments are linear in the monomials of degree 2 or less, so each
    half of a step is one matrix product.
    """
    size, component_count = len(whitened), len(start_indices)
    rows, columns = np.triu_indices(size + 1)
    augmented, identity = np.vstack([whitened, np.ones(len(weights))]), np.eye(size)
    monomials = augmented[rows] * augmented[columns]
    moments = np.empty((component_count, size + 1, size + 1))
    mixture = Mixture.from_scales(
        np.ones(component_count),
        whitened.T[start_indices],
        np.tile(identity, (component_count, 1, 1)),
    )
    degrees = float(mixture.degrees_of_freedom[0])
    for _ in range(steps):
        inverse = np.linalg.inv(mixture.cholesky_factors)
        affine = np.concatenate([inverse, -inverse @ mixture.locations[..., None]], axis=2)
        coefficients = (affine.mT @ affine)[:, rows, columns] * (2 - (rows == columns)) / degrees
        coefficients[:, -1] += 1
        # Single precision changes only which proposal is fitted, and not its density.
        terms = -(degrees + size) / 2 * np.log(coefficients @ monomials, dtype=np.float32)
        terms += np.float32(mixture.log_scales[:, None])
        terms = np.exp(np.maximum(terms - terms.max(axis=0), MIN_LOG_RESPONSIBILITY))
        responsibilities = terms * (weights / terms.sum(axis=0))
        moments[:, rows, columns] = moments[:, columns, rows] = responsibilities @ monomials.T
        totals, sums = moments[:, -1, -1], moments[:, -1, :-1]
        locations = sums / totals[:, None]
        scatter = moments[:, :-1, :-1] - sums[:, None] * locations[..., None]
        scales = (scatter + prior_weight * identity) / (totals + prior_weight)[:, None, None]
        mixture = Mixture.from_scales(totals, locations, scales)
    return mixture
