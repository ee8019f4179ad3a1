"""What the distributions of events out of trials have in common."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import find_unique_rows, sum_by
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.effects.slots import Conditional
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.base import Margins
from bayes_links.likelihood.responses.curve_response import CurveResponse, StartAxes
from bayes_links.links.base import Pair


def compute_binomial_kernel(counts: Pair | np.ndarray, tails: Pair) -> Array:
    """events log p + failures log q, where an outcome that never happened may be impossible."""
    (events, failures), (log_p, log_q) = counts, tails
    xp = namespace(events, log_p)
    return xp.times(events, log_p) + xp.times(failures, log_q)


def log_choose(events: Array, failures: Array) -> Array:
    log_gamma = namespace(events, failures).gammaln
    return log_gamma(events + failures + 1) - log_gamma(events + 1) - log_gamma(failures + 1)


class CountResponse(CurveResponse):
    description = "a binary or binomial response"
    correlation_count = 0
    """How many of the last parameters are correlations of litters."""

    def __init__(self, design: Design, curve: Curve) -> None:
        self.curve, (events, trials) = curve, design.totals
        self._declare_parameters(design, curve, design.terms.names)
        self.pattern_counts = np.stack([events, trials - events])
        """The events and the failures of each covariate pattern."""

    def to_reported_scale(self, points: Array) -> Array:
        return self.curve.to_reported_scale(points)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's cell, and for each cell one of its rows and its counts."""
        design, data = self.design, self.design.response
        cell, row = find_unique_rows(design.pattern, data.events, data.trials, *self.row_keys)
        return cell, row, np.stack([data.events[row], data.trials[row] - data.events[row]])

    @cached_property
    def partition(self) -> Partition:
        design = self.design
        return Partition(
            design.row_unit, design.table.index, self._cells[0], design.response.weights
        )

    @property
    def outcomes(self) -> np.ndarray:
        events = self.design.response.events[self.partition.expansion]
        return events if self.design.response.design_effect else events.astype(np.int64)

    def compute_logs(self, state: State, etas: Sequence[Array], rows: Rows) -> Pair:
        return self.curve.compute_tails(state, rows, etas[0])

    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        row = self.partition.expansion
        risk = self._draw_row_risks(
            points, np.exp(self.compute_row_logs(points, row, shift)[0]), rng
        )
        trials = self.design.response.trials[row]
        whole = np.ceil(trials).astype(np.int64)
        events = rng.binomial(whole, np.minimum(risk, 1.0))
        return (
            events * (trials / np.maximum(whole, 1))
            if self.design.response.design_effect
            else events
        )

    def _draw_row_risks(
        self, points: np.ndarray, risk: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The risk of each occurrence of a row, given its mean."""
        return risk

    def _build_count_conditional(
        self,
        state: State,
        eta: Array,
        rows: Rows,
        counts: Pair,
        compute_loglik: Callable[[Pair], Array],
        weight: Array = 1.0,
    ) -> Conditional:
        """`compute_loglik` takes the log tails. `weight` scales the binomial precision."""
        xp, curve, (events, failures) = namespace(eta), self.curve, counts
        asymptotes, trials, dosed = curve.asymptotes, events + failures, ~rows.control
        lower, span = asymptotes.get_background(state, rows), asymptotes.compute_span(state, rows)
        known = namespace(events, span)  # Arrays where possible, which keeps a graph small.
        excess = known.clip(events - lower * trials, 0.0, span * trials)
        net = (excess + 0.5) / (span * trials + 1)
        guess = known.log(net / (1 - net)) - (eta - state.location) / state.scale
        # A proportion at or beyond an asymptote bounds the predictor on one side only.
        guess = xp.where(excess > 0, guess, xp.minimum(guess, 0.0))
        guess = xp.where(excess < span * trials - 1e-9, guess, xp.maximum(guess, 0.0))
        risk = lower + span * net
        precision = weight * trials * dosed * (span * net * (1 - net)) ** 2 / (risk * (1 - risk))
        return Conditional(
            lambda shift: compute_loglik(
                curve.compute_tails(state, rows, eta + state.scale * shift)
            ),
            guess,
            precision,
            (eta,),
            (events > 0) & (dosed & (not asymptotes.background)),
            (failures > 0) & (dosed & (not asymptotes.maximum)),
        )

    def list_start_axes(self, *, wide: bool) -> StartAxes:
        return self._list_asymptote_starts(
            self.pattern_counts[0], self.pattern_counts.sum(axis=0), wide=wide
        )

    def compute_initial_coefficients(self, auxiliary: np.ndarray) -> np.ndarray:
        """Least squares on the empirical logits of the net risk."""
        curve, rows, (events, failures) = self.curve, self.patterns, self.pattern_counts
        point = np.concatenate(
            [np.zeros((*auxiliary.shape[:-1], self.layout.coefficient_count)), auxiliary], axis=-1
        )
        trials, offset = (events + failures) * ~rows.control, 0.0
        if curve.asymptotes or curve.predictor.mean_offset is not None:
            state, (eta,) = self.compute_predictors(point, rows)
            offset = (eta - state.location) / state.scale * rows.offset.shape[1]
            events = np.maximum(events - curve.asymptotes.get_background(state, rows) * trials, 0.0)
            failures = np.maximum(
                failures - (1 - curve.asymptotes.get_maximum(state)) * trials, 0.0
            )
        logits = np.log((events + 0.5) / (failures + 0.5)) - offset
        return (trials * logits) @ curve.compute_columns(point, rows) / trials.sum()

    def compute_grid_coefficients(self, grid: np.ndarray) -> np.ndarray:
        if self.curve.predictor.box_cox:  # Each power has its own columns.
            return super().compute_grid_coefficients(grid)
        return self.compute_initial_coefficients(grid) + np.zeros((len(grid), 1))

    def compute_check_statistics(
        self, outcomes: np.ndarray, by: str, centre: np.ndarray
    ) -> np.ndarray:
        pattern = self.design.pattern[self.partition.expansion]
        return self.sum_by_unit(outcomes) if by == "litter" else sum_by(outcomes, pattern)

    def _find_observed(self, counts: np.ndarray) -> np.ndarray:
        """Which dosed patterns have an event, and which a failure."""
        return ((counts if counts.ndim == 2 else self.pattern_counts) > 0) & ~self.patterns.control

    def build_margins(self, point: np.ndarray, counts: np.ndarray) -> Margins:
        has_event, has_failure = self._find_observed(counts)
        return self.curve.compute_columns(point, self.patterns), has_event, has_failure

    def find_nonsmooth_parameters(self, point: np.ndarray, counts: np.ndarray) -> dict[str, str]:
        def compute_distances() -> np.ndarray:
            distances = self.curve.compute_boundary_distance(point, self.patterns)
            return distances[self._find_observed(counts).any(axis=0)]

        return self._find_boundary_parameters(point, compute_distances)
