"""The limits of one curve's maximum likelihood fit, against exhaustive profiles."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from assays import (
    ASSAYS,
    CONTROLLED,
    SERIES,
    WITH_BACKGROUND,
    build_model,
    get_limits,
    simulate_assay,
)
from numpy.testing import assert_allclose
from profiles import Assay, find_limit_errors
from scipy import optimize, special, stats
from support import mark_slow

import bayes_links as bl

RISKS = np.array([1e-7, 0.001, 0.03, 0.3, 0.7, 0.97, 0.999, 1 - 1e-7])


def find_errors(data, link="logit", logarithmic=True, background=False):
    """In the profile limits of the ED50, the BMD, the slope and two predictions."""
    term = "log(dose)" if logarithmic else "dose"
    mle = build_model(*data, term, link=link, background=background).mle()
    assay = Assay(*data, link, logarithmic, background)
    best, tested = assay.find_max_loglik(), assay.dose[assay.dose > 0]
    is_separated = mle.status == "separated" and best > -1e-4
    near = np.sort(np.r_[tested[0] / 20, tested * 0.999, tested * 1.001, tested[-1] * 20])
    doses = np.r_[1e-280, near, 1e280] if logarithmic else np.r_[1e-8, near, 1e8]
    signed = doses if logarithmic else np.r_[-doses[[-1, -2]], doses]
    slopes = np.array([-1e4, -3, -0.3, 0.3, 3, 1e4]) / assay.span
    checks = {
        "ED50": (
            mle.effective_dose(),
            lambda d: assay.profile_effective_dose(d, 0.5),
            signed,
            0.95,
        ),
        "slope": (mle.confint().iloc[[1]], assay.profile_slope, slopes, 0.95),
    }
    if not (logarithmic and mle.params.iloc[1] < 0):  # Such a curve starts at 1, and has no BMD.
        profile = partial(assay.profile_benchmark_dose, bmr=0.1)
        checks["BMD"] = mle.benchmark_dose(), profile, doses, 0.9
    for dose in (0 if background else tested[0], tested[1:3].mean()):
        table = mle.predict({"dose": dose}, method="profile")
        checks[f"risk at {dose}"] = table, lambda p, d=dose: assay.profile_risk(d, p), RISKS, 0.95
    return [
        f"{name}: {error}"
        for name, (table, profile, candidates, level) in checks.items()
        for error in find_limit_errors(
            lambda value, f=profile: 2 * (best - f(value)),
            get_limits(table),
            candidates,
            level,
            is_separated,
        )
    ]


@pytest.mark.parametrize("name", mark_slow(ASSAYS, "all events", "steep"))
def test_limits_are_the_edges_of_the_confidence_set(name):
    assert not find_errors(ASSAYS[name])


@pytest.mark.parametrize("name", ["flat", "falling", "one partial"])
def test_limits_for_a_straight_line_in_dose(name):
    assert not find_errors(ASSAYS[name], "probit", logarithmic=False)


@pytest.mark.parametrize("name", mark_slow(WITH_BACKGROUND, "flat", "step", "one partial"))
def test_limits_with_a_background(name):
    assert not find_errors(WITH_BACKGROUND[name], background=True)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 90))]
)
def test_a_finite_limit_has_the_critical_ratio_in_random_assays(seed):
    link = ["logit", "probit", "cloglog"][seed % 3]
    assert not find_errors(simulate_assay(seed), link, logarithmic=bool(seed % 4))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ((SERIES, [0, 0, 4, 10, 10], 10), [4, 3.5515, 5.1321]),
        (([1, 2, 3, 4, 5], [0, 0, 10, 20, 20], 20), [3, 2.8245, 3.1514]),
    ],
)
def test_one_partial_kill_has_an_estimate_and_finite_limits(data, expected):
    found = build_model(*data).mle().effective_dose().iloc[0]
    assert_allclose(found[["estimate", "lower", "upper"]].astype(float), expected, atol=1e-4)
    assert np.isnan(found["se"])
    assert not found["note"]


def test_limits_enclose_both_pieces_of_a_confidence_set():
    found = build_model(*ASSAYS["rare"]).mle().effective_dose().iloc[0]
    assay = Assay(*ASSAYS["rare"])
    threshold = assay.find_max_loglik() - stats.chi2.ppf(0.95, 1) / 2
    edges = [
        optimize.brentq(lambda d: assay.profile_effective_dose(d, 0.5) - threshold, *bracket)
        for bracket in ((1, 30), (30, 1e6))
    ]
    assert (found["lower"], found["upper"]) == (0, np.inf)
    assert "doses from {:.4g} to {:.4g} are excluded".format(*edges) in found["note"]


def test_a_negative_study_has_a_finite_bmdl():
    data = CONTROLLED, [6, 5, 5, 4], 50
    found = build_model(*data, "dose").mle().benchmark_dose().iloc[0]
    assay = Assay(*data, logarithmic=False)
    ratio = 2 * (assay.find_max_loglik() - assay.profile_benchmark_dose(found["lower"], 0.1))
    assert ratio == pytest.approx(stats.chi2.ppf(0.9, 1), abs=1e-3)
    assert np.isnan(found["estimate"])
    assert found["upper"] == np.inf


@pytest.mark.parametrize("name", ["regular", "flat", "falling", "steep"])
def test_wald_intervals_follow_from_the_expected_information(name):
    (dose, events, trials), z = ASSAYS[name], stats.norm.ppf(0.975)
    x = np.column_stack([np.ones(len(dose)), np.log(dose)])
    beta = optimize.root(lambda b: (events - trials * special.expit(x @ b)) @ x, [0, 0]).x
    risk = special.expit(x @ beta)
    v = np.linalg.inv((x.T * trials * risk * (1 - risk)) @ x)
    mle, signs = build_model(*ASSAYS[name]).mle(), np.array([-z, z])
    expected = special.expit((x @ beta)[:, None] + np.sqrt(np.diag(x @ v @ x.T))[:, None] * signs)
    assert_allclose(get_limits(mle.predict()), expected, rtol=1e-4)
    expected = np.exp(beta[1] + signs * np.sqrt(v[1, 1]))
    assert_allclose(get_limits(mle.odds_ratios(method="wald")), expected, rtol=1e-4)
    at = np.array([1, -beta[0] / beta[1]])
    expected = np.exp(at[1] + signs * np.sqrt(at @ v @ at) / abs(beta[1]))
    assert_allclose(get_limits(mle.effective_dose(method="delta")), expected, rtol=1e-3)
    (a, b), (c, d) = np.outer(beta, beta) - z * z * v
    expected = np.exp(np.sort(np.roots([d, b + c, a]))) if d > 0 else [0, np.inf]
    assert_allclose(get_limits(mle.effective_dose(method="fieller")), expected, rtol=1e-4)


def test_an_odds_ratio_under_separation_has_a_finite_lower_limit():
    lower, upper = get_limits(build_model(*ASSAYS["one partial"]).mle().odds_ratios())
    assay = Assay(*ASSAYS["one partial"])
    ratio = 2 * (assay.find_max_loglik() - assay.profile_slope(np.log(lower)))
    assert (ratio, upper) == (pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3), np.inf)


def test_a_background_on_its_bound_is_not_taken_as_known():
    mle = build_model(*WITH_BACKGROUND["zero background"], background=True).mle()
    found = mle.predict({"dose": 0})
    assert found["interval"].item() == "95% profile"
    assert_allclose(get_limits(found), get_limits(mle.confint().loc[["background"]]), atol=1e-4)
    assert found["upper"].item() > 0.02


@pytest.mark.parametrize("seed", range(6))
def test_limits_widen_with_the_level_and_move_with_p(seed):
    mle = build_model(*simulate_assay(100 + seed)).mle()
    by_level = np.array([get_limits(mle.effective_dose(level=x)) for x in (0.8, 0.95, 0.99)])
    assert (by_level[1:, 0] <= by_level[:-1, 0] * 1.001).all()
    assert (by_level[1:, 1] * 1.001 >= by_level[:-1, 1]).all()
    by_p = get_limits(mle.effective_dose([0.1, 0.3, 0.5, 0.9]))
    by_p = by_p[::-1] if mle.params.iloc[1] < 0 else by_p
    bounded = by_p[(by_p[:, 0] > 0) & (by_p[:, 1] < np.inf)]
    assert (bounded[1:] * 1.001 >= bounded[:-1]).all()


def test_a_dose_beyond_the_knots_of_a_spline_is_unreachable():
    beetles = bl.datasets.load("beetles")
    mle = bl.Model("dead | trials(n) ~ bs(logdose, df=3)", beetles).mle()
    found = mle.effective_dose(0.1).iloc[0]
    assert np.isnan(found["estimate"])
    assert "unreachable" in found["note"]
    # Without inner knots the spline is a cubic, here through the ED10 at its upper limit.
    x = np.vander(10 * (beetles["logdose"] - found["upper"]), 4)[:, :3]

    def compute_deficit(beta):
        risk = special.expit(special.logit(0.1) + x @ beta)
        return mle.loglik - stats.binom.logpmf(beetles["dead"], beetles["n"], risk).sum()

    ratio = 2 * optimize.minimize(compute_deficit, np.zeros(3)).fun
    assert ratio == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_only_the_separated_term_is_called_infinite():
    groups = np.repeat(["a", "b", "c"], [6, 6, 1])
    data = pd.DataFrame({"group": groups, "litter": range(13), "y": [3] * 6 + [5] * 6 + [0]})
    message = bl.Model("y | trials(10) ~ group + (1 | litter)", data).mle().message
    assert "no finite estimate of group[T.c]. " in message
    assert "sd_litter: at the lower end of its range" in message


@pytest.mark.parametrize("method", ["profile", "fieller", "delta"])
def test_a_stray_animal_does_not_reverse_a_dose(method):
    for events, side, end in (([0, 3, 1, 0], "upper", np.inf), ([0, 50, 49, 47], "lower", 0)):
        found = build_model(CONTROLLED, events, 50).mle().effective_dose(method=method).iloc[0]
        assert np.isnan(found["estimate"])
        assert found[side] == end
        assert "falls with log dose" in found["note"]


def test_a_fall_from_responding_animals_has_no_safe_dose():
    found = build_model(CONTROLLED, [0, 5, 2, 1], 50).mle().benchmark_dose().iloc[0]
    assert (found["lower"], found["upper"]) == (0, np.inf)


def test_separated_grades_leave_the_slope_unbounded():
    counts = [10, 0, 0, 10, 0, 0, 3, 7, 0, 0, 4, 6, 0, 0, 10]
    data = {"dose": np.repeat(SERIES, 3), "grade": [0, 1, 2] * 5, "count": counts}
    mle = bl.Model("grade | weights(count) ~ log(dose)", data, family="ordinal").mle()
    assert mle.status == "separated"
    assert mle.confint().loc["log(dose)", "upper"] == np.inf


@pytest.mark.parametrize("events", [[0, 1, 0, 0], [0, 1, 1, 0]])
def test_the_bmdl_after_a_chance_fall_is_tested_against_the_flat_curve(events):
    bmdl = build_model(CONTROLLED, events, 50).mle().benchmark_dose()["lower"].item()
    risk = sum(events) / 150
    flat = sum(events) * np.log(risk) + (150 - sum(events)) * np.log1p(-risk)
    ratio = 2 * (flat - Assay(CONTROLLED, events, 50).profile_benchmark_dose(bmdl, 0.1))
    assert ratio == pytest.approx(stats.chi2.ppf(0.9, 1), abs=0.01)


def test_a_slope_just_short_of_significance_leaves_a_dose_unbounded():
    data = [0, 30, 170, 1100], [12, 16, 17, 19], np.array([24, 23, 24, 23])
    assert not find_errors(data, "probit", logarithmic=False)


@pytest.mark.parametrize("size", [5, 50])
def test_without_events_the_limit_is_clopper_and_pearsons(size):
    mle = bl.Model("y | trials(n) ~ group", {"group": ["a", "b"], "n": size, "y": [0, size]}).mle()
    upper = mle.predict({"group": "a"})["upper"].item()
    assert upper == pytest.approx(stats.beta.ppf(0.975, 1, size), rel=1e-3)


def test_a_limit_far_below_a_separated_coefficient_is_reached():
    """Under the cauchit's heavy tails, the fitted slope is about 30,000 times its lower limit."""
    doses, events = np.array([50, 110, 230, 430, 1300]), np.array([0, 0, 0, 11, 50])
    data = {"dose": [0, *doses], "n": 50, "y": [0, *events]}
    model = bl.Model("y | trials(n) ~ log(dose)", data, link="cauchit", background=True)
    slope = model.mle().confint().loc["log(dose)", "lower"]

    def compute_deviance(eta):
        risks = stats.cauchy.cdf(eta + slope * np.log(doses / 430))
        logs = stats.binom.logpmf(events, 50, [events / 50, risks]).sum(axis=1)
        return 2 * (logs[0] - logs[1])

    deviance = optimize.minimize_scalar(compute_deviance, bounds=(-5, 1)).fun
    assert deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)
