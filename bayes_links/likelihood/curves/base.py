"""What defines a monotone dose-response curve.

Its extra risk is a link of log(dose) plus the predictor. The dose has no coefficient, so the curve
cannot fall, and every term and group effect scales the dose.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.links.base import Link
from bayes_links.parameters import LOG, Parameter
from bayes_links.pickling import reduce_with_functions

REFERENCE_RISK = 0.1
"""The extra risk at which the priors of all curves are stated."""
MAX_SLOPE = 18.0
"""EPA's bound. A curve this steep is a step between any two doses of a usual design."""
SLOPE = Parameter("slope", 1.0, (1e-3, MAX_SLOPE), 0.8, LOG, (0.0, np.inf))
LOG_LOG_SLOPE = Parameter("slope at the BMD", 1.5, (0.2, 10.0), 0.5, LOG)
"""The prior of d log(extra risk) / d log(dose) at the reference risk. 1 is a straight line."""
BMD_PRIOR_SD = 2.4
"""Of the log, before half the range of the log doses is added in quadrature. The centre is the
middle of that range."""
BMD_PRIOR_REACH = 25.0
"""The bounds lie this far from the centre, so far that they decide no result."""


def declare_benchmark_dose(name: str, log_doses: np.ndarray) -> Parameter:
    centre = log_doses.min() + np.ptp(log_doses) / 2
    limits = np.exp(centre - BMD_PRIOR_REACH), np.exp(centre + BMD_PRIOR_REACH)
    sd = round(float(np.hypot(BMD_PRIOR_SD, np.ptp(log_doses) / 2)), 3)
    return Parameter(name, np.exp(centre), limits, sd, LOG, (0.0, np.inf))


@dataclass(frozen=True, eq=False)
class MonotoneCurve:
    link: Link
    restrictions: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """EPA's ranges of the shapes, for maximum likelihood."""
    convert_slope: Callable[[Namespace, Array, Array], Array] | None = None
    """From the log-log slope, and the net risk at the BMD, to the link's first shape. The other
    shapes carry their own priors."""
    has_maximum: bool = False
    prior_weight: float = 1.0
    """In an average. A curve that stands alone for its kind of shape counts as several sigmoids."""

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_with_functions(self)


def add_slope(name: str, base: Link) -> Link:
    """The link base(slope * eta)."""
    location, scale = base.standardise()
    return Link(
        name,
        lambda xp, eta, slope: base.tails(xp, slope * eta),
        lambda xp, eta, slope: base.log_pdf(slope * eta) + xp.log(slope),
        lambda xp, p, slope: base.inverse(xp, p) / slope,
        (SLOPE,),
        standard=lambda xp, slope: (float(location) / slope, float(scale) / slope),
    )
