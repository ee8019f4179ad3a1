"""Batches of Box-Cox fits against a loop of R's `glm.fit` inside `optimize`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from timing import (
    Row,
    format_ess,
    time_call,
    time_in_new_process,
    time_in_r,
    time_our_posterior,
    time_pymc_posterior,
)

import bayes_links as bl

PROFILE = """
fit <- function(y, n, x, others) optimize(function(power)
  glm.fit(cbind(1, (x^power - 1) / power, others), y / n, n, family = binomial())$deviance,
  c(-3, 3))$minimum"""
LARGE = """
import bayes_links as bl
rng = np.random.default_rng(0)
d = pd.DataFrame({"x": rng.lognormal(0, 0.7, 100_000)})
d["y"] = rng.logistic(size=len(d)) < 2 * np.log(d["x"])
mle = bl.Model("y ~ boxcox(x)", d).mle()
"""


def rows() -> Iterator[Row]:
    x = np.arange(1, 11) / 10
    design = pd.DataFrame({"x": np.r_[x, x + 0.4], "treated": np.repeat([1, 0], 10), "n": 40})
    truth = {"Intercept": 0, "boxcox(x)": 7, "treated": 0.5, "lambda_x": 1}
    formula = "y | trials(n) ~ boxcox(x) + treated"
    ours, _ = time_call(lambda: bl.PlannedStudy(formula, design, truth).power("treated", seed=1))
    simulated = "rbinom(20, d$n, plogis(7 * (d$x - 1) + d$treated / 2))"
    theirs, _ = time_in_r(
        PROFILE, f"mean(replicate(1000, fit({simulated}, d$n, d$x, d$treated)))", design, 1
    )
    yield Row("1,000 simulated Box-Cox fits", "R loop", ours, theirs, 10)

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(0, 0.7, 500), "n": 1})
    data["y"] = 1 * (rng.logistic(size=500) < 2 * np.log(data["x"]))
    ours, table = time_call(lambda: bl.Model("y ~ boxcox(x)", data).mle().influence())
    loop = "max(sapply(1:500, function(i) fit(d$y[-i], d$n[-i], d$x[-i], NULL)))"
    theirs, largest = time_in_r(PROFILE, loop, data, 1)
    note = (
        f"ours is the whole influence table; largest power {table['deleted[lambda_x]'].max():.4f} "
    )
    yield Row(
        "Exact deletion, 500 rows", "R loop", ours, theirs, 10, f"{note}against {largest:.4f}"
    )

    formula, moths = "dead | trials(n) ~ boxcox(dose) + sex", bl.datasets.load("moths")
    ours, ess = time_our_posterior(formula, moths)
    theirs, their_ess = time_pymc_posterior(bl.Model(formula, moths))
    yield Row(
        "Posterior and LOO, moths, Box-Cox",
        "`pm.sample`",
        ours,
        theirs,
        5,
        format_ess(ess, their_ess),
    )

    seconds, memory = time_in_new_process(LARGE, "mle.influence()")
    yield f"| Influence, 100,000 rows | none | {seconds:.3g} | | | | peak {memory:.0f} MB |"
