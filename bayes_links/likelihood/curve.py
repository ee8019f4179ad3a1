"""The dose-response curve: a predictor, a mean curve and asymptotes, applied in that order.

Methods take NumPy arrays or PyTensor tensors, with any leading batch axes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.asymptotes import Asymptotes
from bayes_links.likelihood.mean_curve import LinkMean, MeanCurve
from bayes_links.likelihood.predictor import Predictor, State
from bayes_links.links.base import Link, Pair
from bayes_links.parameters import Parameter


@dataclass(frozen=True, eq=False)
class Curve:
    predictor: Predictor
    mean: MeanCurve
    asymptotes: Asymptotes
    auxiliary: dict[str, Parameter]
    """The parameters that follow the coefficients in a point."""
    shape_names: dict[str, str]
    """The name among those of each free shape of the link."""
    multipliers: dict[str, float] = field(default_factory=dict)
    """A parameter named here is reported times this and the link's scale."""
    parameter_map: Callable[[Array], Array] | None = None
    """From a model's points to those of this curve, if that is one of several lines."""
    upper_bounds: Sequence["Curve"] = ()
    """Curves whose predictors this one's does not exceed."""
    get_group_effects: Callable[[np.ndarray], np.ndarray] | None = None
    """For the curve of one group: from points to `State.group_effects`."""
    decoders: tuple[Callable[[dict[str, Array]], None], ...] = ()
    """Each replaces some relative parameters by their reported values."""

    @classmethod
    def from_design(
        cls,
        design: Design,
        link: Link,
        background: bool | float = False,
        maximum: bool | float = False,
    ) -> Self:
        predictor = Predictor.from_design(design)
        asymptotes = Asymptotes.from_design(design, background, maximum)
        auxiliary = dict(predictor.box_cox.parameters) if predictor.box_cox else {}
        prefix = "" if design.terms.columns.dose else "link_"
        names = {shape.name: prefix + shape.name for shape in link.free}
        shapes = {names[shape.name]: shape for shape in link.free}
        auxiliary |= shapes | {k: shapes.get(k, p) for k, p in asymptotes.parameters.items()}
        return cls(predictor, LinkMean(link), asymptotes, auxiliary, names)

    @property
    def link(self) -> Link:
        return self.mean.link

    def with_parameters(
        self, parameters: dict[str, Parameter], multipliers: dict[str, float] | None = None
    ) -> Self:
        multipliers = self.multipliers | (multipliers or {})
        return replace(self, auxiliary=self.auxiliary | parameters, multipliers=multipliers)

    def decode(self, points: Array) -> State:
        bounds = tuple(replace(c, get_group_effects=None).decode(points) for c in self.upper_bounds)
        effects = self.get_group_effects(points) if self.get_group_effects else None
        xp, link = namespace(points), self.link
        points = self.parameter_map(points) if self.parameter_map else points
        indexed = enumerate(self.auxiliary.items(), self.predictor.coefficient_count)
        values = {name: p.scale.backward(xp, points[..., j : j + 1]) for j, (name, p) in indexed}
        shapes = {shape: values[name] for shape, name in self.shape_names.items()}
        location, scale = link.fixed_standard or link.standardise(**shapes)
        coefficients, slopes = self.predictor.decode(points, location, scale, values)
        values |= {name: values[name] * scale * unit for name, unit in self.multipliers.items()}
        for decode in (self.asymptotes.decode, *self.decoders):
            decode(values)
        return State(coefficients, slopes, location, scale, shapes, values, bounds, effects)

    def build_state(self, values: dict[str, Array], template: Array) -> State:
        """From reported auxiliary parameters, for predictors that are computed elsewhere.
        `template` is any vector of their namespace."""
        shapes = {shape: values[name] for shape, name in self.shape_names.items()}
        location, scale = self.link.fixed_standard or self.link.standardise(**shapes)
        return State(template, [], location, scale, shapes, values)

    def to_reported_scale(self, points: Array) -> Array:
        """The parameters in the published parameterisation and the user's units."""
        state = self.decode(points)
        coefficients = self.predictor.compute_reported_coefficients(state)
        return namespace(points).concatenate([coefficients, *state.values.values()], axis=-1)

    def compute_columns(self, point: np.ndarray, rows: Rows) -> np.ndarray:
        """The design matrix of the standardised coefficients, at a point's powers."""
        if not self.predictor.box_cox:
            return rows.matrix
        state = self.decode(point + np.eye(self.predictor.coefficient_count + 1, len(point), -1))
        eta = self.predictor.evaluate(state, rows) / state.scale
        return (eta[1:] - eta[0]).T * ~rows.control[:, None]

    def compute_net_tails(self, state: State, rows: Rows, eta: Array | None = None) -> Pair:
        """The logs of the net risk and of its complement, by default at the rows' own predictor."""
        eta = self.predictor.evaluate(state, rows) if eta is None else eta
        is_undosed = isinstance(eta, np.ndarray) and rows.control.all()
        tails = (eta, eta) if is_undosed else self.mean.compute_tails(state, eta, rows)
        return cast(Pair, self.asymptotes.fill_controls(tails, rows.control))

    def compute_tails(self, state: State, rows: Rows, eta: Array | None = None) -> Pair:
        """The logs of the risk and of its complement."""
        return self.asymptotes.apply(state, rows, self.compute_net_tails(state, rows, eta))

    def evaluate(self, points: Array, rows: Rows) -> Pair:
        """`compute_tails` at points that are not yet decoded."""
        return self.compute_tails(self.decode(points), rows)

    def compute_tails_and_slope(self, state: State, rows: Rows, eta: Array) -> tuple[Array, ...]:
        """`compute_tails`, and the log of the risk's derivative in `eta`."""
        logs = self.link.logs(self.mean.shift_predictor(state, eta, rows), state.shapes)
        log_p, log_q, log_f = self.asymptotes.fill_controls(logs, rows.control)
        if self.asymptotes:
            log_f = log_f + self.asymptotes.compute_log_span(state, rows)
        return *self.asymptotes.apply(state, rows, (log_p, log_q)), log_f

    def compute_constraint_residual(
        self, state: State, rows: Rows, level: np.ndarray
    ) -> np.ndarray:
        """Positive where the net risk exceeds `level`, and linear in the predictor."""
        inside = (level > 0) & (level < 1)
        required = self.mean.invert(state, rows, np.where(inside, level, 0.5))
        residual = (self.predictor.evaluate(state, rows) - required) / state.scale
        return np.where(inside, residual, np.where(level <= 0, np.inf, -np.inf))

    def compute_boundary_distance(self, point: np.ndarray, rows: Rows) -> np.ndarray:
        """How far inside the link's support each row lies, in standardised units."""
        state = self.decode(point)
        lower, upper = self.link.quantile(np.array([0.0, 1.0]), **state.shapes)
        eta = self.predictor.evaluate(state, rows)
        return np.where(rows.control, np.inf, np.minimum(eta - lower, upper - eta) / state.scale)
