"""The monotone curves, against EPA's pybmds and against their formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import mark_slow, reference, teratology

import bayes_links as bl

FORMULA = "y | trials(n) ~ dose"
REFERENCE = reference("bmds_curves")
STUDY = pd.DataFrame(REFERENCE["studies"]["sigmoid"])
REFERENCE_HAZARD = -np.log(0.9)
EXTRA_RISKS = {
    "quantal_linear": lambda x, p: -np.expm1(-x),
    "multistage": lambda x, p: (
        -np.expm1(-REFERENCE_HAZARD * ((1 - p["share_2"]) * x + p["share_2"] * x**2))
    ),
    "weibull": lambda x, p: -np.expm1(-(x ** p["slope"])),
    "gamma": lambda x, p: special.gammainc(p["shape"], x),
    "log_logistic": lambda x, p: 1 / (1 + x ** -p["slope"]),
    "log_probit": lambda x, p: special.ndtr(p["slope"] * np.log(x)),
    "hill": lambda x, p: (
        (p["maximum"] - p["background"]) / (1 - p["background"]) / (1 + x ** -p["slope"])
    ),
    "logistic": lambda x, p: (
        1 - special.expit(-special.logit(p["background"]) - x) / (1 - p["background"])
    ),
    "probit": lambda x, p: (
        1 - special.ndtr(-special.ndtri(p["background"]) - x) / (1 - p["background"])
    ),
    "flexible": lambda x, p: (
        p["fraction"] / (1 + x ** -p["slope"])
        + (1 - p["fraction"]) / (1 + (x / np.exp(p["separation"])) ** -p["slope"])
    ),
}
"""Of x = dose * exp(Intercept), as the manual gives them."""


@pytest.mark.parametrize(
    "expected", REFERENCE["fits"], ids=lambda f: f"{f['study']}-{f['curve']}-{f['restricted']}"
)
def test_mles_match_pybmds(expected):
    data = pd.DataFrame(REFERENCE["studies"][expected["study"]])
    mle = bl.Model(FORMULA, data, curve=expected["curve"], restricted=expected["restricted"]).mle()
    constant = np.log(special.comb(data["n"], data["y"])).sum()
    assert mle.loglik - constant == pytest.approx(expected["loglik"], abs=1e-3)
    found = mle.benchmark_dose().iloc[0]
    assert found["estimate"] == pytest.approx(expected["bmd"], rel=5e-3)
    assert found["lower"] == pytest.approx(expected["bmdl"], rel=1e-2)


@pytest.mark.parametrize("curve", EXTRA_RISKS)
def test_posterior_risks_and_doses_follow_the_documented_formula(curve):
    fit = bl.Model(FORMULA, STUDY, curve=curve).fit(seed=1)
    draws = dict(zip(fit.summary().index, fit.values.reshape(4000, -1).T, strict=True))

    def compute_extra(dose):
        return EXTRA_RISKS[curve](dose * np.exp(draws["Intercept"]), draws)

    risks = draws["background"] + (1 - draws["background"]) * compute_extra(55.0)
    found = fit.predict({"dose": [55.0]}).iloc[0]
    assert_allclose([found["lower"], found["upper"]], np.quantile(risks, [0.025, 0.975]), 1e-6)
    bmdl = fit.benchmark_dose(0.05)["lower"][0]
    assert np.mean(compute_extra(bmdl) > 0.05) == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize(
    "curve", mark_slow(EXTRA_RISKS, *EXTRA_RISKS.keys() - {"weibull", "logistic", "gamma"})
)
def test_the_pymc_model_has_the_same_maximum(curve):
    assert bl.Model(FORMULA, STUDY, curve=curve).cross_check().ok


def test_a_factor_scales_the_dose():
    data = pd.concat([STUDY.assign(sex="f"), STUDY.assign(sex="m", dose=3 * STUDY["dose"])])
    both = bl.Model(f"{FORMULA} + sex", data, curve="weibull").mle().benchmark_dose()
    alone = next(f for f in REFERENCE["fits"] if (f["study"], f["curve"]) == ("sigmoid", "weibull"))
    assert_allclose(both["estimate"], [alone["bmd"], 3 * alone["bmd"]], rtol=1e-3)


def test_a_beta_binomial_curve_and_its_bmdl_match_scipy():
    data = teratology()
    events, trials, dose = (data[name].to_numpy() for name in ("affected", "n", "dose"))

    def compute_deviance(log_bmd, others):
        background, rho = special.expit(others)
        risk = 1 - (1 - background) * 0.95 ** (dose / np.exp(log_bmd))
        size = 1 / rho - 1
        return -2 * stats.betabinom.logpmf(events, trials, risk * size, (1 - risk) * size).sum()

    def compute_profile(log_bmd):
        return optimize.minimize(lambda x: compute_deviance(log_bmd, x), [-2, -2]).fun

    best = optimize.minimize(lambda x: compute_deviance(x[0], x[1:]), [2, -2, -2])
    model = bl.Model(
        "affected | trials(n) ~ dose", data, curve="quantal_linear", family="beta_binomial"
    )
    found = (mle := model.mle()).benchmark_dose().iloc[0]
    assert -2 * mle.loglik == pytest.approx(best.fun, abs=1e-4)
    assert compute_profile(np.log(found["lower"])) - best.fun == pytest.approx(2.7055, abs=0.01)


def test_a_litter_effect_on_a_curve_matches_the_same_link():
    data = teratology().query("dose > 0")
    curve = bl.Model(
        "affected | trials(n) ~ dose + (1 | litter)",
        data,
        curve="log_logistic",
        restricted=False,
        background=False,
    ).mle()
    link = bl.Model("affected | trials(n) ~ log(dose) + (1 | litter)", data).mle()
    assert curve.loglik == pytest.approx(link.loglik, abs=1e-3)
    columns = ["estimate", "lower", "upper"]
    assert_allclose(curve.effective_dose()[columns], link.effective_dose()[columns], rtol=5e-3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y | trials(n) ~ log(dose)", {"curve": "hill"}, "untransformed dose"),
        ("y | trials(n) ~ dose + I(dose**2)", {"curve": "hill"}, "appears once"),
        (FORMULA, {"curve": "hil"}, "hill"),
        (FORMULA, {"curve": "hill", "link": "probit"}, "replaces"),
        (FORMULA, {"restricted": False}, "applies only with"),
        (FORMULA, {"curve": "logistic", "background": False}, "background above 0"),
    ],
)
def test_invalid_curves_are_refused(formula, options, message):
    with pytest.raises(bl.FormulaError, match=message):
        bl.Model(formula, STUDY, **options)


@pytest.mark.parametrize("terms", ["conc", "dose", "weight + dose"])
def test_text_among_the_doses_is_refused_with_its_row(terms):
    doses = ["Control", 10, 30, 100]
    data = {"dose": doses, "conc": doses, "weight": [3, 5, 4, 6], "n": 50, "y": [1, 3, 9, 30]}
    with pytest.raises(bl.DataError, match=r"has text in row 0 \('Control'\)"):
        bl.compare_curves(f"y | trials(n) ~ {terms}", data)


def test_a_plateau_below_the_benchmark_still_has_a_finite_lower_limit():
    """At the BMDL, SciPy's constrained maximum is on the edge of the likelihood region."""
    dose, n, y = np.array([[0, 2, 8, 30, 110], [60, 40, 40, 35, 600], [0, 1, 1, 1, 8]])
    mle = bl.Model("y | trials(n) ~ dose", {"dose": dose, "n": n, "y": y}, curve="hill").mle()
    bmdl = mle.benchmark_dose()["lower"].item()

    def compute_loss(parameters):
        background, plateau, slope = parameters
        odds = (dose / bmdl) ** slope * 0.1 / (plateau - 0.1)
        return -stats.binom.logpmf(
            y, n, background + (1 - background) * plateau * odds / (1 + odds)
        ).sum()

    best = optimize.differential_evolution(
        compute_loss, [(0, 0.1), (0.1001, 1), (1, 18)], rng=1, tol=1e-5
    )
    assert 2 * (mle.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.9, 1), abs=0.02)
