"""Limits for potency, categories, litters and shapes, against likelihoods written with SciPy."""

import numpy as np
import pandas as pd
import pytest
from assays import (
    ASSAYS,
    CATEGORIES,
    LITTERS,
    PAIRS,
    SEPARATE_LINES,
    SERIES,
    build_model,
    build_two_groups,
    get_limits,
)
from numpy.testing import assert_allclose
from profiles import Assay, find_limit_errors, maximise_on_grid, solve_profile
from scipy import optimize, special, stats
from support import mark_slow, outside, teratology

import bayes_links as bl


def maximise(compute_loglik, *starts):
    """The best of Nelder-Mead searches, each restarted once."""
    best = -np.inf
    for start in starts:
        for _ in range(2):
            with np.errstate(all="ignore"):
                found = optimize.minimize(
                    lambda x: -np.fmax(compute_loglik(x), -1e300),
                    start,
                    method="Nelder-Mead",
                    options={"xatol": 1e-5, "fatol": 1e-7},
                )
            start = found.x
        best = max(best, -found.fun)
    return best


@pytest.mark.parametrize("name", mark_slow(PAIRS, "falling", "one partial", "both separated"))
def test_potency_limits_allow_for_both_doses(name):
    first, second = (Assay(SERIES, events, 20) for events in PAIRS[name])
    best = first.find_max_loglik() + second.find_max_loglik()

    def profile(assay, log_doses):
        slopes = np.sinh(np.linspace(-21, 21, 1201))[:, None] * 1e-3
        eta = slopes[..., None] * (assay.x - log_doses[:, None])
        return (assay.events * eta - assay.trials * np.logaddexp(0, eta)).sum(axis=-1).max(axis=0)

    def compute_lr(ratio):
        def compute_loglik(u):
            return profile(first, u) + profile(second, u - np.log(ratio))

        near = np.sort(np.r_[np.linspace(-1, 4, 41), first.x - 5e-5, first.x + 5e-5])
        return 2 * (
            best - maximise_on_grid(compute_loglik, [np.unique([near, near + np.log(ratio)])])
        )

    mle = bl.Model(SEPARATE_LINES, build_two_groups(*PAIRS[name])).mle()
    limits, candidates = (
        get_limits(mle.relative_potency("group")),
        np.array([1e-8, 0.1, 1, 10, 1e8]),
    )
    assert not find_limit_errors(compute_lr, limits, candidates, 0.95)


def test_a_potency_is_unbounded_if_both_curves_may_start_at_the_level():
    """Beside such a pair of Box-Cox curves, the two doses have every ratio."""
    data = build_two_groups([8, 11, 13, 14, 17], [9, 10, 13, 15, 16])
    dose, is_second = data["dose"].to_numpy(), data["group"].eq("B").to_numpy()

    def compute_loglik(intercept, shift, slope, power):
        eta = intercept + shift * is_second + slope * dose**power
        return stats.binom.logpmf(data["y"], data["n"], special.expit(eta)).sum()

    best = maximise(lambda x: compute_loglik(*x), [-1, 0, 1, 0.5])
    singular = maximise(lambda x: compute_loglik(0, 0, *x), [0.1, 1])
    assert 2 * (best - singular) < stats.chi2.ppf(0.95, 1)
    found = bl.Model("y | trials(n) ~ boxcox(dose) + group", data).mle().relative_potency("group")
    assert np.isfinite(found["estimate"].item())
    assert list(get_limits(found)) == [0, np.inf]


def test_the_potency_of_lampricide_between_two_months():
    data = outside("lamprey").query("nominal_dose > 0 and month in ['May', 'June']")
    mle = bl.Model("response | trials(total) ~ log10(dose) * month", data, link="probit").mle()
    found = mle.relative_potency("month", reference="May")
    assert_allclose(found[["estimate", "lower", "upper"]], [[0.47, 0.4448, 0.4938]], atol=1e-4)


@pytest.mark.parametrize("method", ["profile", "fieller", "delta", None])
@pytest.mark.parametrize("seed", range(3))
def test_swapping_the_reference_inverts_a_potency(seed, method):
    rng = np.random.default_rng(seed)
    eta = rng.uniform(0.5, 3, (2, 1)) * (np.log(SERIES) - rng.uniform(0.5, 2, (2, 1)))
    model = bl.Model(
        SEPARATE_LINES, build_two_groups(*rng.binomial(20, special.expit(eta)).tolist())
    )
    fit = model.mle() if method else model.fit(seed=seed)
    forward, back = (fit.relative_potency("group", reference=x, p=0.3, method=method) for x in "AB")
    with np.errstate(divide="ignore"):
        assert_allclose(get_limits(forward), 1 / get_limits(back)[::-1], rtol=1e-3)
    assert forward["estimate"].item() * back["estimate"].item() == pytest.approx(1, rel=1e-3)


def test_wald_limits_of_a_potency_between_unequal_slopes():
    mle = bl.Model(SEPARATE_LINES, build_two_groups(*PAIRS["unequal slopes"])).mle()
    a, b, da, db = (
        mle.params.index.get_loc(n)
        for n in ("Intercept", "log(dose)", "group[T.B]", "log(dose):group[T.B]")
    )
    beta, v, z = mle.params.to_numpy(), mle.cov.to_numpy(), stats.norm.ppf(0.975)

    def compute_log_ratio(x):
        return (x[a] + x[da]) / (x[b] + x[db]) - x[a] / x[b]

    gradient = optimize.approx_fprime(beta, compute_log_ratio)
    expected = compute_log_ratio(beta) + np.array([-z, z]) * np.sqrt(gradient @ v @ gradient)
    assert_allclose(
        get_limits(mle.relative_potency("group", method="delta")), np.exp(expected), 1e-5
    )
    # Fieller's limits are the extremes of the ratio over the Wald ellipsoid.
    factor = z * np.linalg.cholesky(v)
    expected = [
        sign
        * maximise(
            lambda x, s=sign: s * compute_log_ratio(beta + factor @ x / np.linalg.norm(x)),
            sign * gradient @ factor,
        )
        for sign in (-1, 1)
    ]
    found = mle.relative_potency("group", method="fieller")
    assert_allclose(get_limits(found), np.exp(expected), rtol=1e-4)


@pytest.mark.parametrize("name", CATEGORIES)
def test_limits_of_a_crossing_and_of_odds(name):
    counts, x = np.array(CATEGORIES[name]), np.arange(4.0)
    data = pd.DataFrame({"x": x.repeat(3), "y": list("abc") * 4, "count": counts.ravel()})
    mle = bl.Model("y | weights(count) ~ x", data, family="multinomial").mle()

    def profile(x0, log_odds):
        """With these log odds of b against a at x0."""

        def compute_loglik(theta):
            slope = np.sinh(theta[0]) / max(1, abs(x0) / 4)
            eta = [0 * x, log_odds + slope * (x - x0), theta[1] + theta[2] * x]
            return np.sum(counts * special.log_softmax(np.column_stack(eta), axis=1))

        return maximise(compute_loglik, [0.5, -1, 0.5], [4, -4, 4])

    crossing = get_limits(mle.crossing("b", "a"))
    candidates = np.array([-1e6, 0.5, 2.5, 1e6])
    assert not find_limit_errors(
        lambda v: 2 * (mle.loglik - profile(v, 0)), crossing, candidates, 0.95
    )
    odds = get_limits(mle.odds("b", "a", {"x": 1.2}, method="profile"))
    assert not find_limit_errors(
        lambda v: 2 * (mle.loglik - profile(1.2, np.log(v))), odds, np.array([1e-9, 1, 1e9]), 0.95
    )


@pytest.mark.parametrize("name", mark_slow(LITTERS, "no variation", "rare"))
def test_limits_of_the_variation_between_litters(name):
    events, z = np.array(LITTERS[name]), np.linspace(-7, 7, 701)
    weights = special.softmax(-z * z / 2)
    mle = bl.Model("y | trials(10) ~ (1 | litter)", {"y": events, "litter": range(10)}).mle()

    def compute_loglik(intercept, sd):
        risk = special.expit(intercept + sd * z)
        return np.log(stats.binom.pmf(events[:, None], 10, risk) @ weights).sum()

    def compute_vpc(intercept, sd):
        risk = special.expit(intercept + sd * z)
        mean = weights @ risk
        return weights @ (risk - mean) ** 2 / (mean * (1 - mean))

    def profile(find_sd):
        found = optimize.minimize_scalar(lambda a: -compute_loglik(a, find_sd(a)), bounds=(-25, 3))
        return -found.fun

    sds = np.array(solve_profile(lambda sd: profile(lambda _: sd), mle.params.iloc[1], (0, 25)))
    assert_allclose(get_limits(mle.confint().iloc[[1]]), sds, rtol=3e-3, atol=1e-3)
    assert_allclose(get_limits(mle.icc()), sds**2 / (sds**2 + np.pi**2 / 3), atol=1e-3)

    def profile_vpc(vpc):
        return profile(lambda a: optimize.brentq(lambda sd: compute_vpc(a, sd) - vpc, 0, 500))

    expected = solve_profile(profile_vpc, max(compute_vpc(*mle.params), 1e-9), (1e-9, 0.95))
    assert_allclose(get_limits(mle.vpc()), expected, atol=1e-3)


@pytest.mark.parametrize("name", mark_slow(["regular", "flat", "falling", "steep"], "steep"))
def test_limits_of_a_shape_and_of_a_power(name):
    dose, events, trials = map(np.array, ASSAYS[name])
    axes = [np.sinh(np.linspace(-6, 6, 81))] * 2

    def profile(x, compute_log_sf):
        def compute_loglik(slope, level):
            log_q = compute_log_sf(level[..., None] + slope[..., None] * (x - x[2]) / np.ptp(x))
            return stats.binom.logpmf(events, trials, -np.expm1(log_q)).sum(axis=-1)

        return maximise_on_grid(compute_loglik, axes, 13)

    link = bl.get_link("aranda_ordaz_asymmetric").with_range(lambda_=(0.01, 20))
    checks = {
        "link_lambda": (
            build_model(*ASSAYS[name], link=link).mle(),
            lambda v: profile(np.log(dose), lambda eta: -np.logaddexp(0, eta + np.log(v)) / v),
            np.array([0.0101, 0.5, 3, 19.99]),
        ),
        "lambda_dose": (
            build_model(*ASSAYS[name], "boxcox(dose, bounds=(-2, 2))").mle(),
            lambda v: profile(special.boxcox(dose, v), lambda eta: -np.logaddexp(0, eta)),
            np.array([-1.999, -0.5, 0.5, 1.999]),
        ),
    }
    for parameter, (mle, compute_profile, candidates) in checks.items():
        limits = get_limits(mle.confint().loc[[parameter]])
        assert not find_limit_errors(
            lambda v, m=mle, f=compute_profile: 2 * (m.loglik - f(v)), limits, candidates, 0.95
        )


def test_several_litters_at_once():
    model = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(litters=12))
    for fit in (model.mle(), model.fit(seed=1)):
        for ask in (
            fit.effective_dose,
            lambda f=fit, **options: f.predict({"dose": 50}, **options),
        ):
            expected = pd.concat([ask(litter=1), ask(litter=2)], ignore_index=True)
            pd.testing.assert_frame_equal(ask(litter=[1, 2]).reset_index(drop=True), expected)
    with pytest.raises(bl.DataError, match="list of one or more labels"):
        fit.predict(litter=[])


def test_a_share_of_variance_reaches_0_if_the_sd_does():
    mle = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(0.5, 16)).mle()
    assert 0 < mle.variance_test().statistic < stats.chi2.ppf(0.95, 1)
    assert mle.icc()["lower"].item() == 0
    assert mle.vpc({"dose": 50})["lower"].item() == 0
