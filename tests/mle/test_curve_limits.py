"""Profile limits of monotone curves, against profiles written with SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayes_links as bl

FORMULA, DOSES = "y | trials(n) ~ dose", np.array([0.0, 1.0, 3.0, 9.0])
CRITICAL_DROP = stats.chi2.ppf(0.9, 1) / 2


def fit_curve(curve, events, size=50):
    data = pd.DataFrame({"dose": DOSES, "n": size, "y": events})
    return bl.Model(FORMULA, data, curve=curve).mle()


def maximise_loglik(events, compute_extra, bounds, size=50):
    """Over the background and the parameters of `compute_extra`."""

    def compute_deviance(x):
        with np.errstate(all="ignore"):
            extra = np.where(DOSES > 0, compute_extra(*x[1:, :, None]), 0.0)
        risk = np.clip(x[0, :, None] + (1 - x[0, :, None]) * extra, 1e-300, 1 - 1e-16)
        return -stats.binom.logpmf(events, size, risk).sum(axis=-1)

    options = {"vectorized": True, "updating": "deferred", "polish": False, "tol": 1e-7}
    return -optimize.differential_evolution(
        compute_deviance, [(0, 0.6), *bounds], rng=0, **options
    ).fun


@pytest.mark.parametrize("events", [[1, 2, 3, 10], [4, 7, 17, 8], [0, 3, 9, 24]], ids=str)
def test_a_hill_bmdu_is_infinite_exactly_if_a_plateau_at_the_bmr_is_accepted(events):
    mle = fit_curve("hill", events)
    plateau_loglik = maximise_loglik(
        events,
        lambda middle, slope: 0.1 * special.expit(slope * (np.log(DOSES) - middle)),
        [(-8, 8), (1, 18)],
    )
    is_accepted = plateau_loglik > mle.loglik - CRITICAL_DROP
    assert is_accepted == (events[-1] < 20)
    assert np.isinf(mle.benchmark_dose()["upper"].item()) == is_accepted


@pytest.mark.parametrize("seed", range(6))
def test_weibull_limits_lie_on_the_profile_of_random_studies(seed):
    rng = np.random.default_rng(seed)
    hazard = rng.uniform(0.5, 2) * (DOSES / 9) ** rng.uniform(0.7, 4)
    events = rng.binomial(50, 1 - rng.choice([1, 0.9]) * np.exp(-hazard))
    mle = fit_curve("weibull", events)
    table = mle.benchmark_dose([0.01, 0.1])
    for bmr, *limits in table[["bmr", "lower", "upper"]].to_numpy():
        for limit in limits:
            loglik = maximise_loglik(
                events,
                lambda slope, p=bmr, dose=limit: 1 - (1 - p) ** ((DOSES / dose) ** slope),
                [(1, 18)],
            )
            assert mle.loglik - loglik == pytest.approx(CRITICAL_DROP, abs=1e-3)


@pytest.mark.parametrize("background", [True, False])
def test_a_hill_bmdu_of_added_risk_is_infinite_if_its_plateau_is_accepted(background):
    events = np.array([int(background), 2, 3, 9 if background else 8])
    mle = bl.Model(
        FORMULA, {"dose": DOSES, "n": [50] * 4, "y": events}, curve="hill", background=background
    ).mle()
    lowest, middle, slope = (
        x[..., None]
        for x in np.meshgrid(
            np.linspace(0, 0.06, 13) * background, np.linspace(-1, 2.2, 33), [1, 1.5, 2, 4, 18]
        )
    )
    risk = lowest + 0.1 * special.expit(slope * (np.log(DOSES + 1e-300) - middle))
    assert stats.binom.logpmf(events, 50, risk).sum(axis=-1).max() > mle.loglik - CRITICAL_DROP
    assert mle.benchmark_dose(0.1, "added")["upper"].item() == np.inf


@pytest.mark.parametrize("events", [[0, 0, 0, 12], [0, 0, 0, 4], [0, 0, 0, 25]], ids=str)
def test_a_plateau_that_the_data_do_not_need_is_1(events):
    """The steepest log-logistic curve through the top dose's risk is then the estimate."""
    mle = fit_curve("hill", events)
    expected = 9 * np.exp((special.logit(0.1) - special.logit(events[-1] / 50)) / 18)
    assert mle.params["maximum"] == 1
    assert mle.benchmark_dose()["estimate"].item() == pytest.approx(expected, rel=1e-4)
