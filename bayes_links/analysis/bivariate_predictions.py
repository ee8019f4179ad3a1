"""Predicted means, and new observations, of two measurements or of an interval's bounds."""

import numpy as np
import pandas as pd

from bayes_links.analysis.replicates import build_prediction_rng
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.intervals import IntervalDesign
from bayes_links.design.table import TableLike
from bayes_links.display import join_columns
from bayes_links.errors import FormulaError, check_level
from bayes_links.estimator import Estimator, ExplicitQuantity
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.specification.regression import require_response


@ignore_float_errors()
def predict_measurements(
    estimator: Estimator,
    new: TableLike | None,
    level: float,
    *,
    observation: bool,
    ordered: bool,
    seed: int,
) -> pd.DataFrame:
    response = require_response(estimator.specification, BivariateResponse, "observation=True")
    design, is_posterior = response.design, estimator.engine == "posterior"
    if observation and not is_posterior:
        raise FormulaError("Limits for a new observation come from the posterior: use fit().")
    frame = design.covariates if new is None else design.read(new)
    x, rng = design.build_matrices(frame), build_prediction_rng(estimator, seed, frame)
    is_interval, crossed_share = isinstance(design, IntervalDesign), np.zeros(len(frame))

    def evaluate(points: np.ndarray, items: slice) -> np.ndarray:
        own = [matrix[items] for matrix in x]
        y = response.draw(points, own, rng) if observation else response.compute_means(points, own)
        if is_interval and is_posterior:
            crossed_share[items] = (y[..., 0] > y[..., 1]).mean(axis=0)
        if is_interval and ordered:
            y = np.where(y[..., :1] > y[..., 1:], y.mean(axis=-1, keepdims=True), y)
        return y.reshape(*points.shape[:-1], -1)

    quantity = ExplicitQuantity(evaluate, len(frame), item_cost=2)
    table = estimator.summarise_quantity(quantity, check_level(level))
    table.insert(0, "response", list(design.outcomes) * len(frame))
    if observation:
        table["interval"] += ", new observation"
    table["extrapolated"] = design.find_extrapolated(frame).repeat(2)
    if is_interval:
        lower, upper = response.compute_means(np.median(estimator.points, axis=0), x).T
        table["crossed"] = (lower > upper).repeat(2)
        if is_posterior:
            table["share_crossed"] = crossed_share.repeat(2)
    repeated = frame.iloc[np.arange(len(frame)).repeat(2)]
    return join_columns(repeated, table.set_axis(repeated.index))
