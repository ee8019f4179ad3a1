"""A prior on an interval by numerical integration, where `pm.Truncated` does not suffice.

`pm.Truncated` needs a log CDF, which mixtures and several distributions lack. It also starts
samplers at the untruncated centre, which on a bound is infinite in the unconstrained coordinate.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pytensor.graph.replace import vectorize_graph
from scipy.special import logsumexp

from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import FormulaError
from bayes_links.priors.serialisation import UNCOMPILED

GRID, STEP = np.linspace(-30.0, 30.0, 60_001, retstep=True)
"""In the unconstrained coordinate."""


def build_truncated_prior(
    name: str, prior: pt.TensorVariable, lower: float, upper: float, *, normalise: bool
) -> tuple[pt.TensorVariable, Interval]:
    """A distribution with the density of `prior` that starts at its median, and its transform.
    At least one bound is finite. Unless `normalise`, `prior` has no mass outside the bounds."""
    transform = Interval(*(None if np.isinf(bound) else bound for bound in (lower, upper)))
    z = pt.scalar()
    value = transform.backward(z)
    outputs = [value, pm.logp(prior, value) + transform.log_jac_det(z)]
    with ignore_float_errors():
        values, log_density = (
            output.eval(mode=UNCOMPILED)
            for output in vectorize_graph(outputs, {z: pt.as_tensor(GRID)})
        )
    log_density = np.where(np.isfinite(log_density), log_density, -np.inf)
    if not np.isfinite(log_total := logsumexp(log_density)):
        raise FormulaError(
            f"The prior of {name} has no mass between {lower:g} and {upper:g}, where {name} lies."
        )
    weights = np.exp(log_density - log_total)
    cdf, log_mass = np.cumsum(weights) - weights / 2, (log_total + np.log(STEP)) * normalise
    improper = weights.argmax() in (0, len(GRID) - 1)
    start = values[len(GRID) // 2 if improper else np.searchsorted(np.cumsum(weights), 0.5)]

    def compute_logp(x: pt.TensorVariable) -> pt.TensorVariable:
        return pt.switch((x >= lower) & (x <= upper), pm.logp(prior, x) - log_mass, -np.inf)

    truncated = pm.CustomDist.dist(
        dist=lambda size: pt.interp(pm.Uniform.dist(size=size), cdf, values),
        logp=compute_logp,
        support_point=lambda variable, size: pt.as_tensor(start),
        class_name="TruncatedPrior",
    )
    return truncated, transform
