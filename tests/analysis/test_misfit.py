"""Gross lack of fit is reported wherever a user reads a result."""

import json

import numpy as np
import pandas as pd
import pytest
from assays import build_model
from scipy import special, stats
from support import assay, miners, outside, screen, teratology

import bayes_links as bl
from bayes_links.cli import main

FORMULA, MISFIT = "y | trials(n) ~ log(dose)", "does not fit the data"
DOWNTURN = pd.DataFrame({"dose": [0, 1, 3, 10, 30, 100], "y": [0, 3, 15, 35, 45, 20], "n": 50})


@pytest.mark.parametrize("engine", ["mle", "fit"])
def test_summaries_and_doses_say_so(engine):
    fit = getattr(bl.Model(FORMULA, DOWNTURN), engine)(**{"seed": 1} if engine == "fit" else {})
    for table in (fit.summary(), fit.effective_dose([0.1, 0.5]), fit.benchmark_dose()):
        assert table["note"].str.contains(f"{MISFIT}.*try other terms").all()
    assert repr(fit).count(MISFIT) == 1


def test_the_p_value_is_that_of_the_smaller_statistic():
    mle, dosed = bl.Model(FORMULA, DOWNTURN).mle(), DOWNTURN[1:]
    expected = 50 * special.expit(mle.params.iloc[0] + mle.params.iloc[1] * np.log(dosed["dose"]))
    counts = np.r_[dosed["y"], 50 - dosed["y"]], np.r_[expected, 50 - expected]
    statistic = min(stats.power_divergence(*counts, lambda_=x).statistic for x in (0, 1))
    assert f"(p = {stats.chi2.sf(statistic, 3):.1g})" in mle.misfit


def test_the_verdict_the_screen_and_the_command_say_so(tmp_path, capsys):
    ranking = bl.compare_links(FORMULA, DOWNTURN, ["logit", "probit"], seed=1)
    assert MISFIT in ranking.verdict
    assert "Prefer the averaged doses" not in ranking.verdict
    assert MISFIT in ranking.benchmark_dose()["note"].item()
    good = DOWNTURN.assign(y=[0, 3, 12, 28, 42, 48])
    data = pd.concat([DOWNTURN.assign(assay="bad"), good.assign(assay="good")])
    for engine in ("mle", "posterior"):
        table = bl.fit_many(FORMULA, data, "assay", engine=engine)
        assert (table["note"].str.contains(MISFIT) == (table["assay"] == "bad")).all()
    DOWNTURN.to_csv(path := tmp_path / "assay.csv", index=False)
    for options in (["--mle"], ["--seed", "1"], ["--mle", "--json"]):
        assert main(["fit", str(path), FORMULA, *options]) == 0
        assert MISFIT in (printed := capsys.readouterr().out)
    assert MISFIT in json.loads(printed)["misfit"]


def test_selenium_does_not_fit():
    data = outside("selenium")
    mle = bl.Model("dead | trials(total) ~ log(conc) * C(type)", data, background=True).mle()
    assert mle.effective_dose(dose="conc", method="fieller")["note"].str.contains(MISFIT).all()


def test_other_kinds_of_misfit():
    litters = teratology(sd=1.5)
    assert bl.Model("affected | trials(n) ~ dose", litters).mle().misfit
    assert not bl.Model("affected | trials(n) ~ dose + (1 | litter)", litters).mle().misfit
    hump = teratology(sd=0.3).assign(dose=lambda frame: frame["dose"].replace({100: 25, 25: 100}))
    assert bl.Model("affected | trials(n) ~ dose", hump, family="beta_binomial").mle().misfit
    x = np.linspace(-2, 2, 400)
    assert bl.Model("y ~ x", {"x": x, "y": abs(x - 0.3) < 1}).mle().misfit
    saturated = build_model([1, 2, 4], [2, 45, 10], 50, background=True)
    assert saturated.fit(seed=1).misfit
    grades = DOWNTURN[1:].assign(none=50 - DOWNTURN["y"], mild=DOWNTURN["y"] - 2, severe=2)
    grades = grades.melt("dose", ["none", "mild", "severe"], "grade", "count")
    options = {"family": "ordinal", "levels": ["none", "mild", "severe"]}
    assert bl.Model("grade | weights(count) ~ log(dose)", grades, **options).mle().misfit


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_true_model_is_seldom_flagged(size):
    table = bl.fit_many("dead | trials(n) ~ log(dose)", screen(1000, size), "chemical")
    assert table["note"].str.contains(MISFIT).groupby(table["chemical"]).any().mean() < 0.015
    for model in (assay("beetles", "cloglog"), assay("moths"), miners()):
        assert not model.mle().misfit
        assert "note" not in model.fit(seed=size).summary()
