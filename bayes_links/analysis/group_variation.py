"""How much litters differ: their effects, and their share of the variance."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.reference_grid import build_reference_grid
from bayes_links.design.rows import Rows
from bayes_links.design.table import TableLike
from bayes_links.display import join_columns
from bayes_links.errors import FormulaError, check_choice
from bayes_links.estimator import Estimator, ExplicitQuantity
from bayes_links.likelihood.effects.population import compute_variance_share
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.measurements import NormalResponse
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.progress import progress
from bayes_links.specification.regression import require_response

SIMULATED_GROUPS = 5_000
"""As in Goldstein, Browne and Rasbash (2002)."""
TOLERANCE_LOGITS = np.linspace(-33, 33, 89)
"""The nodes of a trapezoid rule for a link's variance, out to probabilities of about 1e-14."""


def tabulate_group_effects(estimator: Estimator, level: float) -> pd.DataFrame:
    integrator = estimator.specification.likelihood.require_integrator()
    design, partition = integrator.response.design, integrator.partition
    terms = integrator.effects.inner.labels
    # Groups with the same data have the same summary, but not the same draws.
    cell = np.arange(len(partition.cell)) if estimator.keeps_draws else partition.cell
    examples = np.unique(cell, return_index=True)[1]

    def summarise_block(part: slice) -> pd.DataFrame:
        conditional, get_effects = estimator.condition_on_groups(examples[part])
        quantity = ExplicitQuantity(
            lambda x, _: get_effects(x).reshape(*x.shape[:-1], -1),
            1,
            delta_label="around the conditional mode",
        )
        return conditional.summarise_quantity(quantity, level)

    parts = split_into_slices(len(examples), int(np.clip(2**17 // len(estimator.points), 32, 256)))
    table = pd.concat(map(summarise_block, progress(parts, "Litter effects")))
    table = table.iloc[(len(terms) * cell[:, None] + np.arange(len(terms))).ravel()]
    table.insert(0, "term", np.tile(terms, len(partition.cell)))
    return table.set_axis(partition.labels.repeat(len(terms)).rename(design.groups[0].name))


def tabulate_variance_partition(
    estimator: Estimator, at: TableLike | None, level: float, method: str, seed: int
) -> pd.DataFrame:
    check_choice("method", method, ["quadrature", "simulation"])
    response = require_response(estimator.specification, CountResponse, "vpc()")
    effects, curve = estimator.specification.likelihood.require_integrator().effects, response.curve
    grid = build_reference_grid(response.design, None, at)
    rows, z = (
        response.design.rows(grid),
        np.random.default_rng(seed).standard_normal(SIMULATED_GROUPS),
    )

    def compute_share(points: np.ndarray, rows: Rows) -> np.ndarray:
        if method == "quadrature":
            return compute_variance_share(curve, effects, points, rows)
        state, (eta,) = response.compute_predictors(points, rows)
        eta = eta + effects.compute_sd(state, rows) * z[:, None, None]
        risk = np.exp(curve.compute_tails(state, rows, eta)[0])
        between, within = risk.var(axis=0), (risk * (1 - risk)).mean(axis=0)
        return between / np.maximum(between + within, 1e-300)

    quantity = _build_share(compute_share, rows, 500 if method == "quadrature" else 16)
    table = estimator.summarise_quantity(quantity, level).assign(method=method)
    return join_columns(grid.reset_index(drop=True), table.reset_index(drop=True))


def tabulate_latent_correlation(
    estimator: Estimator, at: TableLike | None, level: float
) -> pd.DataFrame:
    """The groups' variance over the total, to which the link adds that of its own distribution."""
    integrator = estimator.specification.likelihood.require_integrator()
    design, curve, effects = (
        integrator.response.design,
        integrator.response.curve,
        integrator.effects,
    )
    response = integrator.response
    grid, p = build_reference_grid(design, None, at), expit(TOLERANCE_LOGITS)
    varies, weights = bool(design.terms.slopes) or at is not None, p * (1 - p) / np.sum(p * (1 - p))

    @ignore_float_errors()
    def compute_variance_terms(points: np.ndarray) -> np.ndarray:
        tolerances = curve.link.quantile(p, **curve.decode(points).shapes)
        return weights * (tolerances - (tolerances @ weights)[..., None]) ** 2

    def compute_share(points: np.ndarray, rows: Rows) -> np.ndarray:
        between = effects.compute_sd(curve.decode(points), rows) ** 2 + np.zeros(len(rows))
        if isinstance(response, NormalResponse):
            return between / (between + response.compute_sd(curve.decode(points), rows) ** 2)
        return between / (between + compute_variance_terms(points).sum(axis=-1, keepdims=True))

    terms = (
        np.zeros(1)
        if response.is_gaussian
        else compute_variance_terms(np.median(estimator.points, axis=0))
    )
    if not response.is_gaussian and not terms[[0, -1]].max() < 1e-4 * terms.sum():
        raise FormulaError(
            f"The {curve.link} link's tolerances have no finite variance, so there is no latent "
            "correlation. Use vpc(), which works on the probability scale."
        )
    quantity = _build_share(compute_share, design.rows(grid if varies else grid[:1]), 500)
    table = estimator.summarise_quantity(quantity, level).reset_index(drop=True)
    return join_columns(grid.reset_index(drop=True), table) if varies else table


def _build_share(
    compute_share: Callable[[np.ndarray, Rows], np.ndarray], rows: Rows, points_per_block: int
) -> ExplicitQuantity:
    def evaluate(points: np.ndarray, items: slice) -> np.ndarray:
        flat = points.reshape(-1, points.shape[-1])
        parts = split_into_slices(len(flat), points_per_block)
        shares = np.concatenate([compute_share(flat[part], rows[items]) for part in parts])
        return shares.reshape(*points.shape[:-1], -1)

    return ExplicitQuantity(evaluate, len(rows), "proportion")
