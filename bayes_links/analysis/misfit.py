"""Gross lack of fit, which every summary and table of doses reports."""

import numpy as np
from scipy.special import chdtrc

from bayes_links.analysis.goodness import (
    MIN_CELL_SIZE,
    compute_cell_statistics,
    find_certain_controls,
    pool_into_tenths,
    sum_rows,
    tabulate_categories,
)
from bayes_links.analysis.outliers import describe_outliers
from bayes_links.analysis.replicates import check_fit
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.display import join_notes
from bayes_links.estimator import Estimator
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.likelihood.teratology.response import TeratologyResponse

MISFIT = "the model does not fit the data"
MAX_P_VALUE = 0.01
"""Stricter than 0.05, since every fit is checked without being asked."""
REPLICATES = 300
"""For a model of litters, whose check is simulated. The smallest p-value is their reciprocal."""


def describe_misfit(p_value: float, *, plain_binomial: bool) -> str:
    if not p_value < MAX_P_VALUE:
        return ""
    overdispersion = ", or the beta-binomial family for extra variation" * plain_binomial
    return (
        f"{MISFIT} (p = {max(p_value, 1e-300):.1g}), so its limits are "
        f"unreliable: try other terms, curves or links{overdispersion}"
    )


def describe_fit_misfit(estimator: Estimator) -> str:
    """With any failure of its draws."""
    return "" if estimator.is_prior else join_notes(estimator.sampling_note, _test_fit(estimator))


@ignore_float_errors()
def _test_fit(estimator: Estimator) -> str:
    likelihood, family = estimator.specification.likelihood, estimator.specification.family
    response, parameter_count = likelihood.response, len(likelihood.layout.names)
    if family == "quasi_binomial" or isinstance(response, BivariateResponse):
        return ""  # An estimated dispersion widens the limits instead.
    if outliers := describe_outliers(estimator):
        return f"{MISFIT}: {outliers}"
    if likelihood.integrator or isinstance(
        response, BetaBinomial | MeasurementResponse | TeratologyResponse
    ):
        p_value = check_fit(estimator, "dose", REPLICATES).p_value
    elif isinstance(response, CategoryResponse):
        observed, expected = tabulate_categories(response, estimator.best_point)
        (p_value,) = _test_patterns(
            np.zeros(len(observed), int), observed, expected, parameter_count
        )
    else:
        pattern = response.design.pattern
        tails = np.array(response.curve.evaluate(estimator.best_point, response.patterns))[
            :, pattern
        ]
        (p_value,) = compute_count_p_values(response, 0 * pattern, tails, parameter_count)
    return describe_misfit(p_value, plain_binomial=bool(likelihood.binomial))


def compute_count_p_values(
    binomial: CountResponse, assay: np.ndarray, tails: np.ndarray, parameter_count: int
) -> np.ndarray:
    """For each assay, the smaller p-value of its covariate patterns and of its rows, which shows
    extra variation between replicates. `assay` and the log `tails` are given for each row."""
    design = binomial.design
    response, shares = design.response, np.exp(tails).T
    observed = np.column_stack([response.events, response.trials - response.events])
    expected = shares * response.trials[:, None]
    certain = find_certain_controls(binomial)[design.pattern]
    weights = response.weights * (response.trials > 0) * ~certain
    cell, first_row = find_unique_rows(assay, design.pattern)
    totals, expected_totals = (sum_rows(cell, x * weights[:, None]) for x in (observed, expected))
    p_values = _test_patterns(assay[first_row], totals, expected_totals, parameter_count)
    row_count = np.bincount(assay, weights)
    dense = np.bincount(assay, response.trials * weights) >= MIN_CELL_SIZE * row_count
    if not dense.any():
        return p_values
    by_row = _test_cells(assay, observed, expected, weights, row_count - parameter_count)
    return np.where(dense, np.fmin(p_values, by_row), p_values)


@ignore_float_errors()
def _test_patterns(
    assay: np.ndarray, observed: np.ndarray, expected: np.ndarray, parameter_count: int
) -> np.ndarray:
    """Counts are (pattern, outcome). Sparse patterns are pooled into tenths of an assay by their
    fitted risk, as in Hosmer and Lemeshow's test."""
    size, free = observed.sum(axis=1), observed.shape[1] - 1
    pattern_count, total = np.bincount(assay, size > 0), np.bincount(assay, size)
    df, sparse = free * pattern_count - parameter_count, total < MIN_CELL_SIZE * pattern_count
    if sparse.any():
        assay, observed, expected = pool_into_tenths(assay, observed, expected, sparse)
        df = np.where(
            sparse, np.minimum(df, free * np.bincount(assay, observed.any(axis=1)) - 2), df
        )
    return _test_cells(assay, observed, expected, np.ones(len(assay)), df)


@ignore_float_errors()
def _test_cells(
    assay: np.ndarray,
    observed: np.ndarray,
    expected: np.ndarray,
    weights: np.ndarray,
    df: np.ndarray,
) -> np.ndarray:
    """By the smaller of the deviance and Pearson's statistic, since small counts inflate the first
    and a rare outcome the second. A saturated model can still misfit, and so keeps 1 df."""
    terms = compute_cell_statistics(observed, expected)
    statistics = [np.bincount(assay, np.where(weights > 0, weights * t, 0)) for t in terms]
    return chdtrc(np.maximum(df, 1), np.maximum(np.minimum(*statistics), 0.0))
