"""Residuals of binomial counts."""

import numpy as np
from scipy.special import xlogy

from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import check_choice
from bayes_links.likelihood.responses.counts import compute_binomial_kernel


def compute_saturated_kernel(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """The `compute_binomial_kernel` of a row whose risk is its own proportion."""
    return xlogy(events, events) + xlogy(trials - events, trials - events) - xlogy(trials, trials)


def compute_count_residuals(
    events: np.ndarray, trials: np.ndarray, tails: tuple[np.ndarray, np.ndarray], kind: str
) -> np.ndarray:
    check_choice("kind of residual", kind, ["deviance", "pearson", "response"])
    failures, (log_p, log_q) = trials - events, tails
    excess = events * np.exp(log_q) - failures * np.exp(log_p)
    with ignore_float_errors():
        if kind == "deviance":
            drop = compute_saturated_kernel(events, trials) - compute_binomial_kernel(
                (events, failures), tails
            )
            return np.sign(excess) * np.sqrt(2 * np.maximum(drop, 0.0))
        scale = trials if kind == "response" else np.sqrt(trials * np.exp(log_p + log_q))
        return np.where(excess == 0, 0.0, excess / scale)
