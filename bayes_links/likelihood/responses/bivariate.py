"""The bivariate GLM: two predictors, each with its link, under one joint distribution."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_links.arrays import ignore_float_errors, namespace, numpy_ops
from bayes_links.arrays.aliases import Array
from bayes_links.design.pairs import BivariateDesign
from bayes_links.errors import DataError
from bayes_links.likelihood.layout import ParameterLayout, build_variable_names
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.responses.base import MIN_SUBSAMPLE_RATIO, Geometry, Response
from bayes_links.likelihood.responses.bivariate_distributions import Arrays, Normal
from bayes_links.likelihood.responses.mean_links import MEAN_LINKS
from bayes_links.numerics.blocks import BLOCK_SIZE, split_into_slices, sum_in_threads
from bayes_links.numerics.differences import compute_hessian
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import ATANH, LOG, Parameter, Role

SIGMA = Parameter(
    "sigma",
    1.0,
    (1e-7, 1e3),
    2.5,
    LOG,
    (0.0, np.inf),
    start=1.0,
    role=Role.VARIANCE,
    is_relative=True,
)
PHI = Parameter(
    "phi",
    1.0,
    (1e-10, 1e6),
    5.0,
    LOG,
    (0.0, np.inf),
    start=1.0,
    role=Role.VARIANCE,
    is_relative=True,
)
RESPONSE_RHO = Parameter(
    "rho", 0.0, (-0.999999, 0.999999), 1.0, ATANH, (-1.0, 1.0), role=Role.CORRELATION
)
POSITIVE_RHO = replace(RESPONSE_RHO, range=(1e-6, 0.999), domain=(1e-6, 0.9999))
"""These are relative to the responses' own spreads, and their priors span several orders of
magnitude. The gamma series need a correlation strictly between 0 and 1."""


class BivariateResponse(Response):
    """A cell is a row. The coordinates are in units of the responses' own means and spreads."""

    design: BivariateDesign
    description, dimension = "two measurements", 2

    def __init__(
        self, design: BivariateDesign, distribution: Normal, links: Sequence[str], common: bool
    ) -> None:
        """With `common` there is one dispersion, `phi`, in place of two standard deviations."""
        self.design, self.distribution, self.common = design, distribution, common
        self.links, equations = [MEAN_LINKS[name] for name in links], design.equations
        self.y = np.array([equation.response.values for equation in equations])
        self.x = [equation.patterns.matrix[equation.pattern] for equation in equations]
        self.counts, self.depth = np.ones(len(design.table)), distribution.depth
        first, second = (x.shape[1] for x in self.x)
        self._parts = slice(first), slice(first, first + second)
        self.geometry = Geometry(
            bounded=not distribution.negative_rho and set(links) != {"log"},
            expected_information=distribution.exponential,
            ordered_starts=True,
        )
        spreads = ["phi"] if common else [f"sigma[{label}]" for label in design.labels]
        auxiliary = {name.replace("/", "÷"): PHI if common else SIGMA for name in spreads}
        auxiliary["rho"] = RESPONSE_RHO if distribution.negative_rho else POSITIVE_RHO
        names = [
            f"{term}[{label}]"
            for equation, label in zip(equations, design.labels, strict=True)
            for term in equation.terms.names
        ]
        taken = [*auxiliary, "response"]
        *names, self.observed_name = build_variable_names([*names, ", ".join(design.labels)], taken)
        unit = "standard deviations of the response, around its mean"
        self.layout = ParameterLayout([*names, *auxiliary], auxiliary, coefficient_unit=unit)
        self._standardise(links)

    def _standardise(self, links: Sequence[str]) -> None:
        modelled, self._origins, self._scales = (
            self.distribution.modelled(numpy_ops, self.y),
            [],
            [],
        )
        means, self._spreads = modelled.mean(axis=1), modelled.std(axis=1)
        for k, (link, equation) in enumerate(zip(self.links, self.design.equations, strict=True)):
            with ignore_float_errors():
                location, constant = link.link(means[k]), equation.basis.constant
            if not np.isfinite(location):
                raise DataError(
                    f"The {links[k]} link is not defined at the mean of {self.design.labels[k]}, "
                    f"{means[k]:.4g}. Use the identity link."
                )
            residual = location * np.sqrt(max(1 - constant @ constant, 0.0))
            self._origins.append(location * constant)
            self._scales.append(np.hypot(self._spreads[k] / link.slope(means[k]), residual))
        self._typical = means
        if not self.distribution.negative_rho:
            self._typical = np.exp(np.log(self.y).mean(axis=1))
            self._spreads = self._spreads / means

    @property
    def informative_count(self) -> int:
        return len(self.counts) - 1

    @property
    def residual_df(self) -> int:
        return self.y.size - self.layout.coefficient_count

    @cached_property
    def partition(self) -> Partition:
        rows = np.arange(len(self.design.data))
        return Partition(self.design.row_unit, self.design.data.index, rows, np.ones(len(rows)))

    def _decode_coefficients(self, points: Array) -> list[Array]:
        parts = zip(self._origins, self._scales, self._parts, strict=True)
        return [origin + scale * points[..., part] for origin, scale, part in parts]

    def _decode_auxiliary(self, points: Array) -> list[Array]:
        xp = namespace(points)
        sizes, rho = (
            xp.exp(points[..., -len(self.layout.auxiliary) : -1]),
            xp.tanh(points[..., -1:]),
        )
        if not self.common:
            return [sizes[..., k : k + 1] * self._spreads[k] for k in (0, 1)] + [rho]
        return [
            sizes * np.mean(self._spreads**2) * self.distribution.unit(xp, self._typical, rho),
            rho,
        ]

    def compute_dispersion(self, points: Array) -> tuple[Arrays, Array]:
        """The distribution's `spread` and `rho`. They need only the auxiliary parameters of
        `points`."""
        return self.convert_dispersion(self._decode_auxiliary(points))

    def convert_dispersion(self, reported: Arrays) -> tuple[Arrays, Array]:
        """The same, from the reported auxiliary parameters."""
        *spread, rho = reported
        if self.common and self.distribution.negative_rho:
            spread = [namespace(rho).sqrt(spread[0] / (1 - rho**2))] * 2
        return spread, rho

    def to_reported_scale(self, points: Array) -> Array:
        pairs = zip(self._decode_coefficients(points), self.design.equations, strict=True)
        coefficients = [own @ equation.basis.to_coefficients.T for own, equation in pairs]
        return namespace(points).concatenate(coefficients + self._decode_auxiliary(points), -1)

    def compute_locations(self, points: Array, x: Sequence[np.ndarray]) -> list[Array]:
        xp, parts = (
            namespace(points),
            zip(self.links, self._decode_coefficients(points), x, strict=True),
        )
        return [link.mean(xp, own @ matrix.T) for link, own, matrix in parts]

    def compute_means(self, points: np.ndarray, x: Sequence[np.ndarray]) -> np.ndarray:
        """Of the design's `outcomes`, as (..., row, outcome)."""
        means = self.distribution.mean(
            self.compute_locations(points, x), self.compute_dispersion(points)[0]
        )
        return np.stack(means, axis=-1) @ self.design.mixing

    def log_density(self, y: Arrays, mu: Arrays, spread: Arrays, rho: Array) -> Array:
        xp = namespace(y[0], mu[0], rho)
        if not self.geometry.bounded:
            return self.distribution.log_density(xp, y, mu, spread, rho)
        possible = (mu[0] > 0) & (mu[1] > 0)
        harmless = [xp.where(possible, mu[k], 1.0) for k in (0, 1)]
        return xp.where(
            possible, self.distribution.log_density(xp, y, harmless, spread, rho), -np.inf
        )

    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        mu = self.compute_locations(points, [x[cells] for x in self.x])
        return self.log_density(list(self.y[:, cells]), mu, *self.compute_dispersion(points))

    def whiten(self, points: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of the means (..., coefficient, row) and the residuals (..., row), for
        two uncorrelated combinations of the responses with variance 1, on a first axis."""
        x = [matrix[part] for matrix in self.x]
        mu, (spread, rho) = self.compute_locations(points, x), self.compute_dispersion(points)
        sd, root = self.distribution.sd(mu, spread, rho), np.sqrt(1 - rho**2)
        slopes = np.zeros((2, *points.shape[:-1], self.layout.coefficient_count, len(x[0])))
        for k, link in enumerate(self.links):
            rate = link.slope(mu[k]) * self._scales[k] / sd[k]
            slopes[k, ..., self._parts[k], :] = rate[..., None, :] * x[k].T
        e = (
            self.distribution.modelled(numpy_ops, self.y[:, part]) - np.stack(mu, axis=-2)
        ).swapaxes(0, -2)
        e = np.array([e[k] / sd[k] for k in (0, 1)])
        slopes[1] = (slopes[1] - rho[..., None] * slopes[0]) / root[..., None]
        e[1] = (e[1] - rho * e[0]) / root
        return slopes, e

    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring:
        """Fisher's for the coefficients, with the full weights. They are orthogonal to the
        dispersion and the correlation, whose derivatives are differences."""
        coefficient_count, (lower, upper) = (
            self.layout.coefficient_count,
            self.layout.domain[:, self.layout.coefficient_count :],
        )

        def evaluate_block(part: slice) -> tuple[np.ndarray, ...]:
            y, x, count = list(self.y[:, part]), [x[part] for x in self.x], counts[..., part]
            mu = self.compute_locations(points, x)

            def sum_loglik(auxiliary: np.ndarray) -> np.ndarray:
                density = self.log_density(y, mu, *self.compute_dispersion(auxiliary))
                return numpy_ops.times(count, density).sum(axis=-1)

            with ignore_float_errors():
                value, slope, curvature = compute_hessian(
                    sum_loglik, points[:, coefficient_count:], 1e-3, lower, upper
                )
                columns, residuals = map(zero_nonfinite, self.whiten(points, part))
                weighted = columns * count[..., None, :]
                score = (weighted @ residuals[..., None]).sum(axis=0)[..., 0]
                if not self.distribution.exponential:
                    score = self._score_by_differences(points, y, mu, x, count)
            return value, np.hstack([score, slope]), (weighted @ columns.mT).sum(axis=0), curvature

        parts = split_into_slices(
            len(self.counts), BLOCK_SIZE // (len(points) * min(self.depth, 16))
        )
        value, score, fisher, curvature = sum_in_threads(evaluate_block, parts)
        sizes, axes = np.linalg.eigh(zero_nonfinite(curvature))
        information = np.zeros((*points.shape, points.shape[1]))
        information[:, :coefficient_count, :coefficient_count] = fisher
        information[:, coefficient_count:, coefficient_count:] = (
            axes * np.abs(sizes)[:, None]
        ) @ axes.mT
        return value, zero_nonfinite(score), information

    def _score_by_differences(
        self, points: np.ndarray, y: Arrays, mu: Arrays, x: Arrays, count: np.ndarray
    ) -> np.ndarray:
        (spread, rho), scores = self.compute_dispersion(points), []
        for k, link in enumerate(self.links):
            h = 1e-3 * np.minimum(self.distribution.sd(mu, spread, rho)[k], mu[k])
            moved = [mu[j] + (j == k) * np.array([h, -h]) for j in (0, 1)]
            score_terms = np.subtract(*self.log_density(y, moved, spread, rho)) / (2 * h)
            scores.append(
                zero_nonfinite(score_terms * link.slope(mu[k]) * count) @ x[k] * self._scales[k]
            )
        return np.hstack(scores)

    def compute_leverage(self, point: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The trace of each row's block of the hat matrix. They sum to the coefficients' count."""
        columns = self.whiten(point, slice(None))[0]
        inverse = np.linalg.inv((columns @ columns.mT).sum(axis=0))
        return ((inverse @ columns) * columns).sum(axis=(0, 1))

    def _compute_initial_coefficients(self) -> np.ndarray:
        """Least squares on the responses, linearised at their means."""
        z = self.distribution.modelled(numpy_ops, self.y)
        z = z - self._typical[:, None]
        if not self.distribution.negative_rho:
            z = np.log(self.y / self._typical[:, None]) * self._typical[:, None]
        rates = [link.slope(mean) for link, mean in zip(self.links, self._typical, strict=True)]
        return np.concatenate(
            [z[k] @ self.x[k] / (len(z[k]) * rates[k] * self._scales[k]) for k in (0, 1)]
        )

    def build_starts(self, shrink: Callable[[np.ndarray], np.ndarray], *, wide: bool) -> np.ndarray:
        """Across rho, with the dispersion of the initial residuals. `shrink` makes points
        feasible."""
        guess = np.pad(self._compute_initial_coefficients(), (0, len(self.layout.auxiliary)))
        guess[-1] = self.layout.auxiliary["rho"].centre
        guess = shrink(guess[None])[0]
        with ignore_float_errors():
            first, second = self.whiten(guess, slice(None))[1]
        squares = np.nan_to_num([first @ first, second @ second], nan=len(first)) / len(first)
        squares += 1e-14
        r = np.clip(
            np.nan_to_num(first @ second / len(first) / squares.prod() ** 0.5), -0.999, 0.999
        )
        rho_values = np.arctanh(r) + (
            np.array([-2.0, -1.2, -0.6, 0.0, 0.6, 1.2, 2.0]) if wide else np.zeros(1)
        )
        rho_values = np.unique(np.clip(rho_values, *self.layout.auxiliary["rho"].bounds))
        # The variance that suits these residuals best at each rho.
        factor = ((1 - r * np.tanh(rho_values)) * np.cosh(rho_values) ** 2)[:, None]
        sizes = np.log(factor * squares.mean()) if self.common else np.log(factor * squares) / 2
        coefficients = np.tile(guess[: self.layout.coefficient_count], (len(rho_values), 1))
        return np.clip(np.column_stack([coefficients, sizes, rho_values]), *self.layout.bounds)

    def subsample_rows(self) -> Self | None:
        sample_size = max(2_000, 200 * self.layout.coefficient_count)
        if len(self.counts) < MIN_SUBSAMPLE_RATIO * sample_size:
            return None
        chosen = np.sort(
            np.random.default_rng(0).choice(len(self.counts), sample_size, replace=False)
        )
        subsample = copy(self)
        subsample.y, subsample.x = self.y[:, chosen], [x[chosen] for x in self.x]
        subsample.counts = self.counts[chosen]
        return subsample

    @property
    def outcomes(self) -> np.ndarray:
        return self.design.response.values

    def draw(self, points: np.ndarray, x: Arrays, rng: np.random.Generator) -> np.ndarray:
        drawn = self.distribution.draw(
            rng, self.compute_locations(points, x), *self.compute_dispersion(points)
        )
        return np.stack(drawn, axis=-1) @ self.design.mixing

    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        return self.draw(points, self.x, rng)

    def label_outcomes(self, outcomes: np.ndarray) -> dict[str, np.ndarray]:
        names = build_variable_names(self.design.outcomes, [])
        return dict(zip(names, np.moveaxis(outcomes, -1, 0), strict=True))

    def compute_check_statistics(
        self, outcomes: np.ndarray, by: str, centre: np.ndarray
    ) -> np.ndarray:
        """The quantiles of each equation's scaled residuals, and of their product."""
        mu, (spread, rho) = self.compute_locations(centre, self.x), self.compute_dispersion(centre)
        y = np.maximum(
            outcomes @ np.linalg.inv(self.design.mixing),
            1e-300 if self.distribution.positive else -np.inf,
        )
        e = (self.distribution.modelled(numpy_ops, y) - np.transpose(mu)) / np.transpose(
            self.distribution.sd(mu, spread, rho)
        )
        e = np.concatenate([e, e.prod(axis=-1, keepdims=True)], axis=-1)
        quantiles = np.quantile(e, np.linspace(0, 1, 21), axis=-2)
        return np.moveaxis(quantiles, 0, -1).reshape(*outcomes.shape[:-2], -1)
