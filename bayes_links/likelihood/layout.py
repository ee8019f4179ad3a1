"""A model's parameters: their order, roles and ranges on the scale in which the engines move."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_links.errors import FormulaError, check_choice
from bayes_links.parameters import Parameter, Role

RESERVED_NAMES = ("chain", "draw", "sample", "row", "direction", "standardised")
"""The dimensions and variables that every PyMC model or DataTree has."""
GROUP_NAMES = ("litter", "slot", "effect")
"""Those that a model with groups adds."""


def build_variable_names(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Names that PyMC and netCDF accept: `/` becomes `÷`, and a name in use gains a `_`."""
    used, result = {*RESERVED_NAMES, *taken}, []
    for name in names:
        name = name.replace("/", "÷")
        while name in used:
            name += "_"
        used.add(name)
        result.append(name)
    return result


@dataclass(frozen=True)
class ParameterLayout:
    """A point holds the standardised coefficients, then the `auxiliary` parameters on their search
    scales, and then `latent_count` standard normal effects of outer groups."""

    names: list[str]
    auxiliary: dict[str, Parameter]
    latent_count: int = 0
    coefficient_unit: str = "logit-like units"

    @cached_property
    def coefficient_count(self) -> int:
        return len(self.names) - len(self.auxiliary)

    @cached_property
    def indexed(self) -> dict[int, Parameter]:
        """The auxiliary parameters, by their index in a point."""
        return dict(enumerate(self.auxiliary.values(), self.coefficient_count))

    def select_names(self, *roles: Role) -> list[str]:
        return [name for name, parameter in self.auxiliary.items() if parameter.role in roles]

    def build_mask(self, predicate: Callable[[Parameter], object]) -> np.ndarray:
        """Which parameters are auxiliary ones that satisfy `predicate`."""
        flags = (bool(predicate(parameter)) for parameter in self.auxiliary.values())
        return np.array([*[False] * self.coefficient_count, *flags])

    @property
    def is_unbounded(self) -> np.ndarray:
        """Which reported parameters are coefficients or thresholds."""
        return ~self.build_mask(lambda parameter: parameter.role is not Role.THRESHOLD)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        ranges = [parameter.bounds for parameter in self.auxiliary.values()]
        lower, upper = np.array([(-np.inf, np.inf)] * self.coefficient_count + ranges).T
        return lower, upper

    @cached_property
    def domain(self) -> np.ndarray:
        """The lower and upper limits of the coordinates, outside which nothing is defined."""
        domains = [parameter.search_domain for parameter in self.auxiliary.values()]
        return np.array([(-np.inf, np.inf)] * self.coefficient_count + domains).T

    def find_absolute(self, name: str) -> Parameter:
        """A parameter that can be fixed at a reported value by fixing one coordinate."""
        if name in self.auxiliary and self.auxiliary[name].is_relative:
            raise FormulaError(
                f"{name} is estimated relative to other parameters, so it cannot be fixed at a "
                f"value here. "
                "Use its limits in summary(), or test_nested() against a model that fixes it."
            )
        choices = [n for n, parameter in self.auxiliary.items() if not parameter.is_relative]
        check_choice("power, shape or background", name, choices)
        return self.auxiliary[name]
