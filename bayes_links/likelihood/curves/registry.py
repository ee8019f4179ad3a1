"""The monotone curves, by name."""

from dataclasses import replace

from bayes_links.likelihood.curves import sigmoid
from bayes_links.likelihood.curves.flexible import FLEXIBLE
from bayes_links.likelihood.curves.gamma import GAMMA
from bayes_links.likelihood.curves.multistage import build_multistage
from bayes_links.likelihood.curves.shifted import build_shifted_curve
from bayes_links.links.classical import LOGIT, PROBIT

_AVERAGED = (
    sigmoid.QUANTAL_LINEAR,
    build_multistage(2),
    sigmoid.WEIBULL,
    GAMMA,
    sigmoid.LOG_LOGISTIC,
    sigmoid.LOG_PROBIT,
    sigmoid.HILL,
    build_shifted_curve("logistic", LOGIT),
    build_shifted_curve("probit", PROBIT),
    FLEXIBLE,
)
CURVES = {curve.link.name: curve for curve in (*_AVERAGED, *map(build_multistage, (3, 4, 5)))}
LITTER_CURVES = {
    name: replace(curve, link=replace(curve.link, name=name))
    for name, curve in (("nested_logistic", sigmoid.LOG_LOGISTIC), ("nctr", sigmoid.WEIBULL))
}
"""EPA's. They are beta-binomial with a correlation for each dose, and take a litter covariate."""
CURVES |= LITTER_CURVES
DEFAULT_CURVES = [curve.link.name for curve in _AVERAGED]
