"""Returning a result as a table or, if that holds draws, as a labelled array."""

from typing import TYPE_CHECKING

import pandas as pd

from bayes_links.analysis.groups import Litters, is_keyword
from bayes_links.estimator import DRAWS
from bayes_links.specification.base import Specification

if TYPE_CHECKING:
    from xarray import DataArray


def present_table(
    table: pd.DataFrame, name: str, specification: Specification, litter: Litters = None
) -> "pd.DataFrame | DataArray":
    """`litter` is given for a table that has an entry for each row of covariates."""
    if DRAWS not in table:
        return table
    from bayes_links.analysis.draw_arrays import convert_to_draws

    own_groups = is_keyword(litter, "own", specification.likelihood)
    return convert_to_draws(
        table, name, specification.formula_design, by_row=litter is not None, own_groups=own_groups
    )
