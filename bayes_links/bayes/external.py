"""A posterior from the user's own `pm.sample` on a model's graph."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.draws import EXTERNAL_SAMPLER, Draws
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.log_posterior import compute_log_posterior, prepare_sampling
from bayes_links.bayes.sampling import QUADRATURE_ERROR, refine_draws_quadrature
from bayes_links.errors import DataError
from bayes_links.priors.joint import Priors
from bayes_links.specification.base import Specification

MIN_DRAWS = 100
MAX_SCORE_Z, MIN_SCORE_SHIFT, SCORE_DRAWS = 6.0, 0.2, 1000
"""Under a posterior, the score has mean 0 and its product with the coordinate has mean -1. A
departure beyond this many Monte Carlo errors, and this many SDs, shows another distribution."""
_HINT = "Pass the result of pm.sample(model=model.to_pymc()), for this model and its own data."


def read_external_draws(
    specification: Specification, idata: xr.DataTree, seed: int
) -> PosteriorEstimator:
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise DataError(f"idata is not a DataTree with a posterior group. {_HINT}")
    posterior = idata["posterior"].to_dataset()
    if posterior.sizes.get("chain", 0) * posterior.sizes.get("draw", 0) < MIN_DRAWS:
        raise DataError(f"idata needs at least {MIN_DRAWS} draws, along chain and draw. {_HINT}")
    posterior = posterior.transpose("chain", "draw", ...)
    priors = prepare_sampling(specification.priors, QUADRATURE_ERROR, rough=True)[0]
    expected = priors.compute_free_values(priors.build_starts()[0])
    for name, value in expected.items():
        if name not in posterior or posterior[name].shape[2:] != value.shape:
            raise DataError(
                f"The posterior lacks the free variable {name!r} of shape {value.shape}. {_HINT}"
            )
        if not np.isfinite(posterior[name]).all():
            raise DataError(f"The posterior's {name!r} has values that are not finite. {_HINT}")
    _validate_same_data(specification, priors, idata)
    points = priors.encode({name: posterior[name].to_numpy() for name in expected})
    stats = {"diverging": np.zeros(points.shape[:2], dtype=bool)}
    for name in ("diverging", "energy", "lp"):
        found = idata.children.get("sample_stats", xr.DataTree()).data_vars.get(name)
        if found is not None and found.shape == points.shape[:2]:
            stats[name] = found.to_numpy()
    draws = Draws.from_points(EXTERNAL_SAMPLER, priors, points, stats, np.random.default_rng(seed))
    draws = replace(draws, priors=refine_draws_quadrature(draws))
    estimator = PosteriorEstimator.from_draws(specification, draws, seed)
    for j, name in enumerate(priors.likelihood.layout.names):
        values = estimator.values[..., j]
        if name in posterior and not np.allclose(posterior[name], values, atol=1e-4 * values.std()):
            raise DataError(
                f"The posterior's {name!r} is not what its free variables give under this model. "
                f"{_HINT}"
            )
    if not estimator.sampling_note:
        _validate_stationary(estimator)
    return estimator


def _validate_same_data(specification: Specification, priors: Priors, idata: xr.DataTree) -> None:
    """Compares the data that PyMC stored with the draws, if it did."""
    from bayes_links.bayes.graph.factory import build_pymc_model

    response = priors.likelihood.response
    stored = {
        name: values
        for group in ("constant_data", "observed_data")
        if group in idata
        for name, values in idata[group].data_vars.items()
    }
    graph = build_pymc_model(specification, priors, integrate=False)
    for name, expected in ((v.name, v.get_value()) for v in graph.data_vars):
        found = stored.get(
            name,
            stored.get(response.observed_name) if name == f"{response.observed_name}_" else None,
        )
        if (
            found is not None
            and found.dims[0] == "litter"
            and name.removesuffix("_") == response.observed_name
        ):
            found, expected = found.sum(found.dims[1:]), response.sum_by_unit(expected)
        elif found is None or found.dims[0] != "row":
            continue
        if found.shape != expected.shape or not np.allclose(found, expected, rtol=1e-9, atol=0):
            raise DataError(
                f"These draws were fitted to other values of {name.removesuffix('_')!r}. {_HINT}"
            )


@ignore_float_errors()
def _validate_stationary(estimator: PosteriorEstimator) -> None:
    priors, z = estimator.draws.priors, estimator.draws.points.reshape(len(estimator.points), -1)
    z, size = z[:: len(z) // SCORE_DRAWS + 1], len(priors.likelihood.layout.names)
    effective = min(len(z), estimator.diagnostics["ess_bulk"].min())
    for j, step in enumerate(0.01 * z.std(axis=0) * np.eye(z.shape[1])[:size]):
        rise = compute_log_posterior(priors, z + step) - compute_log_posterior(priors, z - step)
        is_finite = np.isfinite(rise)
        score, offset = rise[is_finite] / (2 * step[j]), (z[:, j] - z[:, j].mean())[is_finite]
        moments, limit = (
            (score, score * offset + 1),
            max(MAX_SCORE_Z / np.sqrt(effective), MIN_SCORE_SHIFT),
        )
        if is_finite.mean() < 0.9 or any(abs(x.mean()) > limit * x.std() for x in moments):
            raise DataError(
                "These draws are not from this model's posterior: its data or its priors differ. "
                f"Give any other prior to the model in priors=. {_HINT}"
            )
