"""The factory, given priors, NUTS and the cross-check."""

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
from exact import disagreement, grid_for
from numpy.testing import assert_allclose
from pytensor.graph.traversal import applys_between
from pytensor.scan.op import Scan
from scipy import special, stats
from support import BEETLES, assay, miners, teratology, with_controls

import bayes_links as bl
from bayes_links.bayes import sampling
from bayes_links.bayes.log_posterior import compute_log_posterior

LINKS = bl.link_names(compared=True)
SLOW_LINKS = "omega", "pregibon", "prentice", "stukel", "aranda_ordaz_asymmetric"
slow = pytest.mark.slow


def assert_same_density(model):
    """PyMC's log posterior is the batch sampler's, at the same unconstrained points."""
    graph = model.to_pymc()
    logp = graph.compile_logp(mode="FAST_COMPILE")
    points = model.fit(seed=1).estimator.draws.points[0, :3]
    for z, ours in zip(points, compute_log_posterior(model.priors, points), strict=True):
        start, point = 0, {}
        for variable in graph.value_vars:
            size = model.priors.size if variable.ndim else 1
            point[variable.name] = z[start : start + size] if variable.ndim else z[start]
            start += size
        with np.errstate(all="ignore"):
            assert logp(point) == pytest.approx(
                ours + model.specification.likelihood.constant, abs=1e-7
            )


@pytest.mark.parametrize(
    "link",
    [pytest.param(n, marks=pytest.mark.slow if n == "omega" else ()) for n in bl.link_names()],
)
def test_both_samplers_see_the_same_density(link):
    assert_same_density(assay("moths", link))


def test_same_density_with_controls_background_and_given_priors():
    priors = {"log(dose)": pm.LogNormal.dist(0, 1), "background": pm.Normal.dist(0.1, 0.1)}
    formula = "dead | trials(n) ~ log(dose)"
    model = bl.Model(formula, with_controls(), link="stukel", background=True, priors=priors)
    assert "background ~ TruncatedNormal" in repr(model)
    assert_same_density(model)


@pytest.mark.slow
def test_the_factory_is_an_ordinary_pymc_model():
    model = assay("beetles", "cloglog")
    with model.to_pymc() as graph:
        idata = pm.sample(chains=4, tune=500, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(
            idata, extend_inferencedata=True, progressbar=False, random_seed=1
        )
        prior = pm.sample_prior_predictive(200, random_seed=1)
    assert not graph.potentials
    assert idata["log_likelihood"]["dead"].dims == ("chain", "draw", "row")
    data = bl.datasets.load("beetles")
    replicates = idata["posterior_predictive"]["dead"].mean(("chain", "draw"))
    assert_allclose(replicates, data["n"] * model.mle().fitted, atol=0.4)
    assert 0.35 < (prior["prior_predictive"]["dead"] / data["n"].to_numpy()).mean() < 0.65
    draws = np.column_stack(
        [
            idata["posterior"][name].values.ravel()
            for name in model.specification.likelihood.layout.names
        ]
    )
    assert disagreement(posterior := model.fit(seed=1), draws, reference_size=2000) < 4

    loaded = model.load_draws(idata)
    assert_allclose(loaded.values.reshape(draws.shape), draws)
    assert loaded.loo().elpd == pytest.approx(grid_for(posterior).loo().sum(), abs=0.3)
    assert not loaded.misfit
    assert bl.compare({"own": loaded, "logit": assay("beetles").fit(seed=1)}).contenders[0] == "own"


def test_draws_of_another_model_are_refused():
    model, data = assay("beetles"), bl.datasets.load("beetles")
    for other, message in (
        (assay("beetles", "probit"), "not what its free variables give"),
        (assay("beetles", priors={"logdose": pm.Normal.dist(34, 1)}), "free variable"),
        (assay("moths"), "lacks the free variable"),
        (bl.Model(BEETLES, data.assign(dead=data["dead"] - 1)), "other values of 'dead'"),
    ):
        with pytest.raises(bl.DataError, match=message):
            model.load_draws(other.fit(seed=1).idata)
    for counts in ({"dead": data["dead"] - 1}, {"dead": 4 * data["dead"], "n": 4 * data["n"]}):
        idata = bl.Model(BEETLES, data.assign(**counts)).fit(seed=1).idata
        with pytest.raises(bl.DataError, match="not from this model's posterior"):
            model.load_draws(idata.drop_nodes(["observed_data", "constant_data"]))
    short = model.fit(seed=1, draws=40).idata
    assert "convergence check" in model.load_draws(short).effective_dose()["note"].item()


def test_fit_passes_options_to_nuts(monkeypatch):
    calls, sample = [], nutpie.sample
    monkeypatch.setattr(nutpie, "sample", lambda *a, **k: calls.append(k) or sample(*a, **k))
    monkeypatch.setattr(nutpie, "compile_pymc_model", None)  # A small model compiles nothing.
    assay("beetles").fit(seed=1, sampler="nuts", target_accept=0.7, tune=150, max_treedepth=6)
    assert calls[0].items() >= {"target_accept": 0.7, "tune": 150, "maxdepth": 6}.items()
    with pytest.raises(bl.FormulaError, match="target_accept"):
        assay("beetles").fit(target_acept=0.9)


def test_auto_hands_over_to_nuts_when_the_batch_route_fails(monkeypatch):
    monkeypatch.setattr(sampling, "_diagnose_weights", lambda sample: "rejected")
    model = assay("beetles", "loglog")
    posterior = model.fit(seed=1)
    assert posterior.sampler == "nuts"
    grid = grid_for(posterior)
    assert disagreement(posterior, grid.values, grid.weights) < 4
    assert posterior.loo().elpd == pytest.approx(grid.loo().sum(), abs=0.3)
    assert np.array_equal(*(model.fit(seed=2, sampler="nuts").values for _ in range(2)))


@slow
@pytest.mark.parametrize("data", ["beetles", "moths"])
@pytest.mark.parametrize("link", [name for name in LINKS if not bl.get_link(name).bounded])
def test_the_default_fit_agrees_with_a_long_nuts_run(data, link):
    model = assay(data, link)
    nuts = model.fit(seed=2, sampler="nuts", draws=5000)
    size = nuts.diagnostics[["ess_bulk", "ess_tail"]].min(axis=None)
    assert disagreement(model.fit(seed=1), nuts.values.reshape(20_000, -1), None, size) < 4


@slow
def test_divergences_at_a_support_boundary_are_an_error():
    with pytest.raises(bl.ConvergenceError, match="divergences") as caught:
        assay("beetles", "aranda_ordaz_symmetric").fit(seed=1, sampler="nuts")
    assert caught.value.idata["sample_stats"]["diverging"].any()


def test_a_slope_prior_applies_to_the_reported_slope():
    data = bl.datasets.load("beetles")
    model = assay("beetles", priors={"logdose": pm.Normal.dist(0, 5)})
    slope, level = (
        a.ravel() for a in np.meshgrid(np.linspace(12, 42, 601), np.linspace(-0.5, 1.7, 301))
    )
    intercept = level - slope * np.average(data["logdose"], weights=data["n"])
    risk = special.expit(intercept[:, None] + slope[:, None] * data["logdose"].to_numpy())
    log_density = stats.binom.logpmf(data["dead"], data["n"], risk).sum(axis=1)
    log_density += stats.norm.logpdf(slope, 0, 5) + stats.t.logpdf(level, 4, scale=3)
    values = np.column_stack([intercept, slope])
    assert disagreement(model.fit(seed=1), values, special.softmax(log_density)) < 4
    assert_allclose(model.map(), values[log_density.argmax()], rtol=2e-3)


def test_given_priors_are_what_the_prior_predictive_draws():
    priors = {"sex[T.male]": pm.Uniform.dist(2, 3), "link_m1": pm.LogNormal.dist(1, 0.1)}
    graph = assay("moths", "prentice_m1", priors=priors).to_pymc()
    male, m1 = pm.draw([graph[name] for name in priors], 400, random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(male, stats.uniform(2, 1).cdf).pvalue > 0.01
    assert stats.kstest(np.log(m1), stats.norm(1, 0.1).cdf).pvalue > 0.01


def test_one_distribution_can_serve_several_parameters():
    wide = pm.Normal.dist(0, 1000)
    model = assay("beetles", priors={"Intercept": wide, "logdose": wide})
    assert_allclose(model.map(), model.mle().params, rtol=1e-4)
    assert_same_density(model)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"logdos": pm.Normal.dist()}, "Did you mean 'logdose'"),
        ({"logdose": 3.0}, "one continuous PyMC distribution"),
        ({"logdose": pm.Poisson.dist(3)}, "one continuous PyMC distribution"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(bl.FormulaError, match=message):
        assay("beetles", priors=priors)


@pytest.mark.parametrize(
    ("data", "link"),
    [pytest.param("beetles", k, marks=slow if k in SLOW_LINKS else ()) for k in LINKS]
    + [pytest.param("moths", k, marks=slow) for k in LINKS],
)
def test_pymc_finds_the_mle(data, link):
    check = assay(data, link).cross_check()
    assert check.ok, check


def test_cross_check_with_background_weights_and_separation():
    assert (
        bl.Model("dead | trials(n) ~ log(dose)", with_controls(), background=True).cross_check().ok
    )
    weighted = pd.DataFrame({"y": [0, 1] * 3, "x": [1, 1, 2, 2, 3, 3], "k": [9, 2, 5, 5, 1, 7]})
    assert bl.Model("y | weights(k) ~ x", weighted).cross_check().ok
    check = bl.Model(
        "high_grade ~ neovasculation + height", bl.datasets.load("endometrial")
    ).cross_check()
    assert check.ok
    assert check.mle.status == "separated"


def test_the_cross_check_notices_engines_that_differ():
    probit = bl.get_link("probit")

    def tails(xp, eta):
        return probit.tails(xp, eta if isinstance(eta, np.ndarray) else 1.001 * eta)

    check = assay(
        "beetles", bl.Link("two-faced", tails, probit.log_density, probit.inverse)
    ).cross_check()
    assert not check.ok
    assert "DISAGREE" in repr(check)


def test_awkward_names_follow_the_renaming_rule():
    moths = bl.datasets.load("moths").rename(columns={"sex": "row"}).assign(draw=np.arange(12) % 3)
    model = bl.Model("dead | trials(n) ~ log(dose / 10) + row + draw", moths)
    names = ["Intercept", "log(dose ÷ 10)", "row[T.male]", "draw_"]
    assert list(model.mle().params.index) == names
    assert set(names) <= set(model.to_pymc().named_vars)
    assert list(model.fit(seed=1).idata["posterior"].data_vars)[:4] == names


def test_a_link_works_inside_a_users_own_model():
    data, link = bl.datasets.load("beetles"), bl.get_link("prentice_m1")
    with pm.Model() as own:
        a, b, m1 = pm.Flat("a"), pm.Flat("b"), pm.Flat("m1")
        risk = link.cdf(a + b * data["logdose"].to_numpy(), m1=m1)
        pm.Binomial("dead", data["n"], risk, observed=data["dead"])
    mle = bl.Model(BEETLES, data, link=link).mle()
    point = dict(zip(("a", "b", "m1"), mle.params, strict=True))
    assert own.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(-14.73171, abs=1e-5)


@pytest.mark.parametrize("flat", [False, True])
def test_pymc_starts_where_the_data_are_plausible(flat):
    """The middle of a gap's range is 99 and that of a litter SD's 15, from which chains stuck."""
    litters = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(litters=12))
    for model, name in (
        (miners(link="cloglog"), "log1p(gap[mild])"),
        (litters, "standardised(sd_litter)"),
    ):
        graph = model.to_pymc(flat=flat)
        start = graph.compile_fn(
            graph.replace_rvs_by_values([graph[name]]),
            inputs=graph.value_vars,
            on_unused_input="ignore",
            mode="FAST_COMPILE",
        )
        assert 0.5 < start(graph.initial_point())[0] < 1.5


def test_the_gradient_does_not_pass_through_a_root_search():
    graph = assay("beetles", "omega").to_pymc()
    loops = [
        sum(isinstance(node.op, Scan) for node in applys_between([], [output]))
        for output in (graph.logp(), graph.dlogp())
    ]
    assert loops[1] == loops[0] > 0
