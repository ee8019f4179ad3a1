"""Measurements, groups and teratology models, against lme4, pybmds, Bambi and PyMC."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pybmds
import pymc as pm
from pybmds.models.nested_dichotomous import NestedLogistic
from timing import (
    Row,
    build_timer,
    compute_min_ess,
    format_ess,
    open_r_timer,
    time_bambi_posterior,
    time_call,
    time_interleaved,
    time_our_posterior,
)

import bayes_links as bl

MODELS = {
    "normal": ("weight ~ x + (1 | litter)", "normal"),
    "Poisson": ("count ~ x + (1 | litter)", "poisson"),
    "nested normal": ("weight ~ x + (1 | lab/litter)", "normal"),
    "crossed normal": ("weight ~ x + (1 | litter) + (1 | rater)", "normal"),
    "crossed Poisson": ("count ~ x + (1 | litter) + (1 | rater)", "poisson"),
}


def simulate_rows(row_count: int) -> pd.DataFrame:
    rng, litter = np.random.default_rng(0), np.arange(row_count) // 10
    groups = {"litter": litter, "lab": litter % 20, "rater": rng.integers(30, size=row_count)}
    x = rng.normal(size=row_count)
    eta = 0.5 * x + sum(rng.normal(0, 0.4, own.max() + 1)[own] for own in groups.values())
    return pd.DataFrame(groups).assign(
        x=x, weight=rng.normal(10 + eta), count=rng.poisson(np.exp(eta))
    )


def time_mles() -> Iterator[Row]:
    for row_count, rounds in ((1_000, 5), (100_000, 1)):
        data = simulate_rows(row_count)
        for name, (formula, family) in MODELS.items():
            fit = build_timer(
                lambda f=formula, d=data, k=family: bl.Model(f, d, family=k).mle().loglik
            )
            call = (
                f"lmer({formula}, d, REML = FALSE)"
                if family == "normal"
                else f"glmer({formula}, d, poisson)"
            )
            with open_r_timer("library(lme4)", f"logLik({call})[1]", data) as r:
                (ours, loglik), (theirs, expected) = time_interleaved([fit, r], rounds, 1)
            note = f"log-likelihood {loglik:.2f} against {expected:.2f}"
            yield Row(f"MLE, {name}, {row_count:,} rows", "lme4", ours, theirs, 2, note)


def time_nested_logistic(study: pd.DataFrame) -> Row:
    litters = (
        study.query("dead == 0")
        .groupby(["litter", "dose"], as_index=False)["malformed"]
        .agg(n="size", y="sum")
    )

    def fit_ours() -> float:
        mle = bl.Model(
            "y | trials(n) ~ dose", litters, curve="nested_logistic", litter_covariate="n"
        ).mle()
        mle.fit_check(replicates=3000)
        return mle.benchmark_dose()["lower"].item()

    def fit_theirs() -> float:
        dose, n, y = (litters[name].tolist() for name in ("dose", "n", "y"))
        data = pybmds.NestedDichotomousDataset(
            doses=dose, litter_ns=n, incidences=y, litter_covariates=n
        )
        return NestedLogistic(data, settings={"bmr": 0.05}).execute().bmdl

    (ours, bmdl), (theirs, expected) = time_interleaved(
        [build_timer(fit_ours), build_timer(fit_theirs)], 3, 1
    )
    return Row(
        "Nested logistic, BMDL and bootstrap",
        "pybmds",
        ours,
        theirs,
        2,
        f"BMDL {bmdl:.4g} against {expected:.4g}",
    )


def time_joint_posterior(study: pd.DataFrame, **columns: str) -> Row:
    """Seconds for 1,000 effective draws. The peer's compiled code is cached by a short run."""
    model, sizes = bl.TeratologyModel(study, weight="weight", **columns), []
    seconds = time_call(
        lambda: sizes.append(model.fit(seed=len(sizes)).diagnostics["ess_bulk"].min())
    )[0]
    options = {"nuts_sampler": "nutpie", "random_seed": 1, "progressbar": False}
    with model.to_pymc(integrate=False):
        pm.sample(10, tune=10, chains=1, **options)
        theirs, idata = time_call(lambda: pm.sample(chains=4, **options), 1)
    ess, their_ess = (
        np.median(sizes),
        compute_min_ess(idata, model.specification.likelihood.layout.names),
    )
    note = (
        f"{format_ess(ess, their_ess)}; {idata.sample_stats['diverging'].sum().item()} divergences"
    )
    return Row(
        "Joint posterior, 1,000 effective draws",
        "pm.sample",
        1000 * seconds / ess,
        1000 * theirs / their_ess,
        5,
        note,
    )


def rows() -> Iterator[Row]:
    yield from time_mles()
    yield time_nested_logistic(study := bl.datasets.load("simulated_teratology"))
    for name, their_family in (("normal", "gaussian"), ("Poisson", "poisson")):
        (formula, family), data = MODELS[name], simulate_rows(1_000)
        ours, ess = time_our_posterior(formula, data, family=family)
        theirs, their_ess = time_bambi_posterior(formula, data, 1, family=their_family)
        yield Row(
            f"Posterior and LOO, {name}, 100 litters",
            "Bambi",
            ours,
            theirs,
            5,
            format_ess(ess, their_ess),
        )
    yield time_joint_posterior(study)
