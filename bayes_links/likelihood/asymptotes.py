"""The lower and upper asymptotes: risk = background + (maximum - background) * net risk."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np

from bayes_links.arrays import ignore_float_errors, namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.predictor import State
from bayes_links.links.base import Pair
from bayes_links.parameters import SQRT, Parameter, Role

BACKGROUND = Parameter(
    "background", 0.0, (0.0, 0.999), 0.5, domain=(0.0, 1.0), prior_scale=SQRT, role=Role.ASYMPTOTE
)
"""Near 0 the prior is Jeffreys's. A flat one raises a small background, and with it the BMDL."""
GRADE_BACKGROUND = replace(BACKGROUND, prior_scale=None, is_relative=True)
"""For an ordinal response, as a fraction of the grade's below, which keeps the grades in order."""
MAXIMUM = Parameter("maximum", 1.0, (0.001, 1.0), 0.5, domain=(0.0, 1.0), role=Role.ASYMPTOTE)
"""Beside an estimated background, it is a fraction of the distance from that to 1. Otherwise the
two could change places, with the slope reversed, and the posterior would have two modes."""


def apply_asymptotes(net: Pair, lower: Array, upper: Array | None) -> Pair:
    """The log tails of the risk, from those of the net risk. `upper` is None for exactly 1."""
    (log_p, log_q), xp = net, namespace(*net)
    with ignore_float_errors():
        log_span = xp.log1p(-lower) if upper is None else xp.log(upper - lower)
        log_p, log_q = log_span + log_p, log_span + log_q
        if not isinstance(lower, float) or lower:
            log_p = xp.logaddexp(xp.log(lower), log_p)
        return log_p, log_q if upper is None else xp.logaddexp(xp.log1p(-upper), log_q)


@dataclass(frozen=True)
class Asymptotes:
    """Each is True if estimated, a number if fixed, and False for 0 or 1."""

    background: bool | float = False
    maximum: bool | float = False
    background_names: tuple[tuple[str, ...], ...] = ()
    """If estimated: by line of an ordinal response, and then by group of `background_by`."""
    line: int = 0
    controls_at_maximum: bool = False
    is_linear_in_hazard: bool = False
    """Whether -log(1 - background), and not the background, is linear in `background_by`."""

    @classmethod
    def from_design(cls, design: Design, background: bool | float, maximum: bool | float) -> Self:
        groups, names = design.terms.background_groups, []
        for grade in (design.response.levels[1:] or [None]) if background is True else ():
            labels = (
                ", ".join(str(part) for part in (group, grade) if part is not None)
                for group in (groups.labels if groups else [None])
            )
            own = (f"background[{label}]" if label else "background" for label in labels)
            names.append(tuple(name.replace("/", "÷") for name in own))
        return cls(background, maximum, tuple(names), 0, design.controls_at_maximum)

    def __bool__(self) -> bool:
        return bool(self.background or self.maximum)

    @property
    def parameters(self) -> dict[str, Parameter]:
        lowest, parameters = BACKGROUND, dict[str, Parameter]()
        if isinstance(self.maximum, float):
            limit = self.maximum * BACKGROUND.range[1]
            lowest = replace(BACKGROUND, range=(0.0, limit), domain=(0.0, self.maximum))
        for line, names in enumerate(self.background_names):
            parameters |= dict.fromkeys(names, GRADE_BACKGROUND if line else lowest)
        if self.maximum is True and self.background is True:
            parameters["maximum"] = replace(MAXIMUM, is_relative=True)
        elif self.maximum is True:
            floor = float(self.background)
            limits = floor + (1 - floor) * MAXIMUM.range[0], 1.0
            parameters["maximum"] = replace(MAXIMUM, range=limits, domain=(floor, 1.0))
        return parameters

    @property
    def estimates_controls(self) -> bool:
        """Whether the risk of a control depends on a parameter."""
        return (self.maximum if self.controls_at_maximum else self.background) is True

    def decode(self, values: dict[str, Array]) -> None:
        """Replace the relative parameters in `values` by their reported values."""
        for lower_names, names in pairwise(self.background_names):
            for lower_name, name in zip(lower_names, names, strict=True):
                values[name] = values[name] * values[lower_name]
        if self.maximum is True and self.background is True:
            backgrounds = [values[name] for name in self.background_names[0]]
            highest = reduce(namespace(backgrounds[0]).maximum, backgrounds)
            values["maximum"] = 1 - (1 - highest) * (1 - values["maximum"])

    def get_background(self, state: State, rows: Rows, line: int | None = None) -> Array:
        if self.background is not True:
            return float(self.background)
        names = self.background_names[self.line if line is None else line]
        if len(names) == 1:
            return state.values[names[0]]
        weights, xp = rows.background_weights, namespace(state.coefficients)
        if self.is_linear_in_hazard:
            return -xp.expm1(
                sum(xp.log1p(-state.values[name]) * weights[..., k] for k, name in enumerate(names))
            )
        return sum(state.values[name] * weights[..., k] for k, name in enumerate(names))

    def get_maximum(self, state: State) -> Array:
        return state.values["maximum"] if self.maximum is True else self.maximum or 1.0

    def compute_span(self, state: State, rows: Rows) -> Array:
        return self.get_maximum(state) - self.get_background(state, rows)

    def compute_log_span(self, state: State, rows: Rows) -> Array:
        lower, xp = self.get_background(state, rows), namespace(state.coefficients)
        return xp.log(self.get_maximum(state) - lower) if self.maximum else xp.log1p(-lower)

    def apply(self, state: State, rows: Rows, net: Pair) -> Pair:
        """The log tails of the risk, from those of the net risk."""
        if not self:
            return net
        upper = self.get_maximum(state) if self.maximum else None
        return apply_asymptotes(net, self.get_background(state, rows), upper)

    def invert(self, state: State, rows: Rows, risk: np.ndarray) -> np.ndarray:
        """The net risk at which the risk is `risk`."""
        return (risk - self.get_background(state, rows)) / self.compute_span(state, rows)

    def fill_controls(self, logs: tuple[Array, ...], control: np.ndarray) -> tuple[Array, ...]:
        """The net log tails and any log density, with their limits at dose 0 for controls."""
        if isinstance(control, np.ndarray) and not control.any():
            return logs
        limits = (0.0, -np.inf, -np.inf) if self.controls_at_maximum else (-np.inf, 0.0, -np.inf)
        where = namespace(logs[0]).where
        return tuple(where(control, *pair) for pair in zip(limits, logs, strict=False))
