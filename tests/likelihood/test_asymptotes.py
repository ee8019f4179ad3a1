"""`maximum=`, `background_by=` and ordinal backgrounds, against drc and SciPy likelihoods."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logit

import bayes_links as bl

TESTS = Path(__file__).parents[1]
EXPECTED = json.loads((TESTS / "reference" / "composed.json").read_text())
FORMULA = "y | trials(100) ~ log(dose)"
DOSES = np.array([0.0, 1, 2, 4, 8, 16, 32])
RISING, FALLING = np.array([9, 11, 21, 36, 52, 62, 60]), np.array([61, 57, 49, 33, 14, 6, 1])
GRADE_COUNTS = np.array([[40, 8, 2], [36, 10, 4], [27, 15, 8], [12, 18, 20], [3, 9, 38]])
GRADE_DOSES = np.array([0.0, 1, 3, 10, 30])
GRADES = pd.DataFrame(
    {"dose": GRADE_DOSES.repeat(3), "grade": [0, 1, 2] * 5, "count": GRADE_COUNTS.ravel()}
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:(test_asymptotes|scipy)")


def read_outside(name):
    if not (path := TESTS.parents[1] / "shared" / "data" / "outside" / f"{name}.csv").exists():
        pytest.skip(f"{name} is not distributed with the project")
    return pd.read_csv(path)


def build_model(y=RISING, **options):
    return bl.Model(FORMULA, {"dose": DOSES, "y": y}, **options)


def build_ordinal(**options):
    return bl.Model(
        "grade | weights(count) ~ log(dose)", GRADES, family="ordinal", background=True, **options
    )


def maximise(loglik, start):
    def compute_loss(x):
        return -np.nan_to_num(loglik(*x), nan=-1e10, neginf=-1e10)

    for _ in range(2):
        start = minimize(
            compute_loss, start, method="Nelder-Mead", tol=1e-9, options={"maxfev": 5000}
        ).x
    return start, loglik(*start)


def compute_loglik(intercept, slope, background, maximum, y=RISING):
    risk = background + (maximum - background) * expit(intercept + slope * np.log(DOSES))
    return stats.binom.logpmf(y, 100, risk).sum(axis=-1)


def compute_ordinal_loglik(slope, first, second, first_background, second_background):
    backgrounds = np.array([first_background, second_background])
    net = expit(slope * np.log(GRADE_DOSES)[:, None] - np.array([first, second]))
    at_least = np.c_[np.ones(5), backgrounds + (1 - backgrounds) * net, np.zeros(5)]
    return (GRADE_COUNTS * np.log(-np.diff(at_least))).sum()


def assert_on_boundary(mle, constrained_loglik, level=0.95):
    assert 2 * (mle.loglik - constrained_loglik) == pytest.approx(
        stats.chi2(1).ppf(level), abs=0.01
    )


def test_earthworms_match_drc():
    mle = bl.Model(
        "number | trials(total) ~ log(dose)", read_outside("earthworms"), maximum=True
    ).mle()
    expected = EXPECTED["earthworms"]
    assert mle.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    found = [*mle.params[["log(dose)", "maximum"]], mle.effective_dose()["estimate"].item()]
    assert found == pytest.approx(
        [expected[name] for name in ("slope", "maximum", "ed50")], rel=1e-4
    )


def test_selenium_matches_drc():
    formula = "dead | trials(total) ~ log(conc) * C(type)"
    mle, expected = (
        bl.Model(formula, read_outside("selenium"), background_by="type").mle(),
        EXPECTED["selenium"],
    )
    assert expected["loglik"] <= mle.loglik < expected["loglik"] + 1e-3
    assert mle.params.iloc[-4:].tolist() == pytest.approx(expected["background"], abs=2e-4)
    assert mle.effective_dose(method="delta")["estimate"].tolist() == pytest.approx(
        expected["ed50"], rel=1e-3
    )


def test_both_asymptotes_and_their_profile_limits():
    mle = build_model(background=True, maximum=True).mle()
    estimate, loglik = maximise(compute_loglik, [-3, 2, 0.1, 0.6])
    assert mle.params.tolist() == pytest.approx(estimate, abs=1e-4)
    assert mle.loglik == pytest.approx(loglik, abs=1e-7)
    for limit in mle.confint().loc["maximum"]:
        assert_on_boundary(
            mle, maximise(lambda *x, m=limit: compute_loglik(*x, m), estimate[:3])[1]
        )
    queries = [
        (mle.effective_dose(0.5), lambda b, m: 0.5, 0.95),
        (mle.effective_dose(0.4, net=False), lambda b, m: (0.4 - b) / (m - b), 0.95),
        (mle.benchmark_dose(0.1), lambda b, m: 0.1 * (1 - b) / (m - b), 0.9),
        (mle.benchmark_dose(0.1, "added"), lambda b, m: 0.1 / (m - b), 0.9),
    ]
    for table, compute_net, level in queries:
        for dose in table.loc[0, ["lower", "upper"]]:

            def compute_constrained(slope, b, m, dose=dose, compute_net=compute_net):
                return compute_loglik(logit(compute_net(b, m)) - slope * np.log(dose), slope, b, m)

            assert_on_boundary(mle, maximise(compute_constrained, estimate[1:])[1], level)


def test_a_level_above_the_maximum_is_unreachable():
    row = build_model(background=True, maximum=True).mle().effective_dose(0.9, net=False).iloc[0]
    assert np.isnan(row["estimate"])
    assert "unreachable" in row["note"]


def test_controls_of_a_falling_curve_are_at_the_maximum():
    mle = build_model(FALLING, maximum=True).mle()
    estimate, loglik = maximise(lambda a, b, m: compute_loglik(a, b, 0.0, m, FALLING), [2, -2, 0.6])
    assert mle.params.tolist() == pytest.approx(estimate, abs=1e-4)
    assert mle.loglik == pytest.approx(loglik, abs=1e-7)
    assert mle.predict({"dose": [0]})["estimate"].item() == pytest.approx(estimate[2], abs=1e-5)
    mirror = build_model(100 - FALLING, background=True).mle()
    assert mle.test("log(dose)").df == 1
    columns = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(
        mle.effective_dose()[columns], mirror.effective_dose()[columns], rtol=1e-3
    )
    with pytest.raises(bl.DataError, match="Count the other outcome"):
        mle.benchmark_dose()


def test_posterior_of_a_maximum_matches_integration():
    x, y = np.log(DOSES[1:]), FALLING
    a, b, m = np.meshgrid(
        *(np.linspace(*ends, 70) for ends in ((-2, 0.8), (-3.4, -1), (0.45, 0.8)))
    )
    slope = b / x.std()
    loglik = compute_loglik(*(v[..., None] for v in (a - slope * x.mean(), slope, 0 * m, m)), y)
    density = np.exp(loglik) * (1 + (a * a + b * b) / 36) ** -3 * stats.norm(1, 0.5).pdf(m)
    posterior = build_model(y, maximum=True).fit(seed=1)
    for values, row in (
        (m, posterior.summary().loc["maximum"]),
        (np.exp(x.mean() - a / slope), posterior.effective_dose().iloc[0]),
    ):
        order = np.argsort(values.ravel())
        cdf = density.ravel()[order].cumsum() / density.sum()
        expected = np.interp([0.025, 0.5, 0.975], cdf, values.ravel()[order])
        assert row[["lower", "estimate", "upper"]].tolist() == pytest.approx(
            expected, abs=0.2 * row["se"]
        )


def test_fixed_asymptotes_are_nested_in_estimated_ones():
    free, fixed = (build_model(background=True, maximum=value).mle() for value in (True, 0.7))
    expected = maximise(lambda *x: compute_loglik(*x, 0.7), [-3, 2, 0.1])[1]
    assert fixed.loglik == pytest.approx(expected, abs=1e-7)
    assert free.test_nested(fixed).statistic == pytest.approx(
        2 * (free.loglik - expected), abs=1e-6
    )


def test_a_background_for_each_level_equals_separate_fits():
    counts = {"a": [3, 8, 20, 41, 70, 90, 97], "b": [22, 25, 24, 35, 50, 77, 91]}
    data = pd.concat([pd.DataFrame({"dose": DOSES, "y": y, "form": k}) for k, y in counts.items()])
    mle = bl.Model(f"{FORMULA} * form", data, background_by="form").mle()
    doses, risks = mle.benchmark_dose(risk="added"), mle.predict({"dose": 0, "form": ["a", "b"]})
    for i, (name, y) in enumerate(counts.items()):
        alone = build_model(y, background=True).mle()
        assert mle.params[f"background[{name}]"] == pytest.approx(
            alone.params["background"], abs=1e-6
        )
        assert risks["estimate"][i] == pytest.approx(alone.params["background"], abs=1e-6)
        columns = ["estimate", "lower", "upper"]
        assert doses.loc[i, columns].tolist() == pytest.approx(
            alone.benchmark_dose(risk="added").loc[0, columns].tolist(), rel=1e-3
        )
    shared = bl.Model(f"{FORMULA} * form", data, background=True).mle()
    assert mle.test_nested(shared).df == 1


def test_a_numeric_column_makes_the_background_linear():
    rng, dose, age = np.random.default_rng(0), np.tile(DOSES, 3), np.repeat([2.0, 5, 10], 7)

    def compute_risk(intercept, slope, young, old):
        background = young + (old - young) * (age - 2) / 8
        return background + (1 - background) * expit(intercept + slope * np.log(dose))

    y = rng.binomial(100, compute_risk(-4, 2, 0.05, 0.3))
    mle = bl.Model(FORMULA, {"dose": dose, "y": y, "age": age}, background_by="age").mle()
    expected = maximise(
        lambda *x: stats.binom.logpmf(y, 100, compute_risk(*x)).sum(), [-4, 2, 0.1, 0.2]
    )[0]
    assert list(mle.params.index[2:]) == ["background[age=2]", "background[age=10]"]
    assert mle.params.tolist() == pytest.approx(expected, abs=1e-4)
    assert mle.effective_dose()["estimate"].item() == pytest.approx(
        np.exp(-expected[0] / expected[1]), rel=1e-4
    )
    with pytest.raises(bl.DataError, match="'age' is outside the data's range"):
        mle.predict({"dose": 1, "age": 30})


def test_ordinal_backgrounds_and_their_profile_limits():
    mle = build_ordinal().mle()
    estimate, loglik = maximise(compute_ordinal_loglik, [1, 2, 3.5, 0.2, 0.05])
    assert mle.params.tolist() == pytest.approx(estimate, abs=1e-4)
    assert mle.loglik == pytest.approx(loglik, abs=1e-7)
    at_zero = mle.predict({"dose": [0]}, cumulative=True)["estimate"]
    assert at_zero.tolist() == pytest.approx(estimate[3:], abs=1e-5)
    assert (mle.summary()["lower"].iloc[3:] > 0).all()
    for limit in mle.confint().loc["background[2]"]:
        assert_on_boundary(
            mle, maximise(lambda *x, b=limit: compute_ordinal_loglik(*x, b), estimate[:4])[1]
        )
    for dose in mle.benchmark_dose(grade=2).loc[0, ["lower", "upper"]]:

        def compute_constrained(slope, gap, *backgrounds, dose=dose):
            second = slope * np.log(dose) - logit(0.1)
            return compute_ordinal_loglik(slope, second - gap, second, *backgrounds)

        assert_on_boundary(mle, maximise(compute_constrained, [1.3, 1.3, 0.2, 0.05])[1], 0.9)


MODELS = {
    "maximum": lambda **options: build_model(background=True, maximum=True, **options),
    "background[2]": build_ordinal,
    "background[b]": lambda **options: bl.Model(
        FORMULA,
        {
            "dose": np.tile(DOSES, 2),
            "y": np.r_[RISING, RISING + 9],
            "form": np.repeat(["a", "b"], 7),
        },
        background_by="form",
        maximum=0.8,
        **options,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_pymc_finds_the_same_maximum(name):
    assert MODELS[name]().cross_check().ok


@pytest.mark.parametrize(
    ("name", "value"), [("maximum", 0.7), ("background[2]", 0.08), ("background[b]", 0.2)]
)
def test_a_prior_applies_to_the_reported_value_and_is_saved(name, value, tmp_path):
    posterior = MODELS[name](priors={name: pm.Normal.dist(value, 1e-3)}).fit(seed=1)
    assert posterior.summary().loc[name, ["estimate", "se"]].tolist() == pytest.approx(
        [value, 1e-3], abs=1.5e-4
    )
    posterior.save(tmp_path / "fit.nc")
    assert bl.load(tmp_path / "fit.nc").summary().equals(posterior.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maximum": 1.5}, "up to 1 to fix it"),
        ({"maximum": 0.1, "background": 0.2}, r"above the background \(0.2\)"),
        ({"background_by": "dose"}, "the response or the dose"),
        ({"background_by": "form"}, "no column 'form'"),
        ({"background_by": "form", "background": 0.1}, "Leave out background=0.1"),
        ({"maximum": True}, "responding controls"),
    ],
)
def test_invalid_asymptotes_are_rejected(options, message):
    with pytest.raises((bl.FormulaError, bl.DataError), match=message):
        build_model(**options)


def test_responding_controls_do_not_reverse_a_rising_curve():
    data = {"dose": [0, 1, 2, 4, 8, 16], "y": [3, 0, 0, 1, 3, 10], "n": [50] * 6}
    with pytest.raises(bl.DataError, match="responding controls"):
        bl.Model("y | trials(n) ~ log(dose)", data, maximum=True)


def test_unbalanced_backgrounds_do_not_reverse_rising_curves():
    data = {
        "s": ["a"] * 5 + ["b"] * 5,
        "dose": [0, 1, 2, 4, 8] * 2,
        "y": [150, 11, 13, 16, 19, 1, 4, 12, 30, 50],
        "n": [300, 20, 20, 20, 20, 50, 100, 100, 100, 100],
    }
    nested = bl.Model("y | trials(n) ~ s + log(dose)", data, background_by="s")
    assert nested.with_options(maximum=True).mle().loglik >= nested.mle().loglik - 1e-6


def test_a_benchmark_above_the_plateau_is_unreachable():
    data = {"dose": [0, 1, 2, 4, 8, 16, 32], "y": [4, 9, 20, 38, 55, 62, 61], "n": [100] * 7}
    mle = bl.Model("y | trials(n) ~ log(dose)", data, background=True, maximum=True).mle()
    found = mle.benchmark_dose(0.8).iloc[0]
    assert found["lower"] == np.inf and found["note"].startswith("unreachable")
    assert not hasattr(mle, "leverage")
    with pytest.raises(bl.FormulaError, match="relative to other parameters"):
        mle.profile("maximum")


def test_models_with_and_without_a_maximum_are_averaged_at_one_level_of_risk():
    data = {"dose": [1, 2, 4, 8, 16, 32], "y": [5, 11, 19, 26, 30, 33], "n": [60] * 6}
    fits = {
        str(flag): bl.Model("y | trials(n) ~ log(dose)", data, maximum=flag).fit(seed=1)
        for flag in (True, False)
    }
    for names in (["True", "False"], ["False", "True"]):
        comparison = bl.compare({name: fits[name] for name in names})
        found, expected = (comparison.effective_dose(0.3, net=net) for net in (True, False))
        assert found["estimate"][0] == pytest.approx(expected["estimate"][0])
        assert found["risk"][0] == "net of background"
