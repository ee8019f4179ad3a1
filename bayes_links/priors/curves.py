"""The priors of a monotone curve: on its background, its BMD and its slope there."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import ndtr

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.errors import check_choice
from bayes_links.likelihood.asymptotes import BACKGROUND
from bayes_links.likelihood.curves.base import (
    BMD_PRIOR_REACH,
    LOG_LOG_SLOPE,
    REFERENCE_RISK,
    MonotoneCurve,
    declare_benchmark_dose,
)
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.links.base import Pair
from bayes_links.parameters import LOG, Parameter
from bayes_links.priors.defaults import COEFFICIENT_PRIOR, Marginal, TruncatedNormalPrior
from bayes_links.priors.doses import NamedDose, find_named_dose
from bayes_links.priors.joint import Priors, UserPriors

BMD_NAME = f"BMD{100 * REFERENCE_RISK:g}"
MIN_PLATEAU = 0.2
"""Of the extra risk. A curve must pass the reference risk to have the BMD that carries its
prior."""


@lru_cache(maxsize=64)
def _find_central_interval(marginal: TruncatedNormalPrior) -> np.ndarray:
    """Of 68% of the prior, in its unconstrained coordinate."""
    return marginal.encode(marginal.compute_quantiles(ndtr([-1.0, 1.0])))


class CurvePriors(Priors):
    """The BMD takes the place of the intercept, and the log-log slope that of the first shape.
    With other terms it is the BMD at their mean, and in a typical group. The user's prior may be on
    another dose."""

    def __init__(self, likelihood: Likelihood, given: UserPriors, curve: MonotoneCurve) -> None:
        layout, self._curve = likelihood.layout, curve
        self._dose = find_named_dose(given) or NamedDose(BMD_NAME, REFERENCE_RISK, True)
        for name in given:
            check_choice("prior of a curve", name, [self._dose.name, *layout.auxiliary])
        super().__init__(
            likelihood, {k: prior for k, prior in given.items() if k != self._dose.name}
        )
        self.given, self.size, self._slope_name = dict(given), self.size - 1, None
        if curve.convert_slope and (name := curve.link.shapes[0].name) not in given:
            self._slope_name = name
            self.marginals[name] = TruncatedNormalPrior("log(slope_at_bmd)", LOG_LOG_SLOPE)
        if curve.has_maximum and "maximum" not in given:
            plateau = layout.auxiliary["maximum"]
            floor = 1 - (1 - MIN_PLATEAU) * (1 - plateau.domain[0])
            variable = self.marginals["maximum"].variable
            self.marginals["maximum"] = TruncatedNormalPrior(
                variable, replace(plateau, range=(floor, 1.0))
            )
        if "background" in self.marginals.keys() - given.keys():  # Whatever the curve's own range.
            self.marginals["background"] = TruncatedNormalPrior(
                self.marginals["background"].variable, BACKGROUND.for_prior
            )
        self.marginals = {self._dose.name: self._build_bmd_prior()} | self.marginals

    def _build_bmd_prior(self) -> Marginal:
        rows = self.likelihood.response.patterns
        log_doses = rows.offset[~rows.control]
        parameter = declare_benchmark_dose(self._dose.name, log_doses)
        if self._dose.name not in self.given:
            return TruncatedNormalPrior(f"log({self._dose.name})", parameter)
        from bayes_links.priors.user import UserPrior

        return UserPrior(self._dose.name, self.given[self._dose.name], parameter)

    def without_effect(self) -> Self:
        """With the BMD so high that the risk is the background at every dose."""
        other, rows = copy(self), self.likelihood.response.patterns
        far = float(np.exp(rows.offset[~rows.control].max() + 2 * BMD_PRIOR_REACH))
        prior = TruncatedNormalPrior(
            f"log({self._dose.name})",
            Parameter(self._dose.name, far, (far / 1e3, far * 1e3), 1.0, LOG),
        )
        other.given = {name: own for name, own in self.given.items() if name != self._dose.name}
        other.marginals = self.marginals | {self._dose.name: prior}
        return other

    def decode_bmd(self, z: np.ndarray) -> np.ndarray:
        """At the reference risk."""
        name, curve = self._dose.name, self.likelihood.response.curve
        value = self.marginals[name].decode(z[..., self.size])[0]
        if name == BMD_NAME:
            return value if name in self.given else np.exp(value)
        shapes, factor = (
            curve.decode(point := self.evaluate(z)[0]).shapes,
            self._compute_net_factor(point),
        )
        reference, own = (
            curve.link.quantile(p, **shapes)
            for p in (REFERENCE_RISK * factor, self._compute_level(factor))
        )
        return value * np.exp(reference - own + np.zeros((len(z), 1)))[..., 0]

    def _compute_net_factor(self, point: Array) -> Array:
        """Net risk over extra risk."""
        if not self._curve.has_maximum:
            return 1.0
        layout = self.likelihood.layout
        floor = layout.auxiliary["maximum"].domain[0]
        return (1 - floor) / (point[..., layout.names.index("maximum"), None] - floor)

    def _compute_level(self, net_factor: Array) -> Array:
        """The net risk at the dose that carries the prior."""
        return self._dose.level * (net_factor if self._dose.is_benchmark else 1.0)

    def compute_prior_ratio(
        self, z: np.ndarray, name: str, shift: float, stretch: float
    ) -> np.ndarray:
        """The name `slope` stands for any curve's own."""
        name = self._slope_name or name if name == "slope" else name
        return super().compute_prior_ratio(z, name, shift, stretch)

    def to_internal_scale(self, standardised: Array, values: Mapping[str, Array]) -> Array:
        xp, curve, layout = (
            namespace(values[self._dose.name]),
            self.likelihood.response.curve,
            self.likelihood.layout,
        )
        log_bmd = (
            xp.log(values[self._dose.name])
            if self._dose.name in self.given
            else values[self._dose.name]
        )[..., None]
        standardised = xp.concatenate([xp.zeros_like(log_bmd), standardised], axis=-1)
        point = super().to_internal_scale(standardised, values)
        factor = self._compute_net_factor(point)
        if self._slope_name and self._curve.convert_slope:
            j, slope = (
                layout.names.index(self._slope_name),
                xp.exp(values[self._slope_name][..., None]),
            )
            shape = xp.log(self._curve.convert_slope(xp, slope, REFERENCE_RISK * factor))
            point = xp.concatenate([point[..., :j], shape, point[..., j + 1 :]], axis=-1)
        state = curve.decode(point)
        eta = curve.link.quantile(self._compute_level(factor), **state.shapes)
        intercept = (eta - state.location - log_bmd + curve.predictor.mean_offset) / state.scale
        return xp.concatenate([intercept, point[..., 1:]], axis=-1)

    def build_starts(self, *, wide: bool = False) -> np.ndarray:
        """The centre of the priors, with the BMD across its prior."""
        centre, scale = self.approximate()
        starts = np.tile(np.pad(centre, (0, self.likelihood.layout.latent_count)), (5, 1))
        starts[:, self.size] += scale[self.size] * np.linspace(-1.5, 1.0, 5)
        return starts

    def approximate(self) -> Pair:
        """The centre and the scale of each unconstrained coordinate."""
        pairs = [(0.0, COEFFICIENT_PRIOR.scale)] * self.size
        for marginal in self.marginals.values():
            if isinstance(marginal, TruncatedNormalPrior):
                lower, upper = _find_central_interval(marginal)
            else:  # A value outside the support encodes as a typical one.
                lower, upper = marginal.encode(np.array([np.nan])) + np.array([-1.0, 1.0])
            pairs.append(((lower + upper) / 2, (upper - lower) / 2))
        centre, scale = np.array(pairs).T
        return centre, scale

    def _list_default_coefficients(self) -> list[str]:
        return super()._list_default_coefficients()[1:]
