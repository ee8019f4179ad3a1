"""Our draws and our PyMC models, through PyMC's and ArviZ's own functions, by kind of model."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import MOTHS, ROOT, assay, mark_slow, miners, teratology, with_controls

import bayes_links as bl
from bayes_links.bayes.mode import INTERPRETED

LOG_DOSE = "dead | trials(n) ~ log(dose)"
QUIET = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
load = bl.datasets.load


def build_litters(terms, litters=16, **options):
    data = teratology(0.5, litters).assign(lab=lambda d: d["litter"] // 4)
    return bl.Model(f"affected | trials(n) ~ {terms}", data, **options)


def build_assays():
    data = pd.concat([with_controls()[1:].assign(assay=k) for k in "ABC"], ignore_index=True)
    data["dead"] -= np.repeat([0, 3, 6], 6)
    return bl.Model(f"{LOG_DOSE} + (1 + log(dose) | assay)", data)


def build_graded_litters():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"dam": np.arange(60) // 5, "dose": np.arange(60) // 20})
    data["grade"] = np.digitize(data["dose"] + rng.logistic(size=60), [0.5, 2])
    return bl.Model("grade ~ dose + (1 | dam)", data, family="ordinal")


KINDS = {
    "factor": lambda: assay("moths", "stukel"),
    "controls": lambda: bl.Model(LOG_DOSE, with_controls(), background=True, maximum=True),
    "box-cox": lambda: bl.Model("dead | trials(n) ~ boxcox(dose) + sex", load("moths")),
    "spline and offset": lambda: bl.Model(
        "dead | trials(n) ~ cr(dose, df=3) + offset(log(dose)) - 1", load("moths")
    ),
    "vehicle": lambda: bl.Model(
        "dead | trials(n) ~ log(dose) * agent + offset(log(n))",
        with_controls().assign(agent=["vehicle", *"ababab"], sex=list("mmfmffm")),
        background_by="sex",
    ),
    "curve": lambda: bl.Model("dead | trials(n) ~ dose", with_controls(), curve="hill"),
    "ED50 prior": lambda: assay("moths", priors={"ED50": pm.LogNormal.dist(2, 1)}),
    "beta-binomial": lambda: build_litters("dose", family="beta_binomial", rho_by="dose"),
    "ordinal": lambda: miners(link="cloglog"),
    "nonparallel": lambda: miners(nonparallel=True),
    "multinomial": lambda: miners("multinomial"),
    "litters": lambda: build_litters("log(dose) + (1 | litter)", background=True),
    "nested": lambda: build_litters("dose + (1 | lab/litter)"),
    "random slope": build_assays,
    "ordinal litters": build_graded_litters,
    "intervals": lambda: bl.IntervalModel(
        "interval(lang_lower, lang_upper) ~ interval(iq_lower, iq_upper)",
        load("interval_nlschools")[:25],
    ),
}
GROUPED = ["litters", "nested", "random slope", "ordinal litters"]
FIXED = [kind for kind in KINDS if kind not in GROUPED]


@pytest.fixture(autouse=True)
def disable_compiler():
    with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        yield
    plt.close("all")


@cache
def fit_kind(kind):
    """With few draws, since PyMC evaluates them one at a time."""
    return KINDS[kind]().fit(seed=1, chains=1, draws=20)


def compute_variable(graph, idata, name):
    found = pm.sample_posterior_predictive(idata, graph, sample_vars=name, random_seed=1, **QUIET)
    return found["posterior_predictive"][name].to_numpy()


def compute_means(posterior, new, **options):
    """The name of the graph's variable that `predict` gives, and its draws."""
    draws = posterior.predict(new, return_draws=True, **options)
    if "response" not in draws.dims:
        return "probability" if "category" in draws.dims else "risk", draws
    lower, upper = draws.to_numpy().transpose(3, 0, 1, 2)
    return "mu", np.stack([(lower + upper) / 2, upper - lower], axis=-1)


@pytest.mark.parametrize("kind", KINDS)
def test_pymc_computes_our_log_likelihood(kind):
    posterior = fit_kind(kind)
    graph, idata = posterior.model.to_pymc(), posterior.idata
    found = pm.compute_log_likelihood(idata, model=graph, extend_inferencedata=False, **QUIET)
    ((name, expected),) = idata["log_likelihood"].data_vars.items()
    assert found[name].dims == expected.dims
    assert_allclose(found[name], expected, atol=0.01 if kind in GROUPED else 1e-7)


@pytest.mark.parametrize("kind", FIXED)
def test_new_rows_get_the_fitted_encoding(kind):
    posterior = fit_kind(kind)
    new = posterior.model.design.data.iloc[[0, 3, 5]].drop(columns="count", errors="ignore")
    name, expected = compute_means(posterior, new)
    found = compute_variable(posterior.model.to_pymc(data=new), posterior.idata, name)
    assert_allclose(found, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("kind", mark_slow(GROUPED, "ordinal litters"))
def test_the_explicit_hierarchy_reads_our_group_effects(kind):
    posterior = fit_kind(kind)
    new = posterior.model.design.data.iloc[[0, 7, 14]]
    name, expected = compute_means(posterior, new, litter="own")
    graph = posterior.model.to_pymc(data=new, integrate=False)
    assert_allclose(compute_variable(graph, posterior.idata, name), expected, rtol=1e-7)


@pytest.mark.parametrize("kind", mark_slow(KINDS, "nonparallel", "box-cox", "ordinal litters"))
def test_pymc_draws_the_posterior_predictive(kind):
    """The total of a replicate from the prior would be far from the data's, and vary widely."""
    posterior = fit_kind(kind)
    graph = posterior.model.to_pymc()
    # Thinned, since successive draws can repeat one point dozens of times.
    idata = posterior.model.fit(seed=1, chains=1, draws=960).idata.isel(draw=slice(None, None, 3))
    found = pm.sample_posterior_predictive(idata, graph, random_seed=1, **QUIET)
    (drawn,), (observed,) = (
        found[group].data_vars.values() for group in ("posterior_predictive", "observed_data")
    )
    ratios = drawn.to_numpy().reshape(320, -1).sum(axis=1) / float(observed.sum())
    assert abs(ratios.mean() - 1) < 0.15
    assert ratios.std() < 0.3


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("factor", {"Intercept": -1e6}),
        ("controls", {"Intercept": -50.0, "background": 0.0}),
        ("box-cox", {"Intercept": -500.0}),
        ("curve", {"Intercept": -50.0, "background": 0.0}),
        ("beta-binomial", {"Intercept": -50.0}),
        ("ordinal", {"threshold[normal]": 50.0, "threshold[mild]": 51.0}),
        ("multinomial", {"Intercept[mild]": -50.0, "Intercept[severe]": -50.0}),
        ("nested", {"Intercept": -50.0}),
        ("random slope", {"Intercept": -50.0}),
        ("controls", {"risk": np.zeros(7)}),
        ("nested", {"predictor": np.full(16, -50.0)}),
    ],
)
def test_an_intervention_reaches_the_outcome(kind, values):
    posterior = fit_kind(kind)
    graph = pm.do(posterior.model.to_pymc(), values)
    assert not compute_variable(graph, posterior.idata, graph.observed_RVs[0].name).any()


def test_set_data_gives_the_risks_of_the_formula():
    posterior = assay("moths").fit(seed=1, chains=1, draws=20)
    graph, doses = posterior.model.to_pymc(), np.array([0, 3, 50])
    columns = {"dose": doses, "sex": [0, 1, 1], "n": [5, 5, 10**6]}
    pm.set_data(columns, graph, coords={"row": range(3)})
    intercept, slope, male = posterior.values.transpose(2, 0, 1)[..., None]
    expected = special.expit(intercept + slope * np.log2(doses) + male * columns["sex"])
    found = pm.sample_posterior_predictive(
        posterior.idata, graph, var_names=["risk", "dead"], predictions=True, **QUIET
    )["predictions"]
    assert_allclose(found["risk"], expected)
    assert_allclose(found["dead"][..., 2] / 1e6, expected[..., 2], atol=2e-3)
    pm.set_data({"sex": [0, 1, 2]}, graph)
    with pytest.raises(bl.DataError, match="level's position"):
        graph["risk"].eval(mode=INTERPRETED)


@pytest.mark.parametrize("kind", ["controls", "litters"])
def test_stored_risks_are_not_reused_for_other_rows(kind):
    posterior = fit_kind(kind)
    model, idata = posterior.model, posterior.idata.copy()
    graph = model.to_pymc(integrate=False)
    risks = ("chain", "draw", "row"), compute_variable(graph, idata, "risk")
    idata["posterior"] = idata["posterior"].to_dataset().assign(risk=risks)
    new = model.design.data.assign(dose=0)
    found = pm.sample_posterior_predictive(
        idata, model.to_pymc(data=new, integrate=False), var_names="risk", **QUIET
    )["posterior_predictive"]["risk"]
    assert_allclose(found - idata["posterior"]["background"], 0, atol=1e-12)


def test_set_data_is_refused_under_groups():
    pm.set_data({"dose_": np.zeros(16)}, graph := fit_kind("nested").model.to_pymc())
    with pytest.raises(bl.DataError, match="to_pymc"):
        graph["predictor"].eval(mode=INTERPRETED)


def test_set_data_takes_the_labels_of_a_numeric_factor():
    data = load("moths").assign(batch=np.arange(12) % 3 + 1)
    posterior = bl.Model(f"{LOG_DOSE} + C(batch)", data).fit(seed=1, chains=1, draws=20)
    graph, new = posterior.model.to_pymc(), {"dose": [4], "batch": [1], "n": [9]}
    pm.set_data(new | {"dead_": [0]}, graph, coords={"row": [0]})
    assert_allclose(
        compute_variable(graph, posterior.idata, "risk"), compute_means(posterior, new)[1]
    )


def test_rows_without_a_response_and_unseen_groups():
    posterior, new = fit_kind("nested"), {"dose": 0, "n": 10, "lab": [0, 99], "litter": [0, 99]}
    graph = posterior.model.to_pymc(data=new)
    assert not graph.observed_RVs
    assert graph.coords["new_lab"] == (99,)
    found = pm.sample_posterior_predictive(posterior.idata, graph, **QUIET)
    assert found["posterior_predictive"]["affected"].shape == (1, 20, 2)


def test_the_graph_reads_from_parameters_to_outcome():
    parents = pm.model_graph.ModelGraph(KINDS["controls"]().to_pymc()).make_compute_graph()
    assert parents["predictor"] == {"Intercept", "log(dose)", "dose"}
    assert parents["risk"] == {"predictor", "background", "maximum", "dose"}
    assert {"risk", "n"} <= parents["dead"]


@pytest.mark.parametrize("kind", mark_slow(["controls", "litters", "curve"], "curve"))
def test_arviz_finds_the_groups_that_it_needs(kind):
    idata = KINDS[kind]().fit(seed=1).idata
    az.plot_prior_posterior(idata, var_names=["Intercept", "background"])
    az.plot_lm(idata, smooth=False)
    assert plt.gca().get_xlabel() == "dose"
    assert set(idata["prior"].data_vars) == set(idata["posterior"].data_vars)


def test_the_bayes_factor_agrees_with_the_evidence():
    """Savage and Dickey's ratio, under independent priors."""
    data, priors = load("moths"), {"Intercept": pm.Normal.dist(-3, 1)}
    priors["log2(dose)"] = pm.Normal.dist(1, 0.5)
    data["odd"] = np.arange(12) % 2
    smaller = bl.Model(MOTHS.removesuffix(" + sex"), data, priors=priors).fit(seed=1)
    priors["odd"] = pm.Normal.dist(0, 1)
    larger = bl.Model(MOTHS.replace("sex", "odd"), data, priors=priors).fit(seed=1)
    factor = az.bayes_factor(larger.idata, "odd")["odd"].sel(bf_type="BF10").item()
    assert np.log(factor) == pytest.approx(larger.log_evidence - smaller.log_evidence, abs=0.2)


def test_pymc_computes_the_log_likelihood_of_a_format_1_fit():
    posteriors = map(bl.load, sorted((ROOT / "tests").glob("stored/format1_*.nc")))
    posteriors = [own for own in posteriors if isinstance(own, bl.Posterior)]
    assert posteriors
    for posterior in posteriors:
        idata, graph = (
            posterior.idata.isel(draw=slice(2), missing_dims="ignore"),
            posterior.model.to_pymc(),
        )
        found = pm.compute_log_likelihood(idata, model=graph, extend_inferencedata=False, **QUIET)
        ((name, expected),) = idata["log_likelihood"].data_vars.items()
        assert_allclose(found[name], expected, atol=0.01)
