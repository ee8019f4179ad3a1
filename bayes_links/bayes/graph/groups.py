"""Group effects in the current PyMC model: as variables, or integrated out of each observation."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayes_links.arrays.aliases import Array
from bayes_links.bayes.graph.data import find_unused_name
from bayes_links.bayes.graph.distributions import select_distribution
from bayes_links.design.design import Design
from bayes_links.design.rows import Rows
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.slots import Slots
from bayes_links.likelihood.effects.variables import name_group_variables
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.likelihood.responses.counts import log_choose
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.parameters import Role


def build_group_shift(
    likelihood: Likelihood[CurveResponse],
    design: Design,
    row: np.ndarray,
    rows: Rows,
    *,
    integrate: bool,
) -> Array:
    """What the groups whose effects are variables add to the predictor of these rows of `design`.
    A group that was not fitted gets a new effect."""
    if not (integrator := likelihood.integrator):
        return 0.0
    graph, response, shift = pm.modelcontext(None), likelihood.response, 0.0
    values = {name: graph[name] for name in response.curve.auxiliary}
    levels = zip(
        name_group_variables(response), design.groups, integrator.effects.terms, strict=True
    )
    for variables, group, parameters in list(levels)[integrate:]:
        if variables.standardised[0] not in graph:
            graph.add_coord(variables.dimension, variables.group.labels)
            for name in variables.standardised:
                pm.Normal(name, dims=variables.dimension)
        scaled = parameters.scale_effects(values, [graph[name] for name in variables.standardised])
        effects = [
            pm.Deterministic(name, own, dims=variables.dimension)
            for name, own in zip(variables.effects, scaled, strict=True)
        ]
        index = variables.group.labels.get_indexer(group.labels)
        if (unseen := index < 0).any():
            graph.add_coord(
                dimension := find_unused_name(f"new_{group.name}", response), group.labels[unseen]
            )
            z = [
                pm.Normal(f"standardised(new_{name})", dims=dimension) for name in variables.effects
            ]
            effects = list(
                map(pt.concatenate, zip(effects, parameters.scale_effects(values, z), strict=True))
            )
            index[unseen] = len(variables.group.labels) + np.arange(unseen.sum())
        for effect, column in zip(effects, parameters.columns, strict=True):
            own = effect[index[group.member[row]]]
            shift = shift + (own if column is None else own * rows.slopes[:, column])
    return shift


def _arrange_by_group(response: CurveResponse) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As (group, slot), padded with empty slots: a row of the data, its outcome, its trials."""
    design, rows = response.design, response.partition.expansion
    group = design.groups[0].member[rows]
    slot = pd.Series(group).groupby(group).cumcount().to_numpy()
    outcomes, trials = np.zeros((2, len(design.groups[0].labels), slot.max() + 1), dtype=np.int64)
    outcomes = outcomes.astype(response.outcomes.dtype)
    row = np.unique(design.groups[0].member, return_index=True)[1][:, None] + 0 * trials
    row[group, slot], trials[group, slot] = rows, design.response.trials[rows]
    outcomes[group, slot] = response.outcomes
    return row, outcomes, trials


def observe_groups(
    integrator: GroupIntegrator, values: dict[str, Array], etas: list[Array], has_response: bool
) -> None:
    """One observation for each innermost group: the outcomes in its slots. `etas` are along
    `row`, and `values` are the auxiliary parameters."""
    response, design = integrator.response, integrator.response.design
    row, outcomes, trials = _arrange_by_group(response)
    occurrences, ignored = (
        response.partition.expansion,
        [
            *(name for term in integrator.effects.outer for name in term.names),
            *response.layout.select_names(Role.POWER),
        ],
    )
    names = [name for name in values if name not in ignored]

    def unpack_parameters(packed: Array, row: np.ndarray) -> tuple[State, list[Array]]:
        packed = packed.ravel()
        state = response.curve.build_state(
            {name: packed[j][None] for j, name in enumerate(names)}, packed
        )
        index = len(names) + np.searchsorted(occurrences, row).clip(max=len(occurrences) - 1)
        return state, [packed[index + line * len(occurrences)] for line in range(len(etas))]

    def compute_logp(value: Array, _: Array, packed: Array) -> Array:
        events, failures = value.T.astype("float64"), (trials - value).T.astype("float64")
        data: tuple[Array, ...] = events, failures
        constant, slot_rows = 0.0, row.T
        if isinstance(response, CategoryResponse):
            data = value.T, trials.T
        elif isinstance(response, MeasurementResponse):
            data, constants = response.build_slot_data(value.T, trials.T > 0)
            constant = constants.sum(axis=0)
        elif isinstance(response, BetaBinomial):
            data = events, failures, np.ones(row.T.shape)
        else:
            constant = log_choose(events, failures).sum(axis=0)
            if np.all(design.pattern[row] == design.pattern[row[:, :1]]) and not design.groups[1:]:
                data = tuple(count.sum(axis=0, keepdims=True) for count in data)
                slot_rows = row.T[:1]
        return (
            integrator.integrate(partial(unpack_parameters, packed), Slots(slot_rows, data))
            + constant
        )

    def draw(_: Array, packed: Array, shape: Array) -> Array:
        (state, etas), rows = (
            unpack_parameters(packed, row.ravel()),
            design.patterns[design.pattern[row.ravel()]],
        )
        loadings = integrator.effects.inner.compute_loadings(state, rows.slopes)
        z = pm.Normal.dist(shape=(len(loadings), len(row))).repeat(row.shape[1], axis=1)
        shift = sum(loading * z[i] for i, loading in enumerate(loadings))
        logs = list(response.compute_logs(state, [eta + shift for eta in etas], rows))
        draw_row = select_distribution(response).dist
        if isinstance(response, CategoryResponse):
            lowest = np.where(np.arange(len(logs)) == 0, 0.0, -np.inf)
            stacked = pt.stack(logs, axis=-1).reshape((*row.shape, -1))
            return draw_row(pt.where(trials[..., None] > 0, stacked, lowest), None)
        if isinstance(response, MeasurementResponse):
            # An empty slot gets a value that is 0 to rounding.
            empty = (-700.0 * (response.link_name == "log"), 1e-300)
            return draw_row(
                *(
                    pt.where(trials > 0, own.reshape(row.shape), x)
                    for own, x in zip(logs, empty, strict=False)
                ),
                None,
            )
        if isinstance(response, BetaBinomial):
            logs.append(response.get_rho(state, response.rho_index[row.ravel()]))
        return draw_row(trials, *(own.reshape(row.shape) for own in logs), None)

    pm.modelcontext(None).add_coords(
        {"litter": integrator.partition.index, "slot": range(row.shape[1])}
    )
    pm.CustomDist(
        response.observed_name,
        trials,
        pt.concatenate([*(values[name] for name in names), *etas]),
        logp=compute_logp,
        dist=draw,
        signature="(s),(p)->(s)",
        observed=outcomes if has_response else None,
        dtype=select_distribution(response).dtype,
        dims=("litter", "slot"),
    )
