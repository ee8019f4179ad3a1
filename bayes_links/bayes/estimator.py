"""The frozen record of a posterior sample."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import ndtri

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.draws import EXTERNAL_SAMPLER, PRIOR_SAMPLER, Draws
from bayes_links.bayes.pooling import summarise_posterior
from bayes_links.bayes.refit import sample_without_units
from bayes_links.errors import FormulaError
from bayes_links.estimator import Function, Quantity, Summary
from bayes_links.numerics.blocks import BLOCK_SIZE, map_in_threads, split_into_slices
from bayes_links.numerics.effect_draws import draw_effects
from bayes_links.specification.base import Specification

MAX_RHAT, MIN_TAIL_ESS = 1.01, 400
"""As Vehtari et al. (2021) advise."""


@dataclass(frozen=True, eq=False)
class PosteriorEstimator:
    specification: Specification
    draws: Draws
    seed: int
    points: np.ndarray
    weights: np.ndarray | None = None
    """Of the points, if they are an importance sample and not the chains in `draws`."""
    keeps_draws: bool = False
    engine: ClassVar[Literal["posterior"]] = "posterior"

    @classmethod
    def from_draws(cls, specification: Specification, draws: Draws, seed: int) -> Self:
        points = draws.priors.evaluate(draws.points.reshape(-1, draws.points.shape[-1]))[0]
        return cls(specification.with_priors(draws.priors), draws, seed, points)

    @cached_property
    def values(self) -> np.ndarray:
        """The reported parameters, as (chain, draw, parameter)."""
        values = self.specification.likelihood.response.to_reported_scale(self.points)
        return values.reshape(*self.draws.points.shape[:2], -1)

    @cached_property
    @ignore_float_errors()
    def diagnostics(self) -> pd.DataFrame:
        chains = np.moveaxis(self.values, -1, 0)
        columns = {
            "r_hat": array_stats.rhat(chains) if chains.shape[1] > 1 else np.nan,
            "ess_bulk": array_stats.ess(chains),
            "ess_tail": array_stats.ess(chains, method="tail", prob=(0.05, 0.95)),
        }
        return pd.DataFrame(columns, index=self.specification.likelihood.layout.names)

    def diagnose_chains(self, min_ess: int) -> str:
        table = self.diagnostics
        for column, failing in (
            ("r_hat", ~(table["r_hat"] <= MAX_RHAT)),
            ("ess_bulk", ~(table["ess_bulk"] >= min_ess)),
            ("ess_tail", ~(table["ess_tail"] >= MIN_TAIL_ESS)),
        ):
            if failing.any():
                return (
                    f"{column} of {failing.idxmax()} is {table.loc[failing.idxmax(), column]:.4g}"
                )
        return ""

    @property
    def is_prior(self) -> bool:
        return self.draws.sampler == PRIOR_SAMPLER

    @cached_property
    def sampling_note(self) -> str:
        if self.draws.sampler != EXTERNAL_SAMPLER:  # The library's own draws have passed.
            return ""
        divergences = self.draws.stats["diverging"].sum()
        problem = self.diagnose_chains(MIN_TAIL_ESS) or f"{divergences} divergences" * bool(
            divergences
        )
        return (
            problem and f"the draws fail a convergence check ({problem}), so results are unreliable"
        )

    @cached_property
    def best_point(self) -> np.ndarray:
        # The mean is near the mode in many dimensions, and some draw is in few.
        points = np.r_[self.points.mean(axis=0)[None], self.points[:: len(self.points) // 200 + 1]]
        return points[np.nanargmax(self.specification.likelihood.compute_loglik(points))]

    @ignore_float_errors()
    def summarise_quantity(
        self, quantity: Quantity, level: float, method: str | None = None
    ) -> Summary:
        if method is not None:
            raise FormulaError("One posterior has one kind of limits. Leave out method=.")
        return summarise_posterior(self, quantity, level, self.draws.points.shape[:2])

    def compute_variances(self, known_mask: np.ndarray, f: Function) -> np.ndarray:
        """The second is the mean conditional variance, from a cubic regression on the known."""
        ranks = self.points[:, np.flatnonzero(known_mask)].argsort(axis=0).argsort(axis=0)
        scores = np.column_stack([np.ones(len(ranks)), ndtri((ranks + 0.5) / len(ranks))])
        monomials = combinations_with_replacement(range(scores.shape[1]), 3)
        basis = np.linalg.qr(np.column_stack([scores[:, own].prod(axis=1) for own in monomials])).Q
        values = f(self.points)
        return np.array([values.var(axis=0), (values - basis @ (basis.T @ values)).var(axis=0)])

    def draw_standard_effects(self, indices: np.ndarray) -> np.ndarray:
        """For each point, one draw of these innermost groups' standard normal effects, as (effect,
        point, group). Each group has its own random stream, so that all calls agree."""
        integrator, points = self.specification.likelihood.require_integrator(), self.points
        parts = split_into_slices(len(points), BLOCK_SIZE // integrator.depth)

        @ignore_float_errors()
        def draw(index: int) -> np.ndarray:
            rng, cells = (
                np.random.default_rng([self.seed, 3, index]),
                integrator.partition.cell[[index]],
            )
            if self.is_prior:
                return rng.standard_normal((len(integrator.effects.inner), len(points), 1))
            integrands = (integrator.build_integrand(points[part], cells) for part in parts)
            return np.concatenate([draw_effects(f, rng) for f in integrands], axis=1)

        return np.concatenate(list(map_in_threads(draw, indices.tolist())), axis=2)

    def condition_on_groups(self, indices: np.ndarray) -> tuple[Self, Function]:
        """Each point gains one draw of the effects."""
        integrator, start = self.specification.likelihood.require_integrator(), self.points.shape[1]
        effects = integrator.scale_effects(self.points, self.draw_standard_effects(indices))
        points = np.hstack([self.points, effects.reshape(len(effects), -1)])

        def get_effects(x: np.ndarray) -> np.ndarray:
            return x[..., start : points.shape[1]].reshape(*x.shape[:-1], len(indices), -1)

        return replace(self, points=points), get_effects

    def drop_units(self, cells: Iterable[int]) -> Iterator[Self]:
        draws, rng = self.draws, np.random.default_rng([self.seed, 4])
        samples = sample_without_units(draws.priors, draws.proposal, np.fromiter(cells, int), rng)
        return (replace(self, points=points, weights=weights) for points, weights in samples)
