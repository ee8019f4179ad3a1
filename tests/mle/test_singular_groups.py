"""Small studies with groups, whose likelihood has maxima at singular covariances."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayes_links as bl

STUDIES = pd.read_csv(Path(__file__).parents[1] / "reference" / "few_groups.csv").groupby("study")


@pytest.mark.parametrize("study", STUDIES.groups)
def test_the_maximum_is_that_of_lme4(study):
    data = STUDIES.get_group(study)
    family, expected = data[["family", "loglik"]].iloc[0]
    response = "y | trials(n)" if family == "binomial" else "y"
    mle = bl.Model(f"{response} ~ x + (x | g)", data, family=family).mle()
    assert mle.loglik == pytest.approx(expected, abs=2e-3)


def test_a_coarse_rules_maximum_at_a_large_sd_causes_no_refusal():
    outcomes = np.repeat(
        [[0, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1]], [21, 3, 3, 2, 1], 0
    )
    data = {"g": np.arange(90) // 3, "x": np.arange(90) % 3, "y": outcomes.ravel()}
    mle = bl.Model("y ~ x + (1 + x | g)", data).mle()
    intercept, slope, intercept_sd, slope_sd, correlation = mle.params
    first, second = np.reshape(np.meshgrid(*[np.linspace(-7, 7, 561)] * 2), (2, -1, 1))
    slopes = slope + slope_sd * (correlation * first + np.sqrt(1 - correlation**2) * second)
    etas = intercept + intercept_sd * first + slopes * np.arange(3)
    logs = special.log_expit(etas) @ outcomes.T + special.log_expit(-etas) @ (1 - outcomes.T)
    expected = np.log(special.softmax(-(first**2 + second**2)[:, 0] / 2) @ np.exp(logs)).sum()
    assert mle.loglik == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("link", ["identity", "aranda_ordaz_symmetric"])
def test_groups_with_an_sd_of_zero_leave_the_errors_at_a_boundary_unchanged(link):
    events = [0, 3, 9, 15, 20, 0, 4, 9, 14, 20, 0, 3, 10, 15, 20]
    data = {"g": np.arange(15) // 5, "x": np.arange(15) % 5, "n": 20, "y": events}
    actual, expected = (
        bl.Model(f"y | trials(n) ~ {terms}", data, link=link)
        .mle()
        .predict({"x": 1}, method="delta")
        for terms in ("x + (1 | g)", "x")
    )
    assert actual["se"].item() == pytest.approx(expected["se"].item(), rel=0.02)


def test_crossing_ordinal_lines_keep_the_variance_of_the_groups():
    counts = [15, 4, 1, 4, 10, 6, 14, 4, 2, 3, 6, 11, 10, 2, 8, 1, 1, 18, 9, 0, 11, 1, 0, 19]
    data = {"g": np.arange(24) // 3, "x": np.arange(24) // 6, "y": [*"abc"] * 8, "w": counts}
    mle = bl.Model(
        "y | weights(w) ~ x + (1 | g)", data, family="ordinal", levels=[*"abc"], nonparallel="x"
    ).mle()
    assert mle.status == "boundary"
    assert np.isfinite(mle.litter_effects()["estimate"]).all()
    predicted = mle.predict({"x": 1}, method="delta")
    observed = np.reshape(counts, (4, 2, 3))[1] / 20
    assert predicted["estimate"].to_numpy() == pytest.approx(observed.mean(axis=0), abs=0.05)
    # The groups differ by more than the binomial error of 40 independent animals.
    assert predicted["se"].iloc[0] > np.sqrt(0.25 / 40)
