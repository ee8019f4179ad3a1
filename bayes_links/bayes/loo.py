"""Leave-one-out cross-validation: ArviZ's PSIS once per cell, and refits where it fails."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from xarray import DataArray

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.log_posterior import needs_nuts
from bayes_links.bayes.refit import compute_refitted_scores, find_support_limiting_units
from bayes_links.design.groups import Grouping
from bayes_links.errors import DataError, escape_control_characters, format_list
from bayes_links.likelihood.effects.row_partition import partition_by_row
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.numerics.blocks import map_in_threads, split_into_slices
from bayes_links.priors.joint import Priors

MAX_UNITS = 50_000_000
"""The result holds several arrays of this length."""
REFIT_K = 0.5
"""Lower than ArviZ's warning level: a k just under 0.7 can leave a score wrong by 0.3."""
MAX_SMOOTHED, MAX_UNSMOOTHED_SPAN = 500, 1.5
"""With more cells than the first, a cell whose log weights span less than the second is not
smoothed. That would change nothing, and take most of the time."""
MIN_SPAN = 1e-9
"""Log weights that span less are constant, up to rounding."""
MAX_UNCHECKED_SPAN = 0.5
"""If ArviZ fits no tail to log weights that span more, their score is unreliable."""


@dataclass(kw_only=True, repr=False)
class LOO(ELPDDataLOO):
    """ArviZ's result. `pareto_k` is that of importance sampling, for `refitted` units too, and
    NaN where it was not estimated. `unreliable` marks the units that need a refit but had none."""

    left_out: str
    refitted: DataArray
    unreliable: DataArray

    def _header(self) -> str:
        exact = f"{int(self.refitted.sum())} refitted exactly"
        return f"{super()._header()}\nLeft out: {self.left_out} at a time; {exact}."

    def _footer(self) -> str:
        refitted, unreliable = self.refitted.values, self.unreliable.values
        accepted, estimated = ~refitted & ~unreliable, ~np.isnan(self.pareto_k.values)
        categories = {
            f"good (k <= {self.good_k:.2f})": accepted & estimated,
            "k not estimated (nearly uniform weights)": accepted & ~estimated,
            "refitted": refitted,
            "unreliable (use refit=True)": unreliable,
        }
        lines = ["", "------", "", "Units by Pareto k diagnostic:"]
        for label, mask in categories.items():
            if mask.any():
                lines.append(f"{label:<41}{mask.sum():>8} {mask.mean():>7.1%}")
        if refitted.any():
            labels = self.refitted.indexes[self.refitted.dims[0]][refitted]
            lines.append(f"Refitted: {escape_control_characters(format_list(labels, 10))}")
        return "\n".join(lines)


def select_units(likelihood: Likelihood, by: object) -> tuple[Likelihood, bytes]:
    """The likelihood with the partition that `by` names, and a key that tells that from others. A
    model with groups accepts its own, by name or as a `Grouping`, and "row"."""
    design = likelihood.response.design
    own = design.groups[0] if design.groups else None
    if isinstance(by, Grouping) and len(by.member) == len(design.data):
        if not own:
            merged = likelihood.partition.merge_units(by)
            return replace(likelihood, merged_partition=merged), by.member.tobytes()
        if np.array_equal(by.member, own.member):
            return likelihood, b""
    elif by is None or (isinstance(by, str) and by == (own.name if own else "row")):
        return likelihood, b""
    elif isinstance(by, str) and by == "row":
        return partition_by_row(likelihood), b"row"
    raise DataError(
        f"loo() cannot leave out units by={by.name if isinstance(by, Grouping) else by!r}. "
        "Omit by=, or pass by='row'. To score a model without a group term by litter, pass it to "
        "compare() with a model that has (1 | litter)."
    )


def compute_loo(posterior: PosteriorEstimator, priors: Priors, *, refit: bool) -> LOO:
    likelihood, points = priors.likelihood, posterior.points
    units = likelihood.partition
    if units.multiplicity.sum() > MAX_UNITS:
        raise DataError(
            f"LOO is limited to {MAX_UNITS:,} units, and these weights give more. Write the "
            "counts as `events | trials(n)`, which leaves out a row at a time."
        )
    if len(points) < 100:
        raise DataError(f"LOO needs at least 100 draws, not {len(points)}. Fit with more.")
    present = np.flatnonzero(units.multiplicity)
    efficiency = min(posterior.diagnostics["ess_bulk"].mean() / len(points), 1.0)
    elpd, pareto_k, within = np.zeros((3, len(units.multiplicity)))
    uniform, pareto_k[present] = np.ones(len(elpd), dtype=bool), np.nan

    # A rejected proposal repeats a draw, whose likelihood is computed once.
    is_new = np.r_[True, (points[1:] != points[:-1]).any(axis=1)]
    distinct_points, draw_index = points[is_new], np.cumsum(is_new) - 1
    varying = present
    if len(present) > MAX_SMOOTHED:
        shares = np.bincount(draw_index) / len(points)
        span, within[present], elpd[present] = _score_unsmoothed(
            likelihood, distinct_points, shares, present
        )
        varying = present[~(span < MAX_UNSMOOTHED_SPAN)]

    def score(part: slice) -> None:
        log_lik = likelihood.compute_pointwise_loglik(distinct_points, cells := varying[part])
        log_lik = log_lik.T.take(draw_index, axis=1).T
        weights, pareto_k[cells], uniform[cells] = compute_importance_weights(
            log_lik, efficiency, len(present)
        )
        chances = np.exp(log_lik - (top := log_lik.max(axis=0)))
        with ignore_float_errors():
            elpd[cells] = top + np.log(np.average(chances, 0, weights))
        within[cells] = top + np.log(chances.mean(axis=0))

    # A grid's cost hardly depends on the number of cells.
    part_size = (
        256
        if len(present) >= 1000 or (likelihood.integrator and likelihood.integrator.grid)
        else 64
    )
    list(map_in_threads(score, split_into_slices(len(varying), part_size)))
    good_k = min(1 - 1 / np.log10(len(points)), 0.7)
    exact = np.zeros(len(elpd), dtype=bool)
    if refit:
        rng, proposal = np.random.default_rng([posterior.seed, 1]), posterior.draws.proposal
        exact = ~uniform & ~(pareto_k <= (good_k if needs_nuts(priors, proposal) else REFIT_K))
        exact |= find_support_limiting_units(priors, proposal, rng)
        elpd[exact] = compute_refitted_scores(priors, proposal, np.flatnonzero(exact), rng)

    unreliable = ~exact & ~uniform & ~(pareto_k <= good_k)
    cell = units.cell[units.expansion]
    template = DataArray(np.empty(len(cell)), {units.dim: units.index}, [units.dim])

    def by_unit(values: np.ndarray) -> DataArray:
        return template.copy(deep=False, data=values[cell])

    elpd_i, p_loo_i, unit_pareto_k = by_unit(elpd), by_unit(within - elpd), by_unit(pareto_k)
    total, se, p, _ = array_stats.loo_summary(elpd_i.values, p_loo_i.values)
    return LOO(
        elpd=float(total),
        se=float(se),
        p=float(p),
        n_samples=len(points),
        n_data_points=len(cell),
        scale="log",
        warning=bool(unreliable.any()),
        good_k=good_k,
        elpd_i=elpd_i,
        p_loo_i=p_loo_i,
        pareto_k=unit_pareto_k,
        influence_pareto_k=unit_pareto_k,
        left_out=units.description,
        refitted=by_unit(exact),
        unreliable=by_unit(unreliable),
    )


def _score_unsmoothed(
    likelihood: Likelihood, points: np.ndarray, shares: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """For each cell, the span of its log-likelihood, and the logs of the arithmetic and the
    harmonic mean of its likelihood. The last two are valid only if the span is small."""
    first = likelihood.compute_pointwise_loglik(points[:1], cells)[0]
    blocks = np.array_split(np.arange(len(points)), max(len(points) // 256, 1))

    @ignore_float_errors()
    def summarise_tile(tile: tuple[np.ndarray, slice]) -> np.ndarray:
        block, part = tile
        logs = likelihood.compute_pointwise_loglik(points[block], cells[part]) - first[part]
        ratios = np.exp(logs)
        return np.array(
            [
                logs.min(axis=0),
                logs.max(axis=0),
                shares[block] @ ratios,
                shares[block] @ (1 / ratios),
            ]
        )

    tiles = product(blocks, split_into_slices(len(cells), 4096))
    found = np.hstack(list(map_in_threads(summarise_tile, tiles))).reshape(4, len(blocks), -1)
    with ignore_float_errors():
        span = found[1].max(axis=0) - found[0].min(axis=0)
        return np.array(
            [span, first + np.log(found[2].sum(axis=0)), first - np.log(found[3].sum(axis=0))]
        )


def compute_importance_weights(
    log_lik: np.ndarray, efficiency: float, cells: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: the normalised weights, the Pareto k (NaN if not estimated), and whether
    the weights are uniform enough to need no k. `cells` counts the columns of all blocks."""
    lowest, pareto_k = log_lik.min(axis=0), np.full(log_lik.shape[1], np.nan)
    with ignore_float_errors():
        span, weights = log_lik.max(axis=0) - lowest, np.exp(lowest - log_lik)
        # ArviZ warns about a constant or non-finite column.
        skipped = span < (MAX_UNSMOOTHED_SPAN if cells > MAX_SMOOTHED else MIN_SPAN)
        if (varying := np.flatnonzero(~skipped & np.isfinite(span))).size:
            logs, pareto_k[varying] = array_stats.psislw(log_lik[:, varying].T, r_eff=efficiency)
            weights[:, varying] = np.exp(logs.T)
        uniform = skipped | (np.isnan(pareto_k) & (span <= MAX_UNCHECKED_SPAN))
        return np.divide(weights, weights.sum(axis=0), out=weights), pareto_k, uniform
