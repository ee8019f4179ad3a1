"""Many covariates or rows, random slopes and nested groups: seconds for 1,000 effective draws."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from timing import Row, format_ess, time_bambi_posterior, time_our_posterior


def binary(rows: int, covariates: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    data = pd.DataFrame(rng.normal(size=(rows, covariates)) + 0.5 * rng.normal(size=(rows, 1)))
    events = rng.logistic(size=rows) < data @ rng.normal(0, covariates**-0.5, covariates)
    data = data.add_prefix("x")
    return f"y ~ {' + '.join(data)}", data.assign(y=1 * events)


def slopes(groups: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    group = np.repeat(range(groups), 8)
    x, effects = (
        np.tile([0, 0, 1, 1, 2, 2, 3, 3], groups) - 1.5,
        rng.normal(0, [1, 0.5], (groups, 2)),
    )
    events = rng.logistic(size=len(x)) < effects[group, 0] + (0.6 + effects[group, 1]) * x
    return "y ~ x + (1 + x | g)", pd.DataFrame({"g": group, "x": x, "y": 1 * events})


def nested(
    towns: int, villages: int, rng: np.random.Generator, more: int = 0
) -> tuple[str, pd.DataFrame]:
    village = np.repeat(range(towns * villages), 10)
    town, x = village // villages, rng.normal(size=len(village))
    effects = rng.normal(0, 0.7, towns)[town] + rng.normal(0, 0.7, towns * villages)[village]
    events = rng.logistic(size=len(x)) < 0.5 * x + effects
    data = pd.DataFrame({"town": town, "village": village, "x": x, "y": 1 * events})
    others = pd.DataFrame(rng.normal(size=(len(x), more))).add_prefix("c")
    return " + ".join(["y ~ x", *others, "(1 | town) + (1 | village)"]), data.join(others)


CASES = {
    "50 covariates, 2,000 rows": (partial(binary, 2_000, 50), 3),
    "120 covariates, 3,000 rows": (partial(binary, 3_000, 120), 3),
    "100,000 distinct rows, 3 covariates": (partial(binary, 100_000, 3), 1),
    "Random slopes, 100 groups of 8": (partial(slopes, 100), 5),
    "Nested groups, 8 of 6 of 10": (partial(nested, 8, 6), 5),
    "Nested groups, 20 of 8 of 10": (partial(nested, 20, 8), 5),
    "Nested groups, 40 of 10 of 10": (partial(nested, 40, 10), 3),
    "Nested groups, 20 of 8 of 10, 9 covariates": (partial(nested, 20, 8, more=8), 3),
    "Nested groups, 20 of 8 of 10, 25 covariates": (partial(nested, 20, 8, more=24), 3),
}


def time_both_samplers(formula: str, data: pd.DataFrame) -> list[float]:
    ours, ess = time_our_posterior(formula, data, 1, loo=False)
    theirs, their_ess = time_bambi_posterior(
        formula, data, 1, loo=False, warm=False, family="bernoulli"
    )
    return [1000 * ours / ess, 1000 * theirs / their_ess, ess, their_ess]


def rows() -> Iterator[Row]:
    """A first table fills the caches, and each timed fit is of a table that neither has seen."""
    for name, (table, count) in CASES.items():
        _, *timings = (
            time_both_samplers(*table(np.random.default_rng(i))) for i in range(count + 1)
        )
        ours, theirs, ess, their_ess = np.median(timings, axis=0)
        yield Row(name, "Bambi", ours, theirs, 2, format_ess(ess, their_ess))
