"""The names under which group effects appear in a PyMC model and in a DataTree."""

from dataclasses import dataclass

from bayes_links.design.design import Design
from bayes_links.design.groups import Grouping
from bayes_links.likelihood.effects.terms import GroupEffects
from bayes_links.likelihood.layout import build_variable_names
from bayes_links.likelihood.responses.base import Response


@dataclass(frozen=True)
class GroupVariables:
    group: Grouping
    dimension: str
    effects: list[str]
    """Of what each group adds to each coefficient that varies."""

    @property
    def standardised(self) -> list[str]:
        """Of the standard normal variables behind the `effects`."""
        return [f"standardised({name})" for name in self.effects]


def name_group_variables(response: Response) -> list[GroupVariables]:
    """Innermost first. The dimension `litter` is always that of the innermost groups."""
    design, variables = response.design, []
    if not isinstance(design, Design):
        return []
    taken = [*response.layout.names, response.observed_name, "slot"]
    for group, term in zip(design.groups, GroupEffects.from_design(design).terms, strict=True):
        names = [name.replace("sd_", "effect_", 1) for name in term.sds]
        dimension, *effects = build_variable_names([group.name, *names], taken)
        variables.append(GroupVariables(group, dimension, effects))
        taken += [dimension, *effects, "litter"]
    return variables
