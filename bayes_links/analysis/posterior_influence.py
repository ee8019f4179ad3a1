"""How much each row, or each litter, decides a posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import pandas as pd

from bayes_links.analysis.dose_quantity import DoseQuantity
from bayes_links.analysis.influence import expand_to_units, label_dose
from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.implicit import draw_crossings
from bayes_links.bayes.loo import LOO, compute_importance_weights
from bayes_links.estimator import Function
from bayes_links.numerics.blocks import map_in_threads, split_into_slices
from bayes_links.progress import progress


@dataclass(frozen=True)
class TrackedQuantiles:
    """Quantiles of a dose, by their labels."""

    levels: dict[str, float]
    draw: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | bool]]
    """From points to their doses, and to whether each counts."""

    @classmethod
    def from_dose(cls, posterior: PosteriorEstimator, dose: DoseQuantity) -> Self:
        direction = draw_crossings(dose, 0, posterior.points).choose_direction()

        def draw(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sample = draw_crossings(dose, 0, points).orient(direction)
            return sample.values, ~sample.opposite

        return cls({label_dose(dose): 0.5} | ({"BMDL": 0.05} if dose.rising_only else {}), draw)


@ignore_float_errors()
def tabulate_posterior_influence(
    posterior: PosteriorEstimator,
    loo: LOO,
    dose: TrackedQuantiles | None,
    max_pareto_k: float = np.inf,
) -> pd.DataFrame:
    """A parameter's shift is that of its mean, in posterior SDs. The units that `loo` refitted
    are refitted, as are any above `max_pareto_k`."""
    likelihood, partition = (
        posterior.specification.likelihood,
        posterior.specification.likelihood.partition,
    )
    values = likelihood.response.to_reported_scale(posterior.points)
    mean, sd, levels = values.mean(axis=0), values.std(axis=0), dose.levels if dose else {}

    def build_summariser(points: np.ndarray) -> Function:
        """From rows of weights on these points, to the means and the dose's quantiles."""
        standardised = (likelihood.response.to_reported_scale(points) - mean) / sd
        if dose is None:
            return lambda weights: weights @ standardised
        doses, is_counted = dose.draw(points)
        order = np.argsort(doses)

        def summarise(weights: np.ndarray) -> np.ndarray:
            cdf = np.cumsum((weights * is_counted)[:, order], axis=1)
            cdf /= cdf[:, -1:]
            quantiles = [doses[order][(cdf >= p).argmax(axis=1)] for p in levels.values()]
            return np.column_stack([weights @ standardised, *quantiles])

        return summarise

    summarise, size = build_summariser(posterior.points), len(partition.multiplicity)
    baseline = summarise(np.full((1, len(values)), 1 / len(values)))
    shifts, divergence, by_cell = (
        np.zeros((size, baseline.size)),
        np.zeros(size),
        np.zeros((3, size)),
    )
    by_cell[:, partition.cell[partition.expansion]] = (
        loo.influence_pareto_k,
        loo.elpd_i,
        loo.refitted,
    )
    (pareto_k, elpd, refitted), present = by_cell, np.flatnonzero(partition.multiplicity)

    def fill_shifts(part: slice) -> None:
        log_lik = likelihood.compute_pointwise_loglik(posterior.points, cells := present[part])
        with ignore_float_errors():
            divergence[cells] = log_lik.mean(axis=0) - elpd[cells]
            weights = compute_importance_weights(log_lik, 1.0, len(present))[0]
            shifts[cells] = summarise(weights.T) - baseline

    list(map_in_threads(fill_shifts, split_into_slices(len(present), 64)))
    cells = np.flatnonzero(exact := (refitted > 0) | (pareto_k > max_pareto_k))
    for cell, own in zip(progress(cells, "Refitting"), posterior.drop_units(cells), strict=True):
        shifts[cell] = build_summariser(own.points)(cast(np.ndarray, own.weights)[None]) - baseline
    table = pd.DataFrame(
        shifts, columns=[f"shift[{name}]" for name in (*likelihood.layout.names, *levels)]
    )
    measures = pd.DataFrame({"kl_divergence": np.maximum(divergence, 0.0), "pareto_k": pareto_k})
    return expand_to_units(posterior, measures.join(table).assign(exact=exact))
