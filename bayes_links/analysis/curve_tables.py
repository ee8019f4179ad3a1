"""The tables of an average of curves: its risks, its fit and its dependence on the priors."""

from collections.abc import Callable
from typing import cast

import numpy as np
import pandas as pd

from bayes_links.analysis.curve_average import CurveAverage
from bayes_links.analysis.groups import get_population_curve
from bayes_links.analysis.predictions import PredictionTarget, select_probabilities
from bayes_links.analysis.source import Source
from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.summaries import summarise_draws
from bayes_links.design.collapse import find_unique_rows
from bayes_links.display import join_columns
from bayes_links.priors.curves import BMD_NAME

PRIOR_CHANGES = {
    "BMD centred 1 SD lower": (BMD_NAME, -1.0, 1.0),
    "BMD centred 1 SD higher": (BMD_NAME, 1.0, 1.0),
    "slope centred 1 SD lower": ("slope", -1.0, 1.0),
    "slope centred 1 SD higher": ("slope", 1.0, 1.0),
    "background SD halved": ("background", 0.0, 0.5),
    "background SD doubled": ("background", 0.0, 2.0),
}
"""Arguments of `CurveAverage.reweight_prior`. Larger changes would outrun the reweighted sample."""
LIMIT_NAMES = {"estimate": "BMD", "lower": "BMDL", "upper": "BMDU"}
BAND_POINTS = 250
"""Of each curve. A band needs less precision than a dose, and a population's risk is costly."""


def summarise_average_risks(
    average: CurveAverage, frame: pd.DataFrame, level: float
) -> pd.DataFrame:
    """The population's risk, or mean, at each row of covariates."""
    source, rows = average.source, average.specification.design.rows(frame)
    build, values = select_probabilities(average.specification, cumulative=False)[0], []
    for fit in source.estimators:
        curve = get_population_curve(fit.specification.likelihood)
        quantity = build(PredictionTarget(fit, curve, rows, np.arange(len(rows))))
        with ignore_float_errors():
            values.append(
                quantity.transform(
                    quantity.evaluate(fit.points[:BAND_POINTS], slice(None)), slice(None)
                )
            )
    weights = np.repeat(cast(np.ndarray, source.weights), BAND_POINTS)
    return summarise_draws(np.concatenate(values), level, weights)


def tabulate_expected_counts(average: CurveAverage) -> pd.DataFrame:
    design = average.specification.design
    response, member = (
        design.response,
        find_unique_rows(*(pd.factorize(x, sort=True)[0] for _, x in design.covariates.items())),
    )
    frame = design.covariates.iloc[member[1]].reset_index(drop=True)
    observed, trials = (
        np.bincount(member[0], x * response.weights) for x in (response.events, response.trials)
    )
    risks = summarise_average_risks(average, frame, 0.9)["estimate"].to_numpy()
    table = pd.DataFrame({"trials": trials, "observed": observed, "expected": trials * risks})
    if response.is_measurement:
        table = pd.DataFrame({"count": trials, "observed": observed / trials, "expected": risks})
    return (
        join_columns(frame, table)
        .iloc[frame.sort_values(list(frame.columns)).index]
        .reset_index(drop=True)
    )


def tabulate_prior_sensitivity(
    average: CurveAverage, tabulate: Callable[[Source], pd.DataFrame]
) -> pd.DataFrame:
    tables = {"as fitted": tabulate(average.source)}
    for label, change in PRIOR_CHANGES.items():
        changed = average.reweight_prior(*change)
        # A prior that the user gave, or that no curve has, is not moved.
        if any(np.ptp(cast(np.ndarray, own.estimator.weights)) for own in changed.samples.values()):
            tables[label] = tabulate(changed.source)
    fitted = tables["as fitted"]["lower"]
    named = {
        label: select_limits(table).assign(**{"BMDL ratio": table["lower"] / fitted})
        for label, table in tables.items()
    }
    return pd.concat(named, names=["prior"]).droplevel(1)


def select_limits(table: pd.DataFrame) -> pd.DataFrame:
    """From a table of benchmark doses: the setting, the BMR, and the three doses by their names."""
    return table.loc[:, :"bmr"].join(table[list(LIMIT_NAMES)].rename(columns=LIMIT_NAMES))


def describe_curve_priors(average: CurveAverage) -> list[str]:
    """Each prior once, with the curves that have it."""
    curves: dict[str, list[str]] = {}
    for (name, sample), weight in zip(average.samples.items(), average.prior_weights, strict=True):
        for line in [f"Prior: weight {weight:.3g}", *sample.estimator.draws.priors.describe()]:
            curves.setdefault(line, []).append(name)
    ordered = sorted(
        curves.items(), key=lambda pair: (pair[0].startswith("Prior: weight"), -len(pair[1]))
    )
    return [
        line + f" ({', '.join(names)})" * (len(names) < len(average.samples))
        for line, names in ordered
    ]
