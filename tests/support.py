"""Reference values and helpers that the tests share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_links as bl

ROOT = Path(__file__).parent.parent


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def mark_slow(values, *slow_values):
    """Parameters for `values`, of which `slow_values` are left to `make validate`."""
    assert all(value in values for value in slow_values)
    return [pytest.param(v, marks=pytest.mark.slow if v in slow_values else ()) for v in values]


BEETLES = "dead | trials(n) ~ logdose"
MOTHS = "dead | trials(n) ~ log2(dose) + sex"
FORMULAS = {"beetles": BEETLES, "moths": MOTHS}


def assay(name, link="logit", **options):
    return bl.Model(FORMULAS[name], bl.datasets.load(name), link=link, **options)


def one_row_each(data, events="dead", trials="n"):
    """Counts as one 0/1 row per individual."""
    rows = data.loc[data.index.repeat(data[trials])]
    outcome = rows.groupby(level=0).cumcount() < rows[events]
    return rows.assign(**{events: outcome.astype(int)}).drop(columns=trials).reset_index(drop=True)


def with_controls():
    """A made-up assay with natural mortality."""
    return pd.DataFrame(
        {"dose": [0, 1, 2, 4, 8, 16, 32], "dead": [6, 7, 12, 21, 35, 44, 49], "n": 50}
    )


def teratology(sd=1.0, litters=60, size=10, seed=0):
    """A simulated study: logit risk = -2.5 + 0.03 dose + a litter effect."""
    rng = np.random.default_rng(seed)
    dose, n = np.resize([0, 25, 50, 100], litters), np.resize(size, litters)
    risk = 1 / (1 + np.exp(2.5 - 0.03 * dose - sd * rng.normal(size=litters)))
    return pd.DataFrame(
        {"litter": range(litters), "dose": dose, "n": n, "affected": rng.binomial(n, risk)}
    )


SEVERITY = ["normal", "mild", "severe"]
MINERS = "severity | weights(count) ~ log(years)"


def miners(family="ordinal", formula=MINERS, **options):
    options = {"levels": SEVERITY, **options}
    return bl.Model(formula, bl.datasets.load("pneumo"), family=family, **options)


def outside(name):
    """A data set that may not be distributed. The test is skipped without it."""
    path = ROOT.parent / "shared" / "data" / "outside" / f"{name}.csv"
    if not path.exists():
        pytest.skip(f"{name} is not distributed with the project")
    return pd.read_csv(path)


def screen(assays, size=20, seed=0):
    """Eight-dose assays, each on its own range of doses and with its own slope."""
    rng = np.random.default_rng(seed)
    top, middle, slope = rng.uniform([-1, -4, 0], [6, -1, 1.6], (assays, 3)).T[..., None]
    steps = np.arange(-7, 1) * np.log(2)
    dead = rng.binomial(size, 1 / (1 + np.exp(-slope * (steps - middle))))
    names = np.repeat([f"C{i}" for i in range(assays)], 8)
    columns = {"chemical": names, "dose": np.exp(top + steps).ravel(), "dead": dead.ravel()}
    return pd.DataFrame(columns).assign(n=size)
