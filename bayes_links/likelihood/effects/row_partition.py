"""Cross-validating a model with groups by row: each is predicted given the rest of its group.

That predictive density is the group's marginal likelihood over the one without the row. Each group
without a row therefore joins the likelihood as a further group, of which the data hold none.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import eye_array

from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.design import Design
from bayes_links.design.groups import Grouping
from bayes_links.errors import DataError
from bayes_links.likelihood.likelihood import Likelihood

MAX_ADDED_ROWS = 50_000
"""Each is integrated at every draw."""


def partition_by_row(likelihood: Likelihood) -> Likelihood:
    integrator = likelihood.require_integrator()
    design, rows = integrator.response.design, integrator.response.partition
    inner, is_present = design.groups[0], design.response.weights > 0
    cell, example = find_unique_rows(integrator.partition.cell[inner.member], rows.cell, is_present)
    if np.bincount(inner.member)[inner.member[example]].sum() > MAX_ADDED_ROWS:
        raise DataError(
            f"LOO by row is limited to {MAX_ADDED_ROWS:,} pairs of a distinct row and a row of its "
            f"{inner.name}. Sum rows that share covariates, or leave out by=."
        )
    extended = integrator.with_design(_append_reduced_groups(design, example))
    group_count, cells = len(inner.labels), extended.partition.cell
    units = replace(extended.partition, repeats=1.0 * (np.arange(len(cells)) < group_count))
    identity = eye_array(cells.max() + 1, format="csr")
    contents = identity[cells[inner.member[example]]] - identity[cells[group_count:]]
    description = f"{rows.description}, with the rest of its {inner.name} kept"
    partition = replace(
        rows, description=description, cell=cell, contents=contents, is_conditional=True
    )
    return Likelihood(extended.response, replace(extended, partition=units), partition)


def _append_reduced_groups(design: Design, omitted: np.ndarray) -> Design:
    """For each of these rows, a copy of its group with one occurrence less of it."""
    inner, data, count = design.groups[0], design.response, len(design.table)
    members = pd.Series(inner.member).groupby(inner.member).indices
    copies = [members[group] for group in inner.member[omitted]]
    source = np.concatenate([np.arange(count), *copies])
    copy_index = np.repeat(np.arange(len(copies)), list(map(len, copies)))
    weights = data.weights[source]
    weights[count:] = np.maximum(weights[count:] - (source[count:] == omitted[copy_index]), 0)
    labels = pd.RangeIndex(len(inner.labels) + len(copies))
    copied, inner = (
        design.take_rows(source),
        Grouping(inner.name, labels, np.r_[inner.member, len(inner.labels) + copy_index]),
    )
    return replace(
        copied,
        response=replace(copied.response, weights=weights),
        groups=(inner, *copied.groups[1:]),
    )
