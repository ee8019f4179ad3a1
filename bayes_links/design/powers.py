"""The `boxcox()` term of a formula: (x^lambda - 1) / lambda."""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.arrays import namespace, numpy_ops
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.design.values import validate_rows
from bayes_links.errors import FormulaError
from bayes_links.numerics.stable import expm1_over, invert_positive
from bayes_links.parameters import Parameter, Role

DEFAULT_RANGE, MIN_POSITIVE_POWER, MAX_POWER = (-3.0, 3.0), 0.01, 20.0
"""The default range holds every power in practical use. A zero needs a positive power, and ordinary
values overflow well beyond the last."""
_FORMS = "boxcox(x), boxcox(x, 0.5), boxcox(x, bounds=(-2, 2)) or boxcox(x, grid=[0, 0.5, 1])"


@dataclass(frozen=True)
class Power:
    """`signed` is Bickel and Doksum's (1981) form, (sign(x) |x|^lambda - 1) / lambda."""

    column: str
    fixed: float | None = None
    bounds: tuple[float, float] | None = None
    grid: tuple[float, ...] = ()
    signed: bool = False

    @property
    def name(self) -> str:
        return f"lambda_{self.column}".replace("/", "÷")

    def check(self, values: pd.Series) -> None:
        if not self.signed:
            hint = f"Correct it, or write boxcox({self.column}, signed=True)."
            validate_rows(values, values < 0, "is negative under boxcox()", hint)

    def parameter(self, values: np.ndarray) -> Parameter:
        """Zeros and negative values exist only under positive powers."""
        given = self.bounds or (self.grid and (min(self.grid), max(self.grid)))
        (lower, upper), floor = given or DEFAULT_RANGE, -MAX_POWER
        if values.min() <= 0 or self.signed:
            floor = MIN_POSITIVE_POWER
            if upper <= floor or (self.grid and lower < floor):
                raise FormulaError(
                    f"boxcox({self.column}) needs positive powers, being signed or having zeros. "
                    f"Start its range at {floor} or above, or use log({self.column})."
                )
        limits = max(lower, floor), upper
        return Parameter(
            self.name,
            1.0,
            limits,
            1.5,
            domain=limits if given else (floor, MAX_POWER),
            grid=self.grid,
            role=Role.POWER,
        )


def read_power(call: ast.Call, names: dict[str, str], code: str) -> Power:
    """`names` maps the stand-ins for backticked columns to those columns."""

    def signature(
        power: Any = None, *, bounds: Any = None, grid: Any = (), signed: bool = False
    ) -> Power:
        column, grid = call.args[0].id, tuple(sorted({float(value) for value in grid}))  # type: ignore[attr-defined]
        if bounds is not None:
            lower, upper = bounds = tuple(map(float, bounds))
        if (
            sum([power is not None, bool(bounds), bool(grid)]) > 1
            or len(grid) == 1
            or (bounds and lower >= upper)
        ):
            raise ValueError
        return Power(
            names.get(column, column),
            None if power is None else float(power),
            bounds,
            grid,
            bool(signed),
        )

    try:
        options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        power = signature(*map(ast.literal_eval, call.args[1:]), **options)
    except AttributeError, IndexError, TypeError, ValueError:
        raise FormulaError(
            f"Cannot read {code}. Write {_FORMS}, where x is a column. Add signed=True if x can "
            "be negative."
        ) from None
    if max(np.abs([*(power.bounds or ()), *power.grid, 0.0])) > MAX_POWER:
        raise FormulaError(
            f"An estimated power lies between -{MAX_POWER:g} and {MAX_POWER:g}: {code}."
        )
    if power.signed and power.fixed is not None and power.fixed <= 0:
        raise FormulaError(f"The signed form needs a positive power: {code}.")
    return power


def box_cox(xp: Namespace, x: Array, power: Array) -> Array:
    """In the signed form, which for x > 0 is the usual one. Far beyond any data it levels off."""
    known = namespace(x)
    sign, magnitude = known.sign(x), known.where(abs(x) <= 0, 1.0, abs(x))
    curved = expm1_over(xp, power, known.clip(known.log(magnitude), -60, 60))
    if known is numpy_ops and np.all(sign > 0):
        return curved
    return sign * curved - (1 - sign) * xp.minimum(invert_positive(xp, power), 1e100)


def evaluate_box_cox_term(
    x: Any, power: float | None = None, *, signed: bool = False, **_: Any
) -> Any:
    """An estimated power is applied by the model, so its column here holds ones."""
    if power is None:
        return np.ones(len(x))
    values = np.asarray(x)
    defined = signed | (values > 0) | ((values == 0) & (power > 0))
    return np.where(defined, box_cox(numpy_ops, values, np.float64(power)), np.nan)
