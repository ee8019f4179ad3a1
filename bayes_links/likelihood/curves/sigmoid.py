"""The curves that are a classical link of log dose: one-hit, Weibull, log-logistic and others."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.likelihood.curves.base import MAX_SLOPE, REFERENCE_RISK, MonotoneCurve, add_slope
from bayes_links.links.classical import CLOGLOG, LOGIT, PROBIT

_AT_LEAST_LINEAR = {"slope": (1.0, MAX_SLOPE)}
_WEIBULL_FACTOR = REFERENCE_RISK / ((REFERENCE_RISK - 1) * np.log1p(-REFERENCE_RISK))
_PROBIT_FACTOR = REFERENCE_RISK / float(PROBIT.pdf(ndtri(REFERENCE_RISK)))
"""Each is the slope parameter at which the log-log slope is 1."""


def _convert_logistic_slope(xp: Namespace, slope: Array, net_risk: Array) -> Array:
    return slope / (1 - net_risk)


QUANTAL_LINEAR = MonotoneCurve(replace(CLOGLOG, name="quantal_linear"))
WEIBULL = MonotoneCurve(
    add_slope("weibull", CLOGLOG), _AT_LEAST_LINEAR, lambda xp, slope, _: slope * _WEIBULL_FACTOR
)
LOG_PROBIT = MonotoneCurve(
    add_slope("log_probit", PROBIT), _AT_LEAST_LINEAR, lambda xp, slope, _: slope * _PROBIT_FACTOR
)
LOG_LOGISTIC = MonotoneCurve(
    add_slope("log_logistic", LOGIT), _AT_LEAST_LINEAR, _convert_logistic_slope
)
HILL = MonotoneCurve(
    add_slope("hill", LOGIT), _AT_LEAST_LINEAR, _convert_logistic_slope, has_maximum=True
)
