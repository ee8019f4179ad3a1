"""Summarising a quantity under one posterior, or under several pooled by their weights."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.implicit import (
    CrossingDraws,
    OrientedSample,
    divide_crossings,
    draw_crossings,
    pool_crossings,
    summarise_crossing_ratio,
    summarise_crossings,
)
from bayes_links.bayes.summaries import summarise_draws
from bayes_links.display import join_notes
from bayes_links.errors import DataError
from bayes_links.estimator import (
    DRAWS,
    Estimator,
    ExplicitQuantity,
    ImplicitQuantity,
    ImplicitRatio,
    Quantity,
    Summary,
)
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.progress import progress

type Member[Q] = tuple[Estimator, Q]

MAX_BLOCK_VALUES = 2**20
"""Draws times link evaluations in one block of a quantity, which bounds the memory."""
MAX_KEPT_VALUES = 50_000_000
"""Draws times items that a summary may hold: 400 MB."""
POOLED_SHAPE = 4, 1000
"""The chains and draws of a mixture. They are resampled, and are not Markov chains."""


def summarise_posterior(
    estimator: Estimator, quantity: Quantity, level: float, shape: tuple[int, ...]
) -> Summary:
    return _summarise_members([(estimator, quantity)], np.ones(1), level, [slice(None)], shape)


def summarise_mixture(
    members: Sequence[Member[Quantity]], model_weights: np.ndarray, level: float
) -> Summary:
    """Every quantity of a mixture is evaluated at the same points, so that their draws pair."""
    total = prod(POOLED_SHAPE)
    counts = np.diff(np.round(total * np.cumsum(model_weights) / model_weights.sum()), prepend=0)
    selections = [
        ((np.arange(count) + 0.5) * len(estimator.points) / max(count, 1)).astype(int)
        for (estimator, _), count in zip(members, counts, strict=True)
    ]
    return _summarise_members(members, model_weights, level, selections, POOLED_SHAPE)


@ignore_float_errors()
def _summarise_members(
    members: Sequence[Member[Any]],
    model_weights: np.ndarray,
    level: float,
    selections: Sequence[np.ndarray | slice],
    shape: tuple[int, ...],
) -> Summary:
    (first, quantity), draws = members[0], list[np.ndarray]()
    if isinstance(quantity, ExplicitQuantity):
        table, draws = _summarise_explicit(members, level, selections)
    else:
        rows, ends = [], np.cumsum([len(estimator.points) for estimator, _ in members])[:-1]
        for row, sample in _generate_implicit_summaries(members, model_weights, level):
            if first.is_prior:
                row["note"] = join_notes(
                    "of the prior's rising curves", str(row["note"]).replace("posterior", "prior")
                )
            rows.append(row)
            if first.keeps_draws:
                parts = np.split(np.arange(len(sample.values)), ends)
                pairs = zip(parts, selections, strict=True)
                indices = [_equalise_weights(part, sample.weights)[own] for part, own in pairs]
                draws.append(sample.values[np.concatenate(indices)])
        table = pd.DataFrame(rows)
    if not first.keeps_draws:
        return table
    order = np.random.default_rng(0).permutation(prod(shape)) if len(members) > 1 else slice(None)
    return table.assign(**{DRAWS: [values[order].reshape(shape) for values in draws]})


def _summarise_explicit(
    members: Sequence[Member[ExplicitQuantity]],
    level: float,
    selections: Sequence[np.ndarray | slice],
) -> tuple[Summary, list[np.ndarray]]:
    (first, quantity), tables, draws = members[0], [], list[np.ndarray]()
    samples = [
        (own.points[chosen], q) for (own, q), chosen in zip(members, selections, strict=True)
    ]
    count = sum(len(points) for points, _ in samples)
    if first.keeps_draws and count * quantity.item_count > MAX_KEPT_VALUES:
        raise DataError(
            f"return_draws=True is limited to {MAX_KEPT_VALUES:,} values, and {count:,} draws of "
            f"{quantity.item_count:,} rows are more. Pass fewer rows at a time."
        )
    weights = np.ones(count) if quantity.is_discrete and first.weights is None else first.weights
    size = MAX_BLOCK_VALUES // (count * max(q.item_cost for _, q in samples)) + 4
    for part in progress(split_into_slices(quantity.item_count, size), "Summarising"):
        values = np.concatenate(
            [q.transform(q.evaluate(points, part), part) for points, q in samples if len(points)]
        )
        tables.append(summarise_draws(values, level, weights, robust=not quantity.has_variance))
        draws += list(values.T) if first.keeps_draws else []
    return pd.concat(tables), draws


def _generate_implicit_summaries(
    members: Sequence[Member[Any]], model_weights: np.ndarray, level: float
) -> Iterator[tuple[dict[str, object], OrientedSample]]:
    def pool_members(select: Callable[[Any], ImplicitQuantity], index: int) -> CrossingDraws:
        draws = [
            draw_crossings(select(q), index, fit.points, fit.weights)
            for fit, q in progress(members, "Averaging")
        ]
        pooled = pool_crossings(draws, model_weights)
        return pooled.condition_on_rising() if members[0][0].is_prior else pooled

    if isinstance(quantity := members[0][1], ImplicitRatio):
        sample = divide_crossings(
            pool_members(lambda q: q.numerator, 0), pool_members(lambda q: q.denominator, 0)
        )
        yield summarise_crossing_ratio(sample, level), sample
        return
    for index in range(quantity.size):
        draws = pool_members(lambda q: q, index)
        yield summarise_crossings(draws, level), draws.orient(draws.choose_direction())


def _equalise_weights(indices: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """An equally weighted sample of `indices`. As many as possible stay in their position."""
    if weights is None or not np.ptp(own := weights[indices]):
        return indices
    rng = np.random.default_rng(0)
    is_kept = rng.random(len(own)) * own.max() < own
    return np.where(is_kept, indices, rng.choice(indices, len(own), p=own / own.sum()))
