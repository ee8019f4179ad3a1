"""Integrating a group's standard normal effects out of its likelihood.

Arrays are laid out as (node, cell, *batch, group), without the axes that do not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import roots_hermitenorm, roots_legendre, softmax

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array, Namespace

type Factor = list[list[Array]]
"""A small lower-triangular matrix, as rows of arrays."""

PRIOR_BREAKS = np.array([-8.0, -4.0, 0.0, 4.0, 8.0])
MODE_BREAKS = np.array([-14.0, -5.0, -2.0, 0.0, 2.0, 5.0, 14.0])
"""The ends of the pieces, in SDs of the prior and of the integrand at its mode. The second reach
further, for exponential tails."""
UNIFORM_RADIUS_FACTOR = 1.1
"""The radius is this times the square root of the order, so that the errors of truncation and of
the step fall together."""


@dataclass(frozen=True)
class QuadratureRule:
    """How to integrate. The `kind` is one of:

    - `hermite`: adaptive Gauss-Hermite, with `order` nodes for each effect;
    - `split`: Gauss-Legendre, with `order` nodes on each piece between the shoulders of the
      litter's own mode, those of the prior, and any boundary of the supports;
    - `shared`: the same, on pieces that follow the link and so serve all binomial groups with the
      same covariates;
    - `uniform`: the trapezoid rule on a ball of the effects, `order` nodes across, which all
      binomial groups share;
    - `exact`: the closed form, for an integrand that is normal;
    - `laplace`: Laplace's approximation over the effects of all groups at once.
    """

    order: int
    kind: str = "hermite"
    tolerance: float = 1e-6
    """How closely the mode is found. It affects the result only within the rule's own error."""
    steps: int = 40

    def __str__(self) -> str:
        if self.kind in ("exact", "laplace"):
            return "the exact formula" if self.kind == "exact" else "Laplace's approximation"
        if self.kind == "hermite":
            return f"adaptive Gauss-Hermite quadrature, {self.order} nodes"
        if self.kind == "uniform":
            return f"the trapezoid rule, {self.order} nodes for each effect"
        return f"piecewise Gauss-Legendre quadrature, {self.order} nodes a piece"

    @property
    def has_shared_nodes(self) -> bool:
        return self.kind in ("shared", "uniform")

    def count_nodes(self, effects: int) -> int:
        if self.kind == "uniform":
            return len(build_uniform_rule(self.order, effects)[1])
        return 14 * self.order if self.kind in ("split", "shared") else self.order**effects


@dataclass(frozen=True)
class Integrand:
    """The effects z shift each cell's predictor by `sum(loadings[i] * z[i])` standardised units."""

    conditional: Callable[[Array], Array]
    """Each cell's log-likelihood, given its shift."""
    loadings: list[Array]
    guess: Array
    """Roughly the shift that suits each cell best, with the `precision` of that."""
    precision: Array
    feasible: tuple[Array, Array] | None = None
    """With one effect and a link with bounded support: the z between which the group is
    possible."""
    kinks: Array | None = None

    def shift(self, z: Array, nodes: bool = False) -> Array:
        first, *others = (
            a * (z[i][:, None] if nodes else z[i]) for i, a in enumerate(self.loadings)
        )
        return sum(others, first)

    def differentiate(self, shift: Array, h: float | np.ndarray) -> tuple[Array, Array]:
        """The slope of each cell's log-likelihood, and minus its second derivative."""
        values = self.conditional(shift + h * expand_leading(np.array([-1.0, 0.0, 1.0]), shift))
        return (values[2] - values[0]) / (2 * h), (2 * values[1] - values[0] - values[2]) / h**2

    def log_joint(self, z: Array) -> Array:
        """At each node, without the normal density's constant."""
        prior = sum(z[i] ** 2 for i in range(len(self.loadings))) / 2
        return self.conditional(self.shift(z, nodes=True)).sum(axis=1) - prior


def expand_leading(values: np.ndarray, like: Array) -> np.ndarray:
    """`values` along a new first axis, to broadcast against `like`."""
    return values.reshape(-1, *[1] * like.ndim)


def find_mode(f: Integrand, tolerance: float, steps: int = 40) -> tuple[Array, Factor]:
    """The integrand's mode, and the Cholesky factor of its curvature there."""
    xp = namespace(f.guess)

    def compute_newton_step(z: Array) -> tuple[Array, Factor]:
        slope, curvature = f.differentiate(f.shift(z), 0.005)
        usable = xp.isfinite(curvature)
        return _solve_newton(
            xp, f, z, xp.where(usable, slope, 0.0), xp.where(usable, curvature, f.precision)
        )

    def compute_move(z: Array) -> Array:
        step = compute_newton_step(z)[0]
        step = step / (1 + abs(f.shift(step)).max(axis=0) / 1.5)
        if f.feasible is None:
            return step
        return xp.minimum(xp.maximum(step, 0.7 * (f.feasible[0] - z)), 0.7 * (f.feasible[1] - z))

    start = _approximate_mode(f)[0]
    if f.feasible is not None:
        margin = xp.minimum((f.feasible[1] - f.feasible[0]) / 10, 0.1)
        start = xp.minimum(xp.maximum(start, f.feasible[0] + margin), f.feasible[1] - margin)
    mode = xp.iterate(
        lambda z: z + compute_move(z), start, tolerance=tolerance, max_iterations=steps
    )
    return mode, [[xp.constant(entry) for entry in row] for row in compute_newton_step(mode)[1]]


def find_highest_mode(f: Integrand, tolerance: float) -> tuple[np.ndarray, Factor]:
    """The best of `find_mode` from the guesses, of `find_mode` from 0, and of one effect's kinks.

    A background can explain a group's events too, and so give a second mode near 0. A kink has no
    curvature, so its factor comes from the guesses."""
    kinks = list(f.kinks) if f.kinks is not None and len(f.loadings) == 1 else []
    modes, factors = zip(
        *((kink[None], _approximate_mode(f)[1]) for kink in kinks),
        *(find_mode(replace(f, guess=guess), tolerance) for guess in (f.guess, 0 * f.guess)),
        strict=True,
    )
    values = np.fmax(f.log_joint(candidates := np.stack(modes, axis=1)), -np.inf)
    # Taking the first of nearly equal values keeps the choice constant in finite differences.
    best = (values >= values.max(axis=0) - 1e-6).argmax(axis=0)

    def select_best(*arrays: np.ndarray) -> np.ndarray:
        stacked = np.array([np.broadcast_to(array, best.shape) for array in arrays])
        return np.take_along_axis(stacked, best[None], axis=0)[0]

    mode = np.array([select_best(*effect) for effect in candidates])
    return mode, [list(map(select_best, *rows, strict=True)) for rows in zip(*factors, strict=True)]


def _approximate_mode(f: Integrand) -> tuple[Array, Factor]:
    """As `find_mode`, from the guesses alone."""
    origin = [0.0] * len(f.loadings)
    return _solve_newton(namespace(f.guess), f, origin, f.precision * f.guess, f.precision)


def approximate_shift(f: Integrand, outer: np.ndarray) -> np.ndarray:
    """Each cell's shift at the mode that the guesses give, if its group is shifted by `outer`."""
    return outer + f.shift(_approximate_mode(replace(f, guess=f.guess - outer))[0])


def relinearise_integrand(f: Integrand, shift: np.ndarray) -> Integrand:
    """With guesses from the cells' own curves around `shift`. A step of sqrt(3) SDs follows a
    skewed posterior's mean, not its mode."""
    step = np.sqrt(3 / np.maximum(f.precision.sum(axis=0), 3.0))
    slope, curvature = f.differentiate(shift, step)
    usable, curvature = np.isfinite(curvature), np.maximum(curvature, np.abs(slope) / 4 + 1e-9)
    guess = np.where(usable, shift + slope / curvature, f.guess)
    return replace(f, guess=guess, precision=np.where(usable, curvature, f.precision))


def estimate_log_marginal(f: Integrand, t: Array) -> Array:
    """The log of an estimate of each group's marginal likelihood, which is unbiased if `t` is
    standard normal. A sampler that also moves `t` therefore needs no quadrature."""
    xp, (centre, factor) = namespace(f.guess), _approximate_mode(f)
    z = [(centre[i] + offset)[None] for i, offset in enumerate(unwhiten(factor, t))]
    return f.log_joint(z)[0] + (t * t).sum(axis=0) / 2 - sum(xp.log(row[-1]) for row in factor)


def _solve_newton(
    xp: Namespace, f: Integrand, z: Array, slope: Array, curvature: Array
) -> tuple[Array, Factor]:
    """The step to the top of the quadratic with these cell derivatives, and its factor."""
    curvature, factor, solved = xp.maximum(curvature, 0.0), list[list[Array]](), list[Array]()
    for i, a in enumerate(f.loadings):
        factor.append(row := list[Array]())
        for j in range(i + 1):
            entry = (curvature * a * f.loadings[j]).sum(axis=0) + float(i == j)
            entry = entry - sum(row[k] * factor[j][k] for k in range(j))
            row.append(xp.sqrt(xp.maximum(entry, 1.0)) if i == j else entry / factor[j][j])
        score = (slope * a).sum(axis=0) - z[i]
        solved.append((score - sum(row[k] * solved[k] for k in range(i))) / row[i])
    return xp.stack(unwhiten(factor, solved)), factor


def unwhiten(factor: Factor, t: Array) -> list[Array]:
    """Offsets from the mode, for standard normal coordinates `t`."""
    offsets: dict[int, Array] = {}
    for i in reversed(range(len(factor))):
        offsets[i] = (t[i] - sum(factor[k][i] * offsets[k] for k in offsets)) / factor[i][i]
    return list(offsets.values())[::-1]


def integrate(f: Integrand, rule: QuadratureRule) -> Array:
    """The log of each group's marginal likelihood."""
    xp = namespace(f.guess)
    if rule.kind == "exact":
        return estimate_log_marginal(f, np.zeros(len(f.loadings)))
    mode, factor = find_mode(f, rule.tolerance, rule.steps)
    if rule.kind == "split":
        centre, base = mode[0], xp.zeros_like(mode[0])
        likelihood_mode = (f.precision * f.guess * f.loadings[0]).sum(axis=0) / (
            (f.precision * f.loadings[0] ** 2).sum(axis=0) + 1e-6
        )
        breaks = [
            centre + expand_leading(MODE_BREAKS, centre) / factor[0][0],
            base + expand_leading(PRIOR_BREAKS, centre),
            xp.constant(xp.minimum(xp.maximum(likelihood_mode, -8.0), 8.0))[None],
        ]
        z, weights = build_piecewise_rule(
            xp, breaks + [f.kinks] * (f.kinks is not None), rule.order
        )
        return log_weighted_sum(xp, f.log_joint([z]), weights) - np.log(2 * np.pi) / 2
    t, weights = build_hermite_rule(rule.order, len(factor))
    offsets = unwhiten(factor, [expand_leading(axis, mode[0]) for axis in t])
    values = f.log_joint([mode[i] + offset for i, offset in enumerate(offsets)])
    log_volume = sum(xp.log(row[-1]) for row in factor)
    return log_weighted_sum(xp, values, expand_leading(weights, mode[0])) - log_volume


def build_piecewise_rule(xp: Namespace, breaks: list[Array], order: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights between each pair of neighbouring breaks."""
    edges = xp.sort(xp.concatenate(breaks, axis=0), axis=0)
    t, w = (expand_leading(values, edges) for values in _build_legendre(order))
    widths, shape = edges[1:] - edges[:-1], (-1, *(edges.shape[i] for i in range(1, edges.ndim)))
    return (edges[:-1] + widths * t).reshape(shape), (widths * w).reshape(shape)


def log_weighted_sum(xp: Namespace, logs: Array, weights: Array) -> Array:
    top = xp.constant(xp.maximum(logs.max(axis=0), -1e300))
    return xp.log((xp.exp(logs - top) * weights).sum(axis=0)) + top


@cache
def build_hermite_rule(order: int, effects: int) -> tuple[np.ndarray, np.ndarray]:
    t, w = roots_hermitenorm(order)
    chosen = np.array(list(product(range(order), repeat=effects))).T
    return t[chosen], (w / w.sum() * np.exp(t * t / 2))[chosen].prod(axis=0)


@cache
def build_uniform_rule(order: int, effects: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes as (effect, node), and weights, for a mean over standard normal effects."""
    radius = UNIFORM_RADIUS_FACTOR * np.sqrt(order)
    z = np.array(list(product(np.linspace(-radius, radius, order), repeat=effects))).T
    z = z[:, np.linalg.norm(z, axis=0) <= radius]
    return z, softmax(-(z * z).sum(axis=0) / 2)


@cache
def _build_legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    t, w = roots_legendre(order)
    return (t + 1) / 2, w / 2
