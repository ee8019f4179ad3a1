"""What an analysis needs of a fit under either engine, and how it states a derived quantity."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, Self

import numpy as np
import pandas as pd

from bayes_links.specification.base import Specification

type Function = Callable[[np.ndarray], np.ndarray]
type Residual = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes points, and the index in the batch of the problem that each belongs to."""
type Summary = pd.DataFrame
"""A row for each element of a quantity: `estimate`, `se`, `lower`, `upper` and `interval`.
A posterior that keeps its draws adds `DRAWS`."""
type Quantity = ExplicitQuantity | ImplicitQuantity | ImplicitRatio
"""A batched function of all the parameters."""

DRAWS = "(draws)"
"""The column whose cells are arrays, as (chain, draw)."""


@dataclass(frozen=True)
class ExplicitQuantity:
    """`transform(evaluate(points, items))`, with one or more elements for each item."""

    evaluate: Callable[[np.ndarray, slice], np.ndarray]
    item_count: int
    support: Literal["real", "proportion", "log_odds"] = "real"
    """Of `evaluate`."""
    transform: Callable[[np.ndarray, slice], np.ndarray] = lambda values, items: values
    item_cost: int = 1
    """Link evaluations for one item at one point, which sets the size of a block."""
    has_variance: bool = True
    is_discrete: bool = False
    linear_form: "ExplicitQuantity | None" = None
    """The same quantity with an `evaluate` that is linear in the parameters, if it has one."""
    delta_label: str = "delta"


@dataclass(frozen=True)
class Crossings:
    """Where each curve of a batch meets a target."""

    u: np.ndarray
    """If the curve never does, an infinity on the side where it would."""
    direction: np.ndarray
    """1 if the curve rises through the level, -1 if it falls through it, and otherwise 0."""
    above: np.ndarray
    """Whether the curve is above the level at the lowest observed position."""

    def select_direction(self, *, falling: bool) -> np.ndarray:
        """`u` for the curves that cross in one direction. Any other has passed the level before the
        observed range, or does not reach it, and gets the infinity on that side."""
        end = np.where(self.above != falling, -np.inf, np.inf)
        return np.where(self.direction == (-1 if falling else 1), self.u, end)


class Axis(Protocol):
    """The line along which an implicit quantity is sought, in a coordinate `u`."""

    logarithmic: bool
    observed: np.ndarray
    """The positions at which there are data."""
    low: float
    high: float
    width: float

    @property
    def ends(self) -> np.ndarray: ...

    def to_reported(self, u: np.ndarray) -> np.ndarray: ...


class ImplicitQuantity(ABC):
    """For each of `size` levels, the position on an axis at which a curve crosses it."""

    noun: ClassVar[str]
    """What notes call it."""
    axis: Axis

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of levels."""

    @property
    @abstractmethod
    def rising_only(self) -> bool:
        """Whether only a rise through the level counts."""

    @property
    @abstractmethod
    def is_symmetric(self) -> bool:
        """Whether a falling curve is as plausible as a rising one."""

    @property
    @abstractmethod
    def must_rise(self) -> bool:
        """Whether data at the start of the axis contradict a falling curve."""

    @property
    @abstractmethod
    def starts_at_zero(self) -> bool:
        """Whether the model puts the curve at 0 at the start of the axis."""

    @property
    @abstractmethod
    def is_monotone(self) -> bool:
        """Whether every curve rises, and the intercept alone moves it along the axis."""

    @property
    @abstractmethod
    def points_per_block(self) -> int:
        """How many points `find_crossings` can take at once."""

    @abstractmethod
    def find_crossings(
        self, points: np.ndarray, index: int, *, falling: bool | None = None
    ) -> Crossings:
        """If `falling` is given, a crossing in its direction is preferred."""

    @abstractmethod
    def compute_draw_weights(self, points: np.ndarray, crossings: Crossings) -> np.ndarray:
        """From 0 to 1: prior knowledge of the quantity that the model's own priors lack."""

    @abstractmethod
    def build_residual(self, u: np.ndarray, index: np.ndarray) -> Residual:
        """For a batch of positions and levels: zero at the points whose curve crosses there."""

    @abstractmethod
    def compute_residual_line(
        self, points: np.ndarray, index: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        """If `is_monotone`: each point's residual at the axis's `low`, and its slope along the
        axis."""

    @property
    @abstractmethod
    def pole_index(self) -> int | None:
        """A coordinate up to 1, such as a plateau, that must exceed a value for any curve to
        reach a level."""

    @abstractmethod
    def find_pole(self, points: np.ndarray, index: np.ndarray) -> np.ndarray:
        """That value, for each point and level. It does not depend on that coordinate."""

    @abstractmethod
    def build_slope(self, u: np.ndarray) -> Residual:
        """For a batch of positions: positive at the points whose curve rises there."""


@dataclass(frozen=True)
class ImplicitRatio:
    """Both have one element, and a logarithmic axis."""

    numerator: ImplicitQuantity
    denominator: ImplicitQuantity


class Estimator(Protocol):
    @property
    def specification(self) -> Specification:
        """The model's, with the quadrature that the fit selected."""

    @property
    def engine(self) -> Literal["mle", "posterior"]: ...

    @property
    def points(self) -> np.ndarray:
        """(draw, coordinate). An MLE has one row."""

    @property
    def weights(self) -> np.ndarray | None:
        """Of the points, unless they are equal."""

    @property
    def is_prior(self) -> bool: ...

    @property
    def sampling_note(self) -> str:
        """A warning if its draws fail a convergence check, and otherwise empty."""

    @property
    def keeps_draws(self) -> bool:
        """Whether its summaries hold `DRAWS`."""

    @property
    def best_point(self) -> np.ndarray:
        """The point with the highest likelihood that the fit has found."""

    def summarise_quantity(
        self, quantity: Quantity, level: float, method: str | None = None
    ) -> Summary: ...

    def compute_variances(self, known_mask: np.ndarray, f: Function) -> np.ndarray:
        """Each element's variance with the masked parameters estimated, and with them known."""

    def condition_on_groups(self, indices: np.ndarray) -> tuple[Self, Function]:
        """The estimator, extended by the effects of these innermost groups given their data, and
        the function from its points to those effects, as (..., group, effect)."""

    def drop_units(self, cells: Iterable[int]) -> Iterable[Self]:
        """For each cell, the fit without one of its units."""
