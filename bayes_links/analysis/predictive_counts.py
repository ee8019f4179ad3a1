"""The outcomes of new rows, with the uncertainty of the parameters and chance given those."""

import numpy as np
import pandas as pd

from bayes_links.analysis.predictions import PredictionQuery, PredictionTarget, tabulate_predictions
from bayes_links.analysis.replicates import build_prediction_rng
from bayes_links.analysis.source import Source
from bayes_links.design.design import Design
from bayes_links.design.response import read_counts
from bayes_links.design.table import build_model_table, convert_to_frame, has_column, select
from bayes_links.errors import DataError, FormulaError
from bayes_links.estimator import ExplicitQuantity
from bayes_links.likelihood.effects.population import PopulationMean
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.specification.regression import require_response


def predict_counts(source: Source, query: PredictionQuery, seed: int) -> pd.DataFrame:
    """Under `litter="population"`, each row is a new group."""
    if not (is_measurement := source.specification.design.response.is_measurement):
        require_response(source.specification, CountResponse, "observation=True")
    if source.estimators[0].engine != "posterior":
        raise FormulaError("Limits for a new observation come from the posterior: use fit().")
    design = source.specification.design
    if design.response.design_effect:
        raise FormulaError(
            "A model of effective counts cannot predict real ones. Predict the risk."
        )
    frame = design.data if query.new is None else convert_to_frame(query.new)
    trials = design.response.trials if query.new is None else _read_trials(design, frame)
    rng = build_prediction_rng(source.estimators[0], seed, frame.astype(str), query.litter)

    def build_quantity(target: PredictionTarget) -> ExplicitQuantity:
        likelihood, curve = target.estimator.specification.likelihood, target.curve
        response, mean = likelihood.response, curve.mean
        if isinstance(response, BetaBinomial):
            rho_index = (
                response.rho_index
                if query.new is None
                else response.find_rho_index(_read_rho_column(response, frame))
            )[target.positions]

        def evaluate(points: np.ndarray, items: slice) -> np.ndarray:
            state, rows = curve.decode(points), target.rows[items]
            eta, own = curve.predictor.evaluate(state, rows), curve
            if isinstance(mean, PopulationMean):
                eta, own = (
                    eta + mean.effects.compute_sd(state, rows) * rng.standard_normal(eta.shape),
                    response.curve,
                )
            if isinstance(response, MeasurementResponse):
                return response.draw(rng, *response.compute_logs(state, [eta], rows))
            risk = np.minimum(np.exp(own.compute_tails(state, rows, eta)[0]), 1.0)
            if isinstance(response, BetaBinomial):
                risk = response.disperse_risks(points, risk, rho_index[items], rng)
            return rng.binomial(trials[target.positions[items]].astype(np.int64), risk)

        return ExplicitQuantity(evaluate, len(target.rows), is_discrete=True)

    table = tabulate_predictions(source, query, build_quantity, {}, pool=False)
    if is_measurement:
        return table.assign(interval=table["interval"] + ", new observation")
    table.insert(
        table.columns.get_loc("estimate"),
        "trials_" if "trials" in table else "trials",
        np.resize(trials, len(table)).astype(np.int64),
    )
    return table.assign(interval=table["interval"] + ", new count")


def _read_trials(design: Design, frame: pd.DataFrame) -> np.ndarray:
    written = design.formula.trials
    if written is None and design.response.trials.max() > 1:  # Cells such as 3/8.
        written = ("trials",)
    if not isinstance(written, tuple):
        return np.full(len(frame), written or 1)
    if missing := [name for name in written if not has_column(frame, name)]:
        raise DataError(f"A new count needs the number tested. Add the column {missing[0]!r}.")
    table = build_model_table(frame, list(written), "raise")[0]
    return np.sum([read_counts(table[name]) for name in written], axis=0)


def _read_rho_column(response: BetaBinomial, frame: pd.DataFrame) -> pd.DataFrame:
    by, design = response.rho_by, response.design
    if by and by.name not in design.covariates:
        return select(frame, [by.name], DataError).frame
    return design.terms.read(frame)
