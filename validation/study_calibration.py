"""Simulation-based calibration.

For each model, 200 parameter vectors are drawn from the default prior, a data set from each, and
the default `fit()` is run. If the posterior is right, the rank of each true parameter among the
draws is uniform (Talts et al. 2018), as is that of the log-likelihood. Kolmogorov-Smirnov tests are
applied to the ranks and to their distance from the middle, and the least p-value is multiplied by
the number of tests. A model passes above 0.001. The same draws, moved halfway to their median, must
fail.

A data set that the model refuses at construction, as for an empty category, is drawn again; that
depends on the data alone, and so keeps the ranks uniform. The prior of a measurement is scaled by
the data, so here its scaling is held at that of one reference table, and responses that span
over six orders of magnitude are drawn again.

The last two columns give the processor time of one fit, on one core. They have no criterion.
"""

import time
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from shared import format_table, run_in_parallel

import bayes_links as bl
from bayes_links.analysis.litter_planning import stack_studies
from bayes_links.likelihood.curves.dose_effect import MEASUREMENT_CURVES
from bayes_links.likelihood.curves.registry import DEFAULT_CURVES, LITTER_CURVES
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.measurements import MEASUREMENT_RESPONSES
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.priors.curves import CurvePriors

DATA_SET_COUNT, MIN_P_VALUE = 200, 0.001
ASSAY = pd.DataFrame({"dose": [1, 2, 4, 8, 16, 32], "n": 20, "y": [1, 4, 8, 12, 16, 19]})
CONTROLS = pd.concat([pd.DataFrame({"dose": [0], "n": 20, "y": 0}), ASSAY], ignore_index=True)
LITTERS = pd.DataFrame({"litter": range(20), "dose": [0, 1, 2, 3] * 5, "n": 8, "y": 2})
GRADES = pd.DataFrame(
    {"dose": np.arange(60) % 5, "y": np.arange(60) % 3, "litter": np.arange(60) // 4}
)
VISITS = pd.DataFrame(
    {"subject": np.arange(90) // 3, "dose": np.arange(90) % 3, "y": np.arange(90) % 2}
)
PAIRS = pd.DataFrame(
    {"x": np.arange(12.0), "a": 10 + np.sin(range(12)), "b": 5 + np.cos(range(12))}
)
IMPLANTS = pd.DataFrame({"litter": np.arange(128) // 8, "dead": 0, "malformed": 0}).assign(
    dose=lambda table: table["litter"] % 4, weight=4 + np.sin(range(128)) / 2
)
COUNTS = "y | trials(n) ~ "
MODELS = {
    **{link: (COUNTS + "log(dose)", ASSAY, {"link": link}) for link in bl.link_names()},
    "Box-Cox": (COUNTS + "boxcox(dose)", ASSAY, {}),
    "background": (COUNTS + "log(dose)", CONTROLS, {"background": True}),
    "random intercept": (COUNTS + "dose + (1 | litter)", LITTERS, {}),
    "beta-binomial": (COUNTS + "dose", LITTERS, {"family": "beta_binomial"}),
    "multinomial": ("y ~ dose", GRADES, {"family": "multinomial", "levels": [0, 1, 2]}),
    "ordinal": ("y ~ dose", GRADES, {"family": "ordinal", "levels": [0, 1, 2]}),
    **{
        f"bivariate {family}": (("a ~ x", "b ~ 1"), PAIRS, {"family": family})
        for family in ("normal", "lognormal", "gamma", "kibble")
    },
    "nested groups": (COUNTS + "dose + (1 | lab/litter)", LITTERS.eval("lab = litter // 4"), {}),
    "normal, litters": ("y ~ dose + (1 | litter)", GRADES, {"family": "normal"}),
    "normal, random slope": ("y ~ dose + (1 + dose | litter)", GRADES, {"family": "normal"}),
    "lognormal": ("y ~ dose", GRADES.eval("y = y + 1"), {"family": "lognormal"}),
    "Poisson, litters": ("y ~ dose + (1 | litter)", GRADES, {"family": "poisson"}),
    "multinomial, litters": (
        "y ~ 1 + (1 | litter)",
        GRADES,
        {"family": "multinomial", "levels": [0, 1, 2]},
    ),
    "teratology": (None, LITTERS.assign(implants=8, dead=1, malformed=1), {}),
    "teratology, weights": (None, IMPLANTS, {"weight": "weight"}),
    "normal, crossed groups": (
        "y ~ dose + (1 | litter) + (1 | rater)",
        GRADES.assign(rater=np.arange(60) % 7),
        {"family": "normal"},
    ),
    **{f"{curve} curve": (COUNTS + "dose", CONTROLS, {"curve": curve}) for curve in DEFAULT_CURVES},
    **{
        f"{curve} curve": (
            COUNTS + "dose",
            LITTERS.assign(n=np.arange(20) % 3 + 7),
            {"curve": curve, "litter_covariate": "n"},
        )
        for curve in LITTER_CURVES
    },
    **{
        f"normal, {curve} curve": (
            "y ~ dose",
            GRADES,
            {"family": "normal", "curve": curve, "variance": "dose"},
        )
        for curve in MEASUREMENT_CURVES
    },
    "crossed groups": (
        COUNTS + "dose + (1 | litter) + (1 | rater)",
        LITTERS.eval("rater = litter % 5"),
        {},
    ),
    "random slope": ("y ~ dose + (1 + dose | subject)", VISITS, {}),
    "ordinal, litters": (
        "y ~ dose + (1 | litter)",
        GRADES.eval("dose = litter % 3"),
        {"family": "ordinal", "levels": [0, 1, 2]},
    ),
}


def draw_from_prior(priors, rng):
    """On the internal scale, without the samplers' code for drawing from priors. Only a curve's BMD
    and slope are converted by the library's own code."""
    layout = priors.likelihood.layout
    coefficients = 3 * rng.normal(size=priors.size) / np.sqrt(rng.chisquare(4) / 4)
    declared = {name: marginal.parameter for name, marginal in priors.marginals.items()}
    drawn = {
        name: stats.truncnorm.rvs(
            *(np.array(p.bounds) - p.centre) / p.prior_sd, p.centre, p.prior_sd, random_state=rng
        )
        for name, p in declared.items()
    }
    if isinstance(priors, CurvePriors):
        return priors.to_internal_scale(coefficients, {k: np.array(x) for k, x in drawn.items()})
    auxiliary = [
        own.scale.forward(np, declared[name].scale.backward(np, drawn[name]))
        for name, own in layout.auxiliary.items()
    ]
    return np.r_[coefficients, auxiliary, rng.normal(size=layout.latent_count)]


def with_likelihood(base, likelihood):
    priors = base.priors.with_likelihood(likelihood)
    return base._wrap(replace(base.specification, likelihood=likelihood, priors=priors))


def with_outcomes(base, data, outcomes):
    if isinstance(base, bl.TeratologyModel):
        response = TeratologyResponse(replace(base.design, statistics=1.0 * outcomes))
        return with_likelihood(base, Likelihood(response))
    if base.family in MEASUREMENT_RESPONSES and isinstance(base, bl.Model):
        if not np.abs(outcomes).max() < 1e6 or (
            base.family == "lognormal" and outcomes.min() < 1e-6
        ):
            raise bl.DataError("The responses span over six orders of magnitude.")
        return with_likelihood(
            base, stack_studies(base.specification.likelihood, outcomes[None])[0]
        )
    if isinstance(base, bl.Model) and base.specification.options.curve:
        return with_likelihood(
            base, stack_studies(base.specification.likelihood, outcomes[None])[0]
        )
    if isinstance(base, bl.Model):
        return base.with_options(data=data.assign(y=outcomes))
    if not (
        np.isfinite(outcomes).all()
        and np.all(np.abs(outcomes).max(0) < 1e6 * np.abs(outcomes).min(0))
    ):
        raise bl.DataError("The responses span over six orders of magnitude.")
    response = copy(base.specification.likelihood.response)
    response.y = outcomes.T
    return with_likelihood(base, Likelihood(response))


def simulate_model(name, replicate):
    """Parameters from the prior, the model of a data set from those, and their generator."""
    formula, data, options = MODELS[name]
    kind = bl.Model if isinstance(formula, str) else bl.BivariateModel
    options = options | ({"same_litter": True} if kind is bl.Model else {})
    base = kind(formula, data, **options) if formula else bl.TeratologyModel(data, **options)
    rng = np.random.default_rng([list(MODELS).index(name), replicate])
    while True:
        truth = draw_from_prior(base.priors, rng)
        try:
            with np.errstate(all="ignore"):
                model = with_outcomes(
                    base, data, base.specification.likelihood.simulate(truth[None], rng)[0]
                )
            return truth, model, rng
        except bl.DataError:
            continue


@cache
def warm_up_process(name):
    """So that no timed fit includes an import, or the building of a link's table."""
    with suppress(bl.ConvergenceError):
        simulate_model(name, 0)[1].fit(seed=0)


def compute_ranks(name, replicate):
    """The sampler, its seconds, and the ranks among the draws and among the narrowed ones."""
    warm_up_process(name)
    (truth, model, rng), start = simulate_model(name, replicate), time.process_time()
    try:
        fit = model.fit(seed=replicate)
    except bl.ConvergenceError as error:
        print(name, replicate, truth, error, flush=True)
        return "refused", time.process_time() - start, None
    seconds = time.process_time() - start
    points = np.r_[truth[None], fit.estimator.points[::10]]
    likelihood = fit.estimator.specification.likelihood
    true, *draws = np.column_stack(
        [likelihood.response.to_reported_scale(points), likelihood.compute_loglik(points)]
    )
    narrowed = (draws + np.median(draws, axis=0)) / 2
    tied = (np.array([draws, narrowed]) == true).sum(axis=1) + 1
    below = (np.array([draws, narrowed]) < true).sum(axis=1)
    return fit.sampler, seconds, (below + tied * rng.random(len(true))) / len(points)


def compute_p_value(uniform):
    columns = np.hstack([uniform, np.abs(2 * uniform - 1)])
    return min(stats.kstest(columns, "uniform").pvalue.min() * columns.shape[1], 1.0)


def run(names=MODELS):
    rows, passed = [], True
    for name in names:
        samplers, seconds, found = zip(
            *run_in_parallel(compute_ranks, ((name, i) for i in range(DATA_SET_COUNT))), strict=True
        )
        own, narrowed = np.array([r for r in found if r is not None]).swapaxes(0, 1)
        p, control, inside = (
            compute_p_value(own),
            compute_p_value(narrowed),
            np.abs(own[:, :-1] - 0.5) < 0.45,
        )
        passed &= p > MIN_P_VALUE > control and samplers.count("refused") <= 2
        counts = samplers.count("nuts"), samplers.count("refused")
        times = f"{np.median(seconds):.2g}", f"{max(seconds):.3g}"
        rows.append([name, f"{p:.2g}", f"{inside.mean():.0%}", f"{control:.0e}", *counts, *times])
        print(rows[-1], flush=True)
    header = ["Model", "p", "In the 90% interval", "p, narrowed", "Handed to NUTS", "Refused"]
    header += ["Median (s)", "Slowest (s)"]
    return format_table(header, rows), passed
