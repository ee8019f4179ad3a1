"""The data's columns as variables of the current PyMC model, and the design as their function."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.raise_op import CheckAndRaise

from bayes_links.arrays.aliases import Array
from bayes_links.design.covariates import Covariates, encode_columns, get_numeric_levels
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.design.symbolic_rows import build_symbolic_rows, is_arithmetic
from bayes_links.design.terms import Terms
from bayes_links.errors import DataError, format_list
from bayes_links.likelihood.effects.variables import name_group_variables
from bayes_links.likelihood.layout import GROUP_NAMES, build_variable_names
from bayes_links.likelihood.responses.base import Response


class LearnedColumns(Op):
    """For terms that have no tensor form, such as splines: the fields of `Terms.rows`, joined.
    The formula is evaluated again only when the covariates change."""

    def __init__(self, terms: Terms, width: int) -> None:
        self.terms, self.width = terms, width
        self._latest: tuple[list[bytes], np.ndarray] = [], np.empty(0)

    def make_node(self, *inputs: Array) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.matrix(shape=(None, self.width))])

    def infer_shape(self, node: Apply, shapes: list[tuple[Array]]) -> list[tuple[Array, int]]:
        return [(shapes[0][0], self.width)]

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        (key, matrix), current = self._latest, [x.tobytes() for x in inputs]
        if key != current:
            values = dict(zip(self.terms.columns.names, inputs, strict=True))
            frame = Covariates(pd.RangeIndex(len(inputs[0])), values, self.terms.levels).frame
            matrix = np.column_stack([*vars(self.terms.rows(self.terms.read(frame))).values()])
            self._latest = current, matrix
        outputs[0][0] = matrix.copy()


@numba_funcify.register(LearnedColumns)
def _compile_learned_columns(op: LearnedColumns, **arguments: Any) -> Callable[..., np.ndarray]:
    # PyTensor warns that object mode is slow, but this operation returns a stored result.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, **arguments)


def find_unused_name(name: str, response: Response) -> str:
    """By the renaming rule, among the current model's names and those that it may yet need."""
    graph = pm.modelcontext(None)
    groups = (n for own in name_group_variables(response) for n in (own.dimension, *own.effects))
    taken = [*graph.named_vars, *graph.coords, response.observed_name, *groups]
    return build_variable_names([name], taken + [*GROUP_NAMES] * bool(response.design.groups))[0]


def register_data(
    name: str, values: np.ndarray, response: Response, dims: tuple[str, ...] = ("row",)
) -> Array:
    return pm.Data(find_unused_name(name, response), values, dims=dims)


def register_covariates(frame: pd.DataFrame, response: Response) -> dict[str, Array]:
    """Returns each number, and the code of each label."""
    variables = {}
    for name, values in encode_columns(frame).items():
        variables[name] = variable = register_data(name, values, response)
        if response.design.groups:
            message = "pm.set_data cannot change a model with groups. Use to_pymc(data=...)."
            variables[name] = require_all(variable, pt.eq(variable, values), message)
        if (levels := get_numeric_levels(frame[name])) is not None:
            matches = pt.eq(variables[name][:, None], levels)
            message = (
                f"Column {name!r} takes the values {format_list(frame[name].cat.categories, 20)}."
            )
            variables[name] = require_all(matches.argmax(axis=1), matches.any(axis=1), message)
    return variables


def require_all(value: Array, condition: Array, message: str) -> Array:
    """`value`, whose evaluation raises `DataError` unless every element of `condition` holds."""
    return CheckAndRaise(DataError, message)(value, pt.all(condition))


def build_tensor_rows(
    design: Design, values: Mapping[str, Array], *, allows_controls: bool
) -> Rows:
    """In the user's units, as from `Terms.rows`."""
    terms, zeros = design.terms, pt.zeros(pm.modelcontext(None).dim_lengths["row"])
    if is_arithmetic(terms):
        rows = build_symbolic_rows(terms, values, zeros)
    else:
        examples = list(vars(design.patterns[:1]).values())
        ends = np.cumsum([0, *(example.size for example in examples)])
        packed = LearnedColumns(terms, int(ends[-1]))(
            *(values[name] for name in terms.columns.names)
        )
        rows = Rows(*(packed[:, start:end] for start, end in pairwise(ends)))
        rows = replace(rows, control=rows.control[:, 0] > 0)
    total = sum(own.sum() for name, own in vars(rows).items() if name != "control")
    is_defined = (
        pt.isfinite(total) if allows_controls else pt.isfinite(total) & ~pt.any(rows.control)
    )
    message = (
        "The formula is undefined for these data. A factor of text takes each level's position, "
        "from 0. to_pymc(data=...) takes labels, and names any row at fault."
    )
    return replace(rows, matrix=require_all(rows.matrix, is_defined, message))
