"""The maximum likelihood engine: a function that fits, and the frozen record that it returns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import ClassVar, Literal, Self, TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

from bayes_links.arrays import ignore_float_errors
from bayes_links.display import format_interval
from bayes_links.errors import DataError, FormulaError, check_choice, check_level
from bayes_links.estimator import ExplicitQuantity, Function, ImplicitRatio, Quantity, Summary
from bayes_links.messages import Option
from bayes_links.mle.estimate import (
    Estimate,
    compute_estimate,
    has_component_along,
    invert_information,
)
from bayes_links.mle.explicit import summarise_explicit
from bayes_links.mle.implicit import summarise_implicit
from bayes_links.mle.published import fit_published_estimator
from bayes_links.mle.quasi import Dispersion, fit_quasi_likelihood
from bayes_links.mle.ratio import summarise_ratio
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.numerics.quadrature import QuadratureRule, find_highest_mode, unwhiten
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import Role
from bayes_links.specification.base import Specification

MAX_QUADRATURE_ORDER = 200
"""Beyond it the Gauss-Hermite weights underflow."""
MAX_PROFILE_COST = 5_000
"""Link evaluations in one likelihood. Above it, parameters get Wald limits by default."""
MAX_PREDICTION_PROFILE_COST = 200
"""Above it, a profile for every row would take too long."""
MAX_PREDICTION_PROFILE_COORDINATE = 1e4
"""Beyond it the fit is so ill-conditioned that a profile takes many seconds a row."""


class Criterion(Enum):
    LIKELIHOOD = "Maximum likelihood"
    FIRTH = "Firth-penalised likelihood"
    QUASI = "Quasi-likelihood"
    PUBLISHED = "Block-diagonal estimator"


class MLEOptions(TypedDict, total=False):
    """The arguments of a model's `mle`."""

    firth: bool
    quadrature: int | None
    dispersion: str | None
    method: str


@dataclass(frozen=True, eq=False)
class MLEstimator:
    specification: Specification
    estimate: Estimate
    options: MLEOptions
    criterion: Criterion = Criterion.LIKELIHOOD
    dispersion: Dispersion | None = None
    is_conditional: bool = False
    """Whether the points end with the effects of groups, which have no profile."""
    weights: ClassVar[None] = None
    keeps_draws: ClassVar[bool] = False
    is_prior: ClassVar[bool] = False
    sampling_note: ClassVar[str] = ""
    engine: ClassVar[Literal["mle"]] = "mle"

    @property
    def points(self) -> np.ndarray:
        return self.estimate.point[None]

    @property
    def best_point(self) -> np.ndarray:
        return self.estimate.limit_point

    @cached_property
    def loglik(self) -> float:
        likelihood, value = self.estimate.likelihood, self.estimate.maxima.values[0]
        if self.criterion is Criterion.FIRTH:
            value = likelihood.compute_loglik(self.points)[0]
        return np.nan if self.dispersion else float(value + likelihood.constant)

    @property
    def aic(self) -> float:
        return 2 * (len(self.estimate.params) - self.loglik)

    @property
    def profiles_by_default(self) -> bool:
        likelihood, geometry = self.estimate.likelihood, self.estimate.likelihood.geometry
        is_fast = likelihood.cost <= MAX_PROFILE_COST and (
            geometry.unimodal or geometry.expected_information
        )
        return is_fast and self.criterion is not Criterion.PUBLISHED

    def compute_critical_value(self, level: float) -> float:
        """Student's t allows for a dispersion that was estimated."""
        p, response = (1 + check_level(level)) / 2, self.estimate.likelihood.response
        return stdtrit(response.residual_df, p) if self.dispersion else ndtri(p)

    def require_likelihood(self) -> None:
        if self.criterion is not Criterion.LIKELIHOOD:
            raise FormulaError(
                f"This fit ({self.criterion.value}) has no ordinary likelihood ratio. Use a Wald "
                "test, as in test(term, method='wald'), or the limits from summary()."
            )

    def summarise_quantity(
        self, quantity: Quantity, level: float, method: str | None = None
    ) -> Summary:
        z, methods = self.compute_critical_value(level), self._list_methods(quantity)
        label = "method for a known litter" if self.is_conditional else "method"
        check_choice(label, method := method or methods[0], methods)
        if isinstance(quantity, ExplicitQuantity):
            return summarise_explicit(self.estimate, quantity, z, level, method)
        if isinstance(quantity, ImplicitRatio):
            table = summarise_ratio(self.estimate, quantity, z, method)
        else:
            table = summarise_implicit(self.estimate, quantity, z, method)
        table.insert(4, "interval", format_interval(level, method))
        return table

    def _list_methods(self, quantity: Quantity) -> list[str]:
        """The default comes first."""
        if self.is_conditional and isinstance(quantity, ImplicitRatio):
            return ["delta"]
        if not isinstance(quantity, ExplicitQuantity):
            return ["delta", "fieller"] if self.is_conditional else ["profile", "fieller", "delta"]
        if self.is_conditional or quantity.support == "real":
            return ["delta"]
        # Delta limits take a parameter on a bound as known, and do not exist under separation.
        fit, likelihood = self.estimate, self.estimate.likelihood
        needs_profile = quantity.support == "proportion" or (
            fit.status != "converged"
            and self.profiles_by_default
            and likelihood.cost <= MAX_PREDICTION_PROFILE_COST
            and not (
                likelihood.geometry.bounded
                or likelihood.layout.select_names(Role.SHAPE, Role.POWER)
            )
            and np.abs(fit.point).max() < MAX_PREDICTION_PROFILE_COORDINATE
        )
        return ["profile", "delta"] if needs_profile else ["delta", "profile"]

    def compute_variances(self, known_mask: np.ndarray, f: Function) -> np.ndarray:
        return compute_asymptotic_variances(
            self.estimate.point, self.estimate.information, self.estimate.fixed_mask, known_mask, f
        )

    def condition_on_groups(self, indices: np.ndarray) -> tuple[Self, Function]:
        """The new coordinates are standard normal, and move each effect from its conditional mode.
        The groups of one call share them."""
        integrator, start = self.estimate.likelihood.require_integrator(), self.points.shape[1]
        cells, count = integrator.partition.cell[indices], len(integrator.effects.inner)

        @ignore_float_errors()
        def compute_effects(points: np.ndarray) -> np.ndarray:
            mode, factor = find_highest_mode(
                integrator.build_integrand(self.estimate.likelihood.complete_points(points), cells),
                1e-9,
            )
            t = np.moveaxis(points[..., start : start + count, None], -2, 0)
            return integrator.scale_effects(points, mode + np.array(unwhiten(factor, t)))

        estimate = self.estimate.extend(count)
        return replace(self, estimate=estimate, is_conditional=True), compute_effects

    def drop_units(self, cells: Iterable[int]) -> Iterator[Self]:
        likelihood = self.estimate.likelihood
        for counts in map(likelihood.compute_counts_without, cells):
            yield replace(self, estimate=compute_estimate(likelihood, counts, refine_rule=False))


def compute_asymptotic_variances(
    point: np.ndarray,
    information: np.ndarray,
    fixed_mask: np.ndarray,
    known_mask: np.ndarray,
    f: Function,
) -> np.ndarray:
    """As `Estimator.compute_variances`, by the delta method. Other parameters in `fixed_mask`
    stay fixed in both. The variance of what the data do not determine is infinite."""
    # In these units a shape near its limit, which hardly moves the curve, still counts in full.
    units = 1 / np.sqrt(np.abs(np.diag(information)) + 1e-300)
    gradient, variances = zero_nonfinite(compute_jacobian(f, point)) * units, []
    for mask in (fixed_mask & ~known_mask, fixed_mask | known_mask):
        covariance, flat = invert_information(information * units * units[:, None], 0 * point, mask)
        variance = np.vecdot(gradient @ covariance, gradient)
        variances.append(np.where(has_component_along(gradient, flat), np.inf, variance))
    return np.array(variances)


def fit_mle(specification: Specification, options: MLEOptions | None = None) -> MLEstimator:
    options, likelihood = options or {}, specification.likelihood
    firth, order, method = (
        options.get("firth", False),
        options.get("quadrature"),
        options.get("method", "ml"),
    )
    is_quasi = specification.family == "quasi_binomial"
    check_choice("method", method, ["ml", "paper"])
    if (options.get("dispersion") is not None and not is_quasi) or (is_quasi and firth):
        raise FormulaError(
            t"dispersion= goes with {Option('family', 'quasi_binomial')}, and firth= does not."
        )
    if likelihood.laplace or (
        likelihood.needs_laplace and (order is None or likelihood.layout.latent_count)
    ):
        if order not in (None, 1):
            raise FormulaError(
                "Several groupings take Laplace's approximation. Leave out quadrature=."
            )
        likelihood = likelihood.with_laplace()
    elif order is not None:
        if order not in range(1, MAX_QUADRATURE_ORDER + 1):
            raise DataError(
                f"quadrature is a number of nodes from 1 to {MAX_QUADRATURE_ORDER}; got {order}."
            )
        likelihood = likelihood.with_rule(QuadratureRule(order, tolerance=1e-9))
    if is_quasi:
        fit, dispersion = fit_quasi_likelihood(likelihood, options.get("dispersion") or "pearson")
        return MLEstimator(specification, fit, options, Criterion.QUASI, dispersion)
    refine_rule = bool(likelihood.integrator) and not (order or likelihood.laplace)
    fit = compute_estimate(likelihood, likelihood.counts, firth=firth, refine_rule=refine_rule)
    if method == "paper":
        return MLEstimator(
            specification, fit_published_estimator(likelihood, fit), options, Criterion.PUBLISHED
        )
    if fit.likelihood is not specification.likelihood:
        specification = specification.with_priors(
            specification.priors.with_likelihood(fit.likelihood)
        )
    return MLEstimator(
        specification, fit, options, Criterion.FIRTH if firth else Criterion.LIKELIHOOD
    )
