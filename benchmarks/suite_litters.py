"""Litter models against lme4 and Bambi."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from timing import (
    Row,
    build_timer,
    format_ess,
    open_r_timer,
    time_bambi_posterior,
    time_interleaved,
    time_our_posterior,
)

import bayes_links as bl


def study(litters: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    dose, weight = rng.choice([0, 1, 2, 4, 8], litters), rng.normal(size=litters)
    n, eta = (
        rng.integers(5, 16, litters),
        -2.5 + 0.3 * dose + 0.3 * weight + rng.normal(size=litters),
    )
    affected = rng.binomial(n, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame(
        {"litter": range(litters), "dose": dose, "weight": weight, "n": n, "affected": affected}
    )


def rows() -> Iterator[Row]:
    pollen, large = bl.datasets.load("pollen_litters"), study(5_000)
    for name, data, terms, goal, *effort in (
        ("pollen litters", pollen, "group", 2, 9, 3),
        ("5,000 litters on 5 doses", large, "dose", 5, 3, 1),
        ("5,000 litters, continuous covariate", large, "dose + weight", 2, 3, 1),
    ):
        formula = f"affected | trials(n) ~ {terms} + (1 | litter)"
        fit = build_timer(lambda f=formula, d=data: bl.Model(f, d).mle())
        counts = formula.replace("affected | trials(n)", "cbind(affected, n - affected)")
        with open_r_timer(
            "library(lme4)", f"glmer({counts}, d, binomial, nAGQ = 25)@theta", data
        ) as r:
            (ours, mle), (theirs, sd) = time_interleaved([fit, r], *effort)
        note = f"SD {mle.params['sd_litter']:.4f} against {sd:.4f}"
        yield Row(f"MLE, {name}", "lme4", ours, theirs, goal, note)
    for name, data, terms, goal, repeats in (
        ("pollen litters", pollen, "group", 5, 3),
        ("5,000 litters on 5 doses", large, "dose", 10, 1),
    ):
        terms += " + (1 | litter)"
        ours, ess = time_our_posterior(f"affected | trials(n) ~ {terms}", data)
        theirs, their_ess = time_bambi_posterior(f"p(affected, n) ~ {terms}", data, repeats)
        yield Row(
            f"Posterior and LOO, {name}", "Bambi", ours, theirs, goal, format_ess(ess, their_ess)
        )
