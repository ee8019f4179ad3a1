"""The record that defines a link, and what every link inherits from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from bayes_links.arrays import ignore_float_errors, namespace
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.errors import FormulaError, suggest_choice
from bayes_links.links.tabulation import interpolate_tails, is_worth_tabulating
from bayes_links.parameters import Parameter
from bayes_links.pickling import reduce_with_functions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Pair = tuple[Array, Array]


@dataclass(frozen=True, repr=False, eq=False)
class Link:
    """A distribution function F that turns a linear predictor into a probability.

    Each defining function takes the array namespace `xp`, its argument, and then the shapes in
    order. The methods take NumPy arrays or PyTensor tensors, with shapes by keyword (`lambda_` for
    `lambda`).

    Parameters
    ----------
    name : str
        The link's name in the registry.
    tails : callable
        `tails(xp, eta, *shapes)` gives log F and log(1 - F).
    log_density : callable
        `log_density(xp, eta, *shapes)` gives log F'.
    inverse : callable
        `inverse(xp, p, *shapes)` gives eta, for 0 < p < 1.
    shapes : tuple of Parameter
        The parameters of the family.
    support : callable, optional
        If F reaches 0 or 1, `support(xp, *shapes)` gives the two values of eta at which it does.
        Either may be infinite. The other functions are then called only between them.
    standard : callable, optional
        `standard(xp, *shapes)` replaces the location and scale that `standardise` derives.
    log_concave : bool
        Whether both log tails are concave, so that one search finds the maximum.
    density_of_tails : bool
        Whether `log_density` takes the pair of log tails in place of eta, which can save work.
    fixed : dict
        The shapes that are not estimated, with their values.
    is_costly : bool
        Whether to interpolate the tails, to 1e-5 in log odds, for many draws and rows at
        once.
    corners : callable, optional
        For a link with unbounded support, `corners(xp, *shapes)` gives values of eta around any
        sharp bend of F. The pieces of a quadrature end there.

    Examples
    --------
    >>> from bayes_links import get_link
    >>> float(get_link("aranda_ordaz_asymmetric").cdf(0.0, lambda_=1.0))
    0.5
    """

    name: str
    tails: Callable[..., Pair]
    log_density: Callable[..., Array]
    inverse: Callable[..., Array]
    shapes: tuple[Parameter, ...] = ()
    support: Callable[..., Pair] | None = None
    standard: Callable[..., Pair] | None = None
    log_concave: bool = False
    density_of_tails: bool = False
    fixed: Mapping[str, float] = field(default_factory=dict)
    is_costly: bool = False
    corners: Callable[..., list[Array]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_with_functions(self)

    def __repr__(self) -> str:
        fixed = ", ".join(f"{name}={value:g}" for name, value in self.fixed.items())
        return f"{self.name}({fixed})" if fixed else self.name

    @property
    def free(self) -> tuple[Parameter, ...]:
        """The shapes that a model estimates."""
        return tuple(shape for shape in self.shapes if shape.name not in self.fixed)

    def fix(self, **shapes: float) -> "Link":
        """Fix some shapes.

        Parameters
        ----------
        **shapes : float
            Their values, by name.

        Returns
        -------
        Link
            A copy that does not estimate them.
        """
        fixed = dict(self.fixed)
        for name, value in shapes.items():
            fixed[self._validate_shape(name, value).name] = float(value)
        return replace(self, fixed=fixed)

    def with_range(self, **ranges: tuple[float, float]) -> "Link":
        """Change the ranges of some shapes, in both engines.

        Parameters
        ----------
        **ranges : tuple of float
            The lower and upper bound, by name.

        Returns
        -------
        Link
            A copy with those ranges.
        """
        shapes = {shape.name: shape for shape in self.shapes}
        for name, (lower, upper) in ranges.items():
            shape = self._validate_shape(name, lower, upper)
            if lower >= upper:
                raise FormulaError(f"The range of {name} must be (lower, upper), lower first.")
            shapes[shape.name] = replace(shape, range=(float(lower), float(upper)))
        return replace(self, shapes=tuple(shapes.values()))

    @cached_property
    def mirrored(self) -> "Link":
        """The link 1 - F(-eta), with the same shapes."""
        support, standard, corners = self.support, self.standard, self.corners

        def mirror_density(xp: Namespace, x: Array, *shapes: Array) -> Array:
            return self.log_density(xp, x[::-1] if self.density_of_tails else -x, *shapes)

        def mirror_support(xp: Namespace, *shapes: Array) -> Pair:
            lower, upper = cast(Callable[..., Pair], support)(xp, *shapes)
            return -upper, -lower

        def mirror_standard(xp: Namespace, *shapes: Array) -> Pair:
            location, scale = cast(Callable[..., Pair], standard)(xp, *shapes)
            return -location, scale

        def mirror_corners(xp: Namespace, *shapes: Array) -> list[Array]:
            return [-eta for eta in cast(Callable[..., list[Array]], corners)(xp, *shapes)]

        return replace(
            self,
            tails=lambda xp, eta, *shapes: self.tails(xp, -eta, *shapes)[::-1],
            log_density=mirror_density,
            inverse=lambda xp, p, *shapes: -self.inverse(xp, 1 - p, *shapes),
            support=mirror_support if support else None,
            standard=mirror_standard if standard else None,
            corners=mirror_corners if corners else None,
        )

    def log_tails(self, eta: Array, **shapes: Array) -> Pair:
        """Compute log F and log(1 - F), each accurate however small it is.

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        tuple of array
            The two logs.
        """
        return cast(Pair, self.logs(eta, shapes, density=False))

    def logs(
        self, eta: Array, shapes: Mapping[str, Array], *, density: bool = True
    ) -> tuple[Array, ...]:
        """Compute the `log_tails` and, for less than it costs alone, the log density.

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        shapes : dict
            Each free shape, by name.
        density : bool
            Whether to add the log density.

        Returns
        -------
        tuple of array
            Two logs, or three.
        """
        xp, eta, values = self._prepare(eta, shapes)
        with ignore_float_errors():
            if self.is_costly and not density and is_worth_tabulating(eta, values):
                return interpolate_tails(self, eta, values)
            if self.support:
                below, above, eta = _mask_outside(xp, eta, *self.support(xp, *values))
            found: tuple[Array, ...] = self.tails(xp, eta, *values)
            if density:
                log_f = self.log_density(xp, found if self.density_of_tails else eta, *values)
                found = (*found, log_f)
            if not self.support:
                return found
            beyond = zip(found, (-np.inf, 0.0, -np.inf), (0.0, -np.inf, -np.inf), strict=False)
            return tuple(xp.where(below, low, xp.where(above, high, x)) for x, low, high in beyond)

    def log_cdf(self, eta: Array, **shapes: Array) -> Array:
        """Compute log F.

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        array
            One value for each eta.
        """
        return self.log_tails(eta, **shapes)[0]

    def log_sf(self, eta: Array, **shapes: Array) -> Array:
        """Compute log(1 - F).

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        array
            One value for each eta.
        """
        return self.log_tails(eta, **shapes)[1]

    def cdf(self, eta: Array, **shapes: Array) -> Array:
        """Compute F.

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        array
            One value for each eta.
        """
        log_p = self.log_cdf(eta, **shapes)
        return namespace(log_p).exp(log_p)

    def log_pdf(self, eta: Array, **shapes: Array) -> Array:
        """Compute the log of the density F'.

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        array
            One value for each eta.
        """
        return self.logs(eta, shapes)[2]

    def pdf(self, eta: Array, **shapes: Array) -> Array:
        """Compute the density F'.

        Parameters
        ----------
        eta : array_like or tensor
            The linear predictor.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        array
            One value for each eta.
        """
        log_f = self.log_pdf(eta, **shapes)
        return namespace(log_f).exp(log_f)

    def quantile(self, p: Array, **shapes: Array) -> Array:
        """Invert F.

        Parameters
        ----------
        p : array_like or tensor
            Probabilities.
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        array
            The eta at which F is `p`. At 0 and 1 these are the ends of the support.
        """
        xp, p, values = self._prepare(p, shapes)
        with ignore_float_errors():
            lower, upper = self.support(xp, *values) if self.support else (-np.inf, np.inf)
            inside = (p > 0) & (p < 1)
            edge = xp.where((p < 0) | (p > 1), np.nan, xp.where(p <= 0, lower, upper))
            return xp.where(
                inside, self.inverse(xp, xp.where(inside, p, 0.5), *values), edge + p * 0
            )

    def list_kinks(self, **shapes: Array) -> list[Array]:
        """List the values of eta at which F is not smooth, or bends sharply.

        Parameters
        ----------
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        list of array
            The two ends of a bounded support, clipped to 1e9 in magnitude, or else any `corners`.
        """
        xp, _, values = self._prepare(0.0, shapes)
        if self.bounded:
            return [xp.clip(self.quantile(p, **shapes), -1e9, 1e9) for p in (0.0, 1.0)]
        return self.corners(xp, *values) if self.corners else []

    def standardise(self, **shapes: Array) -> Pair:
        """Find the location and scale with which F(location + scale * t) resembles expit(t).

        Parameters
        ----------
        **shapes : array_like or tensor
            Each free shape, by name.

        Returns
        -------
        tuple of array
            With these the two cross 1/2 together, and are equally wide between 0.2 and 0.8.
        """
        xp, _, values = self._prepare(0.0, shapes)
        with ignore_float_errors():
            if self.standard:
                return self.standard(xp, *values)
            levels = xp.asarray(np.array([0.2, 0.5, 0.8]))
            eta = self.inverse(xp, levels, *(value[..., None] for value in values))
            return eta[..., 1], (eta[..., 2] - eta[..., 0]) / np.log(16.0)

    def plot(self, *, ax: "Axes | None" = None, **shapes: ArrayLike) -> "Axes":
        """Draw the family's curves, each scaled to resemble the logit from 20% to 80%.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        **shapes : dict
            The values to draw of each free shape, in every combination. By default, each moves in
            turn by two prior SDs from its null.

        Returns
        -------
        Axes
            The plot, with the logit dashed.
        """
        import matplotlib.pyplot as plt

        ax, t = ax or plt.subplots(layout="constrained")[1], np.linspace(-6, 6, 241)
        nulls = {s.name: float(s.scale.backward(np, s.centre)) for s in self.free}
        if given := {self._find_shape(name).name: np.ravel(x) for name, x in shapes.items()}:
            settings = [
                nulls | dict(zip(given, row, strict=True)) for row in product(*given.values())
            ]
        else:
            settings = [nulls] + [
                nulls | {s.name: float(s.scale.backward(np, end))}
                for s in self.free
                for end in np.clip(s.centre + np.array([-2, 2]) * s.prior_sd, *s.bounds)
                if end != s.centre
            ]
        for setting in settings:
            location, scale = (link := self.fix(**setting)).standardise()
            label = ", ".join(f"{name} = {value:.3g}" for name, value in link.fixed.items())
            ax.plot(t, link.cdf(location + scale * t), label=label or self.name)
        ax.plot(t, expit(t), "k--", lw=1, label="logit")
        ax.set(title=self.name, xlabel="Standardised predictor", ylabel="Probability")
        ax.legend(frameon=False, fontsize="small")
        return ax

    @cached_property
    def fixed_standard(self) -> Pair | None:
        """The result of `standardise`, unless it moves with free shapes."""
        if self.free:
            return None
        location, scale = self.standardise()
        return float(location), float(scale)

    @cached_property
    def bounded(self) -> bool:
        """Whether F reaches 0 or 1 at a finite eta for some shapes in range."""
        names = [shape.name for shape in self.free]
        return self.support is not None and any(
            np.isfinite(self.quantile([0.0, 1.0], **dict(zip(names, corner, strict=True)))).any()
            for corner in product(*(shape.range for shape in self.free))
        )

    @cached_property
    def _shapes_by_name(self) -> dict[str, Parameter]:
        return {shape.name: shape for shape in self.shapes}

    def _find_shape(self, name: str) -> Parameter:
        if not (shape := self._shapes_by_name.get(name.rstrip("_"))):
            raise FormulaError(
                f"{self.name} has no shape {name!r}. {suggest_choice(name, self._shapes_by_name)}"
            )
        return shape

    def _validate_shape(self, name: str, *values: float) -> Parameter:
        shape = self._find_shape(name)
        lower, upper = shape.domain
        for value in values:
            with ignore_float_errors():
                on_scale = np.isfinite(shape.scale.forward(np, value))
            if not (lower <= value <= upper and on_scale):
                raise FormulaError(
                    f"{self.name} is not defined at {shape.name} = {value}. "
                    f"Choose a value between {lower:g} and {upper:g}."
                )
        return shape

    def _prepare(self, x: Array, shapes: Mapping[str, Array]) -> tuple[Namespace, Array, list[Any]]:
        if not (self.shapes or shapes):
            return (xp := namespace(x)), xp.asarray(x), []
        given = {**self.fixed, **{self._find_shape(name).name: v for name, v in shapes.items()}}
        if missing := [shape.name for shape in self.shapes if shape.name not in given]:
            raise FormulaError(f"{self.name} needs a value for {' and '.join(missing)}.")
        xp = namespace(x, *given.values())
        return xp, xp.asarray(x), [xp.asarray(given[shape.name]) for shape in self.shapes]


def _mask_outside(
    xp: Namespace, eta: Array, lower: Array, upper: Array
) -> tuple[Array, Array, Array]:
    # Which values lie beyond each end of the support, and `eta` with those moved inside it.
    below, above = eta <= lower, eta >= upper
    top = xp.minimum(upper, xp.maximum(lower, 0.0) + 2)
    harmless = (xp.maximum(lower, top - 4) + top) / 2
    return below, above, xp.where(below | above, xp.constant(harmless), eta)
