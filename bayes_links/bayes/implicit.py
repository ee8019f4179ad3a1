"""Posterior summaries of an implicit quantity, for one posterior or a mixture, and of a ratio.

Where the slope is in doubt, a rising curve crosses a level above the observed range and a falling
curve below it. A percentile of both kinds together is a value that neither supports. Each element
is therefore summarised for one direction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.summaries import CENTRAL_LEVELS, compute_quantiles, compute_robust_sd
from bayes_links.display import format_interval, join_notes
from bayes_links.estimator import ImplicitQuantity
from bayes_links.numerics.blocks import split_into_slices

DOUBTFUL_FALL, CERTAIN_FALL = 0.95, 0.995
"""An extrapolated value is that of a rising curve while a fall is less probable than the first, and
of a falling curve above the second. In between it is not bounded, so that Monte Carlo error cannot
move it from one end of the axis to the other."""
MIN_NOTED_DISCOUNT = 0.01
"""A smaller share moves a 5% limit by less than its Monte Carlo error."""
OPPOSITE_NOTES = {
    1: "for a rising curve, though the curve falls in {}",
    0: "the curve probably falls, so the {noun} could lie on either side of those tested",
    -1: "for a falling curve, though the curve rises in {}",
}


@dataclass(frozen=True)
class CrossingDraws:
    """One element of a quantity, with an entry for each draw."""

    rising: np.ndarray
    falling: np.ndarray
    """The value as `Crossings.select_direction` gives it for each direction."""
    direction: np.ndarray
    supports_falling: np.ndarray
    """Whether the draw falls through the level without an extrapolation that presumes a rise."""
    weights: np.ndarray | None
    quantity: ImplicitQuantity
    discounted: float = 0.0
    """The share of the posterior that `ImplicitQuantity.compute_draw_weights` removed."""

    def choose_direction(self) -> int:
        """1 to summarise a rising curve, -1 for a falling one, and 0 if in doubt."""
        masks = self.direction < 0, self.direction > 0, self.supports_falling
        falls, rises, supported = (np.average(mask, weights=self.weights) for mask in masks)
        if self.quantity.must_rise:
            return 1
        if supported > (falls + rises) / 2 or falls > CERTAIN_FALL * (falls + rises):
            return -1
        return int(falls <= DOUBTFUL_FALL * (falls + rises))

    def condition_on_rising(self) -> "CrossingDraws":
        """For a prior, in which falling curves are no sign of a doubtful direction. One whose
        curves nearly all fall is left as it is."""
        if (is_falling := self.direction < 0).mean() > DOUBTFUL_FALL:
            return self
        return replace(self, weights=~is_falling * (1.0 if self.weights is None else self.weights))

    def orient(self, direction: int) -> "OrientedSample":
        unreachable = self.direction == 0
        values = {1: self.rising, -1: self.falling}.get(
            direction, np.full(len(unreachable), np.nan)
        )
        opposite = ~unreachable & (self.direction != direction)
        lowest = float(self.quantity.axis.to_reported(np.array(-np.inf)))
        return OrientedSample(values, opposite, unreachable, self.weights, lowest)


@dataclass(frozen=True)
class OrientedSample:
    """Draws for one direction, or of a ratio. NaN stands for any value on the axis."""

    values: np.ndarray
    opposite: np.ndarray
    """Which draws cross the level in the other direction."""
    unreachable: np.ndarray
    weights: np.ndarray | None = None
    lowest: float = 0.0
    """The lower end of the axis."""

    def select_consistent(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The values and weights of the draws that are not `opposite`."""
        selected = ~self.opposite & ~np.isnan(self.values)
        if not selected.any():
            return np.full(1, np.nan), None
        return self.values[selected], None if self.weights is None else self.weights[selected]

    def widen_limits(self, lower: float, upper: float, tail: float) -> tuple[float, float]:
        """From the limits given the direction, to include those with every draw at its value."""
        if np.isnan(lower):
            return self.lowest, np.inf
        is_unknown = np.isnan(self.values)
        if not (self.opposite | is_unknown).any():
            return lower, upper
        lowest, highest = (np.where(is_unknown, end, self.values) for end in (self.lowest, np.inf))
        return (
            min(lower, compute_quantiles(lowest, [tail], self.weights)[0]),
            max(upper, compute_quantiles(highest, [1 - tail], self.weights)[0]),
        )


def draw_crossings(
    quantity: ImplicitQuantity, index: int, points: np.ndarray, weights: np.ndarray | None = None
) -> CrossingDraws:
    axis, parts = quantity.axis, []
    for part in split_into_slices(len(points), quantity.points_per_block):
        crossings = quantity.find_crossings(points[part], index)
        values = [axis.to_reported(crossings.select_direction(falling=f)) for f in (False, True)]
        observed = quantity.is_symmetric | ((axis.low <= crossings.u) & (crossings.u <= axis.high))
        factors = quantity.compute_draw_weights(points[part], crossings)
        parts.append([*values, crossings.direction, observed & (crossings.direction < 0), factors])
    rising, falling, direction, supported, factors = map(np.concatenate, zip(*parts, strict=True))
    if 0 < (retained := float(np.average(factors, weights=weights))) < 1:
        weights = factors if weights is None else weights * factors
    return CrossingDraws(
        rising, falling, direction, supported, weights, quantity, (1 - retained) * (retained > 0)
    )


def pool_crossings(draws: Sequence[CrossingDraws], model_weights: np.ndarray) -> CrossingDraws:
    if len(draws) == 1:
        return draws[0]
    arrays = ((own.rising, own.falling, own.direction, own.supports_falling) for own in draws)
    rising, falling, direction, supported = map(np.concatenate, zip(*arrays, strict=True))
    strictest = max(
        (own.quantity for own in draws), key=lambda q: (q.must_rise, not q.axis.logarithmic)
    )
    within = (np.ones(len(own.rising)) if own.weights is None else own.weights for own in draws)
    weights = np.concatenate(
        [share * w / w.sum() for share, w in zip(model_weights, within, strict=True)]
    )
    discounted = float(model_weights @ [own.discounted for own in draws] / model_weights.sum())
    return CrossingDraws(rising, falling, direction, supported, weights, strictest, discounted)


def _summarise_sample(
    sample: OrientedSample, level: float, opposite_note: str
) -> dict[str, object]:
    (values, weights), tail = sample.select_consistent(), (1 - level) / 2
    median, lower, upper, *central = compute_quantiles(
        values, [0.5, tail, 1 - tail, *CENTRAL_LEVELS], weights
    )
    lower, upper = sample.widen_limits(lower, upper, tail)
    unreachable, opposite = (
        np.average(mask, weights=sample.weights) for mask in (sample.unreachable, sample.opposite)
    )
    exists = unreachable < (1 - opposite) / 2
    notes = [
        opposite_note.format(f"{100 * opposite:.3g}% of the posterior") * bool(opposite),
        f"unreachable in {100 * unreachable:.3g}% of the posterior" * bool(unreachable),
    ]
    bounded = exists and opposite < tail
    return {
        "estimate": median if exists else np.nan,
        "se": float(compute_robust_sd(*central)) if bounded else np.nan,
        "lower": lower,
        "upper": upper,
        "interval": format_interval(level, "equal-tailed"),
        "unreachable": unreachable,
        "note": join_notes(*notes),
    }


@ignore_float_errors()
def summarise_crossings(draws: CrossingDraws, level: float) -> dict[str, object]:
    direction = draws.choose_direction()
    note = OPPOSITE_NOTES[direction].replace("{noun}", draws.quantity.noun)
    row = _summarise_sample(draws.orient(direction), level, note)
    flat = f"{draws.discounted:.0%} of the posterior is discounted as flatter than linear in dose"
    return row | {
        "note": join_notes(str(row["note"]), flat * (draws.discounted >= MIN_NOTED_DISCOUNT))
    }


@ignore_float_errors()
def divide_crossings(numerator: CrossingDraws, denominator: CrossingDraws) -> OrientedSample:
    """The ratio within each draw."""
    a, b = (draws.orient(draws.choose_direction()) for draws in (numerator, denominator))
    opposite = a.opposite | b.opposite
    unreachable = (a.unreachable | b.unreachable) & ~opposite
    return OrientedSample(a.values / b.values, opposite, unreachable, a.weights)


@ignore_float_errors()
def summarise_crossing_ratio(sample: OrientedSample, level: float) -> dict[str, object]:
    return _summarise_sample(sample, level, "a slope has the other sign in {}")
