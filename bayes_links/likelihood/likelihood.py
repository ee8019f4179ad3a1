"""The one likelihood that both engines use: a response, inside an integrator if there are
groups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_links.arrays import ignore_float_errors, namespace, numpy_ops
from bayes_links.arrays.aliases import Array
from bayes_links.errors import FormulaError
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.laplace import LaplaceSystem
from bayes_links.likelihood.effects.linear_mixed import LinearMixedSystem
from bayes_links.likelihood.effects.log_odds_grid import MIN_POINT_COUNT
from bayes_links.likelihood.effects.rule_selection import select_reference_rule, select_rule
from bayes_links.likelihood.effects.rules import EXACT_RULE
from bayes_links.likelihood.layout import ParameterLayout
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.responses.base import Geometry, Response
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.messages import FROM_FIT
from bayes_links.numerics.blocks import (
    BLOCK_SIZE,
    evaluate_in_tiles,
    split_into_slices,
)
from bayes_links.numerics.differences import build_central_stencil
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.quadrature import QuadratureRule
from bayes_links.numerics.stable import make_positive, zero_nonfinite

SCORE_STEP = 1e-4
"""Of the differences that give a score. It stays well above the noise of a quadrature."""
RIDGE_FRACTION = 0.1
"""This fraction of each second derivative is added to the information that guides a search, if
there are no more distinct groups than parameters."""


@dataclass(frozen=True, eq=False)
class Likelihood[R: Response]:
    response: R
    integrator: GroupIntegrator | None = None
    merged_partition: Partition | None = None
    """For cross-validating independent rows by group, or groups by row."""
    laplace: LaplaceSystem | None = None
    """If given, it integrates the outer groups' effects too, and the points do not hold them."""

    @cached_property
    def layout(self) -> ParameterLayout:
        return (
            replace(self.response.layout, latent_count=0) if self.laplace else self.response.layout
        )

    @property
    def rule(self) -> QuadratureRule | None:
        """How the groups' effects are integrated out."""
        rule = self.integrator.rule if self.integrator else None
        return QuadratureRule(1, "laplace") if self.laplace and rule != EXACT_RULE else rule

    @property
    def geometry(self) -> Geometry:
        return self.response.geometry

    @property
    def partition(self) -> Partition:
        return self.merged_partition or (self.integrator or self.response).partition

    @property
    def counts(self) -> np.ndarray:
        """The data, as `compute_score` takes them."""
        return self.integrator.partition.multiplicity if self.integrator else self.response.counts

    @cached_property
    def binomial(self) -> Binomial | None:
        """The response, if its rows are independent and binomial. They then pool by pattern."""
        return (
            self.response if isinstance(self.response, Binomial) and not self.integrator else None
        )

    @cached_property
    def linear_system(self) -> LinearMixedSystem | None:
        return LinearMixedSystem.from_integrator(self.integrator) if self.integrator else None

    def find_linear_system(self, counts: np.ndarray) -> LinearMixedSystem | None:
        """If that gives this likelihood: all effects are integrated out, and no group is
        omitted."""
        if self.rule != EXACT_RULE or self.layout.latent_count:
            return None
        is_whole = np.array_equal(counts, self.require_integrator().partition.multiplicity)
        return self.linear_system if is_whole else None

    @property
    def constant(self) -> float:
        """What `compute_score` and `compute_loglik` leave out of the log-likelihood."""
        return self.binomial.constant if self.binomial else 0.0

    @property
    def depth(self) -> int:
        """About how many evaluations of the link one cell takes."""
        return (self.integrator or self.response).depth

    @property
    def cost(self) -> int:
        if self.laplace:  # Its points cannot be batched, which makes even small data costly.
            return max(30 * self.laplace.slot_count, 10_000)
        return self.counts.shape[-1] * self.depth

    @property
    def precision(self) -> float:
        """The smallest gain in log-likelihood that a search can resolve."""
        if integrator := self.integrator:
            # Where a slope's SD is near 0, the likelihood is nearly constant in its correlation.
            is_smooth = integrator.rule == EXACT_RULE or (
                integrator.rule.kind == "hermite" and len(integrator.effects.inner) == 1
            )
            return 1e-9 if is_smooth and not self.laplace else 1e-7
        return 1e-10 if self.depth == 1 else 1e-8

    def compute_counts_without(self, cell: int | np.integer) -> np.ndarray:
        """The `counts` of the data less one unit of a cell."""
        multiplicity = (self.integrator or self.response).partition.multiplicity.copy()
        if self.partition.contents is None:
            multiplicity[cell] -= 1
        else:
            multiplicity -= self.partition.contents[[cell]].toarray()[0]
        return self.binomial.compute_counts(multiplicity) if self.binomial else multiplicity

    def compute_pointwise_loglik(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """(point, cell): the log-likelihood of one unit of each cell, constants included."""
        if self.partition.contents is None:
            return self._evaluate_draws(points, cells)
        contents = self.partition.contents[cells]
        used = np.unique(contents.indices)
        return (contents[:, used] @ self._evaluate_cells(points, used).T).T

    def compute_loglik(self, points: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Of each point, less the `constant`."""
        counts = self.counts if counts is None else counts
        if (
            not self.integrator
            and (loglik := self.response.compute_loglik(points, counts)) is not None
        ):
            return loglik
        if self.laplace:
            return np.array([self.laplace.compute_loglik(point, counts) for point in points])
        present = np.flatnonzero(counts)
        parts = split_into_slices(len(points), max(64 * BLOCK_SIZE // len(present), 64))
        return np.concatenate(
            [self._evaluate_draws(points[p], present) @ counts[present] for p in parts]
        )

    def build_loglik_graph(self, point: Array, counts: Array) -> Array:
        """`compute_loglik` for one point and `counts`, which are tensors."""
        if self.binomial:
            return self.binomial.compute_point_loglik(point, counts)
        source = self.integrator or self.response
        terms = source.compute_cell_loglik(point, np.arange(self.counts.shape[-1]))
        return namespace(terms).times(counts, terms).sum()

    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring:
        """For points (batch, coordinate). `counts` may have that batch axis too.

        Unless the response has a faster way, by differences of the cells and their outer product.
        """
        if not self.integrator and (scoring := self.response.compute_score(points, counts)):
            return scoring
        if system := self.find_linear_system(counts):
            value, score, information = system.compute_score(points)
            return value, score, make_positive(information)
        if self.laplace:
            each = np.broadcast_to(counts, (len(points), counts.shape[-1]))
            value, score, information = map(
                np.array,
                zip(*map(self.laplace.compute_score, points, each, strict=True), strict=True),
            )
            return value, score, information
        size = points.shape[-1]
        moved = np.clip(build_central_stencil(points, SCORE_STEP), *self.layout.domain)
        steps = (moved[0] - moved[1]).sum(axis=-1, keepdims=True)
        stencil = np.concatenate([points[None], *moved])
        value, score = np.zeros(len(points)), np.zeros(points.shape)
        information, cells = np.zeros((*points.shape, size)), np.arange(counts.shape[-1])
        for part in split_into_slices(len(cells), 2**21 // (len(stencil) * len(points))):
            terms = self._evaluate_cells(stencil.reshape(-1, size), cells[part])
            terms, count = terms.reshape(*stencil.shape[:2], -1), counts[..., None, part]
            with ignore_float_errors():
                slopes = zero_nonfinite((terms[1 : size + 1] - terms[size + 1 :]) / steps).swapaxes(
                    0, 1
                )
                value += numpy_ops.times(counts[..., part], terms[0]).sum(axis=-1)
                score += (slopes * count).sum(axis=-1)
                information += (slopes * count) @ slopes.mT
                if self.integrator and len(cells) <= size:  # The outer product is then singular.
                    differences = terms[1 : size + 1] + terms[size + 1 :] - 2 * terms[0]
                    curvatures = (zero_nonfinite(differences).swapaxes(0, 1) * count).sum(axis=-1)
                    ridge = RIDGE_FRACTION * np.abs(curvatures) / SCORE_STEP**2
                    is_central = np.isclose(steps[..., 0].T, 2 * SCORE_STEP)
                    information += (ridge * is_central)[..., None] * np.eye(size)
        return value, score, information

    def complete_points(self, points: np.ndarray) -> np.ndarray:
        """With the outer groups' effects, which under `laplace` are their conditional modes."""
        if not (self.laplace and self.laplace.outer_count):
            return points
        own = points[..., : len(self.layout.names)]
        return np.concatenate(
            [own, np.apply_along_axis(self.laplace.find_outer_modes, -1, own)], axis=-1
        )

    def _evaluate_draws(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """`_evaluate_cells`, for points that are not to be differenced."""
        if (
            not self.integrator
            and (found := self.response.approximate_cell_loglik(points, cells)) is not None
        ):
            return found
        if len(points) >= MIN_POINT_COUNT and self.integrator and (grid := self.integrator.grid):
            return self.integrator.evaluate_on_grid(grid, points, cells)
        return self._evaluate_cells(points, cells)

    def _evaluate_cells(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        if self.integrator:
            return self.integrator.evaluate_by_rule(self.complete_points(points), cells)
        return evaluate_in_tiles(self.response.compute_cell_loglik, points, cells, self.depth)

    def simulate(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New outcomes for each point: of new innermost groups, inside the same outer ones if the
        points hold their effects, and otherwise inside new ones."""
        if not (integrator := self.integrator):
            return self.response.draw_outcomes(points, rng)
        shape = len(integrator.effects.inner), len(points), len(integrator.partition.cell)
        if self.laplace:
            points = np.c_[points, rng.standard_normal((len(points), self.laplace.outer_count))]
        row = self.response.partition.expansion
        shift = integrator.compute_shift(points, row, list(rng.standard_normal(shape)))
        return self.response.draw_outcomes(points, rng, shift)

    @property
    def needs_laplace(self) -> bool:
        """Whether no quadrature can give the marginal likelihood of all the data quickly."""
        if not (integrator := self.integrator):
            return False
        return bool(integrator.effects.outer) or (
            len(integrator.effects.inner) > 2 and integrator.rule != EXACT_RULE
        )

    def with_laplace(self) -> Self:
        if self.geometry.bounded:
            raise FormulaError(
                t"Laplace's approximation fails at the end of a link's support. Choose a link with "
                t"unbounded support, or use the posterior {FROM_FIT}."
            )
        return replace(self, laplace=LaplaceSystem(self.require_integrator()))

    def with_rule(self, rule: QuadratureRule) -> Self:
        return replace(self, integrator=replace(self.require_integrator(), rule=rule))

    def select_quadrature(
        self,
        points: np.ndarray,
        max_error: float,
        *,
        rough: bool = False,
        keep_current: bool = False,
    ) -> Self:
        """With any numerical integral accurate to `max_error` at these points. With
        `keep_current`, a rule that is accurate is not exchanged for a cheaper one."""
        if not self.integrator or self.integrator.rule == EXACT_RULE:
            return self

        def compute_loglik(integrator: GroupIntegrator, points: np.ndarray) -> np.ndarray:
            return replace(self, integrator=integrator).compute_loglik(points)

        reference = self.with_rule(select_reference_rule(self.integrator, len(points)))
        if len(points) > 1 and (grid := self.integrator.grid):
            present = np.flatnonzero(self.counts)
            cells = reference.require_integrator().evaluate_on_grid(grid, points, present)
            exact = cells @ self.counts[present]
        else:
            exact = reference.compute_loglik(points)
        selected = select_rule(
            self.integrator,
            compute_loglik,
            points,
            exact,
            max_error,
            rough=rough,
            keep_current=keep_current,
        )
        return self if selected is self.integrator else replace(self, integrator=selected)

    def require_integrator(self) -> GroupIntegrator:
        if not self.integrator:
            raise FormulaError(
                "This needs a random effect in a formula, such as (1 | litter). In a beta-binomial "
                "model, `rho` is the correlation between litter mates."
            )
        return self.integrator

    def require_binomial(self, purpose: str) -> Binomial:
        if not self.binomial:
            raise FormulaError(f"{purpose} needs a binomial model without litters.")
        return self.binomial
