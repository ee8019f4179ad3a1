"""Integrating the effects of the innermost groups out of the likelihood, whatever the response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from operator import mul
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayes_links.arrays import ignore_float_errors, namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import find_unique_rows, find_unique_sets
from bayes_links.design.design import Design
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.log_odds_grid import LogOddsGrid
from bayes_links.likelihood.effects.population import PopulationMean
from bayes_links.likelihood.effects.rules import (
    EXACT_RULE,
    FINEST_ORDERS,
    HERMITE_RULES,
    REFERENCE_SHARED_RULE,
    SHARED_RULES,
    SPLIT_RULES,
)
from bayes_links.likelihood.effects.shared_nodes import SharedNodes
from bayes_links.likelihood.effects.slots import Predictors, Slots, insert_batch_axes
from bayes_links.likelihood.effects.terms import GroupEffects
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.responses.measurements import PoissonResponse
from bayes_links.numerics.blocks import MIN_TILE_HEIGHT, evaluate_in_tiles
from bayes_links.numerics.quadrature import (
    Integrand,
    QuadratureRule,
    integrate,
)

MAX_KINKED_SLOTS = 12
"""With more slots, each kink is too slight to need a piece of the quadrature of its own."""
MIN_CELLS_PER_PATTERN = 3
"""From this many, cells save time by sharing the risks at their nodes."""
MAX_EFFECT = 40.0
"""In standard deviations. Stands for infinity, as the normal density underflows beyond it."""


@dataclass(frozen=True, eq=False)
class GroupIntegrator:
    """A unit is a group of the innermost term. The effects of outer groups stay in the points."""

    response: CurveResponse
    effects: GroupEffects
    partition: Partition
    slot_types: Slots
    """The distinct slots, as flat arrays."""
    contents: csr_array
    """(cell, slot type): what a group of each cell holds."""
    constants: np.ndarray
    """What the conditional likelihood leaves out, for each cell."""
    rule: QuadratureRule = EXACT_RULE
    rejected_rules: tuple[QuadratureRule, ...] = ()
    """The candidates that were inaccurate at some points. A maximum is biased towards its rule's
    error, so they are not tried again."""

    @classmethod
    def from_response(cls, response: CurveResponse, effects: GroupEffects) -> Self:
        design = response.design
        (inner, *outer), (slots, constants) = design.groups, response.pool_slots()
        row, outer_members = slots.row, (group.member[slots.row] for group in outer)
        slot_type, example = find_unique_rows(
            design.pattern[row],
            *slots.data,
            constants.round(9),
            *outer_members,
            *(key[row] for key in response.row_keys),
        )
        cell, contents = find_unique_sets(inner.member[row], slot_type)
        slot_types = Slots(row[example], tuple(values[example] for values in slots.data))
        partition, constants = Partition.from_groups(inner, cell), contents @ constants[example]
        integrator = cls(response, effects, partition, slot_types, contents, constants)
        return replace(integrator, rule=integrator._select_first_rule())

    def list_rules(self, *, rough: bool = False) -> list[QuadratureRule]:
        """The candidates. With `rough`, also those whose nodes do not follow the kinks of the
        integrand: a posterior needs only their values, where a maximum would need their slopes."""
        inner, shared = self.effects.inner, self.shared_nodes
        if self.response.is_gaussian:
            return [EXACT_RULE]
        if len(inner) > 2:
            orders = range(3, FINEST_ORDERS[len(inner)], 2)
            return [QuadratureRule(order, tolerance=0.01) for order in orders]
        shared_rules = shared.list_rules() if shared else []
        if inner.has_slopes:
            return HERMITE_RULES + shared_rules
        if rough:
            shared_rules = [r for r in shared_rules if r.order < REFERENCE_SHARED_RULE.order]
            return SPLIT_RULES + HERMITE_RULES + shared_rules
        shared_rules *= bool(shared and shared.has_constant_covariates)
        return SPLIT_RULES + HERMITE_RULES * (not self.response.geometry.bounded) + shared_rules

    def _select_first_rule(self) -> QuadratureRule:
        """One that is usually accurate, for a search that has no point yet at which to check it."""
        rules, is_unimodal = self.list_rules(), self.response.geometry.unimodal
        if self.response.is_gaussian or len(self.effects.inner) > 2:
            return rules[len(rules) > 2]
        if self.effects.inner.has_slopes:
            return HERMITE_RULES[1]
        has_small_groups = self.shared_nodes and self.shared_nodes.has_small_groups
        if (
            SHARED_RULES[2] in rules
            and has_small_groups
            and (not is_unimodal or len(self.response.design.patterns) < 20)
        ):
            return SHARED_RULES[2]
        return HERMITE_RULES[1] if is_unimodal else SPLIT_RULES[1]

    @cached_property
    def shared_nodes(self) -> SharedNodes | None:
        if self.effects.outer or not self.response.count_outcomes(self.slot_types.data):
            return None
        slots = self.select_slots(np.arange(len(self.constants)))
        return SharedNodes(self.response, self.effects.inner, slots)

    @property
    def depth(self) -> int:
        node_count = self.rule.count_nodes(len(self.effects.inner)) + (
            1 if self.rule == EXACT_RULE else 6
        )
        slot_count = self.contents.nnz / self.contents.shape[0]
        if isinstance(self.response, PoissonResponse) and not self.response.design.terms.slopes:
            return int((node_count + slot_count) / 2)  # A group's slots merge into one.
        if self.rule.kind == "uniform" and self.shared_nodes:
            return int(node_count * (1 + self.shared_nodes.evaluated_fraction * slot_count))
        return int(node_count * slot_count)

    @property
    def slot_count(self) -> int:
        """Of all groups, including those that share a cell."""
        return int(np.diff(self.contents.indptr)[self.partition.cell].sum())

    @property
    def population_curve(self) -> Curve:
        curve = self.response.curve
        return replace(curve, mean=PopulationMean(curve.link, self.effects))

    def find_present(self, counts: Array) -> Array:
        """Whether each innermost group is among the `counts` of its cell."""
        return counts[self.partition.cell] > self._rank_in_cell

    @cached_property
    def _rank_in_cell(self) -> np.ndarray:
        return pd.Series(self.partition.cell).groupby(self.partition.cell).cumcount().to_numpy()

    def select_slots(self, cells: np.ndarray) -> Slots:
        starts, sizes = self.contents.indptr[cells], np.diff(self.contents.indptr)[cells]
        slot = np.arange(sizes.max())[:, None]
        index, filled = self.contents.indices[starts + np.minimum(slot, sizes - 1)], slot < sizes
        data = tuple(values[index] * filled for values in self.slot_types.data)
        return Slots(self.slot_types.row[index], data)

    def with_design(self, design: Design) -> "GroupIntegrator":
        """For other rows, under the same parameters and a rule at least as fine."""
        other = self.from_response(self.response.with_design(design), self.effects)
        shared_rules = other.shared_nodes.list_rules() if other.shared_nodes else []
        if self.rule in shared_rules or not self.rule.has_shared_nodes:
            return replace(other, rule=self.rule)
        return replace(
            other, rule=(HERMITE_RULES if self.rule.kind == "uniform" else SPLIT_RULES)[3]
        )

    @property
    def has_few_patterns(self) -> bool:
        return len(self.constants) >= MIN_CELLS_PER_PATTERN * len(self.response.patterns)

    @property
    def has_shared_grid(self) -> bool:
        """Whether the `grid` serves many cells at once, so that `rule` takes little of the time."""
        return bool(self.grid and self.has_few_patterns)

    @cached_property
    def grid(self) -> LogOddsGrid | None:
        """For small binomial litters under a curve without asymptotes. Unless they share doses, it
        saves time only under a link with shapes."""
        response = self.response
        if not (
            isinstance(response, Binomial)
            and self.contents.nnz == len(self.constants)
            and not response.design.terms.slopes
            and (self.has_few_patterns or response.curve.link.free)
            and (shared := self.shared_nodes)
            and shared.has_small_groups
            and not (response.curve.asymptotes or response.patterns.control.any())
        ):
            return None
        slots = shared.slots
        return LogOddsGrid(
            response,
            self.effects.inner.sds[0],
            response.design.pattern[slots.row[0]],
            slots.data[0][0],
            slots.data[1][0],
        )

    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        predictors = partial(self._compute_predictors, points)
        return self.integrate(predictors, self.select_slots(cells)) + self.constants[cells]

    def _compute_predictors(self, points: Array, row: np.ndarray) -> tuple[State, list[Array]]:
        design = self.response.design
        state, etas = self.response.compute_predictors(points, design.patterns[design.pattern[row]])
        if not self.effects.outer:
            return state, etas
        outer_shift = self.compute_outer_shift(points, state, row)
        return state, [eta + outer_shift for eta in etas]

    @ignore_float_errors()
    def integrate(self, predictors: Predictors, slots: Slots) -> Array:
        """The log marginal likelihood of each group, less its constant."""
        if self.rule.has_shared_nodes and self.shared_nodes:
            return self.shared_nodes.integrate(predictors, slots, self.rule)
        return integrate(self._build_integrand(predictors, slots), self.rule)

    def evaluate_by_rule(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """`compute_cell_loglik`, in tiles."""
        # Only cells of one tile share nodes, but a costly link is tabulated only for many points.
        is_wide = self.rule.has_shared_nodes and not self.response.curve.link.is_costly
        min_height = 1 if is_wide else MIN_TILE_HEIGHT
        return evaluate_in_tiles(self.compute_cell_loglik, points, cells, self.depth, min_height)

    def evaluate_on_grid(
        self, grid: LogOddsGrid, points: np.ndarray, cells: np.ndarray
    ) -> np.ndarray:
        """(point, cell). Falls back to `rule` where `grid` returns NaN."""
        result = grid.integrate(points, cells)
        result += self.constants[cells]
        if len(unresolved := np.flatnonzero(np.isnan(result).mean(axis=1) > 0.5)):
            result[unresolved] = self.evaluate_by_rule(points[unresolved], cells)
        for pattern in np.unique(grid.pattern[cells]):
            own = np.flatnonzero(grid.pattern[cells] == pattern)
            if len(unresolved := np.flatnonzero(np.isnan(result[:, own].sum(axis=1)))):
                result[np.ix_(unresolved, own)] = self.evaluate_by_rule(
                    points[unresolved], cells[own]
                )
        return result

    def build_integrand(self, points: Array, cells: np.ndarray) -> Integrand:
        return self.build_slot_integrand(points, self.select_slots(cells))

    def build_slot_integrand(self, points: Array, slots: Slots) -> Integrand:
        return self._build_integrand(partial(self._compute_predictors, points), slots)

    def _build_integrand(self, predictors: Predictors, slots: Slots) -> Integrand:
        design, (state, etas) = self.response.design, predictors(slots.row.ravel())
        etas = [slots.arrange(eta) for eta in etas]
        rows = design.patterns[insert_batch_axes(design.pattern[slots.row], state)]
        conditional = self.response.build_conditional(state, etas, rows, slots)
        loadings = [
            a / state.scale for a in self.effects.inner.compute_loadings(state, rows.slopes)
        ]
        loadings = [a if a.ndim == etas[0].ndim else a[None] for a in loadings]
        f = Integrand(
            conditional.compute_loglik, loadings, conditional.guess, conditional.precision
        )
        xp, link = namespace(f.guess), self.response.curve.link
        if not (positions := link.list_kinks(**state.shapes)):
            return f
        # The effects at which each slot's predictors reach the link's kinks.
        sd = xp.maximum(state.values[self.effects.inner.sds[0]], 1e-9)
        pairs = product(conditional.etas, positions)
        kinks = [xp.clip((kink - eta) / sd, -MAX_EFFECT, MAX_EFFECT) for eta, kink in pairs]
        has_many_slots = len(slots.row) > MAX_KINKED_SLOTS
        if not link.bounded:
            return f if has_many_slots else replace(f, kinks=xp.concatenate(kinks, axis=0))
        first = xp.where(conditional.needs_positive_risk, kinks[0], -MAX_EFFECT).max(axis=0)
        last = xp.where(conditional.needs_positive_complement, kinks[-1], MAX_EFFECT).min(axis=0)
        kinks = [first[None], last[None]] if has_many_slots else kinks
        return replace(f, feasible=(first, last), kinks=xp.concatenate(kinks, axis=0))

    def split_outer_effects(self, points: Array, row: np.ndarray) -> list[list[Array]]:
        """For each outer grouping, the standard normal effects of these rows' groups."""
        start, effects = len(self.response.layout.names), []
        for term, group in zip(self.effects.outer, self.response.design.groups[1:], strict=True):
            starts = start + len(group.labels) * np.arange(len(term))
            effects.append([points[..., own + group.member[row]] for own in starts])
            start += len(term) * len(group.labels)
        return effects

    def compute_outer_shift(self, points: Array, state: State, row: np.ndarray) -> Array:
        """What the outer groups add to the predictor of these rows of the data."""
        design, shift = self.response.design, 0.0
        slopes = design.patterns.slopes[design.pattern[row]]
        for term, z in zip(self.effects.outer, self.split_outer_effects(points, row), strict=True):
            shift = shift + sum(map(mul, term.compute_loadings(state, slopes), z, strict=True))
        return shift

    def compute_shift(self, points: Array, row: np.ndarray, z: Sequence[Array]) -> Array:
        """What all groups add to the predictor of these rows. `z` holds, for each effect of the
        innermost groups, their standard normal values."""
        design, state = self.response.design, self.response.curve.decode(points)
        loadings = self.effects.inner.compute_loadings(
            state, design.patterns.slopes[design.pattern[row]]
        )
        member, pairs = design.groups[0].member[row], zip(loadings, z, strict=True)
        return sum(
            (a * own[..., member] for a, own in pairs), self.compute_outer_shift(points, state, row)
        )

    def scale_effects(self, points: np.ndarray, z: np.ndarray) -> np.ndarray:
        """What innermost groups add to the intercept and to any slope, as (..., group, effect),
        from their standard normal effects as (effect, ..., group)."""
        values = self.response.curve.decode(points).values
        return np.stack(self.effects.inner.scale_effects(values, list(z)), axis=-1)
