"""Cochran and Armitage's test of trend."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from bayes_links.analysis.hypothesis import TestResult
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.table import match_name
from bayes_links.design.values import validate_rows
from bayes_links.errors import DataError, FormulaError


def test_trend(
    design: Design,
    dose: str | None,
    scores: Mapping[Hashable, float] | None,
    *,
    binomial: bool | None = None,
) -> TestResult:
    """The variance is estimated from the litters' own scatter, unless it is `binomial`, as it is by
    default for the totals of dose groups."""
    if scores is None:
        x = design.covariates[dose := find_dose_column(design, dose)].to_numpy()
    else:
        factors = list(design.terms.levels)
        dose = factors[0] if dose is None and len(factors) == 1 else match_name(str(dose), factors)
        x = design.covariates[dose].astype(object).map(scores).to_numpy(dtype=float)
        validate_rows(
            design.covariates[dose], np.isnan(x), "has no score", "Give every level its dose."
        )
    response = design.response
    if response.levels and not response.ordered:
        raise FormulaError("Unordered categories have no trend. Use mle().test(term).")
    events, trials = response.values * response.weights, response.trials * response.weights
    others = [pd.factorize(design.covariates[n])[0] for n in design.terms.levels if n != dose]
    stratum = find_unique_rows(np.zeros(len(x)), *others)[0]

    def average(values: np.ndarray) -> np.ndarray:
        return (np.bincount(stratum, values) / np.maximum(np.bincount(stratum, trials), 1))[stratum]

    deviations, risk = x - average(x * trials), average(events)
    terms = deviations * (response.values - response.trials * risk)
    hypothesis = f"the risk does not rise with {dose} (one-sided)"
    note = "Stratified by the other factors." * bool(others)
    has_units = (
        design.groups or response.levels or design.has_replicates or response.trials.max() <= 1
    )
    if not has_units if binomial is None else binomial:
        variance = np.sum(trials * deviations**2 * risk * (1 - risk))
        z = float(response.weights @ terms / np.sqrt(variance)) if variance > 0 else 0.0
        return TestResult(
            "Cochran-Armitage trend test", hypothesis, z, np.nan, float(ndtr(-z)), note
        )
    if design.groups:
        terms = np.bincount(design.groups[-1].member, terms * response.weights)
    repeats = np.ones(len(terms)) if design.groups else response.weights
    df, variance = repeats.sum() - stratum.max() - 1, repeats @ terms**2
    if df < 8 or variance == 0:
        raise DataError(
            "The trend test needs at least 9 litters, with some variation in dose and response. "
            "Give one row for each litter, or name the litters with (1 | litter)."
        )
    z = repeats @ terms / np.sqrt(variance)
    has_litters = design.groups or response.trials.max() > 1
    return TestResult(
        "Litter-adjusted trend test" if has_litters else "Trend test",
        hypothesis,
        z,
        df,
        float(stdtr(df, -z)),
        note,
    )
