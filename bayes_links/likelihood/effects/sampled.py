"""A litter model's likelihood for a sampler that moves the effects, in place of integrating them.

The sampler's variables are standard normal, and stand for effects that are centred and scaled by a
rough normal approximation to their posterior given the parameters. That removes the funnel between
the effects and their SDs, whether a group says little or much. The posterior is exact, however
rough the approximation.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.numerics.quadrature import Integrand, estimate_log_marginal


def compute_log_weight(
    integrator: GroupIntegrator, points: Array, t: Array, counts: Array
) -> Array:
    """The log-likelihood of one point, times the effects' prior over the variables' own. `t` holds
    the litters' variables as (effect, litter), and `points` ends with the outer groups'."""
    if not integrator.response.design.is_simple_hierarchy:  # Outer effects are then not centred.
        f, outer = integrator.build_integrand(points, integrator.partition.cell), 0.0
    else:
        f = build_inner_integrand(integrator, points)
        _, shift, outer = transform_nested_effects(integrator, points, f)
        f = replace(f, conditional=partial(_apply_shift, f, shift), guess=f.guess - shift)
    return (
        namespace(points)
        .where(integrator.find_present(counts), estimate_log_marginal(f, t), 0.0)
        .sum()
        + outer
    )


def decode_outer_effects(integrator: GroupIntegrator, points: Array) -> tuple[Array, Array]:
    """The effects that the last coordinates stand for, and the log of their weight."""
    effects, _, weight = transform_nested_effects(
        integrator, points, build_inner_integrand(integrator, points)
    )
    return np.concatenate(effects, axis=-1), weight


def _apply_shift(f: Integrand, shift: Array, own: Array) -> Array:
    return f.conditional(own + shift)


def build_inner_integrand(integrator: GroupIntegrator, points: Array) -> Integrand:
    """Of every innermost group, with the outer effects at 0."""
    return integrator.build_integrand(
        zero_outer_effects(integrator, points), integrator.partition.cell
    )


def zero_outer_effects(integrator: GroupIntegrator, points: Array) -> Array:
    layout = integrator.response.layout
    return points * (np.arange(len(layout.names) + layout.latent_count) < len(layout.names))


def transform_nested_effects(
    integrator: GroupIntegrator, points: Array, f: Integrand
) -> tuple[list[Array], Array, Array]:
    """Each outer level's effects, the shift that they give each litter, and their log weight."""
    xp, groups, start = (
        namespace(points),
        integrator.response.design.groups,
        len(integrator.response.layout.names),
    )
    # Upwards: what all that lies inside each group says about a shift of the whole group.
    precision, score = f.precision.sum(axis=0), (f.precision * f.guess).sum(axis=0)
    sd, levels = f.loadings[0][0], []
    for term, (inner, group) in zip(integrator.effects.outer, pairwise(groups), strict=True):
        parent = group.member[np.unique(inner.member, return_index=True)[1]]
        damping = 1 + sd**2 * precision
        precision, score = (_sum_by_parent(x / damping, parent) for x in (precision, score))
        j, end = integrator.response.layout.names.index(term.sds[0]), start + len(group.labels)
        sd = points[..., j : j + 1]
        levels.append((precision, score, sd, parent, points[..., start:end]))
        start = end
    # Downwards: each group's effect, given those of the groups around it.
    shift, effects, weight = 0.0, list[Array](), 0.0
    for precision, score, sd, parent, t in reversed(levels):
        curvature = 1 + sd**2 * precision
        effects.insert(
            0, z := sd * (score - precision * shift) / curvature + t / xp.sqrt(curvature)
        )
        weight = weight + (t * t - z * z - xp.log(curvature)).sum(axis=-1) / 2
        shift = (shift + sd * z)[..., parent]
    return effects, shift, weight


def _sum_by_parent(values: Array, parent: np.ndarray) -> Array:
    """Sums along the last axis within each parent, in operations that a tensor has too."""
    running = namespace(values).cumsum(values[..., np.argsort(parent)], axis=-1)
    ends = np.bincount(parent).cumsum() - 1
    return running[..., ends] - running[..., np.roll(ends, 1)] * (np.arange(len(ends)) > 0)
