"""The transforms that yield several columns: `poly`, `bs` and `cr`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from formulaic import FactorValues
from formulaic.transforms.cubic_spline import natural_cubic_spline
from formulaic.utils.stateful_transforms import stateful_transform

from bayes_links.design.expansion import MAX_COLUMNS
from bayes_links.errors import FormulaError

MAX_SPLINE_DEGREE = 20
"""The time of formulaic's recursion grows with the square of the degree."""
SIZE_PARAMETERS = {"poly": ("degree",), "bs": ("df", "knots", "degree"), "cr": ("df", "knots")}
"""The parameters after `x` that determine the column count, in positional order."""


def count_basis_columns(function: str, arguments: Mapping[str, Any], code: str) -> int:
    """A lower bound on the columns of one call, from its `SIZE_PARAMETERS`, which it validates."""
    sizes = [1]
    for name, value in arguments.items():
        if name == "knots":
            sizes.append(len(value) if isinstance(value, list | tuple) else 1)
        elif value is not None:
            limit = MAX_SPLINE_DEGREE if (function, name) == ("bs", "degree") else MAX_COLUMNS
            if not isinstance(value, Integral) or not 0 <= int(value) <= limit:
                raise FormulaError(
                    f"{name} must be an integer from 0 to {limit} in {code}. Use a smaller basis; "
                    "3 or 4 columns are usually sufficient."
                )
            sizes.append(int(value))
    return max(sizes)


@stateful_transform
def evaluate_natural_spline(x: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
    """formulaic's `cr`. Without constraints its columns sum to 1, which formulaic does not declare;
    `spans_intercept` makes it omit the first column where that is redundant."""
    basis = natural_cubic_spline(x, *args, _state=_state, **kwargs)
    return FactorValues(basis, spans_intercept=_state["constraints"] is None, drop_field=1)
