"""A table that holds draws, as an array labelled by what its rows are of."""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign
from bayes_links.display import join_notes
from bayes_links.errors import DataError
from bayes_links.estimator import DRAWS
from bayes_links.likelihood.layout import build_variable_names
from bayes_links.likelihood.partition import label_units

RESULT_KEYS = ("scope", "at_least", "category", "against", "other", "response", "term", "p", "bmr")
"""The columns of results, as opposed to covariates, that can tell rows apart."""


def convert_to_draws(
    table: pd.DataFrame,
    name: str,
    design: Design | BivariateDesign,
    *,
    by_row: bool = False,
    own_groups: bool = False,
) -> xr.DataArray:
    """A key that varies is a dimension, and any other a scalar coordinate. The covariates lie along
    `row` if `by_row`, or if they do not form a grid. With `own_groups`, so do the groups."""
    if len({values.shape for values in table[DRAWS]}) > 1:
        raise DataError("These models have different numbers of draws. Use each one's own draws.")
    keys, covariates, index_keys = _select_keys(table, design, by_row=by_row)
    if "scope" in keys and "scope" not in covariates and design.groups:
        group, scope = design.groups[0], "scope"
        labels = {f"{group.name} {label}": label for label in group.labels}
        if keys[scope].isin(labels).all() and group.name not in keys:
            keys[scope := group.name] = keys.pop("scope").map(labels)
        covariates += [scope] * own_groups
    along_row = covariates if by_row or not _is_grid(keys) else []
    dims = [
        key
        for key in keys
        if key not in along_row and (key in index_keys or keys[key].nunique() > 1)
    ]
    codes, coords = {}, dict[Hashable, Any]()
    if by_row or along_row:
        codes["row"] = (keys.groupby(dims).cumcount() if dims else keys.index).to_numpy()
        first = np.unique(codes["row"], return_index=True)[1]
        coords["row"] = label_units(table.index[first]) if by_row else range(len(first))
    names = dict(zip(keys, build_variable_names(map(str, keys), []), strict=True))
    for key, values in keys.infer_objects().items():
        if key in dims:
            codes[names[key]], coords[names[key]] = pd.factorize(values.to_numpy())
        else:
            coords[names[key]] = (
                ("row", values.to_numpy()[first]) if key in along_row else values.iloc[0]
            )
    if prod(shape := [code.max() + 1 for code in codes.values()]) != len(table):
        raise DataError(f"The draws of {name} need distinct levels and litters. Give each once.")
    order = np.lexsort(list(codes.values())[::-1]) if codes else np.zeros(1, dtype=int)
    draws = np.stack(table[DRAWS].iloc[order].tolist(), axis=-1)
    coords |= {"chain": range(draws.shape[0]), "draw": range(draws.shape[1])}
    notes = join_notes(*dict.fromkeys(table.get("note", ())))
    return xr.DataArray(
        draws.reshape(*draws.shape[:2], *shape),
        coords,
        ["chain", "draw", *codes],
        name,
        {"note": notes} if notes else {},
    )


def _select_keys(
    table: pd.DataFrame, design: Design | BivariateDesign, *, by_row: bool
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The columns that tell rows apart, the covariates among them, and any that was the index."""
    if is_by_model := table.index.name == "model" and table.columns[0] == "weight":
        table = table.iloc[:, 1:]
    # `join_columns` renames a covariate that is named like a result.
    settings = table.columns[: table.columns.get_loc("estimate")]
    names = (
        f"{name}_" if f"{name}_" in settings and f"{name}_" not in design.covariates else name
        for name in design.covariates
    )
    covariates = [name for name in names if name in settings]
    if by_row and "trials" in settings and "trials" not in covariates:
        covariates.append("trials")
    results = [key for key in RESULT_KEYS if key in table and key not in covariates]
    keys = table[[*covariates, *results]].astype(object).reset_index(drop=True)
    if by_row or not table.index.name:
        return keys, covariates, []
    keys.insert(0, name := table.index.name + "_" * (is_by_model and "model" in keys), table.index)
    return keys, covariates, [name]


def _is_grid(keys: pd.DataFrame) -> bool:
    """Whether every combination of the values occurs once."""
    return not keys.duplicated().any() and prod(keys.nunique()) == len(keys)
