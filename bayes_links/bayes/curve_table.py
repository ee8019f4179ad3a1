"""A curve's extra risk on a lattice of its shapes, as a function of log(dose / BMD10).

Under the default priors it depends on no study, so each process computes it once.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import cast

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.numerics.lattice import build_lattice
from bayes_links.priors.curves import CurvePriors
from bayes_links.specification.options import parse_options
from bayes_links.specification.regression import RegressionSpecification, build_regression

LOG_RATIOS = 0.75 + 1.5 * np.sinh(np.linspace(-4.0, 4.0, 300))
"""Of the dose to the BMD10. Linear interpolation between them shifts a curve of slope s by about
s / 7,000 in log dose near the BMD10."""
LATTICE_WIDTHS = {1: 1.2, 2: 1.7, 3: 1.5, 4: 1.25}
"""Of the lattice over the prior, by its dimension. Data can pull a shape far into its tail."""
MIN_LOG = -80.0
"""Stands for minus infinity. The exponential of a much lower value is subnormal, and slow."""


@dataclass(frozen=True)
class CurveTable:
    coordinates: np.ndarray
    """(point, coordinate), unconstrained. The BMD's is 0, as is the background's if it is free."""
    log_weights: np.ndarray
    """Of each point, with the priors of the coordinates that it fixes."""
    log_complements: np.ndarray
    """(log ratio, point): the log of 1 minus the extra risk, in single precision."""
    free_background: np.ndarray | None
    """The lattice's standardised coordinate for a background that is not one of the shapes."""

    @cached_property
    def _increments(self) -> np.ndarray:
        return np.diff(self.log_complements, axis=0, append=self.log_complements[-1:])

    def interpolate(self, log_ratios: np.ndarray) -> np.ndarray:
        """`log_complements` at these values, with the points along a new last axis."""
        position = np.interp(log_ratios, LOG_RATIOS, np.arange(len(LOG_RATIOS)))
        index = position.astype(np.intp)
        result = self._increments[index]
        result *= (position - index).astype(np.float32)[..., None]
        result += self.log_complements[index]
        return result


@cache
def build_reference_specification(curve: str) -> RegressionSpecification:
    """With default priors, and a row for each of the `LOG_RATIOS` if the BMD10 is 1."""
    data = {"dose": np.exp(LOG_RATIOS), "y": np.arange(len(LOG_RATIOS)) % 2}
    return build_regression("y ~ dose", data, parse_options(curve=curve), None)


@cache
@ignore_float_errors()
def build_curve_table(name: str, point_count: int) -> CurveTable:
    specification = build_reference_specification(name)
    priors, response = cast(CurvePriors, specification.priors), specification.likelihood.response
    marginals, curve = list(priors.marginals.values()), response.curve
    points, log_weights = build_lattice(len(marginals) - 1, point_count)
    centre, scale = priors.approximate()
    scale = scale * LATTICE_WIDTHS[len(points)]
    z = centre + scale * np.r_[np.zeros((1, points.shape[1])), points].T
    z[:, 0], free_background = marginals[0].encode(np.zeros(1)), None
    for j, own in enumerate(priors.marginals):
        if own == "background" and own not in curve.shape_names:
            z[:, j], free_background = 0.0, points[j - 1]
        elif j:
            log_weights = log_weights + sum(marginals[j].decode(z[:, j])[1:]) + np.log(scale[j])
    state = curve.decode(priors.evaluate(z)[0])
    rows = response.patterns[np.argsort(response.patterns.offset[:, 0])]
    logs = curve.compute_tails(state, rows)[1] - np.log1p(-state.values["background"])
    table = np.clip(logs, MIN_LOG, 0.0).T.astype(np.float32, order="C")
    return CurveTable(z, log_weights, table, free_background)
