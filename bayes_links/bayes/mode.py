"""PyMC's own search for the posterior mode."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.vm import VMLinker

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.graph.factory import build_pooled_model, build_pymc_model
from bayes_links.design.collapse import find_unique_rows
from bayes_links.priors.joint import Priors
from bayes_links.progress import progress
from bayes_links.specification.base import Specification

MAX_MODE_STARTS = 12
"""Each costs a BFGS run on an interpreted graph."""
MAX_UNPOOLED_COST = 2_000
"""Up to this many evaluations of the link, the mode's likelihood is that of `to_pymc()` itself."""
INTERPRETED = pytensor.compile.Mode(
    VMLinker(allow_gc=False, use_cloop=False, c_thunks=False),
    RewriteDatabaseQuery(include=["minimum_compile", "merge", "py_only"]),
)
"""FAST_COMPILE without its graph rewrites, which take longer than the search that they speed up."""


def find_map(
    specification: Specification, priors: Priors, *, flat: bool
) -> tuple[pd.Series, float]:
    """The best mode that `pm.find_MAP` reaches, and the log-likelihood there by PyMC's graph."""
    likelihood = priors.likelihood
    graph, constant = build_pooled_model(priors, flat=flat), likelihood.constant
    first, *others = _select_starts(priors, wide=flat)
    # Compiling pays only when the data are large.
    mode = INTERPRETED if likelihood.cost < 300_000 else "NUMBA"
    # In any mode, a Scan runs the C++ compiler on each node of its inner graph.
    with warnings.catch_warnings(), ignore_float_errors(), pytensor.config.change_flags(cxx=""):
        # SciPy complains of lost precision at a tolerance this tight. The verdict decides.
        warnings.simplefilter("ignore")
        found = pm.find_MAP(
            "basinhopping",
            initvals=priors.compute_free_values(first),
            jitter=False,
            random_seed=0,
            progressbar=False,
            return_inferencedata=False,
            model=graph,
            compile_kwargs={"mode": mode},
            niter=len(others) + 1,
            take_step=_StartSequence(others),
            T=0.0,
            accept_on_minimizer_fail=True,
            minimizer_kwargs={"method": "BFGS", "gtol": 1e-5, "maxiter": 60 + 10 * len(first)},
        )
        if likelihood.partition.multiplicity.sum() * likelihood.depth <= MAX_UNPOOLED_COST:
            graph, constant = build_pymc_model(specification, priors, flat=flat), 0.0
        point = {value.name: found[value.name] for value in graph.value_vars}
        loglik = graph.compile_logp(graph.observed_RVs + graph.potentials, mode=mode)(point)
    values = pd.Series({name: float(found[name]) for name in likelihood.layout.names}, name="map")
    return values, float(loglik + constant)


def _select_starts(priors: Priors, *, wide: bool) -> np.ndarray:
    """Rough curves, never the MLE: the best with each parameter below, near and above its null."""
    likelihood, starts = priors.likelihood, priors.build_starts(wide=wide)
    internal = priors.evaluate(starts)[0]
    order = np.argsort(-likelihood.compute_loglik(internal), kind="stable")
    zones = [
        np.digitize(internal[order, j], parameter.centre + parameter.prior_sd * np.array([-2, 2]))
        for j, parameter in likelihood.layout.indexed.items()
    ]
    return starts[order[np.sort(find_unique_rows(0 * order, *zones)[1])[:MAX_MODE_STARTS]]]


class _StartSequence:
    """Sends basin hopping to each start in turn, so that one compiled graph serves them all.
    The last hop stays in place, and polishes."""

    stepsize = 1.0

    def __init__(self, starts: list[np.ndarray]) -> None:
        self._select_starts = iter(progress(starts, "Searching for the MAP"))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return next(self._select_starts, x)
