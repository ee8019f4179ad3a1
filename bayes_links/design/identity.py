"""Whether two designs hold the same observations."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign


def describe_difference(a: Design | BivariateDesign, b: Design | BivariateDesign) -> str:
    """Why their likelihoods are not of the same observations, or nothing if they are."""
    if a.row_unit != b.row_unit:
        return f"one leaves out {a.row_unit} and the other {b.row_unit}"
    if len(a.data) != len(b.data):
        return f"they have {len(a.data)} and {len(b.data)} rows"
    if a.groups and b.groups and not np.array_equal(a.groups[0].member, b.groups[0].member):
        return f"one leaves out a whole {a.groups[0].name} and the other a whole {b.groups[0].name}"
    ours, theirs = a.response.values, b.response.values
    if a.response.levels or b.response.levels:  # Their order and their labels do not matter.
        ours, theirs = pd.factorize(ours)[0], pd.factorize(theirs)[0]
    for part, differs in {
        "responses" if a.response.levels or ours.ndim > 1 else "events": ours != theirs,
        "trials": a.response.trials != b.response.trials,
        "weights": a.response.weights != b.response.weights,
    }.items():
        if (differs := differs.reshape(len(ours), -1).any(axis=1)).any():
            return f"their {part} differ, first in row {a.data.index[differs.argmax()]}"
    for name in a.covariates.columns.intersection(b.covariates.columns):
        # Which rows share a value, and in what order, does not depend on units or labels.
        numeric = all(is_numeric_dtype(design.covariates[name]) for design in (a, b))
        ours, theirs = (pd.factorize(design.covariates[name], sort=numeric)[0] for design in (a, b))
        if not np.array_equal(ours, theirs):
            return f"their rows differ in column {name!r}"
    return ""
