"""Mistyped, unbalanced and incomplete studies, and the new models in the older analyses."""

import numpy as np
import pandas as pd
import pytest
from support import reference

import bayes_links as bl

LIVE = bl.datasets.load("simulated_teratology").query("dead == 0")
WEIGHT, MALFORMED = (f"{name} ~ dose + (1 | litter)" for name in ("weight", "malformed"))
DOSES, NOISE = np.repeat([0, 10, 30, 100], 20), np.random.default_rng(0).normal(0, 0.3, 80)


def test_a_mistyped_weight_is_named():
    data, row = LIVE.copy(), LIVE.index[-5]
    data.loc[row, "weight"] *= 3
    curves = bl.compare_curves(WEIGHT, data, ["power"], family="normal")
    assert curves.status == "no curve fits"
    assert f"row {row} " in curves.benchmark_dose()["note"].item()
    assert f"row {row} " in bl.Model(WEIGHT, data, family="normal").mle().misfit


def test_a_real_runt_is_not_an_outlier():
    formula = "weight ~ treatment + litter_size + sex + (1 | litter)"
    assert not bl.Model(formula, bl.datasets.load("rat_pup_weights"), family="normal").mle().misfit


def test_the_adverse_direction_allows_for_offsets_and_covariates():
    time, male = np.repeat([10, 8, 5, 2], 20), (np.arange(80) % 20 < DOSES / 6 + 2) * 1
    data = {"dose": DOSES, "time": time, "male": male, "y": 10 - 0.01 * DOSES + 3 * male + NOISE}
    data["count"] = np.round(50 * time * np.exp(0.008 * DOSES))
    rate = bl.Model("count ~ dose + offset(log(time))", data, family="poisson").mle()
    assert rate.benchmark_dose(method="delta")["estimate"].item() == pytest.approx(
        np.log(1.05) / 0.008, rel=0.02
    )
    mean = bl.Model("y ~ dose + male", data, family="normal").mle()
    assert mean.benchmark_dose(dose="dose", at={"male": 0})["estimate"].item() == pytest.approx(
        50, rel=0.3
    )


@pytest.mark.parametrize(("formula", "family"), [(WEIGHT, "normal"), (MALFORMED, "binomial")])
def test_restarted_litter_numbers_are_refused_for_single_fetuses(formula, family):
    restarted = LIVE.assign(litter=LIVE.groupby("dose")["litter"].rank(method="dense"))
    with pytest.raises(bl.DataError, match=r"\(1 \| dose:litter\)"):
        bl.Model(formula, restarted, family=family)


@pytest.mark.parametrize(
    ("doses", "means", "status"),
    [
        (DOSES, 10 - 3.0 * (DOSES > 0), "full response at the lowest dose"),
        (DOSES + 50, 10 - 3 * (DOSES + 50) / (DOSES + 100), "no controls"),
    ],
)
def test_a_measurements_verdict_says_when_the_prior_sets_the_bmdl(doses, means, status):
    assert (
        bl.compare_curves("y ~ dose", {"dose": doses, "y": means + NOISE}, family="normal").status
        == status
    )


@pytest.mark.parametrize(
    ("family", "response"),
    [("normal", "weight ~ x"), ("poisson", "count ~ x + offset(log(exposure))")],
)
def test_nested_groupings_have_lme4s_likelihood_ratio(family, response):
    mixed = reference("mixed")
    terms = "(1 | lab/litter)", "(1 | litter)"
    larger, smaller = (
        bl.Model(f"{response} + {term}", mixed["data"], family=family).mle() for term in terms
    )
    logliks = {case["term"]: case["loglik"] for case in mixed["fits"] if case["family"] == family}
    test = larger.test_nested(smaller)
    assert test.statistic == pytest.approx(2 * (logliks[terms[0]] - logliks[terms[1]]), abs=2e-3)
    assert "conservative" in test.note
    assert (
        larger.test_nested(
            bl.Model(f"{response} + (1 | lab)", mixed["data"], family=family).mle()
        ).df
        == 1
    )


def test_summed_fetuses_keep_their_litters_under_another_family():
    model = bl.Model(MALFORMED, LIVE, family="beta_binomial").with_options(family="binomial")
    pd.testing.assert_series_equal(model.mle().params, bl.Model(MALFORMED, LIVE).mle().params)


def test_ways_of_treating_litters_are_ranked_from_single_fetuses():
    ranking = bl.compare_links(
        MALFORMED, LIVE, ["logit"], litters=["random", "beta_binomial", "ignored"], seed=0
    )
    assert list(ranking.table.index)[2:] == ["logit (ignored)"]


def test_many_measurements_need_no_dose():
    table = bl.fit_many(
        WEIGHT, LIVE.eval("half = litter % 2"), "half", engine="mle", family="normal"
    )
    assert set(table["status"]) == {"converged"}


def test_a_litter_curve_refuses_the_totals_of_dose_groups():
    with pytest.raises(bl.DataError, match="a row for each litter"):
        bl.Model(
            "y | trials(n) ~ dose",
            {"dose": [0, 1, 2, 4], "n": [99] * 4, "y": [2, 9, 20, 50]},
            curve="nctr",
        )
