"""The maximum likelihood estimate, and whether it is a regular one."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.linalg import block_diag, null_space

from bayes_links.arrays.numpy_ops import clip
from bayes_links.design.design import Design
from bayes_links.errors import ConvergenceError, DataError, FormulaError, format_list
from bayes_links.likelihood.effects.rules import EXACT_RULE
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.base import Margins
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.measurements import PoissonResponse
from bayes_links.likelihood.starts import build_auxiliary_starts
from bayes_links.messages import FROM_FIT
from bayes_links.mle.curve_search import find_curve_maxima, has_fast_curve_search
from bayes_links.mle.firth import add_firth_penalty
from bayes_links.mle.refits import refit
from bayes_links.mle.search import build_objective, find_maxima, refine_maxima
from bayes_links.mle.separation import Separation, find_separation
from bayes_links.numerics.differences import compute_value_and_jacobian
from bayes_links.numerics.optimiser import (
    Maxima,
    Objective,
    compute_forward_information,
    compute_observed_information,
)
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import Role

UNDETERMINED_PARAMETER = "infinite, or not determined by the data"
MIN_INFORMATION_EIGENVALUE = 1e-5
"""Information below this, relative to a coordinate's size, is a standard error 300 times it."""
MAX_RELATIVE_ERROR = 2.0
"""A standard error this many times its coordinate prompts a check for separation."""


@dataclass(frozen=True)
class Estimate:
    """All on the internal scale, except `params`."""

    likelihood: Likelihood
    counts: np.ndarray
    objective: Objective
    maxima: Maxima
    information: np.ndarray
    fixed_mask: np.ndarray
    """Which coordinates are on a bound, or on a grid."""
    covariance: np.ndarray
    """With those fixed."""
    flat: np.ndarray
    """Directions, as columns, about which the data say nothing."""
    params: np.ndarray
    gradients: np.ndarray
    """Of the `params`, as rows."""
    irregular: dict[str, str]
    """The parameters that have no Wald statistics, each with the reason."""
    status: str
    perfect: np.ndarray
    """The patterns that separation predicts perfectly. `counts` and `objective` omit them."""
    omitted_counts: np.ndarray
    ray: np.ndarray
    """The direction along which the fit of those patterns becomes perfect."""
    kinked: bool
    """Whether the likelihood is not smooth at the maximum."""
    refinable: bool
    """Whether there is a quadrature whose rule the user did not fix."""

    @property
    def point(self) -> np.ndarray:
        return self.maxima.points[0]

    @property
    def limit_point(self) -> np.ndarray:
        """The estimate, moved so far along the `ray` that the omitted patterns fit perfectly."""
        return self.point + 1e8 * self.ray

    def restore_separated_rows(self) -> tuple[Objective, np.ndarray]:
        """The objective of all the data, and the maxima. Under separation they are finite points,
        one for each restart of the shapes, that are nearly as good as the limit."""
        if not self.perfect.any():
            return self.objective, self.maxima.points
        likelihood, starts = self.likelihood, self.maxima.points
        if len(self.restarts):
            coefficients = np.tile(
                self.point[: likelihood.layout.coefficient_count], (len(self.restarts), 1)
            )
            starts = np.r_[starts, np.c_[coefficients, self.restarts]]
        objective = build_objective(likelihood, self.counts + self.omitted_counts)
        points = starts[:, None] + np.geomspace(0.1, 1e9, 41)[:, None] * self.ray
        flat = points.reshape(-1, len(self.point))
        values = np.fmax(objective(flat, np.arange(len(flat)))[0], -np.inf).reshape(len(points), -1)
        nearest = (values > values.max(axis=1, keepdims=True) - 1e-2).argmax(axis=1)
        return objective, points[np.arange(len(points)), nearest][
            np.argsort(nearest, kind="stable")
        ]

    @cached_property
    def restarts(self) -> np.ndarray:
        """Values of the auxiliary parameters across their ranges, from which to look for other
        maxima."""
        if all(own.start is not None for own in self.likelihood.layout.auxiliary.values()):
            return np.empty((0, 0))
        grid = np.unique(build_auxiliary_starts(self.likelihood), axis=0)
        return grid[:: 1 + len(grid) // (13 if self.likelihood.depth == 1 else 4)]

    def compute_variance(self, gradient: np.ndarray) -> np.ndarray:
        return ((gradient @ self.covariance) * gradient).sum(axis=-1)

    def extend(self, added_count: int) -> "Estimate":
        """With more coordinates, each an independent standard normal."""
        maxima = replace(self.maxima, points=np.pad(self.maxima.points, ((0, 0), (0, added_count))))
        covariance, flat = (
            block_diag(self.covariance, np.eye(added_count)),
            np.pad(self.flat, ((0, added_count), (0, 0))),
        )
        ray = np.pad(self.ray, (0, added_count))
        return replace(self, maxima=maxima, covariance=covariance, flat=flat, ray=ray)

    def is_undetermined(self, gradient: np.ndarray) -> np.ndarray:
        """Whether a quantity with this gradient changes along a flat direction."""
        return has_component_along(gradient, self.flat)


def compute_estimate(
    likelihood: Likelihood, counts: np.ndarray, *, firth: bool = False, refine_rule: bool = True
) -> Estimate:
    """With `refine_rule`, any quadrature is refined until the log-likelihood stops changing."""
    _validate_identifiable(likelihood)
    if likelihood.integrator:
        likelihood.integrator.effects.validate_centred(likelihood.integrator.response.design)
    if firth and (
        likelihood.layout.auxiliary or likelihood.geometry.bounded or not likelihood.binomial
    ):
        raise FormulaError(
            "Firth's fit needs a binomial model whose link has unbounded support, with no "
            "estimated shape, asymptote or litter variation. Fix those, or use the posterior."
        )
    margins: Margins | None = None
    has_counts = isinstance(likelihood.response, CountResponse | PoissonResponse)
    separation, perfect = None, np.zeros(counts.shape[-1], dtype=bool)
    all_counts, ray = counts, np.zeros(len(likelihood.layout.names))
    # Separation depends on any powers, and so must wait for their estimates.
    if is_checked_first := has_counts and not likelihood.layout.select_names(Role.POWER):
        margins = likelihood.response.build_margins(np.zeros(len(likelihood.layout.names)), counts)
        separation = None if firth or not margins else find_separation(*margins)
    if separation and likelihood.binomial and not likelihood.binomial.curve.asymptotes:
        perfect, counts = separation.perfect, counts * ~separation.perfect
        ray[: likelihood.layout.coefficient_count] = separation.ray
    objective = build_objective(likelihood, counts)
    objective = add_firth_penalty(objective) if firth else objective
    maxima = (
        find_curve_maxima(likelihood, counts)
        if has_fast_curve_search(likelihood)
        else find_maxima(likelihood, objective)
    )
    if not np.isfinite(maxima.values[0]):
        raise DataError(
            "Under this link no curve makes all these rows possible. Add an intercept, or choose "
            "a link with unbounded support."
        )
    for _ in range(16 * refine_rule):
        finer, is_accurate = _select_finer_rule(likelihood, maxima.points[:1], counts)
        if finer is likelihood:
            break
        likelihood, objective = finer, build_objective(finer, counts)
        rough, maxima = maxima.points[0], refine_maxima(likelihood, objective, maxima.points)
        if is_accurate and np.abs(maxima.points[0] - rough).max() < 0.02:
            break
    on_grid = likelihood.layout.build_mask(lambda parameter: parameter.grid)
    if on_grid.any():
        maxima = refit(likelihood, maxima.points, counts[None])
    point, (lower, upper) = maxima.points[0], likelihood.layout.bounds
    information = maxima.information[0]
    irregular = likelihood.response.find_nonsmooth_parameters(point, counts)
    kinked = bool(irregular)
    if system := likelihood.find_linear_system(counts):
        information = system.compute_score(point[None])[2][0]
    elif kinked and likelihood.integrator and likelihood.integrator.response.has_zero_sds(point):
        ungrouped = Likelihood(likelihood.response)
        information = ungrouped.compute_score(point[None], ungrouped.counts)[2][0]
    elif likelihood.rule == EXACT_RULE:
        information = compute_forward_information(objective, point, likelihood.layout.domain[1])
    elif not (likelihood.geometry.expected_information or kinked):  # A kink has no curvature.
        at = point[None], np.zeros(1, dtype=int)
        information = zero_nonfinite(
            compute_observed_information(objective, *at, likelihood.layout.domain, 1e-3)[0]
        )
    on_bound = (point <= lower) | (point >= upper)
    covariance, flat = invert_information(information, point, on_bound | on_grid)
    is_suspect = flat.size > 0 or on_bound.any() or kinked or not maxima.converged[0]
    is_suspect |= np.any(covariance.diagonal() > (MAX_RELATIVE_ERROR * (1 + np.abs(point))) ** 2)
    if not is_checked_first and (is_suspect or has_counts):
        margins = likelihood.response.build_margins(point, counts)
        separation = find_separation(*margins) if margins else None
    if separation and margins:
        matrix, has_event, has_failure = margins
        information = _clear_separated(
            information, matrix[(has_event | has_failure) & ~separation.perfect]
        )
        on_bound[: matrix.shape[1]] = False
        covariance, flat = invert_information(information, point, on_bound | on_grid)
    params, gradients = compute_value_and_jacobian(likelihood.response.to_reported_scale, point)
    for j, name in enumerate(likelihood.layout.names):
        if on_bound[j]:
            edge = "lower" if point[j] <= lower[j] else "upper"
            irregular[name] = f"at the {edge} end of its range"
        elif flat.size and has_component_along(gradients[j], flat):
            irregular[name] = UNDETERMINED_PARAMETER
            if separation:
                params[j] = _find_limit(separation, gradients[j], likelihood.layout.is_unbounded[j])
    if not irregular and not maxima.converged[0]:
        raise ConvergenceError("The likelihood's maximum was not found. Try the posterior, fit().")
    status = "separated" if separation else "boundary" if irregular else "converged"
    grid = dict.fromkeys(compress(likelihood.layout.names, on_grid), "chosen from a grid")
    irregular, fixed_mask = grid | irregular, on_bound | on_grid
    return Estimate(
        likelihood,
        counts,
        objective,
        maxima,
        information,
        fixed_mask,
        covariance,
        flat,
        params,
        gradients,
        irregular,
        status,
        perfect,
        all_counts - counts,
        ray,
        kinked,
        refine_rule and likelihood.depth > 1,
    )


def _select_finer_rule(
    likelihood: Likelihood, point: np.ndarray, counts: np.ndarray
) -> tuple[Likelihood, bool]:
    """The likelihood under the next rule, and whether that rule is accurate at `point`.

    A coarse rule's maximum can have SDs at which no rule is accurate. The search then
    continues under the finest rule, and only that rule's maximum is refused."""
    try:
        return likelihood.select_quadrature(point, 1e-5 * max(1.0, counts.sum() / 100)), True
    except ConvergenceError:
        integrator = likelihood.require_integrator()
        effect_count = len(integrator.effects.inner)
        finest = max(integrator.list_rules(), key=lambda rule: rule.count_nodes(effect_count))
        if finest == likelihood.rule:
            raise
        return likelihood.with_rule(finest), False


def _validate_identifiable(likelihood: Likelihood) -> None:
    if isinstance(design := likelihood.response.design, Design) and design.basis.defect:
        raise DataError(t"{design.basis.defect} With these priors, use the posterior {FROM_FIT}.")
    names = [
        name
        for name in likelihood.layout.names
        if name not in likelihood.layout.select_names(Role.VARIANCE)
    ]
    if likelihood.response.informative_count * likelihood.response.dimension < len(names):
        raise DataError(
            t"{likelihood.response.informative_count} distinct doses or covariate patterns cannot "
            t"determine {len(names)} parameters ({format_list(names, 8)}). Fix a shape, choose a "
            t"simpler model, or use the posterior {FROM_FIT}."
        )


def _clear_separated(information: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The information, cleared along the directions that only separated rows determine."""
    free = null_space(kept.T @ kept, rcond=1e-12)
    projection = np.eye(len(information))
    projection[: len(free), : len(free)] -= free @ free.T
    return projection @ information @ projection


def invert_information(
    information: np.ndarray, point: np.ndarray, fixed_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance, and the flat directions that it leaves out."""
    scale = (np.eye(len(point)) * (1 + np.abs(point)))[:, ~fixed_mask]
    curvature, axes = np.linalg.eigh(scale.T @ clip(information, -1e150, 1e150) @ scale)
    axes, count = scale @ axes, np.count_nonzero(~(curvature > MIN_INFORMATION_EIGENVALUE))
    flat, determined = axes[:, :count], axes[:, count:]
    return (determined / curvature[count:]) @ determined.T, flat / np.sqrt(
        np.vecdot(flat.T, flat.T)
    )


def has_component_along(gradient: np.ndarray, flat: np.ndarray) -> np.ndarray:
    gradient = zero_nonfinite(gradient)
    gradient = gradient / np.maximum(np.abs(gradient).max(axis=-1, keepdims=True), 1.0)
    return np.linalg.norm(gradient @ flat, axis=-1) > 1e-6 * np.linalg.norm(gradient, axis=-1)


def _find_limit(separation: Separation, gradient: np.ndarray, coefficient: bool) -> float:
    return separation.find_limit(gradient[: len(separation.directions)]) if coefficient else np.nan
