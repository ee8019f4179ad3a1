"""A posterior or a prior as the DataTree that ArviZ and PyMC read."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import dict_to_dataset

from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.draws import PRIOR_SAMPLER
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.bayes.prior import sample_prior
from bayes_links.design.covariates import encode_columns, get_numeric_levels
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.table import normalise_name
from bayes_links.errors import FormulaError
from bayes_links.likelihood.effects.variables import name_group_variables
from bayes_links.likelihood.layout import build_variable_names
from bayes_links.likelihood.likelihood import Likelihood

MAX_UNITS = 5_000
"""At the default 4,000 draws, each pointwise group then takes 160 MB."""
MAX_GROUPS = 1_000
"""Drawing the effects of this many innermost groups takes about 10 seconds."""
SAMPLE_DIMS = ["chain", "draw"]


@ignore_float_errors()
def build_inference_data(estimator: PosteriorEstimator) -> xr.DataTree:
    specification, draws = estimator.specification, estimator.draws
    groups, kind = {}, "prior" if draws.sampler == PRIOR_SAMPLER else "posterior"
    groups[kind] = _build_variables(estimator)
    groups[kind].attrs.update(sampler=draws.sampler, specification=specification.title)
    has_rows = specification.likelihood.response.partition.multiplicity.sum() <= MAX_UNITS
    if kind == "posterior":
        groups["sample_stats"] = _build_dataset(draws.stats)
        groups["log_prior"] = _build_dataset(draws.priors.evaluate(draws.points)[1])
        with suppress(FormulaError):  # An improper prior has no draws.
            prior = sample_prior(specification, (1, len(estimator.points)), estimator.seed)
            groups["prior"] = _build_variables(prior)
        if has_rows:
            groups["log_likelihood"] = _build_log_likelihood(estimator)
    if has_rows:
        groups[f"{kind}_predictive"], groups["observed_data"] = _build_outcomes(estimator)
        groups["constant_data"] = _build_covariates(specification.likelihood)
    return xr.DataTree.from_dict(groups)


def _build_dataset(
    values: Mapping[str, np.ndarray],
    dims: Mapping[str, str] | None = None,
    coords: dict[str, Any] | None = None,
    *,
    sampled: bool = True,
) -> xr.Dataset:
    """`dims` names the one dimension, besides chain and draw, of each variable that has one."""
    own: Any = {name: [dimension] for name, dimension in (dims or {}).items()}
    return dict_to_dataset(dict(values), coords=coords, dims=own, sample_dims=SAMPLE_DIMS * sampled)


def _build_variables(estimator: PosteriorEstimator) -> xr.Dataset:
    """The parameters, the groups' effects, and the free variables from which PyMC computes them."""
    likelihood, draws = estimator.specification.likelihood, estimator.draws
    values = dict(zip(likelihood.layout.names, np.moveaxis(estimator.values, -1, 0), strict=True))
    free, dims, coords = (
        draws.priors.compute_free_values(draws.points),
        {"standardised": "direction"},
        {},
    )
    if integrator := likelihood.integrator:
        sds = {name: value[..., None] for name, value in values.items()}
        levels = list(
            zip(name_group_variables(likelihood.response), integrator.effects.terms, strict=True)
        )
        inner, count = levels[0][0], len(integrator.partition.cell)
        if count <= MAX_GROUPS:
            z = estimator.draw_standard_effects(np.arange(count))
            free |= zip(
                inner.standardised, z.reshape(-1, *draws.points.shape[:2], count), strict=True
            )
        for own, parameters in levels[count > MAX_GROUPS :]:
            effects = parameters.scale_effects(sds, [free[name] for name in own.standardised])
            values |= zip(own.effects, effects, strict=True)
            dims |= dict.fromkeys(own.effects + own.standardised, own.dimension)
            coords[own.dimension] = own.group.labels
    return _build_dataset(values | {k: v for k, v in free.items() if k not in values}, dims, coords)


def _build_log_likelihood(estimator: PosteriorEstimator) -> xr.Dataset:
    likelihood = estimator.specification.likelihood
    units, name = likelihood.partition, likelihood.response.observed_name
    cells = likelihood.compute_pointwise_loglik(
        estimator.points, np.arange(len(units.multiplicity))
    )
    values = cells[:, units.cell[units.expansion]].reshape(*estimator.values.shape[:2], -1)
    return _build_dataset({name: values}, {name: units.dim}, {units.dim: units.index})


def _build_outcomes(estimator: PosteriorEstimator) -> tuple[xr.Dataset, xr.Dataset]:
    """Replicates, and the data. Where covariates vary within groups, by row as well as by group."""
    likelihood = estimator.specification.likelihood
    response, units = likelihood.response, likelihood.partition
    replicates = likelihood.simulate(estimator.points, np.random.default_rng([estimator.seed, 2]))
    predicted, observed = map(response.label_outcomes, (replicates, response.outcomes))
    dims, coords = dict.fromkeys(observed, units.dim), {units.dim: units.index}
    if likelihood.integrator and "row" in _build_covariates(likelihood).dims:
        name = f"{response.observed_name}_by_row"
        predicted[name], observed[name], dims[name] = replicates, response.outcomes, "row"
        coords["row"] = response.partition.index
    predicted = {k: y.reshape(*estimator.values.shape[:2], -1) for k, y in predicted.items()}
    return _build_dataset(predicted, dims, coords), _build_dataset(
        observed, dims, coords, sampled=False
    )


def _build_covariates(likelihood: Likelihood) -> xr.Dataset:
    """The numeric ones come first, and any dose before those. A factor is held as codes."""
    design, units = likelihood.response.design, likelihood.response.partition
    frame = (
        design.read_typed(design.data) if isinstance(design, BivariateDesign) else design.covariates
    )
    levels = {
        n: c.cat.categories
        for n, c in frame.items()
        if isinstance(c.dtype, pd.CategoricalDtype) and get_numeric_levels(c) is None
    }
    order = sorted(frame, key=lambda name: (name in levels, normalise_name(name) != "dose"))
    values, rows = encode_columns(frame[order]), units.expansion
    if design.groups:
        member = design.groups[0].member
        first = np.unique(member, return_index=True)[1]
        if all(np.array_equal(x, x[first][member]) for x in values.values()):
            units, rows = likelihood.partition, first
    names = dict(zip(values, build_variable_names(values, [units.dim]), strict=True))
    dataset = _build_dataset(
        {names[n]: x[rows] for n, x in values.items()},
        dict.fromkeys(names.values(), units.dim),
        {units.dim: units.index},
        sampled=False,
    )
    for name, labels in levels.items():
        dataset[names[name]].attrs["levels"] = list(map(str, labels))
    return dataset
