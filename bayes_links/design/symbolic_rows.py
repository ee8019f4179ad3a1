"""A formula's rows from covariates that are tensors, or arrays with batch axes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import cast

import numpy as np
import pandas as pd

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.design.background_groups import BackgroundGroups
from bayes_links.design.encoding import Tabulated
from bayes_links.design.expression import build_arithmetic_context
from bayes_links.design.rows import Rows
from bayes_links.design.terms import Terms


def is_arithmetic(terms: Terms) -> bool:
    """Whether `build_symbolic_rows` applies. A tensor's == does not compare its elements."""
    numeric = (
        own
        for own in terms.columns.expressions.values()
        if terms.levels.keys().isdisjoint(own.columns.values())
    )
    has_equality = any(
        re.search("[=!]=", own.code) for own in (*numeric, *terms.columns.offsets.values())
    )
    return all(isinstance(own, Tabulated) for own in terms.encodings) and not has_equality


def build_symbolic_rows(terms: Terms, values: Mapping[str, Array], zeros: Array) -> Rows:
    """As `Terms.rows`, with NaN where that would raise. Factors are codes into `terms.levels`, and
    `zeros` has the shape of the rows."""
    xp, control = namespace(zeros), np.zeros(1, dtype=bool)
    for name in terms.columns.logged:
        control = control | (abs(values[name] + zeros) <= 0)
    context = build_arithmetic_context(xp)

    def join_blocks(blocks: Iterable[Array], at_controls: float = 0.0) -> Array:
        if not (blocks := list(blocks)):
            return zeros[..., None][..., :0]
        joined = xp.concatenate(blocks, axis=-1)
        return xp.where(control[..., None], at_controls, joined) if terms.columns.logged else joined

    def select_contrasts(
        encoding: Tabulated, labels: tuple[str, ...], contrasts: np.ndarray
    ) -> Array:
        # The last position of each axis stands for a level that has no coefficient.
        table = np.pad(
            np.moveaxis(contrasts, 0, -1), [(0, 1)] * len(labels) + [(0, 0)], constant_values=np.nan
        )
        for axis, name in enumerate(labels):
            order = pd.Index(encoding.levels[name]).get_indexer(terms.levels[name])
            table = table.take([*order, -1], axis)
        return xp.asarray(table)[
            tuple(_clip_codes(xp, values[name], len(terms.levels[name])) for name in labels)
        ]

    matrix, *slopes = (
        join_blocks(
            prod((own(values, context) for own in arithmetic), start=zeros + 1)[..., None]
            * select_contrasts(encoding, labels, contrasts)
            for arithmetic, labels, contrasts in encoding.terms
        )
        for encoding in cast(Sequence[Tabulated], terms.encodings)
    )
    offsets = [own(values, context) for own in terms.columns.offsets.values()]
    none, powers = (
        join_blocks([]),
        [(power, values[power.column] + zeros) for power in terms.powers],
    )
    return Rows(
        matrix[..., terms.fixed] if powers else matrix,
        control,
        join_blocks(
            own[..., columns] for own, columns in zip(slopes, terms.slope_columns, strict=True)
        ),
        matrix[..., terms.box_cox_columns] if powers else none,
        join_blocks(
            ((x if power.signed else xp.where(x < 0, np.nan, x))[..., None] for power, x in powers),
            1.0,
        ),
        join_blocks([sum(offsets, zeros)[..., None]] if offsets else []),
        _weigh_backgrounds(terms.background_groups, values, zeros)
        if terms.background_groups
        else none,
    )


def _clip_codes(xp: Namespace, codes: Array, count: int) -> Array:
    return xp.where((codes >= 0) & (codes < count), codes, count)


def _weigh_backgrounds(
    groups: BackgroundGroups, values: Mapping[str, Array], zeros: Array
) -> Array:
    xp, x, count = namespace(zeros), values[groups.column], len(groups.values)
    if groups.limits is None:
        return xp.asarray(np.r_[np.eye(count), [[np.nan] * count]])[_clip_codes(xp, x, count)]
    lower, upper = groups.limits
    fraction = xp.where((x < lower) | (x > upper), np.nan, (x - lower) / (upper - lower))
    return xp.stack([1 - fraction, fraction], axis=-1)
