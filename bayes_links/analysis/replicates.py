"""Replicates of the data, and the check of a fit against them."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np
import pandas as pd

from bayes_links.analysis.hypothesis import TestResult
from bayes_links.bayes.draws import resolve_seed
from bayes_links.errors import FormulaError, check_choice, check_count
from bayes_links.estimator import Estimator
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.numerics.blocks import split_into_slices

MAX_STORED_STATISTICS = 2**22


def select_points(estimator: Estimator, replicates: int) -> np.ndarray:
    """Evenly spaced draws, or copies of the estimate."""
    indices = np.linspace(0, len(estimator.points) - 1, check_count("replicates", replicates))
    return estimator.points[indices.astype(int)]


def tabulate_replicates(
    likelihood: Likelihood, points: np.ndarray, seed: int | None
) -> pd.DataFrame:
    response, outcomes = (
        likelihood.response,
        likelihood.simulate(points, np.random.default_rng(seed)),
    )
    values, columns = (
        response.decode_outcomes(outcomes).swapaxes(0, 1),
        pd.RangeIndex(len(points), name="replicate"),
    )
    if isinstance(response, BivariateResponse):
        columns = pd.MultiIndex.from_product([columns, response.design.outcomes])
    rows = response.design.data.index[response.partition.expansion]
    return pd.DataFrame(values.reshape(len(rows), -1), rows, columns)


def check_fit(
    fit: Estimator, by: str = "litter", replicates: int = 2000, seed: int = 0
) -> TestResult:
    check_choice("by", by, ["litter", "dose"])
    if fit.specification.family == "quasi_binomial":
        raise FormulaError("A quasi-binomial model cannot be simulated. Check the beta-binomial.")
    likelihood, centre = fit.specification.likelihood, np.median(fit.points, axis=0)
    observed = likelihood.response.compute_check_statistics(
        outcomes := likelihood.response.outcomes, by, centre
    )
    points, rng = select_points(fit, replicates), np.random.default_rng(seed)
    parts, seed = split_into_slices(replicates, 2**20 // outcomes.size), int(rng.integers(2**31))

    def generate_blocks() -> Iterator[np.ndarray]:
        """The same blocks each time, so that they need not be stored."""
        own = np.random.default_rng(seed)
        for part in parts:
            yield (
                likelihood.response.compute_check_statistics(
                    likelihood.simulate(points[part], own), by, centre
                )
                - observed
            )

    stored = (
        list(generate_blocks()) if replicates * observed.size <= MAX_STORED_STATISTICS else None
    )
    # The data join the replicates in setting each scale, so that the two stay exchangeable.
    moments = sum(
        np.array([x.sum(axis=0), np.einsum("ri,ri->i", x, x, dtype=float)])
        for x in stored or generate_blocks()
    )
    mean, square = np.asarray(moments) / (replicates + 1)
    precision = 1 / (square - mean**2 + 1e-12)
    statistic = mean**2 @ precision
    others = np.concatenate([(x - mean) ** 2 @ precision for x in stored or generate_blocks()])
    kind = "Posterior predictive" if fit.engine == "posterior" else "Parametric bootstrap"
    has_litters = fit.specification.design.groups or fit.specification.family in (
        "beta_binomial",
        "teratology",
    )
    by = "dose" if not has_litters and isinstance(likelihood.response, CategoryResponse) else by
    by = "row" if by == "litter" and not has_litters else by
    is_paired = isinstance(likelihood.response, BivariateResponse)
    scope = f"by {by}" if not is_paired else "of the residuals' distribution"
    statistics = f"totals {scope}" if not is_paired else "residuals' quantiles"
    return TestResult(
        f"{kind} check, {scope}",
        f"the {statistics} scatter no more than the model's own replicates do",
        float(statistic),
        np.nan,
        (1 + np.count_nonzero(others >= statistic * (1 - 1e-12))) / (1 + replicates),
        f"Sum of squared scaled residuals, {replicates} replicates. They are not refitted, which "
        "makes the p-value conservative.",
    )


def build_prediction_rng(
    estimator: Estimator, seed: int, frame: pd.DataFrame, *arguments: object
) -> np.random.Generator:
    """The same for the same call, and independent for other rows, arguments or fits."""
    parts = pd.util.hash_pandas_object(frame, index=False).to_numpy(), estimator.points[0]
    return np.random.default_rng(
        [
            resolve_seed(seed),
            *map(crc32, (*map(np.ndarray.tobytes, parts), repr(arguments).encode())),
        ]
    )
