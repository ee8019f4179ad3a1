"""Contrasts of risks, averaged over the individuals of the study."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import log_expit, logsumexp

from bayes_links.analysis.groups import describe_scope, list_litters, select_curve
from bayes_links.analysis.predictions import (
    PredictionQuery,
    PredictionTarget,
    read_prediction_rows,
    select_probabilities,
)
from bayes_links.analysis.source import Source
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.covariates import encode_columns
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import read_settings
from bayes_links.design.table import TableLike
from bayes_links.display import format_setting, join_columns
from bayes_links.errors import DataError, check_choice, check_level
from bayes_links.estimator import Estimator, ExplicitQuantity
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.specification.regression import RegressionSpecification

SCALES = ("difference", "ratio", "odds_ratio")


def tabulate_contrasts(
    source: Source, at: TableLike, reference: TableLike, scale: str, query: PredictionQuery
) -> pd.DataFrame:
    """Each individual keeps its own values of the covariates that a setting leaves open."""
    check_choice("scale", scale, SCALES)
    specification = source.specification
    design, likelihood = specification.design, specification.likelihood
    if design.response.is_measurement:
        check_choice("scale for a mean", scale, SCALES[:2])
    settings, baseline = (read_settings(own, design.terms.columns.names) for own in (at, reference))
    if len(baseline) != 1 or not settings.size or set(settings) != set(baseline):
        raise DataError(
            "at and reference name the same covariates, and reference gives each one value, as in "
            "contrast({'dose': [10, 20]}, {'dose': 0})."
        )
    build, labels = select_probabilities(specification, cumulative=design.response.ordered)
    population, sizes = _select_population(design, list(settings))

    def build_quantity(
        setting: pd.DataFrame, litter: Hashable, estimator: Estimator
    ) -> tuple[Estimator, ExplicitQuantity]:
        own = cast(RegressionSpecification, estimator.specification)
        estimator, curve = select_curve(estimator, litter)
        frames = (
            population.assign(**{name: values.iloc[0] for name, values in side.items()})
            for side in (setting, baseline)
        )
        predictions = [
            build(
                PredictionTarget(
                    estimator, curve, read_prediction_rows(own, frame)[1], np.arange(len(sizes))
                )
            )
            for frame in frames
        ]

        @ignore_float_errors()
        def evaluate(points: np.ndarray, _: slice) -> np.ndarray:
            if design.response.is_measurement:
                mean, reference = (_average_means(side, points, sizes) for side in predictions)
                return mean - reference if scale == "difference" else np.log(mean / reference)
            (p, q), (p0, q0) = (_average_tails(side, points, sizes) for side in predictions)
            if scale == "difference":
                return np.exp(p) - np.exp(p0)
            return p - p0 - (q - q0 if scale == "odds_ratio" else 0.0)

        quantity = ExplicitQuantity(evaluate, 1)
        if scale != "difference":
            quantity = replace(quantity, transform=lambda logs, _: np.exp(logs), has_variance=False)
        return estimator, quantity

    tables, level = [], check_level(query.level)
    for litter, i in product(list_litters(query.litter, likelihood), range(len(settings))):
        table = source.summarise(
            partial(build_quantity, settings.iloc[[i]], litter), level, query.method
        ).reset_index(drop=True)
        table = pd.concat([pd.DataFrame(labels), table], axis=1).assign(
            contrast=f"{scale.replace('_', ' ')}, against {format_setting(baseline.iloc[0])}",
            **describe_scope(likelihood, litter),
        )
        tables.append(join_columns(settings.iloc[[i] * len(table)].reset_index(drop=True), table))
    return pd.concat(tables, ignore_index=True)


def _select_population(design: Design, replaced: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows of the other covariates, and the individuals in each. A level that only
    controls have, such as "vehicle", has no curve and is left out."""
    frame, sizes = design.covariates, design.response.trials * design.response.weights
    is_dosed, others = ~design.patterns.control[design.pattern], frame.drop(columns=replaced)
    for name in design.terms.levels.keys() & others:
        sizes = sizes * frame[name].isin(frame[name][is_dosed]).to_numpy()
    pattern, example = find_unique_rows(np.zeros(len(frame)), *encode_columns(others).values())
    totals = np.bincount(pattern, sizes)
    return frame.iloc[example[totals > 0]], totals[totals > 0]


def _average_tails(log_odds: ExplicitQuantity, points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The logs of the mean risk and of its complement, as (tail, ..., line)."""
    batch, total = points.shape[:-1], -np.inf
    for part in split_into_slices(len(sizes), 2**20 // (prod(batch) * log_odds.item_cost)):
        values = log_odds.evaluate(points, part).reshape(*batch, len(sizes[part]), -1)
        tails = log_expit([values, -values]) + np.log(sizes[part] / sizes.sum())[:, None]
        total = np.logaddexp(total, logsumexp(tails, axis=-2))
    return np.asarray(total)


def _average_means(means: ExplicitQuantity, points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    parts = split_into_slices(len(sizes), 2**20 // prod(points.shape[:-1]))
    totals = (means.transform(means.evaluate(points, part), part) @ sizes[part] for part in parts)
    return np.asarray(sum(totals) / sizes.sum())[..., None]
