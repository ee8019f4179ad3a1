"""Wald and profile limits of the reported parameters."""

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.mle.estimate import Estimate
from bayes_links.mle.explicit import profile_function
from bayes_links.mle.region import build_likelihood_region
from bayes_links.mle.wald import compute_wald_limits
from bayes_links.parameters import LOG, Role


def compute_parameter_wald_limits(fit: Estimate, se: np.ndarray, z: float) -> np.ndarray:
    """Symmetric, except on the log scale for a standard deviation and the logit of its range for
    a correlation, whose limits must be possible values. An asymptote, or a parameter that is
    searched on the log scale, takes such a scale only if its symmetric limits would be
    impossible."""
    limits = compute_wald_limits(fit.params, se, z)
    for j, parameter in fit.likelihood.layout.indexed.items():
        lower, upper = parameter.domain
        is_impossible = (parameter.role is Role.ASYMPTOTE or parameter.scale is LOG) and (
            limits[0, j] < lower or limits[1, j] > upper
        )
        if is_impossible or parameter.role in (Role.VARIANCE, Role.CORRELATION):
            with ignore_float_errors():
                above, below = fit.params[j] - lower, upper - fit.params[j]
                factor = np.exp((limits[:, j] - fit.params[j]) * (1 / above + 1 / below))
                limits[:, j] = lower + above * factor / (1 + (factor - 1) * above / (above + below))
    return limits


def find_parameter_profile_limits(fit: Estimate, z: float) -> np.ndarray:
    """A bounded parameter is profiled on its search scale, in the units in which it is reported."""
    layout, bounded = fit.likelihood.layout, ~fit.likelihood.layout.is_unbounded
    absolute = layout.build_mask(lambda parameter: not parameter.is_relative)
    scales = {j: parameter.scale for j, parameter in layout.indexed.items() if bounded[j]}

    def evaluate(x: np.ndarray) -> np.ndarray:
        values = fit.likelihood.response.to_reported_scale(x)
        for j, scale in scales.items():
            values[..., j] = x[..., j] if absolute[j] else scale.forward(np, values[..., j])
        return values

    relative_ends = evaluate(np.where(bounded & ~absolute, layout.bounds, fit.point))
    is_asymptote = layout.build_mask(lambda parameter: parameter.role is Role.ASYMPTOTE)
    ends = np.where(bounded, relative_ends, [[-np.inf], [np.inf]])
    ends = np.where(absolute | is_asymptote, layout.bounds, ends)
    separated = ~bounded & (fit.status == "separated")
    infinite = separated & (np.isnan(fit.params) | (fit.params == [[-np.inf], [np.inf]]))
    limits = profile_function(fit, build_likelihood_region(fit, z), evaluate, ends, infinite)
    for j, scale in scales.items():
        limits[:, j] = scale.backward(np, limits[:, j])
    return limits
