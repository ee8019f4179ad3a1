"""How much each row, or each litter, decides a maximum likelihood fit."""

import numpy as np
import pandas as pd

from bayes_links.analysis.dose_quantity import DoseQuantity
from bayes_links.analysis.influence import expand_to_units, label_dose
from bayes_links.analysis.mle_summary import describe_status
from bayes_links.analysis.residuals import compute_residuals
from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import DataError
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.links.base import Pair
from bayes_links.mle.estimate import Estimate, invert_information
from bayes_links.mle.estimator import MLEstimator
from bayes_links.mle.refits import build_fixed_values, refit
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.differences import compute_jacobian
from bayes_links.numerics.optimiser import compute_observed_information
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import Role
from bayes_links.progress import progress

MAX_REFIT_WORK = 2_000_000
"""Every case is refitted while cases times link evaluations stay below this."""
SCREENED_REFITS = 12
"""Otherwise this many are, by Cook's distance, and the rest take one Newton step."""
MAX_PROFILED_CASES = 30
"""A BMDL takes a profile for each case."""


@ignore_float_errors()
def tabulate_mle_influence(mle: MLEstimator, dose: DoseQuantity | None) -> pd.DataFrame:
    mle.require_likelihood()
    fit, likelihood, layout = mle.estimate, mle.estimate.likelihood, mle.estimate.likelihood.layout
    if fit.status == "separated":
        raise DataError(f"Influence needs finite estimates. {describe_status(mle)}")
    multiplicity = likelihood.partition.multiplicity
    cells = np.arange(len(multiplicity))
    scores, leverage = _compute_scores(fit, cells), _compute_leverage(fit, cells)
    observed = compute_observed_information(
        fit.objective, mle.points, np.zeros(1, dtype=int), layout.domain
    )
    covariance = invert_information(zero_nonfinite(observed[0]), fit.point, fit.fixed_mask)[0]
    remaining = 1 - leverage / (2 if isinstance(likelihood.response, BivariateResponse) else 1)
    distance = fit.compute_variance(scores) / remaining**2 / len(fit.point)
    table = pd.DataFrame({"cooks_distance": distance, "leverage": leverage})
    if isinstance(response := likelihood.response, CountResponse | MeasurementResponse):
        by_cell = np.zeros(len(cells))
        by_cell[likelihood.partition.cell] = (
            _compute_group_residuals(mle)
            if likelihood.integrator
            else compute_residuals(response, mle, "pearson")
        )
        table["std_residual"] = by_cell / np.sqrt(1 - leverage)
    table["local_influence"] = _compute_local_influence(covariance, scores, multiplicity)
    steps = zero_nonfinite(-scores @ covariance / remaining[:, None])
    deleted, exact = (
        np.clip(fit.point + np.clip(steps, -1, 1), *layout.bounds),
        np.flatnonzero(multiplicity),
    )
    if len(exact) * likelihood.cost > MAX_REFIT_WORK:
        exact = exact[np.argsort(-distance[exact])[:SCREENED_REFITS]]
    counts, others = (
        np.stack([likelihood.compute_counts_without(cell) for cell in exact]),
        fit.maxima.points[1:3],
    )
    starts = np.hstack([deleted[exact, None], np.broadcast_to(others, (len(exact), *others.shape))])
    refits = refit(likelihood, starts, counts)
    deleted[exact] = refits.points
    for name, values in zip(layout.names, response.to_reported_scale(deleted).T, strict=True):
        table[f"deleted[{name}]"] = values
    if layout.select_names(Role.SHAPE, Role.POWER):
        measures = _measure_shape_influence(fit, deleted, exact, counts, refits.values)
        table["likelihood_displacement"], table["partial_influence"] = measures
        table["likelihood_difference"] = _compute_likelihood_difference(
            fit, exact, counts, refits.values
        )
    if dose:
        points = np.r_[mle.points, deleted]
        parts = split_into_slices(len(points), dose.points_per_block)
        doses = dose.axis.to_reported(
            np.concatenate([dose.find_crossings(points[p], 0).u for p in parts])
        )
        table[f"shift[{label_dose(dose)}]"] = doses[1:] - doses[0]
        if dose.rising_only:
            table["shift[BMDL]"] = _compute_limit_shifts(mle, dose, exact, doses)
    return expand_to_units(mle, table.assign(exact=np.isin(cells, exact)))


def _measure_shape_influence(
    fit: Estimate,
    deleted: np.ndarray,
    exact: np.ndarray,
    counts: np.ndarray,
    deleted_loglik: np.ndarray,
) -> Pair:
    """Each cell's likelihood displacement of the shapes and powers, and its share of the deviance
    that they remove. `counts` and `deleted_loglik` are those of the `exact` refits."""
    likelihood, best = fit.likelihood, fit.maxima.values[0]
    shapes = {
        j: p for j, p in likelihood.layout.indexed.items() if p.role in (Role.SHAPE, Role.POWER)
    }
    at_deleted = build_fixed_values(likelihood, {j: deleted[exact, j] for j in shapes})
    displaced = refit(likelihood, deleted[exact, None], fit.counts[None], at_deleted).values
    moves = (deleted - fit.point)[:, indices := list(shapes)]
    displacement = np.vecdot(
        moves @ np.linalg.pinv(fit.covariance[np.ix_(indices, indices)]), moves
    )
    displacement[exact] = np.maximum(2 * (best - displaced), 0.0)
    at_null = build_fixed_values(
        likelihood, {j: p.scale.forward(np, p.null) for j, p in shapes.items()}
    )
    null = refit(likelihood, fit.point[None], fit.counts[None], at_null)
    # To first order a case's share of the drop in deviance is the change in its own term.
    own, nested = likelihood.compute_pointwise_loglik(
        np.r_[fit.point[None], null.points], np.arange(len(deleted))
    )
    share, gains = (
        2 * zero_nonfinite(own - nested),
        deleted_loglik - refit(likelihood, null.points, counts, at_null).values,
    )
    share[exact] = 2 * (best - null.values[0] - gains)
    return displacement, share


def _compute_likelihood_difference(
    fit: Estimate, exact: np.ndarray, counts: np.ndarray, deleted_loglik: np.ndarray
) -> np.ndarray:
    """Twice the maximum with each cell's unit, less twice that without it. To first order that
    is twice the unit's own term. `counts` and `deleted_loglik` are those of the `exact` refits."""
    likelihood, point = fit.likelihood, fit.point[None]
    differences = likelihood.compute_pointwise_loglik(
        point, np.arange(len(likelihood.partition.multiplicity))
    )[0]
    if likelihood.binomial:  # Its maxima lack the constant, which the unit's own term includes.
        differences[exact] += [likelihood.compute_loglik(point, own).item() for own in counts]
    else:
        differences[exact] = fit.maxima.values[0]
    differences[exact] -= deleted_loglik
    return 2 * differences


def _compute_group_residuals(mle: MLEstimator) -> np.ndarray:
    """Each litter's total, scaled by the mean and variance of 2,000 replicates of it."""
    likelihood, rng = mle.estimate.likelihood, np.random.default_rng(0)
    points, moments = np.tile(mle.estimate.point, (100, 1)), 0.0
    for _ in range(20):
        totals = likelihood.response.sum_by_unit(likelihood.simulate(points, rng)).astype(float)
        moments = moments + np.array([totals.mean(axis=0), (totals**2).mean(axis=0)]) / 20
    mean, square = np.asarray(moments)
    with ignore_float_errors():
        return zero_nonfinite(
            (likelihood.response.sum_by_unit(likelihood.response.outcomes) - mean)
            / np.sqrt(square - mean**2)
        )


def _compute_scores(fit: Estimate, cells: np.ndarray) -> np.ndarray:
    def terms(points: np.ndarray) -> np.ndarray:
        flat = np.clip(points.reshape(-1, len(fit.point)), *fit.likelihood.layout.domain)
        return fit.likelihood.compute_pointwise_loglik(flat, cells).reshape(*points.shape[:-1], -1)

    return zero_nonfinite(compute_jacobian(terms, fit.point))


def _compute_root(covariance: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(np.maximum(variances, 0.0))


def _compute_leverage(fit: Estimate, cells: np.ndarray) -> np.ndarray:
    """A unit's share of the information, expected where the fit's errors are and else observed."""
    likelihood = fit.likelihood
    if not likelihood.integrator and isinstance(likelihood.response, Binomial | BivariateResponse):
        return likelihood.response.compute_leverage(fit.point, fit.covariance)
    offsets = 0.01 * _compute_root(fit.covariance).T
    points = np.clip(
        fit.point + np.r_[offsets[:1] * 0, offsets, -offsets], *likelihood.layout.domain
    )
    terms = likelihood.compute_pointwise_loglik(points, cells)
    with ignore_float_errors():  # A row of weight 0 may be impossible.
        return zero_nonfinite((terms[0] - terms[1:]).sum(axis=0) / 0.01**2)


def _compute_local_influence(
    covariance: np.ndarray, scores: np.ndarray, multiplicity: np.ndarray
) -> np.ndarray:
    """Cook's (1986) direction of greatest curvature under case weights, as absolute values."""
    whitened = scores @ _compute_root(covariance)
    direction = np.abs(whitened @ np.linalg.eigh((whitened.T * multiplicity) @ whitened)[1][:, -1])
    return direction / max(np.sqrt(multiplicity @ direction**2), 1e-300)


def _compute_limit_shifts(
    mle: MLEstimator, dose: DoseQuantity, exact: np.ndarray, doses: np.ndarray
) -> np.ndarray:
    """By a new profile for the cases that move the BMD most, and in proportion for the others."""
    limit = mle.summarise_quantity(dose, 0.9)["lower"].item()
    shifts = limit * (doses[1:] / doses[0] - 1)
    cells = exact[np.argsort(-np.abs(shifts[exact]))[:MAX_PROFILED_CASES]]
    refits = progress(mle.drop_units(cells), "Profiling", len(cells))
    shifts[cells] = [own.summarise_quantity(dose, 0.9)["lower"].item() - limit for own in refits]
    return shifts
