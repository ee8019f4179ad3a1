"""Design effects, poly-k counts, and the trend test of dose groups."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_links as bl

FORMULA = "y | trials(n) ~ dose"
STUDY = pd.DataFrame({"dose": [0, 7, 35, 175], "n": [470, 211, 232, 241], "y": [11, 6, 2, 14]})


def test_a_common_design_effect_inflates_the_variance_by_itself():
    plain = bl.Model(FORMULA, STUDY).mle()
    model = bl.Model(FORMULA, STUDY.assign(effect=2.7), design_effect="effect")
    assert_allclose(model.mle().params, plain.params, rtol=1e-6)
    assert_allclose(model.mle().se, np.sqrt(2.7) * plain.se, rtol=1e-5)


def test_rao_scott_counts_are_fractions_in_both_engines(tmp_path):
    data = STUDY.assign(y=[0, 6, 2, 14])
    p = data["y"] / data["n"]
    predicted = np.exp(1.6852 + 0.0624) * p**0.3310 + np.exp(1.8327 + 0.0545) * p**0.3690
    events, trials = (data[name] / np.maximum(predicted / 2, 1) for name in "yn")
    model = bl.Model(FORMULA, data, design_effect="rat")
    risk = (mle := model.mle()).fitted
    terms = special.xlogy(events, risk) + special.xlog1py(trials - events, -risk)
    expected = np.sum(terms + np.log(special.binom(trials, events)))
    assert mle.loglik == pytest.approx(expected)
    assert mle.benchmark_dose()["bmr"][0] == 0.05
    assert model.cross_check().ok
    model.fit(seed=1).save(tmp_path / "fit.nc")
    assert_allclose(bl.load(tmp_path / "fit.nc").idata["observed_data"]["y"], events)
    replicates = pm.draw(model.to_pymc()["y"], 20, random_seed=1)
    assert np.all(replicates <= trials.to_numpy() + 1e-9)


def test_poly_k_counts_an_early_death_as_a_fraction():
    animals = pd.DataFrame(
        {
            "ppm": [0, 0, 0, 5, 5, 5, 9, 9],
            "week": [104, 52, 104, 26, 78, 104, 52, 104],
            "tumour": [0, 0, 0, 1, 0, 0, 1, 1],
        }
    )
    table = bl.adjust_poly_k(animals, dose="ppm", time="week", tumour="tumour")
    assert_allclose(table["at_risk"], [2.125, 2.421875, 2])
    assert list(table["tumours"]) == [0, 1, 2]
    model = bl.Model("tumours | trials(at_risk) ~ ppm", table, design_effect="design_effect")
    assert "6.5469 effective trials" in model.describe()[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design_effect": "half"}, "below 1"),
        ({"design_effect": "hamster"}, "hamster"),
        ({"design_effect": 2.0}, "column's name"),
        ({"design_effect": "rat", "family": "beta_binomial"}, "does not apply"),
    ],
)
def test_invalid_design_effects_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bl.Model(FORMULA, STUDY.assign(half=0.5), **options)


def test_the_trend_of_four_groups_is_the_correlation_of_individuals():
    doses = np.repeat(STUDY["dose"], STUDY["n"])
    affected = np.concatenate(
        [np.arange(n) < y for n, y in zip(STUDY["n"], STUDY["y"], strict=True)]
    )
    z = np.sqrt(len(doses)) * np.corrcoef(doses, affected)[0, 1]
    found = bl.Model(FORMULA, STUDY).trend_test()
    assert (found.statistic, found.p_value) == pytest.approx((z, stats.norm.sf(z)))
