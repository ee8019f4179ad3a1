"""Simulated studies with litters: their information, and their refits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_links.design.groups import Grouping
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.mle.refits import build_spread_starts, refit
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.optimiser import Scoring, compute_observed_information
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.parameters import Role
from bayes_links.progress import progress

MAX_BATCH_CELLS = 150
"""Studies are refitted together while their distinct litters, each evaluated for all, stay few."""
INFORMATION_UNITS = 100_000
"""Simulated litters, which give the expected information to about 1%."""


def stack_studies(likelihood: Likelihood, outcomes: np.ndarray) -> tuple[Likelihood, np.ndarray]:
    """One likelihood that has the cells of all these studies, and each study's counts of them."""
    response, count = likelihood.response, len(outcomes)
    design, rows = response.design, response.partition.expansion
    source, study = np.tile(rows, count), np.arange(count).repeat(len(rows))
    groups = tuple(
        Grouping(
            g.name, pd.RangeIndex(count * len(g.labels)), g.member[source] + study * len(g.labels)
        )
        for g in design.groups
    )
    stacked = replace(design.take_rows(source), groups=groups)
    stacked = replace(
        stacked,
        response=replace(
            stacked.response, values=1.0 * outcomes.ravel(), weights=np.ones(len(source))
        ),
    )
    integrator = likelihood.integrator.with_design(stacked) if likelihood.integrator else None
    combined = Likelihood(
        integrator.response if integrator else response.with_design(stacked), integrator
    )
    cells = combined.partition.cell.reshape(count, -1)
    return combined, np.array(
        [np.bincount(own, minlength=cells.max() + 1) for own in cells], dtype=float
    )


def estimate_information(likelihood: Likelihood, point: np.ndarray) -> np.ndarray:
    """The expected information, as the variance of the score in simulated studies."""
    count = INFORMATION_UNITS // len(likelihood.partition.expansion) + 1
    outcomes = likelihood.simulate(np.tile(point, (count, 1)), np.random.default_rng(0))
    combined, counts = stack_studies(likelihood, outcomes)
    return combined.compute_score(point[None], counts.mean(axis=0))[2][0]


def refit_studies(
    likelihood: Likelihood, point: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each study's estimate and observed information."""
    starts, results = build_spread_starts(likelihood, point), []
    for j, parameter in likelihood.layout.indexed.items():
        if parameter.role is Role.VARIANCE:  # The score of an SD is 0 at 0, whatever the data.
            starts[:, j] = np.maximum(starts[:, j], (parameter.start or 0.0) / 2)
    cell_count = stack_studies(likelihood, outcomes[:100])[1].shape[1]
    size = 100 if cell_count < max(MAX_BATCH_CELLS, 5 * len(likelihood.partition.expansion)) else 4
    for part in progress(split_into_slices(len(outcomes), size), "Simulating"):
        combined, counts = stack_studies(likelihood, outcomes[part])
        points = refit(combined, starts, counts).points

        def objective(
            x: np.ndarray, indices: np.ndarray, own: Likelihood = combined, n: np.ndarray = counts
        ) -> Scoring:
            return own.compute_score(x, n[indices])

        results.append(
            (
                points,
                compute_observed_information(
                    objective, points, np.arange(len(points)), likelihood.layout.domain, 1e-3
                ),
            )
        )
    points, informations = map(np.concatenate, zip(*results, strict=True))
    return points, zero_nonfinite(informations)
