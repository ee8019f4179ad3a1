"""All 15 links on ordinary data that are unlike the beetles, against three logit fits in Bambi."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import Row, load_study, time_bambi_posterior, time_call

import bayes_links as bl


def time_links(formula: str, data: pd.DataFrame, repeats: int = 1, **options: object) -> float:
    return time_call(lambda: bl.compare_links(formula, data, seed=1, **options), repeats)[0]


def compare_with_bambi(
    work: str, ours: float, formula: str, data: pd.DataFrame, goal: float, family: str = "binomial"
) -> Row:
    seconds, ess = time_bambi_posterior(formula, data, 1, family=family)
    return Row(work, "Bambi", ours, 3 * seconds, goal, f"3 times one fit, whose ESS is {ess:.0f}")


def rows() -> Iterator[Row]:
    rng, dose = np.random.default_rng(17), np.r_[0, np.geomspace(1, 100, 11)]
    rare = pd.DataFrame(
        {"dose": dose, "n": 1500, "y": rng.binomial(1500, 0.005 + 0.05 * (dose / 100) ** 1.3)}
    )
    first, ours = (
        time_links("y | trials(n) ~ log(dose)", rare, n, background=True) for n in (1, 3)
    )
    work, dosed = "12 doses of 1,500, risks under 6%, a background", rare[1:].eval("x = log(dose)")
    row = compare_with_bambi(work, ours, "p(y, n) ~ x", dosed, 2)
    yield replace(row, note=f"{row.note}; {first:.2g} s for the call that starts the worker")

    binary = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    binary["y"] = rng.binomial(1, expit(binary @ [1, 0.5, -0.3] - 0.5))
    formula = "y ~ a + b + c"
    yield compare_with_bambi(
        "3,000 binary rows, 3 covariates",
        time_links(formula, binary),
        formula,
        binary,
        2,
        "bernoulli",
    )

    litters = pd.DataFrame(
        {
            "litter": range(125),
            "dose": np.repeat([0, 0.25, 0.5, 1, 1.5], 25),
            "n": rng.integers(6, 17, 125),
        }
    )
    litters["y"] = rng.binomial(litters["n"], expit(rng.normal(3 * litters["dose"] - 2.5, 1.5)))
    ours = time_links("y | trials(n) ~ dose + (1 | litter)", litters, 3)
    yield compare_with_bambi(
        "125 litters with `(1 \\| litter)`", ours, "p(y, n) ~ dose + (1 | litter)", litters, 5
    )

    if (dehp := load_study("dehp_litters")) is not None:
        terms = "dose + (1 | litter)"
        ours = time_links(f"dead | trials(implants) ~ {terms}", dehp, 3)
        work = "The NTP's 125 litters under DEHP, with doses in mg/kg"
        yield compare_with_bambi(work, ours, f"p(dead, implants) ~ {terms}", dehp, 5)

    seconds, dose = [], np.array([0, 11, 33, 100])
    for _ in range(6):
        risk = 1 - rng.uniform(0.85, 1) * np.exp(
            -rng.uniform(0.1, 2) * (dose / 100) ** rng.uniform(0.5, 3)
        )
        study = pd.DataFrame({"dose": dose, "n": 50, "y": rng.binomial(50, risk)})
        seconds.append(time_links("y | trials(n) ~ log(dose)", study, background=True))
    beetles = time_links("dead | trials(n) ~ logdose", bl.datasets.load("beetles"))
    yield Row(
        "Four doses and a background, worst of 6",
        "5 times the beetles",
        max(seconds),
        5 * beetles,
        1,
        f"median {np.median(seconds):.2g} s",
    )
