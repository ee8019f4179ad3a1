"""The posterior density in unconstrained coordinates, and a first proposal for it."""

from functools import partial

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.proposal_structure import build_proposal_structure, can_propose_outer_effects
from bayes_links.errors import ConvergenceError
from bayes_links.likelihood.effects.rule_selection import select_coarsest_rule
from bayes_links.likelihood.effects.rules import EXACT_RULE, SHARED_RULES
from bayes_links.numerics.differences import build_central_stencil, compute_hessian
from bayes_links.numerics.importance_sampling import (
    draw_importance_sample,
    normalise_weights,
    weigh_points,
)
from bayes_links.numerics.mixture import Mixture
from bayes_links.numerics.optimiser import (
    NO_PHASES,
    PHASES,
    SECANT_PHASES,
    Objective,
    Scoring,
    maximise,
)
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.priors.joint import Priors

MAX_NESTED_WORK = 5_000_000
"""Squared parameters times evaluations of the link, beyond which a nested model goes to NUTS."""
PROBE_COUNT, PILOT_SIZE = 40, 400
"""The points at which a quadrature is checked, and those from which they are resampled."""
MIN_OUTER_EFFICIENCY, OUTER_PROBE_COUNT = 0.2, 150
"""The share of `OUTER_PROBE_COUNT` proposals of the outer effects that must be effective."""


def compute_log_posterior(
    priors: Priors, z: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    internal, _, log_prior = priors.evaluate(z)
    with ignore_float_errors():
        return log_prior + priors.likelihood.compute_loglik(internal, counts)


def prepare_sampling(
    priors: Priors, error: float, *, rough: bool, is_checked_at_draws: bool = False
) -> tuple[Priors, Mixture]:
    """A first proposal, and the priors on a likelihood whose integrals are accurate around it.
    `is_checked_at_draws` says that the caller checks them again at its draws."""
    starts, size = priors.build_starts(), len(priors.likelihood.layout.names)
    if _is_too_costly(priors):
        mixture = Mixture.from_scales(np.ones(1), starts[:1, :size], 0.2 * np.eye(size)[None])
    else:
        mixture = build_laplace_mixture(priors, priors.likelihood.counts, starts)
    integrator = priors.likelihood.integrator
    if is_checked_at_draws and integrator and integrator.has_shared_grid:
        # The rule is only the grid's fallback.
        return priors.with_likelihood(priors.likelihood.with_rule(SHARED_RULES[2])), mixture
    probes = _draw_probes(priors, mixture, is_checked_at_draws)
    return select_quadrature_at(priors, probes, error, rough=rough), mixture


def _draw_probes(priors: Priors, mixture: Mixture, is_checked_at_draws: bool) -> np.ndarray:
    """The points at which a quadrature is selected. The mixture reaches larger SDs than the
    posterior does. That is a safety margin, but no rule for a random slope is accurate there."""
    likelihood, rng = priors.likelihood, np.random.default_rng(0)
    structure = build_proposal_structure(priors, rng)
    has_slopes = likelihood.integrator and likelihood.integrator.effects.inner.has_slopes
    is_numerical = likelihood.rule != EXACT_RULE
    if is_checked_at_draws and has_slopes and is_numerical and not _is_too_costly(priors):
        density = partial(compute_log_posterior, coarsen_quadrature(priors))
        pilot = draw_importance_sample(density, mixture, PILOT_SIZE, rng, structure)
        if pilot.efficiency:
            return rng.choice(pilot.points, PROBE_COUNT, p=normalise_weights(pilot.log_weights))
    return structure.extend(mixture.draw(PROBE_COUNT, rng))[0]


def _is_too_costly(priors: Priors) -> bool:
    """Whether this model has outer groups that NUTS samples sooner than the batch route."""
    likelihood = priors.likelihood
    if not likelihood.layout.latent_count:
        return False
    if likelihood.linear_system and not likelihood.response.design.is_simple_hierarchy:
        return False
    work = len(likelihood.layout.names) ** 2 * likelihood.cost
    is_large = work > MAX_NESTED_WORK and not likelihood.geometry.bounded
    return is_large or not can_propose_outer_effects(likelihood)


def needs_nuts(priors: Priors, mixture: Mixture) -> bool:
    """Whether the outer groups' effects cost too much to propose, or get too uneven weights."""
    if not priors.likelihood.layout.latent_count or _is_too_costly(priors):
        return bool(priors.likelihood.layout.latent_count)
    centre = np.tile(mixture.locations[mixture.weights.argmax()], (OUTER_PROBE_COUNT, 1))
    points, log_proposal = build_proposal_structure(priors, np.random.default_rng(0)).extend(centre)
    sample = weigh_points(partial(compute_log_posterior, priors), points, np.asarray(log_proposal))
    return sample.efficiency < MIN_OUTER_EFFICIENCY


def select_quadrature_at(
    priors: Priors, z: np.ndarray, error: float, *, rough: bool, keep_current: bool = False
) -> Priors:
    """The same priors, if their likelihood's integrals are accurate at a sample of the points."""
    likelihood = priors.likelihood
    count = int(np.clip(10**6 // likelihood.cost, 6, PROBE_COUNT))
    if likelihood.integrator:
        likelihood = likelihood.select_quadrature(
            priors.evaluate(z[:: len(z) // count])[0], error, rough=rough, keep_current=keep_current
        )
    return priors if likelihood is priors.likelihood else priors.with_likelihood(likelihood)


def coarsen_quadrature(priors: Priors) -> Priors:
    """The priors under the coarsest rule, for a proposal. Importance weights correct its error."""
    if not (integrator := priors.likelihood.integrator):
        return priors
    return priors.with_likelihood(priors.likelihood.with_rule(select_coarsest_rule(integrator)))


def build_laplace_mixture(priors: Priors, counts: np.ndarray, starts: np.ndarray) -> Mixture:
    """A component at each mode of the parameters' posterior given `counts`."""
    size, steps = len(priors.likelihood.layout.names), 40
    priors = coarsen_quadrature(priors)
    if priors.likelihood.layout.latent_count:
        # Its information is the observed one from the first step.
        objective, phases = _build_nested_objective(priors, counts), NO_PHASES
    else:
        # Secant updates start from the groups' outer product, which is poor for large counts.
        integrator = priors.likelihood.integrator
        has_small_groups = integrator and any(
            rule.kind == "shared" for rule in integrator.list_rules(rough=True)
        )
        objective = _build_objective(priors, counts)
        phases = SECANT_PHASES if has_small_groups else PHASES
    found = maximise(objective, starts[:, :size], tolerance=1e-2, steps=steps, phases=phases)
    found = found.select_distinct(4, min_distance=0.25)
    if not np.isfinite(found.values[0]):
        raise ConvergenceError(
            "No starting point makes every row possible. Check that the priors allow the data, "
            "or choose a link with unbounded support."
        )
    found = found[found.values > found.values[0] - 15]
    scales = np.linalg.inv(found.information * (1 + 1e-9 * np.eye(size)))
    mass = found.values + np.linalg.slogdet(scales)[1] / 2
    return Mixture.from_scales(np.exp(mass - mass.max()) + 0.05, found.points, scales)


def _build_nested_objective(priors: Priors, counts: np.ndarray) -> Objective:
    """With the outer effects integrated out by their normal approximation."""
    extend = build_proposal_structure(priors, None, counts).extend

    def marginal(z: np.ndarray) -> np.ndarray:
        points, log_proposal = extend(z.reshape(-1, z.shape[-1]))
        return (compute_log_posterior(priors, points, counts) - log_proposal).reshape(z.shape[:-1])

    def objective(z: np.ndarray, problem_indices: np.ndarray) -> Scoring:
        value, score, hessian = compute_hessian(
            marginal, z, 0.05, np.array(-np.inf), np.array(np.inf)
        )
        curvatures, axes = np.linalg.eigh(zero_nonfinite(hessian))
        return (
            value,
            zero_nonfinite(score),
            axes * np.maximum(np.abs(curvatures), 0.1)[:, None] @ axes.mT,
        )

    return objective


def _build_objective(priors: Priors, counts: np.ndarray) -> Objective:
    step, size = 1e-4, len(priors.likelihood.layout.names)

    def objective(z: np.ndarray, problem_indices: np.ndarray) -> Scoring:
        internal, _, log_prior = priors.evaluate(
            np.concatenate([z[None], *build_central_stencil(z, step)])
        )
        up, down = slice(1, size + 1), slice(size + 1, None)
        with ignore_float_errors():
            chain = zero_nonfinite((internal[up] - internal[down]) / (2 * step)).swapaxes(0, 1)
            slope = zero_nonfinite(log_prior[up] - log_prior[down]).T / (2 * step)
            curvature = (
                zero_nonfinite(2 * log_prior[0] - log_prior[up] - log_prior[down]).T / step**2
            )
            value, score, information = priors.likelihood.compute_score(internal[0], counts)
            curvature = np.maximum(np.abs(curvature), 0.01 / (1 + z**2))
            return (
                value + log_prior[0],
                (chain @ score[..., None])[..., 0] + slope,
                chain @ information @ chain.mT + curvature[..., None] * np.eye(size),
            )

    return objective
