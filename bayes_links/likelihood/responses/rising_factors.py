"""The beta-binomial likelihood of small litters, pooled over the factors that litters share.

With theta = rho / (1 - rho), a litter's likelihood is a product of factors p + j theta for its
events and 1 - p + j theta for its failures, over factors 1 + j theta for its size. Litters with the
same covariates and correlation form a stratum, and have the same factors.
"""

import numpy as np
from scipy.sparse import csr_array

from bayes_links.arrays import numpy_ops
from bayes_links.likelihood.responses.counts import log_choose
from bayes_links.links.base import Pair

MAX_FACTORS = 60
"""For larger litters, the gamma functions of each cell take less time."""


class RisingFactors:
    """Arrays of parameters are (stratum, point), and of factors (factor, point). Those with j =
    0 are kept apart, since they are known by their logs."""

    def __init__(self, stratum: np.ndarray, rho_index: np.ndarray, outcomes: np.ndarray) -> None:
        """For each cell: its stratum, its correlation, and its (events, failures)."""
        cells, count = np.arange(len(stratum)), stratum.max() + 1
        self._count, self._constants = count, log_choose(*outcomes)
        # A size's factors depend only on the correlation, so its first stratum holds them all.
        size_stratum = stratum[np.unique(rho_index, return_index=True)[1]][
            np.unique(rho_index, return_inverse=True)[1]
        ]
        base = np.r_[stratum, count + stratum, 2 * count + size_stratum]
        lengths = np.maximum(np.r_[*outcomes, outcomes.sum(axis=0)] - 1, 0).astype(int)
        j = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths) + 1
        keys, factor = np.unique(
            np.repeat(base, lengths) * (MAX_FACTORS + 1) + j, return_inverse=True
        )
        self._base, j = np.divmod(keys, MAX_FACTORS + 1)
        self._j, self._stratum = 1.0 * j[:, None], self._base % count
        signs = np.where(self._base < 2 * count, 1.0, -1.0)
        cell = np.repeat(np.tile(cells, 3), lengths)
        self._exponents = csr_array((signs[factor], (factor, cell)), (len(keys), len(cells)))
        self._leading = csr_array(
            (1.0 * (outcomes > 0).ravel(), (base[: 2 * len(cells)], np.tile(cells, 2))),
            (2 * count, len(cells)),
        )
        self._sum_by_base = csr_array(
            (np.ones(len(keys)), (self._base, np.arange(len(keys)))), (3 * count, len(keys))
        )

    @property
    def size(self) -> int:
        return len(self._base) + 2 * self._count

    def _evaluate(
        self, tails: Pair, theta: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        logs, columns = np.concatenate(tails), np.atleast_2d(counts).T
        bases = np.concatenate([np.exp(logs), np.ones(theta.shape)])
        factors = bases[self._base] + self._j * theta[self._stratum]
        exponents, leading = self._exponents @ columns, self._leading @ columns
        value = np.einsum(
            "fn,fn->n", np.log(np.maximum(factors, 1e-300)), exponents
        ) + numpy_ops.times(leading, logs).sum(axis=0)
        return value + self._constants @ columns, bases, factors, exponents, leading

    def compute_loglik(self, tails: Pair, theta: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return self._evaluate(tails, theta, counts)[0]

    def compute_derivatives(
        self, tails: Pair, theta: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The log-likelihood, its slope in theta, and its curvature there. Then, each for p and for
        q: its slope, its curvature and its cross term with theta, per relative change."""
        value, bases, factors, exponents, leading = self._evaluate(tails, theta, counts)
        first = exponents / (factors := np.maximum(factors, 1e-150))
        second, shape = first / factors, (3, self._count, -1)
        terms = first, first * self._j, second, second * self._j, second * self._j**2
        by_base, by_theta, base_twice, by_both, theta_twice = (
            (self._sum_by_base @ x).reshape(shape) for x in terms
        )
        risks, leading = bases.reshape(shape)[:2], leading.reshape(2, self._count, -1)
        return (
            value,
            by_theta.sum(axis=0),
            theta_twice.sum(axis=0),
            leading + risks * by_base[:2],
            leading + risks**2 * base_twice[:2],
            risks * by_both[:2],
        )
