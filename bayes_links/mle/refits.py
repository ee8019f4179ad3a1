"""Many refits of one likelihood at once: to replicates, without cases, or at fixed values."""

from itertools import product

import numpy as np

from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.starts import shrink_to_feasible
from bayes_links.mle.search import configure_optimiser
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.optimiser import Maxima, Scoring
from bayes_links.progress import progress


def build_fixed_values(likelihood: Likelihood, values: dict[int, np.ndarray | float]) -> np.ndarray:
    """(problem, coordinate), holding NaN for the coordinates that stay free."""
    fixed_values = np.full(
        (np.broadcast(0, *values.values()).size, len(likelihood.layout.names)), np.nan
    )
    for j, value in values.items():
        fixed_values[:, j] = value
    return fixed_values


def refit(
    likelihood: Likelihood,
    starts: np.ndarray,
    counts: np.ndarray,
    fixed_values: np.ndarray | None = None,
) -> Maxima:
    """For each problem, the best maximum reached from any of the starts.

    `counts` has a leading axis of problems, as `fixed_values` has; either may hold a single one for
    all. `starts` are shared, unless they too have that axis. A parameter confined to a grid is
    tried at each of its values.
    """
    size, starts = len(likelihood.layout.names), starts if starts.ndim == 3 else starts[None]
    fixed_values = np.full((1, size), np.nan) if fixed_values is None else fixed_values
    gridded = {
        j: parameter.grid
        for j, parameter in likelihood.layout.indexed.items()
        if parameter.grid and np.isnan(fixed_values[0, j])
    }
    grid = build_fixed_values(
        likelihood, dict(zip(gridded, np.array(list(product(*gridded.values()))).T, strict=True))
    )
    problems, start_count = max(len(counts), len(fixed_values)), starts.shape[1] * len(grid)

    def solve(chosen: np.ndarray) -> Maxima:
        problem = np.repeat(chosen, start_count)
        fixed = np.fmax(
            fixed_values[problem % len(fixed_values)],
            np.tile(grid, (len(chosen) * starts.shape[1], 1)),
        )
        lower, upper = (
            np.where(np.isnan(fixed), bound, fixed) for bound in likelihood.layout.bounds
        )
        points = np.clip(
            np.repeat(starts[chosen % len(starts)].reshape(-1, size), len(grid), axis=0),
            lower,
            upper,
        )
        points, active_indices = shrink_to_feasible(likelihood, points), np.arange(len(problem))

        def objective(x: np.ndarray, batch_indices: np.ndarray) -> Scoring:
            return likelihood.compute_score(
                x, counts[problem[active_indices[batch_indices]]] if len(counts) > 1 else counts[0]
            )

        optimise, offset = (
            configure_optimiser(likelihood, objective),
            start_count * np.arange(len(chosen)),
        )
        if starts.shape[1] > 1 and not gridded:
            # After a few steps, drop the starts that are far below the best or coincide with it.
            rough = optimise(points, lower, upper, steps=2)
            leader = np.repeat(
                rough.values.reshape(-1, start_count).argmax(axis=1) + offset, start_count
            )
            apart = np.abs(rough.points - rough.points[leader]).max(axis=1) > 0.5
            active_indices = np.flatnonzero(
                (leader == active_indices) | (apart & (rough.values > rough.values[leader] - 1))
            )
            points = rough.points
        tolerance = 1e-8 if likelihood.depth == 1 else 1e-6
        found = optimise(
            points[active_indices],
            lower[active_indices],
            upper[active_indices],
            steps=60,
            tolerance=tolerance,
        )
        values = np.full(len(problem), -np.inf)
        values[active_indices] = np.maximum(found.values, -1e300)
        return found[
            np.searchsorted(active_indices, values.reshape(-1, start_count).argmax(axis=1) + offset)
        ]

    parts = split_into_slices(
        problems, min(2**20 // (start_count * likelihood.cost), 4096 // start_count)
    )
    first, *others = (solve(np.arange(problems)[part]) for part in progress(parts, "Refitting"))
    return sum(others, first)


def build_spread_starts(likelihood: Likelihood, point: np.ndarray) -> np.ndarray:
    """The point, and the point with each power or shape at either side of its range."""
    starts = [point]
    for j, parameter in likelihood.layout.indexed.items():
        if parameter.start is None and not parameter.grid:
            lower, upper = np.clip(
                parameter.centre + parameter.prior_sd * np.array([-2, 1.3]), *parameter.bounds
            )
            starts += [
                np.where(np.arange(len(point)) == j, value, point) for value in (lower, upper)
            ]
    return np.array(starts)
