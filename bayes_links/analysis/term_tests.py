"""Likelihood-ratio and Wald tests of terms, and of nested models."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from bayes_links.analysis.davies import test_power_effect
from bayes_links.analysis.hypothesis import TestResult, build_chi_square_test
from bayes_links.analysis.mle_summary import describe_irregularity, describe_status
from bayes_links.analysis.nesting import build_nesting_error, validate_nesting
from bayes_links.design.design import Design
from bayes_links.design.identity import describe_difference
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.table import TableLike, match_name
from bayes_links.errors import ConvergenceError, DataError, FormulaError, check_choice, format_list
from bayes_links.messages import Option
from bayes_links.mle.estimate import invert_information
from bayes_links.mle.estimator import MLEstimator, fit_mle
from bayes_links.mle.refits import build_fixed_values, refit
from bayes_links.specification.regression import require_regression

MAX_STATISTIC_DEFICIT = 0.01
"""A special case can lead by this much, from quadrature error or as a limit of the family."""


def refit_with_terms(mle: MLEstimator, terms: str, data: TableLike | None = None) -> MLEstimator:
    """The same kind of fit, with other fixed terms and the same controls."""
    specification = require_regression(mle.specification, "with_formula()")
    return fit_mle(specification.with_terms(terms, data, keep_controls=True), mle.options)


def _get_design(mle: MLEstimator) -> Design:
    return require_regression(mle.specification, "A test of terms").design


def _count_extra_parameters(full: MLEstimator, reduced: MLEstimator) -> int:
    return len(full.estimate.params) - len(reduced.estimate.params)


def test_term(mle: MLEstimator, term: str, method: str, conditional: bool) -> TestResult:
    check_choice("method", method, ["lr", "wald"])
    terms = _get_design(mle).terms
    term = terms.find(term)
    other_terms = [other for other in terms.indices if other != term]
    dropped_powers = set(terms.find_powers([term])) - set(terms.find_powers(other_terms))
    if dropped_powers:  # The power vanishes with the term, and the usual theory with it.
        return test_power_effect(mle, dropped_powers.pop().column, method)
    fixed_indices = [
        mle.estimate.likelihood.layout.names.index(power.name) for power in terms.powers
    ] * conditional
    hypothesis = f"{term} has no effect" + ", taking the estimated powers as known" * bool(
        fixed_indices
    )
    if term == "1" and mle.specification.family == "ordinal":
        raise FormulaError("An ordinal model always has its thresholds. Name a covariate.")
    if method == "wald":
        return _test_wald(
            mle,
            list(mle.estimate.likelihood.response.find_reported_indices(terms.indices[term])),
            fixed_indices,
            hypothesis,
        )
    mle.require_likelihood()
    if larger := terms.find_interactions(term):
        raise FormulaError(
            f"{term} is part of {format_list(larger)}. Test that first, or refit without it."
        )
    reduced = _refit_with_labels(mle, other_terms)
    loglik = reduced.loglik
    if fixed_indices:
        small, names = reduced.estimate.likelihood, mle.estimate.likelihood.layout.names
        at = {small.layout.names.index(names[j]): mle.estimate.params[j] for j in fixed_indices}
        loglik = (
            refit(small, reduced.points, small.counts[None], build_fixed_values(small, at)).values[
                0
            ]
            + small.constant
        )
    df = _count_extra_parameters(mle, reduced)
    return build_chi_square_test(
        "Likelihood-ratio test",
        hypothesis,
        2 * (mle.loglik - loglik),
        df,
        describe_irregularity(mle),
    )


def _refit_with_labels(mle: MLEstimator, terms: list[str]) -> MLEstimator:
    written = [_get_design(mle).terms.written[term] for term in terms]
    right_side = " + ".join(written if "1" in terms else [*written, "0"])
    try:
        return refit_with_terms(mle, right_side)
    except DataError as error:
        raise DataError(
            t"The test needs the model `~ {right_side}`, which cannot be fitted. {error.message}"
        ) from None


def _test_wald(
    mle: MLEstimator, columns: list[int], fixed_indices: list[int], hypothesis: str
) -> TestResult:
    fit, names = mle.estimate, [mle.estimate.likelihood.layout.names[j] for j in columns]
    if unusable := [name for name in names if name in mle.estimate.irregular]:
        raise DataError(
            f"{format_list(unusable)} has no Wald statistics. Use method='lr'. "
            f"{describe_status(mle)}"
        )
    fixed = fit.fixed_mask | np.isin(np.arange(len(fit.point)), fixed_indices)
    gradient = fit.gradients[columns]
    covariance = gradient @ invert_information(fit.information, fit.point, fixed)[0] @ gradient.T
    statistic, df = (
        fit.params[columns] @ np.linalg.solve(covariance, fit.params[columns]),
        len(columns),
    )
    if mle.dispersion is None:
        return build_chi_square_test(
            "Wald test", hypothesis, statistic, df, describe_irregularity(mle)
        )
    p_value = float(fdtrc(df, fit.likelihood.response.residual_df, statistic / df))
    return TestResult(
        "Wald F test",
        hypothesis,
        statistic / df,
        df,
        p_value,
        f"On {fit.likelihood.response.residual_df} residual df.",
    )


def test_nested(mle: MLEstimator, reduced: MLEstimator) -> TestResult:
    mle.require_likelihood()
    reduced.require_likelihood()
    if _count_extra_parameters(reduced, mle) > 0:
        mle, reduced = reduced, mle
    full, small = (require_regression(own.specification, "test_nested()") for own in (mle, reduced))
    if reason := describe_difference(replace(full.design, groups=()), small.design):
        raise DataError(f"The two fits cannot be compared, because {reason}.")
    if mle.estimate.likelihood.laplace and small.design.groups:  # Both need one approximation.
        reduced = (
            reduced
            if reduced.estimate.likelihood.laplace or small.likelihood.response.is_gaussian
            else fit_mle(small, {"quadrature": 1})
        )
    statistic, df = 2 * (mle.loglik - reduced.loglik), _count_extra_parameters(mle, reduced)
    if df == 0:
        raise build_nesting_error("they have the same number of parameters")
    at_bound = validate_nesting(full, small)
    if statistic < -MAX_STATISTIC_DEFICIT:
        raise ConvergenceError(
            f"The larger model's log-likelihood, {mle.loglik:.4f}, is below that of its special "
            f"case, {reduced.loglik:.4f}. Fit both with the same quadrature=, or compare by LOO."
        )
    note = "The smaller model is at an end of a range, which makes the p-value conservative."
    return build_chi_square_test(
        "Likelihood-ratio test",
        f"the smaller model holds ({small.title})",
        max(statistic, 0.0),
        df,
        note if at_bound else describe_irregularity(mle),
    )


def tabulate_anova(mle: MLEstimator, sequential: bool) -> pd.DataFrame:
    terms = _get_design(mle).terms
    labels, tests = [term for term in terms.indices if term != "1"], {}
    for i, term in enumerate(labels):
        # A term is tested after those before it or, otherwise, after all that do not contain it.
        after = labels[i + 1 :] if sequential else terms.find_interactions(term)
        fit = (
            _refit_with_labels(mle, [t for t in terms.indices if t not in after]) if after else mle
        )
        tests[term] = test_term(fit, term, "lr" if mle.dispersion is None else "wald", False)
    return _tabulate_tests(tests)


def _tabulate_tests(tests: dict[str, TestResult]) -> pd.DataFrame:
    columns = ["statistic", "df", "p_value", "name", "hypothesis"]
    rows = [[getattr(test, column) for column in columns] for test in tests.values()]
    return pd.DataFrame(rows, list(tests), columns).rename(columns={"name": "test"})


def compare_groups(mle: MLEstimator, group: str, dose: str | None) -> pd.DataFrame:
    design = _get_design(mle)
    group, dose = (
        match_name(group, design.terms.columns.names),
        find_dose_column(design, dose, group),
    )
    terms, factor = design.terms, f"C(`{group}`)"
    common = [terms.written[term] for term in terms.indices if group not in terms.uses[term]]
    slopes = [f"{factor}:{terms.written[t]}" for t in terms.indices if terms.uses[t] == {dose}]
    if terms.columns.dose:
        raise FormulaError(
            f"A curve has one shape for every {group}, so parallelism cannot be tested. Use "
            f"test({group!r}) if the formula has that term, or compare_groups() with a link in "
            f"log({dose})."
        )
    equal, parallel, separate = (
        refit_with_terms(mle, " + ".join(parts))
        for parts in (common, [*common, factor], [*common, factor, *slopes])
    )
    mle.require_likelihood()
    pairs = {
        "equal": (equal, separate, f"every {group} has the same curve"),
        "parallel": (parallel, separate, f"the curves of each {group} are parallel"),
        "equal if parallel": (equal, parallel, "the parallel curves coincide"),
    }
    return _tabulate_tests(
        {
            name: build_chi_square_test(
                "Likelihood-ratio test",
                hypothesis,
                2 * (b.loglik - a.loglik),
                _count_extra_parameters(b, a),
            )
            for name, (a, b, hypothesis) in pairs.items()
        }
    )


def test_parallel_lines(mle: MLEstimator, term: str | None) -> TestResult:
    specification = require_regression(mle.specification, "test_proportional_odds()")
    if specification.family != "ordinal":
        raise FormulaError(t"Proportional odds belong to {Option('family', 'ordinal')}.")
    free = specification.options.nonparallel
    options = replace(
        specification.options, nonparallel=term is None or free is True or (*(free or ()), term)
    )
    wider = fit_mle(specification.from_design(specification.design, options), mle.options)
    if not (df := _count_extra_parameters(wider, mle)):
        raise FormulaError(
            "There is nothing to test: that needs three categories, and a term whose lines "
            "this model keeps parallel."
        )
    return build_chi_square_test(
        "Likelihood-ratio test of proportional odds",
        f"{term or 'each parallel term'} has the same effect at every threshold",
        2 * (wider.loglik - mle.loglik),
        df,
        describe_irregularity(wider),
    )
