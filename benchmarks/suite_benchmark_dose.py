"""Benchmark doses of simulated quantal studies, against EPA's pybmds."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from itertools import cycle

import numpy as np
import pandas as pd
import pybmds
from joblib import Parallel, delayed
from pybmds.models import dichotomous
from timing import Row, build_timer, time_call, time_interleaved

import bayes_links as bl

FORMULA = "y | trials(n) ~ dose"
PEER_CURVES = (
    dichotomous.QuantalLinear,
    dichotomous.Multistage,
    dichotomous.Weibull,
    dichotomous.Gamma,
    dichotomous.LogLogistic,
    dichotomous.LogProbit,
    dichotomous.DichotomousHill,
    dichotomous.Logistic,
    dichotomous.Probit,
)


def simulate_studies(count: int) -> list[pd.DataFrame]:
    """Each has 4 to 6 groups, and its own size, spacing, background and curve."""
    rng, studies = np.random.default_rng(count), []
    for _ in range(count):
        dose = np.r_[0, 100 / rng.uniform(2, 4) ** np.arange(rng.integers(3, 6))[::-1]]
        hazard = rng.uniform(0.3, 2) * (dose / 100) ** rng.uniform(0.8, 3)
        size, risk = rng.choice([10, 25, 50]), 1 - rng.uniform(0.85, 1) * np.exp(-hazard)
        studies.append(pd.DataFrame({"dose": dose, "n": size, "y": rng.binomial(size, risk)}))
    return studies


def build_dataset(study: pd.DataFrame) -> pybmds.DichotomousDataset:
    doses, sizes, counts = (study[name].tolist() for name in ("dose", "n", "y"))
    return pybmds.DichotomousDataset(doses=doses, ns=sizes, incidences=counts)


def average_with_pybmds(study: pd.DataFrame) -> float:
    session = pybmds.Session(dataset=build_dataset(study))
    session.add_default_bayesian_models()
    session.execute()
    return session.model_average.results.bmdl


def time_pybmds_mles(study: pd.DataFrame) -> float:
    dataset = build_dataset(study)
    return time_call(lambda: [curve(dataset).execute() for curve in PEER_CURVES])[0]


def average_curves(study: pd.DataFrame) -> pd.DataFrame:
    return bl.compare_curves(FORMULA, study).benchmark_dose()


def rows() -> Iterator[Row]:
    studies = simulate_studies(12)
    average_curves(studies[0])
    pairs = [
        [time_call(lambda s=study, f=f: f(s), 1)[0] for f in (average_curves, average_with_pybmds)]
        for study in studies
    ]
    yield Row("The averaged BMDL of one study", "pybmds", *np.mean(pairs, axis=0), 5, "mean of 12")

    studies = simulate_studies(80)
    data, pool = pd.concat(dict(enumerate(studies)), names=["study"]).reset_index(0), Parallel(2)
    parts = cycle([studies[start : start + 10] for start in range(0, 80, 10)])
    timers = [
        build_timer(lambda: bl.fit_many(FORMULA, data, "study", engine="curves", workers=2)),
        build_timer(lambda: pool(map(delayed(average_with_pybmds), next(parts)))),
    ]
    (ours, _), (theirs, _) = time_interleaved(timers, 7, 1)
    note = "80 studies, pybmds on 10 at a time; medians of 7 turns; both use 2 cores"
    yield Row("The same, for each study of a batch", "pybmds", ours / 80, theirs / 10, 20, note)

    pairs = []
    for study in studies[:12]:
        # pybmds aborts its process on some studies, which are then left out.
        with suppress(BrokenExecutor):
            theirs = Parallel(2)([delayed(time_pybmds_mles)(study)])[0]
            pairs.append([time_call(bl.compare_curves(FORMULA, study).mle_table)[0], theirs])
    note = f"mean of {len(pairs)}; pybmds aborted on {12 - len(pairs)}"
    yield Row("Nine MLEs with profile limits", "pybmds", *np.mean(pairs, axis=0), 2, note)
