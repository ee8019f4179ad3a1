"""Which covariate is the dose, and the values at which the others are fixed."""

from itertools import product

import numpy as np
import pandas as pd

from bayes_links.design.design import Design
from bayes_links.design.table import TableLike, convert_to_frame, match_name
from bayes_links.errors import DataError, format_list
from bayes_links.messages import Message, Option


def find_dose_column(design: Design, dose: str | None, group: str | None = None) -> str:
    numeric = [name for name in design.terms.possible_doses if name != group]
    if dose is not None:
        return match_name(dose, numeric, DataError)
    if len(numeric) > 1:  # Neither an exposure in an offset nor an indicator is the dose.
        numeric = [n for n in numeric if n in set().union(*design.terms.uses.values())] or numeric
        numeric = [name for name in numeric if design.covariates[name].nunique() > 2] or numeric
    if len(numeric) != 1:
        hint = (
            Message(t"Choose with {Option('dose')}: {format_list(numeric)}.")
            if numeric
            else Message(t"That of {Option('background_by')} cannot be the dose.")
            if design.terms.columns.background_by in design.terms.numeric
            else "Add one to the formula."
        )
        raise DataError(t"A dose needs one numeric covariate; there are {len(numeric)}. {hint}")
    return numeric[0]


def read_settings(at: TableLike | None, names: list[str]) -> pd.DataFrame:
    """A table's rows, or every combination of a dictionary's values, in some of these columns."""
    if at is None or isinstance(at, dict):
        values = [np.atleast_1d(np.array(value, dtype=object)) for value in (at or {}).values()]
        at = pd.DataFrame(list(product(*values)), columns=list(at or {}))
    return convert_to_frame(at).rename(columns=lambda name: match_name(name, names, DataError))


def build_reference_grid(design: Design, dose: str | None, at: TableLike | None) -> pd.DataFrame:
    """One row for each combination of the other covariates that `at` gives or leaves open."""
    others = [name for name in design.terms.columns.names if name != dose]
    for group in design.groups[:1]:
        if isinstance(at, dict | pd.DataFrame) and group.name in at and group.name not in others:
            raise DataError(
                f"{group.name} is a grouping, and not a covariate. Name its label in litter=."
            )
    if dose and at is None and not others:
        return pd.DataFrame({dose: design.typed.values[dose].max(keepdims=True)})
    frame = read_settings(at, others)
    dosed = ~design.patterns.control[design.pattern]
    size = (design.response.trials * design.response.weights)[dosed]
    for name in (name for name in others if name not in frame):
        column = design.covariates[name][dosed]
        few = name in design.terms.levels or column.nunique() <= (2 if dose else 10)
        values = np.sort(column.unique()) if few else [np.average(column, weights=size)]
        if name == design.litter_covariate:  # EPA's convention is the mean of all litters.
            values = [np.average(design.covariates[name], weights=design.response.weights)]
        frame = frame.merge(pd.DataFrame({name: values}), how="cross")
    if not len(frame):
        raise DataError("`at` has no rows.")
    return design.terms.read(
        frame.assign(**{dose: design.covariates[dose].max()}) if dose else frame
    )
