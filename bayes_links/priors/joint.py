"""The priors, and the map from the variables that carry them to internal coordinates.

Both samplers read this one description. Nothing here imports PyMC unless a prior is given.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.linalg import null_space

from bayes_links.arrays import ignore_float_errors, namespace
from bayes_links.arrays.aliases import Array
from bayes_links.errors import FormulaError, suggest_choice
from bayes_links.likelihood.effects.variables import name_group_variables
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.starts import build_starts
from bayes_links.parameters import Role
from bayes_links.priors.defaults import COEFFICIENT_PRIOR, Marginal, TruncatedNormalPrior

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

type UserPriors = Mapping[str, "TensorVariable"]
"""PyMC distributions made with `.dist()`, by the name of the reported parameter."""

OUTER_EFFECTS = "standardised(outer_effects)"
"""The standard normal effects of all outer groups, as one vector."""


def normalise_prior_names(priors: UserPriors | None) -> UserPriors:
    """Historical controls, which are a mapping of their one prior, stand for that."""
    return {
        str(name).replace("/", "÷"): prior["background"]
        if isinstance(prior, Mapping) and "background" in prior
        else prior
        for name, prior in (priors or {}).items()
    }


class Priors:
    """The free variables are a vector of `size` standardised coefficients, and one scalar for
    each of the `marginals`: every auxiliary parameter, and every coefficient with a prior of its
    own."""

    def __init__(self, likelihood: Likelihood, given: UserPriors) -> None:
        self.likelihood, names = likelihood, likelihood.layout.names
        self.given = dict(given)
        for name in self.given:
            if name not in names:
                raise FormulaError(f"There is no parameter {name!r}. {suggest_choice(name, names)}")
        self.marginals: dict[str, Marginal] = {}
        for name in names:
            parameter = likelihood.layout.auxiliary.get(name)
            is_threshold = parameter and parameter.role is Role.THRESHOLD
            if name in self.given:
                from bayes_links.priors.user import UserPrior

                self.marginals[name] = UserPrior(
                    name, self.given[name], None if is_threshold else parameter
                )
            elif parameter:
                own = f"standardised({name})" if parameter.is_relative else name
                label = parameter.for_prior.scale.label.format(
                    parameter.name if is_threshold else own
                )
                self.marginals[name] = TruncatedNormalPrior(label, parameter.for_prior)
        self._given_indices = [
            j for j in range(likelihood.layout.coefficient_count) if names[j] in self.given
        ]
        self.size = likelihood.layout.coefficient_count - len(self._given_indices)

    def __getstate__(self) -> dict[str, Any]:
        """The `given` distributions are pickled by their marginals."""
        return vars(self) | {"given": list(self.given)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = {name: state["marginals"][name].original for name in state["given"]}
        vars(self).update(state, given=given)

    def to_internal_scale(self, standardised: Array, values: Mapping[str, Array]) -> Array:
        """Internal coordinates from the free variables, as arrays or tensors."""
        xp, likelihood, rest = namespace(standardised, *values.values()), self.likelihood, []
        for name, parameter in likelihood.layout.auxiliary.items():
            value = values[name][..., None]
            if name in self.given:
                is_relative = parameter.is_relative
                value = parameter.scale.forward(
                    xp, xp.zeros_like(value) + 1 if is_relative else value
                )
            elif parameter.prior_scale:
                value = parameter.scale.forward(xp, parameter.prior_scale.backward(xp, value))
            rest.append(value)
        if self._given_indices:
            targets = xp.stack(
                [values[likelihood.layout.names[j]] for j in self._given_indices], axis=-1
            )
            standardised = self._apply_given_coefficients(standardised, targets, rest)
        for j, (name, parameter) in enumerate(likelihood.layout.auxiliary.items()):
            if name in self.given and parameter.is_relative:
                # What is reported is linear in such a parameter, which stands at 1 so far.
                twice = [*rest[:j], rest[j] * 0 + parameter.scale.forward(np, 2.0), *rest[j + 1 :]]
                one, two = (
                    likelihood.response.to_reported_scale(
                        xp.concatenate([standardised, *auxiliary], axis=-1)
                    )
                    for auxiliary in (rest, twice)
                )
                one, two = (
                    one[..., likelihood.layout.coefficient_count + j],
                    two[..., likelihood.layout.coefficient_count + j],
                )
                is_proportional = parameter.role is Role.VARIANCE and parameter.domain[0] >= 0
                own = (values[name] - (2 * one - two) * float(not is_proportional)) / (two - one)
                rest[j] = parameter.scale.forward(xp, own)[..., None]
        latent = [values[OUTER_EFFECTS]] if likelihood.layout.latent_count else []
        return xp.concatenate([standardised, *rest, *latent], axis=-1)

    def with_likelihood(self, likelihood: Likelihood) -> Self:
        """The same priors, with another view of the same likelihood."""
        other = copy(self)
        other.likelihood = likelihood
        return other

    def _apply_given_coefficients(self, free: Array, targets: Array, rest: list[Array]) -> Array:
        """Given coefficients confine the coordinates to a plane, in which the default prior is
        centred on the point nearest the origin and keeps its spread."""
        xp = namespace(targets)
        offset, slopes = self._linearise_given(targets, rest)
        pseudoinverse = xp.solve(slopes @ slopes.mT, slopes).mT
        nearest = (pseudoinverse @ (targets - offset)[..., None])[..., 0]
        if not self.size:
            return nearest
        axes = self._axes - pseudoinverse @ (slopes @ self._axes)
        free_coordinates = xp.solve(xp.cholesky(axes.mT @ axes).mT, free[..., None])
        return nearest + (axes @ free_coordinates)[..., 0]

    def _linearise_given(self, template: Array, rest: list[Array]) -> tuple[Array, Array]:
        """The given coefficients are `offset + slopes @ coordinates`, at these auxiliary
        parameters."""
        xp, coefficient_count = namespace(template), self.likelihood.layout.coefficient_count
        probes = np.vstack(
            [np.zeros(coefficient_count), np.eye(coefficient_count)]
        ) + xp.zeros_like(template[..., None, :1])
        columns = [
            probes,
            *(auxiliary[..., None] + np.zeros((coefficient_count + 1, 1)) for auxiliary in rest),
        ]
        found = self.likelihood.response.to_reported_scale(xp.concatenate(columns, axis=-1))[
            ..., self._given_indices
        ]
        return found[..., 0, :], (found[..., 1:, :] - found[..., :1, :]).mT

    @cached_property
    def _axes(self) -> np.ndarray:
        """Orthonormal directions that leave the given coefficients alone, at the null auxiliary
        parameters."""
        if not self._given_indices:
            return np.eye(self.likelihood.layout.coefficient_count)
        centres = [np.array([p.centre]) for p in self.likelihood.layout.auxiliary.values()]
        slopes = self._linearise_given(np.zeros(1), centres)[1]
        return self._find_axes(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))

    def _find_axes(self, constraints: np.ndarray) -> np.ndarray:
        return null_space(constraints)

    def evaluate(self, z: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """From unconstrained coordinates: the internal ones, each free variable's log prior, and
        the log prior density of the coordinates themselves."""
        free, values, terms = z[..., : self.size], {}, {}
        if self.size:
            terms["standardised"] = COEFFICIENT_PRIOR.compute_log_density(free)
        if self.likelihood.layout.latent_count:
            values[OUTER_EFFECTS] = effects = z[..., -self.likelihood.layout.latent_count :]
            terms[OUTER_EFFECTS] = -(effects**2 + np.log(2 * np.pi)).sum(axis=-1) / 2
        density = sum(terms.values(), np.zeros(z.shape[:-1]))
        with ignore_float_errors():
            for j, (name, marginal) in enumerate(self.marginals.items(), self.size):
                values[name], terms[marginal.variable], log_jacobian = marginal.decode(z[..., j])
                density = density + terms[marginal.variable] + log_jacobian
            return self.to_internal_scale(free, values), terms, density

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """In unconstrained coordinates."""
        marginals = (marginal.draw(count, rng) for marginal in self.marginals.values())
        latent = rng.standard_normal((count, self.likelihood.layout.latent_count))
        return np.column_stack([COEFFICIENT_PRIOR.draw(count, self.size, rng), *marginals, latent])

    def compute_free_values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """The value of each of PyMC's free variables."""
        with ignore_float_errors():
            pairs = enumerate(self.marginals.values(), self.size)
            values = {marginal.variable: marginal.decode(z[..., j])[0] for j, marginal in pairs}
        values |= self._split_outer_effects(z)
        return {"standardised": z[..., : self.size], **values} if self.size else values

    def _split_outer_effects(self, points: np.ndarray) -> dict[str, np.ndarray]:
        values, start = {}, len(self.likelihood.layout.names)
        for own in name_group_variables(self.likelihood.response)[1:]:
            for name in own.standardised:
                values[name] = points[..., start : (start := start + len(own.group.labels))]
        return values

    def encode(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Unconstrained coordinates from the free variables."""
        columns = [m.encode(values[m.variable])[..., None] for m in self.marginals.values()]
        outer = name_group_variables(self.likelihood.response)[1:]
        columns += [values[name] for own in outer for name in own.standardised]
        return np.concatenate([values["standardised"], *columns] if self.size else columns, axis=-1)

    def build_starts(self, *, wide: bool = False) -> np.ndarray:
        """The likelihood's starting points in unconstrained coordinates, kept off the bounds."""
        likelihood, points = self.likelihood, build_starts(self.likelihood, wide=wide)
        for j, parameter in likelihood.layout.indexed.items():
            lower, upper = parameter.bounds
            margin = min(parameter.prior_sd / 10, (upper - lower) / 20)
            points[:, j] = np.clip(points[:, j], lower + margin, upper - margin)
        return self.encode_points(points)

    def encode_points(self, points: np.ndarray) -> np.ndarray:
        """Unconstrained coordinates from the internal ones, as (point, coordinate)."""
        likelihood, points = self.likelihood, points.copy()
        reported = likelihood.response.to_reported_scale(points)
        for j, parameter in likelihood.layout.indexed.items():
            if parameter.prior_scale:
                points[:, j] = parameter.prior_scale.forward(np, reported[:, j])
        values = {
            self.marginals[name].variable: (reported if name in self.given else points)[:, j]
            for j, name in enumerate(likelihood.layout.names)
            if name in self.marginals
        }
        values |= self._split_outer_effects(points)
        values["standardised"] = points[:, : likelihood.layout.coefficient_count] @ self._axes
        return self._encode_starts(values)

    def _encode_starts(self, values: dict[str, np.ndarray]) -> np.ndarray:
        return self.encode(values)

    def compute_prior_ratio(
        self, z: np.ndarray, name: str, shift: float, stretch: float
    ) -> np.ndarray:
        """At these points, the density of a changed default prior over this one's. Its centre moves
        by `shift` SDs, and its SD is multiplied by `stretch`."""
        ratio = np.ones(len(z))
        for j, (own, marginal) in enumerate(self.marginals.items(), self.size):
            if own.partition("[")[0] == name and isinstance(marginal, TruncatedNormalPrior):
                old = marginal.parameter
                null = float(old.scale.backward(np, old.centre + shift * old.prior_sd))
                changed = replace(
                    marginal, parameter=replace(old, null=null, prior_sd=stretch * old.prior_sd)
                )
                ratio *= np.exp(changed.decode(z[:, j])[1] - marginal.decode(z[:, j])[1])
        return ratio

    def _list_default_coefficients(self) -> list[str]:
        return [name for name in self.likelihood.layout.names if name not in self.marginals]

    def describe(self) -> list[str]:
        others = self._list_default_coefficients()
        lines = [f"Prior: {marginal.describe()}" for marginal in self.marginals.values()]
        shown = ", ".join(others) if len(others) < 6 else f"{len(others)} coefficients"
        default = (
            f"Prior: {shown} ~ {COEFFICIENT_PRIOR.describe()}, "
            f"on orthonormal covariates in {self.likelihood.layout.coefficient_unit}"
        )
        return [default] * bool(others) + lines
