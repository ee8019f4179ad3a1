"""The joint model, against direct integration and direct simulation of its definition."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import outside

import bayes_links as bl
from bayes_links.analysis.endpoints import EndpointDoses
from bayes_links.bayes.mode import INTERPRETED
from bayes_links.cli import main

TRUTH = {
    **{"death_background": 0.08, "death_bmd10": 70.0, "death_slope": 1.4},
    **{"death_shape": 0.5, "death_sd": 0.9},
    **{"death_linear_share": 0.4, "malformation_linear_share": 0.2},
    **{"malformation_background": 0.02, "malformation_bmd10": 35.0, "malformation_slope": 2.0},
    **{"malformation_shape": 2.0, "malformation_sd": 1.3},
    **{"weight_mean": 4.0, "weight_change": -0.2, "weight_slope": 1.5, "weight_scale_dose": 60.0},
    **{"weight_per_fetus": -0.015, "weight_if_malformed": -0.04, "weight_sigma": 0.07},
    **{"weight_sd": 0.06, "weight_sd_ratio": 1.3},
    **{"corr_death_malformation": 0.4, "corr_death_weight": -0.3, "corr_malformation_weight": -0.6},
}
COVARIANCE = np.array([[1, 0.4, -0.3], [0.4, 1, -0.6], [-0.3, -0.6, 1]])


@cache
def solve_curve(endpoint):
    """The power and the rate that give Burr's curve its BMD and its log-log slope there."""
    bmd, slope, shape = (TRUTH[f"{endpoint}_{name}"] for name in ("bmd10", "slope", "shape"))
    at_bmd = (0.9**-shape - 1) / shape

    def compute_extra(dose, power, share=0):
        t = share * dose / bmd + (1 - share) * (dose / bmd) ** power
        return 1 - (1 + shape * at_bmd * t) ** (-1 / shape)

    def compute_slope(power):
        return np.diff(np.log(compute_extra(bmd * np.exp([-1e-5, 1e-5]), power)))[0] / 2e-5

    power = optimize.brentq(lambda a: compute_slope(a) - slope, 0.1, 20)
    return lambda dose: compute_extra(dose, power, TRUTH[f"{endpoint}_linear_share"])


def compute_risk(endpoint, dose, z):
    background = TRUTH[f"{endpoint}_background"]
    typical = background + (1 - background) * solve_curve(endpoint)(dose)
    return special.expit(special.logit(typical) + TRUTH[f"{endpoint}_sd"] * z)


def compute_weight_moments(rows, z):
    """For the rows of live fetuses."""
    by_litter = rows.groupby("litter")["malformed"]
    size, excess = by_litter.transform("size"), rows["malformed"] - by_litter.transform("mean")
    size = size - size.groupby(rows["dose"]).transform("mean")
    hill = [x**1.5 / (x**1.5 + 60**1.5) for x in (rows["dose"], 100)]
    factor = 1.3 ** (fraction := hill[0] / hill[1])
    mean = 1 - 0.2 * fraction - 0.015 * size - 0.04 * excess
    return 4 * (mean + 0.06 * factor * z).to_numpy(), 4 * 0.07 * factor.to_numpy()


def simulate_study(doses, seed=0):
    rng = np.random.default_rng(seed)
    litter = np.arange(len(doses)).repeat(rng.integers(8, 17, len(doses)))
    z = rng.multivariate_normal(np.zeros(3), COVARIANCE, len(doses))[litter].T
    dose, u = np.asarray(doses, dtype=float)[litter], rng.random((2, len(litter)))
    dead = u[0] < compute_risk("death", dose, z[0])
    malformed = ~dead & (u[1] < compute_risk("malformation", dose, z[1]))
    rows = pd.DataFrame({"litter": litter, "dose": dose, "dead": dead, "malformed": malformed})
    mean, sd = compute_weight_moments(rows[~dead], z[2, ~dead])
    rows.loc[~dead, "weight"] = mean + sd * rng.standard_normal(len(litter))[~dead]
    return rows.astype({"dead": int, "malformed": int})


STUDY = simulate_study([0, 25, 50, 100] * 10)
MODEL = bl.TeratologyModel(STUDY, weight="weight")
RESPONSE = MODEL.specification.likelihood.response
POINT = RESPONSE.to_internal_scale(np.array([TRUTH[name] for name in RESPONSE.layout.names]))
TOTALS = STUDY.groupby(["litter", "dose"], as_index=False).agg(
    implants=("dead", "size"), dead=("dead", "sum"), malformed=("malformed", "sum")
)


@cache
def fit_totals():
    return bl.TeratologyModel(TOTALS).fit(seed=0)


def test_a_litters_likelihood_is_the_integral_over_its_three_effects():
    found = RESPONSE.compute_cell_loglik(POINT, np.arange(8))
    grid = np.linspace(-5.5, 5.5, 67)
    density = stats.multivariate_normal(cov=COVARIANCE).pdf(
        np.stack(np.meshgrid(grid, grid, grid, indexing="ij"), axis=-1)
    )
    live = STUDY.query("dead == 0")
    moments = [compute_weight_moments(live, z) for z in grid]
    weights = np.array([stats.norm.logpdf(live["weight"], *pair) for pair in moments])
    for i, (_, dose, implants, dead, malformed) in TOTALS.head(8).iterrows():
        factors = (
            stats.binom.pmf(dead, implants, compute_risk("death", dose, grid)),
            stats.binom.pmf(malformed, implants - dead, compute_risk("malformation", dose, grid)),
            np.exp(weights[:, live["litter"] == i].sum(axis=1)),
        )
        expected = np.einsum("ijk,i,j,k", density, *factors) * (grid[1] - grid[0]) ** 3
        assert found[i] == pytest.approx(np.log(expected), abs=1e-3)


def test_each_benchmark_dose_gives_its_response_in_a_simulated_population():
    names = ["death", "malformation", "low_weight", "mean_weight", "any"]
    doses = np.exp(EndpointDoses(RESPONSE, 0.05, 0.02).find_log_doses(POINT, names))
    controls = simulate_study([0] * 40_000)
    cutoff = controls["weight"].quantile(0.02)

    def summarise(rows):
        live, is_low = rows.query("dead == 0"), rows["weight"] < cutoff
        is_adverse = is_low | (rows["dead"] + rows["malformed"] > 0)
        shares = rows["dead"], live["malformed"], is_low[live.index], live["weight"], is_adverse
        return np.array([x.mean() for x in shares])

    base = summarise(controls)
    for j, dose in enumerate(doses):
        change = summarise(simulate_study([dose] * 40_000))[j] - base[j]
        scale = -base[j] if names[j] == "mean_weight" else 1 - base[j]
        assert change / scale == pytest.approx(0.05, abs=0.002), names[j]


def test_replicates_have_the_statistics_of_directly_simulated_litters():
    direct = bl.TeratologyModel(simulate_study([0, 100] * 10_000), weight="weight")
    response = direct.specification.likelihood.response
    drawn = response.draw_outcomes(POINT[None], np.random.default_rng(0))[0]
    assert_allclose(drawn.mean(axis=0), response.outcomes.mean(axis=0), rtol=0.04)
    assert_allclose(np.corrcoef(drawn.T), np.corrcoef(response.outcomes.T), atol=0.04)


def test_the_mle_recovers_the_truth_although_deaths_shrink_the_litters():
    model = bl.TeratologyModel(simulate_study([0, 15, 30, 60, 100] * 120), weight="weight")
    mle, at_truth = model.mle(), model.specification.likelihood.compute_loglik(POINT[None]).item()
    assert 0 < 2 * (mle.loglik - at_truth) < stats.chi2.ppf(0.99, len(TRUTH))
    errors = ((mle.params - pd.Series(TRUTH)) / mle.se).filter(like="weight")
    assert errors.abs().max() < 3, errors
    # Delta limits would take the shapes on their bounds as known, and be far too narrow.
    assert mle.status == "boundary"
    assert mle.benchmark_dose()["lower"].isna().all()


def test_the_pymc_model_has_the_same_likelihood():
    graph, values = MODEL.to_pymc(), {name: np.float64(x) for name, x in TRUTH.items()}
    fixed = pm.do(graph, values, prune_vars=True)
    found = fixed.compile_logp(fixed.observed_RVs, sum=False, mode=INTERPRETED)({})[0]
    assert_allclose(found, RESPONSE.compute_cell_loglik(POINT, np.arange(40)), rtol=1e-9)


def test_the_explicit_hierarchy_is_the_models_definition():
    graph = MODEL.to_pymc(integrate=False)
    u = np.random.default_rng(0).standard_normal((3, 40))
    names = (f"standardised(litter_{name})" for name in ("death", "malformation", "weight"))
    values = {name: np.float64(x) for name, x in TRUTH.items()} | dict(zip(names, u, strict=True))
    fixed = pm.do(graph, values, prune_vars=True)
    z, live = np.linalg.cholesky(COVARIANCE) @ u, STUDY.query("dead == 0")
    _, dose, implants, dead, malformed = TOTALS.to_numpy().T
    terms = (
        stats.binom.logpmf(dead, implants, compute_risk("death", dose, z[0])),
        stats.binom.logpmf(malformed, implants - dead, compute_risk("malformation", dose, z[1])),
        stats.norm.logpdf(live["weight"], *compute_weight_moments(live, z[2, live["litter"]])),
    )
    found = fixed.compile_logp(fixed.observed_RVs, mode=INTERPRETED)({})
    assert found == pytest.approx(sum(map(np.sum, terms)), abs=1e-5)


def test_totals_and_labels_give_the_same_litters_as_indicators():
    status = np.select([STUDY["dead"] == 1, STUDY["malformed"] == 1], ["Resorbed ", "cleft"], "ok")
    labelled = bl.TeratologyModel(
        STUDY.assign(Status=status), dead="status=resorbed", malformed="status=Cleft"
    )
    for model in (labelled, bl.TeratologyModel(TOTALS)):
        assert_allclose(model.design.statistics[:, :3], MODEL.design.statistics[:, :3])
        assert_allclose(model.design.implants, TOTALS["implants"])


DEAD_ROW, LIVE_ROW = STUDY["dead"].idxmax(), STUDY["dead"].idxmin()


@pytest.mark.parametrize(
    ("data", "row", "column", "value", "message"),
    [
        (STUDY, DEAD_ROW, "malformed", 1, "malformation of a dead implant for litter {}"),
        (STUDY, LIVE_ROW, "weight", np.nan, "lacks a live fetus's value for litter {}"),
        (STUDY, LIVE_ROW, "weight", 0, "zero or negative for litter {}"),
        (STUDY, LIVE_ROW, "weight", 33.2, "times its dose's median for litter {}"),
        (TOTALS, 7, "malformed", np.nan, "is blank for litter {}"),
        (STUDY, 20, "dose", 7, "varies for litter {}"),
        (STUDY, 20, "dead", 2, "neither 0 nor 1 in row 20"),
        (TOTALS, 7, "dead", 30, "more dead than implants for litter {}"),
        (TOTALS, 7, "malformed", 30, "more malformed than live fetuses for litter {}"),
    ],
)
def test_impossible_records_name_the_litter(data, row, column, value, message):
    changed = data.copy()
    changed.loc[row, column] = value
    with pytest.raises(bl.DataError, match=message.format(data.at[row, "litter"])):
        bl.TeratologyModel(changed, weight="weight" if "weight" in data else None)


@pytest.mark.parametrize(("event", "other"), [("X", None), (1, np.nan), ("Yes", "no")])
def test_marks_and_words_are_read_as_indicators(event, other):
    marked = STUDY.assign(
        **{name: STUDY[name].map({1: event, 0: other}) for name in ("dead", "malformed")}
    )
    found = bl.TeratologyModel(marked, weight="weight", missing="drop").design.statistics
    assert_allclose(found, MODEL.design.statistics)


def test_a_litter_without_a_malformation_count_keeps_its_deaths():
    data = TOTALS.assign(malformed=TOTALS["malformed"].mask(TOTALS.index < 2))
    data.loc[0, "dead"] = data.at[0, "implants"]
    found = bl.TeratologyModel(data, missing="drop").design.litters
    assert_allclose(found["dead"], data["dead"])
    assert_allclose(found["examined"][:2], 0)
    assert len(bl.TeratologyModel(data.drop(1)).design.litters) == len(data) - 1


def test_a_fetus_without_a_weight_still_counts_as_alive():
    data = STUDY.assign(weight=STUDY["weight"].mask(STUDY.index == LIVE_ROW))
    model = bl.TeratologyModel(data, weight="weight", missing="drop")
    assert_allclose(model.design.statistics[:, :3], MODEL.design.statistics[:, :3])
    assert "'weight' is missing for 1 live" in repr(model)


def test_any_outcome_is_reached_before_each_single_one():
    table, draws = fit_totals().benchmark_dose(), fit_totals().benchmark_dose(return_draws=True)
    assert_allclose(draws.quantile(0.05, ["chain", "draw"]), table["lower"], rtol=1e-3)
    is_first = draws.sel(endpoint="malformation") < draws.sel(endpoint="death")
    assert table["most_sensitive"].iloc[1] == pytest.approx(is_first.mean().item())
    # Not always: deaths can remove the susceptible litters, and so lower the risk among the living.
    assert (draws.sel(endpoint="any") <= 1.002 * draws.min("endpoint")).mean() > 0.9
    assert table["lower"].idxmin() == "any"


def test_a_saved_fit_gives_the_same_doses(tmp_path):
    fit_totals().save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        bl.load(tmp_path / "fit.nc").benchmark_dose(), fit_totals().benchmark_dose()
    )


def test_the_command_reports_a_spreadsheet(tmp_path, capsys):
    named = TOTALS.assign(litter=[f"<b>{i}" for i in TOTALS["litter"]]).rename(columns=str.title)
    named.to_excel(file := tmp_path / "study.xlsx", index=False)
    assert main(["teratology", str(file), "--json", "--report", str(tmp_path / "r.html")]) == 0
    doses = pd.DataFrame(json.loads(capsys.readouterr().out)["benchmark_doses"])
    assert_allclose(doses["BMDL"], fit_totals().benchmark_dose()["lower"])
    page = (tmp_path / "r.html").read_text()
    assert "most sensitive endpoint" in page
    assert "<b>" not in page
    assert "data:image/png" in page


@pytest.mark.slow
def test_the_two_engines_agree():
    assert (
        bl.TeratologyModel(simulate_study([0, 15, 30, 60, 100] * 20), weight="weight")
        .cross_check()
        .ok
    )


@pytest.mark.slow
def test_the_posterior_is_that_of_pymcs_sampler_on_the_explicit_hierarchy():
    with fit_totals().model.to_pymc(integrate=False):
        idata = pm.sample(2000, chains=4, target_accept=0.95, random_seed=0, progressbar=False)
    levels = [0.05, 0.5, 0.95]
    for name in fit_totals().summary().index:
        expected = idata.posterior[name].quantile(levels).to_numpy()
        actual = fit_totals().idata.posterior[name].to_numpy().reshape(-1, 1)
        assert_allclose((actual < expected).mean(axis=0), levels, atol=0.04, err_msg=name)


def test_the_ethylene_glycol_study_has_malformed_dead_implants():
    options = {"litter": "id", "dead": "sex=3", "malformed": "malf", "weight": "weight"}
    with pytest.raises(bl.DataError, match="for litter 96, 97"):
        bl.TeratologyModel(outside("ethylene_fetus"), **options)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_single_precision_matches_double_over_the_prior(weight):
    model = bl.TeratologyModel(bl.datasets.load("simulated_teratology"), weight=weight)
    response = model.specification.likelihood.response
    points = model.priors.evaluate(model.priors.draw(1000, np.random.default_rng(1)))[0]
    cells = np.arange(len(response.counts))
    with np.errstate(all="ignore"):
        expected = response.compute_cell_loglik(points, cells)
    actual = response.approximate_cell_loglik(points, cells)
    assert_allclose(actual, expected, 1e-5, 2e-4, equal_nan=False)
