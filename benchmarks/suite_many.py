"""1,000 eight-dose assays, against loops of statsmodels and of Bambi."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import statsmodels.api as sm
from timing import Row, time_bambi_posterior, time_call

import bayes_links as bl

FORMULA = "dead | trials(n) ~ log(dose)"


def assays(count: int, size: int) -> pd.DataFrame:
    """Each has its own doses, ED50 and slope, and three in ten are inactive."""
    rng = np.random.default_rng(size)
    top, middle, slope = rng.uniform([0, -5, 0.5], [7, -1, 2], (count, 3)).T[..., None]
    steps, active = np.arange(-7, 1) * np.log(2.5), rng.random((count, 1)) < 0.7
    risk = np.where(active, 1 / (1 + np.exp(-slope * (steps - middle))), 0.05)
    columns = {"dose": np.exp(top + steps).ravel(), "dead": rng.binomial(size, risk).ravel()}
    return pd.DataFrame(columns).assign(n=size, chemical=np.repeat(range(count), 8))


def statsmodels_loop(data: pd.DataFrame) -> list:
    """On bare arrays, which is its fastest, and without the ED50."""
    x = sm.add_constant(np.log(data["dose"].to_numpy())).reshape(-1, 8, 2)
    y = np.column_stack([data["dead"], data["n"] - data["dead"]]).reshape(-1, 8, 2)
    return [sm.GLM(*own, sm.families.Binomial()).fit().bse for own in zip(y, x, strict=True)]


def rows() -> Iterator[Row]:
    for size in (20, 6):
        data = assays(1000, size)
        ours, table = time_call(lambda d=data: bl.fit_many(FORMULA, d, "chemical"))
        irregular = table.drop_duplicates("chemical")["status"].ne("converged").sum()
        theirs = time_call(lambda d=data: statsmodels_loop(d))[0]
        yield Row(
            f"1,000 MLEs, {size} a dose", "statsmodels", ours, theirs, 10, f"{irregular} separated"
        )
    data = assays(1000, 20)
    ours, _ = time_call(
        lambda: bl.fit_many(FORMULA, data, "chemical", engine="posterior", workers=2), 1
    )
    theirs = [
        time_bambi_posterior("p(dead, n) ~ log(dose)", data[8 * i :][:8], 1, loo=False)[0]
        for i in range(5)
    ]
    note = "Bambi on 5 assays, each with a warm cache; both use 2 cores"
    yield Row(
        "Posterior, for each of 1,000 assays", "Bambi", ours / 1000, np.mean(theirs), 20, note
    )
