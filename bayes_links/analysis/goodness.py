"""Observed against expected counts, and the tests of lack of fit that compare them."""

from typing import cast

import numpy as np
from scipy.special import xlogy

from bayes_links.analysis.hypothesis import TestResult, build_chi_square_test
from bayes_links.analysis.replicates import check_fit
from bayes_links.analysis.residuals import compute_pattern_tails
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.errors import check_choice
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.links.base import Pair
from bayes_links.mle.estimator import MLEstimator
from bayes_links.specification.regression import require_regression

MIN_CELL_SIZE = 5
"""With fewer individuals to a cell, on average, a statistic is far from its chi-square."""


@ignore_float_errors()
def tabulate_categories(response: CategoryResponse, point: np.ndarray) -> Pair:
    """The observed and the expected counts, as (informative pattern, category)."""
    observed, rows = response.table[used := response.is_informative], response.patterns[used]
    shares = np.exp(response.compute_log_probabilities(response.curve, point, rows)).T
    return observed, shares * observed.sum(axis=1, keepdims=True)


def find_certain_controls(response: CountResponse) -> np.ndarray:
    """The patterns whose risk is 0 by definition, and which say nothing about the fit."""
    return response.patterns.control & (
        not (response.curve.asymptotes.background or response.design.controls_at_maximum)
    )


def sum_rows(index: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(index, column) for column in counts.T])


@ignore_float_errors()
def pool_into_tenths(
    assay: np.ndarray, observed: np.ndarray, expected: np.ndarray, is_sparse: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hosmer and Lemeshow's groups, by the fitted risk, for the assays that are sparse. Counts are
    (pattern, outcome). The result is each new cell's assay and counts."""
    size = observed.sum(axis=1)
    total, order, rank = (
        np.bincount(assay, size),
        np.lexsort([expected[:, 0] / size, assay]),
        np.empty(len(size)),
    )
    rank[order] = np.cumsum(size[order]) - size[order] / 2
    tenth = 10 * (rank - (np.cumsum(total) - total)[assay]) // np.maximum(total, 1)[assay]
    cell, first = find_unique_rows(assay, np.where(is_sparse[assay], tenth, np.arange(len(size))))
    return assay[first], sum_rows(cell, observed), sum_rows(cell, expected)


@ignore_float_errors()
def compute_cell_statistics(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each cell's term of the deviance, and of Pearson's statistic."""
    expected = np.maximum(expected, 1e-300)
    return np.sum(
        [2 * xlogy(observed, observed / expected), (observed - expected) ** 2 / expected], axis=2
    )


def test_lack_of_fit(mle: MLEstimator, kind: str | None) -> TestResult:
    likelihood = require_regression(mle.specification, "lack_of_fit()").likelihood
    kinds, response = ["deviance", "pearson"], likelihood.response
    if isinstance(response, CategoryResponse):
        check_choice("lack-of-fit test", kind := kind or "deviance", kinds)
    if (
        likelihood.integrator
        or mle.dispersion
        or isinstance(response, BetaBinomial | MeasurementResponse)
    ):
        return check_fit(mle, "dose")
    if binomial := likelihood.binomial:
        trials = binomial.design.totals[1]
        used, hypothesis = (
            (trials > 0) & ~find_certain_controls(binomial),
            "the curve gives the true risk",
        )
        observed = binomial.pattern_counts.T[used]
        expected = (np.exp(compute_pattern_tails(binomial, mle)) * trials).T[used]
    else:
        observed, expected = tabulate_categories(
            cast(CategoryResponse, response), mle.estimate.point
        )
        hypothesis = "the model gives the true probabilities"
    is_sparse = bool(np.median(observed.sum(axis=1)) < MIN_CELL_SIZE)
    kind = kind or ("hosmer_lemeshow" if is_sparse else "deviance")
    check_choice("lack-of-fit test", kind, [*kinds, "hosmer_lemeshow"])
    df, note = len(observed) * response.dimension - len(likelihood.layout.names), ""
    if kind == "hosmer_lemeshow":
        assay = np.zeros(len(observed), dtype=int)
        _, observed, expected = pool_into_tenths(assay, observed, expected, np.ones(1, dtype=bool))
        df = min(len(observed) - 2, df)
    elif is_sparse and binomial:
        note = f"Most patterns have under {MIN_CELL_SIZE} trials, so this p-value is unreliable."
    elif is_sparse:
        df, note = (
            0,
            f"Most patterns have under {MIN_CELL_SIZE} individuals, so there is no such test.",
        )
    return build_chi_square_test(
        f"Lack of fit ({kind.replace('_', '-').title()})",
        f"{hypothesis} at every covariate pattern",
        compute_cell_statistics(observed, expected)[int(kind != "deviance")].sum(),
        df,
        note,
        untestable=note * (not binomial),
    )
