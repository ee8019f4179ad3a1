"""The points from which both engines start their searches."""

from functools import partial
from itertools import product
from math import prod

import numpy as np

from bayes_links.likelihood.layout import ParameterLayout
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.curve_response import CurveResponse, StartAxes
from bayes_links.likelihood.teratology.response import TeratologyResponse

MAX_STARTS = 150
"""A larger grid is sampled, since its size grows exponentially with the parameters."""
STEEP_FACTOR, MAX_STEEPENED_STARTS = 4.0, 20
"""A steep curve can be a separate maximum, so a small grid is repeated with steeper slopes."""
SHRINK_FACTOR, MAX_SHRINK_STEPS = 0.6, 12
"""Together they take a predictor to within 0.2% of the middle of the link's support."""


def build_starts(likelihood: Likelihood, *, wide: bool) -> np.ndarray:
    """Near the priors' centres or, if `wide`, across every range."""
    response, layout = likelihood.response, likelihood.layout
    if isinstance(response, BivariateResponse):
        return response.build_starts(partial(shrink_to_feasible, likelihood), wide=wide)
    if isinstance(response, TeratologyResponse):
        return response.build_starts()
    grid = _build_grid(layout, response.list_start_axes(wide=wide), wide=wide)
    coefficients = response.compute_grid_coefficients(grid)
    points = np.hstack([coefficients, grid, np.zeros((len(grid), layout.latent_count))])
    if wide and not likelihood.geometry.concave and len(grid) <= MAX_STEEPENED_STARTS:
        steep = np.hstack([STEEP_FACTOR * coefficients, points[:, layout.coefficient_count :]])
        points = np.concatenate([points, steep])
    return shrink_to_feasible(likelihood, points)


def build_auxiliary_starts(likelihood: Likelihood) -> np.ndarray:
    """The auxiliary parameters of the wide starts."""
    response, layout = likelihood.response, likelihood.layout
    if isinstance(response, CurveResponse):
        return _build_grid(layout, response.list_start_axes(wide=True), wide=True)
    return build_starts(likelihood, wide=True)[:, layout.coefficient_count :]


def _build_grid(layout: ParameterLayout, known: StartAxes, *, wide: bool) -> np.ndarray:
    """(start, auxiliary parameter)."""
    axes: list[np.ndarray] = []
    for name, parameter in layout.auxiliary.items():
        names = next((names for names in known if name in names), None)
        if names is None:
            axes.append(parameter.list_starts(wide=wide)[:, None])
        elif name == names[0]:
            axes.append(np.clip(known[names], *parameter.bounds))
    if not axes:
        return np.empty((1, 0))
    if prod(map(len, axes)) > MAX_STARTS:
        rng = np.random.default_rng(0)
        return np.hstack([rng.choice(axis, MAX_STARTS) for axis in axes])
    return np.array([np.concatenate(values) for values in product(*axes)])


def shrink_to_feasible(likelihood: Likelihood, points: np.ndarray) -> np.ndarray:
    """The points, with each curve flattened until it makes no observation impossible."""
    points = points.copy()
    for _ in range(MAX_SHRINK_STEPS * likelihood.geometry.bounded):
        impossible = ~np.isfinite(likelihood.compute_loglik(points))
        if not impossible.any():
            break
        points[impossible, : likelihood.layout.coefficient_count] *= SHRINK_FACTOR
    return points
