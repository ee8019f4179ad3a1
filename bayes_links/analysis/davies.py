"""Whether a transformed covariate has any effect.

Under the null hypothesis the power means nothing, so the largest statistic over the powers is
referred to the upper bounds of Davies (1977, 1987), or to a parametric bootstrap.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, gamma, ndtr

from bayes_links.analysis.hypothesis import TestResult
from bayes_links.arrays.aliases import Array
from bayes_links.errors import FormulaError, check_choice
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.mle.estimator import MLEstimator
from bayes_links.mle.refits import build_fixed_values, build_spread_starts, refit
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.specification.regression import require_regression

SIMULATED_POWER_COUNT = 61


@dataclass(frozen=True, repr=False, kw_only=True)
class DaviesTest(TestResult):
    power: float
    """Where the statistic is largest."""
    variation: float
    """The total variation, over the powers, of the normal statistic or the chi-square's root."""
    p_approximate: float
    """From a chi-square with one more degree of freedom, for the power."""
    p_bootstrap: float = np.nan


def test_power_effect(
    mle: MLEstimator,
    column: str | None,
    method: str = "lr",
    alternative: str = "two-sided",
    bootstrap: int = 0,
    seed: int = 0,
) -> DaviesTest:
    check_choice("method", method, ["lr", "wald"])
    check_choice("alternative", alternative, ["two-sided", "greater", "less"])
    likelihood = require_regression(mle.specification, "davies_test()").likelihood
    terms, fit = likelihood.response.design.terms, mle.estimate
    k = terms.find_power_index(column)
    power, box_cox_columns = terms.powers[k], np.flatnonzero(terms.power_of == k)
    slopes = likelihood.response.find_internal_indices(
        likelihood.response.curve.predictor.linear_count + box_cox_columns
    )
    if alternative != "two-sided" and (method == "lr" or len(slopes) > 1):
        raise FormulaError(
            "A one-sided test needs method='wald', and a single slope for the power."
        )
    j, df = likelihood.layout.names.index(power.name), len(slopes)
    density = 700 // likelihood.cost if likelihood.geometry.expected_information else 1
    count = 21 if likelihood.depth > 1 else 1 + 60 * int(np.clip(density, 1, 20))
    lowest, highest = likelihood.layout.auxiliary[power.name].range
    powers = np.linspace(lowest, highest, count)
    profile = refit(
        likelihood, fit.point[None], fit.counts[None], build_fixed_values(likelihood, {j: powers})
    )
    no_effect = build_fixed_values(likelihood, {j: fit.point[j], **dict.fromkeys(slopes, 0.0)})
    null = refit(likelihood, fit.point[None], fit.counts[None], no_effect)
    squares = np.maximum(2 * (profile.values - null.values), 0.0)
    columns = likelihood.response.find_reported_indices(terms.box_cox_columns[box_cox_columns])
    values = likelihood.response.to_reported_scale(profile.points)[:, columns]
    if method == "wald":
        free = np.arange(len(fit.point)) != j
        gradient = compute_jacobian(likelihood.response.to_reported_scale, profile.points)[
            :, columns
        ][..., free]
        covariance = (
            gradient @ np.linalg.pinv(profile.information[:, free][..., free]) @ gradient.mT
        )
        squares = (values * np.linalg.solve(covariance, values[..., None])[..., 0]).sum(axis=1)
    normal = method == "wald" and df == 1
    path = np.sqrt(squares) * (np.sign(values[:, 0]) if normal else 1.0)
    evidence = {"two-sided": np.abs(path), "greater": path, "less": -path}[alternative]
    maximum, variation = evidence.max(), np.abs(np.diff(path)).sum()
    if alternative == "two-sided":
        p_value = _compute_bound(maximum, variation, df)
    else:
        p_value = ndtr(-maximum) + variation * np.exp(-maximum * maximum / 2) / np.sqrt(8 * np.pi)
    approximate = float(chdtrc(df + 1, squares.max()))
    sided = "" if alternative == "two-sided" else f" (against a slope {alternative} than 0)"
    result = DaviesTest(
        f"Davies's bound, {'likelihood ratio' if method == 'lr' else 'Wald'}",
        f"{power.column} has no effect at any power{sided}",
        float(maximum if normal else maximum * maximum),
        df,
        float(min(p_value, 1.0)),
        f"An upper bound over powers {powers[0]:g} to {powers[-1]:g}. "
        f"The two-sided {df + 1}-df approximation gives p = {approximate:.3g}.",
        power=float(powers[evidence.argmax()]),
        variation=float(variation),
        p_approximate=approximate,
    )
    if not bootstrap:
        return result
    mle.specification.require_likelihood()
    binomial = likelihood.require_binomial("Refitting simulated data")
    counts = binomial.simulate_counts(null.points[0], bootstrap, np.random.default_rng(seed))
    gains = refit(likelihood, build_spread_starts(likelihood, null.points[0]), counts).values
    gains -= refit(likelihood, null.points, counts, no_effect).values
    observed = max(profile.values.max(), fit.maxima.values[0]) - null.values[0]
    p_bootstrap = (1 + np.count_nonzero(gains >= observed - 1e-8)) / (1 + bootstrap)
    note = f"{result.note} {bootstrap} bootstrap likelihood ratios give p = {p_bootstrap:.3g}."
    return replace(result, p_bootstrap=p_bootstrap, note=note)


def _compute_bound(maximum: Array, variation: Array, df: int) -> Array:
    """Two-sided, from the largest value and the total variation of the chi-square's root."""
    crossings = (
        maximum ** (df - 1) * np.exp(-maximum * maximum / 2) / (2 ** (df / 2) * gamma(df / 2))
    )
    return chdtrc(df, maximum * maximum) + variation * crossings


def simulate_power_tests(
    likelihood: Likelihood, point: np.ndarray, index: int, replicates: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """By test, the p-values of the covariate with this power's index, in studies simulated at
    `point`."""
    binomial = likelihood.require_binomial("Simulating Davies's test")
    terms, counts = binomial.design.terms, binomial.simulate_counts(point, replicates, rng)
    slopes = binomial.find_internal_indices(
        binomial.curve.predictor.linear_count + np.flatnonzero(terms.power_of == index)
    )
    j, df = likelihood.layout.names.index(terms.powers[index].name), len(slopes)
    no_effect = build_fixed_values(likelihood, {j: point[j], **dict.fromkeys(slopes, 0.0)})
    fits = null = refit(likelihood, point[None], counts, no_effect)
    path = []
    for power in np.linspace(*likelihood.layout.indexed[j].range, SIMULATED_POWER_COUNT):
        fits = refit(
            likelihood, fits.points[:, None], counts, build_fixed_values(likelihood, {j: power})
        )
        path.append(np.sqrt(np.maximum(2 * (fits.values - null.values), 0.0)))
    maximum, variation = np.max(path, axis=0), np.abs(np.diff(path, axis=0)).sum(axis=0)
    return {
        "Davies's bound": _compute_bound(maximum, variation, df),
        f"chi-square on {df + 1} df": chdtrc(df + 1, maximum**2),
        f"chi-square on {df} df": chdtrc(df, maximum**2),
    }
