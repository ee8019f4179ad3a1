"""A regression in the current PyMC model: from named parameters to predictor, risk and outcome."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayes_links.arrays import tensor_ops
from bayes_links.arrays.aliases import Array
from bayes_links.bayes.graph.data import (
    build_tensor_rows,
    find_unused_name,
    register_covariates,
    register_data,
    require_all,
)
from bayes_links.bayes.graph.distributions import select_distribution
from bayes_links.bayes.graph.groups import build_group_shift, observe_groups
from bayes_links.design.controls import validate_positive_logs
from bayes_links.design.design import Design
from bayes_links.design.powers import box_cox
from bayes_links.design.rows import Rows
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.responses.measurements import MeasurementResponse
from bayes_links.likelihood.responses.multinomial import Multinomial


def observe_regression(
    likelihood: Likelihood[CurveResponse], design: Design, has_response: bool, *, integrate: bool
) -> None:
    """`design` is the likelihood's own, or that of new rows."""
    graph, fitted = pm.modelcontext(None), likelihood.response
    response = fitted if design is fitted.design else fitted.with_design(design)
    row, values = response.partition.expansion, {n: graph[n][None] for n in fitted.curve.auxiliary}
    graph.add_coord("row", response.partition.index)
    if isinstance(response, Multinomial):
        validate_positive_logs(design.formula, design.covariates)
    columns = register_covariates(_select_covariates(response).iloc[row], response)
    rows = build_tensor_rows(
        design, columns, allows_controls=not isinstance(response, Multinomial | MeasurementResponse)
    )
    shift = build_group_shift(likelihood, design, row, rows, integrate=integrate)
    etas = _register_predictors(response, rows, shift)
    state = response.curve.build_state(values, etas[0])
    if (integrator := likelihood.integrator) and integrate:
        _register_probabilities(response, response.compute_logs(state, etas, rows), "typical_")
        integrator = integrator if response is fitted else integrator.with_design(design)
        return observe_groups(integrator, values, etas, has_response)
    parameters = _register_probabilities(response, response.compute_logs(state, etas, rows))
    if isinstance(response, CountResponse):
        parameters.insert(0, _register_trials(response, columns))
    if isinstance(response, BetaBinomial):
        parameters.append(response.get_rho(state, _find_rho_index(response, columns)))
    observed = (
        register_data(response.observed_name, response.outcomes, response) if has_response else None
    )
    pm.CustomDist(
        response.observed_name,
        *parameters,
        **vars(select_distribution(response)),
        observed=observed,
        dims="row",
    )


def _select_covariates(response: CurveResponse) -> pd.DataFrame:
    """Factors have all the fitted levels, so that their codes do not depend on the rows."""
    frame = response.design.terms.read(response.design.covariates)
    by = response.rho_by if isinstance(response, BetaBinomial) else None
    if by and by.name not in frame:
        return frame.assign(**{by.name: pd.Categorical.from_codes(by.member, by.labels)})
    return frame


def _find_rho_index(response: BetaBinomial, columns: dict[str, Array]) -> Array:
    if not (by := response.rho_by):
        return 0
    column = _select_covariates(response)[by.name]
    values = (
        column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
    ).to_numpy()
    known, first = np.unique(values, return_index=True)
    matches = pt.eq(columns[by.name][:, None], known)
    message = f"Column {by.name!r} has a value for which no correlation was estimated."
    return require_all(
        (matches * response.rho_index[first]).sum(axis=1), matches.any(axis=1), message
    )


def _register_predictors(response: CurveResponse, rows: Rows, shift: Array) -> list[Array]:
    """Of each line. A control's is infinite in the named variable, and 0 in the result."""
    graph, design, terms = pm.modelcontext(None), response.design, response.design.terms
    transformed = [
        box_cox(tensor_ops, rows.x[:, k], graph[power.name]) for k, power in enumerate(terms.powers)
    ]
    etas = []
    for line in response.arrange_coefficients([graph[name] for name in response.layout.names]):
        eta = pt.zeros(rows.matrix.shape[0]) + shift
        if terms.columns.offsets:
            eta += response.curve.predictor.compute_offset(graph.named_vars, rows)
        if len(terms.fixed):
            eta += rows.matrix @ pt.stack([line[j] for j in terms.fixed])
        for i, (j, k) in enumerate(zip(terms.box_cox_columns, terms.power_of, strict=True)):
            eta += line[j] * rows.box_cox_columns[:, i] * transformed[k]
        etas.append(pt.where(rows.control, np.inf if design.controls_at_maximum else -np.inf, eta))
    name = find_unused_name("predictor", response)
    if not design.response.levels:
        return [pt.where(rows.control, 0.0, pm.Deterministic(name, etas[0], dims="row"))]
    graph.add_coord(dimension := find_unused_name("line", response), design.response.levels[1:])
    named = pm.Deterministic(name, pt.stack(etas, axis=-1), dims=("row", dimension))
    return [pt.where(rows.control, 0.0, named[:, j]) for j in range(len(etas))]


def _register_probabilities(
    response: CurveResponse, logs: Sequence[Array], prefix: str = ""
) -> list[Array]:
    """Names the risk, or the categories' probabilities. The result holds the exact logs, or those
    of the named variable where an intervention has changed it."""
    if isinstance(response, MeasurementResponse):  # Its predictor is all that there is to name.
        return list(logs)
    name, dims = "risk", ["row"]
    if levels := response.design.response.levels:
        name, logs = "probability", [pt.stack(logs, axis=-1)]
        dims.append(find_unused_name("category", response))
        pm.modelcontext(None).add_coord(dims[1], levels)
    named = pm.Deterministic(
        find_unused_name(prefix + name, response), exact := pt.exp(logs[0]), dims=dims
    )
    is_changed = abs(named - exact) > 1e-12
    changed = pt.where(is_changed, named, 0.5)
    pairs = zip((pt.log(changed), pt.log1p(-changed)), logs, strict=False)
    return [pt.where(is_changed, *pair) for pair in pairs]


def _register_trials(response: CurveResponse, covariates: dict[str, Array]) -> Array:
    data, written = response.design.response, response.design.formula.trials
    if written is None and data.trials.max() <= 1:
        return pt.constant(1.0, dtype="float64")
    name = written[0] if isinstance(written, tuple) and len(written) == 1 else "trials"
    if data.design_effect:
        name = "effective_trials"
    elif (name,) == written and name in response.design.terms.numeric:
        return covariates[name]
    return register_data(name, data.trials[response.partition.expansion], response)
