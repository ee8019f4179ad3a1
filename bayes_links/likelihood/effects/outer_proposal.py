"""A normal approximation to the posterior of the outer groups' effects, given the parameters.

Each slot's log-likelihood is taken as a quadratic in its shift, and the quadratics are refined
around the mode that they give. The innermost effects are integrated out of them exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.sampled import (
    build_inner_integrand,
    transform_nested_effects,
    zero_outer_effects,
)
from bayes_links.likelihood.effects.slots import Slots
from bayes_links.numerics.quadrature import Integrand, approximate_shift, relinearise_integrand
from bayes_links.numerics.stable import zero_nonfinite

MAX_REFINEMENTS, SHIFT_TOLERANCE = 10, 0.05
"""Refinements stop once the slots' shifts move by less than `SHIFT_TOLERANCE` on average, in
standardised units. A group whose outcomes are all equal needs the most."""


def fit_outer_effects(
    integrator: GroupIntegrator, points: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The effects as a function of the last coordinates of `points`. They follow the
    approximation if those are standard normal. Also the log of the Jacobian determinant from the
    effects to those coordinates."""
    is_nested = integrator.response.design.is_simple_hierarchy
    fit = _fit_nested_effects if is_nested else _fit_crossed_effects
    return fit(integrator, points, integrator.find_present(counts))


def _refine_linearisation(
    f: Integrand, is_present: np.ndarray, find_shift: Callable[[Integrand], np.ndarray]
) -> Integrand:
    shift = find_shift(f := replace(f, precision=f.precision * is_present))
    for _ in range(MAX_REFINEMENTS):
        f = relinearise_integrand(f, previous := shift)
        shift = find_shift(f := replace(f, precision=f.precision * is_present))
        if zero_nonfinite(np.abs(shift - previous)).mean() < SHIFT_TOLERANCE:
            break
    return f


def _fit_nested_effects(
    integrator: GroupIntegrator, points: np.ndarray, is_present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In time that is linear in the number of groups."""
    centred = zero_outer_effects(integrator, points)
    f = _refine_linearisation(
        build_inner_integrand(integrator, points),
        is_present,
        lambda f: approximate_shift(f, transform_nested_effects(integrator, centred, f)[1]),
    )
    levels, _, log_weight = transform_nested_effects(integrator, points, f)
    effects, t = np.concatenate(levels, axis=-1), points[:, len(integrator.response.layout.names) :]
    return effects, (t * t - effects**2).sum(axis=1) / 2 - log_weight


def _fit_crossed_effects(
    integrator: GroupIntegrator, points: np.ndarray, is_present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For any groupings and slopes, with a dense matrix over the outer effects."""
    response, slots = integrator.response, integrator.response.pool_slots()[0]
    size, member = len(response.layout.names), response.design.groups[0].member[slots.row]
    order = np.argsort(member, kind="stable")
    row, member = slots.row[order], member[order]
    # Each slot is passed as a separate group, so that no response merges them.
    f = integrator.build_slot_integrand(
        zero_outer_effects(integrator, points),
        Slots(row[None], tuple(values[order][None] for values in slots.data)),
    )
    state, units = response.curve.decode(points[:, None]), np.eye(points.shape[1])[size:]
    model = _LinearModel(
        np.stack([np.broadcast_to(a[0], (len(points), len(row))) for a in f.loadings], axis=-1),
        (integrator.compute_outer_shift(units, state, row) / state.scale).mT,
        member,
    )
    f = _refine_linearisation(f, is_present[member], lambda f: model.solve(f)[0])
    _, mode, curvature = model.solve(f)
    # Rounding can make the curvature indefinite at an extreme point. The prior's alone is 1.
    eigenvalues, axes = np.linalg.eigh(zero_nonfinite(curvature))
    roots = np.sqrt(np.maximum(eigenvalues, 1.0))
    offsets = np.matvec(axes, np.vecmat(points[:, size:], axes) / roots)
    return zero_nonfinite(mode) + offsets, np.log(roots).sum(axis=1)


@dataclass(frozen=True)
class _LinearModel:
    """The slots' shifts as linear functions of standard normal effects."""

    inner: np.ndarray
    outer: np.ndarray
    """The loadings, as (point, slot, effect)."""
    member: np.ndarray
    """Each slot's innermost group, in ascending order."""

    def solve(self, f: Integrand) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the guesses of `f`: the slots' shifts at the mode of all effects, the outer effects
        there, and the curvature of their marginal density."""
        inner_count, outer_count = self.inner.shape[-1], self.outer.shape[-1]
        guess = np.broadcast_to(f.guess[0], self.inner.shape[:2])
        columns = zero_nonfinite(np.concatenate([self.inner, self.outer, guess[..., None]], axis=2))
        weighted = columns * zero_nonfinite(f.precision[0])[..., None]
        starts = np.flatnonzero(np.diff(self.member, prepend=-1))
        sums = np.add.reduceat(weighted[..., :inner_count, None] * columns[:, :, None], starts, 1)
        blocks, cross = np.split(sums, [inner_count], axis=-1)
        slopes = np.linalg.inv(_add_identity(blocks, blocks)) @ cross
        shape = len(guess), -1, outer_count + 1
        products = weighted[..., inner_count:].mT @ columns[..., inner_count:]
        reduced = products - cross.reshape(shape).mT @ slopes.reshape(shape)
        curvature = _add_identity(reduced[:, :-1, :-1], products[:, :-1, :-1])
        mode = np.linalg.solve(curvature, reduced[:, :-1, -1:])[..., 0]
        inner_mode = slopes[..., -1] - np.matvec(slopes[..., :-1], mode[:, None])
        shift = np.matvec(self.outer, mode) + np.vecdot(self.inner, inner_mode[:, self.member])
        return shift[None], mode, curvature


def _add_identity(matrices: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The prior's precision, and a ridge in proportion to the entries of `bounds`, which keeps
    the sum invertible."""
    ridge = 1e-10 * np.abs(bounds).max(axis=(-2, -1), keepdims=True)
    return matrices + (1 + ridge) * np.eye(matrices.shape[-1])
