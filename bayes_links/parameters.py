"""Parameters other than regression coefficients: their range, scale and default prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.pickling import reduce_with_functions


@dataclass(frozen=True)
class Scale:
    """A monotone scale on which a parameter is searched, and has its normal prior."""

    label: str
    forward: Callable[[Namespace, Array], Array]
    backward: Callable[[Namespace, Array], Array]

    def __reduce__(self) -> str | tuple[object, ...]:
        # This module's scales are pickled by name, and a user's by value.
        names = (name for name, value in globals().items() if value is self)
        return next(names, None) or reduce_with_functions(self)


LINEAR = Scale("{}", lambda xp, x: x, lambda xp, s: s)
LOG = Scale("log({})", lambda xp, x: xp.log(x), lambda xp, s: xp.exp(s))
SQRT = Scale("sqrt({})", lambda xp, x: xp.sqrt(x), lambda xp, s: s**2)
LOG1P = Scale("log1p({})", lambda xp, x: xp.log1p(x), lambda xp, s: xp.expm1(s))
ASINH = Scale("asinh({})", lambda xp, x: xp.arcsinh(x), lambda xp, s: xp.sinh(s))
ATANH = Scale("atanh({})", lambda xp, x: xp.arctanh(x), lambda xp, s: xp.tanh(s))


class Role(Enum):
    """What a parameter other than a coefficient does in a model."""

    SHAPE = auto()
    POWER = auto()
    ASYMPTOTE = auto()
    THRESHOLD = auto()
    VARIANCE = auto()
    """An SD, a dispersion or a correlation within groups. Its null is an end of its range."""
    CORRELATION = auto()
    """Between two responses."""


@dataclass(frozen=True)
class Parameter:
    """A link's shape, or any other parameter that both engines confine to a range.

    Parameters
    ----------
    name : str
        The keyword by which a link's methods take it.
    null : float
        Its value in the simplest model, and the centre of its default prior.
    range : tuple of float
        The bounds of the search and of that prior.
    prior_sd : float
        The SD of that prior, which is normal on `scale`.
    scale : Scale
        The monotone scale on which it is searched.
    domain : tuple of float
        The values for which the formulas are defined.
    start : float, optional
        The only start needed, if it does not give rise to several maxima.
    grid : tuple of float
        The only values that maximum likelihood may choose, if any.
    prior_scale : Scale, optional
        The prior's scale, where that would not do for a search.
    role : Role
        What it does in a model.
    is_relative : bool
        Whether the reported value is an affine function of this one, whose terms depend on other
        parameters or on the data's units.
    """

    name: str
    null: float
    range: tuple[float, float]
    prior_sd: float
    scale: Scale = LINEAR
    domain: tuple[float, float] = (-np.inf, np.inf)
    start: float | None = None
    grid: tuple[float, ...] = ()
    prior_scale: Scale | None = None
    role: Role = Role.SHAPE
    is_relative: bool = False

    @property
    def for_prior(self) -> "Parameter":
        """The same parameter, on the scale of its prior."""
        return replace(self, scale=self.prior_scale, prior_scale=None) if self.prior_scale else self

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range, on the search scale."""
        lower, upper = self.scale.forward(np, np.array(self.range, dtype=float))
        return float(lower), float(upper)

    @property
    def centre(self) -> float:
        """The prior's centre, on the search scale."""
        return float(np.clip(self.scale.forward(np, float(self.null)), *self.bounds))

    @property
    def search_domain(self) -> tuple[float, float]:
        """The domain, on the search scale."""
        with ignore_float_errors():
            lower, upper = self.scale.forward(np, np.array(self.domain))
        return float(lower), float(upper)

    def list_starts(self, *, wide: bool) -> np.ndarray:
        """List the values from which searches begin.

        Parameters
        ----------
        wide : bool
            Spread them across the range, and not only near the centre.

        Returns
        -------
        ndarray
            On the search scale.
        """
        if self.start is not None:
            return np.clip([self.scale.forward(np, self.start)], *self.bounds)
        near = self.centre + self.prior_sd * np.array([-1.0, 0.0, 1.0])
        return np.unique(np.clip([*near, *np.linspace(*self.bounds, 5 * wide)], *self.bounds))
