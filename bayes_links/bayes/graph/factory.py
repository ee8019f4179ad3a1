"""The PyMC model that users get, and the pooled one that the library searches and samples."""

import pymc as pm
import pytensor.tensor as pt

from bayes_links.arrays.aliases import Array
from bayes_links.bayes.graph.pairs import observe_pairs
from bayes_links.bayes.graph.regression import observe_regression
from bayes_links.bayes.graph.teratology import observe_litters
from bayes_links.design.table import TableLike
from bayes_links.design.teratology import read_teratology
from bayes_links.errors import DataError
from bayes_links.likelihood.effects.sampled import compute_log_weight
from bayes_links.likelihood.effects.variables import name_group_variables
from bayes_links.priors.defaults import COEFFICIENT_PRIOR
from bayes_links.priors.joint import OUTER_EFFECTS, Priors
from bayes_links.specification.base import Specification
from bayes_links.specification.regression import RegressionSpecification
from bayes_links.specification.teratology import TeratologySpecification

COUNTS_VARIABLE, EFFECTS_VARIABLE = "data(counts)", "standardised(effects)"
MAX_OBSERVED = 10_000_000
"""The graph holds several arrays of this length."""


def build_pymc_model(
    specification: Specification,
    priors: Priors,
    data: TableLike | None = None,
    *,
    flat: bool = False,
    integrate: bool | None = None,
) -> pm.Model:
    """The likelihood reads the named parameters alone, so that an intervention on one acts."""
    likelihood = priors.likelihood
    if data is None and likelihood.response.partition.multiplicity.sum() > MAX_OBSERVED:
        raise DataError(
            f"The PyMC model has one observation for each unit of weight, up to "
            f"{MAX_OBSERVED:,}. Write these counts as `events | trials(n)`."
        )
    with pm.Model(model=None) as graph:
        _register_parameters(graph, priors, flat=flat)
        if isinstance(specification, TeratologySpecification):
            study = (
                specification.design
                if data is None
                else read_teratology(data, specification.design.columns)
            )
            observe_litters(
                specification.likelihood.response, study, integrate=integrate is not False
            )
        elif not isinstance(specification, RegressionSpecification):
            observe_pairs(likelihood.response, data)
        else:
            design, has_response = (
                (specification.design, True)
                if data is None
                else specification.read_new_design(data)
            )
            if (
                integrate is None
            ):  # Rows that are to be predicted keep their fitted groups' effects.
                pairs = zip(design.groups[:1], specification.design.groups, strict=False)
                integrate = has_response or not any(
                    new.labels.isin(old.labels).any() for new, old in pairs
                )
            observe_regression(likelihood, design, has_response, integrate=integrate)
    return graph


def build_pooled_model(priors: Priors, *, flat: bool = False, integrate: bool = True) -> pm.Model:
    """The same posterior, as a potential over the distinct rows, whose counts are data that can be
    swapped. Unless `integrate`, the innermost groups' effects are free variables too."""
    likelihood = priors.likelihood
    with pm.Model(model=None) as graph:
        point = _register_parameters(graph, priors, flat=flat)
        counts = pm.Data(COUNTS_VARIABLE, likelihood.counts)
        if integrate:
            total = likelihood.build_loglik_graph(point, counts)
        else:
            integrator = likelihood.require_integrator()
            shape = len(integrator.effects.inner), len(integrator.partition.cell)
            total = compute_log_weight(
                integrator, point, pm.Normal(EFFECTS_VARIABLE, shape=shape), counts
            )
        pm.Potential(likelihood.response.observed_name, total)
    return graph


def _register_parameters(graph: pm.Model, priors: Priors, *, flat: bool) -> Array:
    """The free variables, and each parameter under its own name. Returns the internal point."""
    likelihood, standardised = priors.likelihood, pt.zeros(0)
    if priors.size:
        standardised = COEFFICIENT_PRIOR.register(graph, priors.size, flat=flat)
    values = {name: prior.register(graph, flat=flat) for name, prior in priors.marginals.items()}
    if outer := name_group_variables(likelihood.response)[1:]:
        graph.add_coords({own.dimension: own.group.labels for own in outer})
        effects = [
            pm.Normal(name, dims=own.dimension) for own in outer for name in own.standardised
        ]
        values[OUTER_EFFECTS] = pt.concatenate(effects)
    size = len(likelihood.layout.names) + likelihood.layout.latent_count
    point = pt.specify_shape(priors.to_internal_scale(standardised, values), size)
    reported = likelihood.response.to_reported_scale(point)
    for j, name in enumerate(likelihood.layout.names):
        if name not in graph.named_vars:
            pm.Deterministic(name, reported[j])
    return point
