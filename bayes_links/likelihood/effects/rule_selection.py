"""Choosing the cheapest quadrature rule that is accurate at given points."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayes_links.errors import ConvergenceError
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.rules import (
    COARSE_HERMITE_RULE,
    EXACT_RULE,
    FINEST_ORDERS,
    REFERENCE_SHARED_RULE,
)
from bayes_links.numerics.quadrature import QuadratureRule

MAX_QUADRATURE_ERROR, MAX_ROUGH_ERROR = 0.02, 0.05
"""In log-likelihood. If no rule reaches the requested error, this much is still accepted. A
posterior takes `MAX_ROUGH_ERROR`, which is also what its draws must meet."""
MODE_SEARCH_COST = 12
"""The evaluations of a slot that find its group's mode."""
MAX_ROUGH_NODE_COUNT = 20
"""A posterior's Gauss-Hermite rule with more nodes seeks the mode as closely as an MLE's. A rough
search would save little, and miss the mode under a large SD."""
SHARED_SLOT_COSTS = {"shared": 0.2, "uniform": 0.1}
"""Of a slot at a shared node, relative to an evaluation of the link."""


def _estimate_cost(integrator: GroupIntegrator, rule: QuadratureRule) -> float:
    """In evaluations of the link, for each slot."""
    node_count = rule.count_nodes(len(integrator.effects.inner))
    if not (rule.has_shared_nodes and (shared := integrator.shared_nodes)):
        return node_count + MODE_SEARCH_COST
    return node_count * (SHARED_SLOT_COSTS[rule.kind] + shared.evaluated_fraction)


def select_coarsest_rule(integrator: GroupIntegrator) -> QuadratureRule:
    """The cheapest rule that can resolve the integrand, with no check of its accuracy."""
    if len(integrator.effects.inner) > 2 or integrator.rule == EXACT_RULE:
        return integrator.rule
    shared_rules = [rule for rule in integrator.list_rules(rough=True) if rule.has_shared_nodes]
    return min([COARSE_HERMITE_RULE, *shared_rules], key=partial(_estimate_cost, integrator))


def select_reference_rule(integrator: GroupIntegrator, point_count: int) -> QuadratureRule:
    """A rule that is far finer than any candidate."""
    if (inner := integrator.effects.inner).has_slopes:
        return QuadratureRule(FINEST_ORDERS[len(inner)])
    if point_count == 1:
        return QuadratureRule(30, "split", 0.01)
    shared = integrator.shared_nodes
    # The lines of an ordinal response can lie too far apart for pieces that follow their mean.
    if (
        shared
        and integrator.response.dimension == 1
        and 3 * shared.min_order <= REFERENCE_SHARED_RULE.order
    ):
        return REFERENCE_SHARED_RULE
    return QuadratureRule(18, "split", 0.01)


def select_rule(
    integrator: GroupIntegrator,
    compute_loglik: Callable[[GroupIntegrator, np.ndarray], np.ndarray],
    points: np.ndarray,
    exact: np.ndarray,
    max_error: float,
    *,
    rough: bool,
    keep_current: bool,
) -> GroupIntegrator:
    """With the cheapest rule that is within `max_error` of `exact` at most points. With
    `keep_current`, its present rule is tried first."""
    response, is_estimate = integrator.response, len(points) == 1
    sd = points[0, response.layout.names.index(integrator.effects.inner.sds[0])]

    def rank_rule(rule: QuadratureRule) -> tuple[bool, bool, float]:
        return (
            # A lower order than this is hardly ever enough for the estimate.
            is_estimate and rule.kind == "hermite" and rule.order < 10 * sd,
            # The estimate keeps to the usual adaptive rule if the likelihood is unimodal.
            is_estimate and rule.kind == "shared" and response.geometry.unimodal,
            _estimate_cost(integrator, rule),
        )

    points, exact = points[np.isfinite(exact)], exact[np.isfinite(exact)]
    candidates = sorted(integrator.list_rules(rough=rough), key=rank_rule)
    rejected, trials = integrator.rejected_rules, []
    if keep_current:
        trials.append(integrator)
    for candidate in (rule for rule in candidates if rule not in rejected):
        rule = candidate
        node_count = rule.count_nodes(len(integrator.effects.inner))
        if rough and (rule.kind == "split" or node_count <= MAX_ROUGH_NODE_COUNT):
            rule = replace(rule, tolerance=0.1, steps=6)
        if rule != integrator.rule:
            trials.append(replace(integrator, rule=rule, rejected_rules=rejected))
        elif not keep_current:
            trials.append(integrator)
        rejected = (*rejected, candidate)
    best = np.inf, integrator
    for trial in trials:
        error = np.quantile(np.abs(compute_loglik(trial, points) - exact), 0.95)
        if error <= max_error:
            return trial
        best = min(best, (error, trial), key=lambda pair: pair[0])
    if best[0] < (MAX_ROUGH_ERROR if rough else MAX_QUADRATURE_ERROR):
        return best[1]
    hint = "the posterior" if is_estimate else "the hierarchy from to_pymc(integrate=False)"
    raise ConvergenceError(
        f"The integral over the litter effects does not converge (error {best[0]:.2g}), as happens "
        f"if most litters have no events or only events. Try the beta-binomial family, or {hint}."
    )
