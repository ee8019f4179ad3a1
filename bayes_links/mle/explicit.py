"""Maximum likelihood limits for an explicit function of the parameters."""

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors
from bayes_links.display import format_interval
from bayes_links.estimator import ExplicitQuantity, Function, Summary
from bayes_links.mle.confidence_intervals import ProfileProblem, find_profile_limits
from bayes_links.mle.constrained import Constraint
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.region import Region, build_likelihood_region
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.progress import progress

MAX_LOG_ODDS = 36.0
"""Beyond this, a probability is 0 or 1 to rounding."""
DELTA_BLOCK_SIZE, PROFILE_BLOCK_SIZE = 1024, 32
"""Items. A profile evaluates every item of its block for each one's constraint."""
SUMMARY_COLUMNS = ["estimate", "se", "lower", "upper"]


def summarise_explicit(
    fit: Estimate, quantity: ExplicitQuantity, z: float, level: float, method: str
) -> Summary:
    if method == "delta":
        parts = split_into_slices(quantity.item_count, DELTA_BLOCK_SIZE)
        quantity = quantity.linear_form or quantity
        table = pd.concat(_compute_delta_limits(fit, quantity, part, z) for part in parts)
        kind = format_interval(level, quantity.delta_label)
        return table.assign(interval=np.where(table["upper"].isna(), "not determined", kind))
    region, kind = build_likelihood_region(fit, z), format_interval(level, "profile")
    parts = split_into_slices(quantity.item_count, PROFILE_BLOCK_SIZE)
    table = pd.concat(
        _compute_profile_limits(fit, region, quantity, part)
        for part in progress(parts, "Profiling")
    )
    undetermined = f"{kind}; the estimate is not determined"
    return table.assign(interval=np.where(table["estimate"].isna(), undetermined, kind))


@ignore_float_errors()
def _compute_delta_limits(
    fit: Estimate, quantity: ExplicitQuantity, items: slice, z: float
) -> pd.DataFrame:
    """From symmetric limits on the scale of `quantity.evaluate`."""
    centre = quantity.evaluate(fit.point, items)
    gradient = zero_nonfinite(compute_jacobian(lambda x: quantity.evaluate(x, items), fit.point))
    error = np.sqrt(fit.compute_variance(gradient))
    estimate, above, below, lower, upper = (
        quantity.transform(centre + distance * error, items) for distance in (0, 1e-5, -1e-5, -z, z)
    )
    table = np.array([estimate, zero_nonfinite(above - below) / 2e-5, lower, upper])
    if fit.fixed_mask.any() and (error == 0).any():
        # A value that depends only on parameters at their bounds is not thereby certain.
        inside, size = fit.point.copy(), len(fit.fixed_mask)
        bounds = fit.likelihood.layout.bounds
        inside[:size] = np.clip(inside[:size], bounds[0] + 1e-4, bounds[1] - 1e-4)
        table[1:, (error == 0) & (quantity.evaluate(inside, items) != centre)] = np.nan
    return pd.DataFrame(
        np.where(fit.is_undetermined(gradient), np.nan, table).T, columns=SUMMARY_COLUMNS
    )


@ignore_float_errors()
def _compute_profile_limits(
    fit: Estimate, region: Region, quantity: ExplicitQuantity, items: slice
) -> pd.DataFrame:
    def evaluate(points: np.ndarray) -> np.ndarray:
        # A share of variance is quadratic in an SD near 0, where no Newton step would reach it.
        values = quantity.evaluate(points, items)
        return values if is_odds else np.sqrt(values)

    table, is_odds = (
        _compute_delta_limits(fit, quantity, items, region.z),
        quantity.support == "log_odds",
    )
    ends = np.repeat(
        [[-MAX_LOG_ODDS], [MAX_LOG_ODDS]] if is_odds else [[0.0], [1.0]], len(table), 1
    )
    limits = profile_function(fit, region, evaluate, ends)
    if is_odds:
        limiting = evaluate(fit.limit_point)
        # Under separation the odds converge, unless the data allow them to go either way.
        converges = (fit.status == "separated") & (limits != ends).any(axis=0)
        converged = pd.Series(quantity.transform(limiting, items)).where(converges)
        table["estimate"] = table["estimate"].fillna(converged)
        constant = np.isinf(limiting) & (limits[0] == limits[1])
        limits = np.where(constant, limiting, np.where(limits == ends, ends * np.inf, limits))
    lower, upper = quantity.transform(limits if is_odds else limits**2, items)
    return table.assign(lower=lower, upper=upper)


def profile_function(
    fit: Estimate,
    region: Region,
    f: Function,
    ends: np.ndarray,
    infinite: np.ndarray | bool = False,
) -> np.ndarray:
    """Limits for each element of `f`. `infinite` marks, as (side, element), those that are known
    to lie at their `ends`."""
    start = region.maxima[0]

    def evaluate(x: np.ndarray) -> np.ndarray:
        with ignore_float_errors():
            return f(np.clip(x, *fit.likelihood.layout.domain))

    def constrain(values: np.ndarray, index: np.ndarray) -> Constraint:
        def compute_residual(x: np.ndarray, batch: np.ndarray) -> np.ndarray:
            return evaluate(x)[..., np.arange(len(batch)), index[batch]] - values[batch]

        return Constraint(compute_residual)

    gradient, span = zero_nonfinite(compute_jacobian(evaluate, start)), ends[1] - ends[0]
    scale = np.sqrt(fit.compute_variance(gradient))
    typical = np.abs(gradient) @ (1 + np.abs(start)) / 10
    scale = np.where(fit.is_undetermined(gradient) | ~(scale > 0), typical, scale)
    scale = np.where(np.isfinite(span), np.clip(scale, span / 200, span / 10), scale)
    return find_profile_limits(region, ProfileProblem(evaluate, constrain, ends, scale), infinite)
