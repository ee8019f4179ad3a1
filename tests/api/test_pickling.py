"""Models and results survive the standard `pickle`, so that process pools can return them."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from support import BEETLES, ROOT, assay, miners, one_row_each, teratology, with_controls

import bayes_links as bl

WEEKS = bl.datasets.load("interval_airquality")
LITTERS = teratology(litters=8).assign(cage=np.arange(8) // 2)
COUNTS = "affected | trials(n) ~ dose"
PRIORS = {
    "Intercept": pm.Normal.dist(0, 5),
    "background": pm.HalfStudentT.dist(3, 0.2),
}
OWN_LINK = replace(
    bl.get_link("logit"), name="own", tails=lambda xp, eta: xp.logistic_tails(eta + 0.0)
)
MODELS = {
    "binomial": lambda: assay("moths", bl.get_link("stukel", alpha2=0).with_range(alpha1=(-1, 2))),
    "own link": lambda: assay("beetles", OWN_LINK),
    "priors": lambda: bl.Model(
        "dead | trials(n) ~ log(dose)",
        with_controls(),
        background=True,
        priors=PRIORS,
    ),
    "box-cox": lambda: bl.Model("dead | trials(n) ~ boxcox(dose) + sex", bl.datasets.load("moths")),
    "transforms": lambda: bl.Model(
        "low ~ poly(age, 2) + bs(mother_weight, df=3) + C(race)", bl.datasets.load("birthwt")
    ),
    "quasi": lambda: bl.Model(COUNTS, LITTERS, family="quasi_binomial"),
    "beta": lambda: bl.Model(COUNTS, LITTERS, family="beta_binomial"),
    "litters": lambda: bl.Model(f"{COUNTS} + (1 | litter)", LITTERS),
    "nested": lambda: bl.Model(f"{COUNTS} + (1 | cage/litter)", LITTERS),
    "ordinal": lambda: miners(link="cloglog", nonparallel=True),
    "multinomial": lambda: miners("multinomial"),
    "ordinal litters": lambda: bl.Model(
        "grade ~ dose + (1 | cage)",
        LITTERS.assign(grade=[0, 1, 2, 1, 1, 0, 2, 2]),
        family="ordinal",
    ),
    "pair": lambda: bl.BivariateModel(
        ("temp_lower ~ wind_lower", "temp_upper ~ 1"),
        WEEKS,
        family="lognormal",
    ),
    "interval": lambda: bl.IntervalModel("interval(temp_lower, temp_upper) ~ wind_lower", WEEKS),
}


def compute_results(value):
    """Calls the methods that fill caches, and returns their results."""
    if hasattr(value, "fits"):
        return [value.table, value.effective_dose(), bl.compare(value.fits).table]
    if not hasattr(value, "summary"):
        return [repr(value), value.mle().params]
    results = [repr(value), value.summary(), value.predict()]
    if hasattr(value, "idata"):
        results += [value.loo(refit=False).elpd_i.values, value.idata["posterior"].to_dataset()]
        results.append(value.simulate(2, seed=1))
    return results


def assert_same_results(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(ours, pd.DataFrame):
            pd.testing.assert_frame_equal(ours, theirs)
        else:
            assert ours.equals(theirs) if hasattr(ours, "equals") else np.array_equal(ours, theirs)


def build_values(name):
    model = MODELS[name]()
    if name == "nested":
        return [model.fit(seed=1)]
    return [model, model.mle(), *([] if name == "quasi" else [model.fit(seed=1)])]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.slow if n in ("ordinal litters", "priors") else ())
        for n in MODELS
    ],
)
def test_models_and_fits_are_pickled_after_use(name):
    for value in build_values(name):
        expected = compute_results(value)
        assert_same_results(compute_results(pickle.loads(pickle.dumps(value))), expected)


def test_a_prior_whose_graph_cannot_be_pickled_is_pickled_by_name():
    model = assay("beetles", background=True, priors={"background": pm.LogitNormal.dist(-2, 1)})
    prior = pickle.loads(pickle.dumps(model)).priors.given["background"]
    expected = stats.norm.logpdf(0, -2, 1) + np.log(4)
    assert pm.logp(prior, 0.5).eval(mode="FAST_COMPILE") == pytest.approx(expected)


def test_another_process_gets_the_same_results(tmp_path):
    pups = one_row_each(LITTERS, "affected")
    ways = ["random", "ignored"]
    values = [
        *(
            value
            for name in ("own link", "priors", "ordinal", "pair")
            for value in build_values(name)
        ),
        assay("beetles", "probit").mle(firth=True),
        bl.compare_links(BEETLES, bl.datasets.load("beetles"), ["logit", "omega"], seed=1),
        bl.compare_links("affected ~ dose + (1 | litter)", pups, "logit", litters=ways, seed=1),
    ]
    expected = [compute_results(value) for value in values]
    (tmp_path / "values").write_bytes(pickle.dumps((values, expected)))
    code = (
        "import pickle, sys; from test_pickling import assert_same_results, compute_results\n"
        "for value, expected in zip(*pickle.load(open(sys.argv[1], 'rb'))):\n"
        "    assert_same_results(compute_results(value), expected)"
    )
    command = [sys.executable, "-c", code, tmp_path / "values"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)
