"""Two measurements in the current PyMC model."""

from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_links.arrays import tensor_ops
from bayes_links.arrays.aliases import Array
from bayes_links.bayes.graph.data import (
    build_tensor_rows,
    find_unused_name,
    register_covariates,
    register_data,
)
from bayes_links.design.table import TableLike, convert_to_frame, has_column, select
from bayes_links.design.values import read_numbers
from bayes_links.errors import DataError
from bayes_links.likelihood.partition import label_units
from bayes_links.likelihood.responses.bivariate import BivariateResponse


def observe_pairs(response: BivariateResponse, data: TableLike | None) -> None:
    """One observation for each row: the responses of the two equations."""
    graph, design = pm.modelcontext(None), response.design
    table = design.data if data is None else convert_to_frame(data)
    frame = design.read_typed(table)
    graph.add_coords({"row": label_units(frame.index), "response": list(design.labels)})
    design.build_matrices(frame)  # Its errors name the row.
    pairs = zip(
        design.equations,
        design.derive_covariates(register_covariates(frame, response)),
        strict=True,
    )
    matrices = [build_tensor_rows(*pair, allows_controls=False).matrix for pair in pairs]
    named, dims = [graph[name] for name in response.layout.names], ("row", "response")
    ends = np.cumsum([0, *(len(equation.terms.names) for equation in design.equations)])
    etas = [
        x @ pt.stack(named[start:end])
        for x, (start, end) in zip(matrices, pairwise(ends), strict=True)
    ]
    eta = pm.Deterministic(
        find_unused_name("predictor", response), pt.stack(etas, axis=-1), dims=dims
    )
    locations = pt.stack(
        [link.mean(tensor_ops, eta[:, k]) for k, link in enumerate(response.links)], axis=-1
    )
    spread, rho = response.convert_dispersion([value[None] for value in named[ends[-1] :]])

    def unpack_parameters(mu: Array, scalars: Array) -> tuple[list[Array], list[Array], Array]:
        columns = [scalars[..., j] for j in range(len(spread) + 1)]
        return [mu[..., 0], mu[..., 1]], columns[:-1], columns[-1]

    def compute_logp(y: Array, mu: Array, scalars: Array) -> Array:
        return response.log_density([y[..., 0], y[..., 1]], *unpack_parameters(mu, scalars))

    def draw(
        mu: np.ndarray, scalars: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] | None
    ) -> np.ndarray:
        mu = mu if size is None else np.broadcast_to(mu, (*size, 2))
        return np.stack(response.distribution.draw(rng, *unpack_parameters(mu, scalars)), axis=-1)

    observed = None
    if all(has_column(table, name) for name in design.outcomes):
        outcomes = [
            read_numbers(column) for _, column in select(table, design.outcomes, DataError).items()
        ]
        observed = register_data(
            response.observed_name,
            np.column_stack(outcomes) @ np.linalg.inv(design.mixing),
            response,
            dims,
        )
    pm.CustomDist(
        response.observed_name,
        pm.Deterministic(find_unused_name("mu", response), locations, dims=dims),
        pt.concatenate([*spread, rho]),
        logp=compute_logp,
        random=draw,
        signature="(r),(p)->(r)",
        observed=observed,
        dims=dims,
    )
