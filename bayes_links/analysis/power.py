"""The power of the Wald test in a planned study."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri, chndtr

from bayes_links.analysis.davies import simulate_power_tests
from bayes_links.analysis.litter_planning import estimate_information, refit_studies
from bayes_links.errors import DataError, FormulaError, check_count
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.mle.refits import build_spread_starts, refit
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.parameters import Role
from bayes_links.specification.composition import compose_likelihood
from bayes_links.specification.regression import RegressionSpecification


def compute_expected_information(likelihood: Likelihood, point: np.ndarray) -> np.ndarray:
    """It depends on the trials, and not on the outcomes."""
    if likelihood.layout.latent_count:
        raise FormulaError(
            "Planning takes one grouping, such as (1 | litter). Use simulate() for more."
        )
    if not likelihood.binomial:
        return estimate_information(likelihood, point)
    return likelihood.compute_score(point[None], likelihood.counts)[2][0]


def tabulate_power(
    specification: RegressionSpecification,
    point: np.ndarray,
    term: str,
    alpha: ArrayLike,
    replicates: int,
    seed: int | None,
) -> pd.DataFrame:
    specification.require_likelihood()
    likelihood, terms, levels = (
        specification.likelihood,
        specification.design.terms,
        np.ravel(alpha),
    )
    columns, rng = terms.indices[terms.find(term)], np.random.default_rng(seed)
    if not np.all((levels > 0) & (levels < 1)):
        raise DataError(f"alpha lies between 0 and 1, as in alpha=0.05; got {alpha!r}.")
    check_count("replicates", replicates)
    if set(columns) & set(terms.find_untestable_columns()):
        index = int(terms.power_of[np.isin(terms.box_cox_columns, columns)][0])
        p_values = simulate_power_tests(likelihood, point, index, replicates, rng)
        return _tabulate_rates({test: (p, np.nan) for test, p in p_values.items()}, levels)
    information = compute_expected_information(likelihood, point)
    shape_mask = likelihood.layout.build_mask(lambda p: p.role in (Role.SHAPE, Role.POWER))
    if binomial := likelihood.binomial:
        fits = refit(
            likelihood,
            build_spread_starts(likelihood, point),
            binomial.simulate_counts(point, replicates, rng),
        )
        points, informations = fits.points, fits.information
    else:
        outcomes = likelihood.simulate(np.tile(point, (replicates, 1)), rng)
        points, informations = refit_studies(likelihood, point, outcomes)
    points, informations = np.r_[point[None], points], np.r_[information[None], informations]
    rows = {}
    masks = {"unconditional": np.zeros_like(shape_mask)}
    if binomial or shape_mask.any():
        masks["conditional"] = shape_mask
    for test, known in masks.items():
        (expected, *statistics), precision = _compute_wald(
            likelihood, points, informations, columns, known
        )
        if test == "unconditional":
            shift, true_variance = max(expected, 0.0), np.linalg.inv(precision[0])
        # The conditional test understates the variance, which inflates its statistic.
        inflation = np.trace(precision[0] @ true_variance) / len(columns)
        rows[test] = (
            statistics,
            1 - chndtr(chdtri(len(columns), levels) / inflation, len(columns), shift),
        )
    if not binomial and isinstance(likelihood.response, CountResponse):
        rows["ignoring litters"] = (
            list(_test_without_litters(specification, point, outcomes, columns)),
            np.nan,
        )
    return _tabulate_rates(
        {test: (chdtrc(len(columns), np.array(x)), rate) for test, (x, rate) in rows.items()},
        levels,
    )


def _tabulate_rates(
    tests: Mapping[str, tuple[np.ndarray, ArrayLike]], levels: np.ndarray
) -> pd.DataFrame:
    """From each test's simulated p-values, and its large-sample rates."""
    tables = []
    for test, (p_values, large_sample) in tests.items():
        rate = (p_values[:, None] < levels).mean(axis=0)
        se = np.sqrt(rate * (1 - rate) / len(p_values))
        tables.append(
            pd.DataFrame(
                {
                    "test": test,
                    "alpha": levels,
                    "rejected": rate,
                    "se": se,
                    "large_sample": large_sample,
                }
            )
        )
    return pd.concat(tables, ignore_index=True)


def _compute_wald(
    likelihood: Likelihood,
    points: np.ndarray,
    informations: np.ndarray,
    columns: list[int],
    known_mask: np.ndarray | bool,
) -> tuple[np.ndarray, np.ndarray]:
    """For each fit, the statistic of these coefficients and their precision."""
    (lower, upper), to_reported = likelihood.layout.bounds, likelihood.response.to_reported_scale
    values, gradients = (
        to_reported(points)[:, columns],
        compute_jacobian(to_reported, points)[:, columns],
    )
    free = ~((points <= lower) | (points >= upper) | known_mask)
    inverse = np.linalg.pinv(informations * free[:, None] * free[..., None], hermitian=True)
    precision = np.linalg.pinv(gradients @ inverse @ gradients.mT, hermitian=True)
    return np.einsum("bi,bij,bj->b", values, precision, values), precision


def _test_without_litters(
    specification: RegressionSpecification,
    point: np.ndarray,
    outcomes: np.ndarray,
    columns: list[int],
) -> np.ndarray:
    """The statistics of a binomial model that takes every individual as independent."""
    design = replace(specification.design, groups=())
    plain = compose_likelihood(
        design, replace(specification.options, family="binomial", rho_by=None), ()
    )
    events = np.zeros((len(design.patterns), len(outcomes)))
    np.add.at(events, design.pattern[plain.response.partition.expansion], outcomes.T)
    counts = np.stack([events.T, design.totals[1] - events.T], axis=1)
    fits = refit(plain, build_spread_starts(plain, point[: len(plain.layout.names)]), counts)
    return _compute_wald(plain, fits.points, fits.information, columns, False)[0]
