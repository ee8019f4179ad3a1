"""The log link (relative risks) and the power links, F = eta^(1/lambda) (risk differences).

As distribution functions they are 0 or 1 outside their support.
"""

from dataclasses import replace

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link, Pair
from bayes_links.parameters import LOG as LOG_SCALE
from bayes_links.parameters import Parameter

LOG = Link(
    "log",
    lambda xp, eta: (eta, xp.log1mexp(eta)),
    lambda xp, eta: eta,
    lambda xp, p: xp.log(p),
    support=lambda xp: (-np.inf, 0.0),
    log_concave=True,
)


def _tails(xp: Namespace, eta: Array, power: Array) -> Pair:
    return LOG.tails(xp, xp.log(eta) / power)


POWER = Link(
    "power",
    _tails,
    lambda xp, eta, power: (1 / power - 1) * xp.log(eta) - xp.log(power),
    lambda xp, p, power: p**power,
    (Parameter("lambda", 1.0, (0.05, 3.0), 0.7, LOG_SCALE, (0.0, np.inf)),),
    support=lambda xp, power: (0.0, 1.0),
)

IDENTITY = replace(POWER.fix(lambda_=1.0), name="identity", log_concave=True)
