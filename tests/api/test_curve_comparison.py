"""Averaging over monotone curves: evidence, doses, verdicts, litters, storage and EPA's rules."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from support import reference, teratology

import bayes_links as bl
from bayes_links.analysis.curve_selection import select_curve_by_rule
from bayes_links.specification.curve_set import build_curve_specifications

FORMULA = "y | trials(n) ~ dose"
LIMITS = ["lower", "estimate", "upper"]
REFERENCE = reference("bmds_curves")


def build_study(y, dose=(0, 10, 30, 100), n=50):
    return pd.DataFrame({"dose": dose, "n": n, "y": y})


STUDIES = {
    "sigmoid": pd.DataFrame(REFERENCE["studies"]["sigmoid"]),
    "negative": build_study([5, 4, 6, 5]),
    "step": build_study([0, 0, 0, 0, 5], [0, 5, 25, 125, 600], 10),
    "no controls": build_study([4, 9, 20], [1, 3, 9], 30),
}


@pytest.fixture(scope="module")
def comparison():
    return bl.compare_curves(FORMULA, STUDIES["sigmoid"], seed=1)


def integrate_curve(data, curve, bmd_shift=0.0):
    """The documented model on a grid: log BMDs, and prior times likelihood summed for each."""
    logs = np.log(data["dose"][data["dose"] > 0])
    prior = stats.norm((logs.min() + logs.max()) / 2, np.hypot(2.4, np.ptp(logs) / 2))
    log_bmd = prior.mean() + prior.std() * np.linspace(-5, 5, 1200)
    root = (np.arange(50) + 0.5) / 50 * np.sqrt(0.999)
    log_slope = np.log(1.5) + 0.5 * np.linspace(-3.8, 3.8, 31)
    masses = [
        prior.pdf(log_bmd - bmd_shift * prior.std()),
        stats.norm.pdf(root, 0, 0.5),
        stats.norm.pdf(log_slope, np.log(1.5), 0.5),
    ]
    bmd, background, slope = np.ix_(np.exp(log_bmd), root**2, np.exp(log_slope))
    joint = np.einsum("i,j,k->ijk", *(mass / mass.sum() for mass in masses))
    for dose, n, y in data[["dose", "n", "y"]].to_numpy():
        with np.errstate(over="ignore"):
            survival = {
                "quantal_linear": lambda x: 0.9**x,
                "weibull": lambda x: 0.9 ** (x ** (slope / (-9 * np.log(0.9)))),
                "log_logistic": lambda x: 1 / (1 + x ** (slope / 0.9) / 9),
                "none": lambda x: 1.0,
            }[curve](dose / bmd) * (1 - background)
        joint = joint * special.comb(n, y) * (1 - survival) ** y * survival ** (n - y)
    return log_bmd, joint.sum(axis=(1, 2))


def compute_grid_limits(log_bmd, mass):
    return np.exp(np.interp([0.05, 0.5, 0.95], (mass.cumsum() - mass / 2) / mass.sum(), log_bmd))


@pytest.mark.parametrize("study", STUDIES)
def test_evidence_weights_and_doses_match_quadrature(study):
    curves, data = ["quantal_linear", "weibull", "log_logistic"], STUDIES[study]
    found = bl.compare_curves(FORMULA, data, curves)
    (log_bmd, *_), masses = zip(*(integrate_curve(data, curve) for curve in curves), strict=True)
    evidences = np.sum(masses, axis=1)
    samples = found.average.samples
    assert_allclose([samples[c].log_evidence for c in curves], np.log(evidences), atol=0.05)
    null = integrate_curve(data, "none")[1].sum()
    assert found.log_bayes_factor == pytest.approx(np.log(evidences.mean() / null), abs=0.05)
    weights = found.benchmark_dose(by_model=True)["weight"][curves]
    assert_allclose(weights, evidences / evidences.sum(), atol=0.01)
    expected = compute_grid_limits(log_bmd, np.sum(masses, axis=0))
    assert_allclose(found.benchmark_dose()[LIMITS].iloc[0], expected, rtol=0.03)


def test_a_posteriors_evidence_and_prior_sensitivity_match_quadrature():
    data = STUDIES["sigmoid"]
    expected = np.log(integrate_curve(data, "weibull")[1].sum())
    posterior = bl.Model(FORMULA, data, curve="weibull").fit(seed=1)
    assert posterior.log_evidence == pytest.approx(expected, abs=0.05)
    table = bl.compare_curves(FORMULA, data, "weibull").prior_sensitivity()
    shifted = compute_grid_limits(*integrate_curve(data, "weibull", -1))
    assert_allclose(table.loc["BMD centred 1 SD lower", ["BMDL", "BMD", "BMDU"]], shifted, 0.03)


def test_the_table_has_weights_loo_and_limits(comparison):
    table = comparison.table
    assert len(table) == 10 and table["weight"].is_monotonic_decreasing
    assert table["weight"].sum() == pytest.approx(1)
    assert table.loc["hill", "elpd"] == comparison.fits["hill"].loo().elpd
    assert ((table["BMDL"] < table["BMD"]) & (table["BMD"] < table["BMDU"])).all()
    for name, fit in comparison.fits.items():
        assert fit.log_evidence == pytest.approx(table.loc[name, "log_evidence"], abs=0.05)
        assert fit.benchmark_dose()["estimate"][0] == pytest.approx(table.loc[name, "BMD"], 0.04)
    assert "log(BMD10) ~ Normal" in repr(comparison)


@pytest.mark.parametrize("seed", range(3))
def test_doses_do_not_depend_on_units_row_order_or_seed(seed):
    rng = np.random.default_rng(seed)
    data = build_study(rng.binomial(50, np.sort(rng.uniform(0, 0.7, 4))))
    factor = 10 ** rng.uniform(-6, 6)
    changed = data.assign(dose=factor * data["dose"]).iloc[::-1]
    first, second = (bl.compare_curves(FORMULA, own) for own in (data, changed))
    assert_allclose(factor * first.benchmark_dose()[LIMITS], second.benchmark_dose()[LIMITS], 5e-3)


@pytest.mark.parametrize(
    ("y", "status"),
    [
        ([5, 4, 6, 5], "no dose effect"),
        ([0, 0, 0, 0], "no dose effect"),
        ([5, 7, 9, 12], "weak evidence"),
        ([2, 5, 14, 35], "dose effect"),
        ([30, 22, 12, 4], "falling response"),
        ([1, 46, 48, 47], "full response at the lowest dose"),
        ([0, 45, 50, 3], "no curve fits"),
        ([10, 20, 12, 1], "no curve fits"),
    ],
)
def test_the_verdict_comes_with_a_finite_bmdl(y, status):
    found = bl.compare_curves(FORMULA, build_study(y))
    row = found.benchmark_dose().iloc[0]
    assert found.status == status and 0 < row["lower"] < np.inf
    assert row["note"].startswith(status) == (status != "dose effect")
    assert status != "no dose effect" or row["estimate"] > 100


def test_replicate_rows_are_litters_unless_a_family_is_named():
    data, formula = teratology(), "affected | trials(n) ~ dose"
    litters = bl.compare_curves(formula, data, "weibull", seed=1)
    pooled = bl.compare_curves(formula, data, "weibull", family="binomial")
    assert (litters.model.family, litters.model.options["rho_by"]) == ("beta_binomial", "dose")
    assert [own.benchmark_dose()["bmr"][0] for own in (litters, pooled)] == [0.05, 0.1]
    chains = litters.fits["weibull"].benchmark_dose()[LIMITS]
    assert_allclose(litters.benchmark_dose()[LIMITS], chains, rtol=0.08)
    few = data.groupby("dose").head(2)
    links = bl.compare_links(formula, few, ["logit"], seed=1)
    assert (links.model.family, links.model.options["rho_by"]) == ("beta_binomial", None)
    assert bl.compare_links(formula, few, ["logit"], family="binomial").model.family == "binomial"


def test_a_group_term_gives_the_doses_of_the_chains():
    formula, data = "affected | trials(n) ~ dose + (1 | litter)", teratology(litters=24)
    found = bl.compare_curves(formula, data, "log_logistic", background=0.05, seed=1)
    chains = found.model.fit(seed=1, draws=5000).benchmark_dose()[LIMITS]
    assert_allclose(found.benchmark_dose()[LIMITS], chains, rtol=0.12)


def test_a_prior_on_the_bmd_replaces_the_default():
    priors = {"BMD10": pm.LogNormal.dist(np.log(1e5), 0.1)}
    found = bl.compare_curves(FORMULA, STUDIES["negative"], ["weibull", "logistic"], priors=priors)
    expected = 1e5 * np.exp(0.1 * special.ndtri([0.05, 0.5, 0.95]))
    assert_allclose(found.benchmark_dose()[LIMITS].iloc[0], expected, rtol=0.01)
    assert not found.prior_sensitivity().index.str.startswith("BMD").any()


def test_comparisons_are_saved_and_pickled(comparison, tmp_path):
    links = bl.compare_links(FORMULA, STUDIES["sigmoid"], ["logit", "probit"], seed=1)
    for original in (comparison, links):
        original.save(tmp_path / "saved.nc")
        for other in (bl.load(tmp_path / "saved.nc"), pickle.loads(pickle.dumps(original))):
            assert_frame_equal(other.benchmark_dose(), original.benchmark_dose())
            assert (type(other), other.verdict) == (type(original), original.verdict)
    assert_frame_equal(other.table, links.table)


def test_fit_many_gives_each_studys_own_average():
    data = pd.concat(STUDIES, names=["study"]).reset_index(0)
    table = bl.fit_many(FORMULA, data, "study", engine="curves", curves=["weibull", "hill"])
    for row in table.itertuples():
        own = bl.compare_curves(FORMULA, STUDIES[row.study], ["weibull", "hill"])
        assert (row.quantity, row.status) == ("BMD10", own.status)
        assert row.lower == pytest.approx(own.benchmark_dose()["lower"][0])


def test_the_mle_table_has_the_fit_statistics_of_pybmds():
    data = pd.DataFrame(REFERENCE["studies"]["concave"])
    curves = ["quantal_linear", "weibull", "log_logistic", "logistic"]
    table = bl.compare_curves(FORMULA, data, curves).mle_table()
    fits = pd.DataFrame(REFERENCE["fits"]).query("study == 'concave'").drop_duplicates("curve")
    expected = fits.set_index("curve").loc[curves]
    constant = np.log(special.comb(data["n"], data["y"])).sum()
    assert_allclose(table["aic"] + 2 * constant, expected["aic"], atol=1e-2)
    assert_allclose(table["p_value"], expected["p_value"], rtol=1e-2)
    assert list(table["adequate"]) == list(expected["p_value"] >= 0.1)
    assert list(table.index[table["selected"]]) == ["log_logistic"]


def test_the_selection_rule():
    table = pd.DataFrame({"aic": [3, 2, 1], "adequate": [True, True, False]}, list("abc"))
    assert select_curve_by_rule(table.assign(BMDL=[1, 2.9, 0.1])) == "b"
    assert select_curve_by_rule(table.assign(BMDL=[1, 3.1, 0.1])) == "a"
    assert select_curve_by_rule(table.assign(BMDL=1, adequate=False)) is None


def test_the_figure_marks_the_doses_and_writes_ticks_in_full():
    found = bl.compare_curves(FORMULA, build_study([2, 5, 14, 35], [0, 750, 1500, 3000]), "gamma")
    (ax := found.plot(units="mg/kg")).figure.canvas.draw()
    marked = [line.get_xdata()[0] for line in ax.lines if line.get_label().startswith("BMD")]
    assert_allclose(marked, found.benchmark_dose()[["lower", "estimate"]].iloc[0])
    assert {"0", "1,500"} <= {label.get_text() for label in ax.get_xticklabels()}
    assert ax.get_xlabel() == "dose (mg/kg)"


def test_flat_draws_do_not_set_a_links_bmdl():
    data = build_study([5, 10, 12, 16], [0, 0.6, 1.9, 6.6])
    fit = bl.Model("y | trials(n) ~ log(dose)", data, background=True).fit(seed=1)
    intercept, slope, _ = fit.values.reshape(-1, 3).T
    log_bmd = (special.logit(0.1) - intercept) / slope
    weights = np.clip(slope * 0.1 / -np.log(0.9) / 0.75, 0, 1) ** 4
    weights[(slope > 0) & (log_bmd > 690)] = 1.0  # These curves never reach the benchmark.
    expected = np.quantile(log_bmd, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
    found = fit.benchmark_dose()
    assert_allclose(found[LIMITS].iloc[0], np.exp(expected), rtol=0.02)
    assert 1.21 / 5 < found["lower"][0] < 1.21  # That of pybmds' Bayesian average.
    assert "discounted" in found["note"][0]


def test_a_bmdl_that_depends_on_the_scale_of_dose_says_so():
    data = build_study([9, 19, 25, 42], [0, 2.08, 20.9, 62.5], [58, 58, 59, 59])
    linear, logarithmic = (
        bl.compare_links(f"y | trials(n) ~ {term}", data, ["logit"], background=True, seed=1)
        .benchmark_dose()
        .iloc[0]
        for term in ("dose", "log(dose)")
    )
    assert linear["lower"] < 20 * logarithmic["lower"]
    assert "depends on the formula's scale of dose" in linear["note"]


@pytest.mark.parametrize(
    "data", [build_study([1, 5, 5, 5], n=10), build_study([30, 31, 30], [10, 30, 100])]
)
def test_a_full_response_is_reported_whatever_the_evidence(data):
    assert bl.compare_curves(FORMULA, data).status == "full response at the lowest dose"


def test_a_falling_response_has_no_bmd_and_a_responding_group_is_named():
    falling = bl.compare_curves(FORMULA, build_study([20, 12, 8, 2])).benchmark_dose().iloc[0]
    assert np.isnan(falling["estimate"]) and falling["upper"] == np.inf
    outlying = bl.compare_curves(FORMULA, build_study([1, 7, 1, 1], n=[70, 38, 27, 31]))
    assert "the group at 10," in outlying.benchmark_dose()["note"][0]


def test_litters_are_recognised_beside_their_own_covariate_but_not_from_two_controls():
    data = teratology().assign(weight=np.random.default_rng(0).normal(300, 20, 60))
    formula = "affected | trials(n) ~ weight + dose"
    found = bl.compare_curves(formula, data, "quantal_linear")
    assert found.model.family == "beta_binomial" and "Dose: the column 'dose'" in found.describe()
    alone = bl.Model("affected | trials(n) ~ dose", data).trend_test()
    assert bl.Model(formula, data).trend_test("dose").statistic == pytest.approx(alone.statistic)
    two_controls = build_study([2, 3, 4, 8, 16], [0, 0, 10, 30, 100])
    assert bl.compare_curves(FORMULA, two_controls, "weibull").model.family == "binomial"


def test_the_mle_table_takes_a_level():
    table = bl.compare_curves(FORMULA, STUDIES["sigmoid"], "weibull").mle_table(level=0.99)
    expected = (
        bl.Model(FORMULA, STUDIES["sigmoid"], curve="weibull").mle().benchmark_dose(level=0.99)
    )
    assert table.loc["weibull", "BMDL"] == pytest.approx(expected["lower"][0])


def test_an_effective_dose_is_of_extra_risk_when_the_hill_curve_has_all_the_weight():
    data = build_study([100, 300, 700, 860, 860], [0, 1, 3, 30, 300], 2000)
    found = bl.compare_curves(FORMULA, data, ["hill", "quantal_linear"])
    assert found.average.weights["hill"] == pytest.approx(1)
    expected = found.benchmark_dose(0.2)["estimate"][0]
    assert found.effective_dose(0.2)["estimate"][0] == pytest.approx(expected)


def test_a_posterior_far_from_the_prior_is_integrated_from_a_full_fit():
    data = build_study(
        [185, 197, 384, 575, 703, 723, 978], [0, 1.27, 1.34, 1.64, 1.81, 1.83, 2.86], 1000
    )
    found = bl.compare_curves(FORMULA, data, "flexible").average.samples["flexible"].log_evidence
    expected = bl.Model(FORMULA, data, curve="flexible").fit(seed=1).log_evidence
    assert found == pytest.approx(expected, abs=0.05)


def test_the_verdict_says_if_every_control_responded():
    comparison = bl.compare_curves(FORMULA, {"dose": [0, 10, 30, 100], "n": 50, "y": 50})
    assert "every control responded" in comparison.verdict
    assert "every control responded" in comparison.benchmark_dose()["note"].item()


@pytest.mark.parametrize(
    ("column", "has_restarts", "term"),
    [
        ("litter", False, "litter"),
        ("Dam ID", False, "`Dam ID`"),
        ("litter", True, "dose:litter"),
        ("ID", False, "ID"),
    ],
)
def test_rows_of_fetuses_get_the_litter_term_that_the_formula_omits(column, has_restarts, term):
    live = bl.datasets.load("simulated_teratology").query("dead == 0")
    labels = live.groupby("dose")["litter"].rank(method="dense") if has_restarts else live["litter"]
    data = live.drop(columns="litter").assign(**{column: labels}, study=1)
    options = {"curves": ["power"], "family": "normal"}
    expected = bl.compare_curves(f"weight ~ dose + (1 | {term})", data, **options).benchmark_dose()
    found = bl.compare_curves("weight ~ dose", data, **options).benchmark_dose()
    assert_allclose(found[LIMITS], expected[LIMITS])
    batch = bl.fit_many("weight ~ dose", data, "study", engine="curves", **options)
    assert_allclose(batch[LIMITS], expected[LIMITS])


@pytest.mark.parametrize(
    "columns",
    [
        {"litter_size": np.arange(40) // 4},
        {"litter": range(40)},
        {"litter": 1},
        {"id": np.arange(40) % 5},
        {"id": np.arange(40) // 2},
        {"id": np.where(np.arange(40) % 2, np.arange(40), np.nan)},
    ],
)
def test_no_litter_term_is_added_without_litters_of_several_rows(columns):
    data = pd.DataFrame({"dose": np.arange(40) // 10, "y": 1 * (np.arange(40) % 3 > 0), **columns})
    assert bl.compare_curves("y ~ dose", data, ["weibull"]).model.formula == "y ~ dose"


@pytest.mark.parametrize("name", ["litter", "id"])
def test_weighted_rows_of_fetuses_give_the_doses_of_single_rows(name):
    live = bl.datasets.load("simulated_teratology").query("dead == 0")
    rows = live[["litter", "dose", "malformed"]].rename(columns={"litter": name})
    counted = rows.value_counts().sort_index().reset_index()
    expected = bl.compare_curves("malformed ~ dose", rows, ["weibull"])
    found = bl.compare_curves("malformed | weights(count) ~ dose", counted, ["weibull"])
    assert found.model.family == "beta_binomial"
    assert_allclose(found.benchmark_dose()[LIMITS], expected.benchmark_dose()[LIMITS], rtol=1e-6)


def test_rows_are_not_grouped_by_a_unique_id_or_by_an_id_beside_a_litter_column():
    data = {
        "dose": [0, 0, 1, 1, 3, 3],
        "y": [1, 0] * 3,
        "count": [3, 47, 9, 41, 28, 22],
        "id": range(6),
    }
    formula = "y | weights(count) ~ dose"
    assert bl.compare_curves(formula, data, ["weibull"]).model.formula == formula
    model = bl.compare_curves(
        "y ~ dose", FETUSES.assign(id=np.arange(192) // 4), ["quantal_linear"], family="binomial"
    ).model
    assert model.formula == "y ~ dose + (1 | litter)"


def test_binary_rows_of_fetuses_give_the_doses_of_their_litter_totals():
    live = bl.datasets.load("simulated_teratology").query("dead == 0")
    totals = live.groupby(["litter", "dose"])["malformed"].agg(y="sum", n="size").reset_index()
    expected = bl.compare_curves("y | trials(n) ~ dose", totals, ["weibull"])
    found = bl.compare_curves("malformed ~ dose", live, ["weibull"])
    assert (found.model.family, found.model.options["rho_by"]) == ("beta_binomial", "dose")
    assert_allclose(found.benchmark_dose()[LIMITS], expected.benchmark_dose()[LIMITS], rtol=1e-6)
    sexed = live.assign(male=np.arange(len(live)) % 2)
    model = bl.compare_curves("malformed ~ dose + male", sexed, ["quantal_linear"]).model
    assert model.formula == "malformed ~ dose + male + (1 | litter)"


FETUSES = pd.DataFrame({"litter": np.arange(192) // 8, "dose": np.arange(192) // 48}).assign(
    y=lambda table: 1 * ((table["litter"] % 3 == 0) & (np.arange(192) % 8 <= table["dose"]))
)


@pytest.mark.parametrize(
    ("formula", "data", "curve"),
    [
        ("y ~ dose", FETUSES, "nested_logistic"),
        ("y ~ dose", FETUSES.set_index("litter", drop=False), "weibull"),
        ("y ~ dose", FETUSES.rename(columns={"litter": "Litter #"}), "weibull"),
        (
            "y ~ dose",
            FETUSES.assign(dam=FETUSES["litter"], litter=FETUSES["litter"] % 2),
            "weibull",
        ),
        ("y ~ dose", FETUSES.assign(dam=FETUSES["litter"], litter=np.nan), "weibull"),
        ("y | weights(count) ~ dose", FETUSES.value_counts().reset_index(), "weibull"),
    ],
)
def test_litters_are_found_in_tables_of_other_layouts(formula, data, curve):
    specifications, _ = build_curve_specifications(formula, data, [curve], {})
    assert specifications[curve].design.response.trials.tolist() == [8] * 24


def test_a_litter_label_on_only_the_first_row_is_refused():
    data = FETUSES.assign(litter=FETUSES["litter"].where(np.arange(192) % 8 == 0))
    with pytest.raises(bl.DataError, match="'litter'.*missing"):
        bl.compare_curves("y ~ dose", data)
