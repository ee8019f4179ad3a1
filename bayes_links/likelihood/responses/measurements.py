"""A normal, lognormal or Poisson response, whose predictor is its mean or the log of that."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar, NoReturn, Self

import numpy as np

from bayes_links.arrays import ignore_float_errors, namespace, numpy_ops
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.design.collapse import find_unique_rows, sum_by
from bayes_links.design.design import Design
from bayes_links.design.response import ResponseData
from bayes_links.design.rows import Rows
from bayes_links.errors import FormulaError
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.population import PopulationMean
from bayes_links.likelihood.effects.slots import Conditional, Slots, insert_batch_axes
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.base import Geometry, Margins
from bayes_links.likelihood.responses.bivariate_distributions import LOG_2PI
from bayes_links.likelihood.responses.curve_response import CurveResponse, StartAxes
from bayes_links.links.base import Link, Pair
from bayes_links.parameters import LOG, Parameter, Role

MAX_LOG_RATE = 40.0
"""NumPy draws no Poisson count of a higher mean, which only a prior reaches."""
SD_RATIO = Parameter(
    "sd_ratio", 1.0, (0.05, 20.0), 0.4, LOG, (0.0, np.inf), start=1.0, role=Role.VARIANCE
)
"""The residual SD at the highest dose, over that of controls."""
MAX_POOLED_PATTERNS = 100
"""All are evaluated in one block, so this bounds the memory."""


def refuse_risk(*_: object) -> NoReturn:
    raise FormulaError(
        "This result is defined for a risk, and the model is of a measurement or a count without "
        "trials. Use predict(), contrast() or benchmark_dose()."
    )


def _get_standard(location: float, scale: float, _: Namespace) -> Pair:
    return location, scale


def build_mean_link(name: str, location: float = 0.0, scale: float = 1.0) -> Link:
    """It only gives the predictor its name and its units."""
    standard = partial(_get_standard, location, scale)
    return Link(name, refuse_risk, refuse_risk, refuse_risk, standard=standard, log_concave=True)


class MeasurementResponse(CurveResponse):
    description = "a normal, lognormal or Poisson response"
    link_name: ClassVar[str]
    dtype: ClassVar[str] = "float64"

    def __init__(self, design: Design, curve: Curve) -> None:
        self.curve = curve
        self._declare_parameters(design, curve, design.terms.names)
        unit = (
            "standard deviations of the response" if self.is_gaussian else "units of the log mean"
        )
        self.layout = replace(self.layout, coefficient_unit=f"{unit}, around its mean")
        cell, self._row = find_unique_rows(design.pattern, design.response.values)
        self._cell, self.counts = cell, np.bincount(cell, design.response.weights)
        if curve.predictor.dose_effect:
            self.geometry = Geometry()

    @classmethod
    @abstractmethod
    def standardise(cls, data: ResponseData) -> tuple[float, float]:
        """The location and the scale of the predictor."""

    @staticmethod
    @abstractmethod
    def transform(xp: Namespace, y: Array) -> Array:
        """To the scale of the predictor, at least roughly."""

    @abstractmethod
    def compute_log_density(self, y: Array, *parameters: Array) -> Array:
        """`parameters` are those of `compute_logs`."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, *parameters: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_moments(self, state: State, eta: np.ndarray, rows: Rows, group_sd: Array) -> Pair:
        """The mean and the variance of the response, where groups give the predictor this SD."""

    @abstractmethod
    def build_slot_data(self, y: Array, is_present: np.ndarray) -> tuple[tuple[Array, ...], Array]:
        """As `pool_slots`, for slots that hold one value each, or none."""

    def with_design(self, design: Design) -> Self:
        return type(self)(design, self.curve)

    def to_reported_scale(self, points: Array) -> Array:
        return self.curve.to_reported_scale(points)

    @cached_property
    def partition(self) -> Partition:
        design = self.design
        return Partition(design.row_unit, design.table.index, self._cell, design.response.weights)

    @property
    def outcomes(self) -> np.ndarray:
        return self.design.response.values[self.partition.expansion].astype(self.dtype)

    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        rows = self.patterns[self.design.pattern[row := self._row[cells]]]
        parameters = self.compute_logs(*self.compute_predictors(points, rows), rows)
        return self.compute_log_density(self.design.response.values[row], *parameters)

    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        return self.draw(rng, *self.compute_row_logs(points, self.partition.expansion, shift))

    def compute_check_statistics(
        self, outcomes: np.ndarray, by: str, centre: np.ndarray
    ) -> np.ndarray:
        pattern = self.design.pattern[self.partition.expansion]
        return self.sum_by_unit(outcomes) if by == "litter" else sum_by(outcomes, pattern)

    def compute_group_moments(self, curve: Curve, points: np.ndarray, rows: Rows) -> Pair:
        """`compute_moments` for whoever `curve` describes: the population, or one group."""
        state = curve.decode(points)
        return self.compute_moments(
            state, curve.predictor.evaluate(state, rows), rows, compute_group_sd(curve, state, rows)
        )

    def _compute_residuals(self, auxiliary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Least squares on the transformed response: the coefficients, and the residuals."""
        design, point = self.design, np.r_[np.zeros(self.layout.coefficient_count), auxiliary]
        state, (eta,) = self.compute_predictors(point, self.patterns)
        y = (self.transform(numpy_ops, design.response.values) - eta[design.pattern]) / state.scale
        columns, sizes = self.curve.compute_columns(point, self.patterns), design.totals[1]
        coefficients = (
            np.bincount(design.pattern, y * design.response.weights) @ columns / sizes.sum()
        )
        return coefficients, y - (columns @ coefficients)[design.pattern]

    def compute_initial_coefficients(self, auxiliary: np.ndarray) -> np.ndarray:
        return self._compute_residuals(auxiliary)[0]

    def list_start_axes(self, *, wide: bool) -> StartAxes:
        """The SDs start from the scatter of the residuals, between groups and within them."""
        design, auxiliary = self.design, self.layout.auxiliary
        axes: StartAxes = {}
        residuals = self._compute_residuals(np.array([p.centre for p in auxiliary.values()]))[1]
        weights = design.response.weights
        if effect := self.curve.predictor.dose_effect:
            x = (self.patterns.offset[:, 0] / effect.top_dose)[design.pattern]
            slope, intercept = np.polyfit(x, residuals, 1, w=np.sqrt(weights))
            axes["change",], residuals = np.array([[slope]]), residuals - intercept - slope * x
        for group in design.groups[::-1]:
            sizes = np.maximum(np.bincount(group.member, weights), 1)
            means = np.bincount(group.member, weights * residuals) / sizes
            residuals = residuals - (means * (1 - 1 / (1 + sizes)))[group.member]
            if (name := f"sd_{group.name}") in auxiliary and not design.terms.slopes:
                axes[name,] = np.array([[max(means.std(), 0.05)]])
        if "sigma" in auxiliary:
            axes["sigma",] = np.log([[np.average(residuals**2, weights=weights) + 1e-12]]) / 2
        return axes


def compute_group_sd(curve: Curve, state: State, rows: Rows) -> Array:
    """Of the predictor, over the groups that `curve` averages."""
    return (
        curve.mean.effects.compute_sd(state, rows)
        if isinstance(curve.mean, PopulationMean)
        else 0.0
    )


class NormalResponse(MeasurementResponse):
    link_name, is_gaussian = "identity", True

    @classmethod
    def standardise(cls, data: ResponseData) -> tuple[float, float]:
        y = cls.transform(numpy_ops, data.values)
        mean = np.average(y, weights=data.weights)
        return float(mean), float(np.average((y - mean) ** 2, weights=data.weights) ** 0.5)

    @staticmethod
    def transform(xp: Namespace, y: Array) -> Array:
        return y

    @staticmethod
    def compute_log_jacobian(transformed: Array) -> Array:
        return 0 * transformed

    def compute_sd(self, state: State, rows: Rows) -> Array:
        """Of the transformed response, within a group."""
        effect, sigma = self.curve.predictor.dose_effect, state.values["sigma"]
        if not (effect and "sd_ratio" in state.values):
            return sigma
        return sigma * state.values["sd_ratio"] ** effect.compute_fraction(
            state.values, rows.offset[..., 0]
        )

    def compute_logs(self, state: State, etas: Sequence[Array], rows: Rows) -> list[Array]:
        return [etas[0], self.compute_sd(state, rows) + namespace(etas[0]).zeros_like(etas[0])]

    def compute_log_density(self, y: Array, *parameters: Array) -> Array:
        (mean, sd), xp = parameters, namespace(*parameters)
        y = self.transform(namespace(y), y)
        return self.compute_log_jacobian(y) - (((y - mean) / sd) ** 2 + LOG_2PI) / 2 - xp.log(sd)

    @ignore_float_errors()
    def compute_loglik(self, points: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        """From each pattern's count, mean and sum of squares, if the patterns are few."""
        if len(rows := self.patterns) > min(len(counts) // 2, MAX_POOLED_PATTERNS):
            return None
        pattern = self.design.pattern[self._row]
        y = self.transform(numpy_ops, self.design.response.values[self._row])
        sizes, totals = (np.bincount(pattern, x, len(rows)) for x in (counts, counts * y))
        means = totals / np.where(sizes > 0, sizes, 1.0)
        squares = np.bincount(pattern, counts * (y - means[pattern]) ** 2, len(rows))
        mean, sd = self.compute_logs(*self.compute_predictors(points, rows), rows)
        terms = (squares + sizes * (means - mean) ** 2) / (2 * sd**2) + sizes * np.log(sd)
        return counts @ (self.compute_log_jacobian(y) - LOG_2PI / 2) - terms[..., sizes > 0].sum(
            axis=-1
        )

    def draw(self, rng: np.random.Generator, *parameters: np.ndarray) -> np.ndarray:
        return rng.normal(*parameters)

    def compute_moments(self, state: State, eta: np.ndarray, rows: Rows, group_sd: Array) -> Pair:
        return eta, self.compute_sd(state, rows) ** 2 + group_sd**2 + 0 * eta

    def pool_slots(self) -> tuple[Slots, np.ndarray]:
        """A slot holds a group's values at one pattern: (count, mean, sum of squared
        deviations)."""
        design, weights = self.design, self.design.response.weights
        slot, row = find_unique_rows(*design.members, design.pattern)
        y, count = self.transform(numpy_ops, design.response.values), np.bincount(slot, weights)
        mean = np.bincount(slot, weights * y) / np.maximum(count, 1)
        squares = np.bincount(slot, weights * (y - mean[slot]) ** 2)
        return Slots(row, (count, mean, squares)), count * (
            self.compute_log_jacobian(mean) - LOG_2PI / 2
        )

    def build_slot_data(self, y: Array, is_present: np.ndarray) -> tuple[tuple[Array, ...], Array]:
        xp = namespace(y)
        y = self.transform(xp, xp.where(is_present, y, 1.0))
        return (1.0 * is_present, y, 0.0 * is_present), is_present * (
            self.compute_log_jacobian(y) - LOG_2PI / 2
        )

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        count, mean, squares = (insert_batch_axes(values, state) for values in slots.data)
        xp, sd = namespace(etas[0]), self.compute_sd(state, rows)
        guess, precision = (mean - etas[0]) / state.scale, count * (state.scale / sd) ** 2
        highest = -squares / (2 * sd**2) - count * xp.log(sd)
        if not self.design.terms.slopes and len(slots.row) > 1:  # All slots share one shift.
            total = precision.sum(axis=0, keepdims=True)
            centre = (precision * guess).sum(axis=0, keepdims=True) / xp.maximum(total, 1e-300)
            highest = (highest - precision * (guess - centre) ** 2 / 2).sum(axis=0, keepdims=True)
            guess, precision = centre, total
        return Conditional(
            lambda shift: highest - precision * (guess - shift) ** 2 / 2, guess, precision
        )


class LogNormalResponse(NormalResponse):
    link_name = "log"

    @staticmethod
    def transform(xp: Namespace, y: Array) -> Array:
        return xp.log(y)

    @staticmethod
    def compute_log_jacobian(transformed: Array) -> Array:
        return -transformed

    def draw(self, rng: np.random.Generator, *parameters: np.ndarray) -> np.ndarray:
        return rng.lognormal(*parameters)

    def compute_moments(self, state: State, eta: np.ndarray, rows: Rows, group_sd: Array) -> Pair:
        variance = super().compute_moments(state, eta, rows, group_sd)[1]
        return (mean := np.exp(eta + variance / 2)), mean**2 * np.expm1(variance)


class PoissonResponse(MeasurementResponse):
    link_name, dtype = "log", "int64"

    @classmethod
    def standardise(cls, data: ResponseData) -> tuple[float, float]:
        return float(np.log((data.values @ data.weights + 0.5) / data.weights.sum())), 1.0

    @staticmethod
    def transform(xp: Namespace, y: Array) -> Array:
        return xp.log(y + 0.5)

    def compute_logs(self, state: State, etas: Sequence[Array], rows: Rows) -> list[Array]:
        return [etas[0]]

    def compute_log_density(self, y: Array, *parameters: Array) -> Array:
        (eta,) = parameters
        return y * eta - namespace(eta).exp(eta) - namespace(y).gammaln(y + 1.0)

    def draw(self, rng: np.random.Generator, *parameters: np.ndarray) -> np.ndarray:
        return rng.poisson(np.exp(np.minimum(parameters[0], MAX_LOG_RATE)))

    def compute_moments(self, state: State, eta: np.ndarray, rows: Rows, group_sd: Array) -> Pair:
        mean = np.exp(eta + group_sd**2 / 2)
        return mean, mean + mean**2 * np.expm1(group_sd**2)

    def build_margins(self, point: np.ndarray, counts: np.ndarray) -> Margins:
        """A pattern without events fits better the lower its predictor is."""
        events, sizes = self.design.totals
        return self.curve.compute_columns(point, self.patterns), events > 0, sizes > 0

    def pool_slots(self) -> tuple[Slots, np.ndarray]:
        """A slot holds a group's counts at one pattern: (number of rows, total)."""
        design, data = self.design, self.design.response
        slot, row = find_unique_rows(*design.members, design.pattern)
        columns = 1.0, data.values, -numpy_ops.gammaln(data.values + 1)
        *sums, constants = (np.bincount(slot, column * data.weights) for column in columns)
        return Slots(row, tuple(sums)), constants

    def build_slot_data(self, y: Array, is_present: np.ndarray) -> tuple[tuple[Array, ...], Array]:
        return (1.0 * is_present, 1.0 * y), -namespace(y).gammaln(y + 1.0)

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        (count, total), xp = (insert_batch_axes(x, state) for x in slots.data), namespace(etas[0])
        linear, expected = total * etas[0], count * xp.exp(etas[0])
        if not self.design.terms.slopes and len(slots.row) > 1:  # All slots share one shift.
            count, total, linear, expected = (
                x.sum(axis=0, keepdims=True) for x in (count, total, linear, expected)
            )
        guess = xp.log((total + 0.5) / (expected + 0.5))
        return Conditional(
            lambda shift: linear + total * shift - expected * xp.exp(shift),
            guess,
            total + 0.5 * (count > 0),
        )


MEASUREMENT_RESPONSES: dict[str, type[MeasurementResponse]] = {
    "normal": NormalResponse,
    "lognormal": LogNormalResponse,
    "poisson": PoissonResponse,
}
