"""Quadrature on nodes that do not follow each group's mode, for counts of outcomes.

Groups with the same covariates then have the same probabilities at their nodes, so the link is
evaluated once for all of them.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add, mul

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import find_unique_rows
from bayes_links.likelihood.effects.population import build_normal_rule
from bayes_links.likelihood.effects.rules import SHARED_RULES, UNIFORM_RULES
from bayes_links.likelihood.effects.slots import Predictors, Slots
from bayes_links.likelihood.effects.terms import RandomTerm
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.numerics.quadrature import (
    QuadratureRule,
    build_uniform_rule,
    expand_leading,
    log_weighted_sum,
)

MAX_GROUP_SIZE = 30
"""A larger group's likelihood is too narrow for the `uniform` rules and the low `shared` orders."""


@dataclass(frozen=True, eq=False)
class SharedNodes:
    response: CurveResponse
    term: RandomTerm
    slots: Slots
    """The slots of every cell."""

    @cached_property
    def _totals(self) -> np.ndarray:
        """(outcome, cell)."""
        return np.sum(self.response.count_outcomes(self.slots.data), axis=1)

    @property
    def has_small_groups(self) -> bool:
        return bool(self._totals.sum(axis=0).max() <= MAX_GROUP_SIZE)

    @cached_property
    def has_constant_covariates(self) -> bool:
        """Within each group. Only then do the pieces of a `shared` rule end at every kink."""
        pattern = self.response.design.pattern[self.slots.row]
        return bool((pattern == pattern[0]).all())

    @cached_property
    def min_order(self) -> float:
        """Of a `shared` rule that resolves each group's likelihood: the square root of the largest
        information about a shift of the log odds."""
        sizes = self._totals.sum(axis=0)
        shares = self._totals / np.maximum(sizes, 1)
        return float(np.sqrt((sizes * np.abs(1 - (shares**3).sum(axis=0))).max() / 3))

    @cached_property
    def evaluated_fraction(self) -> float:
        """The evaluations of the link, for each slot and node."""
        is_filled = np.sum(self.response.count_outcomes(self.slots.data), axis=0) > 0
        return len(self._classify_slots(self.slots)[1]) / max(int(is_filled.sum()), 1)

    def list_rules(self) -> list[QuadratureRule]:
        if not self.term.has_slopes:
            return [rule for rule in SHARED_RULES if rule.order >= self.min_order]
        return UNIFORM_RULES * (len(self.term) < 3 and self.has_small_groups)

    def integrate(self, predictors: Predictors, slots: Slots, rule: QuadratureRule) -> Array:
        """The log marginal likelihood of each group, less its constant."""
        response, (index, representatives) = self.response, self._classify_slots(slots)
        design, row = response.design, slots.row.ravel()[representatives]
        (state, etas), rows = predictors(row), design.patterns[design.pattern[row]]
        xp, loadings = namespace(etas[0]), self.term.compute_loadings(state, rows.slopes)
        if rule.kind == "uniform":
            nodes, weights = build_uniform_rule(rule.order, len(loadings))
            z, weights = (
                [expand_leading(x, etas[0]) for x in nodes],
                expand_leading(weights, etas[0]),
            )
        else:
            anchors = [eta[..., index[0, representatives % index.shape[1]]] for eta in etas]
            nodes, weights = build_normal_rule(
                response.curve.link, state, anchors, loadings[0], rule.order
            )
            z, weights = [nodes], weights[..., index[0]]
        shift = reduce(add, map(mul, loadings, z, strict=True))
        logs = response.compute_logs(state, [eta + shift for eta in etas], rows)
        counts = response.count_outcomes(slots.data)
        values = xp.sum_products(
            namespace(*counts).concatenate(counts, axis=0),
            xp.concatenate(logs, axis=-1),
            np.vstack([index + outcome * len(representatives) for outcome in range(len(counts))]),
        )
        return log_weighted_sum(xp, values, weights)

    def _classify_slots(self, slots: Slots) -> tuple[np.ndarray, np.ndarray]:
        """A group's nodes follow the predictors of its first slot, so slots have the same
        probabilities at their nodes if they have the same pattern and so have their groups' first
        slots. Returns each slot's class, as (slot, group), and the flat index of one slot of each
        class."""
        pattern = self.response.design.pattern[slots.row]
        anchor = pattern[0] * (not self.term.has_slopes)
        index, representatives = find_unique_rows(np.tile(anchor, len(pattern)), pattern.ravel())
        return index.reshape(pattern.shape), representatives
