"""The default priors. Each gives its density on NumPy and its PyMC variable from the same
values."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy.special import expit, gammaln, logit, ndtr, ndtri

from bayes_links.parameters import Parameter

if TYPE_CHECKING:
    import pymc as pm
    from pytensor.tensor import TensorVariable


class Marginal(Protocol):
    """The prior of one variable, and its map to an unconstrained coordinate."""

    @property
    def variable(self) -> str: ...

    def decode(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The value, its log prior density and the log Jacobian."""

    def encode(self, value: np.ndarray) -> np.ndarray: ...

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """In the unconstrained coordinate."""

    def describe(self) -> str: ...

    def register(self, model: "pm.Model", *, flat: bool = False) -> "TensorVariable":
        """As a free variable of `model`."""


@dataclass(frozen=True)
class CoefficientPrior:
    """A spherical multivariate t on the standardised coefficients."""

    degrees_of_freedom: float = 4.0
    """Few enough that a steep curve can overrule the prior."""
    scale: float = 3.0
    """One SD of a covariate can take a risk from 5% to 50% within one unit of this."""

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        size, df = values.shape[-1], self.degrees_of_freedom
        half, squared_scale = (df + size) / 2, df * self.scale**2
        constant = gammaln(half) - gammaln(df / 2) - size / 2 * np.log(np.pi * squared_scale)
        return constant - half * np.log1p(np.einsum("...i,...i", values, values) / squared_scale)

    def draw(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        variance = self.degrees_of_freedom / rng.chisquare(self.degrees_of_freedom, (count, 1))
        return self.scale * np.sqrt(variance) * rng.standard_normal((count, size))

    def register(self, model: "pm.Model", size: int, *, flat: bool = False) -> "TensorVariable":
        import pymc as pm

        model.add_coord("direction", range(size))
        if flat:
            return pm.Flat("standardised", shape=size, dims="direction")
        df, factor = self.degrees_of_freedom, self.scale * np.eye(size)
        return pm.MvStudentT(
            "standardised", nu=df, mu=np.zeros(size), chol=factor, dims="direction"
        )

    def describe(self) -> str:
        return f"multivariate t({self.degrees_of_freedom:g} df, scale {self.scale:g})"


COEFFICIENT_PRIOR = CoefficientPrior()


@dataclass(frozen=True)
class TruncatedNormalPrior:
    """A parameter's truncated normal prior, on its `scale`."""

    variable: str
    parameter: Parameter

    def decode(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (lower, upper), centre, sd = self.arguments
        fraction = expit(z)
        value = lower + (upper - lower) * fraction
        log_density = -0.5 * ((value - centre) / sd) ** 2 - self._log_mass
        # log(fraction * (1 - fraction)), from the larger factor, which does not underflow.
        log_slope = 2 * np.log(np.maximum(fraction, 1 - fraction)) - np.abs(z)
        return value, log_density, np.log(upper - lower) + log_slope

    def encode(self, value: np.ndarray) -> np.ndarray:
        lower, upper = self.arguments[0]
        return logit(np.clip((value - lower) / (upper - lower), 1e-12, 1 - 1e-12))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.encode(self.compute_quantiles(rng.random(count)))

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        bounds, centre, sd = self.arguments
        lower, upper = ndtr((np.array(bounds) - centre) / sd)
        return centre + sd * ndtri(lower + levels * (upper - lower))

    def describe(self) -> str:
        (lower, upper), centre, sd = self.arguments
        return (
            f"{self.variable} ~ Normal({centre:.3g}, {sd:g}) on [{lower:.3g}, {upper:.3g}]"
            + ", between its grid's values too" * bool(self.parameter.grid)
        )

    @cached_property
    def arguments(self) -> tuple[tuple[float, float], float, float]:
        """The bounds, the centre and the standard deviation."""
        return self.parameter.bounds, self.parameter.centre, self.parameter.prior_sd

    @cached_property
    def _log_mass(self) -> float:
        (lower, upper), centre, sd = self.arguments
        return np.log(
            np.sqrt(2 * np.pi) * sd * (ndtr((upper - centre) / sd) - ndtr((lower - centre) / sd))
        )

    def register(self, model: "pm.Model", *, flat: bool = False) -> "TensorVariable":
        from bayes_links.priors.centred_normal import register_centred_normal

        return register_centred_normal(self.variable, *self.arguments, flat=flat)
