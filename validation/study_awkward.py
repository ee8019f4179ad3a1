"""The default sampler on awkward problems, against long NUTS runs.

Most designs below are given ten data sets. On a design of counts they are: an ordinary rise,
complete and quasi-complete separation, a flat and a falling response, no responders, all
responders, a single responder, a rise at the top dose alone, and a rise that then falls. On a
design of litters, the litters' SD runs from 0 to 8. The last designs have three data sets, in
which every group SD is 0, 1 and 4 times that of the noise, or as many logits.

The reference is NUTS on the PyMC graph: 8 chains of 2,500 draws, started apart, with smaller steps
if it diverges. The distance is the largest error in any parameter's mean, variance or 2.5% tail
shares, in Monte Carlo standard errors of the two runs together. It must be below 4.5. Links with
bounded support are left to grid integration and to the calibration, since NUTS diverges on them.
"""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats
from scipy.special import expit
from shared import format_table, run_in_parallel

import bayes_links as bl
from bayes_links.bayes import nuts
from bayes_links.bayes.draws import SamplingOptions
from bayes_links.bayes.log_posterior import build_laplace_mixture, prepare_sampling
from bayes_links.bayes.nuts import run_nuts
from bayes_links.likelihood.effects.rules import SHARED_RULES

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from exact import disagreement

FIVE, WIDE = [1, 2, 4, 8, 16], np.geomspace(1, 1e8, 5)
DESIGNS = {
    "3 doses of 5, logit": ([1, 3, 9], 5, "log(dose)", {}),
    "4 doses of 5, cloglog": ([1, 2, 4, 8], 5, "log(dose)", {"link": "cloglog"}),
    "4 doses of 5, cauchit": ([1, 2, 4, 8], 5, "log(dose)", {"link": "cauchit"}),
    "5 doses of 20, Stukel (several modes)": (FIVE, 20, "log(dose)", {"link": "stukel"}),
    "5 doses of 20, Prentice m1": (FIVE, 20, "log(dose)", {"link": "prentice_m1"}),
    "4 doses of 20, background near 1/2": ([1, 2, 4, 8], 20, "log(dose)", {"background": True}),
    "Doses over 8 orders, straight line": (WIDE, 20, "dose", {}),
    "Doses over 8 orders, Box-Cox": (WIDE, 20, "boxcox(dose)", {}),
    "A tight prior against the data": (
        FIVE,
        20,
        "log(dose)",
        {"priors": {"log(dose)": (-2, 0.05)}},
    ),
    "12 litters of 6, random intercept": ([0, 1, 2], 6, "dose + (1 | litter)", {}),
    "12 litters of 6, beta-binomial": ([0, 1, 2], 6, "dose", {"family": "beta_binomial"}),
    **{
        f"4 doses of 20, {curve} curve": ([0, 1, 3, 9], 20, "dose", {"curve": curve})
        for curve in ("weibull", "hill", "flexible")
    },
}
GROUPED_DESIGNS = {
    "Normal, random slope": ("y ~ dose + (1 + dose | litter)", "normal"),
    "Normal, crossed groups": ("y ~ dose + (1 | litter) + (1 | day)", "normal"),
    "Poisson, random intercept": ("y ~ dose + (1 | litter)", "poisson"),
    "Binomial, random slope": ("y | trials(6) ~ dose + (1 + dose | litter)", "binomial"),
    "Binomial, nested groups": ("y | trials(6) ~ dose + (1 | lab/litter)", "binomial"),
}
"""Each has 12 litters of 4 rows."""


def simulate_responses(count, size, background, rng):
    x, step = np.linspace(-1, 1, count), np.arange(count) - count // 2
    risks = [
        expit(2 * x),
        step >= 0,
        (np.sign(step) + 1) / 2,
        0.4 + 0 * x,
        expit(-2 * x),
        0 * x,
        1 + 0 * x,
    ]
    risks += [(step == 0) / size, 0.6 * (x == 1), 0.9 - 0.8 * x**2]
    events = [
        rng.binomial(size, background + (1 - background) * np.asarray(r, dtype=float))
        for r in risks
    ]
    return events if background else [*events[:7], 1 * (step == 0), *events[8:]]


def simulate_grouped_model(name, sd, rng):
    (formula, family), litter = GROUPED_DESIGNS[name], np.arange(48) // 4
    data = pd.DataFrame({"litter": litter, "lab": litter // 3, "day": np.arange(48) % 5})
    data["dose"] = np.arange(48) % 4 - 1.5
    groups = [column for column in ("litter", "lab", "day") if column in formula]
    eta = 0.5 * data["dose"] + sd * sum(rng.normal(size=12)[data[own]] for own in groups)
    eta += ("+ dose |" in formula) * sd * rng.normal(0, 0.5, 12)[litter] * data["dose"]
    outcomes = {
        "normal": rng.normal(eta),
        "poisson": rng.poisson(np.exp(eta / 2)),
        "binomial": rng.binomial(6, expit(eta)),
    }
    return bl.Model(formula, data.assign(y=outcomes[family]), family=family, same_litter=True)


def build_problems(name, rng):
    """Each data set's model, with priors and counts for its reference. The priors are shared
    where the counts can be swapped, which saves compiling."""
    if name in GROUPED_DESIGNS:
        return [
            (own := simulate_grouped_model(name, sd, rng), own.priors, None) for sd in (0, 1, 4)
        ]
    doses, size, terms, options = DESIGNS[name]
    if "priors" in options:
        options = {"priors": {key: pm.Normal.dist(*own) for key, own in options["priors"].items()}}

    def model(**columns):
        data = pd.DataFrame(columns).assign(n=size).rename_axis("litter").reset_index()
        return bl.Model(f"y | trials(n) ~ {terms}", data, **options)

    if "litters" not in name:
        models = [
            model(dose=doses, y=y)
            for y in simulate_responses(len(doses), size, 0.5 * ("background" in options), rng)
        ]
        return [(own, models[0].priors, own.specification.likelihood.counts) for own in models]
    full_model = model(dose=np.repeat(doses, size + 1), y=np.tile(range(size + 1), len(doses)))
    likelihood, dose, found = full_model.specification.likelihood, np.repeat(doses, 4), []
    for sd in (0, 0, 0, 0.3, 1, 2, 4, 8, 8, 8):
        y = rng.binomial(size, expit(dose - 1.5 + sd * rng.normal(size=12)))
        cells = likelihood.partition.cell[dose * (size + 1) + y]
        found.append(
            (model(dose=dose, y=y), 1.0 * np.bincount(cells, minlength=len(likelihood.counts)))
        )
    priors = full_model.priors.with_likelihood(
        likelihood.with_rule(SHARED_RULES[2]) if full_model.design.groups else likelihood
    )
    return [(own, priors, counts) for own, counts in found]


@patch.object(nuts, "MAX_UNCOMPILED_COST", 0)  # Otherwise it would run on the NumPy density.
def sample_reference(priors, counts, rng):
    """Without `counts`, the groups' effects are sampled too, and not integrated."""
    if counts is None:
        start = prepare_sampling(priors, 1.0, rough=True)[1]
    else:
        start = build_laplace_mixture(priors, counts, priors.build_starts(wide=True))
    start = replace(start, cholesky_factors=2 * start.cholesky_factors)
    for target_accept in (0.95, 0.995, 0.9995):
        draws = run_nuts(
            priors,
            start,
            SamplingOptions(8, 2500, rng),
            target_accept,
            1,
            counts,
            integrate=counts is not None,
        )
        values = priors.likelihood.response.to_reported_scale(priors.evaluate(draws.points)[0])
        chains = np.moveaxis(values, -1, 0)
        if draws.stats["diverging"].mean() < 2e-4 and array_stats.rhat(chains).max() < 1.02:
            break
    sizes = array_stats.ess(chains), array_stats.ess(chains, method="tail", prob=(0.025, 0.975))
    return values.reshape(20_000, -1), np.min(sizes)


def check_design(name):
    rng = np.random.default_rng([*DESIGNS, *GROUPED_DESIGNS].index(name))
    samplers, distances = [], []
    for seed, (model, priors, counts) in enumerate(build_problems(name, rng)):
        try:
            fit = model.fit(seed=seed)
        except bl.ConvergenceError as error:
            print(name, seed, error, flush=True)
            samplers.append("refused")
            continue
        values, size = sample_reference(priors, counts, rng)
        samplers.append(fit.sampler)
        distances.append(disagreement(fit, values, reference_size=size))
    print(name, np.round(distances, 1), flush=True)
    return [name, *map(samplers.count, ("batch", "nuts", "refused")), round(max(distances), 1)]


def run():
    rows = run_in_parallel(
        check_design, ((name,) for name in reversed([*DESIGNS, *GROUPED_DESIGNS]))
    )[::-1]
    header = ["Design", "Batch", "Handed to NUTS", "Refused", "Largest distance"]
    return format_table(header, rows), all(row[-1] < 4.5 and not row[-2] for row in rows)
