"""Small assays of the kinds on which intervals go wrong, as (doses, events, trials)."""

import numpy as np
import pandas as pd

import bayes_links as bl

SERIES = [1, 2, 4, 8, 16]
CONTROLLED = [0, 10, 30, 100]
ASSAYS = {
    "regular": (SERIES, [1, 3, 5, 8, 9], 10),
    "flat": (SERIES, [4, 6, 5, 7, 5], 20),
    "rare": (CONTROLLED, [0, 1, 1, 0], 50),
    "falling": (SERIES, [18, 14, 9, 6, 1], 20),
    "steep": (SERIES, [0, 1, 19, 20, 20], 20),
    "one partial": (SERIES, [0, 0, 4, 10, 10], 10),
    "separated": (SERIES, [0, 0, 0, 10, 10], 10),
    "no events": (CONTROLLED, [0, 0, 0, 0], 50),
    "all events": (CONTROLLED, [0, 50, 50, 50], 50),
}
WITH_BACKGROUND = {
    "regular": (CONTROLLED, [4, 9, 20, 38], 50),
    "flat": (CONTROLLED, [5, 4, 6, 5], 50),
    "zero background": (CONTROLLED, [0, 3, 15, 40], 50),
    "step": (CONTROLLED, [5, 4, 6, 50], 50),
    "one partial": (CONTROLLED, [3, 2, 25, 50], 50),
}
SEPARATE_LINES = "y | trials(n) ~ log(dose) * group"
PAIRS = {
    "unequal slopes": ([3, 6, 10, 13, 17], [0, 1, 6, 17, 20]),
    "one flat": ([2, 6, 10, 15, 19], [8, 9, 8, 11, 10]),
    "falling": ([19, 15, 11, 4, 2], [16, 9, 6, 2, 1]),
    "one partial": ([0, 0, 8, 20, 20], [3, 8, 14, 17, 19]),
    "both separated": ([0, 0, 0, 20, 20], [0, 20, 20, 20, 20]),
}
CATEGORIES = {
    "regular": [[14, 4, 2], [10, 7, 3], [6, 9, 5], [3, 10, 7]],
    "flat": [[8, 7, 5], [7, 8, 5], [8, 6, 6], [6, 8, 6]],
    "separated": [[15, 0, 5], [8, 6, 6], [0, 13, 7], [0, 11, 9]],
}
LITTERS = {
    "regular": [0, 1, 1, 2, 2, 3, 5, 6, 8, 9],
    "no variation": [3, 3, 2, 3, 4, 3, 3, 2, 4, 3],
    "rare": [0, 0, 0, 0, 0, 0, 0, 0, 1, 4],
}


def build_model(dose, events, trials, term="log(dose)", **options):
    data = pd.DataFrame({"dose": dose, "y": events, "n": trials})
    return bl.Model(f"y | trials(n) ~ {term}", data, **options)


def simulate_assay(seed):
    """Four or five small groups, with a slope from falling to nearly vertical."""
    rng = np.random.default_rng(seed)
    dose, trials = np.array(SERIES[: rng.integers(4, 6)]), int(rng.choice([5, 10, 50]))
    eta = rng.choice([-1, 0, 0.3, 1.5, 4, 10]) * (np.log(dose) - rng.uniform(0, 3))
    return dose, rng.binomial(trials, 1 / (1 + np.exp(-eta))), trials


def build_two_groups(first, second, trials=20):
    groups = np.repeat(["A", "B"], len(SERIES))
    return pd.DataFrame({"dose": SERIES * 2, "group": groups, "y": first + second, "n": trials})


def get_limits(table):
    return table[["lower", "upper"]].to_numpy(dtype=float).squeeze()
