import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import mark_slow, reference, teratology

import bayes_links as bl

EPA = reference("bmds")
DATA = pd.DataFrame(EPA["data"])
MODELS = {
    "Logistic": ("dose", "logit", None),
    "Probit": ("dose", "probit", None),
    "LogLogistic": ("log(dose)", "logit", True),
    "LogProbit": ("log(dose)", "probit", True),
    "Weibull": ("log(dose)", "cloglog", True),
}
LIMITS = ["estimate", "lower", "upper"]


def model_of(name, data=DATA):
    term, link, background = MODELS[name]
    return bl.Model(f"affected | trials(n) ~ {term}", data, link=link, background=background)


@pytest.mark.parametrize("case", EPA["fits"], ids=lambda case: f"{case['model']}-{case['risk']}")
def test_bmd_and_its_limits_match_pybmds(case):
    found = model_of(case["model"]).mle().benchmark_dose(0.1, case["risk"]).iloc[0]
    assert found["estimate"] == pytest.approx(case["bmd"], rel=1e-3)
    # pybmds reads its limits off a spline through a stepped profile.
    assert_allclose([found["lower"], found["upper"]], [case["bmdl"], case["bmdu"]], rtol=0.01)
    assert found["interval"] == "BMDL and BMDU: one-sided 95%, profile"


def test_posterior_limits_are_the_5th_and_95th_percentiles():
    posterior = model_of("Logistic").fit(seed=1)
    a, b = posterior.values.reshape(-1, 2).T
    base = special.expit(a)
    bmd = (special.logit(base + 0.1 * (1 - base)) - a) / b
    assert_allclose(posterior.benchmark_dose()[LIMITS].iloc[0], np.quantile(bmd, [0.5, 0.05, 0.95]))


@pytest.mark.parametrize("litter", ["population", "typical", 3])
@pytest.mark.parametrize(
    "link", mark_slow(["logit", "aranda_ordaz_asymmetric"], "aranda_ordaz_asymmetric")
)
def test_a_litter_models_bmd_gives_that_risk(litter, link):
    mle = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(), link=link).mle()
    found = mle.benchmark_dose(litter=litter).iloc[0]
    base, risk = mle.predict({"dose": [0, found["estimate"]]}, litter=litter)["estimate"]
    assert found["bmr"] == 0.05
    assert (risk - base) / (1 - base) == pytest.approx(0.05, abs=1e-7)
    assert 0 < found["lower"] < found["estimate"] < found["upper"]
    assert str(litter) in found["scope"]


def test_the_bmd_is_averaged_over_links_and_litter_models():
    comparison = bl.compare_links(
        "affected | trials(n) ~ dose + (1 | litter)",
        teratology(),
        ["logit", "cloglog"],
        litters=["random", "beta_binomial"],
        seed=1,
    )
    each, pooled = comparison.benchmark_dose(by_model=True), comparison.benchmark_dose().iloc[0]
    assert len(each) == 4
    assert each["estimate"].min() < pooled["estimate"] < each["estimate"].max()
    assert each["lower"].min() < pooled["lower"] < each["lower"].max()


def test_weak_evidence_is_flagged():
    flat = DATA.assign(affected=[3, 4, 5, 6, 6])
    for fit in (model_of("LogLogistic", flat).mle(), model_of("LogLogistic", flat).fit(seed=1)):
        found = fit.benchmark_dose().iloc[0]
        assert "BMDU/BMDL is above 50" in found["note"]
        assert found["extrapolated"]
    early = model_of("Weibull", DATA.assign(affected=[3, 30, 35, 41, 44])).mle().benchmark_dose()
    assert "10-fold below the lowest dose" in early["note"][0]


def test_one_dose_group_still_has_limits():
    found = model_of("Logistic", DATA.iloc[[0, 3]]).mle().benchmark_dose().iloc[0]
    assert found["lower"] < 0.9 * found["estimate"] < 0.8 * found["upper"]


def test_a_falling_curve_has_no_bmd():
    found = model_of("Logistic", DATA.assign(affected=DATA["affected"].to_numpy()[::-1])).mle()
    assert "unreachable" in found.benchmark_dose()["note"][0]


def test_impossible_requests():
    with pytest.raises(bl.DataError, match="added risk of 0.95 cannot be reached"):
        model_of("LogLogistic").mle().benchmark_dose(0.95, "added")
    with pytest.raises(bl.DataError, match="measured from dose 0"):
        model_of("Logistic", DATA.assign(dose=DATA["dose"] - 20)).mle().benchmark_dose()


def test_a_fall_is_judged_against_the_variation_between_litters():
    data = pd.DataFrame({"litter": range(17), "dose": 2.0 ** (np.arange(17) % 5), "n": 10})
    data["y"] = [4, 8, 0, 8, 0, 9, 9, 7, 2, 3, 10, 6, 0, 0, 9, 2, 4]
    with pytest.raises(bl.DataError, match="falls"):
        bl.Model("y | trials(n) ~ log(dose)", data).mle().benchmark_dose()
    found = bl.Model("y | trials(n) ~ log(dose) + (1 | litter)", data).mle().benchmark_dose()
    assert found["upper"].item() < 1  # Over half are affected at that dose.


def test_a_fall_within_groups_is_clear_however_much_they_differ():
    data = pd.DataFrame({"lab": np.repeat(list("abcd"), 4), "dose": [1, 3, 10, 30] * 4, "n": 50})
    data["y"] = [6, 3, 1, 1, 19, 11, 5, 3, 37, 28, 18, 10, 46, 42, 35, 26]
    with pytest.raises(bl.DataError, match="falls"):
        bl.Model("y | trials(n) ~ log(dose) + (1 | lab)", data).mle().benchmark_dose()
