"""A robust meta-analytic predictive prior for a background risk (Schmidli et al. 2014).

The studies' log odds are normal around a common mean. The risk in a new study, given them, is
integrated on a grid, approximated by a mixture of betas, and mixed with a vague component.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats
from scipy.ndimage import convolve1d
from scipy.special import betaln, expit, log_expit, logit, logsumexp, softmax

MEAN_PRIOR_SD, HETEROGENEITY_PRIOR_SD = 4.0, 1.0
"""Of the normal prior of the mean log odds, and of the half-normal one of the studies' SD."""
VAGUE_SHAPES = 0.5, 0.5
"""Jeffreys's prior, which the default prior of a small background resembles."""
COMPONENT_COUNT, GRID_STEP = 3, 0.02


@dataclass(frozen=True)
class BetaMixture:
    weights: np.ndarray
    alphas: np.ndarray
    betas: np.ndarray

    def compute_cdf(self, p: float) -> float:
        return float(self.weights @ stats.beta.cdf(p, self.alphas, self.betas))

    def compute_quantile(self, level: float) -> float:
        return float(optimize.brentq(lambda p: self.compute_cdf(p) - level, 0.0, 1.0, xtol=1e-14))

    def add_vague_component(self, weight: float) -> "BetaMixture":
        if not weight:
            return self
        return BetaMixture(
            np.r_[(1 - weight) * self.weights, weight],
            np.r_[self.alphas, VAGUE_SHAPES[0]],
            np.r_[self.betas, VAGUE_SHAPES[1]],
        )

    def update(self, events: float, trials: float) -> "BetaMixture":
        alphas, betas = self.alphas + events, self.betas + trials - events
        gains = betaln(alphas, betas) - betaln(self.alphas, self.betas)
        return BetaMixture(softmax(np.log(self.weights) + gains), alphas, betas)

    def compute_effective_size(self) -> float:
        """Its expected information on the log odds, over one animal's. For one beta that is
        alpha + beta."""
        x, sizes = np.arange(-40, 40, GRID_STEP / 4)[:, None], self.alphas + self.betas
        logs = (
            np.log(self.weights)
            + self.alphas * log_expit(x)
            + self.betas * log_expit(-x)
            - betaln(self.alphas, self.betas)
        )
        scores = np.vecdot(softmax(logs, axis=1), self.alphas - sizes * expit(x))
        information = np.exp(logs).sum(axis=1) @ scores**2 * GRID_STEP / 4
        return float(
            information / (self.weights @ (self.alphas * self.betas / (sizes * (sizes + 1))))
        )


def compute_predictive(
    events: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """A grid of log odds, a new study's probability at each, and the median SD between studies."""
    centre = logit((events.sum() + 0.5) / (trials.sum() + 1))
    x, sds = centre + np.arange(-14, 14, GRID_STEP), (np.arange(0.5, 60) / 30) ** 2
    logs = events[:, None] * log_expit(x) + (trials - events)[:, None] * log_expit(-x)
    likelihoods, kernels, posterior = np.exp(logs - logs.max(axis=1, keepdims=True)), [], []
    for sd in sds:
        offsets = GRID_STEP * np.arange(
            -(half := min(int(8 * sd / GRID_STEP) + 1, len(x) // 2 - 1)), half + 1
        )
        kernels.append(kernel := softmax(-((offsets / sd) ** 2) / 2))
        marginals = convolve1d(likelihoods, kernel, mode="nearest")
        prior = (
            np.log(sd) / 2 - (sd / HETEROGENEITY_PRIOR_SD) ** 2 / 2 - (x / MEAN_PRIOR_SD) ** 2 / 2
        )
        posterior.append(prior + np.log(marginals + 1e-300).sum(axis=0))
    weights = softmax(posterior)
    pairs = zip(weights, kernels, strict=True)
    predictive = np.sum([convolve1d(*pair, mode="constant") for pair in pairs], axis=0)
    by_sd = weights.sum(axis=1)
    return (
        x,
        predictive / np.sum(predictive),
        float(np.interp(0.5, by_sd.cumsum() - by_sd / 2, sds)),
    )


def fit_beta_mixture(x: np.ndarray, probabilities: np.ndarray) -> BetaMixture:
    """The mixture nearest in Kullback-Leibler divergence to a distribution of log odds."""
    log_p, log_q = log_expit(x)[:, None], log_expit(-x)[:, None]

    def decode(parameters: np.ndarray) -> BetaMixture:
        logits, log_alphas, log_betas = parameters.reshape(3, -1)
        return BetaMixture(softmax(logits), np.exp(log_alphas), np.exp(log_betas))

    def compute_loss(parameters: np.ndarray) -> float:
        weights, alphas, betas = vars(decode(parameters)).values()
        return -probabilities @ logsumexp(
            np.log(weights) + alphas * log_p + betas * log_q - betaln(alphas, betas), axis=1
        )

    mean = probabilities @ x
    p, variances = (
        expit(mean),
        probabilities @ (x - mean) ** 2 * np.geomspace(0.3, 3, COMPONENT_COUNT),
    )
    start = np.r_[np.zeros(COMPONENT_COUNT), -np.log(variances * (1 - p)), -np.log(variances * p)]
    return decode(
        optimize.minimize(compute_loss, start, method="L-BFGS-B", bounds=[(-8, 25)] * len(start)).x
    )
