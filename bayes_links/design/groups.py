"""Litters and other groups: who belongs to which, and whether the labels can be trusted."""

import re
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.covariates import validate_distinct_labels
from bayes_links.design.formula import Formula
from bayes_links.design.response import ResponseData
from bayes_links.design.table import Tabular
from bayes_links.design.values import validate_rows
from bayes_links.errors import DataError
from bayes_links.messages import Message, Option

DOSE_NAME = re.compile(r"(log_?)?(dose|conc|treat)|group$")
MIN_LITTER_SIZE = 3
"""Smaller cells of two groupings are parts of litters, and not litters whose labels restart."""


@dataclass(frozen=True)
class Grouping:
    name: str
    labels: pd.Index
    member: np.ndarray
    """Each row's group. Groups are numbered as they first appear."""

    def describe(self, individuals: np.ndarray) -> str:
        sizes = np.bincount(self.member, individuals)
        return (
            f"Groups: {len(sizes)} by {self.name}, of {sizes.min():.0f} to {sizes.max():.0f} "
            f"individuals (median {np.median(sizes):g})"
        )


def read_grouping(columns: tuple[str, ...], table: Tabular) -> Grouping:
    for name in columns:
        validate_distinct_labels(table[name])
    member = pd.factorize(find_unique_rows(*(pd.factorize(table[name])[0] for name in columns))[0])[
        0
    ]
    first = np.unique(member, return_index=True)[1]
    labels = table[columns[0]].to_numpy()[first]
    if len(columns) > 1:
        parts = (table[name].iloc[first].astype(str) for name in columns)
        labels = np.array([":".join(label) for label in zip(*parts, strict=True)], dtype=object)
    return Grouping(":".join(columns), pd.Index(labels), member)


def read_groups(
    formula: Formula,
    table: Tabular,
    response: ResponseData,
    pattern: np.ndarray,
    *,
    skips_label_checks: bool,
) -> tuple[Grouping, ...]:
    """The formula's groupings, innermost first. Of crossed ones, that with the most groups is
    first."""
    terms = {term.name: term for term in formula.groups}.values()
    groups = [read_grouping(term.columns, table) for term in terms]
    for group in groups:
        if len(group.labels) < 2:
            raise DataError(
                f"Column {group.name!r} has the single value {group.labels[0]!r}, so there is no "
                f"variation between groups to estimate. Remove (1 | {group.name})."
            )
        if not skips_label_checks:
            _validate_unique_labels(group, formula, table, response.trials > 1, pattern)
    groups.sort(key=lambda group: -len(group.labels))
    for inner, outer in combinations(groups, 2):
        if (
            len(inner.labels) == len(outer.labels)
            and not _differs_within(inner, outer.member).any()
        ):
            raise DataError(f"{inner.name} and {outer.name} are the same groups. Keep one of them.")
        cell = find_unique_rows(inner.member, outer.member)[0]
        sizes = np.bincount(cell, response.trials * response.weights)
        if not skips_label_checks and _is_litter(inner) and np.median(sizes) >= MIN_LITTER_SIZE:
            validate_rows(
                pd.Series(inner.labels[inner.member], table.index, name=inner.name),
                _differs_within(inner, outer.member),
                f"has a label that occurs in more than one {outer.name}",
                Message(
                    t"If labels restart, write (1 | {outer.name}/{inner.name}). If the two are "
                    t"crossed, pass {Option('same_litter', True)}."
                ),
            )
    return tuple(groups)


def is_nested(inner: Grouping, outer: Grouping) -> bool:
    return not _differs_within(inner, outer.member).any()


def _is_litter(group: Grouping) -> bool:
    """Whether it is one column, named like the litters whose numbers often restart."""
    return ":" not in group.name and bool(
        re.match(r"(litter|dam|mother)(?![a-z]{3})", group.name.casefold())
    )


def _differs_within(group: Grouping, values: np.ndarray) -> np.ndarray:
    """The rows whose value differs from that of their group's first row."""
    return values != values[np.unique(group.member, return_index=True)[1]][group.member]


def _validate_unique_labels(
    group: Grouping,
    formula: Formula,
    table: Tabular,
    counts: np.ndarray,
    pattern: np.ndarray,
) -> None:
    """Litter numbers that restart in each dose group look just like repeated measures."""
    if not _is_litter(group):
        return
    split = _differs_within(group, pattern) & (np.bincount(group.member, counts) > 0)[group.member]
    names = formula.covariates.names
    if not split.any():  # Single fetuses differ in sex, say, but seldom in dose.
        names = [n for n in names if n == formula.covariates.dose or DOSE_NAME.match(n.casefold())]
        split = np.any([_differs_within(group, pd.factorize(table[n])[0]) for n in names], axis=0)
    if split.any():
        varying = next(n for n in names if _differs_within(group, pd.factorize(table[n])[0]).any())
        validate_rows(
            table[group.name],
            split,
            f"repeats a label at another value of {varying!r}",
            Message(
                t"If the numbers restart in each group, write (1 | {varying}:{group.name}). If the "
                t"rows do belong to one litter (counts by sex, say), pass "
                t"{Option('same_litter', True)}."
            ),
        )
