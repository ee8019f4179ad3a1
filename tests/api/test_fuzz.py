"""Random formulas on random tables give a result or one of our own errors, and soon."""

import signal
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from support import mark_slow

import bayes_links as bl

OURS = (bl.DataError, bl.FormulaError, bl.ConvergenceError)
TERMS = [
    *["x", "log(x)", "x", "log(x)", "z", "g", "g", "boxcox(x)", "x:g", "x * g", "C(z)", "sqrt(x)"],
    *["scale(x)", "poly(x, 2)", "bs(x, df=4)", "I(x ** 2)", "boxcox(x, 0.5)", "log(x + z)", "1"],
    *["0 + g", "(1 | k)", "(1 | k)", "I(x > 1)", "boxcox(x):g", "x / g", "I(1 / x)"],
]
NONSENSE = [
    "",
    "x x",
    "log()",
    "(x",
    "y",
    "x ** z",
    "w",
    "`",
    "C(g, 3)",
    "x:",
    "(x | k) | g",
    "1.5",
]
ODD = [np.nan, np.inf, -1, 0, 1e12, 1e-300, "a", "", None, True, 0.5]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_table(rng):
    size = pick(rng, [1, 2, 3, 5, 8, 8, 12, 12, 30, 30, 30])
    x = pick(
        rng,
        [
            rng.lognormal(0, pick(rng, [0.5, 1, 6]), size),
            rng.integers(0, 5, size),
            rng.integers(1, 7, size),
        ],
    )
    n, eta = (
        rng.integers(1, pick(rng, [2, 6, 50, 5000]), size),
        pick(rng, [0, 1, 1, -1, 30]) * (np.log(x + 0.1) - 0.5),
    )
    eta = eta + pick(rng, [0, 0, 0, -9, 9])
    a = rng.lognormal(np.clip(eta, -2, 2) / 4, pick(rng, [0.01, 0.3, 2]))
    columns = {
        "x": x * pick(rng, [1, 1, 1, 1e-7, 1e7]),
        "z": rng.integers(0, 3, size),
        "g": rng.choice(["a", "b", "NA"][: pick(rng, [1, 2, 2, 2, 3])], size),
        "k": rng.integers(0, pick(rng, [1, 4, 9]), size),
        "n": n,
        "y": rng.binomial(n, (1 + np.tanh(eta / 2)) / 2),
        "c": np.digitize(eta + rng.logistic(size=size), [-1, 0, 1][: rng.integers(1, 4)]),
        "a": a,
        "b": a * pick(rng, [2, 1 + rng.random(size), 1 + rng.random(size)]),
    }
    data = pd.DataFrame(
        columns, pick(rng, [None, None, np.zeros(size), [f"r{i}" for i in range(size)]])
    )
    if rng.random() < 0.2:
        name = pick(rng, list(columns))
        data[name] = [pick(rng, ODD), *data[name][1:]]
    return data


def random_model(rng):
    data = random_table(rng)
    terms = [
        pick(rng, NONSENSE if rng.random() < 0.03 else TERMS) for _ in range(pick(rng, [1, 1, 2]))
    ]
    right, options = " + ".join(terms), {"missing": pick(rng, ["raise", "drop"])}
    kind = pick(
        rng,
        ["binomial"] * 5
        + [
            "beta_binomial",
            "quasi_binomial",
            "ordinal",
            "ordinal",
            "multinomial",
            "pair",
            "interval",
        ],
    )
    if kind in ("pair", "interval"):
        options["family"] = pick(rng, ["normal", "normal", "lognormal", "gamma", "kibble"])
        options["links"] = pick(rng, [None, None, "identity", "log", "inverse"])
        if kind == "pair":
            return bl.BivariateModel((f"a ~ {right}", f"b ~ {terms[0]}"), data, **options)
        return bl.IntervalModel(f"interval(a, b) ~ {right}", data, **options)
    if kind != "multinomial" and "|" not in right and rng.random() < 0.5:
        options["link"] = pick(rng, bl.link_names())
    if kind in ("ordinal", "multinomial"):
        options["nonparallel"] = kind == "ordinal" and rng.random() < 0.3
        return bl.Model(
            f"c{pick(rng, ['', ' | weights(n)'])} ~ {right}", data, family=kind, **options
        )
    options["background"] = pick(rng, [None, None, None, True, 0.1])
    return bl.Model(f"y | trials(n) ~ {right}", data, family=kind, **options)


def explained(table):
    """Whether each missing estimate has its reason beside it."""
    reason = table["interval"].str.contains("not determined") | table.get(
        "note", pd.Series("", table.index)
    ).ne("")
    return (table["estimate"].notna() | reason).all()


def exercise(seed):
    with suppress(*OURS):
        model = random_model(np.random.default_rng(seed))
        print(model, model.design.data.to_dict("list"))
        with suppress(*OURS):
            mle = model.mle()
            assert set(mle.params.index[mle.params.isna() | mle.se.isna()]) <= set(mle.irregular)
            assert np.isfinite(mle.loglik) or model.family == "quasi_binomial"
            assert len(mle.summary(method="wald")) == len(mle.params)
            assert explained(mle.predict())
            assert explained(mle.effective_dose(method="delta"))
        if seed % 4 == 0 and model.specification.likelihood.depth == 1:
            posterior = model.fit(seed=seed, sampler="batch")
            assert posterior.summary()["estimate"].notna().all()
            assert explained(posterior.predict())
            assert np.isfinite(posterior.loo(refit=False).elpd)
            assert explained(posterior.effective_dose())


def hang(*_):
    raise TimeoutError


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", mark_slow(range(1500), 1, 10, 15, 31, *range(50, 1500)))
def test_random_input(seed):
    signal.signal(signal.SIGALRM, hang)
    signal.alarm(90)
    try:
        exercise(seed)
    finally:
        signal.alarm(0)
