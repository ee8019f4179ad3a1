"""Summaries of posterior draws."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayes_links.arrays import ignore_float_errors
from bayes_links.display import format_interval

CENTRAL_LEVELS = ndtr([-1.0, 1.0])
"""One SD to either side of a normal distribution's mean."""


def compute_quantiles(
    draws: np.ndarray, levels: Sequence[float], weights: np.ndarray | None = None
) -> np.ndarray:
    """Along the first axis of `draws`, which may hold infinities."""
    if weights is None and np.isfinite(draws).all():
        return np.quantile(draws, levels, axis=0)
    return np.quantile(draws, levels, axis=0, weights=weights, method="inverted_cdf")


@ignore_float_errors()
def compute_robust_sd(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """From the quantiles at `CENTRAL_LEVELS`. A ratio can have no finite variance, and the SD of
    its draws then depends on the seed."""
    return np.where(np.isfinite(upper - lower), (upper - lower) / 2, np.nan)


@ignore_float_errors()
def summarise_draws(
    draws: np.ndarray, level: float, weights: np.ndarray | None = None, *, robust: bool = False
) -> pd.DataFrame:
    """One row for each column of `draws`. `robust` replaces the SD by `compute_robust_sd`."""
    levels = [0.5, (1 - level) / 2, (1 + level) / 2, *(CENTRAL_LEVELS if robust else ())]
    estimate, lower, upper, *central = compute_quantiles(draws, levels, weights)
    deviations = draws - np.average(draws, 0, weights)
    se = compute_robust_sd(*central) if robust else np.sqrt(np.average(deviations**2, 0, weights))
    columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    return pd.DataFrame(columns).assign(interval=format_interval(level, "equal-tailed"))
