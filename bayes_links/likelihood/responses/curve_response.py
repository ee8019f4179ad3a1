"""A discrete response whose probabilities follow one curve, or several lines of one."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayes_links.arrays import ignore_float_errors
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.errors import FormulaError
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.slots import Conditional, Slots
from bayes_links.likelihood.layout import GROUP_NAMES, ParameterLayout, build_variable_names
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.base import Geometry, Response
from bayes_links.parameters import Parameter, Role

type StartAxes = dict[tuple[str, ...], np.ndarray]
"""For parameters that start together, their values as (start, parameter)."""

BOUNDARY_DISTANCE, DIFFERENCED_BOUNDARY_DISTANCE = 1e-5, 5e-3
"""In standardised units, how near the end of the support a row counts as on it. The second allows
for the step of the differences that give observed information."""


class CurveResponse(Response):
    design: Design
    curve: Curve
    """With several lines, their mean."""
    patterns: Rows
    is_gaussian: ClassVar[bool] = False
    """Whether the log-likelihood is quadratic in the predictor."""
    row_keys: tuple[np.ndarray, ...] = ()
    """What else, besides covariates and outcomes, distinguishes two rows."""

    def _declare_parameters(
        self, design: Design, curve: Curve, names: list[str], thresholds: Sequence[Parameter] = ()
    ) -> None:
        """`names` are those of the coefficients, and lastly of the `thresholds`."""
        self.design, self.patterns = design, design.patterns
        taken = [*curve.auxiliary, *GROUP_NAMES * bool(design.groups)]
        *names, self.observed_name = build_variable_names([*names, design.formula.response], taken)
        own = dict(zip(names[len(names) - len(thresholds) :], thresholds, strict=True))
        latent_count = sum(
            len(group.labels) * len(block)
            for group in design.groups[1:]
            for block in design.list_effect_blocks(group)
        )
        self.layout = ParameterLayout(
            [*names, *curve.auxiliary], own | curve.auxiliary, latent_count
        )
        concave = curve.link.log_concave and not curve.asymptotes
        self.geometry = Geometry(
            concave, concave and not curve.predictor.box_cox, curve.link.bounded
        )

    @abstractmethod
    def compute_initial_coefficients(self, auxiliary: np.ndarray) -> np.ndarray:
        """Rough coefficients at these auxiliary parameters, from which a search can start."""

    def compute_grid_coefficients(self, grid: np.ndarray) -> np.ndarray:
        """`compute_initial_coefficients` for each row of `grid`."""
        return np.array([self.compute_initial_coefficients(values) for values in grid])

    @abstractmethod
    def list_start_axes(self, *, wide: bool) -> StartAxes:
        """For the auxiliary parameters whose starts depend on the data."""

    @abstractmethod
    def with_design(self, design: Design) -> Self:
        """For other rows that have the same terms and basis, and so the same points."""

    @abstractmethod
    def compute_logs(self, state: State, etas: Sequence[Array], rows: Rows) -> Sequence[Array]:
        """From each line's predictor: the log tails of the risk, or each category's log
        probability."""

    def compute_row_logs(
        self, points: Array, row: np.ndarray, shift: Array | None
    ) -> Sequence[Array]:
        """`compute_logs` for rows of the data. `shift` is what groups add to their predictors."""
        pattern = self.design.pattern[row]
        rows = self.patterns if shift is None else self.patterns[pattern]
        state, etas = self.compute_predictors(points, rows)
        if shift is None:
            return [own[..., pattern] for own in self.compute_logs(state, etas, rows)]
        return self.compute_logs(state, [eta + shift for eta in etas], rows)

    def arrange_coefficients(self, reported: Sequence[Array]) -> list[list[Array]]:
        """From the reported parameters, each line's coefficient of each column of the design."""
        return [list(reported[: self.layout.coefficient_count])]

    def pool_slots(self) -> tuple[Slots, np.ndarray]:
        """The slots of all innermost groups as flat arrays, and the constant of each."""
        raise NotImplementedError

    def count_outcomes(self, data: Sequence[Array]) -> list[Array]:
        """From `Slots.data` to the counts that multiply `compute_logs` in a slot's log-likelihood.
        Empty if that log-likelihood has another form."""
        return []

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        """`etas` and `rows` have the axes of `Slots.arrange`."""
        raise NotImplementedError

    def compute_predictors(self, points: Array, rows: Rows) -> tuple[State, list[Array]]:
        """The predictor of each line."""
        state = self.curve.decode(points)
        return state, [self.curve.predictor.evaluate(state, rows)]

    def list_grades(self, grade: Hashable) -> list[Hashable]:
        """The keys of the lines along which doses are sought."""
        if grade is not None:
            raise FormulaError("grade= chooses a level of an ordinal response. Leave it out.")
        return [None]

    def select_line(self, curve: Curve, key: Hashable) -> Curve:
        """`curve` says whose line: the population's, or one group's."""
        return curve

    def find_reported_indices(self, columns: ArrayLike) -> np.ndarray:
        """The indices in `layout.names` of the coefficients of these columns of the design."""
        return np.asarray(columns, dtype=int)

    def find_internal_indices(self, indices: np.ndarray) -> np.ndarray:
        """The coordinates of a point that move these standardised coefficients of the curve."""
        return indices

    @property
    def is_informative(self) -> np.ndarray:
        """Which covariate patterns say something about the parameters."""
        relevant = ~self.patterns.control | self.curve.asymptotes.estimates_controls
        return relevant & (self.design.totals[1] > 0)

    @property
    def informative_count(self) -> int:
        return int(np.count_nonzero(self.is_informative))

    @property
    def residual_df(self) -> int:
        data = self.design.response
        return int(data.weights @ (data.trials > 0)) - len(self.layout.names)

    def has_zero_sds(self, point: np.ndarray) -> bool:
        """Whether no group effect varies at `point`, so that the rows are independent."""
        return all(point[self.layout.names.index(n)] <= 1e-3 for n in self.curve.multipliers)

    def _find_boundary_parameters(
        self, point: np.ndarray, compute_distances: Callable[[], np.ndarray]
    ) -> dict[str, str]:
        """The shapes place the ends of the support. Without any, or with a row exactly at an end,
        every parameter is affected."""
        names = self.layout.names
        if not (self.geometry.bounded and self.has_zero_sds(point)):
            return {}  # Integrating over groups smooths the boundary.
        exact, distances = self.geometry.expected_information, compute_distances()
        tolerance = BOUNDARY_DISTANCE if exact else DIFFERENCED_BOUNDARY_DISTANCE
        if not np.any(distances < tolerance):
            return {}
        shapes = self.layout.select_names(Role.SHAPE)
        return dict.fromkeys(
            shapes if shapes and np.abs(distances).min() > tolerance else names,
            "at a boundary of the link's support, with fitted risks of exactly 0 or 1",
        )

    def _list_asymptote_starts(
        self, events: np.ndarray, trials: np.ndarray, *, wide: bool
    ) -> StartAxes:
        """A background starts below the overall risk, and a maximum above it. Otherwise the search
        flattens the curve to nothing, and finds no slope there to restore it."""
        asymptotes, axes = self.curve.asymptotes, {}
        if asymptotes.background is True:
            first, *others = asymptotes.background_names
            weights = (
                self.patterns.background_weights if len(first) > 1 else np.ones((len(trials), 1))
            )
            overall = events @ weights / np.maximum(trials @ weights, 1e-9)
            control = (
                weights * self.patterns.control[:, None] * (not asymptotes.controls_at_maximum)
            )
            lowest = (events @ control + overall) / (trials @ control + 1)
            fractions = np.array([0.05, 0.4, 0.7, 0.9][: 2 + 2 * wide])[:, None]
            starts = np.unique([0.9 * lowest, *(overall * fractions)], axis=0)
            with ignore_float_errors():
                axes[first] = self.layout.auxiliary[first[0]].scale.forward(np, starts)
            axes |= {names: np.full((1, len(names)), 0.4) for names in others}
        if asymptotes.maximum is True:
            overall = (events.sum() + 0.5) / (trials.sum() + 1)
            values = [0.97, 2 * overall, 1.3 * overall, (1 + overall) / 2][: 2 + 2 * wide]
            axes["maximum",] = np.unique(np.minimum(values, 0.97))[:, None]
        return axes
