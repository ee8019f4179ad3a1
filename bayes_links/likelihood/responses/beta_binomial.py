"""Beta-binomial counts: each row is a litter, whose pups have the correlation `rho`."""

from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd

from bayes_links.arrays import ignore_float_errors, namespace
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.design import Design
from bayes_links.design.groups import Grouping
from bayes_links.design.rows import Rows
from bayes_links.design.values import validate_rows
from bayes_links.errors import format_list
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.slots import Conditional, Slots, insert_batch_axes
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.counts import CountResponse, log_choose
from bayes_links.likelihood.responses.rising_factors import MAX_FACTORS, RisingFactors
from bayes_links.likelihood.responses.tail_derivatives import build_derivatives, expand_derivatives
from bayes_links.links.base import Pair
from bayes_links.numerics.blocks import BLOCK_SIZE, map_in_threads, split_into_slices
from bayes_links.numerics.optimiser import Scoring
from bayes_links.numerics.stable import log1p_over, make_positive, zero_nonfinite
from bayes_links.parameters import Parameter, Role

LITTER_RHO = Parameter(
    "rho", 0.0, (0.0, 0.99), 0.4, domain=(0.0, 1.0), start=0.15, role=Role.VARIANCE
)
"""Correlations in teratology studies are mostly below 0.5."""
MAX_SCORED_FACTORS = 5_000_000
"""Of all points together. Beyond it, differences of the cells take less memory."""


def _log_rising(xp: Namespace, log_x: Array, theta: Array, count: Array) -> Array:
    """The log of x (x + theta) ... (x + (count - 1) theta), smooth down to theta = 0."""

    def apply_stirling(log_x: Array, t: Array, count: Array) -> Array:
        series = log1p_over(xp, t, count) - count + (count - 0.5) * xp.log1p(count * t)
        return series - t * t * count / (12 * (1 + count * t)) + xp.times(count, log_x)

    x, clipped_count = xp.exp(log_x), xp.maximum(count, 1.0)
    safe_theta, nearly_binomial = xp.where(theta > 0, theta, 1.0), 500 * theta <= x
    ratio = x / safe_theta
    exact = xp.log_poch(ratio + 1, clipped_count - 1) + log_x
    exact = xp.where(count > 0, exact + (clipped_count - 1) * xp.log(safe_theta), 0.0)
    t = xp.where(nearly_binomial, theta / xp.where(nearly_binomial & (x > 0), x, 1.0), 0.0)
    masked_log_x = xp.where(nearly_binomial, log_x, 0.0)
    return xp.patch(nearly_binomial, exact, apply_stirling, masked_log_x, t, count)


def log_beta_binomial(counts: Pair | np.ndarray, tails: Pair, rho: Array) -> Array:
    (events, failures), xp, theta = counts, namespace(tails[0]), rho / (1 - rho)
    with ignore_float_errors():
        return (
            _log_rising(xp, tails[0], theta, events)
            + _log_rising(xp, tails[1], theta, failures)
            - _log_rising(xp, xp.asarray(0.0), theta, events + failures)
            + log_choose(events, failures)
        )


def _get_column(design: Design, by: Grouping) -> pd.Series:
    return (design.covariates if by.name in design.covariates else design.data)[by.name]


class BetaBinomial(CountResponse):
    """One correlation, or one for each group of `by`."""

    def __init__(self, design: Design, curve: Curve, by: Grouping | None) -> None:
        self.rho_by = by
        self.rho_index, self.rho_names = np.zeros(len(design.table), dtype=int), ["rho"]
        if by is not None:
            order = by.labels.argsort()
            self.rho_index = order.argsort()[by.member]
            self.rho_names = [f"rho[{label}]" for label in by.labels[order]]
        super().__init__(design, curve.with_parameters(dict.fromkeys(self.rho_names, LITTER_RHO)))
        self.row_keys, self.correlation_count = (self.rho_index,), len(self.rho_names)
        self.counts = self.partition.multiplicity

    def with_design(self, design: Design) -> Self:
        by = self.rho_by and replace(
            self.rho_by, member=self._find_members(_get_column(design, self.rho_by))
        )
        return type(self)(design, self.curve, by)

    def _find_members(self, column: pd.Series) -> np.ndarray:
        """Of the groups of `rho_by`."""
        by = cast(Grouping, self.rho_by)
        known = pd.Index(
            _get_column(self.design, by).iloc[np.unique(by.member, return_index=True)[1]].tolist()
        )
        member = known.get_indexer(column.tolist())
        hint = f"Correlations are estimated for: {format_list(known, 20)}."
        validate_rows(column, member < 0, "has a value that the data did not have", hint)
        return np.unique(by.member)[member]

    def find_rho_index(self, frame: pd.DataFrame) -> np.ndarray:
        """For each row, the index of its correlation in `rho_names`."""
        if not self.rho_by:
            return np.zeros(len(frame), dtype=int)
        return self.rho_by.labels.argsort().argsort()[self._find_members(frame[self.rho_by.name])]

    def get_rho(self, state: State, index: Array) -> Array:
        """`index` is into `rho_names`."""
        values = [state.values[name] for name in self.rho_names]
        return namespace(values[0]).concatenate(values, axis=-1)[..., index]

    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        (_, row, counts), state = self._cells, self.curve.decode(points)
        tails = self.curve.compute_tails(state, self.patterns[self.design.pattern[row[cells]]])
        return log_beta_binomial(
            counts[:, cells], tails, self.get_rho(state, self.rho_index[row[cells]])
        )

    @cached_property
    def has_small_litters(self) -> bool:
        outcomes = self._cells[2]
        return outcomes.sum(axis=0).max() <= MAX_FACTORS and not np.any(outcomes % 1)

    @cached_property
    def _strata(self) -> tuple[RisingFactors, Rows, np.ndarray] | None:
        """For small litters: their factors, and each stratum's covariates and correlation."""
        _, row, outcomes = self._cells
        if not self.has_small_litters:
            return None
        pattern, rho_index = self.design.pattern[row], self.rho_index[row]
        stratum, cell = find_unique_rows(pattern, rho_index)
        return (
            RisingFactors(stratum, rho_index, outcomes),
            self.patterns[pattern[cell]],
            rho_index[cell],
        )

    def compute_loglik(self, points: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        if not self._strata:
            return None
        factors, rows, rho_index = self._strata

        @ignore_float_errors()
        def evaluate_block(part: slice) -> np.ndarray:
            log_p, log_q = self.curve.compute_tails(state := self.curve.decode(points[part]), rows)
            rho = self.get_rho(state, rho_index).T
            return factors.compute_loglik((log_p.T, log_q.T), rho / (1 - rho), counts)

        parts = split_into_slices(len(points), max(2 * BLOCK_SIZE // factors.size, 16))
        return np.concatenate(list(map_in_threads(evaluate_block, parts)))

    @ignore_float_errors()
    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring | None:
        """The information is the observed one in each stratum's risk and correlation, made
        positive."""
        if not self._strata or self._strata[0].size * len(points) > MAX_SCORED_FACTORS:
            return None
        factors, rows, rho_index = self._strata
        (log_p, log_q), rise, fall = build_derivatives(self, points)(rows)
        rho = self.get_rho(self.curve.decode(points), rho_index).T
        value, *derivatives = factors.compute_derivatives(
            (log_p.T, log_q.T), rho / (1 - rho), counts
        )
        by_theta, theta_twice, by_tail, tail_twice, by_both = (
            zero_nonfinite(x.mT)[..., None, :] for x in derivatives
        )
        tails = np.array(
            [expand_derivatives(self, np.clip(x, -1e100, 1e100), rows) for x in (rise, -fall)]
        )
        theta, first = np.zeros(tails.shape[1:]), self.layout.names.index(self.rho_names[0])
        theta[:, first + rho_index, np.arange(len(rows))] = 1 / (1 - rho.T) ** 2
        theta_twice = theta_twice - 2 * (1 - rho.T)[:, None] * by_theta
        cross = (tails * by_both).sum(axis=0) @ theta.mT
        information = (
            ((tails * tail_twice) @ tails.mT).sum(axis=0)
            + (theta * theta_twice) @ theta.mT
            + cross
            + cross.mT
        )
        return (
            value,
            ((tails * by_tail).sum(axis=0) + theta * by_theta).sum(axis=-1),
            make_positive(information),
        )

    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        """Many replicates at one point come from its distribution function."""
        if (
            shift is not None
            or not self.has_small_litters
            or len(points) < MAX_FACTORS
            or np.any(points != points[0])
        ):
            return super().draw_outcomes(points, rng, shift)
        trials = self.design.response.trials[row := self.partition.expansion]
        events = np.minimum(np.arange(trials.max())[:, None], trials)
        rho = self.get_rho(self.curve.decode(points[0]), self.rho_index[row])
        log_mass = log_beta_binomial(
            (events, trials - events), cast(Pair, self.compute_row_logs(points[0], row, None)), rho
        )
        uniform, drawn = (
            rng.random(shape := (len(points), len(row))),
            np.zeros(shape, dtype=np.int8),
        )
        for level in np.where(events < trials, np.exp(log_mass).cumsum(axis=0), 1.0):
            drawn += uniform >= level
        return drawn.astype(np.int64)

    def disperse_risks(
        self, points: np.ndarray, risk: np.ndarray, rho_index: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The risks of new litters, given their mean."""
        size = 1 / np.maximum(self.get_rho(self.curve.decode(points), rho_index), 1e-12) - 1
        return rng.beta(*(np.maximum(tail * size, 1e-300) for tail in (risk, 1 - risk)))

    def _draw_row_risks(
        self, points: np.ndarray, risk: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.disperse_risks(points, risk, self.rho_index[self.partition.expansion], rng)

    def pool_slots(self) -> tuple[Slots, np.ndarray]:
        """A slot holds a group's identical rows: (events, failures, row count)."""
        data = self.design.response
        slot, row = find_unique_rows(*self.design.members, self._cells[0])
        row_count = np.bincount(slot, data.weights)
        events, trials = (count[row] * (row_count > 0) for count in (data.events, data.trials))
        return Slots(row, (events, trials - events, row_count)), np.zeros(len(row))

    def build_conditional(
        self, state: State, etas: list[Array], rows: Rows, slots: Slots
    ) -> Conditional:
        events, failures, row_count = (insert_batch_axes(values, state) for values in slots.data)
        rho, counts = (
            slots.arrange(self.get_rho(state, self.rho_index[slots.row.ravel()])),
            (events, failures),
        )
        design_effect = 1 + namespace(events).maximum(events + failures - 1, 0.0) * rho

        def compute_loglik(tails: Pair) -> Array:
            return row_count * log_beta_binomial(counts, tails, rho)

        return self._build_count_conditional(
            state, etas[0], rows, counts, compute_loglik, row_count / design_effect
        )
