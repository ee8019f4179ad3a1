"""Predicted risks, category probabilities and odds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_links.analysis.groups import (
    Litters,
    describe_scope,
    is_keyword,
    list_litters,
    select_curve,
)
from bayes_links.analysis.source import Source
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.controls import validate_not_falling, validate_positive_logs
from bayes_links.design.design import Design
from bayes_links.design.groups import Grouping
from bayes_links.design.new_rows import read_new_grouping
from bayes_links.design.rows import Rows
from bayes_links.design.table import TableLike, convert_to_frame, has_column
from bayes_links.design.values import validate_rows
from bayes_links.display import add_note, join_columns, join_notes
from bayes_links.errors import DataError, check_level, format_list
from bayes_links.estimator import Estimator, ExplicitQuantity
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.likelihood.responses.multinomial import Multinomial
from bayes_links.likelihood.responses.ordinal import Ordinal
from bayes_links.links.base import Pair
from bayes_links.numerics.stable import log_sum_exp
from bayes_links.specification.base import Specification
from bayes_links.specification.regression import RegressionSpecification, require_response


@dataclass(frozen=True)
class PredictionQuery:
    new: TableLike | None = None
    level: float = 0.95
    litter: Litters = "population"
    method: str | None = None


@dataclass(frozen=True)
class PredictionTarget:
    """One fit's curve, and the rows at which it is needed."""

    estimator: Estimator
    curve: Curve
    rows: Rows
    positions: np.ndarray
    """Of those rows in the table."""


type QuantityBuilder = Callable[[PredictionTarget], ExplicitQuantity]


def build_risk_quantity(target: PredictionTarget) -> ExplicitQuantity:
    estimator, curve, rows = target.estimator, target.curve, target.rows
    quantity = ExplicitQuantity(
        lambda points, items: np.subtract(*curve.evaluate(points, rows[items])),
        len(rows),
        "log_odds",
        lambda log_odds, _: expit(log_odds),
        estimator.specification.likelihood.depth,
    )
    if curve.auxiliary:
        return quantity
    state = curve.decode(estimator.points[0])  # Only its constants are used.
    linear_form = replace(
        quantity,
        evaluate=lambda points, items: curve.predictor.evaluate(curve.decode(points), rows[items]),
        transform=lambda eta, items: np.exp(curve.compute_tails(state, rows[items], eta)[0]),
    )
    return replace(quantity, linear_form=linear_form)


def build_mean_quantity(target: PredictionTarget) -> ExplicitQuantity:
    """Of a measurement. A positive mean has its limits on the log scale."""
    response = cast(MeasurementResponse, target.estimator.specification.likelihood.response)
    forward, backward = (
        (np.log, np.exp) if response.link_name == "log" else (np.positive, np.positive)
    )

    def evaluate(points: np.ndarray, items: slice) -> np.ndarray:
        return forward(response.compute_group_moments(target.curve, points, target.rows[items])[0])

    return ExplicitQuantity(
        evaluate,
        len(target.rows),
        transform=lambda values, _: backward(values),
        has_variance=forward is not np.log,
    )


def predict_risks(source: Source, query: PredictionQuery) -> pd.DataFrame:
    """Or the means of a measurement."""
    return predict_probabilities(source, query, cumulative=False)


def select_probabilities(
    specification: Specification, *, cumulative: bool
) -> tuple[QuantityBuilder, dict[str, list[Hashable]]]:
    """A measurement's mean, or the log odds of the risk, or of each category or grade by label."""
    if not (cumulative or isinstance(specification.likelihood.response, CategoryResponse)):
        return (
            build_mean_quantity
            if specification.formula_design.response.is_measurement
            else build_risk_quantity,
            {},
        )
    response = require_response(specification, CategoryResponse, "cumulative=True")
    levels, masks = list(response.levels), np.eye(len(response.levels), dtype=bool)
    if cumulative:
        levels, masks = response.list_grades(None), np.triu(np.ones_like(masks))[1:]
    build = partial(_build_log_odds, [(mask, ~mask) for mask in masks], False)
    return build, {"at_least" if cumulative else "category": levels}


def predict_probabilities(
    source: Source, query: PredictionQuery, *, cumulative: bool
) -> pd.DataFrame:
    return tabulate_predictions(
        source, query, *select_probabilities(source.specification, cumulative=cumulative)
    )


def predict_odds(
    estimator: Estimator, category: Hashable, against: Hashable, query: PredictionQuery
) -> pd.DataFrame:
    response = require_response(estimator.specification, CategoryResponse, "odds()")
    first, second = np.eye(len(response.levels), dtype=bool)[
        list(response.find_level_pair(category, against))
    ]
    build = partial(_build_log_odds, [(first, second)], True)
    return tabulate_predictions(
        Source.from_estimator(estimator),
        query,
        build,
        {"category": [category], "against": [against]},
    )


def _build_log_odds(masks: list[Pair], as_odds: bool, target: PredictionTarget) -> ExplicitQuantity:
    """For each row, the odds of each pair's first set of categories against its second."""
    likelihood, curve, rows = target.estimator.specification.likelihood, target.curve, target.rows

    @ignore_float_errors()
    def evaluate(points: np.ndarray, items: slice) -> np.ndarray:
        logs = np.array(likelihood.response.compute_log_probabilities(curve, points, rows[items]))
        log_odds = [
            log_sum_exp(logs[first], 0) - log_sum_exp(logs[second], 0) for first, second in masks
        ]
        return np.stack(log_odds, axis=-1).reshape(*points.shape[:-1], -1)

    return ExplicitQuantity(
        evaluate,
        len(rows),
        "log_odds",
        lambda log_odds, _: np.exp(log_odds) if as_odds else expit(log_odds),
        len(likelihood.response.levels) * likelihood.depth,
        has_variance=not as_odds,
    )


def read_prediction_rows(
    specification: RegressionSpecification, new: TableLike | None
) -> tuple[pd.DataFrame, Rows]:
    design = specification.design
    frame = design.covariates if new is None else design.terms.read(new)
    if not len(frame):
        raise DataError("There are no rows to predict.")
    if isinstance(specification.likelihood.response, Multinomial | MeasurementResponse):
        validate_positive_logs(design.formula, frame)
    if (rows := design.rows(frame)).control.any() and not design.controls_at_maximum:
        validate_not_falling(design)
    return frame, rows


def tabulate_predictions(
    source: Source,
    query: PredictionQuery,
    build_quantity: QuantityBuilder,
    labels: dict[str, list[Hashable]],
    *,
    pool: bool = True,
) -> pd.DataFrame:
    """For each row, one estimate for each of the `labels`, or a single one. If `pool`, equal rows
    are computed once."""
    specification, level = source.specification, check_level(query.level)
    design, likelihood = specification.design, specification.likelihood
    frame, rows = read_prediction_rows(specification, query.new)
    count, positions = max(map(len, labels.values()), default=1), np.arange(len(frame))
    designs = {
        id(own): own
        for own in (cast(RegressionSpecification, e.specification) for e in source.estimators)
    }
    rows_by_design = {
        key: rows if own.design is design else read_prediction_rows(own, frame)[1]
        for key, own in designs.items()
    }
    keys = [own.find_patterns()[0] for own in rows_by_design.values()] if pool else [positions]

    def summarise(litter: Hashable, chosen: np.ndarray) -> pd.DataFrame:
        pattern, member = find_unique_rows(*(key[chosen] for key in keys))

        def build(estimator: Estimator) -> tuple[Estimator, ExplicitQuantity]:
            own = rows_by_design[id(estimator.specification)][chosen[member]]
            target = PredictionTarget(*select_curve(estimator, litter), own, chosen[member])
            return target.estimator, build_quantity(target)

        table = source.summarise(build, level, query.method)
        table = table.iloc[(count * pattern[:, None] + np.arange(count)).ravel()]
        return table.set_axis(chosen.repeat(count)).assign(**describe_scope(likelihood, litter))

    if is_keyword(query.litter, "own", likelihood):
        group = _read_own_groups(design, query.new)
        parts = (
            summarise(label, positions[group.member == i]) for i, label in enumerate(group.labels)
        )
        tables = [pd.concat(parts).sort_index(kind="stable")]
    else:
        tables = [summarise(litter, positions) for litter in list_litters(query.litter, likelihood)]
    flags = {"extrapolated": design.find_extrapolated(frame).repeat(count)}
    if (
        isinstance(response := likelihood.response, Ordinal)
        and specification.options.nonparallel
        and source.weights is None
    ):
        centre = np.median(source.estimators[0].points, axis=0)
        flags["lines_cross"] = response.find_crossed(centre, rows).repeat(count)
    repeated = frame.iloc[positions.repeat(count)]
    for table in tables:
        for position, (name, values) in enumerate(labels.items()):
            table.insert(position, name, values * len(frame))
    joined = pd.concat(
        join_columns(repeated, table.assign(**flags).set_axis(repeated.index)) for table in tables
    )
    return add_note(
        joined,
        join_notes(
            *dict.fromkeys(e.sampling_note for e in source.estimators),
            _describe_unused_groups(design, query),
        ),
    )


def _read_own_groups(design: Design, new: TableLike | None) -> Grouping:
    fitted = design.groups[0]
    group = (
        fitted
        if new is None
        else read_new_grouping(design.formula, fitted, frame := convert_to_frame(new))
    )
    if group is None:
        raise DataError(f"litter='own' needs the column {fitted.name!r} in the new rows.")
    if (unseen := fitted.labels.get_indexer(group.labels) < 0).any():
        column = pd.Series(group.labels[group.member], frame.index, name=fitted.name)
        hint = f"Predict a new {fitted.name} with litter='population'."
        validate_rows(column, unseen[group.member], "has a label that the data did not have", hint)
    return group


def _describe_unused_groups(design: Design, query: PredictionQuery) -> str:
    if (
        query.new is None
        or not design.groups
        or not isinstance(query.litter, str)
        or query.litter != "population"
    ):
        return ""
    frame, columns = (
        convert_to_frame(query.new),
        [name for term in design.formula.groups for name in term.columns],
    )
    unused = [
        name
        for name in dict.fromkeys(columns)
        if name not in design.covariates and has_column(frame, name)
    ]
    hint = f"litter='own' predicts each row in its own {design.groups[0].name}"
    return f"the column {format_list(map(repr, unused))} is not used: {hint}" if unused else ""
