"""Turning terms into columns. formulaic decides which columns there are, and names them."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from threading import RLock
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Factor, Term

from bayes_links.design.covariates import Covariates
from bayes_links.design.expression import CONTEXT, Expression
from bayes_links.errors import DataError

UNSEEN = "A factor has a level that no dosed row of the data had."
_WARNING_FILTER_LOCK = RLock()
"""`catch_warnings` swaps a global list, so overlapping blocks would restore the wrong one."""

type Part = tuple[tuple[tuple[str, str], ...], tuple[str, ...]]
"""A term's factors, each with how formulaic evaluates it, and the columns of labels in them."""


@dataclass(frozen=True)
class Learned:
    """Terms that learn from the data, as `scale` and splines do. formulaic evaluates them."""

    spec: formulaic.ModelSpec

    def matrix(self, table: Covariates) -> np.ndarray:
        return _materialise(self.spec, _build_frame(table))[1]


@dataclass(frozen=True)
class Tabulated:
    """Terms that are arithmetic on numbers, times contrasts of labels. formulaic codes each
    combination of labels once, so that a search along a dose pays only for the arithmetic."""

    spec: formulaic.ModelSpec
    levels: Mapping[str, list[Hashable]]
    terms: list[tuple[list[Expression], tuple[str, ...], np.ndarray]]
    """The arithmetic, the columns of labels, and the contrasts as (column, *level) of each."""

    def matrix(self, table: Covariates) -> np.ndarray:
        codes = {name: _recode(table, name, known) for name, known in self.levels.items()}
        matrix = np.empty((len(table), sum(len(term[2]) for term in self.terms)), order="F")
        columns = iter(matrix.T)
        for arithmetic, labels, contrasts in self.terms:
            size = prod(expression(table.values) for expression in arithmetic)
            for contrast in contrasts:
                np.multiply(contrast[tuple(codes[name] for name in labels)], size, next(columns))
        return matrix


type Encoding = Learned | Tabulated


def encode(
    terms: formulaic.Formula, expressions: Mapping[str, Expression], table: Covariates
) -> tuple[Encoding, np.ndarray]:
    """The encoding that these rows teach, and their matrix."""
    levels = table.levels
    parts: list[Part] = []
    arithmetic: list[list[Expression]] = []
    for term in terms:
        labels: list[str] = []
        factors, numbers = [], []
        for factor in term.factors:
            method = factor.eval_method.value
            if method != "literal":
                used = (expression := expressions[factor.expr]).columns.values()
                if used and expression.arithmetic and levels.keys().isdisjoint(used):
                    method = "lookup"
                    numbers.append(expression)
                elif used and expression.coding and all(name in levels for name in used):
                    labels += used
                else:
                    spec, matrix = _materialise(_build_spec(terms), _build_frame(table))
                    return Learned(spec), matrix
            factors.append((factor.expr, method))
        parts.append((tuple(factors), tuple(dict.fromkeys(labels))))
        arithmetic.append(numbers)
    listed = tuple((name, tuple(known)) for name, known in levels.items())
    spec, contrasts = _tabulate(tuple(parts), listed, repr(listed))
    coded = list(zip(arithmetic, (labels for _, labels in parts), contrasts, strict=True))
    encoding = Tabulated(spec, {n: levels[n] for _, labels in parts for n in labels}, coded)
    return encoding, encoding.matrix(table)


@lru_cache(maxsize=64)
def _tabulate(
    parts: tuple[Part, ...], listed: tuple[tuple[str, tuple[Hashable, ...]], ...], spelling: str
) -> tuple[formulaic.ModelSpec, list[np.ndarray]]:
    """Each term's columns at each combination of its labels, with 1 for all arithmetic.

    `spelling` keeps the cache from taking the label 1 for 1.0 or True.
    """
    levels = dict(listed)
    shapes = [[len(levels[name]) for name in labels] for _, labels in parts]
    cells = [
        dict(zip(labels, codes, strict=True))
        for (_, labels), shape in zip(parts, shapes, strict=True)
        for codes in product(*map(range, shape))
    ]
    probe: dict[str, Any] = {text: 1.0 for factors, _ in parts for text, _ in factors}
    for name, known in levels.items():
        probe[name] = pd.Categorical.from_codes([cell.get(name, 0) for cell in cells], list(known))
    terms = [Term(Factor(text, eval_method=how) for text, how in factors) for factors, _ in parts]
    spec, matrix = _materialise(
        _build_spec(formulaic.Formula(terms)), pd.DataFrame(probe, range(len(cells)))
    )
    blocks = np.split(matrix, np.cumsum([prod(shape) for shape in shapes])[:-1])
    own = zip(blocks, spec.term_indices.values(), shapes, strict=True)
    return spec, [block[:, index].T.reshape(len(index), *shape) for block, index, shape in own]


def _recode(table: Covariates, name: str, known: list[Hashable]) -> np.ndarray:
    codes, labels = table.values[name], table.levels[name]
    if labels == known:
        return codes
    # `pd.Index.get_indexer` would take half the time of each root-finding step along a dose.
    indices = {label: index for index, label in enumerate(known)}
    if ((codes := np.array([indices.get(label, -1) for label in labels])[codes]) < 0).any():
        raise DataError(UNSEEN)
    return codes


def _build_spec(terms: formulaic.Formula) -> formulaic.ModelSpec:
    return formulaic.ModelSpec(formula=terms, na_action="ignore", output="pandas")


def _build_frame(table: Covariates) -> pd.DataFrame:
    """With a plain index, since some of formulaic's transforms lose any other."""
    return table.take(np.arange(len(table))).frame


def _materialise(
    spec: formulaic.ModelSpec, frame: pd.DataFrame
) -> tuple[formulaic.ModelSpec, np.ndarray]:
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            found = spec.get_model_matrix(frame, context=CONTEXT)
        except DataMismatchWarning:
            raise DataError(UNSEEN) from None
    return found.model_spec, found.to_numpy(float, copy=True)
