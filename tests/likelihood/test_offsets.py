"""`offset(...)` in a formula, against R and against numerical integration."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_links as bl

EXPECTED = json.loads((Path(__file__).parents[1] / "reference" / "composed.json").read_text())
DILUTION = pd.DataFrame({"cells": [50, 100, 200, 400, 800], "y": [2, 6, 9, 15, 21]})
SINGLE_HIT = "y | trials(24) ~ 1 + offset(log(cells))"


def build_dilution(formula=SINGLE_HIT, data=DILUTION, **options):
    return bl.Model(formula, data, link="cloglog", **options)


def test_mle_matches_glm():
    mle, expected = build_dilution().mle(), EXPECTED["dilution"]
    assert mle.params["Intercept"] == pytest.approx(expected["estimate"], abs=1e-7)
    assert mle.se["Intercept"] == pytest.approx(expected["se"], rel=1e-5)
    assert mle.loglik == pytest.approx(expected["loglik"], abs=1e-7)
    assert mle.confint().iloc[0].tolist() == pytest.approx(expected["limits"], abs=1e-4)
    dose = mle.effective_dose(1 - np.exp(-1)).iloc[0]
    assert dose[["upper", "lower"]].tolist() == pytest.approx(
        np.exp(-np.array(expected["limits"])), rel=1e-4
    )
    risk = mle.predict({"cells": [0, 300]})["estimate"]
    assert risk.tolist() == pytest.approx([0, -np.expm1(-300 * np.exp(expected["estimate"]))])


def test_a_free_slope_contains_the_offset():
    single_hit, free = build_dilution().mle(), build_dilution("y | trials(24) ~ log(cells)").mle()
    expected = EXPECTED["dilution"]["single_hit_statistic"]
    assert free.test_nested(single_hit).statistic == pytest.approx(expected, abs=1e-6)
    both = build_dilution("y | trials(24) ~ log(cells) + offset(log(cells))").mle()
    assert both.test("log(cells)").statistic == pytest.approx(expected, abs=1e-6)
    with pytest.raises(bl.FormulaError, match="Neither model is a special case"):
        build_dilution("y | trials(24) ~ cells").mle().test_nested(single_hit)


def test_posterior_matches_integration_in_any_units():
    location = np.log(np.log(2))
    scale = np.log(np.log(0.2) / np.log(0.8)) / np.log(16)
    intercept, offset = np.linspace(-8, -4, 4001), np.log(DILUTION["cells"].to_numpy())
    risk = -np.expm1(-np.exp(intercept[:, None] + offset))
    density = stats.binom.pmf(DILUTION["y"], 24, risk).prod(axis=1)
    density *= stats.t(4, location - offset.mean(), 3 * scale).pdf(intercept)
    expected = np.interp([0.025, 0.5, 0.975], density.cumsum() / density.sum(), intercept)
    for unit in (1, 1e6):
        posterior = build_dilution(data=DILUTION.assign(cells=DILUTION["cells"] / unit)).fit(seed=1)
        found = posterior.summary().loc["Intercept", ["lower", "estimate", "upper"]]
        assert (found - np.log(unit)).tolist() == pytest.approx(expected, abs=0.025)


def test_pymc_and_a_saved_fit_keep_the_offset(tmp_path):
    check = build_dilution().cross_check()
    assert check.ok
    assert check.map["Intercept"] == pytest.approx(EXPECTED["dilution"]["estimate"], abs=1e-4)
    check.mle.save(tmp_path / "fit.nc")
    assert bl.load(tmp_path / "fit.nc").params.equals(check.mle.params)


def test_offset_beside_a_group_effect_matches_lme4():
    formula = "cases | trials(n) ~ period + offset(log(n)) + (1 | herd)"
    mle = bl.Model(formula, bl.datasets.load("cbpp")).mle()
    assert mle.params.tolist() == pytest.approx(EXPECTED["herd_offset"]["estimate"], abs=1e-3)


def test_ordinal_offset_matches_clm():
    formula, levels = (
        "severity | weights(count) ~ years + offset(log(years))",
        ["normal", "mild", "severe"],
    )
    mle = bl.Model(formula, bl.datasets.load("pneumo"), family="ordinal", levels=levels).mle()
    expected = EXPECTED["ordinal_offset"]
    assert mle.params.tolist() == pytest.approx(expected["estimate"], rel=1e-5)
    assert mle.se.tolist() == pytest.approx(expected["se"], rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_an_offset_in_a_covariate_only_moves_its_slope(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(1, 5, 12), "z": rng.normal(size=12)})
    data["y"] = rng.binomial(30, stats.norm.cdf(0.5 * data["x"] - 1.5))
    link, shift = (
        ["logit", "probit", "cloglog", "aranda_ordaz_asymmetric"][seed],
        rng.uniform(-1, 1),
    )
    plain, shifted = (
        bl.Model(f"y | trials(30) ~ x + z{term}", data, link=link).mle()
        for term in ("", f" + offset({shift} * x - z) + offset(z)")
    )
    assert shifted.loglik == pytest.approx(plain.loglik, abs=1e-6)
    assert shifted.params["x"] == pytest.approx(plain.params["x"] - shift, abs=1e-3)


def test_fit_many_keeps_the_offset():
    data = pd.concat([DILUTION.assign(assay=name) for name in "ab"])
    table = bl.fit_many(SINGLE_HIT, data, "assay", link="cloglog").query("quantity == 'Intercept'")
    assert table["estimate"].tolist() == pytest.approx([EXPECTED["dilution"]["estimate"]] * 2)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("cells:offset(cells)", "a term of its own"),
        ("1 - offset(cells)", "a term of its own"),
        ("offset(scale(cells))", "must be arithmetic"),
        ("offset(cells) + offset(cells)", "twice"),
        ("offset(log(cells - 60))", r"'cells' makes offset.* undefined .* row 0"),
    ],
)
def test_an_invalid_offset_is_rejected(terms, message):
    with pytest.raises((bl.FormulaError, bl.DataError), match=message):
        build_dilution(f"y | trials(24) ~ {terms}")
