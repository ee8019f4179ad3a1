"""The marginal likelihood of a linear mixed model, from cross-products that are computed once.

The innermost groups' effects are eliminated block by block, and then the outer effects together.
What remains is quadratic in the coefficients, so only the variances need differences.
"""

from functools import cached_property
from itertools import accumulate, pairwise, product
from math import prod
from typing import NamedTuple, Self, cast

import numpy as np
from scipy.sparse import csr_array

from bayes_links.arrays import ignore_float_errors, numpy_ops
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.groups import Grouping
from bayes_links.design.rows import Rows
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.terms import RandomTerm
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.bivariate_distributions import LOG_2PI
from bayes_links.likelihood.responses.measurements import NormalResponse
from bayes_links.links.base import Pair
from bayes_links.numerics.blocks import BLOCK_SIZE, split_into_slices
from bayes_links.numerics.differences import compute_hessian, extract_stencil_slopes
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import zero_nonfinite

MAX_COLUMNS, MAX_PRODUCTS = 120, 20_000_000
"""Of outer effects and coefficients, and of their pairs over all innermost groups. Beyond them the
sparse `LaplaceSystem` is faster."""
MAX_STORED_PRODUCTS = 2_000_000
MIN_STEP, MAX_STEP, STEP_TIMES_SIGMA = 1e-4, 0.02, 1e-5
"""Of the differences in the variances. Rounding error grows as the standardised `sigma` falls, so
the step does too."""


class _Reduction(NamedTuple):
    """With the innermost effects integrated out, the log density of outer effects u and a
    residual r is constant - u' curvature u / 2 + u' cross r - r' matrix r / 2."""

    constant: np.ndarray
    curvature: np.ndarray
    cross: np.ndarray
    matrix: np.ndarray


class LinearMixedSystem:
    """Its columns are the outer effects, the coefficients, and lastly the response."""

    def __init__(self, integrator: GroupIntegrator, width: int) -> None:
        response, terms = cast(NormalResponse, integrator.response), integrator.effects.terms
        design, self._response, self._terms = response.design, response, terms
        rows, weights = design.patterns[design.pattern], design.response.weights
        y = response.transform(numpy_ops, design.response.values)
        state, (eta,) = response.compute_predictors(np.zeros(len(response.layout.names)), rows)
        self._size = weights.sum()
        self._constant = weights @ response.compute_log_jacobian(y) - self._size * LOG_2PI / 2
        # The response is taken from its least-squares fit, which keeps its square small.
        y = (y - eta) / state.scale
        self._origin = (weights * y) @ rows.matrix / self._size
        inner, *outer = (
            _build_effect_columns(*pair, rows) for pair in zip(terms, design.groups, strict=True)
        )
        columns = [
            (start + index, values)
            for start, own in zip(self._outer_starts, outer, strict=False)
            for index, values in own
        ]
        dense = np.c_[rows.matrix, y - rows.matrix @ self._origin].T
        columns += [
            (np.full(len(y), j), values) for j, values in enumerate(dense, width - len(dense))
        ]
        group_count, size = len(design.groups[0].labels), len(terms[0])

        def multiply(
            left: SparseColumns, right: SparseColumns, shape: tuple[int, int]
        ) -> np.ndarray:
            pairs = product(left, right)
            return cast(
                np.ndarray,
                sum(
                    np.bincount(i * shape[1] + j, weights * a * b, prod(shape))
                    for (i, a), (j, b) in pairs
                ),
            ).reshape(shape)

        self._products = multiply(columns, columns, (width, width))
        own = [(np.full(len(y), j), values) for j, (_, values) in enumerate(inner)]
        blocks, cross = (
            multiply(inner, right, (size * group_count, count))
            .reshape(size, group_count, count)
            .swapaxes(0, 1)
            .reshape(group_count, -1)
            for right, count in ((own, size), (columns, width))
        )
        # Groups with equal blocks are eliminated together.
        block_index, first = find_unique_rows(*blocks.T)
        self._blocks, self._group_counts = (
            blocks[first].reshape(-1, size, size),
            np.bincount(block_index),
        )
        span = size * width
        by_block = csr_array(
            (
                cross.ravel(),
                (span * block_index[:, None] + np.arange(span)).ravel(),
                span * np.arange(group_count + 1),
            )
        )
        self._cross_products = (
            (by_block.T @ cross)
            .reshape(-1, size, width, size, width)
            .swapaxes(2, 3)
            .reshape(-1, width**2)
        )

    @classmethod
    def from_integrator(cls, integrator: GroupIntegrator) -> Self | None:
        """If the model is linear with a constant variance, and narrow enough."""
        response, predictor = integrator.response, integrator.response.curve.predictor
        if not response.is_gaussian or predictor.box_cox or predictor.dose_effect:
            return None
        width = response.layout.latent_count + predictor.linear_count + 1
        products = len(integrator.partition.cell) * (len(integrator.effects.inner) * width) ** 2
        limit = MAX_STORED_PRODUCTS if response.design.terms.slopes else MAX_PRODUCTS
        return cls(integrator, width) if width <= MAX_COLUMNS and products <= limit else None

    @cached_property
    def _outer_starts(self) -> list[int]:
        pairs = zip(self._terms[1:], self._response.design.groups[1:], strict=True)
        return list(accumulate((len(term) * len(group.labels) for term, group in pairs), initial=0))

    def _eliminate_inner(self, variances: np.ndarray) -> _Reduction:
        """For (point, auxiliary parameter)."""
        curve, count, outer_count = self._response.curve, len(variances), self._outer_starts[-1]
        state = curve.decode(np.hstack([np.zeros((count, len(self._origin))), variances]))
        sigma = state.values["sigma"][..., None]
        inner, *outer = (_stack_factor(term, state) / sigma for term in self._terms)
        blocks = inner.mT[:, None] @ self._blocks @ inner[:, None] + np.eye(inner.shape[-1])
        log_determinant = np.linalg.slogdet(blocks)[1] @ self._group_counts
        shrinkage = inner[:, None] @ np.linalg.solve(blocks, inner.mT[:, None])
        matrix = self._products - (shrinkage.reshape(count, -1) @ self._cross_products).reshape(
            count, *self._products.shape
        )
        factor = np.zeros((count, outer_count, outer_count))
        for own, (start, stop) in zip(outer, pairwise(self._outer_starts), strict=True):
            index = np.arange(start, stop).reshape(own.shape[-1], -1)
            factor[:, index[:, None], index] = own[..., None]
        scaled, weight = factor.mT @ matrix[:, :outer_count], state.scale / sigma
        return _Reduction(
            self._constant - log_determinant / 2 - self._size * np.log(sigma[:, 0, 0]),
            scaled[..., :outer_count] @ factor + np.eye(outer_count),
            scaled[..., outer_count:] * weight,
            matrix[:, outer_count:, outer_count:] * weight**2,
        )

    def _reduce(self, variances: np.ndarray) -> Pair:
        """The log-likelihood's constant, and the matrix of its quadratic form in the residual."""
        constant, curvature, cross, matrix = self._eliminate_inner(variances)
        return constant - np.linalg.slogdet(curvature)[1] / 2, matrix - cross.mT @ np.linalg.solve(
            curvature, cross
        )

    def _compute_residual(self, points: np.ndarray) -> np.ndarray:
        """As weights of the coefficients' columns and of the response."""
        return np.hstack([self._origin - points[:, : len(self._origin)], np.ones((len(points), 1))])

    def _split_points(self, count: int, block_size: int) -> list[slice]:
        return split_into_slices(count, block_size // (self._products.size + self._blocks.size))

    @ignore_float_errors()
    def transform_outer_effects(self, points: np.ndarray, t: np.ndarray) -> Pair:
        """The outer effects, which follow their exact posterior given each point if `t` is standard
        normal. Also the log of the Jacobian determinant from them to `t`."""
        effects, log_jacobian = np.empty(t.shape), np.empty(len(t))
        for part in self._split_points(len(t), 8 * BLOCK_SIZE):
            _, curvature, cross, _ = self._eliminate_inner(
                points[part, len(self._origin) : len(self._response.layout.names)]
            )
            # Rounding can make the curvature indefinite where the residual SD is all but 0.
            ridge = 1e-10 * np.abs(curvature).max(axis=(1, 2), keepdims=True) * np.eye(t.shape[1])
            factor = np.linalg.cholesky(
                np.where(np.isfinite(ridge), curvature + ridge, np.eye(t.shape[1]))
            )
            right = np.matvec(cross, self._compute_residual(points[part])) + np.matvec(
                factor, t[part]
            )
            effects[part] = np.linalg.solve(factor @ factor.mT, right[..., None])[..., 0]
            log_jacobian[part] = np.log(factor.diagonal(0, 1, 2)).sum(axis=1)
        return effects, log_jacobian

    @ignore_float_errors()
    def compute_score(self, points: np.ndarray) -> Scoring:
        """With the observed information, which need not be positive away from a maximum."""
        parts = [
            self._score_block(points[part])
            for part in self._split_points(len(points), BLOCK_SIZE // 2)
        ]
        value, score, information = map(np.concatenate, zip(*parts, strict=True))
        return value, zero_nonfinite(score), zero_nonfinite(information)

    def _score_block(self, points: np.ndarray) -> Scoring:
        count, reduced = len(self._origin), list[np.ndarray]()
        residual = self._compute_residual(points)

        def compute_loglik(stencil: np.ndarray) -> np.ndarray:
            constant, matrix = self._reduce(stencil.reshape(-1, stencil.shape[-1]))
            matrix = matrix.reshape(*stencil.shape[:2], count + 1, count + 1)
            reduced.extend([matrix[0], slopes := np.matvec(matrix, residual)])
            return constant.reshape(stencil.shape[:2]) - np.vecdot(slopes, residual) / 2

        lower, upper = self._response.layout.domain[:, count:]
        log_sigma = points[:, self._response.layout.names.index("sigma")].min()
        step = float(np.clip(STEP_TIMES_SIGMA * np.exp(-log_sigma), MIN_STEP, MAX_STEP))
        value, gradient, hessian = compute_hessian(
            compute_loglik, points[:, count:], step, lower, upper
        )
        (matrix, slopes), information = reduced, np.empty((*points.shape, points.shape[1]))
        information[:, :count, :count], information[:, count:, count:] = (
            matrix[:, :count, :count],
            -hessian,
        )
        information[:, :count, count:] = mixed = -extract_stencil_slopes(
            slopes[..., :count], len(lower), step
        )
        information[:, count:, :count] = mixed.mT
        return np.fmax(value, -np.inf), np.c_[slopes[0, :, :count], gradient], information


type SparseColumns = list[tuple[np.ndarray, np.ndarray]]
"""A sparse matrix with equally many entries in each row, as pairs of column indices and values."""


def _build_effect_columns(term: RandomTerm, group: Grouping, rows: Rows) -> SparseColumns:
    return [
        (
            i * len(group.labels) + group.member,
            np.ones(len(rows)) if j is None else rows.slopes[:, j],
        )
        for i, j in enumerate(term.columns)
    ]


def _stack_factor(term: RandomTerm, state: State) -> np.ndarray:
    """The Cholesky factor of the effects' covariance, as (point, effect, effect)."""
    factor = np.zeros((len(state.coefficients), len(term), len(term)))
    for i, row in enumerate(term.build_factor(state.values)):
        for j, entry in row.items():
            factor[:, i, j] = entry[:, 0]
    return factor
