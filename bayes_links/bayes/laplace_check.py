"""Laplace's approximation on PyMC's explicit hierarchy, to check an MLE that takes it.

PyMC's own mode maximises over the effects too, and so is not the marginal maximum.
"""

from itertools import accumulate

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph
from scipy.linalg import cho_factor, cho_solve

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.graph.factory import build_pymc_model
from bayes_links.bayes.mode import INTERPRETED
from bayes_links.errors import DataError
from bayes_links.likelihood.effects.variables import name_group_variables
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.numerics.differences import build_central_stencil
from bayes_links.priors.joint import Priors
from bayes_links.progress import progress
from bayes_links.specification.base import Specification

MAX_WORK = 3_000_000
"""Effects times rows, since the curvature is dense."""
EFFECT_STEP, PARAMETER_STEP = 1e-3, 0.005
"""In standard deviations of an effect, and in standard errors."""
MAX_STEPS = 8


class _LaplaceGraph:
    """Each search for the effects' mode starts from the last one found."""

    def __init__(self, specification: Specification, priors: Priors) -> None:
        graph = build_pymc_model(specification, priors, flat=True, integrate=False)
        groups = name_group_variables(priors.likelihood.response)
        sizes = {name: len(own.group.labels) for own in groups for name in own.standardised}
        z, effects = pt.vector("z"), pt.vector("effects", shape=(sum(sizes.values()),))
        starts = accumulate(sizes.values(), initial=0)
        pieces = {
            name: effects[start : start + size]
            for (name, size), start in zip(sizes.items(), starts, strict=False)
        }
        pieces |= {
            own.variable: z[j] for j, own in enumerate(priors.marginals.values(), priors.size)
        }
        pieces["standardised"] = z[: priors.size]
        values = {graph.rvs_to_values[rv]: pieces[rv.name] for rv in graph.free_RVs}
        logp = (
            graph.logp(graph.observed_RVs + graph.potentials, jacobian=False)
            - (effects**2).sum() / 2
        )
        logp = graph_replace(
            logp,
            {value: value.type.filter_variable(piece) for value, piece in values.items()},
            strict=False,
        )
        batch = pt.matrix("batch", shape=(None, sum(sizes.values())))
        outputs = vectorize_graph([logp, pytensor.grad(logp, effects)], {effects: batch})
        self._evaluate, self._mode = (
            pytensor.function([z, batch], outputs, mode=INTERPRETED),
            np.zeros(sum(sizes.values())),
        )
        self._factor: tuple[np.ndarray, bool] | None = None

    def _factorise(self, z: np.ndarray) -> tuple[np.ndarray, bool]:
        up, down = (self._evaluate(z, x)[1] for x in build_central_stencil(self._mode, EFFECT_STEP))
        return cho_factor((down - up + (down - up).T) / (4 * EFFECT_STEP))

    def compute_loglik(self, z: np.ndarray) -> float:
        """At the parameters' unconstrained coordinates."""
        for iteration in range(200):
            if not self._factor or iteration % 8 == 7:
                self._factor = self._factorise(z)
            (value,), (gradient,) = self._evaluate(z, self._mode[None])
            if np.abs(step := cho_solve(self._factor, gradient)).max() < 1e-9:
                break
            self._mode = self._mode + step / max(np.abs(step).max(), 1.0)
        self._factor = self._factorise(z)
        return float(value - np.log(self._factor[0].diagonal()).sum())


def validate_laplace_size(likelihood: Likelihood) -> None:
    integrator = likelihood.require_integrator()
    effect_count = likelihood.layout.latent_count + len(integrator.effects.inner) * len(
        integrator.partition.cell
    )
    if effect_count * (row_count := len(integrator.response.partition.expansion)) > MAX_WORK:
        raise DataError(
            f"cross_check() of these groups is limited to {MAX_WORK:,} effects times rows, and "
            f"the model has {effect_count:,} and {row_count:,}. Check it on a subset of the "
            f"groups."
        )


@ignore_float_errors()
def find_laplace_maximum(
    specification: Specification, point: np.ndarray, covariance: np.ndarray
) -> tuple[pd.Series, float]:
    """As `find_map`, by Newton steps from the MLE's `point`. They follow the directions in which
    its `covariance` is positive, and so leave a parameter on its bound."""
    likelihood = specification.likelihood
    graph, layout = (
        _LaplaceGraph(specification, priors := Priors(likelihood, {})),
        likelihood.layout,
    )
    variances, axes = np.linalg.eigh(covariance)
    directions = (axes * np.sqrt(np.abs(variances))).T[variances > 1e-12 * variances.max()]

    def compute_loglik(x: np.ndarray) -> float:
        return graph.compute_loglik(
            priors.encode_points(np.pad(x, (0, layout.latent_count))[None])[0, : len(x)]
        )

    with pytensor.config.change_flags(cxx=""):
        for _ in progress(range(MAX_STEPS), "Searching for the maximum"):
            moves = PARAMETER_STEP * directions
            slopes = np.array(
                [compute_loglik(point + move) - compute_loglik(point - move) for move in moves]
            ) / (2 * PARAMETER_STEP)
            point = np.clip(point + slopes @ directions, *layout.bounds)
            if np.abs(slopes).max() < 1e-3:
                break
        loglik = compute_loglik(point)
    return pd.Series(likelihood.response.to_reported_scale(point), layout.names, name="map"), loglik
