"""LOO against refitting.

For each kind of model, the six units with the highest Pareto k are left out in turn. The posterior
is sampled anew without each, with 20,000 draws and the full data's prior, and the unit's
probability is averaged over those draws. With k above 1 that average is too noisy, and the ratio
of the two marginal likelihoods replaces it. The table gives the largest difference from `loo()`,
which must be below 0.15, and how many of the six `loo()` had itself refitted.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp
from shared import format_table, run_in_parallel

import bayes_links as bl
from bayes_links.bayes.evidence import compute_log_evidence
from bayes_links.likelihood.likelihood import Likelihood

COUNTS, UNITS = "dead | trials(n) ~ ", 6
SEVERITY = {"levels": ["normal", "mild", "severe"]}
PAIR = "temp_lower ~ wind_lower", "temp_upper ~ wind_upper"
MODELS = {
    "binary": ("bought ~ income", "cars", {}),
    "binomial": (COUNTS + "logdose", "beetles", {}),
    "a link with shapes": (COUNTS + "logdose", "beetles", {"link": "stukel"}),
    "a link with bounded support": (COUNTS + "logdose", "beetles", {"link": "guerrero_johnson"}),
    "Box-Cox": (COUNTS + "boxcox(dose) + sex", "moths", {}),
    "background": (COUNTS + "logdose", "beetles", {"background": True}),
    "random intercept": ("affected | trials(n) ~ group + (1 | litter)", "pollen_litters", {}),
    "nested groups": (COUNTS + "hb + (1 | group/litter)", "lirat", {}),
    "beta-binomial": (COUNTS + "hb", "lirat", {"family": "beta_binomial"}),
    "multinomial": ("severity | weights(count) ~ log(years)", "pneumo", {"family": "multinomial"}),
    "ordinal": (
        "severity | weights(count) ~ log(years)",
        "pneumo",
        {"family": "ordinal", **SEVERITY},
    ),
    "ordinal, random intercept": (
        "severity | weights(count) ~ log(years) + (1 | years)",
        "pneumo",
        {"family": "ordinal", **SEVERITY},
    ),
    "a monotone curve": (COUNTS + "dose", "moths", {"curve": "hill"}),
    "normal, litters": (
        "weight ~ treatment + sex + (1 | litter)",
        "rat_pup_weights",
        {"family": "normal"},
    ),
    "normal, random slope": (
        "weight ~ sex + (1 + sex | litter)",
        "rat_pup_weights",
        {"family": "normal"},
    ),
    "Poisson, litters": (
        "dead ~ hb + offset(log(n)) + (1 | litter)",
        "lirat",
        {"family": "poisson"},
    ),
    **{
        f"bivariate {family}": (PAIR, "interval_airquality", {"family": family})
        for family in ("normal", "lognormal", "kibble", "gamma")
    },
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedLikelihood(Likelihood):
    """Without one unit of `omitted_cell`. The parameters keep the scaling of the full data."""

    omitted_cell: int

    @cached_property
    def counts(self):
        return self.compute_counts_without(self.omitted_cell)


def check_model(name):
    formula, data, options = MODELS[name]
    kind = bl.Model if isinstance(formula, str) else bl.BivariateModel
    model = kind(formula, bl.datasets.load(data), **options)
    fit = model.fit(seed=1)
    likelihood = fit.estimator.specification.likelihood
    loo, units, differences = fit.loo(), likelihood.partition, []
    cells, first = np.unique(units.cell[units.expansion], return_index=True)
    chosen = np.argsort(-loo.influence_pareto_k.values[first])[:UNITS]
    for cell, unit in zip(cells[chosen], first[chosen], strict=True):
        reduced = ReducedLikelihood(likelihood.response, likelihood.integrator, omitted_cell=cell)
        specification = model.specification.with_priors(model.priors.with_likelihood(reduced))
        refit = model._wrap(replace(specification, original=None)).fit(seed=2, draws=5000)
        log_lik = likelihood.compute_pointwise_loglik(refit.estimator.points, np.array([cell]))
        exact = logsumexp(log_lik) - np.log(len(log_lik))
        if loo.influence_pareto_k.values[unit] > 1 and not likelihood.binomial:
            exact = compute_log_evidence(fit.estimator) - compute_log_evidence(refit.estimator)
        differences.append(abs(loo.elpd_i.values[unit] - exact))
    highest, refitted = (
        np.nanmax(loo.influence_pareto_k.values),
        loo.refitted.values[first[chosen]].sum(),
    )
    return [name, f"{highest:.2f}", refitted, round(max(differences), 3)]


def run():
    rows = run_in_parallel(check_model, ((name,) for name in reversed(MODELS)))[::-1]
    return format_table(["Model", "Highest k", "Refitted", "Largest difference"], rows), all(
        row[-1] < 0.15 for row in rows
    )
